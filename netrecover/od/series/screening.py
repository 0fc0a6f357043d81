"""Noise and broken readings in a series: data reconciliation, and gross-error detection.

Loads that the others imply, as at a router where all that enters leaves, show the counters' noise.
Each reading is then judged by its leave-one-out residual, as a count of one time is.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from netrecover.arrays import Array, Mask
from netrecover.inverse.linalg.batched import BatchOperator, add_to_diagonal
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.od.calibration.outliers import broken_log_odds
from netrecover.od.series.loads import capped
from netrecover.od.series.projection import reading_sizes

Faults = NDArray[np.int8]
FAULTS = ("", "stuck at zero", "stuck", "too high", "too low")
"""What is wrong with a reading, by its code."""
LONGEST_REPEAT = 6

LEAST_NOISE, USUAL_NOISE = 1e-6, 1e-4
"""Relative variances of a reading."""

_GROSS, _GROSS_IF_STUCK, _NEGLIGIBLE = 0.25, 0.02, 0.01
_BEYOND_BURSTS = 10  # times `Screen.largest`
_RIVAL = 0.2  # readings this likely to be the broken one are all left out
_ZERO_LOG_ODDS, _SURELY_STUCK = 4.0, 12.0
_CHI_SQUARE_MEDIAN = 0.455
_IMPLIED = 1e-3  # the least share of a reading's noise that shows if the others imply it
_MOST_BIASED = 3
_POISSON_SDS = 4


@dataclass(frozen=True, eq=False)
class Screen:
    """A Gaussian model of one time's loads, in units of that time's mean load.

    Attributes
    ----------
    flows, usual
        The flows and loads to expect. A load is 0 if it was never read or no route crosses it.
    of_flows
        Their covariance from the flows' changes.
    noise
        The counters' variance, over `reading_sizes`.
    least_noise
        The variance that each reading is known to have.
    largest
        The greatest reading, but for the rarest.
    ratio
        Of `noise` to the prior's variance per unit of flow.
    """

    operator: BatchOperator
    flows: Array
    usual: Array
    of_flows: Array
    noise: float
    least_noise: Array
    largest: float = np.inf
    ratio: float = 0.0

    def noise_of(self, loads: Array) -> Array:
        """The covariance of the noise in a `reconciled` difference of two such loads."""
        sizes = reading_sizes(loads[None], loads[None])[0] * np.nanmean(loads)
        root = self.reconciled(np.diag(np.sqrt(2 * self.noise * sizes)))
        return root.T @ root

    def reconciled(self, differences: Array) -> Array:
        """Differences of loads, with their gaps filled and without what no flows could give."""
        weights = _leave_one_out(self._precision, np.where(self.usual > 0, differences, 0.0))[0]
        return weights @ self.of_flows

    def faults(self, readings: Array, stuck: Array, doubtful: Mask, slack: Array) -> Faults:
        """A code for each reading that is `doubtful` and misses by more than its time's `slack`.

        `stuck` adds log odds for the readings that repeat.
        """
        faults = np.zeros(readings.shape, dtype=np.int8)
        residuals, scales = self.residuals(readings)
        values, doubtful = readings / scales, doubtful & (self.usual > 0)
        # Small whole numbers are counts of events, which vary by chance.
        whole = (np.nan_to_num(readings) % 1 == 0).all(axis=1, keepdims=True)
        expected = np.fmax(readings, readings - residuals * np.where(scales < np.inf, scales, 0))
        chance = _POISSON_SDS * np.sqrt(np.nan_to_num(expected) + 1) * whole
        least = np.maximum(np.maximum(slack[:, None], chance) / scales, _NEGLIGIBLE)
        first = _is_broken(values, *_leave_one_out(self._precision, residuals), stuck, least)
        for time in np.flatnonzero((doubtful & first).any(axis=1)):
            parts = (values, residuals, stuck, doubtful, least)
            faults[time] = self._eliminate(*(part[time] for part in parts))
        return faults

    def residuals(self, readings: Array) -> tuple[Array, Array]:
        """Each time's departures from the usual loads at its level, and the unit of those."""
        readings = np.where(self.usual > 0, readings, 0.0)
        known, values = ~np.isnan(readings), np.nan_to_num(capped(readings))
        level = values.sum(axis=1) / (known @ self.usual + 1e-300)
        # A burst brings noise of its own size.
        largest = np.sqrt(np.vecdot(values, values) / (known @ self.usual**2 + 1e-300))
        scales = np.where(largest > 0, np.maximum(level, largest), np.inf)[:, None]
        return (readings - level[:, None] * self.usual) / scales, scales

    def sound(self, readings: Array, doubted: Mask | bool = False) -> Array:
        """The readings without the broken ones. The `doubted` measurements need less proof."""
        zero = np.zeros(readings.shape)
        faults = self.faults(readings, zero + _ZERO_LOG_ODDS * doubted, zero == 0, zero[:, 0])
        return np.where(faults > 0, np.nan, readings)

    def filled_residuals(self, readings: Array) -> Array:
        """`residuals`, with the missing ones as the others predict them."""
        residuals = self.residuals(readings)[0]
        return np.where(np.isnan(residuals), self.reconciled(residuals), residuals)

    def completed(self, mean: Array, gaps: Array) -> Array:
        """Mean loads, corrected as the others imply where a share `gaps` of them was guessed."""
        if not (guessed := (gaps > 0) & (gaps < 1)).any():
            return mean
        doubts = _IMPLIED / (self.sizes * np.maximum(gaps, 1e-3) ** 2)
        system = self._relations[np.ix_(guessed, guessed)] + np.diag(doubts[guessed])
        corrected = np.nan_to_num(mean)
        corrected[guessed] -= np.linalg.solve(system, self._relations[guessed] @ corrected)
        return np.where(guessed, np.maximum(corrected, 0.0), mean)

    def biased(self, readings: Array) -> Mask:
        """The few measurements without which the others agree far better, if there are any."""
        found, diagonal = np.zeros(self.usual.size, dtype=bool), self._relations.diagonal()
        noise, trial = self.shown_noise(readings, 0.0), found
        for _ in range(_MOST_BIASED if noise > USUAL_NOISE else 0):
            left = self.residuals(np.where(trial, np.nan, readings))[0]
            weights, precisions = _leave_one_out(self._relations, left)
            worst = np.median(weights**2 / precisions, axis=0).argmax()
            rivals = self._relations[worst] ** 2 > 0.99 * diagonal[worst] * diagonal
            if rivals.sum() * _RIVAL > 1:
                break
            trial = trial | rivals
            if (less := self.shown_noise(np.where(trial, np.nan, readings), noise)) < noise / 4:
                found, noise = trial, less
        return found

    def shown_noise(self, readings: Array, otherwise: float) -> float:
        """A robust estimate of `noise`, or `otherwise` if no reading is implied by the others."""
        weights, precisions = _leave_one_out(self._relations, self.residuals(readings)[0])
        implied = (precisions * self.sizes > _IMPLIED) & ~np.isnan(readings)
        if not implied.any():
            return otherwise
        return float(np.median(weights[implied] ** 2 / precisions[implied]) / _CHI_SQUARE_MEDIAN)

    @cached_property
    def sizes(self) -> Array:
        """The shape of the counters' variances."""
        usual = np.where(self.usual > 0, self.usual, np.nan)[None]
        return reading_sizes(usual, usual)[0]

    @cached_property
    def _relations(self) -> Array:
        """The precision of readings with variances `sizes`, if the flows might be anything."""
        largest = self.sizes.max()
        covariance = 1e7 * largest * self.operator.gram(np.ones(self.operator.shape[1]))
        covariance *= np.outer(self.usual > 0, self.usual > 0)
        add_to_diagonal(covariance, np.where(self.usual > 0, self.sizes, 1e9 * largest))
        return Cholesky(covariance).inverse()

    @cached_property
    def _precision(self) -> Array:
        covariance, noise = self.of_flows.copy(), max(self.noise, LEAST_NOISE) * self.sizes
        add_to_diagonal(
            covariance, np.where(self.usual > 0, np.maximum(noise, self.least_noise), 1e9)
        )
        return Cholesky(covariance).inverse()

    @cached_property
    def _burst_precision(self) -> Array:
        return self.operator.quadratic_forms(self._precision) + 1e-300

    def _likeliest_burst(self, weights: Array, missing: Mask) -> float:
        """The greatest squared z of a rise in one flow, given the readings that are there."""
        crossing = self.operator.adjoint(self._precision[missing])
        lost = np.linalg.solve(self._precision[np.ix_(missing, missing)], crossing)
        precisions = self._burst_precision * (1 + 1e-6) - np.einsum("ij,ij->j", crossing, lost)
        return float(np.max(np.maximum(self.operator.adjoint(weights), 0) ** 2 / precisions))

    def _eliminate(
        self, values: Array, residuals: Array, stuck: Array, doubtful: Mask, least: Array
    ) -> Faults:
        """Serial elimination: a broken reading makes others look wrong, so the worst goes first."""
        faults = np.zeros(values.size, dtype=np.int8)
        while 2 * np.count_nonzero(faults) < doubtful.sum():
            left = np.where(faults > 0, np.nan, residuals)
            weights, precisions = (part[0] for part in _leave_one_out(self._precision, left[None]))
            broken = doubtful & _is_broken(values, weights, precisions, stuck, least)
            surprise, real = weights**2 / precisions, np.zeros(values.size, dtype=bool)
            if (broken & (stuck == 0)).any():
                # A reading is real if a burst of one flow explains the loads about as well.
                burst = self._likeliest_burst(weights, np.isnan(left))
                real = (surprise < 1.001 * burst + 4) & (stuck == 0)
                broken &= ~real | (values > _BEYOND_BURSTS * self.largest)
            if not broken.any():
                break
            evidence = np.where(
                broken | (doubtful & ~real),
                surprise / 2 + stuck + _ZERO_LOG_ODDS * (values == 0),
                0,
            )
            chances = np.exp(np.minimum(evidence - evidence[broken].max(), 50))
            if not (found := broken & (chances > _RIVAL * chances.sum())).any():
                break  # the cause is a small error, or any of too many readings
            codes = np.select([values == 0, stuck > 0, weights > 0], [1, 2, 3], 4)
            faults[found] = codes[found]
        return faults


