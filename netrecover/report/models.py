"""The reports on a moment model's fit, and on a combination of fits."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd
from bokeh import models

from netrecover.errors import NetrecoverError
from netrecover.inverse.selection import refit_path
from netrecover.labels import listing, show
from netrecover.mpd.model.linear import WEAK_F
from netrecover.report import charts
from netrecover.report.canvas import clip
from netrecover.report.tables import DataTable, largest, summary_table
from netrecover.report.view import VERDICTS, Section, View, p_value
from netrecover.verdict import Finding, Grade, blemish, count, graded, percent

if TYPE_CHECKING:
    from netrecover.mpd.combine import Combination
    from netrecover.mpd.inference.uncertainty import HypothesisTest
    from netrecover.mpd.result import MpdFit

GAMMAS = (-1.0, -0.5, 0.0, 0.5, 1.0)
MAX_CELLS_FOR_PATHS = 2_000_000
_MAX_PARAMETERS = 30
_MAX_PATHS = 6


class ModelView(View):
    """A baseline's estimates, and what a fit and a combination share with it."""

    parts: ClassVar[tuple[str, ...]] = ("coefficients",)
    verdicts = VERDICTS | {
        Grade.GOOD: "The checks find nothing against this model.",
        Grade.DOUBTFUL: "Use these estimates with care.",
        Grade.POOR: "Do not rely on these estimates as they stand.",
    }

    def summary_tables(self) -> list[DataTable]:
        return [table for table in super().summary_tables() if table.caption != "Parameters"]

    @property
    def too_costly(self) -> bool:
        """Whether to leave out what needs further fits."""
        model = self.result
        return model.nobs * (len(model.params) + model.overid_j.df) > MAX_CELLS_FOR_PATHS

    @cached_property
    def fits(self) -> dict[float, MpdFit]:
        """The model under several gammas, in order."""
        return {}

    @cached_property
    def spread(self) -> pd.Series:
        """Each parameter's range across `fits`, in standard errors."""
        ranges = np.ptp([fit.params for fit in self.fits.values()], axis=0)
        return (ranges / self.result.std_errors.where(lambda errors: errors > 0)).fillna(0.0)

    def findings(self) -> Iterator[Finding]:
        model = self.result
        yield _test_of_moments(model.overid_j)
        if len(unknown := model.params.index[np.isinf(model.std_errors)]):
            text = f"One row or cluster decides {listing(unknown)}, so no standard error exists."
            yield Finding(Grade.DOUBTFUL, text)
        if len(stage := model.first_stage):
            strength = stage.iloc[:, 2:].min(axis=1)
            least, weak = strength.min(), strength.min() < WEAK_F
            yield Finding(
                Grade.POOR if least < WEAK_F / 3 else Grade.DOUBTFUL if weak else Grade.GOOD,
                f"The instruments are {'weak' if weak else 'strong enough'}: the first-stage F of "
                f"{show(strength.idxmin())} is {least:,.1f}, against a usual minimum of {WEAK_F:g}."
                + " The intervals may be too narrow."
                * bool(weak),
            )
        if len(self.fits) > 1:
            gammas, moved = list(self.fits), self.spread.max()
            yield Finding(
                graded(moved, 1),
                f"From gamma {gammas[0]:g} to {gammas[-1]:g}, the estimate that moves most is that "
                f"of {show(self.spread.idxmax())}, by {moved:.2g} standard errors.",
            )
        if dropped := len(model.dropped):
            text = f"{count(dropped, 'row')} with a missing value had to be left out."
            yield Finding(blemish(dropped / (dropped + model.nobs), 0.5), text)
        if separated := len(model.separated):
            text = f"{count(separated, 'row')} had to be left out as perfectly predicted."
            yield Finding(Grade.NOTE, text)

    def coefficients(self) -> Section:
        model = self.result
        known = np.flatnonzero(np.isfinite(model.std_errors))
        rows = np.sort(known[largest(model.tstats.abs().iloc[known], _MAX_PARAMETERS)])
        limits, errors = model.conf_int().iloc[rows], model.std_errors.iloc[rows]
        pictures = {
            "Estimates": (model.params.iloc[rows], limits, "Estimate"),
            "In standard errors": (
                model.tstats.iloc[rows],
                limits.div(errors, axis=0),
                "t statistic",
            ),
        }
        drawn = [
            charts.dot_plot(title, values, axis, limits=ends, reference=0)
            for title, (values, ends, axis) in pictures.items()
        ]
        text = "The bars are 95% intervals. One that crosses the dashed line includes zero."
        if rows.size < len(model.params):
            text += f" The charts show the {rows.size} estimates that differ most clearly from it."
        tables = [summary_table("Coefficients", model.to_frame(), "coefficients", "95%")]
        return Section("Estimates", text, drawn * bool(rows.size), tables)

    def baselines(self) -> Section | None:
        model, heading = self.result, "Beside the usual estimators"
        if not model.overid_j.df:
            return None
        if self.too_costly:
            return Section(heading, "They would take too long here; fit.baselines gives them.")
        try:
            table = model.baselines
        except NetrecoverError as error:
            return Section(heading, f"They could not be fitted. {error}")
        estimators, drawn = table.index.unique("estimator"), []
        shown = np.flatnonzero(model.params.index.isin(model.first_stage.index))
        for row in shown[:_MAX_PATHS] if shown.size else largest(model.tstats.abs(), 2):
            others = table.iloc[row :: len(model.params)]
            values = pd.Series(
                [model.params.iloc[row], *others["estimate"]], ["This fit", *estimators]
            )
            errors = np.array([model.std_errors.iloc[row], *others["std_error"]])
            limits = pd.DataFrame({"lower": values - errors, "upper": values + errors})
            title = clip(show(model.params.index[row]), 60)
            drawn.append(charts.dot_plot(title, values, "Estimate", limits=limits))
        text = "A bar is one standard error each way. Those of the other estimators are asymptotic."
        return Section(heading, text, drawn, [summary_table("Usual estimators", table)])

    def paths(self) -> Section | None:
        if len(self.fits) < 2:
            return None
        frames = {gamma: fit.to_frame() for gamma, fit in self.fits.items()}
        instrumented = self.spread.index.isin(self.result.first_stage.index)
        chosen = largest(np.where(instrumented, np.inf, self.spread), _MAX_PATHS)
        drawn = [_path(frames, position, self.spread.index[position]) for position in chosen]
        text = "A flat line means that the choice of divergence does not matter. The band is the "
        text += "95% interval. Gamma -1 is empirical likelihood, and 0 is exponential tilting."
        return Section("Coefficients across gamma", text, drawn)


