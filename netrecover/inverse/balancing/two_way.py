"""A matrix from its row and column totals: the fit, and its result."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Matrix, Positions
from netrecover.divergence import ENTROPY, Divergence, DivergenceLike
from netrecover.errors import InfeasibleError
from netrecover.inverse.balancing.max_flow import SLACK
from netrecover.inverse.balancing.solver import TwoWayFit, fit_margins, listed_problem, solve_listed
from netrecover.inverse.balancing.support import check_sums
from netrecover.inverse.balancing.tables import TwoWayTable, without
from netrecover.inverse.linear_forms import Sums, Unknowns
from netrecover.inverse.operators import dense
from netrecover.inverse.problem import Problem, Solution
from netrecover.inverse.result import Recovery
from netrecover.inverse.rounding import SINGLE_PRECISION, despite_rounding
from netrecover.inverse.selection import Score, fit_or_choose
from netrecover.labels import listing, show
from netrecover.limits import check_memory, check_size
from netrecover.summary import Result, Summary, table_property

_FOLDS = 5
_BYTES_PER_LISTED_CELL = 80


def fit_two_way(table: TwoWayTable, divergence: DivergenceLike, single: bool) -> BalancedTable:
    """The balanced table. If its totals are in `single` precision, they need agree only to that."""
    rows, columns = table.row_totals.sum(), table.column_totals.sum()
    if single and not table.signed and 0 < abs(rows - columns) <= SINGLE_PRECISION * rows:
        table = replace(table, column_totals=table.column_totals * (rows / columns))

    def fit(totals: Array) -> BalancedTable:
        rows, columns = np.split(totals, [len(table.rows)])
        posed = replace(table, row_totals=rows, column_totals=columns)
        return fit_or_choose(partial(_fit, posed, None), divergence)

    return despite_rounding(fit, table.totals, partial(_problem, table, ENTROPY), single)


@dataclass(frozen=True, eq=False, repr=False)
class BalancedTable(Result):
    """The result of `balance` with row and column totals.

    Attributes
    ----------
    divergence
        The one that was minimised.
    """

    divergence: Divergence
    _table: TwoWayTable
    _fit: TwoWayFit

    @table_property
    def matrix(self) -> pd.DataFrame:
        """The balanced table."""
        return self._frame(self._fit.x)

    @table_property
    def prior(self) -> pd.DataFrame:
        """The prior as a matrix, in its own units."""
        return self._frame(self._table.prior)

    @table_property
    def table(self) -> pd.DataFrame:
        """The cells that the prior leaves open or that are known: `origin, destination, flow`."""
        return self.x.reset_index()

    @table_property
    def x(self) -> pd.Series:
        """The same cells as a Series."""
        return pd.Series(_at(self._fit.x, *self._cells), self._index(*self._cells), name="flow")

    @table_property
    def changes(self) -> pd.DataFrame:
        """For each cell of `x`: `prior`, `flow`, their difference `change`, and their `ratio`."""
        return self._changes(*self._cells)

    @table_property
    def residuals(self) -> pd.Series:
        """Each total less the table's sum, by side ("row" or "column") and label."""
        table, x = self._table, self._fit.x
        sides = {
            "row": pd.Series(table.row_totals - x.sum(axis=1), table.rows.to_flat_index()),
            "column": pd.Series(table.column_totals - x.sum(axis=0), table.columns.to_flat_index()),
        }
        return pd.concat(sides, names=["side", "label"]).rename("residual")

    @cached_property
    def distance(self) -> float:
        """The divergence of the cells that were not known from their prior, scaled to their sum."""
        prior, x, known = _open_prior(self._table), self._fit.x, self._table.known
        scale = 1.0 if self._table.signed else (x.sum() - known.value.sum()) / (prior.sum() or 1.0)
        if scale <= 0:
            return 0.0
        return sum(
            self.divergence(abs(_at(x, *cells)), scale * abs(_at(prior, *cells)))
            for cells in _in_blocks(prior)
        )

    def bounds(self, cells: Unknowns | None = None, sums: Sums | None = None) -> pd.DataFrame:
        """The least and greatest values that the totals allow, as `Recovery.bounds` gives them."""
        return self._recovery.bounds(cells, sums)

    def intervals(
        self, level: float = 0.9, cells: Unknowns | None = None, sums: Sums | None = None
    ) -> pd.DataFrame:
        """Intervals for cells or their sums, as `Recovery.intervals` gives them."""
        return self._recovery.intervals(level, cells, sums)

    def refit(self, divergence: DivergenceLike) -> BalancedTable:
        """The same problem under another divergence, started from this answer."""
        return fit_or_choose(partial(_fit, self._table, self._fit), divergence)

    def score(self) -> Score:
        """The error on known cells when they are held out. Totals alone cannot choose."""
        table, known = self._table, self._table.known
        # A known cell that the prior bars could not be predicted, and may be needed for a fit.
        open_cells = np.flatnonzero(_at(table.prior, known.row, known.column) != 0)
        if len(open_cells) < 2:
            return Score([], "each total follows from the others, and too few cells are known")
        errors = self._held_out_errors(table, open_cells)
        if errors.max() <= 10 * SLACK * abs(table.row_totals).max():
            # That is no merit if any other prior on the same cells does as well.
            other = sp.csr_array(table.prior, copy=True)
            other.data = np.sign(other.data) * np.random.default_rng(0).uniform(1, 2, other.nnz)
            rival = self._held_out_errors(replace(table, prior=other), open_cells)
            if rival.max() <= 10 * SLACK * abs(table.row_totals).max():
                return Score([], "the known cells follow from the totals")
        usual = abs(self._fit.x).sum() / len(self._cells[0])
        return Score(errors / usual, "absolute error on held-out known cells, over the mean cell")

    def summary(self) -> Summary:
        """The fit, and the cells that changed most."""
        table, count = self._table, 0
        most, emptied, negative = [], [], []
        for row, column in _in_blocks(self._listed):
            prior, flow = _at(table.prior, row, column), _at(self._fit.x, row, column)
            cells, count = np.array([row, column]), count + len(row)
            most.append(cells[:, pd.Series(abs(flow - prior)).nlargest(8).index])
            emptied.append(cells[:, (flow == 0) & (prior > 0)])
            negative.append(cells[:, prior < 0])
        facts = {
            "divergence": str(self.divergence),
            "rows": len(table.rows),
            "columns": len(table.columns),
            "cells": count,
            "known cells": len(table.known.value),
            "total": table.row_totals.sum(),
            "prior total": table.prior.sum(),
            "distance from the prior": self.distance,
            "largest residual": self.residuals.abs().max(),
            "Newton steps": self._fit.steps,
        }
        largest = self._changes(*np.hstack(most))
        largest = largest.iloc[np.argsort(-abs(largest["change"].to_numpy()), kind="stable")[:8]]
        named = {
            "Positive in the prior, but zero here": self._index(*np.hstack(emptied)),
            "Negative in the prior, and kept so": self._index(*np.hstack(negative)),
        }
        notes = [f"{what}: {listing(cells)}." for what, cells in named.items() if len(cells)]
        return Summary("Balanced table", facts, {"Largest changes": largest}, notes)

    def __repr__(self) -> str:
        rows, columns = self._table.prior.shape
        return f"<BalancedTable: {rows:,} by {columns:,}, {self.divergence}>"

    def _held_out_errors(self, table: TwoWayTable, cells: Positions) -> Array:
        known, errors = table.known, np.empty(len(cells))
        for fold in range(min(_FOLDS, len(cells))):
            held = cells[fold::_FOLDS]
            rest = replace(table, known=known[np.delete(np.arange(len(known.value)), held)])
            x = _fit(rest, self._fit, self.divergence)._fit.x
            errors[fold::_FOLDS] = _at(x, known.row[held], known.column[held]) - known.value[held]
        return abs(errors)

    @property
    def _listed(self) -> Matrix:
        """A matrix that is not zero at the open and the known cells."""
        known = self._table.known
        return _with(_open_prior(self._table), known.row, known.column, np.ones(len(known.value)))

    @cached_property
    def _cells(self) -> tuple[Positions, Positions]:
        listed = self._listed
        check_memory(_BYTES_PER_LISTED_CELL * listed.size, "A row for each cell (use .matrix)")
        row, column = np.hstack([*_in_blocks(listed)])
        return row, column

    @cached_property
    def _recovery(self) -> Recovery:
        """The same fit with an unknown for each cell."""
        problem = _problem(self._table, self.divergence)
        cells = _prior_cells(self._table)
        x, signs = abs(_at(self._fit.x, *cells.coords)), np.where(cells.data < 0, -1.0, 1.0)
        solution = Solution(x, self._fit.multipliers, problem.operator.forward(x), x == 0, 0)
        labels = self.residuals.index, self._index(*cells.coords)
        return Recovery(problem, solution, *labels, _signs=signs if self._table.signed else None)

    def _index(self, row: Positions, column: Positions) -> pd.MultiIndex:
        levels = [self._table.rows.to_flat_index(), self._table.columns.to_flat_index()]
        return pd.MultiIndex(levels, [row, column], names=["origin", "destination"])

    def _changes(self, row: Positions, column: Positions) -> pd.DataFrame:
        values = {"prior": self._table.prior, "flow": self._fit.x}
        frame = pd.DataFrame(
            {name: _at(matrix, row, column) for name, matrix in values.items()},
            self._index(row, column),
        )
        return frame.assign(change=frame.flow - frame.prior, ratio=frame.flow / frame.prior)

    def _frame(self, values: Matrix) -> pd.DataFrame:
        check_size("dense cells", np.prod(values.shape, dtype=float), "The matrix (use .table)")
        check_memory(16 * np.prod(values.shape, dtype=float), "The matrix (use .table)")
        return pd.DataFrame(dense(values), self._table.rows, self._table.columns, copy=False)


