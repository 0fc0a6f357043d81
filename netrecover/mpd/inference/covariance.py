"""Standard errors, and the distributions that statistics are held against."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np
import pandas as pd
from scipy import special

from netrecover.arrays import Array
from netrecover.divergence import Divergence
from netrecover.errors import InputError
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.inverse.operators import DenseOperator
from netrecover.mpd.estimation.profile import ProfilePoint
from netrecover.mpd.estimation.tilt import gel_criterion
from netrecover.mpd.model.sampling_units import SamplingUnits
from netrecover.summary import Result, Summary


@dataclass(frozen=True, eq=False, repr=False)
class HypothesisTest(Result):
    """A test of a hypothesis.

    Attributes
    ----------
    stat, df, pvalue
        With no degree of freedom there is nothing to test, and the p-value is NaN.
    params, probabilities
        The fit under the hypothesis, where the test makes one and it exists.
    """

    name: str
    hypothesis: str
    stat: float
    df: int
    pvalue: float
    params: pd.Series | None = None
    probabilities: pd.Series | None = None

    def __repr__(self) -> str:
        return f"<{self.name} test: stat {self.stat:.6g}, df {self.df}, p-value {self.pvalue:.4g}>"

    def summary(self) -> Summary:
        """The statistic and its p-value."""
        facts = {"Statistic": self.stat, "Degrees of freedom": self.df, "P-value": self.pvalue}
        return Summary(f"{self.name} test of {self.hypothesis}", facts)


@dataclass(frozen=True)
class NullDistribution:
    """The distribution of a statistic for restrictions: chi-squared, or a stretched F.

    With few clusters the moments' covariance is itself uncertain. Then the statistic behaves like
    Hotelling's, on the clusters that the over-identifying moments leave.

    Attributes
    ----------
    spare
        The denominator's degrees of freedom for one restriction.
    stretch
        What the statistic is divided by, with those degrees of freedom.
    """

    spare: float = np.inf
    stretch: float = 1.0

    def _f(self, df: int) -> tuple[float, float]:
        spare = max(self.spare - df + 1, 1)
        return spare, df * self.stretch * self.spare / spare

    def pvalue(self, stat: Array | float, df: int) -> Array:
        if np.isinf(self.spare):
            return special.chdtrc(df or np.nan, stat)
        spare, factor = self._f(df)
        return special.fdtrc(df, spare, stat / factor)

    def intervals(self, params: pd.Series, errors: Array, level: float) -> pd.DataFrame:
        centre, half = params.to_numpy(), np.sqrt(self.critical(level)) * errors
        return pd.DataFrame({"lower": centre - half, "upper": centre + half}, params.index)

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


@dataclass(frozen=True, eq=False)
class Sandwich:
    """The sandwich covariance and the tests of the moments, weighted by the probabilities."""

    estimate: ProfilePoint
    units: SamplingUnits
    divergence: Divergence

    @cached_property
    def second_moments(self) -> Array:
        """`W`: the uncentred covariance of one unit's moments."""
        return DenseOperator(self.estimate.tilt.moments).gram(self.estimate.tilt.probabilities)

    @cached_property
    def mean_covariance(self) -> Array:
        """That of the mean moment."""
        units, tilt = self.units, self.estimate.tilt
        if not units.weighted:
            return self.second_moments / units.size
        return units.overlap * DenseOperator(tilt.moments).gram(tilt.probabilities * units.prior)

    @cached_property
    def _factor(self) -> Cholesky:
        return Cholesky(self.second_moments.copy())

    @cached_property
    def influence(self) -> Array:
        """Minus the derivative of the estimated position in the mean moment."""
        jacobian = self.estimate.jacobian[:-1]
        square = jacobian.shape[0] == jacobian.shape[1]
        weighted = np.eye(len(jacobian)) if square else self._factor(jacobian).T
        try:
            return np.asarray(np.linalg.solve(weighted @ jacobian, weighted), dtype=float)
        except np.linalg.LinAlgError:
            raise InputError(
                f"At {self.divergence} too few {self.units.kind} keep a probability to identify "
                "the parameters. Use gamma -1, which keeps them all."
            ) from None

    @cached_property
    def covariance(self) -> Array:
        """Of the estimated position."""
        return self.influence @ self.mean_covariance @ self.influence.T

    def effective_size(self, contrasts: Array) -> float:
        """The sample size that gives a statistic for these mixes of moments its right mean.

        It differs from the number of units under unequal weights, as by Rao and Scott.
        """
        if not (self.units.weighted and len(contrasts) and self.second_moments.any()):
            return self.units.size
        assumed = Cholesky(contrasts @ self.second_moments @ contrasts.T)
        return len(contrasts) / np.trace(assumed(contrasts @ self.mean_covariance @ contrasts.T))

    def statistics(self) -> dict[str, float]:
        """LR, LM and J for one unit of sample size."""
        tilt = self.estimate.tilt
        criterion, shrink = gel_criterion(tilt.distance, self.divergence)
        multipliers, mean = tilt.multipliers[:-1] / shrink, tilt.moments @ self.units.prior
        return {
            "LR": 2 * criterion,
            "LM": float(multipliers @ self.second_moments @ multipliers),
            "J": float(mean @ self._factor(mean)),
        }

    @cached_property
    def overidentification(self) -> dict[str, HypothesisTest]:
        """The tests that some parameters meet all moments."""
        jacobian = self.estimate.jacobian[:-1]
        contrasts = np.linalg.qr(jacobian, mode="complete")[0][:, jacobian.shape[1] :].T
        df = len(contrasts)
        size = self.effective_size(contrasts) if df else 0.0
        return {
            name: HypothesisTest(
                name,
                "the over-identifying restrictions",
                size * stat,
                df,
                float(NullDistribution().pvalue(size * stat, df)),
            )
            for name, stat in self.statistics().items()
        }

    @cached_property
    def small_sample(self) -> NullDistribution:
        """What allows for estimating the moments' covariance from few units."""
        overid = self.overidentification["LR"]
        spare = max(self.units.size - 1 - overid.df, 1)
        return NullDistribution(spare, max(self.units.size - 1 + overid.stat, 1) / spare)

    @cached_property
    def null_distribution(self) -> NullDistribution:
        """That of statistics built on this covariance: chi-squared, unless there are clusters."""
        if self.units.groups is None:
            return NullDistribution()
        small, size = self.small_sample, self.units.size
        return NullDistribution(small.spare, small.stretch * size / (size - 1))
