"""A model from a user's moment function, centred on a first estimate by GMM."""

from __future__ import annotations

import numpy as np

from netrecover.arrays import Array
from netrecover.errors import ConvergenceError, InputError
from netrecover.inverse.solver.newton import Objective, Point, minimize
from netrecover.labels import listing, show
from netrecover.mpd.model.base import MomentModel
from netrecover.mpd.model.function import MomentFunction
from netrecover.mpd.model.sampling_units import SamplingUnits
from netrecover.mpd.model.variables import DenseVariables, Variables
from netrecover.mpd.model.whitening import coordinates, independent, whitener


class Gmm(Objective):
    """Half the squared length of the mean moment after `transform`, by Gauss-Newton steps.

    Unlike a divergence it is finite wherever the moments are, so any start will do.
    """

    def __init__(self, function: MomentFunction, shares: Array, transform: Array) -> None:
        self.function, self.shares, self.transform = function, shares, transform
        self.latest = function.start

    def evaluate(self, position: Array) -> Point:
        self.latest = position
        moments = self.transform @ self.function(position)
        mean, size = moments @ self.shares, np.sqrt((moments**2 @ self.shares).mean())
        if not np.isfinite(size):
            return Point(position, np.inf, np.zeros_like(position), np.inf)
        slopes = [slope @ self.shares for slope in self.function.slopes(position)]
        jacobian = self.transform @ np.transpose(slopes)
        scales = np.linalg.norm(jacobian, axis=0) + 1e-300
        step = -np.linalg.lstsq(jacobian / scales, mean, rcond=1e-9)[0] / scales
        error = np.linalg.norm(jacobian @ step) / size if size else 0.0
        return Point(position, mean @ mean / 2, mean @ jacobian, error, state=step)

    def direction(self, point: Point) -> Array:
        return point.state

    def advance(self, point: Point, direction: Array, length: Array | float) -> Point:
        position = point.position + length * direction
        mean = self.transform @ (self.function(position) @ self.shares)
        if not mean @ mean / 2 <= point.value * (1 + 1e-12):  # rejected: spare its derivatives
            return Point(position, mean @ mean / 2, np.zeros_like(position), np.inf)
        return self.evaluate(position)


class FunctionModel(MomentModel):
    """Position zero is the two-step estimate by the generalised method of moments."""

    def __init__(self, function: MomentFunction, units: SamplingUnits) -> None:
        self.function, self.units, self.notes = function, units, list(function.notes)
        self.names, self.labels, self.kept = function.names, function.labels, function.kept
        self.origin = self._first_step()
        columns = coordinates(DenseVariables(function(self.origin)), units.row_shares)
        kept = independent(columns)
        if redundant := [name for j, name in enumerate(function.moment_names) if j not in kept]:
            self.notes.append(f"Left out, since the other moments imply it: {listing(redundant)}.")
        self.n_moments, self.transform = len(kept), whitener(columns, kept)
        if self.n_moments < len(self.names):
            raise InputError(
                f"The model is not identified: it has {len(self.names)} parameters, but only "
                f"{self.n_moments} independent moments."
            )
        self.basis, self.confined = self._identified_basis(), np.empty((len(self.names), 0))
        self.check_enough_units()
        if self.names.size:
            second = Gmm(function, units.row_shares, self.transform)
            tolerance = 1e-3 if self.overid_df else 1e-11
            self.origin = minimize(second, self.origin, tolerance, 20).point.position

    def _first_step(self) -> Array:
        """GMM with each moment weighted by its size. Sizes at a far start mislead, so twice."""
        function, shares, params = self.function, self.units.row_shares, self.function.start
        first = self._sizes(params)
        for _ in range(2 if params.size else 0):
            sizes = self._sizes(params)
            gmm = Gmm(function, shares, np.diag(1 / np.where(sizes > 0, sizes, 1.0)))
            try:
                outcome = minimize(gmm, params, 1e-3, 200)
            except InputError:
                # Moments that have faded to rounding noise look as if they jumped.
                self._check_not_faded(gmm.latest, first)
                raise
            params = outcome.point.position
            self._check_not_faded(params, 0 * first if outcome.converged else first)
        return params

    def _check_not_faded(self, params: Array, first: Array) -> None:
        if (self._sizes(params) <= 1e-9 * first).all():
            reached = (f"{show(n)} = {p:.4g}" for n, p in zip(self.names, params, strict=True))
            raise ConvergenceError(
                f"The moments fade to zero in every row on the way to {listing(reached)}. "
                "The estimate runs off towards infinity, or the data have no noise."
            )

    def _sizes(self, params: Array) -> Array:
        return np.sqrt(self.function(params) ** 2 @ self.units.row_shares)

    def _identified_basis(self) -> Array:
        """Steps in the parameters whose effects on the rows' moments are orthonormal."""
        shares, size = self.units.row_shares, len(self.names)
        if not size:
            return np.empty((0, 0))
        means, scales = np.empty((self.n_moments, size)), np.empty(size)
        for j, slope in enumerate(self.function.slopes(self.origin)):
            white = self.transform @ slope
            means[:, j], scales[j] = white @ shares, np.sqrt((white**2 @ shares).mean())
        if not scales.all():
            raise InputError(
                f"The model is not identified: near the start the moments do not change with "
                f"{listing(self.names[scales == 0])}. Leave it out, or start elsewhere."
            )
        _, strengths, directions = np.linalg.svd(means / scales)
        if strengths[-1] < 1e-8:
            tangled = listing(self.names[abs(directions[-1]) > 0.05])
            raise InputError(
                f"The model is not identified: the mean moments do not determine {tangled}."
            )
        return np.diag(1 / scales)

    def moments(self, position: Array) -> Variables:
        with np.errstate(all="ignore"):
            return DenseVariables(self.transform @ self.function(self.params(position)))

    def derivatives(
        self, position: Array, weights: Array, multipliers: Array
    ) -> tuple[Array, Variables]:
        means = np.empty((self.transform.shape[1], len(position)))
        slopes = np.empty((len(position), len(weights)))
        for j, slope in enumerate(self.function.slopes(self.params(position))):
            means[:, j], slopes[j] = slope @ weights, multipliers @ self.transform @ slope
        return self.transform @ means @ self.basis, DenseVariables(self.basis.T @ slopes)

    def row_jacobians(self, position: Array) -> Array:
        """Rows by moments by the position."""
        jacobians = np.empty((len(self.units.row_shares), self.n_moments, len(position)))
        for j, slope in enumerate(self.function.slopes(self.params(position))):
            jacobians[:, :, j] = slope.T @ self.transform.T * self.basis[j, j]
        return jacobians

    def curvature(self, position: Array, weights: Array, multipliers: Array) -> Array:
        mix, steps = multipliers @ self.transform, 1e-3 * np.eye(len(position))

        def value(step: Array | float) -> float:
            return float(mix @ self.function(self.params(position + step)) @ weights)

        centre = value(0.0)
        bends = [value(step) + value(-step) - 2 * centre for step in steps]
        hessian = np.diag(bends)
        for i, j in zip(*np.triu_indices(len(position), 1), strict=True):
            both = value(steps[i] + steps[j]) + value(-steps[i] - steps[j]) - 2 * centre
            hessian[i, j] = hessian[j, i] = (both - bends[i] - bends[j]) / 2
        return np.nan_to_num(hessian / 1e-6, nan=0.0, posinf=0.0, neginf=0.0)