def _fit(table: TwoWayTable, start: TwoWayFit | None, divergence: Divergence) -> BalancedTable:
    known = table.known
    check_sums(table.row_totals, table.column_totals)
    if table.signed:
        # GRAS at gamma 0. The totals give the prior no scale, so it counts as it is.
        names = [f"row {show(r)}" for r in table.rows] + [
            f"column {show(c)}" for c in table.columns
        ]
        ends = np.concatenate([known.row, known.column + len(table.rows)])
        totals = table.totals - np.bincount(ends, np.tile(known.value, 2), len(names))
        fit = solve_listed(_open_prior(table), totals, divergence, None, pd.Index(names))
        x = _with(fit.x, known.row, known.column, known.value)
        return BalancedTable(divergence, table, replace(fit, x=x))
    rows = _remainder(table.row_totals, known.row, known.value, table.rows, "row")
    columns = _remainder(table.column_totals, known.column, known.value, table.columns, "column")
    if len(known.value) and rows.any() and columns.any():
        columns *= rows.sum() / columns.sum()  # rounding in the whole may be large beside the rest
    labels = table.rows, table.columns
    margins = fit_margins(_open_prior(table), rows, columns, divergence, start, labels)
    x = _with(margins.x, known.row, known.column, known.value)
    return BalancedTable(divergence, table, replace(margins, x=x))


