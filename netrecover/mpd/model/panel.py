"""Lags and differences that stay within the units of a panel, and respect its gaps."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TypeAlias

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Mask, Positions
from netrecover.errors import InputError
from netrecover.labels import listing, show
from netrecover.limits import check_size

PanelColumns: TypeAlias = str | Sequence[str]
TIME_TRANSFORMS = ("lag", "diff", "gmm_lags")

_TIME_NAME = re.compile(r"t|yr|.*(time|year|date|period|wave|month|quarter|week|day).*", re.I)


@dataclass(frozen=True, eq=False)
class Panel:
    """Each row's unit, and its time in steps. The step is the greatest that divides all gaps.

    Attributes
    ----------
    names
        The columns of unit and time, or of time alone; none if the rows' order is the time.
    """

    names: tuple[str, ...]
    units: Positions
    times: Positions
    step: int = 1

    @classmethod
    def of(cls, table: pd.DataFrame, names: tuple[str, ...], step: int | None = None) -> Panel:
        units = np.zeros(len(table), np.intp)
        if not names:
            return cls(names, units, np.arange(len(table)))
        keys = table[list(names)]
        if (missing := keys.isna().any(axis=1)).any():
            rows = listing(table.index[missing])
            raise InputError(f"The panel's {' or '.join(names)} is missing in row {rows}.")
        times = _ordinals(table[names[-1]])
        times = times - times.min(initial=0 if table.empty else times[0])
        units = pd.factorize(table[names[0]])[0] if names[1:] else units
        if (twice := pd.Index(units * (times.max(initial=0) + 1) + times).duplicated()).any():
            where = ", ".join(f"{name} {show(keys[name].iloc[twice.argmax()])}" for name in names)
            raise InputError(f"The panel has more than one row for {where}.")
        return cls(names, units, times, step or int(np.gcd.reduce(times)) or 1)

    def subset(self, rows: Mask) -> Panel:
        return Panel(self.names, self.units[rows], self.times[rows], self.step)

    def earlier(self, periods: int) -> Positions:
        """The row of the same unit so many periods before each row, or -1."""
        if not isinstance(periods, Integral):
            raise InputError(f"A lag is a whole number of periods, not {periods!r}.")
        span, wanted = self.times.max(initial=0) + 1, self.times - periods * self.step
        found = pd.Index(self.units * span + self.times).get_indexer(self.units * span + wanted)
        return np.where((wanted >= 0) & (wanted < span), found, -1)

    def lag(self, values: pd.Series | Array, offset: int = 1) -> pd.Series:
        series, rows = pd.Series(values), self.earlier(offset)
        return series.iloc[rows].set_axis(series.index).where(rows >= 0)

    def diff(self, values: pd.Series | Array, offset: int = 1) -> pd.Series:
        return pd.Series(values) - self.lag(values, offset)

    def gmm_lags(
        self, values: pd.Series | Array, first: int = 2, last: int | None = None
    ) -> dict[str, Array]:
        """Arellano and Bond's instruments: a column per period and lag, zero where it has none."""
        periods, columns = self.times // self.step, {}
        deepest = int(periods.max()) if last is None else min(last, int(periods.max()))
        count = sum(periods.max() + 1 - lag for lag in range(first, deepest + 1))
        check_size("dense cells", float(count) * len(periods), "The table of gmm_lags")
        for lag in range(first, deepest + 1):
            lagged = self.lag(values, lag).to_numpy(float, na_value=np.nan)
            for period in np.unique(periods[known := ~np.isnan(lagged)]):
                here = known & (periods == period)
                columns[f"period {period + 1}, lag {lag}"] = np.where(here, lagged, 0.0)
        if not columns:
            raise InputError(f"No row has a value {first} or more periods before it.")
        return columns


def panel_names(panel: PanelColumns | None, index: pd.Index) -> tuple[str, ...]:
    """The columns that `panel` names, or else the levels of an index of unit and time."""
    if panel is not None:
        names = (panel,) if isinstance(panel, str) else panel
        if not isinstance(names, Sequence) or len(names) not in (1, 2):
            raise InputError('panel names the unit and the time, as in panel=("firm", "year").')
        return tuple(names)
    if index.nlevels != 2:
        return ()
    names = level_names(index)
    timelike = [
        level.dtype.kind == "M" or isinstance(level, pd.PeriodIndex) or _TIME_NAME.fullmatch(name)
        for name, level in zip(names, index.levels, strict=True)
    ]
    return tuple(names[::-1] if timelike[0] and not timelike[1] else names)


def level_names(index: pd.Index) -> list[str]:
    return [f"level_{j}" if name is None else str(name) for j, name in enumerate(index.names)]


def _ordinals(times: pd.Series) -> Positions:
    """Whole numbers that are evenly spaced where the times are. Months count as equally long."""
    if isinstance(times.dtype, pd.CategoricalDtype):
        if times.cat.ordered and times.cat.categories.dtype.kind not in "iufM":
            return times.cat.codes.to_numpy(np.intp)
        times = times.astype(times.cat.categories.dtype)
    if isinstance(times.dtype, pd.PeriodDtype):
        return times.array.asi8
    numbers = times if times.dtype.kind == "M" else pd.to_numeric(times, errors="coerce")
    if numbers.dtype.kind in "iuf" and numbers.notna().all() and (numbers % 1 == 0).all():
        _refuse_packed_dates(whole := numbers.to_numpy(np.intp), str(times.name))
        return whole
    if times.dtype.kind == "O" and times.astype(str).str.fullmatch(r"\d{4}-?[Qq][1-4]").all():
        return pd.PeriodIndex(times, freq="Q").asi8
    if times.dtype.kind == "O":
        times = pd.to_datetime(times, errors="coerce", format="ISO8601")
    if times.dtype.kind != "M" or times.isna().any():
        raise InputError(
            f"The panel's time, {times.name}, must hold whole numbers, dates such as 2020-01-31, "
            "or quarters such as 2020Q1. The unit comes first, and the time second."
        )
    dates = times.dt
    if not (dates.normalize() == times).all():
        return dates.as_unit("s").array.asi8
    months = (12 * dates.year + dates.month).to_numpy(np.intp)
    if len(np.unique(months)) == times.nunique() and (
        dates.day.nunique() == 1 or (dates.day > 24).all() or (dates.day < 5).all()
    ):
        return months
    return dates.tz_localize(None).to_numpy("datetime64[D]").astype(np.intp)


def _refuse_packed_dates(times: Positions, name: str) -> None:
    """In times such as 202012 or 20204, each new year would look like a gap."""
    for base, most in (10, 4), (100, 12):
        years, parts = np.divmod(times, base)
        dated = ((years > 1800) & (years < 2200) & (parts >= 1) & (parts <= most)).all()
        if dated and np.ptp(years) and np.ptp(parts):
            raise InputError(
                f"The panel's time, {name}, looks like a year and a month or quarter in one "
                f"number ({times[0]}). Give dates, or count the periods."
            )
