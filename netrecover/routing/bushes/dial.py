"""Dial's loading: each destination's efficient links, with even or logit shares at each node."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import NDArray

from netrecover.arrays import Array, Mask, Positions
from netrecover.compiled import kernel
from netrecover.inverse.linalg.gram import unsigned
from netrecover.limits import check_size
from netrecover.parallel import in_threads
from netrecover.routing.bushes.routing import NO_BUSH, Bushes
from netrecover.routing.bushes.shortest_paths import (
    SEARCHES_PER_BUSH,
    TIE,
    ShortestPaths,
    in_batches,
)
from netrecover.routing.pairs import by_destination
from netrecover.routing.search_graph import Ids, SearchGraph

# Far below TIE, so that no run of level links can win back a step towards the destination.
_ROUNDING = 1e-13
_NEW, _OPEN, _DONE = range(3)


def grow_bushes(
    graph: SearchGraph,
    costs: Array,
    zones: Positions,
    pairs: pd.MultiIndex,
    theta: float | None = None,
    known: list[tuple[Ids, Array]] | None = None,
) -> Bushes:
    """The bushes of shortest routes at these arc costs, or of logit routes if `theta` is given.

    `zones` holds each zone's node. Shortest routes follow the `known` bushes once they meet them.
    """
    order, first_pair = by_destination(pairs)
    origins = np.split(zones.astype(np.uint32)[pairs.codes[0][order]], first_pair[1:-1])
    served = np.flatnonzero(np.diff(first_pair))
    # The whole job decides whether to compile, not each small call.
    kernel.worthwhile(3 * costs.size * served.size)
    # An equilibrium, which is where bushes are known, has already paid for the graph's shortcuts.
    dial = Dial(graph, costs, theta, served.size * (1 if known is None else SEARCHES_PER_BUSH))
    parts = [NO_BUSH] * zones.size if known is None else list(known)
    batches = in_batches(served, graph)

    def grow(batch: Positions) -> None:
        for zone, distance in zip(batch, dial.paths.table(zones[batch]), strict=True):
            parts[zone] = dial.bush(zones[zone], origins[zone], distance, parts[zone])
        if batch is batches[0]:
            check_bush_memory(served.size * np.mean([parts[zone][0].size for zone in batch]))

    in_threads(grow, batches[:1])
    in_threads(grow, batches[1:], "Finding routes" if known is None else None)
    return Bushes.joined(parts)


def check_bush_memory(entries: float, size: int = 24) -> None:
    """Refuse bushes whose entries, of `size` bytes each while they are built, cannot be held."""
    check_size("table cells", entries, "The routing, with a cell per destination and link,", size)


class Dial:
    """Bushes at given costs: Dial's efficient links, or without `theta` the equal-cost paths."""

    def __init__(
        self, graph: SearchGraph, costs: Array, theta: float | None, searches: int = 1
    ) -> None:
        costs = np.where(graph.tail == graph.head, np.inf, costs)
        tails, heads, cyclic = unsigned(graph.tail), unsigned(graph.head), _cyclic(graph, costs)
        self.graph, self.paths = graph, ShortestPaths(graph, costs, searches)
        self.outward, self.has_cycles = (
            (unsigned(graph.first_out), heads, costs, cyclic),
            cyclic.any(),
        )
        self.logit = (
            None if theta is None else (tails, heads, theta * np.nan_to_num(costs, posinf=0))
        )

    def bush(
        self, node: int, origins: NDArray, distance: Array, known: tuple[Ids, Array] = NO_BUSH
    ) -> tuple[Ids, Array]:
        """The arcs that lead from `origins` to `node`, after those `known`, and their shares."""
        graph, distance = self.graph, np.ascontiguousarray(distance)
        ends, hops = graph.ends(node), np.full(distance.size, -1, np.int32)
        if self.has_cycles:
            _count_hops.sized(0)(self.paths.inward, graph.through, ends, distance, hops)
        onward, state = np.where(graph.through, distance, np.inf), np.zeros(hops.size, np.uint8)
        onward[ends], state[ends] = 0.0, _DONE
        old_arcs, old_shares = known
        state[graph.tail[old_arcs]] = _DONE
        arcs, shares = np.empty(graph.tail.size, np.int32), np.empty(graph.tail.size)
        labels, detours = (distance, onward, hops, state), self.logit is not None
        used = _list_links.sized(0)(self.outward, origins, labels, detours, arcs, shares)
        arcs, shares = np.append(old_arcs, arcs[:used]), np.append(old_shares, shares[:used])
        if self.logit is not None:
            _share_by_logit.sized(0)(*self.logit, np.zeros(hops.size), arcs, shares)
        return arcs, shares


