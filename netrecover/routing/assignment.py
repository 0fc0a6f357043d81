"""The iteration to user equilibrium: grow the bushes, then equalise the costs within them."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from netrecover.errors import ConvergenceError
from netrecover.inverse.gram import unsigned
from netrecover.inverse.operators import Array, Positions
from netrecover.parallel import Progress, in_threads
from netrecover.routing.delays import Delays
from netrecover.routing.growing import Batch, Entries, Roads, Trips
from netrecover.routing.network import Network
from netrecover.routing.proportion import likeliest_flows
from netrecover.routing.search import distances, usual_cost
from netrecover.routing.shifting import equalise

LEAST_GAP = 1e-14
"""Below this a gap is lost in rounding."""

_LINKS_PER_BATCH = 300_000
_MOST_SWEEPS = 40
# Sweeps end once the bushes' own excess cost is this share of the gap: new links then gain more.
_ENOUGH = 0.05
# Iterations in which the gap must fall by a tenth.
_PATIENCE = 200
# Sharing in proportion disturbs the flows a little, so the gap is first cut to this share.
_MARGIN = 0.2
_LEAST_SHARE = 1e-6


class Assignment:
    """Trips on their way to equilibrium.

    Attributes
    ----------
    batches
        The bushes of the destinations that have trips.
    delays
        The links, with their present flows and costs.
    iterations
        How often the bushes have been grown and equalised.
    """

    def __init__(self, network: Network, delays: Delays, roots: Positions, trips: Trips) -> None:
        self.network, self.delays, self.roots, self.trips = network, delays, roots, trips
        ends = network.tail, network.head, network.first_out
        self.roads = Roads(*map(unsigned, ends), network.through)
        self.batches: list[Batch] = []
        self.iterations = 0
        count = min(roots.size, 1 + roots.size * network.tail.size // _LINKS_PER_BATCH)
        self._spans = list(pairwise(np.linspace(0, roots.size, count + 1).astype(int)))

    def plant(self, shares: Entries, costs: Array) -> None:
        """Load the trips by the earlier `shares`, and by the shortest routes where those end."""
        # A little is added so that links of no cost also lead to a nearer node.
        search = self._search(costs + 1e-12 * (costs[costs < np.inf].sum() or 1))

        def batch(span: tuple[int, int]) -> Batch:
            low, high = span
            earlier, keys = Entries(shares.starts[low : high + 1], *shares[1:]), search(span)
            for key, (begin, end) in zip(keys, pairwise(earlier.starts), strict=True):
                key[self.roads.tails[shares.links[begin:end]]] = np.arange(begin - end, 0)
            keys[np.arange(high - low), self.roots[low:high]] = -np.inf
            trips = Trips(self.trips.starts[low : high + 1], *self.trips[1:])
            orders = np.argsort(keys, axis=1).astype(np.uint32)
            return Batch(self.roads, trips, orders, earlier).grown(costs)[0]

        self.batches = in_threads(batch, self._spans)
        self._load()

    def solve(self, target: float, progress: Progress | None = None) -> float:
        """Reach a relative gap of `target` with shares in proportion, and give the gap reached."""
        near = self._converge(_MARGIN * target, progress)
        if progress:
            progress("Sharing routes in proportion", 1.0)
        self._share_out(near, target)
        gap = self.gap()
        return gap if gap <= target else self._converge(target, None, verify=True)

    def gap(self) -> float:
        """The share of the total cost that trips would save on the shortest routes."""
        search, (starts, origins, amounts) = self._search(self.delays.costs), self.trips

        def cheapest(span: tuple[int, int]) -> float:
            low, high = span
            bush = np.repeat(np.arange(high - low), np.diff(starts[low : high + 1]))
            listed = slice(starts[low], starts[high])
            costs = search(span)[bush, origins[listed]]
            return amounts[listed] @ np.where(costs < np.inf, costs, 0)

        return self._relative(sum(in_threads(cheapest, self._spans)))

    def entries(self) -> Entries:
        """All the bushes, end to end."""
        return Entries.joined([batch.entries for batch in self.batches])

    def _converge(self, target: float, progress: Progress | None, verify: bool = False) -> float:
        gaps: list[float] = []
        while True:
            gap = self._relative(self._grow(self.delays.costs))
            # The bushes may lack a shorter route, so theirs is only a lower bound on the gap.
            if gap <= target and (not verify or (gap := self.gap()) <= target):
                return gap
            gaps.append(gap)
            if len(gaps) > _PATIENCE and min(gaps) > 0.9 * min(gaps[:-_PATIENCE]):
                raise ConvergenceError(
                    f"The equilibrium did not converge: its relative gap stays at {min(gaps):.1e} "
                    f"after {self.iterations:,} iterations. Ask for a larger gap."
                )
            if progress:
                done = np.log(gaps[0] / min(gaps)) / np.log(gaps[0] / target)
                progress(f"Finding the equilibrium (gap {gap:.0e})", float(done))
            self._equalise(_ENOUGH * gap * self.delays.total_cost())

    def _grow(self, costs: Array, slack: float = 0.0) -> float:
        """Renew the bushes, and give the cost of all trips on the cheapest routes in them."""
        # With slack, a link of no cost must not hide a tie behind its tail.
        lengths = np.maximum(costs, slack)
        grown = in_threads(lambda batch: batch.sorted(lengths).grown(costs, slack), self.batches)
        self.batches = [batch for batch, _ in grown]
        return sum(cheapest for _, cheapest in grown)

    def _equalise(self, enough: float) -> None:
        def shifted(core: Entries) -> Array:
            given = *core, *self.roads[:2], self.roads.through.size, self.delays.table
            equalise.sized(core.links.size * _MOST_SWEEPS)(*given, enough, _MOST_SWEEPS)
            return core.flows

        self._change_cores(shifted)
        self._load()
        self.iterations += 1

    def _share_out(self, gap: float, target: float) -> None:
        """Spread the trips in proportion over all routes that the present `gap` leaves tied."""
        costs, trip_cost = self.delays.costs, self.delays.total_cost() / self.trips.amounts.sum()
        # The gap bounds the error in the objective, which is quadratic in that of the costs.
        slack = 0.3 * trip_cost * np.sqrt(max(gap, LEAST_GAP))
        if slack == 0:
            return
        self._grow(costs, slack)
        # A link need keep its flow only as closely as its cost depends on it.
        give = self.delays.room(0.01 * target * trip_cost)
        settings = self.roads, costs * (5 / slack), give, max(3 * target, 1e-8)
        self._change_cores(lambda core: likeliest_flows(core, *settings))
        self._load(_LEAST_SHARE)

    def _change_cores(self, new_flows: Callable[[Entries], Array]) -> None:
        cores, places = zip(*in_threads(Batch.core, self.batches), strict=True)
        core = Entries.joined(list(cores))
        if core.links.size:
            parts = np.split(
                new_flows(core), np.cumsum([place.size for place in places[:-1]], dtype=int)
            )
            for batch, place, part in zip(self.batches, places, parts, strict=True):
                batch.entries.flows[place] = part

    def _load(self, least_share: float = 0.0) -> None:
        parts = in_threads(lambda batch: batch.load(least_share), self.batches)
        self.delays.carry(sum(parts, np.zeros(self.roads.tails.size)))

    def _relative(self, cheapest: float) -> float:
        total = self.delays.total_cost()
        return max(float(total - cheapest) / total, 0.0) if total else 0.0

    def _search(self, costs: Array) -> Callable[[tuple[int, int]], Array]:
        """A function that gives the least cost from every node to each root of a span."""
        network, incoming = self.network, self.network.incoming
        inward = unsigned(network.first_in), unsigned(network.tail[incoming]), costs[incoming]
        width, fill = 3 * usual_cost(costs), distances.sized(self.roots.size * costs.size)

        def search(span: tuple[int, int]) -> Array:
            least = np.empty((span[1] - span[0], network.through.size))
            for root, row in zip(self.roots[slice(*span)], least, strict=True):
                fill(inward, network.through, width, root, row)
            return least

        return search
