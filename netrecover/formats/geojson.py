"""Results per link as GeoJSON (RFC 7946)."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from netrecover.errors import InputError
from netrecover.formats.files import FilePath
from netrecover.formats.output import staged
from netrecover.formats.sinks import plain_cells
from netrecover.labels import as_index, listing, locate, show
from netrecover.synonyms import LINKS, positions

if TYPE_CHECKING:
    import networkx as nx

Point = tuple[float, float]

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_POINT = re.compile(rf"[(,]\s*({_NUMBER})\s+({_NUMBER})")


def line_points(geometry: object) -> list[Point]:
    """The points of a line in well-known text, or of a shapely line. Anything else has none."""
    text = str(geometry)
    points = _POINT.findall(text) if "LINESTRING" in text[:40].upper() else []
    return [(float(x), float(y)) for x, y in points]


def write_geojson(graph: nx.Graph, links: pd.DataFrame, path: FilePath) -> None:
    """Write a line per link, with the link's row of a table as its properties.

    Parameters
    ----------
    graph
        Its edges have a `geometry`, or its nodes have `x` and `y`. Coordinates are written as
        they are, so most maps need them to be longitude and latitude.
    links
        A row per link, named by `source, target` or by `link`: `od.links`, for one.
    path
        The file, which is written whole or not at all.

    Examples
    --------
    >>> import netrecover as nr
    >>> town = nr.read_network("data/town/links.csv")
    >>> flows = nr.route(town).load(nr.read_demand("data/town/prior.csv"))
    >>> nr.write_geojson(town, flows, "flows.geojson")
    """
    if any(name is not None and name != "line" for name in links.index.names):
        links = links.reset_index([name for name in links.index.names if name not in links])
    check_mappable(graph)
    lines = [_line(graph, *edge) for edge in _edges(graph, links)]
    names = [show(name) for name in links.columns]
    rows = zip(*(plain_cells(column) for _, column in links.items()), strict=True)
    features = [
        {
            "type": "Feature",
            "geometry": line and {"type": "LineString", "coordinates": line},
            "properties": dict(zip(names, row, strict=True)),
        }
        for line, row in zip(lines, rows, strict=True)
    ]
    collection = {"type": "FeatureCollection", **_projection(graph), "features": features}
    with staged() as stage:
        stage(path).write_text(json.dumps(collection, separators=(",", ":")) + "\n")


def check_mappable(graph: nx.Graph) -> None:
    """Refuse, before a long fit, a network of which no link could be drawn."""
    edges = graph.edges(data=True) if hasattr(graph, "edges") else ()
    if not any(_line(graph, *edge) for edge in edges):
        raise InputError("GeoJSON needs coordinates, and the network has none.")


def _projection(graph: nx.Graph) -> dict[str, Any]:
    """GIS programs honour this older member, where coordinates are not longitude and latitude."""
    code = re.fullmatch(r"(?:EPSG:+)?(\d+)", str(graph.graph.get("crs")), re.IGNORECASE)
    if code is None or code[1] == "4326":
        return {}
    return {"crs": {"type": "name", "properties": {"name": f"urn:ogc:def:crs:EPSG::{code[1]}"}}}


def _edges(graph: nx.Graph, links: pd.DataFrame) -> Iterator[tuple[Hashable, Hashable, Any]]:
    """The graph's edge for each row."""
    vocabulary = {name: LINKS[name] for name in ("source", "target", "link")}
    found = positions(list(links.columns), vocabulary, "The table of links")
    given = {name: links.iloc[:, position] for name, position in found.items()}
    if "source" not in given or "target" not in given:
        if "link" not in given:
            raise InputError("The table of links needs the columns source and target, or link.")
        named = {edge[2].get("link"): edge for edge in reversed(list(graph.edges(data=True)))}
        yield from (named[link] for link in _known(given["link"], as_index(named)))
        return
    tails, heads = (_known(given[end], as_index(graph)) for end in ("source", "target"))
    picks = links["key"] if "key" in links else given.get("link", [None] * len(links))
    for tail, head, pick in zip(tails, heads, picks, strict=True):
        if (data := graph.get_edge_data(tail, head)) is None:
            raise InputError(f"The network has no link {show((tail, head))}.")
        if graph.is_multigraph():
            same = [
                one
                for key, one in data.items()
                if pick == (key if "key" in links else one.get("link"))
            ]
            data = (same or list(data.values()))[0]
        yield tail, head, data


def _known(labels: pd.Series, known: pd.Index) -> list[Hashable]:
    found = locate(labels, known)
    if (found < 0).any():
        raise InputError(f"The network does not have {listing(labels[found < 0].unique())}.")
    return known[found].tolist()


def _line(graph: nx.Graph, tail: Hashable, head: Hashable, data: dict) -> list[Point] | None:
    """A link's points, from its tail to its head."""
    start, end = (
        (float(node.get("x", math.nan)), float(node.get("y", math.nan)))
        for node in (graph.nodes[tail], graph.nodes[head])
    )
    points = line_points(data["geometry"]) if "geometry" in data else []
    if len(points) < 2:
        points = [start, end]
    elif math.dist(points[-1], start) < math.dist(points[0], start):
        points.reverse()
    return points if all(math.isfinite(x + y) for x, y in points) else None
