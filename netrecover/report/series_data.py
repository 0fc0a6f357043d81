"""The tables and the map of flows over time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Positions
from netrecover.od.series.result import FlowSeries
from netrecover.od.series.tables import TimedFlows
from netrecover.report import uncertainty
from netrecover.report.canvas import names
from netrecover.report.count_theme import count_styles, count_theme
from netrecover.report.flow_data import FlowData
from netrecover.report.maps import NetworkMap, Theme, plain_theme
from netrecover.report.pair_tables import pairs_table, zones_table
from netrecover.report.roads import Roads
from netrecover.report.tables import DataTable, History, Places, largest

MAX_CELLS_OVER_TIME = 300_000
"""For each of: the map's frames, and the lines of the pairs, of the links and of the counts."""
_MIN_LINES = 25


class TimedData:
    def __init__(self, result: TimedFlows) -> None:
        self.result, self.routing, self.times = result, result.routing, result.times
        self.totals, self.means = result.totals, result.means
        self.roads = Roads(result.routing, result.routing.zones)
        self.link_flows = result.link_flows.to_numpy()

    @property
    def notable_times(self) -> Positions:
        """Those that the map always has. It opens at the first."""
        return np.array([self.totals.argmax()])

    @cached_property
    def frames(self) -> Positions:
        """The times on the map: all, or evenly spaced ones and the notable."""
        step = -(-self.link_flows.size // MAX_CELLS_OVER_TIME)
        return np.union1d(np.arange(0, len(self.times), max(step, 1)), self.notable_times)

    @property
    def frames_remark(self) -> str:
        shown, every = self.frames.size, len(self.times)
        return f" The map has {shown:,} of the {every:,} times; --links writes all." * (
            shown < every
        )

    def frames_at(self, times: Sequence[object]) -> Positions:
        """The map's last frame at or before each of these times."""
        return np.searchsorted(self.frames, self.times.get_indexer(times), "right") - 1

    def with_history(self, weights: Array, lines: int = 1) -> Positions:
        """The rows that get a line over time: as many of the weightiest as the limit allows."""
        return np.sort(
            largest(weights, max(MAX_CELLS_OVER_TIME // (lines * len(self.times)), _MIN_LINES))
        )

    def times_table(self, **columns: Array) -> DataTable:
        frame = pd.DataFrame({"Total flow": self.totals} | columns).rename_axis("Time")
        places = Places(frames=self.frames_at(self.times) if self.roads.layout else None)
        return DataTable("Times", frame, amounts=["Total flow"], places=places)

    def links_table(self) -> DataTable:
        flows = self.link_flows
        columns = {
            "Mean flow": flows.mean(axis=0),
            "Least": flows.min(axis=0),
            "Greatest": flows.max(axis=0),
        }
        rows, peaks = (
            self.with_history(columns["Mean flow"]),
            names(self.times[flows.argmax(axis=0)]),
        )
        history = History(rows, {"Flow": flows[:, rows].T})
        return self.roads.table(
            columns, {"Greatest at": peaks}, "series.links, or --links", history
        )

    def pair_columns(self) -> dict[str, Array]:
        return {"Mean estimate": self.means.to_numpy()}

    def pair_weights(self) -> Array:
        return self.means.to_numpy()

    @cached_property
    def pair_history(self) -> History:
        """One pass for all lines, since a long series works out its flows anew in each."""
        rows = self.with_history(self.pair_weights())
        return History(rows, {"Estimate": self.result.of_pairs(rows).to_numpy().T})

    def of_pairs(self, pairs: Positions) -> pd.DataFrame:
        """The flows of some of the largest or the anomalous pairs, by time."""
        flows = self.pair_history.lines["Estimate"][np.searchsorted(self.pair_history.rows, pairs)]
        return pd.DataFrame(flows.T, self.times, self.means.index[pairs])

    def pairs_table(self) -> DataTable:
        source = "series.flows, or --output"
        return pairs_table(self.means.index, self.pair_columns(), source, self.pair_history)

    def zones_table(self) -> DataTable:
        return replace(zones_table(self.means), caption="Zones, mean of all times")

    def theme(self) -> Theme:
        return plain_theme("Flow", self.link_flows[self.frames])

    def map(self) -> NetworkMap:
        frames = self.frames
        return replace(
            self.roads.map([self.theme()]),
            frame_name="Time",
            frames=names(self.times[frames]),
            start=int(np.searchsorted(frames, self.notable_times[0])),
            totals=(),
            times=self.times,
        )


class SeriesData(TimedData):
    result: FlowSeries

    def __init__(self, result: FlowSeries) -> None:
        super().__init__(result)
        self.labels, self.counts = result.counts.columns, result.counts.to_numpy()
        self.fitted, self.left_out = result.fitted.to_numpy(), result.left_out.to_numpy()
        self.used = ~np.isnan(self.counts) & ~self.left_out
        self.anomalies, self.suspects = result.anomalies(), result.suspects
        self.peak = FlowData(result.at(self.totals.idxmax()))

    @property
    def notable_times(self) -> Positions:
        found = (self.anomalies["time"], self.suspects["first"].head(20))
        return np.concatenate([super().notable_times, *map(self.times.get_indexer, found)])

    @cached_property
    def anomalous_pairs(self) -> Positions:
        pairs = self.anomalies[list(self.means.index.names)]
        return self.means.index.get_indexer(pd.MultiIndex.from_frame(pairs))

    def errors(self, axis: int) -> Array:
        """The weighted absolute error of the readings used, by measurement (0) or by time (1)."""
        fitted, counts = (np.where(self.used, part, 0.0) for part in (self.fitted, self.counts))
        sizes = counts.sum(axis=axis)
        sizes = np.where(sizes > 0, sizes, fitted.sum(axis=axis))
        return abs(fitted - counts).sum(axis=axis) / np.where(sizes > 0, sizes, np.nan)

    def times_table(self, **columns: Array) -> DataTable:
        columns = {"Error, %": 100 * self.errors(axis=1), "Readings used": self.used.sum(axis=1)}
        return super().times_table(**columns)

    def counts_table(self) -> DataTable:
        read = ~np.isnan(self.counts)
        columns = {
            "Mean count": pd.DataFrame(self.counts).mean().to_numpy(),
            "Mean estimated flow": pd.DataFrame(self.fitted).where(read).mean().to_numpy(),
            "Error of readings used, %": (100 * self.errors(axis=0)).round(2),
            "Readings used": self.used.sum(axis=0),
            "Left out as broken": self.left_out.sum(axis=0),
            "Missing": (~read).sum(axis=0),
        }
        broken = self.left_out.any(axis=0)
        rows = self.with_history(np.where(broken, np.inf, columns["Mean count"]), lines=2)
        lines = {"Estimated flow": self.fitted[:, rows].T, "Count": self.counts[:, rows].T}
        trips = self.peak.od.count_shares.multiply(self.means.to_numpy()).tocsr()
        places = Places(links=self.result.count_links, trips=trips, history=History(rows, lines))
        frame = pd.DataFrame(columns, self.labels).rename_axis("Place")
        order = "Left out as broken" if broken.any() else "Mean count"
        return DataTable("Counts", frame, "counts", list(columns)[:2], order, places=places)

    def checks_table(self) -> DataTable:
        frame = self.suspects.set_index("measurement")
        rows = self.labels.get_indexer(frame.index)
        places = Places(table="counts", rows=rows, frames=self.frames_at(frame["first"]))
        frame = frame[["reason", "first", "last", "readings"]].rename(columns=str.capitalize)
        frame = frame.rename_axis("Place")
        return DataTable("Counts to check", frame, source="series.suspects", places=places)

    def anomalies_table(self) -> DataTable:
        frames = self.frames_at(self.anomalies["time"])
        frame = self.anomalies.rename(columns=str.capitalize).round({"Score": 1})
        frame = frame.set_index(["Origin", "Destination"])
        places = Places(table="pairs", rows=self.anomalous_pairs, frames=frames)
        return DataTable("Anomalies", frame, amounts=["Flow", "Usual", "Change"], places=places)

    def pair_columns(self) -> dict[str, Array]:
        columns = super().pair_columns() | {"Mean prior": self.result.prior_means.to_numpy()}
        columns["At the busiest time"] = self.peak.od.x.to_numpy()
        if self.peak.intervals is not None:
            columns |= uncertainty.interval_columns(self.peak.intervals, "At the busiest time, ")
        return columns

    def pair_weights(self) -> Array:
        weights = super().pair_weights().copy()
        weights[self.anomalous_pairs] = np.inf
        return weights

    def theme(self) -> Theme:
        peak, frames = self.peak, self.frames
        unused = (peak.counts["status"] == "unused").to_numpy()
        styles = count_styles(
            peak.yardstick, self.fitted[frames], self.counts[frames], unused, self.left_out[frames]
        )
        kinds, by_geh = peak.counts["kind"].to_numpy(), peak.yardstick.by_geh
        links, flows = self.result.count_links, self.link_flows[frames]
        return count_theme(
            "The estimate's fit", by_geh, styles, kinds, links, self.roads.layout, flows
        )
