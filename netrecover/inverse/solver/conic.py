"""The same problem stated in the primal for cvxpy: a second opinion, and room for constraints."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Mask
from netrecover.errors import ConvergenceError, InfeasibleError, InputError, require
from netrecover.inverse.linalg.rank import independent
from netrecover.inverse.operators import scatter
from netrecover.inverse.problem import Problem, Solution
from netrecover.inverse.solve import solve
from netrecover.inverse.solver.infeasibility import row_sizes
from netrecover.inverse.solver.presolve import Reduction, reduce

Constraints = Callable[[Any], Any]
"""From the unknowns, as a cvxpy expression, to a list of cvxpy constraints."""

_SOLVERS: list[dict[str, Any]] = [
    {"solver": "CLARABEL", "tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-10},
    {"solver": "CLARABEL", "tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10},
    {"solver": "CLARABEL", "max_step_fraction": 0.8},
    {"solver": "SCS", "eps": 1e-9, "max_iters": 50_000},
]


def solve_with_cvxpy(
    problem: Problem, constraints: Constraints | None = None, labels: pd.Index | None = None
) -> Solution:
    """The optimum by cvxpy's conic solvers, under any further convex `constraints`."""
    require("cvxpy", "cvxpy", "The cvxpy solver, which also takes extra constraints,")
    answer = _attempt(problem, constraints)
    if not isinstance(answer, Solution):
        # Conic solvers neither explain a conflict nor cope with forced zeros. Newton does both.
        newton = solve(problem, labels=labels)
        floor, ceiling = (np.where(newton.held, newton.x, end) for end in problem.unknown_limits())
        answer = _attempt(problem.replace(floor=floor, ceiling=ceiling), constraints)
    if isinstance(answer, Solution):
        return answer
    if constraints is not None and answer.startswith("infeasible"):
        raise InfeasibleError("The data can be met, but not under the extra constraints.")
    raise ConvergenceError(f"cvxpy's solvers did not converge at {problem.divergence}: {answer}.")


def _attempt(problem: Problem, constraints: Constraints | None) -> Solution | str:
    """The solution, or the last solver's status."""
    import cvxpy as cp

    reduction = reduce(problem, 1e-9)
    if reduction.violated.any():
        return "infeasible"
    model = _ConicProgram(reduction, constraints)
    status = "failed"
    for options in _SOLVERS:
        with warnings.catch_warnings(action="ignore"), suppress(cp.SolverError):
            model.program.solve(**options, warm_start=False)
            status = model.program.status
        if status == cp.INFEASIBLE:
            break
        if status == cp.OPTIMAL:
            x, multipliers = model.answer()
            fitted = problem.operator.forward(x)
            miss = abs(fitted - np.clip(fitted, *problem.row_limits()))
            sizes = np.maximum(problem.operator.magnitude().forward(x), row_sizes(problem))
            if (miss <= 1e-6 * sizes).all():
                return Solution(x, multipliers, fitted, ~reduction.columns, 0)
            status = "inaccurate"
    return status


class _ConicProgram:
    """A presolved problem in the ratios `x / q`, with its rows and objective scaled to about 1."""

    def __init__(self, reduction: Reduction, constraints: Constraints | None) -> None:
        import cvxpy as cp

        problem, self.reduction = reduction.problem, reduction
        prior, self.size = problem.prior, row_sizes(problem)
        mass = prior if problem.prior_variance is None else prior / problem.prior_variance
        self.unit = mass.mean() if mass.size else 1.0
        self.ratio = cp.Variable(prior.size, nonneg=True)
        matrix = sp.diags_array(1 / self.size) @ problem.operator.tosparse() @ sp.diags_array(prior)
        objective = mass / self.unit @ problem.divergence.expression(self.ratio)
        if (noisy := problem.noisy).any():
            miss = matrix[noisy] @ self.ratio - (problem.target / self.size)[noisy]
            weight = self.size[noisy] / np.sqrt(2 * self.unit * problem.noise[noisy])
            objective += cp.sum_squares(cp.multiply(weight, miss))

        exact = problem.exact
        if (needed := independent(problem.operator.take(exact, prior > 0))) is not None:
            exact[exact] = needed
        lower, upper = (
            np.where(problem.exact, np.nan, end) / self.size for end in problem.row_limits()
        )
        floor, ceiling = (end / prior for end in problem.unknown_limits())
        self.rows: list[tuple[Mask, float, Any]] = []
        if exact.any():
            self.rows.append(
                (exact, -1, matrix[exact] @ self.ratio == (problem.target / self.size)[exact])
            )
        for sign, end in ((1, lower), (-1, upper)):
            if (given := np.isfinite(end)).any():
                self.rows.append(
                    (given, sign, sign * (matrix[given] @ self.ratio - end[given]) >= 0)
                )
        rules = [rule for _, _, rule in self.rows]
        for sign, end, given in ((1, floor, floor > 0), (-1, ceiling, ceiling < np.inf)):
            rules += [sign * (self.ratio[given] - end[given]) >= 0] if given.any() else []
        if constraints is not None:
            spread_out = sp.eye_array(reduction.columns.size, format="csc")[:, reduction.columns]
            extra = constraints(reduction.fixed + spread_out @ cp.multiply(prior, self.ratio))
            extra = [extra] if isinstance(extra, cp.Constraint) else list(extra)
            if not all(isinstance(rule, cp.Constraint) and rule.is_dcp() for rule in extra):
                raise InputError("`constraints` must return convex (DCP) cvxpy constraints.")
            rules += extra
        self.program = cp.Problem(cp.Minimize(objective), rules)

    def answer(self) -> tuple[Array, Array]:
        """The unknowns and multipliers of the problem before presolve."""
        problem = self.reduction.problem
        x = np.clip(problem.prior * self.ratio.value, *problem.unknown_limits())
        multipliers = np.zeros(self.size.size)
        miss, noisy = problem.target - problem.operator.forward(x), problem.noisy
        multipliers[noisy] = miss[noisy] / problem.noise[noisy]
        for rows, sign, rule in self.rows:
            multipliers[rows] += sign * rule.dual_value * self.unit / self.size[rows]
        return self.reduction.expand(x), scatter(multipliers, self.reduction.rows)
