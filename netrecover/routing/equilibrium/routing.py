"""User equilibrium: no traveller can lower their cost by taking another route."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from numbers import Real
from typing import TypedDict, Unpack

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Positions
from netrecover.compiled import kernel
from netrecover.errors import InputError
from netrecover.inverse.linalg.gram import unsigned
from netrecover.parallel import in_threads
from netrecover.routing.attributes import check_number
from netrecover.routing.bushes.dial import check_bush_memory, grow_bushes
from netrecover.routing.bushes.routing import NO_BUSH, BushRouting
from netrecover.routing.class_routing import ClassRouting
from netrecover.routing.classes import Classes, class_networks
from netrecover.routing.delay_curves import FLOW, TIME, Delays
from netrecover.routing.equilibrium.assignment import Assignment
from netrecover.routing.equilibrium.bush_update import LEAST_FLOW, Batch, Trips
from netrecover.routing.equilibrium.choices import Choices
from netrecover.routing.equilibrium.traffic import LEAST_GAP, Traffic
from netrecover.routing.network import Network
from netrecover.routing.pairs import by_destination
from netrecover.routing.routing import Routing
from netrecover.summary import table_property

# Per destination and vertex, as measured at the peak on regional networks.
_BYTES_PER_ENTRY = 70
_PASSES = 35  # over every destination and link, in a usual assignment


@dataclass(frozen=True, eq=False, repr=False)
class Equilibrium(BushRouting):
    """The routing at which no traveller can lower their cost by taking another route.

    Attributes
    ----------
    gap
        The share of the total cost that travellers would save on the shortest routes.
    objective
        Beckmann's objective, the sum of the areas under the links' cost curves.
    iterations
        How often the routes were revised.
    unrouted_trips
        The trips between zones that no route joins. They are on no link.
    """

    gap: float
    objective: float
    iterations: int
    unrouted_trips: float
    _delays: Delays
    _pcu_flows: Array
    _arc_flows: Array
    _destinations: Positions
    _trips: Trips

    @table_property
    def flows(self) -> pd.Series:
        """The flow on each link: `matrix` times the demand."""
        return pd.Series(self.network.searched.to_links @ self._arc_flows, self.links, name="flow")

    @property
    def times(self) -> pd.Series:
        """Each link's travel time at that flow. `link_costs` adds the weighted length and toll."""
        return pd.Series(self.link_times, self.links, name="time")

    @table_property
    def link_times(self) -> Array:
        return self._delays.at(self._pcu_flows)[0]

    @table_property
    def slopes(self) -> Array:
        """The rise in each link's cost per further car on it."""
        return self._delays.at(self._pcu_flows)[1]

    @table_property
    def swaps(self) -> sp.csr_array:
        """How link flows can move among the routes in use: a semidefinite matrix, links by links.

        Once travellers have re-routed, a small `change` in demand moves the link flows by
        `solve(I + swaps @ diag(slopes) / tau, matrix @ change)`, for a cost `tau` near zero.
        """
        network, nodes = replace(self.network, pcu=1.0), self._destinations
        batches = Traffic.of(network, nodes, self._trips, _bushes_to(self, nodes)).batches
        if not batches:
            return sp.csr_array((len(self.links),) * 2)
        links = unsigned(network.searched.link)
        return Choices.of(batches, [links] * len(batches)).swaps(len(self.links))

    def _utilisation(self, flows: Array, period_hours: float | None) -> Array:
        return super()._utilisation(flows, period_hours or self._delays.period_hours)

    def _facts(self) -> dict[str, object]:
        flows, costs = self._arc_flows, self.network.searched.arc_costs(self._link_costs)
        facts = super()._facts() | {
            "Relative gap": self.gap,
            "Iterations": self.iterations,
            "Objective": self.objective,
            "Total cost": float(flows[flows > 0] @ costs[flows > 0]),
        }
        facts |= {f"Assumed {name}": value for name, value in self._delays.assumed.items()}
        return facts | ({"Trips with no route": self.unrouted_trips} if self.unrouted_trips else {})


