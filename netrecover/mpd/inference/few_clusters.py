"""The t distribution of an estimate that a few of the clusters carry, such as a few treated."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from netrecover.arrays import Array, Positions
from netrecover.mpd.model.base import MomentModel
from netrecover.mpd.model.regression import RegressionModel
from netrecover.mpd.model.variables import Variables, group_products, indicators

SLIGHT_LEVERAGE = 0.002
"""Below this, a group's leverage is ignored: it changes a standard error by no larger a share."""

_MAX_EIGENVALUES = 50
_ANGLES, _ANGLE_WEIGHTS = np.polynomial.legendre.leggauss(32)


@dataclass(frozen=True, eq=False)
class RatioDistribution:
    """That of `Z^2 / Q`, for each of several estimates, where `Z` is standard normal.

    `Q` is `rest` plus a sum of independent chi-squared variables times the `eigenvalues`.
    """

    eigenvalues: Array
    rest: Array

    def pvalues(self, squares: Array) -> Array:
        """By Craig's form of the normal tail, which turns the mean over `Q` into a product."""
        scaled = np.clip(squares, 0, 1e300)[:, None] / np.sin(np.pi / 4 * (_ANGLES + 1)) ** 2 / 2
        logs = np.log1p(2 * scaled[..., None] * self.eigenvalues[:, None]).sum(axis=2) / 2
        return np.exp(-logs - scaled * self.rest[:, None]) @ _ANGLE_WEIGHTS / 2

    def critical(self, level: float, least: float) -> Array:
        """The quantiles, or `least` where they are smaller. They are found by bisection."""
        low = np.full(len(self.rest), least)
        if not (wider := self.pvalues(low) > 1 - level).any():
            return low
        law, found = RatioDistribution(self.eigenvalues[wider], self.rest[wider]), low[wider]
        for factor in np.exp(16 * 0.5 ** np.arange(32)):
            found = np.where(law.pvalues(found * factor) > 1 - level, found * factor, found)
        low[wider] = found
        return low


@dataclass(frozen=True, eq=False)
class ClusterLeverage:
    """The law of the cluster jackknife's t statistic in Bell and McCaffrey's working model.

    Were the errors independent, normal and of equal variance, the jackknife variance would be a
    quadratic form in them, independent of the estimate. With instruments, the estimate is taken as
    least squares on their optimal combinations.
    """

    model: RegressionModel
    influence: Array
    groups: Positions

    def distribution(self, contrasts: Array) -> RatioDistribution:
        """For each contrast of the position. Only the weightiest clusters count as random."""
        root, design, members, heavy, hats = self._leverage
        contrasts = contrasts @ root
        contrasts /= np.linalg.norm(contrasts, axis=1, keepdims=True) + 1e-300
        # The form's matrix is diag(parts) - moved moved', with a row per cluster.
        parts = (members @ np.square(design.combine(contrasts)).T).T
        levers = np.linalg.solve((1 + 1e-9) * np.eye(len(root)) - hats, contrasts.T)
        moved = hats @ levers
        parts[:, heavy] = (levers * moved).sum(axis=1).T
        own, moved = parts[:, heavy], moved.transpose(2, 0, 1)
        mean = parts.sum(axis=1) - np.square(moved).sum(axis=(1, 2))
        top = np.argsort(-own, axis=1)[:, :_MAX_EIGENVALUES]
        own, moved = np.take_along_axis(own, top, 1), np.take_along_axis(moved, top[..., None], 1)
        form = own[..., None] * np.eye(top.shape[1]) - moved @ moved.mT
        eigenvalues, factor = np.maximum(np.linalg.eigvalsh(form), 0), 1 - 1 / members.shape[0]
        rest = np.maximum(mean - eigenvalues.sum(axis=1), 0)
        return RatioDistribution(factor * eigenvalues, factor * rest)

    @cached_property
    def _leverage(self) -> tuple[Array, Variables, sp.csc_array, Positions, Array]:
        z, weights = self.model.z, self.model.instruments.weights
        orthonormal, triangle = np.linalg.qr(self.influence.T)
        design = z.mixed(orthonormal.T).times(np.sqrt(weights))
        members = indicators(self.groups)
        heavy = np.flatnonzero(members @ design.squared_lengths() > SLIGHT_LEVERAGE)
        hats = group_products(design, design, members.tocsr()[heavy])
        return triangle.T, design, members, heavy, hats


def cluster_leverages(model: MomentModel, influence: Array) -> tuple[ClusterLeverage, ...]:
    """One for each way in which a regression is clustered."""
    if not isinstance(model, RegressionModel) or model.units.radius:
        return ()
    ways = (model.units.row_groups(term) for term in model.units.groupings if term.primary)
    return tuple(ClusterLeverage(model, influence, way) for way in ways if way is not None)
