"""Solving a problem: presolve, dual Newton, and a closer look when that is not enough."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
import scipy.linalg

from netrecover.errors import ConvergenceError
from netrecover.inverse.conflict import find_conflict, refusal, row_sizes
from netrecover.inverse.descent import ACCEPTABLE, Run, descend
from netrecover.inverse.forced import tighten
from netrecover.inverse.linear import ExactingStepper, Stepper, fits_dense
from netrecover.inverse.operators import Array, Mask, scatter
from netrecover.inverse.presolve import reduce
from netrecover.inverse.problem import Problem, Solution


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
    multipliers = start.multipliers if isinstance(start, Solution) else start
    plain = problem.spread is None and problem.floor is None and problem.ceiling is None
    if not plain or (merged := problem.operator.merged()) is None:
        return _Attempts(problem, labels).solve(multipliers)
    operator, groups = merged
    prior = np.bincount(groups, problem.prior, operator.shape[1])
    pooled = _Attempts(problem.but(operator=operator, prior=prior), labels).solve(multipliers)
    ratio = pooled.x / np.where(prior > 0, prior, 1.0)
    held = pooled.held[groups] | (problem.prior == 0)
    return replace(pooled, x=problem.prior * ratio[groups], held=held)


class _Attempts:
    """Ever more careful attempts at one problem, each using what the last one showed."""

    def __init__(self, problem: Problem, labels: pd.Index | None) -> None:
        self.problem, self.labels = problem, labels
        self.steps, self.least_error, self.searched = 0, np.inf, False

    def solve(self, start: Array | None) -> Solution:
        problem = self.problem
        for attempt in (_quickly, _exactingly):
            while True:
                reduction = reduce(problem, ACCEPTABLE)
                if reduction.violated.any():
                    self._refuse_any_conflict(reduction.violated + self._zero_rows())
                    break
                run = attempt(reduction.problem, None if start is None else start[reduction.rows])
                self.steps += run.steps
                self.least_error = min(self.least_error, run.error)
                start = None
                settled = run.converged and not run.vanishing.any()
                tighter = None if settled else tighten(reduction.problem, run)
                if tighter is None:
                    break
                floor, ceiling = map(reduction.expand, tighter.unknown_limits())
                problem = problem.but(floor=floor, ceiling=ceiling)
            if reduction.violated.any():
                break
            multipliers = scatter(run.multipliers, reduction.rows)
            if run.converged:
                x = reduction.expand(run.x)
                return Solution(x, multipliers, problem.operator.forward(x), ~reduction.columns, self.steps)
            self._refuse_any_conflict(np.nan_to_num(abs(multipliers)) * row_sizes(problem))
        raise ConvergenceError(
            f"The fit at {problem.divergence} did not converge: the relative residual is "
            f"{self.least_error:.1e} after {self.steps} Newton steps. Try a gamma nearer 0, a "
            "prior nearer the data, or treat the measurements as noisy."
        )

    def _zero_rows(self) -> Array:
        return 0.5 * (self.problem.row_limits()[1] == 0)

    def _refuse_any_conflict(self, suspicion: Array) -> None:
        if not self.searched and (conflict := find_conflict(self.problem, suspicion)):
            raise refusal(self.problem, conflict, self.labels)
        self.searched = True


def _quickly(problem: Problem, start: Array | None) -> Run:
    return descend(problem, Stepper(problem.operator), start, most_steps=60, patience=15)


def _exactingly(problem: Problem, start: Array | None) -> Run:
    if not fits_dense(problem.operator):
        return descend(problem, Stepper(problem.operator), start, most_steps=500, patience=100)
    matrix = problem.operator.tosparse().toarray()
    rows = _independent(problem, matrix)
    lean = problem.take(rows, np.ones(matrix.shape[1], dtype=bool))
    run = descend(lean, ExactingStepper(matrix[rows]), None, most_steps=500, patience=100)
    size = np.maximum(abs(matrix) @ run.x, abs(problem.target)) + 1e-300
    miss = (abs(matrix @ run.x - problem.target) / size)[~rows].max(initial=0.0)
    return replace(run, multipliers=scatter(run.multipliers, rows), error=max(run.error, miss))


def _independent(problem: Problem, matrix: Array) -> Mask:
    """All rows but the exact ones that other exact rows imply."""
    exact = np.flatnonzero(problem.exact)
    rows = ~problem.exact
    if exact.size:
        scaled = matrix[exact] / np.linalg.norm(matrix[exact], axis=1, keepdims=True)
        factor, order = scipy.linalg.qr(scaled.T, mode="r", pivoting=True)
        rows[exact[order[: (abs(factor.diagonal()) > 2e-10).sum()]]] = True
    return rows
