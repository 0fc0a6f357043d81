"""From the user's network and prior to a route model, the unknowns and a vector of trips."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, Unpack

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Positions
from netrecover.columns import demand_table
from netrecover.errors import InputError
from netrecover.labels import align, listing, locate
from netrecover.od.demand_index import ByPair, DemandIndex, SectorsLike, SkimLike
from netrecover.parallel import Progress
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
    """All that is known before any count. `prior` is the user's, or None."""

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
    progress: Progress | None = None,
    **route_options: Unpack[RouteOptions],
) -> RoutedInputs:
    """Route a graph, or take the routes that are given, and align the prior with their pairs."""
    options: dict[str, Any] = {n: value for n, value in route_options.items() if value is not None}
    hours = positive(options.pop("period_hours", 1.0), "period_hours")
    listed, trips = (None, None) if prior is None else _listed(prior)
    if (given := _given_routes(network, routing)) is not None:
        if options:
            raise InputError(f"The routes are given, so {listing(options)} cannot be used.")
        if trips is not None:
            given, trips = _with_prior(given, listed, trips)
        return RoutedInputs(RouteModel(given), DemandIndex(given, skim, sectors), trips, hours)

    weights = options.pop("length_weight", 0), options.pop("toll_weight", 0)
    roads = Network.from_graph(network, *weights)
    congested = routing == "equilibrium" or (routing is None and roads.has_delays)
    gap = options.pop("gap", None) if congested else None
    method: Any = "shortest" if congested or routing is None else routing
    pairs = listed
    if intrazonal and prior is None:
        zones = choose_pairs(roads, options.get("zones")).levels[0]
        pairs = pair_index(zones, *np.divmod(np.arange(len(zones) ** 2), len(zones)))
    base = route(roads, method, pairs=pairs, progress=progress, **options)
    if trips is not None and listed is None:
        trips = demand_vector(trips, base.pairs)
    marks = () if isinstance(network, Network | Routing) else network.nodes(data="external")
    demand = DemandIndex(base, skim, sectors, tuple(node for node, outside in marks if outside))
    routes = EquilibriumRoutes(base, hours, gap) if congested else FreeFlowRoutes(base)
    return RoutedInputs(routes, demand, trips, hours)


def positive(value: float, what: str) -> float:
    """One number above zero."""
    number = float(align(value, 1, what)[0])
    if not 0 < number < np.inf:
        raise InputError(f"{what} must be a positive number, not {value!r}.")
    return number


def _listed(prior: ByPair) -> tuple[pd.MultiIndex | None, Array]:
    """The prior's pairs, if it names them, and its trips."""
    if isinstance(prior, np.ndarray | list) and all(np.isscalar(value) for value in prior[:1]):
        listed, trips = None, align(prior, len(prior), "The prior")
    else:
        table = demand_table(prior, "prior")
        if "time" in table and table["time"].nunique() > 1:
            raise InputError("The prior covers several times, but the counts have only one.")
        listed = label_pairs(pd.Index(table["origin"]), pd.Index(table["destination"]))
        trips = table["flow"].to_numpy(float)
    if not trips.any():
        raise InputError("The prior has no trips, and a zero in it stays zero. Leave it out.")
    return listed, trips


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
    routing: Routing, listed: pd.MultiIndex | None, trips: Array
) -> tuple[Routing, Array]:
    """The routing with any further pairs that the prior has trips on, and the prior per pair."""
    if listed is None:
        return routing, demand_vector(trips, routing.pairs)
    found = locate(listed, routing.pairs)
    aligned = np.bincount(found + 1, trips, len(routing.pairs) + 1)[1:].astype(float)
    if not (more := (found < 0) & (trips > 0)).any():
        return routing, aligned
    zones = locate(listed.levels[0], routing.zones)
    ends = [zones[code[more]] for code in listed.codes]
    strangers = np.concatenate([c[more][e < 0] for c, e in zip(listed.codes, ends, strict=True)])
    if strangers.size:
        unknown = listed.levels[0][np.unique(strangers)]
        raise InputError(f"The prior has zones that the routing lacks: {listing(unknown)}.")
    codes = (np.append(*both) for both in zip(routing.pairs.codes, ends, strict=True))
    pairs = pair_index(routing.zones, *codes)
    labels = routing.method, routing.links, routing.link_table, pairs, routing.network
    return _PaddedRouting(*labels, routing), np.append(aligned, trips[more])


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
