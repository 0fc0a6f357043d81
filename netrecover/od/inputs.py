"""From the user's network and prior to a route model, the unknowns and a vector of trips."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, Unpack

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.aliases import VectorLike
from netrecover.arrays import Array, Mask, Positions
from netrecover.columns.graphs import standard_graph
from netrecover.errors import InputError
from netrecover.labels import align, as_index, listing, locate
from netrecover.od.demand_index import (
    ByPair,
    DemandIndex,
    SectorsLike,
    SkimLike,
    class_positions,
    table_by_pair,
)
from netrecover.routing.class_routing import ClassRouting
from netrecover.routing.classes import Classes
from netrecover.routing.network import Network
from netrecover.routing.pairs import choose_pairs, demand_vector, label_pairs, pair_index
from netrecover.routing.route import route
from netrecover.routing.route_model import (
    EquilibriumRoutes,
    FreeFlowRoutes,
    RouteModel,
    RouteOptions,
)
from netrecover.routing.routing import Routing

if TYPE_CHECKING:
    import networkx as nx

NetworkOrRoutes: TypeAlias = "nx.Graph | Routing | pd.DataFrame"
RoutingChoice: TypeAlias = Literal["shortest", "logit", "equilibrium"] | Routing | pd.DataFrame


class RoutedInputs(NamedTuple):
    """All that is known before any count.

    `prior` is the user's, or None. One without classes is as long as one class's block.
    """

    routes: RouteModel
    demand: DemandIndex
    prior: Array | None
    period_hours: float


def route_inputs(
    network: NetworkOrRoutes,
    prior: ByPair | None = None,
    routing: RoutingChoice | None = None,
    *,
    skim: SkimLike | None = None,
    sectors: SectorsLike | None = None,
    intrazonal: bool = False,
    classes: Classes | None = None,
    **route_options: Unpack[RouteOptions],
) -> RoutedInputs:
    """Route a graph, or take the routes that are given, and align the prior with their pairs."""
    options: dict[str, Any] = {n: value for n, value in route_options.items() if value is not None}
    hours = positive(options.pop("period_hours", 1.0), "period_hours")
    given = _given_routes(network, routing)
    names = class_labels(classes, given)
    listed, trips = (None, None) if prior is None else listed_trips(prior, names)
    if given is not None:
        if options:
            raise InputError(f"The routes are given, so {listing(options)} cannot be used.")
        given, trips = _with_prior(given, names, listed, trips)
        return RoutedInputs(RouteModel(given), DemandIndex(given, skim, sectors), trips, hours)

    graph: Any = standard_graph(network, by_class=classes is not None)
    weights = options.pop("length_weight", 0), options.pop("toll_weight", 0)
    roads = Network.from_graph(graph, *weights, by_class=classes is not None)
    congested = routing == "equilibrium" or (routing is None and roads.has_delays)
    gap = options.pop("gap", None) if congested else None
    method: Any = "shortest" if congested or routing is None else routing
    pairs = listed
    if intrazonal and prior is None:
        zones = choose_pairs(roads, options.get("zones")).levels[0]
        pairs = pair_index(zones, *np.divmod(np.arange(len(zones) ** 2), len(zones)))
    base = route(roads, method, pairs=pairs, classes=classes, **options)
    if trips is not None and listed is None:
        trips = _in_order(trips, base)
    external = tuple(node for node, outside in graph.nodes(data="external") if outside)
    routes = (
        EquilibriumRoutes(base, classes, hours, gap) if congested else FreeFlowRoutes(base, classes)
    )
    return RoutedInputs(routes, DemandIndex(base, skim, sectors, external), trips, hours)


def class_labels(classes: Classes | None, *routings: object) -> list[Hashable] | None:
    """The job's classes: those of `classes`, or of a routing by class; else None."""
    own = [list(routing.by_class) for routing in routings if isinstance(routing, ClassRouting)]
    if classes is not None and own:
        raise InputError("The routes are given by class, so classes cannot be chosen as well.")
    if classes is not None and not (isinstance(classes, Mapping) and classes):
        raise InputError('classes must map names to classes, as {"car": nr.VehicleClass()} does.')
    return own[0] if own else None if classes is None else list(classes)


def own_graph(network: NetworkOrRoutes, by_class: bool = False) -> nx.Graph | None:
    """The network as a graph that later edits of the user's do not reach, if it is one."""
    if isinstance(network, Routing | pd.DataFrame):
        return None
    graph = standard_graph(network, by_class=by_class)
    return graph.copy() if graph is network else graph


def positive(value: VectorLike, what: str) -> float:
    """One number above zero."""
    number = float(align(value, 1, what)[0])
    if not 0 < number < np.inf:
        raise InputError(f"{what} must be a positive number, not {value!r}.")
    return number


