"""Which rows are independent of the others, by QR or Cholesky with pivoting."""

from __future__ import annotations

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from netrecover.arrays import Array, Mask
from netrecover.inverse.linalg.positive_definite import MAX_DENSE_ROWS, fits_dense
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
    """The same from the rows' Gram matrix: quicker, but blind to differences below 1e-5."""
    rows = np.zeros(len(gram), dtype=bool)
    if gram.any():
        scale = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
        _, order, rank, _ = lapack.dpstrf((gram * scale * scale[:, None]).T, 1e-10, overwrite_a=1)
        rows[order[:rank] - 1] = True
    return rows


def independent(operator: Operator) -> Mask | None:
    """The same for an operator; None if it has too many rows to tell."""
    if fits_dense(operator, 0.02):
        return independent_rows(operator.tosparse().toarray(), 1e-10)
    if operator.shape[0] > MAX_DENSE_ROWS:
        return None
    if (merged := operator.merged()) is not None:
        operator = merged[0]
    return independent_in_gram(operator.gram(np.ones(operator.shape[1])))
