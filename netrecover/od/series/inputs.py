"""A user's counts, prior and totals over time, aligned as arrays with the times in order."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from netrecover.aliases import VectorLike
from netrecover.arrays import Array, Positions
from netrecover.columns import COUNT_VALUES, counts_table, demand_table, is_pair, is_wide
from netrecover.errors import InputError
from netrecover.labels import align, as_index, as_numbers, as_pandas, check_unique, listing, locate
from netrecover.limits import check_size
from netrecover.od.demand_index import ByPair
from netrecover.od.series.loads import Loads, Rows
from netrecover.od.series.times import checked_clock, find_times
from netrecover.routing.pairs import label_pairs

_PAIR_FLOW = re.compile(r"(?i)(?:flow|od|trips)[ :_]\s*(.+?)\s*->\s*(.+)")


@dataclass(frozen=True, eq=False)
class Readings:
    """Counts over time.

    Attributes
    ----------
    times
        In order.
    given
        The times in the order in which the user gave them.
    places
        A standard table of counts, with a row for each column of `loads`.
    """

    times: pd.Index
    given: pd.Index
    places: pd.DataFrame
    loads: Loads

    def take(self, times: Rows) -> Readings:
        """The readings at some of the times."""
        return replace(self, times=self.times[times], loads=self.loads[times])


@dataclass(frozen=True, eq=False)
class TimedFlowsInput:
    """A user's flows with a row for each time, over `pairs` if they name them."""

    times: pd.Index
    pairs: pd.MultiIndex | None
    flows: Array

    @property
    def has_intrazonal(self) -> bool:
        if self.pairs is None:
            return False
        return bool(np.nansum(self.flows[:, np.equal(*self.pairs.codes)]) > 0)

    def as_demand(self, times: Rows) -> ByPair:
        """The mean over some times, as one demand."""
        flows = mean_prior(self.flows, times)
        return flows if self.pairs is None else pd.Series(flows, self.pairs)

    def aligned(self, pairs: pd.MultiIndex) -> Array:
        """The flows of the routing's pairs."""
        if self.pairs is None or ((found := locate(pairs, self.pairs)) >= 0).all():
            return self.flows if self.pairs is None else self.flows[:, found]
        return np.where(found >= 0, self.flows[:, found], 0.0)

    def unknown(self, pairs: pd.MultiIndex) -> pd.Index:
        """The pairs of two zones that have flows here, but are not among these."""
        if self.pairs is None:
            return pd.Index([])
        flowing = (np.nansum(self.flows, axis=0) > 0) & np.not_equal(*self.pairs.codes)
        return self.pairs[flowing & (locate(self.pairs, pairs) < 0)]


def mean_prior(flows: Array, times: Rows) -> Array:
    """The mean of some rows, with a trace on the pairs that have flows only at other times."""
    mean = flows[times].mean(axis=0)
    return np.where(mean > 0, mean, 1e-12 * (mean.max() or 1.0) * flows.any(axis=0))


def read_series(table: pd.DataFrame, from_first_reading: bool) -> Readings:
    """The readings in a standard long or wide table of counts."""
    times, places, loads = _from_wide(table) if is_wide(table) else _from_long(table)
    moments, times = checked_clock(times, table), times.rename("time")
    readings = Readings(times, times, places, loads)
    order = np.argsort(moments, kind="stable")
    if from_first_reading:
        order = order[np.logical_or.accumulate(~np.isnan(loads.readings[order]).all(axis=1))]
    return readings.take(order)


def _from_wide(wide: pd.DataFrame) -> tuple[pd.Index, pd.DataFrame, Loads]:
    read = wide.dropna(axis=1, how="all")
    means = pd.Series(read.mean().to_numpy(), read.columns.to_flat_index().rename(None))
    places = counts_table(means, wide.attrs["source"])
    named = [_PAIR_FLOW.fullmatch(label) if isinstance(label, str) else None for label in read]
    if any(named):
        direct = [bool(match) for match in named]
        origins, destinations = zip(
            *(m.groups() if m else (None, None) for m in named), strict=True
        )
        places = places.assign(origin=origins, destination=destinations)
        places["link"] = places["link"].mask(direct)
    return wide.index.to_flat_index(), places, Loads(read.to_numpy(float))


def _from_long(table: pd.DataFrame) -> tuple[pd.Index, pd.DataFrame, Loads]:
    rows, times = pd.factorize(table["time"])
    names = [name for name in table if name not in ("time", *COUNT_VALUES)]
    columns = table.groupby(names, dropna=False, sort=False, observed=True).ngroup().to_numpy()
    keys = pd.Series(rows * (columns.max() + 1) + columns)
    if not keys.is_unique:  # a second counter at the same place is a measurement of its own
        columns = pd.factorize(columns + (columns.max() + 1) * keys.groupby(keys).cumcount())[0]
    first = np.unique(columns, return_index=True)[1]
    check_size("dense cells", len(times) * first.size, "The table of times by measurements")

    def spread(name: str, fill: float) -> Array:
        values = np.full((len(times), first.size), np.nan)
        values[rows, columns] = table.get(name, np.nan)
        return np.where(np.isnan(values), fill, values)

    banded = "lower" in table or "upper" in table
    loads = Loads(
        spread("count", np.nan),
        spread("sd", np.nan) if "sd" in table else None,
        spread("lower", -np.inf) if banded else None,
        spread("upper", np.inf) if banded else None,
    )
    means = table.filter(COUNT_VALUES).groupby(columns).mean()
    places = table.iloc[first].drop(columns="time")
    places = places.assign(**{name: means[name].to_numpy() for name in means})
    return pd.Index(times), places, loads


