"""What every estimate of a moment model offers: its sample, residuals and classical baselines."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Mask
from netrecover.errors import InputError
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.labels import listing, show
from netrecover.mpd.coefficients import Coefficients
from netrecover.mpd.inference.baselines import ClassicalEstimate, classical_estimates
from netrecover.mpd.inference.uncertainty import HypothesisTest, NullDistribution, Uncertainty
from netrecover.mpd.model.base import MomentModel
from netrecover.mpd.model.linear import WEAK_F, LinearModel
from netrecover.mpd.model.regression import RegressionModel
from netrecover.summary import Summary

CovType: TypeAlias = Literal["jackknife", "asymptotic"]
COV_TYPES = ("jackknife", "asymptotic")


class ModelEstimate(Coefficients):
    """An estimate of a model's parameters."""

    @property
    @abstractmethod
    def _model(self) -> MomentModel: ...

    @property
    @abstractmethod
    def _position(self) -> Array: ...

    @property
    @abstractmethod
    def estimator(self) -> str:
        """A short name, which heads its column in `regression_table`."""

    @property
    @abstractmethod
    def overid_j(self) -> HypothesisTest:
        """Hansen's J test of the over-identifying restrictions."""

    @property
    def params(self) -> pd.Series:
        """The estimates."""
        return self._series(self._model.params(self._position), "estimate")

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return int(np.count_nonzero(self._model.units.row_shares))

    @property
    def dropped(self) -> pd.Index:
        """The labels of the rows left out for a missing value."""
        return self._model.labels[~self._model.kept & ~self._separated]

    @property
    def separated(self) -> pd.Index:
        """The labels of the rows left out because Poisson or logit predicts them perfectly."""
        return self._model.labels[self._separated]

    @property
    def reference(self) -> pd.Series:
        """Each row's probability before the moments are imposed."""
        return self._by_row(self._model.units.shares, "reference")

    @property
    def first_stage(self) -> pd.DataFrame:
        """The instruments' strength, with a row per endogenous regressor.

        The columns are the partial R-squared, the classical F, the F that is robust to
        heteroskedasticity and dependence, and with several regressors each one's F given the rest.
        """
        if not isinstance(self._model, RegressionModel):
            return pd.DataFrame(columns=["partial_r2", "f", "robust_f"])
        return self._model.instruments.first_stage.copy()

    @property
    def residuals(self) -> pd.Series:
        """The outcome less its prediction, fixed effects included, for each row used."""
        return (self._regression.design.outcome - self.predict()).rename("residual")

    @property
    def fixed_effects(self) -> dict[str, pd.Series]:
        """Each absorbed effect by level. With several, a constant can move from one to another."""
        model = self._regression
        effects = model.design.effects.effects if model.design.effects else []
        return {
            effect.name: pd.Series(
                values, effect.levels.set_names(list(effect.columns)), name="effect"
            )
            for effect, values in zip(effects, model.effects(self._position), strict=True)
        }

    @property
    def baselines(self) -> pd.DataFrame:
        """2SLS, LIML and two-step GMM, with a row per `estimator` and `parameter`.

        The columns are `estimate`, its asymptotic robust `std_error`, and Hansen's `j_stat`,
        `j_df` and `j_pvalue`, which is that of two-step GMM in every row.
        """
        tables = {
            name: pd.DataFrame({"estimate": fit.params, "std_error": fit.std_errors}).assign(
                j_stat=fit.overid_j.stat, j_df=fit.overid_j.df, j_pvalue=fit.overid_j.pvalue
            )
            for name, fit in self._baselines.items()
        }
        return pd.concat(tables, names=["estimator", "parameter"])

    def baseline(self, estimator: Literal["2SLS", "LIML", "GMM"]) -> Baseline:
        """One of the `baselines`, as a result of its own."""
        if (name := str(estimator).upper()) not in self._baselines:
            raise InputError(f"This model's baselines are {listing(self._baselines)}, not {name}.")
        return self._baselines[name]

    def predict(self, data: object = None) -> pd.Series:
        """The predicted mean of the outcome, fixed effects included, on the index of `data`.

        Parameters
        ----------
        data
            New rows, in the form that the fit was given. By default, the rows fitted. A row that
            misses a regressor gets NaN.
        """
        return self._regression.predict(self._position, data)

    @property
    def _names(self) -> pd.Index:
        return self._model.names

    @property
    def _regression(self) -> RegressionModel:
        if not isinstance(self._model, RegressionModel):
            raise InputError("A moment function names no outcome to predict. Use the fit's params.")
        return self._model

    @property
    def _separated(self) -> Mask:
        model = self._model
        found = model.design.separated if isinstance(model, RegressionModel) else None
        return np.zeros(len(model.labels), bool) if found is None else found

    @cached_property
    def _baselines(self) -> dict[str, Baseline]:
        with one_blas_thread:
            found = classical_estimates(self._model)
        j = found["GMM"].j if "GMM" in found else np.nan
        return {name: Baseline(self._model, name, estimate, j) for name, estimate in found.items()}

    def _by_row(self, probabilities: Array, name: str) -> pd.Series:
        rows = self._model.labels[self._model.kept]
        return pd.Series(self._model.units.row_probabilities(probabilities), rows, name=name)

    def _facts(self) -> dict[str, object]:
        model, units = self._model, self._model.units
        facts: dict[str, object] = {}
        if isinstance(model, RegressionModel):
            design = model.design
            facts["Dependent variable"] = show(design.names[0])
            facts |= {} if model.family == "linear" else {"Family": model.family}
            if design.effects is not None:
                effects = (f"{e.name} ({len(e.levels):,})" for e in design.effects.effects)
                facts["Fixed effects"] = ", ".join(effects)
            facts |= {} if design.panel is None else {"Panel": " by ".join(design.panel.names)}
        facts |= {"Observations": self.nobs, "Rows dropped": len(self.dropped)}
        if units.groups is not None:
            facts[units.kind.capitalize()] = len(units.shares)
        elif units.kind == "windows":
            facts["Lags smoothed over"] = units.overlap - 1
        elif units.radius:
            facts["Dependence"] = f"within {units.radius} link{'s' * (units.radius > 1)}"
        elif units.correlation:
            ways = (f"{w.name} ({w.members.shape[0]:,})" for w in units.correlation if w.primary)
            facts["Clusters"] = ", ".join(ways)
        return facts | {"Moments": model.n_moments, "Standard errors": self._uncertainty.method}

    def _tables(self) -> dict[str, pd.DataFrame]:
        tables = super()._tables()
        if len(stage := self.first_stage):
            headings = ["Partial R2", "F", "Robust F", "Conditional F"][: stage.shape[1]]
            tables["First stage"] = stage.set_axis(headings, axis=1).rename_axis("Regressor")
        return tables

    def _notes(self) -> list[str]:
        model, notes, stage = self._model, list(self._model.notes), self.first_stage
        causes = {"a missing value": self.dropped, "perfect prediction": self.separated}
        for cause, rows in causes.items():
            notes += [f"Dropped for {cause}: {rows.name or 'row'} {listing(rows)}."] * bool(
                len(rows)
            )
        if len(weak := stage.index[stage.iloc[:, 2:].min(axis=1) < WEAK_F]):
            notes.append(
                f"The instruments are weak for {listing(weak)}, so these intervals may be too "
                "narrow."
                + " The weak-instrument interval stays valid."
                * isinstance(model, LinearModel)
            )
        if isinstance(model, RegressionModel):
            notes += model.cautions()
        return notes + super()._notes()


