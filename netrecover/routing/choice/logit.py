"""Logit route choice of one class of vehicles, at given link costs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.sparse.csgraph import depth_first_order, minimum_spanning_tree

from netrecover.arrays import Array, Positions
from netrecover.inverse.linalg.gram import unsigned
from netrecover.parallel import in_threads
from netrecover.routing.bushes.routing import Bushes, BushRouting
from netrecover.routing.choice import sweeps
from netrecover.routing.choice.route_sets import RouteSets, find_route_sets
from netrecover.routing.network import Network
from netrecover.routing.pairs import by_destination

# A logistic distribution of this scale is closest to the standard normal one.
_LOGISTIC_SCALE = 0.59
# A bush cannot hold both directions of a road, which matters on those that take less than this
# many usual links there and back. Telling their turns apart doubles the work, so a regional network
# (by its zones times links) gets less of it.
_SHORT_ROAD, _SHORT_REGIONAL_ROAD, _REGIONAL = 3.0, 1.0, 5e6
_ARCS_PER_THREAD = 100_000
_WORTH_SINGLE_PRECISION = 2_000_000  # arcs of all bushes


class Travellers:
    """The pairs of one class, on a graph that tells apart the turns of short and counted roads."""

    def __init__(
        self, network: Network, pairs: pd.MultiIndex, usual: float, turns: Positions
    ) -> None:
        regional = len(pairs.levels[0]) * network.time.size > _REGIONAL
        first, second = _u_turns(
            network, usual * (_SHORT_REGIONAL_ROAD if regional else _SHORT_ROAD)
        )
        # Banned turns may leave a U-turn as the only way on.
        u_turn = 100 * usual if network.searched.node.size > len(network.nodes) else np.inf
        penalties = np.repeat([u_turn, 1e-12 * usual], [first.size, turns.shape[1]])
        first, second = np.hstack([[first, second], turns])
        self.network = network.with_turns(first, second, penalties)
        self.pairs, self.zones = pairs, network.locate_zones(pairs.levels[0])
        graph, (order, first_pair) = self.network.searched, by_destination(pairs)
        origins = self.zones.astype(np.uint32)[pairs.codes[0][order]]
        self.graph_arrays = (*map(unsigned, (graph.tail, graph.head, graph.link)), graph.node.size)
        self.pair_arrays = first_pair, order.astype(np.uint32), origins

    def route_sets(self, costs: Array, variances: Array, reach: float) -> RouteSets:
        """The routes worth considering at these link costs. See `find_route_sets`."""
        graph, (first_pair, _, origins) = self.network.searched, self.pair_arrays
        arcs = graph.arc_costs(costs), variances[graph.link]
        return find_route_sets(graph, *arcs, reach, self.zones, np.split(origins, first_pair[1:-1]))

    def load(self, sets: RouteSets, costs: Array, trips: Array, spread: float) -> LogitLoading:
        """The trips on these routes, if they misjudge costs by `spread` times the sets' scales."""
        size = sets.arcs.size
        real = np.float32 if size > _WORTH_SINGLE_PRECISION else np.float64
        bushes = sets.starts, sets.arcs, np.empty(size, real), np.empty(size, real)
        arrays = bushes, sets.scales, self.graph_arrays, self.pair_arrays
        values = np.array(trips, float), self.network.searched.arc_costs(costs)
        load, scale = sweeps.load.sized(3 * size), _LOGISTIC_SCALE * spread
        parts = in_threads(
            lambda zones: load(*arrays, zones, *values, scale), _batches(sets.starts)
        )
        return LogitLoading(self, bushes, np.sum(parts, axis=0)[: costs.size])

    @cached_property
    def arc_ranks(self) -> Array:
        """A number per arc that is close for neighbours: its place in a spanning tree's order."""
        network = self.network
        weights = np.nan_to_num(network.time, posinf=1e30) + 1e-9
        roads = sp.csr_array((weights, (network.tail, network.head)), (len(network.nodes),) * 2)
        walk = depth_first_order(minimum_spanning_tree(roads), self.zones[0], False, False)
        ranks = np.zeros(len(network.nodes))
        ranks[walk] = np.arange(walk.size)
        return ranks[network.head[network.searched.link]]


