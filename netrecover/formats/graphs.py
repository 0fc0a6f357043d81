"""Graphs from tables of links and nodes, and those tables from graphs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import networkx as nx
import pandas as pd

from netrecover.columns import flags, refuse_rows
from netrecover.errors import InputError
from netrecover.labels import as_index
from netrecover.limits import check_size


def build_graph(links: pd.DataFrame, nodes: pd.DataFrame | None, directed: bool = True) -> nx.Graph:
    """A graph whose attributes are the cells that are not empty. `nodes` is indexed by id."""
    source = links.attrs["source"]
    check_size("links", len(links), source)
    check_size("nodes", 0 if nodes is None else len(nodes), source)
    if "weight" in links:
        refuse_rows(links, links["weight"].isna(), "the link {source}->{target} has no weight")
    if "link" in links:
        refuse_rows(links, repeated_ids(links), "the link id {link} is used twice")
    if "directed" in links:
        links = _with_return_links(links)
    ends = list(zip(links["source"].tolist(), links["target"].tolist(), strict=True))
    parallel = len(set(ends if directed else map(frozenset, ends))) < len(ends)
    kinds = (nx.DiGraph, nx.MultiDiGraph) if directed else (nx.Graph, nx.MultiGraph)
    graph = kinds[parallel]()
    if nodes is not None:
        graph.add_nodes_from(zip(nodes.index.tolist(), _attributes(nodes), strict=True))
    attributes = _attributes(links.drop(columns=["source", "target"]))
    graph.add_edges_from((*pair, data) for pair, data in zip(ends, attributes, strict=True))
    return graph


def repeated_ids(links: pd.DataFrame) -> pd.Series:
    """The rows whose link id an earlier row has, unless that is the same road the other way."""
    repeated = links["link"].duplicated() & links["link"].notna()
    if not repeated.any():
        return repeated
    first = links.groupby("link", sort=False)[["source", "target"]].transform("first")
    returning = (first["source"] == links["target"]) & (first["target"] == links["source"])
    return repeated & (~returning | links.duplicated(["link", "source", "target"]))


def _with_return_links(links: pd.DataFrame) -> pd.DataFrame:
    """Add the way back for each link that is not `directed`, under the same id."""
    two_way = ~flags(links, "directed", empty=True) & (links["source"] != links["target"])
    links = links.drop(columns="directed")
    back = links[two_way].rename(columns={"source": "target", "target": "source"})
    listed = pd.MultiIndex.from_frame(links[["source", "target"]])
    # Some exports flag every link as undirected, and yet give each direction its own row.
    if (
        back.empty
        or pd.MultiIndex.from_frame(back[["source", "target"]]).isin(listed).mean() > 0.25
    ):
        return links
    return pd.concat([links, back])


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
