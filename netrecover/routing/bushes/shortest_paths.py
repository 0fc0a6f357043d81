"""Least costs from every vertex to a destination."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from netrecover.arrays import Array, Mask, Positions
from netrecover.compiled import kernel
from netrecover.inverse.linalg.gram import unsigned
from netrecover.routing.elimination import relax
from netrecover.routing.search_graph import SearchGraph, expand_ranges

TIE = 1e-9
"""Costs that agree to this relative tolerance are equal."""


SEARCHES_PER_BUSH = 12
"""About how often an equilibrium searches for each destination."""

# Finding the shortcuts takes as long as 500 plain searches on roads, and this many on a grid.
_WORTH_ELIMINATING = 3000


class ShortestPaths:
    """A graph at given arc costs, laid out for about this many `searches` in all."""

    def __init__(self, graph: SearchGraph, costs: Array, searches: int = 1) -> None:
        self.graph, self.costs, self.width = graph, costs, 3 * usual_cost(costs)
        incoming = graph.incoming
        self.inward = unsigned(graph.first_in), unsigned(graph.tail)[incoming], costs[incoming]
        self._steps = None
        many = searches >= _WORTH_ELIMINATING and kernel.worthwhile(searches * costs.size)
        if many and graph.elimination is not None:
            # Routes may start at a vertex that they may not pass, so those are settled last.
            last = ~graph.through[graph.tail] & graph.through[graph.head]
            arcs = unsigned(graph.tail)[last], unsigned(graph.head)[last], costs[last]
            self._steps = tuple(map(np.append, graph.elimination.steps(costs), arcs))

    def distances(self, node: int) -> Array:
        """The least cost from each vertex to a node of the network."""
        return self.table(np.array([node]))[0]

    def table(self, nodes: Positions) -> Array:
        """The same for several nodes, a row for each. Some dozens at a time are quickest."""
        graph = self.graph
        if self._steps is None:
            table, search = (
                np.empty((nodes.size, graph.node.size)),
                distances.sized(self.costs.size),
            )
            for node, row in zip(nodes, table, strict=True):
                search(self.inward, graph.through, self.width, graph.ends(node), row)
            return table
        table, reached = (
            np.full((graph.node.size, nodes.size), np.inf),
            np.zeros_like(graph.through),
        )
        column, ends = np.nonzero(graph.node == nodes[:, None])
        _, tails, costs = self.inward
        end, arcs = expand_ranges(graph.first_in[ends], graph.first_in[ends + 1])
        np.minimum.at(table, (tails[arcs], column[end]), costs[arcs])
        table[ends, column] = 0.0
        reached[ends] = reached[tails[arcs]] = True
        relax(*self._steps, reached, table)
        return table.T


def in_batches(destinations: Positions, graph: SearchGraph) -> list[Positions]:
    """Runs of destinations to search together, so that their distances stay in the cache."""
    size = 16 * int(np.clip(15_000 // graph.node.size, 2, 8))
    return np.split(destinations, range(size, destinations.size, size)) if destinations.size else []


def usual_cost(costs: Array) -> float:
    """The mean positive cost, with the dearest tenth of the links capped."""
    costs = costs[(costs > 0) & (costs < np.inf)]
    return float(np.minimum(costs, np.quantile(costs, 0.9)).mean()) if costs.size else 1.0


@kernel
def distances(inward: tuple, through: Mask, width: float, roots: NDArray, distance: Array) -> None:
    """Fill in the least cost from each node to the nearest root, by near-far delta-stepping.

    `inward` holds the start of each node's incoming links, their tails and their costs. Each
    round scans the waiting nodes within `width` of the nearest, and a node that improves waits
    again. So any `width` gives the exact answer. Unlike a heap, this needs almost no branches.
    """
    first, tails, costs = inward
    barred = np.empty(distance.size, np.bool_)  # from joining the queue, as are the nodes in it
    for node in range(distance.size):
        distance[node], barred[node] = np.inf, not through[node]
    queue, near = np.empty(distance.size + 1, np.uint32), np.empty(distance.size, np.uint32)
    for place in range(roots.size):
        queue[place], distance[roots[place]] = roots[place], 0.0
    waiting, limit, stride = roots.size, width, width
    while waiting:
        count, kept, nearest = 0, 0, np.inf
        for place in range(waiting):
            node = queue[place]
            near[np.uint32(count)] = queue[np.uint32(kept)] = node
            count += distance[node] <= limit
            kept = place + 1 - count
            nearest = min(nearest, distance[node])
        # Where costs differ by orders of magnitude, short strides would leave most nodes waiting.
        stride = 2 * stride if 16 * count < waiting else max(width, stride / 2)
        waiting, limit = kept, nearest + stride
        for place in range(count):
            node = near[place]
            barred[node], here = False, distance[node]
            for link in range(first[node], first[node + 1]):
                tail, reach = tails[link], here + costs[link]
                joins = (reach < distance[tail]) & (not barred[tail])
                distance[tail], queue[np.uint32(waiting)] = min(distance[tail], reach), tail
                barred[tail] |= joins
                waiting += joins
