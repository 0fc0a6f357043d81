"""Networks in and out, in whichever format a file's name says."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from netrecover.columns import demand_table, is_pair, links_table
from netrecover.errors import InputError
from netrecover.formats.files import FilePath, as_path, node_table, suffix
from netrecover.formats.output import staged, write_table
from netrecover.formats.tables import Options, TableFile, matrix_of, open_table
from netrecover.synonyms import LINKS, ROUTING, match

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

    from netrecover.routing.routing import Routing

_GRAPH_FILES = (".graphml", ".gml")


def read_network(
    path: FilePath, nodes: FilePath | None = None, **options: Unpack[Options]
) -> nx.Graph:
    """Read a network from TNTP, GMNS, GraphML, GML, a table of links or an adjacency matrix.

    Parameters
    ----------
    path
        A file, or a GMNS folder. A table needs the columns `source` and `target`.
    nodes
        For a table of links, a table of `node, x, y, zone, through`. The default is the
        `nodes.csv` beside a `links.csv`, or the `node.csv` beside a `link.csv`.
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
    from netrecover.formats import graphfiles, graphs, tntp

    path = _link_file(as_path(path))
    if suffix(path) == ".tntp":
        return graphs.build_graph(*tntp.read_links_and_nodes(path))
    if suffix(path) in _GRAPH_FILES:
        return graphfiles.read_graph_file(path)
    return _network_of(open_table(path, _names_links, options), path, nodes)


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


def _network_of(table: TableFile, path: Path, nodes: FilePath | None) -> nx.Graph:
    from netrecover.formats import gmns

    node_file = node_table(path) if nodes is None else as_path(nodes)
    if gmns.is_gmns(table.header):
        table.require(LINKS, ["source", "target"])
        return gmns.read_gmns(table, path.parent, node_file)
    links = _adjacent_links(table) if table.is_adjacency else _listed_links(table)
    return gmns.with_nodes(links, node_file, table.options)


def _adjacent_links(table: TableFile) -> pd.DataFrame:
    """A link from the row to the column of each cell that is not zero or empty."""
    cells = demand_table(matrix_of(table, totals=False, square=True))
    return links_table(cells[cells["flow"] > 0].rename(columns={"flow": "weight"}))


def _listed_links(table: TableFile) -> pd.DataFrame:
    from netrecover.formats import gmns

    table.require(LINKS, ["source", "target"])
    # Street maps give lanes and speeds as free text, which matters only if it sets the weight.
    unneeded = ["lanes", "speed"] if "weight" in match(table.header, LINKS) else ["lanes"]
    roles = gmns.LINK_ROLES | dict.fromkeys(unneeded, "lenient") | {"type": "text"}
    rows = table.read(table.plan({**LINKS, "type": ()}, roles))
    if "type" in rows:  # where Gephi says whether a link is directed
        kinds = rows.pop("type").astype("string").str.lower()
        if "directed" not in rows and kinds.isin(["directed", "undirected"]).all():
            rows["directed"] = kinds.eq("directed").to_numpy(bool)
    rows = rows.drop(columns=rows.filter(unneeded).select_dtypes(exclude="number").columns)
    links = links_table(rows)
    if "weight" not in links and "weight" in rows:
        raise InputError(f"{table.source} has a column for the links' weights, but it is empty.")
    if "weight" not in links and "length" in links:
        links["weight"] = gmns.travel_times(links)
    return links.drop(columns="speed", errors="ignore")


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
    return _routing_of(open_table(path, _names_routes, options), graph)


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
        long = {**ROUTING, "flow": ("volume", "trips")}
        plan = table.plan(
            ROUTE_LIST if is_route_list(table.header) else long, roles | {"flow": "text"}
        )
    return Routing.from_frame(table.read(plan), graph)


def read_network_or_routing(path: FilePath, **options: Unpack[Options]) -> nx.Graph | Routing:
    """Read a routing table if the file is one, and otherwise a network."""
    path = as_path(path)
    if path.is_dir() or suffix(path) in (".tntp", *_GRAPH_FILES):
        return read_network(path, **options)
    table = open_table(path, lambda cells: _names_routes(cells) or _names_links(cells), options)
    if _names_routes(table.header) and not table.is_adjacency:
        return _routing_of(table)
    return _network_of(table, path, None)


def write_network(graph: nx.Graph, path: FilePath) -> None:
    """Write a network, whole or not at all.

    Parameters
    ----------
    graph
        Any networkx graph.
    path
        A name without an ending gives a GMNS folder. Otherwise .graphml, .gml, or any ending
        of `write_table` for a table of links.

    Examples
    --------
    >>> import netrecover as nr
    >>> nr.write_network(nr.read_network("data/town/links.csv"), "town")  # a GMNS folder
    >>> nr.read_network("town").number_of_edges()
    96
    """
    from netrecover.formats import gmns, graphfiles, graphs

    path = as_path(path)
    links, _ = graphs.graph_tables(graph)
    if suffix(path) in _GRAPH_FILES:
        with staged() as stage:
            graphfiles.write_graph_file(graph, stage(path))
    elif suffix(path) and not path.is_dir():
        write_table(links if graph.is_directed() else links.assign(directed=False), path)
    else:
        is_new = not path.exists()
        try:
            with staged() as stage:
                path.mkdir(exist_ok=True)
                for name, table in gmns.gmns_tables(graph).items():
                    write_table(table, stage(path / name))
        except BaseException:
            if is_new:
                with suppress(OSError):
                    path.rmdir()
            raise
