"""Projecting priors onto loads, and how far to trust loads that disagree among themselves."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from netrecover.arrays import Array, Mask
from netrecover.divergence import ENTROPY, Divergence
from netrecover.inverse.linalg.batched import BatchOperator
from netrecover.inverse.problem import Problem
from netrecover.inverse.solver.batch import solve_batch
from netrecover.od.series.loads import Filled, Loads

# Variances of readings, relative to the prior's variance of the same sum.
_CLOSE, _CLOSEST, _PER_STEP_OF_GAP = 1e-4, 1e-9, 0.1
# On a network with totals at its edge, about a quarter of the readings are implied by the rest.
_REDUNDANT = 0.25
_ROUNDED = 1e-3


@dataclass(frozen=True, eq=False)
class Trust:
    """How closely each time's readings are to be met.

    Attributes
    ----------
    variance
        Of each reading, over `dispersion`.
    dispersion
        The prior's variance per unit of flow.
    agree
        Whether the readings are consistent up to rounding, so that a zero can be believed.
    """

    variance: Array
    dispersion: Array
    agree: Mask

    def __getitem__(self, times: Any) -> Trust:
        return Trust(self.variance[times], self.dispersion[times], self.agree[times])

    @staticmethod
    def joined(parts: list[Trust]) -> Trust:
        """The trust of consecutive runs of times, as one."""
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return Trust(*map(np.concatenate, columns))


def scaled(operator: BatchOperator, readings: Array, prior: Array) -> Array:
    """The prior at each time, times the factor that makes its loads sum to the readings."""
    expected = np.where(np.isnan(readings), 0.0, operator.forward(prior)).sum(axis=1)
    factors = np.ones(len(readings))
    np.divide(np.nansum(readings, axis=1), expected, out=factors, where=expected > 0)
    return factors[:, None] * prior


def fit_closely(
    operator: BatchOperator,
    readings: Array,
    prior: Array,
    distance: Array | float = 0.0,
    tolerance: float = 1e-3,
) -> tuple[Array, Array]:
    """Flows and multipliers of an entropy projection that lets no conflict stop it.

    The prior is scaled to each time's level. A reading `distance` steps away counts for less.
    """
    prior = scaled(operator, readings, prior)
    expected = operator.forward(prior)
    prior[operator.forced_zeros(np.where(distance == 0, readings, np.nan))] = 0
    variance = _CLOSE * _sizes(readings, expected)
    if np.any(distance):
        variance += _doubts(Filled(readings, np.asarray(distance)), expected)
    return solve_batch(Problem(operator, readings, prior, ENTROPY, variance), None, tolerance)


def weigh(
    operator: BatchOperator, loads: Loads, prior: Array, guesses: Filled | None
) -> tuple[Trust, Array]:
    """The trust that each time's readings earn by agreeing, and multipliers to start from.

    What a close fit leaves over is noise; how far it had to move is the prior's error.
    """
    readings, expected = loads.readings, operator.forward(prior)
    x, multipliers = fit_closely(operator, readings, prior, tolerance=1e-5)
    known, size = ~np.isnan(readings), _sizes(readings, expected)
    left = np.where(known & (expected > 0), readings - operator.forward(x), 0.0)
    noise = (left**2 / size).sum(axis=1) / (_REDUNDANT * np.maximum(known.sum(axis=1), 1))
    if guesses is not None and (sparse := known.mean(axis=1) < 0.5).any():
        # Too few readings to show the prior's error: the guesses must.
        filled = guesses[sparse]
        x[sparse] = fit_closely(operator, filled.values, prior[sparse], filled.distance, 1e-5)[0]
        known[sparse] |= filled.gaps
    moved = 2 * entropy_distance(x, prior)
    if loads.sd is not None:
        moved = np.maximum(moved - np.nansum(loads.sd**2 / size, axis=1), moved / 10)
    rows = np.maximum(known.sum(axis=1), 1)
    dispersion = moved / ((1 - _REDUNDANT) * rows) + 1e-12 * size.mean(axis=1)
    # The close fit gives way a little itself, which is no noise.
    ratio = np.clip(noise / dispersion - 1e3 * _CLOSE**2, _CLOSEST, 1.0)
    variance = ratio[:, None] * size
    if loads.sd is not None:
        variance = np.where(np.isnan(loads.sd), variance, loads.sd**2 / dispersion[:, None])
    agree = noise <= _ROUNDED**2 * size.mean(axis=1) + 1e3 * _CLOSE**2 * dispersion
    return Trust(variance, dispersion, agree), multipliers


def pose(
    operator: BatchOperator,
    loads: Loads,
    prior: Array,
    divergence: Divergence,
    trust: Trust | None,
) -> Problem:
    """The batch of problems at these times. Without `trust`, every count is exact."""
    if trust is None:
        return Problem(operator, loads.count, prior, divergence, None, loads.lower, loads.upper)
    believed = trust.agree[:, None] if loads.sd is None else trust.agree[:, None] & ~(loads.sd > 0)
    prior = np.where(operator.forced_zeros(np.where(believed, loads.count, np.nan)), 0.0, prior)
    variance = trust.variance
    return Problem(operator, loads.count, prior, divergence, variance, loads.lower, loads.upper)


def with_guesses(problem: Problem, guesses: Filled) -> Problem:
    """The problem in which the neighbouring times give a noisy reading for each missing one."""
    gaps = guesses.gaps
    doubt = _doubts(guesses, problem.operator.forward(problem.prior))
    variance = np.where(gaps, doubt, 0.0 if problem.variance is None else problem.variance)
    return problem.replace(target=np.where(gaps, guesses.values, problem.target), variance=variance)


def entropy_distance(x: Array, prior: Array) -> Array:
    """The entropy divergence of each row of `x` from the prior's."""
    ratio = np.divide(x, prior, out=np.ones_like(x), where=x > 0)
    return np.maximum(np.vecdot(x, np.log(ratio)) + (prior - x).sum(axis=-1), 0.0)


def _doubts(guesses: Filled, expected: Array) -> Array:
    """The variances of guessed readings. A small guess may be as wrong as a usual one."""
    sizes = _sizes(guesses.values, expected)
    sizes += 0.1 * sizes.mean(axis=1, keepdims=True)
    return _PER_STEP_OF_GAP * np.where(guesses.gaps, guesses.distance, 0.0) * sizes


def _sizes(readings: Array, expected: Array) -> Array:
    """The shape of the readings' variances: like the prior's when small, relative when large."""
    known = ~np.isnan(readings)
    size = np.where(known, readings + 0.01 * expected, 0.0)
    typical = size.sum(axis=1, keepdims=True) / np.maximum(known.sum(axis=1, keepdims=True), 1)
    typical = np.where(typical > 0, typical, 1.0)
    return size * (1 + size / typical) + 1e-9 * typical
