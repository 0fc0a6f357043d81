"""One run of dual Newton on a presolved problem, with its start and its rows within limits."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from netrecover.arrays import Array, Mask
from netrecover.inverse.linalg.positive_definite import fits_dense
from netrecover.inverse.problem import Problem
from netrecover.inverse.solver.dual import DualObjective
from netrecover.inverse.solver.facial_reduction import tighten
from netrecover.inverse.solver.newton import Point, StallMonitor, minimize

TOLERANCE = 1e-11
"""The relative residual that a run aims for."""

ACCEPTABLE = 5e-9
"""The relative residual allowed where rounding, in the data or here, stops further progress."""


@dataclass(frozen=True, eq=False)
class Run:
    """A run's best point.

    `tighter` is the problem to go on with, if the run showed unknowns to be forced.
    `last_multipliers` holds their sizes, which grow without bound on rows that conflict.
    """

    point: Point
    multipliers: Array
    error: float
    steps: int
    tighter: Problem | None
    last_multipliers: Array

    @property
    def converged(self) -> bool:
        return self.error <= ACCEPTABLE

    @property
    def x(self) -> Array:
        return self.point.state.x


Method = Callable[[Problem, Any], Run]


class _Supervisor:
    """Keeps a run's best point, and ends the run when it stalls or unknowns prove to be forced.

    Newton converges only linearly when the data force some unknowns to zero, so slow progress
    prompts a search for those.
    """

    def __init__(self, problem: Problem, start: Point, patience: int) -> None:
        self.problem, self.since_milestone = problem, 0
        self.monitor = StallMonitor(patience, acceptable=ACCEPTABLE, best=start.error)
        self.best = self.latest = start
        self.milestones = deque([start], maxlen=2)  # a tenfold fall in the error apart
        self.tighter: Problem | None = None
        self.probe_below = 1e-3 if problem.divergence.slope_range[0] == -np.inf else 0.0

    def __call__(self, point: Point) -> bool:
        if point is self.latest:
            return False
        stalled, self.latest = self.monitor.stalled(point.error), point
        if not self.monitor.idle or point.error < TOLERANCE:
            self.best = point
        self.since_milestone += 1
        if point.error < 0.1 * self.milestones[-1].error:
            slow, self.since_milestone = self.since_milestone > 1, 0
            self.milestones.append(point)
            if slow and point.error < self.probe_below:
                self.probe_below = 0.02 * point.error
                self.probe()
        # Conjugate gradients on thousands of redundant rows only chase rounding below this.
        enough = len(self.problem.target) > 3000 and self.best.error <= 1e-9
        return stalled or enough or self.tighter is not None

    def probe(self) -> None:
        """See whether the unknowns that are still falling are forced to zero."""
        x = self.best.state.x
        vanishing = (x > 0) & (x < 0.7 * self.milestones[0].state.x)
        if self.tighter is None and vanishing.any() and self._worth_proving(vanishing):
            with np.errstate(all="ignore"):
                self.tighter = tighten(self.problem, x, self.best.position, vanishing)

    def _worth_proving(self, vanishing: Mask) -> bool:
        """A proof is costly on a large problem, so there an unknown must be near the error."""
        x, prior = self.best.state.x, self.problem.prior
        least = (x[vanishing] / prior[vanishing]).min() * prior.sum() / x.sum()
        if least < max(30 * self.best.error, 1e-6):
            return True
        # Forced unknowns make the error fall steadily, not by many decades in one step.
        steady = self.best.error > 1e-8 * self.milestones[0].error
        return steady and fits_dense(self.problem.operator, 0.02)


def iterate(
    objective: DualObjective,
    start: Point | Array | None,
    max_iter: int,
    patience: int,
    tolerance: float = TOLERANCE,
) -> Run:
    """Newton steps from an earlier point or multipliers, until `patience` bring no progress."""
    if isinstance(start, Point):
        start = objective.resume(start)
    else:
        start = objective.warm_start(start, (1.0, 0.9, 0.7, 0.4))
    supervisor = _Supervisor(objective.problem, start, patience)
    outcome = minimize(objective, start, tolerance, max_iter, supervisor)
    supervisor(outcome.point)
    point = supervisor.best
    if tolerance == TOLERANCE:
        supervisor.probe()
    reached = point.error <= max(tolerance, ACCEPTABLE) and supervisor.tighter is None
    if reached and outcome.steps > 10 and objective.has_drifted(point):
        again = iterate(objective, point, max_iter - outcome.steps, patience, tolerance)
        return replace(again, steps=outcome.steps + again.steps)
    error = np.inf if np.isnan(point.error) else float(point.error)
    last_multipliers = np.fmin(abs(outcome.point.position), 1e200)
    return Run(point, point.position, error, outcome.steps, supervisor.tighter, last_multipliers)


def within_bands(problem: Problem, method: Method, start: Array | None) -> Run:
    """Run `method`, with each row that has only limits as a very noisy reading of its last value.

    This is the proximal point method. Each round weakens the readings' pull about a thousandfold.
    """
    operator, banded = problem.operator, np.isnan(problem.target)
    if not banded.any():
        return method(problem, start)
    centre = np.clip(operator.forward(problem.prior), problem.lower, problem.upper)
    weights, steps, begin = problem.prior, 0, start
    for _ in range(100):
        loose = 1e3 * operator.gram_diagonal(problem.weighted(weights))
        pulled = problem.replace(
            target=np.where(banded, centre, problem.target),
            variance=np.where(banded, loose, problem.noise),
        )
        run = method(pulled, begin)
        state, steps = run.point.state, steps + run.steps
        moved = abs(state.reading - centre) / (operator.magnitude().forward(state.x) + 1e-300)
        if (settled := moved[banded].max() <= 1e-8) or not run.converged or run.tighter:
            break
        centre, begin = state.reading, run.point  # type: ignore[assignment]
        weights = problem.prior * np.where(state.rate > 0, state.rate, 1.0)
    inside = banded & (state.reading > problem.lower) & (state.reading < problem.upper)
    return replace(
        run,
        multipliers=np.where(inside, 0.0, run.multipliers),
        error=run.error if settled else max(run.error, 1.0),
        steps=steps,
    )


def plain_newton(problem: Problem, start: Point | Array | None) -> Run:
    """Plain dual Newton, which settles nearly every problem."""
    return iterate(DualObjective(problem), start, max_iter=80, patience=15)
