"""One poll in, one estimate out. `formats/monitor_state.py` adds the file."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from netrecover.aliases import CountsLike
from netrecover.arrays import Array, Mask, Positions
from netrecover.columns import COUNT_VALUES, counts_table, is_wide
from netrecover.divergence import DivergenceLike, as_divergence
from netrecover.errors import InputError
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.inverse.selection import is_auto
from netrecover.labels import as_index, as_pandas, show
from netrecover.od.demand_index import ByPair
from netrecover.od.inputs import NetworkOrRoutes, RoutingChoice
from netrecover.od.problem import Target
from netrecover.od.result import FlowEstimate
from netrecover.od.series.counters import InterfacesLike, are_running_totals, to_loads
from netrecover.od.series.fitting import solve_pieces
from netrecover.od.series.inputs import read_series, read_training
from netrecover.od.series.loads import Loads
from netrecover.od.series.model import open_model
from netrecover.od.series.online import OnlineFit
from netrecover.od.series.result import FlowSeries
from netrecover.od.series.schedule import RoutingByTime
from netrecover.od.series.times import are_later, clock
from netrecover.routing.route_model import RouteOptions

_RAW_POLLS = 32


class MonitorOptions(RouteOptions, total=False):
    """The further options of `FlowMonitor`, as in `recover_od`."""

    exact: bool | None
    intrazonal: bool | None
    slice_length: float | None
    target: Target | None


class Monitor:
    """`FlowMonitor` without its file."""

    def __init__(
        self,
        network: NetworkOrRoutes,
        prior: ByPair | None = None,
        training: ByPair | None = None,
        *,
        divergence: DivergenceLike = 0,
        routing: RoutingChoice | RoutingByTime | None = None,
        interfaces: InterfacesLike | None = None,
        cumulative: bool | None = None,
        **options: Unpack[MonitorOptions],
    ) -> None:
        if unknown := [name for name in options if name not in MonitorOptions.__annotations__]:
            raise TypeError(f"FlowMonitor() got an unexpected keyword argument {unknown[0]!r}")
        if is_auto(divergence):
            raise InputError("Choosing the divergence looks at all times, so a monitor cannot.")
        inputs = {"network": network, "prior": prior, "training": training, "routing": routing}
        inputs |= {
            "interfaces": interfaces,
            "options": {n: v for n, v in options.items() if v is not None},
        }
        self._inputs: dict[str, Any] = {name: _own(value) for name, value in inputs.items()}
        self._divergence, self._cumulative = as_divergence(divergence), cumulative
        self._places: pd.DataFrame | None = None
        self._online: OnlineFit | None = None
        self._raw: pd.DataFrame | None = None
        self._first = pd.Index([])
        self._known_poll: tuple[pd.Index, Positions] | None = None

    @property
    def polls(self) -> int:
        """The number of times that have been estimated."""
        return 0 if self._online is None else self._online.count

    @property
    def last_time(self) -> Hashable | None:
        """The last of those times."""
        return (
            None
            if self._online is None or self._online.recent is None
            else self._online.recent.times[-1]
        )

    def __repr__(self) -> str:
        last = f", the last at {show(self.last_time)}" if self.polls else ""
        return f"<FlowMonitor: {self.polls:,} polls{last}>"

    @one_blas_thread
    def update(self, time: Hashable, counts: CountsLike) -> FlowEstimate:
        """The flows at a new time. If this fails, the monitor stays as it was.

        Parameters
        ----------
        time
            Later than the last.
        counts
            A Series or dict by link, or a table of counts at one time.

        Raises
        ------
        InputError
            Also for a first poll of running totals, which gives no loads: `start` takes that one.
        """
        times = as_index([time]).rename("time")
        with self._all_or_nothing():
            if (loads := self._as_before(counts)) is not None:
                return self._advance(times, loads)._at(0)
            series = self._extend(_poll_table(times, counts))
            if series is None:
                raise InputError(
                    "The first poll of running totals gives no loads. Pass it to start()."
                )
            if isinstance(counts, pd.Series) and self._cumulative is False:
                self._remember(counts, times)
            return series._at(len(series.times) - 1)

    def start(self, time: Hashable, counts: CountsLike) -> None:
        """Take a first poll of running totals, from which the next poll's loads are counted."""
        if self.polls or self._cumulative is False:
            raise InputError("start() is for the first poll of a monitor of running totals.")
        self._raw = counts_table(_poll_table(as_index([time]).rename("time"), counts))
        self._cumulative = True

    @one_blas_thread
    def extend(self, counts: CountsLike, only_new: bool = False) -> FlowSeries:
        """The flows at each time of a table of later polls, long or wide.

        With `only_new`, polls up to the last time are skipped, as for a file that grows.
        """
        table = counts_table(counts, keep_wide=True)
        if only_new and self.polls and (is_wide(table) or "time" in table):
            table = table[self._are_new(table.index if is_wide(table) else pd.Index(table["time"]))]
            if table.empty:
                raise InputError(f"No poll is later than the last, at {show(self.last_time)}.")
        with self._all_or_nothing():
            if (series := self._extend(table)) is None:
                raise InputError("Running totals need at least two polls to give any loads.")
            return series

    def is_new(self, time: Hashable) -> bool:
        """Whether a time is later than the last."""
        return bool(self._are_new(as_index([time]))[0])

    def reroute(self, time: Hashable, routing: NetworkOrRoutes) -> None:
        """From a later time on, use this graph or these routes. The prior is kept."""
        inputs, earlier = self._inputs, self._inputs["routing"]
        if isinstance(earlier, str):
            raise InputError(f"The monitor routes by {earlier!r}, so its routes cannot change.")
        if not self.is_new(time):
            raise InputError(f"The routes cannot change at {show(time)}, which is past.")
        if not isinstance(earlier, Mapping):
            earlier = {self._first[0]: earlier} if earlier is not None and self.polls else {}
        with self._all_or_nothing():
            self._inputs = inputs | {"routing": {**earlier, time: _own(routing)}}
            if self._online is not None and self._places is not None:
                self._reopen(self._places, self._online.state())

    def _are_new(self, times: pd.Index) -> Mask:
        if self.last_time is None:
            return np.ones(len(times), dtype=bool)
        return are_later(times, self.last_time)

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        before = dict(vars(self))
        self._online = self._online and self._online.copy()
        try:
            yield
        except BaseException:
            vars(self).update(before)
            raise

    def _extend(self, table: pd.DataFrame) -> FlowSeries | None:
        if not is_wide(table) and "time" not in table:
            raise InputError("The polls need a column of times.")
        if (converted := self._to_loads(table)) is None:
            return None
        readings = read_series(converted, from_first_reading=True)
        if self._cumulative:  # the earlier polls were only there to count from
            readings = readings.take(self._are_new(readings.times))
        if not len(readings.times):
            raise InputError("The polls give no loads that are later than the last ones.")
        columns = self._locate(readings.places, readings.times)
        return self._advance(readings.times, self._spread(readings.loads, columns))

    def _to_loads(self, table: pd.DataFrame) -> pd.DataFrame | None:
        """Convert raw counters. The last polls are kept to count from, or to tell what they are."""
        whole = table
        if self._cumulative is not False:
            if self._raw is not None:
                _check_later(_times_of(table), self._raw["time"].iloc[-1])
                whole = pd.concat([self._raw, counts_table(table)], ignore_index=True)
                whole.attrs = table.attrs
            times = _times_of(whole)
            if self._cumulative is None and are_running_totals(whole):
                if self.polls:
                    raise InputError(
                        "The counts only ever grow, so they are running totals, and the estimates "
                        "so far are wrong. Start a new monitor with cumulative=True."
                    )
                self._cumulative = True
            if self._cumulative is None and len(times) >= _RAW_POLLS:
                self._cumulative, self._raw = False, None
            else:
                self._raw = _last_polls(whole)
            if self._cumulative and len(times) < 2:
                return None
        given = whole if self._cumulative else table
        return to_loads(
            given, cumulative=bool(self._cumulative), interfaces=self._inputs["interfaces"]
        )[0]

    def _locate(self, places: pd.DataFrame, times: pd.Index) -> Positions:
        """The position of each place among all so far. New ones are added."""
        keys = _keys(places)
        known = {} if self._places is None else {k: i for i, k in enumerate(_keys(self._places))}
        if new := [row for row, key in enumerate(keys) if key not in known]:
            known |= {keys[row]: len(known) + count for count, row in enumerate(new)}
            self._first = self._first if self.polls else times[:1]
            if self._places is not None:
                places = pd.concat([self._places, places.iloc[new]], ignore_index=True)
                places.attrs = self._places.attrs
            self._reopen(places, None if self._online is None else self._online.state())
        return np.array([known[key] for key in keys])

    def _reopen(self, places: pd.DataFrame, state: dict[str, Any] | None) -> None:
        """Build the model for these places, and go on from an earlier state."""
        inputs = self._inputs
        training = None if inputs["training"] is None else read_training(inputs["training"])
        given = {"routing": inputs["routing"], "causal": True} | inputs["options"]
        model = open_model(
            inputs["network"], places, self._first, inputs["prior"], training, **given
        )
        if "intrazonal" not in given:  # the pairs stay, whatever counters come later
            inside = bool(model.problem.demand.intrazonal.any())
            self._inputs = inputs | {"options": inputs["options"] | {"intrazonal": inside}}
        if state is None or not state["count"]:
            self._online = OnlineFit(model.with_times(self._first))
        else:
            self._online = OnlineFit.resumed(model, state)
        self._places, self._known_poll = places, None

    def _spread(self, loads: Loads, columns: Positions) -> Loads:
        """Loads on some of the places, as loads on all measurements."""
        assert self._online is not None
        return loads.placed(columns, self._online.model.problem.measurements.table_rows)

    def _remember(self, counts: pd.Series, times: pd.Index) -> None:
        """Note where these counters are, so that like polls need no parsing."""
        if self._inputs["interfaces"] is None and counts.notna().all():
            places = read_series(_poll_table(times, counts), False).places
            self._known_poll = counts.index, self._locate(places, times)

    def _as_before(self, counts: CountsLike) -> Loads | None:
        if self._known_poll is None or not isinstance(counts, pd.Series):
            return None
        index, columns = self._known_poll
        if counts.dtype.kind not in "iuf" or not counts.index.equals(index):
            return None
        values: Array = counts.to_numpy(float, na_value=np.nan)
        if (values < 0).any() or np.isinf(values).any():
            return None
        return self._spread(Loads(values[None]), columns)

    def _advance(self, times: pd.Index, loads: Loads) -> FlowSeries:
        online = self._online
        assert online is not None
        if self.polls:
            _check_later(times, self.last_time)
        first = online.count
        record, pieces = online.advance(times, loads)
        fit = solve_pieces([replace(p, rows=p.rows - first) for p in pieces], self._divergence)
        return FlowSeries._of(online.model, online.periods, record, online.learned, fit)


