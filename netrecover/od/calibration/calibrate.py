"""Learning from the counts how far to trust them, and how the prior is wrong.

The trips are the prior times `exp(patterns + cell errors)`, and a count is what they put on the
road, plus route error and noise. Each round linearises that at the latest trips, finds the broken
counts and the likeliest size of every error, and steps towards the posterior mode.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netrecover.arrays import Array, Mask
from netrecover.od.calibration.error_model import ErrorModel
from netrecover.od.calibration.posterior import LinearPosterior
from netrecover.od.calibration.random_effects import RandomEffects
from netrecover.od.problem import OdProblem
from netrecover.parallel import Progress
from netrecover.routing.linearization import Linearization

_STABLE = 0.007
_GAP_PER_MOVE = 2e-3  # an equilibrium need not be sharper than the trips are settled
_ROUGHEST = 1e-4
_MAX_ROUNDS = 25
_LONGEST_STEP = 1.5
_COUNTS_FOR_HALF = 10  # of the correction that the patterns suggest


@dataclass(frozen=True, eq=False)
class Calibration:
    """What the counts taught, in the terms of the last, divergence fit.

    Attributes
    ----------
    prior
        The prior as the patterns correct it.
    prior_variance
        The variance of each pair's own error, per unit of that prior.
    noise, sd
        The variance of each measurement's own error, and its deviation with route error too.
    detours
        The traffic that wrong routes are thought to put on each measurement.
    broken
        The counts that are left out.
    weights
        The inverse covariance times the residuals: the multipliers to start from.
    held_out
        Each measurement's flow when a fifth of the sites, its own among them, are left out.
    left_out
        Each count's `residual`, `z` and `leverage` when it alone is left out.
    deviations
        The learned size of each source of error, as a relative standard deviation.
    corrections
        How much each pattern changed a usual trip's pair, in logs.
    rounds
        How often the model was linearised.
    """

    prior: Array
    prior_variance: Array
    noise: Array
    sd: Array
    detours: Array
    broken: Mask
    weights: Array
    held_out: Array
    left_out: dict[str, Array]
    patterns: RandomEffects
    deviations: dict[str, float]
    corrections: dict[str, float]
    rounds: int

    @property
    def dispersion(self) -> float:
        """The `prior_variance` of a usual trip's pair."""
        weights = self.prior * (self.prior_variance > 0)
        return float(np.average(self.prior_variance, weights=weights)) if weights.any() else 1.0


def calibrate(
    problem: OdProblem, response: Linearization, progress: Progress | None = None
) -> tuple[Calibration, Linearization]:
    """Correct the prior, given the response on the problem's own routes.

    Also returns the response near the corrected trips.
    """
    measurements, prior = problem.measurements, problem.prior
    errors = ErrorModel(problem, response.operator)
    # The log errors of the patterns, and of the cells.
    logs = np.array([errors.first_logs(response.operator), np.zeros(prior.size)])
    trips = prior * np.exp(logs[0])
    if problem.routes.congested:
        response = problem.routes.linearize(
            measurements, problem.routes.assign(_rounded(trips), rough=_ROUGHEST), trips
        )
    pace, last_move = 1.0, np.zeros(prior.size)
    for rounds in range(1, _MAX_ROUNDS + 1):
        if progress:
            progress("Learning from the counts", 1 - 0.8 ** (rounds - 1))
        mode, posterior = errors.update(response, logs)
        step = (mode - logs).sum(axis=0)
        # A step that undoes the last one shows that the routes or the weights swing.
        if (trips * step) @ last_move < -0.3 * (trips * last_move) @ last_move:
            pace /= 2
        length = min(pace, _LONGEST_STEP / max(step.max(), -step.min() / 2, _LONGEST_STEP))
        logs, last_move, earlier = logs + length * (mode - logs), length * step, trips
        trips = prior * np.exp(np.maximum(logs.sum(axis=0), -60))
        moved = abs(trips - earlier).sum() / trips.sum()
        if moved < _STABLE and length == pace and rounds > 1:
            break
        if problem.routes.congested:
            gap = min(float(_rounded(moved)) * _GAP_PER_MOVE, _ROUGHEST)
            routing = problem.routes.assign(_rounded(trips), response.routing, rough=gap)
            foreseen = response.operator.forward(trips) + response.offset
            response = problem.routes.linearize(measurements, routing, trips)
            errors.note_surprise(response.readings(trips) - foreseen)
    return _to_calibration(errors, posterior, prior * np.exp(logs[0]), rounds), response


def _rounded(values: Array) -> Array:
    """To four digits, since a rough equilibrium magnifies what the rows' order does to the rest."""
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.round(fraction * 2**14), exponent - 14)


def _to_calibration(
    errors: ErrorModel, posterior: LinearPosterior, corrected: Array, rounds: int
) -> Calibration:
    patterns, shares = errors.patterns, corrected / corrected.sum()
    logs = {name: patterns.features @ each for name, each in posterior.coefficients.items()}
    trust = 1.0
    if logs and errors.problem.given_prior is not None:
        # The sizes of the errors are taken as known, which few counts do not warrant. So part
        # of the correction is held back, and the last fit follows the counts more closely.
        trust = 1 - _COUNTS_FOR_HALF / (_COUNTS_FOR_HALF + posterior.used.sum())
        shaping = logs.keys() - {"level", "holes"}
        doubted = (1 - trust) * np.sum([logs[name] for name in sorted(shaping)], axis=0)
        free = patterns.column("level") > 0
        tempered = (corrected * np.exp(-doubted))[free]
        corrected[free] = tempered * (corrected[free].sum() / tempered.sum())
        logs |= {name: trust * logs[name] for name in shaping}
    corrections = {name: float(np.sqrt(shares @ each**2)) for name, each in logs.items()}
    return Calibration(
        prior=corrected,
        prior_variance=errors.prior_variance(corrected),
        noise=posterior.noise * trust**4,
        sd=np.sqrt(posterior.noise + posterior.route_variance) * (errors.measurements.sd != 0),
        detours=posterior.detours,
        broken=posterior.broken,
        weights=posterior.weights,
        held_out=posterior.held_out(errors.measurements.sites),
        left_out=posterior.left_out(),
        patterns=patterns,
        deviations={name: variance**0.5 for name, variance in errors.variances.items()},
        corrections=corrections,
        rounds=rounds,
    )
