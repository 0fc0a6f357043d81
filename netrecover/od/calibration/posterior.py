"""The counts as one round has weighed them, and what leaving some out would predict."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netrecover.arrays import Array, Mask, Positions

_FOLDS = 5


def folds_of(sites: Positions) -> Positions:
    """A fold for each measurement. Those of one site share it."""
    return np.random.default_rng(0).permutation(sites.max() + 1)[sites] % _FOLDS


@dataclass(frozen=True, eq=False)
class LinearPosterior:
    """A linear Gaussian model of the measurements, solved.

    Attributes
    ----------
    values
        The counts as that model sees them: see `outliers.misfit`.
    noise, doubt, odds
        Each count's own variance; what is added to it for the doubt that it is broken; and the
        odds that it is.
    inverse, weights
        The inverse covariance, and its product with the residuals.
    spread_change
        The step in the spread of route choice on which the weights are conditioned.
    """

    values: Array
    noise: Array
    doubt: Array
    odds: Array
    inverse: Array
    weights: Array
    spread_change: float

    @property
    def broken(self) -> Mask:
        return self.odds > 1

    @property
    def flows(self) -> Array:
        """The posterior mean of the true traffic at each count."""
        return self.values - (self.noise + self.doubt) * self.weights

    def misses(self, out: Mask) -> Array:
        """How far some counts lie from what all the others predict."""
        return np.linalg.solve(self.inverse[np.ix_(out, out)], self.weights[out]).astype(float)

    def held_out(self, sites: Positions, unforeseen: Array | None = None) -> Array:
        """Each count's flow from a fit without its fold of the sites.

        `unforeseen` is the covariance of errors that the fit learns, but cannot put on the roads.
        """
        flows, folds = self.values.copy(), folds_of(sites)
        for fold in np.unique(folds):
            out = folds == fold
            misses = self.misses(out)
            flows[out] -= misses
            if unforeseen is not None:
                flows[out] -= unforeseen[out] @ (self.weights - self.inverse[:, out] @ misses)
        return np.maximum(flows, 0)

    def left_out(self) -> dict[str, Array]:
        """Each count's residual from what the others predict, its z-score and its leverage."""
        precision = self.inverse.diagonal()
        residual = self.weights / precision
        return {
            "residual": residual,
            "z": residual / np.sqrt(np.maximum(1 / precision - self.doubt, self.noise)),
            "leverage": np.clip(1 - (self.noise + self.doubt) * precision, 0, 1),
        }
