"""The linear algebra of a Newton step: solving with `A diag(weights) A' + diag(variance)`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import blas, lapack

from netrecover.errors import ConvergenceError
from netrecover.inverse.neighbours import Neighbours
from netrecover.inverse.operators import Array, Operator

Solver = Callable[[Array], Array]

MOST_DENSE_ROWS = 12_000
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
    multiply: Solver, rhs: Array, precondition: Solver, accuracy: float, most_steps: int
) -> tuple[Array, int, bool]:
    """An approximate solution, the steps taken, and whether the residual fell by `accuracy`."""
    solution, residual = np.zeros_like(rhs), rhs.copy()
    search = precondition(residual)
    size = residual @ search
    goal = accuracy**2 * size
    for step in range(1, most_steps + 1):
        image = multiply(search)
        if not (curvature := search @ image) > 0:
            return solution if step > 1 else search, step, size == 0
        solution += size / curvature * search
        residual -= size / curvature * image
        smoothed = precondition(residual)
        size, previous = residual @ smoothed, size
        if size <= goal:
            return solution, step, True
        search = smoothed + size / previous * search
    return solution, most_steps, False


class Stepper:
    """Solves one problem's Newton systems, by the route that the operator's costs favour.

    Where forming and factoring the Hessian costs only a few products, every step does so.
    Otherwise conjugate gradients run, with the cheapest preconditioner that keeps them short:
    the diagonal, an approximation of the Hessian, or its factor from an earlier step.
    """

    def __init__(self, operator: Operator) -> None:
        self.operator, rows = operator, operator.shape[0]
        products, gram = operator.costs()
        self._may_factor = rows <= MOST_DENSE_ROWS
        # What a dense step and a sparse preconditioner cost, in steps of conjugate gradients.
        dense = gram + rows**3 / 200 + 4 * rows**2
        self._budget = int(dense / (products + 0.25 * min(rows, 3000) ** 2 + 2e4))
        self._wants_neighbours = (self._budget > 300 and dense > 20 * gram) or (
            not self._may_factor and gram < 1000 * products
        )
        self._patience = int(max(25, 3 * gram / products))
        self._neighbours: Neighbours | None = None
        self._precondition: Solver | None = None
        self._built_for: Array | None = None  # the weights of an approximate preconditioner

    def __call__(self, weights: Array, variance: Array | None, rhs: Array, error: float) -> Array:
        """The step for `rhs`, as accurate as a point with this `error` deserves."""
        operator = self.operator
        if self._budget < 12 and self._may_factor:
            return Cholesky(_with_diagonal(operator.gram(weights), variance))(rhs)

        def multiply(vector: Array) -> Array:
            image = operator.forward(weights * operator.adjoint(vector))
            return image if variance is None else image + variance * vector

        def attempt(precondition: Solver, most: int) -> tuple[Array, int, bool]:
            # Early steps need little accuracy, and the last only enough to finish.
            accuracy = min(max(error, 1e-4, 1e-12 / error), 0.03) if error else 1e-5
            return conjugate_gradients(multiply, rhs, precondition, accuracy, most)

        if self._precondition is None and self._wants_neighbours:
            step, _, reached = attempt(self._diagonal(weights, variance), self._patience)
            if reached:
                return step
        if self._precondition is None or self._is_stale(weights):
            self._precondition = self._approximation(weights, variance)
            self._built_for = None if self._precondition is None else weights
        if self._precondition or self._budget > 80 or not self._may_factor:
            precondition = self._precondition or self._diagonal(weights, variance)
            step, _, reached = attempt(
                precondition, self._budget // 2 if self._may_factor else 3000
            )
            if reached or not self._may_factor:
                return step
        self._precondition = self._built_for = None  # frees the old factor first
        self._precondition = Cholesky(_with_diagonal(operator.gram(weights), variance), 1e-11)
        return self._precondition(rhs)

    def repeated(self, weights: Array) -> Solver:
        """A solver for a few right-hand sides with one Hessian."""
        if self._budget < 1000 and self._may_factor:
            return Cholesky(self.operator.gram(weights))
        return lambda rhs: self(weights, None, rhs, 0.0)

    def _is_stale(self, weights: Array) -> bool:
        if (old := self._built_for) is None:
            return False
        return abs(weights / weights.sum() - old / old.sum()).sum() > 0.3

    def _approximation(self, weights: Array, variance: Array | None) -> Solver | None:
        if self._wants_neighbours:
            self._neighbours = self._neighbours or Neighbours(self.operator, weights)
            return self._neighbours(weights, variance)
        estimate = self.operator.gram_estimate(weights) if self._may_factor else None
        return None if estimate is None else Cholesky(_with_diagonal(estimate, variance), 1e-11)

    def _diagonal(self, weights: Array, variance: Array | None) -> Solver:
        diagonal = self.operator.gram_diagonal(weights) + (0 if variance is None else variance)
        diagonal[diagonal <= 0] = 1
        return lambda residual: residual / diagonal


def fits_dense(operator: Operator, seconds: float) -> bool:
    """Whether a QR of the whole matrix takes no more than about this long."""
    rows, columns = operator.shape
    return rows * (rows + 50) * (rows + columns) <= 1e10 * seconds


def _with_diagonal(gram: Array, variance: Array | None) -> Array:
    if variance is not None:
        np.fill_diagonal(gram, gram.diagonal() + variance)
    return gram
