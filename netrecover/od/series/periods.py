"""Periods: the times that share their routes.

On roads the routes are a model with errors of its own, and depend on the traffic. Times with like
counts form a period, whose typical counts get an ordinary estimate. That brings the routes and the
corrected matrix, from which each of its times then departs.
"""

from __future__ import annotations

from dataclasses import dataclass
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
from netrecover.od.series.loads import capped
from netrecover.od.series.projection import Noise, reading_sizes
from netrecover.od.series.schedule import Stage
from netrecover.routing.routing import Routing
from netrecover.routing.time_slices import by_lag, entry_times, link_times

ALIKE = 0.1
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

    @property
    def prior(self) -> Array | None:
        """The mean flows to start from, unless they are yet to be learned."""
        return self.problem.given_prior if self.typical is None else self.typical.trips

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
    def noise(self) -> Noise:
        """The counters' noise as the typical estimate found it, for want of more times."""
        if self.typical is None or (found := self.typical.calibration) is None:
            return Noise()
        usual = np.where(self.problem.measurements.counted & ~self.broken, self.usual, np.nan)[None]
        if not (read := usual[0] > 0).any():
            return Noise()
        variance = np.median((found.noise / reading_sizes(usual, usual)[0])[read])
        return Noise(variance / usual[0, read].mean(), variance / found.dispersion)

    @property
    def error(self) -> float:
        """About the divergence of the typical estimate from the truth."""
        if self.typical is None or self.typical.calibration is None:
            return 0.0
        trips = self.typical.trips
        return float(self.typical.calibration.dispersion * trips.sum() / (trips @ trips + 1e-300))

    def without_misfit(self, readings: Array) -> Array:
        """The readings without the typical estimate's misfit, at their own level.

        That misfit is the lasting error of the routes or the counters. Each time would fit it anew.
        """
        if self.typical is None:
            return readings
        typical = self.problem.measurements.count
        both = ~np.isnan(readings + typical) & ~self.broken
        level = np.sum(capped(readings), 1, where=both) / (both @ np.nan_to_num(typical) + 1e-300)
        misfit = np.where(both & (readings > 0), np.outer(level, typical - self.usual), 0.0)
        return np.maximum(readings - misfit, 0.1 * readings)


def typical_counts(readings: Array) -> Array:
    """Each measurement's median over some times, once these are brought to their mean level."""
    values = pd.DataFrame(readings)
    rough = values.median().fillna(0).to_numpy()
    level = np.nansum(capped(readings), axis=1) / (~np.isnan(readings) @ rough + 1e-300)
    if not rough.any():
        return values.mean().to_numpy()
    busy = level > 0
    return (values[busy].div(level[busy], axis=0).median() * level[busy].mean()).to_numpy()


def unlikeness(readings: Array, leaders: Array, congested: bool) -> Array:
    """How far each time's counts lie from each leader's, as a share of the busier ones.

    What chance would do to counts of their size is no difference. Without congestion, neither
    is their level.
    """
    readings, leaders = capped(readings), capped(leaders)
    busiest, apart = np.fmax.reduce(leaders, axis=0), []
    for leader in leaders:
        both = ~np.isnan(readings + leader)
        own, other = (np.where(both, values, 0.0) for values in (readings, leader))
        if not congested:
            other *= own.sum(axis=1, keepdims=True) / (other.sum(axis=1, keepdims=True) + 1e-300)
        gaps = np.maximum(abs(own - other) - np.sqrt(own + other), 0.0)
        size = np.where(both, np.fmax(own, busiest), 0.0).sum(axis=1)
        # Of the leaders that are alike, the nearest is the best.
        apart.append((gaps + 0.01 * abs(own - other)).sum(axis=1) / (size + 1e-300))
    return np.array(apart).T


def group_times(readings: Array, congested: bool) -> Positions:
    """A period for each time, by Gonzalez's farthest-point clustering from the busiest."""
    totals = np.nansum(capped(readings), axis=1)
    leaders = [int(totals.argmax())]
    while True:
        apart = unlikeness(readings, readings[leaders], congested)
        nearest = np.where(totals > 0, apart.min(axis=1), 0.0)
        if nearest.max() < ALIKE or len(leaders) == MAX_PERIODS:
            return np.unique(apart.argmin(axis=1), return_inverse=True)[1]
        leaders.append(int(nearest.argmax()))
