"""A networkx graph as arrays, in an order that does not depend on how the graph was built."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import NDArray

from netrecover.arrays import Array, Mask, Positions
from netrecover.columns.graphs import standard_graph
from netrecover.errors import InputError
from netrecover.labels import as_index, listing, locate
from netrecover.limits import check_size
from netrecover.routing.attributes import (
    CARS,
    Graph,
    check_costs,
    check_number,
    in_order,
    link_index,
    link_table,
    link_values,
    node_values,
    read_edges,
)
from netrecover.routing.search_graph import Ids, SearchGraph
from netrecover.routing.turns import Turns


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
    time, length, toll, capacity, b, power, akcelik_j, lanes
        The edge attributes, with `time` from `weight`. The last five are NaN where missing.
    road_class
        Per link, a number from 0 that links of the same `road_class` share.
    vdf
        Per link, the name of its delay curve in lower case, or "".
    allowed_uses, geometry
        Per link: the set of classes that may use it (None for all), and its line as the graph
        has it. Either is None altogether if no link has the attribute.
    given
        The names of the edge attributes that the graph has.
    time_unit, coordinate_unit
        The units of `time` and of `x` and `y`, as `graph.graph` states them.
    turns, searched
        The turn rules, and the graph that obeys them, on which routes are found.
    fixed_cost
        The length and the toll, times `length_weight` and `toll_weight`.
    pcu, class_names
        Of the class that this network is for: one vehicle's passenger car units, and the names
        that it goes by. Traffic that is not split into classes obeys the rules for cars.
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
    akcelik_j: Array
    lanes: Array
    road_class: Positions
    vdf: NDArray[np.str_]
    allowed_uses: list[frozenset[str] | None] | None
    geometry: list[object] | None
    given: frozenset[str]
    time_unit: str
    coordinate_unit: str | None
    turns: Turns
    searched: SearchGraph
    fixed_cost: Array
    length_weight: float = 0.0
    toll_weight: float = 0.0
    pcu: float = 1.0
    class_names: frozenset[str] = CARS

    @classmethod
    def from_graph(
        cls,
        graph: NetworkLike,
        length_weight: float = 0,
        toll_weight: float = 0,
        *,
        by_class: bool = False,
    ) -> Network:
        """Read any networkx graph. A link costs its `weight` plus weighted `length` and `toll`.

        With `by_class`, the links that are closed to cars are read too.
        """
        if isinstance(graph, Network):
            return graph.weighted(length_weight or None, toll_weight or None)
        graph = standard_graph(graph, by_class)
        if not hasattr(graph, "is_multigraph"):
            raise InputError(
                f"Routing needs a networkx graph, not {type(graph).__name__}. "
                "nr.read_network reads one from a file."
            )
        check_size("nodes", len(graph.nodes), "The network")
        nodes = as_index(in_order(graph.nodes))
        tail, head, keys, edges = read_edges(graph, nodes)
        links = link_index(nodes, tail, head, keys)
        at_nodes = node_values([graph.nodes[node] for node in nodes], nodes)
        table = link_table(links, edges)
        turns = Turns.read(graph.graph.get("turns"), nodes, tail, head, table)
        return cls(
            nodes=nodes,
            **at_nodes,
            directed=graph.is_directed(),
            tail=tail,
            head=head,
            links=links,
            link_table=table,
            **link_values(edges, links),
            time_unit=graph.graph.get("time_unit", "minutes"),
            coordinate_unit=graph.graph.get("coordinate_unit"),
            turns=turns,
            searched=SearchGraph.of(tail, head, at_nodes["through"], *turns.penalties(CARS)),
            fixed_cost=np.zeros(tail.size),
        ).weighted(length_weight, toll_weight)

    def weighted(self, length_weight: float | None, toll_weight: float | None) -> Network:
        """The network with other costs per unit of length and of toll. None keeps a weight."""
        if length_weight is None and toll_weight is None:
            return self
        fixed, weights = np.zeros(self.tail.size), []
        for name, wanted in {"length": length_weight, "toll": toll_weight}.items():
            option = f"{name}_weight"
            weight = getattr(self, option) if wanted is None else check_number(wanted, option)
            if weight and name not in self.given:
                raise InputError(f"{option} is {weight:g}, but no link has a {name}.")
            if weight:
                check_costs(getattr(self, name), name, self.links)
                fixed += weight * getattr(self, name)
            weights.append(weight)
        return replace(self, fixed_cost=fixed, length_weight=weights[0], toll_weight=weights[1])

    def with_times(self, times: Array) -> Network:
        """The same links and turns, with other free-flow times."""
        return replace(self, time=times)

    def with_turns(self, first: Positions, second: Positions, penalty: Array) -> Network:
        """The network with further penalties, each from a `first` link on to its `second`."""
        rules: Iterable[Any] = map(
            np.append, self.turns.penalties(self.class_names), (first, second, penalty)
        )
        return replace(self, searched=SearchGraph.of(self.tail, self.head, self.through, *rules))

    def __repr__(self) -> str:
        return f"<Network: {len(self.nodes):,} nodes, {len(self.links):,} links>"

    @cached_property
    def cost(self) -> Array:
        """Each link's generalised cost at free flow. It is infinite on a closed link."""
        return self.time + self.fixed_cost

    @cached_property
    def congestible(self) -> Mask:
        """The links that have a positive capacity, and a named curve or both BPR parameters."""
        return (self.capacity > 0) & (
            (self.vdf != "") | (np.isfinite(self.b) & np.isfinite(self.power))
        )

    @property
    def has_delays(self) -> bool:
        """Whether traffic can slow any link."""
        return bool((self.congestible & ~(self.b <= 0)).any())

    def utilisation(self, flows: Array, period_hours: float = 1.0) -> Array:
        """Flow over capacity, with links along the last axis. NaN where there is no capacity."""
        return flows / np.where(self.capacity > 0, self.capacity * period_hours, np.nan)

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
