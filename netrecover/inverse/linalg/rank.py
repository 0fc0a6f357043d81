"""Which rows are independent of the others, by QR or Cholesky with pivoting."""

from __future__ import annotations

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from netrecover.arrays import Array, Mask, Positions
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.inverse.linalg.positive_definite import (
    MAX_DENSE_ROWS,
    fits_dense,
    invert_factor,
    to_unit_diagonal,
)
from netrecover.inverse.operators import Operator


def independent_rows(matrix: Array, tolerance: float = 1e-12) -> Mask:
    """A largest set of rows of a dense matrix of which none is a combination of the others."""
    rows = np.zeros(len(matrix), dtype=bool)
    if matrix.size:
        scaled = matrix
        for axis in (1, 0) * 4 + (1,):  # so that the units of neither rows nor columns count
            scaled = scaled / (np.linalg.norm(scaled, axis=axis, keepdims=True) + 1e-300)
        factor, order = scipy.linalg.qr(scaled.T, mode="r", pivoting=True)
        rows[order[: (abs(factor.diagonal()) > tolerance).sum()]] = True
    return rows


def independent_in_gram(gram: Array) -> Mask:
    """The same from the Gram matrix, which is overwritten: quicker, but blind below 1e-5."""
    return np.isin(np.arange(len(gram)), _pivoted_cholesky(gram)[0])


def invert_independent(gram: Array) -> tuple[Positions, Array]:
    """Such rows, in no set order, and the inverse of their Gram matrix in the memory of `gram`."""
    rows, factor, scale = _pivoted_cholesky(gram)
    rank = rows.size
    packed = factor.ravel("F")[: rank**2].reshape((rank, rank), order="F")
    if rank < len(factor):
        for column in range(rank):
            packed[:, column] = factor[:rank, column]
    return rows, invert_factor(packed, scale[rows])


def _pivoted_cholesky(gram: Array) -> tuple[Positions, Array, Array]:
    scale = to_unit_diagonal(gram)
    if not gram.diagonal().any():
        return np.zeros(0, np.intp), gram.T, scale
    with one_blas_thread.unless_long(len(gram) ** 3 / 3):
        factor, order, rank, _ = lapack.dpstrf(gram.T, 1e-10, lower=1, overwrite_a=1)
    return order[:rank].astype(np.intp) - 1, factor, scale


def independent(operator: Operator) -> Mask | None:
    """The same for an operator; None if it has too many rows to tell."""
    if fits_dense(operator, 0.02):
        return independent_rows(operator.tosparse().toarray(), 1e-10)
    if operator.shape[0] > MAX_DENSE_ROWS:
        return None
    if (merged := operator.merged()) is not None:
        operator = merged[0]
    return independent_in_gram(operator.gram(np.ones(operator.shape[1])))
