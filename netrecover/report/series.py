"""The report on flows over time, estimated or forecast."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from netrecover.labels import listing, show
from netrecover.od.findings import HEADLINES, fit_finding, is_determined
from netrecover.od.series.result import FlowSeries
from netrecover.od.series.tables import Forecast
from netrecover.report import charts, matrices
from netrecover.report.canvas import names
from netrecover.report.flows import uncertainty_section
from netrecover.report.series_data import SeriesData, TimedData
from netrecover.report.tables import DataTable, largest
from netrecover.report.view import Section, View, map_section
from netrecover.summary import format_value
from netrecover.verdict import Finding, Grade, blemish, count, percent

_BAD_TIME = 0.1
_AXES = ("Time", "Flow")


class TimedView(View):
    """What an estimated series and a forecast share."""

    parts: ClassVar[tuple[str, ...]] = ("times", "map", "links", "matrix")

    @cached_property
    def data(self) -> TimedData:
        return TimedData(self.result)

    def summary_tables(self) -> list[DataTable]:
        return []

    def findings(self) -> Iterator[Finding]:
        totals = self.data.totals
        yield Finding(
            Grade.NOTE,
            f"The flows cover {count(len(totals), 'time')}. Their total is greatest at time "
            f"{show(totals.idxmax())}, and least at {show(totals.idxmin())}.",
        )

    def times(self) -> Section:
        data = self.data
        top = data.of_pairs(largest(data.means, 4))
        drawn = [
            charts.lines("The total flow", data.totals.to_frame("Total"), _AXES, wide=True),
            charts.lines("The largest flows", top, _AXES, wide=True),
        ]
        text = "Look up any pair at the map for its own line."
        return Section("Flows over time", text, drawn, [data.times_table()])

    def map(self) -> Section:
        text = "Wider links carry more flow at the chosen time; desire lines show means."
        return map_section(self.data.map(), text + self.data.frames_remark)

    def links(self) -> Section:
        return Section("Link flows", "Each link over all times.", tables=[self.data.links_table()])

    def matrix(self) -> Section:
        tables = [self.data.pairs_table(), self.data.zones_table()]
        drawn = [matrices.heat_map("Mean flows", self.data.means)]
        return Section("The mean matrix", "Darker cells hold more.", drawn, tables)


class ForecastView(TimedView):
    result: Forecast

    def findings(self) -> Iterator[Finding]:
        yield _forecast_finding(self.result)
        yield from super().findings()


class SeriesView(TimedView):
    result: FlowSeries
    parts = (
        *("times", "anomalies", "forecast", "map", "fit"),
        *("suspects", "links", "matrix", "uncertainty"),
    )
    verdicts = HEADLINES

    @cached_property
    def data(self) -> SeriesData:
        return SeriesData(self.result)

    def findings(self) -> Iterator[Finding]:
        series, data = self.result, self.data
        if data.used.any():
            yield fit_finding(data.fitted[data.used], data.counts[data.used], data.peak.yardstick)
        errors = data.errors(axis=1)
        if bad := int((errors > _BAD_TIME).sum()):
            yield Finding(
                blemish(bad / errors.size, 0.05, 0.5),
                f"The counts are missed by over {_BAD_TIME:.0%} at {bad:,} of "
                f"{count(errors.size, 'time')}: {listing(series.times[largest(errors, bad)], 3)}.",
            )
        if len(suspects := series.suspects.drop_duplicates("measurement")):
            named = [f"{show(row.measurement)} ({row.reason})" for row in suspects.itertuples()]
            yield Finding(
                blemish(data.left_out.mean(), 0.05, 0.25),
                f"Left out as broken: {count(int(data.left_out.sum()), 'reading')} of "
                f"{listing(named, 4)}.",
            )
        if share := np.isnan(data.counts).mean():
            yield Finding(blemish(share, 0.25), f"Of the readings, {percent(share)} are missing.")
        if is_determined(data.peak.od):
            yield Finding(Grade.GOOD, "At the busiest time, the counts determine every flow.")
        else:
            yield Finding(
                Grade.DOUBTFUL,
                f"The counts do not determine the {count(len(data.means), 'flow')} of a time, so "
                "the split among pairs rests on the prior, and no held-out count tests it here. "
                "Totals are surer than single pairs.",
            )
        for worst in data.anomalies.head(1).itertuples():
            yield Finding(
                Grade.NOTE,
                f"The most unusual flow is {show((worst.origin, worst.destination))} at "
                f"{show(worst.time)}: {format_value(worst.flow)}, where "
                f"{format_value(worst.usual)} is usual (a score of {worst.score:z.1f}).",
            )
        if series.ahead is not None:
            yield _forecast_finding(series.ahead)
        yield from super().findings()

    def anomalies(self) -> Section | None:
        if self.data.anomalies.empty:
            return None
        pairs = self.data.of_pairs(pd.unique(self.data.anomalous_pairs)[:3])
        text = (
            "The times and pairs that depart most from the usual. The change is what that pair "
            "alone would need to explain the loads, and the score is its size in standard "
            "deviations. Every series has a greatest score, so a low one is no alarm."
        )
        drawn = [charts.lines("The most unusual pairs", pairs, _AXES, wide=True)]
        return Section("Anomalies", text, drawn, [self.data.anomalies_table()])

    def forecast(self) -> Section | None:
        if (ahead := self.result.ahead) is None:
            return None
        past = self.data.totals.tail(max(3 * len(ahead.times), 2 * (ahead.period or 24)))
        totals = pd.concat([past.to_frame("Estimate"), ahead.totals.to_frame("Forecast")])
        flows = ahead.flows.set_index(["origin", "destination", "time"]).rename(columns=str.title)
        flows = flows.rename_axis(index=str.title)
        table = DataTable("Forecast flows", flows, amounts=["Flow"], source="--output", most=50_000)
        chart = charts.lines("The total flow, with the forecast", totals, _AXES, wide=True)
        return Section("Forecast", _forecast_finding(ahead).text, [chart], [table])

    def fit(self) -> Section:
        data = self.data
        codes, places = pd.factorize(pd.Index(names(data.labels)))
        every = pd.Categorical.from_codes(np.tile(codes, len(data.counts)), places)
        counts = pd.Series(data.counts.ravel(), pd.CategoricalIndex(every))
        flagged, axes = {"Left out as broken": data.left_out.ravel()}, ("Count", "Estimated flow")
        drawn = [charts.scatter("The estimate's fit", counts, data.fitted.ravel(), axes, flagged)]
        text = "A point on the dashed line is a reading that the flows reproduce."
        by_time = pd.DataFrame({"Error": (100 * data.errors(axis=1)).round(3)}, self.result.times)
        if by_time.any(axis=None):
            text += " A peak in the error is a time at which the counts disagree with each other."
            drawn.append(charts.lines("The error over time", by_time, ("Time", "Error, %")))
        text += f" {data.peak.yardstick.meaning}"
        return Section("Fit to the counts", text, drawn, [data.counts_table()])

    def suspects(self) -> Section:
        table, text = self.data.checks_table(), "No counter looks broken."
        if len(table.frame):
            text = "These readings look broken, and were left out."
        return Section("Counts to check", text, tables=[table])

    def matrix(self) -> Section:
        drawn = matrices.matrix_charts(self.data.means, self.result.prior_means)
        return replace(super().matrix(), text=matrices.MEANING, charts=drawn)

    def uncertainty(self) -> Section:
        section = uncertainty_section(self.data.peak)
        when = f"This is the busiest time, {show(self.data.totals.idxmax())}."
        return replace(section, text=f"{when} {section.text}") if section.charts else section


def _forecast_finding(forecast: Forecast) -> Finding:
    period = forecast.period
    pattern = f"a pattern that repeats every {period} steps" if period else "no repeating pattern"
    return Finding(
        Grade.NOTE,
        f"The forecast of {count(len(forecast.times), 'time')} rests on past counts, which showed "
        f"{pattern}. No count has tested it, and its totals are surer than its single pairs.",
    )
