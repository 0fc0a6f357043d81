"""What a single fit and a combination of fits share: coefficients and their table."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.labels import listing, show
from netrecover.mpd.inference.covariance import NullDistribution
from netrecover.mpd.model.base import MomentModel
from netrecover.mpd.model.linear import WEAK_F, LinearModel
from netrecover.summary import Result


class Coefficients(Result):
    """Estimated parameters with their standard errors."""

    _model: MomentModel

    @property
    @abstractmethod
    def _margins(self) -> tuple[Array, NullDistribution]:
        """The errors that intervals and p-values rest on, and their distribution."""

    @property
    @abstractmethod
    def params(self) -> pd.Series:
        """The estimates."""

    @property
    @abstractmethod
    def std_errors(self) -> pd.Series:
        """Their standard errors."""

    @property
    def tstats(self) -> pd.Series:
        """Each estimate over its standard error."""
        return (self.params / self.std_errors).rename("tstat")

    @property
    def pvalues(self) -> pd.Series:
        """Of the hypotheses that each parameter is zero. Like `conf_int`, not from `tstats`."""
        errors, distribution = self._margins
        return self._series(
            distribution.pvalue((self.params / errors).to_numpy() ** 2, 1), "pvalue"
        )

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return int(np.count_nonzero(self._model.units.row_shares))

    @property
    def dropped(self) -> pd.Index:
        """The labels of the rows left out for a missing value."""
        return self._model.labels[~self._model.kept]

    @property
    def first_stage(self) -> pd.DataFrame:
        """The instruments' strength, with a row per endogenous regressor of a linear model.

        The columns are the partial R-squared, the classical F, the F that is robust to
        heteroskedasticity and dependence, and with several regressors each one's F given the rest.
        """
        if not isinstance(self._model, LinearModel):
            return pd.DataFrame(columns=["partial_r2", "f", "robust_f"])
        return self._model.instruments.first_stage.copy()

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        """The `lower` and `upper` limit of each parameter."""
        errors, distribution = self._margins
        return distribution.intervals(self.params, errors, level)

    def predict(self, data: object = None) -> pd.Series:
        """The regressors times the estimates, on the index of `data`.

        Parameters
        ----------
        data
            New rows, in the form that the fit was given. By default, the rows fitted. A row that
            misses a regressor gets NaN.
        """
        return self._model.predict(self.params.to_numpy(), data)

    def to_frame(self) -> pd.DataFrame:
        """A row per parameter: `estimate, std_error, tstat, pvalue`, and the 95% `lower, upper`."""
        columns = [self.params, self.std_errors, self.tstats, self.pvalues, self.conf_int()]
        return pd.concat(columns, axis=1).rename_axis("parameter")

    def _series(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values, self._model.names, name=name)

    def _errors(self, covariance: Array) -> Array:
        """The parameters' standard errors, from a covariance of the position."""
        return np.sqrt(np.maximum(np.vecdot(self._model.basis @ covariance, self._model.basis), 0))

    def _facts(self) -> dict[str, object]:
        model, units = self._model, self._model.units
        facts: dict[str, object] = {}
        if isinstance(model, LinearModel):
            facts["Dependent variable"] = show(model.design.names[0])
        facts |= {"Observations": self.nobs, "Rows dropped": len(self.dropped)}
        if units.groups is not None:
            facts[units.kind.capitalize()] = len(units.shares)
        elif units.kind == "windows":
            facts["Lags smoothed over"] = units.overlap - 1
        return facts | {"Moments": model.overid_df + len(model.names)}

    def _tables(self) -> dict[str, pd.DataFrame]:
        headings = ["Estimate", "Std. error", "T-stat", "P-value", "Lower 95%", "Upper 95%"]
        tables = {"Parameters": self.to_frame().set_axis(headings, axis=1).rename_axis("Parameter")}
        if len(stage := self.first_stage):
            headings = ["Partial R2", "F", "Robust F", "Conditional F"][: stage.shape[1]]
            tables["First stage"] = stage.set_axis(headings, axis=1).rename_axis("Regressor")
        return tables

    def _notes(self) -> list[str]:
        notes, stage = list(self._model.notes), self.first_stage
        if len(dropped := self.dropped):
            notes.append(
                f"Dropped for a missing value: {dropped.name or 'row'} {listing(dropped)}."
            )
        if len(weak := stage.index[stage.iloc[:, 2:].min(axis=1) < WEAK_F]):
            notes.append(
                f"The instruments are weak for {listing(weak)}, so these intervals may be too "
                "narrow. The weak-instrument interval stays valid."
            )
        return notes
