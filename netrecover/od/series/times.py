"""Labels of times: their order, their spacing, and the labels that come next."""

from __future__ import annotations

import warnings
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from netrecover.inverse.operators import Array, Positions
from netrecover.labels import locate

_CLOCK = "%H:%M"
_READERS = (
    pd.to_numeric,
    partial(pd.to_datetime, format=_CLOCK),
    partial(pd.to_datetime, format="ISO8601"),
    pd.to_datetime,
)


def understood(times: pd.Index) -> pd.Index:
    """The numbers or dates that the labels spell, or else the labels themselves."""
    if isinstance(times, pd.CategoricalIndex) and not times.ordered:
        times = times.astype(object)
    if not pd.api.types.is_string_dtype(times.dtype):
        return times
    texts = times.astype(str)
    for read in _READERS if texts.str.contains(r"\d").all() else ():
        with suppress(ValueError, TypeError, OverflowError), warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            return pd.Index(read(texts))
    return times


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
        of_day = dated and len(str(times[-1])) <= len("00:00")
        labels = labels.strftime(_CLOCK) if of_day else labels.astype(str)
    return labels.rename("time")