@dataclass(frozen=True, eq=False, repr=False)
class ClassEquilibrium(ClassRouting):
    """The user equilibrium of several classes that share the congestion.

    `flows` has a row per link and class. `pcu_flows`, `times`, `slopes` and `swaps` go by link.
    """

    _parts: dict[Hashable, Equilibrium]  # type: ignore[assignment]

    @property
    def gap(self) -> float:
        """The largest relative gap of any class."""
        return max(part.gap for part in self._parts.values())

    @property
    def objective(self) -> float:
        """Beckmann's objective, in passenger car units."""
        return self._first.objective

    @property
    def iterations(self) -> int:
        """How often the routes were revised."""
        return self._first.iterations

    @property
    def unrouted_trips(self) -> float:
        """The trips between zones that no route of their class joins. They are on no link."""
        return sum(part.unrouted_trips for part in self._parts.values())

    @property
    def flows(self) -> pd.Series:
        """The vehicles of each class on each link."""
        flows = [part.flows.to_numpy() for part in self._parts.values()]
        return pd.Series(np.concatenate(flows), self.links, name="flow")

    @property
    def pcu_flows(self) -> pd.Series:
        """The flow of all classes on each link, in passenger car units."""
        return pd.Series(self._first._pcu_flows, self._first.links, name="pcu_flow", copy=True)

    @property
    def times(self) -> pd.Series:
        """Each link's travel time, which is the same for all classes."""
        return self._first.times

    @property
    def slopes(self) -> Array:
        """The rise in each link's time per further car on it."""
        return self._first.slopes

    @property
    def swaps(self) -> sp.csr_array:
        """The classes' `swaps`, added up in passenger car units."""
        return sum(part.network.pcu * part.swaps for part in self._parts.values())

    @property
    def _first(self) -> Equilibrium:
        return next(iter(self._parts.values()))

    def _facts(self) -> dict[str, object]:
        facts = self._first._facts() | {"Relative gap": self.gap}
        for name in ("Total cost", "Trips with no route"):
            facts.pop(name, None)
        return facts | ({"Trips with no route": self.unrouted_trips} if self.unrouted_trips else {})

    def _class_facts(self, part: Routing) -> dict[str, object]:
        own = part._facts()
        return super()._class_facts(part) | {
            "total_cost": own["Total cost"],
            "gap": own["Relative gap"],
        }


class AssignOptions(TypedDict, total=False):
    """The options that `route` describes. Without `proportional`, only link flows mean anything."""

    proportional: bool
    gap: float
    period_hours: float
    start: Routing | None


def assign(
    network: Network, demand: Array, pairs: pd.MultiIndex, **options: Unpack[AssignOptions]
) -> Equilibrium:
    """The user equilibrium of `demand`, which holds the trips of each pair."""
    return _assign({None: network}, demand, pairs, **options)[None]


def assign_classes(
    network: Network,
    classes: Classes,
    demand: Array,
    pairs: pd.MultiIndex,
    **options: Unpack[AssignOptions],
) -> ClassEquilibrium:
    """The user equilibrium of `demand`, which holds the trips of each pair, class after class."""
    parts = _assign(class_networks(network, classes), demand, pairs, **options)
    return ClassEquilibrium.of(network, parts)


