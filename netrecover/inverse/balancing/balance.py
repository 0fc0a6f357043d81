"""`balance`: a table from its row and column totals."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.aliases import VectorLike
from netrecover.arrays import Array, Matrix, Positions
from netrecover.divergence import Divergence, DivergenceLike
from netrecover.errors import InfeasibleError
from netrecover.inverse.balancing.max_flow import SLACK
from netrecover.inverse.balancing.solver import TwoWayFit, fit_margins
from netrecover.inverse.balancing.support import check_sums
from netrecover.inverse.balancing.tables import CellsLike, TwoWayTable, prepare, without
from netrecover.inverse.operators import dense
from netrecover.inverse.selection import Score, fit_or_choose
from netrecover.labels import listing
from netrecover.limits import check_size
from netrecover.summary import Result, Summary, table_property

_FOLDS = 5


def balance(
    prior: CellsLike | None,
    row_totals: VectorLike,
    column_totals: VectorLike,
    divergence: DivergenceLike = 0,
    *,
    diagonal: bool = True,
    known: CellsLike | None = None,
) -> BalancedTable:
    """The table with these totals that is closest to a prior. Gamma 0 is RAS, or Furness.

    Parameters
    ----------
    prior
        A matrix (array, sparse matrix or DataFrame), a long table `origin, destination, flow`, a
        Series or dict keyed by cell, or None for a uniform one. Its scale does not matter. Cells
        that are zero, or that a long table leaves out, stay zero.
    row_totals, column_totals
        A Series or dict, aligned by label, or a list in the prior's order.
    divergence
        A gamma, a name or a `Divergence`. "auto" chooses by the `known` cells, and else takes 0.
    diagonal
        False empties each cell whose row and column have the same label.
    known
        Cells whose values are known, which are kept as given: a long table, a dict, or a
        matrix with NaN elsewhere.

    Raises
    ------
    InfeasibleError
        If the two sums differ, or the empty cells leave no table with these totals.

    Examples
    --------
    >>> import netrecover as nr
    >>> nr.balance([[1, 1], [1, 0]], [3, 2], [4, 1]).matrix.round(6).to_numpy()
    array([[2., 1.],
           [2., 0.]])
    """
    table = prepare(prior, row_totals, column_totals, diagonal, known)
    return fit_or_choose(partial(_fit, table, None), divergence)


@dataclass(frozen=True, eq=False, repr=False)
class BalancedTable(Result):
    """The result of `balance`.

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
        prior = _open_prior(self._table)
        cells = prior.nonzero() if sp.issparse(prior) else (prior > 0).nonzero()
        x, prior = _at(self._fit.x, *cells), _at(prior, *cells)
        return self.divergence(x, prior * (x.sum() / prior.sum())) if x.any() else 0.0

    def refit(self, divergence: DivergenceLike) -> BalancedTable:
        """The same problem under another divergence, started from this answer."""
        return fit_or_choose(partial(_fit, self._table, self._fit), divergence)

    def score(self) -> Score:
        """The error on known cells when they are held out. Totals alone cannot choose."""
        table, known = self._table, self._table.known
        # A known cell that the prior bars could not be predicted, and may be needed for a fit.
        open_cells = np.flatnonzero(_at(table.prior, known.row, known.column) > 0)
        if len(open_cells) < 2:
            return Score([], "each total follows from the others, and too few cells are known")
        errors = self._held_out_errors(table, open_cells)
        if errors.max() <= 10 * SLACK * table.row_totals.max():
            # That is no merit if any other prior on the same cells does as well.
            other = sp.csr_array(table.prior, copy=True)
            other.data = np.random.default_rng(0).uniform(1, 2, other.nnz)
            rival = self._held_out_errors(replace(table, prior=other), open_cells)
            if rival.max() <= 10 * SLACK * table.row_totals.max():
                return Score([], "the known cells follow from the totals")
        usual = table.row_totals.sum() / len(self._cells[0])
        return Score(errors / usual, "absolute error on held-out known cells, over the mean cell")

    def summary(self) -> Summary:
        """The fit, and the cells that changed most."""
        table, (row, column) = self._table, self._cells
        prior, flow = _at(table.prior, row, column), _at(self._fit.x, row, column)
        facts = {
            "divergence": str(self.divergence),
            "rows": len(table.rows),
            "columns": len(table.columns),
            "cells": len(row),
            "known cells": len(table.known.value),
            "total": table.row_totals.sum(),
            "prior total": prior.sum(),
            "distance from the prior": self.distance,
            "largest residual": self.residuals.abs().max(),
            "Newton steps": self._fit.steps,
        }
        most = pd.Series(abs(flow - prior)).nlargest(8).index
        largest = self._changes(row[most], column[most])
        lost = (flow == 0) & (prior > 0)
        emptied = self._index(row[lost], column[lost])
        notes = [f"Positive in the prior, but zero here: {listing(emptied)}."] * bool(len(emptied))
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

    @cached_property
    def _cells(self) -> tuple[Positions, Positions]:
        known = self._table.known
        listed = _with(self._table.prior, known.row, known.column, 1 + known.value) > 0
        listed = listed if isinstance(listed, np.ndarray) else listed.sorted_indices()
        row, column = listed.nonzero()
        return row, column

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
        return pd.DataFrame(dense(values), self._table.rows, self._table.columns, copy=False)


def _fit(table: TwoWayTable, start: TwoWayFit | None, divergence: Divergence) -> BalancedTable:
    known = table.known
    check_sums(table.row_totals, table.column_totals)
    rows = _remainder(table.row_totals, known.row, known.value, table.rows, "row")
    columns = _remainder(table.column_totals, known.column, known.value, table.columns, "column")
    if len(known.value) and rows.any() and columns.any():
        columns *= rows.sum() / columns.sum()  # rounding in the whole may be large beside the rest
    labels = table.rows, table.columns
    margins = fit_margins(_open_prior(table), rows, columns, divergence, start, labels)
    x = _with(margins.x, known.row, known.column, known.value)
    return BalancedTable(divergence, table, replace(margins, x=x))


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
