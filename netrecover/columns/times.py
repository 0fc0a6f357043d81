"""Times, however a table spells them: numbers, dates, clock times or names of periods."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pandas as pd

from netrecover.errors import InputError

_YEAR_LAST = re.compile(r"([0-9]{1,2})([/.-])([0-9]{1,2})\2([0-9]{4}|[0-9]{2})(?![0-9])(.*)")
_DATE = re.compile(r"\d+[/.-]\d+[/.-]\d|\d{8}T\d|^(?=.*[A-Za-z]{3})(?=.*\d+\D+\d\d)")
_CLOCK = re.compile(r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?\s*(?:([AP])M)?", re.IGNORECASE)

_Fault = Callable[[int, str], InputError]


def parse_times(labels: pd.Index, dayfirst: bool | None = None) -> pd.Index:
    """The numbers, dates or times of day ("08:15") that text spells, or else the text itself.

    A date such as 01/02/2024 is refused unless `dayfirst` or another date settles its order.
    """
    if not pd.api.types.is_string_dtype(labels.dtype):
        return labels
    texts = [str(label).strip() for label in labels]
    with suppress(ValueError, OverflowError):
        return pd.Index(pd.to_numeric(texts))
    return dates_or_labels(
        texts, dayfirst, lambda at, problem: InputError(f"The time {texts[at]!r} {problem}.")
    )


def has_dates(texts: list[str]) -> bool:
    """Whether the first few of these look like dates."""
    return any(map(_DATE.search, texts[:3]))


def from_serials(times: pd.Series) -> pd.Series:
    """Dates, if these are a spreadsheet's day numbers for the years 1955 to 2090."""
    if times.dtype.kind not in "iuf" or not times.dropna().between(20_000, 70_000).all():
        return times
    return pd.to_datetime(times, unit="D", origin="1899-12-30").dt.round("s")


def dates_or_labels(texts: list[str], dayfirst: bool | None, fault: _Fault) -> pd.Index:
    """Dates, times of day or the text itself. `fault` makes the error for a position."""
    if all(map(_CLOCK.fullmatch, texts)):
        return pd.Index([_clock(text) for text in texts])
    if has_dates(texts):
        dates = _parse(_year_first(texts, dayfirst, fault))
        unread = np.flatnonzero(dates.isna() & (np.array(texts) != ""))
        if not unread.size:
            return dates
        if unread.size < len(texts):
            raise fault(unread[0], "is not a date, as the others are")
    return pd.Index([text or None for text in texts])


def _clock(text: str) -> str:
    """A time of day that sorts in order: 8:15 PM is 20:15."""
    hour, minute, second, half = _CLOCK.findall(text)[0]
    hours = int(hour) % 12 + 12 * (half.upper() == "P") if half else int(hour)
    return f"{hours:02}:{minute}" + (f":{second}" if second.strip("0") else "")


def _year_first(texts: list[str], dayfirst: bool | None, fault: _Fault) -> list[str]:
    """Respell dates such as 31/01/2024 as 2024-01-31, in the order that the column proves."""
    found = {i: parts for i, text in enumerate(texts) if (parts := _YEAR_LAST.fullmatch(text))}
    if dayfirst is None:
        if any(int(parts[1]) > 12 or parts[2] == "." for parts in found.values()):
            dayfirst = True
        elif not any(int(parts[3]) > 12 for parts in found.values()):
            for position, parts in found.items():
                if int(parts[1]) != int(parts[3]):
                    problem = "may have the day or the month first. Write dates as YYYY-MM-DD"
                    raise fault(position, problem)
    texts = list(texts)
    for position, parts in found.items():
        day, month = (parts[1], parts[3]) if dayfirst else (parts[3], parts[1])
        year = parts[4] if len(parts[4]) == 4 else ("20" if parts[4] < "69" else "19") + parts[4]
        if int(month) > 12:
            raise fault(position, "has its day and month in another order than the rest")
        texts[position] = f"{year}-{month:0>2}-{day:0>2}{parts[5]}"
    return texts


def _parse(texts: list[str]) -> pd.DatetimeIndex:
    """Dates, or NaT. Offsets from UTC may differ along a series, so such times become UTC."""
    with warnings.catch_warnings(action="ignore"):
        for style in ("ISO8601", None, "mixed"):
            try:
                dates = pd.to_datetime(texts, format=style, errors="coerce", utc=True)
            except (ValueError, OverflowError):
                dates = pd.DatetimeIndex([pd.NaT] * len(texts), tz="UTC")
            if dates.isna().sum() == texts.count(""):
                break
    zoned = re.search(r":\d\d(\.\d+)?\s*(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)$", texts[0])
    return dates if zoned else dates.tz_localize(None)
