"""Routing by bushes: at each node, traffic for a destination splits in fixed shares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import NDArray

from netrecover.arrays import Array, Positions
from netrecover.compiled import kernel
from netrecover.inverse.linalg.gram import unsigned
from netrecover.inverse.operators import Operator, as_operator
from netrecover.parallel import cores, in_threads
from netrecover.routing.bushes.bush_operator import PairOperator, compressed_operator
from netrecover.routing.network import Network
from netrecover.routing.pairs import by_destination
from netrecover.routing.routing import Routing
from netrecover.routing.search_graph import Ids

_WORTH_SWEEPING = 50_000  # cells; a smaller matrix is quicker in full

NO_BUSH = np.empty(0, np.int32), np.empty(0)
"""The arcs and shares of a destination that nobody goes to."""


class Bushes(NamedTuple):
    """One acyclic bush per destination zone `z`, in `arcs[starts[z]:starts[z + 1]]`.

    The arcs are those of the network's searched graph, grouped by tail. An arc's head is at the
    destination or is the tail of an earlier group. The `shares` of a group sum to 1.
    """

    starts: NDArray[np.int64]
    arcs: Ids
    shares: Array

    @classmethod
    def joined(cls, parts: Sequence[tuple[Ids, Array]]) -> Bushes:
        """The bushes with these arcs and shares."""
        arcs, shares = zip(NO_BUSH, *parts, strict=True)
        return cls(np.cumsum(list(map(len, arcs))), np.concatenate(arcs), np.concatenate(shares))

    def parts(self) -> list[tuple[Ids, Array]]:
        """Each bush's arcs and shares."""
        spans = pairwise(self.starts.tolist())
        return [(self.arcs[start:stop], self.shares[start:stop]) for start, stop in spans]


