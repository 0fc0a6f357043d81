"""Route models: which routes a demand takes, and how measurements respond to that demand."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypedDict

from netrecover.arrays import Array, Mask
from netrecover.routing.class_routing import ClassRouting
from netrecover.routing.classes import Classes, class_networks
from netrecover.routing.equilibrium.routing import (
    AssignOptions,
    Equilibrium,
    assign,
    assign_classes,
)
from netrecover.routing.linearization import (
    Linearization,
    MeasurementRows,
    on_fixed_routes,
    with_rerouting,
)
from netrecover.routing.network import Network
from netrecover.routing.route import fixed_routing
from netrecover.routing.routing import Routing

_USUAL_GAP = 1e-6
_SHARP_GAP = 1e-10


class RouteOptions(TypedDict, total=False):
    """The options of `route` that pass through other verbs. None counts as not given."""

    zones: Iterable[Hashable] | None
    theta: float | None
    gap: float | None
    length_weight: float | None
    toll_weight: float | None
    period_hours: float | None


@dataclass(frozen=True, eq=False)
class RouteModel:
    """Routes that never change, such as a user's table. Other kinds derive from this one.

    Attributes
    ----------
    base
        The routes on an empty network. Their links and pairs are those of every assignment.
    """

    base: Routing

    congested: ClassVar[bool] = False
    """Whether the routes depend on the demand."""
    follows_costs: ClassVar[bool] = False
    """Whether the routes come from the links' costs, so that `with_network` changes them."""

    @property
    def on_roads(self) -> bool:
        """Whether the network is known, by its delays or its marked zones, to be one of roads."""
        network = self.base.network
        return network is not None and bool(network.has_delays or network.marked.size)

    def assign(
        self,
        demand: Array,
        start: Routing | None = None,
        rough: float = 0.0,
        proportional: bool = True,
    ) -> Routing:
        """The routes that this demand takes, to a gap of `rough` if that is wider than usual.

        If they need not be `proportional`, only the link flows mean anything.
        """
        return self.base

    def linearize(
        self,
        measurements: MeasurementRows,
        routing: Routing,
        demand: Array,
        rigid: Mask | None = None,
    ) -> Linearization:
        """The measurements as an affine function of trips near `demand`, which takes `routing`.

        The `rigid` measurements are read as if nobody changed route.
        """
        return on_fixed_routes(measurements, routing)

    def with_network(self, network: Network) -> Self:
        """The same model on a network with other free-flow times and capacities."""
        return self

    def at_times(self, link_times: Array) -> Routing:
        """The routes of a few more trips, where the traffic has caused these times."""
        return self.base

    def sharpened(self) -> Self:
        """The same model, solved nearly to rounding error unless the user chose a gap."""
        return self


@dataclass(frozen=True, eq=False)
class FreeFlowRoutes(RouteModel):
    """Shortest or logit routes, which depend on the links' costs and not on the traffic."""

    classes: Classes | None = None

    follows_costs: ClassVar[bool] = True

    def with_network(self, network: Network) -> Self:
        if self.classes is None or not isinstance(self.base, ClassRouting):
            return replace(self, base=self._moved(self.base, network))
        own = class_networks(network, self.classes)
        parts = {name: self._moved(part, own[name]) for name, part in self.base.by_class.items()}
        return replace(self, base=ClassRouting.of(network, parts))

    def _moved(self, routes: Routing, network: Network) -> Routing:
        if self.congested:  # every assignment finds its own routes
            return replace(routes, network=network)
        return fixed_routing(network, network.cost, routes.pairs, getattr(routes, "theta", None))


@dataclass(frozen=True, eq=False)
class EquilibriumRoutes(FreeFlowRoutes):
    """Wardrop's user equilibrium, of one class or several, for a demand over `period_hours`."""

    period_hours: float = 1.0
    gap: float | None = None

    congested: ClassVar[bool] = True

    def assign(
        self,
        demand: Array,
        start: Routing | None = None,
        rough: float = 0.0,
        proportional: bool = True,
    ) -> Routing:
        network, pairs = self.base.network, self.base.pairs
        assert network is not None
        gap = _USUAL_GAP if self.gap is None else self.gap
        options: AssignOptions = {"period_hours": self.period_hours, "start": start}
        options["gap"], options["proportional"] = max(gap, rough), proportional
        if self.classes is None:
            return assign(network, demand, pairs, **options)
        pairs = pairs[: len(pairs) // len(self.classes)].droplevel("class")
        return assign_classes(network, self.classes, demand, pairs, **options)

    def linearize(
        self,
        measurements: MeasurementRows,
        routing: Routing,
        demand: Array,
        rigid: Mask | None = None,
    ) -> Linearization:
        if not isinstance(routing, Equilibrium):
            return on_fixed_routes(measurements, routing, demand)
        moving = measurements.on_roads if rigid is None else measurements.on_roads & ~rigid
        return with_rerouting(measurements, routing, demand, moving)

    def at_times(self, link_times: Array) -> Routing:
        network = self.base.network
        assert network is not None
        loaded = network.with_times(link_times[: network.time.size])
        return FreeFlowRoutes(self.base, self.classes).with_network(loaded).base

    def sharpened(self) -> Self:
        return replace(self, gap=_SHARP_GAP) if self.gap is None else self
