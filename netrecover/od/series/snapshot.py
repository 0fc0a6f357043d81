"""One time of a series as an ordinary estimate."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from netrecover.arrays import Array, Mask, Positions
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.inverse.problem import Problem, Solution
from netrecover.inverse.result import Recovery
from netrecover.inverse.selection import Score
from netrecover.inverse.solve import solve
from netrecover.inverse.solver.batch import member
from netrecover.od.result import FlowEstimate
from netrecover.od.series.fitting import SeriesFit
from netrecover.od.series.periods import Period
from netrecover.od.series.posing import Record
from netrecover.od.series.projection import pose
from netrecover.routing.route_model import RouteModel

_RIDGE = 1e-10
_MAX_PAIRED_ROWS = 3_000
# The weights, in the intervals, of how far the loads moved the prior and of its error beyond that.
# They make 90% intervals cover about that share of the largest flows of measured series.
_SHOWN_ERROR, _HIDDEN_ERROR = 0.4, 0.2


@dataclass(frozen=True, eq=False, repr=False)
class TimeEstimate(FlowEstimate):
    """A `FlowEstimate` that knows what its series found: broken readings, and the prior's error."""

    _left_out: Mask | None = None
    _prior_error: float = 0.0

    def score(self) -> Score:
        recovery = self.recovery
        solution = solve(recovery.problem, recovery.solution.multipliers)
        return replace(recovery, solution=solution, together=_partners(recovery.problem)).score()

    @property
    def _broken(self) -> Mask:
        return super()._broken if self._left_out is None else self._left_out

    @cached_property
    def _with_random_effects(self) -> Recovery:
        """The fit, with a variance that grows faster than the flow, as that of traffic does."""
        recovery, flows = self._on_routes, self._trips
        if recovery.dispersion is None or not flows.any():
            return recovery
        problem, usual = recovery.problem, np.average(flows, weights=flows)
        growth = np.sqrt(flows / usual)
        hidden = _HIDDEN_ERROR * self._prior_error * usual / recovery.dispersion
        variance = problem.weighted(_SHOWN_ERROR * (2 + growth)) + hidden * growth
        return replace(recovery, problem=problem.replace(prior_variance=variance))


def estimate_at(fit: SeriesFit, row: int, record: Record, period: Period) -> TimeEstimate:
    """The estimate at a row of a fit. `record` holds that time alone."""
    piece, one = fit.pieces[fit.owner[row]], slice(row, row + 1)
    (flows,), prior = fit.flows(one), fit.priors(one)
    loads, trust, multipliers = piece.at(row)
    fitted = period.operator.forward(flows)
    # If trips take time, the counts become those that this slice's trips would give at once.
    shift: Array | float = 0.0 if multipliers is not None else fitted - fit.fitted[row]
    loads = replace(loads, count=np.maximum(loads.count + shift, 0.0))
    centre = prior if multipliers is not None else flows[None]
    posed = member(pose(period.operator, loads, centre, fit.divergence, trust), 0)
    # A guess at a missing reading shapes the estimate, but is no evidence for its bounds.
    known = np.where(np.isnan(loads.readings[0]), 0.0, 0.0 if multipliers is None else multipliers)
    measurements = period.problem.measurements
    structural = int(measurements.kinds[-1] == "total")
    recovery = Recovery(
        posed.replace(prior_variance=period.prior_variance),
        Solution(flows, known, fitted, flows == 0, 0),
        measurements.labels[: len(measurements) - structural],
        period.routing.pairs,
        dispersion=None if trust is None else float(trust.dispersion[0]),
        structural=structural,
        together=measurements.sites,
        estimated=True,
    )
    nothing = np.full(len(measurements), np.nan)
    values: dict[str, Any] = {
        name: nothing if part is None else part[0] for name, part in vars(record.loads).items()
    }
    values["count"] = np.maximum(values["count"] + shift, 0.0)
    problem = replace(
        period.problem,
        routes=RouteModel(period.routing),
        measurements=replace(measurements, **values),
        given_prior=prior[0],
    )
    estimate = TimeEstimate._from_recovery(problem, recovery)
    return replace(estimate, _left_out=record.faults[0] > 0, _prior_error=piece.error)


def _partners(problem: Problem) -> Positions | None:
    """A number per row, shared by two rows that the rest imply singly but not together.

    Where every link and total is read, each reading is implied, and leaving it out alone tests
    nothing. A zone's two totals are such partners, and so are a link's two directions.
    """
    rows, columns = problem.operator.shape
    if rows > _MAX_PAIRED_ROWS:
        return None
    read = ~np.isnan(problem.target)
    factor = Cholesky(problem.operator.gram(np.ones(columns)) * np.outer(read, read), _RIDGE)
    # But for the ridge's factor, this projects onto the relations that hold among the rows.
    relations = factor.inverse() / np.outer(factor.scale, factor.scale)
    size = np.sqrt(relations.diagonal())
    alike = abs(relations) > (1 - 1e-5) * np.outer(size, size)
    groups, waiting = np.arange(rows), read & (size**2 > 1e-4 / _RIDGE)
    for row in range(rows):
        single, waiting[row] = waiting[row], False
        if single and (others := np.flatnonzero(alike[row] & waiting)).size:
            groups[others[-1]], waiting[others[-1]] = row, False
    return groups
