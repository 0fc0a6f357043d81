"""Dial's Algorithm B: update the bushes, then shift flow within them until costs are equal."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from netrecover.arrays import Array, Positions
from netrecover.compiled import kernel
from netrecover.errors import ConvergenceError
from netrecover.inverse.solver.newton import StallMonitor
from netrecover.limits import check_size
from netrecover.parallel import Progress, in_threads
from netrecover.routing.bushes.shortest_paths import ShortestPaths
from netrecover.routing.delay_curves import Delays
from netrecover.routing.equilibrium.bush_update import Batch, Entries, Roads, Trips
from netrecover.routing.equilibrium.flow_shift import equalise
from netrecover.routing.equilibrium.proportionality import likeliest_flows
from netrecover.routing.network import Network

LEAST_GAP = 1e-14
"""Below this a gap is lost in rounding."""

_LINKS_PER_BATCH = 300_000
_SWEEPS = 8
_EXTRAPOLATIONS = 6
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
        cells = roots.size * len(network.nodes)
        check_size("table cells", cells, "The equilibrium, with a cell per destination and node,")
        self.network, self.delays, self.roots, self.trips = network, delays, roots, trips
        self.roads = Roads.of(network)
        self.batches: list[Batch] = []
        self.iterations = 0
        count = min(roots.size, 1 + roots.size * network.tail.size // _LINKS_PER_BATCH)
        self._spans = list(pairwise(np.linspace(0, roots.size, count + 1).astype(int)))

    def initialise(self, shares: Entries, costs: Array) -> None:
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
        for gap, idle in self._iterate(target, progress):
            if gap <= (target if idle >= 5 else _MARGIN * target):
                break
        if progress:
            progress("Sharing routes in proportion", 1.0)
        self._make_proportional(gap, target)
        if (gap := self.gap()) > target:
            for bound, _ in self._iterate(target, None):
                if bound <= target and (gap := self.gap()) <= target:
                    break
        return gap

    def gap(self) -> float:
        """The share of the total cost that trips would save on the shortest routes."""
        search, (starts, origins, amounts) = self._search(self.delays.costs), self.trips

        def cheapest(span: tuple[int, int]) -> float:
            low, high = span
            bush = np.repeat(np.arange(high - low), np.diff(starts[low : high + 1]))
            listed = slice(starts[low], starts[high])
            costs = search(span)[bush, origins[listed]]
            return float(amounts[listed] @ np.where(costs < np.inf, costs, 0))

        return self._relative(sum(in_threads(cheapest, self._spans)))

    def entries(self) -> Entries:
        """All the bushes, end to end."""
        return Entries.joined([batch.entries for batch in self.batches])

    def core(self) -> tuple[Entries, list[Positions]]:
        """The entries on which trips have a choice, and their places in each batch."""
        found = in_threads(Batch.core, self.batches)
        return Entries.joined([core for core, _ in found]), [places for _, places in found]

    def _iterate(self, target: float, progress: Progress | None) -> Iterator[tuple[float, int]]:
        """Improve the flows for as long as the caller asks, giving the gap within the bushes.

        The bushes may lack a shorter route, so that is a lower bound on the true gap. With it
        comes the number of iterations since it last fell.
        """
        gaps, monitor = [], StallMonitor(_PATIENCE, 0.9)
        while True:
            gaps.append(self._relative(self._grow(self.delays.costs)))
            stalled = monitor.stalled(gaps[-1])
            yield gaps[-1], monitor.idle
            if stalled:
                raise ConvergenceError(
                    f"The equilibrium did not converge: its relative gap stays at {self.gap():.1e} "
                    f"after {self.iterations:,} iterations. Ask for a larger gap, or check that "
                    "the capacities are in the units and for the period of the demand."
                )
            if progress:
                done = np.interp(-np.log(min(gaps)), -np.log([gaps[0], _MARGIN * target]), [0, 1])
                progress(f"Finding the equilibrium (gap {gaps[-1]:.0e})", float(done))
            self._equalise(_ENOUGH * gaps[-1] * self.delays.total_cost())

    def _grow(self, costs: Array, slack: float = 0.0) -> float:
        """Renew the bushes, and give the cost of all trips on the cheapest routes in them."""
        # With slack, a link of no cost must not hide a tie behind its tail.
        lengths = np.maximum(costs, slack)
        grown = in_threads(lambda batch: batch.sorted(lengths).grown(costs, slack), self.batches)
        self.batches = [batch for batch, _ in grown]
        return sum(cheapest for _, cheapest in grown)

    def _equalise(self, enough: float) -> None:
        """Shift flow within the bushes until their own excess cost is at most `enough`."""
        core, places = self.core()
        given = *core, *self.roads[:2], self.roads.through.size, self.delays.table, enough
        sweep = partial(equalise.sized(core.links.size * _SWEEPS), *given, _SWEEPS)
        excess = sweep()
        for _ in range(_EXTRAPOLATIONS):
            before = core.flows.copy()
            if excess <= enough or (excess := sweep()) <= enough:
                break
            excess = self._extrapolate(places, core.flows, core.flows - before, sweep, excess)
        self._put(places, core.flows)
        self.iterations += 1

    def _extrapolate(
        self,
        places: list[Positions],
        flows: Array,
        drift: Array,
        sweep: Callable[[], float],
        excess: float,
    ) -> float:
        """Carry `flows` on along the drift of the last sweeps, as far as the objective falls.

        Two pairs that share a jammed link can only trade places on it in tiny turns, and might
        need millions of sweeps to finish the trade. Gives the excess cost that is left.
        """
        start = best = flows.copy()
        least, totals = self.delays.objective(), self.delays.flows
        for length in 4.0 ** np.arange(1, 25):
            self._put(places, np.maximum(start + length * drift, 0))
            flows[:] = np.concatenate(
                [batch.entries.flows[at] for batch, at in zip(self.batches, places, strict=True)]
            )
            left, objective = sweep(), self.delays.objective()
            if objective > least * (1 + LEAST_GAP):
                break
            # Near the end a gain is lost in the objective's rounding, but not in the excess.
            if objective < least * (1 - LEAST_GAP) or left < excess:
                best, least, totals, excess = flows.copy(), objective, self.delays.flows, left
        flows[:] = best
        self.delays.carry(totals)
        return excess

    def _make_proportional(self, gap: float, target: float) -> None:
        """Spread the trips in proportion over all routes that the present `gap` leaves tied."""
        costs, trip_cost = self.delays.costs, self.delays.total_cost() / self.trips.amounts.sum()
        # The gap bounds the error in the objective, which is quadratic in that of the costs.
        slack = 0.3 * trip_cost * np.sqrt(max(gap, LEAST_GAP))
        if slack == 0:
            return
        self._grow(costs, slack)
        # A link need keep its flow only as closely as its cost depends on it.
        give = self.delays.room(0.01 * target * trip_cost)
        core, places = self.core()
        if core.links.size:
            tolerance = max(3 * target, 1e-8)
            flows = likeliest_flows(core, self.roads, costs * (5 / slack), give, tolerance)
            self._put(places, flows, _LEAST_SHARE)

    def _put(self, places: list[Positions], flows: Array, least_share: float = 0.0) -> None:
        """Load the trips in the proportions of new `flows` for the core."""
        parts = np.split(flows, np.cumsum([place.size for place in places])[:-1])
        for batch, place, part in zip(self.batches, places, parts, strict=True):
            batch.entries.flows[place] = part
        self._load(least_share)

    def _load(self, least_share: float = 0.0) -> None:
        parts = in_threads(lambda batch: batch.load(least_share), self.batches)
        self.delays.carry(sum(parts, np.zeros(self.roads.tails.size)))

    def _relative(self, cheapest: float) -> float:
        total = self.delays.total_cost()
        return max(float(total - cheapest) / total, 0.0) if total else 0.0

    def _search(self, costs: Array) -> Callable[[tuple[int, int]], Array]:
        """A function that gives the least cost from every node to each root of a span."""
        paths = ShortestPaths(self.network, costs)
        kernel.worthwhile(self.roots.size * costs.size)
        return lambda span: np.array([paths.distances(root) for root in self.roots[slice(*span)]])
