"""The report on a recovery from linear measurements, and what others of its kind share."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from netrecover.arrays import Positions
from netrecover.inverse.result import Recovery
from netrecover.report import charts, tables, uncertainty
from netrecover.report.tables import DataTable, heading, largest
from netrecover.report.view import VERDICTS, Section, View
from netrecover.verdict import Finding, Grade, count, graded, percent, relative_miss

_MAX_CELLS_FOR_BOUNDS = 50_000


class UnknownsView(View):
    """Of a result with `x`, `prior`, `residuals`, `intervals` and `bounds`."""

    noun = "unknown"
    measurement_names: ClassVar[tuple[str, ...]] = ()

    @cached_property
    def x(self) -> pd.Series:
        return self.result.x

    @cached_property
    def prior(self) -> pd.Series:
        return self.result.prior

    @cached_property
    def top(self) -> Positions:
        """The largest unknowns, in their own order."""
        return np.sort(largest(self.x.abs()))

    @property
    def top_name(self) -> str:
        return f"The {'largest ' * (self.top.size < len(self.x))}{self.noun}s"

    @cached_property
    def why_no_intervals(self) -> str:
        if not self.x.any():
            return f"Every {self.noun} is zero."
        return uncertainty.too_costly(len(self.result.residuals), len(self.x))

    @cached_property
    def intervals(self) -> pd.DataFrame:
        return self.result.intervals()

    def summary_tables(self) -> list[DataTable]:
        return []

    def precision(self) -> Iterator[Finding]:
        if (
            not self.why_no_intervals
            and (reach := uncertainty.reach(self.intervals.iloc[self.top])) > 1e-6
        ):
            text = f"{self.top_name} are known to about ±{percent(reach)} (90% intervals)."
            yield Finding(graded(reach, 0.25), text)

    def table(self, names: Sequence[Hashable] = ()) -> DataTable:
        """A row per unknown. `names` replaces those of the index's levels."""
        x, prior, noun = self.x, self.prior.to_numpy(), self.noun.capitalize()
        columns = {"Estimate": x, "Prior": prior, "Change": x - prior}
        if not self.why_no_intervals:
            columns |= uncertainty.interval_columns(self.intervals)
        frame = pd.DataFrame(
            {name: np.asarray(values) for name, values in columns.items()}, x.index
        )
        frame.index = x.index.set_names(names or [heading(name) or noun for name in x.index.names])
        order = "Estimate" * (len(x) > tables.MAX_ROWS)
        return DataTable(f"{noun}s", frame, "unknowns", list(columns), order, "the result's x")

    def uncertainty(self) -> Section | None:
        if self.why_no_intervals:
            return Section("Uncertainty", self.why_no_intervals)
        top, text = self.x.iloc[self.top], uncertainty.MEANING
        title, prior = f"{self.top_name}, with 90% intervals", self.prior.to_numpy()[self.top]
        drawn = [uncertainty.interval_chart(title, self.intervals.iloc[self.top], prior, "Value")]
        cells = (len(self.result.residuals) + 1) * len(self.x)
        if cells <= _MAX_CELLS_FOR_BOUNDS and self.x.index.is_unique:
            limits = self.result.bounds(top.index)
            drawn.append(charts.dot_plot("What the data alone allow", top, "Value", limits=limits))
            text += " The bounds in the second chart hold for any prior."
        return Section("Uncertainty", text, [charts.leading_to("unknowns", c) for c in drawn])

    def fit(self) -> Section | None:
        fitted, residuals = self.result.fitted, self.result.residuals
        if residuals.count() < 2:
            return None
        measured = fitted + residuals
        drawn = [
            charts.scatter("Measured against fitted", measured, fitted, ("Measured", "Fitted"))
        ]
        if relative_miss(fitted.to_numpy(), measured.to_numpy()) > 1e-7:
            worst = residuals.iloc[largest(residuals.abs(), 12)].dropna()
            drawn.append(charts.bars("The largest residuals", worst, "Measured less fitted"))
        frame = pd.DataFrame({"Measured": measured, "Fitted": fitted, "Residual": residuals})
        own = [heading(name) or "Measurement" for name in frame.index.names]
        frame = frame.rename_axis(
            index=[*own[: len(own) - len(self.measurement_names)], *self.measurement_names]
        )
        table = DataTable("Measurements", frame, "measurements", list(frame))
        text = "A point on the dashed line is a measurement that is met."
        return Section("Fit", text, drawn, [table])


class RecoveryView(UnknownsView):
    result: Recovery
    parts = ("unknowns", "uncertainty", "fit")
    verdicts = VERDICTS | {Grade.GOOD: "The answer fits the measurements."}

    def findings(self) -> Iterator[Finding]:
        fit = self.result
        yield from measurement_findings(fit, "measurement")
        free = np.count_nonzero(np.less(*fit.problem.unknown_limits()))
        determined = fit.rank is not None and fit.rank >= free
        if determined:
            yield Finding(Grade.GOOD, "The measurements alone determine every unknown.")
        elif fit.rank is not None:
            text = f"The data leave {free - fit.rank:,} of {free:,} directions open"
            yield Finding(Grade.NOTE, f"{text}, and the prior settles those.")
        if self.why_no_intervals and not determined:
            yield Finding(Grade.DOUBTFUL, "The problem is too large to check its precision here.")
        yield from self.precision()

    def unknowns(self) -> Section:
        drawn = [
            charts.bars(self.top_name, self.x.iloc[self.top], "Estimate"),
            charts.scatter("Unknowns against the prior", self.prior, self.x, ("Prior", "Estimate")),
        ]
        text = "A point off the dashed line is an unknown that the measurements moved."
        return Section("The answer", text, drawn, [self.table()])


def measurement_findings(fit: Recovery, noun: str) -> Iterator[Finding]:
    """How the exact and the noisy measurements are met."""
    problem, rows = fit.problem, len(fit.rows)
    if exact := problem.exact[:rows].sum():
        yield Finding(Grade.GOOD, f"The answer meets {count(exact, f'exact {noun}')}.")
    if problem.variance is not None and (noisy := problem.noisy[:rows]).any():
        sd = np.sqrt(problem.variance[:rows][noisy] * (fit.dispersion or 1.0))
        miss = float(np.sqrt(np.mean((fit.residuals[noisy] / sd) ** 2)))
        yield Finding(
            graded(miss, 1.5, 3),
            f"The answer misses {count(noisy.sum(), f'noisy {noun}')} by {miss:.2g} standard "
            "deviations (root mean square); up to about 1 is expected.",
        )
