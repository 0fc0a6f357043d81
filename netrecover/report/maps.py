"""The network as a map, or as a diagram where it has no coordinates."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from bokeh import models

from netrecover.arrays import Array, Mask, Positions
from netrecover.report.canvas import BLUE, INK, canvas, clip, hover, legend, names, source
from netrecover.report.view import Section, largest
from netrecover.routing.network import Network

MAX_LINKS = 60_000
MAX_NODES_IN_DIAGRAM = 500
_MAX_NAMED = 40
_MAX_ZONES = 200
_CROWDED = 2000
_PALE = "#b9c1c8"
_PINS = (
    {"marker": "circle", "size": 4},
    {"marker": "square", "size": 6},
    {"marker": "triangle", "size": 9},
    {"marker": "x", "size": 15, "line_width": 3},
)

Layers = Mapping[str, tuple[Mask, str]]
"""Links that stand out, by their name in the key: which they are, and their colour."""

SUSPECT = "Suspect"
"""The layer whose links are also crossed out."""


@dataclass(frozen=True)
class Plan:
    """Where the nodes lie, and which of them each link joins."""

    nodes: pd.Index
    tail: Positions
    head: Positions
    points: Array
    to_scale: bool


def map_section(
    text: str,
    network: Network | None,
    links: pd.DataFrame,
    values: Mapping[str, Any],
    zones: pd.Index,
    layers: Layers | None = None,
    others: str = "Not counted",
) -> Section:
    """The links, as wide as the first of `values`; all of those show under the pointer."""
    plan = plan_of(network, links)
    if plan is None:
        return Section("The network", "There is no map, since the nodes have no coordinates.")
    numbers = pd.DataFrame({name: np.asarray(column, "f4") for name, column in values.items()})
    sizes = np.nan_to_num(numbers.iloc[:, 0].to_numpy(float), posinf=0.0)
    marked = np.any([np.zeros(len(links), bool), *(m for m, _ in (layers or {}).values())], axis=0)
    placed = np.isfinite((plan.points[plan.tail] + plan.points[plan.head]).sum(axis=1))
    shown = np.flatnonzero(placed)
    shown = shown[largest(np.where(marked, np.inf, sizes)[shown], MAX_LINKS)][::-1]

    strokes = pd.DataFrame(_strokes(plan, shown, sizes), shown)
    strokes["width"] += 1.5 * marked[shown].astype("f4")
    strokes["name"] = _link_names(plan, links, shown)
    chart = _sheet(f"{numbers.columns[0]} on each link{'' if plan.to_scale else ', as a diagram'}")
    chart.height = 800 if shown.size > _CROWDED else 560
    background = {others: (~marked, _PALE if layers else BLUE)}
    marks = _draw_links(chart, strokes, numbers, background | dict(layers or {}))
    if layers:
        legend(chart, marks)
    _draw_zones(chart, plan, network, zones)
    return Section("The network", text + _remarks(plan, placed, shown.size), [chart])


def _draw_links(
    chart: models.Plot, strokes: pd.DataFrame, numbers: pd.DataFrame, layers: Layers
) -> dict[str, models.GlyphRenderer]:
    """Draw the layers in order, and return the marks that stand for each in the key."""
    fields = {name: f"v{number}" for number, name in enumerate(numbers)}
    strokes = strokes.join(numbers.rename(columns=fields))
    keys, pointable = {}, []
    for place, (name, (mask, colour)) in enumerate(layers.items()):
        if (part := strokes[mask[strokes.index]]).empty:
            continue
        data = source(name=part["name"].tolist(), **dict(part.drop(columns="name").items()))
        line = chart.segment("x0", "y0", "x1", "y1", source=data, color=colour, line_width="width")
        keys[name] = line
        pointable.append(line)
        # In a large network a link is a few pixels long, and its colour would be lost.
        if name == SUSPECT or (place and len(strokes) > _CROWDED > len(part)):
            middle = source(x=(part["x0"] + part["x1"]) / 2, y=(part["y0"] + part["y1"]) / 2)
            keys[name] = chart.scatter("x", "y", source=middle, **_PINS[place - 1], color=colour)
            keys[name].js_link("visible", line, "visible")
    if pointable:
        hover(chart, pointable, {"Link": "name"} | fields, line_policy="interp")
    return keys


def _remarks(plan: Plan, placed: Mask, shown: int) -> str:
    text = " Point at a link for its figures, drag to move, and hold Ctrl and scroll to zoom."
    if not plan.to_scale:
        text += " The nodes have no coordinates, so their places only reflect how they are joined."
    if not placed.all():
        text += f" Links left out for want of coordinates: {(~placed).sum():,}."
    if shown < placed.sum():
        text += f" Of {placed.sum():,} links, the {shown:,} that matter most are drawn."
    return text


def _sheet(title: str) -> models.Plot:
    chart = canvas(title, wide=True, match_aspect=True)
    chart.axis.visible = chart.grid.visible = False
    chart.add_tools("zoom_in", "zoom_out")
    chart.select_one(models.BoxZoomTool).match_aspect = True
    chart.toolbar.update(autohide=False, active_drag=chart.select_one(models.PanTool))
    return chart


def _link_names(plan: Plan, links: pd.DataFrame, shown: Positions) -> list[str]:
    ends = names(zip(plan.nodes[plan.tail[shown]], plan.nodes[plan.head[shown]], strict=True))
    if "link" not in links:
        return ends
    ids = links["link"].iloc[shown]
    return [way if pd.isna(id_) else f"{id_} ({way})" for id_, way in zip(ids, ends, strict=True)]


def _strokes(plan: Plan, shown: Positions, sizes: Array) -> dict[str, Array]:
    """Each link's ends and width. It keeps to its right, so that both directions show."""
    start, end = plan.points[plan.tail[shown]], plan.points[plan.head[shown]]
    along = end - start
    lengths = np.hypot(*along.T)
    usual = np.median(lengths) if lengths.size else 0.0
    gap = np.minimum(min(0.007, 0.06 * usual), 0.2 * lengths)
    aside = along[:, ::-1] * [1, -1] * (gap / np.where(lengths > 0, lengths, 1.0))[:, None]
    widest = np.clip(120 / np.sqrt(shown.size + 1), 2.0, 3.2)
    width = widest * (0.22 + np.sqrt(sizes[shown] / (sizes.max() or 1.0)))
    parts = [*(start + aside).T, *(end + aside).T, width]
    return dict(zip(("x0", "y0", "x1", "y1", "width"), np.array(parts, dtype="f4"), strict=True))


