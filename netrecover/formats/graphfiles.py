"""GraphML and GML. networkx parses them; their attributes get the standard names and types."""

from __future__ import annotations

import io
import re
from pathlib import Path
from typing import Any
from xml.parsers import expat

import networkx as nx
import pandas as pd

from netrecover.columns import flags, links_table
from netrecover.errors import InputError
from netrecover.formats.cells import as_ids
from netrecover.formats.files import read_bytes, read_utf8, reading, suffix
from netrecover.formats.graphs import build_graph, graph_tables, repeated_ids
from netrecover.labels import as_index, show
from netrecover.synonyms import NODES, match


def read_graph_file(path: Path) -> nx.Graph:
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
    links = _standard_links(_with_defaults(links, parsed.graph.get("edge_default")), path)
    nodes = _with_defaults(nodes.set_axis(as_index(ids)), parsed.graph.get("node_default"))
    graph = build_graph(links, _standard_nodes(nodes, path), parsed.is_directed())
    graph.graph.update({key: parsed.graph[key] for key in ("name", "crs") if key in parsed.graph})
    return graph


def _parse_graphml(path: Path) -> nx.Graph:
    def refuse(*_: object) -> None:
        raise InputError(f"{path} declares XML entities, which GraphML does not need.")

    data = read_bytes(path)
    parser = expat.ParserCreate()
    parser.EntityDeclHandler = refuse
    parser.Parse(data, True)
    return nx.read_graphml(io.BytesIO(data))


def _parse_gml(path: Path) -> nx.Graph:
    text = re.sub(r"(?m)^\s*multigraph\s+\d", "", read_utf8(path).decode())
    # Files often have parallel links without saying so, which networkx would refuse.
    return nx.parse_gml(re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", text, count=1), label=None)


def _with_defaults(table: pd.DataFrame, defaults: object) -> pd.DataFrame:
    for name, value in defaults.items() if isinstance(defaults, dict) else ():
        table[name] = table[name].where(table[name].notna(), value) if name in table else value
    return table


def _standard_links(links: pd.DataFrame, path: Path) -> pd.DataFrame:
    if links.empty:
        raise InputError(f"{path} has no links.")
    links.index = as_index(zip(links["source"], links["target"], strict=True))
    # Street maps give `lanes` as free text, and the file as a whole says if it is directed.
    standard = links_table(links.drop(columns=["directed", "lanes"], errors="ignore"), str(path))
    if "link" in standard:
        standard["link"] = as_ids([standard["link"].map(show, na_action="ignore")])[0].to_numpy()
        if repeated_ids(standard).any():  # Then they are keys among parallel links.
            standard = standard.drop(columns="link")
    if "weight" in standard and "weight" in links:
        standard["weight"] = standard["weight"].fillna(1.0)  # As networkx takes a missing one.
    elif "weight" not in standard and "length" in standard:
        standard["weight"] = standard["length"]
    others = [name for name in links if name not in standard and name not in ("link", "directed")]
    return standard.assign(**{name: links[name].to_numpy() for name in others})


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

    copy = type(graph)(**plain(graph.graph))
    copy.add_nodes_from((show(node), plain(data)) for node, data in graph.nodes(data=True))
    copy.add_edges_from((show(u), show(v), plain(data)) for u, v, data in graph.edges(data=True))
    try:
        (nx.write_graphml if suffix(path) == ".graphml" else nx.write_gml)(copy, path)
    except nx.NetworkXError as error:
        raise InputError(f"{path.name} cannot be written: {error}.") from None
