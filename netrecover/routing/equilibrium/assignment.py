"""Dial's Algorithm B: extend the bushes, then shift flow within them until costs are equal."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from netrecover.arrays import Array
from netrecover.errors import ConvergenceError
from netrecover.inverse.solver.newton import StallMonitor
from netrecover.parallel import in_threads
from netrecover.progress import report, step
from netrecover.routing.delay_curves import FLOW, TIME, Delays
from netrecover.routing.equilibrium.bush_update import Batch
from netrecover.routing.equilibrium.choices import Choices
from netrecover.routing.equilibrium.flow_shift import sweeper
from netrecover.routing.equilibrium.proportionality import likeliest_flows
from netrecover.routing.equilibrium.traffic import ALL, LEAST_GAP, Traffic, priced_links

_SWEEPS = 8
# Flows are extrapolated, this often at most, when a run of sweeps leaves this share of the excess.
_EXTRAPOLATIONS, _SLOW = 6, 0.6
# Sweeps end once the bushes' own excess cost is this share of the gap: new links then gain more.
_ENOUGH = 0.08
# Iterations in which the gap must fall by a tenth.
_PATIENCE = 200
# Sharing in proportion disturbs the flows a little, so the gap is first cut to this share.
_MARGIN = 0.2
_NEAR = 10.0  # times the target: from that gap on, every route is improved
_LEAST_SHARE = 1e-6
# With this many batches, two threads gain more than is lost by not merging their choices.
_WORTH_HALVING = 16
# Far from equilibrium, the destinations take turns in this many stages.
_STAGES, _ROUGH_ROUNDS, _ROUGH_SWEEPS = 8, 2, 3


class Assignment:
    """The trips of all classes on their way to equilibrium.

    Attributes
    ----------
    table
        The links, with their present flows and times.
    iterations
        How often flow has been shifted within the bushes.
    """

    table: Array

    def __init__(self, classes: list[Traffic], delays: Delays) -> None:
        self.classes, self.delays, self.iterations = classes, delays, 0
        self._done = 0.0
        count = min(_STAGES, max(len(traffic.batches) for traffic in classes))
        self._stages = [slice(first, None, count) for first in range(count)]
        self._link, self._fixed, self._priced = priced_links(classes)
        self._monitor = StallMonitor(_PATIENCE, 0.9)
        self._add_up()

    def solve(self, target: float, first_times: Array | None, proportional: bool) -> list[float]:
        """Reach a relative gap of `target` in every class, and give the gaps reached.

        Trips that have no route yet start on the shortest at `first_times`, or at free flow.
        """
        warm = self.table[:, FLOW].any()
        if any(batch.stranded for batch in self._batches()):
            self._route_stranded(first_times)
        if not any(self._total_costs()):
            return [0.0] * len(self.classes)
        if warm:
            self._equalise([target] * len(self.classes))
        else:
            self._rough_out(target)
        if not proportional:
            self._iterate(target, target)
            return self._gaps()
        gap = self._iterate(target, _MARGIN * target)
        self._done = 1.0
        with step("Sharing routes in proportion", self._done):
            self._make_proportional(gap, target)
        self._monitor = StallMonitor(_PATIENCE, 0.9)
        while max(gaps := self._gaps()) > target:
            self._equalise(gaps)
            self._iterate(target, target)
        return gaps

    def _route_stranded(self, times: Array | None) -> None:
        """Put the trips with no route on the shortest at these times, or else stage by stage."""
        for stage in self._stages if times is None else [ALL]:
            self._report("Finding routes")
            for traffic in self.classes:
                costs = traffic.arc_costs(self.table[:, TIME] if times is None else times)
                # A little is added so that arcs of no cost also lead to a nearer vertex.
                traffic.search(costs + 1e-12 * (costs[costs < np.inf].sum() or 1), 0.0, stage)
            choices = self._choices(stage)
            self._load(choices, stage)

    def _rough_out(self, target: float) -> None:
        """Improve some destinations at a time, so that each stage finds routes at fresh costs."""
        gap = 0.0
        for _ in range(_ROUGH_ROUNDS * (len(self._stages) > 1)):
            for stage in self._stages:
                self._report("Finding the equilibrium")
                gap = min(self._extend(target, 0.0, stage, gap))
                choices = self._choices(stage)
                sweeper(choices, (self._link, self._fixed), self.table, 0.0, _ROUGH_SWEEPS)()
                self._load(choices, stage)
            self.iterations += 1

    def _iterate(self, target: float, aim: float) -> float:
        """Improve the flows until the gap is at most `aim`, or `target` if progress is slow."""
        first, gaps = None, [0.0]
        while True:
            # The routes of a few trips can wait, unless they hold up the others.
            spared = 0.0 if self._monitor.idle or len(self._stages) == 1 else min(gaps)
            gap = max(gaps := self._extend(target, 0.0, ALL, spared))
            if self._monitor.stalled(gap):
                raise ConvergenceError(
                    f"The equilibrium did not converge: its relative gap stays at {gap:.1e} "
                    f"after {self.iterations:,} iterations. Ask for a larger gap, or check that "
                    "the capacities are in the units and for the period of the demand."
                )
            if gap <= (target if self._monitor.idle >= 5 else aim):
                return gap
            first = first or gap
            done = np.interp(-np.log(gap), -np.log([first, aim]), [0, 1])
            self._report(f"Finding the equilibrium (gap {gap:.0e})", float(done))
            self._equalise(gaps)

    def _extend(
        self, target: float, slack: float, stage: slice = ALL, spared: float = 0.0
    ) -> list[float]:
        times, spared = self.table[:, TIME], spared * (spared > _NEAR * target)
        return [own.extend(times, target, slack, stage, spared) for own in self.classes]

    def _gaps(self) -> list[float]:
        return [traffic.search(traffic.arc_costs(self.table[:, TIME])) for traffic in self.classes]

    def _equalise(self, gaps: list[float]) -> None:
        """Shift flow within the bushes until their excess cost is small beside these gaps."""
        choices, enough = self._choices(), _ENOUGH * float(np.dot(gaps, self._total_costs()))
        sweep = sweeper(choices, (self._link, self._fixed), self.table, enough, _SWEEPS)
        excess = sweep()
        for _ in range(_EXTRAPOLATIONS):
            if excess <= enough:
                break
            report()
            before, earlier = choices.flows.copy(), excess
            if (excess := sweep()) > max(enough, _SLOW * earlier):
                excess = self._extrapolate(choices, choices.flows - before, sweep, excess)
        self._load(choices)
        self.iterations += 1

    def _extrapolate(
        self, choices: Choices, drift: Array, sweep: Callable[[], float], excess: float
    ) -> float:
        """Carry the flows on along the drift of the last sweeps, as far as the objective falls.

        Two pairs that share a jammed link can only trade places on it in tiny turns, and might
        need millions of sweeps to finish the trade. Gives the excess cost that is left.
        """
        links, fixed, table = self._link[choices.links], self._fixed[choices.links], self.table
        flows = choices.flows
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
        total = sum(self._total_costs())
        trip_cost = total / sum(traffic.routed_trips for traffic in self.classes)
        # The gap bounds the error in the objective, which is quadratic in that of the costs.
        slack = 0.3 * trip_cost * np.sqrt(max(gap, LEAST_GAP))
        self._extend(target, slack)
        batches = min(len(traffic.batches) for traffic in self.classes)
        halves = [slice(batches // 2), slice(batches // 2, None)]
        stages = halves if batches >= _WORTH_HALVING else [ALL]
        found = zip(stages, in_threads(self._choices, stages), strict=True)
        if not (busy := [(stage, choices) for stage, choices in found if choices.flows.size]):
            return
        graphs = [choices for _, choices in busy]
        costs = self.table[self._link, TIME] + self._fixed
        # A link need keep its flow only as closely as its cost depends on it.
        give = self.delays.room(self.table[:, FLOW], 0.01 * target * trip_cost)[self._link]
        fitted = likeliest_flows(graphs, costs * (2 / slack), give, max(20 * target, 1e-8))

        def adopt(job: tuple[Choices, Array]) -> Array:
            choices, flows = job
            flows = choices.loaded(choices.shares(flows, _LEAST_SHARE))
            moved = np.bincount(self._link[choices.links], flows - choices.flows, len(self.table))
            choices.flows[:] = flows
            return moved.astype(float)

        moved = in_threads(adopt, zip(graphs, fitted, strict=True))
        self.table = self.delays.table(sum(moved, self.table[:, FLOW]))
        # The fit is not exact, so a few small shifts restore the gap.
        enough = _MARGIN * target * total / len(graphs)
        for choices in graphs:
            sweeper(choices, (self._link, self._fixed), self.table, enough, _SWEEPS)()
        for stage, choices in busy:
            self._load(choices, stage)

    def _batches(self, stage: slice = ALL) -> list[Batch]:
        return [batch for traffic in self.classes for batch in traffic.batches[stage]]

    def _choices(self, stage: slice = ALL) -> Choices:
        owners = zip(self.classes, self._priced, strict=True)
        priced = [links for traffic, links in owners for _ in traffic.batches[stage]]
        return Choices.of(self._batches(stage), priced)

    def _load(self, choices: Choices, stage: slice = ALL) -> None:
        """Load the trips again, in the proportions of the flows where they have a choice."""
        shares = choices.shares(choices.flows)

        def load(job: tuple[Batch, tuple]) -> None:
            batch, (places, entries) = job
            batch.flows[:] = 1.0
            batch.flows[places] = shares[entries]
            batch.load(batch.flows)

        in_threads(load, zip(self._batches(stage), choices.members, strict=True))
        self._add_up()

    def _add_up(self) -> None:
        flows = [own.network.searched.to_links @ own.arc_flows() for own in self.classes]
        self.table = self.delays.table(np.sum(flows, axis=0))

    def _total_costs(self) -> list[float]:
        return [own.total_cost(own.arc_costs(self.table[:, TIME])) for own in self.classes]

    def _report(self, doing: str, done: float = 0.0) -> None:
        self._done = max(self._done, done)
        report(doing, self._done, now=True)
