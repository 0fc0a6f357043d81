"""GraphML and GML. networkx parses them; their attributes get the standard names and types."""

from __future__ import annotations

import io
import re
from pathlib import Path
from typing import Any

import networkx as nx
import pandas as pd

from netrecover.columns import choose_columns, flags
from netrecover.columns.choices import Columns
from netrecover.columns.frames import named
from netrecover.columns.graphs import graph_of_edges, graph_tables
from netrecover.columns.links import LINK_ROLES
from netrecover.errors import InputError
from netrecover.formats.cells import as_ids
from netrecover.formats.files import read_bytes, read_utf8, reading, suffix, xml_parser
from netrecover.labels import as_index, show
from netrecover.synonyms import LINKS, NODES, match


def read_graph_file(path: Path, columns: Columns | None) -> nx.Graph:
    """The graph in a GraphML or GML file. An undirected one stays undirected."""
    with reading(path, "GraphML" if suffix(path) == ".graphml" else "GML"):
        parsed = _parse_graphml(path) if suffix(path) == ".graphml" else _parse_gml(path)
    links, nodes = graph_tables(parsed)
    names = pd.Series(nodes.index)
    if suffix(path) == ".gml" and "label" in nodes and nodes["label"].nunique() == len(nodes):
        names = nodes.pop("label")
    ids = as_ids([names])[0]
    if ids.nunique() < len(ids):
        raise InputError(f"{path} has nodes whose ids are blank, or differ only by spaces.")
    renamed = dict(zip(nodes.index, ids.tolist(), strict=True))
    for end in ("source", "target"):
        links[end] = links[end].map(renamed)
    if links.empty:
        raise InputError(f"{path} has no links.")
    links = named(_with_defaults(links, parsed.graph.get("edge_default")), str(path))
    # The file as a whole says whether it is directed.
    links = choose_columns(links.drop(columns="directed", errors="ignore"), columns, LINK_ROLES)
    for position in match(links.columns, {"link": LINKS["link"]}).get("link", ()):
        links.isetitem(position, as_ids([links.iloc[:, position].map(show, na_action="ignore")])[0])
    nodes = _with_defaults(nodes.set_axis(as_index(ids)), parsed.graph.get("node_default"))
    graph = graph_of_edges(links, _standard_nodes(nodes, path), parsed.is_directed(), parsed.graph)
    graph.graph.update({key: parsed.graph[key] for key in ("name", "crs") if key in parsed.graph})
    return graph


def _parse_graphml(path: Path) -> nx.Graph:
    data = read_bytes(path)
    xml_parser(path).Parse(data, True)
    return nx.read_graphml(io.BytesIO(data))


def _parse_gml(path: Path) -> nx.Graph:
    text = re.sub(r"(?m)^\s*multigraph\s+\d", "", read_utf8(path).decode())
    # Files often have parallel links without saying so, which networkx would refuse.
    return nx.parse_gml(re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", text, count=1), label=None)


def _with_defaults(table: pd.DataFrame, defaults: object) -> pd.DataFrame:
    for name, value in defaults.items() if isinstance(defaults, dict) else ():
        table[name] = table[name].where(table[name].notna(), value) if name in table else value
    return table


def _standard_nodes(nodes: pd.DataFrame, path: Path) -> pd.DataFrame:
    nodes.attrs["source"] = str(path)
    for name, places in match(nodes.columns, {axis: NODES[axis] for axis in "xy"}).items():
        nodes[name] = pd.to_numeric(nodes.iloc[:, places[0]].astype(str), errors="coerce")
    for name in nodes.columns.intersection(["zone", "through"]):
        nodes[name] = flags(nodes.astype({name: "string"}), name, empty=name == "through")
    return nodes


def write_graph_file(graph: nx.Graph, path: Path) -> None:
    """Write GraphML or GML, which hold only text and numbers."""

    def plain(data: dict[str, Any]) -> dict[str, Any]:
        values = {key: getattr(value, "tolist", lambda v=value: v)() for key, value in data.items()}
        return {
            key: value if isinstance(value, int | float) else str(value)
            for key, value in values.items()
            if value is not None
        }

    copy = type(graph)(
        **plain({key: value for key, value in graph.graph.items() if key != "turns"})
    )
    copy.add_nodes_from((show(node), plain(data)) for node, data in graph.nodes(data=True))
    copy.add_edges_from((show(u), show(v), plain(data)) for u, v, data in graph.edges(data=True))
    try:
        (nx.write_graphml if suffix(path) == ".graphml" else nx.write_gml)(copy, path)
    except nx.NetworkXError as error:
        raise InputError(f"{path.name} cannot be written: {error}.") from None
