"""The tables and the map of an estimate of flows."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array
from netrecover.labels import show
from netrecover.od.result import FlowEstimate
from netrecover.od.validation import rmse
from netrecover.report import uncertainty
from netrecover.report.count_theme import count_styles, count_theme
from netrecover.report.maps import NetworkMap, change_theme
from netrecover.report.pair_tables import pairs_table, trip_ends, zones_table
from netrecover.report.roads import Roads
from netrecover.report.tables import DataTable, Places

STATUS = {
    "ok": "Used",
    "suspect": "Left out as broken",
    "unused": "Not used",
    "conflict": "Used, in conflict",
}
_AMOUNTS = ("Count", "Estimated flow", "Prior flow", "Held-out prediction", "Count's std. dev.")


class FlowData:
    """What the sections of a report on flows share."""

    def __init__(self, od: FlowEstimate) -> None:
        self.od, self.counts, self.yardstick = od, od.counts, od.yardstick
        self.roads = Roads(od.routing, od.routing.zones)
        self.count_places = self.roads.place_counts(od.count_links)
        self.too_costly = uncertainty.too_costly(len(self.counts), len(od.x))

    @cached_property
    def used(self) -> pd.DataFrame:
        """The counts that shaped the estimate. A total of all trips is no count."""
        counts = self.counts[self.counts["kind"] != "total"].dropna(subset="count")
        return counts[counts["status"].isin(["ok", "conflict"])]

    @cached_property
    def intervals(self) -> pd.DataFrame | None:
        """Of every pair."""
        return None if self.too_costly else self.od.intervals()

    @cached_property
    def zone_intervals(self) -> list[pd.DataFrame]:
        """Of the origin totals and of the destination totals."""
        return [self.od.intervals(sums=side) for side in ("origins", "destinations")]

    @cached_property
    def costs(self) -> dict[str, Array]:
        """Each link's cost as given and as learned, if any differ. That of its cheapest class."""
        links = self.od.links
        given, learned = (self.roads.by_class(links[name]) for name in ("cost", "learned_cost"))
        if np.allclose(given, learned, rtol=1e-3, atol=0, equal_nan=True):
            return {}
        return {"Given cost": given.min(axis=0), "Learned cost": learned.min(axis=0)}

    def errors(self, column: str) -> Array:
        """How far a column of flows is from each count, by the yardstick."""
        return self.yardstick(self.counts[column].to_numpy(), self.counts["count"].to_numpy())

    @cached_property
    def count_frame(self) -> pd.DataFrame:
        counts, name = self.counts, self.yardstick.name
        columns = {
            "Class": counts["class"].map(show) if "class" in counts else None,
            "Count": counts["count"],
            "Estimated flow": counts["flow"],
            name: self.errors("flow"),
            "Prior flow": counts["prior"],
            f"Prior {name}".replace("Error", "error"): self.errors("prior"),
            "Held-out prediction": counts["held_out"],
            "Count's std. dev.": counts["sd"],
            "Distance to its link": counts.round(1).get("snap_distance"),
            "Kind": counts["kind"],
            "Status": counts["status"].map(STATUS),
            "Reason": counts["reason"].where(counts["reason"] != ""),
        }
        frame = pd.DataFrame(columns).rename_axis("Place")
        return frame.loc[:, frame.notna().any() | frame.columns.isin(["Count", name])]

    def counts_table(self) -> DataTable:
        trips = sp.csr_array(self.od.count_shares.multiply(self.od.x.to_numpy()))
        frame, places = self.count_frame, replace(self.count_places, trips=trips)
        order = self.yardstick.name
        return DataTable("Counts", frame, "counts", _AMOUNTS, order, "od.counts", places=places)

    def checks_table(self) -> DataTable:
        """The counts that the summary lists."""
        rows = np.flatnonzero(self.counts["status"] != "ok")
        wanted = ["Class", "Count", "Estimated flow", "Status", "Reason"]
        frame, places = (
            self.count_frame.iloc[rows].filter(wanted),
            Places(table="counts", rows=rows),
        )
        return DataTable("Counts to check", frame, amounts=_AMOUNTS, places=places)

    def fit_table(self) -> DataTable:
        """The usual measures of fit, for the prior, the estimate and the held-out predictions."""
        groups, rows = {"": self.used}, {}
        matched = "With GEH under 5, %" if self.yardstick.by_geh else "Within 5%, %"
        if "class" in self.used and self.used["class"].nunique() > 1:
            groups |= {
                f", {show(name)}": own for name, own in self.used.groupby("class", sort=False)
            }
        for group, used in groups.items():
            for name, column in (
                ("Prior", "prior"),
                ("Estimate", "flow"),
                ("Held out", "held_out"),
            ):
                flows, counts = used[[column, "count"]].dropna().to_numpy().T
                if counts.any():
                    rows[name + group] = {
                        "Counts": counts.size,
                        matched: 100 * self.yardstick.met(flows, counts).mean(),
                        "RMSE, %": rmse(flows, counts),
                        "Total flow / total count": round(flows.sum() / counts.sum(), 3),
                    }
        frame = pd.DataFrame.from_dict(rows, orient="index").rename_axis("Flows")
        return DataTable("Fit to the counts used", frame)

    def links_table(self) -> DataTable:
        links, roads, costs = self.od.links, self.roads, self.costs
        flows = roads.columns("Estimated flow", links["flow"])
        flows["Prior flow"] = roads.by_frame(links["prior"])[0]
        if not roads.classes and links["count"].notna().any():
            flows["Count"] = links["count"]
        if costs:
            given, learned = map(pd.Series, costs.values())
            costs = costs | {"Change in cost, %": 100 * (learned / given - 1)}
        return roads.table(flows, costs, "od.links, or --links")

    def pairs_table(self) -> DataTable:
        x, prior = self.od.x, self.od.prior.to_numpy()
        flows = {"Estimate": x, "Prior": prior, "Change": x - prior}
        if self.intervals is not None:
            flows |= uncertainty.interval_columns(self.intervals)
        return pairs_table(x.index, flows, "od.flows, or --output")

    def zones_table(self) -> DataTable:
        beside = [{"prior": trip_ends(self.od.prior, level)} for level in (0, 1)]
        if self.intervals is not None:
            for columns, intervals in zip(beside, self.zone_intervals, strict=True):
                columns |= uncertainty.interval_columns(intervals)
        return zones_table(self.od.x, *beside)

    def map(self) -> NetworkMap:
        roads, counts, links, places = self.roads, self.counts, self.od.links, self.count_places
        kinds, status, values = (counts[name].to_numpy() for name in ("kind", "status", "count"))
        frames = np.arange(len(roads.frames))[:, None]
        shown = (frames == 0) | (frames == places.frames)
        flows, prior = roads.by_frame(links["flow"]), roads.by_frame(links["prior"])
        themes, yardstick, odd = [], self.yardstick, (status == "unused", status == "suspect")
        for name, column, sizes in (("estimate", "flow", flows), ("prior", "prior", prior)):
            styles = shown * count_styles(yardstick, counts[column].to_numpy(), values, *odd)
            where = kinds, places.links, roads.layout
            themes.append(count_theme(f"The {name}'s fit", yardstick.by_geh, styles, *where, sizes))
        themes.append(change_theme("Flow against the prior's", flows, prior, flows))
        if self.costs:
            given, learned = self.costs.values()
            themes.append(change_theme("Learned cost against the given", learned, given, flows))
        return roads.map(themes)
