"""Route models: which routes a demand takes, and how measurements respond to that demand."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypedDict

import numpy as np

from netrecover.arrays import Array, Mask
from netrecover.routing.equilibrium.routing import Equilibrium, assign
from netrecover.routing.linearization import (
    Linearization,
    MeasurementRows,
    on_fixed_routes,
    with_rerouting,
)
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
    """Whether the routes come from the links' costs, so that `with_link_times` changes them."""

    @property
    def on_roads(self) -> bool:
        """Whether the network is known, by its delays or its marked zones, to be one of roads."""
        network = self.base.network
        return network is not None and bool(network.has_delays or network.marked.size)

    @property
    def ignores_delays(self) -> bool:
        """Whether the routes are those of free flow, although traffic slows the links."""
        network, free_flow = self.base.network, self.base.method in ("shortest", "logit")
        return network is not None and network.has_delays and free_flow and not self.congested

    def assign(self, demand: Array, start: Routing | None = None, rough: float = 0.0) -> Routing:
        """The routes that this demand takes, to a gap of `rough` if that is wider than usual."""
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

    def with_link_times(self, times: Array) -> Self:
        """The same model with other free-flow times."""
        return self

    def sharpened(self) -> Self:
        """The same model, solved nearly to rounding error unless the user chose a gap."""
        return self


@dataclass(frozen=True, eq=False)
class FreeFlowRoutes(RouteModel):
    """Shortest or logit routes, which depend on the links' costs and not on the traffic."""

    follows_costs: ClassVar[bool] = True

    def with_link_times(self, times: Array) -> Self:
        base = self.base
        assert base.network is not None
        network, theta = replace(base.network, time=times), getattr(base, "theta", None)
        routes = fixed_routing(network, network.cost, base.pairs, theta)
        return replace(self, base=routes)


@dataclass(frozen=True, eq=False)
class EquilibriumRoutes(FreeFlowRoutes):
    """Wardrop's user equilibrium, for a demand over `period_hours`."""

    period_hours: float = 1.0
    gap: float | None = None

    congested: ClassVar[bool] = True

    def assign(self, demand: Array, start: Routing | None = None, rough: float = 0.0) -> Routing:
        network, pairs = self.base.network, self.base.pairs
        assert network is not None
        gap = _USUAL_GAP if self.gap is None else self.gap
        # A rough equilibrium magnifies rounding, so it always sees the pairs in the same order.
        order = np.lexsort(pairs.codes[::-1])
        routes = assign(
            network,
            demand[order],
            pairs[order],
            gap=max(gap, rough) if rough else gap,
            period_hours=self.period_hours,
            start=start,
        )
        return replace(routes, pairs=pairs)

    def linearize(
        self,
        measurements: MeasurementRows,
        routing: Routing,
        demand: Array,
        rigid: Mask | None = None,
    ) -> Linearization:
        assert isinstance(routing, Equilibrium)
        moving = measurements.on_roads if rigid is None else measurements.on_roads & ~rigid
        return with_rerouting(measurements, routing, demand, moving)

    def sharpened(self) -> Self:
        return replace(self, gap=_SHARP_GAP) if self.gap is None else self
