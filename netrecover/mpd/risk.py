"""Estimates of quadratic risk, by a jackknife that needs no refit.

An estimate and its multipliers solve a sum of equations with a term per unit. Leaving a unit out
moves the solution by about one Newton step, and all those steps cost as much as one iteration.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from netrecover.errors import InputError
from netrecover.inverse.operators import Array
from netrecover.mpd.hypothesis import choose
from netrecover.mpd.inference import Sandwich
from netrecover.mpd.linear import LinearModel
from netrecover.mpd.model import Model
from netrecover.mpd.profile import Estimate, Profile


@dataclass(frozen=True, eq=False)
class Errors:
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


def jackknife(profile: Profile, estimate: Estimate) -> Errors:
    """The errors of a minimum divergence estimate."""
    model, units, tilt = profile.model, profile.units, estimate.tilt
    count, weights = model.count, units.spread(tilt.probabilities)
    levers = np.vstack([tilt.operator.matrix, estimate.slopes])
    terms = levers * tilt.probabilities
    terms[count] -= units.prior
    matrix = (levers * tilt.rates) @ levers.T
    inner, outer = slice(count + 1), slice(count + 1, None)
    matrix[inner, outer] += estimate.jacobian
    matrix[outer, inner] += estimate.jacobian.T
    matrix[outer, outer] += model.curvature(estimate.position, weights, tilt.multipliers[:-1])

    def own_part(steps: Array) -> Array:
        image = levers * (tilt.rates * np.einsum("ij,ij->j", levers, steps))
        rows = units.to_rows(steps)
        changes, slopes = model.row_derivatives(estimate.position, rows[outer], rows[:count])
        image[:count] += units.collect(changes) * tilt.probabilities
        image[outer] += units.collect(slopes) * tilt.probabilities
        return image

    return _leave_out(matrix, terms, own_part, outer, units.overlap)


def jackknife_2sls(model: LinearModel) -> Errors:
    """The errors of 2SLS, whose multipliers are the slopes of its residuals on the instruments."""
    units, z, x, count = model.units, model.z, model.x, model.count
    shares = units.shares / units.spread(units.shares).sum()
    explained = model.instruments.products(model.residuals, z) @ z
    terms = units.collect(np.vstack([z * (explained - model.residuals), x * explained])) * shares
    reach = model.instruments.products(x, z)
    matrix = np.block([[np.eye(count), reach.T], [reach, np.zeros((len(x), len(x)))]])

    def own_part(steps: Array) -> Array:
        rows = units.to_rows(steps)
        by_z, by_x = (z * rows[:count]).sum(axis=0), (x * rows[count:]).sum(axis=0)
        return units.collect(np.vstack([z * (by_z + by_x), x * by_z])) * shares

    return _leave_out(matrix, terms, own_part, slice(count, None), units.overlap)


def _leave_out(
    matrix: Array, terms: Array, own_part: Callable[[Array], Array], wanted: slice, overlap: int
) -> Errors:
    """Each unit's `inv(matrix - own part) @ term`, to second order in the unit's own part."""
    inverse = np.linalg.pinv(matrix, hermitian=True)
    shifts = inverse[wanted] @ (terms + own_part(inverse @ terms))
    centred = shifts - shifts.mean(axis=1, keepdims=True)
    return Errors(
        overlap * shifts.sum(axis=1), np.sqrt(overlap * (1 - 1 / terms.shape[1])) * centred
    )


def among_divergences(profile: Profile, estimate: Estimate) -> Errors:
    """The errors by which to choose among divergences alone.

    They agree to first order, so their jackknife variances differ mostly by noise. In a linear
    model the distance from bias-corrected 2SLS, which is steadier than any of them, tells more.
    """
    model, units, tilt = profile.model, profile.units, estimate.tilt
    if not isinstance(model, LinearModel):
        return jackknife(profile, estimate)
    weights = np.sqrt(units.overlap * tilt.probabilities * units.prior)
    shifts = Sandwich(estimate, units, profile.divergence).lever @ tilt.moments * weights
    centred = shifts - shifts.mean(axis=1, keepdims=True)
    return Errors(estimate.position + jackknife_2sls(model).bias, centred)


def loss_root(model: Model, loss: Any) -> Array:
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
    jacobian, _ = model.derivatives(origin, units.spread(units.shares), np.zeros(model.count))
    moments = units.collect(model.moments(origin)) * units.shares
    lever = model.basis[chosen] @ np.linalg.pinv(jacobian)
    errors = np.sqrt(units.overlap) * np.linalg.norm(lever @ moments, axis=1, keepdims=True)
    return model.basis[chosen] / np.where(errors > 0, errors, np.inf)
