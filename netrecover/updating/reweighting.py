"""Entropy balancing (entropy pooling) of many rows on a few moments, by a quasi-Newton method.

A Hessian costs as much as four gradients here. So it is estimated from a sample of the rows and
corrected by the gradients seen (BFGS), and formed in full only when progress is poor. The
gradient is always exact, and so is the answer.
"""

from __future__ import annotations

import numpy as np

from netrecover.arrays import Array
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.inverse.operators import scatter
from netrecover.inverse.solver.newton import Objective, Point, minimize

_MIN_SAMPLE = 8192
_SAMPLE_PER_MOMENT = 100
_CELLS_IN_CACHE = 100_000
_TOLERANCE = 1e-9  # of each function's posterior standard deviation
_MAX_ITER = 25
_MAX_GAIN = 60.0  # nats; the objective falls without end if the moments conflict


class ReweightingObjective(Objective):
    """`ln sum exp(logs + (rows - limits) @ multipliers)`. A point's state is the rows' mean.

    A positive multiplier holds its mean at the lower limit, and a negative one at the upper.
    """

    def __init__(self, rows: Array, logs: Array, lower: Array, upper: Array) -> None:
        self.rows, self.prior_logs, self.lower, self.upper = rows, logs, lower, upper
        self.logs = np.empty_like(logs)  # of the point evaluated last
        count = _sample_size(len(lower))
        # A stratified sample. Golden-ratio offsets keep it out of step with periodic tables.
        places = np.arange(count) + np.arange(count) * (np.sqrt(5) - 1) / 2 % 1
        self.sample = (places * (len(rows) / count)).astype(np.intp)
        self.sampled = rows[self.sample]
        size = 1 + _CELLS_IN_CACHE // len(lower)
        self.parts = [slice(start, start + size) for start in range(0, len(rows), size)]
        self.hessian = np.zeros((len(lower), len(lower)))
        self.last: Point | None = None
        self.in_full = False

    def is_interior(self) -> bool:
        """Whether possible rows of the sample lie beyond every limit."""
        possible = self.prior_logs[self.sample] > -np.inf
        rows = self.sampled if possible.all() else self.sampled[possible]
        return bool(((rows > self.lower).any(axis=0) & (rows < self.upper).any(axis=0)).all())

    def evaluate(self, position: Array) -> Point:
        limits = np.where(position > 0, self.lower, np.where(position < 0, self.upper, 0.0))
        sums, total, shift = np.zeros_like(position), 0.0, limits @ position
        for part in self.parts:
            logs = np.matmul(self.rows[part], position, out=self.logs[part])
            logs += self.prior_logs[part]
            logs -= shift
            weights = np.exp(logs)
            sums += weights @ self.rows[part]
            total += weights.sum()
        mean = sums / total
        gradient = mean - np.where(position == 0, np.clip(mean, self.lower, self.upper), limits)
        error = (abs(gradient) / np.sqrt(self.hessian.diagonal() + 1e-300)).max()
        size = 1 + abs(limits) @ abs(position)
        return Point(position, np.log(total), gradient, error, size, mean)

    def direction(self, point: Point) -> Array:
        self._update_hessian(point)
        resting = (point.position == 0) & (self.lower < self.upper)
        free = ~resting | (point.gradient != 0)
        while True:
            solver = Cholesky(self.hessian[np.ix_(free, free)], 1e-10)
            direction = scatter(-solver(point.gradient[free]), free)
            if not (backward := resting & (direction * point.gradient > 0)).any():
                return direction
            free &= ~backward

    def advance(self, point: Point, direction: Array, length: Array | float) -> Point:
        position = point.position + length * direction
        released = (self.lower < self.upper) & (position * point.position < 0)
        return self.evaluate(np.where(released, 0.0, position))

    def _update_hessian(self, point: Point) -> None:
        """Bring the Hessian up to date."""
        last, self.last = self.last, point
        stalled = last is not None and point.error > 0.5 * last.error
        self.in_full |= stalled
        if last is None or stalled or point.error > 0.003:
            self.hessian = self._covariance(point)
            return
        step, change = point.position - last.position, point.state - last.state
        image = self.hessian @ step
        if step @ change > 0:
            self.hessian += np.outer(change, change) / (step @ change)
            self.hessian -= np.outer(image, image) / (step @ image)

    def _covariance(self, point: Point) -> Array:
        if not self.in_full:
            weights = np.exp(self.logs[self.sample] - self.logs[self.sample].max())
            weights /= weights.sum()
            # Use all rows once the effective sample is under ten per moment.
            self.in_full = weights @ weights * len(point.state) > 0.1
            if not self.in_full:
                return _products(self.sampled - point.state, weights)
        covariance = np.zeros_like(self.hessian)
        for part in self.parts:
            weights = np.exp(self.logs[part] - point.value)
            covariance += _products(self.rows[part] - point.state, weights)
        return covariance


def _sample_size(moments: int) -> int:
    return max(_MIN_SAMPLE, _SAMPLE_PER_MOMENT * moments)


def _products(centred: Array, weights: Array) -> Array:
    centred *= np.sqrt(weights)[:, None]
    return centred.T @ centred


def reweight(
    rows: Array, logs: Array, lower: Array, upper: Array
) -> tuple[Array, Array, Array] | None:
    """The posterior's logs, multipliers and means. None leaves the job to the general solver.

    That is so for few rows, for means at or near an edge, and for means that conflict.
    """
    if len(rows) < 2 * _sample_size(len(lower)):
        return None
    objective = ReweightingObjective(rows, logs, lower, upper)
    if not objective.is_interior():
        return None
    start = np.zeros(len(lower))
    outcome = minimize(objective, start, _TOLERANCE, _MAX_ITER, lambda p: p.value < -_MAX_GAIN)
    point, last = outcome.point, objective.last or outcome.point
    # At an edge the gradient fades while the multipliers still run off.
    if not outcome.converged or np.ptp(objective.sampled @ (point.position - last.position)) > 0.01:
        return None
    return objective.logs - point.value, point.position, point.state
