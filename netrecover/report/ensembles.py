"""The report on a null model of a network."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from netrecover.report import charts
from netrecover.report.tables import summary_table
from netrecover.report.view import VERDICTS, Section, View
from netrecover.summary import format_value
from netrecover.verdict import Finding, Grade, count, graded, percent, relative_miss

if TYPE_CHECKING:
    from netrecover.ensembles.ensemble import Ensemble

_PRESERVED = {
    "degree": ("degree",),
    "reciprocity": ("degree",),
    "strength": ("strength",),
    "both": ("degree", "strength"),
    "density": ("strength",),
}
_AXES = ("Expected", "Observed")
_MAX_EDGES_TO_TEST = 500_000


class EnsembleView(View):
    result: Ensemble
    parts = ("nodes", "edges")
    verdicts = VERDICTS | {Grade.GOOD: "The null model keeps what it should."}

    @cached_property
    def table(self) -> pd.DataFrame:
        """The nodes' statistics. The summary leaves out its own where triangles are too dear."""
        null = self.result
        if "Statistics" in self.summary.tables:
            return null.node_table()
        degrees = pd.DataFrame(null.expected_degrees())
        suffix = "_degree" if null.kind == "directed" else ""
        return degrees.add_prefix("expected_").add_suffix(suffix)

    @property
    def observed(self) -> list[str]:
        return [name for name in self.table if f"expected_{name}" in self.table]

    def findings(self) -> Iterator[Finding]:
        table, wanted = self.table, _PRESERVED[self.result.preserve]
        for kind in wanted:
            if kept := [n for n in self.observed if n in (kind, f"out_{kind}", f"in_{kind}")]:
                expected = table[[f"expected_{name}" for name in kept]]
                miss = relative_miss(expected.to_numpy(float), table[kept].to_numpy(float))
                how = "equals" if miss < 1e-6 else f"is on average {percent(miss)} off"
                text = f"Each node's expected {kind} {how} the observed one."
                yield Finding(graded(miss, 0.01, 0.25), text)
        statistics = self.summary.tables.get("Statistics")
        if statistics is None or "observed" not in statistics:
            text = f"The model expects {self.result.expected_edges():,.0f} edges"
            yield Finding(Grade.NOTE, f"{text} among {count(len(table), 'node')}.")
            return
        for name, (seen, expected) in statistics[["observed", "expected"]].dropna().iterrows():
            text = (
                f"{name.capitalize()}: {format_value(seen)} in the network, against "
                f"{format_value(expected)} expected."
            )
            if name == "edges" and not seen / 2 <= expected <= 2 * seen:
                yield Finding(Grade.DOUBTFUL, f"{text} Its samples will not resemble the network.")
            elif abs(seen - expected) > 1e-6 * abs(seen):
                yield Finding(Grade.NOTE, f"{text} Only a test says whether that is chance.")

    def nodes(self) -> Section:
        table, drawn = self.table, []
        for column in table.filter(like="expected_"):
            name = column.removeprefix("expected_")
            title = name.replace("_", " ").capitalize()
            if name in table:
                drawn.append(charts.scatter(title, table[column], table[name], _AXES))
            else:
                drawn.append(charts.histogram(title, table[column], ("Expected", "Nodes")))
        text = "No edges were given, or the network is too large to compare with them here."
        if self.observed:
            text = (
                "Each point is a node. What the model preserves lies on the dashed line; points "
                "off it show structure that the model does not explain."
            )
        return Section(
            "Observed against expected", text, drawn, [summary_table("Nodes", table, "nodes")]
        )

    def edges(self) -> Section | None:
        null = self.result
        if null.weights is None or null.observed_edges is None:
            return None
        if null.observed_edges > _MAX_EDGES_TO_TEST:
            return Section("Heavy edges", "There are too many to test here; use edge_pvalues().")
        edges = null.edge_pvalues().set_index(["source", "target"])
        heavy = edges["significant"]
        flagged = {"Significant": heavy}
        chart = charts.scatter("Edge weights", edges["expected"], edges["weight"], _AXES, flagged)
        text = (
            f"Of {count(len(edges), 'edge')}, {heavy.sum():,} weigh more than the model explains, "
            "at a false discovery rate of 5%."
        )
        return Section("Heavy edges", text, [chart], [summary_table("Edges", edges, "edges")])
