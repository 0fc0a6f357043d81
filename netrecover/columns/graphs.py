"""Graphs from tables of links and nodes and back, and a graph in memory under a file's rules."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import networkx as nx
import pandas as pd

from netrecover.columns.choices import Columns, choose_columns
from netrecover.columns.directions import edge_directions
from netrecover.columns.frames import named, refuse_rows
from netrecover.columns.link_times import Units
from netrecover.columns.links import LINK_ROLES, UNIT_KEYS, directed_links, has_standard_links
from netrecover.columns.units import UNITS_OF
from netrecover.columns.uses import read_uses
from netrecover.errors import InputError
from netrecover.labels import as_index, as_pandas
from netrecover.limits import check_size
from netrecover.synonyms import LINKS, match

_T = TypeVar("_T")
_KEY = "key of the edge"
_WAITING = ("closed_links", "closed_turns")


def standard_graph(
    graph: _T, by_class: bool = False, columns: Columns | None = None
) -> _T | nx.Graph:
    """A graph whose edges have the standard attributes: the same one, if they already do.

    Parameters
    ----------
    graph
        A networkx graph, whose attributes are read as a file's columns are, or a table of links.
        Anything else is returned as it is.
    by_class
        Whether the links that cars may not use are edges too, with their `allowed_uses`.
    columns
        The attribute that serves for each role.
    """
    if isinstance(table := as_pandas(graph), pd.DataFrame):
        links = directed_links(choose_columns(table, columns, LINK_ROLES))
        return standard_graph(build_graph(links, None), by_class)
    if not isinstance(graph, nx.Graph):
        return graph
    edges = [edge for _, row in graph.adjacency() for edge in row.values()]
    edges = (
        [edge for bundle in edges for edge in bundle.values()] if graph.is_multigraph() else edges
    )
    attributes = list(set().union(*edges))
    is_standard = not columns and has_standard_links(attributes)
    if "weight" in attributes and _has_other_costs(attributes):
        is_standard = is_standard and all("weight" in edge for edge in edges)
    if is_standard and "allowed_uses" in attributes and not by_class:
        uses = pd.DataFrame(
            {"allowed_uses": list({str(x.get("allowed_uses") or "all") for x in edges})}
        )
        is_standard = bool(read_uses(uses, "allowed_uses")[1].all())
    standard = graph if is_standard or not edges else _under_the_rules(graph, columns)
    return (
        _with_closed_links(standard) if by_class and "closed_links" in standard.graph else standard
    )


def _has_other_costs(attributes: Iterable[Hashable]) -> bool:
    """Whether an edge without a weight may have a time or a length, beside which 1 is no cost."""
    others = [name for name in attributes if name != "weight"]
    return bool(match(others, {name: LINKS[name] for name in ("weight", "length")}))


def _under_the_rules(graph: nx.Graph, columns: Columns | None) -> nx.Graph:
    links, nodes = graph_tables(graph)
    if graph.is_multigraph():
        links[_KEY] = as_index(key for *_, key in graph.edges(keys=True))
    links = choose_columns(named(links, "The graph"), columns, LINK_ROLES)
    standard = graph_of_edges(links, nodes, graph.is_directed(), graph.graph)
    waiting = [*graph.graph.get("closed_links", ()), *standard.graph.get("closed_links", ())]
    standard.graph |= graph.graph | ({"closed_links": waiting} if waiting else {})
    return standard


def graph_of_edges(
    edges: pd.DataFrame, nodes: pd.DataFrame, directed: bool, facts: Mapping[str, Any]
) -> nx.Graph:
    """The standard graph, from the attributes that another graph's edges and nodes have."""
    edges = edges.set_axis(as_index(zip(edges["source"], edges["target"], strict=True)))
    if "weight" in edges and not _has_other_costs(edges.columns):  # networkx takes none for 1.
        edges["weight"] = edges["weight"].where(edges["weight"].notna(), 1.0)
    if not directed and (ways := edge_directions(edges)) is not None:
        problem = "the edge is one-way, but an undirected graph has lost which way. Use a DiGraph"
        refuse_rows(edges, ways[0] != ways[1], problem)
    units = Units(
        **{
            name: facts.get(key)
            for name, key in UNIT_KEYS.items()
            if facts.get(key) in UNITS_OF[name]
        }
    )
    links = directed_links(edges, nodes, units, keep_others=True)
    if not directed:
        if ways is None and len(links) > len(edges):
            raise InputError(f"{edges.attrs['source']} is undirected, but has values by direction.")
        links = links.iloc[: len(edges)].drop(columns="reversed", errors="ignore")
    if "link" in links and repeated_ids(links).any():  # Then they are keys among parallel links.
        links = links.drop(columns="link")
    return build_graph(links, nodes, directed)


