"""The convex combination of estimates across gamma that has the least estimated risk."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Unpack

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.divergence import CressieRead, Divergence, DivergenceLike, as_divergence
from netrecover.errors import ConvergenceError, InfeasibleError, InputError, NetrecoverError
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.labels import as_index, listing
from netrecover.mpd.coefficients import Coefficients
from netrecover.mpd.estimation.profile import Profile
from netrecover.mpd.fit import GAMMAS
from netrecover.mpd.inference.covariance import NullDistribution
from netrecover.mpd.inference.hypothesis import Names, choose
from netrecover.mpd.inference.jackknife import (
    EstimationError,
    among_divergences,
    jackknife,
    jackknife_2sls,
    loss_root,
)
from netrecover.mpd.model.base import MomentModel
from netrecover.mpd.model.build_model import (
    Context,
    ModelLike,
    ModelOptions,
    formula_context,
    read_model,
)
from netrecover.mpd.model.linear import LinearModel
from netrecover.mpd.result import MpdFit
from netrecover.summary import Summary, table_property


@dataclass(frozen=True, eq=False, repr=False)
class Combination(Coefficients):
    """A weighted mean of candidate estimates. A candidate goes by its gamma, or by "2SLS".

    Attributes
    ----------
    risk
        That of the combination. The weights minimise it, so it errs on the low side.
    fits
        The minimum divergence candidates in full.
    failed
        Why each of the other divergences has no estimate.
    """

    _model: MomentModel
    loss: str
    _weights: pd.Series
    _risks: pd.Series
    risk: float
    _estimates: pd.DataFrame
    _candidate_errors: pd.DataFrame
    fits: dict[Hashable, MpdFit]
    failed: dict[Hashable, str]

    @table_property
    def weights(self) -> pd.Series:
        """Each candidate's weight."""
        return self._weights

    @table_property
    def risks(self) -> pd.Series:
        """Each candidate's own estimated risk."""
        return self._risks

    @table_property
    def estimates(self) -> pd.DataFrame:
        """Candidates by parameters."""
        return self._estimates

    @table_property
    def candidate_errors(self) -> pd.DataFrame:
        """The jackknife standard errors of `estimates`."""
        return self._candidate_errors

    def __repr__(self) -> str:
        return f"<Combination: {len(self.weights)} candidates, {self.nobs:,} rows>"

    @property
    def _margins(self) -> tuple[Array, NullDistribution]:
        return self.std_errors.to_numpy(), NullDistribution(self._model.units.size - 1)

    @property
    def params(self) -> pd.Series:
        """The weighted mean of the candidates' estimates."""
        return self._series(self.weights.to_numpy() @ self.estimates.to_numpy(), "estimate")

    @property
    def std_errors(self) -> pd.Series:
        """EstimationError that allow for the choice of weights, and for the bias that 2SLS brings.

        The candidates' root mean squared errors about the combination are averaged, as by Buckland,
        Burnham and Augustin. That assumes no gain from mixing, whatever the weights. The distance
        from the minimum divergence estimates, which have little bias, is then added in squares.
        """
        weights, estimates = self.weights.to_numpy(), self.estimates.to_numpy()
        gaps = estimates - weights @ estimates
        spread = weights @ np.hypot(self.candidate_errors.to_numpy(), gaps)
        bias = gaps[: len(self.fits) or 1].mean(axis=0)
        return self._series(np.hypot(spread, bias), "std_error")

    def summary(self) -> Summary:
        """The estimates, and each candidate's weight and risk."""
        facts = self._facts() | {"Loss": self.loss, "Estimated risk": self.risk}
        candidates = pd.DataFrame({"Weight": self.weights, "Risk": self.risks})
        candidates.index = pd.Index(map(_spell, candidates.index), name="Candidate")
        notes = [f"Left out {_spell(name)}: {why}" for name, why in self.failed.items()]
        if not self._model.overid_df:
            notes.append("The model is exactly identified, so all candidates agree.")
        tables = self._tables() | {"Candidates": candidates}
        title = "Convex combination of minimum power divergence estimates"
        return Summary(title, facts, tables, self._notes() + notes)


