"""The next times' flows, as a weighted sum of past ones. The weights are tried on the loads.

A sum of past flows carries the same sum of past loads, so the loads, which are known, can say
which sum would have predicted best.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Positions
from netrecover.od.series.loads import spread_evenly

_MEMORY = 10_000
_RATES = (0.5, 1.0, 0.15, 0.04, 0.005)  # the first serves when there is nothing to try them on
_SEASON_RATES = (0.5, 0.15)
_TRIAL_CELLS = 20_000


def forecast_weights(clock: Array, loads: Array, steps: int) -> tuple[Array, int]:
    """The weight of each past time at each step ahead, and the period found (0: none)."""
    grid = _regular(clock)
    history = loads[grid] / (loads.max(initial=0.0) or 1.0)
    period = _period(history)
    smoothed = {rate: _smooth(history, rate) for rate in _RATES}
    weights, fits = np.zeros((steps, len(clock))), {}
    for step in range(1, steps + 1):
        terms = _terms(step, period, len(grid))
        # Far horizons are tried at the farthest that the history allows.
        tried = min(step, max(1, len(grid) // 3))
        tried_terms = _terms(tried, period, len(grid))[: len(terms)]
        if (key := (tried, len(terms))) not in fits:
            fits[key] = _mixture(history, smoothed, tried_terms, tried)
        for share, (rate, lag) in zip(fits[key], terms, strict=False):
            last = len(grid) - 1 - lag
            kernel = (1 - rate) ** np.arange(last, -1, -1)
            weights[step - 1] += np.bincount(
                grid[: last + 1], share * kernel / kernel.sum(), len(clock)
            )
    return weights, period


def _regular(clock: Array) -> Positions:
    """The nearest time to each point of an even grid that ends at the last time."""
    gaps = np.diff(clock)
    step = np.median(gaps) if gaps.size else 0.0
    if not step:
        return np.arange(len(clock))
    count = int(min(round((clock[-1] - clock[0]) / step) + 1, _MEMORY, 3 * len(clock)))
    points = clock[-1] - step * np.arange(count - 1, -1, -1)
    return np.interp(points, clock, np.arange(len(clock))).round().astype(np.intp)


def _period(history: Array) -> int:
    """The lag at which the loads' course repeats best, if it clearly does."""
    count = len(history)
    course = np.sqrt(history)
    course = course - course.mean(axis=0)
    course = course[:, course.std(axis=0) > 1e-6]
    if count < 8 or not course.size:
        return 0
    power = (abs(np.fft.rfft(course / course.std(axis=0), 2 * count, axis=0)) ** 2).sum(axis=1)
    likeness = np.fft.irfft(power)[: int(count / 1.5)]
    likeness /= likeness[0]
    rise = likeness - np.minimum.accumulate(likeness)
    if not (clear := (rise > 0.1) & (likeness > 0.05)).any():
        return 0
    # Of the first crest's lags, the one that repeats best for its overlap.
    crest = int(np.argmax(np.where(clear, likeness, -1)))
    lags = np.arange(max(2, int(0.9 * crest)), min(int(1.1 * crest) + 2, count - 1))
    lags = lags[spread_evenly(len(lags), 200)]
    return int(min(lags, key=lambda lag: abs(course[lag:] - course[:-lag]).mean()))


def _terms(step: int, period: int, count: int) -> list[tuple[float, int]]:
    """The smoothing rate and the lag of each term: recent levels, and those a period ago."""
    terms = [(rate, 0) for rate in _RATES]
    for seasons in (0, 1) if period else ():
        lag = -step % period + seasons * period
        if (seasons + 1) * period + step % period < 0.8 * count:
            terms += [(rate, lag) for rate in (1.0, *_SEASON_RATES)]
            terms += [(rate, (seasons + 1) * period) for rate in _SEASON_RATES]
    return terms


def _mixture(
    history: Array, smoothed: dict[float, Array], terms: list[tuple[float, int]], step: int
) -> Array:
    """Shares that sum to 1, with the least absolute error on the history."""
    origins = np.arange(max(lag for _, lag in terms), len(history) - step)
    if origins.size < 3:
        return np.eye(len(terms))[0]
    origins = origins[spread_evenly(origins.size, max(100, _TRIAL_CELLS // history.shape[1]))]
    base, *others = (smoothed[rate][origins - lag].ravel() for rate, lag in terms)
    design, wanted = np.array(others) - base, history[origins + step].ravel() - base
    shares, least = np.zeros(len(design)), 0.1 * abs(wanted).mean() + 1e-12
    for _ in range(5):
        weight = 1 / np.maximum(abs(wanted - shares @ design), least)
        normal = (design * weight) @ design.T
        # Overlapping trials are few independent ones, so the fewer they are the more it shrinks.
        doubt = (weight @ wanted**2 + 1e-12) * (1 + step) / len(history)
        shares = np.linalg.solve(normal + doubt * np.eye(len(design)), design @ (weight * wanted))
    return np.append(1 - shares.sum(), shares)


def _smooth(history: Array, rate: float) -> Array:
    """At each time, the mean of the past with weights that fall by `rate` per step."""
    return pd.DataFrame(history).ewm(alpha=rate).mean().to_numpy()
