"""Readings over time as arrays: a row per time, a column per measurement, NaN for none."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Mask, Positions

Rows: TypeAlias = slice | Positions | Mask

LONGEST_GUESS = 64
"""The steps over which a reading may stand in for a missing one."""

_PIECE_CELLS = 50_000


@dataclass(frozen=True, eq=False)
class Loads:
    """Counts, with their standard deviations and bands if any are given. Index it by time."""

    count: Array
    sd: Array | None = None
    lower: Array | None = None
    upper: Array | None = None

    def __len__(self) -> int:
        return len(self.count)

    def __getitem__(self, times: Rows) -> Loads:
        return self.map(lambda part: part[times])

    def map(self, change: Callable[[Array], Array]) -> Loads:
        """The same change to each array."""
        others = (self.sd, self.lower, self.upper)
        return Loads(change(self.count), *(None if a is None else change(a) for a in others))

    @staticmethod
    def joined(parts: Sequence[Loads]) -> Loads:
        """Consecutive runs of times, as one."""

        def stack(name: str, fill: float) -> Array | None:
            arrays = [(getattr(part, name), part.count.shape) for part in parts]
            if all(array is None for array, _ in arrays):
                return None
            return np.vstack([np.full(shape, fill) if a is None else a for a, shape in arrays])

        count = np.vstack([part.count for part in parts])
        return Loads(count, stack("sd", np.nan), stack("lower", -np.inf), stack("upper", np.inf))

    def take(self, measurements: Positions) -> Loads:
        """Some of the columns."""
        return self.map(lambda part: part[:, measurements])

    def placed(self, places: Positions, wanted: Positions) -> Loads:
        """These loads, which are those of `places`, as columns for the `wanted` places."""
        found = pd.Index(places).get_indexer(wanted)

        def spread(part: Array, fill: float) -> Array:
            return np.where(found >= 0, part[:, found], fill)

        others = ((self.sd, np.nan), (self.lower, -np.inf), (self.upper, np.inf))
        spreads = (None if part is None else spread(part, fill) for part, fill in others)
        return Loads(spread(self.count, np.nan), *spreads)

    def with_exact(self, values: Array) -> Loads:
        """These loads and one more column, which must be met."""
        sd = np.full(self.count.shape, np.nan) if self.sd is None else self.sd
        parts = ((sd, 0.0), (self.lower, -np.inf), (self.upper, np.inf))
        others = (
            None if part is None else np.insert(part, part.shape[1], fill, 1)
            for part, fill in parts
        )
        return Loads(np.column_stack([self.count, values]), *others)

    @property
    def readings(self) -> Array:
        """The counts, or at a time that has none, the middles of its closed bands."""
        if self.lower is None or self.upper is None:
            return self.count
        middle = (np.maximum(self.lower, 0) + self.upper) / 2
        uncounted = np.isnan(self.count).all(axis=1, keepdims=True)
        return np.where(uncounted & (middle < np.inf), middle, self.count)


@dataclass(frozen=True, eq=False)
class Filled:
    """Readings with their gaps filled from other times. Index it by time.

    `distance` counts the steps to the nearest reading: zero where there is one, and infinite
    where none could be used.
    """

    values: Array
    distance: Array

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, times: Rows) -> Filled:
        return Filled(self.values[times], self.distance[times])

    @property
    def gaps(self) -> Mask:
        """The values that were filled in."""
        return (self.distance > 0) & (self.distance < np.inf)

    def within(self, steps: int) -> Filled:
        """Without the values that come from farther off."""
        if not (far := self.distance > steps).any():
            return self
        return Filled(np.where(far, np.nan, self.values), np.where(far, np.inf, self.distance))


def fill_gaps(readings: Array, causal: bool) -> Filled:
    """Interpolate each column's gaps, or if `causal`, carry its last reading forward."""
    missing = np.isnan(readings)
    if not missing.any():
        return Filled(readings, np.broadcast_to(0.0, readings.shape))
    values, distance = readings.copy(), np.where(missing, np.inf, 0.0)
    for column in np.flatnonzero(missing.any(axis=0) & ~missing.all(axis=0)):
        gaps, known = np.flatnonzero(missing[:, column]), np.flatnonzero(~missing[:, column])
        place, ends = np.searchsorted(known, gaps), np.concatenate([[-np.inf], known, [np.inf]])
        if causal:
            values[gaps, column] = np.append(np.nan, readings[known, column])[place]
            distance[gaps, column] = gaps - ends[place]
        else:
            values[gaps, column] = np.interp(gaps, known, readings[known, column])
            distance[gaps, column] = np.minimum(gaps - ends[place], ends[place + 1] - gaps)
    return Filled(values, distance)


def capped(readings: Array) -> Array:
    """The readings, with each time's largest held to twice its second, in case it is wild."""
    if readings.shape[1] < 3:
        return readings
    enough = (~np.isnan(readings)).sum(axis=1, keepdims=True) > 2
    second = np.partition(np.nan_to_num(readings), -2, axis=1)[:, -2:-1]
    return np.minimum(readings, np.where((second > 0) & enough, 2 * second, np.inf))


def distances(first: Array, second: Array) -> Array:
    """The squared Hellinger distance from each row of `first` to each row of `second`."""
    products = np.sqrt(first) @ np.sqrt(second).T
    return first.sum(axis=1)[:, None] + second.sum(axis=1) - 2 * products


def pieces(times: int, pairs: int) -> list[slice]:
    """Runs of times whose flows stay in cache. They depend on nothing but the two sizes."""
    size = max(_PIECE_CELLS // pairs, min(32, 1 + 40 * _PIECE_CELLS // pairs))
    return even_runs(times, -(-times // size))


def even_runs(length: int, count: int) -> list[slice]:
    """`count` consecutive runs of nearly equal size that cover `range(length)`."""
    return [
        slice(*ends) for ends in pairwise(np.linspace(0, length, count + 1, dtype=int).tolist())
    ]


def spread_evenly(length: int, most: int) -> Positions:
    """At most `most` positions, from all over `range(length)`."""
    return np.linspace(0, length - 1, min(length, most)).round().astype(int)