def combine_mpd(
    model: ModelLike | MpdFit | Combination,
    data: object = None,
    gammas: Iterable[DivergenceLike] = GAMMAS,
    loss: Names = "all",
    shrink: bool = True,
    *,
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
    context, options
        As for `fit_mpd`.

    Examples
    --------
    >>> import netrecover as nr
    >>> data = {"y": [4, 12, 8, 16, 8, 21], "x": [2, 5, 3, 8, 4, 9], "z": [0, 1, 0, 1, 0, 1]}
    >>> nr.combine_mpd("y ~ [x ~ z]", data).weights.index.tolist()
    [-1.0, -0.5, 0.0, 1.0, '2SLS']
    """
    with one_blas_thread:
        if not isinstance(model, MpdFit | Combination):
            read, known = read_model(model, data, formula_context(model, context), **options), []
        elif any(option is not None for option in (data, *options.values())):
            raise InputError("A fit brings its own data. Add only gammas=, loss= or shrink=.")
        else:
            read = model._model
            known = [model] if isinstance(model, MpdFit) else list(model.fits.values())
        root = loss_root(read, loss)
        fits, failed = _fit_each(read, gammas, known)
        two_stage = jackknife_2sls(read) if shrink and isinstance(read, LinearModel) else None
        if not fits and two_stage is None:
            raise next(iter(failed.values()))
        return _combine(read, fits, failed, loss, root, two_stage)


def _combine(
    model: MomentModel,
    fits: dict[Hashable, MpdFit],
    failed: dict[Hashable, NetrecoverError],
    loss: Names,
    root: Array,
    two_stage: EstimationError | None,
) -> Combination:
    labels, positions = list(fits), [fit._point.position for fit in fits.values()]
    errors = [jackknife(fit._profile, fit._point) for fit in fits.values()]
    if two_stage is None:
        judged = [among_divergences(fit._profile, fit._point) for fit in fits.values()]
    else:
        labels.append("2SLS")
        positions.append(np.zeros(model.basis.shape[1]))
        judged = errors = [*errors, two_stage]
    names, risks = as_index(labels).rename("candidate"), _risk_matrix(judged, root)
    best = simplex_minimum(risks) if model.overid_df else np.full(len(names), 1 / len(names))
    spreads = [np.linalg.norm(model.basis @ error.shifts, axis=1) for error in errors]
    return Combination(
        model,
        loss if isinstance(loss, str) else listing(model.names[choose(loss, model.names)]),
        pd.Series(best, names, name="weight"),
        pd.Series(risks.diagonal(), names, name="risk"),
        float(best @ risks @ best),
        pd.DataFrame([model.params(position) for position in positions], names, model.names),
        pd.DataFrame(spreads, names, model.names),
        fits,
        {name: str(error) for name, error in failed.items()},
    )


def simplex_minimum(risks: Array) -> Array:
    """The non-negative `a` that sums to 1 and minimises `a' risks a`. Ties split evenly."""
    from scipy.optimize import nnls

    scales = np.sqrt(np.where(risks.diagonal() > 0, risks.diagonal(), 1.0))
    root = np.linalg.cholesky(risks / np.outer(scales, scales) + 1e-10 * np.eye(len(risks))).T
    # With the sum as one more residual, the least-squares solution is a multiple of the answer.
    matrix = np.vstack([root, scales.min() / scales])
    weights = nnls(matrix, np.append(np.zeros(len(risks)), 1.0))[0] / scales
    return weights / weights.sum()


def _risk_matrix(errors: list[EstimationError], root: Array) -> Array:
    samples = np.array([error.samples(root).ravel() for error in errors])
    return samples @ samples.T / errors[0].shifts.shape[1]


def _fit_each(
    model: MomentModel, gammas: Iterable[DivergenceLike], known: list[MpdFit]
) -> tuple[dict[Hashable, MpdFit], dict[Hashable, NetrecoverError]]:
    listed = [gammas] if isinstance(gammas, str) or not isinstance(gammas, Iterable) else gammas
    if not (divergences := list(dict.fromkeys(map(as_divergence, listed)))):
        raise InputError("Give at least one gamma to combine.")
    ready = {fit.divergence: fit for fit in known if not fit._profile.units.adjustment}
    failed: dict[Hashable, NetrecoverError] = {}
    fits, near = {}, None
    for divergence in divergences:
        profile = Profile(model, model.units, divergence, np.eye(model.basis.shape[1]))
        try:
            fits[_name(divergence)] = fit = ready.get(divergence) or MpdFit.of(profile, near)
            near = fit._point
        except (ConvergenceError, InfeasibleError) as error:
            failed[_name(divergence)] = error
    return fits, failed


def _name(divergence: Divergence) -> Hashable:
    return divergence.gamma if isinstance(divergence, CressieRead) else str(divergence)


def _spell(name: Hashable) -> str:
    return f"gamma {name:g}" if isinstance(name, float) else str(name)
