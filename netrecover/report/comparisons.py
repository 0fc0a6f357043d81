"""The report on one problem under several divergences."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from netrecover.labels import listing, show
from netrecover.report import charts
from netrecover.report.canvas import clip
from netrecover.report.tables import DataTable, heading, summary_table
from netrecover.report.view import Section, View
from netrecover.verdict import Finding, Grade

if TYPE_CHECKING:
    from netrecover.comparison import Comparison

_MAX_PATHS = 6


class ComparisonView(View):
    result: Comparison
    parts = ("scores", "paths")

    def summary_tables(self) -> list[DataTable]:
        return []

    def findings(self) -> Iterator[Finding]:
        table = self.result.table
        yield Finding(Grade.NOTE if self.result.fits else Grade.POOR, self.result.verdict)
        if len(failed := table.index[table["status"].str.startswith("failed")]):
            yield Finding(Grade.NOTE, f"These gave no answer: {listing(failed)}.")
        if "true_error" in table and (errors := table["true_error"].dropna()).size:
            text = f"The closest to the truth is {errors.idxmin()}, with an error of"
            yield Finding(
                Grade.NOTE, f"{text} {errors.min():.3g}; the worst has {errors.max():.3g}."
            )

    def scores(self) -> Section:
        table, drawn = self.result.table, []
        text = "No score can be drawn for these data."
        if len(scored := table[np.isfinite(table["score"])]):
            score, error = scored["score"], scored["score_se"]
            limits = pd.DataFrame({"lower": score - error, "upper": score + error})
            drawn.append(charts.dot_plot("Out-of-sample score", score, "Score", limits=limits))
            text = (
                "A lower score is better; a bar is one standard error. All divergences are scored "
                "on the same data, so a difference can be clear even where the bars overlap."
            )
        if "true_error" in table:
            drawn.append(charts.dot_plot("Error against the truth", table["true_error"], "Error"))
        elif not drawn:
            drawn.append(
                charts.dot_plot("Distance from the prior", table["distance"], "Divergence")
            )
        tables = [summary_table("Divergences", self.summary.tables["Divergences"], "divergences")]
        return Section("Scores", text, drawn, tables)

    def paths(self) -> Section | None:
        comparison = self.result
        if len(comparison.fits) < 2:
            return None
        moving = comparison.sensitive(_MAX_PATHS)
        rows = comparison.estimates.index.get_indexer(moving.index)
        estimates = comparison.estimates.iloc[rows]
        gammas = comparison.table["gamma"].reindex(estimates.columns)
        drawn = []
        for label, values in estimates.iterrows():
            title = clip(show(label), 60)
            if gammas.isna().any():
                drawn.append(charts.dot_plot(title, values, "Estimate"))
            else:
                path = values.set_axis(gammas).sort_index().to_frame()
                drawn.append(charts.lines(title, path, ("Gamma", "Estimate"), height=220))
        text = "These estimates depend most on the divergence. Each axis spans only its own range."
        every = comparison.estimates
        every = every.assign(Range=every.max(axis=1) - every.min(axis=1))
        every = every.rename_axis(index=list(map(heading, every.index.names)))
        tables = [DataTable("Estimates", every, order_by="Range", source="comparison.estimates")]
        return Section("Estimates across gamma", text, drawn, tables)
