"""The bushes of an assignment while they change: loading, pruning and extending them.

A bush lists its arcs vertex by vertex, nearest to the destination first, so that a sweep from the
front finds costs and a sweep from the back loads trips. It holds only what its trips can reach.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from netrecover.arrays import Array, Positions
from netrecover.compiled import kernel
from netrecover.inverse.linalg.gram import unsigned
from netrecover.routing.bushes.routing import Bushes
from netrecover.routing.search_graph import SearchGraph

_NEW, _OPEN, _DONE, _LISTED = range(4)
_ROUNDING = 2e-15
# Added to each flow, so that a product of many small shares cannot underflow and cut a route off.
LEAST_FLOW = 1e-200


class Trips(NamedTuple):
    """The demand. That of bush `k` is at `starts[k]:starts[k + 1]`."""

    starts: NDArray[np.int64]
    origins: NDArray[np.uint32]
    amounts: Array


@dataclass(eq=False)
class Batch:
    """The bushes of one class to some destinations: as many as one thread takes at a time.

    Attributes
    ----------
    nodes
        Each bush's destination.
    starts, arcs, flows
        The bushes' entries. Those of bush `k` are at `starts[k]:starts[k + 1]`.
    totals
        The flow on each arc of the graph.
    routed, stranded
        The trips that start in their bush, and those that do not.
    """

    graph: SearchGraph
    nodes: Positions
    trips: Trips
    starts: NDArray[np.int64]
    arcs: NDArray[np.uint32]
    flows: Array = field(init=False)
    totals: Array = field(init=False)
    routed: float = field(init=False)
    stranded: float = field(init=False)

    def load(self, shares: Array) -> None:
        """Send the trips down the bushes by these shares of the entries, which become the flows."""
        self.flows, self.totals = shares, np.zeros(self.graph.tail.size)
        self.routed, self.stranded = _load.sized(self.work)(*self.arrays, self.totals)

    def prune(self) -> None:
        """Drop the arcs that have no flow."""
        if not self.flows.all():
            self.starts, arcs, shares = self.in_use()
            self.arcs = unsigned(arcs)
            self.load(shares)

    def extend(self, distances: Array, costs: Array, slack: float, slight: float) -> None:
        """Drop the unused arcs, and add the shortest routes and those within `slack` of them.

        A vertex is left as it is if a better exit would save its trips less than `slight`.
        """
        graph, room = self.graph, self.nodes.size * self.graph.tail.size
        new = np.zeros_like(self.starts), np.empty(room, np.uint32), np.empty(room)
        vertices = unsigned(graph.first_out), graph.through, graph.node, self.nodes
        # With slack, an arc of no cost must not hide a tie behind its tail.
        prices = np.ascontiguousarray(distances), costs, np.maximum(costs, slack), slack, slight
        _extend.sized(self.work)(*self.arrays, vertices, prices, new)
        self.starts, size = new[0], new[0][-1]
        self.arcs, self.flows = new[1][:size].copy(), new[2][:size].copy()

    def least_cost(self, distances: Array) -> float:
        """What the trips that have a route would cost on the shortest ones."""
        starts, origins, amounts = self.trips
        costs = distances[np.repeat(np.arange(self.nodes.size), np.diff(starts)), origins]
        return float(amounts @ np.where(costs < np.inf, costs, 0))

    def in_use(self) -> Bushes:
        """The arcs that have flow, with their shares."""
        starts, arcs, shares = map(np.zeros_like, (self.starts, self.arcs, self.flows))
        _list_shares.sized(self.work)(*self.arrays[:2], (starts, arcs, shares))
        return Bushes(starts, arcs[: starts[-1]].view(np.int32), shares[: starts[-1]])

    @property
    def arrays(self) -> tuple[tuple, tuple, tuple]:
        """The entries, the graph and the trips, as the kernels take them."""
        graph = unsigned(self.graph.tail), unsigned(self.graph.head), self.graph.node.size
        return (self.starts, self.arcs, self.flows), graph, tuple(self.trips)

    @property
    def work(self) -> int:
        return self.nodes.size * self.graph.tail.size


@kernel
def _load(entries: tuple, graph: tuple, trips: tuple, totals: Array) -> tuple[float, float]:
    (starts, arcs, flows), (tails, heads, size), (first, origins, amounts) = entries, graph, trips
    passing, left, routed, stranded = np.empty(size), np.empty(size), 0.0, 0.0
    for bush in range(starts.size - 1):
        for vertex in range(size):
            passing[vertex], left[vertex] = 0.0, 1.0
        for trip in range(first[bush], first[bush + 1]):
            passing[origins[trip]] = amounts[trip]
        for back in range(starts[bush + 1] - starts[bush]):
            entry = np.uint64(starts[bush + 1] - 1 - back)
            arc = arcs[entry]
            flow = passing[tails[arc]] * flows[entry]
            flow += LEAST_FLOW * (flow > 0)
            flows[entry], left[tails[arc]] = flow, 0.0
            passing[heads[arc]] += flow
            totals[arc] += flow
        for trip in range(first[bush], first[bush + 1]):
            stranded += amounts[trip] * left[origins[trip]]
            routed += amounts[trip] * (1 - left[origins[trip]])
    return routed, stranded


@kernel
def _extend(
    entries: tuple, graph: tuple, trips: tuple, vertices: tuple, prices: tuple, new: tuple
) -> None:
    """Write the `new` bushes: the used arcs, and shorter routes that branch off them.

    As in Algorithm B, the `longest` used route from a vertex orders the vertices, and a new route
    must lead down that order. So no cycle can form. An unused vertex ranks with its highest head.
    """
    (starts, arcs, flows), (tails, heads, size), (first_trip, origins, _) = entries, graph, trips
    (first, through, node, roots), (distances, costs, lengths, slack, slight) = vertices, prices
    new_starts, new_arcs, new_flows = new
    onward, longest, bound, loss = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    state, tight = np.empty(size, np.uint8), np.empty(size, np.uint8)
    best, order = np.empty(size, np.uint32), np.empty(size, np.uint32)
    # A vertex's exits are those of the pool from its `begin` up to its `end`.
    begin, end = np.empty(size, np.uint32), np.empty(size, np.uint32)
    pool, pool_flows = np.empty(2 * tails.size + 1, np.uint32), np.empty(2 * tails.size + 1)
    stack, listed = np.empty(tails.size + 2, np.uint32), 0
    for bush in range(roots.size):
        distance, root = distances[bush], roots[bush]
        for vertex in range(size):
            arrived = node[vertex] == root
            onward[vertex] = distance[vertex] if through[vertex] or arrived else np.inf
            longest[vertex] = 0.0 if arrived else np.inf
            state[vertex], tight[vertex] = _LISTED * arrived, 0

        pooled, count, last = 0, 0, size
        for entry in range(np.uint64(starts[bush]), np.uint64(starts[bush + 1])):
            if flows[entry] > 0:
                arc = arcs[entry]
                tail, head = tails[arc], heads[arc]
                reach = lengths[arc] + longest[head]
                if tail != last:
                    order[np.uint32(count)], begin[tail], state[tail] = tail, pooled, _DONE
                    longest[tail], loss[tail] = reach, 0.0
                    last, count = np.int64(tail), count + 1
                longest[tail] = max(longest[tail], reach)
                regret = costs[arc] + onward[head] - distance[tail] * (1 + _ROUNDING)
                tight[tail] |= regret <= 0
                loss[tail] += regret * flows[entry]
                pool[np.uint32(pooled)], pool_flows[np.uint32(pooled)] = arc, flows[entry]
                pooled += 1
                end[tail] = pooled
        for trip in range(first_trip[bush], first_trip[bush + 1]):
            if state[origins[trip]] == _NEW and distance[origins[trip]] < np.inf:
                order[count], count, loss[origins[trip]] = origins[trip], count + 1, np.inf

        # Depth first from each vertex that lacks a shortest exit, through the unused vertices.
        for place in range(count):
            start = order[place]
            if slack == 0 and (tight[start] or loss[start] < slight):
                continue
            stack[0], state[start], depth = start, _NEW, 1
            while depth:
                top = stack[np.uint32(depth - 1)]
                if state[top] == _NEW:
                    state[top], least, choice = _OPEN, np.inf, first[top]
                    for arc in range(first[top], first[top + 1]):
                        cost = costs[arc] + onward[heads[arc]]
                        choice, least = arc if cost < least else choice, min(cost, least)
                    best[top], bound[top] = choice, least + slack
                    for arc in range(first[top], first[top + 1]):
                        near = (arc == choice) | (costs[arc] + onward[heads[arc]] < least + slack)
                        stack[np.uint32(depth)] = heads[arc]
                        depth += near & (state[heads[arc]] == _NEW)
                    continue
                depth -= 1
                if state[top] != _OPEN:
                    continue
                used, low, highest = longest[top] < np.inf, pooled, -1.0
                limit = longest[top] if through[top] else np.inf
                if used:
                    for entry in range(begin[top], end[top]):
                        pool[pooled], pool_flows[pooled] = pool[entry], pool_flows[entry]
                        pooled += 1
                for arc in range(first[top], first[top + 1]):
                    head = heads[arc]
                    near = (arc == best[top]) | (costs[arc] + onward[head] < bound[top])
                    if near and longest[head] < limit:
                        for entry in range(low, pooled):
                            near &= pool[entry] != arc
                        pool[pooled], pool_flows[pooled] = arc, 0.0
                        pooled, highest = pooled + near, max(highest, longest[head])
                state[top], begin[top], end[top] = _DONE, low, pooled
                if not used and highest >= 0:
                    longest[top] = highest

        # The old order mostly holds. A vertex with a new exit waits for that exit's head.
        for place in range(count):
            stack[0], depth = order[place], 1
            while depth:
                top, waiting = stack[np.uint32(depth - 1)], depth
                if state[top] != _LISTED:
                    for entry in range(begin[top], end[top]):
                        if state[heads[pool[entry]]] != _LISTED:
                            stack[np.uint32(depth)], depth = heads[pool[entry]], depth + 1
                    if depth > waiting:
                        continue
                    for entry in range(begin[top], end[top]):
                        new_arcs[np.uint64(listed)] = pool[entry]
                        new_flows[np.uint64(listed)], listed = pool_flows[entry], listed + 1
                state[top], depth = _LISTED, depth - 1
        new_starts[bush + 1] = listed


@kernel
def _list_shares(entries: tuple, graph: tuple, listed: tuple) -> None:
    (starts, arcs, flows), (tails, _, size), (new_starts, new_arcs, shares) = entries, graph, listed
    passing, count = np.empty(size), 0
    for bush in range(starts.size - 1):
        for vertex in range(size):
            passing[vertex] = 0.0
        for entry in range(starts[bush], starts[bush + 1]):
            passing[tails[arcs[entry]]] += flows[entry]
        for entry in range(starts[bush], starts[bush + 1]):
            if flows[entry] > 0:
                new_arcs[count] = arcs[entry]
                shares[count], count = flows[entry] / passing[tails[arcs[entry]]], count + 1
        new_starts[bush + 1] = count