def _with_closed_links(graph: nx.Graph) -> nx.Graph:
    closed = graph.graph["closed_links"]
    ends = [(tail, head) for tail, head, _ in closed]
    parallel = len(set(ends)) < len(ends) or any(graph.has_edge(*pair) for pair in ends)
    kinds = (nx.DiGraph, nx.MultiDiGraph) if graph.is_directed() else (nx.Graph, nx.MultiGraph)
    whole = kinds[parallel or graph.is_multigraph()](graph)
    whole.add_edges_from((tail, head, dict(data)) for tail, head, data in closed)
    rules = [graph.graph[key] for key in ("turns", "closed_turns") if key in graph.graph]
    whole.graph = {key: value for key, value in graph.graph.items() if key not in _WAITING}
    if "closed_turns" in graph.graph:
        whole.graph["turns"] = pd.concat(rules)
    return whole


def build_graph(links: pd.DataFrame, nodes: pd.DataFrame | None, directed: bool = True) -> nx.Graph:
    """A graph whose attributes are the cells that are not empty. `nodes` is indexed by id.

    Links that are `closed` to cars are no edges. Those that name other uses wait in
    `graph.graph["closed_links"]` for a job with classes.
    """
    source, units = links.attrs["source"], links.attrs.get("units", {})
    check_size("links", len(links), source)
    check_size("nodes", 0 if nodes is None else len(nodes), source)
    if "link" in links:
        refuse_rows(links, repeated_ids(links), "the link id {link} is used twice")
    is_closed = links.get("closed", pd.Series(False, links.index)).to_numpy(bool)
    links = links.drop(columns="closed", errors="ignore")
    links, closed = links[~is_closed], links[is_closed].drop(columns=_KEY, errors="ignore")
    if "weight" in links:
        refuse_rows(links, links["weight"].isna(), "the link {source}->{target} has no weight")
    edges = list(_edges(links))
    ends = [edge[:2] for edge in edges]
    parallel = len(set(ends if directed else map(frozenset, ends))) < len(ends)
    kinds = (nx.DiGraph, nx.MultiDiGraph) if directed else (nx.Graph, nx.MultiGraph)
    graph = kinds[parallel or _KEY in links]()
    if nodes is not None:
        graph.add_nodes_from(zip(nodes.index.tolist(), _attributes(nodes), strict=True))
    if _KEY in links:
        for tail, head, data in edges:
            key, _ = data.pop(_KEY), data.pop("key", None)
            # An added way back must not replace an edge that has its key.
            graph.add_edge(tail, head, None if graph.has_edge(tail, head, key) else key, **data)
    else:
        graph.add_edges_from(edges)
    if "allowed_uses" in closed and len(
        closed := closed.dropna(subset=closed.columns.intersection(["allowed_uses", "weight"]))
    ):
        graph.graph["closed_links"] = list(_edges(closed))
    graph.graph |= units
    return graph


def _edges(links: pd.DataFrame) -> Iterator[tuple[Any, Any, dict[str, Any]]]:
    attributes = _attributes(links.drop(columns=["source", "target"]))
    return zip(links["source"].tolist(), links["target"].tolist(), attributes, strict=True)


def repeated_ids(links: pd.DataFrame) -> pd.Series:
    """The rows whose link id an earlier row has, unless that is the same road the other way."""
    repeated = links["link"].duplicated() & links["link"].notna()
    if not repeated.any():
        return repeated
    links = links.reset_index(drop=True)
    first = links.groupby("link", sort=False)[["source", "target"]].transform("first")
    returning = (first["source"] == links["target"]) & (first["target"] == links["source"])
    return repeated.array & (~returning | links.duplicated(["link", "source", "target"]))


def _attributes(table: pd.DataFrame) -> Iterator[dict[str, Any]]:
    complete = table.notna().all()
    names = list(table.columns[complete])
    columns = [range(len(table)), *(table[name].tolist() for name in names)]
    rows = [dict(zip(names, row[1:], strict=False)) for row in zip(*columns, strict=True)]
    for name in table.columns[~complete]:
        cells = table[name].reset_index(drop=True).dropna()
        for position, cell in zip(cells.index.tolist(), cells.tolist(), strict=True):
            rows[position][name] = cell
    return iter(rows)


def graph_tables(graph: nx.Graph) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A graph's links, and its nodes indexed by id, with a column per attribute."""
    if not isinstance(graph, nx.Graph):
        raise InputError(f"A networkx graph is needed, not a {type(graph).__name__}.")
    rows = [{**data, "source": tail, "target": head} for tail, head, data in graph.edges(data=True)]
    links = pd.DataFrame(rows, columns=None if rows else ["source", "target"], dtype=object)
    links = links[["source", "target", *links.columns.drop(["source", "target"])]]
    nodes = pd.DataFrame([data for _, data in graph.nodes(data=True)], dtype=object)
    return links, nodes.set_axis(as_index(graph))
