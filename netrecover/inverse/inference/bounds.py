"""The least and greatest values that the data allow, by linear programs with column generation."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from netrecover.arrays import Array, Positions
from netrecover.errors import ConvergenceError
from netrecover.inverse.problem import Problem
from netrecover.inverse.solver.infeasibility import row_sizes
from netrecover.progress import report

_FIRST_COLUMNS = 5

# Primal simplex, since a new objective leaves the last basis feasible.
_OPTIONS: dict[str, Any] = {
    "output_flag": False,
    "presolve": "off",
    "simplex_strategy": 4,
    "primal_feasibility_tolerance": 1e-9,
    "dual_feasibility_tolerance": 1e-9,
}


def data_bounds(problem: Problem, x: Array, slack: Array, sums: sp.csr_array) -> Array:
    """The least and greatest of each row of `sums @ x`, as two columns.

    A noisy row may miss its target by its `slack`, or by as much as the fit `x` does. The
    prior plays no part, not even its zeros.
    """
    lower, upper = problem.row_limits()
    noisy, fitted = problem.noisy, problem.operator.forward(x)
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
    matrix = sp.csc_array(problem.operator.tosparse(), dtype=float, copy=True)
    matrix.data /= size[matrix.indices]
    greatest_entry = abs(matrix).max(axis=0).toarray()
    unit = 1 / np.where(greatest_entry > 0, greatest_entry, 1 / size.max())
    matrix.data *= np.repeat(unit, np.diff(matrix.indptr))
    program = _Program(matrix, lower / size, upper / size, floor / unit, ceiling / unit, x / unit)
    sums = sp.csr_array(sums @ sp.diags_array(unit))
    return np.column_stack([program.least(sums), -program.least(-sums)]) + 0.0


class _Program:
    """One set of constraints in HiGHS, which keeps its basis from objective to objective.

    A vertex has few unknowns above their floors, so columns join only when the duals ask for
    them. The first variable is a multiple of the fit, which keeps the program feasible without
    the others.
    """

    def __init__(
        self,
        matrix: sp.csc_array,
        lower: Array,
        upper: Array,
        floor: Array,
        ceiling: Array,
        x: Array,
    ) -> None:
        import highspy

        self.matrix, self.floor, self.room = matrix, floor, ceiling - floor
        self.ceiling = np.minimum(ceiling, implied_ceilings(matrix, upper, floor))
        self.status = highspy.HighsModelStatus
        self.highs: Any = highspy.Highs()
        for name, value in _OPTIONS.items():
            self.highs.setOptionValue(name, value)
        base, none = matrix @ floor, np.zeros(0, np.int32)
        self.highs.addRows(lower.size, lower - base, upper - base, 0, none, none, np.zeros(0))
        self.batch = 200 + lower.size
        self.waiting = (self.room == np.inf) & (floor.size > 4 * self.batch)
        self.fit = np.where(self.waiting, x - floor, 0.0)
        self._add(sp.csc_array((matrix @ self.fit)[:, None]), np.ones(1))
        self.columns = np.zeros(0, np.intp)
        self._join(np.flatnonzero(~self.waiting & (self.room > 0)))
        self._join(_shortest_columns(matrix, np.flatnonzero(self.waiting)))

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
                report("Finding bounds", 1 - pending.mean())
                part = slice(sums.indptr[row], sums.indptr[row + 1])
                answers[row], vertex = self._minimise(
                    sums.indices[part], sums.data[part], answers[row] + margin[row]
                )
                pending &= sums @ vertex > answers + margin
        return answers

    def _minimise(self, columns: Positions, weights: Array, limit: float) -> tuple[float, Array]:
        """The least of a sum that cannot be below `limit`, and where it is reached."""
        costs = np.bincount(columns, weights / abs(weights).max(), self.floor.size).astype(float)
        while True:
            bounded, vertex, duals = self._solve(costs)
            least = float(weights @ vertex[columns]) if bounded else -np.inf
            if least <= limit or not self.waiting.any():
                return least, vertex
            reduced = np.where(self.waiting, costs - duals @ self.matrix, 0.0)
            wanted = np.flatnonzero(reduced < -1e-9)
            if not wanted.size:
                return least, vertex
            # Equal reduced costs are mostly those of equal columns, of which one is enough.
            self._join(wanted[np.unique(reduced[wanted], return_index=True)[1][: self.batch]])

    def _solve(self, costs: Array) -> tuple[bool, Array, Array]:
        """With the columns so far: whether the least is finite, a vertex, and its duals."""
        highs, status = self.highs, self.status
        listed = np.append(costs @ self.fit, costs[self.columns])
        highs.changeColsCost(listed.size, np.arange(listed.size), listed)
        highs.run()
        if highs.getModelStatus() not in (status.kOptimal, status.kUnbounded):
            highs.clearSolver()  # a long chain of warm starts can end in a poor basis
            highs.run()
        outcome, solution = highs.getModelStatus(), highs.getSolution()
        if outcome not in (status.kOptimal, status.kUnbounded):
            raise ConvergenceError(f"A bound was not found: {highs.modelStatusToString(outcome)}.")
        values = np.maximum(solution.col_value, 0)
        vertex = self.floor + values[0] * self.fit
        vertex[self.columns] += values[1:]
        report()
        return outcome == status.kOptimal, vertex, np.array(solution.row_dual)

    def _join(self, columns: Positions) -> None:
        self._add(self.matrix[:, columns], self.room[columns])
        self.columns, self.waiting[columns] = np.append(self.columns, columns), False

    def _add(self, block: sp.csc_array, most: Array) -> None:
        zeros = np.zeros(most.size)
        self.highs.addCols(
            most.size, zeros, zeros, most, block.nnz, block.indptr, block.indices, block.data
        )


def _shortest_columns(matrix: sp.csc_array, among: Positions) -> Positions:
    """A few distinct columns of each row, with the fewest entries. They act much as slacks do."""
    fingerprints = np.random.default_rng(0).uniform(1, 2, matrix.shape[0]) @ matrix
    among = among[np.unique(fingerprints[among], return_index=True)[1]]
    among = among[np.argsort(np.diff(matrix.indptr)[among], kind="stable")]
    rows = matrix[:, among].tocsr()
    place = np.arange(rows.nnz) - np.repeat(rows.indptr[:-1], np.diff(rows.indptr))
    return among[np.unique(rows.indices[place < _FIRST_COLUMNS])]


def implied_ceilings(matrix: sp.sparray, upper: Array, floor: Array) -> Array:
    """The most that each unknown can be, going by single rows with no negative entry."""
    room = np.where(matrix.min(axis=1).toarray() < 0, np.inf, upper - matrix @ floor)
    entries = matrix.tocoo()
    positive = entries.data > 0
    caps = np.full(floor.size, np.inf)
    np.minimum.at(caps, entries.col[positive], room[entries.row[positive]] / entries.data[positive])
    return floor + caps
