"""The report: one HTML file that needs no network."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import jinja2
from bokeh import models
from bokeh.document import Document
from bokeh.resources import Resources

from netrecover import __version__
from netrecover.formats.files import FilePath
from netrecover.formats.output import staged
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.report.canvas import WIDE
from netrecover.report.catalogue import view_of
from netrecover.report.record import input_table, spell_settings
from netrecover.summary import Result, format_value, table_html
from netrecover.verdict import Grade


@one_blas_thread
def write_report(
    result: Result,
    path: FilePath,
    *,
    inputs: Mapping[str, FilePath | None] | None = None,
    settings: Mapping[str, object] | None = None,
    title: str | None = None,
) -> None:
    """Write a result as one HTML page that works offline and opens with a verdict.

    Parameters
    ----------
    result
        Any result.
    path
        The file to write. It appears whole or not at all, and never replaces an input.
    inputs
        The files that the result came from, by role. The page records each one's name, size
        and checksum, but not its folder.
    settings
        The options to record, by name.
    title
        The page's heading. By default it names the kind of result.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import netrecover as nr
    >>> die = nr.recover([[1, 2, 3, 4, 5, 6]], [4.5])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     page = pathlib.Path(folder, "die.html")
    ...     nr.write_report(die, page, title="A loaded die")
    ...     "<h1>A loaded die</h1>" in page.read_text(encoding="utf-8")
    True
    """
    view = view_of(result)
    given = {role: file for role, file in (inputs or {}).items() if file is not None}
    with staged(protect=given.values()) as stage:
        draft, recorded = stage(path), input_table(given)
        findings = sorted(view.findings(), key=lambda finding: -finding.grade)
        grade = findings[0].grade if findings else Grade.NOTE
        sections = list(view.sections())
        charts = [chart for section in sections for chart in section.charts]
        page = _template().render(
            title=view.summary.title if title is None else title,
            view=view,
            grade=grade,
            findings=findings,
            sections=sections,
            figures={chart.id: _figure(chart, number) for number, chart in enumerate(charts)},
            library=Resources("inline", components=["bokeh"], log_level="warn").js_raw,
            inputs=recorded,
            settings=spell_settings(settings or {}),
            version=__version__,
            date=datetime.date.today(),
        )
        draft.write_text(page, encoding="utf-8", errors="replace")


def _figure(chart: models.Plot, number: int) -> dict[str, Any]:
    """A chart for the template. Its title becomes a caption, which can wrap and be searched."""
    caption, chart.title = chart.title.text.text, None
    # This is what bokeh's json_item gives, in under half the time.
    document = Document()
    document.add_root(chart)
    item = {"target_id": f"c{number}", "root_id": chart.id, "doc": document.to_json(deferred=False)}
    return {"caption": caption, "wide": WIDE in chart.tags, "item": item}


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"table": table_html, "value": format_value}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    folder = files(__package__)
    environment.globals["style"] = (folder / "page.css").read_text(encoding="utf-8")
    return environment.from_string((folder / "page.html").read_text(encoding="utf-8"))