def read_timed_prior(prior: ByPair | None, readings: Readings) -> TimedFlowsInput | None:
    """The prior at each time of the readings, if it changes with time."""
    if isinstance(prior, np.ndarray) and prior.ndim == 2 and len(prior) != len(readings.given):
        if len(prior) == prior.shape[1]:
            return None  # origins by destinations
        raise InputError(
            f"A prior without labels needs a flow per pair, or a row of them for each of the "
            f"{len(readings.given):,} times, but has shape {prior.shape}."
        )
    if (timed := _read_flows(prior, "prior")) is None:
        return None
    times = readings.given if timed.pairs is None else timed.times
    flows = timed.flows[_rows_for(readings.times, times, "The prior")]
    return TimedFlowsInput(readings.times, timed.pairs, np.nan_to_num(flows))


def read_training(training: ByPair) -> TimedFlowsInput:
    """True flows at several times, or at one."""
    if (timed := _read_flows(training, "training")) is not None:
        return timed
    return _long_flows(demand_table(training, "training").assign(time=0))


def _read_flows(flows: ByPair | None, what: str) -> TimedFlowsInput | None:
    """Flows, if they are at several times: long, a column per pair, or an array of those rows."""
    flows = as_pandas(flows)
    if isinstance(flows, np.ndarray) and flows.ndim == 2:
        values = as_numbers(flows, what)
        if ((values < 0) | np.isinf(values)).any():
            raise InputError(f"The flows of the {what} must be finite numbers, 0 or more.")
        return TimedFlowsInput(pd.RangeIndex(len(values)), None, values)
    if isinstance(flows, pd.DataFrame) and _has_a_column_per_pair(flows):
        return _wide_flows(counts_table(flows, what, keep_wide=True), what)
    if isinstance(flows, pd.DataFrame | pd.Series):
        table = demand_table(flows, what)
        if "time" in table and table["time"].nunique() > 1:
            return _long_flows(table)
    return None


def _has_a_column_per_pair(prior: pd.DataFrame) -> bool:
    # The columns of a square table look like pairs if its zones are tuples, as on a grid.
    return any(map(is_pair, prior.columns)) and set(prior.columns).isdisjoint(prior.index)


def _wide_flows(wide: pd.DataFrame, what: str) -> TimedFlowsInput:
    if odd := [label for label in wide.columns if not is_pair(label)]:
        raise InputError(f"These columns of the {what} name no pair: {listing(odd)}.")
    ends = [
        label if isinstance(label, tuple) else [end.strip() for end in label.split("->")]
        for label in wide.columns
    ]
    pairs = label_pairs(*zip(*ends, strict=True))
    return TimedFlowsInput(wide.index, pairs, wide.to_numpy())


def _long_flows(table: pd.DataFrame) -> TimedFlowsInput:
    rows, times = pd.factorize(table["time"])
    listed = label_pairs(pd.Index(table["origin"]), pd.Index(table["destination"]))
    keys = np.ravel_multi_index(listed.codes, listed.levshape)
    columns, unique = pd.factorize(keys)
    check_size("dense cells", len(times) * unique.size, "The table of times by pairs")
    flows, member = np.zeros((len(times), unique.size)), np.zeros(unique.size, dtype=int)
    flows[rows, columns], member[columns] = table["flow"].to_numpy(float), np.arange(len(table))
    return TimedFlowsInput(pd.Index(times), listed[member], flows)


def read_totals(total: VectorLike, readings: Readings) -> Array:
    """The grand total at each time, from one number, a sequence or a table. NaN is none."""
    if isinstance(total, dict):
        total = pd.Series(list(total.values()), as_index(total))
    if isinstance(total, pd.Series):
        totals = as_numbers(total, "total")[_rows_for(readings.times, total.index, "total")]
    else:
        totals = align(total, len(readings.given), "total")[locate(readings.times, readings.given)]
    if (bad := (totals < 0) | np.isinf(totals)).any():
        raise InputError(
            f"The total must be finite and not negative, at {listing(readings.times[bad])}."
        )
    return totals


def _rows_for(times: pd.Index, listed: pd.Index, what: str) -> Positions:
    check_unique(listed, what)
    found = find_times(times, listed)
    if (found < 0).any():
        raise InputError(f"{what} has nothing for the times {listing(times[found < 0])}.")
    return found
