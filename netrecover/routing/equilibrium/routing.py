"""User equilibrium: no traveller can lower their cost by taking another route."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import NDArray

from netrecover.arrays import Array, Positions
from netrecover.compiled import kernel
from netrecover.errors import InputError
from netrecover.inverse.linalg.gram import unsigned
from netrecover.parallel import Progress
from netrecover.routing.bushes.dial import grow_bushes
from netrecover.routing.bushes.routing import Bushes, BushRouting
from netrecover.routing.delay_curves import Delays
from netrecover.routing.equilibrium.assignment import LEAST_GAP, Assignment
from netrecover.routing.equilibrium.bush_update import Entries, Roads, Trips
from netrecover.routing.equilibrium.proportionality import Choices
from netrecover.routing.network import Network, check_number
from netrecover.routing.pairs import by_destination
from netrecover.routing.routing import Routing
from netrecover.summary import table_property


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
    _core: Entries

    @property
    def flows(self) -> pd.Series:
        """The flow on each link: `matrix` times the demand."""
        return pd.Series(self._delays.flows, self.links, name="flow")

    @property
    def times(self) -> pd.Series:
        """Each link's travel time at that flow. `link_costs` adds the weighted length and toll."""
        return pd.Series(self._delays.times(), self.links, name="time")

    @property
    def link_costs(self) -> Array:
        """The generalised cost of each link at equilibrium."""
        return self._delays.costs

    @property
    def slopes(self) -> Array:
        """The rise in each link's cost per further trip on it."""
        return self._delays.slopes

    @table_property
    def swaps(self) -> sp.csr_array:
        """How link flows can move among the routes in use: a semidefinite matrix, links by links.

        Once travellers have re-routed, a small `change` in demand moves the link flows by
        `solve(I + swaps @ diag(slopes) / tau, matrix @ change)`, for a cost `tau` near zero.
        """
        choices = Choices.of(self._core, Roads.of(self.network))
        return choices.swaps(self._core.flows, len(self.links))

    def _facts(self) -> dict[str, Any]:
        facts = {
            "Relative gap": self.gap,
            "Iterations": self.iterations,
            "Objective": self.objective,
            "Total cost": self._delays.total_cost(),
        }
        facts |= {f"Assumed {name}": value for name, value in self._delays.assumed.items()}
        return facts | ({"Trips with no route": self.unrouted_trips} if self.unrouted_trips else {})


def assign(
    network: Network,
    demand: Array,
    pairs: pd.MultiIndex,
    *,
    gap: float = 1e-6,
    period_hours: float = 1.0,
    start: Routing | None = None,
    progress: Progress | None = None,
) -> Equilibrium:
    """The user equilibrium of `demand`, which holds the trips of each pair. See `route`."""
    if not (isinstance(gap, Real) and LEAST_GAP <= gap < 1):
        raise InputError(f"gap must be a number from {LEAST_GAP:g} to below 1, not {gap!r}.")
    delays = Delays(network, check_number(period_hours, "period_hours", positive=True))
    nodes = network.locate_zones(pairs.levels[0])
    between = pairs.codes[0] != pairs.codes[1]
    zones, trips = _trips_by_destination(pairs, np.where(between, demand, 0), nodes)
    assignment = Assignment(network, delays, nodes[zones], trips)
    assignment.initialise(*_earlier_shares(start, network, nodes[zones], delays))
    reached = assignment.solve(float(gap), progress) if delays.flows.any() else 0.0

    idle = grow_bushes(network, delays.costs, pairs[between & (demand == 0)])
    bushes, lost = _completed(assignment, zones, idle)
    labels = "equilibrium", network.links, network.link_table, pairs, network
    figures = reached, delays.objective(), assignment.iterations, lost
    return Equilibrium(*labels, bushes, *figures, delays, assignment.core()[0])


