"""Any fit across divergences: how each does, which is best, and whether it matters."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from netrecover.aliases import DemandLike, VectorLike
from netrecover.arrays import Array
from netrecover.columns import demand_table
from netrecover.divergence import Divergence, DivergenceLike, as_divergence
from netrecover.errors import InputError
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.inverse.selection import (
    DEFAULT_GAMMAS,
    Candidate,
    Refittable,
    best,
    refit_path,
    scored,
    standard_error,
)
from netrecover.labels import align, as_pandas, listing, locate
from netrecover.parallel import parallel_map
from netrecover.summary import Result, Summary, table_property

_CLEAR = 0.977  # two standard errors of a paired difference, where the losses are many
_RESAMPLES = 400


@one_blas_thread
def compare(
    fit: Refittable,
    divergences: Iterable[DivergenceLike] = DEFAULT_GAMMAS,
    truth: VectorLike | DemandLike | None = None,
    seed: int = 0,
) -> Comparison:
    """Refit under several divergences, and score each on data that it did not see.

    Parameters
    ----------
    fit
        A recovery, a flow estimate or series, an MPD fit, a discrete update, a balanced table or
        transitions.
    divergences
        Gammas, names or `Divergence` objects. One that fails is shown as failed.
    truth
        The true unknowns, flows, parameters or probabilities, if a simulation knows them.
    seed
        For the resampling behind the weights of the convex combination.

    Examples
    --------
    >>> import netrecover as nr
    >>> nr.compare(nr.recover([[1, 2, 3]], [2.3]), [0, 1]).estimates.round(3).iloc[0].tolist()
    [0.195, 0.183]
    """
    if not (hasattr(fit, "refit") and hasattr(fit, "score")):
        raise InputError(
            f"This {type(fit).__name__} has no divergence to vary. Compare a result of recover, "
            "recover_od, fit_mpd, Discrete.update, balance or recover_transitions."
        )
    one = isinstance(divergences, str) or not isinstance(divergences, Iterable)
    wanted = list(dict.fromkeys(map(as_divergence, [divergences] if one else divergences)))  # type: ignore[arg-type]
    if not wanted:
        raise InputError("There are no divergences to compare.")
    true = None if truth is None else _true_values(fit, truth)
    return Comparison(fit, tuple(parallel_map(scored, refit_path(fit, wanted))), true, seed)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """One problem, solved under several divergences."""

    _first: Any
    _candidates: tuple[Candidate, ...]
    _truth: Array | None
    _seed: int

    def __repr__(self) -> str:
        choice = "no choice" if self.best is None else f"best {self.best}"
        return f"<Comparison of {len(self._candidates)} divergences, {choice}>"

    @property
    def fits(self) -> dict[Divergence, Any]:
        """The fits that succeeded."""
        return {c.divergence: c.fit for c in self._candidates if c.fit is not None}

    @property
    def best(self) -> Divergence | None:
        """The divergence with the least score; None if the data cannot choose."""
        return None if self._winner is None else self._winner.divergence

    @table_property
    def table(self) -> pd.DataFrame:
        """A row per divergence.

        `fit` is the relative miss of the data (for MPD, the LR statistic). `score` is the loss
        on held-out data (for MPD, the estimated risk), with its `score_se`. `distance` is the
        divergence from the prior. `true_error` is `sum |error| / sum truth` (for MPD, the root
        mean square error in standard errors). `status` says how it stands against the best.
        """
        rows = {str(c.divergence): self._row(c) for c in self._candidates}
        columns = ["gamma", "fit", "score", "score_se", "distance"]
        columns += ["status"] if self._truth is None else ["true_error", "status"]
        table = pd.DataFrame.from_dict(rows, orient="index")
        return table.reindex(index=list(rows), columns=columns).rename_axis("divergence")

    @table_property
    def estimates(self) -> pd.DataFrame:
        """A row per unknown, and a column per divergence that succeeded."""
        values = {
            str(divergence): _estimate(fit).to_numpy() for divergence, fit in self.fits.items()
        }
        return pd.DataFrame(values, _estimate(self._first).index).rename_axis(columns="divergence")

    def sensitive(self, n: int = 10) -> pd.DataFrame:
        """The `n` unknowns that depend most on the divergence, with their range.

        The `spread` is in the unknowns' own units; for MPD, in standard errors.
        """
        least, greatest = self.estimates.min(axis=1), self.estimates.max(axis=1)
        spread = (greatest - least) / (self._first.std_errors if self._is_model else 1)
        table = pd.DataFrame({"least": least, "greatest": greatest, "spread": spread})
        return table.nlargest(n, "spread")

    @table_property
    def weights(self) -> pd.Series:
        """The convex combination's weights.

        For MPD they minimise the estimated risk. Otherwise each is the share of resamples of the
        held-out losses in which that divergence is best; with no scores they are equal.
        """
        weights = pd.Series(0.0, self.estimates.columns, name="weight")
        if self._is_model and self.fits:
            from netrecover.mpd.combine import combine_mpd  # slow to import

            mixed = combine_mpd(self._first, gammas=list(self.fits), shrink=False)
            for name, fit in mixed.fits.items():
                weights[str(fit.divergence)] = mixed.weights[name]
            return weights
        if self._winner is None:
            return weights + 1 / max(weights.size, 1)
        judged = [c for c in self._candidates if c.score is not None and np.isfinite(c.score)]
        losses = np.array([c.score.losses for c in judged if c.score is not None])
        rng = np.random.default_rng(self._seed)
        wins = [
            (losses @ rng.exponential(size=losses.shape[1])).argmin() for _ in range(_RESAMPLES)
        ]
        shares = np.bincount(wins, minlength=len(judged)) / _RESAMPLES
        weights[[str(c.divergence) for c in judged]] = shares
        return weights

    @property
    def combined(self) -> pd.Series:
        """The convex combination of the estimates. It meets every exact linear measurement."""
        return (self.estimates @ self.weights).rename("combined")

    @cached_property
    def verdict(self) -> str:
        """Which divergence to take, and whether it matters, in plain words."""
        if not self.fits:
            return "Every divergence failed."
        return f"{self._choice()} {self._effect()}".strip()

    def summary(self) -> Summary:
        table = self.table.drop(columns="gamma")
        failed = table["status"].str.startswith("failed")
        notes = [f"{name} {status}" for name, status in table["status"][failed].items()]
        tables = {"Divergences": table.assign(status=table["status"].mask(failed, "failed"))}
        facts = {"Best": "the data cannot choose" if self.best is None else str(self.best)}
        if self._winner is not None and self._winner.score is not None:
            facts["Scored on"] = self._winner.score.basis
        if len(self.fits) > 1:
            tables["Most dependent on the divergence"] = self.sensitive(5)
        return Summary("Comparison of divergences", facts, tables, [self.verdict, *notes])

    @cached_property
    def _winner(self) -> Candidate | None:
        return best(self._candidates)

    @property
    def _is_model(self) -> bool:
        return hasattr(self._first, "params")

    def _row(self, candidate: Candidate) -> dict[str, Any]:
        row = {
            "gamma": getattr(candidate.divergence, "gamma", np.nan),
            "status": self._status(candidate),
        }
        if (fit := candidate.fit) is not None:
            row |= {"fit": _misfit(fit), "distance": fit.distance}
            if self._truth is not None:
                error = _estimate(fit).to_numpy() - self._truth
                if self._is_model:
                    row["true_error"] = np.sqrt(np.mean((error / self._first.std_errors) ** 2))
                else:
                    row["true_error"] = abs(error).sum() / (abs(self._truth).sum() or 1.0)
        if (score := candidate.score) is not None:
            row |= {"score": float(score), "score_se": score.standard_error}
        return row

    def _status(self, candidate: Candidate) -> str:
        winner = self._winner
        if candidate.error is not None:
            return f"failed: {candidate.error}"
        if candidate.score is None or np.isnan(candidate.score):
            return "not scored"
        if np.isinf(candidate.score):
            return "worse"
        if winner is None or winner.score is None:
            return "tied"
        if candidate is winner:
            return "best"
        behind = candidate.score.losses - winner.score.losses
        noise = stdtrit(behind.size - 1, _CLEAR) * standard_error(behind)
        return "worse" if behind.mean() > noise else "within noise"

    def _choice(self) -> str:
        if self.best is None:
            scores = [c.score for c in self._candidates if c.score is not None]
            reasons = [score.basis for score in scores if np.isnan(score)]
            reason = reasons[0].rstrip(".") if reasons else "nothing scores differently"
            return f"The data cannot choose a divergence: {reason[:1].lower()}{reason[1:]}."
        status = self.table["status"]
        close, worse = (status.index[status == word] for word in ("within noise", "worse"))
        lead = f"The best score is that of {self.best}"
        if close.empty:
            return f"{lead}, clearly." if len(worse) else f"{lead}, the only one that was scored."
        if worse.empty:
            return f"{lead}, but all the differences are within noise."
        return f"{lead}. Within noise of it: {listing(close)}. Clearly worse: {listing(worse)}."

    def _effect(self) -> str:
        if len(self.fits) < 2:
            return ""
        spread = self.sensitive(len(self.estimates))["spread"]
        if self._is_model:
            moved, little = spread.max(), 0.25
            size = f"the most that a parameter moves is {moved:.2g} standard errors"
        else:
            moved, little = spread.sum() / (self.estimates.abs().sum().mean() or 1), 0.05
            size = f"the estimates' ranges sum to {moved:.1%} of their total"
        return f"The choice {'matters little' if moved < little else 'matters'}: {size}."


def _estimate(fit: Refittable) -> pd.Series:
    """What a fit estimates, as one labelled vector."""
    if hasattr(fit, "times") and hasattr(fit, "flows"):
        return fit.flows.set_index(["time", "origin", "destination"])["flow"]
    return _first_of(fit, "params", "x", "probabilities")


def _misfit(fit: Refittable) -> float:
    if hasattr(fit, "overid"):
        return float(fit.overid.stat)
    if hasattr(fit, "moments"):
        moments = fit.moments.reindex(columns=["target", "after"])
        misses, sizes = moments["target"] - moments["after"], moments["after"]
    else:
        misses, sizes = _first_of(fit, "residuals"), _first_of(fit, "fitted", "x")
    return float(np.nansum(np.abs(misses)) / (np.nansum(np.abs(sizes)) or 1))


def _first_of(fit: Refittable, *names: str) -> pd.Series:
    return next(getattr(fit, name) for name in names if hasattr(fit, name))


def _true_values(fit: Refittable, truth: VectorLike | DemandLike | None) -> Array:
    """The truth in the order of the fit's estimate. A table of flows may leave out its zeros."""
    labels, truth = _estimate(fit).index, as_pandas(truth)
    if hasattr(fit, "identified"):  # a transition matrix
        states = _first_of(fit, "matrix").index
        table = (
            truth if isinstance(truth, pd.Series) else pd.DataFrame(truth, states, states).stack()
        )
        truth = table.reindex(labels).to_numpy()
    if not hasattr(fit, "matrix") or isinstance(truth, np.ndarray | list):
        truth = np.ravel(truth) if isinstance(truth, np.ndarray | list) else truth
        values = align(truth, labels, "The truth")
        if not np.isfinite(values).all():
            raise InputError(
                f"The truth is not finite for {listing(labels[~np.isfinite(values)])}."
            )
        return values
    table = demand_table(truth, "The truth", signed=True)
    keys = ["time", "origin", "destination"][-labels.nlevels :]
    if ("time" in table) != ("time" in keys):
        raise InputError("The truth must have times if, and only if, the fit has.")
    positions = locate(pd.MultiIndex.from_frame(table[keys]), labels)
    if (positions < 0).all():
        raise InputError("The truth has none of the fit's pairs.")
    known = positions >= 0
    return np.bincount(positions[known], table["flow"][known], len(labels)).astype(float)
