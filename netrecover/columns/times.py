"""Times, however a table spells them: numbers, dates, clock times or names of periods."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pandas as pd

from netrecover.columns.frames import refuse_rows
from netrecover.errors import InputError

_YEAR_LAST = re.compile(r"([0-9]{1,2})([/.-])([0-9]{1,2})\2([0-9]{4}|[0-9]{2})(?![0-9])(.*)")
_DATE = re.compile(r"\d+[/.-]\d+[/.-]\d|\d{8}T\d|^(?=.*[A-Za-z]{3})(?=.*\d+\D+\d\d)")
_CLOCK = re.compile(r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?\s*(?:([AP])M)?", re.IGNORECASE)
_INTERVAL = re.compile(r"\s*(-|\u2013|to)\s*\d{1,2}:\d\d.*$")
_MIDNIGHT = re.compile(r"(?<=[ T])24(?=:00(:00)?(?![:\d]))")
_CLOCK_PARTS = ("time", "hour", "minute", "second")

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
    """Dates, if these are such as 20240131, or a spreadsheet's day numbers for 1955 to 2090."""
    if times.dtype.kind not in "iuf":
        return times
    if times.dropna().between(19_000_101, 21_001_231).all():
        return pd.to_datetime(times.astype("string").str[:8], format="%Y%m%d", errors="coerce")
    if not times.dropna().between(20_000, 70_000).all():
        return times
    return pd.to_datetime(times, unit="D", origin="1899-12-30").dt.round("s")


def join_times(parts: pd.DataFrame) -> tuple[pd.Series | None, list[str]]:
    """One time from the parts of a date or an interval, and the parts that it does not rest on.

    An interval is known by its start. A date with a time of day is a datetime; other parts are
    joined as text that sorts in order.
    """
    index, parts = parts.index, parts.dropna(axis=1, how="all")
    unused = [name for name in ("minute", "second") if name in parts and "hour" not in parts]
    unused = unused if len(unused) < parts.shape[1] and "date" not in parts else []
    if "end" in parts and parts.columns.isin(["time", "hour"]).any():
        _check_lengths(parts)
        unused.append("end")
    columns = {
        "time" if x == "end" else x: parts[x].reset_index(drop=True)
        for x in parts
        if x not in unused
    }
    if len(columns) < 2:
        return next((column.set_axis(index) for column in columns.values()), None), unused
    columns = {name: _parsed(column) for name, column in columns.items()}
    if "time" in columns and columns["time"].dtype.kind == "M":
        stamps = columns.pop("time")
        if "date" in columns or (stamps != stamps.dt.normalize()).any() or "hour" not in columns:
            return stamps.set_axis(index), [*unused, *columns]
        columns["date"] = stamps
    days, clock = _days(columns), _time_of_day(columns)
    if clock is not None and days is not None:
        return (days.dt.normalize() + clock).set_axis(index), unused
    of_date = [columns[x] for x in ("date", "year", "month", "day", "weekday") if x in columns]
    of_clock = [columns[x] for x in _CLOCK_PARTS if x in columns]
    listed = (of_date if days is None else [days]) + (
        of_clock if clock is None else [_spell(clock)]
    )
    varying = [column for column in listed if column.nunique() > 1] or listed[-1:]
    if len(varying) == 1:
        return varying[0].set_axis(index), unused
    texts = [_sortable(column) for column in varying]
    return texts[0].str.cat(texts[1:], sep=" ").set_axis(index), unused


