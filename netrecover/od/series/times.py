"""Labels of times: their order, their spacing, and the labels that come next."""

from __future__ import annotations

import warnings
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Positions
from netrecover.labels import locate

_CLOCKS = {len("00:00"): "%H:%M", len("00:00:00"): "%H:%M:%S"}
_DAY = pd.Timedelta(days=1)


def understood(times: pd.Index) -> pd.Index:
    """The numbers or dates that the labels spell, or else the labels themselves."""
    if isinstance(times, pd.CategoricalIndex) and not times.ordered:
        times = times.astype(object)
    if not pd.api.types.is_string_dtype(times.dtype):
        return times
    texts = times.astype(str)
    iso = partial(pd.to_datetime, format="ISO8601")
    readers = (pd.to_numeric, _clock_times, iso, partial(iso, utc=True), _dates)
    for read in readers if texts.str.contains(r"\d").all() else ():
        with suppress(ValueError, TypeError, OverflowError), warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            return pd.Index(read(texts))
    return times


def _clock_format(label: object) -> str | None:
    return _CLOCKS.get(len(str(label).zfill(5))) if ":" in str(label) else None


def _clock_times(texts: pd.Index) -> pd.Index:
    """Times of day, which pass midnight where they fall back, unless that spreads them wider."""
    times = pd.to_datetime(texts, format=_clock_format(texts[0]) or "%H:%M")
    days = np.cumsum(np.diff(times, prepend=times[:1]) < np.timedelta64(0))
    running = times + days * _DAY
    return running if _span(running) <= _span(times) else times


def _dates(texts: pd.Index) -> pd.Index:
    """Dates with the month or the day first, whichever brings them closer together."""
    readings = (pd.to_datetime(texts, errors="coerce", dayfirst=day) for day in (False, True))
    return min((dates for dates in readings if not dates.hasnans), key=_span)


def _span(times: pd.Index) -> pd.Timedelta:
    return times.max() - times.min()


def clock(times: pd.Index) -> Array:
    """A number for each time. Names such as "Monday" are taken to be in order, one step apart."""
    known: Any = understood(times)
    if isinstance(known, pd.DatetimeIndex | pd.TimedeltaIndex | pd.PeriodIndex):
        return (known.asi8 - known.asi8[0]).astype(float)
    if isinstance(known, pd.CategoricalIndex):
        return known.codes.astype(float)
    if pd.api.types.is_numeric_dtype(known.dtype):
        return known.to_numpy(float)
    return np.arange(len(known), dtype=float)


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
    dated = isinstance(known, pd.DatetimeIndex | pd.TimedeltaIndex)
    if not (len(known) > 1 if dated else pd.api.types.is_numeric_dtype(known.dtype)):
        return pd.Index([f"+{step}" for step in ahead], name="time")
    if isinstance(known, pd.DatetimeIndex) and (rule := pd.DatetimeIndex(known, "infer").freq):
        labels = pd.date_range(known[-1], periods=steps + 1, freq=rule)[1:]
    else:
        gaps = (known[1:] - known[:-1]).sort_values()
        labels = pd.Index(known[-1] + (gaps[(len(gaps) - 1) // 2] if len(gaps) else 1) * ahead)
    if known is not times:
        of_day = dated and _clock_format(times[-1])
        labels = labels.strftime(of_day) if of_day else labels.astype(str)
    return labels.rename("time")
