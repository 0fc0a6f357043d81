"""Least costs to many destinations at once, by Gaussian elimination in the (min, +) algebra.

Eliminating a vertex joins its neighbours by shortcuts. A road network needs few of them if the
vertices go in order of minimum degree. A search is then one pass up that order and one pass down,
the same for every destination, so the processor's vector units take many destinations at a time.
The method is known as customisable contraction hierarchies, and the passes as PHAST.
"""

from __future__ import annotations

import heapq
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from netrecover.arrays import Array, Mask, Positions
from netrecover.compiled import kernel

# With more shortcuts per arc than this, a plain search is as quick.
_MAX_FILL = 8


@dataclass(frozen=True, eq=False, repr=False)
class Elimination:
    """The edges of the filled graph, each from its `low` vertex to a later, `high` one.

    Attributes
    ----------
    low, high
        Per edge, in the order in which those two are eliminated.
    first, stop
        Per vertex, the range of the edges of which it is the low end.
    slot
        Per arc: twice its edge, plus 1 if it leads down. Other arcs have the slot after the last.
    """

    low: NDArray[np.uint32]
    high: NDArray[np.uint32]
    first: NDArray[np.uint32]
    stop: NDArray[np.uint32]
    slot: Positions

    def steps(self, costs: Array) -> tuple[NDArray, NDArray, Array]:
        """The relaxations that make up a search at these arc costs: tails, heads and costs."""
        both = np.full(2 * self.low.size + 1, np.inf)
        np.minimum.at(both, self.slot, costs)
        up, down = both[:-1:2].copy(), both[1::2].copy()
        _price_shortcuts(self.low, self.high, self.first, self.stop, up, down)
        tails, heads = np.append(self.high, self.low[::-1]), np.append(self.low, self.high[::-1])
        prices = np.append(down, up[::-1])
        useful = prices < np.inf
        return tails[useful], heads[useful], prices[useful]


def eliminate(tail: NDArray, head: NDArray, through: Mask) -> Elimination | None:
    """The elimination of the vertices that routes may pass, or None if it fills in too much."""
    inner = through[tail] & through[head] & (tail != head)
    neighbours: list[set[int]] = [set() for _ in through]
    for one, other in zip(tail[inner].tolist(), head[inner].tolist(), strict=True):
        neighbours[one].add(other)
        neighbours[other].add(one)
    queue = sorted((len(near), vertex) for vertex, near in enumerate(neighbours))
    order: list[int] = []
    rank, room = [-1] * through.size, _MAX_FILL * tail.size
    while queue:
        degree, vertex = heapq.heappop(queue)
        near = neighbours[vertex]
        if rank[vertex] >= 0 or degree != len(near):
            continue
        # The neighbours will form a clique, which is fill still to come.
        if (room := room - degree) < degree * degree / 2:
            return None
        rank[vertex] = len(order)
        order.append(vertex)
        for other in near:
            joined = neighbours[other]
            joined |= near
            joined -= {vertex, other}
            heapq.heappush(queue, (len(joined), other))

    ranks, vertices = np.array(rank), np.array(order, np.uint32)
    lows = np.repeat(ranks, [len(near) for near in neighbours])
    highs = ranks[np.fromiter(chain.from_iterable(neighbours), int, lows.size)]
    keys = np.sort(lows * ranks.size + highs)
    lows, highs = np.divmod(keys, ranks.size)
    first, stop = (np.searchsorted(lows, ranks + more).astype(np.uint32) for more in (0, 1))
    start, end = ranks[tail], ranks[head]
    edge = np.searchsorted(keys, np.minimum(start, end) * ranks.size + np.maximum(start, end))
    slot = np.where(inner, 2 * edge + (start > end), 2 * keys.size)
    return Elimination(vertices[lows], vertices[highs], first, stop, slot)


@kernel
def _price_shortcuts(
    low: NDArray, high: NDArray, first: NDArray, stop: NDArray, up: Array, down: Array
) -> None:
    """Lower each edge's two costs to those of the best routes through earlier vertices."""
    for edge in range(low.size):
        across = first[high[edge]]
        for other in range(edge + 1, stop[low[edge]]):
            while high[across] != high[other]:
                across += np.uint32(1)
            up[across] = min(up[across], down[edge] + up[other])
            down[across] = min(down[across], down[other] + up[edge])


@kernel
def relax(tails: NDArray, heads: NDArray, costs: Array, reached: Mask, distance: Array) -> None:
    """Run the steps on `distance`, which has a row per vertex and a column per destination."""
    for step in range(costs.size):
        tail, head, cost = tails[step], heads[step], costs[step]
        if reached[head]:
            reached[tail] = True
            for column in range(distance.shape[1]):
                here, there = distance[tail, column], distance[head, column] + cost
                distance[tail, column] = there if there < here else here
