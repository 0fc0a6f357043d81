"""Labels of times: their order, their spacing, and the labels that come next."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Mask, Positions
from netrecover.columns.times import parse_times
from netrecover.errors import InputError
from netrecover.labels import as_index, locate, show

_DAY = pd.Timedelta(days=1)
_OF_DAY = r"\d\d:\d\d(:\d\d)?"
SAME_STEP = 0.25
"""The share by which the time between two polls may be off."""


def understood(times: pd.Index) -> pd.Index:
    """The numbers, dates or times since midnight that the labels spell, or else the labels."""
    if isinstance(times, pd.CategoricalIndex) and not times.ordered:
        times = times.astype(object)
    if times.dtype == object:
        times = times.infer_objects()
    if not pd.api.types.is_string_dtype(times.dtype):
        return times
    readings = []
    for dayfirst in (False, True):
        with suppress(InputError):
            readings.append(parse_times(times, dayfirst))
        if readings and not isinstance(readings[0], pd.DatetimeIndex):
            break
    known = readings[0] if readings else parse_times(times)
    if isinstance(known, pd.DatetimeIndex):
        return min(readings, key=_span)  # day first or month first, whichever lie closer together
    if pd.api.types.is_numeric_dtype(known.dtype):
        return known
    return _since_midnight(known) if known.astype(str).str.fullmatch(_OF_DAY).all() else times


def _since_midnight(texts: pd.Index) -> pd.Index:
    """Times of day, which pass midnight where they fall back, unless that spreads them wider."""
    times = pd.to_timedelta([f"{text}:00"[: len("00:00:00")] for text in texts])
    days = np.cumsum(np.diff(times, prepend=times[:1]) < np.timedelta64(0))
    running = times + days * _DAY
    return running if _span(running) <= _span(times) else times


def _span(times: pd.Index) -> pd.Timedelta:
    return times.max() - times.min()


def has_clock(known: pd.Index) -> bool:
    """Whether times that are `understood` are dates or times of day."""
    return isinstance(known, pd.DatetimeIndex | pd.TimedeltaIndex)


def has_scale(known: pd.Index) -> bool:
    """Whether there are times between those that are `understood`: they are no mere names."""
    return has_clock(known) or pd.api.types.is_numeric_dtype(known.dtype)


def clock(times: pd.Index) -> Array:
    """A number for each time: seconds, if it has a clock. Names are in order, one step apart."""
    known: Any = understood(times)
    if has_clock(known):
        return np.where(known.isna(), np.nan, known.as_unit("us").asi8 / 1e6)
    if isinstance(known, pd.PeriodIndex):
        return known.asi8.astype(float)
    if isinstance(known, pd.CategoricalIndex):
        return known.codes.astype(float)
    return known.to_numpy(float) if has_scale(known) else np.arange(len(known), dtype=float)


def checked_clock(times: pd.Index, table: pd.DataFrame) -> Array:
    """`clock`, for the times of a user's table."""
    if times.hasnans or not np.isfinite(moments := clock(times)).all():
        raise InputError(f"{table.attrs['source']} has a row without a time.")
    return moments


def are_later(times: pd.Index, last: Hashable) -> Mask:
    """Whether each time comes after `last`. Names do if they are listed after it, or it is not."""
    codes, unique = pd.factorize(times)
    before, known = understood(as_index([last])), understood(pd.Index(unique))
    if has_clock(before) != has_clock(known) or has_scale(before) != has_scale(known):
        raise InputError(f"The time {show(times[0])} is of another kind than {show(last)}.")
    if isinstance(known, pd.TimedeltaIndex) or not has_scale(known):
        found = find_times(as_index([last]), pd.Index(unique))[0]
        if found >= 0 or not has_scale(known):
            return codes > found
    gaps = clock(known) - clock(before)[0]
    if isinstance(known, pd.TimedeltaIndex) and not has_clock(times):
        gaps = (gaps + _DAY.total_seconds() / 2) % _DAY.total_seconds() - _DAY.total_seconds() / 2
    return (gaps > 0)[codes]


def from_clock(moments: Array, like: pd.Index) -> pd.Index:
    """The labels of these numbers, of the kind of others that have a scale."""
    known: Any = understood(like)
    if not has_clock(known):
        return pd.Index(moments.astype(np.int64) if (moments % 1 == 0).all() else moments)
    labels = known[0] + pd.to_timedelta(np.round(moments - clock(known[:1]), 6), unit="s")
    return _spelled_like(labels, known, like)


def hours_of_day(times: pd.Index) -> Array:
    """From 0 to 24; NaN for times without a clock."""
    known = understood(times)
    if isinstance(known, pd.DatetimeIndex):
        known = known.tz_localize(None)
    return clock(known) / 3600 % 24 if has_clock(known) else np.full(len(times), np.nan)


def usual_step(moments: Array) -> float:
    """The lower median of the gaps between sorted times; 0 if there is none."""
    gaps = np.sort(np.diff(moments))
    return float(gaps[(gaps.size - 1) // 2]) if gaps.size else 0.0


def find_times(wanted: pd.Index, times: pd.Index) -> Positions:
    """The position of each wanted time, or -1. A date matches the text that spells it."""
    found = locate(wanted, times)
    if (found < 0).any() and (known := understood(times)).is_unique:
        found = np.where(found < 0, locate(understood(wanted), known), found)
    return found


def following(times: pd.Index, steps: int) -> pd.Index:
    """The next `steps` labels at the usual spacing. Mere names go on as "+1", "+2"."""
    known: Any = understood(times)
    ahead = np.arange(1, steps + 1)
    if isinstance(known, pd.PeriodIndex):
        return pd.period_range(known[-1] + 1, periods=steps, name="time")
    if not has_scale(known) or (has_clock(known) and len(known) < 2):
        return pd.Index([f"+{step}" for step in ahead], name="time")
    if isinstance(known, pd.DatetimeIndex) and (rule := pd.DatetimeIndex(known, "infer").freq):
        dates = pd.date_range(known[-1], periods=steps + 1, freq=rule)[1:]
        return _spelled_like(dates, known, times).rename("time")
    moments = clock(known)
    labels = from_clock(moments[-1] + (usual_step(moments) or 1) * ahead, times)
    return (labels if known is times else labels.astype(str)).rename("time")


def _spelled_like(labels: pd.Index, known: pd.Index, like: pd.Index) -> pd.Index:
    if has_clock(like):
        return labels
    if isinstance(known, pd.TimedeltaIndex):
        seconds = str(like[-1]).count(":") > 1
        return (pd.Timestamp(0) + labels).strftime("%H:%M:%S" if seconds else "%H:%M")
    return labels.astype(str)
