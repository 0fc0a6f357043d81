"""Flows over time as labelled tables, for estimates and forecasts alike."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.limits import check_size
from netrecover.od.series.loads import even_runs
from netrecover.routing.routing import Routing
from netrecover.summary import Result, Summary, table_property

_PIECE_ROWS = 200_000


@dataclass(frozen=True, eq=False, repr=False)
class TimedFlows(Result):
    """A flow for every time and pair. Each table is built when it is first used.

    Attributes
    ----------
    times
        In order.
    routing
        The routes, and the pairs.
    """

    times: pd.Index
    routing: Routing
    _x: Array

    @table_property
    def table(self) -> pd.DataFrame:
        """The flows, with a row per time and a column per (origin, destination)."""
        return pd.DataFrame(self._x, self.times, self.routing.pairs)

    @table_property
    def flows(self) -> pd.DataFrame:
        """The flows as `time, origin, destination, flow`."""
        return self._flow_rows(slice(None))

    @table_property
    def shares(self) -> pd.DataFrame:
        """Each pair's share of its time's total, as `time, origin, destination, share`."""
        totals = self._x.sum(axis=1, keepdims=True)
        shares = self._x / np.where(totals > 0, totals, np.inf)
        return self.flows.drop(columns="flow").assign(share=shares.ravel())

    @table_property
    def matrix(self) -> pd.DataFrame:
        """A row per (time, origin) and a column per destination. `.loc[time]` is square."""
        origins = self.routing.zones.rename("origin")
        check_size("dense cells", len(self.times) * len(origins) ** 2, "The matrix of all times")
        return self._square(self._x, pd.MultiIndex.from_product([self.times, origins]))

    @table_property
    def mean_matrix(self) -> pd.DataFrame:
        """The mean flows, origins by destinations."""
        return self._square(self._x.mean(axis=0)[None], self.routing.zones.rename("origin"))

    @table_property
    def links(self) -> pd.DataFrame:
        """The flow on every link at every time."""
        return self._link_rows(slice(None))

    def flows_in_pieces(self) -> Iterator[pd.DataFrame]:
        """The rows of `flows`, a few times at once, for a series too long to list whole."""
        return map(self._flow_rows, self._runs(len(self.routing.pairs)))

    def links_in_pieces(self) -> Iterator[pd.DataFrame]:
        """The rows of `links`, a few times at once."""
        return map(self._link_rows, self._runs(len(self.routing.links)))

    def _runs(self, rows_per_time: int) -> list[slice]:
        count = len(self.times)
        return even_runs(count, min(count, 1 + count * rows_per_time // _PIECE_ROWS))

    def _flow_rows(self, run: slice) -> pd.DataFrame:
        return self._long(self.routing.pairs.to_frame(index=False), run, self._x[run])

    def _link_rows(self, run: slice) -> pd.DataFrame:
        flows = np.array([self.routing.link_flows(x) for x in self._x[run]])
        return self._long(self.routing.link_table, run, flows)

    def _long(self, places: pd.DataFrame, run: slice, flows: Array) -> pd.DataFrame:
        times = self.times[run]
        table = places.take(np.tile(np.arange(len(places)), len(times))).reset_index(drop=True)
        table.insert(0, "time", times.repeat(len(places)))
        return table.assign(flow=flows.ravel())

    def _square(self, flows: Array, index: pd.Index) -> pd.DataFrame:
        zones, (origins, destinations) = self.routing.zones, self.routing.pairs.codes
        cells = np.zeros((len(flows), len(zones), len(zones)))
        cells[:, origins, destinations] = flows
        columns = zones.rename("destination")
        return pd.DataFrame(cells.reshape(-1, len(zones)), index, columns, copy=False)


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(TimedFlows):
    """The flows and link loads expected at the times after a series.

    Attributes
    ----------
    loads
        The readings to expect, with a row per time and a column per measurement.
    period
        The number of steps after which the loads were found to repeat, or None.
    """

    loads: pd.DataFrame
    period: int | None

    def summary(self) -> Summary:
        facts = {"Times": len(self.times), "Period in steps": self.period or "none found"}
        totals = pd.DataFrame({"total flow": self._x.sum(axis=1)}, self.times)
        return Summary("Forecast of flows", facts, {"The first times": totals.head(12)})

    def __repr__(self) -> str:
        return f"<Forecast: {len(self.times):,} times by {len(self.routing.pairs):,} pairs>"
