"""Periods: the times that share their routes.

On roads the routes are a model with errors of its own, and depend on the traffic. Times with like
counts form a period, whose typical counts get an ordinary estimate. That brings the routes and the
corrected matrix, from which each of its times then departs.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Mask, Positions
from netrecover.inverse.linalg.batched import BatchOperator
from netrecover.inverse.operators import as_operator
from netrecover.od.estimate import OdSolution, estimate
from netrecover.od.problem import OdProblem
from netrecover.od.series.gravity import PairLayout
from netrecover.od.series.loads import Loads, capped
from netrecover.od.series.projection import Trust
from netrecover.od.series.schedule import Stage
from netrecover.routing.routing import Routing
from netrecover.routing.time_slices import by_lag, entry_times, link_times

ALIKE = 0.15
"""Times whose counts differ by less than this share of the busiest counts share a period."""
MAX_PERIODS = 8


@dataclass(frozen=True, eq=False)
class Period:
    """Some times of one stage. All is computed on first use.

    Attributes
    ----------
    problem
        On the stage's routes. If `calibrated`, its counts are the period's typical ones.
    prior_variance
        Each pair's, if they differ.
    sharing
        Whether times may help each other's solve, as in `BatchOperator`.
    """

    stage: Stage
    problem: OdProblem
    calibrated: bool
    slice_length: float
    prior_variance: Array | None
    sharing: bool

    @cached_property
    def typical(self) -> OdSolution | None:
        """The estimate from the typical counts."""
        return estimate(self.problem) if self.calibrated else None

    @property
    def routing(self) -> Routing:
        return self.problem.routes.base if self.typical is None else self.typical.routing

    @cached_property
    def operator(self) -> BatchOperator:
        return BatchOperator(self.problem.measurements.operator(self.routing), self.sharing)

    @cached_property
    def weighted_operator(self) -> BatchOperator:
        """The operator of `flows / prior_variance`, in which all variances are alike."""
        if self.prior_variance is None:
            return self.operator
        matrix = self.operator.tosparse() @ sp.diags_array(self.prior_variance)
        return BatchOperator(as_operator(matrix), self.sharing)

    @property
    def layout(self) -> PairLayout:
        return PairLayout(self.operator, *self.problem.demand.ends, self.stage.routed)

    @cached_property
    def lagged_links(self) -> list[sp.csr_array]:
        """The routing's shares, split by the slices from a trip's departure until it is there."""
        return by_lag(self.routing.matrix, self._entry_times, self.slice_length)

    @cached_property
    def _entry_times(self) -> sp.csr_array:
        return entry_times(self.routing).tocsr()

    @cached_property
    def lagged(self) -> list[sp.csr_array]:
        """The operator, split by the slices from a trip's departure until it is counted."""
        routing, measurements = self.routing, self.problem.measurements
        on_links, length = self.lagged_links, self.slice_length
        arrivals = routing.route_sums(link_times(routing))
        first = measurements.link_rows.shape[0]
        at_end = measurements.zone_totals[first:] >= len(routing.zones)
        ends = measurements.pair_rows.sign().multiply(at_end[:, None]).multiply(arrivals)
        of_pairs = by_lag(measurements.pair_rows, ends, length)
        of_turns = []
        if measurements.turns[0].size:
            turns = routing.turn_rows(*measurements.turns)
            of_turns = by_lag(turns, self._entry_times[measurements.turns[1]], length)
        parts = []
        for lag in range(max(len(on_links), len(of_pairs), len(of_turns))):
            links, rest = (
                sp.csr_array((rows, len(routing.pairs))) for rows in (first, at_end.size)
            )
            links = sum((measurements.link_rows @ part for part in on_links[lag : lag + 1]), links)
            rest = sum((measurements.turn_sums @ part for part in of_turns[lag : lag + 1]), rest)
            parts.append(sp.vstack([links, sum(of_pairs[lag : lag + 1], rest)], format="csr"))
        return parts

    @cached_property
    def usual(self) -> Array:
        """The loads of the typical estimate."""
        assert self.typical is not None
        return self.operator.forward(self.typical.trips)

    @property
    def broken(self) -> Mask:
        """The counters whose typical counts were found broken."""
        if self.typical is None or self.typical.calibration is None:
            return np.zeros(len(self.problem.measurements), dtype=bool)
        return self.typical.calibration.broken

    @cached_property
    def sd(self) -> Array:
        """Each typical count's error, that of the routes included."""
        assert self.typical is not None
        assert self.typical.calibration is not None
        counted, sd = self.problem.measurements.counted, self.typical.calibration.sd
        share = np.median(sd[counted] / np.maximum(self.usual[counted], 1e-300))
        return np.where(counted, sd, min(share, 1.0) * self.usual + 1e-6 * self.usual.max())

    def trusted(self, loads: Loads) -> tuple[Loads, Trust]:
        """The loads without the typical estimate's misfit, and the trust that it has in them.

        That misfit is the routes' or the counters' lasting error. Each time would fit it anew.
        """
        assert self.typical is not None
        assert self.typical.calibration is not None
        typical = self.problem.measurements.count
        both = ~np.isnan(loads.count + typical) & ~self.broken
        level = np.sum(loads.count, 1, where=both) / (both @ np.nan_to_num(typical) + 1e-300)
        level = np.where(level > 0, level, 1.0)[:, None]
        stated = np.full(loads.count.shape, np.nan) if loads.sd is None else loads.sd
        misfit = np.where(both & np.isnan(stated), level * (typical - self.usual), 0.0)
        count = np.where(loads.count == 0, 0.0, np.maximum(loads.count - misfit, 0.0))
        dispersion = level * self.typical.calibration.dispersion
        variance = np.where(np.isnan(stated), level * self.sd, stated) ** 2 / dispersion
        quiet = np.nansum(loads.count, axis=1) == 0
        return replace(loads, count=count), Trust(variance, dispersion[:, 0], quiet)


def typical_counts(readings: Array) -> Array:
    """Each measurement's median over some times, once these are brought to their mean level."""
    values = pd.DataFrame(readings)
    rough = values.median().fillna(0).to_numpy()
    level = np.nansum(capped(readings), axis=1) / (~np.isnan(readings) @ rough + 1e-300)
    if not rough.any():
        return values.mean().to_numpy()
    busy = level > 0
    return (values[busy].div(level[busy], axis=0).median() * level[busy].mean()).to_numpy()


def unlikeness(readings: Array, leaders: Array) -> Array:
    """How far each time's counts lie from each leader's, as a share of the busier ones."""
    readings, leaders = capped(readings), capped(leaders)
    busiest = np.fmax.reduce(leaders, axis=0)
    apart = []
    for leader in leaders:
        gaps = abs(readings - leader)
        size = np.where(np.isnan(gaps), 0.0, np.fmax(readings, busiest)).sum(axis=1)
        apart.append(np.nansum(gaps, axis=1) / (size + 1e-300))
    return np.array(apart).T


def group_times(readings: Array) -> Positions:
    """A period for each time, by Gonzalez's farthest-point clustering from the busiest."""
    totals = np.nansum(capped(readings), axis=1)
    leaders = [int(totals.argmax())]
    while True:
        apart = unlikeness(readings, readings[leaders])
        nearest = np.where(totals > 0, apart.min(axis=1), 0.0)
        if nearest.max() < ALIKE or len(leaders) == MAX_PERIODS:
            return np.unique(apart.argmin(axis=1), return_inverse=True)[1]
        leaders.append(int(nearest.argmax()))
