"""The one Newton iteration. Every model brings a convex objective to it, and nothing more."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from netrecover.arrays import Array, Mask
from netrecover.errors import ConvergenceError
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.progress import report_error

_SUFFICIENT_DECREASE = 1e-4
_ROUNDING = 1e-13
_MAX_SHORTENINGS = 60

Status = Literal["converged", "max_iter", "stalled", "no_descent", "gave_up"]
"""Why Newton stopped. With "no_descent", the line search found no step that helps."""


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

    def longest_step(self, point: Point, direction: Array) -> Array | float:
        """The longest safe multiple of `direction`, which the line search tries first."""
        return 1.0

    def advance(self, point: Point, direction: Array, length: float) -> Point:
        """The point `length` (in a batch, one each) along `direction`. Override to carry state."""
        return self.evaluate(point.position + np.asarray(length)[..., None] * direction)


@dataclass(slots=True)
class StallMonitor:
    """Tells when the error of any iteration has stopped falling.

    Attributes
    ----------
    patience
        How many steps in a row may bring no progress.
    factor
        Progress is an error below this multiple of `best`, the error at the last progress.
    acceptable
        Once `best` is this small, rounding is the likely obstacle, and two idle steps suffice.
    idle
        The steps since the last progress.
    """

    patience: int
    factor: float = 0.8
    acceptable: float = -np.inf
    best: float = np.inf
    idle: int = 0

    def stalled(self, error: float) -> bool:
        """Record one step's error, and say whether patience has run out."""
        if error < self.factor * self.best:
            self.best, self.idle = error, 0
        else:
            self.idle += 1
        return self.idle >= (2 if self.best <= self.acceptable else self.patience)


@dataclass(frozen=True, slots=True)
class Outcome:
    """Where and why the iteration stopped. `converged` has one entry per member of a batch."""

    point: Point
    steps: int
    converged: Any
    status: Status = "converged"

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
    stall: StallMonitor | None = None,
) -> Outcome:
    """Newton's method with a backtracking line search, until the error is within `tolerance`.

    It also stops when no step helps, or when `give_up` or `stall` says so. The caller must read
    `converged` or `status`, or call `require`.
    """
    # Trial points may overflow or leave the domain; the line search rejects those.
    with np.errstate(all="ignore"):
        point = start if isinstance(start, Point) else objective.evaluate(start)
        moving = np.asarray(point.error > tolerance)
        steps = 0
        status: Status | None = None
        while status is None:
            if not moving.any():
                status = "converged" if np.all(point.error <= tolerance) else "no_descent"
            elif steps >= max_iter:
                status = "max_iter"
            elif give_up and give_up(point):
                status = "gave_up"
            elif stall and stall.stalled(np.max(point.error)):
                status = "stalled"
            else:
                point, moved = _line_search(objective, point, objective.direction(point), moving)
                moving = moved & (point.error > tolerance)
                steps += 1
                report_error("Solving", np.max(point.error), tolerance)
    return Outcome(point, steps, point.error <= tolerance, status)


def _line_search(
    objective: Objective, point: Point, direction: Array, moving: Mask
) -> tuple[Point, Mask]:
    slope = np.vecdot(point.gradient, direction)
    moving = moving & np.isfinite(slope)
    if not moving.all():
        direction = np.where(moving[..., None], direction, 0.0)
    length: Any = np.where(moving, objective.longest_step(point, direction), 0.0)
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
    length = np.where(good, length, 0.0)
    return objective.advance(point, direction, length), moving & good
