"""Results per link, and whole networks, as GIS layers."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from netrecover.aliases import FilePath
from netrecover.errors import InputError, require
from netrecover.formats.files import as_path, suffix
from netrecover.formats.geojson import link_rows, write_geojson
from netrecover.formats.output import staged
from netrecover.labels import show
from netrecover.spatial.lines import Point, link_line, node_point

if TYPE_CHECKING:
    import networkx as nx

_UNITS = {"weight": "time", "length": "length", "speed": "speed"}


def check_map_name(path: FilePath) -> None:
    """Refuse now a name that `write_links` would refuse after a long fit."""
    ending = as_path(path).suffix.lower()
    if ending not in (".gpkg", ".geojson", ".json"):
        raise InputError(f"{path} does not name a map. End it in .gpkg or .geojson.")
    if ending == ".gpkg":
        require("pyogrio", "gis", "Writing a GeoPackage")


def write_links(graph: nx.Graph, links: pd.DataFrame, path: FilePath) -> None:
    """Write a line per link as a GIS layer, with the link's row of a table as its fields.

    Parameters
    ----------
    graph
        Its edges have a `geometry`, or its nodes have `x` and `y`. The layer takes its `crs`.
    links
        A row per link, named by `source, target` or by `link`: `od.links`, for one.
    path
        A GeoPackage (.gpkg) or GeoJSON (.geojson), which is written whole or not at all.

    Examples
    --------
    >>> import netrecover as nr
    >>> town = nr.read_network("data/town/links.csv")
    >>> flows = nr.route(town).load(nr.read_demand("data/town/prior.csv"))
    >>> nr.write_links(town, flows, "flows.gpkg")
    """
    check_map_name(path)
    if suffix(as_path(path)) != ".gpkg":
        write_geojson(graph, links, path)
        return
    table, lines = link_rows(graph, links)
    with staged() as stage:
        _write_layer(stage(path), "links", table, _lines(lines), graph.graph.get("crs"))


def write_network_layers(graph: nx.Graph, path: Path) -> None:
    """Write a GeoPackage with the layers links, nodes, and turns if there are rules."""
    from netrecover.columns.graphs import graph_tables

    shapely = require("shapely", "gis", "Writing a GeoPackage")
    links, nodes = graph_tables(graph)
    lines = [link_line(graph, *edge) for edge in graph.edges(data=True)]
    if not any(lines):
        raise InputError("A GeoPackage needs coordinates, and the network has none.")
    links = links.drop(columns="geometry", errors="ignore").assign(directed=graph.is_directed())
    units = {role: graph.graph.get(f"{name}_unit") for role, name in _UNITS.items()}
    links = links.rename(columns={role: f"{role} ({unit})" for role, unit in units.items() if unit})
    places = np.array([node_point(data) for _, data in graph.nodes(data=True)])
    points = np.where(np.isfinite(places).all(axis=1), shapely.points(places), np.array(None))
    nodes = nodes.drop(columns=["x", "y", "node"], errors="ignore").reset_index(names="node")
    with staged() as stage:
        file, crs = stage(path), graph.graph.get("crs")
        _write_layer(file, "links", links, _lines(lines), crs)
        _write_layer(file, "nodes", nodes, points, crs)
        if len(turns := graph.graph.get("turns", ())):
            _write_layer(file, "turns", pd.DataFrame(turns), None, None)


def _lines(courses: list[list[Point] | None]) -> np.ndarray:
    import shapely

    owners = np.arange(len(courses)).repeat([len(course or ()) for course in courses])
    points = [point for course in courses for point in course or ()]
    return shapely.linestrings(points, indices=owners, out=np.full(len(courses), None))


def _write_layer(
    file: Path, name: str, table: pd.DataFrame, shapes: np.ndarray | None, crs: object
) -> None:
    import pyogrio
    import shapely

    columns = [_field(column) for _, column in table.items()]
    try:
        pyogrio.raw.write(
            str(file),
            None if shapes is None else shapely.to_wkb(shapes),
            columns,
            [show(label) for label in table.columns],
            [column.isna().to_numpy() for _, column in table.items()],
            layer=name,
            driver="GPKG",
            geometry_type={"links": "LineString", "nodes": "Point"}.get(name),
            # The specification's code for plane coordinates of no known system.
            crs=str(crs) if crs else 'LOCAL_CS["Undefined Cartesian SRS"]',
            layer_options={"FID": "feature_number"},
        )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise InputError(f"{file.name} cannot be written: {error}.") from None


def _field(column: pd.Series) -> np.ndarray:
    """Numbers, truth values or times where all cells are such, and otherwise text."""
    column = column.convert_dtypes() if column.dtype == object else column
    if column.dtype.kind in "biuf":
        return column.to_numpy(getattr(column.dtype, "numpy_dtype", column.dtype), na_value=0)
    return np.array([show(cell) for cell in column], dtype=object)
