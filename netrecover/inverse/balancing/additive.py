"""Dense two-way balancing under any divergence, where `x[i, j] = prior[i, j] ratio(u[i] + v[j])`.

The steps are those of `DualObjective`, which keeps dozens of arrays of the table's size. Here four
are updated in place, in blocks that stay in cache.
"""

from __future__ import annotations

import numpy as np

from netrecover.arrays import Array
from netrecover.divergence import Divergence
from netrecover.inverse.linalg.positive_definite import conjugate_gradients
from netrecover.inverse.solver.newton import Objective, Point

_BLOCK_CELLS = 16_000
_TO_BOUNDARY = 0.9


class AdditiveObjective(Objective):
    """The dual in the rows' and then the columns' multipliers.

    The arrays, `x` among them, belong to the last point that was evaluated. A point's `state` is
    the diagonal of its Hessian.
    """

    def __init__(self, prior: Array, rows: Array, columns: Array, divergence: Divergence) -> None:
        self.prior, self.divergence, self.count = prior, divergence, len(rows)
        self.totals = np.concatenate([rows, columns])
        self.pole = divergence.slope_range[1] - divergence.origin
        self.x, self.weights = np.empty(prior.shape), np.empty(prior.shape)
        self.predicted_x: Array | None = None
        # An empty cell sets no limit on the multipliers, so its slope is put far from the pole.
        self.shifted = -1e30 * (prior == 0) - divergence.origin
        self.position, self.length = np.zeros(self.totals.size), 0.0
        height = max(1, _BLOCK_CELLS // len(columns))
        self.blocks = [slice(top, top + height) for top in range(0, self.count, height)]

    def start(self) -> Point:
        """The point after the rows, and then the columns, have gone for their own totals."""
        with np.errstate(all="ignore"):
            point = self.evaluate(self.position)
            for axis, side in ((1, slice(self.count)), (0, slice(self.count, None))):
                sums, step = (point.gradient + self.totals)[side], np.zeros(self.totals.size)
                # This is exact for a row whose cells all have the same ratio.
                wanted = sums / point.state[side] * self.divergence.slope(self.totals[side] / sums)
                room = _TO_BOUNDARY * (self.pole - self.shifted.max(axis=axis))
                step[side] = np.minimum(np.where(sums > 0, wanted, 0.0), room)
                point = self._move(step)
        return point

    def evaluate(self, position: Array) -> Point:
        return self._move(position - self.position)

    def advance(self, point: Point, direction: Array, length: float) -> Point:
        # A difference of positions would lose the digits of a small step.
        step, self.length = (length - self.length) * direction, length
        return self._move(step)

    def direction(self, point: Point) -> Array:
        """By conjugate gradients on the Schur complement, with the rows eliminated."""
        # A row whose cells have all reached zero has no curvature, so it is given some.
        diagonal = np.where(point.state > 0, point.state * (1 + 1e-12), self.totals)
        rows, columns = np.split(diagonal, [self.count])
        by_row, by_column = np.split(-point.gradient, [self.count])
        weights, self.length = self.weights, 0.0
        right = conjugate_gradients(
            lambda vector: columns * vector - (weights @ vector / rows) @ weights,
            by_column - (by_row / rows) @ weights,
            lambda residual: residual / columns,
            accuracy=3e-3,
            max_iter=300,
        )[0]
        return np.concatenate([(by_row - weights @ right) / rows, right])

    def longest_step(self, point: Point, direction: Array) -> float:
        if self.pole == np.inf:
            return 1.0
        if self.predicted_x is None:
            self.predicted_x = self.x.copy()
        most = _TO_BOUNDARY
        for block in self.blocks:
            change = self._slopes(direction, block)
            most = max(most, (change / (self.pole - self.shifted[block])).max())
            aimed = self.x[block] + self.weights[block] * change
            np.maximum(aimed, 0.05 * self.predicted_x[block], out=self.predicted_x[block])
        return _TO_BOUNDARY / most

    def _slopes(self, multipliers: Array, block: slice) -> Array:
        return multipliers[: self.count][block, None] + multipliers[self.count :]

    def _move(self, step: Array) -> Point:
        self.position = position = self.position + step
        value = -self.totals @ position
        for block in self.blocks:
            prior, shifted = self.prior[block], self.shifted[block]
            shifted += self._slopes(step, block)
            ratio, rate, conjugate = self.divergence.response(shifted)
            x = np.multiply(prior, ratio, out=self.x[block])
            if self.predicted_x is None:
                np.multiply(prior, rate, out=self.weights[block])
            else:
                predicted = np.minimum(np.maximum(self.predicted_x[block], 1e-2 * x), 1e4 * x)
                np.multiply(predicted, rate / (ratio + 1e-300), out=self.weights[block])
            value += np.vdot(prior, conjugate)
        gradient, size = _sums(self.x) - self.totals, self.totals @ (1 + abs(position))
        error = (abs(gradient) / self.totals).max()
        return Point(position, value, gradient, error, size, _sums(self.weights))


def _sums(table: Array) -> Array:
    """The rows' sums and then the columns', by BLAS, which is twice as fast as `sum`."""
    rows, columns = table.shape
    return np.concatenate([table @ np.ones(columns), np.ones(rows) @ table])
