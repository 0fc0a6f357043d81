"""Algorithm B's shifts of flow from dearer to cheaper routes, which equalise their costs."""

from __future__ import annotations

import numpy as np

from netrecover.arrays import Array
from netrecover.compiled import kernel
from netrecover.routing.delay_curves import FLOW, SLOPE, TIME, set_flow

_ROUNDING = 1e-13
_MAX_RETREATS = 60


@kernel
def equalise(graph: tuple, flows: Array, table: Array, enough: float, max_sweeps: int) -> float:
    """Sweep over the choices, shifting flow until their excess cost is `enough`, and give it.

    At each fork, a Newton step moves flow from the dearest route in use to the cheapest one, as
    far as the vertex where the two meet again. Forks with little to gain sit out some sweeps.
    `graph` holds where each vertex's exits start, and the entries' heads, links and fixed costs.
    """
    first, heads, links, fixed = graph
    size = first.size - 1
    least, most = np.empty(size), np.empty(size)
    cheap, dear = np.empty(size, np.uint32), np.empty(size, np.uint32)
    route = np.empty(2 * size, np.uint32)
    least[0], most[0], total, forks = 0.0, 0.0, 0.0, 1
    for sweep in range(max_sweeps):
        small, total, forks = (0.0 if sweep % 4 == 0 else 0.25 * total / forks), 0.0, 1
        for vertex in range(1, size):
            low, high, best, worst = np.inf, -1.0, first[vertex], first[vertex]
            passing, spent = 0.0, 0.0
            for entry in range(first[vertex], first[vertex + 1]):
                cost, head = table[links[entry], TIME] + fixed[entry], heads[entry]
                if cost + least[head] < low:
                    spent += passing * (low - cost - least[head]) if passing > 0 else 0.0
                    low, best = cost + least[head], entry
                if flows[entry] > 0:
                    passing += flows[entry]
                    spent += flows[entry] * (cost + least[head] - low)
                    if cost + most[head] > high:
                        high, worst = cost + most[head], entry
            if high < 0:
                high, worst = low, best
            least[vertex], most[vertex], cheap[vertex], dear[vertex] = low, high, best, worst
            total += spent
            if best == worst:
                continue
            forks += 1
            if spent < small:
                continue

            # `route` lists the cheap entries from its front, and the dear ones from its back.
            front, back, one, other = 0, route.size, np.uint32(vertex), np.uint32(vertex)
            saving, slope, movable = 0.0, 0.0, np.inf
            while one != other or front == 0:
                if one >= other:
                    entry = route[front] = cheap[one]
                    one, front = heads[entry], front + 1
                    saving -= table[links[entry], TIME] + fixed[entry]
                else:
                    back -= 1
                    entry = route[back] = dear[other]
                    other, movable = heads[entry], min(movable, flows[entry])
                    saving += table[links[entry], TIME] + fixed[entry]
                slope += table[links[entry], SLOPE]
            # Past a junction with turn rules, both routes may end on one link by different arcs.
            if links[route[front - 1]] == links[route[back]]:
                slope = max(slope - 2 * table[links[route[back]], SLOPE], 0.0)
            if not (saving > 0 and movable > 0):
                continue

            step = moved = movable if saving >= slope * movable else saving / slope
            for _ in range(_MAX_RETREATS):
                left = 0.0
                for place in range(back - route.size, front):
                    link = links[route[place]]
                    set_flow(table, link, table[link, FLOW] + (step if place >= 0 else -step))
                for place in range(back - route.size, front):
                    cost = table[links[route[place]], TIME] + fixed[route[place]]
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
