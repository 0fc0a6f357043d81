"""Iterative proportional fitting (RAS, Sinkhorn): `x[i, j] = left[i] prior[i, j] right[j]`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from netrecover.arrays import Array, Matrix
from netrecover.inverse.linalg.positive_definite import (
    MAX_DENSE_ROWS,
    Cholesky,
    conjugate_gradients,
)
from netrecover.inverse.operators import dense
from netrecover.inverse.solver.newton import Objective, Point

_USUAL_MOVE, _LONGEST_MOVE = 30.0, 300.0
_QUICK = 0.4
_LARGEST_LOG_FACTOR = 200.0


@dataclass(slots=True)
class Scaling:
    """The factors of the kernel's rows and columns, and the column sums that they give."""

    left: Array
    right: Array
    sums: Array


class Anderson:
    """Anderson acceleration of a fixed-point iteration, with residuals scaled by `weights`."""

    def __init__(self, weights: Array, memory: int) -> None:
        self.weights, self.count = weights, 0
        self.moves, self.changes = np.empty((2, memory, weights.size))
        self.last = self.reached = self.residual = weights

    def record(self, position: Array, step: Array) -> None:
        """Note the plain iteration's step from a position."""
        reached, residual = position + step, self.weights * step
        if self.count:
            slot = (self.count - 1) % len(self.moves)
            np.subtract(reached, self.reached, out=self.moves[slot])
            np.subtract(residual, self.residual, out=self.changes[slot])
        self.last, self.reached, self.residual, self.count = step, reached, residual, self.count + 1

    def step(self) -> Array:
        """From the last position: the mix of the recorded steps with the least residual."""
        changes = self.changes[: self.count - 1]
        mix = Cholesky(changes @ changes.T, 1e-12)(changes @ self.residual)
        return self.last - mix @ self.moves[: self.count - 1]


