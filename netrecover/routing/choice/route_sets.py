"""The routes that travellers who misjudge the costs may take, as a bush for each destination.

Dial's efficient links miss many such routes, since they must all lead closer to the destination.
Here any arc joins the shortest-path tree if it closes no cycle and its detour is small beside the
error in comparing the two routes. That error grows with the stretch over which the routes differ,
as in a probit model, and it sets the scale of the logit choice at the arc's tail.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from netrecover.arrays import Array, Mask, Positions
from netrecover.compiled import kernel
from netrecover.inverse.linalg.gram import unsigned
from netrecover.parallel import in_threads
from netrecover.routing.bushes.shortest_paths import ShortestPaths, in_batches
from netrecover.routing.search_graph import SearchGraph

_USUAL_ROUNDS = 5  # in which sets are found anew on one graph
_STEP = 1e-9  # keeps a tail's level above its head's on an arc of no cost


class RouteSets(NamedTuple):
    """Bushes laid out as in `Bushes`. An arc's scale is that of the choice at its tail."""

    starts: NDArray[np.int64]
    arcs: NDArray[np.uint32]
    scales: NDArray[np.float32]


def find_route_sets(
    graph: SearchGraph,
    costs: Array,
    variances: Array,
    reach: float,
    zones: Positions,
    origins: list[NDArray[np.uint32]],
) -> RouteSets:
    """The bush to each node of `zones` from its `origins`, for these arc costs and their variances.

    A detour may cost up to `reach` standard deviations of the comparison.
    """
    served = np.flatnonzero([part.size for part in origins])
    paths = ShortestPaths(graph, costs, served.size * _USUAL_ROUNDS)
    grow = _grow_bush.sized(5 * served.size * costs.size)
    layout = (graph.first_out, graph.tail, graph.head, graph.first_in, graph.incoming)
    arrays = tuple(map(unsigned, layout)), graph.through, costs, variances, reach
    parts = [(np.empty(0, np.uint32), np.empty(0, np.float32))] * zones.size

    def grow_batch(batch: Positions) -> None:
        for zone, distance in zip(batch, paths.table(zones[batch]), strict=True):
            ends = graph.ends(zones[zone])
            parts[zone] = grow(*arrays, np.ascontiguousarray(distance), ends, origins[zone])

    in_threads(grow_batch, in_batches(served, graph))
    arcs, scales = zip(*parts, strict=True)
    return RouteSets(np.cumsum([0, *map(len, arcs)]), np.concatenate(arcs), np.concatenate(scales))


@kernel
def _grow_bush(
    graph: tuple,
    through: Mask,
    costs: Array,
    variances: Array,
    reach: float,
    distance: Array,
    ends: NDArray,
    origins: NDArray,
) -> tuple[NDArray, NDArray]:
    _, tails, heads, _, _ = graph
    taken, passable = np.zeros(costs.size, np.bool_), through.copy()
    for end in ends:
        passable[end] = True
    onward, depth, summed, level = _tree(graph, passable, costs, variances, distance, ends, taken)

    # Each vertex takes the scale of its closest rival to the shortest route.
    scale, closest = np.ones(distance.size, np.float32), np.full(distance.size, np.inf)
    uphill, detours, errors = np.empty(costs.size, np.int64), np.empty(costs.size), costs.copy()
    count = 0
    for arc in range(costs.size):
        tail, head = tails[arc], heads[arc]
        if taken[arc] or depth[tail] < 1 or depth[head] < 0 or not passable[head]:
            continue
        detour, both = costs[arc] + distance[head] - distance[tail], summed[tail] + summed[head]
        if onward[head] == tail or not detour * detour <= reach * reach * (both + variances[arc]):
            continue
        merge = _merge_point(onward, depth, np.int64(tail), np.int64(head))
        shared = 0.0 if merge < 0 else summed[merge]
        errors[arc] = math.sqrt(max(both - 2 * shared, 0.0) + variances[arc]) + _STEP
        detour /= errors[arc]
        if merge == tail or detour > reach:
            continue
        if level[head] >= level[tail]:
            uphill[count], detours[count] = arc, detour
            count += 1
            continue
        taken[arc] = True
        if detour < closest[tail]:
            closest[tail], scale[tail] = detour, errors[arc]

    stack, seen = np.empty(4 * costs.size + 1, np.int64), np.full(distance.size, -1)
    for place in np.argsort(detours[:count]):
        arc = uphill[place]
        if not _closes_cycle(graph, taken, level, arc, stack, seen):
            taken[arc], tail = True, tails[arc]
            _lift(graph, taken, level, arc, stack)
            if detours[place] < closest[tail]:
                closest[tail], scale[tail] = detours[place], errors[arc]
    return _list_reached(graph, taken, scale, origins, stack)


