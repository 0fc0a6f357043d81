"""The reports on a prior or a posterior."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from bokeh import models

from netrecover.arrays import Array
from netrecover.labels import listing, show
from netrecover.report import charts
from netrecover.report.canvas import clip
from netrecover.report.tables import largest, summary_table
from netrecover.report.view import VERDICTS, Section, View
from netrecover.summary import format_value
from netrecover.verdict import Finding, Grade, count

if TYPE_CHECKING:
    from netrecover.updating.dirichlet import Dirichlet
    from netrecover.updating.discrete import Discrete

_MAX_MARGINALS = 6
_MAX_VALUES = 20
_MAX_INTERVALS = 200
_FEWEST_EFFECTIVE = 30


class BeliefsView(View):
    """What both kinds of belief share."""

    verdicts = VERDICTS | {Grade.GOOD: "The update meets all that it was given."}

    @property
    def name(self) -> str:
        return "Prior" if self.result.prior is None else "Posterior"

    def findings(self) -> Iterator[Finding]:
        post = self.result
        if post.prior is None:
            yield Finding(Grade.NOTE, "These are prior beliefs: no evidence has updated them.")
            return
        moments = len(post.multipliers)
        met = f"The posterior meets {count(moments, 'moment condition')}. " if moments else ""
        gain = f"The evidence adds {post.information_gain:.3g} nats of information to the prior."
        yield Finding(Grade.GOOD, met + gain)
        if len(edge := post.multipliers.index[np.isinf(post.multipliers)]):
            text = f"At the very end of its range, which rules outcomes out: {listing(edge)}."
            yield Finding(Grade.DOUBTFUL, text)


class DirichletView(BeliefsView):
    result: Dirichlet
    parts = ("shares", "marginals")

    def findings(self) -> Iterator[Finding]:
        yield from super().findings()
        ((name, top),) = self.result.intervals(outcomes=self._largest(1)).iterrows()
        yield Finding(
            Grade.NOTE,
            f"The largest share is that of {show(name)}: {top['mean']:.4g}, and with 90% "
            f"probability from {top['lower']:.4g} to {top['upper']:.4g}.",
        )

    def shares(self) -> Section:
        post, chosen = self.result, self._largest(15)
        limits = post.intervals(outcomes=chosen)
        before = None if post.prior is None else post.prior.mean().reindex(chosen).rename("Prior")
        title = "The shares" if len(chosen) == len(post.outcomes) else "The largest shares"
        means = limits["mean"].rename(self.name)
        chart = charts.dot_plot(title, means, "Share", limits=limits, beside=before)
        whole = (
            post.intervals()
            if len(post.outcomes) <= _MAX_INTERVALS
            else post.mean().to_frame("mean")
        )
        text = "Dots are means, and bars are 90% credible intervals."
        return Section("Shares", text, [chart], [summary_table("Shares", whole, "shares", "90%")])

    def marginals(self) -> Section:
        drawn = [self._density(outcome) for outcome in self._largest(_MAX_MARGINALS)]
        text = "A narrow peak is a share that is well known."
        return Section(f"{self.name} marginals", text, drawn)

    def _density(self, outcome: Hashable) -> models.Plot:
        post = self.result
        curves = post.density(outcome).to_frame(self.name)
        if post.prior is not None:
            curves["Prior"] = post.prior.density(outcome, curves.index).to_numpy()
        chart = charts.lines(clip(show(outcome), 60), curves, ("Share", "Density"), height=250)
        chart.y_range.start = 0
        return chart

    def _largest(self, most: int) -> pd.Index:
        return self.result.outcomes[np.sort(largest(self.result.mean(), most))]


class DiscreteView(BeliefsView):
    result: Discrete
    parts = ("marginals",)

    def findings(self) -> Iterator[Finding]:
        yield from super().findings()
        post = self.result
        if post.prior is not None:
            after, before = post.effective_sample_size, post.prior.effective_sample_size
            now, then = (format_value(round(size, 1)) for size in (after, before))
            text = f"The weight is spread over the equivalent of {now} outcomes; it was {then}."
            if after < min(_FEWEST_EFFECTIVE, before / 10):
                text += " If they are draws or grid points, that is too few to trust."
                yield Finding(Grade.DOUBTFUL, text)
            else:
                yield Finding(Grade.NOTE, text)

    def marginals(self) -> Section:
        variables = self.result.variables
        text = "The probability of each value, or of each band of values."
        if len(variables) > _MAX_MARGINALS:
            text += f" These are the first {_MAX_MARGINALS} of {len(variables):,} variables."
        drawn = [self._marginal(variable) for variable in variables[:_MAX_MARGINALS]]
        return Section(f"{self.name} marginals", text, drawn)

    def _marginal(self, variable: Hashable) -> models.Plot:
        post, title = self.result, clip(show(variable), 60)
        chances = post.marginal(variable).to_frame(self.name)
        if post.prior is not None:
            chances["Prior"] = post.prior.marginal(variable)
        if len(chances) > _MAX_VALUES and pd.api.types.is_numeric_dtype(chances.index):
            edges, heights = _in_bands(chances[np.isfinite(chances.index)])
            return charts.columns(title, edges, heights, (title, "Probability"))
        title += f" (the {_MAX_VALUES} likeliest values)" * (len(chances) > _MAX_VALUES)
        chances = chances.iloc[np.sort(largest(chances[self.name], _MAX_VALUES))]
        before = chances["Prior"] if post.prior is not None else None
        return charts.dot_plot(title, chances[self.name], "Probability", beside=before, reference=0)


def _in_bands(chances: pd.DataFrame) -> tuple[Array, dict[str, Array]]:
    """Each column's probability by band, over the values where the first has nearly all of it."""
    first, last = np.searchsorted(chances.iloc[:, 0].cumsum(), [1e-6, 1 - 1e-6])
    chances = chances.iloc[max(first - 2, 0) : last + 3]
    values = chances.index.to_numpy(dtype=float)
    steps = np.diff(values)
    if steps.size and np.ptp(steps) <= 1e-6 * steps[0]:
        # Bands that hold unequal numbers of a grid's points would look like a comb.
        edges = values[0] + steps[0] * charts.bands(np.arange(values.size, dtype=float))
    else:
        edges = charts.bands(values)
    return edges, {name: np.histogram(values, edges, weights=p)[0] for name, p in chances.items()}
