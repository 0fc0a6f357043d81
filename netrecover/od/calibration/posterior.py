"""The counts as one round has weighed them, and what leaving some out would predict."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netrecover.arrays import Array, Mask, Positions
from netrecover.inverse.operators import scatter

_FOLDS = 5


def folds_of(sites: Positions) -> Positions:
    """A fold for each measurement. Those of one site share it."""
    return np.random.default_rng(0).permutation(sites.max() + 1)[sites] % _FOLDS


@dataclass(frozen=True, eq=False)
class LinearPosterior:
    """A linear Gaussian model of the measurements, solved.

    Attributes
    ----------
    counts, fitted, noise, broken, weights
        Per measurement: its value, its flow, its own variance, whether it is left out, and the
        inverse covariance times the residuals.
    used
        The measurements that `inverse`, the inverse covariance, is over.
    routes
        The part of that covariance that is route error, if there is any.
    coefficients
        Each pattern's fitted weights on the features.
    """

    counts: Array
    fitted: Array
    noise: Array
    broken: Mask
    weights: Array
    used: Mask
    inverse: Array
    routes: Array | None
    coefficients: dict[str, Array]

    @property
    def route_variance(self) -> Array:
        if self.routes is None:
            return np.zeros(self.counts.size)
        return scatter(np.maximum(self.routes.diagonal(), 0), self.used)

    @property
    def detours(self) -> Array:
        """The fitted route error."""
        if self.routes is None:
            return np.zeros(self.counts.size)
        return scatter(self.routes @ self.weights[self.used], self.used)

    def held_out(self, sites: Positions) -> Array:
        """Each count's flow from a matrix that is fitted without its fold of the sites."""
        weights, flows = self.weights[self.used], self.counts[self.used]
        folds = folds_of(sites)[self.used]
        for fold in np.unique(folds):
            out = folds == fold
            misses = np.linalg.solve(self.inverse[np.ix_(out, out)], weights[out])
            flows[out] -= misses
            if self.routes is not None:  # a matrix does not carry the route error with it
                flows[out] -= self.routes[out] @ (weights - self.inverse[:, out] @ misses)
        return np.where(self.used, scatter(np.maximum(flows, 0), self.used), self._unweighed)

    def left_out(self) -> dict[str, Array]:
        """Each count's residual from what the others predict, its z-score and its leverage."""
        precision = np.where(self.used, scatter(self.inverse.diagonal(), self.used), np.nan)
        return {
            "residual": np.where(
                self.used, self.weights / precision, self.counts - self._unweighed
            ),
            "z": self.weights / np.sqrt(precision),
            "leverage": np.where(self.broken, 0.0, np.clip(1 - self.noise * precision, 0, 1)),
        }

    @property
    def _unweighed(self) -> Array:
        """A count that had no say is held out already."""
        return np.where(self.broken | (self.fitted == 0), self.fitted, np.nan)
