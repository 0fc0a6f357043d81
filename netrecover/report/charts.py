"""The plain kinds of chart. Each draws a bounded number of marks, however much it is given."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from bokeh import models
from numpy.typing import ArrayLike

from netrecover.arrays import Array, Positions
from netrecover.report.canvas import (
    BLUE,
    COLOURS,
    GREY,
    INK,
    ORANGE,
    PURPLE,
    RED,
    canvas,
    hover,
    label_ticks,
    legend,
    names,
    source,
)
from netrecover.report.tables import largest

MAX_POINTS = 3000
_BINS = 40


def leading_to(key: str, chart: models.Plot) -> models.Plot:
    """Let each mark lead to the row of its name in the table with this key."""
    chart.tags.append({"table": key})
    return chart


def scatter(
    title: str,
    x: pd.Series,
    y: ArrayLike,
    axes: tuple[str, str],
    flagged: Mapping[str, Any] | None = None,
) -> models.Plot:
    """Points that lie on the diagonal where `y` equals `x`. `flagged` names masks of odd ones."""
    across, up = x.to_numpy(dtype=float), np.asarray(y, dtype=float)
    known = np.flatnonzero(np.isfinite(across) & np.isfinite(up))
    shown = known[_thinned(abs(up[known] - across[known]))]
    if shown.size < known.size:
        title += f" ({shown.size:,} of {known.size:,}, with the farthest off)"
    both = np.concatenate([across[shown], up[shown]]) if shown.size else np.zeros(1)
    scale = "log" if both.min() > 0 and both.max() > 40 * np.median(both) else "linear"
    chart = canvas(title, *axes, x_axis_type=scale, y_axis_type=scale)
    ends = [both.min(), both.max()]
    chart.line(ends, ends, color=GREY, line_dash="dashed")

    odd = {name: np.asarray(mask)[shown] for name, mask in (flagged or {}).items()}
    usual = ~np.any([np.zeros(shown.size, dtype=bool), *odd.values()], axis=0)
    size, alpha = (7, 0.7) if shown.size < 300 else (4, 0.4)
    styles = [
        (BLUE, "circle", size, alpha),
        (RED, "triangle", 11, 0.9),
        (PURPLE, "square", 9, 0.9),
        (ORANGE, "diamond", 11, 0.9),
    ]
    marks = {}
    for (name, mask), (colour, marker, size, alpha) in zip(
        ({"The rest": usual} | odd).items(), styles, strict=False
    ):
        if (rows := shown[mask]).size:
            data = source(x=across[rows], y=up[rows], name=names(x.index[rows]))
            marks[name] = chart.scatter(
                "x", "y", source=data, color=colour, marker=marker, size=size, alpha=alpha
            )
    if marks:
        hover(chart, list(marks.values()), {"Name": "name", axes[0]: "x", axes[1]: "y"})
    if not usual.all():
        legend(chart, marks)
    return chart


def _thinned(gaps: Array) -> Positions:
    """All positions, or those of the greatest gaps and a fixed random sample of the rest."""
    if gaps.size <= MAX_POINTS:
        return np.arange(gaps.size)
    sample = np.random.default_rng(0).choice(gaps.size, MAX_POINTS * 9 // 10, replace=False)
    return np.union1d(sample, largest(gaps, MAX_POINTS // 10))


def dot_plot(
    title: str,
    values: pd.Series,
    axis: str,
    *,
    limits: pd.DataFrame | None = None,
    beside: pd.Series | None = None,
    reference: float | None = None,
) -> models.Plot:
    """A row per label: a dot, a bar from `lower` to `upper`, and a ring for what is `beside` it.

    A bar with an infinite limit runs off the chart. The Series' names go in the key.
    """
    chart, rows = _rows(title, values, axis, keyed=beside is not None)
    columns = {"value": values.astype(float), "row": rows, "name": names(values.index)}
    fields = {"Name": "name", axis if beside is None else str(values.name): "value"}
    if reference is not None:
        chart.scatter([reference], [0], alpha=0)  # A span alone would not widen the axis.
        chart.vspan(x=reference, color=GREY, line_dash="dashed")
    if limits is not None:
        lower, upper = (limits[end].to_numpy(dtype=float) for end in ("lower", "upper"))
        _whiskers(chart, rows, values.to_numpy(dtype=float), lower, upper)
        columns |= {"lower": lower, "upper": upper}
        fields |= {"Lower": "lower", "Upper": "upper"}
    if beside is not None:
        columns["beside"], fields[str(beside.name)] = beside.astype(float), "beside"
    data = source(**columns)
    dot = chart.scatter("value", "row", source=data, color=BLUE, size=8)
    hover(chart, [dot], fields)
    if beside is not None:
        ring = chart.scatter("beside", "row", source=data, color=INK, fill_color=None, size=9)
        legend(chart, {str(values.name): dot, str(beside.name): ring})
    return chart


def _whiskers(chart: models.Plot, rows: Array, values: Array, lower: Array, upper: Array) -> None:
    style = {"color": BLUE, "line_width": 5, "alpha": 0.35}
    left, right = (np.where(np.isinf(end), values, end) for end in (lower, upper))
    chart.segment("a", "row", "b", "row", source=source(a=left, b=right, row=rows), **style)
    for end, angle in ((lower, np.pi), (upper, 0.0)):
        if (endless := np.isinf(end)).any():
            chart.ray(values[endless], rows[endless], length=0, angle=angle, **style)


def bars(title: str, values: pd.Series, axis: str) -> models.Plot:
    """A horizontal bar per label."""
    chart, rows = _rows(title, values, axis)
    data = source(value=values.astype(float), row=rows, name=names(values.index))
    drawn = chart.hbar(y="row", right="value", height=0.65, source=data, color=BLUE)
    hover(chart, [drawn], {"Name": "name", axis: "value"})
    return chart


def _rows(
    title: str, values: pd.Series, axis: str, keyed: bool = False
) -> tuple[models.Plot, Array]:
    size = len(values)
    height = 80 + 30 * keyed + 21 * max(size, 3)
    chart = canvas(title, axis, height=height, y_range=(size - 0.4, -0.6))
    label_ticks(chart.yaxis, names(values.index), most=size or 1)
    chart.xaxis.ticker.desired_num_ticks = 4
    chart.ygrid.visible = False
    return chart, np.arange(size, dtype=float)


def lines(
    title: str,
    table: pd.DataFrame,
    axes: tuple[str, str],
    thin: bool = True,
    height: int = 330,
    wide: bool = False,
) -> models.Plot:
    """A line per column, along an index of numbers, times or labels. Peaks survive thinning."""
    index, dated = table.index, isinstance(table.index, pd.DatetimeIndex)
    kind = "datetime" if dated else "linear"
    chart = canvas(title, axes[0], axes[1], height=height, wide=wide, x_axis_type=kind)
    if dated:
        along = index.tz_localize(None).as_unit("ms").to_numpy().astype(float)
    elif pd.api.types.is_numeric_dtype(index):
        along = index.to_numpy(dtype=float)
    else:
        along = np.arange(len(index), dtype=float)
        label_ticks(chart.xaxis, names(index), most=8)
    marks = {}
    for name, values, colour in zip(
        names(table.columns), table.to_numpy(dtype=float).T, cycle(COLOURS), strict=False
    ):
        kept = _peaks(values) if thin else np.arange(values.size)
        when = along[kept] if index.dtype.kind == "f" else names(index[kept])
        data = source(x=along[kept], y=values[kept], when=when, name=[name] * kept.size)
        width = 2 if kept.size < 500 else 1.2
        marks[name] = chart.line("x", "y", source=data, color=colour, line_width=width)
        if kept.size <= 30:
            points = chart.scatter("x", "y", source=data, color=colour, size=5)
            marks[name].js_link("visible", points, "visible")
    fields, several = {axes[0]: "when", axes[1]: "y"}, len(marks) > 1
    if marks:
        fields = {"Name": "name"} | fields if several else fields
        mode = "mouse" if several else "vline"
        hover(chart, list(marks.values()), fields, mode=mode, line_policy="nearest")
    if several:
        legend(chart, marks)
    return chart


def _peaks(values: Array) -> Positions:
    """All positions, or those of the least and the greatest value in each short run."""
    if values.size <= MAX_POINTS:
        return np.arange(values.size)
    run = -(-2 * values.size // MAX_POINTS)
    padded = np.pad(np.nan_to_num(values), (0, -values.size % run), mode="edge").reshape(-1, run)
    starts = np.arange(0, values.size, run)
    return np.union1d(starts + padded.argmin(axis=1), starts + padded.argmax(axis=1))


def band(chart: models.Plot, lower: pd.Series, upper: pd.Series) -> models.Plot:
    """Shade a chart of one short line between two limits."""
    tool = chart.select_one(models.HoverTool)
    data = tool.renderers[0].data_source
    data.data.update(source(lower=lower, upper=upper).data)
    chart.varea("x", "lower", "upper", source=data, color=BLUE, alpha=0.15, level="underlay")
    tool.tooltips = [*tool.tooltips, ("Lower", "@lower{custom}"), ("Upper", "@upper{custom}")]
    tool.formatters |= dict.fromkeys(("@lower", "@upper"), tool.formatters["@y"])
    return chart


def mark(chart: models.Plot, x: float, name: str) -> models.Plot:
    """Draw a named vertical line."""
    style = {"color": RED, "line_width": 2, "line_dash": "dashed"}
    legend(chart, {name: chart.ray([x], [0], length=0, angle=np.pi / 2, **style)})
    return chart


def columns(
    title: str, edges: Array, heights: Mapping[str, ArrayLike], axes: tuple[str, str]
) -> models.Plot:
    """Bars over bands. The first set is filled, and a second is drawn over it in outline."""
    chart = canvas(title, *axes, y_range=models.DataRange1d(start=0))
    styles: list[dict[str, Any]] = [
        {"fill_color": BLUE, "fill_alpha": 0.65, "line_color": "white"},
        {"fill_color": None, "line_color": INK, "line_width": 1.2},
    ]
    fields = {name: f"top{number}" for number, name in enumerate(heights)}
    tops = {fields[name]: np.asarray(values, dtype=float) for name, values in heights.items()}
    data = source(left=edges[:-1], right=edges[1:], **tops)
    marks = {
        name: chart.quad("left", "right", top, 0, source=data, **style)
        for (name, top), style in zip(fields.items(), styles, strict=False)
    }
    hover(chart, list(marks.values())[:1], {"From": "left", "To": "right"} | fields)
    if len(marks) > 1:
        legend(chart, marks)
    return chart


def histogram(title: str, values: ArrayLike, axes: tuple[str, str]) -> models.Plot:
    """How many of the finite values fall in each band."""
    values = np.asarray(values, dtype=float)
    edges = bands(values := values[np.isfinite(values)])
    return columns(title, edges, {axes[1]: np.histogram(values, edges)[0]}, axes)


def bands(values: Array) -> Array:
    """The edges of equal bands over the values. Whole numbers get bands of whole width."""
    low, high = (values.min(), values.max()) if values.size else (0.0, 0.0)
    if high - low <= 1e-9 * abs(high):
        return low + (abs(low) or 1.0) * np.linspace(-0.105, 0.105, 22)
    number = int(np.clip(np.sqrt(values.size), 8, _BINS))
    if abs(low) < 1e12 and (values == np.round(values)).all():
        width = np.ceil((high - low + 1) / number)
        return np.arange(low - 0.5, high + width, width)
    return np.linspace(low, high, number + 1)