def repeats(readings: Array) -> Array:
    """How many times running, up to `LONGEST_REPEAT`, each reading has been the same before."""
    count, same = np.zeros(readings.shape), np.ones(readings.shape, dtype=bool)
    for back in range(1, min(LONGEST_REPEAT, len(readings) - 1) + 1):
        same[:back] = False
        same[back:] &= readings[back:] == readings[:-back]
        count += same
    return count


def stuck_log_odds(readings: Array) -> Array:
    """The evidence, in a reading's repeating a value other than zero, that it is stuck."""
    runs = repeats(readings) * (readings > 0)
    odds = np.zeros(readings.shape)
    times, columns = np.nonzero(runs)
    # A sound reading repeats as often as the others of its time do, or as a small count does.
    others = (np.count_nonzero(runs, axis=1) - 1) / np.maximum((readings > 0).sum(axis=1) - 1, 1)
    values = readings[times, columns]
    chance = np.maximum(others[times], np.where(values % 1 == 0, values**-0.5, 0.0))
    odds[times, columns] = -runs[times, columns] * np.log(np.clip(chance, 0.1, 1))
    return odds


def whole_runs(faults: Faults, readings: Array) -> Faults:
    """The faults, and the rest of each run of one value that they show to be stuck."""
    faults = faults.copy()
    for column in np.flatnonzero(faults.any(axis=0)):
        values, codes = readings[:, column], faults[:, column]
        run = np.cumsum(values != np.roll(values, 1))
        lengths = np.bincount(run)
        found, long = np.bincount(run, codes > 0), (lengths > LONGEST_REPEAT)[run] & (values > 0)
        stuck = ((2 * found > lengths) & (lengths > 1))[run] | (long & (found > 0)[run])
        codes[stuck] = np.where(values[stuck] == 0, 1, 2)
    return faults


