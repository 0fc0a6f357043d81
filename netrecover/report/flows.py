"""The report on origin-destination flows at one time."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from netrecover.od.findings import HEADLINES
from netrecover.od.result import FlowEstimate
from netrecover.od.summary import CHANGED_ROADS
from netrecover.report import charts, matrices, uncertainty
from netrecover.report.flow_data import STATUS, FlowData
from netrecover.report.pair_tables import trip_ends
from netrecover.report.tables import DataTable, largest
from netrecover.report.view import Section, View, map_section
from netrecover.verdict import Finding, Grade, count, percent


class FlowView(View):
    result: FlowEstimate
    parts: ClassVar[tuple[str, ...]] = (
        *("map", "fit", "suspects", "links", "matrix"),
        *("lengths", "uncertainty", "validation"),
    )
    verdicts = HEADLINES

    @cached_property
    def data(self) -> FlowData:
        return FlowData(self.result)

    def summary_tables(self) -> list[DataTable]:
        """The sections hold the others whole."""
        kept = ("Trips by class", CHANGED_ROADS)
        return [table for table in super().summary_tables() if table.caption in kept]

    def findings(self) -> Iterable[Finding]:
        yield from self.result.findings
        if (intervals := self.data.intervals) is None:
            return
        if (reach := uncertainty.reach(intervals.iloc[largest(intervals["estimate"])])) > 0.01:
            yield Finding(
                Grade.NOTE,
                "Single flows are less sure than the traffic on links: the largest are known to "
                f"about ±{percent(reach)} (90% intervals).",
            )

    def map(self) -> Section:
        return map_section(
            self.data.map(), f"Wider links carry more flow. {self.data.yardstick.meaning}"
        )

    def fit(self) -> Section:
        counts, table = self.data.counts, self.data.counts_table()
        # A total of all trips would dwarf the rest.
        counts = counts[counts["kind"] != "total"].dropna(subset="count")
        flagged = {STATUS[name]: counts["status"] == name for name in ("suspect", "unused")}
        used = self.data.used
        pictures = (
            ("The estimate's fit", counts, "flow", "Estimated flow", flagged),
            ("The prior's fit", counts, "prior", "Prior flow", flagged),
            ("Held-out fit of the counts used", used, "held_out", "Held-out prediction", None),
        )
        drawn = [
            charts.scatter(title, rows["count"], rows[column], ("Count", axis), marks)
            for title, rows, column, axis, marks in pictures
            if rows[column].notna().any()
        ]
        text = "A point on the dashed line is a count that the flows reproduce."
        if used["held_out"].notna().any():
            text += " The held-out fit is the sterner test: it predicts each count from the others."
        if self.data.yardstick.by_geh and self.result.period_hours != 1:
            text += f" Flows are for {self.data.yardstick.period}, and GEH is of flows per hour."
        return Section("Fit to the counts", text, drawn, [self.data.fit_table(), table])

    def suspects(self) -> Section:
        table = self.data.checks_table()
        text = "No count looks broken or conflicts with others, and a route passes each of them."
        if number := len(table.frame):
            text = f"Check {count(number, 'count')} at the source, or the network there."
        return Section("Counts to check", text, tables=[table])

    def links(self) -> Section:
        table, drawn = self.data.links_table(), []
        text = "The flow on every link, from the estimate and from the prior."
        if self.data.costs:
            text += (
                " The learned cost is the cost that best explains the counts. Where it is far from "
                "the given one, check the link's speed, length and junction delay."
            )
            frame, axes = table.frame, ("Given cost", "Learned cost")
            drawn.append(charts.scatter("Link costs", frame[axes[0]], frame[axes[1]], axes))
        return Section("Link flows and costs" if drawn else "Link flows", text, drawn, [table])

    def matrix(self) -> Section:
        od, text = self.result, matrices.MEANING
        if not od.prior_given:
            text += " No prior was given, so the one shown is the pattern that was assumed."
        tables = [self.data.pairs_table(), self.data.zones_table()]
        return Section("The matrix", text, matrices.matrix_charts(od.x, od.prior), tables)

    def lengths(self) -> Section | None:
        bands, measure = self.result.trip_lengths, self.result.length_measure
        if not bands["flow"].any():
            return None
        edges = np.append(bands["from"], bands["to"].iloc[-1])
        axis = f"Trip length (route {measure})" if measure else "Trip length, as given"
        trips = {"Estimate": bands["flow"], "Prior": bands["prior"]}
        shares = {name: 100 * values / (values.sum() or 1.0) for name, values in trips.items()}
        return Section(
            "Trip length distribution",
            "Fitting to counts should not turn long trips into short ones, or the reverse.",
            [
                charts.columns("Trips by length", edges, trips, (axis, "Trips")),
                charts.columns("Shares by length", edges, shares, (axis, "Share of trips, %")),
            ],
        )

    def uncertainty(self) -> Section:
        return uncertainty_section(self.data)

    def validation(self) -> Section | None:
        checks = self.result.validation
        if not self.data.yardstick.by_geh:
            checks = checks.loc[[name for name in checks.index if not _for_hourly_traffic(name)]]
        if checks.empty:
            return None
        columns = {"prior": "Prior", "on_given_costs": "On the given costs", "value": "Estimate"}
        if not self.data.costs:
            del columns["on_given_costs"]
        table = (
            checks.reindex(columns=list(columns)).dropna(axis=1, how="all").rename(columns=columns)
        )
        table = table.round(3).rename_axis("Check").assign(Guideline=checks["guideline"])
        table["Result"] = [
            "" if pd.isna(met) else "met" if met else "NOT MET" for met in checks["met"]
        ]
        text = (
            "The checks of the UK's TAG unit M3.1: the fit of the re-assigned matrix, and how far "
            "it moved from the prior. The guidelines are meant for hourly road traffic."
        )
        return Section("Validation", text, tables=[DataTable("Checks", table)])


def uncertainty_section(data: FlowData) -> Section:
    """The intervals of the largest flows and of the largest origins."""
    if data.intervals is None:
        return Section("Uncertainty", data.too_costly)
    pictures = (
        ("The largest flows", "pairs", data.intervals, data.od.prior.to_numpy()),
        ("The largest origins", "zones", data.zone_intervals[0], trip_ends(data.od.prior, 0)),
    )
    drawn = []
    for title, key, intervals, prior in pictures:
        top = largest(intervals["estimate"])
        chart = uncertainty.interval_chart(title, intervals.iloc[top], prior[top], "Flow")
        drawn.append(charts.leading_to(key, chart))
    return Section("Uncertainty", uncertainty.MEANING, drawn)


def _for_hourly_traffic(check: str) -> bool:
    return "GEH" in check or "flow band" in check
