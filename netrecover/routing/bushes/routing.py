"""Routing by bushes: at each node, traffic for a destination splits in fixed shares."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from netrecover.arrays import Array, Positions
from netrecover.compiled import kernel
from netrecover.inverse.linalg.gram import unsigned
from netrecover.inverse.operators import Operator, as_operator
from netrecover.parallel import cores, in_threads
from netrecover.routing.bushes.bush_operator import PairOperator, compressed_operator
from netrecover.routing.network import Ids, Network
from netrecover.routing.pairs import by_destination
from netrecover.routing.routing import Routing

_WORTH_SWEEPING = 50_000  # cells; a smaller matrix is quicker in full


class Bushes(NamedTuple):
    """One acyclic bush per destination zone `z`, in `links[starts[z]:starts[z + 1]]`.

    The links are grouped by tail, and a link's head is the destination or the tail of an earlier
    group. The `shares` of a group sum to 1.
    """

    starts: NDArray[np.int64]
    links: Ids
    shares: Array


@dataclass(frozen=True, eq=False, repr=False)
class BushRouting(Routing):
    """A routing that is kept as bushes, so that no route is ever listed."""

    network: Network
    bushes: Bushes

    @cached_property
    def _matrix(self) -> sp.csc_array:
        return self._swept(sp.eye_array(len(self.links), format="csc")).columns()

    def link_flows(self, trips: Array) -> Array:
        trips, load = np.ascontiguousarray(trips, float), _load.sized(self.bushes.links.size)
        parts = in_threads(lambda zones: load(*self._arrays, zones, trips), self._batches)
        return np.sum(parts, axis=0)

    def route_sums(self, values: Array) -> Array:
        values, sums = np.array(values, float), np.zeros(len(self.pairs))
        add = _add_along.sized(self.bushes.links.size)
        in_threads(lambda zones: add(*self._arrays, zones, values, sums), self._batches)
        return sums

    def turn_rows(self, first_links: Positions, second_links: Positions) -> sp.csr_array:
        # Where traffic goes next depends on its destination alone, not on where it came from.
        count, (starts, links, shares) = len(first_links), self.bushes
        picked = sp.eye_array(len(self.links), format="csr")[first_links]
        rows = self._swept(picked.tocsc()).columns().tocoo()
        by_zone = sp.csr_array((shares, links, starts), shape=(len(self.zones), len(self.links)))
        meet = self.network.head[first_links] == self.network.tail[second_links]
        onward = by_zone[:, second_links].toarray() * meet
        data = rows.data * onward[self.pairs.codes[1][rows.col], rows.row]
        turns = sp.csr_array((data, rows.coords), shape=(count, len(self.pairs)))
        turns.eliminate_zeros()
        return turns

    def _measure(self, link_rows: sp.csc_array, pair_rows: sp.csc_array) -> Operator:
        swept = self._swept(link_rows, pair_rows)
        small = swept.shape[0] * swept.shape[1] <= _WORTH_SWEEPING
        return as_operator(swept.columns()) if small else swept

    def _swept(
        self, link_rows: sp.csc_array, pair_rows: sp.csc_array | None = None
    ) -> PairOperator:
        pair_rows = sp.csc_array((0, len(self.pairs))) if pair_rows is None else pair_rows
        return compressed_operator(*self._arrays, link_rows, pair_rows)

    @cached_property
    def _arrays(self) -> tuple[tuple, tuple, tuple]:
        """The bushes, the graph and the pairs by destination, as the kernels take them."""
        network, (starts, links, shares) = self.network, self.bushes
        order, first_pair = by_destination(self.pairs)
        zones = network.locate_zones(self.zones).astype(np.uint32)
        return (
            (starts, unsigned(links), shares),
            (unsigned(network.tail), unsigned(network.head), len(network.nodes)),
            (first_pair, order.astype(np.uint32), zones[self.pairs.codes[0][order]]),
        )

    @property
    def _batches(self) -> list[Positions]:
        count = min(cores(), 1 + self.bushes.links.size // 200_000)
        return np.array_split(np.arange(len(self.zones)), count)


@kernel
def _load(bushes: tuple, graph: tuple, pairs: tuple, zones: Positions, trips: Array) -> Array:
    (starts, links, shares), (tails, heads, nodes), (first, order, origins) = bushes, graph, pairs
    flows, passing = np.zeros(tails.size), np.empty(nodes)
    for zone in zones:
        passing[:] = 0.0
        for pair in range(first[zone], first[zone + 1]):
            passing[origins[pair]] = trips[order[pair]]
        for place in range(starts[zone + 1] - 1, starts[zone] - 1, -1):
            link = links[place]
            flow = passing[tails[link]] * shares[place]
            flows[link] += flow
            passing[heads[link]] += flow
    return flows


@kernel
def _add_along(
    bushes: tuple, graph: tuple, pairs: tuple, zones: Positions, values: Array, sums: Array
) -> None:
    (starts, links, shares), (tails, heads, nodes), (first, order, origins) = bushes, graph, pairs
    ahead = np.empty(nodes)
    for zone in zones:
        ahead[:] = 0.0
        for place in range(starts[zone], starts[zone + 1]):
            link = links[place]
            ahead[tails[link]] += shares[place] * (values[link] + ahead[heads[link]])
        for pair in range(first[zone], first[zone + 1]):
            sums[order[pair]] = ahead[origins[pair]]
