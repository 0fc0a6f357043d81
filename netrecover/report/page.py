"""The report: one HTML file that needs no network."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from importlib.resources import files
from typing import Any
from urllib.parse import quote

import jinja2
import pandas as pd
from bokeh import models
from bokeh.document import Document
from bokeh.resources import Resources

from netrecover import __version__
from netrecover.formats.files import FilePath
from netrecover.formats.output import staged
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.report.canvas import WIDE
from netrecover.report.catalogue import view_of
from netrecover.report.charts import lines
from netrecover.report.payload import pack
from netrecover.report.record import default_title, input_table, spell_settings
from netrecover.report.tables import DataTable
from netrecover.report.view import View
from netrecover.summary import Result, format_value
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
        The page's heading. By default it names the kind of result and the inputs.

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
        draft, recorded = stage(path), DataTable("Files", input_table(given))
        title = default_title(view.summary.title, given) if title is None else title
        page = _render(view, title, recorded, spell_settings(settings or {}))
        draft.write_text(page, encoding="utf-8", errors="replace")


def _render(view: View, title: str, inputs: DataTable, settings: Mapping[str, str]) -> str:
    findings = sorted(view.findings(), key=lambda finding: -finding.grade)
    sections, summary_tables = list(view.sections()), view.summary_tables()
    tables = [table for section in sections for table in section.tables]
    tables = [table for table in (*tables, *summary_tables, inputs) if len(table.frame)]
    by_key = {table.key: table for table in tables if table.key}
    network = next((section.map for section in sections if section.map), None)
    history = None if network is None or network.times is None else _history_chart(network.times)
    charts = [history] if history else []
    charts += [chart for section in sections for chart in section.charts]
    figures = {chart.id: _figure(chart, number) for number, chart in enumerate(charts)}
    data = {
        "tables": [table.encode(by_key) for table in tables],
        "map": network and network.encode(),
    }
    return _template().render(
        title=title,
        view=view,
        grade=findings[0].grade if findings else Grade.NOTE,
        findings=findings,
        sections=sections,
        summary_tables=summary_tables,
        table_numbers={id(table): number for number, table in enumerate(tables)},
        history=history,
        figures=figures,
        data=pack(data),
        charts=pack([figure["item"] for figure in figures.values()]),
        library=Resources("inline", components=["bokeh"], log_level="warn").js_raw * bool(charts),
        inputs=inputs,
        settings=settings,
        version=__version__,
        date=datetime.date.today(),
    )


def _history_chart(times: pd.Index) -> models.Plot:
    """An empty chart of two lines, which web/history.js fills with whatever is looked up."""
    blank = pd.DataFrame(0.0, times, ["first", "second"])
    return lines("", blank, ("Time", "Flow"), thin=False, height=260, wide=True)


def _figure(chart: models.Plot, number: int) -> dict[str, Any]:
    """A chart for the template. Its title becomes a caption, which can wrap and be searched."""
    caption, chart.title = chart.title.text.text, None
    # This is what bokeh's json_item gives, in under half the time.
    document = Document()
    document.add_root(chart)
    item = {"target_id": f"c{number}", "root_id": chart.id, "doc": document.to_json(deferred=False)}
    leads = {
        name: value for tag in chart.tags if isinstance(tag, dict) for name, value in tag.items()
    }
    return {"caption": caption, "wide": WIDE in chart.tags, "leads": leads, "item": item}


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"value": format_value}
    folder = files(__package__) / "web"
    texts = {
        file.name: file.read_text(encoding="utf-8") for file in folder.iterdir() if file.is_file()
    }
    # An import map of data URLs lets the scripts stay modules inside the one file.
    modules = {
        name.removesuffix(".js"): "data:text/javascript;charset=utf-8," + quote(text, safe=" ")
        for name, text in texts.items()
        if name.endswith(".js")
    }
    environment.globals |= {"style": texts["page.css"], "modules": modules, "id": id}
    return environment.from_string(texts["page.html"])
