"""What is known before any count: the routes, the pairs and the prior."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Positions
from netrecover.columns import demand_table
from netrecover.errors import InputError
from netrecover.labels import align, listing, locate
from netrecover.parallel import Progress
from netrecover.routing.network import Network
from netrecover.routing.pairs import choose_pairs, demand_vector, label_pairs, pair_index
from netrecover.routing.route import route
from netrecover.routing.routing import Routing


@dataclass(frozen=True, eq=False)
class Study:
    """The setting of one estimate.

    Attributes
    ----------
    routing
        The routes. If they depend on the traffic, those at free flow.
    prior
        The user's trips for each pair of `routing.pairs`, or None.
    congested
        Whether the routes depend on the traffic.
    settings
        The options of the equilibrium.
    skim
        What a trip's length is: a name that `Routing.skim` knows, or a table by pair.
    sectors
        The user's map from zones to sectors, or None.
    external
        The nodes that stand for all that lies beyond the network.
    """

    routing: Routing
    prior: Array | None
    congested: bool = False
    period_hours: float = 1.0
    settings: dict[str, Any] = field(default_factory=dict)
    skim: Any = None
    sectors: Any = None
    external: tuple[Hashable, ...] = ()

    @property
    def pairs(self) -> pd.MultiIndex:
        return self.routing.pairs

    @property
    def on_roads(self) -> bool:
        """Whether the network is known, by its delays or its marked zones, to be one of roads."""
        network = self.routing.network
        return network is not None and bool(network.has_delays or network.marked.size)

    @property
    def ignores_delays(self) -> bool:
        """Whether the routes are those of free flow, although traffic slows the links."""
        network, free_flow = self.routing.network, self.routing.method in ("shortest", "logit")
        return network is not None and network.has_delays and free_flow and not self.congested

    @cached_property
    def inside(self) -> Any:
        """Whether each pair stays in its zone."""
        return self.pairs.codes[0] == self.pairs.codes[1]

    @cached_property
    def lengths(self) -> Array:
        """Each pair's trip length: infinite without a route. A bare table counts its links."""
        routing = self.routing
        if self.skim is None and routing.network is None:
            return np.where(routing.routed, routing.route_sums(np.ones(len(routing.links))), np.inf)
        if self.skim is None or isinstance(self.skim, str):
            return routing.skim(self.skim or "cost").to_numpy()
        lengths = by_pair(self.skim, self.pairs, "skim", np.nan, strict=False)
        if (missing := np.isnan(lengths) & ~self.inside & routing.routed).any():
            raise InputError(f"The skim has no value for {listing(self.pairs[missing])}.")
        return np.where(routing.routed, np.nan_to_num(lengths), np.inf)

    def trip_ends(self, trips: Array) -> Array:
        """The trips that leave each zone and, in a second row, those that arrive."""
        zones = len(self.routing.zones)
        return np.array([np.bincount(end, trips, zones) for end in self.pairs.codes], dtype=float)

    def assign(self, trips: Array, start: Routing | None = None, rough: float = 0.0) -> Routing:
        """The routes that these trips take, to a gap of `rough` if that is wider than usual."""
        if not self.congested:
            return self.routing
        from netrecover.routing.equilibrium.routing import assign

        network: Any = self.routing.network
        options: dict[str, Any] = self.settings | {"period_hours": self.period_hours}
        if rough > options.get("gap", 1e-6):
            options["gap"] = rough
        # A rough equilibrium magnifies rounding, so it always sees the pairs in the same order.
        order = np.lexsort(self.pairs.codes[::-1])
        routes = assign(network, trips[order], self.pairs[order], start=start, **options)
        return replace(routes, pairs=self.pairs)


def open_study(
    network: Any,
    prior: Any = None,
    routing: Any = None,
    *,
    skim: Any = None,
    sectors: Any = None,
    intrazonal: bool = False,
    period_hours: float | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Study:
    """Route a graph, or take the routes that are given, and align the prior with their pairs.

    `options` are those of `route`. One that is None counts as not given.
    """
    options = {name: value for name, value in options.items() if value is not None}
    hours = 1.0 if period_hours is None else positive(period_hours, "period_hours")
    listed, trips = (None, None) if prior is None else _listed(prior)
    if (given := _given_routes(network, routing)) is not None:
        if options:
            raise InputError(f"The routes are given, so {listing(options)} cannot be used.")
        if trips is not None:
            given, trips = _with_prior(given, listed, trips)
        return Study(given, trips, period_hours=hours, skim=skim, sectors=sectors)

    weights = options.pop("length_weight", 0), options.pop("toll_weight", 0)
    roads = Network.from_graph(network, *weights)
    congested = routing == "equilibrium" or (routing is None and roads.has_delays)
    settings = {"gap": options.pop("gap")} if congested and "gap" in options else {}
    method = "shortest" if congested or routing is None else routing
    pairs = listed
    if intrazonal and prior is None:
        zones = choose_pairs(roads, options.get("zones")).levels[0]
        pairs = pair_index(zones, *np.divmod(np.arange(len(zones) ** 2), len(zones)))
    routes = route(roads, method, pairs=pairs, progress=progress, **options)
    if trips is not None and listed is None:
        trips = demand_vector(trips, routes.pairs)
    marks = () if network is roads else network.nodes(data="external")
    external = tuple(node for node, outside in marks if outside)
    return Study(routes, trips, congested, hours, settings, skim, sectors, external)


def positive(value: Any, what: str) -> float:
    """One number above zero."""
    number = float(align(value, 1, what)[0])
    if not 0 < number < np.inf:
        raise InputError(f"{what} must be a positive number, not {value!r}.")
    return number


def by_pair(
    values: Any, pairs: pd.MultiIndex, what: str, fill: float, strict: bool = True
) -> Array:
    """A value per pair: from one number, a sequence in their order, or any table of pairs."""
    if np.ndim(values) < 2 and not isinstance(values, dict | pd.Series):
        return align(values, len(pairs), what)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 3 and what in values:
        values = values.rename(columns={what: "flow"})
    table = demand_table(values, what)
    listed = label_pairs(pd.Index(table["origin"]), pd.Index(table["destination"]))
    found = locate(listed, pairs)
    unknown = locate(listed.levels[0], pairs.levels[0]) < 0
    if strict and unknown.any():
        raise InputError(f"{what} names unknown zones: {listing(listed.levels[0][unknown])}.")
    aligned = np.full(len(pairs) + 1, fill, dtype=float)
    aligned[found] = table["flow"].to_numpy(float)
    return aligned[:-1]


def _listed(prior: Any) -> tuple[pd.MultiIndex | None, Array]:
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


def _given_routes(network: Any, routing: Any) -> Routing | None:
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
    return _Widened(*labels, routing), np.append(aligned, trips[more])


@dataclass(frozen=True, eq=False, repr=False)
class _Widened(Routing):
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

    def _padded(self, rows: Any) -> Any:
        padded = rows.copy()
        padded.resize(rows.shape[0], len(self.pairs))
        return padded
