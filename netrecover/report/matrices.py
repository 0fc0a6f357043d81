"""A table of flows as a picture, and its change from the prior."""

from __future__ import annotations

import numpy as np
import pandas as pd
from bokeh import models, palettes

from netrecover.arrays import Array, Positions
from netrecover.labels import show
from netrecover.report.canvas import canvas, hover, label_ticks, number_ticks, source
from netrecover.report.charts import against
from netrecover.report.view import Section, in_step, largest

_MAX_BLOCKS = 60
_ZONES = ("Origin", "Destination")
_DARKENING = palettes.interp_palette(palettes.Blues9[-2::-1], 64)
_DIVERGING = palettes.interp_palette(["#8c3b04", "#e69f00", "#f7f7f7", "#56b4e9", "#08457e"], 65)


def heat_map(
    title: str,
    cells: pd.Series,
    signed: bool = False,
    mean: bool = False,
    sides: tuple[str, str] = _ZONES,
) -> models.Plot:
    """The cells of a Series by (origin, destination). Many zones are shown in blocks."""
    (row, origins), (column, destinations) = (
        _blocks(level, codes)
        for level, codes in zip(cells.index.levels, cells.index.codes, strict=True)
    )
    if (len(origins), len(destinations)) != cells.index.levshape:
        title += f", {'averaged' if mean else 'summed'} in blocks"
    block = row * len(destinations) + column
    sums = np.bincount(block, cells.to_numpy()).astype(float)
    if mean:
        sums /= np.maximum(np.bincount(block), 1)
    filled = np.flatnonzero(sums)
    row, column = np.divmod(filled.astype(np.int32), len(destinations))
    data = source(
        row=row,
        column=column,
        value=sums[filled],
        origin=[origins[place] for place in row],
        destination=[destinations[place] for place in column],
    )
    across, down = (-0.5, len(destinations) - 0.5), (len(origins) - 0.5, -0.5)
    chart = canvas(title, sides[1], sides[0], height=420, x_range=across, y_range=down)
    scale = _scale(sums[filled], signed)
    colour = {"field": "value", "transform": scale}
    drawn = chart.rect("column", "row", 1, 1, source=data, color=colour, line_width=0.5)
    hover(chart, [drawn], {sides[0]: "origin", sides[1]: "destination", "Value": "value"})
    label_ticks(chart.xaxis, destinations, most=15)
    label_ticks(chart.yaxis, origins, most=20)
    chart.xaxis.major_label_orientation = 1.0
    chart.grid.visible = False
    key = models.ColorBar(color_mapper=scale, width=10, formatter=number_ticks(), padding=4)
    chart.add_layout(key, "right")
    return chart


def _blocks(labels: pd.Index, codes: Positions) -> tuple[Positions, list[str]]:
    """Each cell's block of neighbouring labels, and the blocks' names."""
    size = -(-len(labels) // _MAX_BLOCKS)
    runs = [labels[start : start + size] for start in range(0, len(labels), size)]
    spelled = [show(run[0]) + f" to {show(run[-1])}" * (len(run) > 1) for run in runs]
    return codes.astype(np.intp) // size, spelled


def _scale(values: Array, signed: bool) -> models.ColorMapper:
    top = float(abs(values).max(initial=0.0)) or 1.0
    if signed:
        return models.LinearColorMapper(_DIVERGING, low=-top, high=top)
    if values.size and top > 30 * np.median(values):
        least = max(float(np.quantile(values, 0.05)), 1e-4 * top)
        return models.LogColorMapper(_DARKENING, low=least, high=top)
    return models.LinearColorMapper(_DARKENING, low=0, high=top)


def matrix_section(
    heading: str,
    flows: pd.Series,
    prior: pd.Series,
    remark: str = "",
    sides: tuple[str, str] = _ZONES,
) -> Section:
    """The matrix, its change, and its cells and row totals against the prior's."""
    zones, origins = flows.index.levels[0], flows.index.codes[0]
    before, after = (np.bincount(origins, cells, len(zones)) for cells in (prior, flows))
    used = ((prior > 0) | (flows > 0)).to_numpy()
    axes = ("Prior", "Estimate")
    drawn = [
        heat_map("The estimate", flows, sides=sides),
        heat_map("Change from the prior", flows - prior.to_numpy(), signed=True, sides=sides),
        against("Each cell, before and after", prior[used], flows[used], axes),
        against(
            f"Each {sides[0].lower()}'s total, before and after",
            pd.Series(before, zones),
            after,
            axes,
        ),
    ]
    text = "Darker cells hold more. In the change, blue is a rise and orange a fall. " + remark
    changes = _largest_changes(flows, prior).rename_axis(list(sides))
    return Section(heading, text, drawn, {"The largest changes": changes})


def _largest_changes(flows: pd.Series, prior: pd.Series) -> pd.DataFrame:
    """The cells that moved most."""
    top = largest(abs(flows.to_numpy() - prior.to_numpy()), 10)
    table = pd.DataFrame({"Prior": prior.iloc[top], "Estimate": flows.iloc[top]})
    table["Change"] = table["Estimate"] - table["Prior"]
    return in_step(table)
