"""The result of `fit_mpd`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from netrecover.divergence import Divergence, DivergenceLike, as_divergence
from netrecover.errors import InputError
from netrecover.inverse.operators import Array
from netrecover.inverse.selection import Score
from netrecover.mpd.coefficients import Coefficients
from netrecover.mpd.hypothesis import choose, read_hypothesis
from netrecover.mpd.inference import Calibration, HypothesisTest, Sandwich
from netrecover.mpd.model import Model
from netrecover.mpd.profile import Estimate, Profile
from netrecover.mpd.restriction import Restriction
from netrecover.mpd.risk import among_divergences, loss_root
from netrecover.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class MpdFit(Coefficients):
    """A minimum power divergence estimate, with its inference."""

    profile: Profile
    estimate: Estimate

    @classmethod
    def of(cls, profile: Profile, near: Estimate | None = None) -> MpdFit:
        """The fit at the least value of `profile`, searched from `near` if that is safe."""
        origin = np.zeros(len(profile.free))
        if starts := profile.model.starts():
            return cls(profile, profile.search(starts if len(starts) == 1 else [*starts, origin]))
        if near is None:
            return cls(profile, profile.search([origin]))
        return cls(profile, profile.search([near.position], near.tilt.multipliers))

    def __repr__(self) -> str:
        return f"<MpdFit: {len(self.params)} parameters, {self.nobs:,} rows, {self.divergence}>"

    @property
    def _model(self) -> Model:
        return self.profile.model

    @cached_property
    def _sandwich(self) -> Sandwich:
        return Sandwich(self.estimate, self.profile.units, self.divergence)

    @property
    def _calibration(self) -> Calibration:
        return self._sandwich.calibration

    @property
    def divergence(self) -> Divergence:
        """The divergence that was minimised."""
        return self.profile.divergence

    @property
    def distance(self) -> float:
        """The divergence of the implied probabilities from the reference."""
        return max(float(self.estimate.tilt.distance), 0.0)

    @property
    def params(self) -> pd.Series:
        """The estimates."""
        return self._series(self._model.params(self.estimate.position), "estimate")

    @property
    def cov(self) -> pd.DataFrame:
        """The estimates' covariance, robust to heteroskedasticity, with no small-sample factor."""
        basis, names = self._model.basis, self._model.names
        return pd.DataFrame(basis @ self._sandwich.covariance @ basis.T, names, names)

    @property
    def std_errors(self) -> pd.Series:
        """The square roots of the diagonal of `cov`."""
        variances = np.vecdot(self._model.basis @ self._sandwich.covariance, self._model.basis)
        return self._series(np.sqrt(np.maximum(variances, 0)), "std_error")

    @property
    def probabilities(self) -> pd.Series:
        """The implied probability of each row used."""
        return self._by_row(self.estimate.tilt.probabilities, "probability")

    @property
    def reference(self) -> pd.Series:
        """Each row's probability before the moments are imposed."""
        return self._by_row(self.profile.units.prior, "reference")

    def _by_row(self, probabilities: Array, name: str) -> pd.Series:
        rows = self._model.labels[self._model.kept]
        return pd.Series(self.profile.units.row_probabilities(probabilities), rows, name=name)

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
        return self.of(replace(self.profile, divergence=as_divergence(divergence)), self.estimate)

    def score(self) -> Score:
        """The estimated risk: the parameters' mean squared error, each in its standard errors.

        It has a loss per row or cluster, and those of one model's refits pair up.
        """
        if not self._model.freedom:
            return Score([], "the model is exactly identified, so all divergences agree")
        errors = among_divergences(self.profile, self.estimate)
        basis = f"estimated risk, from the influence of each of the {self.profile.units.kind}"
        return Score(errors.losses(loss_root(self._model, "all")), basis)

    def _adjusted(self, adjusted: bool) -> MpdFit:
        if not adjusted or self.profile.units.adjustment:
            return self
        return self.of(replace(self.profile, units=self.profile.units.adjusted()), self.estimate)

    def test(self, hypothesis: Any, method: str = "lr", adjusted: bool = False) -> HypothesisTest:
        """Test linear restrictions on the parameters.

        Parameters
        ----------
        hypothesis
            Text such as `"a = 0, b + 2 * c = 1"`, a dict of values, or `(R, r)` for
            `R @ params = r`. A parameter without a name is written `params[0]`.
        method
            "lr" compares the divergence with and without the restrictions, and is infinite if no
            probabilities meet them. "wald" needs no second fit. "lm" is the score test.
        adjusted
            Use adjusted empirical likelihood, whose statistic is always finite.
        """
        matrix, values, text = read_hypothesis(hypothesis, self._model.names)
        method = _one_of(method, "lr", "wald", "lm")
        fit = self._adjusted(adjusted)
        restriction = Restriction(fit.profile, fit._sandwich, matrix)
        restricted = None if method == "wald" else restriction.fit(values)
        if method == "wald":
            name, stat = "Wald", restriction.wald(values)
        elif method == "lr":
            name, stat = "LR", restriction.likelihood_ratio(restricted)
        else:
            name, stat = "LM", restriction.lagrange_multiplier(restricted)
        pvalue = float(fit._calibration.pvalue(stat, len(values)))
        test = HypothesisTest(name, text, stat, len(values), pvalue)
        if restricted is None:
            return test
        under = MpdFit(fit.profile, restricted)
        return replace(test, params=under.params, probabilities=under.probabilities)

    def conf_int(
        self, level: float = 0.95, method: str = "wald", params: Any = None, adjusted: bool = False
    ) -> pd.DataFrame:
        """The `lower` and `upper` limit of each parameter.

        Parameters
        ----------
        level
            The probability that an interval covers its parameter.
        method
            "wald" gives symmetric limits from the standard errors. "profile" gives the values
            around the estimate that the likelihood ratio test accepts; a limit may be infinite.
        params
            One name or several, to spare the work for the rest.
        adjusted
            Use adjusted empirical likelihood, which widens intervals in small samples.
        """
        names, fit = self._model.names, self._adjusted(adjusted)
        chosen = list(range(len(names))) if params is None else choose(params, names)
        if _one_of(method, "wald", "profile") == "wald":
            return Coefficients.conf_int(fit, level).iloc[chosen]
        critical = fit._calibration.critical(level)
        rows = [Restriction(fit.profile, fit._sandwich, np.eye(len(names))[[j]]) for j in chosen]
        limits = [[row.limit(critical, side) for side in (-1, 1)] for row in rows]
        return pd.DataFrame(limits, names[chosen], ["lower", "upper"])

    def summary(self) -> Summary:
        """The estimates, the tests of the model and the instruments' strength."""
        facts = self._facts() | {"Divergence": str(self.divergence)}
        tables, notes = self._tables(), self._notes()
        if self.profile.units.adjustment:
            facts["Adjustment"] = self.profile.units.adjustment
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


def _one_of(method: str, *known: str) -> str:
    if str(method).lower() not in known:
        raise InputError(f"Unknown method {method!r}. Choose from {', '.join(known)}.")
    return method.lower()
