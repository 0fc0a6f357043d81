"""Flows that are the product of an origin's and a destination's size, fitted to loads."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netrecover.arrays import Array, Mask, Positions
from netrecover.inverse.linalg.batched import BatchOperator
from netrecover.inverse.linalg.positive_definite import conjugate_gradients
from netrecover.inverse.solver.newton import Objective, Point, minimize
from netrecover.od.series.projection import entropy_distance, fit_closely, scaled

_ROUNDS = 3
_DOUBT = 1.0  # a load's variance per unit, in mean flows, over the variance of a log size


@dataclass(frozen=True, eq=False)
class PairLayout:
    """What all times share: the measurements, each pair's two zones, and if it has a route."""

    operator: BatchOperator
    origins: Positions
    destinations: Positions
    routed: Mask


def fit_gravity(layout: PairLayout, loads: Array) -> Array:
    """Positive shares, in the form of gravity, that come near one time's loads."""
    even = layout.routed / layout.routed.size
    gravity = scaled(layout.operator, loads[None], even)[0]
    if gravity.any():
        sizes = _Sizes(layout, loads, gravity)
        gravity = minimize(sizes, np.zeros(2 * sizes.zones), 1e-3, 8).point.state[0]
    # Where zone totals are read, one such round makes gravity meet them.
    for _ in range(_ROUNDS):
        flows = fit_closely(layout.operator, loads[None], gravity)[0][0]
        gravity = gravity_of(layout, flows, gravity)
    return gravity / (gravity.sum() or 1.0) + 1e-5 * even


def gravity_of(layout: PairLayout, flows: Array, start: Array) -> Array:
    """`start`, scaled by origin and by destination towards the totals of `flows`."""
    for zones in (layout.origins, layout.destinations) * 2:
        has = np.bincount(zones, start)
        start = start * (np.bincount(zones, flows) / np.where(has > 0, has, np.inf))[zones]
    return start


class _Sizes(Objective):
    """The divergence of the loads from gravity's, over log sizes that are drawn towards zero."""

    def __init__(self, layout: PairLayout, loads: Array, even: Array) -> None:
        self.operator, self.even = layout.operator, even
        self.zones = int(max(layout.origins.max(), layout.destinations.max())) + 1
        self.ends = (
            layout.origins.astype(np.intp),
            layout.destinations.astype(np.intp) + self.zones,
        )
        self.read = ~np.isnan(loads) & (self.operator.forward(even) > 0)
        self.loads, self.ridge = np.where(self.read, loads, 0.0), _DOUBT * even.max()

    def evaluate(self, position: Array) -> Point:
        flows = self.even * np.exp(self._by_pair(position))
        fitted = np.where(self.read, self.operator.forward(flows), 0.0)
        weights = self.read / np.where(self.read, fitted, 1.0)
        value = entropy_distance(self.loads, fitted) + self.ridge * position @ position / 2
        gradient = self._by_zone(flows, (fitted - self.loads) * weights) + self.ridge * position
        diagonal = self._by_zone(flows, self.read.astype(float)) + self.ridge
        return Point(
            position,
            value,
            gradient,
            abs(gradient / diagonal).max(),
            state=(flows, weights, diagonal),
        )

    def direction(self, point: Point) -> Array:
        flows, weights, diagonal = point.state

        def multiply(vector: Array) -> Array:
            change = self.operator.forward(flows * self._by_pair(vector))
            return self._by_zone(flows, weights * change) + self.ridge * vector

        return conjugate_gradients(multiply, -point.gradient, lambda r: r / diagonal, 0.05, 25)[0]

    def longest_step(self, point: Point, direction: Array) -> float:
        return 2 / max(2, abs(direction).max())

    def _by_pair(self, sizes: Array) -> Array:
        return sizes[self.ends[0]] + sizes[self.ends[1]]

    def _by_zone(self, flows: Array, per_load: Array) -> Array:
        values = flows * self.operator.adjoint(per_load)
        return np.add(*(np.bincount(end, values, 2 * self.zones) for end in self.ends))
