"""The look that all charts share, and the ways in which users' labels enter them.

Bokeh reads `$$...$$` in titles, axis labels and tick overrides as TeX, and `@name` in a tooltip's
template as a field. So labels travel only as data, as `PlainText`, or through `label_ticks`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache
from importlib.resources import files

import numpy as np
import pandas as pd
from bokeh import models
from bokeh.plotting import figure

from netrecover.labels import show

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, RED, GREY, INK = "#0072b2", "#e69f00", "#b8390e", "#9aa3ab", "#1f2933"
SKY, PURPLE, PALE = "#56b4e9", "#cc79a7", "#b9c1c8"
COLOURS = (BLUE, ORANGE, "#009e73", PURPLE, SKY, INK)
WIDE = "wide"

_FONT = "system-ui, sans-serif"
_LONGEST_TICK = 26
_PHONE_CHARACTERS = 50


def canvas(
    title: str,
    x: str = "",
    y: str = "",
    *,
    height: int = 330,
    wide: bool = False,
    **options: object,
) -> models.Plot:
    """An empty chart that fills the width it is given: half the page's, or all if `wide`."""
    zoom = models.WheelZoomTool(modifiers={"ctrl": True})
    chart = figure(
        title=models.Title(text=models.PlainText(title), text_font=_FONT),
        height=height,
        sizing_mode="stretch_width",
        tools=["pan", zoom, "box_zoom", "reset", "save"],
        active_drag=None,
        active_scroll=zoom,
        toolbar_location="right",
        outline_line_color=None,
        tags=[WIDE] * wide,
        **options,
    )
    chart.toolbar.update(logo=None, autohide=True)
    chart.xaxis.major_label_policy = models.NoOverlap(min_distance=8)
    chart.grid.grid_line_color = "#e9edf0"
    for axes, label in ((chart.xaxis, x), (chart.yaxis, y)):
        for axis in axes:
            _style(axis, label)
    return chart


def _style(axis: models.Axis, label: str) -> None:
    axis.update(
        axis_label=models.PlainText(label) if label else None,
        axis_label_text_font=_FONT,
        axis_label_text_font_style="normal",
        major_label_text_font=_FONT,
        axis_line_color=GREY,
        major_tick_line_color=GREY,
        minor_tick_line_color=None,
    )
    if not isinstance(axis, models.DatetimeAxis):
        axis.formatter = number_ticks()


@cache
def _script(name: str) -> str:
    return (files(__package__) / "web" / "bokeh" / f"{name}.js").read_text(encoding="utf-8")


def number_ticks() -> models.TickFormatter:
    """Tick labels with thousands marks."""
    return models.CustomJSTickFormatter(code=_script("tick"))


def names(labels: Iterable[Hashable]) -> list[str]:
    """Labels as text."""
    return [show(label) for label in labels]


def clip(text: str, most: int = _LONGEST_TICK) -> str:
    """Text on one line, with its middle left out if it is long."""
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def label_ticks(axes: models.Axis, labels: Sequence[str], most: int = 30) -> None:
    """Name the positions 0, 1, ... of an axis, or every few of them."""
    ticks = range(0, len(labels), max(1, -(-len(labels) // most)))
    axes.ticker = models.FixedTicker(ticks=list(ticks))
    axes.formatter = models.CustomJSTickFormatter(
        args={"labels": [clip(labels[tick]) for tick in ticks], "step": ticks.step},
        code=_script("label"),
    )


def source(**columns: object) -> models.ColumnDataSource:
    """Columns for a glyph. Numbers travel as binary arrays, and an infinite one is left out."""
    data = {}
    for name, values in columns.items():
        if isinstance(values, pd.Series | pd.Index):
            values = values.to_numpy()
        if isinstance(values, np.ndarray) and values.dtype.kind == "f":
            values = np.where(np.isfinite(values), values, np.nan).astype(values.dtype)
        data[name] = values
    return models.ColumnDataSource(data)


def hover(
    chart: models.Plot,
    marks: Sequence[models.GlyphRenderer],
    fields: Mapping[str, str],
    **options: object,
) -> None:
    """Show these columns, under these captions, for the mark under the pointer.

    The page gives the same to touch and to the keyboard, and lists them as the chart's values.
    """
    data, number = marks[0].data_source.data, models.CustomJSHover(code=_script("value"))
    numeric = {column for column in fields.values() if isinstance(data[column], np.ndarray)}
    tooltips = [
        (caption, f"@{column}" + "{custom}" * (column in numeric))
        for caption, column in fields.items()
    ]
    formatters = {f"@{column}": number for column in numeric}
    options |= {"tooltips": tooltips, "formatters": formatters, "limit": 4, "visible": False}
    chart.add_tools(models.HoverTool(renderers=list(marks), **options))


def legend(chart: models.Plot, entries: Mapping[str, models.GlyphRenderer]) -> None:
    """A key above the chart, where it hides no mark. A click on an entry hides its marks."""
    items = [
        models.LegendItem(label={"value": clip(name)}, renderers=[marks], index=_last(marks))
        for name, marks in entries.items()
    ]
    key = models.Legend(
        items=items,
        ncols=max(1, _PHONE_CHARACTERS // (6 + max(len(clip(name)) for name in entries))),
        location="top_left",
        click_policy="hide",
        border_line_color=None,
        label_text_font=_FONT,
        label_text_font_size="12px",
        margin=0,
        padding=2,
        spacing=8,
        label_standoff=3,
    )
    chart.add_layout(key, "above")


def _last(marks: models.GlyphRenderer) -> int | None:
    """The mark that stands for the rest in a key: the last is drawn on top."""
    return marks.data_source.length - 1 if isinstance(marks.glyph, models.Segment) else None
