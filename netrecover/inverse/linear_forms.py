"""Users' matrices and sums of unknowns, as labelled arrays."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.aliases import MatrixLike, ValuesByLabel
from netrecover.arrays import Array, Matrix, Positions
from netrecover.errors import InputError
from netrecover.labels import (
    align,
    as_index,
    as_numbers,
    as_pandas,
    check_unique,
    listing,
    locate,
    show,
)

Unknowns: TypeAlias = Hashable | Iterable[Hashable]
"""One label, a list of labels, or a Boolean mask."""

Sums: TypeAlias = MatrixLike | pd.Series | Mapping[Any, Unknowns | ValuesByLabel]
"""A matrix, a DataFrame over some unknowns, or a dict from a name to labels or their weights."""


def as_matrix(matrix: MatrixLike, what: str) -> tuple[Matrix, pd.Index | None, pd.Index | None]:
    """A copy as a finite two-dimensional array, dense or sparse, with any labels."""
    matrix, rows, columns = as_pandas(matrix), None, None
    if isinstance(matrix, pd.DataFrame):
        unindexed = isinstance(matrix.index, pd.RangeIndex) and matrix.size
        if unindexed and isinstance(matrix.iat[0, 0], str) and matrix.shape[1] > 1:
            matrix = matrix.set_index(matrix.columns[0])  # polars and Arrow have no index
        rows, columns = matrix.index, matrix.columns
        check_unique(rows, f"The rows of {what}")
        check_unique(columns, f"The columns of {what}")
        if matrix.size and all(
            isinstance(kind, pd.SparseDtype) and kind.fill_value == 0 for kind in matrix.dtypes
        ):
            matrix = matrix.sparse.to_coo()
    if sp.issparse(matrix):
        values: Any = matrix
        values = sp.csc_array(values.reshape(1, -1) if values.ndim == 1 else values, copy=True)
        numbers = as_numbers(values.data, what)
    else:
        values = numbers = np.array(as_numbers(matrix, what), ndmin=2)
    if values.ndim != 2:
        raise InputError(f"{what} must be a matrix, but has shape {values.shape}.")
    if not np.isfinite(numbers).all():
        entries = sp.coo_array(values)
        bad = np.flatnonzero(~np.isfinite(entries.data))[0]
        row, column = entries.row[bad], entries.col[bad]
        raise InputError(
            f"{what} has {entries.data[bad]} in row {show(row if rows is None else rows[row])}, "
            f"column {show(column if columns is None else columns[column])}."
        )
    return values, rows, columns


def positions_of(unknowns: Unknowns, columns: pd.Index) -> Positions:
    """The positions of the chosen unknowns."""
    one = isinstance(unknowns, tuple) and locate([unknowns], columns)[0] >= 0
    if one or isinstance(unknowns, str) or not isinstance(unknowns, Iterable):
        return positions_of(pd.Index([unknowns], tupleize_cols=False), columns)
    labels = as_index(unknowns)
    if labels.dtype == bool:
        return np.flatnonzero(align(unknowns, columns, "The mask of unknowns", fill=0))
    positions = locate(labels, columns)
    if (positions < 0).any():
        raise InputError(f"There is no unknown called {listing(labels[positions < 0])}.")
    return positions


def as_sums(sums: Sums, columns: pd.Index, what: str) -> tuple[sp.csr_array, pd.Index]:
    """Weighted sums of unknowns, a row each, and their names."""
    if isinstance(sums, Mapping):
        rows = [sp.csr_array(_weights(terms, columns, what)[None]) for terms in sums.values()]
        return sp.vstack([sp.csr_array((0, len(columns))), *rows], format="csr"), as_index(sums)
    matrix, names, labels = as_matrix(
        sums.to_frame().T if isinstance(sums, pd.Series) else sums, what
    )
    matrix = sp.csr_array(matrix, dtype=float)
    if labels is not None:
        positions = positions_of(labels, columns)[matrix.indices]
        matrix = sp.csr_array(
            (matrix.data, positions, matrix.indptr), (matrix.shape[0], len(columns))
        )
    elif matrix.shape[1] != len(columns):
        raise InputError(f"{what} needs {len(columns):,} columns, but has {matrix.shape[1]:,}.")
    return matrix, pd.RangeIndex(matrix.shape[0]) if names is None else names


def _weights(terms: Unknowns | ValuesByLabel, columns: pd.Index, what: str) -> Array:
    if isinstance(terms, Mapping | pd.Series):
        return align(terms, columns, what, fill=0)
    return np.bincount(positions_of(terms, columns), minlength=len(columns)).astype(float)
