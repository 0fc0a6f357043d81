"""The reports on a balanced table of any shape, and on a survey's weights."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import pandas as pd

from netrecover.inverse.balancing.raked import RakedTable
from netrecover.inverse.balancing.two_way import BalancedTable
from netrecover.labels import listing, show
from netrecover.report import charts, matrices
from netrecover.report.recoveries import UnknownsView, measurement_findings
from netrecover.report.tables import DataTable, summary_table
from netrecover.report.view import VERDICTS, Section
from netrecover.summary import format_value
from netrecover.verdict import Finding, Grade, graded, percent, relative_miss


class TableView(UnknownsView):
    """What a two-way table and one of any shape share."""

    noun = "cell"
    verdicts = VERDICTS | {Grade.GOOD: "The table meets its totals, and keeps the prior's pattern."}

    def change(self) -> Iterator[Finding]:
        cells, prior = self.x.to_numpy(), self.prior.to_numpy()
        moved = relative_miss(prior * abs(cells).sum() / (abs(prior).sum() or 1.0), cells) / 2
        yield Finding(
            graded(moved, 0.25),
            f"Apart from overall growth, {percent(moved)} of the table moved to other cells than "
            "the prior's. The totals cannot test the pattern inside the table.",
        )
        if len(emptied := self.x.index[(cells == 0) & (prior > 0)]):
            yield Finding(Grade.NOTE, f"Positive in the prior, but zero now: {listing(emptied)}.")


class BalanceView(TableView):
    result: BalancedTable
    parts = ("matrix", "uncertainty")

    @cached_property
    def prior(self) -> pd.Series:
        return self.result.changes["prior"]

    def findings(self) -> Iterator[Finding]:
        residuals = self.result.residuals
        miss = residuals.abs().sum() / (2 * self.x.abs().sum() or 1.0)
        how = "are met" if miss < 1e-6 else f"are missed by {percent(miss)} on average"
        yield Finding(
            graded(miss, 1e-6, 0.01), f"The {len(residuals):,} row and column totals {how}."
        )
        yield from self.change()

    def matrix(self) -> Section:
        sides = ("Row", "Column")
        drawn = matrices.matrix_charts(self.x, self.prior, sides)
        return Section("The table", matrices.MEANING, drawn, [self.table(sides)])


class RakedView(TableView):
    result: RakedTable
    parts = ("matrix", "weights", "uncertainty", "fit")

    def __init__(self, result: RakedTable) -> None:
        super().__init__(result)
        if result.is_survey:
            self.noun = "weight"
            self.verdicts = VERDICTS | {Grade.GOOD: "The weights meet the margins."}

    def summary_tables(self) -> list[DataTable]:
        return [summary_table("Margins", self.summary.tables["Margins"])]

    def findings(self) -> Iterator[Finding]:
        fit = self.result
        yield from measurement_findings(fit, "total")
        if fit.is_survey:
            size, prior = fit.effective_size, self.prior.to_numpy()
            before = prior.sum() ** 2 / (prior @ prior)
            yield Finding(
                graded(before / size, 2),
                f"The {len(self.x):,} rows are as precise as {format_value(round(size, 1))} of "
                f"equal weight (Kish's effective sample size); it was "
                f"{format_value(round(before, 1))}.",
            )
        elif self.summary.facts["prior"] == "even":
            yield Finding(
                Grade.DOUBTFUL,
                "No prior was given, so the cells are as near to independence as the margins "
                "allow. The margins cannot test that.",
            )
        else:
            yield from self.change()

    def matrix(self) -> Section | None:
        if self.result.is_survey:
            return None
        axes = [show(name) for name in self.x.index.names]
        if len(axes) < 2:
            drawn = [
                charts.scatter(
                    "Cells against the prior's", self.prior, self.x, ("Prior", "Estimate")
                )
            ]
            return Section("The table", "Each point is a cell.", drawn, [self.table()])
        text = matrices.MEANING
        if len(axes) > 2:
            text += f" The first two charts sum over {listing(axes[2:])}."
        drawn = matrices.matrix_charts(self.x, self.prior, (axes[0], axes[1]))
        return Section("The table", text, drawn, [self.table()])

    def weights(self) -> Section | None:
        if not self.result.is_survey:
            return None
        ratios = self.result.changes["ratio"].to_numpy()
        drawn = [
            charts.histogram("The weights", self.x, ("Weight", "Rows")),
            charts.histogram("Their ratios to the base weights", ratios, ("Ratio", "Rows")),
        ]
        text = "A few rows of great weight make an estimate noisy. The option ratio limits them."
        names = [name or "Row" for name in self.x.index.names]
        return Section("The weights", text, drawn, [self.table(names)])

    def uncertainty(self) -> Section | None:
        return None if self.result.is_survey else super().uncertainty()

    @cached_property
    def why_no_intervals(self) -> str:
        return (
            "A weight has no true value to miss."
            if self.result.is_survey
            else super().why_no_intervals
        )
