"""Solving a problem: presolve, dual Newton, and a closer look when that is not enough."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.divergence import CressieRead, Divergence
from netrecover.errors import ConvergenceError
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.inverse.operators import scatter
from netrecover.inverse.problem import Problem, Solution
from netrecover.inverse.solver.descent import (
    ACCEPTABLE,
    TOLERANCE,
    Method,
    Run,
    plain_newton,
    within_bands,
)
from netrecover.inverse.solver.infeasibility import find_conflict, refusal, row_sizes
from netrecover.inverse.solver.presolve import reduce
from netrecover.inverse.solver.safeguarded import safeguarded_newton
from netrecover.limits import check_memory

BYTES_PER_UNKNOWN = 200
"""What Newton keeps: a few points, with about six vectors each."""


@one_blas_thread
def solve(
    problem: Problem, start: Solution | Array | None = None, labels: pd.Index | None = None
) -> Solution:
    """The optimum of a problem.

    Parameters
    ----------
    start
        The solution of a similar problem, or multipliers, to start from.
    labels
        The rows' names, for errors.

    Raises
    ------
    InfeasibleError
        If no answer fits the data.
    ConvergenceError
        If one may exist, but it was not reached.
    """
    if not isinstance(start, Solution):
        return _solve_merged(problem, start, labels)
    move = problem.divergence.nearest_gamma - start.gamma
    ahead = move * start.trend if start.trend is not None and abs(move) < 1 else 0.0
    solution = _solve_merged(problem, start.multipliers + ahead, labels)
    trend = (solution.multipliers - start.multipliers) / move if abs(move) > 1e-3 else None
    return replace(solution, trend=trend)


def _solve_merged(problem: Problem, multipliers: Array | None, labels: pd.Index | None) -> Solution:
    """Solve on the sums of unknowns with equal columns, where the operator knows of any."""
    plain = problem.prior_variance is None and problem.floor is None and problem.ceiling is None
    if not plain or (merged := problem.operator.merged()) is None:
        return _Escalation(problem, labels).solve(multipliers)
    operator, groups = merged
    prior = np.bincount(groups, problem.prior, operator.shape[1]).astype(float)
    pooled = _Escalation(problem.replace(operator=operator, prior=prior), labels).solve(multipliers)
    ratio = pooled.x / np.where(prior > 0, prior, 1.0)
    held = pooled.held[groups] | (problem.prior == 0)
    return replace(pooled, x=problem.prior * ratio[groups], held=held)


class _Escalation:
    """Ever more careful attempts at one problem, each using what the last one showed."""

    def __init__(self, problem: Problem, labels: pd.Index | None) -> None:
        if (size := problem.prior.size) > 1_000_000:
            check_memory(BYTES_PER_UNKNOWN * size, f"Solving for {size:,} unknowns")
        self.given, self.labels = problem, labels
        self.steps, self.searched = 0, False
        self._narrow(problem)

    def solve(self, start: Array | None) -> Solution:
        divergence = self.given.divergence
        run = self._run(plain_newton, divergence, start)
        if not run.converged:
            # Likelihood keeps every unknown as far from zero as it can, so it shows which are
            # forced there most clearly.
            if divergence != CressieRead(-1):
                self._run(safeguarded_newton, CressieRead(-1))
            run = self._run(safeguarded_newton, divergence)
        if not run.converged:
            raise ConvergenceError(
                f"The fit at {divergence} did not converge: the relative residual is "
                f"{run.error:.1e} after {self.steps} Newton steps. Try a gamma nearer 0, a prior "
                "nearer the data, or treat the measurements as noisy."
            )
        reduction = self.reduction
        x = reduction.expand(run.x)
        multipliers = scatter(run.multipliers, reduction.rows)
        fitted, held = self.given.operator.forward(x), ~reduction.columns
        if (variance := self.given.variance) is not None:
            unreached = self.given.noisy & ~reduction.rows
            multipliers = multipliers.copy()
            multipliers[unreached] = (self.given.target - fitted)[unreached] / variance[unreached]
        return Solution(x, multipliers, fitted, held, self.steps, divergence.nearest_gamma)

    def _run(self, method: Method, divergence: Divergence, start: Array | None = None) -> Run:
        """Run a method, anew each time that it shows more unknowns to be forced."""
        while True:
            reduction = self.reduction
            problem = reduction.problem.replace(divergence=divergence)
            run = within_bands(problem, method, None if start is None else start[reduction.rows])
            self.steps += run.steps
            if run.tighter is None:
                break
            floor, ceiling = map(reduction.expand, run.tighter.unknown_limits())
            self._narrow(self.given.replace(floor=floor, ceiling=ceiling))
            start = None
        if run.error > TOLERANCE:
            sizes = row_sizes(problem)
            if not run.converged or (abs(run.point.gradient) > ACCEPTABLE * sizes).any():
                self._refuse_any_conflict(scatter(run.last_multipliers * sizes, reduction.rows))
        return run

    def _narrow(self, problem: Problem) -> None:
        self.reduction = reduce(problem, ACCEPTABLE)
        if (violated := self.reduction.violated).any():
            self._refuse_any_conflict(violated + 0.5 * ~self.reduction.rows)
            raise ConvergenceError("The data lie too near the edge of what is possible to tell.")

    def _refuse_any_conflict(self, suspicion: Array) -> None:
        if not self.searched and (conflict := find_conflict(self.given, suspicion)):
            raise refusal(self.given, conflict, self.labels)
        self.searched = True
