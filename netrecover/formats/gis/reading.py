"""A network from a layer of links, with the layers that go with it."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from netrecover.aliases import FilePath, TableLike
from netrecover.columns.turns import add_turns
from netrecover.formats.files import as_path, split_choice, suffix
from netrecover.formats.gis.layers import companion, is_layer, read_layer, read_points
from netrecover.formats.nodes import layer_nodes, read_nodes
from netrecover.formats.tables import Options
from netrecover.spatial.connectors import connect_lone_zones

if TYPE_CHECKING:
    import networkx as nx


def read_layer_network(
    source: FilePath | TableLike,
    nodes: FilePath | TableLike | None,
    for_links: Options,
    for_nodes: Options,
) -> nx.Graph:
    """The graph of a GIS file or a GeoDataFrame, with its layers of nodes and of turn rules."""
    layer = read_layer(source, "links")
    from netrecover.formats.gis.networks import layer_network  # shapely is now known to be there

    file = split_choice(source)[0] if isinstance(source, str | os.PathLike) else None
    nodes = companion(file, "nodes") if nodes is None and file else nodes
    rows = None
    if nodes is not None and is_layer(nodes):
        rows = layer_nodes(read_points(nodes, "nodes", layer.crs), for_nodes.get("columns"))
    elif nodes is not None:
        rows = read_nodes(as_path(nodes), for_nodes)  # type: ignore[arg-type]
    graph = layer_network(layer, rows, for_links.get("columns"))
    if rows is not None:
        connect_lone_zones(graph, rows.attrs["source"])
    if file and suffix(file) == ".gpkg" and (turns := companion(file, "turns")):
        add_turns(graph, read_layer(turns, "turns").fields)
    return graph
