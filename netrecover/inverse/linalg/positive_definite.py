"""Solving with positive semi-definite matrices: by Cholesky, or by conjugate gradients."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
from scipy.linalg import blas, lapack

from netrecover.arrays import Array
from netrecover.errors import ConvergenceError, InputError
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.inverse.operators import Operator
from netrecover.limits import check_memory
from netrecover.progress import report

Solver = Callable[[Array], Array]

MAX_DENSE_ROWS = 12_000
"""Above this many rows no dense Hessian is formed: it would take over a gigabyte."""

MAX_INVERSE_ROWS = 25_000
"""The limit for intervals and held-out scores, which need a whole inverse: 5 GB, and minutes."""

_TILE = 256
_PANEL_WORK = 1.25e11  # multiplications between two reports of progress: a second or two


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
            self.factor, failed = _factor(np.asfortranarray(matrix.T))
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
        _invert(factor)
        factor *= scale
        factor *= scale[:, None]
    return factor.T


def _factor(matrix: Array) -> tuple[Array, bool]:
    """Left-looking block Cholesky in the lower triangle, and whether a pivot was not positive."""
    if len(panels := _panels(len(matrix))) < 2:
        with one_blas_thread.unless_long(len(matrix) ** 3 / 3):
            return lapack.dpotrf(matrix, lower=1, overwrite_a=1, clean=0)
    for own, rest in _reported("Factoring", panels):
        update = matrix[own.start :, : own.start] @ matrix[own, : own.start].T
        top, below = np.split(update, [own.stop - own.start])
        pivots, failed = lapack.dpotrf(matrix[own, own] - np.tril(top), lower=1, clean=0)
        if failed:
            return matrix, True
        matrix[own, own] = pivots
        matrix[rest, own] = blas.dtrsm(1.0, pivots, (matrix[rest, own] - below).T, lower=1).T
    return matrix, False


def _invert(factor: Array) -> None:
    """Replace a lower factor by the whole inverse, by Takahashi's recurrence on its panels."""
    for own, rest in _reported("Inverting", _panels(len(factor))[::-1]):
        pivots = np.asfortranarray(factor[own, own])
        if rest.start == len(factor):
            factor[own, own] = symmetrize(lapack.dpotri(pivots, lower=1, overwrite_c=1)[0])
            continue
        slopes = blas.dtrsm(1.0, pivots, factor[rest, own], side=1, lower=1)
        cross = factor[rest, rest] @ slopes
        factor[rest, own], factor[own, rest] = -cross, -cross.T
        factor[own, own] = symmetrize(lapack.dpotri(pivots, lower=1)[0] + slopes.T @ cross)


def _panels(size: int) -> list[tuple[slice, slice]]:
    """Bands of columns, each with the rows below it. A matrix that is soon done is one band."""
    width = size + 1 if size**3 <= _PANEL_WORK else max(int(_PANEL_WORK / size**2), 64)
    stops = [*range(width, size, width), size]
    return [(slice(start, stop), slice(stop, size)) for start, stop in pairwise([0, *stops])]


def _reported(doing: str, panels: list[tuple[slice, slice]]) -> Iterator[tuple[slice, slice]]:
    size = panels[0][1].stop
    with one_blas_thread.unless_long(size**3 / 3):
        for done, panel in enumerate(panels):
            if len(panels) > 1:
                report(f"{doing} a matrix of {size:,} measurements", done / len(panels))
            yield panel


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
