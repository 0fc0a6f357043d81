"""The negated log likelihood of an ensemble, as a function of its classes' multipliers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from netrecover.arrays import Array, Positions
from netrecover.ensembles.laws import Law
from netrecover.ensembles.pairs import ClassPairs, Tile
from netrecover.inverse.linalg.positive_definite import (
    MAX_DENSE_ROWS,
    Cholesky,
    conjugate_gradients,
)
from netrecover.inverse.solver.newton import Objective, Point
from netrecover.parallel import in_threads

_ALWAYS_FACTORED = 150
_FEW_TILES = 16
_TO_BOUNDARY = 0.9
_DAMPED_STEP = 30.0


@dataclass(slots=True)
class TiledHessian:
    """The Hessian: a small block for each class with itself, and the covariances on each tile."""

    own: Array
    tiles: list[list[Array]]


class EnsembleObjective(Objective):
    """The sum of the pairs' log partition functions, less `multipliers . targets`.

    `targets` has a row per statistic and a column per class: first the row classes, then,
    unless the pairs are unordered, the column classes. The position is laid out likewise. A
    target of zero has the multiplier minus infinity, whatever the position says.
    """

    def __init__(self, pairs: ClassPairs, law: Law, targets: Array) -> None:
        self.pairs, self.law, self.shape = pairs, law, targets.shape
        counts = pairs.rows.counts
        if pairs.mirror is None:
            counts = np.concatenate([counts, pairs.columns.counts])
        self.totals = (targets * counts).ravel()
        self.offset = np.where(targets > 0, 0.0, -np.inf)
        # Large targets are held to more digits, so that their absolute error is small too.
        scale = np.minimum(targets, np.maximum(10, 1e-3 * targets))
        self.scale = np.where(targets > 0, scale * counts, 1.0).ravel()
        self.shift = 0 if pairs.mirror is not None else pairs.shape[0]
        self.mirror = pairs.mirror or list(range(len(targets)))
        self.entry, self.mirrored = _layout(tuple(self.mirror))

    def sides(self, values: Array) -> tuple[Array, Array]:
        """One value per multiplier, as the row classes and the column classes see them."""
        values = values.reshape(self.shape)
        return values[:, : self.pairs.shape[0]], values[self.mirror, self.shift :]

    def multipliers(self, position: Array) -> tuple[Array, Array]:
        """Those of the row classes and of the column classes."""
        return self.sides(position + self.offset.ravel())

    def evaluate(self, position: Array) -> Point:
        statistics, classes = self.shape
        tiles = self.pairs.tiles
        job = partial(self._on_tile, *self.multipliers(position))
        parts = in_threads(job, tiles) if len(tiles) > _FEW_TILES else list(map(job, tiles))
        sums, partition = np.zeros((len(self.mirrored), classes)), 0.0
        for tile, (by_row, by_column, _) in zip(tiles, parts, strict=True):
            partition += by_row[0].sum()
            sums[:, tile.rows] += by_row[1:]
            sums[:, self.shift + tile.columns.start :] += by_column[1:][self.mirrored]
        curvature = TiledHessian(sums[statistics + self.entry], [part[2] for part in parts])
        return self._point(position, partition, sums[:statistics].ravel(), curvature)

    def _point(
        self, position: Array, partition: float, means: Array, curvature: TiledHessian
    ) -> Point:
        gradient = means - self.totals
        value = partition - self.totals @ position
        size = abs(partition) + self.totals @ abs(position)
        return Point(position, value, gradient, (abs(gradient) / self.scale).max(), size, curvature)

    def _on_tile(self, row: Array, column: Array, tile: Tile) -> tuple[Array, Array, list[Array]]:
        with np.errstate(all="ignore"):  # each thread has its own setting
            cumulants = self.law.cumulants(*self.pairs.on_tile(row, column, tile))
            return *tile.weigh(cumulants), cumulants[1 + len(row) :]

    def direction(self, point: Point) -> Array:
        curvature = point.state
        point.state = None  # frees the memory before the next point takes as much
        # Levenberg damping bounds the step where a probability is near 0 or 1.
        position, gradient = point.position.reshape(self.shape), point.gradient.reshape(self.shape)
        for s in range(self.shape[0] - (self.law.weights is not None)):
            curvature.own[s, s] += abs(gradient[s]) / (_DAMPED_STEP + abs(position[s]).max())
        return self._step(curvature, point)

    def _step(self, curvature: TiledHessian, point: Point) -> Array:
        if (size := len(point.position)) > _ALWAYS_FACTORED:
            step, reached = self._iterate(curvature, point)
            if reached or size > MAX_DENSE_ROWS:
                return step
        return Cholesky(self._hessian(curvature))(-point.gradient)

    def _hessian(self, curvature: TiledHessian) -> Array:
        statistics, classes = self.shape
        half = np.zeros((statistics, classes, statistics, classes))
        for tile, covariances in zip(self.pairs.tiles, curvature.tiles, strict=True):
            counts = tile.row_counts[:, None] * tile.column_counts
            columns = slice(self.shift + tile.columns.start, None)
            for s in range(statistics):
                for t, mirrored in enumerate(self.mirror):
                    half[s, tile.rows, mirrored, columns] = counts * covariances[self.entry[s, t]]
        hessian = half + half.transpose(2, 3, 0, 1)
        np.einsum("sctc->stc", hessian)[:] += curvature.own
        return hessian.reshape(statistics * classes, -1)

    def _iterate(self, curvature: TiledHessian, point: Point) -> tuple[Array, bool]:
        """The step by conjugate gradients, with a block Jacobi preconditioner."""
        own, identity = curvature.own, np.eye(self.shape[0])[:, :, None]
        own += identity * np.where(own > 0, 1e-13 * own, 1.0)
        inverse = 1 / own if len(own) == 1 else np.linalg.inv(own.T).T.copy()
        size = len(point.position)
        step, _, reached = conjugate_gradients(
            partial(self._multiply, curvature),
            -point.gradient,
            lambda residual: (inverse * residual.reshape(self.shape)).sum(axis=1).ravel(),
            float(np.clip(0.1 * point.error, 1e-5, 0.01)),
            30 + size // 20,
        )
        return step, reached

    def _multiply(self, curvature: TiledHessian, vector: Array) -> Array:
        image = (curvature.own * vector.reshape(self.shape)).sum(axis=1)
        row, column = self.sides(vector)
        for tile, covariances in zip(self.pairs.tiles, curvature.tiles, strict=True):
            left = row[:, tile.rows] * tile.row_counts
            right = column[:, tile.columns] * tile.column_counts
            columns = slice(self.shift + tile.columns.start, None)
            for s in range(len(row)):
                for t, mirrored in enumerate(self.mirror):
                    block = covariances[self.entry[s, t]]
                    image[s, tile.rows] += tile.row_counts * (block @ right[t])
                    image[mirrored, columns] += tile.column_counts * (left[s] @ block)
        return image.ravel()

    def longest_step(self, point: Point, direction: Array) -> float:
        """The fraction-to-boundary rule, which keeps the rate of every pair's weights positive."""
        if self.law.weights is None:
            return 1.0
        now, change = self.multipliers(point.position), self.sides(direction)
        ends = [a[-1] + b[-1] / _TO_BOUNDARY for a, b in zip(now, change, strict=True)]
        at_risk, fastest = ends[0] + ends[1].max() >= 0, _TO_BOUNDARY
        if at_risk.any():
            for tile in self.pairs.tiles:
                if at_risk[tile.rows].any():
                    rates = -self.pairs.on_tile(*now, tile)[0][-1]
                    falls = change[0][-1, tile.rows, None] + change[1][-1, tile.columns]
                    fastest = max(fastest, (falls / rates).max())
        return _TO_BOUNDARY / fastest


@cache
def _layout(mirror: tuple[int, ...]) -> tuple[Positions, Positions]:
    """Where each covariance stands in the upper triangle, and each moment after a swap."""
    size, swap = len(mirror), np.array(mirror)
    first, second = np.triu_indices(size)
    entry = np.empty((size, size), np.intp)
    entry[first, second] = entry[second, first] = np.arange(len(first))
    return entry, np.concatenate([swap, size + entry[swap[first], swap[second]]])
