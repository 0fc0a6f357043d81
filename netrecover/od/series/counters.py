"""Counters as devices export them: running totals, polled at their own times, by interface."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.columns import COUNT_VALUES, is_wide, need, refuse_rows, standardise
from netrecover.errors import InputError
from netrecover.labels import as_index, as_pandas, listing, locate
from netrecover.limits import check_size
from netrecover.od.series.times import (
    SAME_STEP,
    checked_clock,
    clock,
    from_clock,
    has_clock,
    has_scale,
    understood,
    usual_step,
)
from netrecover.synonyms import COUNTS

InterfacesLike: TypeAlias = Mapping[Any, Hashable] | pd.Series | pd.DataFrame

INTERFACES = {
    "interface": ("ifname", "ifdescr", "ifindex", "port", "counter", "detector", "sensor"),
    "link": ("link_id", "edge"),
    "source": COUNTS["source"],
    "target": COUNTS["target"],
    "direction": ("dir", "side"),
}

_WRAP = 2.0**32
_FEWEST_RISES, _DOUBTFUL_STEPS, _SURE_STEPS = 20, 5, 24
_GLITCHES = 0.02
_OLD = 50  # a counter that holds this many steps' worth has run for long


@dataclass(frozen=True, eq=False)
class _Polls:
    """Each counter's sorted times and values, and a table that names it in each row."""

    moments: list[Array]
    values: list[Array]
    places: pd.DataFrame | pd.Index
    times: pd.Index

    @property
    def labels(self) -> pd.Index:
        if isinstance(self.places, pd.Index):
            return self.places
        rows = self.places.to_numpy(object)
        return as_index(tuple(r[~pd.isna(r)]) if r.size > 1 else r[0] for r in rows)


