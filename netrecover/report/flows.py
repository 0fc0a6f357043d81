"""The report on origin-destination flows at one time."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from netrecover.report import charts, matrices, uncertainty
from netrecover.report.flow_findings import flow_findings
from netrecover.report.maps import map_section
from netrecover.report.view import Finding, Grade, Section, View, count, largest
from netrecover.report.yardsticks import Yardstick

if TYPE_CHECKING:
    from netrecover.od.result import FlowEstimate

_MOST_FLAGGED = 200
_STATUS = {"suspect": "left out as broken", "unused": "no route passes"}


class FlowView(View):
    result: FlowEstimate
    parts = ("map", "fit", "suspects", "matrix", "lengths", "uncertainty", "validation")
    verdicts: ClassVar = {
        Grade.GOOD: "The flows agree with the counts.",
        Grade.DOUBTFUL: "Use these flows with care.",
        Grade.POOR: "Do not rely on these flows as they stand.",
    }

    @property
    def summary_tables(self) -> Mapping[str, pd.DataFrame]:
        return {name: table for name, table in self.summary.tables.items() if "prior" in table}

    @cached_property
    def counts(self) -> pd.DataFrame:
        """The measurements that have a value. A total would dwarf the rest."""
        counts = self.result.counts
        return counts[counts["kind"] != "total"].dropna(subset="count")

    @cached_property
    def yardstick(self) -> Yardstick:
        od = self.result
        return Yardstick.of(
            od.routing, self.counts["count"].to_numpy(), od.setup.study.period_hours
        )

    def findings(self) -> Iterable[Finding]:
        return flow_findings(self.result, self.yardstick)

    def map(self) -> Section:
        od, links = self.result, self.result.links
        misses = self.yardstick(links["flow"].to_numpy(), links["count"].to_numpy())
        suspect = (od.counts["status"] == "suspect").to_numpy(dtype=float)
        layers = self.yardstick.layers(misses, od.setup.evidence.link_counts(suspect) > 0)
        values = {"Flow": links["flow"], "Count": links["count"], self.yardstick.name: misses}
        text = f"Wider links carry more flow. {self.yardstick.meaning}"
        return map_section(text, od.routing.network, links, values, od.routing.zones, layers)

    def fit(self) -> Section | None:
        counts = self.counts
        if counts.empty:
            return None
        flagged = {name.capitalize(): counts["status"] == name for name in _STATUS}
        text = "A point on the dashed line is a count that the flows reproduce."
        axes = ("Count", "Fitted flow")
        drawn = [
            charts.against(
                "Counts against fitted flows", counts["count"], counts["flow"], axes, flagged
            )
        ]
        if counts["held_out"].notna().any():
            text += " The second chart is the sterner test: each count is predicted without its own help."
            title, axes = (
                "Counts against held-out predictions",
                ("Count", "Predicted from the others"),
            )
            drawn.append(charts.against(title, counts["count"], counts["held_out"], axes, flagged))
        return Section("Fit to the counts", text, drawn)

    def suspects(self) -> Section | None:
        counts = self.counts
        if counts.empty:
            return None
        misses = self.yardstick(counts["flow"].to_numpy(), counts["count"].to_numpy())
        table = pd.DataFrame(
            {"Count": counts["count"], "Flow": counts["flow"], self.yardstick.name: misses.round(1)}
        ).rename_axis("Place")
        odd = counts["status"].isin(list(_STATUS)).to_numpy()
        flagged = table.assign(Finding=counts["status"].map(_STATUS))[odd]
        missed = ~odd & (misses >= 0.05)
        tables = {
            "Counts to check at their source": flagged.iloc[largest(misses[odd], _MOST_FLAGGED)],
            "The largest misses among the counts used": table[missed].iloc[
                largest(misses[missed], 8)
            ],
        }
        text = "No count looks broken, and a route passes each of them."
        if odd.any():
            text = f"{count(len(flagged), 'count')} did not shape the estimate."
            text += f" The worst {_MOST_FLAGGED} are listed." * (len(flagged) > _MOST_FLAGGED)
        return Section("Suspect counts", text, tables=tables)

    def matrix(self) -> Section:
        flows, prior = self.result.x, self.result.prior
        text = "Darker cells hold more trips. In the change, blue is a rise and orange a fall."
        if self.result.setup.study.prior is None:
            text += " No prior was given, so the one shown is the pattern that was assumed."
        tables = {"The largest changes": matrices.largest_changes(flows, prior)}
        return Section("The matrix", text, matrices.change_charts(flows, prior), tables)

    def lengths(self) -> Section | None:
        bands, study = self.result.trip_lengths, self.result.setup.study
        if not bands["flow"].any():
            return None
        edges = np.append(bands["from"], bands["to"].iloc[-1])
        axis = "Trip length, as given"
        if isinstance(study.skim, str | None):
            measure = study.skim or ("links" if study.routing.network is None else "cost")
            axis = f"Trip length (route {measure})"
        trips = {"Estimate": bands["flow"], "Prior": bands["prior"]}
        shares = {name: 100 * values / (values.sum() or 1.0) for name, values in trips.items()}
        return Section(
            "Trip lengths",
            "Fitting to counts should not turn long trips into short ones, or the reverse.",
            [
                charts.columns("Trips by length", edges, trips, (axis, "Trips")),
                charts.columns("Shares by length", edges, shares, (axis, "Share of trips, %")),
            ],
        )

    def uncertainty(self) -> Section:
        od, flows, prior = self.result, self.result.x, self.result.prior
        if reason := uncertainty.too_dear(len(od.counts), len(flows)):
            return Section("Uncertainty", reason)
        top = largest(flows)
        pairs = od.intervals(pairs=flows.index[top])
        origins = od.intervals(sums="origins")
        busiest = largest(origins["estimate"])
        before = np.bincount(prior.index.codes[0], prior, len(origins))[busiest]
        drawn = [
            uncertainty.interval_chart("The largest flows", pairs, prior.iloc[top], "Trips"),
            uncertainty.interval_chart(
                "The largest origins", origins.iloc[busiest], before, "Trips"
            ),
        ]
        return Section("Uncertainty", uncertainty.MEANING, drawn)

    def validation(self) -> Section | None:
        checks = self.result.validation
        if checks.empty:
            return None
        verdicts = ["" if pd.isna(met) else "met" if met else "NOT MET" for met in checks["met"]]
        table = checks.drop(columns="met").round(3).assign(result=verdicts)
        text = (
            "The checks of the UK's TAG unit M3.1: the fit of the re-assigned matrix, and how far "
            "it moved from the prior. The guidelines are meant for hourly road traffic."
        )
        return Section("Validation", text, tables={"Checks": table})
