"""A networkx graph as arrays, in an order that does not depend on how the graph was built."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import NDArray

from netrecover.arrays import Array, Mask, Positions
from netrecover.errors import InputError
from netrecover.labels import as_index, check_unique, listing, locate, show
from netrecover.limits import check_size

Ids = NDArray[np.int32]

_LINK_DEFAULTS = {"weight": 1, "length": 0, "toll": 0} | dict.fromkeys(
    ["capacity", "b", "power"], math.nan
)


class Graph(Protocol):
    """Any graph of networkx, which has no types of its own."""

    @property
    def nodes(self) -> Mapping[Any, Mapping[str, Any]]: ...
    def adjacency(self) -> Iterable[tuple[Any, Any]]: ...
    def is_directed(self) -> bool: ...
    def is_multigraph(self) -> bool: ...


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Nodes sorted by label, and directed links sorted by tail and then by head.

    Attributes
    ----------
    nodes, zone_labels
        Each node's label, and the label that it has as a zone.
    marked
        The positions of the nodes with `zone=True`.
    through, x, y
        Per node: whether routes may pass, and coordinates (NaN where there are none).
    tail, head
        Per link, the positions of its nodes. An undirected edge gives two links.
    links, link_table
        The links' labels: `source`, `target`, and `key` if any are parallel. The table adds
        the `link` ids, if the graph has them.
    time, length, toll, capacity, b, power
        The edge attributes, with `time` from `weight`. The last three are NaN where missing.
    fixed_cost
        The weighted length and toll.
    """

    nodes: pd.Index
    zone_labels: pd.Index
    marked: Positions
    through: Mask
    x: Array
    y: Array
    directed: bool
    tail: Ids
    head: Ids
    links: pd.MultiIndex
    link_table: pd.DataFrame
    time: Array
    length: Array
    toll: Array
    capacity: Array
    b: Array
    power: Array
    fixed_cost: Array

    @classmethod
    def from_graph(
        cls, graph: NetworkLike, length_weight: float = 0, toll_weight: float = 0
    ) -> Network:
        """Read any networkx graph. A link costs its `weight` plus weighted `length` and `toll`."""
        if isinstance(graph, Network):
            return graph
        if not hasattr(graph, "is_multigraph"):
            raise InputError(
                f"Routing needs a networkx graph, not {type(graph).__name__}. "
                "nr.read_network reads one from a file."
            )
        check_size("nodes", len(graph.nodes), "The network")
        nodes = as_index(in_order(graph.nodes))
        tail, head, keys, edges = _edges(graph, nodes)
        links = link_index(nodes, tail, head, keys)
        values = _link_values(edges, links, {"length": length_weight, "toll": toll_weight})
        return cls(
            nodes=nodes,
            **_node_values([graph.nodes[node] for node in nodes], nodes),
            directed=graph.is_directed(),
            tail=tail,
            head=head,
            links=links,
            link_table=_link_table(links, edges),
            time=values.pop("weight"),
            **values,
        )

    def __repr__(self) -> str:
        return f"<Network: {len(self.nodes):,} nodes, {len(self.links):,} links>"

    @cached_property
    def cost(self) -> Array:
        """Each link's generalised cost at free flow. It is infinite on a closed link."""
        return self.time + self.fixed_cost

    @cached_property
    def congestible(self) -> Mask:
        """The links that have a positive capacity and both delay parameters."""
        return (self.capacity > 0) & np.isfinite(self.b) & np.isfinite(self.power)

    @property
    def has_delays(self) -> bool:
        """Whether traffic can slow any link."""
        return bool((self.congestible & (self.b > 0)).any())

    @cached_property
    def first_out(self) -> Ids:
        """The links out of node `v` are those from `first_out[v]` up to `first_out[v + 1]`."""
        return group_starts(self.tail, len(self.nodes)).astype(np.int32)

    @cached_property
    def incoming(self) -> Ids:
        """The links in the order of their heads."""
        return np.argsort(self.head, kind="stable").astype(np.int32)

    @cached_property
    def first_in(self) -> Ids:
        """Where each node's links start in `incoming`."""
        return group_starts(self.head, len(self.nodes)).astype(np.int32)

    def locate_zones(self, zones: Iterable[Hashable]) -> Positions:
        """The node of each zone. A marked zone's id wins over an ordinary node's equal label."""
        labels = as_index(zones)
        found = np.append(self.marked, -1)[locate(labels, self.zone_labels[self.marked])]
        if (rest := found < 0).any():
            found[rest] = locate(labels[rest], self.nodes)
        if (found < 0).any():
            raise InputError(f"The network has no zone or node {listing(labels[found < 0])}.")
        return found


