"""Projecting priors onto loads, and how far to trust loads that disagree among themselves."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Mask
from netrecover.divergence import ENTROPY, Divergence
from netrecover.inverse.linalg.batched import BatchOperator
from netrecover.inverse.problem import Problem
from netrecover.inverse.solver.batch import solve_batch
from netrecover.od.series.loads import Filled, Loads, Rows

# Variances of readings, relative to the prior's variance of the same sum.
_CLOSE, _CLOSEST, _PER_STEP_OF_GAP = 1e-4, 1e-9, 0.1
# On a network with totals at its edge, about a quarter of the readings are implied by the rest.
_REDUNDANT = 0.25
_ROUNDED = 1e-3


class Noise(NamedTuple):
    """The counters' variance over `reading_sizes` at a mean load of 1, and over the prior's."""

    variance: float = 0.0
    ratio: float = 0.0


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

    def __getitem__(self, times: Rows) -> Trust:
        return Trust(self.variance[times], self.dispersion[times], self.agree[times])


@dataclass(frozen=True, eq=False)
class SeriesBatch:
    """The divergence fits of some times, which share their measurements' operator.

    Attributes
    ----------
    labels, times
        The names of the measurements and of the times, for errors.
    guesses
        What stands in for missing readings, if anything does.
    noise
        What the series showed of the counters' noise; None if every count must be met.
    trust, multipliers
        What is known already of the answer.
    """

    operator: BatchOperator
    labels: pd.Index
    times: pd.Index
    loads: Loads
    prior: Array
    guesses: Filled | None
    noise: Noise | None
    trust: Trust | None = None
    multipliers: Array | None = None

    def solve(self, divergence: Divergence) -> tuple[Array, Array, Trust | None]:
        """The flows, their multipliers, and the trust with which they were fitted."""
        if self.trust is None and self.noise is not None:
            trust, start = _weigh(self.operator, self.loads, self.prior, self.guesses, self.noise)
            return replace(self, trust=trust, multipliers=start).solve(divergence)
        problem = pose(self.operator, self.loads, self.prior, divergence, self.trust)
        if self.guesses is not None:
            problem = _with_guesses(problem, self.guesses)
        tolerance = 1e-10 if self.trust is None else 1e-8
        answer = solve_batch(problem, self.multipliers, tolerance, self.labels, self.times)
        return *answer, self.trust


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
    variance = _CLOSE * reading_sizes(readings, expected)
    if np.any(distance):
        variance += _doubts(Filled(readings, np.asarray(distance)), expected)
    return solve_batch(Problem(operator, readings, prior, ENTROPY, variance), None, tolerance)


def _weigh(
    operator: BatchOperator, loads: Loads, prior: Array, guesses: Filled | None, known_noise: Noise
) -> tuple[Trust, Array]:
    """The trust that each time's readings earn by agreeing, and multipliers to start from.

    What a close fit leaves over is noise, if it is more than what the whole series
    showed. How far the fit had to move is the prior's error.
    """
    readings, expected = loads.readings, operator.forward(prior)
    x, multipliers = fit_closely(operator, readings, prior, tolerance=1e-5)
    known, size = ~np.isnan(readings), reading_sizes(readings, expected)
    left = np.where(known & (expected > 0), readings - operator.forward(x), 0.0)
    noise = (left**2 / size).sum(axis=1) / (_REDUNDANT * np.maximum(known.sum(axis=1), 1))
    noise = np.maximum(noise, known_noise.variance * _mean_read(readings))
    if guesses is not None and (sparse := known.mean(axis=1) < 0.5).any():
        # Too few readings to show the prior's error: the guesses must.
        filled = guesses[sparse]
        x[sparse] = fit_closely(operator, filled.values, prior[sparse], filled.distance, 1e-5)[0]
        known[sparse] |= filled.gaps
    moved = 2 * entropy_distance(x, prior)
    if loads.sd is not None:
        moved = np.maximum(moved - np.nansum(loads.sd**2 / size, axis=1), moved / 10)
    rows = np.maximum(known.sum(axis=1), 1)
    dispersion = moved / ((1 - _REDUNDANT) * rows) + 1e-12 * (
        _mean_read(readings) + size.min(axis=1)
    )
    # The close fit gives way a little itself, which is no noise.
    ratio = np.clip(noise / dispersion - 1e3 * _CLOSE**2, _CLOSEST, 1.0)
    # A close fit follows noise too, and so overstates how far the prior is off.
    noisy = ratio < known_noise.ratio
    ratio, dispersion = (
        np.maximum(ratio, known_noise.ratio),
        np.where(noisy, noise / max(known_noise.ratio, 1e-300), dispersion),
    )
    variance, dispersion = ratio[:, None] * size, dispersion + 1e-300
    if loads.sd is not None:
        variance = np.where(np.isnan(loads.sd), variance, loads.sd**2 / dispersion[:, None])
    agree = noise <= _ROUNDED**2 * _mean_read(readings) + 1e3 * _CLOSE**2 * dispersion
    return Trust(variance, dispersion, agree), multipliers * ~noisy[:, None]


def _with_guesses(problem: Problem, guesses: Filled) -> Problem:
    """The problem in which the neighbouring times give a noisy reading for each missing one."""
    gaps = guesses.gaps
    doubt = _doubts(guesses, problem.operator.forward(problem.prior))
    variance = np.where(gaps, doubt, 0.0 if problem.variance is None else problem.variance)
    return problem.replace(target=np.where(gaps, guesses.values, problem.target), variance=variance)


def entropy_distance(x: Array, prior: Array) -> Array:
    """The entropy divergence of each row of `x` from the prior's."""
    ratio = np.divide(x, prior, out=np.ones_like(x), where=x > 0)
    return np.maximum(np.vecdot(x, np.log(ratio)) + (prior - x).sum(axis=-1), 0.0)


def _mean_read(readings: Array) -> Array:
    return np.nansum(readings, axis=1) / np.maximum((~np.isnan(readings)).sum(axis=1), 1)


def _doubts(guesses: Filled, expected: Array) -> Array:
    """The variances of guessed readings. A small guess may be as wrong as a usual one."""
    sizes = reading_sizes(guesses.values, expected)
    sizes += 0.1 * _mean_read(np.where(np.isnan(guesses.values), np.nan, sizes))[:, None]
    return _PER_STEP_OF_GAP * np.where(guesses.gaps, guesses.distance, 0.0) * sizes


def reading_sizes(readings: Array, expected: Array) -> Array:
    """The shape of the readings' variances: like the prior's when small, relative when large."""
    known = ~np.isnan(readings)
    size = np.where(known, readings + 0.01 * expected, 0.0)
    typical = size.sum(axis=1, keepdims=True) / np.maximum(known.sum(axis=1, keepdims=True), 1)
    typical = np.where(typical > 0, typical, 1.0)
    return size * (1 + size / typical) + 1e-9 * typical