def _draw_zones(chart: models.Plot, plan: Plan, network: Network | None, zones: pd.Index) -> None:
    labels = plan.nodes if network is None else network.zone_labels
    chosen = np.flatnonzero(labels.isin(zones))
    if chosen.size > _MAX_ZONES:
        return
    spelled = names(labels[chosen])
    x, y = plan.points[chosen].T
    few = chosen.size <= _MAX_NAMED
    data = source(x=x, y=y, name=spelled, short=[clip(name) for name in spelled])
    style = {"size": 8, "fill_color": "white"} if few else {"size": 3, "alpha": 0.4}
    points = chart.scatter("x", "y", source=data, color=INK, **style)
    hover(chart, [points], {"Zone": "name"})
    if few:
        chart.x_range.range_padding = 0.2  # Room for the names.
        look = {"text_font_size": "12px", "text_color": INK, "background_fill_alpha": 0.7}
        place = {"y_offset": -7, "anchor": "bottom_center", "background_fill_color": "white"}
        chart.text("x", "y", "short", source=data, **look, **place)


def plan_of(network: Network | None, links: pd.DataFrame) -> Plan | None:
    """The nodes at their coordinates or, failing that, laid out; None if neither can be done."""
    if network is not None:
        nodes, tail, head = network.nodes, network.tail.astype(int), network.head.astype(int)
        points = np.column_stack([network.x, network.y])
        known = points[np.isfinite(points).all(axis=1)]
        if 2 * len(known) > len(points) and np.ptp(known, axis=0).any():
            return Plan(nodes, tail, head, _flatten(points, known), True)
    elif "source" in links:
        codes, nodes = pd.factorize(pd.concat([links["source"], links["target"]]))
        tail, head = np.split(codes, 2)
    else:
        return None
    if not 1 < len(nodes) <= MAX_NODES_IN_DIAGRAM:
        return None
    points = _lay_out(len(nodes), tail, head)
    return Plan(nodes, tail, head, points / np.ptp(points, axis=0).max(), False)


def _flatten(points: Array, known: Array) -> Array:
    """Coordinates about their middle, in a unit square. Degrees of longitude are narrowed."""
    middle, extent = np.median(known, axis=0), np.ptp(known, axis=0)
    # A small made-up grid also fits the range of degrees, but it starts near zero.
    in_degrees = (abs(known) <= [180, 85]).all() and abs(known[:, 1]).min() > extent[1] / 2
    stretch = np.array([np.cos(np.radians(middle[1])) if in_degrees else 1.0, 1.0])
    return (points - middle) * stretch / (extent * stretch).max()


def _lay_out(size: int, tail: Positions, head: Positions) -> Array:
    """Points about as far apart as the nodes are in links: classical scaling, then majorisation."""
    from scipy.sparse.csgraph import shortest_path

    joins = sp.csr_array((np.ones(tail.size), (tail, head)), (size, size))
    hops = shortest_path(joins, directed=False, unweighted=True)
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() + 1
    centred = hops**2 - (hops**2).mean(axis=0)
    spread, directions = np.linalg.eigh(centred.mean(axis=1, keepdims=True) - centred)
    points = directions[:, :-3:-1] * np.sqrt(abs(spread[:-3:-1]) / 2)
    # Nodes with the same neighbours would otherwise stay on one spot.
    points += np.random.default_rng(0).normal(0, 0.02, points.shape)
    weights = np.divide(1, hops**2, out=np.zeros_like(hops), where=hops > 0)
    settle = np.linalg.inv(np.diag(weights.sum(axis=1)) - weights + 1 / size)
    for _ in range(40):
        apart = np.hypot(*(side[:, None] - side for side in points.T))
        pull = weights * hops / np.maximum(apart, 1e-9)
        points = settle @ (pull.sum(axis=1)[:, None] * points - pull @ points)
    return points