def _is_broken(
    values: Array, weights: Array, precisions: Array, stuck: Array, least: Array
) -> Mask:
    """Whether each reading is more likely broken than sound, and off by enough to matter."""
    misses, values = weights / precisions, np.nan_to_num(values)
    margin = np.where(stuck > 0, _GROSS_IF_STUCK, _GROSS) * np.maximum(values, values - misses)
    broken = abs(misses) > margin + least
    judged = values[broken], (values - misses)[broken], precisions[broken] ** -0.5
    broken[broken] = np.maximum(broken_log_odds(*judged), -_SURELY_STUCK) + stuck[broken] > 0
    return broken


def _leave_one_out(precision: Array, residuals: Array) -> tuple[Array, Array]:
    """Each row of residuals times its inverse covariance, and that inverse's diagonal.

    Their ratio is the leave-one-out residual. A NaN is left out, and has the weight 0.
    """
    missing = np.isnan(residuals)
    weights = np.nan_to_num(residuals) @ precision
    diagonals = np.tile(precision.diagonal(), (len(residuals), 1))
    for time in np.flatnonzero(missing.any(axis=1)):
        rows = precision[gaps := missing[time]]
        shift = np.linalg.solve(rows[:, gaps], rows)
        weights[time] -= weights[time, gaps] @ shift
        diagonals[time] -= np.einsum("ij,ij->j", rows, shift)
    return np.where(missing, 0.0, weights), np.where(missing, 1.0, np.maximum(diagonals, 1e-300))
