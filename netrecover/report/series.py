"""The report on flows over time, estimated or forecast."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.labels import listing, show
from netrecover.report import charts, matrices
from netrecover.report.canvas import names
from netrecover.report.flow_findings import fit_finding, is_determined
from netrecover.report.flows import FlowView
from netrecover.report.view import Finding, Grade, Section, View, blemish, count, largest, percent

if TYPE_CHECKING:
    from netrecover.od.series.result import FlowSeries
    from netrecover.od.series.tables import Forecast

_BAD_TIME = 0.1


class TimedView(View):
    parts: ClassVar[tuple[str, ...]] = ("times", "matrix")

    @cached_property
    def totals(self) -> pd.Series:
        return pd.Series(self.result.table.to_numpy().sum(axis=1), self.result.times)

    @cached_property
    def means(self) -> pd.Series:
        return _means(self.result.table)

    def findings(self) -> Iterator[Finding]:
        yield Finding(
            Grade.NOTE,
            f"The flows cover {count(len(self.totals), 'time')}. Their total is greatest at time "
            f"{show(self.totals.idxmax())}, and least at {show(self.totals.idxmin())}.",
        )

    def times(self) -> Section:
        top = self.result.table.iloc[:, largest(self.means, 4)]
        drawn = [
            charts.lines("The total flow", self.totals.to_frame(), ("Time", "Flow"), wide=True),
            charts.lines("The largest flows", top, ("Time", "Flow"), wide=True),
        ]
        return Section("Flows over time", "Hold Ctrl and scroll to zoom in on a period.", drawn)

    def matrix(self) -> Section:
        drawn = [matrices.heat_map("Mean flows", self.means)]
        return Section("The mean matrix", "Darker cells hold more.", drawn)


class ForecastView(TimedView):
    result: Forecast

    def findings(self) -> Iterator[Finding]:
        period = self.result.period
        pattern = (
            f"a pattern that repeats every {period} steps" if period else "no repeating pattern"
        )
        yield Finding(
            Grade.NOTE,
            f"This forecast rests on past counts, which showed {pattern}. No count has tested it, "
            "and its totals are surer than its single pairs.",
        )
        yield from super().findings()


class SeriesView(TimedView):
    result: FlowSeries
    parts = ("times", "fit", "map", "matrix", "uncertainty")
    verdicts: ClassVar = FlowView.verdicts

    @cached_property
    def peak(self) -> FlowView:
        """The busiest time by itself."""
        return FlowView(self.result.at(self.totals.idxmax()))

    @cached_property
    def readings(self) -> tuple[Array, Array]:
        """The fitted values and the counts, times by measurements; NaN where none was read."""
        counts = self.result.counts.to_numpy()
        return np.where(np.isnan(counts), np.nan, self.result.fitted.to_numpy()), counts

    def misses(self, axis: int) -> Array:
        """The miss as a share of the counts, of each measurement (0) or each time (1)."""
        fitted, counts = self.readings
        sizes = np.nansum(counts, axis=axis)
        sizes = np.where(sizes > 0, sizes, np.nansum(fitted, axis=axis))
        return np.nansum(abs(fitted - counts), axis=axis) / np.where(sizes > 0, sizes, np.nan)

    def findings(self) -> Iterator[Finding]:
        series, (fitted, counts) = self.result, self.readings
        if (read := ~np.isnan(counts)).any():
            yield fit_finding(fitted[read], counts[read], self.peak.yardstick)
        misses = self.misses(axis=1)
        if bad := int((misses > _BAD_TIME).sum()):
            yield Finding(
                blemish(bad / misses.size, 0.05, 0.5),
                f"The counts are missed by over {_BAD_TIME:.0%} at {bad:,} of "
                f"{count(misses.size, 'time')}: {listing(series.times[largest(misses, bad)], 3)}.",
            )
        if not read.all():
            share = 1 - read.mean()
            yield Finding(blemish(share, 0.25), f"Of the readings, {percent(share)} are missing.")
        if is_determined(self.peak.result):
            yield Finding(Grade.GOOD, "At the busiest time, the counts determine every flow.")
        else:
            yield Finding(
                Grade.DOUBTFUL,
                f"The counts do not determine the {count(len(self.means), 'flow')} of a time, so "
                "the split among pairs rests on the prior, and no held-out count tests it here. "
                "Totals are surer than single pairs.",
            )
        yield from super().findings()

    def fit(self) -> Section:
        series, (fitted, counts) = self.result, self.readings
        places = pd.Index(names(series.counts.columns))
        codes, unique = pd.factorize(places)
        every = pd.Categorical.from_codes(np.tile(codes, len(counts)), unique)
        measured = pd.Series(counts.ravel(), pd.CategoricalIndex(every))
        by_time = pd.DataFrame((100 * self.misses(axis=1)).round(3), series.times)
        by_place = pd.Series((100 * self.misses(axis=0)).round(1), places.rename("Place"))
        worst = by_place.iloc[largest(by_place, 8)]
        axes = ("Count", "Fitted flow")
        drawn = [charts.against("Counts against fitted flows", measured, fitted.ravel(), axes)]
        text = "A point on the dashed line is a reading that the flows reproduce."
        if by_time.any(axis=None):
            text += " A peak in the miss is a time at which the counts disagree with each other."
            drawn.append(charts.lines("The miss over time", by_time, ("Time", "Miss, %")))
        tables = {"The counts that are missed most": worst[worst > 0].to_frame("Miss, %")}
        return Section("Fit to the counts", text, drawn, tables)

    def matrix(self) -> Section:
        return matrices.matrix_section("The mean matrix", self.means, _means(self.result.prior))

    def map(self) -> Section | None:
        return self._at_peak(self.peak.map())

    def uncertainty(self) -> Section | None:
        return self._at_peak(self.peak.uncertainty())

    def _at_peak(self, section: Section | None) -> Section | None:
        if section is None or not section.charts:
            return section
        when = f"This is the busiest time, {show(self.totals.idxmax())}."
        return replace(section, text=f"{when} {section.text}")


def _means(table: pd.DataFrame) -> pd.Series:
    return pd.Series(table.to_numpy().mean(axis=0), table.columns)
