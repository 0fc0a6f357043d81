"""The outer problem of generalised empirical likelihood: minimise the profile divergence."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netrecover.arrays import Array
from netrecover.divergence import Divergence
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.inverse.solver.newton import Objective, Point
from netrecover.mpd.estimation.tilt import Tilt, tilt
from netrecover.mpd.model.base import MomentModel
from netrecover.mpd.model.sampling_units import SamplingUnits
from netrecover.mpd.model.variables import Variables


@dataclass(eq=False)
class ProfilePoint:
    """A position with its tilt, and the derivatives there.

    Attributes
    ----------
    jacobian
        Of the tilt's constraints in the position, at fixed probabilities.
    slopes
        Of each unit's `multipliers @ moments` in the position.
    gram
        The inner problem's Hessian.
    """

    position: Array
    tilt: Tilt
    jacobian: Array
    slopes: Variables
    gram: Array

    @cached_property
    def factor(self) -> Cholesky:
        return Cholesky(self.gram.copy())

    @cached_property
    def information(self) -> Array:
        """The profile's Hessian without the terms that vanish with the multipliers."""
        return self.jacobian.T @ self.factor(self.jacobian)

    @cached_property
    def second_order(self) -> tuple[Array, Array]:
        """The saddle function's cross derivatives, and its Hessian if the moments are linear."""
        slopes, rates = self.slopes, self.tilt.rates
        cross = self.jacobian + np.vstack(
            [self.tilt.moments.products(slopes, rates), slopes.sums(rates)]
        )
        return cross, slopes.gram(rates)

    @cached_property
    def drift(self) -> Array:
        """The multipliers' derivative in the position."""
        return -self.factor(self.second_order[0])


@dataclass(frozen=True, eq=False)
class Profile(Objective):
    """The least divergence as a function of the position. It need not be convex.

    Attributes
    ----------
    free
        Orthonormal columns that span the directions in which the position may move.
    guess
        The multipliers to try first at a position that no step has led to.
    """

    model: MomentModel
    units: SamplingUnits
    divergence: Divergence
    free: Array
    guess: Array | None = None

    @property
    def restricted(self) -> bool:
        return self.free.shape[1] < len(self.free)

    def evaluate(
        self, position: Array, guess: Array | None = None, ceiling: float = np.inf
    ) -> Point:
        model, units = self.model, self.units
        moments = units.aggregate(model.moments(position))
        guess = self.guess if guess is None else guess
        inner = tilt(moments, units.prior, self.divergence, guess, ceiling, edge=not self.free.size)
        if inner is None:
            return Point(position, np.inf, np.zeros_like(position), np.inf)
        multipliers = inner.multipliers[:-1]
        jacobian, slopes = model.derivatives(
            position, units.distribute(inner.probabilities), multipliers
        )
        estimate = ProfilePoint(
            position,
            inner,
            np.vstack([jacobian, np.zeros_like(position)]),
            units.aggregate(slopes),
            inner.operator.gram(inner.rates),
        )
        gradient = -multipliers @ jacobian
        along = gradient @ self.free
        error = 0.0
        if along.any():
            step = Cholesky(self.free.T @ estimate.information @ self.free)(along)
            error = float(np.sqrt(units.size * abs(along @ step)))
        return Point(position, inner.distance, gradient, error, 1.0, estimate)

    def position_block(self, estimate: ProfilePoint) -> Array:
        """The saddle function's Hessian in the position, at fixed multipliers."""
        weights = self.units.distribute(estimate.tilt.probabilities)
        bend = self.model.curvature(estimate.position, weights, estimate.tilt.multipliers[:-1])
        return estimate.second_order[1] + bend

    def hessian(self, estimate: ProfilePoint) -> Array:
        return -estimate.second_order[0].T @ estimate.drift - self.position_block(estimate)

    def direction(self, point: Point) -> Array:
        values, vectors = np.linalg.eigh(self.free.T @ self.hessian(point.state) @ self.free)
        vectors = self.free @ vectors
        # Absolute eigenvalues give a descent direction also where the profile is concave.
        values = np.maximum(abs(values), 1e-15 * abs(values).max())
        return -vectors @ (point.gradient @ vectors / values)

    def longest_step(self, point: Point, direction: Array) -> float:
        return min(1.0, moment_growth(point.position) / float(np.linalg.norm(direction)))

    def advance(self, point: Point, direction: Array, length: Array | float) -> Point:
        step = length * direction
        if step @ step < 1e-26:  # on the edge of the hull, rounding alone could lose the tilt
            return point
        guess = point.state.tilt.multipliers + point.state.drift @ step
        return self.evaluate(point.position + step, guess, point.value * (1 + 1e-9) + 1e-9)


def moment_growth(position: Array) -> float:
    """About how much larger the moments are at `position` than at zero."""
    return float(np.sqrt(1 + position @ position))
