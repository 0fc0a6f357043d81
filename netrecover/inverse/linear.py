"""The linear algebra of a Newton step: solving with `A diag(weights) A' + diag(variance)`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from netrecover.errors import ConvergenceError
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
        scale = self.scale if rhs.ndim == 1 else self.scale[:, None]
        return scale * lapack.dpotrs(self.factor, scale * rhs, lower=1)[0] if len(rhs) else rhs

    def inverse(self) -> Array:
        """The whole inverse."""
        lower = np.tril(lapack.dpotri(self.factor, lower=1)[0])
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
    Otherwise conjugate gradients run, preconditioned by the diagonal or by an earlier factor,
    and the Hessian is factored anew only once they have cost as much.
    """

    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self._factor: Cholesky | None = None

    def __call__(self, weights: Array, variance: Array | None, rhs: Array, error: float) -> Array:
        """The step for `rhs`, as accurate as a point with this `error` deserves."""
        operator, rows = self.operator, self.operator.shape[0]
        products, gram = operator.costs()
        dense = gram + rows**3 / 200 + 4 * rows**2
        budget = int(dense / (products + 0.5 * rows**2 + 2e4))
        if budget < 12 and rows <= MOST_DENSE_ROWS:
            return Cholesky(_with_diagonal(operator.gram(weights), variance))(rhs)

        def multiply(vector: Array) -> Array:
            image = operator.forward(weights * operator.adjoint(vector))
            return image if variance is None else image + variance * vector

        accuracy = float(np.clip(error, 1e-4, 0.03))
        if self._factor is None and rows <= MOST_DENSE_ROWS:
            estimate = operator.gram_estimate(weights)
            self._factor = (
                None if estimate is None else Cholesky(_with_diagonal(estimate, variance))
            )
        precondition = self._factor or self._diagonal(weights, variance)
        most = budget // 2 if rows <= MOST_DENSE_ROWS else 5000
        step, _, reached = conjugate_gradients(multiply, rhs, precondition, accuracy, most)
        if reached or rows > MOST_DENSE_ROWS:
            return step
        self._factor = None
        self._factor = Cholesky(_with_diagonal(operator.gram(weights), variance), 1e-11)
        return self._factor(rhs)

    def repeated(self, weights: Array, variance: Array | None = None) -> Solver:
        """A solver for many right-hand sides with one Hessian."""
        if self.operator.shape[0] <= MOST_DENSE_ROWS:
            return Cholesky(_with_diagonal(self.operator.gram(weights), variance))
        return lambda rhs: self(weights, variance, rhs, 0.0)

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
