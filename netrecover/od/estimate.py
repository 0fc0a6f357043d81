"""The estimate on arrays: calibrate the error model, then fit in the divergence.

Under congestion the fit alternates with the assignment until the trips and their routes agree.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from netrecover.arrays import Array
from netrecover.divergence import ENTROPY, Divergence
from netrecover.errors import ConvergenceError, InfeasibleError
from netrecover.inverse.inference.held_out import predict_held_out
from netrecover.inverse.problem import Problem, Solution
from netrecover.inverse.solve import solve
from netrecover.od.calibration.calibrate import Calibration, calibrate
from netrecover.od.calibration.posterior import folds_of
from netrecover.od.measurements.measurements import check_total
from netrecover.od.problem import OdProblem
from netrecover.od.route_set_expansion import MixedRouting, expand_routes, loosened, solve_closely
from netrecover.routing.choice.equilibrium import equilibrate
from netrecover.routing.linearization import Linearization, on_fixed_routes
from netrecover.routing.network import Network
from netrecover.routing.routing import Routing

SETTLED = 0.01
_MAX_ROUNDS = 10
# For target="counts": the variance of a pair as large as the mean count, relative to its square.
_CELL_VARIANCE = 0.06
_PASSES = 3
_SAME = 5e-4


@dataclass(frozen=True, eq=False)
class OdSolution:
    """A solved `OdProblem`.

    Attributes
    ----------
    calibration
        The error model that the counts gave, or None if they are exact.
    posed, solution
        The last divergence fit, and its answer.
    response
        The measurements, on the routes on which that fit was posed.
    assignment
        The routes that the solution's trips take.
    change
        The share by which the readings on those routes differ from what the fit foresaw.
    """

    problem: OdProblem
    calibration: Calibration | None
    posed: Problem
    solution: Solution
    response: Linearization
    assignment: Routing
    change: float = 0.0

    @property
    def trips(self) -> Array:
        return self.solution.x

    @property
    def routing(self) -> Routing:
        """The routes of the estimated trips, or those on which exact counts were met."""
        measurements = self.problem.measurements
        pinned = (measurements.hard & measurements.on_roads).any()
        return self.response.routing if pinned else self.assignment

    @property
    def network(self) -> Network | None:
        """The network with the learned costs: the given one itself if none were learned."""
        learned = self.calibration
        return (learned and learned.network) or self.problem.routes.base.network


def estimate(problem: OdProblem, divergence: Divergence = ENTROPY) -> OdSolution:
    """The trips closest to the prior that fit the measurements as well as these deserve."""
    routes = problem.routes
    if not problem.exact:
        check_total(problem.measurements)
    if problem.exact or (learned := calibrate(problem)) is None:
        response = problem.on_base_routes
        if routes.congested:  # Exact counts feel the least error in the routes.
            sharp = routes.sharpened().assign(problem.prior)
            response = _linearized(problem, sharp, problem.prior)
        return _fit(problem, None, divergence, response, None)
    if problem.target == "counts":
        return _fit_to_counts(problem, learned, divergence)
    start = learned.weights * learned.dispersion
    return _fit(problem, learned, divergence, learned.response, start)


def _fit_to_counts(problem: OdProblem, learned: Calibration, divergence: Divergence) -> OdSolution:
    """On the costs as given, with no error of theirs allowed for, and from the prior's own shape.

    Calibration only says which counts are broken, how noisy the others are, and the prior's level.
    """
    rows, sound = problem.measurements, problem.measurements.counted & ~learned.broken
    counts, doubt = np.nan_to_num(rows.count), problem.rules.prior_variance
    doubt = np.ones(problem.prior.size) if doubt is None else doubt
    mean, noise = counts[sound].mean() or 1.0, learned.noise[sound].mean()
    response = _linearized(problem, problem.routes.assign(learned.prior), learned.prior)
    learned = replace(
        learned,
        prior=problem.prior * np.exp(learned.level * (doubt > 0)),
        prior_variance=_CELL_VARIANCE * mean * doubt,
        detours=np.zeros(len(rows)),
        corrections={"level": abs(learned.level)},
        influence=None,
        traffic=None,
        network=None,
    )
    # Where the routes keep the fit from the counts, pressing harder only distorts the matrix. So
    # the misfit that remains counts as noise, except on counts whose own noise is stated.
    unmet = noise
    for _ in range(_PASSES):
        slack = np.isnan(rows.sd) * (unmet * (3 + counts / mean) / 4 - learned.noise)
        learned = replace(learned, slack=slack)
        solved = _fit(problem, learned, divergence, response, None)
        misses = (rows.operator(solved.routing).forward(solved.trips) - counts)[sound]
        response, unmet = solved.response, max(np.mean(misses**2), noise)
    folds, scored = folds_of(rows.sites), sound & ~np.isnan(learned.held_out)
    parts = [np.flatnonzero(scored & (folds == fold)) for fold in np.unique(folds[scored])]
    held_out = predict_held_out(solved.posed, parts, solved.solution) + response.offset
    held_out = np.where(scored, np.maximum(held_out, 0), learned.held_out)
    return replace(solved, calibration=replace(learned, held_out=held_out))


def refit(solved: OdSolution, divergence: Divergence) -> OdSolution:
    """The same problem and calibration under another divergence."""
    return _fit(solved.problem, solved.calibration, divergence, solved.response, solved.solution)


def _pose(
    problem: OdProblem, learned: Calibration | None, divergence: Divergence, response: Linearization
) -> Problem:
    """The divergence fit, for measurements that respond in this way."""
    measurements, rules = problem.measurements, problem.rules
    posed = Problem(
        response.operator,
        measurements.count - response.offset,
        problem.prior,
        divergence,
        prior_variance=rules.prior_variance,
        floor=rules.floor,
        ceiling=rules.ceiling,
    )
    if (measurements.lower > 0).any() or np.isfinite(measurements.upper).any():
        lower, upper = np.fmax(measurements.lower, -np.inf), np.fmin(measurements.upper, np.inf)
        posed = posed.replace(lower=lower, upper=upper)
    if learned is None:  # Unless they are exact, no count then sees a pair that may change.
        return posed.replace(
            target=np.where(problem.exact | (measurements.sd == 0), posed.target, np.nan)
        )
    relative = learned.prior_variance / learned.dispersion
    return posed.replace(
        target=np.where(learned.broken, np.nan, posed.target) - learned.detours,
        prior=learned.prior,
        variance=np.where(
            measurements.sd == 0, 0.0, (learned.noise + learned.slack) / learned.dispersion
        ),
        prior_variance=None if np.allclose(relative, 1) else relative,
    )


def _fit(
    problem: OdProblem,
    learned: Calibration | None,
    divergence: Divergence,
    response: Linearization,
    start: Solution | Array | None,
) -> OdSolution:
    """Fit, starting from this response; then re-assign and refit, by successive averages."""
    if isinstance(response.routing, MixedRouting):
        return _fit_on_more_routes(problem, learned, divergence, response)
    routes, measurements = problem.routes, problem.measurements
    pinned, solved = measurements.hard[measurements.on_roads].any(), None
    for rounds in range(1, _MAX_ROUNDS + 1):
        posed = _pose(problem, learned, divergence, response)
        try:
            start = solve(posed, start, measurements.labels)
        except (InfeasibleError, ConvergenceError):
            if solved is not None:
                break  # the new routes cannot meet the exact counts, which the last ones did
            if not (routes.congested and pinned):
                raise
            return _fit_on_more_routes(problem, learned, divergence, response)
        solved = _reassigned(OdSolution(problem, learned, posed, start, response, response.routing))
        if learned is not None and learned.traffic is not None:
            return solved
        if solved.change < (SETTLED / 10 if pinned else SETTLED / 3):
            break
        assert response.trips is not None
        trips = response.trips + (solved.trips - response.trips) / rounds**0.5
        response = _linearized(problem, routes.assign(trips, solved.assignment), trips)
    assert solved is not None
    return solved


def _fit_on_more_routes(
    problem: OdProblem, learned: Calibration | None, divergence: Divergence, response: Linearization
) -> OdSolution:
    measurements, posed = problem.measurements, _pose(problem, learned, divergence, response)
    try:
        if not isinstance(routing := response.routing, MixedRouting):  # in a refit it is already
            routing = expand_routes(posed, measurements, routing)
            response = on_fixed_routes(measurements, routing)
            posed = _pose(problem, learned, divergence, response)
        solution = solve_closely(posed, measurements.labels)
    except InfeasibleError as error:
        message = f"{error} This is on routes near the equilibrium, which may not be the real ones."
        raise InfeasibleError(message, error.rows, error.shortfall, error.certificate) from None
    # The last digits of the counts may conflict, which would stop the fits that score this one.
    posed = loosened(posed)
    return _reassigned(OdSolution(problem, learned, posed, solution, response, routing.parts[0]))


def _reassigned(solved: OdSolution) -> OdSolution:
    """With the routes that its own trips take, found from those that it has."""
    routes, measurements = solved.problem.routes, solved.problem.measurements
    if solved.calibration is not None and (traffic := solved.calibration.traffic) is not None:
        if (
            routes.congested
            and abs(solved.trips - traffic.trips).sum() > _SAME * solved.trips.sum()
        ):
            traffic = equilibrate(traffic.choice, solved.trips, traffic.volumes, _SAME)
        return replace(solved, assignment=traffic.routing)
    if not routes.congested:
        return solved
    assignment = routes.assign(solved.trips, solved.assignment)
    foreseen, on_roads = solved.solution.fitted + solved.response.offset, measurements.on_roads
    moved = abs(measurements.operator(assignment).forward(solved.trips) - foreseen)[on_roads]
    change = float(moved.sum() / (abs(foreseen[on_roads]).sum() or 1.0))
    return replace(solved, assignment=assignment, change=change)


def _linearized(problem: OdProblem, routing: Routing, trips: Array) -> Linearization:
    """The response near `trips`. What must be met is met on the routes as they are."""
    measurements = problem.measurements
    return problem.routes.linearize(measurements, routing, trips, rigid=measurements.hard)
