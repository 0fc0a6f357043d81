"""A spatial index of a graph's roads: which links pass near a point, and in which direction."""

from __future__ import annotations

import re
from collections.abc import Hashable
from functools import cached_property
from itertools import compress, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from netrecover.arrays import Array, Mask, Positions
from netrecover.columns.graphs import standard_graph
from netrecover.errors import InputError, require
from netrecover.labels import as_index, show
from netrecover.spatial.lines import line_points, node_point
from netrecover.spatial.projection import local_plane, read_crs, transform

if TYPE_CHECKING:
    from pyproj import CRS

# Lengths are in metres.
_BEARING_SPAN = 10.0  # a link's direction is taken over this distance on each side of a point
_CARRIAGEWAY_GAP = 60.0  # the most between the two sides of a dual carriageway
_OPPOSED = 150.0  # degrees between two links that run against each other
_USUAL_LINK = 100.0
_CONNECTOR = re.compile(r"^(?!.*external).*(connector|centroid)", re.IGNORECASE)
_NO_MOTORS = re.compile(
    r"((walk|foot|pedestrian|bike|bicycle|rail|train|[wbp])\b\W*)+", re.IGNORECASE
)


class Nearby(NamedTuple):
    """The links near one point, nearest first, with the direction of each where it passes."""

    link: Positions
    distance: Array
    bearing: Array
    share: Array
    """How far along the link its nearest point lies, from 0 to 1."""

    def select(self, chosen: Mask | slice) -> Nearby:
        return Nearby(*(field[chosen] for field in self))  # type: ignore[arg-type]


def angle_between(first: Array | float, second: Array | float) -> Array:
    """From 0 to 180 degrees."""
    return np.abs((np.subtract(first, second) + 180) % 360 - 180)


def _roads(graph: nx.DiGraph) -> list[tuple[Hashable, Hashable, dict[str, Any]]]:
    """The edges for motor traffic, without connectors.

    The only link of a zone may be a real road, as at the edge of a model, so it stays unless its
    class or a cost of nothing marks it.
    """
    centroids = {
        node: len({*nx.all_neighbors(graph, node)}) == 1 or bool(data.get("external"))
        for node, data in graph.nodes(data=True)
        if data.get("zone") and not data.get("through", True)
    }

    def is_road(tail: Hashable, head: Hashable, data: dict[str, Any]) -> bool:
        uses, kind = (str(data.get(name, "")) for name in ("allowed_uses", "road_class"))
        if _NO_MOTORS.fullmatch(uses) or _CONNECTOR.search(kind):
            return False
        if tail in centroids or head in centroids:
            stub = centroids.get(tail, True) and centroids.get(head, True)
            return "road" in data or (stub and data.get("weight") != 0)
        return True

    return [edge for edge in graph.edges(data=True) if is_road(*edge)]


def _lines(graph: nx.Graph, edges: list[tuple[Hashable, Hashable, dict[str, Any]]]) -> np.ndarray:
    """`link_line` for all edges at once, as shapely lines, with None for no coordinates."""
    import shapely

    given = [data.get("geometry") for *_, data in edges]
    texts = np.array([x if isinstance(x, str) else None for x in given], dtype=object)
    lines = shapely.from_wkt(texts, on_invalid="ignore")
    for row in np.flatnonzero(shapely.get_type_id(lines) != shapely.GeometryType.LINESTRING):
        points = [] if given[row] is None else line_points(given[row])
        lines[row] = shapely.LineString(points) if len(points) > 1 else None
    lines[shapely.is_empty(lines)] = None
    places = {node: node_point(data) for node, data in graph.nodes(data=True)}
    ends = np.array([places[tail] + places[head] for tail, head, _ in edges]).reshape(-1, 2, 2)
    straight = shapely.is_missing(lines) & np.isfinite(ends).all(axis=(1, 2))
    lines[straight] = shapely.linestrings(ends[straight])
    points, owner = shapely.get_coordinates(lines, return_index=True)
    rows, first, sizes = np.unique(owner, return_index=True, return_counts=True)
    tips = points[np.column_stack([first, first + sizes - 1])]
    onward, back = (np.hypot(*(x - ends[rows]).T).sum(axis=0) for x in (tips, tips[:, ::-1]))
    lines[rows[back < onward]] = shapely.reverse(lines[rows[back < onward]])
    return lines


