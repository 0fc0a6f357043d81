"""The gravity model of tomogravity, with the zones' sizes fitted to loads of any kind."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netrecover.arrays import Array, Mask, Positions
from netrecover.inverse.linalg.batched import BatchOperator
from netrecover.od.series.projection import fit_closely, scaled

_EM_ROUNDS = 40
_PROJECTIONS = 3


@dataclass(frozen=True, eq=False)
class PairLayout:
    """The measurements' operator, each pair's two zones, and whether it has a route."""

    operator: BatchOperator
    origins: Positions
    destinations: Positions
    routed: Mask

    def with_totals_of(self, flows: Array, start: Array) -> Array:
        """`start`, moved to the zone totals of `flows` by iterative proportional fitting."""
        for zones in (self.origins, self.destinations) * 3:
            has = np.bincount(zones, start)
            start = start * (np.bincount(zones, flows) / np.where(has > 0, has, np.inf))[zones]
        return start

    def fitted(self, loads: Array, prior: Array) -> Array:
        """The flows closest to each prior that meet one time's loads."""
        priors = np.atleast_2d(prior)
        flows = fit_closely(self.operator, np.tile(loads, (len(priors), 1)), priors)[0]
        return flows.reshape(prior.shape)


def fit_gravity(layout: PairLayout, loads: Array) -> Array:
    """Positive shares, each an origin's size times a destination's, that come near the loads.

    The sizes maximise a Poisson likelihood, by the EM algorithm of Shepp and Vardi.
    """
    operator, even = layout.operator, layout.routed / layout.routed.size
    gravity, read = scaled(operator, loads[None], even)[0], ~np.isnan(loads)
    crossings = operator.adjoint(read.astype(float))
    for _ in range(_EM_ROUNDS):
        ratios = np.nan_to_num(loads) / np.maximum(operator.forward(gravity), 1e-300)
        growth = operator.adjoint(np.minimum(ratios, 1e6)) / np.where(crossings > 0, crossings, 1)
        gravity = layout.with_totals_of(gravity * np.where(crossings > 0, growth, 1), gravity)
    # Where zone totals are read, these rounds make gravity meet them.
    for _ in range(_PROJECTIONS):
        gravity = gravity + 1e-6 * gravity.sum() * even
        gravity = layout.with_totals_of(layout.fitted(loads, gravity), gravity)
    return gravity / (gravity.sum() or 1.0) + 1e-5 * even
