"""Standard errors, and the distributions that statistics are held against."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real

import numpy as np
import pandas as pd
from scipy import special

from netrecover.arrays import Array
from netrecover.errors import InputError
from netrecover.mpd.inference.few_clusters import ClusterLeverage, RatioDistribution
from netrecover.mpd.model.covariance import Covariance
from netrecover.mpd.model.whitening import complement
from netrecover.summary import Result, Summary

_LOADING = 1e-3  # of an estimate's error, that an undetermined direction must make up to count


@dataclass(frozen=True, eq=False, repr=False)
class HypothesisTest(Result):
    """A test of a hypothesis.

    Attributes
    ----------
    stat, df, pvalue
        With no degree of freedom there is nothing to test, and the p-value is NaN.
    reference
        In words, what the p-value comes from.
    params, probabilities
        The fit under the hypothesis, where the test makes one and it exists.
    """

    name: str
    hypothesis: str
    stat: float
    df: int
    pvalue: float
    reference: str
    params: pd.Series | None = None
    probabilities: pd.Series | None = None

    def __repr__(self) -> str:
        source = " by Hansen's J" * (self.name != "J" and self.reference.startswith("Hansen"))
        result = f"stat {self.stat:.6g}, df {self.df}, p-value {self.pvalue:.4g}{source}"
        return f"<{self.name} test: {result}>"

    @property
    def chi2_pvalue(self) -> float:
        """The large-sample p-value of `stat`, which other software reports. It is often too low."""
        return float(NullDistribution().pvalue(self.stat, self.df))

    def summary(self) -> Summary:
        """The statistic and its p-value."""
        facts = {"Statistic": self.stat, "Degrees of freedom": self.df, "P-value": self.pvalue}
        notes = [f"The p-value is that of {self.reference}."] * bool(self.df)
        return Summary(f"{self.name} test of {self.hypothesis}", facts, notes=notes)


@dataclass(frozen=True)
class NullDistribution:
    """The distribution of a statistic for restrictions: chi-squared, or Hotelling's T-squared.

    Attributes
    ----------
    spare
        The degrees of freedom of the covariance, as in Student's t.
    stretch
        What the statistic is divided by first.
    """

    spare: float = np.inf
    stretch: float = 1.0

    def __str__(self) -> str:
        if np.isinf(self.spare):
            return "the normal or chi-squared distribution"
        factor = f", with the variance times {self.stretch:.3g}" * (self.stretch != 1)
        return f"t or F on {round(self.spare, 1):,g} degrees of freedom{factor}"

    def pvalue(self, stat: Array | float, df: int) -> Array:
        if np.isinf(self.spare):
            return special.chdtrc(df or np.nan, stat)
        spare, factor = self._f(df)
        return special.fdtrc(df, spare, stat / factor)

    def critical(self, level: float, df: int = 1) -> float:
        """The value that the statistic stays below with probability `level`."""
        if not isinstance(level, Real) or not 0 < level < 1:
            raise InputError(f"The level must lie between 0 and 1, such as 0.95, not {level!r}.")
        if level <= 0.1:  # statsmodels takes the other convention
            raise InputError(f"The level is the coverage, not alpha: did you mean {1 - level:g}?")
        if np.isinf(self.spare):
            return float(special.chdtri(df, 1 - level))
        spare, factor = self._f(df)
        return float(factor * special.fdtri(df, spare, level))

    def _f(self, df: int) -> tuple[float, float]:
        spare = max(self.spare - df + 1, 1)
        return spare, df * self.stretch * self.spare / spare


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """Of estimates whose errors are `basis` times that of a position with this `covariance`.

    Attributes
    ----------
    method
        In words, how the covariance was estimated.
    undetermined
        Columns like those of `basis`, for errors that one row or cluster decides. No other one
        tells their size, so an estimate that has a part in them gets an infinite standard error.
    clusters
        For each way of clustering, what tells how few clusters carry an estimate.
    """

    method: str
    basis: Array
    covariance: Covariance
    distribution: NullDistribution
    undetermined: Array | None = None
    clusters: tuple[ClusterLeverage, ...] = ()

    def mapped(self, matrix: Array) -> Uncertainty:
        """That of `matrix @ estimates`."""
        undetermined = None if self.undetermined is None else matrix @ self.undetermined
        return replace(self, basis=matrix @ self.basis, undetermined=undetermined)

    @cached_property
    def errors(self) -> Array:
        errors = np.sqrt(self.covariance.mapped(self.basis).variances())
        return np.where(np.linalg.norm(self._loadings[0], axis=1) > _LOADING, np.inf, errors)

    def matrix(self) -> Array:
        """The estimates' covariance, which is NaN beside an infinite variance."""
        matrix, lost = self.covariance.mapped(self.basis).matrix(), np.isinf(self.errors)
        matrix[lost], matrix[:, lost] = np.nan, np.nan
        matrix[lost, lost] = np.inf
        return matrix

    def testable(self) -> Array:
        """Rows that span the combinations of the estimates whose errors are finite."""
        if np.isfinite(self.errors).all():
            return np.eye(len(self.basis))
        loadings, sizes = self._loadings
        directions, lengths, _ = np.linalg.svd(loadings, full_matrices=False)
        return complement(directions[:, lengths > _LOADING].T) / sizes

    def wald(self, gap: Array) -> float:
        return self.covariance.mapped(self.basis).wald(gap)

    def pvalues(self, squares: Array) -> Array:
        """For each estimate's squared t statistic."""
        adjusted = [law.pvalues(squares) for law in self._few_clusters]
        return np.fmax.reduce([self.distribution.pvalue(squares, 1), *adjusted])

    def joint_pvalue(self, stat: float) -> float:
        """For a statistic on all the estimates."""
        if len(self.basis) == 1:
            return float(self.pvalues(np.array([stat]))[0])
        return float(self.distribution.pvalue(stat, len(self.basis)))

    def critical(self, level: float) -> Array:
        """The squared t statistic at which each estimate's interval ends."""
        usual = self.distribution.critical(level)
        adjusted = [law.critical(level, usual) for law in self._few_clusters]
        return np.max([np.full(len(self.basis), usual), *adjusted], axis=0)

    @cached_property
    def _few_clusters(self) -> list[RatioDistribution]:
        return [way.distribution(self.basis) for way in self.clusters]

    @cached_property
    def _loadings(self) -> tuple[Array, Array]:
        lost = self.basis[:, :0] if self.undetermined is None else self.undetermined
        sizes = np.linalg.norm(np.hstack([self.basis, lost]), axis=1)
        sizes = np.where(sizes > 0, sizes, 1.0)
        return lost / sizes[:, None], sizes