NetworkLike: TypeAlias = Graph | Network


def adjacency(
    graph: NetworkLike, weight: Literal["weight", "length", "toll", "capacity"] | None = None
) -> pd.DataFrame:
    """The labelled adjacency matrix, with sources as rows and targets as columns.

    Parameters
    ----------
    graph
        Any networkx graph.
    weight
        By default an entry counts the links between two nodes. With "weight", "length", "toll"
        or "capacity", it sums that attribute over them.

    Returns
    -------
    pandas.DataFrame
        It is sparse: `.sparse.to_coo()` gives a scipy matrix.

    Examples
    --------
    >>> import networkx as nx, netrecover as nr
    >>> nr.adjacency(nx.DiGraph([("a", "b")])).to_numpy().tolist()
    [[0, 1], [0, 0]]
    """
    network = Network.from_graph(graph)
    choices = {
        None: np.ones(len(network.links), dtype=int),
        "weight": network.time,
        "length": network.length,
        "toll": network.toll,
        "capacity": network.capacity,
    }
    if weight not in choices:
        raise InputError(f"weight must be None or one of {listing(list(choices)[1:])}.")
    nodes = network.nodes
    matrix = sp.csc_array((choices[weight], (network.tail, network.head)), (len(nodes),) * 2)
    kind = pd.SparseDtype(matrix.dtype, 0)
    columns = (pd.arrays.SparseArray.from_spmatrix(matrix[:, [j]]) for j in range(len(nodes)))
    frame = pd.DataFrame(dict(enumerate(columns)), dtype=kind)
    return frame.set_axis(nodes.rename("source")).set_axis(nodes.rename("target"), axis=1)


def link_attribute(graph: Graph, name: str) -> Array:
    """A non-negative edge attribute, in the order of the graph's `Network`; 0 where missing."""
    nodes = as_index(in_order(graph.nodes))
    tail, head, keys, edges = _edges(graph, nodes)
    if not any(name in edge for edge in edges):
        raise InputError(f"No link has the attribute {name!r}.")
    values = _numbers(edges, name, 0)
    _check_costs(
        np.where(values < np.inf, values, -1), name, edges, link_index(nodes, tail, head, keys)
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


def group_starts(groups: NDArray[np.integer], count: int) -> NDArray[np.int64]:
    """Where each group would start if the entries were sorted by group, and where the last ends."""
    return np.append(0, np.cumsum(np.bincount(groups, minlength=count)))


def _edges(graph: Graph, nodes: pd.Index) -> tuple[Ids, Ids, list[Any], list[Mapping[str, Any]]]:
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


def _link_table(links: pd.MultiIndex, edges: list[Mapping[str, Any]]) -> pd.DataFrame:
    table = links.to_frame(index=False)
    ids = [edge.get("link") for edge in edges]
    if (missing := ids.count(None)) < len(ids):
        table["link"] = pd.Series(ids, dtype=object if missing else None)
    return table


def _link_values(
    edges: list[Mapping[str, Any]], links: pd.Index, weights: Mapping[str, float]
) -> dict[str, Any]:
    present = set().union(*edges)
    values = {
        name: _numbers(edges, name, default) if name in present else np.full(len(edges), default)
        for name, default in _LINK_DEFAULTS.items()
    }
    values = {name: column.astype(float) for name, column in values.items()}
    _check_costs(values["weight"], "weight", edges, links)
    values["fixed_cost"] = np.zeros(len(edges))
    for name, weight in weights.items():
        weight = check_number(weight, f"{name}_weight")
        if weight and name not in present:
            raise InputError(f"{name}_weight is {weight:g}, but no link has a {name}.")
        if weight:
            _check_costs(values[name], name, edges, links)
            values["fixed_cost"] += weight * values[name]
    return values


def _check_costs(values: Array, name: str, edges: list[Mapping[str, Any]], links: pd.Index) -> None:
    if (bad := np.flatnonzero(~(values >= 0))).size:
        others = f" ({bad.size - 1:,} more like it)" if bad.size > 1 else ""
        raise InputError(
            f"The {name} of link {show(links[bad[0]])} must be a number of at least 0, "
            f"not {edges[bad[0]][name]}{others}."
        )


def _node_values(attributes: list[Mapping[str, Any]], nodes: pd.Index) -> dict[str, Any]:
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