@dataclass(frozen=True, eq=False)
class LogitLoading:
    """Trips on their routes. `bushes` is as `sweeps` takes it; `flows` are by link."""

    travellers: Travellers
    bushes: tuple[NDArray, NDArray, NDArray, NDArray]
    flows: Array

    def diverted(self, rises: Array) -> Array:
        """The flow that each link loses, to first order, when the links' costs rise by this much.

        This is the product with a positive semi-definite matrix: the covariance of link use.
        """
        sweep = sweeps.diverted.sized(2 * self.bushes[1].size)
        arrays, rises = (self.bushes, self.travellers.graph_arrays), np.array(rises, float)
        parts = in_threads(lambda zones: sweep(*arrays, zones, rises), _batches(self.bushes[0]))
        return np.sum(parts, axis=0)

    def add_rows(
        self, rows: sp.csr_array, columns: sp.csr_array, lost: NDArray, products: NDArray
    ) -> None:
        """For sums of arcs: add what each loses per unit of a link's cost to `lost`, and its
        shares of the pairs' trips times `columns` to `products`."""
        travellers, used = self.travellers, np.flatnonzero(np.diff(rows.indptr))
        # Rows that lie together share most of their work.
        used = used[
            np.argsort(travellers.arc_ranks[rows.indices[rows.indptr[used]]], kind="stable")
        ]
        blocks = [used[start : start + sweeps.LANES] for start in range(0, used.size, sweeps.LANES)]
        sweep = sweeps.sweep_rows.sized(5 * len(blocks) * (self.bushes[1].size + columns.nnz))
        arrays = self.bushes, travellers.graph_arrays, travellers.pair_arrays
        by_pair = _entries(columns, lost.dtype)

        def add_block(block: Positions) -> None:
            sums = tuple(np.zeros((a.shape[1], sweeps.LANES), a.dtype) for a in (lost, products))
            sweep(*arrays, _entries(rows[block].tocsc(), lost.dtype), by_pair, sums)
            lost[block] += sums[0].T[: block.size]
            products[block] += sums[1].T[: block.size]

        in_threads(add_block, blocks)

    def routing(self, method: str, costs: Array) -> BushRouting:
        """The same routes, without the arcs that nobody takes."""
        (starts, arcs, shares, _), travellers = self.bushes, self.travellers
        size = np.count_nonzero(shares)
        bushes = Bushes(np.zeros_like(starts), np.empty(size, np.int32), np.empty(size))
        tails = travellers.graph_arrays[0]
        sweeps.list_used.sized(arcs.size)((starts, arcs, shares), tails, tuple(bushes))
        network, pairs = travellers.network, travellers.pairs
        return BushRouting.from_bushes(network, pairs, bushes, costs, method)


def _u_turns(network: Network, longest: float) -> tuple[Positions, Positions]:
    """Links and their ways back, on roads whose round trip is at most this long.

    Those that lead away from a junction with turn rules are left out: there a U-turn may pay.
    """
    ends = pd.DataFrame({"a": network.tail, "b": network.head}).reset_index()
    both = ends.merge(ends, left_on=["a", "b"], right_on=["b", "a"])
    first, second = both["index_x"].to_numpy(), both["index_y"].to_numpy()
    plain = network.through.copy()
    plain[network.searched.node[plain.size :]] = False
    chosen = (network.cost[first] + network.cost[second] < longest) & plain[network.tail[first]]
    return first[chosen], second[chosen]


def _batches(starts: NDArray) -> list[Positions]:
    """The destinations in batches of equal work, whose number does not depend on the cores."""
    count = 1 if starts[-1] < _ARCS_PER_THREAD else min(2 * -(-starts[-1] // 1_000_000), 16)
    cuts = np.searchsorted(starts, np.arange(1, count) * starts[-1] / count)
    return np.split(np.arange(starts.size - 1), cuts)


def _entries(
    matrix: sp.csr_array | sp.csc_array, dtype: np.dtype
) -> tuple[NDArray, NDArray, NDArray]:
    indices = (part.astype(np.uint32) for part in (matrix.indptr, matrix.indices))
    return next(indices), next(indices), matrix.data.astype(dtype)
