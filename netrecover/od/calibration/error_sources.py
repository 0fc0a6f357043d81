"""Every source of error in the model, and what is believed of its size before any count is seen.

Sizes are relative standard deviations. The counts then decide them: see `variance_components`.
"""

from __future__ import annotations

import numpy as np

from netrecover.arrays import Array
from netrecover.od.calibration.variance_components import VariancePrior

SPREAD, STRAY, SWAPS = "spread of routes", "stray traffic", "route swaps"
FLAT = VariancePrior(3.0, spread=0.01)  # for an effect that is as good as free

# For each error of the matrix: the size that is expected in a user's prior, that in a gravity
# prior of our own, and the most that is credible. The last keeps an effect from running away on
# pairs that the counts hardly see.
_MATRIX = {
    "origins": (0.1, 0.2, 1.5),
    "destinations": (0.1, 0.2, 1.5),
    "zones": (0.05, 0.6, 1.5),
    "districts": (0.04, 0.2, 1.0),
    "movements between districts": (0.04, 0.15, 1.0),
    "trip length": (0.08, 0.2, 0.3),
    "zone sizes": (0.04, 0.1, 0.5),
    "imbalance of zones": (0.15, 0.15, 0.5),
    "lumpiness": (0.2, 0.0, 1.0),
    "spikes": (0.1, 0.0, 1.0),
    "holes": (0.2, 0.0, 1.0),
    "imbalance of pairs": (0.1, 0.0, 1.0),
    "zones by class": (0.1, 0.2, 1.5),
    "trip length by class": (0.05, 0.2, 0.3),
}
OF_PAIRS = {
    *("trip length", "trip length by class", "movements between districts"),
    *("lumpiness", "spikes", "holes", "imbalance of pairs"),
}
"""The effects that are more than a factor on each origin and on each destination."""
# A cell's own error is in proportion to the cell, or to its root. Counts say little of these two,
# so they are held to follow the others.
_CELLS = {"cells": (0.2, 0.7, 1.5), "small cells": (0.1, 0.3, 1.5)}
_CELLS_SPREAD = 1.0
# For intervals: their least size against the zones', and that beside counts on roads and totals.
_CAUTION = {"cells": (0.7, 0.08, 0.03), "small cells": (0.2, 0.0, 0.07)}
_COUNTS_FOR_TWICE = 12
_ROUTE_DOUBT = 0.5  # of the stray traffic: wrong routes bias whole groups of cells by about this
_PLAIN_CELLS = 0.7  # where no pattern can be learned, the cells' own errors must do it all

# The errors of the links' costs: expected, and the most that is credible.
_COSTS = {
    "link costs": (0.1, 0.7),
    "road costs": (0.05, 0.7),
    "costs of road classes": (0.03, 0.1),
    "junction delays": (0.2, 2.0),
    "mean junction delay": (0.1, 1.0),
    "capacities": (0.1, 0.7),
    "all capacities": (0.08, 0.2),
}
_COSTS_SPREAD = 1.5
_SPREAD_OF_ROUTES, _SWAPS = 0.15, 0.1
# A count's error is in proportion to it, to its root, or constant. Surveys may have more.
_NOISE = {"counts": 0.025, "small counts": 0.01, "tiny counts": 0.002, "surveys": 0.05}
# Counters are seldom worse than this, so a larger misfit is taken to be real traffic.
_WORST_NOISE = 0.12
_STRAY = 0.015
# With this many counts, half of the usual noise is expected. Fewer cannot show their own noise,
# and are more and more taken at their word.
_COUNTS_FOR_HALF = 8

# The prior's level is free, so that its units do not matter. But it is often about right, which
# counts that say little of it should not spoil: the chance of each case, and its deviation.
_LEVELS = ((0.6, 0.02), (0.4, 0.4))


def learnable_share(counts: int) -> float:
    """How far so many independent counts can show a pattern, from 0 for two to 0.98 for eight.

    The shared effects are shrunk by this. At 0 the estimate is the plain divergence fit.
    """
    return float(-np.expm1(-((max(counts - 2, 0) / 3) ** 2)))


def beliefs(gravity: bool, doubt: float, counts: int) -> dict[str, VariancePrior]:
    """For a prior whose variance is `doubt` times the usual, and so many independent counts."""
    sizes = {"level": FLAT, SPREAD: VariancePrior(_SPREAD_OF_ROUTES)}
    sizes[SWAPS] = VariancePrior(_SWAPS)
    sizes |= {name: VariancePrior(*size, 2, _COSTS_SPREAD) for name, size in _COSTS.items()}
    share = max(learnable_share(counts), 1e-5)
    for name, (*expected, most) in (_MATRIX | _CELLS).items():
        size = share * expected[gravity] + (name == "small cells") * (1 - share) * _PLAIN_CELLS
        sizes[name] = VariancePrior(min(size * np.sqrt(doubt), most / 2) or 1e-9, most, 1)
    sizes |= {name: sizes[name]._replace(spread=_CELLS_SPREAD) for name in _CELLS}
    share = max(counts, 1) ** 2 / (max(counts, 1) ** 2 + _COUNTS_FOR_HALF**2)
    sizes |= {name: VariancePrior(share * size, _WORST_NOISE) for name, size in _NOISE.items()}
    sizes["surveys"] = sizes["surveys"]._replace(most=np.inf)
    return sizes | {STRAY: VariancePrior(share * _STRAY, spread=2.5)}


def cautious(variances: dict[str, float], counts: int, totals: float) -> dict[str, float]:
    """The variances for intervals, from so many counts of which this share are totals of zones.

    Learned variances are uncertain, and counts see little of the cells' own errors. In real
    matrices the cells err in step with the zones, so their variance is at least that. Totals see
    nothing of the errors that a trip and its return share, so they call for more caution still.
    """
    ends = (variances["origins"] + variances["destinations"]) / 2 + variances["zones"]
    cells = {}
    for name, (step, *unseen) in _CAUTION.items():
        least = (step + totals / 3) ** 2 * ends + np.interp(totals, [0, 1], unseen) ** 2
        cells[name] = float(np.hypot(variances[name], least))
    cells["cells"] += _ROUTE_DOUBT**2 * variances[STRAY]
    wider = 1 + learnable_share(counts) * _COUNTS_FOR_TWICE / counts
    return {name: wider * variance for name, variance in (variances | cells).items()}


def likely_level(means: Array, variances: Array) -> Array:
    """The posterior mean of a log level that the counts put at `means`: a spike-and-slab prior."""
    (right, narrow), (wrong, wide) = _LEVELS
    spike, slab = variances + narrow**2, variances + wide**2
    odds = right / wrong * np.sqrt(slab / spike) * np.exp(means**2 * (1 / slab - 1 / spike) / 2)
    return means * (1 - odds / (1 + odds) * variances / spike)
