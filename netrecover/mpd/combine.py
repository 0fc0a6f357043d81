"""The convex combination of estimates across gamma that has the least estimated risk."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Unpack

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.divergence import CressieRead, Divergence, DivergenceLike, as_divergence
from netrecover.errors import ConvergenceError, InfeasibleError, InputError, NetrecoverError
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.labels import as_index, listing
from netrecover.mpd.coefficients import check_flags, one_of
from netrecover.mpd.estimation.profile import Profile
from netrecover.mpd.fit import GAMMAS
from netrecover.mpd.fitted import COV_TYPES, CovType, ModelEstimate
from netrecover.mpd.inference.baselines import two_stage_estimate
from netrecover.mpd.inference.hypothesis import Names, choose
from netrecover.mpd.inference.jackknife import jackknife_2sls
from netrecover.mpd.inference.risk import (
    divergence_errors,
    loss_root,
    risks_with_2sls,
    simplex_minimum,
)
from netrecover.mpd.inference.uncertainty import HypothesisTest, Uncertainty
from netrecover.mpd.model.base import MomentModel
from netrecover.mpd.model.build_model import (
    Context,
    ModelLike,
    ModelOptions,
    formula_context,
    read_model,
)
from netrecover.mpd.model.covariance import Covariance
from netrecover.mpd.model.linear import LinearModel
from netrecover.mpd.result import MpdFit, solve_profile
from netrecover.summary import Summary, table_property


@dataclass(frozen=True, eq=False, repr=False)
class Combination(ModelEstimate):
    """A weighted mean of candidate estimates. A candidate goes by its gamma, or by "2SLS".

    Attributes
    ----------
    risk
        The combination's estimated risk. The weights minimise it, so it errs on the low side.
    """

    _fitted: MomentModel
    _fits: dict[Hashable, MpdFit]
    _failed: dict[Hashable, str]
    _candidates: pd.DataFrame
    _positions: Array
    loss: str
    risk: float
    cov_type: CovType

    def __repr__(self) -> str:
        return f"<Combination: {len(self.weights)} candidates, {self.nobs:,} rows>"

    @property
    def estimator(self) -> str:
        """The word "combination"."""
        return "combination"

    @property
    def fits(self) -> dict[Hashable, MpdFit]:
        """The minimum divergence candidates in full."""
        return dict(self._fits)

    @property
    def failed(self) -> dict[Hashable, str]:
        """Why each of the other divergences has no estimate."""
        return dict(self._failed)

    @property
    def weights(self) -> pd.Series:
        """Each candidate's weight."""
        return self._candidates["weight"].copy()

    @property
    def risks(self) -> pd.Series:
        """Each candidate's own estimated risk."""
        return self._candidates["risk"].copy()

    @table_property
    def estimates(self) -> pd.DataFrame:
        """Candidates by parameters."""
        rows = [self._model.params(position) for position in self._positions]
        return pd.DataFrame(rows, self._candidates.index, self._names)

    @table_property
    def candidate_errors(self) -> pd.DataFrame:
        """The standard errors of `estimates`."""
        errors = [self._uncertainty_of(name).errors for name in self._candidates.index]
        return pd.DataFrame(errors, self._candidates.index, self._names)

    @property
    def probabilities(self) -> pd.Series:
        """The candidates' probabilities, weighted. 2SLS reweights no row, so has the reference."""
        mixed = self.reference * self.weights.get("2SLS", 0.0)
        for fit, weight in zip(self._fits.values(), self.weights, strict=False):
            mixed += weight * fit.probabilities.to_numpy()
        return mixed.rename("probability")

    @property
    def overid(self) -> HypothesisTest:
        """That of the first divergence: the moments are the same for all candidates."""
        return self._first_fit.overid

    @property
    def overid_lm(self) -> HypothesisTest:
        """That of the first divergence."""
        return self._first_fit.overid_lm

    @property
    def overid_j(self) -> HypothesisTest:
        """That of the first divergence, or of two-step GMM if none has an estimate."""
        return (self._first_fit if self._fits else self.baseline("GMM")).overid_j

    def summary(self) -> Summary:
        """The estimates, and each candidate's weight and risk."""
        facts = self._facts() | {"Loss": self.loss, "Estimated risk": self.risk}
        candidates = self._candidates.rename(columns=str.capitalize)
        candidates.index = pd.Index(map(_spell, candidates.index), name="Candidate")
        tables = self._tables() | {"Candidates": candidates}
        notes = [f"Left out {_spell(name)}: {why}" for name, why in self._failed.items()]
        if not self._model.overid_df:
            notes.append("The model is exactly identified, so all candidates agree.")
        elif self._fits:
            tables["Over-identification"] = self._first_fit._overid_table()
        title = "Convex combination of minimum power divergence estimates"
        return Summary(title, facts, tables, self._notes() + notes)

    @property
    def _model(self) -> MomentModel:
        return self._fitted

    @property
    def _position(self) -> Array:
        return self._candidates["weight"].to_numpy() @ self._positions

    @property
    def _first_fit(self) -> MpdFit:
        if not self._fits:
            raise InputError("No divergence has an estimate, so only overid_j is available.")
        return next(iter(self._fits.values()))

    def _uncertainty_of(self, candidate: Hashable) -> Uncertainty:
        if candidate in self._fits:
            return self._fits[candidate]._uncertainty
        model = self._model
        assert isinstance(model, LinearModel)
        if self.cov_type == "jackknife":
            return jackknife_2sls(model).uncertainty()
        return two_stage_estimate(model).uncertainty(model)

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        """Errors that allow for the choice of weights, and for the bias that 2SLS brings.

        The candidates' mean squared errors about the combination are averaged, as by Burnham and
        Anderson. That assumes no gain from mixing, whatever the weights. The squared distance from
        the minimum divergence estimates, which have little bias, is then added. That distance can
        be small by chance, so with 2SLS no variance is taken below the first divergence's.
        """
        weights, gaps = self.weights.to_numpy(), self._positions - self._position
        bias = gaps[: len(self._fits) or 1].mean(axis=0)
        between = (gaps.T * weights) @ gaps + np.outer(bias, bias)
        errors = [self._uncertainty_of(name) for name in self._candidates.index[weights > 0]]
        parts = [[error.covariance.total, *error.covariance.partial] for error in errors]
        total, *partial = np.tensordot(weights[weights > 0], parts, 1) + between
        first = self._uncertainty_of(self._candidates.index[0])
        covariance = replace(first.covariance, total=total, partial=tuple(partial))
        if "2SLS" in self._candidates.index:
            covariance = Covariance(total, (*partial, first.covariance.total), cautious=True)
        return replace(first, covariance=covariance, method=f"{first.method}, model-averaged")