def _path(frames: dict[float, pd.DataFrame], position: int, name: Hashable) -> models.Plot:
    path = pd.DataFrame({gamma: frame.iloc[position] for gamma, frame in frames.items()}).T
    title = clip(show(name), 60)
    chart = charts.lines(title, path[["estimate"]], ("Gamma", "Estimate"), height=220)
    return charts.band(chart, path["lower"], path["upper"])


def _test_of_moments(test: HypothesisTest) -> Finding:
    if not test.df:
        text = "The model is exactly identified, so the data cannot test its moments."
        return Finding(Grade.NOTE, text)
    if np.isnan(test.pvalue):
        text = f"The clusters are too few to test {count(test.df, 'over-identifying restriction')}."
        return Finding(Grade.DOUBTFUL, text)
    grade = graded(1 - test.pvalue, 0.95, 0.99)
    return Finding(
        grade,
        f"The data {'do not reject' if grade == Grade.GOOD else 'reject'} the model's "
        f"{count(test.df, 'over-identifying restriction')} at the 5% level "
        f"(Hansen's J {test.stat:.3g}, {p_value(test.pvalue)}).",
    )


class FitView(ModelView):
    result: MpdFit
    parts = ("coefficients", "baselines", "paths", "probabilities")

    @cached_property
    def fits(self) -> dict[float, MpdFit]:
        if self.too_costly or not self.result.overid.df:
            return {}
        path = zip(GAMMAS, refit_path(self.result, GAMMAS), strict=True)
        return {gamma: candidate.fit for gamma, candidate in path if candidate.fit is not None}

    @cached_property
    def weights(self) -> pd.Series:
        """Each row's implied probability over its reference."""
        reference = self.result.reference
        used = reference.to_numpy() > 0
        return self.result.probabilities[used] / reference.to_numpy()[used]

    def findings(self) -> Iterator[Finding]:
        fit = self.result
        yield from super().findings()
        if fit.overid.df:
            moved = float(abs(fit.probabilities.to_numpy() - fit.reference.to_numpy()).sum() / 2)
            yield Finding(
                graded(moved, 0.25),
                f"To meet the moments, {percent(moved)} of the weight moves among the "
                f"{count(fit.nobs, 'row')}. No row gets over {self.weights.max():.3g} times its "
                "share.",
            )

    def paths(self) -> Section | None:
        if self.too_costly and self.result.overid.df:
            text = "Refitting this many rows would take too long here; netrecover compare does it."
            return Section("Coefficients across gamma", text)
        return super().paths()

    def probabilities(self) -> Section:
        weights, axis = self.weights, "Implied probability over the reference"
        if not self.result.overid.df:
            text = "The model is exactly identified, so every row keeps its own weight."
            return Section("Implied probabilities", text)
        farthest = weights.iloc[largest((weights - 1).abs(), 12)]
        drawn = [
            charts.histogram("All rows", weights, (axis, "Rows")),
            charts.dot_plot("The rows that are reweighted most", farthest, axis, reference=1),
        ]
        text = "The fit reweights the rows until the moments hold. A row far from 1 sits badly "
        return Section("Implied probabilities", text + "with the model.", drawn)


class CombinationView(ModelView):
    result: Combination
    parts = ("coefficients", "baselines", "candidates", "paths")

    @cached_property
    def fits(self) -> dict[float, MpdFit]:
        fits = self.result.fits.values()
        by_gamma = {getattr(fit.divergence, "gamma", None): fit for fit in fits if fit.overid.df}
        return {gamma: by_gamma[gamma] for gamma in sorted(set(by_gamma) - {None})}  # type: ignore

    def findings(self) -> Iterator[Finding]:
        mix = self.result
        yield from super().findings()
        weights = self._by_name(mix.weights)
        text = f"Of {count(len(weights), 'candidate')}, {weights.idxmax()} has the most weight"
        yield Finding(Grade.NOTE, f"{text}: {percent(min(weights.max(), 1.0))}.")
        if mix.failed:
            text = f"{count(len(mix.failed), 'divergence')} gave no estimate."
            yield Finding(Grade.NOTE if mix.fits else Grade.DOUBTFUL, text)

    def candidates(self) -> Section:
        mix = self.result
        drawn = [
            charts.bars("Weights", self._by_name(mix.weights), "Weight"),
            charts.dot_plot(
                "Estimated risks", self._by_name(mix.risks), "Risk", reference=mix.risk
            ),
        ]
        text = "The weights minimise the estimated risk. The dashed line is the combination's."
        return Section("Candidates", text, drawn)

    def _by_name(self, values: pd.Series) -> pd.Series:
        return values.set_axis(self.summary.tables["Candidates"].index)
