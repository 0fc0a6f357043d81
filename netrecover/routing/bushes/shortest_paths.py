"""Least costs from every node to a destination, by a label-correcting search."""

from __future__ import annotations

import numpy as np

from netrecover.arrays import Array, Mask
from netrecover.compiled import kernel
from netrecover.inverse.linalg.gram import unsigned
from netrecover.routing.network import Network

TIE = 1e-9
"""Costs that agree to this relative tolerance are equal."""


class ShortestPaths:
    """A network at given costs, laid out for the search."""

    def __init__(self, network: Network, costs: Array) -> None:
        incoming = network.incoming
        self.inward = unsigned(network.first_in), unsigned(network.tail)[incoming], costs[incoming]
        self.through, self.width = network.through, 3 * usual_cost(costs)

    def distances(self, root: int) -> Array:
        """The least cost from each node to `root`."""
        distance = np.empty(self.through.size)
        distances.sized(0)(self.inward, self.through, self.width, root, distance)
        return distance


def usual_cost(costs: Array) -> float:
    """The mean positive cost, with the dearest tenth of the links capped."""
    costs = costs[(costs > 0) & (costs < np.inf)]
    return float(np.minimum(costs, np.quantile(costs, 0.9)).mean()) if costs.size else 1.0


@kernel
def distances(inward: tuple, through: Mask, width: float, root: int, distance: Array) -> None:
    """Fill in the least cost from each node to `root`, by the near-far form of delta-stepping.

    `inward` holds the start of each node's incoming links, their tails and their costs. Each
    round scans the waiting nodes within `width` of the nearest, and a node that improves waits
    again. So any `width` gives the exact answer. Unlike a heap, this needs almost no branches.
    """
    first, tails, costs = inward
    distance[:] = np.inf
    barred = ~through  # from joining the queue, as are the nodes already in it
    queue, near = np.empty(distance.size + 1, np.uint32), np.empty(distance.size, np.uint32)
    queue[0], distance[root], waiting, limit, stride = root, 0.0, 1, width, width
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
