"""Routes that change at given times, as after the failure of a link."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Mask, Positions
from netrecover.errors import InputError
from netrecover.labels import as_index, listing, locate, show
from netrecover.od.demand_index import ByPair
from netrecover.od.inputs import NetworkOrRoutes, RoutedInputs, RoutingChoice, route_inputs
from netrecover.od.measurements.measurements import Measurements
from netrecover.od.measurements.places import picker
from netrecover.od.series.times import clock, find_times, has_clock, has_scale, understood
from netrecover.routing.route_model import RouteModel
from netrecover.routing.routing import Routing, TableRouting

RoutingByTime: TypeAlias = Mapping[Any, NetworkOrRoutes]


@dataclass(frozen=True, eq=False)
class Stage:
    """The routes while the network stays as it is, for the pairs of the whole series.

    `links` gives the position of each of their links among those of the whole series.
    """

    routes: RouteModel
    routed: Mask
    links: Positions

    def own(self, measurements: Measurements) -> Measurements:
        """The measurements on these links. Those on a link that is gone see no flow."""
        count = measurements.link_rows.shape[1]
        if np.array_equal(self.links, np.arange(count)):
            return measurements
        position = np.full(count, -1)
        position[self.links] = np.arange(self.links.size)
        first, second = (position[links] for links in measurements.turns)
        kept = (first >= 0) & (second >= 0)
        return replace(
            measurements,
            link_rows=sp.csr_array(measurements.link_rows @ picker(position, self.links.size)),
            turns=(first[kept], second[kept]),
            turn_sums=measurements.turn_sums[:, kept],
        )


@dataclass(frozen=True, eq=False)
class Schedule:
    """The stages of a series.

    Attributes
    ----------
    starts, stage_from
        The times of the changes, and the stage that begins at each. Before them holds stage 0.
    whole
        A routing with the links of all stages.
    """

    stages: list[Stage]
    starts: pd.Index
    stage_from: Positions
    whole: Routing

    def at(self, times: pd.Index, earlier: int = 0) -> Positions:
        """The stage at each of these sorted times, if stage `earlier` held before them."""
        stages = np.full(len(times), earlier)
        first = _first_rows(self.starts, times)
        for change in np.argsort(first, kind="stable"):
            stages[first[change] :] = self.stage_from[change]
        return stages

    def check(self, times: pd.Index) -> None:
        """Refuse a change at a named time that the counts do not have."""
        named = len(self.starts) and not has_scale(understood(times))
        if named and (unknown := self.starts[find_times(self.starts, times) < 0]).size:
            raise InputError(f"The routing changes at unknown times: {listing(unknown)}.")


def route_schedule(
    network: NetworkOrRoutes,
    prior: ByPair | None,
    routing: RoutingChoice | RoutingByTime | None,
    first_time: pd.Index,
    options: dict[str, Any],
) -> tuple[RoutedInputs, Schedule]:
    """Route every stage. The pairs are those of the first; `options` go to `route_inputs`."""
    changes = _in_order(routing) if isinstance(routing, Mapping) else {}
    starts, given = as_index(changes), list(changes.values())

    def routed(one: NetworkOrRoutes, demand: ByPair | None) -> RoutedInputs:
        if isinstance(one, pd.DataFrame) and not isinstance(network, Routing | pd.DataFrame):
            one = Routing.from_frame(one, network)
        fixed = isinstance(one, Routing | pd.DataFrame)
        kept = {n: v for n, v in options.items() if not fixed or n == "period_hours"}
        return route_inputs(one, demand, **kept)

    if not isinstance(routing, Mapping):
        sources, first = [network], route_inputs(network, prior, routing, **options)
    else:
        begun = np.flatnonzero(_first_rows(starts, first_time) == 0)
        sources = [given[begun[-1]] if begun.size else network]
        first = routed(sources[0], prior)
    pairs, models, stage_from = first.routes.base.pairs, [first.routes], []
    for source in given:
        if not any(source is known for known in sources):
            on_roads = first.routes.on_roads and not isinstance(source, Routing | pd.DataFrame)
            models.append(routed(source, pd.Series(1.0, pairs) if on_roads else None).routes)
            sources.append(source)
        stage_from.append(next(i for i, known in enumerate(sources) if source is known))
    whole = _with_all_links([model.base for model in models])
    stages = [_stage(model, whole, first.prior) for model in models]
    return first, Schedule(stages, starts, np.array(stage_from, dtype=np.intp), whole)


def _in_order(routing: RoutingByTime) -> dict[Hashable, NetworkOrRoutes]:
    for time, value in routing.items():
        if not isinstance(value, Routing | pd.DataFrame) and not hasattr(value, "edges"):
            raise InputError(
                f"The routing from time {show(time)} must be a graph, a Routing or a routing "
                f"table, not a {type(value).__name__}."
            )
    items = list(routing.items())
    return dict(items[row] for row in np.argsort(clock(as_index(routing)), kind="stable"))


def _first_rows(starts: pd.Index, times: pd.Index) -> Positions:
    """The first of the sorted times from each start on; their number if there is none."""
    if not len(starts):
        return np.zeros(0, dtype=np.intp)
    found, known, wanted = find_times(starts, times), understood(times), understood(starts)
    if not has_scale(known):
        return np.where(found >= 0, found, len(times))
    if not has_scale(wanted) or (
        (has_clock(known) or has_clock(wanted)) and type(known) is not type(wanted)
    ):
        raise InputError(
            f"The routing changes at {listing(starts)}, but the counts have times such as "
            f"{show(times[0])}."
        )
    return np.where(found >= 0, found, np.searchsorted(clock(known), clock(wanted)))


def _with_all_links(routings: list[Routing]) -> Routing:
    whole = routings[0]
    for routing in routings[1:]:
        if (new := locate(routing.links, whole.links) < 0).all():
            raise InputError(
                f"The routings share no link: one has {listing(whole.links, 2)}, and another "
                f"{listing(routing.links, 2)}."
            )
        if new.any():
            table = pd.concat([whole.link_table, routing.link_table[new]], ignore_index=True)
            shares = sp.vstack([whole.matrix, sp.csc_array((new.sum(), len(whole.pairs)))], "csc")
            links = whole.links.append(routing.links[new])
            whole = TableRouting(whole.method, links, table, whole.pairs, None, shares)
    return whole


def _stage(model: RouteModel, whole: Routing, prior: np.ndarray | None) -> Stage:
    own, pairs = model.base, whole.pairs
    links = np.arange(len(own.links)) if own is whole else locate(own.links, whole.links)
    if own.pairs.equals(pairs):
        return Stage(model, own.routed, links)
    found, inside = locate(pairs, own.pairs), np.equal(*pairs.codes)
    extra = (locate(own.pairs, pairs) < 0) & np.not_equal(*own.pairs.codes)
    if prior is None and extra.any():
        raise InputError(
            f"A later routing has pairs that the first lacks: {listing(own.pairs[extra])}."
        )
    shares = sp.csc_array(own.matrix @ picker(found, len(own.pairs)).T)
    fixed = TableRouting(own.method, own.links, own.link_table, pairs, own.network, shares)
    return Stage(RouteModel(fixed), np.append(own.routed, False)[found] | inside, links)
