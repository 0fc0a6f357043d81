"""Algorithm B's shifts of flow from dearer to cheaper routes, which equalise their costs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from netrecover.arrays import Array
from netrecover.compiled import kernel
from netrecover.routing.delay_curves import FLOW, SLOPE, TIME, set_flow
from netrecover.routing.equilibrium.choices import Choices

_ROUNDING = 1e-13
_MAX_RETREATS = 60


def sweeper(
    choices: Choices,
    prices: tuple[NDArray, Array],
    table: Array,
    enough: float,
    sweeps: int,
) -> Callable[[], float]:
    """A function that shifts the flows, keeps the links' `table` in step, and gives the excess.

    It ends after `sweeps` over the choices, or once the excess cost over their cheapest routes is
    at most `enough`. `prices` holds each priced link's row in the table, and its fixed cost.
    """
    flows = choices.flows
    graph, size = (choices.first, choices.heads, choices.links, *prices), choices.first.size
    labels = (
        np.zeros((size, 2)),
        np.zeros((size, 2), np.uint32),
        np.empty(2 * size, np.uint32),
        np.empty(len(table)),
    )
    return partial(
        _equalise.sized(flows.size * sweeps), graph, labels, flows, table, enough, sweeps
    )


@kernel
def _equalise(
    graph: tuple, labels: tuple, flows: Array, table: Array, enough: float, sweeps: int
) -> float:
    """At each fork, a Newton step moves flow from the dearest route in use to the cheapest one.

    The two routes are followed as far as the vertex where they meet again. `costs` and `exits`
    hold for each vertex the cost and first entry of the cheapest route, and then of the dearest.
    `times` repeats a column of the table, so as to stay in the cache.
    """
    (first, heads, priced, links, fixed), (costs, exits, route, times) = graph, labels
    for link in range(times.size):
        times[link] = table[link, TIME]
    total, forks = 0.0, 1
    for sweep in range(sweeps):
        # Between full sweeps, a fork with less than the mean excess cost sits out.
        small, total, forks = (0.0 if sweep % 4 == 0 else total / forks), 0.0, 1
        for vertex in range(np.uint32(1), np.uint32(first.size - 1)):
            best = worst = first[vertex]
            end = first[np.uint32(vertex + 1)]
            cost = times[links[priced[best]]] + fixed[priced[best]]
            low, high = cost + costs[heads[best], 0], cost + costs[heads[best], 1]
            excess = 0.0
            if end > best + 1:
                passing, high = 0.0, -1.0
                for entry in range(best, end):
                    cost, head = times[links[priced[entry]]] + fixed[priced[entry]], heads[entry]
                    if cost + costs[head, 0] < low:
                        excess += passing * (low - cost - costs[head, 0]) if passing > 0 else 0.0
                        low, best = cost + costs[head, 0], entry
                    if flows[entry] > 0:
                        passing += flows[entry]
                        excess += flows[entry] * (cost + costs[head, 0] - low)
                        if cost + costs[head, 1] > high:
                            high, worst = cost + costs[head, 1], entry
                if high < 0:
                    high, worst = low, best
            costs[vertex, 0], costs[vertex, 1], exits[vertex, 0], exits[vertex, 1] = (
                low,
                high,
                best,
                worst,
            )
            if best == worst:
                total += excess
                continue
            total, forks = total + excess, forks + 1
            if excess < small:
                continue

            # `route` lists the cheap entries from its front, and the dear ones from its back.
            front, back, one, other = np.uint32(0), np.uint32(route.size), vertex, vertex
            saving, slope, movable = 0.0, 0.0, np.inf
            while one != other or front == 0:
                if one >= other:
                    entry = route[front] = exits[one, 0]
                    one, front = heads[entry], np.uint32(front + 1)
                    saving -= times[links[priced[entry]]] + fixed[priced[entry]]
                else:
                    back = np.uint32(back - 1)
                    entry = route[back] = exits[other, 1]
                    other, movable = heads[entry], min(movable, flows[entry])
                    saving += times[links[priced[entry]]] + fixed[priced[entry]]
                slope += table[links[priced[entry]], SLOPE]
            if not (saving > 0 and movable > 0):
                continue
            # Past a junction with turn rules, both routes may end on one link by different arcs.
            if links[priced[route[front - 1]]] == links[priced[route[back]]]:
                slope = max(slope - 2 * table[links[priced[route[back]]], SLOPE], 0.0)

            step = moved = movable if saving >= slope * movable else saving / slope
            for _ in range(_MAX_RETREATS):
                left = 0.0
                for place in range(np.int64(back) - route.size, front):
                    link = links[priced[route[place]]]
                    set_flow(table, link, table[link, FLOW] + (step if place >= 0 else -step))
                    times[link] = table[link, TIME]
                for place in range(np.int64(back) - route.size, front):
                    cost = times[links[priced[route[place]]]] + fixed[priced[route[place]]]
                    left += -cost if place >= 0 else cost
                if left >= -0.7 * saving or moved < _ROUNDING * movable:
                    break
                step = -moved / 2  # the cheap route filled up faster than its slope foretold
                moved += step
            for place in range(front):
                flows[route[place]] += moved
            for place in range(back, route.size):
                rest = flows[route[place]] - moved
                flows[route[place]] = rest if rest > _ROUNDING * moved else 0.0
        if total <= enough:
            break
    return total
