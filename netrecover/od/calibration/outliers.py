"""The one model of a reading's error: Student's t, or with a small probability a broken counter.

A broken counter reads zero, or any value far from the truth. Each reading is judged against what
the prior and all other readings predict for it, and is trusted as far as it is likely to be sound.
"""

from __future__ import annotations

import math

import numpy as np

from netrecover.arrays import Array, Mask

_BROKEN_SHARE = 0.03
_DEAD_SHARE = 0.4  # of the broken counters: those that read exactly zero
_LOG_RANGE = 5.0  # over which the others' readings lie
_GROSS = 0.7  # in logs: a reading that is nearer to the truth is hardly ever called broken
_FREEDOM, _NOISE_FREEDOM = 10.0, 5.0  # of a prediction's error, and of a reading's own
_LINEAR_RANGE = 5.0  # in deviations: beyond, a prediction's errors multiply
_NEGLIGIBLE_ODDS, _CERTAIN_ODDS = 0.1, 300.0


def misfit(counts: Array, flows: Array, small: float | Array) -> Array:
    """Counts less flows, but on a log scale where the count is far higher.

    Flows grow exponentially with the model's effects, so a linear miss would overstate the change.
    """
    knee = _knee(flows, small)
    return np.minimum(counts, knee) - flows + knee * np.log(np.maximum(counts / knee, 1))


def _knee(flows: Array, small: float | Array) -> Array:
    return 1.2 * np.maximum(flows, 0) + small


def broken_log_odds(
    counts: Array, predicted: Array, spreads: Array, freedom: float = _FREEDOM
) -> Array:
    """The log odds that each reading is broken, given its leave-one-out mean and deviation."""
    size = np.maximum(predicted, 0) + spreads
    z = misfit(counts, predicted, _LINEAR_RANGE * spreads) / spreads
    constant = math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)
    sound = constant - (freedom + 1) / 2 * np.log1p(z**2 / freedom) - np.log(np.pi * freedom) / 2
    broken = np.where(counts == 0, _DEAD_SHARE, (1 - _DEAD_SHARE) / _LOG_RANGE * spreads / size)
    return np.log(_BROKEN_SHARE * broken) + log_gross(counts, predicted) - sound


def log_gross(counts: Array, flows: Array) -> Array:
    """Near 0 where a count is a large factor from its flow, and falling steeply within it."""
    least = 1e-3 * (counts + abs(flows)) + 1e-300
    return -((_GROSS / (abs(np.log((counts + least) / (np.maximum(flows, 0) + least))) + 0.1)) ** 8)


def screen(
    inverse: Array, residuals: Array, counts: Array, flows: Array, small: float, doubtful: Mask
) -> tuple[Array, Array]:
    """The variance to add to each reading for the doubt that it is broken, and the odds of that.

    `inverse` is the inverse covariance of the `residuals`, which hold the `misfit` of the `flows`.
    It is updated in place. A broken reading makes its neighbours look wrong too, so readings are
    taken one at a time, the worst first. None is blamed if another explains the miss as well.
    """
    added, odds, waiting = np.zeros(counts.size), np.zeros(counts.size), doubtful.copy()
    weights, precision = inverse @ residuals, inverse.diagonal().copy()
    columns, misses = np.zeros((0, counts.size)), misfit(counts, flows, small)
    # Few readings leave the sizes of all errors in doubt, which fattens the tails.
    freedom = 1 + (_FREEDOM - 1) * counts.size / (counts.size + 10)
    while (waiting := waiting & (precision > 0)).any():
        rows = np.flatnonzero(waiting)
        spreads, z = precision[rows] ** -0.5, weights[rows] * precision[rows] ** -0.5
        linear, knee = (flows + misses)[rows] - z * spreads, _knee(flows[rows], small)
        predicted = np.minimum(linear, knee) * np.exp(np.clip(linear / knee - 1, 0, 20))
        log_odds = broken_log_odds(counts[rows], predicted, spreads, freedom)
        if not (suspect := log_odds > np.log(_NEGLIGIBLE_ODDS)).any():
            break
        worst = np.argmax(np.where(suspect, z**2 + log_odds, -np.inf))
        row = rows[worst]
        column = inverse[row] - columns[:, row] @ columns
        twins = column[rows] ** 2 > 0.99 * precision[row] * precision[rows]
        twins &= z**2 > 0.999 * z[worst] ** 2 - 1
        waiting[rows[twins]] = waiting[row] = False
        if twins.sum() > 1:
            continue
        odds[row] = np.exp(min(log_odds[worst], np.log(_CERTAIN_ODDS)))
        added[row] = odds[row] ** 3 / precision[row]
        gain = added[row] / (1 + added[row] * precision[row])
        weights -= gain * weights[row] * column
        precision -= gain * column**2
        columns = np.vstack([columns, np.sqrt(gain) * column])
    inverse -= columns.T @ columns
    return added, odds


def student_factors(factors: Array, noise: Array, weights: Array, precision: Array) -> Array:
    """The next factors on the readings' own variances: a step of EM for Student's t."""
    squares = factors * (1 + noise * (weights**2 - precision))
    return (_NOISE_FREEDOM + squares) / (_NOISE_FREEDOM + 1)
