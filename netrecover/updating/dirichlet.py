"""Beliefs about the shares of some outcomes, updated on counts and moments without sampling."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaln, gammaln, xlog1py, xlogy

from netrecover.aliases import Seed, VectorLike
from netrecover.arrays import Array, Positions
from netrecover.divergence import DivergenceLike, as_divergence
from netrecover.errors import InfeasibleError, InputError
from netrecover.labels import (
    align,
    amounts,
    as_index,
    as_numbers,
    check_unique,
    listing,
    locate,
    show,
)
from netrecover.limits import check_size
from netrecover.summary import Summary
from netrecover.updating.beliefs import Beliefs, check_draws, check_levels
from netrecover.updating.blocks import Blocks, normalised
from netrecover.updating.contour import TiltedDirichlet, log_beta
from netrecover.updating.marginals import log_tilt_factor, quantiles
from netrecover.updating.moments import Means, read_moments
from netrecover.updating.projection import MomentProblem
from netrecover.updating.sampling import draw
from netrecover.updating.space import Functions, OutcomeSpace
from netrecover.updating.tilting import fit_tilt

Outcomes: TypeAlias = Iterable[Hashable] | None

_MIN_CONCENTRATION = 1e-6
_MAX_TOTAL = 1e12
_SHOWN = 12


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Dirichlet(Beliefs):
    """A distribution over shares `theta`: `Dirichlet(concentration)` times `exp(tilt . theta)`.

    Parameters
    ----------
    concentration
        A positive number per outcome: 1 for a flat prior, 0.5 for Jeffreys's. A Series or a
        dict also labels the outcomes.
    outcomes
        Labels. With them, one concentration may serve for all.

    Attributes
    ----------
    log_normalizer
        `ln E[exp(beta f . theta)]` under the prior updated on the counts alone.

    Examples
    --------
    >>> import netrecover as nr
    >>> post = nr.Dirichlet([1, 1, 1]).update(counts=[11, 2, 7], f=[1, 2, 3], mean=2.3)
    >>> post.mean().round(4).tolist()
    [0.2942, 0.1115, 0.5942]
    """

    _space: OutcomeSpace
    _tilted: TiltedDirichlet
    _base: TiltedDirichlet  # the prior updated on the counts alone
    _counts: Array
    log_normalizer: float = 0.0

    def __init__(self, concentration: VectorLike, outcomes: Outcomes = None) -> None:
        if outcomes is not None:
            labels = as_index(outcomes)
        elif isinstance(concentration, Mapping | pd.Series):
            labels = as_index(concentration.keys())
        else:
            labels = pd.RangeIndex(as_numbers(concentration, "concentration").size)
        if len(labels) < 2:
            raise InputError("A Dirichlet needs a concentration for each of two or more outcomes.")
        check_size("shares", len(labels), "The Dirichlet", bytes_each=1800)
        check_unique(labels, "The Dirichlet")
        a = amounts(concentration, labels, "concentration")
        if (small := a < _MIN_CONCENTRATION).any():
            raise InputError(
                f"The concentration must be positive, and at least {_MIN_CONCENTRATION:g}; "
                f"it is less for outcome {listing(labels[small])}."
            )
        space = OutcomeSpace((pd.DataFrame({"outcome": labels.to_flat_index()}, labels),), rank=1)
        zeros = np.zeros(len(a))
        flat = _with_counts(a, zeros, zeros)
        vars(self).update(_space=space, _tilted=flat, _base=flat, _counts=zeros)

    def update(
        self,
        counts: VectorLike | None = None,
        f: Functions | None = None,
        mean: Means = None,
        *,
        keep: bool = False,
    ) -> Dirichlet:
        """The posterior given counts and moments together.

        Parameters
        ----------
        counts
            How often each outcome was seen. A Series or a dict may leave out the unseen.
        f
            A row per outcome and a column per moment, or a dict of such columns. By default,
            the outcomes' labels.
        mean
            What the posterior mean of `f . theta` must be, for each moment.
        keep
            Keep the moments of earlier updates in force, by refitting the original prior to
            all counts and moments so far. Otherwise this update supersedes them.

        Raises
        ------
        InfeasibleError
            If the means are outside what the outcomes allow, or at its very edge.
        """
        if f is None and mean is not None and isinstance(self.outcomes, pd.RangeIndex):
            raise InputError("mean needs f, the value of each outcome.")
        moments = read_moments(self._space, f, mean)
        counts = np.zeros(len(self.outcomes)) if counts is None else self._read_counts(counts)
        origin, all_counts = self._first_prior or self, self._counts + counts
        all_moments, prior = self._all_moments + moments, self._without_prior()
        if keep:
            prior, counts, moments = origin, all_counts, all_moments
        before = prior._tilted
        base = _with_counts(before.a, before.tilt, counts) if counts.any() else before
        orderings = gammaln(counts.sum() + 1) - gammaln(counts + 1).sum()
        tilted, multipliers, log_normalizer = fit_tilt(self._space, base, moments)
        return self._from_fields(
            prior=prior,
            log_evidence=float(orderings + base.log_integral - before.log_integral),
            log_normalizer=log_normalizer,
            _space=self._space,
            _tilted=tilted,
            _base=base,
            _counts=all_counts,
            _first_prior=origin,
            _moments=moments,
            _all_moments=all_moments,
            _multipliers=multipliers,
        )

    @property
    def outcomes(self) -> pd.Index:
        """The outcomes' labels."""
        return self._space.labels.copy()

    @property
    def concentration(self) -> pd.Series:
        """The original prior's concentration, plus all counts so far."""
        return self._series(self._tilted.a, "concentration")

    @property
    def counts(self) -> pd.Series:
        """All counts so far."""
        return self._series(self._counts, "count")

    @property
    def tilt(self) -> pd.Series:
        """`beta . f` summed over all updates, less its greatest value."""
        return self._series(self._tilted.tilt, "tilt")

    @property
    def log_integral(self) -> float:
        """`log_normalizer` before dividing by the Dirichlet's own constant.

        After one update, this is the log of the plain integral of
        `prod theta^(concentration - 1) exp(beta f . theta)` over the simplex.
        """
        return self.log_normalizer + log_beta(self._tilted.a)

    @property
    def moments(self) -> pd.DataFrame:
        """Each moment of the last update: its target, mean before and after, and multiplier."""
        f, before = self._moments.matrix(len(self._counts)), (self.prior or self)._tilted
        return self._moments.table(f @ before.mean, f @ self._tilted.mean, self._multipliers)

    @property
    def information_gain(self) -> float:
        """The relative entropy of the posterior from its prior, in nats."""
        after, before = self._tilted, (self.prior or self)._tilted
        seen = after.a > before.a
        gain = (after.a - before.a)[seen] @ after.mean_log(seen)
        gain += (after.tilt - before.tilt) @ after.mean
        return max(float(gain - after.log_integral + before.log_integral), 0.0)

    def mean(self) -> pd.Series:
        """Each share's mean, which is also the chance that the next observation is of its kind."""
        return self._series(self._tilted.mean, "mean")

    def var(self) -> pd.Series:
        """Each share's variance."""
        return self._series(self._tilted.variance, "var")

    def std(self) -> pd.Series:
        """Each share's standard deviation."""
        return self._series(np.sqrt(self._tilted.variance), "std")

    def cov(self, f: Functions | None = None) -> pd.DataFrame:
        """The covariances of the shares, or of `f . theta` for each column of `f`."""
        if f is None:
            check_size("dense cells", len(self.outcomes) ** 2, "The covariance matrix", 10)
            labels, matrix = self.outcomes, self._tilted.outcome_covariance()
        else:
            moments = read_moments(self._space, f, 0.0)
            labels = moments.labels
            matrix = self._tilted.covariance(moments.matrix(len(self.outcomes)))
        return pd.DataFrame(matrix, labels, labels, copy=False)

    def quantile(self, levels: ArrayLike, outcomes: Outcomes = None) -> pd.Series | pd.DataFrame:
        """Each share's quantile: a Series for one level, else a column per level."""
        chosen, wanted = self._positions(outcomes), check_levels(levels)
        table = pd.DataFrame(quantiles(self._tilted, chosen, wanted), self.outcomes[chosen], wanted)
        return table if np.ndim(levels) else table.iloc[:, 0]

    def intervals(self, level: float = 0.9, outcomes: Outcomes = None) -> pd.DataFrame:
        """Each share's mean, and its credible interval with equal tails."""
        tail = (1 - check_levels(level, "level")[0]) / 2
        table = self.quantile([tail, 1 - tail], outcomes).set_axis(["lower", "upper"], axis=1)
        table.insert(0, "mean", self.mean())
        return table

    @overload
    def density(self, outcome: Hashable, x: float) -> float: ...  # type: ignore[overload-overlap]
    @overload
    def density(self, outcome: Hashable, x: ArrayLike | None = None) -> pd.Series: ...
    def density(self, outcome: Hashable, x: ArrayLike | None = None) -> float | pd.Series:
        """One share's marginal density: a float at one `x`, else a Series over `x`.

        By default `x` is a grid over all but a thousandth of the mass.
        """
        tilted, position = self._tilted, self._positions([outcome])
        if x is None:
            ends = quantiles(tilted, position, np.array([0.0005, 0.9995]))[0]
            x = np.linspace(ends[0], ends[1], 202)[1:-1]
        points = as_numbers(x, "x").ravel()
        if np.isnan(points).any():
            raise InputError("x must not be NaN.")
        share, chosen = np.clip(points, 0, 1), np.arange(len(tilted.a)) == position
        own, rest = tilted.a[chosen].sum(), tilted.a[~chosen].sum()
        logs = xlogy(own - 1, share) + xlog1py(rest - 1, -share) - betaln(own, rest)
        logs += log_tilt_factor(tilted, chosen, share, 1 - share)
        with np.errstate(over="ignore"):
            density = np.where(share == points, np.exp(logs), 0.0)
        if not np.ndim(x):
            return float(density[0])
        return pd.Series(density, pd.Index(points, name="share"), name=show(outcome))

    def predict(self, n: int = 1) -> pd.DataFrame:
        """The mean and standard deviation of each outcome's count among `n` new observations."""
        n, mean = check_draws(n, 0), self._tilted.mean
        variance = n * mean * (1 - mean) + n * (n - 1.0) * self._tilted.variance
        return pd.DataFrame({"mean": n * mean, "std": np.sqrt(variance)}, self.outcomes)

    def log_predictive(self, counts: VectorLike) -> float:
        """The log of the probability that new observations, as many as these, give these counts."""
        return self.update(counts).log_evidence

    def sample(self, n: int = 1, seed: Seed = None) -> pd.DataFrame:
        """`n` independent draws of the shares, with a column per outcome."""
        size, rng = len(self.outcomes), np.random.default_rng(seed)
        shares = np.empty((check_draws(n, size), size))
        draw(self._tilted, shares, rng)
        return pd.DataFrame(shares, columns=self.outcomes, copy=False)

    def sanov(self, divergence: DivergenceLike = 0) -> pd.Series:
        """The shares nearest to the observed frequencies that meet the last update's moments.

        Entropy gives the large-deviation (Sanov) estimate. "likelihood" gives the limit of the
        posterior means as the counts grow. Neither gives a share to an unseen outcome.
        """
        if not self._counts.any():
            raise InputError("The Sanov estimate needs counts.")
        with np.errstate(divide="ignore"):
            blocks: Blocks = (normalised(self._space.every, np.log(self._counts))[0],)
        if self._moments:
            problem = MomentProblem(self._space, blocks, self._moments, as_divergence(divergence))
            try:
                blocks = problem.project().blocks
            except InfeasibleError as error:
                cause = "the outcomes that were seen cannot meet the moments by themselves"
                raise InfeasibleError(f"There is no Sanov estimate: {cause}.", error.rows) from None
        return self._series(blocks[0].p, "sanov")

    def multiplier_curve(
        self, means: ArrayLike | None = None, moment: Hashable | None = None
    ) -> pd.Series:
        """A moment's multiplier, had its mean been each of `means`; NaN where none exists."""
        f = self._moments.matrix(len(self._counts))
        span = f.min(axis=1), f.max(axis=1)
        return self._moments.curve(
            moment, means, span, lambda moments: fit_tilt(self._space, self._base, moments)[1]
        )

    def summary(self) -> Summary:
        """The moments, and the largest shares with their 90% credible intervals."""
        facts: dict[str, Any] = {"Outcomes": len(self.outcomes), "Counts": self._counts.sum()}
        tables = {}
        if self.prior is not None:
            facts["Information gained (nats)"] = self.information_gain
            facts["Log evidence"] = self.log_evidence
        if self._moments:
            facts["Log normaliser"] = self.log_normalizer
            tables["Moments"] = self.moments
        largest = np.sort(np.argsort(-self._tilted.mean, kind="stable")[:_SHOWN])
        shown = self.describe(self.outcomes[largest])
        caption = "Shares" if len(shown) == len(self.outcomes) else f"The {_SHOWN} largest shares"
        tables[f"{caption}, with 90% credible intervals"] = shown
        return self._summary(facts, tables, [])

    def describe(self, outcomes: Outcomes = None, level: float = 0.9) -> pd.DataFrame:
        """Each share's count, prior mean, mean, standard deviation and credible interval."""
        table = self.intervals(level, outcomes)
        table.insert(1, "std", self.std())
        if self.prior is not None:
            table.insert(0, "prior", self.prior.mean())
            table.insert(0, "count", self.counts)
        return table.set_axis(table.index.to_flat_index().rename(table.index.name or "outcome"))

    def __repr__(self) -> str:
        return (
            f"Dirichlet(outcomes={len(self.outcomes):,}, counts={self._counts.sum():,.12g}, "
            f"moments={len(self._moments)})"
        )

    def _series(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values, self.outcomes, name=name, copy=True)

    def _read_counts(self, counts: VectorLike) -> Array:
        if np.isscalar(counts):
            raise InputError("counts needs a number for each outcome.")
        return amounts(align(counts, self.outcomes, "counts", 0.0), self.outcomes, "Each count")

    def _positions(self, outcomes: Outcomes) -> Positions:
        if outcomes is None:
            return np.arange(len(self.outcomes))
        wanted = as_index([outcomes] if np.isscalar(outcomes) else outcomes)
        positions = locate(wanted, self.outcomes)
        if (positions < 0).any():
            raise InputError(f"There is no outcome {listing(wanted[positions < 0])}.")
        return positions


def _with_counts(a: Array, tilt: Array, counts: Array) -> TiltedDirichlet:
    if max(a.max(), counts.max()) > _MAX_TOTAL or (a + counts).sum() > _MAX_TOTAL:
        raise InputError(f"The concentrations and counts must sum to at most {_MAX_TOTAL:g}.")
    return TiltedDirichlet(a + counts, tilt)
