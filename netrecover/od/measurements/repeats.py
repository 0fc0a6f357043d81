"""Repeated readings of a place, such as surveys on several days, as one measurement."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Mask, Positions
from netrecover.od.measurements.measurements import Measurements

_POOLED_FREEDOM = 2  # the weight of all places' spread in that of one, in readings
_WILD_FACTOR = 2.0
_WILD_SPREADS = 5.0
_SD_PER_MEDIAN_DEVIATION = 1.4826


@dataclass(frozen=True, eq=False)
class CountRows:
    """The user's rows, and the measurement that each went into.

    A `wild` row is so far from the other readings of its place that it was left out of their mean.
    """

    rows: Measurements
    measurement_of: Positions
    wild: Mask

    @classmethod
    def one_each(cls, rows: Measurements) -> CountRows:
        return cls(rows, np.arange(len(rows)), np.zeros(len(rows), dtype=bool))


def merge_repeats(rows: Measurements) -> tuple[Measurements, CountRows]:
    """A measurement per place: the mean of its readings, with the variance of that mean.

    Readings of one place share its route error and a faulty counter, so they are no independent
    evidence. Exact rows and bands stay apart, and so do rows with and without a stated `sd`.
    """
    alone = rows.hard | ~rows.counted
    keys = np.where(alone, -1 - np.arange(len(rows)), 2 * rows.places + (rows.sd > 0))
    group = pd.factorize(keys)[0]
    first = np.unique(group, return_index=True)[1]
    if first.size == len(rows):
        return rows, CountRows.one_each(rows)
    wild = _wild(rows.count, group)
    precision = np.where(rows.sd > 0, rows.sd, 1.0) ** -2.0 * ~wild
    total, repeats = np.bincount(group, precision), np.bincount(group, ~wild).astype(np.intp)
    mean = np.bincount(group, precision * rows.count) / total
    squares = np.bincount(group, ~wild * (rows.count - mean[group]) ** 2).astype(float)
    merged = replace(
        rows.take(first),
        count=mean,
        sd=np.where(rows.sd[first] > 0, total**-0.5, rows.sd[first]),
        repeats=repeats,
        repeat_variance=_variance_of_mean(mean, squares, repeats),
    )
    return merged, CountRows(rows, group, wild)


def _wild(counts: Array, group: Positions) -> Mask:
    """Readings far from the median of three or more, by a factor and by the usual spread."""
    median = pd.Series(counts).groupby(group).transform("median").to_numpy()
    judged = (np.bincount(group)[group] >= 3) & (median > 0)
    if not judged.any():
        return judged
    away = abs(counts - median)
    usual = _SD_PER_MEDIAN_DEVIATION * np.median(away[judged] / median[judged])
    own = _SD_PER_MEDIAN_DEVIATION * pd.Series(away).groupby(group).transform("median").to_numpy()
    gross = (counts > _WILD_FACTOR * median) | (_WILD_FACTOR * counts < median)
    # In a small count, the usual relative spread is less than a single vehicle.
    spread = np.maximum(own, usual * np.sqrt(median * np.median(median[judged])).clip(median))
    return judged & gross & (away > _WILD_SPREADS * spread)


def _variance_of_mean(mean: Array, squares: Array, repeats: Positions) -> Array:
    """Each place's sample variance, shrunk towards the relative spread of a usual place."""
    repeated = (repeats > 1) & (mean > 0)
    if not repeated.any():
        return np.zeros(mean.size)
    # A sum of squares over the median of its chi-squared law is a median-unbiased variance.
    freedom = repeats[repeated] - 1
    chi2_median = freedom * (1 - 2 / (9 * freedom)) ** 3  # after Wilson and Hilferty
    pooled = np.median(squares[repeated] / mean[repeated] ** 2 / chi2_median)
    variance = (squares + _POOLED_FREEDOM * pooled * mean**2) / (repeats - 1 + _POOLED_FREEDOM)
    return np.where(repeated, variance / repeats, 0.0)
