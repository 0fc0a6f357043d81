"""Estimates of quadratic risk, by a jackknife that needs no refit.

An estimate and its multipliers solve a sum of equations with a term per unit. Leaving a unit out
moves the solution by about one Newton step, `inv(J - J_i) t_i`, where `t_i` is its term and `J_i`
its part of the Jacobian `J`. With `s_i = inv(J) t_i` that is close to `s_i + inv(J) J_i s_i`, which
costs about one iteration for all units together.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netrecover.arrays import Array
from netrecover.errors import InputError
from netrecover.inverse.operators import DenseOperator
from netrecover.mpd.estimation.profile import Profile, ProfilePoint
from netrecover.mpd.inference.covariance import Sandwich
from netrecover.mpd.inference.hypothesis import Names, choose
from netrecover.mpd.model.base import MomentModel
from netrecover.mpd.model.linear import LinearModel


@dataclass(frozen=True, eq=False)
class EstimationError:
    """An estimated position's bias, and `shifts` by unit whose products sum to its covariance."""

    bias: Array
    shifts: Array

    @property
    def covariance(self) -> Array:
        return self.shifts @ self.shifts.T

    def samples(self, root: Array) -> Array:
        """Stand-ins for the error, by unit. Their mean square is variance plus squared bias."""
        return root @ (np.sqrt(self.shifts.shape[1]) * self.shifts + self.bias[:, None])

    def losses(self, root: Array) -> Array:
        return (self.samples(root) ** 2).sum(axis=0)


def jackknife(profile: Profile, estimate: ProfilePoint) -> EstimationError:
    """The errors of a minimum divergence estimate, whose bias counts as zero.

    That bias is small, and one Newton step misjudges it, since the equations are not linear.
    """
    model, units, tilt = profile.model, profile.units, estimate.tilt
    count, weights = model.n_moments, units.distribute(tilt.probabilities)
    levers = np.vstack([tilt.operator.matrix, estimate.slopes])
    matrix = DenseOperator(levers).gram(tilt.rates)
    inner, outer = slice(count + 1), slice(count + 1, None)
    matrix[inner, outer] += estimate.jacobian
    matrix[outer, inner] += estimate.jacobian.T
    matrix[outer, outer] += model.curvature(estimate.position, weights, tilt.multipliers[:-1])

    inverse = np.linalg.pinv(matrix, hermitian=True)
    steps = inverse @ levers
    steps *= tilt.probabilities
    steps -= inverse[:, [count]] * units.prior
    rows = units.to_rows(steps)
    changes, slopes = model.row_derivatives(estimate.position, rows[outer], rows[:count])
    direct = inverse[outer, :count] @ units.aggregate(changes)
    direct += inverse[outer, outer] @ units.aggregate(slopes)
    tilted = inverse[outer] @ levers * (tilt.rates * np.einsum("ij,ij->j", levers, steps))
    errors = _from_shifts(steps[outer] + direct * tilt.probabilities + tilted, units.overlap)
    return EstimationError(np.zeros_like(errors.bias), errors.shifts)


def jackknife_2sls(model: LinearModel) -> EstimationError:
    """The errors of 2SLS, whose multipliers are the slopes of its residuals on the instruments."""
    units, z, x, count = model.units, model.z, model.x, model.n_moments
    shares = units.shares / units.distribute(units.shares).sum()
    explained = model.instruments.products(model.residuals, z) @ z
    reach = model.instruments.products(x, z)
    matrix = np.block([[np.eye(count), reach.T], [reach, np.zeros((len(x), len(x)))]])
    inverse = np.linalg.pinv(matrix, hermitian=True)

    def solved(part: Array, along_z: Array, along_x: Array) -> Array:
        terms = part[:, :count] @ (z * along_z)
        terms += part[:, count:] @ (x * along_x)
        return units.aggregate(terms) * shares

    steps = solved(inverse, explained - model.residuals, explained)
    rows = units.to_rows(steps)
    by_z, by_x = np.einsum("ij,ij->j", z, rows[:count]), np.einsum("ij,ij->j", x, rows[count:])
    return _from_shifts(steps[count:] + solved(inverse[count:], by_z + by_x, by_z), units.overlap)


def _from_shifts(shifts: Array, overlap: int) -> EstimationError:
    """The jackknife's formulas, given how far leaving out each unit moves the position."""
    centred = shifts - shifts.mean(axis=1, keepdims=True)
    centred *= np.sqrt(overlap * (1 - 1 / shifts.shape[1]))
    return EstimationError(overlap * shifts.sum(axis=1), centred)


def among_divergences(profile: Profile, estimate: ProfilePoint) -> EstimationError:
    """The errors by which to choose among divergences alone.

    They agree to first order, so their jackknife variances differ mostly by noise. In a linear
    model the distance from bias-corrected 2SLS, which is steadier than any of them, tells more.
    """
    model, units, tilt = profile.model, profile.units, estimate.tilt
    if not isinstance(model, LinearModel):
        return jackknife(profile, estimate)
    weights = np.sqrt(units.overlap * tilt.probabilities * units.prior)
    shifts = Sandwich(estimate, units, profile.divergence).influence @ tilt.moments * weights
    centred = shifts - shifts.mean(axis=1, keepdims=True)
    return EstimationError(estimate.position + jackknife_2sls(model).bias, centred)


def loss_root(model: MomentModel, loss: Names) -> Array:
    """The matrix that turns an error in the position into one whose squared length is the loss."""
    named = isinstance(loss, str) and loss in ("all", "prediction")
    if named and loss == "prediction":
        if not isinstance(model, LinearModel):
            raise InputError("A moment function predicts nothing, so name parameters as the loss.")
        return model.scale * np.eye(model.basis.shape[1])
    if not (chosen := list(range(len(model.names))) if named else choose(loss, model.names)):
        raise InputError("The loss must name at least one parameter.")
    # The first estimate's standard errors are the same for every candidate.
    units, origin = model.units, np.zeros(model.basis.shape[1])
    jacobian, _ = model.derivatives(
        origin, units.distribute(units.shares), np.zeros(model.n_moments)
    )
    moments = units.aggregate(model.moments(origin)) * units.shares
    lever = model.basis[chosen] @ np.linalg.pinv(jacobian)
    errors = np.sqrt(units.overlap) * np.linalg.norm(lever @ moments, axis=1, keepdims=True)
    return model.basis[chosen] / np.where(errors > 0, errors, np.inf)
