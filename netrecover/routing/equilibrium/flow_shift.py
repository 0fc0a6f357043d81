"""Link delays, and the shifts of flow from dearer to cheaper routes that equalise them."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from netrecover.arrays import Array
from netrecover.compiled import kernel

# The columns of a table with a row per link. A link's cost is
# FREE + DELAY * (FLOW / CAPACITY) ** POWER, and SLOPE is its derivative.
FREE, DELAY, CAPACITY, POWER, FLOW, COST, SLOPE = range(7)

# Slopes are taken no nearer to zero flow than this share of capacity: powers below 1 have none.
_LEAST_LOAD = 1e-9
_ROUNDING = 1e-13
_MAX_RETREATS = 60


@kernel
def set_flows(table: Array, flows: Array) -> None:
    """Put `flows` on the links, and price them."""
    for link in range(flows.size):
        _set_flow(table, link, flows[link])


@kernel
def _set_flow(table: Array, link: int, flow: float) -> None:
    table[link, FLOW] = flow
    delay, power = table[link, DELAY], table[link, POWER]
    if delay > 0:
        load = max(flow, 0.0) / table[link, CAPACITY]
        some = max(load, _LEAST_LOAD)
        rate = delay * (some * some * some if power == 4 else some ** (power - 1))
        table[link, COST] = table[link, FREE] + rate * load
        table[link, SLOPE] = rate * power / table[link, CAPACITY]


@kernel
def equalise(
    starts: NDArray,
    links: NDArray,
    flows: Array,
    tails: NDArray,
    heads: NDArray,
    nodes: int,
    table: Array,
    enough: float,
    max_sweeps: int,
) -> float:
    """Sweep over the bushes, shifting flow until their excess cost is `enough`, and give it.

    At each fork, a Newton step moves flow from the dearest route in use to the cheapest one, as
    far as the node where the two meet again. Bushes with little to gain sit out some sweeps.
    """
    bushes = starts.size - 1
    least, most, excess = np.zeros(nodes), np.zeros(nodes), np.zeros(bushes)
    cheap, dear = np.zeros(nodes, np.int64), np.zeros(nodes, np.int64)
    forks, route = np.zeros(nodes, np.int64), np.zeros(2 * nodes, np.int64)
    total = 0.0
    for sweep in range(max_sweeps):
        small, total = (0.0 if sweep % 4 == 0 else 0.25 * total / bushes), 0.0
        for bush in range(bushes):
            if excess[bush] >= small:
                first, last = starts[bush], starts[bush + 1]
                count, excess[bush] = _label(
                    first, last, links, flows, tails, heads, table, least, most, cheap, dear, forks
                )
                for fork in range(count - 1, -1, -1):
                    _shift(forks[fork], links, flows, heads, table, cheap, dear, route)
            total += excess[bush]
        if total <= enough:
            break
    return total


@kernel
def _label(
    first: int,
    last: int,
    links: NDArray,
    flows: Array,
    tails: NDArray,
    heads: NDArray,
    table: Array,
    least: Array,
    most: Array,
    cheap: NDArray,
    dear: NDArray,
    forks: NDArray,
) -> tuple[int, float]:
    """Find each node's exits on its cheapest and its dearest used route, and list where they part.

    Gives the number of such forks, and what the bush's trips would save on its cheapest routes.
    """
    for entry in range(first, last):
        head = heads[links[entry]]
        least[head], most[head], cheap[head] = 0.0, 0.0, -1
    count, excess, entry = 0, 0.0, first
    while entry < last:
        node, begin = tails[links[entry]], entry
        low, high, best, worst = np.inf, -1.0, entry, entry
        while entry < last and tails[links[entry]] == node:
            link = links[entry]
            cost, head = table[link, COST], heads[link]
            if cost + least[head] < low:
                low, best = cost + least[head], entry
            if flows[entry] > 0 and cost + most[head] > high:
                high, worst = cost + most[head], entry
            entry += 1
        if high < 0:
            high, worst = low, best
        least[node], most[node], cheap[node], dear[node] = low, high, best, worst
        if entry > begin + 1:
            for other in range(begin, entry):
                link = links[other]
                excess += flows[other] * (table[link, COST] + least[heads[link]] - low)
        if best != worst:
            forks[count] = node
            count += 1
    return count, excess


@kernel
def _shift(
    fork: int,
    links: NDArray,
    flows: Array,
    heads: NDArray,
    table: Array,
    cheap: NDArray,
    dear: NDArray,
    route: NDArray,
) -> None:
    """Move flow from the dear route out of `fork` to the cheap one."""
    # `route` lists the cheap entries from its front, and the dear ones from its back.
    front, back = 0, route.size
    low = high = np.int64(fork)
    saving, slope, movable = 0.0, 0.0, np.inf
    while low != high or front == 0:
        if cheap[low] >= cheap[high]:  # entries are in order, so this is the farther node
            entry = route[front] = cheap[low]
            link, front = links[entry], front + 1
            low, saving = np.int64(heads[link]), saving - table[link, COST]
        else:
            back -= 1
            entry = route[back] = dear[high]
            link, movable = links[entry], min(movable, flows[entry])
            high, saving = np.int64(heads[link]), saving + table[link, COST]
        slope += table[link, SLOPE]
    if not (saving > 0 and movable > 0):
        return

    step = moved = movable if saving >= slope * movable else saving / slope
    for _ in range(_MAX_RETREATS):
        left = 0.0
        for place in range(front):
            link = links[route[place]]
            _set_flow(table, link, table[link, FLOW] + step)
            left -= table[link, COST]
        for place in range(back, route.size):
            link = links[route[place]]
            _set_flow(table, link, table[link, FLOW] - step)
            left += table[link, COST]
        if left >= -0.7 * saving or moved < _ROUNDING * movable:
            break
        step = -moved / 2  # the cheap route filled up faster than its slope foretold
        moved += step
    for place in range(front):
        flows[route[place]] += moved
    for place in range(back, route.size):
        rest = flows[route[place]] - moved
        flows[route[place]] = rest if rest > _ROUNDING * moved else 0.0
