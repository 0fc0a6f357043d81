"""The one model of a reading's error: Student's t, or with a small probability a broken counter.

A broken counter reads zero, or any value far from the truth. Each reading is judged against what
the prior and all other readings predict for it, and is trusted as far as it is likely to be sound.
"""

from __future__ import annotations

import math

import numpy as np

from netrecover.arrays import Array

_BROKEN_SHARE = 0.02
_DEAD_SHARE = 0.4  # of the broken counters: those that read exactly zero
_LOG_RANGE = 5.0  # over which the others' readings lie
_GROSS = 0.6  # in logs: a reading that is nearer to the truth is hardly ever called broken
_FREEDOM = 6.0
_NEGLIGIBLE_ODDS, _CERTAIN_ODDS = 0.03, 1e4


def misfit(counts: Array, flows: Array, small: float | Array) -> Array:
    """Counts less flows, but on a log scale where the count is higher and the flow is not `small`.

    Flows grow exponentially with the model's effects, so a linear miss would overstate the change.
    """
    base = np.maximum(flows, 0) + small
    return np.where(counts > flows, base * np.log1p(abs(counts - flows) / base), counts - flows)


def broken_log_odds(
    counts: Array, predicted: Array, spreads: Array, freedom: float = _FREEDOM
) -> Array:
    """The log odds that each reading is broken, given its leave-one-out mean and deviation."""
    size, z = np.maximum(predicted, 0) + spreads, misfit(counts, predicted, spreads) / spreads
    constant = math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)
    sound = constant - (freedom + 1) / 2 * np.log1p(z**2 / freedom) - np.log(np.pi * freedom) / 2
    gross = -np.expm1(-((np.log((counts + spreads) / size) / _GROSS) ** 4)) + 1e-12
    broken = np.where(counts == 0, _DEAD_SHARE, (1 - _DEAD_SHARE) / _LOG_RANGE * spreads / size)
    return np.log(_BROKEN_SHARE * gross * broken) - sound
