"""The usual objective: the dual of a divergence under exact and noisy rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from netrecover.arrays import Array
from netrecover.inverse.problem import Problem
from netrecover.inverse.solver.newton import Objective, Point
from netrecover.inverse.solver.newton_system import LinearSolver, NewtonSolver

_TO_BOUNDARY = 0.95
_DAMPING = 1e-5


@dataclass(slots=True)
class DualState:
    """The unknowns at a point, and what the next step needs.

    `shifted` is `A' multipliers` less the divergence's origin. It is carried from step to step,
    not recomputed, so that it keeps its relative precision when it is small. `reading` is the
    value that each row's `A x` should have at these multipliers, and `variance` how fast
    that falls with its multiplier. `rate` is the derivative of `x / prior` in `shifted`.
    """

    shifted: Array
    x: Array
    rate: Array
    reading: Array
    variance: Array | None
    predicted_x: Array | None = None
    last_change: Array | None = None
    damping: Any = _DAMPING
    weights: Any = None
    change: Any = None


class DualObjective(Objective):
    """`sum q phi*(A' multipliers) - target . multipliers + variance . multipliers^2 / 2`.

    Every row needs a target, and a variance if it has limits. Every unknown needs a positive
    prior. With a dense operator and a `stepper` to match, the arrays may have a batch axis.

    Parameters
    ----------
    scale
        What each row's residual is measured against. By default, the size of its terms.
    stepper
        Solves the Newton systems, as `NewtonSolver` does.
    """

    def __init__(
        self,
        problem: Problem,
        scale: Array | float | None = None,
        stepper: LinearSolver | None = None,
    ) -> None:
        self.problem, self.scale = problem, scale
        self.stepper = stepper or NewtonSolver(problem.operator)
        self.divergence = problem.divergence
        self.least, self.most = (
            end - self.divergence.origin for end in self.divergence.slope_range
        )
        self.mass = (
            problem.prior
            if problem.prior_variance is None
            else problem.prior / problem.prior_variance
        )
        self.box = None
        if problem.floor is not None or problem.ceiling is not None:
            self.box = tuple(limit / problem.prior for limit in problem.unknown_limits())
        self.kinked = self.least > -np.inf or self.box is not None
        self.primal_dual = self.most < np.inf and not self.kinked
        if scale is None:
            self.magnitude = problem.operator.magnitude()
            self.least_scale = abs(problem.target)
            if not problem.target.all():
                # A row that sums to zero has no size of its own, so it borrows from the prior.
                borrowed = 1e-4 * self.magnitude.forward(problem.prior) + 1e-300
                self.least_scale = np.where(problem.target == 0, borrowed, self.least_scale)

    def evaluate(self, position: Array) -> Point:
        return self._point(position, self._slopes(position) - self.divergence.origin)

    def warm_start(self, guess: Array | None, shares: tuple[float, ...] = (1.0,)) -> Point:
        """The point at the first of these `shares` of `guess` that beats the prior, or the prior.

        The prior has multipliers of zero and a value of zero. In a batch, each member chooses.
        """
        with np.errstate(all="ignore"):
            if guess is None:
                return self.evaluate(np.zeros(self.problem.target.shape))
            position = shares[0] * guess
            for share in (*shares[1:], 0.0):
                point = self.evaluate(position)
                good = (point.value <= 0) & np.isfinite(point.error)
                if good.all() or not guess.any():
                    return point
                position = np.where(good[..., None], position, share * guess if share else 0.0)
            return self.evaluate(position)

    def resume(self, point: Point) -> Point:
        """A point of a similar objective, evaluated under this one."""
        with np.errstate(all="ignore"):
            if self.has_drifted(point):
                return self.evaluate(point.position)
            return self._point(point.position, point.state.shifted)

    def has_drifted(self, point: Point) -> bool:
        """Whether rounding on a long detour has parted the carried slopes from the multipliers."""
        drift = point.state.shifted + self.divergence.origin - self._slopes(point.position)
        terms = self.problem.operator.magnitude().adjoint(abs(point.position))
        return bool((abs(drift) > 1e-10 * (1 + self.problem.weighted(terms))).any())

    def direction(self, point: Point) -> Array:
        state, problem = point.state, self.problem
        rate = state.rate
        if self.kinked and not rate.all():
            rate = self._across_kinks(point)
        weights = problem.prior * rate
        if state.predicted_x is not None:
            weights *= state.predicted_x / state.x
        state.weights, weights = weights, problem.weighted(weights)
        variance = state.variance
        if problem.lower is not None:  # rows at their limits may be redundant, and disagree
            ridge = 0.01 * state.damping * min(point.error, 1)
            variance = variance + ridge * problem.operator.gram_diagonal(weights)
        direction = self.stepper(weights, variance, -point.gradient, point.error)
        state.change = self._slopes(direction)
        return direction

    def longest_step(self, point: Point, direction: Array) -> Array | float:
        state = point.state
        if self.most < np.inf:
            room = _TO_BOUNDARY * (self.most - state.shifted)
        elif self.least == -np.inf:
            # The ratio grows exponentially, so a step that is far too long tells nothing.
            room = 5 + np.maximum(-state.shifted, 0)
        else:
            return 1.0
        if self.box:
            room = np.where(self.box[1] < np.inf, np.inf, room)
        return 1 / (state.change / room).max(axis=-1, initial=1.0)

    def advance(self, point: Point, direction: Array, length: Array | float) -> Point:
        state, length = point.state, np.asarray(length)[..., None]
        moved = self._point(
            point.position + length * direction, state.shifted + length * state.change
        )
        if self.primal_dual:
            # For gamma < 0, x diverges at the edge of the dual domain, so build the Hessian at
            # the linearly predicted x, as a primal-dual interior point method does.
            aimed = state.x + state.weights * state.change
            previous = state.x if state.predicted_x is None else state.predicted_x
            aimed = np.where(length > 0, np.maximum(aimed, 0.05 * previous), previous)
            moved.state.predicted_x = np.clip(aimed, 1e-2 * moved.state.x, 1e4 * moved.state.x)
        elif self.kinked:
            moved.state.last_change = length * state.change
            too_short = (length[..., 0] >= 1) & (moved.error > 0.5 * point.error)
            moved.state.damping = np.minimum(state.damping * np.where(too_short, 0.01, 3), _DAMPING)
        return moved

    def _across_kinks(self, point: Point) -> Array:
        """Secant rates over part of the last step, which notice a limit before it is crossed."""
        state = point.state
        rate = state.rate
        if state.last_change is not None:
            reach = 0.5 * abs(state.last_change) + 1e-300
            (below, low, _), (above, high, _) = (
                self._response(state.shifted + side * reach) for side in (-1, 1)
            )
            crossing = ((low == 0) | (high == 0)) & (above > below) & (above < np.inf)
            rate = np.where(crossing, (above - below) / (2 * reach), rate)
        # An unknown at a limit has no curvature, which would leave its rows singular. It gets a
        # little, and less whenever a whole step proves too too_short.
        typical = np.vecdot(rate, state.x) / (state.x.sum(axis=-1) + 1e-300)
        floor = state.damping * np.minimum(point.error, 1.0) * np.where(typical > 0, typical, 1.0)
        return np.where(rate > 0, rate, floor[..., None])

    def _slopes(self, multipliers: Array) -> Array:
        return self.problem.weighted(self.problem.operator.adjoint(multipliers))

    def _response(self, shifted: Array) -> tuple[Array, Array, Array]:
        free, rate, conjugate = self.divergence.response(shifted)
        if self.box is None:
            return free, rate, conjugate
        ratio = np.clip(free, *self.box)
        tangent = (shifted + self.divergence.origin) * ratio - self.divergence.phi(ratio)
        return (
            ratio,
            np.where(ratio == free, rate, 0.0),
            np.where(ratio == free, conjugate, tangent),
        )

    def _clip_rows(self, reading: Array) -> tuple[Array, Any]:
        """The readings within their rows' limits, and the derivative of that."""
        clipped = np.clip(reading, self.problem.lower, self.problem.upper)
        return clipped, clipped == reading

    def _point(self, position: Array, shifted: Array) -> Point:
        problem = self.problem
        ratio, rate, conjugate = self._response(shifted)
        x = problem.prior * ratio
        fitted = problem.operator.forward(x)
        reading, variance, value = problem.target, problem.variance, np.vecdot(self.mass, conjugate)
        if variance is not None:
            move = -variance * position
            reading = reading + move
            share: Any = 1.0
            if problem.lower is not None and problem.upper is not None:
                reading, share = self._clip_rows(reading)
                move = np.clip(move, problem.lower - problem.target, problem.upper - problem.target)
            value = value - np.vecdot(move, move / np.maximum(variance, 1e-300)) / 2
            variance = variance * share
        gradient = fitted - reading
        value = value - np.vecdot(reading, position)
        size = np.vecdot(abs(problem.target), abs(position)) + self.mass.sum(axis=-1)
        scale = self.scale
        if scale is None:
            scale = np.maximum(abs(reading), self.least_scale)
            if self.magnitude is not problem.operator:  # add the terms that cancel
                scale = np.maximum(scale, self.magnitude.forward(x) - abs(fitted))
        error = (abs(gradient) / scale).max(axis=-1, initial=0.0)
        return Point(
            position, value, gradient, error, size, DualState(shifted, x, rate, reading, variance)
        )
