"""`route`: from a graph to a routing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack, overload

import pandas as pd

from netrecover.aliases import PairsLike
from netrecover.arrays import Array
from netrecover.errors import InputError
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.labels import as_index, listing
from netrecover.progress import Progress, reporting
from netrecover.routing.attributes import check_number
from netrecover.routing.bushes.dial import grow_bushes
from netrecover.routing.bushes.routing import BushRouting
from netrecover.routing.bushes.shortest_paths import usual_cost
from netrecover.routing.class_routing import ClassRouting, stacked
from netrecover.routing.classes import Classes, class_networks
from netrecover.routing.equilibrium.routing import (
    ClassEquilibrium,
    Equilibrium,
    assign,
    assign_classes,
)
from netrecover.routing.network import Network, NetworkLike
from netrecover.routing.pairs import TripsLike, ZonesLike, choose_pairs, demand_vector, demand_zones
from netrecover.routing.routing import Routing

RouteMethod = Literal["shortest", "logit", "equilibrium"]

_OPTIONS = {
    "shortest": (),
    "logit": ("theta",),
    "equilibrium": ("gap", "period_hours", "start"),
}


@dataclass(frozen=True, eq=False, repr=False)
class LogitRouting(BushRouting):
    """A routing in which a route's share is in proportion to `exp(-theta * cost)`."""

    theta: float

    def _facts(self) -> dict[str, object]:
        return super()._facts() | {"Theta": self.theta}


class RouteOptions(TypedDict, total=False):
    """The keywords of `route`, other than `classes`."""

    theta: float | None
    demand: TripsLike | None
    gap: float | None
    length_weight: float
    toll_weight: float
    period_hours: float | None
    pairs: PairsLike | None
    start: Routing | None
    progress: Progress | None


@overload
def route(
    graph: NetworkLike,
    method: Literal["equilibrium"],
    zones: ZonesLike | None = None,
    *,
    classes: None = None,
    **options: Unpack[RouteOptions],
) -> Equilibrium: ...
@overload
def route(
    graph: NetworkLike,
    method: Literal["equilibrium"],
    zones: ZonesLike | None = None,
    *,
    classes: Classes,
    **options: Unpack[RouteOptions],
) -> ClassEquilibrium: ...
@overload
def route(
    graph: NetworkLike,
    method: Literal["logit"],
    zones: ZonesLike | None = None,
    *,
    classes: None = None,
    **options: Unpack[RouteOptions],
) -> LogitRouting: ...
@overload
def route(
    graph: NetworkLike,
    method: RouteMethod = "shortest",
    zones: ZonesLike | None = None,
    *,
    classes: Classes,
    **options: Unpack[RouteOptions],
) -> ClassRouting: ...
@overload
def route(
    graph: NetworkLike,
    method: RouteMethod = "shortest",
    zones: ZonesLike | None = None,
    *,
    classes: Classes | None = None,
    **options: Unpack[RouteOptions],
) -> Routing: ...
@one_blas_thread
def route(
    graph: NetworkLike,
    method: RouteMethod = "shortest",
    zones: ZonesLike | None = None,
    *,
    classes: Classes | None = None,
    theta: float | None = None,
    demand: TripsLike | None = None,
    gap: float | None = None,
    length_weight: float = 0,
    toll_weight: float = 0,
    period_hours: float | None = None,
    pairs: PairsLike | None = None,
    start: Routing | None = None,
    progress: Progress | None = None,
) -> Routing:
    """Find the share of each pair's trips that uses each link.

    Parameters
    ----------
    graph
        Any networkx graph. The edge attribute `weight` is the cost: 1 if it is missing, and
        infinite on a closed link. No route passes a node with `through=False`.
        `graph.graph["turns"]` may hold a table of `source, via, target, penalty`.
    method
        "shortest" splits ties evenly among each node's next hops (equal-cost multipath). "logit"
        is Dial's loading, over all routes whose every link leads closer to the destination.
        "equilibrium" is Wardrop's user equilibrium of `demand`, by Algorithm B, under the delays
        that `capacity`, `vdf`, `b` and `power` give.
    zones
        Where trips start and end. By default the nodes with `zone=True`, else those that `pairs`
        or `demand` name, else all nodes.
    classes
        A `VehicleClass` by name. The demand and the result then have a column or level `class`.
    theta
        For "logit": a route that costs one unit more gets `exp(-theta)` times the share. By
        default the unit is the cost of a usual link.
    demand
        The trips, which "equilibrium" needs.
    gap
        For "equilibrium": the relative gap to reach.
    length_weight, toll_weight
        The cost per unit of the edge attributes `length` and `toll`.
    period_hours
        For "equilibrium": the hours that the demand covers, if capacities are hourly.
    pairs
        The (origin, destination) pairs to route. By default all pairs of distinct zones.
    start
        For "equilibrium": an earlier one on the same network, to start from.
    progress
        Called with what is being done and the share that is done.

    Raises
    ------
    InputError
        If a cost is negative or missing, a zone is unknown, or an option is not the method's.

    Examples
    --------
    >>> import networkx as nx, netrecover as nr
    >>> routing = nr.route(nx.cycle_graph(4))
    >>> routing.load({(0, 2): 10}).query("source == 0")["flow"].tolist()
    [5.0, 5.0]
    """
    given = {"theta": theta, "gap": gap, "period_hours": period_hours, "start": start}
    options = _options(method, given)
    network = Network.from_graph(graph, length_weight, toll_weight, by_class=classes is not None)
    networks = {} if classes is None else class_networks(network, classes)
    names = None if classes is None else as_index(classes)
    if demand is not None and zones is None and pairs is None and not network.marked.size:
        zones = demand_zones(demand, names)
    pairs = choose_pairs(network, zones, pairs, max(len(networks), 1))
    with reporting(progress):
        if method == "equilibrium":
            if demand is None:
                raise InputError("Equilibrium routes depend on the traffic: give a demand.")
            if classes is None:
                return assign(network, demand_vector(demand, pairs), pairs, **options)
            trips = demand_vector(demand, stacked(pairs, names))
            return assign_classes(network, classes, trips, pairs, **options)

        if method == "logit":
            theta = 1 / usual_cost(network.cost) if theta is None else check_number(theta, "theta")
        if classes is None:
            return fixed_routing(network, network.cost, pairs, theta)
        parts = {name: fixed_routing(own, own.cost, pairs, theta) for name, own in networks.items()}
    return ClassRouting.of(network, parts)


def fixed_routing(
    network: Network, link_costs: Array, pairs: pd.MultiIndex, theta: float | None = None
) -> BushRouting:
    """The shortest routes at these link costs, or Dial's logit routes if `theta` is given."""
    graph, zones = network.searched, network.locate_zones(pairs.levels[0])
    bushes = grow_bushes(graph, graph.arc_costs(link_costs), zones, pairs, theta)
    if theta is None:
        return BushRouting.from_bushes(network, pairs, bushes, link_costs, "shortest")
    return LogitRouting.from_bushes(network, pairs, bushes, link_costs, theta=theta)


def _options(method: str, given: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(method, str) or method not in _OPTIONS:
        raise InputError(f"Unknown routing {method!r}. Choose from {listing(_OPTIONS)}.")
    options = {name: value for name, value in given.items() if value is not None}
    if unused := [name for name in options if name not in _OPTIONS[method]]:
        owner = next(other for other, names in _OPTIONS.items() if unused[0] in names)
        raise InputError(f"{unused[0]} belongs to {owner} routing, not to {method}.")
    return options
