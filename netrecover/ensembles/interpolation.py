"""Chebyshev interpolation of the binary objective, in time linear in the number of classes.

A pair's cumulants are smooth in its two multipliers. So they are computed on a small grid and
interpolated, to about rounding. The exact objective then starts at its optimum, and confirms it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netrecover.arrays import Array
from netrecover.ensembles.laws import bernoulli
from netrecover.ensembles.objective import EnsembleObjective, TiledHessian
from netrecover.inverse.solver.newton import Point

_MAX_POINTS = 200


@dataclass(slots=True)
class GridHessian(TiledHessian):
    """The cross terms are `left' variance right`, less those of each node with itself."""

    left: Array
    variance: Array
    right: Array
    itself: Array


class InterpolatedObjective(EnsembleObjective):
    """For the binary law where no pair is forced."""

    def evaluate(self, position: Array) -> Point:
        pairs = self.pairs
        (row,), (column,) = self.multipliers(position)
        row_grid, left = _interpolation_weights(row, pairs.rows.counts)
        column_grid, right = _interpolation_weights(column, pairs.columns.counts)
        cumulants = np.array(bernoulli(row_grid[:, None] + column_grid, None))
        by_row = cumulants @ right.sum(axis=1) @ left
        by_column = left.sum(axis=1) @ cumulants @ right
        itself = np.zeros((3, 1))
        if pairs.kind != "bipartite":
            itself = pairs.rows.counts * np.array(bernoulli(row + column, None))
        by_row, by_column = by_row - itself, by_column - itself
        sums = self._joined(by_row, by_column)
        partition = by_row[0].sum() / (1 if pairs.mirror is None else 2)
        curvature = GridHessian(sums[None, 2:], [], left, cumulants[2], right, itself[2])
        return self._point(position, partition, sums[1], curvature)

    def _step(self, curvature: TiledHessian, point: Point) -> Array:
        return self._iterate(curvature, point)[0]

    def _multiply(self, curvature: GridHessian, vector: Array) -> Array:  # type: ignore[override]
        (row,), (column,) = self.sides(vector)
        by_row = curvature.variance @ (curvature.right @ column) @ curvature.left
        by_column = curvature.left @ row @ curvature.variance @ curvature.right
        if self.pairs.kind != "bipartite":
            by_row -= curvature.itself * column
            by_column -= curvature.itself * row
        return curvature.own[0, 0] * vector + self._joined(by_row, by_column)

    def _joined(self, by_row: Array, by_column: Array) -> Array:
        return np.hstack([by_row, by_column]) if self.pairs.mirror is None else by_row


def _interpolation_weights(multipliers: Array, counts: Array) -> tuple[Array, Array]:
    """Chebyshev points that span the multipliers, and each class's count shared among them."""
    active = multipliers > -np.inf
    low, high = multipliers.min(initial=np.inf, where=active) - 0.1, multipliers.max() + 0.1
    # The logistic function's poles, at a distance of pi, set how fast the error falls.
    size = int(np.fmin(4 + 30 / np.arcsinh(2 * np.pi / (high - low)), _MAX_POINTS))
    angles = (np.arange(size) + 0.5) * (np.pi / size)
    grid = (low + high) / 2 + (high - low) / 2 * np.cos(angles)
    weights = np.sin(angles)
    weights[::2] *= -1
    # The barycentric formula. The tiny term keeps it finite on a grid point.
    shares = weights[:, None] / (np.where(active, multipliers, low) - grid[:, None] + 1e-200)
    shares *= active * counts / shares.sum(axis=0)
    return grid, shares
