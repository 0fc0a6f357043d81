"""One run of dual Newton on a presolved problem, with its start and its rows within limits."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from netrecover.inverse.dual import DualObjective
from netrecover.inverse.newton import Point, minimize
from netrecover.inverse.operators import Array, Mask
from netrecover.inverse.problem import Problem

TOLERANCE = 1e-11
"""The relative residual that a run aims for."""

ACCEPTABLE = 5e-9
"""The relative residual allowed where rounding, in the data or here, stops further progress."""


@dataclass(frozen=True, eq=False)
class Run:
    """Where a run ended. `vanishing` marks the unknowns that were still falling towards zero."""

    x: Array
    multipliers: Array
    error: float
    steps: int
    vanishing: Mask

    @property
    def converged(self) -> bool:
        return self.error <= ACCEPTABLE


class _Watch:
    """Remembers the latest iterates, and calls off a run that has stopped improving."""

    def __init__(self, patience: int) -> None:
        self.patience, self.idle, self.least_error = patience, 0, np.inf
        self.recent: deque[Array] = deque(maxlen=1)

    def __call__(self, point: Point) -> bool:
        self.idle = 0 if point.error < 0.7 * self.least_error else self.idle + 1
        self.least_error = point.error if self.idle == 0 else self.least_error
        stop = self.idle >= (2 if point.error <= ACCEPTABLE else self.patience)
        if not stop:
            self.recent.append(point.state.x)
        return stop


def descend(
    problem: Problem, stepper: Any, start: Array | None, most_steps: int, patience: int
) -> Run:
    """Run from the multipliers `start`, giving up after `patience` steps without progress."""
    multipliers = np.zeros(len(problem.target)) if start is None else start
    if problem.lower is not None and np.isnan(problem.target).any():
        return _descend_within_bands(problem, stepper, multipliers, most_steps, patience)
    objective = DualObjective(problem, stepper=stepper)
    return _run(objective, _within_domain(objective, multipliers), most_steps, patience)[0]


def _run(objective: DualObjective, start: Point, most_steps: int, patience: int) -> tuple[Run, Point]:
    watch = _Watch(patience)
    outcome = minimize(objective, start, TOLERANCE, most_steps, watch)
    point, x = outcome.point, outcome.point.state.x
    vanishing = (x > 0) & (x < 0.9 * watch.recent[0]) if watch.recent else np.zeros(x.size, bool)
    error = np.inf if np.isnan(point.error) else float(point.error)
    return Run(x, point.position, error, outcome.steps, vanishing), point


def _descend_within_bands(
    problem: Problem, stepper: Any, multipliers: Array, most_steps: int, patience: int
) -> Run:
    """The proximal method: a row with limits only is a very noisy reading of its last value.

    Each round shrinks the pull of that reading about a thousandfold.
    """
    operator, banded = problem.operator, np.isnan(problem.target)
    variance = np.zeros(banded.size) if problem.variance is None else problem.variance
    spread = 1.0 if problem.spread is None else problem.spread
    centre = np.clip(operator.forward(problem.prior), problem.lower, problem.upper)
    weights, steps, point = problem.prior, 0, None
    for _ in range(most_steps):
        loose = 1e3 * operator.gram_diagonal(weights * spread)
        objective = DualObjective(
            problem.but(
                target=np.where(banded, centre, problem.target),
                variance=np.where(banded, loose, variance),
            ),
            stepper=stepper,
        )
        if point is None:
            point = _within_domain(objective, multipliers)
        else:
            point = objective.resume(point)
        run, point = _run(objective, point, most_steps, patience)
        steps += run.steps
        reading = point.state.reading
        inside = banded & (reading > problem.lower) & (reading < problem.upper)
        moved = abs(reading - centre) / (operator.magnitude().forward(run.x) + 1e-300)
        if not run.converged or run.vanishing.any() or moved[banded].max() <= 1e-8:
            error = run.error if moved[banded].max() <= 1e-8 else max(run.error, 1.0)
            return Run(run.x, np.where(inside, 0.0, run.multipliers), error, steps, run.vanishing)
        centre = reading
        weights = np.where(point.state.rate > 0, problem.prior * point.state.rate, problem.prior)
    return Run(run.x, run.multipliers, 1.0, steps, run.vanishing)


def _within_domain(objective: DualObjective, multipliers: Array) -> Point:
    """The point at `multipliers`, or on the way there from the prior if that is better."""
    with np.errstate(all="ignore"):
        for share in (1.0, 0.9, 0.7, 0.4) if multipliers.any() else ():
            point = objective.evaluate(share * multipliers)
            if point.value <= 0 and np.isfinite(point.error):
                return point
        return objective.evaluate(np.zeros_like(multipliers))
