"""A table of links, with the tables of nodes and turns that belong to it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import networkx as nx

from netrecover.aliases import FilePath, TableLike
from netrecover.columns import demand_table
from netrecover.columns.frames import as_frame
from netrecover.columns.link_header import LinkHeader
from netrecover.columns.link_times import Units
from netrecover.columns.links import LINK_NUMBERS, LINK_ROLES, directed_links
from netrecover.columns.turns import add_turns, names_turns
from netrecover.formats import gmns
from netrecover.formats.delimited import HeaderTest
from netrecover.formats.files import (
    as_path,
    node_table,
    turn_tables,
)
from netrecover.formats.gis.layers import is_layer, read_layer
from netrecover.formats.nodes import NODE_COLUMNS, read_nodes, with_nodes
from netrecover.formats.tables import Options, TableFile, matrix_of, open_table
from netrecover.synonyms import COUNTS, LINKS, TURNS, match

_LINK_TYPES = {
    **dict.fromkeys(["source", "target"], "id"),
    **dict.fromkeys(["link", "road_class"], "name"),
    **dict.fromkeys(LINK_NUMBERS, "number"),
    # Street maps give these as free text.
    **dict.fromkeys(["speed", "lanes", "toll"], "lenient"),
}
_TURN_TYPES = dict.fromkeys(["source", "via", "target"], "id") | {
    "in_link": "name",
    "out_link": "name",
    "penalty": "lenient",
}


def open_links(
    path: Path, is_header: HeaderTest, options: Options, roles: Iterable[str] = ()
) -> TableFile:
    """Open a table of links, in which the user may choose columns for their roles or these."""
    return open_table(path, is_header, split_options(options)[0], [*LINK_ROLES, *roles])


def split_options(options: Options) -> tuple[Options, Options]:
    """The options for the table of links, and those for the table of nodes."""
    columns = options.get("columns")
    if not isinstance(columns, Mapping):
        return options, options
    for_nodes = {role: heading for role, heading in columns.items() if role in NODE_COLUMNS}
    for_links = {role: heading for role, heading in columns.items() if role not in for_nodes}
    return options | {"columns": for_links}, options | {"columns": for_nodes}


def network_of(table: TableFile, path: Path, nodes: FilePath | None, options: Options) -> nx.Graph:
    """The network in an open table of links or adjacency matrix."""

    node_file = node_table(path) if nodes is None else as_path(nodes)
    if table.is_adjacency:
        # A link runs from the row to the column of each cell that is not zero or empty.
        cells = demand_table(matrix_of(table, totals=False, square=True))
        rows, header = cells[cells["flow"] > 0].rename(columns={"flow": "weight"}), None
    else:
        table.require(LINKS, ["source", "target"])
        header = LinkHeader.of([x or f" {i}" for i, x in enumerate(table.header)], table.source)
        types = {
            i: _LINK_TYPES.get(role, "text")
            for role, places in header.roles.items()
            for i in places.values()
        }
        rows = table.read_all(types)
    is_gmns = header is not None and header.is_gmns
    units, facts = gmns.read_config(path.parent) if is_gmns else (Units(), {})
    node_rows = read_nodes(node_file, split_options(options)[1]) if node_file else None
    places = None if node_rows is None else node_rows.set_index("node")
    links = directed_links(
        gmns.with_side_tables(rows, path.parent) if is_gmns else rows, places, units
    )
    # Path4GMNS numbers its delay curves by period, and lets routes pass through zones.
    own_ids = is_gmns and not match(table.header, {"numbered": ("vdf_fftt1", "vdf_cap1")})
    graph = with_nodes(links, node_rows, own_ids)
    graph.graph |= facts
    return graph


def with_turns(
    graph: nx.Graph, path: Path | None, given: FilePath | TableLike | None, options: Options
) -> nx.Graph:
    """The graph, with the rules in the files beside its own and in the given table."""
    files = [] if path is None else turn_tables(path)
    if given is not None and is_layer(given):
        given = read_layer(given, "turns").fields
    named = as_path(given) if isinstance(given, str | os.PathLike) else None
    if named is not None:
        files = [*(file for file in files if file.resolve() != named.resolve()), named]
    for file in files:
        table = open_table(file, names_turns, {"decimal": options.get("decimal")}, TURNS)
        found = match(table.header, {**TURNS, "count": COUNTS["count"]})
        if (
            file is not named
            and "count" in found
            and not found.keys() & {"penalty", "banned"}
            and not match(table.header, {"ib_link_id": ()})
        ):
            continue  # Counts of turns are no rules.
        rows = table.read_all(
            {places[0]: _TURN_TYPES.get(role, "text") for role, places in found.items()}
        )
        if len(rows):
            add_turns(graph, gmns.with_side_tables(rows, file.parent))
    if given is not None and named is None:
        add_turns(graph, as_frame(given, {3: ("source", "via", "target")}, "penalty", "turns"))
    return graph