@dataclass(frozen=True, eq=False, repr=False)
class BushRouting(Routing):
    """A routing that is kept as bushes, so that no route is ever listed."""

    network: Network
    bushes: Bushes
    _link_costs: Array

    @classmethod
    def from_bushes(
        cls,
        network: Network,
        pairs: pd.MultiIndex,
        bushes: Bushes,
        link_costs: Array | None = None,
        method: str = "logit",
        **fields: object,
    ) -> Self:
        """The routing of `bushes`, which met these `link_costs`. `fields` are a subclass's own."""
        costs = network.cost if link_costs is None else link_costs
        return cls(
            method, network.links, network.link_table, pairs, network, bushes, costs, **fields
        )

    @property
    def link_costs(self) -> Array:
        return self._link_costs.copy()

    @property
    def link_times(self) -> Array:
        fixed = self.network.fixed_cost
        return np.subtract(self._link_costs, fixed, self.network.time.copy(), where=fixed < np.inf)

    def link_flows(self, trips: Array) -> Array:
        return self.network.searched.to_links @ self.arc_flows(trips)

    def route_sums(self, values: Array) -> Array:
        return self.arc_sums(np.asarray(values)[self.network.searched.link])

    def arc_flows(self, trips: Array) -> Array:
        """The flow on each arc of the searched graph."""
        trips, load = np.require(trips, float, ["C", "W"]), _load.sized(self.bushes.arcs.size)
        parts = np.zeros((len(batches := self._batches), self.network.searched.link.size))
        in_threads(lambda k: load(*self._arrays, batches[k], trips, parts[k]), range(len(parts)))
        return parts.sum(axis=0)

    def arc_sums(self, values: Array) -> Array:
        """Each pair's mean sum of a value per arc along its routes."""
        values, sums = np.array(values, float), np.zeros(len(self.pairs))
        add = _add_along.sized(self.bushes.arcs.size)
        in_threads(lambda zones: add(*self._arrays, zones, values, sums), self._batches)
        return sums

    def turn_rows(self, first_links: Positions, second_links: Positions) -> sp.csr_array:
        # Past a link, where traffic goes next depends on its destination alone.
        count, (starts, arcs, shares), graph = len(first_links), self.bushes, self.network.searched
        picked = sp.eye_array(len(self.links), format="csr")[first_links]
        rows = self._swept(picked.tocsc()).columns().tocoo()
        by_zone = sp.csr_array((shares, arcs, starts), shape=(len(self.zones), graph.link.size))
        turns = graph.turn_arcs(np.asarray(first_links), np.asarray(second_links))
        onward = by_zone[:, turns].toarray() * (turns >= 0)
        data = rows.data * onward[self.pairs.codes[1][rows.col], rows.row]
        matrix = sp.csr_array((data, rows.coords), shape=(count, len(self.pairs)))
        matrix.eliminate_zeros()
        return matrix

    @cached_property
    def _matrix(self) -> sp.csc_array:
        return self._swept(sp.eye_array(len(self.links), format="csc")).columns()

    def _turn_costs(self) -> Array | float:
        penalty = self.network.searched.penalty
        return self.arc_sums(penalty) if penalty.any() else 0.0

    def _facts(self) -> dict[str, object]:
        return self.network.searched.rule_counts()

    def _measure(self, link_rows: sp.csc_array, pair_rows: sp.csc_array) -> Operator:
        swept = self._swept(link_rows, pair_rows)
        small = swept.shape[0] * swept.shape[1] <= _WORTH_SWEEPING
        return as_operator(swept.columns()) if small else swept

    def _swept(
        self, link_rows: sp.csc_array, pair_rows: sp.csc_array | None = None
    ) -> PairOperator:
        pair_rows = sp.csc_array((0, len(self.pairs))) if pair_rows is None else pair_rows
        return compressed_operator(
            *self._arrays, link_rows[:, self.network.searched.link], pair_rows
        )

    @cached_property
    def _arrays(self) -> tuple[tuple, tuple, tuple]:
        """The bushes, the graph and the pairs by destination, as the kernels take them."""
        network, (starts, links, shares) = self.network, self.bushes
        graph = network.searched
        order, first_pair = by_destination(self.pairs)
        zones = network.locate_zones(self.zones).astype(np.uint32)
        return (
            (starts, unsigned(links), shares),
            (unsigned(graph.tail), unsigned(graph.head), graph.node.size),
            (first_pair, order.astype(np.uint32), zones[self.pairs.codes[0][order]]),
        )

    @property
    def _batches(self) -> list[Positions]:
        count = min(cores(), 1 + self.bushes.arcs.size // 200_000)
        return np.array_split(np.arange(len(self.zones)), count)


@kernel
def _load(
    bushes: tuple, graph: tuple, pairs: tuple, zones: Positions, trips: Array, flows: Array
) -> None:
    (starts, links, shares), (tails, heads, nodes), (first, order, origins) = bushes, graph, pairs
    passing = np.empty(nodes)
    for zone in zones:
        for vertex in range(nodes):
            passing[vertex] = 0.0
        for pair in range(first[zone], first[zone + 1]):
            passing[origins[pair]] = trips[order[pair]]
        for place in range(starts[zone + 1] - 1, starts[zone] - 1, -1):
            link = links[place]
            flow = passing[tails[link]] * shares[place]
            flows[link] += flow
            passing[heads[link]] += flow


@kernel
def _add_along(
    bushes: tuple, graph: tuple, pairs: tuple, zones: Positions, values: Array, sums: Array
) -> None:
    (starts, links, shares), (tails, heads, nodes), (first, order, origins) = bushes, graph, pairs
    ahead = np.empty(nodes)
    for zone in zones:
        for vertex in range(nodes):
            ahead[vertex] = 0.0
        for place in range(starts[zone], starts[zone + 1]):
            link = links[place]
            ahead[tails[link]] += shares[place] * (values[link] + ahead[heads[link]])
        for pair in range(first[zone], first[zone + 1]):
            sums[order[pair]] = ahead[origins[pair]]