@dataclass(frozen=True, eq=False, repr=False)
class Baseline(ModelEstimate):
    """2SLS, LIML or two-step GMM, with the asymptotic errors that other software gives."""

    _fitted: MomentModel
    _name: str
    _estimate: ClassicalEstimate
    _j: float

    def __repr__(self) -> str:
        return f"<Baseline: {self._name}, {len(self.params)} parameters, {self.nobs:,} rows>"

    @property
    def estimator(self) -> str:
        """Which one: 2SLS, LIML or GMM."""
        return self._name

    @property
    def overid_j(self) -> HypothesisTest:
        """Hansen's J: the least value of the two-step criterion, against chi-squared."""
        df, law = self._model.overid_df, NullDistribution()
        stat, text = self._j if df else 0.0, "the over-identifying restrictions"
        return HypothesisTest("J", text, stat, df, float(law.pvalue(stat, df)), str(law))

    def summary(self) -> Summary:
        """The estimates and Hansen's J."""
        facts = self._facts()
        if (test := self.overid_j).df:
            facts |= {"Hansen's J": test.stat, "P-value of J": test.pvalue}
        return Summary(f"{self._name} estimate", facts, self._tables(), self._notes())

    @property
    def _model(self) -> MomentModel:
        return self._fitted

    @property
    def _position(self) -> Array:
        return self._estimate.position

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        return self._estimate.uncertainty(self._model)
