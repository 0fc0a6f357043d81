"""The result of `fit_mpd`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.divergence import Divergence, DivergenceLike, as_divergence
from netrecover.errors import InputError
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.inverse.selection import Score
from netrecover.mpd.coefficients import check_flags, describe, one_of
from netrecover.mpd.estimation.multistart import search
from netrecover.mpd.estimation.profile import Profile, ProfilePoint
from netrecover.mpd.fitted import CovType, ModelEstimate
from netrecover.mpd.inference.hypothesis import Hypothesis, Names
from netrecover.mpd.inference.jackknife import Jackknife, jackknife, with_refits
from netrecover.mpd.inference.restriction import Restriction
from netrecover.mpd.inference.risk import divergence_errors, loss_root
from netrecover.mpd.inference.sandwich import Sandwich
from netrecover.mpd.inference.uncertainty import HypothesisTest, Uncertainty
from netrecover.mpd.model.base import MomentModel
from netrecover.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class MpdFit(ModelEstimate):
    """A minimum power divergence estimate, with its inference.

    Attributes
    ----------
    cov_type
        "jackknife" or "asymptotic": the source of every standard error, p-value and interval.
    """

    _profile: Profile
    _point: ProfilePoint
    cov_type: CovType = "jackknife"

    def __repr__(self) -> str:
        return f"<MpdFit: {len(self.params)} parameters, {self.nobs:,} rows, {self.divergence}>"

    @property
    def divergence(self) -> Divergence:
        """The divergence that was minimised."""
        return self._profile.divergence

    @property
    def estimator(self) -> str:
        """The divergence's short name."""
        return str(self.divergence).partition(" (")[0]

    @property
    def distance(self) -> float:
        """The divergence of the implied probabilities from the reference."""
        return max(float(self._point.tilt.distance), 0.0)

    @property
    def probabilities(self) -> pd.Series:
        """The implied probability of each row used."""
        return self._by_row(self._point.tilt.probabilities, "probability")

    @property
    def overid(self) -> HypothesisTest:
        """The test of the over-identifying restrictions: the raw LR statistic, and J's p-value.

        LR itself is far from chi-squared unless there are very many rows or clusters per moment.
        """
        return self._overidentification["LR"]

    @property
    def overid_lm(self) -> HypothesisTest:
        """The raw Lagrange multiplier statistic of the same restrictions, and J's p-value."""
        return self._overidentification["LM"]

    @property
    def overid_j(self) -> HypothesisTest:
        """Hansen's J with the plain covariance, against its small-sample distribution."""
        return self._overidentification["J"]

    def refit(self, divergence: DivergenceLike) -> MpdFit:
        """The same model under another divergence, started from this fit."""
        profile = replace(self._profile, divergence=as_divergence(divergence))
        return solve_profile(profile, self.cov_type, self._point)

    def score(self) -> Score:
        """The estimated risk: the parameters' mean squared error, each in its standard errors.

        It has a loss per row or cluster, and those of one model's refits pair up.
        """
        if not self._model.overid_df:
            return Score([], "the model is exactly identified, so all divergences agree")
        if self._model.names.empty:
            return Score([], "the model has no parameter")
        errors = loss_root(self._model, "all") @ divergence_errors(self._sandwich)
        basis = f"estimated risk, from the influence of each of the {self._profile.units.kind}"
        return Score(np.square(errors).sum(axis=0), basis)

    def test(
        self,
        hypothesis: Hypothesis,
        method: Literal["scaled_lr", "lr", "lm", "wald", "jackknife"] | None = None,
        adjusted: bool = False,
    ) -> HypothesisTest:
        """Test restrictions on the parameters.

        Parameters
        ----------
        hypothesis
            Text such as `"a = 0, b + 2 * c = 1"` or `"a / b = 1"`, a dict of values, `(R, r)` for
            `R @ params = r`, or a function of `params` that is zero. A parameter without a name
            is written `params[0]`.
        method
            "lr" compares the divergence with and without the restrictions, and is infinite if no
            probabilities meet them. "scaled_lr", the default, has the same statistic, but scales
            it to agree with `cov` for its p-value. "lm" is the score test. "wald" uses `cov`, and
            is the default for nonlinear restrictions. "jackknife" is "wald" with jackknife errors.
        adjusted
            Use adjusted empirical likelihood, whose statistic is always finite.
        """
        fit = self._adjusted(adjusted)
        found = fit._restrictions(hypothesis)
        default = "scaled_lr" if self.cov_type == "jackknife" else "lr"
        known = "scaled_lr", "lr", "lm", "wald", "jackknife"
        chosen = one_of(method or (default if found.linear else "wald"), "method", *known)
        uncertainty = fit._jackknife_uncertainty if chosen == "jackknife" else fit._uncertainty
        own = uncertainty.mapped(found.jacobian)
        if chosen in ("wald", "jackknife") or np.isinf(own.errors).any():
            return fit._wald_test(found, uncertainty)
        if not found.linear:
            raise InputError(f'The {chosen} test needs linear restrictions. Use method="wald".')
        restriction = Restriction(fit._sandwich, found.jacobian)
        restricted, law = restriction.fit(-found.values), fit._sandwich.null_distribution
        statistic = (
            restriction.lagrange_multiplier if chosen == "lm" else restriction.likelihood_ratio
        )
        stat, df = statistic(restricted), len(found.values)
        pvalue, reference = float(law.pvalue(stat, df)), f"the statistic against {law}"
        if chosen == "scaled_lr":
            scale = restriction.scale(found.values, own)
            pvalue = own.joint_pvalue(stat * scale)
            reference = f"{scale:.3g} times the statistic against {self._reference(own)}"
            # The few rows or clusters that bear on a restriction can all miss it by chance.
            if np.isinf(stat) and (
                restriction.profile.free.size or fit._model.units.kind != "rows"
            ):
                pvalue = fit._wald_test(found, uncertainty).pvalue
                reference = "the Wald test, since no probabilities meet the hypothesis"
        name = "LM" if chosen == "lm" else "LR"
        test = HypothesisTest(name, describe(found), stat, df, pvalue, reference)
        if restricted is None:
            return test
        under = MpdFit(fit._profile, restricted)
        return replace(test, params=under.params, probabilities=under.probabilities)

    def conf_int(
        self,
        level: float = 0.95,
        method: Literal["wald", "jackknife", "profile", "scaled_profile"] = "wald",
        params: Names | None = None,
        adjusted: bool = False,
    ) -> pd.DataFrame:
        """The `lower` and `upper` limit of each parameter, by default from `std_errors`.

        Parameters
        ----------
        level
            The probability that an interval covers its parameter, such as 0.95.
        method
            "wald" uses `std_errors`, and "jackknife" uses jackknife errors whatever `cov_type` is.
            "profile" gives the values that the "lr" test accepts, and "scaled_profile" those that
            "scaled_lr" does. Such a limit may be infinite.
        params
            One name or several, to spare the work for the rest.
        adjusted
            Use adjusted empirical likelihood, which widens intervals in small samples.
        """
        fit = self._adjusted(adjusted)
        method = one_of(method, "method", "wald", "jackknife", "profile", "scaled_profile")
        if method in ("wald", "jackknife"):
            uncertainty = fit._uncertainty if method == "wald" else fit._jackknife_uncertainty
            return fit._wald_limits(uncertainty, level, params)
        chosen, limits = self._chosen(params), []
        for row in np.eye(len(self._names))[chosen, None]:
            critical = fit._sandwich.null_distribution.critical(level)
            if np.isinf((own := fit._uncertainty.mapped(row)).errors[0]):
                limits.append(np.array([-np.inf, np.inf]))
                continue
            restriction = Restriction(fit._sandwich, row)
            if method == "scaled_profile":
                critical = own.critical(level)[0] / restriction.scale(np.ones(1), own)
            limits.append(restriction.limits(critical))
        return pd.DataFrame(limits, self._names[chosen], ["lower", "upper"])

    def summary(self) -> Summary:
        """The estimates, the tests of the model and the instruments' strength."""
        facts = self._facts() | {"Divergence": str(self.divergence)}
        tables, notes = self._tables(), self._notes()
        if unused := int((self.probabilities < 1e-9 * self.reference).sum()):
            notes.append(f"The fit gives no probability to {unused:,} of the rows.")
        if self._profile.units.adjustment:
            facts["Adjustment"] = self._profile.units.adjustment
        if self._model.overid_df:
            tables["Over-identification"] = self._overid_table()
            notes.append("LR and LM are raw statistics. J's p-value allows for the sample's size.")
            if self.overid.pvalue < 0.01:
                notes.append("The data reject the moments, so the estimate may depend on gamma.")
        else:
            notes.append("The model is exactly identified, so every divergence gives this fit.")
        return Summary("Minimum power divergence estimate", facts, tables, notes)

    @property
    def _model(self) -> MomentModel:
        return self._profile.model

    @property
    def _position(self) -> Array:
        return self._point.position

    @cached_property
    def _sandwich(self) -> Sandwich:
        return Sandwich(self._point, self._profile)

    @cached_property
    def _overidentification(self) -> dict[str, HypothesisTest]:
        with one_blas_thread:
            return self._sandwich.overidentification()

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        if self.cov_type == "jackknife":
            return self._jackknife_uncertainty
        sandwich, basis = self._sandwich, self._model.basis
        return Uncertainty("asymptotic", basis, sandwich.covariance, sandwich.null_distribution)

    @cached_property
    def _jackknife_uncertainty(self) -> Uncertainty:
        with one_blas_thread:
            return with_refits(self._jackknife, self._profile, self._point).uncertainty()

    @cached_property
    def _jackknife(self) -> Jackknife:
        return jackknife(self._profile, self._point)

    def _overid_table(self) -> pd.DataFrame:
        tests = self._overidentification
        rows = {
            name: (test.stat, test.df, test.pvalue if name == "J" else np.nan)
            for name, test in tests.items()
        }
        table = pd.DataFrame.from_dict(rows, "index", columns=["Statistic", "df", "P-value"])
        return table.rename_axis("Test")

    def _adjusted(self, adjusted: bool) -> MpdFit:
        check_flags(adjusted=adjusted)
        if not adjusted or self._profile.units.adjustment:
            return self
        profile = replace(self._profile, units=self._profile.units.adjusted())
        return solve_profile(profile, self.cov_type, self._point)


@one_blas_thread
def solve_profile(profile: Profile, cov_type: CovType, near: ProfilePoint | None = None) -> MpdFit:
    """The fit at the least value of `profile`, searched from `near` if that is safe."""
    if starts := profile.model.starts():
        return MpdFit(profile, search(profile, starts), cov_type)
    if near is None:
        position, multipliers = profile.model.first_guess()
    else:
        position, multipliers = near.position, near.tilt.multipliers
    return MpdFit(profile, search(replace(profile, guess=multipliers), [position]), cov_type)