def _assign(
    networks: dict[Hashable, Network],
    demand: Array,
    pairs: pd.MultiIndex,
    gap: float = 1e-6,
    period_hours: float = 1.0,
    start: Routing | None = None,
    proportional: bool = True,
) -> dict[Hashable, Equilibrium]:
    if not (isinstance(gap, Real) and LEAST_GAP <= gap < 1):
        raise InputError(f"gap must be a number from {LEAST_GAP:g} to below 1, not {gap!r}.")
    shared = next(iter(networks.values()))
    delays = Delays(shared, check_number(period_hours, "period_hours", positive=True))
    nodes, between = shared.locate_zones(pairs.levels[0]), pairs.codes[0] != pairs.codes[1]
    demands = demand.reshape(len(networks), -1)
    demands = np.where(between & (demands > LEAST_FLOW), demands, 0.0)
    destinations = np.count_nonzero(np.bincount(pairs.codes[1]))
    kernel.expect(_PASSES * len(networks) * int(destinations) * shared.tail.size)
    check_bush_memory(
        len(networks) * int(destinations) * shared.searched.node.size, _BYTES_PER_ENTRY
    )

    classes, travel = [], [_trips_by_destination(pairs, own, nodes) for own in demands]
    for (name, network), (zones, trips) in zip(networks.items(), travel, strict=True):
        earlier = _class_start(start, name, network)
        if earlier and np.array_equal(earlier.network.searched.penalty, network.searched.penalty):
            network = replace(network, searched=earlier.network.searched)  # with its shortcuts
        classes.append(Traffic.of(network, nodes[zones], trips, _bushes_to(earlier, nodes[zones])))
    assignment = Assignment(classes, delays)
    first_times = None if start is None else start.link_times[: shared.tail.size]
    gaps = assignment.solve(float(gap), first_times, proportional)

    pcu_flows, times = assignment.table[:, FLOW].copy(), assignment.table[:, TIME]
    fixed = sum(traffic.total_cost(traffic.arc_costs(np.zeros(times.size))) for traffic in classes)
    objective, results = delays.integral(pcu_flows) + fixed, {}
    for name, traffic, reached, own, (zones, trips) in zip(
        networks, classes, gaps, demands, travel, strict=True
    ):
        network, idle = traffic.network, pairs[between & (own == 0)]
        used = _in_use(traffic.batches, zones, nodes.size)
        bushes = grow_bushes(network.searched, traffic.arc_costs(times), nodes, idle, known=used)
        results[name] = Equilibrium.from_bushes(
            network,
            pairs,
            bushes,
            times + network.fixed_cost,
            "equilibrium",
            gap=reached,
            objective=objective,
            iterations=assignment.iterations,
            unrouted_trips=float(sum(batch.stranded for batch in traffic.batches)) / network.pcu,
            _delays=delays,
            _pcu_flows=pcu_flows,
            _arc_flows=traffic.arc_flows() / network.pcu,
            _destinations=nodes[zones],
            _trips=trips,
        )
    return results


def _trips_by_destination(
    pairs: pd.MultiIndex, demand: Array, nodes: Positions
) -> tuple[Positions, Trips]:
    """The zones that trips go to, and the trips to each, whatever the order of the pairs."""
    travelled = np.flatnonzero(demand)
    travelled = travelled[np.argsort(pairs.codes[0][travelled], kind="stable")]
    order, starts = by_destination(pairs[travelled])
    zones, listed = np.flatnonzero(np.diff(starts)), travelled[order]
    origins = nodes.astype(np.uint32)[pairs.codes[0][listed]]
    return zones, Trips(np.append(starts[zones], listed.size), origins, demand[listed])


def _class_start(start: Routing | None, name: Hashable, network: Network) -> BushRouting | None:
    """The part of `start` that a class starts from."""
    if start is None:
        return None
    part = start.by_class.get(name) if isinstance(start, ClassRouting) else start
    if not (isinstance(part, BushRouting) and _same_roads(part.network, network)):
        raise InputError(
            "start must be an earlier result of route() with the same classes, "
            "on a network with the same open links."
        )
    # Bushes that were grown under other turn bans are of no use, though their times are.
    return part if part.network.searched.same_arcs(network.searched) else None


def _same_roads(one: Network, other: Network) -> bool:
    return (
        one.nodes.equals(other.nodes)
        and all(
            np.array_equal(getattr(one, n), getattr(other, n)) for n in ("tail", "head", "through")
        )
        and np.array_equal(one.cost < np.inf, other.cost < np.inf)
    )


def _bushes_to(routing: BushRouting | None, nodes: Positions) -> list[tuple]:
    """The arcs and shares of a routing towards each of these nodes, as far as it has any."""
    if routing is None:
        return [NO_BUSH] * nodes.size
    parts = [*routing.bushes.parts(), NO_BUSH]
    return [
        parts[k] for k in pd.Index(routing.network.locate_zones(routing.zones)).get_indexer(nodes)
    ]


def _in_use(batches: list[Batch], zones: Positions, count: int) -> list[tuple]:
    """The arcs and shares of the flows to each of `count` zones. The batches serve `zones`."""
    parts = (part for bushes in in_threads(Batch.in_use, batches) for part in bushes.parts())
    by_zone = dict(zip(zones.tolist(), parts, strict=True))
    return [by_zone.get(zone, NO_BUSH) for zone in range(count)]
