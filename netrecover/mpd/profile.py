"""The outer problem: the parameters at which the tilt is least."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from netrecover.divergence import Divergence
from netrecover.errors import ConvergenceError, InfeasibleError, NetrecoverError
from netrecover.inverse.linear import Cholesky
from netrecover.inverse.newton import Objective, Outcome, Point, minimize
from netrecover.inverse.operators import Array
from netrecover.labels import show
from netrecover.mpd.model import Model
from netrecover.mpd.tilt import Tilt, tilt
from netrecover.mpd.units import Units

_TOLERANCE = 1e-6  # in standard errors
_RUNAWAY = 1e3  # the moments have grown by about this factor


@dataclass(eq=False)
class Estimate:
    """A position with its tilt, and the derivatives there.

    Attributes
    ----------
    jacobian
        Of the tilt's constraints in the position, at fixed probabilities.
    slopes
        Of each unit's `multipliers @ moments` in the position.
    factor
        Of the inner problem's Hessian.
    """

    position: Array
    tilt: Tilt
    jacobian: Array
    slopes: Array
    factor: Cholesky

    @cached_property
    def information(self) -> Array:
        """The profile's Hessian without the terms that vanish with the multipliers."""
        return self.jacobian.T @ self.factor(self.jacobian)

    @cached_property
    def second_order(self) -> tuple[Array, Array]:
        """The multipliers' derivative in the position, and the Hessian if moments are linear."""
        weighted = self.slopes * self.tilt.rates
        cross = self.jacobian + self.tilt.operator.matrix @ weighted.T
        drift = -self.factor(cross)
        return drift, -cross.T @ drift - weighted @ self.slopes.T


@dataclass(frozen=True, eq=False)
class Profile(Objective):
    """The least divergence as a function of the position. It need not be convex.

    Attributes
    ----------
    free
        Orthonormal columns that span the directions in which the position may move.
    """

    model: Model
    units: Units
    divergence: Divergence
    free: Array

    def evaluate(
        self, position: Array, guess: Array | None = None, ceiling: float = np.inf
    ) -> Point:
        model, units = self.model, self.units
        matrix = np.empty((model.count + 1, len(units.prior)))
        if units.members is None and not units.adjustment:
            model.moments(position, out=matrix[:-1])
        else:
            matrix[:-1] = units.collect(model.moments(position))
        matrix[-1] = 1.0
        inner = tilt(matrix, units.prior, self.divergence, guess, ceiling, edge=not self.free.size)
        if inner is None:
            return Point(position, np.inf, np.zeros_like(position), np.inf)
        multipliers = inner.multipliers[:-1]
        jacobian, slopes = model.derivatives(
            position, units.spread(inner.probabilities), multipliers
        )
        estimate = Estimate(
            position,
            inner,
            np.vstack([jacobian, np.zeros_like(position)]),
            units.collect(slopes),
            Cholesky(inner.operator.gram(inner.rates)),
        )
        gradient = -multipliers @ jacobian
        along = gradient @ self.free
        error = 0.0
        if along.any():
            step = Cholesky(self.free.T @ estimate.information @ self.free)(along)
            error = float(np.sqrt(units.size * abs(along @ step)))
        return Point(position, inner.distance, gradient, error, 1.0, estimate)

    def hessian(self, estimate: Estimate) -> Array:
        weights = self.units.spread(estimate.tilt.probabilities)
        bend = self.model.curvature(estimate.position, weights, estimate.tilt.multipliers[:-1])
        return estimate.second_order[1] - bend

    def direction(self, point: Point) -> Array:
        values, vectors = np.linalg.eigh(self.free.T @ self.hessian(point.state) @ self.free)
        vectors = self.free @ vectors
        # Where the profile bends downwards, the step follows the slope and not the summit.
        values = np.maximum(abs(values), 1e-15 * abs(values).max())
        return -vectors @ (point.gradient @ vectors / values)

    def longest_step(self, point: Point, direction: Array) -> float:
        return min(1.0, _reach(point.position) / float(np.linalg.norm(direction)))

    def advance(self, point: Point, direction: Array, length: float) -> Point:
        step = length * direction
        guess = point.state.tilt.multipliers + point.state.second_order[0] @ step
        return self.evaluate(point.position + step, guess, point.value * (1 + 1e-9) + 1e-9)

    def search(self, starts: Iterable[Array], guess: Array | None = None) -> Estimate:
        """The lowest of the minima that the `starts` lead to."""
        found: list[Estimate] = []
        errors: list[NetrecoverError] = []
        for start in starts:
            try:
                found.append(self._descend(start, guess))
            except (ConvergenceError, InfeasibleError) as error:
                errors.append(error)
        if not found:
            raise errors[0]
        return min(found, key=lambda estimate: estimate.tilt.distance)

    def _descend(self, start: Array, guess: Array | None) -> Estimate:
        outcome = self._run(self._inside_hull(start, guess), start)
        if _has_run_off(outcome.point, start):
            # Far out the profile is the same in opposite directions, so a slope that falls
            # towards infinity goes on falling on the way back from the other side.
            away = outcome.point.position - start
            beyond = self.evaluate(start - away * 0.9 * _RUNAWAY * _reach(start) / _reach(away))
            if beyond.value < outcome.point.value:
                outcome = self._run(beyond, start)
        if _has_run_off(outcome.point, start):
            name = self.model.fastest(outcome.point.position - start)
            raise ConvergenceError(
                f"At {self.divergence} the estimate of {show(name)} runs off towards infinity, "
                "so the moments do not pin it down. With weak instruments, use "
                "weak_instrument_interval or combine_mpd."
            )
        advice = "The sample may be too small for the moments: try fewer, or adjusted=True."
        return outcome.require(f"The fit at {self.divergence}", advice).state

    def _run(self, point: Point, start: Array, tolerance: float = _TOLERANCE) -> Outcome:
        values: list[float] = []

        def hopeless(at: Point) -> bool:
            # Against the edge of the convex hull the steps shrink to nothing, each at great cost.
            values.append(at.value)
            promised = at.error**2 / self.units.size
            stuck = len(values) > 5 and values[-6] - at.value < 1e-3 * promised
            return stuck or _has_run_off(at, start)

        return minimize(self, point, tolerance, give_up=hopeless)

    def _inside_hull(self, start: Array, guess: Array | None) -> Point:
        """A point with a finite value, by way of adjusted profiles, which are always finite."""
        point = self.evaluate(start, guess)
        for adjustment in (1.0, 0.1, 0.01, 1e-3) if self.free.size else ():
            if point.state is not None:
                break
            eased = replace(self, units=self.units.adjusted(adjustment))
            if (first := eased.evaluate(point.position)).state is not None:
                point = self.evaluate(eased._run(first, start, 1e-4).point.position)
        if point.state is None:
            raise InfeasibleError(
                "No parameters were found at which probabilities on the "
                f"{self.units.kind} meet all moments. The moments conflict, or the sample is too "
                "small for so many. Use fewer, or adjusted=True."
            )
        return point


def _reach(position: Array) -> float:
    """About how much larger the moments are at `position` than at zero."""
    return float(np.sqrt(1 + position @ position))


def _has_run_off(point: Point, start: Array) -> bool:
    return _reach(point.position - start) > _RUNAWAY * _reach(start)