class ScalingObjective(Objective):
    """The dual in the columns' log factors, with every row scaled to its total.

    Values and Hessian products cost two products with the prior, and no pass that writes a
    matrix. While extrapolated scaling converges fast, its step stands in for Newton's.
    """

    def __init__(self, prior: Matrix, rows: Array, columns: Array) -> None:
        self.prior = self.kernel = prior
        self.rows, self.columns = rows, columns
        # The kernel is the prior with these log factors multiplied in.
        self.row_shift, self.column_shift = np.zeros(len(rows)), np.zeros(len(columns))
        self.sweeping = True
        self.anderson = Anderson(np.sqrt(columns), memory=20)
        self.sizes: list[float] = []
        self.factor: Cholesky | None = None

    def start(self) -> Point:
        """The prior with its rows scaled; and first its extremes, if they would overflow."""
        with np.errstate(all="ignore"):
            point = self.evaluate(np.log(self.columns / self.columns.max()))
            logs = np.log(np.append(point.state.left, point.state.sums / self.columns))
            if abs(logs).max() < _LARGEST_LOG_FACTOR:
                return point
            cells = sp.coo_array(self.prior)
            row_peaks, column_peaks = (
                np.full(cells.shape[0], -np.inf),
                np.full(cells.shape[1], -np.inf),
            )
            np.maximum.at(row_peaks, cells.row, np.log(cells.data))
            np.maximum.at(column_peaks, cells.col, np.log(cells.data) - row_peaks[cells.row])
            self._absorb(-row_peaks, -column_peaks)
            return self.evaluate(self.column_shift)

    def evaluate(self, position: Array) -> Point:
        right = np.exp(position - self.column_shift)
        left = self.rows / (self.kernel @ right)
        sums = right * (left @ self.kernel)
        logs = np.log(left) + self.row_shift
        gradient = sums - self.columns
        value = -self.rows @ logs - self.columns @ position
        size = self.rows @ (1 + abs(logs)) + self.columns @ abs(position)
        error = (abs(gradient) / self.columns).max()
        return Point(position, value, gradient, error, size, Scaling(left, right, sums))

    def multipliers(self, point: Point) -> Array:
        """The log factors of the prior's rows and columns."""
        return np.concatenate([np.log(point.state.left) + self.row_shift, point.position])

    def direction(self, point: Point) -> Array:
        if abs(point.position - self.column_shift).max() > _LARGEST_LOG_FACTOR:
            self._absorb(np.log(point.state.left) + self.row_shift, point.position)
            point.state = self.evaluate(point.position).state
        sweep = np.log(self.columns / point.state.sums)
        if abs(sweep).max() > 3:
            return sweep
        if self.sweeping:
            step = self._extrapolated(point.position, sweep)
            if self.sweeping and step @ point.gradient < 0:
                return step
        return self._newton_step(point)

    def _extrapolated(self, position: Array, sweep: Array) -> Array:
        """Anderson acceleration of the sweeps. They end once the residual stops falling fast."""
        self.anderson.record(position, sweep)
        self.sizes.append(float(self.columns @ sweep**2))
        if len(self.sizes) > 3:
            self.sweeping = bool(self.sizes[-1] < _QUICK**4 * self.sizes[-3])
        return self.anderson.step()

    def longest_step(self, point: Point, direction: Array) -> float:
        return min(1.0, _LONGEST_MOVE / abs(direction).max())

    def _newton_step(self, point: Point) -> Array:
        state, kernel = point.state, self.kernel
        # Damping keeps steps short between groups of columns that barely share a row.
        diagonal = state.sums * (1 + 1e-13 + abs(point.gradient) / self.columns / _USUAL_MOVE)

        def multiply(vector: Array) -> Array:
            shares = state.left * (kernel @ (state.right * vector)) / self.rows
            return diagonal * vector - state.right * ((state.left * shares) @ kernel)

        count = len(diagonal)
        budget = self._products_per_factor() if count <= MAX_DENSE_ROWS else 10 * count
        if budget > 5:
            precondition = self.factor or (lambda residual: residual / diagonal)
            accuracy = float(np.clip(point.error, 1e-3, 0.1))
            step, _, reached = conjugate_gradients(
                multiply, -point.gradient, precondition, accuracy, budget
            )
            if reached or count > MAX_DENSE_ROWS:
                return step
        root = scale_sides(kernel, state.left / np.sqrt(self.rows), state.right)
        if isinstance(root, np.ndarray):
            # Products of tiny cells would be subnormal, which is many times slower.
            root[root < 1e-30 * np.sqrt(state.sums)] = 0
        hessian = -dense(root.T @ root)
        np.fill_diagonal(hessian, hessian.diagonal() + diagonal)
        self.factor = Cholesky(hessian)
        return self.factor(-point.gradient)

    def _products_per_factor(self) -> int:
        """How many Hessian products take as long as forming and factoring the Hessian."""
        count, cells = len(self.columns), self.kernel.size
        forming = cells * (cells / len(self.rows)) * (2 if sp.issparse(self.kernel) else 0.02)
        return int((forming + count**3 / 100 + 5 * count**2) / (cells + 2e4))

    def _absorb(self, row_shift: Array, column_shift: Array) -> None:
        """Multiply the factors into the kernel, before they overflow."""
        self.row_shift, self.column_shift = row_shift, column_shift
        if sp.issparse(self.prior):
            cells = sp.coo_array(self.prior)
            logs = np.log(cells.data) + self.row_shift[cells.row] + self.column_shift[cells.col]
            self.kernel = sp.csr_array((np.exp(logs), cells.coords), cells.shape)
        else:
            self.kernel = np.exp(np.log(self.prior) + self.row_shift[:, None] + self.column_shift)


def scale_sides(matrix: Matrix, left: Array, right: Array) -> Matrix:
    """`diag(left) matrix diag(right)`, in a new dense or CSR array."""
    if sp.issparse(matrix):
        return sp.csr_array(sp.diags_array(left) @ matrix @ sp.diags_array(right))
    with np.errstate():  # restores the buffer size
        np.setbufsize(256)  # numpy copies rows shorter than its buffer, which doubles the time
        scaled = matrix * right
        scaled *= left[:, None]
    return scaled
