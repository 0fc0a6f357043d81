"""Finding broken counters: counts far from what the prior and all other counts predict."""

from __future__ import annotations

import numpy as np

from netrecover.arrays import Array, Mask

_MAX_BROKEN = 0.15
_SURPRISE = 3.5
_SURPRISE_OF_ZERO = 2.0
_GROSS = 1.8


def find_broken(
    inverse: Array, residuals: Array, counts: Array, fitted: Array, doubtful: Mask, margin: float
) -> Mask:
    """The broken ones among the `doubtful` counts, given the residuals' inverse covariance.

    One broken count makes its neighbours look wrong too, so they are taken out one at a time.
    Each must explain the misfit better than any other by `margin`, in squared spreads.
    """
    broken, taken = np.zeros(counts.size, dtype=bool), np.zeros((0, counts.size))
    weights, precision = inverse @ residuals, inverse.diagonal().copy()
    for _ in range(max(1, int(_MAX_BROKEN * doubtful.sum()))):
        rows = np.flatnonzero(doubtful & ~broken & (precision > 0))
        misses, spreads = weights[rows] / precision[rows], precision[rows] ** -0.5
        surprise = np.square(misses / spreads)
        # A dead counter reads exactly zero, which a road in use hardly ever does.
        excess = surprise - np.where(counts[rows] == 0, _SURPRISE_OF_ZERO, _SURPRISE) ** 2
        excess *= _is_gross(counts[rows], fitted[rows], misses, spreads)
        if not (excess > 0).any():
            break
        worst = excess.argmax()
        if margin and np.count_nonzero(surprise > surprise[worst] * (1 - 1e-3) - margin) > 1:
            break
        row = rows[worst]
        column = (inverse[row] - taken[:, row] @ taken) / np.sqrt(precision[row])
        weights -= column * weights[row] / column[row]
        precision -= column**2
        broken[row], taken = True, np.vstack([taken, column])
    return broken


def _is_gross(counts: Array, fitted: Array, misses: Array, spreads: Array) -> Mask:
    """Whether a count is a large factor away from its prediction."""
    predicted = counts - misses
    # The prediction is linearised at `fitted`. A prior's errors multiply, so a count far above
    # that must be surprising on a log scale too.
    logs = np.log(np.maximum(counts / fitted, 1e-9)) - (predicted - fitted) / fitted
    high = (counts > _GROSS * predicted) & (logs * fitted > _SURPRISE * spreads)
    return (high & (misses > 0)) | (_GROSS * counts < predicted)
