"""A link's course as a list of points. This needs no GIS package."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import networkx as nx

Point = tuple[float, float]

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_POINT = re.compile(rf"[(,]\s*({_NUMBER})\s+({_NUMBER})")


def line_points(geometry: object) -> list[Point]:
    """The points of well-known text, a shapely line or a list of points. Others have none."""
    if isinstance(geometry, list | tuple | np.ndarray):
        return [(float(x), float(y)) for x, y, *_ in geometry]
    text = str(geometry)
    points = _POINT.findall(text) if "LINESTRING" in text[:40].upper() else []
    return [(float(x), float(y)) for x, y in points]


def line_text(points: Iterable[Point]) -> str:
    """A line as well-known text, which is how a graph holds its `geometry`."""
    return f"LINESTRING ({', '.join(f'{x:.12g} {y:.12g}' for x, y in points)})"


def oriented_line(geometry: object, start: Point, end: Point) -> list[Point] | None:
    """The points from `start` to `end`: straight without a geometry, None without coordinates."""
    points = line_points(geometry)
    if len(points) < 2:
        points = [start, end]
    elif math.dist(points[-1], start) + math.dist(points[0], end) < math.dist(
        points[0], start
    ) + math.dist(points[-1], end):
        points.reverse()
    return points if all(math.isfinite(x + y) for x, y in points) else None


def link_line(
    graph: nx.Graph, tail: Hashable, head: Hashable, data: Mapping[str, object]
) -> list[Point] | None:
    """The points of a graph's edge, from its tail to its head."""
    start, end = (node_point(graph.nodes[node]) for node in (tail, head))
    return oriented_line(data.get("geometry"), start, end)


def node_point(node: Mapping[str, float]) -> Point:
    """A node's coordinates, NaN if it has none."""
    return float(node.get("x", math.nan)), float(node.get("y", math.nan))
