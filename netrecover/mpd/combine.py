"""The convex combination of estimates across gamma that has the least estimated risk."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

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
from netrecover.mpd.inference.covariance import Calibration
from netrecover.mpd.inference.jackknife import (
    Errors,
    among_divergences,
    jackknife,
    jackknife_2sls,
    loss_root,
)
from netrecover.mpd.model.base import Model
from netrecover.mpd.model.build_model import callers_scope, read_model
from netrecover.mpd.model.linear import LinearModel
from netrecover.mpd.model.sampling_units import Sampling
from netrecover.mpd.result import MpdFit
from netrecover.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class Combination(Coefficients):
    """A weighted mean of candidate estimates. A candidate goes by its gamma, or by "2SLS".

    Attributes
    ----------
    weights, risks
        Each candidate's weight, and its own estimated risk.
    risk
        That of the combination. The weights minimise it, so it errs on the low side.
    estimates, candidate_errors
        Candidates by parameters: the estimates, and their jackknife standard errors.
    fits
        The minimum divergence candidates in full.
    failed
        Why each of the other divergences has no estimate.
    """

    model: Model
    loss: str
    weights: pd.Series
    risks: pd.Series
    risk: float
    estimates: pd.DataFrame
    candidate_errors: pd.DataFrame
    fits: dict[Hashable, MpdFit]
    failed: dict[Hashable, str]

    def __repr__(self) -> str:
        return f"<Combination: {len(self.weights)} candidates, {self.nobs:,} rows>"

    @property
    def _model(self) -> Model:
        return self.model

    @property
    def _margins(self) -> tuple[Array, Calibration]:
        return self.std_errors.to_numpy(), Calibration(self.model.units.size - 1)

    @property
    def params(self) -> pd.Series:
        """The weighted mean of the candidates' estimates."""
        return self._series(self.weights.to_numpy() @ self.estimates.to_numpy(), "estimate")

    @property
    def std_errors(self) -> pd.Series:
        """Errors that allow for the choice of weights, and for the bias that 2SLS brings.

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
        if not self.model.freedom:
            notes.append("The model is exactly identified, so all candidates agree.")
        tables = self._tables() | {"Candidates": candidates}
        title = "Convex combination of minimum power divergence estimates"
        return Summary(title, facts, tables, self._notes() + notes)


@one_blas_thread
def combine_mpd(
    model: Any,
    data: Any = None,
    gammas: Iterable[DivergenceLike] = GAMMAS,
    loss: Any = "all",
    shrink: bool = True,
    *,
    weights: Any = None,
    clusters: Any = None,
    instruments: Any = None,
    start: Any = None,
    jacobian: Callable[..., Any] | None = None,
    blocks: int | None = None,
    smoothing: int | None = None,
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
    weights, clusters, instruments, start, jacobian, blocks, smoothing
        As for `fit_mpd`.
    """
    options = (data, weights, clusters, instruments, start, jacobian, blocks, smoothing)
    if not isinstance(model, MpdFit | Combination):
        sampling = Sampling(weights, clusters, blocks, smoothing)
        read = read_model(model, data, instruments, start, jacobian, sampling, callers_scope())
        known = []
    elif any(option is not None for option in options):
        raise InputError("A fit brings its own data. Add only gammas=, loss= or shrink=.")
    else:
        read = model._model
        known = [model] if isinstance(model, MpdFit) else list(model.fits.values())
    root = loss_root(read, loss)
    fits, failed = _fit_each(read, gammas, known)
    if shrink and isinstance(read, LinearModel):
        return _combine(read, fits, failed, loss, root, jackknife_2sls(read))
    if not fits:
        raise next(iter(failed.values()))
    return _combine(read, fits, failed, loss, root, None)


def _combine(
    model: Model,
    fits: dict[Hashable, MpdFit],
    failed: dict[Hashable, NetrecoverError],
    loss: Any,
    root: Array,
    two_stage: Errors | None,
) -> Combination:
    labels, positions = list(fits), [fit.estimate.position for fit in fits.values()]
    errors = [jackknife(fit.profile, fit.estimate) for fit in fits.values()]
    if two_stage is None:
        judged = [among_divergences(fit.profile, fit.estimate) for fit in fits.values()]
    else:
        labels.append("2SLS")
        positions.append(np.zeros(model.basis.shape[1]))
        judged = errors = [*errors, two_stage]
    names, risks = as_index(labels).rename("candidate"), _risk_matrix(judged, root)
    best = simplex_minimum(risks) if model.freedom else np.full(len(names), 1 / len(names))
    spreads = [np.linalg.norm(model.basis @ error.shifts, axis=1) for error in errors]
    return Combination(
        model,
        loss if isinstance(loss, str) else listing(np.atleast_1d(loss)),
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


def _risk_matrix(errors: list[Errors], root: Array) -> Array:
    samples = np.array([error.samples(root).ravel() for error in errors])
    return samples @ samples.T / errors[0].shifts.shape[1]


def _fit_each(
    model: Model, gammas: Any, known: list[MpdFit]
) -> tuple[dict[Hashable, MpdFit], dict[Hashable, NetrecoverError]]:
    listed = gammas if pd.api.types.is_list_like(gammas) else [gammas]
    if not (divergences := list(dict.fromkeys(map(as_divergence, listed)))):
        raise InputError("Give at least one gamma to combine.")
    ready = {fit.divergence: fit for fit in known if not fit.profile.units.adjustment}
    failed: dict[Hashable, NetrecoverError] = {}
    fits, near = {}, None
    for divergence in divergences:
        profile = Profile(model, model.units, divergence, np.eye(model.basis.shape[1]))
        try:
            fits[_name(divergence)] = fit = ready.get(divergence) or MpdFit.of(profile, near)
            near = fit.estimate
        except (ConvergenceError, InfeasibleError) as error:
            failed[_name(divergence)] = error
    return fits, failed


def _name(divergence: Divergence) -> Hashable:
    return divergence.gamma if isinstance(divergence, CressieRead) else str(divergence)


def _spell(name: Hashable) -> str:
    return f"gamma {name:g}" if isinstance(name, float) else str(name)
