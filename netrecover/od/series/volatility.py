"""Vardi's second-moment tomography: how much each flow varies, from how the loads vary together.

If flows differ independently between two similar times, with variances `v`, the differences of the
loads have the covariance `A diag(v) A'`. That has far more entries than there are loads.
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
_TAYLOR = 1.5  # before the loads speak, a variance grows as this power of the mean
_USUAL_NOISE = 1e-4
_ROUNDS = 14
_PRECISE_ROWS = 500
_SPARSE_ROUNDS = 30
_SPARSE_WORK = 3e8
_SPARSE_RUNS = 16, 300


@dataclass(frozen=True, eq=False)
class LoadCovariance:
    """`A diag(v) A' + c m m' + n diag(s) + noise`, for the flows' variances `v` and mean loads `m`.

    A vector of variances ends with `c`, that of a factor that moves all flows alike, and with `n`,
    that of any further noise of the shape `s`.
    """

    operator: BatchOperator
    mean_loads: Array
    noise_shape: Array
    noise: Array

    def of_flows(self, variances: Array) -> Array:
        """The covariance without the known noise, for each row of variances."""
        common = variances[..., -2, None, None] * np.outer(self.mean_loads, self.mean_loads)
        covariance = self.operator.gram(variances[..., :-2]) + common
        np.einsum("...ii->...i", covariance)[...] += variances[..., -1:] * self.noise_shape
        return covariance

    def whole(self, variances: Array) -> Array:
        covariance = self.of_flows(variances) + self.noise
        add_to_diagonal(covariance, 0.0)
        return covariance

    def forms(self, matrices: Array) -> Array:
        """`a' M a` for each flow's column, and then the like of the last two: the transpose."""
        common = matrices @ self.mean_loads @ self.mean_loads
        noise = np.einsum("...ii->...i", matrices) @ self.noise_shape
        own = self.operator.quadratic_forms(matrices)
        return np.concatenate([own, common[..., None], noise[..., None]], axis=-1)


