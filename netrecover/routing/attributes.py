"""The nodes, edges and attributes of a networkx graph, read into arrays."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from numbers import Real
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from netrecover.arrays import Array, Mask
from netrecover.columns.uses import is_car
from netrecover.errors import InputError
from netrecover.labels import as_index, check_unique, show
from netrecover.limits import check_size
from netrecover.routing.search_graph import Ids
from netrecover.synonyms import plain

CARS = frozenset({"car"})
"""The name that every word for the private car also stands for."""

_LINK_DEFAULTS = {"weight": 1, "length": 0, "toll": 0} | dict.fromkeys(
    ["capacity", "b", "power", "akcelik_j", "lanes"], math.nan
)


class Graph(Protocol):
    """Any graph of networkx, which has no types of its own."""

    @property
    def nodes(self) -> Mapping[Any, Mapping[str, Any]]: ...
    @property
    def graph(self) -> Mapping[str, Any]: ...
    def adjacency(self) -> Iterable[tuple[Any, Any]]: ...
    def is_directed(self) -> bool: ...
    def is_multigraph(self) -> bool: ...


def link_attribute(graph: Graph, name: str) -> Array:
    """A non-negative edge attribute, in the order of the graph's `Network`; 0 where missing."""
    nodes = as_index(in_order(graph.nodes))
    tail, head, keys, edges = read_edges(graph, nodes)
    if not any(name in edge for edge in edges):
        raise InputError(f"No link has the attribute {name!r}.")
    values = _numbers(edges, name, 0)
    check_costs(
        np.where(values < np.inf, values, -1), name, link_index(nodes, tail, head, keys), edges
    )
    return values


def check_number(value: object, name: str, *, positive: bool = False) -> float:
    """An option as a float, if it is finite and at least 0, or above 0 if `positive`."""
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf) or (positive and not value):
        wanted = "above 0" if positive else "of at least 0"
        raise InputError(f"{name} must be a finite number {wanted}, not {value!r}.")
    return float(value)


def in_order(labels: Iterable[Hashable]) -> list[Any]:
    """Labels of any types, in an order that depends on nothing but the labels."""
    labels = list(labels)
    try:
        return sorted(labels)  # type: ignore[type-var]
    except TypeError:
        return sorted(labels, key=lambda v: (0, v) if isinstance(v, Real) else (1, repr(v)))


def read_edges(
    graph: Graph, nodes: pd.Index
) -> tuple[Ids, Ids, list[Any], list[Mapping[str, Any]]]:
    """Each link's tail, head, key and attributes. Adjacency lists undirected edges both ways."""
    position = {node: place for place, node in enumerate(nodes)}
    rows = dict(graph.adjacency())
    neighbours = [rows[node] for node in nodes]
    tail = np.repeat(np.arange(len(nodes), dtype=np.int32), [len(row) for row in neighbours])
    check_size("links", tail.size, "The network")
    if not tail.size:
        raise InputError("The network has no links.")
    head = np.array([position[node] for row in neighbours for node in row], dtype=np.int32)
    edges = [edge for row in neighbours for edge in row.values()]
    keys = []
    if graph.is_multigraph():
        tail, head = np.repeat([tail, head], [len(bundle) for bundle in edges], axis=1)
        ordered = [(key, bundle[key]) for bundle in edges for key in in_order(bundle)]
        keys, edges = [key for key, _ in ordered], [edge for _, edge in ordered]
    order = np.lexsort((head, tail)).tolist()
    return tail[order], head[order], keys and [keys[i] for i in order], [edges[i] for i in order]


def link_index(nodes: pd.Index, tail: NDArray, head: NDArray, keys: list[Any]) -> pd.MultiIndex:
    """Links as `(source, target)`, with their keys too if any are parallel."""
    levels, codes, names = [nodes, nodes], [tail, head], ["source", "target"]
    if keys and not pd.Index(tail.astype(np.int64) * len(nodes) + head).is_unique:
        level = as_index(in_order(set(keys)))
        levels, names = [*levels, level], [*names, "key"]
        codes = [*codes, level.get_indexer(as_index(keys))]
    return pd.MultiIndex(levels, codes, names=names, verify_integrity=False)


def link_table(links: pd.MultiIndex, edges: list[Mapping[str, Any]]) -> pd.DataFrame:
    """The links' labels as columns, with their `link` ids if any has one."""
    table = links.to_frame(index=False)
    ids = [edge.get("link") for edge in edges]
    if (missing := ids.count(None)) < len(ids):
        table["link"] = pd.Series(ids, dtype=object if missing else None)
    return table


