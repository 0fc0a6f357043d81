"""Networks in and out, in whichever format a file's name says."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import pandas as pd

from netrecover.aliases import FilePath, TableLike
from netrecover.columns import is_pair
from netrecover.columns.choices import Columns
from netrecover.columns.uses import split_uses
from netrecover.errors import InputError
from netrecover.formats.files import (
    LAYER_SUFFIXES,
    as_path,
    split_choice,
    suffix,
    turn_tables,
)
from netrecover.formats.gis.layers import companion, is_layer
from netrecover.formats.output import staged, write_table
from netrecover.formats.tables import Options, TableFile, open_table, refuse_columns
from netrecover.synonyms import LINKS, ROUTING, match

if TYPE_CHECKING:
    import networkx as nx

    from netrecover.routing.routing import Routing

_GRAPH_FILES = (".graphml", ".gml")


def read_network(
    path: FilePath | nx.Graph | TableLike,
    nodes: FilePath | None = None,
    *,
    zones: FilePath | TableLike | None = None,
    turns: FilePath | TableLike | None = None,
    **options: Unpack[Options],
) -> nx.Graph:
    """Read a network from a table, a GIS layer, TNTP, GMNS, SUMO, MATSim, GraphML or GML.

    Parameters
    ----------
    path
        A file, or a GMNS folder. A table needs the columns `source` and `target`. A graph, a
        table or a GeoDataFrame in memory is read by the same rules, into a new graph.
    nodes
        For a table of links, a table of `node, x, y, zone, through`. The default is the
        `nodes.csv` beside a `links.csv`, or the `node.csv` beside a `link.csv`.
    zones
        SUMO's file of zones. Or a GIS layer of points or polygons, or a table of `zone, x, y`,
        whose zones are joined to the nearest nodes.
    turns
        A table of `source, via, target, penalty`, in which `inf` bans a turn. It adds to the
        rules in a `turns.csv` or `movement.csv` beside the links.
    **options
        As for `read_table`.

    Returns
    -------
    networkx.DiGraph
        A MultiDiGraph if there are parallel links. An undirected GraphML or GML file stays
        undirected. The edge attribute `weight` is the cost.

    Examples
    --------
    >>> import netrecover as nr
    >>> nr.read_network("data/town/links.csv").number_of_edges()
    96
    """
    from netrecover.columns.graphs import build_graph, standard_graph
    from netrecover.formats import graphfiles, matsim, tntp
    from netrecover.formats.link_tables import network_of, open_links, split_options, with_turns

    options, zone_column = _without_zone_column(options) if zones is not None else (options, None)
    columns = options.get("columns")
    file = _link_file(split_choice(path)[0]) if isinstance(path, str | os.PathLike) else None
    graph: nx.Graph
    is_graph = file is None or suffix(file) in (".tntp", ".xml", *_GRAPH_FILES)
    if is_graph and nodes is not None and not is_layer(path):
        raise InputError("nodes= goes with a file of links: a table or a GIS layer.")
    if is_layer(path):
        from netrecover.formats.gis.reading import read_layer_network

        graph = read_layer_network(path, nodes, *split_options(options))
        if zones is None and file and not any(zone for _, zone in graph.nodes(data="zone")):
            zones = companion(file, "zones")
    elif file is None:
        graph = standard_graph(path, columns=columns)
        if not hasattr(graph, "is_multigraph"):
            raise InputError(f"A file name or a network is needed, not a {type(path).__name__}.")
        graph = graph.copy() if graph is path else graph  # type: ignore[union-attr]
    elif suffix(file) == ".tntp":
        refuse_columns(file, options)
        graph = build_graph(*tntp.read_links_and_nodes(file))
    elif suffix(file) in _GRAPH_FILES:
        graph = graphfiles.read_graph_file(file, columns)
    elif suffix(file) == ".xml" and matsim.is_matsim(file):
        graph = matsim.read_matsim(file, columns)
    elif suffix(file) == ".xml":
        from netrecover.formats.sumo.network import read_sumo_network

        graph, zones = read_sumo_network(file, None if zones is None else as_path(zones)), None  # type: ignore[arg-type]
    else:
        file = _link_file(as_path(path))  # type: ignore[arg-type]
        graph = network_of(open_links(file, _names_links, options), file, nodes, options)
    if zones is not None:
        from netrecover.formats.zones import read_zones
        from netrecover.spatial.connectors import connect_zones

        connect_zones(graph, read_zones(zones, zone_column))
    return with_turns(graph, file, turns, options)


def _without_zone_column(options: Options) -> tuple[Options, Columns]:
    """Beside a file of zones, the role `zone` chooses that file's column of ids."""
    columns = dict(options.get("columns") or {})
    chosen = {"zone": columns.pop("zone")} if "zone" in columns else {}
    return options | {"columns": columns}, chosen


def _link_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    found = [*path.glob("link.csv"), *path.glob("link.csv.gz"), *path.glob("*[nN]et*.tntp")]
    if not found:
        raise InputError(f"The folder {path} has no link.csv, so it is not a GMNS network.")
    return found[0]


def _names_links(header: list[str]) -> bool:
    return {"source", "target"} <= match(header, LINKS).keys()


def _names_routes(header: list[str]) -> bool:
    found = match(header, ROUTING).keys()
    if {"origin", "destination"} <= found:
        from netrecover.routing.route_lists import is_route_list

        # A table of links may call their ends origin and destination, and have ids.
        shares = "source" in found or ("link" in found and not _has_link_facts(header))
        return shares or is_route_list(header)
    return any(map(is_pair, header))


def _has_link_facts(header: list[str]) -> bool:
    facts = match(header, {name: LINKS[name] for name in ("weight", "capacity", "length")})
    return bool(facts) and "share" not in match(header, ROUTING)


