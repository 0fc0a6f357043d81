"""A user's table and totals, checked and aligned for balancing."""

from __future__ import annotations

from collections.abc import Mapping, Sized
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp
from pandas.api.types import is_integer_dtype, is_numeric_dtype

from netrecover.aliases import MatrixLike, ValuesByLabel, VectorLike
from netrecover.arrays import Array, Matrix, Positions
from netrecover.columns import demand_table, is_long_demand
from netrecover.errors import InputError
from netrecover.labels import (
    align,
    amounts,
    as_index,
    as_numbers,
    as_pandas,
    by_label,
    check_unique,
    listing,
    locate,
    show,
)
from netrecover.limits import check_memory, check_size

CellsLike = MatrixLike | ValuesByLabel
"""A matrix, a long table, or a Series or dict keyed by cell."""

_LONG_NAMES = ["origin", "destination", "flow"]


@dataclass(frozen=True, eq=False)
class CellValues:
    """Some cells of a table, by position, with their values."""

    row: Positions
    column: Positions
    value: Array

    def __getitem__(self, chosen: Positions) -> CellValues:
        return CellValues(self.row[chosen], self.column[chosen], self.value[chosen])


@dataclass(frozen=True, eq=False)
class TwoWayTable:
    """A balancing problem. `prior` is a dense or CSR array of our own."""

    prior: Matrix
    rows: pd.Index
    columns: pd.Index
    row_totals: Array
    column_totals: Array
    known: CellValues
    signed: bool  # whether the prior has negative cells

    @property
    def totals(self) -> Array:
        """The rows' and then the columns'."""
        return np.concatenate([self.row_totals, self.column_totals])


def prepare(
    prior: CellsLike | None,
    row_totals: VectorLike,
    column_totals: VectorLike,
    diagonal: bool,
    known: CellsLike | None,
) -> TwoWayTable:
    """Check the arguments of `balance`, and put them in one order."""
    prior, known = as_pandas(prior), as_pandas(known)
    row_totals, column_totals = by_label(row_totals), by_label(column_totals)
    if prior is None:
        rows, columns = _labels(row_totals, "row_totals"), _labels(column_totals, "column_totals")
        check_size("dense cells", len(rows) * len(columns), "The table")
        _check_dense(len(rows), len(columns))
        values: Matrix = np.ones((len(rows), len(columns)))
    elif (long := _as_long(prior, "prior", signed=True)) is not None:
        rows = _long_labels(long["origin"], row_totals, "row_totals")
        columns = _long_labels(long["destination"], column_totals, "column_totals")
        cells = _locate_cells(long, rows, columns, "prior")
        values = sp.csr_array((cells.value, (cells.row, cells.column)), (len(rows), len(columns)))
    else:
        values, rows, columns = _matrix(prior, row_totals, column_totals)
    if not len(rows) or not len(columns):
        raise InputError("The table is empty.")
    signed = _has_negative_cells(values, rows, columns)
    if not isinstance(values, np.ndarray):
        values.eliminate_zeros()
        if values.nnz > 0.2 * len(rows) * len(columns):
            _check_dense(len(rows), len(columns))
            values = values.toarray()
    if not diagonal:
        own = locate(rows, columns)
        if (own < 0).all():
            raise InputError("The table has no diagonal: no row has the label of a column.")
        values = without(values, np.flatnonzero(own >= 0), own[own >= 0])
    totals = (
        _totals(row_totals, rows, "row_totals", signed),
        _totals(column_totals, columns, "column_totals", signed),
    )
    return TwoWayTable(values, rows, columns, *totals, _known(known, rows, columns, signed), signed)


def _check_dense(rows: int, columns: int) -> None:
    # The prior, the same without some cells, and the answer.
    check_memory(3 * 8 * rows * columns, f"A table of {rows:,} by {columns:,}")


def _totals(totals: VectorLike, labels: pd.Index, what: str, signed: bool) -> Array:
    if not signed:
        return amounts(totals, labels, what)
    values = align(totals, labels, what)
    if not (finite := np.isfinite(values)).all():
        raise InputError(f"{what} must be finite; see {listing(labels[~finite])}.")
    return values


def _known(known: CellsLike | None, rows: pd.Index, columns: pd.Index, signed: bool) -> CellValues:
    """The cells of a long table, or those of a matrix that are not NaN."""
    if known is None or (isinstance(known, Sized) and not len(known)):
        return CellValues(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))
    if (long := _as_long(known, "known", signed)) is None:
        values = as_numbers(known, "known")
        if isinstance(known, pd.DataFrame):
            sides = known.index, known.columns
        elif values.shape == (len(rows), len(columns)):
            sides = rows, columns
        else:
            raise InputError("known must be a long table, a dict, or a matrix like the prior.")
        row, column = np.nonzero(~np.isnan(values))
        long = pd.DataFrame({"origin": sides[0][row], "destination": sides[1][column]})
        long["flow"] = values[row, column]
        bad = ((long["flow"] < 0) & (not signed)) | np.isinf(long["flow"])
        for origin, destination, flow in long[bad].itertuples(index=False):
            raise InputError(f"The known cell {show((origin, destination))} cannot be {flow:g}.")
    return _locate_cells(long, rows, columns, "known")