def to_loads(
    table: pd.DataFrame,
    *,
    cumulative: bool | None = None,
    every: str | float | None = None,
    interfaces: InterfacesLike | None = None,
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """A standard table of counts as loads on common times, and notes on what was done.

    With `cumulative` None, running totals are recognised. Staggered polls always are.
    """
    if not is_wide(table) and "time" not in table:
        raise InputError(f"{table.attrs['source']} needs a column of times to be read as counters.")
    source = table.attrs["source"]
    notes: list[str] = []
    if "count" in table or is_wide(table):
        polls = _polls(table)
        if cumulative is None:
            cumulative = _look_cumulative(polls)
        step = _grid_step(polls, every)
        if cumulative or step:
            if not is_wide(table) and (others := table.filter(COUNT_VALUES[1:]).columns).size:
                raise InputError(
                    f"{source} holds running totals or staggered polls, which cannot have "
                    f"{listing(others)}."
                )
            table, notes = _on_common_times(polls, cumulative, step)
    if interfaces is not None:
        table.attrs["source"] = source
        table, more = by_link(table, interfaces)
        notes += more
    table.attrs["source"] = source
    return table, tuple(notes)


def increments(values: Array) -> Array:
    """What a running total gained at each step: allowing for a wrap, and NaN after a reset."""
    steps = np.diff(values)
    if not (falls := steps < 0).any():
        return steps
    wrapped = steps + (_WRAP if values.max() < _WRAP else _WRAP**2)
    # A reset looks like a wrap after an improbably large gain.
    plausible = 2 * steps[~falls].max() if not falls.all() else _WRAP / 2
    if falls.mean() < 0.25:
        nearby = pd.Series(np.where(falls, np.nan, steps)).rolling(13, 1, center=True).max()
        plausible = 2 * nearby.to_numpy()
    return np.where(falls, np.where(wrapped <= plausible, wrapped, np.nan), steps)


def are_running_totals(table: pd.DataFrame) -> bool:
    """Whether a standard table holds running totals. If that is unclear, the user is asked."""
    return (is_wide(table) or "count" in table) and _look_cumulative(_polls(table))


def _look_cumulative(polls: _Polls) -> bool:
    """Loads often fall a little. A running total never does: it only wraps, or starts anew."""
    counters = polls.values
    rises, falls, wraps, ages = np.zeros((4, len(counters)))
    for index, values in enumerate(counters):
        steps = np.diff(values)
        if not (rising := steps > 0).any():
            falls[index] = np.count_nonzero(steps)
            continue
        gain, down = np.median(steps[rising]), steps < 0
        anew = down & (values[1:] <= 3 * gain) & (values[:-1] > 10 * gain)
        wrapped = down & (values.max() < _WRAP) & (steps + _WRAP < min(3 * gain, _WRAP / 1.5))
        rises[index], wraps[index] = rising.sum(), wrapped.sum()
        falls[index], ages[index] = (down & ~anew & ~wrapped).sum(), values[0] / gain
    if falls.sum() > _GLITCHES * rises.sum():
        if (odd := (falls == 0) & (rises >= 2 * _SURE_STEPS)).any():
            raise _unclear(
                f"The counts of {listing(polls.labels[odd])} only ever grow, unlike the others"
            )
        return False
    length, age = np.median(rises[rises > 0]) if rises.any() else 0, ages[rises > 0]
    if rises.sum() < _FEWEST_RISES or length < 2:
        return False
    # Counters were started at different times, whereas a trend is common to all loads.
    young, middle, old = np.percentile(age, [25, 50, 75])
    if wraps.any() or (middle > _OLD and old > 1.5 * young):
        return True
    noise = _noise_in_steps(counters)
    if noise is False or length < (_SURE_STEPS if noise is None else _DOUBTFUL_STEPS):
        return False
    if noise and length >= _SURE_STEPS:
        return True
    raise _unclear("The counts only ever grow")


def _unclear(what: str) -> InputError:
    return InputError(
        f"{what}, as running totals do. Say whether they are such: cumulative=True or False "
        "(--cumulative or --no-cumulative)."
    )


def _noise_in_steps(counters: list[Array]) -> bool | None:
    """Whether each counter's own noise adds up, as in a running total. None if it has none.

    The noise of a load that merely trends is taken back at the next step.
    """
    length = max(map(len, counters))
    steps = np.array([np.diff(values) for values in counters if len(values) == length])
    steps = steps[(steps >= 0).all(axis=1) & steps.any(axis=1)]
    if len(steps) < 2:
        return True
    shares = steps / steps.mean(axis=1, keepdims=True)
    own = shares - shares.mean(axis=0)
    if abs(own).max() < 1e-6:
        return None
    return bool(np.vdot(own[:, 1:], own[:, :-1]) > -0.35 * np.vdot(own, own))


def _polls(table: pd.DataFrame) -> _Polls:
    if is_wide(table):
        moments, values = checked_clock(table.index, table), table.to_numpy(float)
        order = np.argsort(moments, kind="stable")
        rows = [order[~np.isnan(column[order])] for column in values.T]
        picked = [column[own] for column, own in zip(values.T, rows, strict=True)]
        return _Polls([moments[own] for own in rows], picked, table.columns, table.index)
    table = table[table["count"].notna()]
    codes, times = pd.factorize(table["time"])
    names = [name for name in table if name not in ("time", *COUNT_VALUES)]
    counter = table.groupby(names, dropna=False, sort=False, observed=True).ngroup().to_numpy()
    moments = checked_clock(pd.Index(times), table)[codes]
    order = np.lexsort((moments, counter))
    rows = np.split(order, np.flatnonzero(np.diff(counter[order])) + 1) if order.size else []
    places, values = table[names].iloc[[own[0] for own in rows]], table["count"].to_numpy(float)
    named = as_index(places["link"]) if names == ["link"] else places
    return _Polls([moments[r] for r in rows], [values[r] for r in rows], named, pd.Index(times))


def _grid_step(polls: _Polls, every: str | float | None) -> float:
    """The step of the common times, if the polls need any: 0 if they share theirs."""
    known = understood(polls.times)
    if every is not None:
        return _as_step(every, known)
    gaps = np.concatenate([np.diff(moments) for moments in polls.moments] or [np.zeros(0)])
    if not has_scale(known) or not gaps.size or not (step := float(np.median(gaps))) > 0:
        return 0.0
    regular = np.mean(abs(gaps - step) < SAME_STEP * step) > 0.7
    # A few counters that share their times, and are read more often, do not make polls staggered.
    between = usual_step(np.unique(clock(known)))
    fullest = max(map(len, polls.moments)) / len(known)
    if not (regular and between < (1 - SAME_STEP) * step and fullest < 0.7):
        return 0.0
    return (
        float(f"{step / 60:.2g}") * 60 if has_clock(known) and step >= 60 else float(f"{step:.2g}")
    )


def _as_step(every: str | float, known: pd.Index) -> float:
    try:
        if not has_scale(known) or (has_clock(known) and not re.search("[a-z]", str(every))):
            raise ValueError
        step = pd.Timedelta(every).total_seconds() if has_clock(known) else float(every)
    except (ValueError, TypeError):
        step = 0.0
    if not 0 < step < np.inf:
        raise InputError(
            'every must be a duration such as "5min" if the times are dates or times of day, '
            f"and a positive number if they are numbers, not {every!r}."
        )
    return step


def _on_common_times(
    polls: _Polls, cumulative: bool, step: float
) -> tuple[pd.DataFrame, list[str]]:
    """The loads in the interval that ends at each common time."""
    given, notes = np.unique(clock(polls.times), return_index=True), []
    grid, times = given[0], polls.times[given[1]]
    if twice := [i for i, moments in enumerate(polls.moments) if not np.diff(moments).all()]:
        raise InputError(
            f"These counters have two readings at one time: {listing(polls.labels[twice])}."
        )
    if step:
        check_size(
            "dense cells", (np.ptp(grid) / step + 1) * len(polls.values), "The grid of times"
        )
        grid = step * np.arange(np.ceil(grid[0] / step), np.floor(grid[-1] / step) + 1)
        times = from_clock(grid, polls.times)
        notes.append("The polls were interpolated to common times.")
    loads = np.full((grid.size, len(polls.values)), np.nan)
    resets = np.zeros(len(polls.values), dtype=bool)
    for index, (moments, values) in enumerate(zip(polls.moments, polls.values, strict=True)):
        if values.size < 2:
            continue
        gains = increments(values) if cumulative else values[1:]
        resets[index] = np.isnan(gains).any()
        # What was counted during a missed poll cannot be divided among its intervals.
        longest = (1 + 2 * SAME_STEP) * max(usual_step(moments), step or usual_step(grid))
        lost = np.isnan(gains) | (np.diff(moments) > longest)
        gains = np.where(lost, 0.0, gains if cumulative else gains * np.diff(moments))
        gained, unknown = (
            np.diff(np.interp(grid, moments, np.append(0, np.cumsum(part)), np.nan, np.nan))
            for part in (gains, lost)
        )
        loads[1:, index] = np.where(unknown > 1e-9, np.nan, gained / (1 if cumulative else step))
    if cumulative:
        notes.append("The counts were read as running totals, and their differences were fitted.")
        if not step:  # polls that are a little early or late give amounts of the same period
            loads[1:] *= (usual_step(grid) / np.diff(grid))[:, None]
    if resets.any():
        notes.append(
            f"These counters were reset, and have a gap there: {listing(polls.labels[resets])}."
        )
    read = np.count_nonzero(~np.isnan(loads), axis=1)
    if not read.any():
        raise InputError("The polls are too few to give the loads of one whole interval.")
    rows = slice(*np.flatnonzero(2 * read >= read.max())[[0, -1]] + [0, 1])
    return _as_table(times[rows].rename("time"), polls.places, np.maximum(loads[rows], 0)), notes


def _as_table(times: pd.Index, places: pd.DataFrame | pd.Index, loads: Array) -> pd.DataFrame:
    if isinstance(places, pd.Index):
        return pd.DataFrame(
            loads, times, places.rename([None] * places.nlevels if places.nlevels > 1 else None)
        )
    rows, columns = np.nonzero(~np.isnan(loads))
    table = places.iloc[columns].reset_index(drop=True)
    return table.assign(time=times[rows], count=loads[rows, columns])


def by_link(table: pd.DataFrame, interfaces: InterfacesLike) -> tuple[pd.DataFrame, list[str]]:
    """Loads by interface as a wide table by link: a bundle's sum, and the mean of its two ends."""
    known = interface_table(interfaces)
    if not is_wide(table):
        need(table, ["link", "count"])
        refuse_rows(table, table.duplicated(["time", "link"]), "{link} is read twice at {time}")
        order = pd.unique(table["time"])
        table = table.pivot(index="time", columns="link", values="count").loc[order]
    found = locate(as_index(known["interface"]), table.columns.to_flat_index())
    if (found < 0).all():
        raise InputError(
            f"The table of interfaces has {listing(known['interface'], 3)}, but the counts have "
            f"{listing(table.columns, 3)}."
        )
    values = np.where(found >= 0, table.to_numpy(float)[:, found], np.nan)
    links, names = pd.factorize(as_index(known["link"]))
    ends = pd.DataFrame(values.T).groupby([links, known["direction"].to_numpy()])
    sums = ends.sum().where(ends.count().eq(ends.size(), axis=0))
    loads = sums.groupby(level=0).mean().T.set_axis(table.index).set_axis(as_index(names), axis=1)
    others = table.columns.delete(np.unique(found[found >= 0]))
    return loads, [f"The table of interfaces lacks, and so leaves out, {listing(others)}."][
        : len(others)
    ]


def interface_table(interfaces: InterfacesLike) -> pd.DataFrame:
    """A table of `interface, link, direction`."""
    frame: Any = as_pandas(interfaces)
    if isinstance(frame, Mapping | pd.Series):
        frame = pd.DataFrame(list(frame.items()), columns=["interface", "link"])
    if not isinstance(frame, pd.DataFrame):
        raise InputError("interfaces must be a table, or a dict from each interface to its link.")
    table = standardise(frame, INTERFACES, "interfaces")
    need(
        table,
        ["interface", *(["link"] if "link" in table else ["source", "target"])],
        frame.columns,
    )
    if "link" not in table:
        table["link"] = list(zip(table["source"], table["target"], strict=True))
    refuse_rows(table, table.duplicated("interface"), "the interface {interface} is listed twice")
    if "direction" not in table:
        problem = (
            "{link} has several interfaces. Add a column 'direction', with in or out: those of "
            "one direction are summed, and the two directions are averaged"
        )
        refuse_rows(table, table.duplicated("link"), problem)
    table["direction"] = (
        table["direction"].astype(str).str.casefold() if "direction" in table else ""
    )
    return table[["interface", "link", "direction"]]
