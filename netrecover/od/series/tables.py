"""Flows over time as labelled tables, for estimates and forecasts alike."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from netrecover.arrays import Array
from netrecover.limits import check_size
from netrecover.od.series.loads import even_runs
from netrecover.routing.routing import Routing
from netrecover.summary import Result, Summary, table_property

_PIECE_ROWS = 500_000


@dataclass(frozen=True, eq=False, repr=False)
class TimedFlows(Result):
    """A flow for every time and pair. Each table is built when it is first used.

    Attributes
    ----------
    times
        In order.
    routing
        The pairs and the links, with the routes of the busiest time.
    """

    times: pd.Index
    routing: Routing

    @table_property
    def table(self) -> pd.DataFrame:
        """The flows, with a row per time and a column per (origin, destination)."""
        return pd.DataFrame(self._all_flows(), self.times, self.routing.pairs, copy=False)

    @table_property
    def flows(self) -> pd.DataFrame:
        """The flows as `time, origin, destination, flow`."""
        return self._long(self.routing.pairs.to_frame(index=False), slice(None), self._all_flows())

    @table_property
    def shares(self) -> pd.DataFrame:
        """Each pair's share of its time's total, as `time, origin, destination, share`."""
        totals = self.totals.to_numpy()[:, None]
        shares = self._all_flows() / np.where(totals > 0, totals, np.inf)
        return self.flows.drop(columns="flow").assign(share=shares.ravel())

    @table_property
    def matrix(self) -> pd.DataFrame:
        """A row per (time, origin) and a column per destination. `.loc[time]` is square."""
        origins = self.routing.zones.rename("origin")
        check_size("dense cells", len(self.times) * len(origins) ** 2, "The matrix of all times")
        return self._square(self._all_flows(), pd.MultiIndex.from_product([self.times, origins]))

    @property
    def totals(self) -> pd.Series:
        """The sum of the flows at each time."""
        return pd.Series(self._sums[0], self.times, name="flow", copy=True)

    @property
    def means(self) -> pd.Series:
        """Each pair's mean flow."""
        return pd.Series(self._sums[1], self.routing.pairs, name="flow", copy=True)

    @table_property
    def mean_matrix(self) -> pd.DataFrame:
        """The mean flows, origins by destinations."""
        return self._square(self._sums[1][None], self.routing.zones.rename("origin"))

    @table_property
    def link_flows(self) -> pd.DataFrame:
        """The flows on the links, with a row per time and a column per link."""
        flows = np.vstack([self._link_flows(run) for run in self._runs(len(self.routing.pairs))])
        return pd.DataFrame(flows, self.times, self.routing.links, copy=False)

    @table_property
    def links(self) -> pd.DataFrame:
        """The flow on every link at every time."""
        return pd.concat(self.links_in_pieces(), ignore_index=True)

    def of_pairs(self, positions: ArrayLike) -> pd.DataFrame:
        """The columns of `table` at these positions, for a series too long to hold whole."""
        chosen = np.asarray(positions, dtype=np.intp)
        flows = [self._flows(run)[:, chosen] for run in self._runs(len(self.routing.pairs))]
        return pd.DataFrame(np.vstack(flows), self.times, self.routing.pairs[chosen])

    def flows_in_pieces(self) -> Iterator[pd.DataFrame]:
        """The rows of `flows`, a few times at once, for a series too long to list whole."""
        pairs = self.routing.pairs.to_frame(index=False)
        return (self._long(pairs, run, self._flows(run)) for run in self._runs(len(pairs)))

    def links_in_pieces(self) -> Iterator[pd.DataFrame]:
        """The rows of `links`, a few times at once."""
        return map(
            self._link_rows, self._runs(max(len(self.routing.links), len(self.routing.pairs) // 8))
        )

    @abstractmethod
    def _flows(self, run: slice) -> Array:
        """A row of flows for each of some times."""

    @property
    @abstractmethod
    def _sums(self) -> tuple[Array, Array]:
        """`totals` and `means`."""

    def _link_flows(self, run: slice) -> Array:
        return np.array([self.routing.link_flows(x) for x in self._flows(run)])

    def _check_whole(self) -> None:
        cells = len(self.times) * len(self.routing.pairs)
        what = "The table of times by pairs, which flows_in_pieces() gives in parts,"
        check_size("dense cells", cells, what, bytes_each=8)

    def _all_flows(self) -> Array:
        self._check_whole()
        return self._flows(slice(None))

    def _runs(self, rows_per_time: int) -> list[slice]:
        count = len(self.times)
        return even_runs(count, min(count, 1 + count * rows_per_time // _PIECE_ROWS))

    def _link_rows(self, run: slice) -> pd.DataFrame:
        return self._long(self.routing.link_table, run, self._link_flows(run))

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
    period
        The number of steps after which the loads were found to repeat, or None.
    """

    period: int | None
    _x: Array
    _loads: pd.DataFrame

    @table_property
    def loads(self) -> pd.DataFrame:
        """The readings to expect, with a row per time and a column per measurement."""
        return self._loads

    def summary(self) -> Summary:
        facts = {"Times": len(self.times), "Period in steps": self.period or "none found"}
        totals = self.totals.to_frame("total flow")
        return Summary("Forecast of flows", facts, {"The first times": totals.head(12)})

    def __repr__(self) -> str:
        return f"<Forecast: {len(self.times):,} times by {len(self.routing.pairs):,} pairs>"

    def _flows(self, run: slice) -> Array:
        return self._x[run].copy()

    @property
    def _sums(self) -> tuple[Array, Array]:
        return self._x.sum(axis=1), self._x.mean(axis=0)
