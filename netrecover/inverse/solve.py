"""Solving a problem: presolve, dual Newton, and a closer look when that is not enough."""

from __future__ import annotations

import numpy as np

from netrecover.errors import InfeasibleError
from netrecover.inverse.dual import DualObjective
from netrecover.inverse.newton import minimize
from netrecover.inverse.operators import Array, scatter
from netrecover.inverse.presolve import reduce
from netrecover.inverse.problem import Problem, Solution


def solve(problem: Problem, start: Array | None = None) -> Solution:
    """The optimum, or an `InfeasibleError` or `ConvergenceError`."""
    reduction = reduce(problem, 1e-9)
    if reduction.violated.any():
        raise InfeasibleError("conflict", np.flatnonzero(reduction.violated).tolist())
    objective = DualObjective(reduction.problem)
    outcome = minimize(objective, np.zeros(reduction.rows.sum()), 1e-10)
    point = outcome.require("The fit")
    x = reduction.expand(point.state.x)
    multipliers = scatter(point.position, reduction.rows)
    return Solution(x, multipliers, problem.operator.forward(x), ~reduction.columns, outcome.steps)