def _check_later(times: pd.Index, last: Hashable) -> None:
    if not (later := are_later(times, last)).all():
        raise InputError(
            f"The poll at {show(times[~later][0])} is not later than the last, at {show(last)}."
        )


def _own(value: object) -> object:
    """A copy that the caller's later edits cannot reach. A `Routing` never changes."""
    value = as_pandas(value)
    if isinstance(value, Mapping):
        copies = {id(item): _own(item) for item in value.values()}
        return {key: copies[id(item)] for key, item in value.items()}
    if isinstance(value, Iterator | range | set):
        return list(value)
    return value.copy() if hasattr(value, "copy") else value


def _poll_table(times: pd.Index, counts: CountsLike) -> pd.DataFrame:
    """One poll as a standard table with its time."""
    counts = as_pandas(counts)
    if isinstance(counts, Mapping) and not any(map(pd.api.types.is_list_like, counts.values())):
        counts = pd.Series(list(counts.values()), as_index(counts))
    if isinstance(counts, pd.Series) and counts.index.nlevels == 1:
        row = counts.drop(counts.index[counts.index.isin(["time"])])
        if not any(isinstance(label, tuple) and len(label) != 2 for label in row.index):
            return counts_table(pd.DataFrame([row.to_numpy()], times, row.index), keep_wide=True)
    table = counts_table(counts)
    if "time" in table and table["time"].nunique() > 1:
        raise InputError("A poll has counts of one time. extend() takes several.")
    return table.assign(time=times.repeat(len(table)))