@kernel
def _tree(
    graph: tuple,
    passable: Mask,
    costs: Array,
    variances: Array,
    distance: Array,
    ends: NDArray,
    taken: Mask,
) -> tuple[NDArray, NDArray, Array, Array]:
    """Mark a shortest-path tree. Per vertex: the next one, and its route's arcs, variance, cost."""
    _, tails, _, first_in, incoming = graph
    size = distance.size
    onward, depth, queue = np.full(size, -1), np.full(size, -1), np.empty(size, np.int64)
    summed, level = np.zeros(size), np.zeros(size)
    found, done = 0, 0
    for end in ends:
        queue[found], depth[end] = end, 0
        found += 1
    while done < found:
        head = queue[done]
        done += 1
        for place in range(first_in[head], first_in[head + passable[head]]):
            arc = incoming[place]
            tail, cost = tails[arc], costs[arc] + distance[head]
            if depth[tail] < 0 and cost <= distance[tail] * (1 + 1e-12) < np.inf:
                taken[arc], onward[tail], depth[tail] = True, head, depth[head] + 1
                summed[tail] = summed[head] + variances[arc]
                level[tail] = (level[head] + costs[arc]) * (1 + _STEP) + _STEP
                queue[found] = tail
                found += 1
    return onward, depth, summed, level


@kernel
def _merge_point(onward: NDArray, depth: NDArray, one: int, other: int) -> int:
    """Where the shortest routes from two vertices meet; -1 if only at the destination's node."""
    while one != other:
        if depth[one] > depth[other]:
            one = onward[one]
        elif depth[other]:
            other = onward[other]
        else:
            return -1
    return one


@kernel
def _closes_cycle(
    graph: tuple, taken: Mask, level: Array, arc: int, stack: NDArray, seen: NDArray
) -> bool:
    """Whether the arc's head leads to its tail. Levels fall along every arc, which bounds this."""
    first_out, tails, heads, _, _ = graph
    goal, stack[0], size = tails[arc], heads[arc], 1
    while size:
        size -= 1
        vertex = stack[size]
        for onward in range(first_out[vertex], first_out[vertex + 1]):
            head = heads[onward]
            if taken[onward] and seen[head] != arc and level[head] >= level[goal]:
                if head == goal:
                    return True
                seen[head], stack[size] = arc, head
                size += 1
    return False


@kernel
def _lift(graph: tuple, taken: Mask, level: Array, arc: int, stack: NDArray) -> None:
    """Raise the levels upstream of a new arc until they fall along every arc again."""
    _, tails, heads, first_in, incoming = graph
    stack[0], size = arc, 1
    while size:
        size -= 1
        tail, head = tails[stack[size]], heads[stack[size]]
        if level[tail] <= level[head]:
            level[tail] = level[head] * (1 + _STEP) + _STEP
            for place in range(first_in[tail], first_in[tail + 1]):
                stack[size] = incoming[place]
                size += taken[incoming[place]]


@kernel
def _list_reached(
    graph: tuple, taken: Mask, scale: NDArray, origins: NDArray, stack: NDArray
) -> tuple[NDArray, NDArray]:
    """The arcs that the origins reach, heads before tails, by a depth-first search."""
    first_out, _, heads, _, _ = graph
    arcs, scales = np.empty(taken.size, np.uint32), np.empty(taken.size, np.float32)
    visits, used = np.zeros(scale.size, np.uint8), 0
    for origin in origins:
        stack[0], size = origin, 1
        while size:
            vertex = stack[size - 1]
            earlier, visits[vertex] = visits[vertex], min(visits[vertex] + 1, 2)
            size -= earlier > 0
            for arc in range(first_out[vertex], first_out[vertex + (earlier < 2)]):
                if taken[arc] and earlier:
                    arcs[used], scales[used] = arc, scale[vertex]
                    used += 1
                elif taken[arc] and not visits[heads[arc]]:
                    stack[size] = heads[arc]
                    size += 1
    return arcs[:used].copy(), scales[:used].copy()
