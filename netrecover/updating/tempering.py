"""Tempering, for entropy under a prior that spans more orders of magnitude than a float does.

A sharp likelihood makes such priors, and a moment may favour outcomes far out in its tail. The
prior is raised to a small power, which is doubled until it is 1. Tilting a prior along the moments
does not change the answer, so each stage starts tilted by the last one's multipliers.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from netrecover.arrays import Array
from netrecover.errors import ConvergenceError
from netrecover.inverse.problem import Problem, Solution
from netrecover.inverse.solve import solve

FLOOR = -100.0
"""The least log probability that the solver is given."""

_MAX_TILTS = 200

LogSolution: TypeAlias = tuple[Array, Solution]
"""A solution, after the logs of its unknowns, which do not underflow."""


def floored(logs: Array, floor: float) -> Array:
    """`exp(logs)`, but no less than `exp(floor)` for any outcome that is possible at all."""
    return np.where(logs > -np.inf, np.exp(np.maximum(logs, floor)), 0.0)


def solve_by_tempering(
    problem: Problem, logs: Array, normalise: Callable[[Array], Array]
) -> LogSolution:
    """The answer for the prior `exp(logs)`, tempered only if a direct solve rests on the floor."""
    tilt = np.zeros(problem.operator.shape[0])
    if answer := _retilted(problem, logs, normalise, tilt, 1):
        return answer
    stages = int(np.ceil(np.log2(-logs[logs > -np.inf].min() / 20)))
    lower, upper = problem.row_limits()
    previous = None
    for power in 0.5 ** np.arange(stages, -1, -1):
        answer = _retilted(problem, power * logs, normalise, tilt, _MAX_TILTS)
        if answer is None:
            break
        # The multipliers are nearly linear in the power, which doubles.
        reached = answer[1].multipliers
        tilt = reached if previous is None else 3 * reached - 2 * previous
        tilt, previous = np.where((lower < upper) & (tilt * reached <= 0), 0.0, tilt), reached
    if answer is None:
        raise ConvergenceError("The moments lie too far out in the tail of the likelihood.")
    return answer


def _retilted(
    problem: Problem, logs: Array, normalise: Callable[[Array], Array], tilt: Array, max_iter: int
) -> LogSolution | None:
    """Solve from the prior tilted anew each time, until no mass rests on the floor."""
    operator, (lower, upper) = problem.operator, problem.row_limits()
    for _ in range(max_iter):
        tilted = normalise(logs + operator.adjoint(tilt))
        # A bound that has tilted the prior is active: it holds with equality or is dropped.
        stage = problem.replace(
            prior=floored(tilted, FLOOR),
            target=np.select([tilt > 0, tilt < 0], [lower, upper], problem.target),
        )
        solution = solve(stage)
        slack = (lower < upper) & (tilt * (tilt + solution.multipliers) < 0)
        tilt = np.where(slack, 0.0, tilt + solution.multipliers)
        if not slack.any() and solution.x[tilted < FLOOR].sum() < 1e-20:
            tilted += operator.adjoint(solution.multipliers)
            tilted[solution.held & (solution.x == 0)] = -np.inf
            return tilted, replace(solution, multipliers=tilt)
    return None
