"""How an estimate fits each of the user's counts, and what is wrong with those that it cannot."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from netrecover.arrays import Array, Mask
from netrecover.inverse.operators import Operator
from netrecover.od.estimate import OdSolution
from netrecover.od.measurements.conflicts import in_conflict
from netrecover.od.measurements.measurements import Measurements
from netrecover.od.measurements.repeats import CountRows
from netrecover.od.yardstick import geh
from netrecover.routing.routing import Routing
from netrecover.summary import format_value

_COMPARISON_GAP = 1e-5
_MAX_LOAD = 2.0  # times the estimate's trips


@dataclass(frozen=True, eq=False)
class CountFit:
    """Arrays with a value for each of `rows`. `left_out` marks the broken measurements."""

    solved: OdSolution
    left_out: Mask

    @cached_property
    def _count_rows(self) -> CountRows:
        problem = self.solved.problem
        return problem.count_rows or CountRows.one_each(problem.measurements)

    @property
    def rows(self) -> Measurements:
        """The measurements as the user gave them, with a place's repeated readings apart."""
        return self._count_rows.rows

    def by_row(self, values: NDArray) -> NDArray:
        """The value of each row's measurement."""
        return values[self._count_rows.measurement_of]

    @property
    def costs_learned(self) -> bool:
        return self.solved.network is not self.solved.problem.routes.base.network

    @cached_property
    def operator(self) -> Operator:
        """From trips to the measurements, not the rows, on the solution's `routing`."""
        problem, routing = self.solved.problem, self.solved.routing
        if routing is self.solved.response.routing and not problem.routes.congested:
            return self.solved.response.operator
        return problem.measurements.operator(routing)

    @cached_property
    def flows(self) -> Array:
        return self.by_row(self.operator.forward(self.solved.trips))

    @cached_property
    def assigned(self) -> Array:
        """The flows on the routes that the estimated trips take."""
        return self._on(self.solved.assignment, self.solved.trips)

    @cached_property
    def routing_as_given(self) -> Routing:
        """The routes that the estimate takes in the user's own model, with no cost learned."""
        if not self.costs_learned:
            return self.solved.assignment
        return self._assigned_as_given(self.solved.trips)

    @cached_property
    def on_given_costs(self) -> Array:
        return self._on(self.routing_as_given, self.solved.trips)

    @cached_property
    def prior_routing(self) -> Routing:
        """The routes that the prior takes, on the costs as given."""
        prior = self.solved.problem.prior
        # One in other units would jam the network, and its equilibrium might never be found.
        return self._assigned_as_given(
            prior * min(_MAX_LOAD * self.solved.trips.sum() / prior.sum(), 1.0)
        )

    @cached_property
    def prior_flows(self) -> Array:
        return self._on(self.prior_routing, self.solved.problem.prior)

    @property
    def held_out(self) -> Array:
        learned = self.solved.calibration
        return np.full(len(self.rows), np.nan) if learned is None else self.by_row(learned.held_out)

    @property
    def sd(self) -> Array:
        """That of one reading: as stated, or else as learned, with the error of the routes."""
        learned = self.solved.calibration
        return self.rows.sd if learned is None else self._of_one_reading(learned.sd**2)

    @property
    def noise(self) -> Array:
        """The part of `sd` that is the counter's own."""
        learned = self.solved.calibration
        return self.rows.sd if learned is None else self._of_one_reading(learned.noise)

    def usual(self, sds: Array) -> float:
        """The median of these, relative to the sound counts."""
        sound = (self.rows.count > 0) & ~self.broken
        return float(np.nan_to_num(pd.Series(sds[sound] / self.rows.count[sound]).median()))

    @property
    def broken(self) -> Mask:
        return (self.by_row(self.left_out) | self._count_rows.wild) & ~self.unused

    @cached_property
    def unused(self) -> Mask:
        return self.by_row(self._unreached) & (self.rows.count > 0)

    @property
    def used(self) -> Mask:
        """The counts that shaped the estimate. A total is no count."""
        return self.rows.counted & (self.rows.kinds != "total") & ~self.broken & ~self.unused

    @cached_property
    def conflicting(self) -> Mask:
        problem, learned = self.solved.problem, self.solved.calibration
        stated = problem.measurements.sd
        counts = np.where(self.left_out | self._unreached, np.nan, problem.measurements.count)
        sds = stated, stated if learned is None else learned.sd
        found = in_conflict(self.operator, counts, *sds, self.solved.trips, problem.prior)
        return self.by_row(found) & ~self.broken

    def table(self) -> pd.DataFrame:
        """See `FlowEstimate.counts`."""
        rows, problem = self.rows, self.solved.problem
        flagged = [self.broken, self.unused, self.conflicting]
        columns = {"kind": rows.kinds}
        if len(problem.demand.classes):
            columns["class"] = rows.classes
        columns |= {
            "count": rows.count,
            "flow": self.flows,
            "geh": geh(self.flows / problem.period_hours, rows.count / problem.period_hours),
            "sd": self.sd,
            "held_out": self.held_out,
            "status": np.select(flagged, ["suspect", "unused", "conflict"], "ok"),
            "prior": self.prior_flows,
            "reason": self._reasons(),
        }
        if not np.isnan(rows.snap_distance).all():
            columns["snap_distance"] = rows.snap_distance
        return pd.DataFrame(columns, rows.labels)

    @cached_property
    def _unreached(self) -> Mask:
        return self.operator.forward((self.solved.problem.prior > 0).astype(float)) <= 0

    def _of_one_reading(self, variance_of_mean: Array) -> Array:
        merged = self.solved.problem.measurements
        variance = variance_of_mean + (merged.repeats - 1) * merged.repeat_variance
        return np.where(np.isnan(self.rows.sd), np.sqrt(self.by_row(variance)), self.rows.sd)

    def _assigned_as_given(self, trips: Array) -> Routing:
        return self.solved.problem.routes.assign(trips, rough=_COMPARISON_GAP)

    def _on(self, routing: Routing, trips: Array) -> Array:
        measurements = self.solved.problem.measurements
        operator = (
            self.operator if routing is self.solved.routing else measurements.operator(routing)
        )
        return self.by_row(operator.forward(trips))

    def _reasons(self) -> np.ndarray:
        rows, reasons = self.rows, np.full(len(self.rows), "", dtype=object)
        reasons[self.conflicting] = "at odds with other counts"
        implied = np.where(np.isnan(self.held_out), self.flows, self.held_out)
        means = self.by_row(self.solved.problem.measurements.count)
        for row in np.flatnonzero(self.broken):
            if self._count_rows.wild[row]:
                reasons[row] = _against(rows.count[row], means[row], "its other readings give")
            else:
                reasons[row] = _against(rows.count[row], implied[row], "the other counts imply")
        if self.unused.any():
            links = rows.links_touched()
            is_open = ~np.isinf(self.solved.problem.routes.base.link_costs)
            reasons[self.unused] = np.select(
                [~rows.on_roads, links @ is_open == 0],
                ["the prior has no such trips", "the network closes this road to such traffic"],
                "no route with trips passes here",
            )[self.unused]
        return reasons


def _against(count: float, expected: float, source: str) -> str:
    figure = format_value(float(f"{expected:.3g}"))
    if not count or not expected > 0:
        return f"reads {format_value(count)} where {source} {figure}"
    ratio = count / expected
    share = f"{format_value(float(f'{ratio:.2g}'))} times" if ratio > 1 else f"{ratio:.0%} of"
    return f"{'under 1% of' if ratio < 0.01 else share} the {figure} that {source}"