def listed_trips(
    prior: ByPair, classes: list[Hashable] | None = None
) -> tuple[pd.MultiIndex | None, Array]:
    """The prior's pairs, if it names them, and its trips: class after class, if it has those."""
    if isinstance(prior, np.ndarray | list) and all(np.isscalar(value) for value in prior[:1]):
        listed, trips = None, align(prior, len(prior), "The prior")
    else:
        table = table_by_pair(prior, "prior", classes)
        if "time" in table and table["time"].nunique() > 1:
            raise InputError("The prior covers several times, but the counts have only one.")
        listed = label_pairs(pd.Index(table["origin"]), pd.Index(table["destination"]))
        trips = table["flow"].to_numpy(float)
        if classes is not None and "class" in table and table["class"].notna().any():
            listed, trips = _by_class(table, listed, as_index(classes))
    if not trips.any():
        raise InputError("The prior has no trips, and a zero in it stays zero. Leave it out.")
    return listed, trips


def _by_class(
    table: pd.DataFrame, listed: pd.MultiIndex, classes: pd.Index
) -> tuple[pd.MultiIndex, Array]:
    class_of = class_positions(table, classes)
    keys = np.ravel_multi_index(listed.codes, listed.levshape)
    _, first, pair_of = np.unique(keys, return_index=True, return_inverse=True)
    trips = np.bincount(class_of * first.size + pair_of, table["flow"], len(classes) * first.size)
    if (empty := ~trips.reshape(len(classes), -1).any(axis=1)).any():
        raise InputError(
            f"The prior has no trips of the class {listing(classes[empty])}. Give it some, or "
            "give one matrix without classes, which is then scaled to each."
        )
    return listed[first], trips.astype(float)


def _in_order(trips: Array, routing: Routing) -> Array:
    """Checked trips without labels, for every pair and class or for every pair."""
    one = next(iter(routing.by_class.values())) if isinstance(routing, ClassRouting) else routing
    return demand_vector(trips, (one if len(trips) == len(one.pairs) else routing).pairs)


def _given_routes(network: NetworkOrRoutes, routing: RoutingChoice | None) -> Routing | None:
    if isinstance(network, pd.DataFrame):
        network = Routing.from_frame(network)
    if isinstance(network, Routing):
        if routing is not None:
            raise InputError("The routes are given, so routing cannot be chosen as well.")
        return network
    if isinstance(routing, pd.DataFrame):
        return Routing.from_frame(routing, network)
    return routing if isinstance(routing, Routing) else None


def _with_prior(
    routing: Routing,
    classes: list[Hashable] | None,
    listed: pd.MultiIndex | None,
    trips: Array | None,
) -> tuple[Routing, Array | None]:
    """The routing for each class, with any further pairs that the prior has; and the prior."""
    parts = (
        routing.by_class
        if isinstance(routing, ClassRouting)
        else dict.fromkeys(classes or [None], routing)
    )
    if listed is not None and trips is not None:
        rows, first = trips.reshape(-1, len(listed)), next(iter(parts.values()))
        found = locate(listed, first.pairs)
        if (more := (found < 0) & rows.any(axis=0)).any():
            found[more] = len(first.pairs) + np.arange(more.sum())
            parts = {name: _padded(part, listed, more) for name, part in parts.items()}
        size = len(first.pairs) + more.sum()
        trips = np.concatenate([np.bincount(found + 1, row, size + 1)[1:] for row in rows])
    if classes is None:
        routing = parts[None]
    elif not isinstance(routing, ClassRouting) or parts != routing.by_class:
        routing = ClassRouting.of(routing.network, parts)
    return routing, _in_order(trips, routing) if trips is not None and listed is None else trips


def _padded(routing: Routing, listed: pd.MultiIndex, more: Mask) -> Routing:
    zones = locate(listed.levels[0], routing.zones)
    ends = [zones[code[more]] for code in listed.codes]
    strangers = np.concatenate([c[more][e < 0] for c, e in zip(listed.codes, ends, strict=True)])
    if strangers.size:
        unknown = listed.levels[0][np.unique(strangers)]
        raise InputError(f"The prior has zones that the routing lacks: {listing(unknown)}.")
    codes = (np.append(*both) for both in zip(routing.pairs.codes, ends, strict=True))
    pairs = pair_index(routing.zones, *codes)
    labels = routing.method, routing.links, routing.link_table, pairs, routing.network
    return _PaddedRouting(*labels, routing)


@dataclass(frozen=True, eq=False, repr=False)
class _PaddedRouting(Routing):
    """A routing with further pairs, which use no link."""

    narrow: Routing

    @cached_property
    def matrix(self) -> sp.csc_array:  # type: ignore[override]
        return self._padded(self.narrow.matrix).tocsc()

    @property
    def link_costs(self) -> Array:
        return self.narrow.link_costs

    def turn_rows(self, first_links: Positions, second_links: Positions) -> sp.csr_array:
        return self._padded(self.narrow.turn_rows(first_links, second_links)).tocsr()

    def _padded(self, rows: sp.sparray) -> sp.sparray:
        padded = rows.copy()
        padded.resize(rows.shape[0], len(self.pairs))
        return padded