@dataclass(frozen=True, eq=False)
class Volatility:
    """The variances that explain some `differences` of loads.

    Attributes
    ----------
    variances
        As in `LoadCovariance`.
    unresolved
        The posterior variance of the logarithm of each flow's.
    """

    covariance: LoadCovariance
    differences: Array
    variances: Array
    unresolved: Array

    def sparse_moves(self) -> tuple[Array, Array] | None:
        """Each flow's mean absolute difference, if flows come in bursts. None if too costly.

        This is sparse Bayesian learning: every flow has a Student-t law, so that a burst is put
        down to the one flow that explains it. The first array counts only what is put down to a
        flow; the second adds what the loads leave open.
        """
        model, differences = self.covariance, self.differences
        rows, columns = model.operator.shape
        affordable = int(_SPARSE_WORK / (rows**3 + 1000 * columns))
        if affordable < _SPARSE_RUNS[0]:
            return None
        # Consecutive differences share their variances, where each one's own would cost too much.
        count = min(len(differences), affordable, max(affordable // 10, 128), _SPARSE_RUNS[1])
        runs = even_runs(len(differences), count)
        lengths = np.array([run.stop - run.start for run in runs])[:, None]
        stacked = np.zeros((count, lengths.max(), rows))
        for block, run in zip(stacked, runs, strict=True):
            block[: run.stop - run.start] = differences[run]

        local = np.tile(self.variances, (count, 1))
        for _ in range(_SPARSE_ROUNDS):
            inverses = np.asarray(np.linalg.inv(model.whole(local)), float)
            pulls, fitted = stacked @ inverses, local
            seen = local * np.maximum(model.forms(pulls.mT @ pulls), 0) + 1e-9
            leverage = local * np.maximum(model.forms(inverses), 0) + 1e-9
            growth = np.clip(seen.sum(axis=0) / (lengths * leverage).sum(axis=0), 0.3, 3)
            scale = np.sqrt(growth) / np.mean(1 / local, axis=0)
            local = (_TAIL * scale + local * seen) / (_TAIL + lengths * leverage)

        assigned, whole = np.zeros((2, columns))
        open_variance = 2 / np.pi * fitted * np.maximum(1 - leverage, 0)
        for index, length in enumerate(lengths[:, 0]):
            moves = fitted[index, :-2] * model.operator.adjoint(pulls[index, :length])
            assigned += abs(moves).sum(axis=0)
            whole += np.sqrt(moves**2 + open_variance[index, :-2]).sum(axis=0)
        return assigned / len(differences), whole / len(differences)


def estimate_volatility(
    operator: BatchOperator, differences: Array, flows: Array, noise: Array | None
) -> Volatility:
    """The most probable variances, given rough mean `flows` and the `noise` covariance.

    The operator's rows must be independent. Without a `noise`, that is estimated too.
    """
    power, loads = np.mean(differences**2, axis=0), operator.forward(flows)
    shape = 2 * loads**2 * (noise is None)
    # A load that never moves would push its flows' variances down without end.
    floor = np.diag(np.where(power > 1e-14 * power.max(), 1e-10 * power, power.max()))
    covariance = LoadCovariance(operator, loads, shape, floor if noise is None else floor + noise)
    posterior = _LogVariances(covariance, differences, flows)
    position = posterior.centre
    for _ in range(_ROUNDS):
        point = minimize(posterior, position, tolerance=0.02, max_iter=2).point
        position, before = point.position, posterior.spread
        posterior.update_spread(point)
        if point.error < 0.05 and abs(np.log(posterior.spread / before)) < 0.02:
            break
    unresolved = 1 / (point.state[2][:-2] + posterior.spread**-2)
    return Volatility(covariance, differences, np.exp(position), unresolved)


class _LogVariances(Objective):
    """Minus the log posterior of the log variances.

    The differences are multivariate Student-t. The log variances are normal, with sd `spread`,
    about a line in the log flows: Taylor's law.
    """

    def __init__(self, covariance: LoadCovariance, differences: Array, flows: Array) -> None:
        self.model, self.differences, self.rank = covariance, differences, differences.shape[1]
        size = np.log(np.maximum(flows / flows.max(), 1e-6))
        size -= np.average(size, weights=flows)
        shape = np.exp(_TAYLOR * size)
        inverse = Cholesky(covariance.operator.gram(shape), 1e-9).inverse()
        level = np.median(np.vecdot(differences @ inverse, differences)) / self.rank
        common = level * shape.sum() / flows.sum() ** 2
        self.centre = np.log(np.append(level * shape, [common, _USUAL_NOISE]))
        # The prior's sds of the line's level, of its slope, and of the last two variances.
        self.lines = np.zeros((len(self.centre), 4))
        self.lines[:-2, 0], self.lines[:-2, 1], self.lines[-2:, 2:] = 3.0, 0.3 * size, 3 * np.eye(2)
        self.spread = 1.5

    def evaluate(self, position: Array) -> Point:
        variance, count = np.exp(position), len(self.differences)
        factor = Cholesky(self.model.whole(variance))
        inverse = factor.inverse()
        pulls = self.differences @ inverse
        distance = np.maximum(np.vecdot(pulls, self.differences), 0)
        weights = (_TAIL + self.rank) / (_TAIL + distance)
        seen = variance * self.model.forms((pulls.T * weights) @ pulls)
        leverage = variance * self.model.forms(inverse)
        shrinkage = self._precision(position - self.centre)
        value = (
            count * np.log(factor.factor.diagonal() / factor.scale).sum()
            + (_TAIL + self.rank) / 2 * np.log1p(distance / _TAIL).sum()
            + shrinkage @ (position - self.centre) / 2
        )
        score = (seen - count * leverage) / 2
        information = count * leverage**2 / 2
        gradient = shrinkage - score
        error = np.sqrt(np.mean(gradient**2 / (information + self.spread**-2)))
        state = variance, inverse, information, np.maximum(score, 0)
        return Point(position, value, gradient, error, state=state)

    def direction(self, point: Point) -> Array:
        """Fisher scoring, damped where a variance is too small for what was seen."""
        variance, inverse, information, excess = point.state
        # A step need not be precise, and a covariance with a unit diagonal stays in range.
        scale = np.sqrt(np.outer(inverse.diagonal(), inverse.diagonal()))
        rough = (inverse / scale).astype(np.float32 if self.rank > _PRECISE_ROWS else float)

        def multiply(vector: Array) -> Array:
            change = (self.model.of_flows(variance * vector) * scale).astype(rough.dtype)
            forms = self.model.forms(rough @ change @ rough * scale)
            fisher = len(self.differences) / 2 * variance * forms
            return fisher + excess * vector + self._precision(vector)

        diagonal = information + excess + self.spread**-2
        return conjugate_gradients(multiply, -point.gradient, lambda r: r / diagonal, 0.1, 12)[0]

    def longest_step(self, point: Point, direction: Array) -> float:
        return 3 / max(3, abs(direction).max())

    def update_spread(self, point: Point) -> None:
        """MacKay's step towards the `spread` of greatest marginal likelihood."""
        information = point.state[2][:-2] * self.spread**2
        determined = (information / (1 + information)).sum() + 1e-12
        departures = self.spread**2 * self._precision(point.position - self.centre)[:-2]
        self.spread = float(np.clip(np.sqrt(departures @ departures / determined), 0.1, 6))

    def _precision(self, vector: Array) -> Array:
        lines, square = self.lines, self.spread**2
        along = np.linalg.solve(lines.T @ lines + square * np.eye(4), vector @ lines)
        return (vector - lines @ along) / square