def _trips_by_destination(
    pairs: pd.MultiIndex, demand: Array, nodes: Positions
) -> tuple[Positions, Trips]:
    """The zones that trips go to, and the trips to each."""
    travelled = np.flatnonzero(demand > 0)
    order, starts = by_destination(pairs[travelled])
    zones, listed = np.flatnonzero(np.diff(starts)), travelled[order]
    origins = nodes.astype(np.uint32)[pairs.codes[0][listed]]
    return zones, Trips(np.append(starts[zones], listed.size), origins, demand[listed])


def _earlier_shares(
    start: Routing | None, network: Network, roots: Positions, delays: Delays
) -> tuple[Entries, Array]:
    """The shares of `start` towards each root, and the link costs that it met."""
    if start is None:
        none = Entries(np.zeros(roots.size + 1, np.int64), np.empty(0, np.uint32), np.empty(0))
        return none, delays.costs
    if not isinstance(start, BushRouting) or not _same_roads(start.network, network):
        raise InputError(
            "start must be an earlier result of route() on a network with the same open links."
        )
    starts, links, shares = start.bushes
    found = pd.Index(start.network.locate_zones(start.zones)).get_indexer(roots)
    sizes = np.append(np.diff(starts), 0)[found]
    new_starts = np.append(0, np.cumsum(sizes))
    if new_starts[-1] < links.size or (np.diff(found) < 0).any():
        places = np.arange(new_starts[-1]) + np.repeat(starts[found] - new_starts[:-1], sizes)
        links, shares = links[places], shares[places]
    return Entries(new_starts, unsigned(links), shares), start.link_costs


def _same_roads(one: Network, other: Network) -> bool:
    return one is other or (
        one.nodes.equals(other.nodes)
        and all(
            np.array_equal(getattr(one, n), getattr(other, n)) for n in ("tail", "head", "through")
        )
        and np.array_equal(one.cost < np.inf, other.cost < np.inf)
    )


def _completed(assignment: Assignment, zones: Positions, idle: Bushes) -> tuple[Bushes, float]:
    """The shares of the flows, with `idle` ones where there is no flow; and the unrouted trips."""
    used, roads = assignment.entries(), assignment.roads
    bush_of = np.full(idle.starts.size - 1, -1)
    bush_of[zones] = np.arange(zones.size)
    room = int(np.count_nonzero(used.flows)) + idle.links.size
    starts, links, shares = np.zeros_like(idle.starts), np.empty(room, np.int32), np.empty(room)
    given = *map(tuple, (used, idle, assignment.trips)), bush_of, roads.tails, roads.through.size
    lost = _merge.sized(room)(*given, (starts, links, shares))
    return Bushes(starts, links[: starts[-1]].copy(), shares[: starts[-1]].copy()), float(lost)


@kernel
def _merge(
    used: tuple,
    idle: tuple,
    trips: tuple,
    bush_of: NDArray,
    tails: NDArray,
    nodes: int,
    merged: tuple,
) -> float:
    (used_starts, used_links, flows), (idle_starts, idle_links, idle_shares) = used, idle
    (trip_starts, origins, amounts), (starts, links, shares) = trips, merged
    # Flow never leads on to a node without flow, so the nodes with flow can all come first.
    passing, size, lost = np.zeros(nodes), 0, 0.0
    for zone in range(bush_of.size):
        passing[:] = 0.0
        bush = bush_of[zone]
        if bush >= 0:
            for entry in range(used_starts[bush], used_starts[bush + 1]):
                passing[tails[used_links[entry]]] += flows[entry]
            for entry in range(used_starts[bush], used_starts[bush + 1]):
                if flows[entry] > 0:
                    link = used_links[entry]
                    links[size], shares[size] = link, flows[entry] / passing[tails[link]]
                    size += 1
            for trip in range(trip_starts[bush], trip_starts[bush + 1]):
                if passing[origins[trip]] == 0:
                    lost += amounts[trip]
        for entry in range(idle_starts[zone], idle_starts[zone + 1]):
            if passing[tails[idle_links[entry]]] == 0:
                links[size], shares[size] = idle_links[entry], idle_shares[entry]
                size += 1
        starts[zone + 1] = size
    return lost
