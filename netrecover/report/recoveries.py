"""The reports on a recovery from linear measurements, and on a balanced table."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from netrecover.labels import listing
from netrecover.report import charts, matrices, uncertainty
from netrecover.report.tables import DataTable, heading, largest
from netrecover.report.view import Section, View
from netrecover.verdict import Finding, Grade, count, graded, percent, relative_miss

if TYPE_CHECKING:
    from netrecover.inverse.balancing.balance import BalancedTable
    from netrecover.inverse.result import Recovery

_MAX_CELLS_FOR_BOUNDS = 50_000


class RecoveryView(View):
    result: Recovery
    parts = ("unknowns", "uncertainty", "fit")
    verdicts: ClassVar = View.verdicts | {Grade.GOOD: "The answer fits the measurements."}

    @cached_property
    def top(self) -> pd.Series:
        """The largest unknowns, in their own order."""
        return self.result.x.iloc[np.sort(largest(self.result.x.abs()))]

    @cached_property
    def too_costly(self) -> str:
        return uncertainty.too_costly(len(self.result.rows), len(self.result.columns))

    @cached_property
    def intervals(self) -> pd.DataFrame:
        return self.result.intervals()

    @property
    def top_intervals(self) -> pd.DataFrame:
        return self.intervals.iloc[np.sort(largest(self.result.x.abs()))]

    def summary_tables(self) -> list[DataTable]:
        return []

    def findings(self) -> Iterator[Finding]:
        fit, problem, rows = self.result, self.result.problem, len(self.result.rows)
        if exact := problem.exact[:rows].sum():
            yield Finding(Grade.GOOD, f"The answer meets {count(exact, 'exact measurement')}.")
        if problem.variance is not None and (noisy := problem.noisy[:rows]).any():
            sd = np.sqrt(problem.variance[:rows][noisy] * (fit.dispersion or 1.0))
            miss = float(np.sqrt(np.mean((fit.residuals[noisy] / sd) ** 2)))
            yield Finding(
                graded(miss, 1.5, 3),
                f"It misses {count(noisy.sum(), 'noisy measurement')} by {miss:.2g} standard "
                "deviations (root mean square); up to about 1 is expected.",
            )
        free = np.count_nonzero(np.less(*problem.unknown_limits()))
        determined = fit.rank is not None and fit.rank >= free
        if determined:
            yield Finding(Grade.GOOD, "The measurements alone determine every unknown.")
        elif fit.rank is not None:
            text = f"The data leave {free - fit.rank:,} of {free:,} directions open"
            yield Finding(Grade.NOTE, f"{text}, and the prior settles those.")
        if self.too_costly and not determined:
            yield Finding(Grade.DOUBTFUL, "The problem is too large to check its precision here.")
        elif not self.too_costly and (reach := uncertainty.reach(self.top_intervals)) > 1e-6:
            which = "unknowns" if len(self.top) == len(fit.columns) else "largest unknowns"
            text = f"The {which} are known to about ±{percent(reach)} (90% intervals)."
            yield Finding(graded(reach, 0.25), text)

    def unknowns(self) -> Section:
        fit = self.result
        drawn = [
            charts.bars(self._title("unknowns"), self.top, "Estimate"),
            charts.scatter("Unknowns against the prior", fit.prior, fit.x, ("Prior", "Estimate")),
        ]
        text = "A point off the dashed line is an unknown that the measurements moved."
        frame = pd.DataFrame({"Estimate": fit.x, "Prior": fit.prior.to_numpy()})
        if not self.too_costly:
            frame = frame.assign(**uncertainty.interval_columns(self.intervals))
        frame = frame.rename_axis(index=[heading(n) or "Unknown" for n in frame.index.names])
        table = DataTable("Unknowns", frame, "unknowns", list(frame), source="the result's x")
        return Section("The answer", text, drawn, [table])

    def uncertainty(self) -> Section:
        fit = self.result
        if self.too_costly:
            return Section("Uncertainty", self.too_costly)
        prior = fit.prior.iloc[np.sort(largest(fit.x.abs()))]
        title, text = self._title("unknowns, with 90% intervals"), uncertainty.MEANING
        drawn = [uncertainty.interval_chart(title, self.top_intervals, prior, "Value")]
        if (len(fit.rows) + 1) * len(fit.columns) <= _MAX_CELLS_FOR_BOUNDS:
            limits = fit.bounds(self.top.index)
            drawn.append(
                charts.dot_plot("What the data alone allow", self.top, "Value", limits=limits)
            )
            text += " The second chart holds for any prior."
        return Section("Uncertainty", text, [charts.leading_to("unknowns", c) for c in drawn])

    def fit(self) -> Section | None:
        fitted, residuals = self.result.fitted, self.result.residuals
        if residuals.count() < 2:
            return None
        axes = ("Measured", "Fitted")
        drawn = [charts.scatter("Measured against fitted", fitted + residuals, fitted, axes)]
        if self.result.problem.noisy.any():
            worst = residuals.iloc[largest(residuals.abs(), 12)].dropna()
            drawn.append(charts.bars("The largest residuals", worst, "Measured less fitted"))
        frame = pd.DataFrame(
            {"Measured": fitted + residuals, "Fitted": fitted, "Residual": residuals}
        )
        frame = frame.rename_axis(index=[heading(n) or "Measurement" for n in frame.index.names])
        table = DataTable("Measurements", frame, "measurements", list(frame))
        text = "A point on the dashed line is a measurement that is met."
        return Section("Fit", text, drawn, [table])

    def _title(self, what: str) -> str:
        return f"The {'largest ' * (len(self.top) < len(self.result.columns))}{what}"


class BalanceView(View):
    result: BalancedTable
    parts = ("matrix",)
    verdicts: ClassVar = View.verdicts | {
        Grade.GOOD: "The table meets its totals, and keeps the prior's pattern."
    }

    def summary_tables(self) -> list[DataTable]:
        return []

    def findings(self) -> Iterator[Finding]:
        cells, totals = self.result.changes, len(self.result.residuals)
        flows, prior = cells["flow"].to_numpy(), cells["prior"].to_numpy()
        miss = self.result.residuals.abs().sum() / (2 * flows.sum() or 1.0)
        how = "are met" if miss < 1e-6 else f"are missed by {percent(miss)} on average"
        yield Finding(graded(miss, 1e-6, 0.01), f"The {totals:,} row and column totals {how}.")
        moved = relative_miss(prior * flows.sum() / (prior.sum() or 1.0), flows) / 2
        yield Finding(
            graded(moved, 0.25),
            f"Apart from overall growth, {percent(moved)} of the table moved to other cells than "
            "the prior's. The totals cannot test the pattern inside the table.",
        )
        if len(emptied := cells.index[(flows == 0) & (prior > 0)]):
            yield Finding(Grade.NOTE, f"Positive in the prior, but zero now: {listing(emptied)}.")

    def matrix(self) -> Section:
        cells = self.result.changes
        sides = ("Row", "Column")
        frame = (
            cells[["flow", "prior"]]
            .set_axis(["Estimate", "Prior"], axis=1)
            .rename_axis(list(sides))
        )
        frame["Change"] = frame["Estimate"] - frame["Prior"]
        table = DataTable("Cells", frame, "cells", list(frame), "Estimate", "the result's changes")
        drawn = matrices.matrix_charts(frame["Estimate"], frame["Prior"], sides)
        return Section("The table", matrices.MEANING, drawn, [table])
