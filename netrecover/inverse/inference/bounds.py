"""The least and greatest values that the data allow, by warm-started linear programs."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from netrecover.arrays import Array, Positions
from netrecover.errors import ConvergenceError
from netrecover.inverse.problem import Problem
from netrecover.inverse.solver.infeasibility import row_sizes

# Primal simplex, since a new objective leaves the last basis feasible.
_OPTIONS: dict[str, Any] = {
    "output_flag": False,
    "presolve": "off",
    "simplex_strategy": 4,
    "primal_feasibility_tolerance": 1e-9,
    "dual_feasibility_tolerance": 1e-9,
}


def data_bounds(problem: Problem, fitted: Array, slack: Array, sums: sp.csr_array) -> Array:
    """The least and greatest of each row of `sums @ x`, as two columns.

    A noisy row may miss its target by its `slack`, or by as much as the fit `fitted` does. The
    prior plays no part, not even its zeros.
    """
    lower, upper = problem.row_limits()
    noisy = problem.noisy
    lower = np.where(noisy, np.fmax(lower, problem.target - slack), lower)
    upper = np.where(noisy, np.fmin(upper, problem.target + slack), upper)
    # Rounded data may conflict in the last digits; the fit's own values never do.
    lower = np.where(problem.exact, fitted, np.minimum(lower, fitted))
    upper = np.where(problem.exact, fitted, np.maximum(upper, fitted))
    floor, ceiling = problem.replace(prior=np.ones(sums.shape[1])).unknown_limits()
    if problem.prior_variance is not None:
        floor, ceiling = (
            np.where(problem.prior_variance == 0, problem.prior, end) for end in (floor, ceiling)
        )

    size = row_sizes(problem)
    matrix = sp.csc_array(sp.diags_array(1 / size) @ problem.operator.tosparse())
    greatest_entry = abs(matrix).max(axis=0).toarray()
    unit = 1 / np.where(greatest_entry > 0, greatest_entry, 1 / size.max())
    program = _Program(
        matrix @ sp.diags_array(unit), lower / size, upper / size, floor / unit, ceiling / unit
    )
    sums = sp.csr_array(sums @ sp.diags_array(unit))
    return np.column_stack([program.least(sums), -program.least(-sums)]) + 0.0


class _Program:
    """One set of constraints in HiGHS, which keeps its basis from objective to objective."""

    def __init__(
        self, matrix: sp.csc_array, lower: Array, upper: Array, floor: Array, ceiling: Array
    ) -> None:
        import highspy

        self.floor, self.ceiling = floor, np.minimum(ceiling, _caps(matrix, upper, floor))
        self.status = highspy.HighsModelStatus
        self.highs: Any = highspy.Highs()
        for name, value in _OPTIONS.items():
            self.highs.setOptionValue(name, value)
        rows = matrix.tocsr()
        self.highs.addVars(floor.size, floor, ceiling)
        self.highs.addRows(lower.size, lower, upper, rows.nnz, rows.indptr, rows.indices, rows.data)

    def least(self, sums: sp.csr_array) -> Array:
        """The least of each sum."""
        # Each vertex found puts many other sums at their plain limits, which settles them too.
        limits = np.where(sums.data > 0, self.floor[sums.indices], self.ceiling[sums.indices])
        answers = sp.csr_array((sums.data * limits, sums.indices, sums.indptr), sums.shape).sum(
            axis=1
        )
        margin = 1e-12 * abs(sums).sum(axis=1)
        pending = np.diff(sums.indptr) > 0
        for row in range(sums.shape[0]):
            if pending[row]:
                part = slice(sums.indptr[row], sums.indptr[row + 1])
                answers[row], vertex = self._minimise(sums.indices[part], sums.data[part])
                pending &= sums @ vertex > answers + margin
        return answers

    def _minimise(self, columns: Positions, costs: Array) -> tuple[float, Array]:
        highs, status, scale = self.highs, self.status, abs(costs).max()
        highs.changeColsCost(columns.size, columns, costs / scale)
        highs.run()
        if highs.getModelStatus() not in (status.kOptimal, status.kUnbounded):
            highs.clearSolver()  # a long chain of warm starts can end in a poor basis
            highs.run()
        outcome, vertex = (
            highs.getModelStatus(),
            np.maximum(highs.getSolution().col_value, self.floor),
        )
        highs.changeColsCost(columns.size, columns, np.zeros(columns.size))
        if outcome == status.kUnbounded:
            return -np.inf, vertex
        if outcome != status.kOptimal:
            raise ConvergenceError(f"A bound was not found: {highs.modelStatusToString(outcome)}.")
        return float(costs @ vertex[columns]), vertex


def _caps(matrix: sp.csc_array, upper: Array, floor: Array) -> Array:
    """The most that each unknown can be, going by single rows with no negative entry."""
    room = np.where(matrix.min(axis=1).toarray() < 0, np.inf, upper - matrix @ floor)
    entries = matrix.tocoo()
    positive = entries.data > 0
    caps = np.full(floor.size, np.inf)
    np.minimum.at(caps, entries.col[positive], room[entries.row[positive]] / entries.data[positive])
    return floor + caps
