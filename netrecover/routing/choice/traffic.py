"""The route choice of several classes of travellers, and the traffic that it gives."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from netrecover.arrays import Array, Positions
from netrecover.routing.choice.logit import LogitLoading, Travellers
from netrecover.routing.choice.route_sets import RouteSets
from netrecover.routing.class_routing import ClassRouting
from netrecover.routing.delay_curves import Delays
from netrecover.routing.network import Network
from netrecover.routing.routing import Routing

# Route sets reach this many spreads, and a little more for the change in costs while solving.
_REACH, _MARGIN = 4.0, 0.02


@dataclass(frozen=True, eq=False)
class RouteChoice:
    """Travellers who take the route that they think cheapest, and misjudge the links' costs.

    Attributes
    ----------
    method
        That of the model which this one refines: "shortest" or "equilibrium".
    classes
        By name, or one under None.
    period_hours
        The hours that the trips cover, or None if traffic slows no link.
    extra_costs
        What is added to the time of each link.
    spread
        The travellers' error, as a multiple of the standard deviations in `route_sets`.
    usual
        The cost of a usual link.
    charges
        By class and link: what sways the choice without being a cost. It may be far below zero.
    """

    method: str
    classes: Mapping[Hashable, Travellers]
    network: Network
    period_hours: float | None
    extra_costs: Array
    spread: float
    usual: float
    route_sets: tuple[RouteSets, ...] = ()
    charges: Array | float = 0.0

    @cached_property
    def pcu(self) -> Array:
        return np.array([each.network.pcu for each in self.classes.values()])

    def times(self, volumes: Array) -> tuple[Array, Array]:
        """Each link's time at these flows in passenger car units, and its derivative."""
        if self.period_hours is None:
            return self.network.time, np.zeros(volumes.size)
        return self._delays.at(volumes)

    def rerouted(self, volumes: Array, variances: Array) -> Self:
        """With the route sets for the costs at these flows, whose errors have these variances."""
        costs, reach = self.costs(self.times(volumes)[0]), _REACH * self.spread + _MARGIN
        each = zip(self.classes.values(), costs, strict=True)
        return replace(self, route_sets=tuple(t.route_sets(c, variances, reach) for t, c in each))

    def load(self, trips: Array, volumes: Array) -> Traffic:
        """The trips on the routes that they choose at the costs of these flows."""
        times, slopes = self.times(volumes)
        by_class, felt = np.split(trips, len(self.classes)), self.costs(times) + self.charges
        each = zip(self.classes.values(), self.route_sets, felt, by_class, strict=True)
        loadings = [who.load(sets, costs, own, self.spread) for who, sets, costs, own in each]
        return Traffic(self, trips, volumes, times, slopes, loadings)

    def stiffness(self, slopes: Array, volumes: Array) -> Array:
        """About the share of a change in each link's flow that its delay would drive away."""
        return slopes * volumes / (1.5 * self.spread * self.usual)

    @cached_property
    def _delays(self) -> Delays:
        return Delays(self.network, self.period_hours or 1.0)

    def costs(self, times: Array) -> Array:
        """By class and link, at these times."""
        fixed = [each.network.fixed_cost for each in self.classes.values()]
        return times + self.extra_costs + np.array(fixed)


def route_choice(
    base: Routing, flows: Array, turns: Positions, period_hours: float | None, spread: float
) -> RouteChoice:
    """The choice among the routes of `base`'s network and pairs, with these `turns` told apart.

    `flows` are rough ones on its links, and show what a usual link costs.
    """
    network = base.network
    assert network is not None
    parts = base.by_class if isinstance(base, ClassRouting) else {None: base}
    roads = network.through[network.tail] & network.through[network.head]
    timed = (network.time > 0) & (network.time < np.inf)
    weights = (flows.reshape(len(parts), -1).sum(axis=0) / (flows.max() or 1.0) + 1e-9) * (
        roads + 1e-9
    )
    logs = np.log(network.time[timed])
    usual = float(np.exp(np.average(logs, weights=weights[timed]))) if timed.any() else 1.0
    classes = {
        name: Travellers(part.network or network, part.pairs, usual, turns % timed.size)
        for name, part in parts.items()
    }
    method = "shortest" if period_hours is None else "equilibrium"
    return RouteChoice(method, classes, network, period_hours, np.zeros(timed.size), spread, usual)


@dataclass(frozen=True, eq=False)
class Traffic:
    """Trips on the routes that they choose at the `times` of some link `volumes`."""

    choice: RouteChoice
    trips: Array
    volumes: Array
    times: Array
    slopes: Array
    loadings: list[LogitLoading]

    @cached_property
    def flows(self) -> Array:
        """Vehicles by class and link."""
        return np.array([loading.flows for loading in self.loadings])

    @property
    def pcu_flows(self) -> Array:
        return self.choice.pcu @ self.flows

    @property
    def excess(self) -> Array:
        """How far the chosen flows exceed `volumes`. It is zero at equilibrium."""
        return self.pcu_flows - self.volumes

    @property
    def unsettled(self) -> Array:
        """The rise in costs that the traffic has yet to cause."""
        return self.slopes * self.excess

    def diverted(self, rises: Array) -> Array:
        """The vehicles that each class and link loses when costs rise, by link or by both."""
        by_class = zip(self.loadings, np.broadcast_to(rises, self.flows.shape), strict=True)
        return np.array([loading.diverted(own) for loading, own in by_class])

    @cached_property
    def routing(self) -> Routing:
        each = zip(self.choice.classes, self.loadings, self.choice.costs(self.times), strict=True)
        parts = {name: loading.routing(self.choice.method, costs) for name, loading, costs in each}
        return parts[None] if None in parts else ClassRouting.of(self.choice.network, parts)