def _cyclic(graph: SearchGraph, costs: Array) -> Mask:
    """The arcs that may lie on a cycle whose cost is lost in a route's."""
    free = (costs <= 2 * TIE * costs[costs < np.inf].sum()) & graph.through[graph.head]
    if not free.any():
        return free
    from scipy.sparse.csgraph import connected_components

    ends = graph.tail[free], graph.head[free]
    matrix = sp.csr_array((np.ones(free.sum()), ends), shape=(graph.node.size,) * 2)
    _, component = connected_components(matrix, connection="strong")
    return free & (component[graph.tail] == component[graph.head])


@kernel
def _is_shortest(here: float, cost: float, there: float) -> bool:
    return (cost + there <= here * (1 + TIE)) & (there <= here * (1 + _ROUNDING))


@kernel
def _count_hops(
    inward: tuple, through: Mask, ends: NDArray, distance: Array, hops: NDArray
) -> None:
    """Fill in the fewest links that a shortest route from each node has. They start as -1."""
    first, tails, costs = inward
    queue = np.empty(hops.size + 1, np.uint32)
    for place in range(ends.size):
        queue[place], hops[ends[place]] = ends[place], 0
    done, found = 0, ends.size
    while done < found:
        node = queue[np.uint32(done)]
        done += 1
        for link in range(first[node], first[node + 1]):
            tail = tails[link]
            new = (hops[tail] < 0) & _is_shortest(distance[tail], costs[link], distance[node])
            queue[np.uint32(found)] = tail
            hops[tail] += new * (hops[node] + 2)
            found += new & through[tail]


@kernel
def _list_links(
    outward: tuple, origins: NDArray, labels: tuple, detours: bool, links: NDArray, shares: Array
) -> int:
    """Fill in one bush with even shares, and return its size.

    A depth-first search from the origins lists a node's links once those of its next hops are
    listed, which leaves out what no trip reaches. With `detours`, any link that leads closer
    is taken.
    """
    # A node is new, open while its next hops are searched, or done.
    (first, heads, costs, cyclic), (distance, onward, hops, state) = outward, labels
    stop = np.empty(distance.size, np.uint32)
    stack, chosen = np.empty(heads.size + 2, np.uint32), np.empty(heads.size, np.uint32)
    used = 0
    for origin in origins:
        stack[1], depth = origin, int(distance[origin] < np.inf)
        while depth:
            top = stack[np.uint32(depth)]
            if state[top] == _NEW:
                state[top], here, end = _OPEN, distance[top], int(first[top])
                for link in range(first[top], first[top + 1]):
                    head = heads[link]
                    closer = onward[head] < here * (1 - TIE)
                    taken = _is_shortest(here, costs[link], onward[head])
                    if cyclic[link]:
                        taken &= closer | (hops[head] < hops[top])
                    taken |= detours & closer & (costs[link] < np.inf)
                    # Written always and kept if taken, since a branch could not be predicted.
                    chosen[np.uint32(end)], stack[np.uint32(depth + 1)] = link, head
                    end += taken
                    depth += taken & (state[head] == _NEW)
                stop[top] = end
                continue
            if state[top] == _OPEN:
                state[top], share = _DONE, 1 / int(stop[top] - first[top])
                for place in range(first[top], stop[top]):
                    links[np.uint32(used)], shares[np.uint32(used)] = chosen[place], share
                    used += 1
            depth -= 1
    return used


@kernel
def _share_by_logit(
    tails: NDArray, heads: NDArray, penalties: Array, utility: Array, links: NDArray, shares: Array
) -> None:
    """Fill in the shares that weigh each route of a bush by `exp(-penalty)`.

    `utility` starts as zeros, and becomes the log of the summed weights of each node's routes.
    """
    start = 0
    while start < links.size:
        node, stop, best, total = tails[links[start]], start, -np.inf, 0.0
        while stop < links.size and tails[links[stop]] == node:
            shares[stop] = utility[heads[links[stop]]] - penalties[links[stop]]
            best, stop = max(best, shares[stop]), stop + 1
        for place in range(start, stop):
            shares[place] = math.exp(shares[place] - best)
            total += shares[place]
        for place in range(start, stop):
            shares[place] /= total
        utility[node], start = best + math.log(total), stop
