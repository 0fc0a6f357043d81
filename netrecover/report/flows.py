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
from netrecover.report.view import Finding, Grade, Section, View, count, in_step, largest, percent
from netrecover.report.yardsticks import Yardstick

if TYPE_CHECKING:
    from netrecover.od.result import FlowEstimate

_MAX_FLAGGED = 200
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
        return {n: in_step(t) for n, t in self.summary.tables.items() if [*t] == ["prior", "flow"]}

    @cached_property
    def counts(self) -> pd.DataFrame:
        """The measurements that have a value. A total would dwarf the rest."""
        counts = self.result.counts
        return counts[counts["kind"] != "total"].dropna(subset="count")

    @cached_property
    def yardstick(self) -> Yardstick:
        hours = self.result.period_hours
        return Yardstick.of(self.result.routing, self.counts["count"].to_numpy(), hours)

    @cached_property
    def too_dear(self) -> str:
        return uncertainty.too_dear(len(self.result.counts), len(self.result.routing.pairs))

    @cached_property
    def intervals(self) -> pd.DataFrame:
        """Of the largest flows."""
        flows = self.result.x
        return self.result.intervals(pairs=flows.index[largest(flows)])

    def findings(self) -> Iterable[Finding]:
        yield from flow_findings(self.result, self.yardstick)
        if not self.too_dear and (reach := uncertainty.reach(self.intervals)) > 0.01:
            yield Finding(
                Grade.NOTE,
                "Single flows are less sure than the traffic on links: the largest are known to "
                f"about ±{percent(reach)} (90% intervals).",
            )

    def map(self) -> Section:
        od, links = self.result, self.result.links
        misses = self.yardstick(links["flow"].to_numpy(), links["count"].to_numpy())
        suspect = (od.counts["status"] == "suspect").to_numpy(dtype=float)
        layers = self.yardstick.layers(
            misses, (suspect * (od.count_links.sum(axis=1) == 1)) @ od.count_links > 0
        )
        values = {"Flow": links["flow"], "Count": links["count"], self.yardstick.name: misses}
        text = f"Wider links carry more flow. {self.yardstick.meaning}"
        return map_section(text, od.routing.network, links, values, od.routing.zones, layers)

    def fit(self) -> Section | None:
        counts = self.counts
        if counts.empty:
            return None
        flagged = {name.capitalize(): counts["status"] == name for name in _STATUS}
        text = "A point on the dashed line is a count that the flows reproduce."
        title, axes = "Counts against fitted flows", ("Count", "Fitted flow")
        drawn = [charts.against(title, counts["count"], counts["flow"], axes, flagged)]
        if len(tried := counts[counts["status"] != "suspect"].dropna(subset="held_out")):
            text += " The second chart is the sterner test: it predicts each count from the rest."
            title, axes = "Counts in use against held-out predictions", ("Count", "Predicted flow")
            drawn.append(charts.against(title, tried["count"], tried["held_out"], axes))
        return Section("Fit to the counts", text, drawn)

    def suspects(self) -> Section | None:
        counts = self.counts
        if counts.empty:
            return None
        misses = self.yardstick(counts["flow"], counts["count"])
        odd = counts["status"].isin(list(_STATUS))
        flagged = self._worst(misses[odd], _MAX_FLAGGED)
        tables = {
            "Counts to check at their source": flagged.assign(
                Finding=counts["status"].map(_STATUS).reindex(flagged.index)
            ),
            "The largest misses among the counts used": self._worst(misses[~odd & (misses > 1)], 8),
        }
        text = "No count was found to be broken, and a route passes each of them."
        if odd.any():
            text = f"{count(odd.sum(), 'count')} did not shape the estimate."
        if odd.sum() > _MAX_FLAGGED:
            text += f" The worst {_MAX_FLAGGED} are listed."
        return Section("Suspect counts", text, tables=tables)

    def _worst(self, misses: pd.Series, most: int) -> pd.DataFrame:
        worst = misses.iloc[largest(misses, most)]
        table = in_step(self.counts[["count", "flow"]].reindex(worst.index))
        table.columns = pd.Index(["Count", "Flow"])
        table[self.yardstick.name] = [f"{miss:,.1f}" for miss in worst]
        return table.rename_axis("Place")

    def matrix(self) -> Section:
        od = self.result
        remark = "No prior was given, so the one shown is the pattern that was assumed."
        assumed = not od.prior_given
        return matrices.matrix_section("The matrix", od.x, od.prior, remark * assumed)

    def lengths(self) -> Section | None:
        bands, measure = self.result.trip_lengths, self.result.length_measure
        if not bands["flow"].any():
            return None
        edges = np.append(bands["from"], bands["to"].iloc[-1])
        axis = f"Trip length (route {measure})" if measure else "Trip length, as given"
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
        if self.too_dear:
            return Section("Uncertainty", self.too_dear)
        prior, origins = self.result.prior, self.result.intervals(sums="origins")
        busiest = largest(origins["estimate"])
        of_pairs = prior.iloc[largest(self.result.x)]
        of_origins = np.bincount(prior.index.codes[0], prior, len(origins))[busiest]
        origins = origins.iloc[busiest]
        drawn = [
            uncertainty.interval_chart("The largest flows", self.intervals, of_pairs, "Flow"),
            uncertainty.interval_chart("The largest origins", origins, of_origins, "Flow"),
        ]
        return Section("Uncertainty", uncertainty.MEANING, drawn)

    def validation(self) -> Section | None:
        checks = self.result.validation
        if not self.yardstick.by_geh:
            checks = checks.loc[[name for name in checks.index if not _for_hourly_traffic(name)]]
        if checks.empty:
            return None
        verdicts = ["" if pd.isna(met) else "met" if met else "NOT MET" for met in checks["met"]]
        table = checks.drop(columns="met").round(3).assign(result=verdicts)
        table = table.rename(columns=str.capitalize).rename_axis("Check")
        text = (
            "The checks of the UK's TAG unit M3.1: the fit of the re-assigned matrix, and how far "
            "it moved from the prior. The guidelines are meant for hourly road traffic."
        )
        return Section("Validation", text, tables={"Checks": table})


def _for_hourly_traffic(check: str) -> bool:
    return "GEH" in check or "flow band" in check