def read_routing(
    path: FilePath, graph: nx.Graph | None = None, **options: Unpack[Options]
) -> Routing:
    """Read the share of each pair's flow that crosses each link.

    Parameters
    ----------
    path
        A table of `link, origin, destination, share`; or with a row per link and a column per
        `origin->destination`; or of `origin, destination, route, share`.
    graph
        The network that the links belong to, which adds costs and coordinates.
    **options
        As for `read_table`.

    Examples
    --------
    >>> import netrecover as nr
    >>> routes = nr.route(nr.read_network("data/town/links.csv"))
    >>> nr.write_table(routes.to_frame(), "routing.csv")
    >>> len(nr.read_routing("routing.csv").pairs)
    132
    """
    return _routing_of(
        open_table(
            path, _names_routes, options, [*ROUTING, "route", "node_sequence", "link_sequence"]
        ),
        graph,
    )


def _routing_of(table: TableFile, graph: nx.Graph | None = None) -> Routing:
    from netrecover.routing.route_lists import ROUTE_LIST, is_route_list
    from netrecover.routing.routing import Routing

    roles = dict.fromkeys(["source", "target", "origin", "destination"], "id")
    roles |= {"link": "name", "key": "name", "node_sequence": "text", "link_sequence": "text"}
    if pairs := {i: (name, "number") for i, name in enumerate(table.header) if is_pair(name)}:
        labels = table.plan({name: ROUTING[name] for name in ("link", "source", "target")}, roles)
        plan = (labels or {0: ("link", "name")}) | pairs
        table.refuse_failed_lookups()
    else:
        table.require(ROUTING, ["origin", "destination"])
        long = {**ROUTING, "flow": ("volume", "trips"), "class": ()}
        plan = table.plan(
            ROUTE_LIST if is_route_list(table.header) else long,
            roles | {"flow": "text", "class": "name"},
        )
    return Routing.from_frame(table.read(plan), graph)


def holds_only_networks(path: Path) -> bool:
    """Whether this is a GMNS folder, or a file of a format that is not one for tables."""
    ending = suffix(split_choice(path)[0])
    return path.is_dir() or ending in (".tntp", ".xml", *_GRAPH_FILES, *LAYER_SUFFIXES)


def read_network_or_routing(
    path: FilePath,
    nodes: FilePath | None = None,
    *,
    zones: FilePath | None = None,
    turns: FilePath | TableLike | None = None,
    **options: Unpack[Options],
) -> nx.Graph | Routing:
    """Read a routing table if the file is one, and otherwise a network."""
    from netrecover.formats.link_tables import network_of, open_links, with_turns

    path = as_path(path)
    if zones is not None or holds_only_networks(path):
        return read_network(path, nodes, zones=zones, turns=turns, **options)
    table = open_links(
        path, lambda cells: _names_routes(cells) or _names_links(cells), options, ROUTING
    )
    if not _names_routes(table.header) or table.is_adjacency:
        return with_turns(network_of(table, path, nodes, options), path, turns, options)
    if nodes is not None or turns is not None:
        raise InputError(f"{path} is a routing table, whose routes no nodes or turns can change.")
    return _routing_of(table)


def write_network(graph: nx.Graph, path: FilePath) -> None:
    """Write a network, whole or not at all.

    Parameters
    ----------
    graph
        Any networkx graph.
    path
        A name without an ending gives a GMNS folder. Otherwise .gpkg, .graphml, .gml, or any
        ending of `write_table` for a table of links. Turn rules go to `movement.csv` in a
        folder, to a layer in a GeoPackage, and to `NAME_turns.csv` beside another file.

    Examples
    --------
    >>> import netrecover as nr
    >>> nr.write_network(nr.read_network("data/town/links.csv"), "town")  # a GMNS folder
    >>> nr.read_network("town").number_of_edges()
    96
    """
    from netrecover.columns.graphs import graph_tables, standard_graph
    from netrecover.formats import gmns, graphfiles

    path = as_path(path)
    graph = standard_graph(graph, by_class=True)
    if suffix(path) == ".gpkg":
        from netrecover.formats.gis.writing import write_network_layers

        write_network_layers(graph, path)
        return
    links, _ = graph_tables(graph)
    is_folder = path.is_dir() or not suffix(path)
    main = path / "link.csv" if is_folder else path
    if is_folder:
        tables = {path / name: table for name, table in gmns.gmns_tables(graph).items()}
    else:
        tables = {} if suffix(path) in _GRAPH_FILES else {path: _link_rows(links, graph)}
        if "turns" in graph.graph:
            beside = path.with_name(f"{path.name.partition('.')[0]}_turns.csv")
            tables[beside] = pd.DataFrame(graph.graph["turns"]).reset_index(drop=True)
    if stale := [file for file in turn_tables(main) if file not in tables]:
        raise InputError(
            f"{stale[0]} would be read as this network's turn rules. Move it away first."
        )
    is_new = is_folder and not path.exists()
    try:
        with staged() as stage:
            if is_new:
                path.mkdir()
            if suffix(path) in _GRAPH_FILES and not is_folder:
                graphfiles.write_graph_file(graph, stage(path))
            for file, table in tables.items():
                write_table(table, stage(file))
    except BaseException:
        if is_new:
            with suppress(OSError):
                path.rmdir()
        raise


def _link_rows(links: pd.DataFrame, graph: nx.Graph) -> pd.DataFrame:
    if "allowed_uses" in links:
        links["allowed_uses"] = links["allowed_uses"].map(
            lambda x: ",".join(split_uses(x)), na_action="ignore"
        )
    return links if graph.is_directed() else links.assign(directed=False)