def combine_mpd(
    model: ModelLike | MpdFit | Combination,
    data: object = None,
    gammas: Iterable[DivergenceLike] = GAMMAS,
    loss: Names = "all",
    shrink: bool = True,
    *,
    cov_type: CovType | None = None,
    context: Context = 0,
    **options: Unpack[ModelOptions],
) -> Combination:
    """Average the estimates of several gammas, with the weights that minimise estimated risk.

    Parameters
    ----------
    model, data
        As for `fit_mpd`. Or give an earlier fit or combination alone, to reuse its work.
    gammas
        The candidate divergences. One that has no estimate is reported and left out.
    loss
        Whose squared errors count: "all" parameters, or a list of their names, each measured in
        its standard error; or "prediction", the mean squared error of the fitted values.
    shrink
        In a linear model, add two-stage least squares as a candidate. With weak instruments it
        lowers the risk much, at the price of a bias towards least squares.
    cov_type
        As for `fit_mpd`, and by default that of a fit given. The weights do not depend on it.
    context, options
        As for `fit_mpd`.

    Examples
    --------
    >>> import netrecover as nr
    >>> data = {"y": [4, 12, 8, 16, 8, 21], "x": [2, 5, 3, 8, 4, 9], "z": [0, 1, 0, 1, 0, 1]}
    >>> nr.combine_mpd("y ~ [x ~ z]", data).weights.index.tolist()
    [-1.0, -0.5, 0.0, 1.0, '2SLS']
    """
    check_flags(shrink=shrink)
    with one_blas_thread:
        if not isinstance(model, MpdFit | Combination):
            read, known = read_model(model, data, formula_context(model, context), options), []
        elif any(option is not None for option in (data, *options.values())):
            raise InputError("A fit brings its own data. Add only gammas=, loss= or shrink=.")
        else:
            read, cov_type = model._model, cov_type or model.cov_type
            known = [model] if isinstance(model, MpdFit) else list(model.fits.values())
        cov_type = one_of(cov_type or "jackknife", "cov_type", *COV_TYPES)
        root = loss_root(read, loss)
        fits, failed = _fit_each(read, gammas, known, cov_type)
        labels, positions = list(fits), [fit._position for fit in fits.values()]
        if shrink and isinstance(read, LinearModel):
            jackknives = [*(fit._jackknife for fit in fits.values()), jackknife_2sls(read)]
            risks = risks_with_2sls(read, positions, jackknives, root)
            labels, positions = [*labels, "2SLS"], [*positions, np.zeros(len(read.x))]
        elif fits:
            samples = [root @ divergence_errors(f._sandwich) for f in fits.values()]
            risks = np.tensordot(samples, samples, ([1, 2], [1, 2])) / samples[0].shape[1]
        else:
            raise next(iter(failed.values()))
    best = simplex_minimum(risks) if read.overid_df else np.full(len(labels), 1 / len(labels))
    index = as_index(labels).rename("candidate")
    return Combination(
        read,
        fits,
        {name: str(error) for name, error in failed.items()},
        pd.DataFrame({"weight": best, "risk": risks.diagonal()}, index),
        np.array(positions),
        loss if isinstance(loss, str) else listing(read.names[choose(loss, read.names)]),
        float(best @ risks @ best),
        cov_type,
    )


def _fit_each(
    model: MomentModel, gammas: Iterable[DivergenceLike], known: list[MpdFit], cov_type: CovType
) -> tuple[dict[Hashable, MpdFit], dict[Hashable, NetrecoverError]]:
    listed = [gammas] if isinstance(gammas, str) or not isinstance(gammas, Iterable) else gammas
    if not (divergences := list(dict.fromkeys(map(as_divergence, listed)))):
        raise InputError("Give at least one gamma to combine.")
    ready = {
        fit.divergence: fit if fit.cov_type == cov_type else replace(fit, cov_type=cov_type)
        for fit in known
        if not fit._profile.units.adjustment
    }
    failed: dict[Hashable, NetrecoverError] = {}
    fits, near = {}, None
    for divergence in divergences:
        profile = Profile(model, model.units, divergence, np.eye(model.basis.shape[1]))
        try:
            fit = ready.get(divergence) or solve_profile(profile, cov_type, near)
            fits[_name(divergence)], near = fit, fit._point
        except (ConvergenceError, InfeasibleError) as error:
            failed[_name(divergence)] = error
    return fits, failed


def _name(divergence: Divergence) -> Hashable:
    return divergence.gamma if isinstance(divergence, CressieRead) else str(divergence)


def _spell(name: Hashable) -> str:
    return f"gamma {name:g}" if isinstance(name, float) else str(name)
