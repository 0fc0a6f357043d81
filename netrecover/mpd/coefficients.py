"""Estimates with standard errors: their table, Wald tests, and functions of them."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.errors import InputError
from netrecover.labels import listing
from netrecover.mpd.inference.hypothesis import (
    Expansion,
    Functions,
    Hypothesis,
    Names,
    choose,
    read_functions,
    read_hypothesis,
)
from netrecover.mpd.inference.uncertainty import HypothesisTest, Uncertainty
from netrecover.mpd.model.whitening import independent
from netrecover.summary import Result, Summary

Choice = TypeVar("Choice", bound=str)


class Coefficients(Result):
    """Estimates, with one standard error behind their t statistics, p-values and intervals."""

    @property
    @abstractmethod
    def params(self) -> pd.Series:
        """The estimates."""

    @property
    @abstractmethod
    def _uncertainty(self) -> Uncertainty: ...

    @property
    def cov(self) -> pd.DataFrame:
        """The estimates' covariance."""
        return pd.DataFrame(self._uncertainty.matrix(), self._names, self._names)

    @property
    def std_errors(self) -> pd.Series:
        """The roots of the diagonal of `cov`. Infinite where one row or cluster decides."""
        return self._series(self._uncertainty.errors, "std_error")

    @property
    def tstats(self) -> pd.Series:
        """Each estimate over its standard error."""
        return (self.params / self.std_errors).rename("tstat")

    @property
    def pvalues(self) -> pd.Series:
        """Of the hypotheses that each parameter is zero, from `tstats`."""
        return self._series(self._uncertainty.pvalues(self.tstats.to_numpy() ** 2), "pvalue")

    def conf_int(self, level: float = 0.95, *, params: Names | None = None) -> pd.DataFrame:
        """The `lower` and `upper` limit of each parameter, or of those named, from `std_errors`."""
        return self._wald_limits(self._uncertainty, level, params)

    def test(self, hypothesis: Hypothesis) -> HypothesisTest:
        """The Wald test of restrictions, written as for `MpdFit.test`. They may be nonlinear."""
        return self._wald_test(self._restrictions(hypothesis), self._uncertainty)

    def delta_method(self, functions: Functions) -> DerivedEstimates:
        """Smooth functions of the parameters, with standard errors, tests and intervals.

        Parameters
        ----------
        functions
            An expression such as `"-b / (2 * c)"`, with `exp`, `log`, `sqrt` and powers; a list of
            them, or a dict that names them; or a Python function of the Series `params`.
        """
        found = read_functions(functions, self.params, lambda: self._uncertainty.errors)
        values = pd.Series(found.values, found.names, name="estimate")
        return DerivedEstimates(values, self._uncertainty.mapped(found.jacobian))

    def to_frame(self) -> pd.DataFrame:
        """A row per parameter: `estimate, std_error, tstat, pvalue`, and the 95% `lower, upper`."""
        columns = [self.params, self.std_errors, self.tstats, self.pvalues, self.conf_int()]
        return pd.concat(columns, axis=1).rename_axis("parameter")

    @property
    def _names(self) -> pd.Index:
        return self.params.index

    def _series(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values, self._names.copy(), name=name, copy=True)

    def _chosen(self, params: Names | None) -> list[int]:
        return list(range(len(self._names))) if params is None else choose(params, self._names)

    def _wald_limits(
        self, uncertainty: Uncertainty, level: float, params: Names | None
    ) -> pd.DataFrame:
        half = np.sqrt(uncertainty.critical(level)) * uncertainty.errors
        limits = self.params.to_numpy()[:, None] + np.outer(half, [-1, 1])
        table = pd.DataFrame(limits, self._names.copy(), ["lower", "upper"])
        return table if params is None else table.iloc[self._chosen(params)]

    def _restrictions(self, hypothesis: Hypothesis) -> Expansion:
        """The hypothesis, without the part of it that one row or cluster would decide."""
        found = read_hypothesis(hypothesis, self.params, lambda: self._uncertainty.errors)
        uncertainty = self._uncertainty.mapped(found.jacobian)
        testable = uncertainty.testable()
        if len(independent((testable @ uncertainty.basis).T)) < len(testable):
            raise InputError("The restrictions repeat or contradict each other, or test nothing.")
        if len(testable) > (most := uncertainty.distribution.spare) + 1e-9:
            raise InputError(
                f"The sample has too few independent clusters to test {len(testable)} "
                f"restrictions at once. The most is {int(most)}."
            )
        if not 0 < len(testable) < len(found.values):
            return found
        names = pd.Index([f"the testable part of {describe(found)}"])
        return Expansion(names, testable @ found.values, testable @ found.jacobian, found.linear)

    def _wald_test(self, found: Expansion, uncertainty: Uncertainty) -> HypothesisTest:
        uncertainty = uncertainty.mapped(found.jacobian)
        stat = uncertainty.wald(found.values) if np.isfinite(uncertainty.errors).all() else 0.0
        pvalue, reference = uncertainty.joint_pvalue(stat), self._reference(uncertainty)
        return HypothesisTest("Wald", describe(found), stat, len(found.values), pvalue, reference)

    def _reference(self, uncertainty: Uncertainty) -> str:
        fewer = ", with wider tails where few clusters carry an estimate" * bool(
            uncertainty.clusters
        )
        return f"{uncertainty.distribution}{fewer}"

    def _tables(self) -> dict[str, pd.DataFrame]:
        headings = ["Estimate", "Std. error", "T-stat", "P-value", "Lower 95%", "Upper 95%"]
        return {"Parameters": self.to_frame().set_axis(headings, axis=1).rename_axis("Parameter")}

    def _notes(self) -> list[str]:
        notes = [f"P-values and limits use {self._reference(self._uncertainty)}."]
        if len(lost := self._names[np.isinf(self._uncertainty.errors)]):
            notes.append(
                f"One row or cluster alone decides {listing(lost)}, so the data cannot tell how "
                "large the error is. Look for a single treated unit, or a mistyped category."
            )
        return notes


@dataclass(frozen=True, eq=False, repr=False)
class DerivedEstimates(Coefficients):
    """Functions of a fit's parameters, with errors by the delta method."""

    _values: pd.Series
    _errors: Uncertainty

    def __repr__(self) -> str:
        return f"<DerivedEstimates: {listing(self._values.index)}>"

    @property
    def params(self) -> pd.Series:
        """The functions at the estimates."""
        return self._values.copy()

    @property
    def _uncertainty(self) -> Uncertainty:
        return self._errors

    def summary(self) -> Summary:
        """The functions' values, errors and intervals."""
        facts = {"Standard errors": f"delta method, {self._errors.method}"}
        return Summary("Functions of the parameters", facts, self._tables(), self._notes())


def describe(restrictions: Expansion) -> str:
    return ", ".join(map(str, dict.fromkeys(restrictions.names)))


def one_of(choice: Choice, what: str, *known: str) -> Choice:
    """`choice` in lower case, if it is one of the `known`."""
    if str(choice).lower() not in known:
        raise InputError(f"Unknown {what} {choice!r}. Choose from {', '.join(known)}.")
    return choice.lower()  # type: ignore[return-value]


def check_flags(**flags: object) -> None:
    for name, value in flags.items():
        if not (isinstance(value, int | np.bool_) and value in (0, 1)):
            raise InputError(f"{name} is True or False, not {value!r}.")