def _prior_cells(table: TwoWayTable) -> sp.coo_array:
    """The open cells at the totals' scale, and then the known ones, as a list."""
    prior, known = sp.coo_array(_open_prior(table)), table.known
    scale = (
        1.0 if table.signed else (table.row_totals.sum() - known.value.sum()) / (prior.sum() or 1)
    )
    coords = np.append(prior.row, known.row), np.append(prior.col, known.column)
    return sp.coo_array((np.append(prior.data * max(scale, 0), known.value), coords), prior.shape)


def _problem(table: TwoWayTable, divergence: Divergence) -> Problem:
    """The problem of `_prior_cells`, with the known ones frozen."""
    problem = listed_problem(_prior_cells(table), table.totals, divergence)
    free = np.arange(problem.prior.size, 0, -1) > len(table.known.value)
    return problem if free.all() else problem.replace(prior_variance=free.astype(float))


def _in_blocks(matrix: Matrix) -> Iterator[tuple[Positions, Positions]]:
    """The cells that are not zero, in order, about a million at a time."""
    height = max(1, 2**20 * matrix.shape[0] // max(matrix.size, 1))
    for top in range(0, matrix.shape[0], height):
        block = matrix[top : top + height]
        row, column = (block if isinstance(block, np.ndarray) else block.sorted_indices()).nonzero()
        yield row + top, column


def _open_prior(table: TwoWayTable) -> Matrix:
    known = table.known
    return without(table.prior, known.row, known.column) if len(known.value) else table.prior


def _remainder(
    totals: Array, place: Positions, values: Array, labels: pd.Index, side: str
) -> Array:
    """What the known cells leave of each total."""
    left = totals - np.bincount(place, values, len(totals))
    if (over := left < -SLACK * totals).any():
        raise InfeasibleError(
            f"The known cells exceed the {side} total of {listing(labels[over])}.",
            labels[over],
            -left.min(),
        )
    return np.where(left > SLACK * totals, left, 0.0)


def _with(matrix: Matrix, row: Positions, column: Positions, values: Array) -> Matrix:
    """A dense or CSR array with these values added to these cells."""
    return matrix + sp.csr_array((values, (row, column)), matrix.shape) if len(values) else matrix


def _at(matrix: Matrix, row: Positions, column: Positions) -> Array:
    return matrix[row, column] if len(row) else np.zeros(0)
