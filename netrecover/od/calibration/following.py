"""Following the counts closely, where there is no prior to protect and the routes are rough."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from netrecover.divergence import ENTROPY
from netrecover.inverse.problem import Problem
from netrecover.inverse.solve import solve
from netrecover.od.calibration.calibrate import Calibration
from netrecover.od.calibration.posterior import folds_of
from netrecover.od.problem import OdProblem
from netrecover.routing.linearization import Linearization

_ROUGH_ROUTES = 0.1
_BEYOND_ROUTES = 6  # rough routes can miss a sound count by a smaller factor
# A count's variance against the prior's variance of a mean count: just enough to let them conflict.
_SLACK = 0.02


def follow_if_rough(
    problem: OdProblem, learned: Calibration, response: Linearization
) -> Calibration:
    """A close fit in place of the calibrated one, given rough routes and no prior.

    Calibration keeps route error out of the matrix. But a matrix made from counts alone is
    judged by the traffic that it gives, and then it does better to absorb that error.
    """
    measurements = problem.measurements
    rough = learned.deviations.get("routes", 0.0) > _ROUGH_ROUTES
    if problem.given_prior is not None or not rough or (measurements.sd > 0).any():
        return learned
    counts, folds = measurements.count, folds_of(measurements.sites)
    low, high = np.fmin(counts, learned.held_out), np.fmax(counts, learned.held_out)
    broken = learned.broken & (high > _BEYOND_ROUTES * low)
    rows = measurements.counted & ~broken & ~np.isnan(learned.held_out)
    slack = np.full(counts.size, _SLACK * counts[rows].mean())
    held_out = np.full(counts.size, np.nan)
    for fold in np.unique(folds):
        target = np.where(rows & (folds != fold), counts - response.offset, np.nan)
        fitted = solve(Problem(response.operator, target, problem.prior, ENTROPY, slack)).fitted
        held_out[folds == fold] = np.maximum(fitted + response.offset, 0)[folds == fold]
    dispersion = np.mean((held_out - counts)[rows] ** 2) / counts[rows].mean()
    doubt = (
        np.ones(problem.prior.size)
        if problem.rules.prior_variance is None
        else problem.rules.prior_variance
    )
    return replace(
        learned,
        # The patterns have absorbed some route error, so half of their correction is kept.
        prior=np.sqrt(problem.prior) * np.sqrt(learned.prior),
        broken=broken,
        prior_variance=dispersion * doubt,
        noise=dispersion * slack,
        detours=np.zeros(counts.size),
        weights=np.zeros(counts.size),
        held_out=held_out,
        left_out={},
    )
