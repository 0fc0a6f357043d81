"""The divergence fit as it would have been posed, had some counts been held out of calibration."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netrecover.arrays import Array, Mask, Positions
from netrecover.inverse.operators import scatter
from netrecover.inverse.problem import Problem
from netrecover.od.calibration.posterior import LinearPosterior
from netrecover.od.calibration.random_effects import RandomEffects


@dataclass(frozen=True, eq=False)
class Influence:
    """What each of the `weighed` counts did to the corrected prior and to the routes.

    Attributes
    ----------
    by_features
        The counts' response to each feature of the `effects`.
    cells
        The variance of each pair's own error.
    """

    weighed: Mask
    posterior: LinearPosterior
    effects: RandomEffects
    variances: dict[str, float]
    by_features: Array
    cells: Array

    def without(self, posed: Problem, rows: Positions) -> Problem:
        """The prior and the targets that the other counts give, to first order."""
        posterior, out = self.posterior, np.isin(np.flatnonzero(self.weighed), rows)
        misses = posterior.misses(out)
        change = -posterior.inverse[:, out] @ misses
        gradient = change @ self.by_features
        loadings = self.effects.loadings.items()
        shared = sum(self.variances[name] * (part @ (gradient @ part)) for name, part in loadings)
        own = posed.operator.forward(
            self.cells * posed.operator.adjoint(scatter(change, self.weighed))
        )
        # What is neither the matrix's nor noise in the change of the residuals is the routes'.
        detours = scatter(-misses, out) - self.by_features @ shared - own[self.weighed]
        detours -= (posterior.noise + posterior.doubt) * change
        return posed.replace(
            prior=posed.prior * np.exp(np.clip(self.effects.features @ shared, -3, 3)),
            target=posed.target - posed.noisy * scatter(detours, self.weighed),
        )
