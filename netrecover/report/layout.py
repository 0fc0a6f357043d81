"""Where the map draws each link and zone: at its coordinates, or in a diagram if it has none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Mask, Positions
from netrecover.routing.network import Network
from netrecover.spatial.lines import oriented_line

MAX_NODES_IN_DIAGRAM = 500
MAX_BENDS = 150_000
_KILOMETRES = {"degrees": 111.2, "metres": 1e-3, "feet": 0.3048e-3}


@dataclass(frozen=True)
class Layout:
    """The network in a unit square.

    Attributes
    ----------
    tail, head
        Each link's nodes, by position.
    points, owners
        The vertices of all lines, from tail to head, and the link of each, in rising order.
    zones
        A point per zone; NaN where it has none.
    unit, units_across
        For the scale bar: a unit of distance, and the side of the square in it. A diagram has none.
    """

    tail: Positions
    head: Positions
    points: Array
    owners: Positions
    zones: Array
    unit: str = ""
    units_across: float = 0.0

    @property
    def drawn(self) -> Mask:
        """The links that have a line."""
        return np.bincount(self.owners, minlength=self.tail.size) > 0

    @property
    def usual_length(self) -> float:
        """The median distance between a link's ends."""
        last = np.flatnonzero(np.diff(self.owners, append=-1))
        lengths = np.hypot(*(self.points[last] - self.points[np.r_[0, last[:-1] + 1]]).T)
        return float(np.median(lengths[lengths > 0])) if lengths.any() else 1.0

    def only(self, vertices: Mask) -> Layout:
        return replace(self, points=self.points[vertices], owners=self.owners[vertices])

    def encode(self) -> dict[str, object]:
        """The fields that web/scene.js reads."""
        (x, y), (zone_x, zone_y) = self.points.T.astype("f4"), self.zones.T.astype("f4")
        return {
            "starts": np.searchsorted(self.owners, np.arange(self.tail.size + 1)),
            "x": x,
            "y": y,
            "zoneX": zone_x,
            "zoneY": zone_y,
            "usualLength": self.usual_length,
            "unit": self.unit,
            "unitsAcross": self.units_across,
        }


def lay_out(network: Network | None, links: pd.DataFrame, zones: pd.Index) -> Layout | None:
    """A map if most nodes have coordinates, else a diagram; None if neither can be drawn."""
    if network is not None:
        labels, tail, head = network.zone_labels, network.tail.astype(int), network.head.astype(int)
    elif "source" in links:
        codes, labels = pd.factorize(pd.concat([links["source"], links["target"]]))
        tail, head = np.split(codes, 2)
    else:
        return None
    nodes, shapes, unit, across = np.full((len(labels), 2), np.nan), None, "", 0.0
    if network is not None:
        nodes, shapes = np.column_stack([network.x, network.y]), network.geometry
        unit = network.coordinate_unit or ""
    known = nodes[np.isfinite(nodes).all(axis=1)]
    if 2 * len(known) > len(nodes) and np.ptp(known, axis=0).any():
        points, owners = _lines(nodes, tail, head, shapes)
        middle, stretch, unit, across = _projection(known, unit)
        points, nodes = (points - middle) * stretch, (nodes - middle) * stretch
    elif 1 < len(labels) <= MAX_NODES_IN_DIAGRAM:
        nodes = _stress_layout(len(labels), tail, head)
        nodes, unit = nodes / np.ptp(nodes, axis=0).max(), ""
        points, owners = _lines(nodes, tail, head, None)
    else:
        return None
    # Several nodes may share a zone's label; the zone is drawn at the first.
    first = np.flatnonzero(~labels.duplicated())
    at_zones = np.vstack([nodes[first], [np.nan, np.nan]])[labels[first].get_indexer(zones)]
    layout = Layout(tail, head, points, owners, at_zones, unit, across)
    layout = layout.only(np.isfinite(nodes[tail] + nodes[head]).all(axis=1)[owners])
    return _simplified(layout) if layout.owners.size else None


def _lines(
    nodes: Array, tail: Positions, head: Positions, shapes: Sequence[object] | None
) -> tuple[Array, Positions]:
    """The vertices of each link's `geometry`, or else its two ends; and each vertex's link."""
    ends = np.stack([nodes[tail], nodes[head]], axis=1)
    if shapes is None:
        return ends.reshape(-1, 2), np.arange(tail.size).repeat(2)
    reach = np.hypot(*(np.nanmax(nodes, axis=0) - np.nanmin(nodes, axis=0))) / 2
    lines = [_line(shape, pair, reach) for shape, pair in zip(shapes, ends, strict=True)]
    return np.concatenate(lines), np.arange(tail.size).repeat([len(line) for line in lines])


def _line(shape: object, ends: Array, reach: float) -> Array:
    line = np.array(oriented_line(shape, *map(tuple, ends)) or ends)
    # A shape that is far from its nodes is in other coordinates than theirs.
    return line if np.hypot(*(line[[0, -1]] - ends).T).sum() <= reach else ends


def _projection(known: Array, unit: str) -> tuple[Array, Array, str, float]:
    """The centre and the factors that bring coordinates into a unit square, a unit and its side.

    Degrees get the equirectangular projection about the middle latitude.
    """
    middle, extent = np.median(known, axis=0), np.ptp(known, axis=0)
    # A small made-up grid also fits the range of degrees, but it starts near zero.
    if not unit and (abs(known) <= [180, 85]).all() and abs(known[:, 1]).min() > extent[1] / 2:
        unit = "degrees"
    stretch = np.array([np.cos(np.radians(middle[1])) if unit == "degrees" else 1.0, 1.0])
    side = float((extent * stretch).max())
    scale = (
        ("km", side * _KILOMETRES[unit]) if unit in _KILOMETRES else ("in coordinate units", side)
    )
    return middle, stretch / side, *scale


def _simplified(layout: Layout) -> Layout:
    """At most `MAX_BENDS` inner vertices: those that enter a new cell of an ever coarser grid."""
    owners, cell = layout.owners, 1e-5
    ends = (np.diff(owners, prepend=-1) != 0) | (np.diff(owners, append=-1) != 0)
    bends = ~ends
    while bends.sum() > MAX_BENDS:
        bends = ~ends & np.diff(layout.points // cell, axis=0, prepend=0).any(axis=1)
        cell *= 2
    return layout.only(ends | bends)


def _stress_layout(size: int, tail: Positions, head: Positions) -> Array:
    """Points about as far apart as the nodes are in links.

    Classical multidimensional scaling gives a start, and stress majorisation (SMACOF) refines it.
    """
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
