"""Results per link as GeoJSON (RFC 7946)."""

from __future__ import annotations

import json
import re
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from netrecover.errors import InputError
from netrecover.formats.files import FilePath
from netrecover.formats.output import staged
from netrecover.formats.sinks import plain_cells
from netrecover.labels import as_index, as_pandas, listing, locate, show
from netrecover.spatial.lines import Point, link_line
from netrecover.spatial.projection import LONGITUDE_LATITUDE, read_crs, transform
from netrecover.synonyms import LINKS, positions

if TYPE_CHECKING:
    import networkx as nx


def write_geojson(graph: nx.Graph, links: pd.DataFrame, path: FilePath) -> None:
    """Write a line per link, with the link's row of a table as its properties.

    Parameters
    ----------
    graph
        Its edges have a `geometry`, or its nodes have `x` and `y`. Coordinates are written as
        they are, with the EPSG code in `graph.graph["crs"]`. A system with no code becomes degrees.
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
    links, lines = link_rows(graph, links)
    projection = _projection(graph)
    if not projection and str(graph.graph.get("crs")).startswith(("+", "PROJ")):
        lines = _in_degrees(lines, graph.graph["crs"])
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
    collection = {"type": "FeatureCollection", **projection, "features": features}
    with staged() as stage:
        stage(path).write_text(json.dumps(collection, separators=(",", ":")) + "\n")


def link_rows(
    graph: nx.Graph, links: pd.DataFrame
) -> tuple[pd.DataFrame, list[list[Point] | None]]:
    """The table with its labels as columns, and the line of each row's link."""
    from netrecover.columns.graphs import standard_graph

    links = as_pandas(links)
    if any(name is not None and name != "line" for name in links.index.names):
        links = links.reset_index([name for name in links.index.names if name not in links])
    check_mappable(graph)
    if "closed_links" in graph.graph:  # a job with classes has used them
        graph = standard_graph(graph, by_class=True)
    return links, [link_line(graph, *edge) for edge in _edges(graph, links)]


def _in_degrees(lines: list[list[Point] | None], crs: str) -> list[list[Point] | None]:
    """For a reference system that has no code, by which GeoJSON could name it."""
    points = np.array([point for line in lines for point in line or ()])
    moved = iter(transform(points, read_crs(crs), read_crs(LONGITUDE_LATITUDE)).round(7).tolist())
    return [line and [next(moved) for _ in line] for line in lines]


def check_mappable(graph: nx.Graph) -> None:
    """Refuse, before a long fit, a network of which no link could be drawn."""
    edges = graph.edges(data=True) if hasattr(graph, "edges") else ()
    if not any(link_line(graph, *edge) for edge in edges):
        raise InputError("A map needs coordinates, and the network has none.")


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