def without(matrix: Matrix, row: Positions, column: Positions) -> Matrix:
    """A copy of a dense or CSR array in which these cells are zero."""
    if sp.issparse(matrix):
        return matrix - matrix * sp.csr_array((np.ones(len(row)), (row, column)), matrix.shape)
    matrix = matrix.copy()
    matrix[row, column] = 0
    return matrix


def _is_long(table: pd.DataFrame) -> bool:
    """Whether a frame has a row per cell: by its column names, or as two labels and a value."""
    return is_long_demand([*_renamed(table).columns, *table.index.names])


def _renamed(table: pd.DataFrame) -> pd.DataFrame:
    if table.shape[1] != 3 or is_long_demand(table.columns):
        return table
    names = [str(name).strip().lower() for name in table.columns]
    if {"row", "column"} < set(names) or {"row", "col"} < set(names):
        standard = {"row": "origin", "column": "destination", "col": "destination"}
        return table.set_axis([standard.get(name, "flow") for name in names], axis=1)
    numeric = [is_numeric_dtype(kind) for kind in table.dtypes]
    return table.set_axis(_LONG_NAMES, axis=1) if numeric[2] and not numeric[1] else table


def _as_long(table: CellsLike | None, what: str, signed: bool) -> pd.DataFrame | None:
    if isinstance(table, pd.DataFrame) and _is_long(table):
        return demand_table(_renamed(table), what, signed=signed)
    return (
        demand_table(table, what, signed=signed) if isinstance(table, Mapping | pd.Series) else None
    )


def _matrix(
    prior: CellsLike | None, row_totals: VectorLike, column_totals: VectorLike
) -> tuple[Matrix, pd.Index, pd.Index]:
    if sp.issparse(prior):
        values = sp.csr_array(prior, dtype=float, copy=True)
        values.sum_duplicates()
    else:
        values = as_numbers(prior, "prior")
        if values.ndim == 2:
            _check_dense(*values.shape)
        values = np.array(values)
    if values.ndim != 2:
        raise InputError(f"prior must be a matrix or a long table, but has shape {values.shape}.")
    if isinstance(prior, pd.DataFrame):
        check_unique(prior.index, "The prior's index")
        check_unique(prior.columns, "The prior's header")
        return values, prior.index, prior.columns
    # A bare matrix has no labels, so it takes those of the totals, unless they are positions.
    sides = []
    for totals, size in zip((row_totals, column_totals), values.shape, strict=True):
        labels = _labels(totals, "The totals")
        if len(labels) != size or (
            size and is_integer_dtype(labels) and (labels.min(), labels.max()) == (0, size - 1)
        ):
            labels = pd.RangeIndex(size)
        sides.append(labels)
    rows, columns = sides
    # Row i and column i of a square table on one set of zones are the same zone.
    same = len(rows) == len(columns) and (rows.equals(columns) or rows.isin(columns).all())
    return values, rows, rows if same else columns


def _labels(totals: VectorLike, what: str) -> pd.Index:
    if isinstance(totals, pd.Series | pd.DataFrame):
        check_unique(totals.index, what)
        return totals.index
    if isinstance(totals, Mapping):
        return as_index(totals)
    return pd.RangeIndex(as_numbers(totals, what).size)


def _long_labels(ids: pd.Series, totals: VectorLike, what: str) -> pd.Index:
    """The labels of one side of a long table. Its totals may name more than its cells do."""
    if isinstance(totals, Mapping | pd.Series | pd.DataFrame):
        return _labels(totals, what)
    labels = as_index(pd.unique(ids))
    if not labels.is_monotonic_increasing:
        raise InputError(f"{what} needs labels, since the long table gives them no plain order.")
    return labels


def _locate_cells(table: pd.DataFrame, rows: pd.Index, columns: pd.Index, what: str) -> CellValues:
    places = []
    for end, labels, side in (("origin", rows, "rows"), ("destination", columns, "columns")):
        ids = pd.Index(table[end])
        places.append(locate(ids, labels))
        if (unknown := ids[places[-1] < 0].unique()).size:
            raise InputError(f"{what} has cells in {side} with no total: {listing(unknown)}.")
    if pd.Index(places[0] * len(columns) + places[1]).has_duplicates:
        raise InputError(f"{what} lists a cell twice. Balance one table at a time.")
    return CellValues(places[0], places[1], table["flow"].to_numpy(copy=True))


def _has_negative_cells(values: Matrix, rows: pd.Index, columns: pd.Index) -> bool:
    """Whether there are any. A cell that is not finite is refused."""
    numbers = values if isinstance(values, np.ndarray) else values.data
    # As unsigned integers, negative floats and NaN all rank above infinity: one pass finds any.
    if numbers.view(np.uint64).max(initial=0) < np.array(np.inf).view(np.uint64):
        return False
    cells = sp.coo_array(values)
    for cell in np.flatnonzero(~np.isfinite(cells.data))[:1]:
        raise InputError(
            f"The prior at {show((rows[cells.row[cell]], columns[cells.col[cell]]))} is "
            f"{cells.data[cell]:g}, but must be finite. Use 0 for an empty cell."
        )
    return bool((cells.data < 0).any())