def _parsed(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "iufMm":
        return column
    codes, unique = pd.factorize(column)
    times = parse_times(pd.Index(unique).astype(str))
    return pd.Series(times.array.take(codes, allow_fill=True)).infer_objects()


def _days(columns: dict[str, pd.Series]) -> pd.Series | None:
    """The dates that a date, or a year and a month and perhaps a day, spell."""
    if "date" in columns:
        dates = from_serials(columns["date"])
        return dates if dates.dtype.kind == "M" else None
    if "day" in columns and columns["day"].dtype.kind == "M":
        return columns["day"]
    if not {"year", "month"} <= columns.keys() or ("weekday" in columns and "day" not in columns):
        return None
    if "day" not in columns and columns.keys() & {"time", "hour"}:
        return None
    months = columns["month"]
    if months.dtype.kind not in "iuf":
        months = pd.to_datetime(months.astype(str).str[:3], format="%b", errors="coerce").dt.month
    fields = {"year": columns["year"], "month": months, "day": columns.get("day", 1)}
    numbers = pd.DataFrame(fields).apply(pd.to_numeric, errors="coerce")
    dates = pd.to_datetime(numbers, errors="coerce")
    return dates if dates.notna().all() else None


def _time_of_day(columns: dict[str, pd.Series]) -> pd.Series | None:
    """The time since midnight. 24:00 ends the day, and 7:00-7:15 is known by its start."""
    for name in (name for name in ("time", "hour") if name in columns):
        column = columns[name]
        if column.dtype.kind == "m":
            return column
        if column.dtype.kind not in "iuf":
            starts = {x: _INTERVAL.sub("", str(x)) for x in column.dropna().unique()}
            if all(map(_CLOCK.fullmatch, starts.values())):
                spans = {x: (_clock(text) + ":00")[:8] for x, text in starts.items()}
                clock = pd.to_timedelta(column.map(spans))
                on_the_hour = (clock.dropna().dt.total_seconds() % 3600 == 0).all()
                return clock + _within_hour(columns) if on_the_hour else clock
        elif name == "hour" and "time" not in columns and column.dropna().between(0, 48).all():
            return pd.to_timedelta(column, unit="h") + _within_hour(columns)
    return None


def _within_hour(columns: dict[str, pd.Series]) -> pd.Series | pd.Timedelta:
    minutes, seconds = (
        pd.to_numeric(columns.get(x, 0), errors="coerce") for x in ("minute", "second")
    )
    return pd.to_timedelta(60 * minutes + seconds, unit="s")


def _spell(clock: pd.Series) -> pd.Series:
    """Times since midnight as "08:15"."""
    seconds = clock.dt.total_seconds()
    parts = {s: (s // 3600, s // 60 % 60, s % 60) for s in seconds.dropna().unique()}
    return seconds.map({s: _clock("{:.0f}:{:02.0f}:{:02.0f}".format(*x)) for s, x in parts.items()})


def _sortable(column: pd.Series) -> pd.Series:
    texts = column.astype("string").str.removesuffix(".0")
    return texts.str.zfill(texts.str.len().max()) if column.dtype.kind in "iuf" else texts


def interval_lengths(starts: pd.Series, ends: pd.Series) -> np.ndarray:
    """How long each interval is, in seconds if its ends are times; NaN where that is unknown."""
    first, last = (_parsed(column.reset_index(drop=True)) for column in (starts, ends))
    clocks = [_time_of_day({"time": column}) for column in (first, last)]
    if clocks[0] is not None and clocks[1] is not None:
        return ((clocks[1] - clocks[0]).dt.total_seconds().to_numpy() - 1) % 86_400 + 1
    if first.dtype.kind == last.dtype.kind == "M":
        return (last - first).dt.total_seconds().to_numpy()
    first, last = (pd.to_numeric(column, errors="coerce") for column in (first, last))
    return (last - first).to_numpy(float)


def _check_lengths(parts: pd.DataFrame) -> None:
    """Counts that start together must end together, or they are not of one time."""
    starts = [name for name in parts if name != "end"]
    ends = parts.groupby(starts, dropna=False, observed=True)["end"].transform("nunique")
    problem = "intervals that start together end at different times, so their counts do not compare"
    refuse_rows(parts, ends > 1, problem)


def dates_or_labels(texts: list[str], dayfirst: bool | None, fault: _Fault) -> pd.Index:
    """Dates, times of day or the text itself. `fault` makes the error for a position."""
    if all(map(_CLOCK.fullmatch, texts)):
        return pd.Index([_clock(text) for text in texts])
    if has_dates(texts):
        dates = _parse([_MIDNIGHT.sub("00", text) for text in _year_first(texts, dayfirst, fault)])
        if any(ends_day := [bool(_MIDNIGHT.search(text)) for text in texts]):
            dates += pd.to_timedelta(np.array(ends_day, dtype=int), unit="D")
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
