"""A table of flows as a picture, and its change from the prior."""

from __future__ import annotations

import numpy as np
import pandas as pd
from bokeh import models, palettes

from netrecover.arrays import Array, Positions
from netrecover.labels import show
from netrecover.report.canvas import canvas, hover, label_ticks, names, number_ticks, source
from netrecover.report.charts import leading_to, scatter
from netrecover.report.pair_tables import trip_ends

MEANING = "Darker cells hold more. In the change, blue is a rise and orange a fall."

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
    """A Series by its first two levels, such as origin and destination. Many go in blocks."""
    (row, origins), (column, destinations) = (
        _blocks(level, codes)
        for level, codes in zip(cells.index.levels[:2], cells.index.codes, strict=False)
    )
    if (len(origins), len(destinations)) != cells.index.levshape[:2]:
        title += f", {'averaged' if mean else 'summed'} in blocks"
    block = row * len(destinations) + column
    sums = np.bincount(block, cells.to_numpy()).astype(float)
    if mean:
        sums /= np.maximum(np.bincount(block), 1)
    filled = np.flatnonzero(sums)
    row, column = np.divmod(filled.astype(np.int32), len(destinations))
    ends = [origins[place] for place in row], [destinations[place] for place in column]
    data = source(row=row, column=column, value=sums[filled], name=names(zip(*ends, strict=True)))
    across, down = (-0.5, len(destinations) - 0.5), (len(origins) - 0.5, -0.5)
    chart = canvas(title, sides[1], sides[0], height=420, x_range=across, y_range=down)
    scale = _scale(sums[filled], signed)
    colour = {"field": "value", "transform": scale}
    drawn = chart.rect("column", "row", 1, 1, source=data, color=colour, line_width=0.5)
    hover(chart, [drawn], {"->".join(sides): "name", "Value": "value"})
    label_ticks(chart.xaxis, destinations, most=15)
    label_ticks(chart.yaxis, origins, most=20)
    chart.xaxis.update(major_label_orientation=1.0, major_label_policy=models.AllLabels())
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
    if signed or (values < 0).any():
        return models.LinearColorMapper(_DIVERGING, low=-top, high=top)
    if values.size and top > 30 * np.median(values):
        least = max(float(np.quantile(values, 0.05)), 1e-4 * top)
        return models.LogColorMapper(_DARKENING, low=least, high=top)
    return models.LinearColorMapper(_DARKENING, low=0, high=top)


def matrix_charts(
    cells: pd.Series, prior: pd.Series, sides: tuple[str, str] = _ZONES
) -> list[models.Plot]:
    """The matrix, its change, and its cells and row totals against the prior's."""
    zones, used = cells.index.levels[0], ((prior != 0) | (cells != 0)).to_numpy()
    axes, before = ("Prior", "Estimate"), pd.Series(trip_ends(prior, 0), zones)
    totals = scatter(
        f"Totals by {sides[0].lower()} against the prior's", before, trip_ends(cells, 0), axes
    )
    # Mere rounding would otherwise fill the whole scale of colours.
    change = (cells - prior.to_numpy()).mask(np.isclose(cells, prior, rtol=1e-6, atol=0), 0.0)
    return [
        heat_map("The estimate", cells, sides=sides),
        heat_map("Change from the prior", change, signed=True, sides=sides),
        scatter("Cells against the prior's", prior[used], cells[used], axes),
        leading_to("zones", totals),
    ]
