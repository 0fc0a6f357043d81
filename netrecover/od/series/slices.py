"""Trips that take longer than a slice: all slices of departure are fitted together.

This is the simultaneous estimator of Cascetta, Inaudi and Marquis. The slices before the first
count are unknowns too, for the trips that are under way by then.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.optimize import nnls

from netrecover.arrays import Array, Positions
from netrecover.od.series.times import SAME_STEP

_WINDOW = 48
_LEAST_LEVEL = 1e-4


@dataclass(frozen=True, eq=False)
class SliceWindow:
    """Adjoining slices, with each one's operator by lag and its prior before it is scaled."""

    lagged: list[list[sp.csr_array]]
    shapes: Array

    @cached_property
    def earlier(self) -> int:
        """The slices of departure before the first count. They are like the first slice."""
        return len(self.lagged[0]) - 1

    @property
    def departures(self) -> Positions:
        """The counted slice whose routes and prior each slice of departure has."""
        return np.maximum(np.arange(-self.earlier, len(self.shapes)), 0)

    def matrix(self) -> sp.csr_array:
        """From the flows of all slices of departure to the counts of all slices."""
        blocks = [
            [sp.csr_array(self.lagged[0][0].shape)] * len(self.departures) for _ in self.shapes
        ]
        for time, column, like, lag in self.passages():
            blocks[time][column] = self.lagged[like][lag]
        return sp.block_array(blocks, format="csr")

    def levels(self, readings: Array) -> Array:
        """The factor on each departure's prior that explains the counts best.

        This is non-negative least squares, with a random walk as the factors' prior. The ratio of
        the two variances is taken from the fit, so that exact counts are not smoothed.
        """
        known, count = ~np.isnan(readings), len(self.departures)
        values = readings[known]
        usual = np.nansum(readings, axis=0) / np.maximum(known.sum(axis=0), 1)
        weights = np.broadcast_to((usual + 0.1 * usual.mean() + 1e-300) ** -0.5, known.shape)[known]
        design, values = self._prior_loads[known] * weights[:, None], values * weights
        if not (values.any() and design.any()):
            return np.zeros(count) if design.any() else np.ones(count)
        steps, square = np.diff(np.eye(count), axis=0), np.square(design).sum() / count
        q, r = np.linalg.qr(design)
        wanted, smoothing = np.append(values @ q, np.zeros(count - 1)), 1e-2 * square
        for _ in range(6):
            levels = nnls(np.vstack([r, np.sqrt(smoothing) * steps]), wanted, maxiter=50 * count)[0]
            misfit = np.mean((values - design @ levels) ** 2)
            roughness = np.sum((steps @ levels) ** 2) / count + 1e-4 * levels.mean() ** 2
            smoothing = misfit / (roughness + 1e-300) + 1e-8 * square
        return np.maximum(levels, _LEAST_LEVEL * levels.mean())

    def shifts(self, readings: Array) -> Array:
        """What each reading would gain if trips took no time."""
        levels = self.levels(readings)
        lagged = self._prior_loads @ levels
        at_once = [
            sum(part @ q for part in parts)
            for parts, q in zip(self.lagged, self.shapes, strict=True)
        ]
        expected = np.sum(lagged, axis=0, where=~np.isnan(readings))
        ratio = np.nansum(readings, axis=0) / np.where(expected > 0, expected, np.inf)
        return ratio * (levels[self.earlier :, None] * np.array(at_once) - lagged)

    def loads(self, flows: Array) -> Array:
        """By slice, measurement and slice of departure, from a row of flows for each of those."""
        loads = np.zeros((len(self.shapes), self.lagged[0][0].shape[0], len(flows)))
        for time, column, like, lag in self.passages():
            loads[time, :, column] = self.lagged[like][lag] @ flows[column]
        return loads

    def passages(self) -> list[tuple[int, int, int, int]]:
        """Each slice, a departure that is counted in it, the slice like that one, and the lag."""
        return [
            (column - self.earlier + lag, column, like, lag)
            for column, like in enumerate(self.departures)
            for lag in range(len(self.lagged[like]))
            if 0 <= column - self.earlier + lag < len(self.shapes)
        ]

    @cached_property
    def _prior_loads(self) -> Array:
        return self.loads(self.shapes[self.departures])


def windows(moments: Array, step: float, lags: int, rows: slice) -> list[tuple[slice, slice]]:
    """Runs of adjoining slices that cover `rows`, each with the slices to fit along with it."""
    breaks = np.flatnonzero(np.diff(moments) > (1 + SAME_STEP) * step) + 1
    found, size, margin = [], max(_WINDOW, 4 * lags), 2 * lags
    for first, last in zip([0, *breaks], [*breaks, len(moments)], strict=True):
        end = min(last, rows.stop)
        for start in range(max(first, rows.start), end, size):
            stop = min(start + size, end)
            around = slice(max(start - margin, first), min(stop + margin, last))
            found.append((slice(start, stop), around))
    return found
