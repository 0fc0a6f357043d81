"""Estimates of quadratic risk, by which divergences are chosen and combined."""

from __future__ import annotations

import numpy as np

from netrecover.arrays import Array
from netrecover.errors import InputError
from netrecover.mpd.inference.baselines import two_stage_estimate
from netrecover.mpd.inference.hypothesis import Names, choose
from netrecover.mpd.inference.jackknife import (
    Jackknife,
    jackknife,
    jackknife_2sls,
    jackknife_covariance,
)
from netrecover.mpd.inference.sandwich import Sandwich
from netrecover.mpd.model.base import MomentModel
from netrecover.mpd.model.linear import LinearModel
from netrecover.mpd.model.regression import RegressionModel

_CHI2_95 = 3.8415
_FEW_MOMENTS = 10  # set by simulation


def divergence_errors(sandwich: Sandwich) -> Array:
    """Stand-ins for the position's error, by unit, to choose among divergences alone.

    Their mean square is variance plus squared bias. The divergences agree to first order, so their
    jackknife variances differ mostly by noise. In a linear model the distance from bias-corrected
    2SLS, which is steadier than any of them, tells more.
    """
    profile, units, estimate = sandwich.profile, sandwich.units, sandwich.estimate
    model = profile.model
    bias = np.zeros_like(estimate.position)
    if isinstance(model, LinearModel):
        weights = np.sqrt(estimate.tilt.probabilities * units.prior)
        shifts = estimate.tilt.moments.times(weights).combine(sandwich.influence)
        bias = estimate.position + units.overlap * jackknife_2sls(model).shifts[0].sum(axis=1)
    else:
        shifts = jackknife(profile, estimate).shifts[0]
    centred = shifts - shifts.mean(axis=1, keepdims=True)
    return np.sqrt(units.overlap * shifts.shape[1]) * centred + bias[:, None]


def risks_with_2sls(
    model: LinearModel, positions: list[Array], jackknives: list[Jackknife], root: Array
) -> Array:
    """The candidates' matrix of risks. 2SLS comes last, after the divergences at `positions`."""
    risks = np.zeros((len(jackknives),) * 2)
    for row in root:
        shifts = zip(*([row @ part for part in each.shifts] for each in jackknives), strict=True)
        risks += jackknife_covariance(model.units, [np.array(part) for part in shifts]).matrix()
    risks[-1, -1] += np.square(root @ _bias_of_2sls(model, positions, jackknives[-1])).sum()
    return risks


def _bias_of_2sls(model: LinearModel, positions: list[Array], left_out: Jackknife) -> Array:
    """Columns whose products sum to the expected square of the bias.

    The jackknife measures endogeneity on the residuals of 2SLS, from which the bias has removed
    part of it. So its square grows with Hausman's statistic, past the 5% point. With many
    instruments a large bias can still go unseen, so each moment past the first few also adds the
    mean square of Nagar's bias, for a correlation of the errors that is uniform from -1 to 1.
    """
    bias = model.units.overlap * left_out.shifts[0].sum(axis=1)
    if not (positions and model.overid_df and model.first_stage_slopes.size):
        return bias[:, None]
    mixes, correlations, _ = np.linalg.svd(model.first_stage_slopes, full_matrices=False)
    directions = np.hstack([np.zeros((len(mixes), len(bias) - len(mixes))), mixes.T])
    # The share of the first stage's fit that is noise. LIML's variance exceeds that of 2SLS by
    # its odds, as in Bekker's many-instrument theory.
    noise = np.clip(model.overid_df / model.instruments.rows * (correlations**-2 - 1), 0, 0.9)
    variances = jackknife_covariance(model.units, left_out.shifts).mapped(directions).variances()
    gaps = directions @ np.mean(positions, axis=0)
    hausman = gaps**2 / (variances * noise / (1 - noise) + 1e-30)
    growth = np.sqrt(np.maximum(hausman / _CHI2_95, 1))
    measured = bias + ((growth - 1) * (directions @ bias)) @ directions
    unseen = max(model.overid_df - _FEW_MOMENTS, 0) * noise * variances / 3
    return np.column_stack([measured, directions.T * np.sqrt(unseen)])


def simplex_minimum(risks: Array) -> Array:
    """The non-negative `a` that sums to 1 and minimises `a' risks a`. Ties split evenly."""
    from scipy.optimize import nnls

    scales = np.sqrt(np.where(risks.diagonal() > 0, risks.diagonal(), 1.0))
    root = np.linalg.cholesky(risks / np.outer(scales, scales) + 1e-10 * np.eye(len(risks))).T
    # With the sum as one more residual, the least-squares solution is a multiple of the answer.
    matrix = np.vstack([root, scales.min() / scales])
    weights = nnls(matrix, np.append(np.zeros(len(risks)), 1.0))[0] / scales
    return weights / weights.sum()


def loss_root(model: MomentModel, loss: Names) -> Array:
    """The matrix that turns an error in the position into one whose squared length is the loss."""
    named = isinstance(loss, str) and loss in ("all", "prediction")
    if named and loss == "prediction":
        if not isinstance(model, RegressionModel):
            raise InputError("A moment function predicts nothing, so name parameters as the loss.")
        return model.scale * np.eye(model.basis.shape[1])
    if not (chosen := list(range(len(model.names))) if named else choose(loss, model.names)):
        raise InputError("The loss must name at least one parameter.")
    # The first estimate's standard errors are the same for every candidate.
    covariance = two_stage_estimate(model).covariance.mapped(model.basis[chosen])
    errors = np.sqrt(covariance.variances())[:, None]
    return model.basis[chosen] / np.where(errors > 0, errors, np.inf)
