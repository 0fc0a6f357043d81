"""Solving with positive semi-definite matrices: by Cholesky, or by conjugate gradients."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np
from scipy.linalg import blas, lapack

from netrecover.arrays import Array
from netrecover.errors import ConvergenceError, InputError
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.inverse.operators import Operator
from netrecover.inverse.progress import report
from netrecover.limits import check_memory

Solver = Callable[[Array], Array]

MAX_DENSE_ROWS = 12_000
"""Above this many rows no dense Hessian is formed: it would take over a gigabyte."""

MAX_INVERSE_ROWS = 25_000
"""The limit for intervals and held-out scores, which need a whole inverse: 5 GB, and minutes."""

_TILE = 256


class Cholesky:
    """A factor of a positive semi-definite matrix, which it overwrites. Call it to solve.

    Rows are scaled to a unit diagonal, so units do not matter. A ridge at the level of rounding
    lets redundant rows through.
    """

    def __init__(self, matrix: Array, ridge: float = 0.0) -> None:
        size = len(matrix)
        self.scale = to_unit_diagonal(matrix)
        self.ridge = ridge or 2e-16 * (size + 50)
        while True:
            np.fill_diagonal(matrix, 1 + self.ridge)
            with long_call(size):
                self.factor, failed = lapack.dpotrf(matrix.T, lower=1, overwrite_a=1, clean=0)
            if not failed:
                return
            if self.ridge > 1:
                raise ConvergenceError("The Hessian overflowed. Rescale the data or the prior.")
            # LAPACK left the other triangle alone, so the matrix can be restored from it.
            matrix, self.ridge = symmetrize(self.factor.T), 100 * self.ridge

    def __call__(self, rhs: Array) -> Array:
        """The solution for a vector, or for each column of a matrix."""
        if not rhs.size:
            return rhs
        if rhs.ndim > 1:
            scale = self.scale[:, None]
            return scale * lapack.dpotrs(self.factor, scale * rhs, lower=1)[0]
        half = blas.dtrsv(self.factor, self.scale * rhs, lower=1)  # thrice as fast as dpotrs
        return self.scale * blas.dtrsv(self.factor, half, lower=1, trans=1)

    def inverse(self, overwrite: bool = False) -> Array:
        """The whole inverse. With `overwrite` it takes the factor's place, which is then lost."""
        return invert_factor(self.factor if overwrite else self.factor.copy("F"), self.scale)


def invert_factor(factor: Array, scale: Array) -> Array:
    """In place of a lower factor in Fortran order: the inverse of the matrix before scaling."""
    if scale.size:
        with long_call(scale.size):
            factor = symmetrize(lapack.dpotri(factor, lower=1, overwrite_c=1)[0])
        factor *= scale
        factor *= scale[:, None]
    return factor.T


def to_unit_diagonal(matrix: Array) -> Array:
    """Scale the rows and columns of a symmetric matrix in place, and give the factors."""
    diagonal = matrix.diagonal()
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    matrix *= scale
    matrix *= scale[:, None]
    return scale


def symmetrize(matrix: Array) -> Array:
    """Copy the lower triangle onto the upper, in place."""
    for top in range(0, len(matrix), _TILE):
        band = slice(top, top + _TILE)
        matrix[:top, band] = matrix[band, :top].T
        matrix[band, band] = np.tril(matrix[band, band]) + np.tril(matrix[band, band], -1).T
    return matrix


def long_call(rows: int) -> AbstractContextManager[None]:
    """The context for factoring or inverting a dense matrix, which cannot report as it goes."""
    if rows > 5000:
        report(f"Factoring a matrix of {rows:,} measurements", now=True)
    return one_blas_thread.unless_long(rows**3 / 3)


def check_inverse(rows: int, what: str, copies: float = 1) -> None:
    """Refuse what needs some `copies` of a dense inverse, where those are too large to hold."""
    if rows > MAX_INVERSE_ROWS:
        raise InputError(
            f"The limit for {what} is {MAX_INVERSE_ROWS:,} measurements, not {rows:,}."
        )
    check_memory(8.5 * copies * rows**2, f"Finding {what} for {rows:,} measurements")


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
        report()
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
