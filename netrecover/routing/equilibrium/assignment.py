"""Dial's Algorithm B: extend the bushes, then shift flow within them until costs are equal."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from netrecover.arrays import Array, Positions
from netrecover.compiled import kernel
from netrecover.errors import ConvergenceError
from netrecover.inverse.linalg.gram import unsigned
from netrecover.inverse.solver.newton import StallMonitor
from netrecover.parallel import Progress, in_threads
from netrecover.routing.bushes.routing import Bushes
from netrecover.routing.bushes.shortest_paths import SEARCHES_PER_BUSH, ShortestPaths, in_batches
from netrecover.routing.delay_curves import FLOW, TIME, Delays
from netrecover.routing.equilibrium.bush_update import Batch, Trips
from netrecover.routing.equilibrium.choices import Choices
from netrecover.routing.equilibrium.flow_shift import equalise
from netrecover.routing.equilibrium.proportionality import likeliest_flows
from netrecover.routing.network import Network

LEAST_GAP = 1e-14
"""Below this a gap is lost in rounding."""

_SWEEPS = 8
_EXTRAPOLATIONS = 6
# Sweeps end once the bushes' own excess cost is this share of the gap: new links then gain more.
_ENOUGH = 0.05
# Iterations in which the gap must fall by a tenth.
_PATIENCE = 200
# Sharing in proportion disturbs the flows a little, so the gap is first cut to this share.
_MARGIN = 0.2
_LEAST_SHARE = 1e-6


@dataclass(eq=False)
class Traffic:
    """One class's bushes, with their flows in passenger car units."""

    network: Network
    batches: list[Batch]

    @classmethod
    def of(cls, network: Network, nodes: Positions, trips: Trips, start: list[tuple]) -> Traffic:
        """The `trips` to these nodes, loaded on the arcs and shares of each one's `start`."""

        def batch(span: Positions) -> Batch:
            first = trips.starts[span[0] : span[-1] + 2]
            listed = slice(first[0], first[-1])
            own = Trips(
                first - first[0], trips.origins[listed], network.pcu * trips.amounts[listed]
            )
            starts, arcs, shares = Bushes.joined(start[span[0] : span[-1] + 1])
            made = Batch(network.searched, nodes[span], own, starts, unsigned(arcs))
            made.load(shares)
            return made

        kernel.worthwhile(nodes.size * network.tail.size)
        return cls(network, in_threads(batch, in_batches(np.arange(nodes.size), network.searched)))

    @property
    def arc_flows(self) -> Array:
        return sum(
            (batch.totals for batch in self.batches), np.zeros(self.network.searched.link.size)
        )

    @property
    def link_flows(self) -> Array:
        return self.network.searched.to_links @ self.arc_flows

    def arc_costs(self, times: Array) -> Array:
        return self.network.searched.arc_costs(times + self.network.fixed_cost)

    def total_cost(self, costs: Array) -> float:
        flows = self.arc_flows
        return float(flows[flows > 0] @ costs[flows > 0])

    def search(self, costs: Array, slack: float | None = None) -> float:
        """The relative gap at these arc costs. Given a `slack`, the bushes are extended too."""
        searches = SEARCHES_PER_BUSH * sum(batch.nodes.size for batch in self.batches)
        paths = ShortestPaths(self.network.searched, costs, searches)

        def least_cost(batch: Batch) -> float:
            distances = paths.table(batch.nodes)
            if slack is not None:
                batch.extend(distances, costs, slack)
            return batch.least_cost(distances)

        total, least = self.total_cost(costs), sum(in_threads(least_cost, self.batches))
        return max(total - least, 0.0) / total if total else 0.0


