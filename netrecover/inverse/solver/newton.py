"""The one Newton iteration. Every model brings a convex objective to it, and nothing more."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from netrecover.arrays import Array
from netrecover.errors import ConvergenceError
from netrecover.inverse.linalg.blas import one_blas_thread

_SUFFICIENT_DECREASE = 1e-4
_ROUNDING = 1e-13
_MAX_SHORTENINGS = 60


@dataclass(slots=True)
class Point:
    """An objective, evaluated. With a batch, every field has the batch as its leading axis.

    Attributes
    ----------
    position
        The variables: usually one multiplier per measurement.
    value, gradient
        Of the function to minimise. Outside its domain the value is infinite or NaN.
    error
        The distance from optimality in relative terms, to compare with a tolerance.
    size
        The size of the terms that were summed into `value`, which sets its rounding noise.
    state
        Whatever the objective wants back when it computes a step from here.
    """

    position: Array
    value: Any
    gradient: Array
    error: Any
    size: Any = 0.0
    state: Any = None


class Objective(ABC):
    """A smooth convex function to minimise: the negated dual of a divergence problem."""

    @abstractmethod
    def evaluate(self, position: Array) -> Point:
        """The value, gradient and error at `position`."""

    @abstractmethod
    def direction(self, point: Point) -> Array:
        """The Newton step: minus the gradient, solved against the Hessian."""

    def longest_step(self, point: Point, direction: Array) -> Any:
        """The longest safe multiple of `direction`, which the line search tries first."""
        return 1.0

    def advance(self, point: Point, direction: Array, length: Any) -> Point:
        """The point `length` along `direction`. Override it to carry state along."""
        return self.evaluate(point.position + np.asarray(length)[..., None] * direction)


@dataclass(frozen=True, slots=True)
class Outcome:
    """Where the iteration stopped. `converged` has one entry per member of a batch."""

    point: Point
    steps: int
    converged: Any

    def require(self, what: str, advice: str = "") -> Point:
        """The optimum, or a `ConvergenceError` about `what`."""
        if not np.all(self.converged):
            raise ConvergenceError(
                f"{what} did not converge: the relative error is {np.max(self.point.error):.1e} "
                f"after {self.steps} Newton steps. {advice}".strip()
            )
        return self.point


@one_blas_thread
def minimize(
    objective: Objective,
    start: Array | Point,
    tolerance: float = 1e-11,
    max_iter: int = 100,
    give_up: Callable[[Point], bool] | None = None,
) -> Outcome:
    """Damped Newton steps from `start`, until the error is within `tolerance`.

    It also stops when no step helps or `give_up` says so. The caller must read `converged`,
    or call `require`.
    """
    # Trial points may overflow or leave the domain; the line search rejects those.
    with np.errstate(all="ignore"):
        point = start if isinstance(start, Point) else objective.evaluate(start)
        moving = np.asarray(point.error > tolerance)
        steps = 0
        while moving.any() and steps < max_iter and not (give_up and give_up(point)):
            point, moved = _line_search(objective, point, objective.direction(point), moving)
            moving = moved & (point.error > tolerance)
            steps += 1
    return Outcome(point, steps, point.error <= tolerance)


def _line_search(
    objective: Objective, point: Point, direction: Array, moving: Any
) -> tuple[Point, Any]:
    slope = np.vecdot(point.gradient, direction)
    moving = moving & np.isfinite(slope)
    if not moving.all():
        direction = np.where(moving[..., None], direction, 0.0)
    length = np.where(moving, objective.longest_step(point, direction), 0.0)
    noise = _ROUNDING * (point.size + abs(point.value))
    for _ in range(_MAX_SHORTENINGS):
        trial = objective.advance(point, direction, length)
        change, promised = trial.value - point.value, length * slope
        # Near the optimum the decrease drowns in rounding, but the slope still tells.
        short = np.vecdot(trial.gradient, direction) <= -0.9 * slope
        good = (change <= _SUFFICIENT_DECREASE * promised - noise) | ((change <= noise) & short)
        good = (good & np.isfinite(trial.value)) | ~moving
        if good.all():
            return trial, moving
        parabola = np.fmin(np.fmax(promised / (2 * (promised - change)), 0.2), 0.5)
        length = np.where(good, length, length * parabola)
    return objective.advance(point, direction, np.where(good, length, 0.0)), moving & good
