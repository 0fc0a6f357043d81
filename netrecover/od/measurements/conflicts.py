"""Finding the counts that no matrix can meet together."""

from __future__ import annotations

import numpy as np

from netrecover.arrays import Array, Mask
from netrecover.divergence import ENTROPY
from netrecover.inverse.operators import Operator
from netrecover.inverse.problem import Problem
from netrecover.inverse.solve import solve

_TOLERANCE = 0.005
_TIGHTNESS = 1e-4
_MAX_ROWS = 2000


def in_conflict(operator: Operator, counts: Array, trips: Array, prior: Array) -> Mask:
    """The counts that even a tight fit, free of the prior's pull, misses by over half a percent."""
    counted = ~np.isnan(counts)
    if not (counts > 0).any():
        return np.zeros(counts.size, dtype=bool)
    sizes = np.nan_to_num(counts) + 0.01 * np.median(counts[counts > 0])
    misses = np.nan_to_num(abs(operator.forward(trips) - counts) / sizes)
    if not (misses > _TOLERANCE).any():
        return misses > _TOLERANCE
    counted[np.argsort(-misses, kind="stable")[_MAX_ROWS:]] = False
    target = np.where(counted, counts, np.nan)
    tight = Problem(operator, target, trips + 0.01 * prior, ENTROPY, _TIGHTNESS * sizes)
    return abs(solve(tight).fitted - target) > _TOLERANCE * sizes