class RoadIndex:
    """The roads that have coordinates.

    Attributes
    ----------
    edges
        Each link's tail, head and attributes. An undirected edge gives two links.
    lines
        Each link's shapely line, in metres if the reference system is known.
    metre
        One metre in the lines' units. Without a reference system they are taken as metres,
        unless most links are too short for that.
    """

    def __init__(self, graph: nx.Graph, default_crs: CRS | None = None) -> None:
        self._shapely = shapely = require(
            "shapely", "gis", "Placing counts or zones by coordinates"
        )
        if "closed_links" in graph.graph:  # a count on a bus road is not one of the road beside it
            graph = standard_graph(graph, by_class=True)
        self.graph = graph if graph.is_directed() else graph.to_directed(as_view=True)
        edges = _roads(self.graph)
        lines = _lines(graph, edges)
        self.edges: list[tuple[Hashable, Hashable, dict[str, Any]]]
        self.edges = list(compress(edges, drawn := ~shapely.is_missing(lines)))
        if not self.edges:
            raise InputError("The network has no coordinates, so nothing can be placed on it.")
        self.crs = read_crs(graph.graph.get("crs")) or default_crs
        self.plane = local_plane(shapely.get_coordinates(lines), self.crs)
        self.lines = shapely.transform(lines[drawn], lambda xy: transform(xy, self.crs, self.plane))
        self.lengths = shapely.length(self.lines)
        self.is_schematic = bool(np.mean(shapely.get_num_points(self.lines) > 2) < 0.1)
        self.metre = 1.0 if self.crs else min(1.0, float(np.median(self.lengths)) / _USUAL_LINK)
        self._tree = shapely.STRtree(self.lines)

    def points(self, coordinates: Array, crs: CRS | None) -> np.ndarray:
        """Rows of x, y as shapely points beside the lines. The default `crs` is the graph's."""
        return self._shapely.points(transform(coordinates, crs or self.crs, self.plane))

    def nearest(self, points: np.ndarray) -> tuple[Positions, Array]:
        """The link that is nearest to each point, and its distance."""
        found, distances = self._tree.query_nearest(points, return_distance=True, all_matches=False)
        return found[1], distances

    def nearby(self, points: np.ndarray, reach: Array) -> list[Nearby]:
        """For each point, the links that are within their own `reach` of it."""
        link, point = self._shapely.STRtree(points).query(self.lines, "dwithin", reach)
        return self._passing(points, point, link)

    def opposite(self, link: int, share: float) -> int | None:
        """The other side of a one-way link's dual carriageway, this far along it, if that is clear.

        That is the only one-way road that runs the other way close by, or else the only one of
        the same name and class.
        """
        points = self._shapely.line_interpolate_point(self.lines[[link]], share, normalized=True)
        found = self._tree.query(points, "dwithin", _CARRIAGEWAY_GAP * self.metre)
        (near,) = self._passing(points, *found)
        angles = angle_between(near.bearing, near.bearing[near.link == link])
        opposed = (near.share > 0) & (near.share < 1) & (angles >= _OPPOSED)
        others = [other for other in near.link[opposed] if not self.is_two_way(other)]
        for name in ("road", "road_class"):
            if (own := self.edges[link][2].get(name)) is not None:
                others = [other for other in others if self.edges[other][2].get(name, own) == own]
        return int(others[0]) if len(set(self.stretch[others])) == 1 else None

    def is_two_way(self, link: int) -> bool:
        """Whether the graph has a link back between the same nodes."""
        tail, head, _ = self.edges[link]
        return self.graph.has_edge(head, tail)

    def name(self, link: int) -> str:
        """A link, for a message."""
        tail, head, data = self.edges[link]
        return show((tail, head, data["link"]) if "link" in data else (tail, head))

    @cached_property
    def stretch(self) -> Positions:
        """A number that a road's links share from junction to junction, in both directions."""
        nodes = as_index(self.graph)
        tail, head = (nodes.get_indexer(as_index(e[:2][end] for e in self.edges)) for end in (0, 1))
        # The nth link from one node to another pairs with the nth link back.
        nth = (
            pd.DataFrame({"tail": tail, "head": head})
            .groupby(["tail", "head"])
            .cumcount()
            .to_numpy()
        )
        pair = pd.factorize(np.minimum(tail, head) * len(nodes) + np.maximum(tail, head))[0]
        _, roads, road = np.unique(nth * len(pair) + pair, return_index=True, return_inverse=True)
        ends_of_roads = np.concatenate([tail[roads], head[roads]])
        # Traffic neither joins nor leaves at a node of two roads and no connector.
        plain = np.bincount(ends_of_roads, minlength=len(nodes)) == 2
        linked = np.bincount(np.concatenate([tail, head]), minlength=len(nodes))
        plain &= linked == [degree for _, degree in self.graph.degree]
        plain &= [not zone for _, zone in self.graph.nodes(data="zone")]
        kept = plain[ends_of_roads]
        cells = np.tile(np.arange(len(roads)), 2)[kept], ends_of_roads[kept]
        incidence = sp.csr_array((np.ones(kept.sum()), cells), (len(roads), len(nodes)))
        return connected_components(incidence @ incidence.T, directed=False)[1][road]

    def _passing(self, points: np.ndarray, point: Positions, link: Positions) -> list[Nearby]:
        """How each listed link passes its point, grouped by point."""
        shapely, lines, lengths = self._shapely, self.lines[link], self.lengths[link]
        distance = shapely.distance(lines, points[point])
        along = shapely.line_locate_point(lines, points[point])
        behind, ahead = (
            shapely.get_coordinates(shapely.line_interpolate_point(lines, place.clip(0, lengths)))
            for place in (along - _BEARING_SPAN * self.metre, along + _BEARING_SPAN * self.metre)
        )
        bearing = np.degrees(np.arctan2(*(ahead - behind).T))
        order = np.lexsort((link, distance.round(9), point))
        fields = link, distance, bearing, along / np.maximum(lengths, 1e-300)
        every = Nearby(*(field[order] for field in fields))  # type: ignore[arg-type]
        starts = np.searchsorted(point[order], np.arange(len(points) + 1))
        return [every.select(slice(*bounds)) for bounds in pairwise(starts)]
