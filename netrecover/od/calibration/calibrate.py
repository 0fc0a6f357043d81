"""Learning from the counts how the prior and the routes are wrong, and how far to trust the counts.

This is a nonlinear mixed model, fitted by penalised quasi-likelihood. Each round linearises the
counts in all random effects, finds the likeliest size of each by marginal likelihood, and takes a
damped Gauss-Newton step towards their posterior mode.
"""

from __future__ import annotations

import numpy as np

from netrecover import progress
from netrecover.od.calibration.error_model import ErrorModel, sample_sites
from netrecover.od.calibration.result import Calibration, LastRound
from netrecover.od.calibration.route_errors import GivenRoutes, LearnedRoutes
from netrecover.od.problem import OdProblem

_MAX_ROWS = 2000
_STABLE = 0.005
_LONGEST_STEP = 1.5


def calibrate(problem: OdProblem) -> Calibration | None:
    """Fit the error model; None if no count sees a pair that may change."""
    measurements, routes = problem.measurements, problem.routes
    learnable = routes.follows_costs and routes.base.method != "logit"
    variance = 1.0 if problem.rules.prior_variance is None else problem.rules.prior_variance
    free = ((problem.prior > 0) & (variance > 0)).astype(float)
    seen = problem.on_base_routes.operator.forward(free) > 0
    weighed = measurements.counted & (seen | (learnable & measurements.on_roads))
    if not (weighed.any() and free.any()):
        return None
    weighed[weighed] = sample_sites(measurements.sites[weighed], _MAX_ROWS)
    model = ErrorModel(problem, measurements.take(np.flatnonzero(weighed)))
    logs = model.first_logs()
    kind = LearnedRoutes if learnable and model.measurements.on_roads.any() else GivenRoutes
    roads = kind(problem, model, model.trips(logs))

    pace, last_move, mean, weight = 1.0, np.zeros(logs.shape[1]), logs, 0.0
    for done in range(roads.rounds):
        trips, response = model.trips(logs), None  # the next response needs the last one's room
        with progress.step("Learning from the counts", 1 - 0.75**done):
            response = roads.respond(trips, done)
            mode, posterior = model.update(response, logs)
        step = (mode - logs).sum(axis=0)
        if (trips * step) @ last_move < -0.5 * (trips * last_move) @ last_move:
            pace *= 0.7  # the step undoes the last one
        longest = _LONGEST_STEP / max(step.max(), -step.min() / 2, _LONGEST_STEP)
        # Each linearisation errs in its own way, and the less the sharper its routes are. Their
        # weighted mean is nearer the posterior mean than the last mode is.
        own = roads.precision(done)
        mean = mean + own / (weight := weight + own) * (logs + longest * (mode - logs) - mean)
        stable = done > 1 and abs(trips * step).sum() < _STABLE * trips.sum() and roads.stable
        if stable or roads.stalled or done + 1 == roads.rounds:
            break
        length = min(longest, pace)
        logs, last_move, pace = logs + length * (mode - logs), length * step, min(pace, roads.pace)
        roads.step(model.trips(logs), posterior, roads.pace)
    roads.step(model.trips(logs + longest * (mode - logs)), posterior, 1.0)
    assert response is not None
    last = LastRound(problem, model, roads, response, posterior, weighed)
    with progress.step("Learning from the counts", 1.0):
        return last.calibration(np.array([mean.sum(axis=0) - mode[1], mode[1]]))
