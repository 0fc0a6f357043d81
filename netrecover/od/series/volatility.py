"""How much each flow moves from one time to the next, told from how the loads move together.

If flows change independently with variances `v`, the loads' changes have the covariance
`A diag(v) A'`. That has far more entries than there are loads, so it says much about `v`.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netrecover.arrays import Array
from netrecover.inverse.linalg.batched import BatchOperator, add_to_diagonal
from netrecover.inverse.linalg.positive_definite import Cholesky, conjugate_gradients
from netrecover.inverse.solver.newton import Objective, Point, minimize
from netrecover.od.series.loads import even_runs

_TAIL = 4  # Student's degrees of freedom
_POWER = 1.5  # variance grows about as this power of the mean
_ROUNDS = 14
_SHARPENING_ROUNDS = 12
_SHARPENING_WORK = 1e9


@dataclass(frozen=True, eq=False)
class Volatility:
    """Each flow's variance of change.

    Attributes
    ----------
    variance
        Per flow, drawn towards a power of its gravity estimate as far as the loads leave it open.
    scatter
        The standard deviation of the log variances about that power.
    floor
        The variance, per load, that no flow is asked to explain.
    rank
        The number of independent loads.
    """

    variance: Array
    scatter: float
    floor: Array
    rank: float


def estimate_volatility(
    operator: BatchOperator, changes: Array, typical: Array, gravity: Array, noise: Array
) -> Volatility:
    """The most probable variances, given the loads' `changes` and their variances of `noise`.

    A factor common to all `typical` loads has a variance of its own, and so is not taken
    for the flows'.
    """
    model = _Changes(operator, changes, typical, gravity, noise)
    position = model.centre
    for _ in range(_ROUNDS):
        point = minimize(model, position, tolerance=0.02, max_iter=2).point
        position, before = point.position, model.scatter
        model.rescatter(point)
        if point.error < 0.05 and abs(np.log(model.scatter / before)) < 0.02:
            break
    return Volatility(np.exp(position[:-1]), model.scatter, model.floor, model.rank)


def mean_moves(operator: BatchOperator, changes: Array, volatility: Volatility) -> Array:
    """Each flow's mean absolute change, if every flow has bursts of its own.

    Short runs of times get their own variances, so a burst is put down to the one flow that
    explains it, and a flow that is never needed gets next to nothing.
    """
    rows, columns = operator.shape
    count = int(np.clip(_SHARPENING_WORK / (rows**3 + 1000 * columns), 4, 300))
    runs = even_runs(len(changes), min(count, len(changes)))
    lengths = np.array([run.stop - run.start for run in runs])[:, None]
    stacked = np.zeros((len(runs), lengths.max(), rows))
    for block, run in zip(stacked, runs, strict=True):
        block[: run.stop - run.start] = changes[run]

    scale, local = volatility.variance, np.tile(volatility.variance, (len(runs), 1))
    for _ in range(_SHARPENING_ROUNDS):
        covariances = operator.gram(local)
        add_to_diagonal(covariances, volatility.floor)
        inverses = np.asarray(np.linalg.inv(covariances), float)
        pulls, fitted = stacked @ inverses, local
        seen = local * np.maximum(operator.quadratic_forms(pulls.mT @ pulls), 0) + 1e-9
        expected = lengths * local * np.maximum(operator.quadratic_forms(inverses), 0) + 1e-9
        surprise = np.clip(seen.sum(axis=0) / expected.sum(axis=0), 0.3, 3)
        scale = np.sqrt(surprise) / np.mean(1 / local, axis=0)
        local = (_TAIL * scale + local * seen) / (_TAIL + expected)
    moves = (v * abs(operator.adjoint(z)).sum(axis=0) for v, z in zip(fitted, pulls, strict=True))
    return sum(moves, np.zeros(columns)) / len(changes)


class _Changes(Objective):
    """Minus the log posterior of the log variances, of which the last is the common factor's.

    The changes are Student-t. The log variances are normal about a line in log gravity.
    """

    def __init__(
        self, operator: BatchOperator, changes: Array, typical: Array, gravity: Array, noise: Array
    ) -> None:
        self.operator, self.changes, self.typical = operator, changes, typical
        size = np.log(np.maximum(gravity / gravity.max(), 1e-6))
        size -= np.average(size, weights=gravity)
        shape = np.exp(_POWER * size)
        power = np.mean(changes**2, axis=0)
        # A load that never moves would push its flows' variances down without end.
        moving = power > 1e-14 * power.max()
        self.floor = np.where(moving, noise + 1e-8 * power, power.max())

        covariance = operator.gram(shape) * np.outer(moving, moving)
        inverse = Cholesky(covariance.copy(), 1e-9).inverse()
        self.rank = float(np.vdot(inverse, covariance))
        level = np.median(np.vecdot(changes @ inverse, changes)) / self.rank
        self.centre = np.log(level * np.append(shape, shape.sum() / gravity.sum() ** 2))
        self.lines = np.zeros((len(self.centre), 3))  # prior sds: level, slope, common factor
        self.lines[:-1, 0], self.lines[:-1, 1], self.lines[-1, 2] = 3.0, 0.3 * size, 3.0
        self.scatter = 1.5

    def evaluate(self, position: Array) -> Point:
        variance, count = np.exp(position), len(self.changes)
        covariance = self._covariance(variance)
        add_to_diagonal(covariance, self.floor)
        factor = Cholesky(covariance)
        inverse = factor.inverse()
        pulls = self.changes @ inverse
        distance = np.maximum(np.vecdot(pulls, self.changes), 0)
        weights = (_TAIL + self.rank) / (_TAIL + distance)
        seen = variance * self._forms((pulls.T * weights) @ pulls)
        leverage = variance * self._forms(inverse)
        shrinkage = self._precision(position - self.centre)
        value = (
            count * np.log(factor.factor.diagonal() / factor.scale).sum()
            + (_TAIL + self.rank) / 2 * np.log1p(distance / _TAIL).sum()
            + shrinkage @ (position - self.centre) / 2
        )
        score = (seen - count * leverage) / 2
        information = count * leverage**2 / 2
        gradient = shrinkage - score
        error = np.sqrt(np.mean(gradient**2 / (information + self.scatter**-2)))
        state = variance, inverse, information, np.maximum(score, 0)
        return Point(position, value, gradient, error, state=state)

    def direction(self, point: Point) -> Array:
        """Fisher scoring, made more careful where a variance is too small for what was seen."""
        variance, inverse, information, excess = point.state

        def multiply(vector: Array) -> Array:
            forms = self._forms(inverse @ self._covariance(variance * vector) @ inverse)
            fisher = len(self.changes) / 2 * variance * forms
            return fisher + excess * vector + self._precision(vector)

        diagonal = information + excess + self.scatter**-2
        return conjugate_gradients(multiply, -point.gradient, lambda r: r / diagonal, 0.1, 12)[0]

    def longest_step(self, point: Point, direction: Array) -> float:
        return 3 / max(3, abs(direction).max())

    def rescatter(self, point: Point) -> None:
        """Move `scatter` towards the value that makes the changes most likely."""
        information = point.state[2] * self.scatter**2
        determined = (information / (1 + information)).sum()
        departures = self.scatter**2 * self._precision(point.position - self.centre)
        self.scatter = float(np.clip(np.sqrt(departures @ departures / determined), 0.1, 6))

    def _precision(self, vector: Array) -> Array:
        lines, square = self.lines, self.scatter**2
        along = np.linalg.solve(lines.T @ lines + square * np.eye(3), vector @ lines)
        return (vector - lines @ along) / square

    def _covariance(self, variance: Array) -> Array:
        common_factor = variance[-1] * np.outer(self.typical, self.typical)
        return self.operator.gram(variance[:-1]) + common_factor

    def _forms(self, matrix: Array) -> Array:
        common_factor = self.typical @ matrix @ self.typical
        return np.append(self.operator.quadratic_forms(matrix), common_factor)
