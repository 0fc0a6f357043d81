"""First-order theory at an estimate: the sandwich covariance, and the tests of the moments."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from netrecover.arrays import Array
from netrecover.errors import InputError
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.mpd.estimation.profile import Profile, ProfilePoint
from netrecover.mpd.estimation.tilt import gel_criterion
from netrecover.mpd.inference.uncertainty import HypothesisTest, NullDistribution
from netrecover.mpd.model.covariance import Covariance, is_positive
from netrecover.mpd.model.regression import RegressionModel
from netrecover.mpd.model.sampling_units import SamplingUnits


def left_inverse(jacobian: Array, covariance: Array, profile: Profile) -> Array:
    """That of efficient GMM: `inv(G' inv(W) G) G' inv(W)`."""
    weighted = np.eye(len(jacobian))
    if jacobian.shape[0] > jacobian.shape[1]:
        weighted = Cholesky(covariance.copy())(jacobian).T
    try:
        return np.asarray(np.linalg.solve(weighted @ jacobian, weighted), dtype=float)
    except np.linalg.LinAlgError:
        raise InputError(
            f"At {profile.divergence} too few {profile.units.kind} keep a probability to identify "
            "the parameters. Use gamma -1, which keeps them all."
        ) from None


@dataclass(frozen=True, eq=False)
class Sandwich:
    """The Jacobian and the moments' covariance, both weighted by the implied probabilities."""

    estimate: ProfilePoint
    profile: Profile

    @property
    def units(self) -> SamplingUnits:
        return self.profile.units

    @cached_property
    def second_moments(self) -> Array:
        """`W`: the uncentred covariance of one unit's moments."""
        return self.estimate.tilt.moments.gram(self.estimate.tilt.probabilities)

    @cached_property
    def mean_covariance(self) -> Covariance:
        """That of the mean moment."""
        units, tilt = self.units, self.estimate.tilt
        if not (units.weighted or units.correlation):
            return Covariance(self.second_moments / units.size)
        return units.covariance(tilt.moments.times(np.sqrt(tilt.probabilities * units.prior)))

    @cached_property
    def influence(self) -> Array:
        """Minus the derivative of the estimated position in the mean moment."""
        return left_inverse(self.estimate.jacobian[:-1], self.second_moments, self.profile)

    @cached_property
    def covariance(self) -> Covariance:
        """Of the estimated position."""
        return self.mean_covariance.mapped(self.influence)

    @cached_property
    def contrasts(self) -> Array:
        """The mixes of moments that no change in the parameters affects."""
        jacobian = self.estimate.jacobian[:-1]
        return np.linalg.qr(jacobian, mode="complete")[0][:, jacobian.shape[1] :].T

    def effective_size(self, contrasts: Array) -> float:
        """The sample size that gives a statistic for these mixes of moments its right mean.

        Under unequal weights or correlated rows it is Rao and Scott's first-order correction.
        """
        units = self.units
        if not ((units.weighted or units.correlation) and contrasts.size):
            return units.size
        assumed = Cholesky(contrasts @ self.second_moments @ contrasts.T)
        ratio = np.trace(assumed(self.mean_covariance.mapped(contrasts).matrix()))
        return len(contrasts) / ratio if ratio > 0 else units.size

    @cached_property
    def statistics(self) -> dict[str, float]:
        """LR and LM, for the hypothesis that some parameters meet all moments."""
        tilt = self.estimate.tilt
        criterion, shrink = gel_criterion(tilt.distance, self.profile.divergence)
        multipliers = tilt.multipliers[:-1] / shrink
        size = self.effective_size(self.contrasts) if len(self.contrasts) else 0.0
        lm = float(multipliers @ self.second_moments @ multipliers)
        return {"LR": 2 * size * criterion, "LM": size * lm}

    @cached_property
    def null_distribution(self) -> NullDistribution:
        """That of statistics built on this covariance: chi-squared, unless there are clusters."""
        units = self.units
        if units.correlation:
            return NullDistribution(units.independent_size - 1)
        if units.groups is None:
            return NullDistribution()
        # Hotelling's form, on the clusters that the over-identifying moments leave.
        size, spare = units.size, max(units.size - 1 - len(self.contrasts), 1)
        return NullDistribution(
            spare, (size - 1 + self.statistics["LR"]) / spare * size / (size - 1)
        )

    def overidentification(self) -> dict[str, HypothesisTest]:
        """LR, LM and J. All have the p-value of J, the one whose small-sample law is known."""
        stat, pvalue = self._hansen() if len(self.contrasts) else (0.0, np.nan)
        return {
            name: HypothesisTest(
                name,
                "the over-identifying restrictions",
                value,
                len(self.contrasts),
                pvalue,
                f"Hansen's J, here {stat:.4g}, against its small-sample beta distribution",
            )
            for name, value in (self.statistics | {"J": stat}).items()
        }

    def _hansen(self) -> tuple[float, float]:
        """J with the plain, uncentred covariance, and its p-value.

        For normal moments, J over the number of units has a beta distribution: that is Hotelling's
        exact test. With correlated rows, the number is one over the share of pairs related.
        """
        units, position, contrasts = (
            self.units.adjusted(0.0),
            self.estimate.position,
            self.contrasts,
        )
        model = self.profile.model
        scores = units.aggregate(model.moments(position)).times(units.shares)
        mean = contrasts @ scores.sums(np.ones(len(units.shares)))
        covariance = units.covariance(scores).mapped(contrasts)
        df, size = len(contrasts), 1 / units.related_share
        stat = covariance.wald(mean) if mean.any() else 0.0
        if isinstance(model, RegressionModel):
            residuals = model.linearize(position)
            stat /= model.instruments.residual_correction(residuals.residuals / residuals.rates)
        if not is_positive(covariance.matrix()) or size < df + 0.5:
            return stat, 1.0 if stat == 0 else np.nan
        return stat, float(special.betaincc(df / 2, (size - df) / 2, min(stat / size, 1.0)))
