"""The result of `fit_mpd`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeVar

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.divergence import Divergence, DivergenceLike, as_divergence
from netrecover.errors import InputError
from netrecover.inverse.selection import Score
from netrecover.mpd.coefficients import Coefficients
from netrecover.mpd.estimation.multistart import search
from netrecover.mpd.estimation.profile import Profile, ProfilePoint
from netrecover.mpd.inference.covariance import HypothesisTest, NullDistribution, Sandwich
from netrecover.mpd.inference.hypothesis import Hypothesis, Names, choose, read_hypothesis
from netrecover.mpd.inference.jackknife import among_divergences, jackknife, loss_root
from netrecover.mpd.inference.restriction import Restriction
from netrecover.mpd.model.base import MomentModel
from netrecover.summary import Summary

Method = TypeVar("Method", bound=str)


@dataclass(frozen=True, eq=False, repr=False)
class MpdFit(Coefficients):
    """A minimum power divergence estimate, with its inference."""

    _profile: Profile
    _point: ProfilePoint

    @classmethod
    def of(cls, profile: Profile, near: ProfilePoint | None = None) -> MpdFit:
        """The fit at the least value of `profile`, searched from `near` if that is safe."""
        if starts := profile.model.starts():
            return cls(profile, search(profile, starts))
        if near is None:
            position, multipliers = profile.model.first_guess()
        else:
            position, multipliers = near.position, near.tilt.multipliers
        return cls(profile, search(replace(profile, guess=multipliers), [position]))

    def __repr__(self) -> str:
        return f"<MpdFit: {len(self.params)} parameters, {self.nobs:,} rows, {self.divergence}>"

    @property
    def _model(self) -> MomentModel:  # type: ignore[override]
        return self._profile.model

    @cached_property
    def _sandwich(self) -> Sandwich:
        return Sandwich(self._point, self._profile.units, self.divergence)

    @cached_property
    def _jackknife_covariance(self) -> Array:
        return jackknife(self._profile, self._point).covariance

    @property
    def _margins(self) -> tuple[Array, NullDistribution]:
        return self._errors(self._jackknife_covariance), self._sandwich.small_sample

    @property
    def divergence(self) -> Divergence:
        """The divergence that was minimised."""
        return self._profile.divergence

    @property
    def distance(self) -> float:
        """The divergence of the implied probabilities from the reference."""
        return max(float(self._point.tilt.distance), 0.0)

    @property
    def params(self) -> pd.Series:
        """The estimates."""
        return self._series(self._model.params(self._point.position), "estimate")

    @property
    def cov(self) -> pd.DataFrame:
        """The estimates' covariance, robust to heteroskedasticity, with no small-sample factor."""
        basis, names = self._model.basis, self._model.names
        return pd.DataFrame(basis @ self._sandwich.covariance @ basis.T, names, names)

    @property
    def std_errors(self) -> pd.Series:
        """The square roots of the diagonal of `cov`."""
        return self._series(self._errors(self._sandwich.covariance), "std_error")

    @property
    def probabilities(self) -> pd.Series:
        """The implied probability of each row used."""
        return self._by_row(self._point.tilt.probabilities, "probability")

    @property
    def reference(self) -> pd.Series:
        """Each row's probability before the moments are imposed."""
        return self._by_row(self._profile.units.prior, "reference")

    def _by_row(self, probabilities: Array, name: str) -> pd.Series:
        rows = self._model.labels[self._model.kept]
        return pd.Series(self._profile.units.row_probabilities(probabilities), rows, name=name)

    @property
    def overid(self) -> HypothesisTest:
        """The likelihood ratio test of the over-identifying restrictions."""
        return self._sandwich.overidentification["LR"]

    @property
    def overid_lm(self) -> HypothesisTest:
        """The Lagrange multiplier test of the over-identifying restrictions."""
        return self._sandwich.overidentification["LM"]

    @property
    def overid_j(self) -> HypothesisTest:
        """Hansen's J test of the over-identifying restrictions."""
        return self._sandwich.overidentification["J"]

    def refit(self, divergence: DivergenceLike) -> MpdFit:
        """The same model under another divergence, started from this fit."""
        return self.of(replace(self._profile, divergence=as_divergence(divergence)), self._point)

    def score(self) -> Score:
        """The estimated risk: the parameters' mean squared error, each in its standard errors.

        It has a loss per row or cluster, and those of one model's refits pair up.
        """
        if not self._model.overid_df:
            return Score([], "the model is exactly identified, so all divergences agree")
        if self._model.names.empty:
            return Score([], "the model has no parameter")
        errors = among_divergences(self._profile, self._point)
        basis = f"estimated risk, from the influence of each of the {self._profile.units.kind}"
        return Score(errors.losses(loss_root(self._model, "all")), basis)

    def _adjusted(self, adjusted: bool) -> MpdFit:
        if not adjusted or self._profile.units.adjustment:
            return self
        return self.of(replace(self._profile, units=self._profile.units.adjusted()), self._point)

    def test(
        self,
        hypothesis: Hypothesis,
        method: Literal["lr", "lm", "wald", "jackknife"] = "lr",
        adjusted: bool = False,
    ) -> HypothesisTest:
        """Test linear restrictions on the parameters.

        Parameters
        ----------
        hypothesis
            Text such as `"a = 0, b + 2 * c = 1"`, a dict of values, or `(R, r)` for
            `R @ params = r`. A parameter without a name is written `params[0]`.
        method
            "lr" compares the divergence with and without the restrictions, and is infinite if no
            probabilities meet them. "lm" is the score test. "wald" needs no second fit, nor does
            "jackknife", which holds its level best in small samples.
        adjusted
            Use adjusted empirical likelihood, whose statistic is always finite.
        """
        matrix, values, text = read_hypothesis(hypothesis, self._model.names)
        method = _one_of(method, "lr", "lm", "wald", "jackknife")
        fit = self._adjusted(adjusted)
        restriction, restricted = Restriction(fit._profile, fit._sandwich, matrix), None
        distribution = fit._sandwich.null_distribution
        if method == "jackknife":
            stat = restriction.wald(values, fit._jackknife_covariance)
            distribution = fit._sandwich.small_sample
        elif method == "wald":
            stat = restriction.wald(values, fit._sandwich.covariance)
        elif method == "lr":
            stat = restriction.likelihood_ratio(restricted := restriction.fit(values))
        else:
            stat = restriction.lagrange_multiplier(restricted := restriction.fit(values))
        name = method.upper() if len(method) == 2 else method.capitalize()
        pvalue = float(distribution.pvalue(stat, len(values)))
        test = HypothesisTest(name, text, stat, len(values), pvalue)
        if restricted is None:
            return test
        under = MpdFit(fit._profile, restricted)
        return replace(test, params=under.params, probabilities=under.probabilities)

    def conf_int(
        self,
        level: float = 0.95,
        method: Literal["jackknife", "wald", "profile"] = "jackknife",
        params: Names | None = None,
        adjusted: bool = False,
    ) -> pd.DataFrame:
        """The `lower` and `upper` limit of each parameter, by default from jackknife errors.

        Parameters
        ----------
        level
            The probability that an interval covers its parameter, such as 0.95.
        method
            "wald" gives the textbook limits from `std_errors`, which are too narrow when there are
            few rows or clusters per moment. "jackknife" corrects them for that. "profile" gives
            the values that the likelihood ratio test accepts; a limit may be infinite.
        params
            One name or several, to spare the work for the rest.
        adjusted
            Use adjusted empirical likelihood, which widens intervals in small samples.
        """
        names, fit = self._model.names, self._adjusted(adjusted)
        chosen = list(range(len(names))) if params is None else choose(params, names)
        method = _one_of(method, "jackknife", "wald", "profile")
        distribution = fit._sandwich.null_distribution
        if method == "jackknife":
            return Coefficients.conf_int(fit, level).iloc[chosen]
        if method == "wald":
            return distribution.intervals(fit.params, fit.std_errors.to_numpy(), level).iloc[chosen]
        rows = [Restriction(fit._profile, fit._sandwich, np.eye(len(names))[[j]]) for j in chosen]
        limits = [row.limits(distribution.critical(level)) for row in rows]
        return pd.DataFrame(limits, names[chosen], ["lower", "upper"])

    def summary(self) -> Summary:
        """The estimates, the tests of the model and the instruments' strength."""
        facts = self._facts() | {"Divergence": str(self.divergence)}
        tables, notes = self._tables(), self._notes()
        notes.append(
            "Std. errors and T-stats are the usual robust ones. P-values and limits use jackknife "
            "errors and Student's t instead, to hold their level in small samples, so the limits "
            'are not the estimate +/- 1.96 std. errors. conf_int(method="wald") uses std. errors.'
        )
        if unused := int((self.probabilities < 1e-9 * self.reference).sum()):
            notes.append(f"The fit gives no probability to {unused:,} of the rows.")
        if self._profile.units.adjustment:
            facts["Adjustment"] = self._profile.units.adjustment
        if not self.overid.df:
            notes.append("The model is exactly identified, so every divergence gives this fit.")
            return Summary("Minimum power divergence estimate", facts, tables, notes)
        tests = self._sandwich.overidentification
        tables["Over-identification"] = pd.DataFrame(
            [[test.stat, test.df, test.pvalue] for test in tests.values()],
            pd.Index(tests, name="Test"),
            ["Statistic", "df", "P-value"],
        )
        if self.overid.pvalue < 0.01:
            notes.append("The data reject the moments, so the estimate may depend on gamma.")
        return Summary("Minimum power divergence estimate", facts, tables, notes)


def _one_of(method: Method, *known: str) -> Method:
    if str(method).lower() not in known:
        raise InputError(f"Unknown method {method!r}. Choose from {', '.join(known)}.")
    return method.lower()  # type: ignore[return-value]