class Assignment:
    """The trips of all classes on their way to equilibrium.

    A *priced link* is a link with one fixed cost: its weighted length and toll, and the penalty of
    the turn on to it. Classes and turns that pay the same for a link share one.

    Attributes
    ----------
    table
        The links, with their present flows and times.
    iterations
        How often flow has been shifted within the bushes.
    """

    def __init__(self, classes: list[Traffic], delays: Delays, progress: Progress | None) -> None:
        self.classes, self.delays, self.iterations = classes, delays, 0
        self._progress, self._stage, self._done = progress, "Finding the equilibrium", 0.0
        self._batches = [batch for traffic in classes for batch in traffic.batches]
        links = [traffic.network.searched.link for traffic in classes]
        fixed = [traffic.arc_costs(np.zeros(traffic.network.tail.size)) for traffic in classes]
        prices, codes = np.unique(np.concatenate(fixed), return_inverse=True)
        keys, priced = np.unique(
            np.concatenate(links).astype(np.int64) * prices.size + codes, return_inverse=True
        )
        self._link, self._fixed = (
            (keys // prices.size).astype(np.uint32),
            prices[keys % prices.size],
        )
        by_class = np.split(priced.astype(np.uint32), np.cumsum(list(map(len, links)))[:-1])
        self._priced = [
            own for own, traffic in zip(by_class, classes, strict=True) for _ in traffic.batches
        ]
        self._trips = sum(batch.trips.amounts.sum() for batch in self._batches)
        self._add_up()

    def solve(self, target: float, first_times: Array | None, proportional: bool) -> list[float]:
        """Reach a relative gap of `target` in every class, and give the gaps reached.

        Trips that have no route yet start on the shortest at `first_times`, or at free flow.
        """
        warm = self.table[:, FLOW].any()
        if any(batch.stranded for batch in self._batches):
            self._route_stranded(self.table[:, TIME] if first_times is None else first_times)
        if not self._total_cost():
            return [0.0] * len(self.classes)
        if warm:
            self._equalise(_ENOUGH * target)
        if proportional:
            gap = self._iterate(target, _MARGIN * target)
            self._report("Sharing routes in proportion", 1.0)
            self._make_proportional(gap, target)
        else:
            self._iterate(target, target)
        while max(gaps := self._gaps()) > target:
            self._equalise(_ENOUGH * max(gaps))
            self._iterate(target, target)
        return gaps

    def _route_stranded(self, times: Array) -> None:
        self._report("Finding routes", 0.0)
        for traffic in self.classes:
            costs = traffic.arc_costs(times)
            # A little is added so that arcs of no cost also lead to a nearer vertex.
            traffic.search(costs + 1e-12 * (costs[costs < np.inf].sum() or 1), 0.0)
        choices = Choices.of(self._batches, self._priced)
        self._load(choices, choices.shares(choices.flows))

    def _iterate(self, target: float, aim: float) -> float:
        """Improve the flows until the gap is at most `aim`, or `target` if progress is slow."""
        monitor, first = StallMonitor(_PATIENCE, 0.9), None
        while True:
            gap = self._extend(target, 0.0)
            if monitor.stalled(gap) or self.iterations > 50 * _PATIENCE:
                raise ConvergenceError(
                    f"The equilibrium did not converge: its relative gap stays at {gap:.1e} "
                    f"after {self.iterations:,} iterations. Ask for a larger gap, or check that "
                    "the capacities are in the units and for the period of the demand."
                )
            if gap <= (target if monitor.idle >= 5 else aim):
                return gap
            first = first or gap
            done = np.interp(-np.log(gap), -np.log([first, aim]), [0, 1])
            self._report(f"Finding the equilibrium (gap {gap:.0e})", float(done))
            self._equalise(_ENOUGH * gap)

    def _extend(self, target: float, slack: float) -> float:
        """Add the shortest routes to the bushes, and give the worst class's gap."""
        # Arcs of no cost get a little, so that following the shortest exits leads round no cycle.
        least = max(1e-3 * target, LEAST_GAP) * self._total_cost() / self._trips
        costs = (np.maximum(own.arc_costs(self.table[:, TIME]), least) for own in self.classes)
        return max(own.search(cost, slack) for own, cost in zip(self.classes, costs, strict=True))

    def _gaps(self) -> list[float]:
        return [traffic.search(traffic.arc_costs(self.table[:, TIME])) for traffic in self.classes]

    def _equalise(self, enough: float) -> None:
        """Shift flow within the bushes until their own relative gap is at most `enough`."""
        choices, enough = Choices.of(self._batches, self._priced), enough * self._total_cost()
        flows, links = choices.flows.copy(), choices.links
        graph = choices.first, choices.heads, self._link[links], self._fixed[links]
        sweep = partial(
            equalise.sized(flows.size * _SWEEPS), graph, flows, self.table, enough, _SWEEPS
        )
        excess = sweep()
        for _ in range(_EXTRAPOLATIONS):
            self._report()
            before = flows.copy()
            if excess <= enough or (excess := sweep()) <= enough:
                break
            excess = self._extrapolate(choices, flows, flows - before, sweep, excess)
        self._load(choices, choices.shares(flows))
        self.iterations += 1

    def _extrapolate(
        self,
        choices: Choices,
        flows: Array,
        drift: Array,
        sweep: Callable[[], float],
        excess: float,
    ) -> float:
        """Carry `flows` on along the drift of the last sweeps, as far as the objective falls.

        Two pairs that share a jammed link can only trade places on it in tiny turns, and might
        need millions of sweeps to finish the trade. Gives the excess cost that is left.
        """
        links, fixed, table = self._link[choices.links], self._fixed[choices.links], self.table
        start, best, totals = flows.copy(), (flows.copy(), table.copy()), table[:, FLOW].copy()
        least = self.delays.integral(totals) + fixed @ flows
        for length in 4.0 ** np.arange(1, 25):
            flows[:] = choices.loaded(choices.shares(np.maximum(start + length * drift, 0)))
            table[:] = self.delays.table(totals + np.bincount(links, flows - start, totals.size))
            left = sweep()
            objective = self.delays.integral(table[:, FLOW]) + fixed @ flows
            if objective > least * (1 + LEAST_GAP):
                break
            # Near the end a gain is lost in the objective's rounding, but not in the excess.
            if objective < least * (1 - LEAST_GAP) or left < excess:
                best, least, excess = (flows.copy(), table.copy()), objective, left
        flows[:], table[:] = best
        return excess

    def _make_proportional(self, gap: float, target: float) -> None:
        """Spread the trips in proportion over all routes that the present `gap` leaves tied."""
        trip_cost = self._total_cost() / self._trips
        # The gap bounds the error in the objective, which is quadratic in that of the costs.
        slack = 0.3 * trip_cost * np.sqrt(max(gap, LEAST_GAP))
        self._extend(target, slack)
        choices = Choices.of(self._batches, self._priced)
        if choices.flows.size:
            costs = self.table[self._link, TIME] + self._fixed
            # A link need keep its flow only as closely as its cost depends on it.
            give = self.delays.room(self.table[:, FLOW], 0.01 * target * trip_cost)[self._link]
            flows = likeliest_flows(choices, costs * (5 / slack), give, max(3 * target, 1e-8))
            self._load(choices, choices.shares(flows, _LEAST_SHARE))

    def _load(self, choices: Choices, shares: Array) -> None:
        """Load the trips again, with new shares where they have a choice."""

        def load(job: tuple[Batch, tuple]) -> None:
            batch, (places, entries) = job
            batch.flows[:] = 1.0
            batch.flows[places] = shares[entries]
            batch.load(batch.flows)

        in_threads(load, zip(self._batches, choices.members, strict=True))
        self._add_up()

    def _add_up(self) -> None:
        self.table = self.delays.table(np.sum([own.link_flows for own in self.classes], axis=0))

    def _total_cost(self) -> float:
        return sum(own.total_cost(own.arc_costs(self.table[:, TIME])) for own in self.classes)

    def _report(self, stage: str = "", done: float = 0.0) -> None:
        """Tell of progress. Without arguments, say the same again, to show that work goes on."""
        self._stage, self._done = stage or self._stage, max(self._done, done)
        if self._progress:
            self._progress(self._stage, self._done)