def link_values(edges: list[Mapping[str, Any]], links: pd.Index) -> dict[str, Any]:
    """The fields of a `Network` that come from the edges' attributes."""
    given = frozenset().union(*edges)
    values: dict[str, Any] = {
        name: _numbers(edges, name, default)
        if name in given
        else np.full(len(edges), default, float)
        for name, default in _LINK_DEFAULTS.items()
    }
    values["time"] = values.pop("weight")
    check_costs(values["time"], "weight", links, edges)
    curves, uses, lines, kinds = (
        [edge.get(name) for edge in edges] if name in given else None
        for name in ("vdf", "allowed_uses", "geometry", "road_class")
    )
    names = pd.Series(curves or "", range(len(edges)), object).fillna("").to_numpy(str)
    values["vdf"] = np.strings.lower(np.strings.strip(names)) if curves else names
    values["allowed_uses"] = uses and [class_names(text) for text in uses]
    kinds_as_text = pd.Series(kinds or "", range(len(edges)), object).fillna("").astype(str)
    values["road_class"] = pd.factorize(kinds_as_text, sort=True)[0]
    return values | {"geometry": lines, "given": given}


def class_names(listed: object) -> frozenset[str] | None:
    """The names in a text such as "car, HGV" or in a list, in lower case. None stands for all."""
    if isinstance(listed, Iterable) and not isinstance(listed, str):
        listed = ",".join(map(str, listed))
    return None if pd.isna(listed) else _split_names(str(listed))


@lru_cache(maxsize=1024)
def _split_names(text: str) -> frozenset[str] | None:
    # A name may hold a space, and a space may also be what separates the names.
    phrases = [phrase.strip() for phrase in re.split("[,;|]", text.casefold())]
    names = frozenset(phrases).union(*map(str.split, phrases)) - {""}
    # A lane for shared cars (hov) is not one for all cars.
    for_cars = any(is_car(plain(name)) and not name.startswith("hov") for name in names)
    return None if not names or "all" in names else names | CARS if for_cars else names


def check_costs(
    values: Array, name: str, links: pd.Index, edges: Sequence[Mapping[str, Any]] = ()
) -> None:
    """Refuse values that are negative or missing, quoting the first one's edge if it is given."""
    if (bad := np.flatnonzero(~(values >= 0))).size:
        others = f" ({bad.size - 1:,} more like it)" if bad.size > 1 else ""
        raise InputError(
            f"The {name} of link {show(links[bad[0]])} must be a number of at least 0, "
            f"not {edges[bad[0]][name] if edges else values[bad[0]]}{others}."
        )


def node_values(attributes: list[Mapping[str, Any]], nodes: pd.Index) -> dict[str, Any]:
    """The fields of a `Network` that come from the nodes' attributes."""
    marked = np.flatnonzero(_flags(attributes, "zone", False, nodes))
    labels = list(nodes)
    for place in marked:
        if not pd.isna(label := attributes[place].get("zone_id")):
            labels[place] = label
    zone_labels = as_index(labels)
    check_unique(zone_labels[marked], "The network's zone_id")
    return {
        "zone_labels": zone_labels,
        "marked": marked,
        "through": _flags(attributes, "through", True, nodes),
        "x": _numbers(attributes, "x", math.nan),
        "y": _numbers(attributes, "y", math.nan),
    }


def _flags(attributes: list[Mapping[str, Any]], name: str, default: bool, nodes: pd.Index) -> Mask:
    flags = _numbers(attributes, name, default)
    # Text such as "False" would otherwise pass for true, or be ignored.
    for place in np.flatnonzero(np.isnan(flags)):
        if isinstance(text := attributes[place][name], str):
            raise InputError(f"Node {show(nodes[place])} has {name}={text!r}; use True or False.")
    return np.nan_to_num(flags, nan=default) != 0


def _numbers(attributes: Sequence[Mapping[str, Any]], name: str, default: float) -> Array:
    """An attribute as floats: NaN where it is not a number, as another tool's `b` may not be."""
    values = [row.get(name, default) for row in attributes]
    try:
        return np.fromiter(values, float, len(values))
    except (TypeError, ValueError):
        return pd.to_numeric(pd.Series(values, dtype=object), errors="coerce").to_numpy(float)
