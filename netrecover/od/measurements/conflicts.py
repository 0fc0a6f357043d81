"""Finding the counts that no matrix can meet together, even allowing for their noise."""

from __future__ import annotations

import numpy as np

from netrecover.arrays import Array, Mask
from netrecover.divergence import ENTROPY
from netrecover.inverse.operators import Operator
from netrecover.inverse.problem import Problem
from netrecover.inverse.solve import solve

_SDS = 2.5
_LEAST_MISS = 0.005
_TIGHTNESS = 0.02  # the prior's pull on a count, as a share of the miss that it is allowed
_MAX_ROWS = 2000
# Two counts that disagree could be explained by any noise. So a learned sd is believed as far
# as there are counts to learn it from, and else a counter is taken to be good to 1%.
_COUNTS_FOR_HALF = 10
_GOOD_COUNTER = 0.01


def in_conflict(
    operator: Operator, counts: Array, stated: Array, learned: Array, trips: Array, prior: Array
) -> Mask:
    """The counts that even a tight fit, free of the prior's pull, misses beyond their noise.

    `stated` and `learned` are their standard deviations, or NaN.
    """
    counted = ~np.isnan(counts)
    if not (counts > 0).any():
        return np.zeros(counts.size, dtype=bool)
    sizes = np.nan_to_num(counts) + 0.01 * np.median(counts[counts > 0])
    belief = counted.sum() / (counted.sum() + _COUNTS_FOR_HALF)
    believed = belief * np.nan_to_num(learned) + (1 - belief) * _GOOD_COUNTER * sizes
    allowed = np.maximum(_SDS * np.where(np.isnan(stated), believed, stated), _LEAST_MISS * sizes)
    misses = np.nan_to_num(abs(operator.forward(trips) - counts) / allowed)
    if not (misses > 1).any():
        return misses > 1
    counted[np.argsort(-misses, kind="stable")[_MAX_ROWS:]] = False
    target = np.where(counted, counts, np.nan)
    start = trips + 0.01 * prior * (trips.sum() or 1.0) / prior.sum()
    tight = Problem(operator, target, start, ENTROPY, _TIGHTNESS * allowed)
    return abs(solve(tight).fitted - target) > allowed
