"""The reports on a single test or confidence set."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from netrecover.labels import show
from netrecover.report import charts
from netrecover.report.view import Section, View, p_value
from netrecover.summary import format_value
from netrecover.verdict import Finding, Grade

if TYPE_CHECKING:
    from netrecover.ensembles.significance import EnsembleTest
    from netrecover.mpd.inference.uncertainty import HypothesisTest
    from netrecover.mpd.inference.weak_instruments import WeakInstrumentInterval

_LEVEL = 0.05


class HypothesisView(View):
    result: HypothesisTest
    parts = ("statistic",)

    def findings(self) -> Iterator[Finding]:
        test = self.result
        if not test.df:
            yield Finding(Grade.NOTE, "With no degree of freedom, there is nothing to test.")
        elif np.isnan(test.pvalue):
            yield Finding(Grade.NOTE, f"These data cannot test {test.hypothesis}.")
        else:
            does = "reject" if test.pvalue < _LEVEL else "do not reject"
            text = f"The data {does} {test.hypothesis} at the 5% level ({p_value(test.pvalue)})."
            yield Finding(Grade.NOTE, text)

    def statistic(self) -> Section:
        from scipy import special

        test, freedom = self.result, max(self.result.df, 1)
        grid = np.linspace(0, special.chdtri(freedom, 1e-4), 200)
        tail = pd.DataFrame(special.chdtrc(freedom, grid), grid)
        chart = charts.lines("The chi-squared tail", tail, ("Statistic", "Chance of a larger one"))
        if np.isfinite(test.stat):
            charts.mark(chart, test.stat, "Observed")
        text = "In large samples the statistic follows this law, if the hypothesis is true."
        if test.df:
            text += f" The p-value above is that of {test.reference}."
        return Section("The statistic", text, [chart])


class IntervalView(View):
    result: WeakInstrumentInterval
    parts = ("interval",)

    def findings(self) -> Iterator[Finding]:
        found = self.result
        if not found.intervals:
            yield Finding(Grade.POOR, "The data reject the instruments at every value.")
            return
        pieces = " or ".join(" to ".join(map(format_value, piece)) for piece in found.intervals)
        text = f"With {100 * found.level:g}% confidence, {show(found.parameter)} is from {pieces}."
        if found.bounded:
            yield Finding(Grade.GOOD, f"{text} This holds however weak the instruments are.")
        else:
            yield Finding(Grade.DOUBTFUL, f"{text} The instruments are too weak to confine it.")

    def interval(self) -> Section:
        limits = self.result.to_frame().astype(float)
        middles = limits.where(np.isfinite(limits)).mean(axis=1).fillna(0.0)
        middles.index = pd.Index([f"Piece {n + 1}" for n in range(len(limits))])
        axis = show(self.result.parameter)
        chart = charts.dot_plot("The values that are not rejected", middles, axis, limits=limits)
        text = "A bar that leaves the chart has no end. A dot is not an estimate."
        return Section("The confidence set", text, [chart])


class EnsembleTestView(View):
    result: EnsembleTest
    parts = ("samples",)

    def findings(self) -> Iterator[Finding]:
        test = self.result
        side = "higher" if test.observed > test.mean else "lower"
        answer = f"{side} than" if test.pvalue < _LEVEL else "in line with"
        if test.pvalue >= _LEVEL and test.alternative != "two-sided":
            answer = f"not clearly {test.alternative} than"
        yield Finding(
            Grade.NOTE,
            f"The observed value of {test.name}, {format_value(test.observed)}, is {answer} what "
            f"the null model gives: {format_value(test.mean)} on average, with a standard "
            f"deviation of {format_value(test.sd)} ({p_value(test.pvalue)}).",
        )
        if test.values.size < 99:
            text = f"With only {test.values.size} samples, the p-value is rough. Draw more."
            yield Finding(Grade.DOUBTFUL, text)

    def samples(self) -> Section:
        test = self.result
        chart = charts.histogram("The sampled networks", test.values, (test.name, "Samples"))
        text = "The further the dashed line lies from the bars, the less the null model explains."
        return Section(
            "Observed against expected", text, [charts.mark(chart, test.observed, "Observed")]
        )
