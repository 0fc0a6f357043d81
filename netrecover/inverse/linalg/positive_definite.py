"""Solving with positive semi-definite matrices: by Cholesky, or by conjugate gradients."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import blas, lapack

from netrecover.arrays import Array
from netrecover.errors import ConvergenceError
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.inverse.operators import Operator

Solver = Callable[[Array], Array]

MAX_DENSE_ROWS = 12_000
"""Above this many rows no dense Hessian is formed: it would take over a gigabyte."""


class Cholesky:
    """A factor of a positive semi-definite matrix, which it overwrites. Call it to solve.

    Rows are scaled to a unit diagonal, so units do not matter. A ridge at the level of rounding
    lets redundant rows through.
    """

    def __init__(self, matrix: Array, ridge: float = 0.0) -> None:
        size = len(matrix)
        diagonal = matrix.diagonal()
        self.scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
        matrix *= self.scale
        matrix *= self.scale[:, None]
        self.ridge = ridge or 2e-16 * (size + 50)
        while True:
            np.fill_diagonal(matrix, 1 + self.ridge)
            with one_blas_thread.unless_long(size**3 / 3):
                self.factor, failed = lapack.dpotrf(matrix.T, lower=1, overwrite_a=1, clean=0)
            if not failed:
                return
            if self.ridge > 1:
                raise ConvergenceError("The Hessian overflowed. Rescale the data or the prior.")
            # LAPACK left the other triangle alone, so the matrix can be restored from it.
            kept = np.triu(self.factor, 1)
            matrix, self.ridge = kept + kept.T, 100 * self.ridge

    def __call__(self, rhs: Array) -> Array:
        """The solution for a vector, or for each column of a matrix."""
        if not rhs.size:
            return rhs
        if rhs.ndim > 1:
            scale = self.scale[:, None]
            return scale * lapack.dpotrs(self.factor, scale * rhs, lower=1)[0]
        half = blas.dtrsv(self.factor, self.scale * rhs, lower=1)  # thrice as fast as dpotrs
        return self.scale * blas.dtrsv(self.factor, half, lower=1, trans=1)

    def inverse(self) -> Array:
        """The whole inverse."""
        lower = np.tril(lapack.dpotri(self.factor, lower=1)[0] if self.scale.size else self.factor)
        return (lower + np.tril(lower, -1).T) * self.scale * self.scale[:, None]


def conjugate_gradients(
    multiply: Solver, rhs: Array, precondition: Solver, accuracy: float, max_iter: int
) -> tuple[Array, int, bool]:
    """Preconditioned conjugate gradients: a solution, the steps, and if `accuracy` was reached.

    Redundant rows leave rounding that no step can remove, and chasing it ruins the solution. So
    the best iterate is kept, and the search ends once the residual has clearly begun to grow.
    """
    solution, residual = np.zeros_like(rhs), rhs.copy()
    search = precondition(residual)
    size = float(residual @ search)
    best, least, goal, step = search, np.inf, accuracy**2 * size, 0
    while step < max_iter:
        step += 1
        image = multiply(search)
        if not (curvature := search @ image) > 0:
            break
        solution = solution + size / curvature * search
        residual -= size / curvature * image
        smoothed = precondition(residual)
        size, previous = float(residual @ smoothed), size
        if size < least:
            best, least = solution, size
        if size <= goal or size > 1e4 * least:
            break
        search = smoothed + size / previous * search
    return best, step, bool(size <= goal)


def fits_dense(operator: Operator, seconds: float) -> bool:
    """Whether a QR of the whole matrix takes no more than about this long."""
    rows, columns = operator.shape
    return rows * (rows + 50) * (rows + columns) <= 1e10 * seconds
