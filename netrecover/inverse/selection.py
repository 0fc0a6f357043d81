"""Choosing among divergences, for any fit that can `refit` and `score` itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from netrecover.arrays import Array
from netrecover.divergence import Divergence, DivergenceLike, as_divergence
from netrecover.errors import ConvergenceError, NetrecoverError

DEFAULT_GAMMAS = (-2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0)


class Score(float):
    """A fit's mean loss on data that it did not see. Lower is better; NaN means no verdict.

    Attributes
    ----------
    losses
        One per held-out unit. Refits of one problem hold out the same units in the same order,
        so their losses pair up.
    basis
        What was held out, or why nothing could be.
    """

    losses: Array
    basis: str

    def __new__(cls, losses: ArrayLike, basis: str) -> Score:
        losses = np.atleast_1d(np.asarray(losses, dtype=float))
        self = super().__new__(cls, losses.mean() if losses.size else np.nan)
        self.losses, self.basis = losses, basis
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:  # type: ignore[override]
        return self.losses, self.basis

    @property
    def standard_error(self) -> float:
        """Of the mean loss."""
        return standard_error(self.losses)


class Refittable(Protocol):
    """What choosing needs of a result."""

    @property
    def divergence(self) -> Divergence: ...

    def refit(self, divergence: DivergenceLike) -> Self: ...

    def score(self) -> Score: ...


AnyFit = TypeVar("AnyFit", bound=Refittable)


@dataclass(frozen=True, eq=False)
class Candidate:
    """One divergence's fit and score, or the error that it ended in."""

    divergence: Divergence
    fit: Any = None
    score: Score | None = None
    error: NetrecoverError | None = None


def standard_error(losses: Array) -> float:
    """Of the mean of independent losses; NaN for fewer than two, or an infinite one."""
    if losses.size < 2 or not np.isfinite(losses).all():
        return np.nan
    return float(losses.std(ddof=1) / np.sqrt(losses.size))


def refit_path(fit: Refittable, divergences: Iterable[DivergenceLike]) -> list[Candidate]:
    """A fit per divergence, unscored, each started from its nearest finished neighbour."""
    wanted = [as_divergence(divergence) for divergence in divergences]
    done, candidates = [fit], {}
    for index in np.argsort([_apart(d, fit.divergence) for d in wanted], kind="stable"):
        divergence = wanted[index]
        nearest = min(done, key=lambda other: _apart(other.divergence, divergence))
        try:
            refit = fit if divergence == fit.divergence else nearest.refit(divergence)
        except NetrecoverError as error:
            candidates[index] = Candidate(divergence, error=error)
        else:
            done.append(refit)
            candidates[index] = Candidate(divergence, refit)
    return [candidates[index] for index in sorted(candidates)]


def scored(candidate: Candidate) -> Candidate:
    """The candidate with its score."""
    if candidate.fit is None:
        return candidate
    try:
        return Candidate(candidate.divergence, candidate.fit, candidate.fit.score())
    except ConvergenceError as error:
        return Candidate(candidate.divergence, candidate.fit, error=error)


def best(candidates: Sequence[Candidate]) -> Candidate | None:
    """The candidate with the least score, or None if the data cannot choose."""
    judged = [c for c in candidates if c.score is not None and np.isfinite(c.score)]
    scores = np.array([candidate.score for candidate in judged], dtype=float)
    if not judged or (len(judged) > 1 and np.ptp(scores) <= 1e-6 * scores.max() + 1e-12):
        return None
    return judged[scores.argmin()]


def is_auto(divergence: DivergenceLike) -> bool:
    """Whether the user asks for the divergence to be chosen from the data."""
    return isinstance(divergence, str) and divergence.strip().lower() == "auto"


def fit_or_choose(
    fit: Callable[[Divergence], AnyFit],
    divergence: DivergenceLike,
    default: float = 0.0,
    gammas: Sequence[float] = DEFAULT_GAMMAS,
) -> AnyFit:
    """`fit(divergence)`. For "auto", the best of `gammas`, or `default` if none is best."""
    if not is_auto(divergence):
        return fit(as_divergence(divergence))
    first = fit(as_divergence(default))
    winner = best([scored(candidate) for candidate in refit_path(first, gammas)])
    return first if winner is None else winner.fit


def _apart(first: Divergence, second: Divergence) -> float:
    return abs(first.nearest_gamma - second.nearest_gamma)