def _times_of(table: pd.DataFrame) -> pd.Index:
    return table.index if is_wide(table) else pd.Index(table["time"].unique())


def _last_polls(table: pd.DataFrame) -> pd.DataFrame:
    """Each counter's latest readings, as a long table in the order of time."""
    if is_wide(table):
        table = counts_table(table.iloc[np.argsort(clock(table.index))[-_RAW_POLLS:]])
    codes, times = pd.factorize(table["time"])
    table = table.iloc[np.argsort(clock(pd.Index(times))[codes], kind="stable")]
    names = [name for name in table if name not in ("time", *COUNT_VALUES)]
    return table.groupby(names, dropna=False, sort=False).tail(_RAW_POLLS).reset_index(drop=True)


def _keys(places: pd.DataFrame) -> list[Hashable]:
    """What tells the rows apart: their places, and a number for a place's second counter."""
    names = sorted(str(name) for name in places if name not in COUNT_VALUES)
    rows = zip(places[names].to_numpy(object), places[names].notna().to_numpy(), strict=True)
    seen: dict[Hashable, int] = {}
    keys: list[Hashable] = []
    for values, given in rows:
        place = tuple((n, v) for n, v, ok in zip(names, values, given, strict=True) if ok)
        seen[place] = seen.get(place, 0) + 1
        keys.append((place, seen[place]))
    return keys
