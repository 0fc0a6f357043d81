"""Dial's loading: each destination's efficient links, with even or logit shares at each node."""

from __future__ import annotations

import math
from itertools import chain, count

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import NDArray

from netrecover.arrays import Array, Mask, Positions
from netrecover.compiled import kernel
from netrecover.inverse.linalg.gram import unsigned
from netrecover.limits import check_size
from netrecover.parallel import Progress, in_threads
from netrecover.routing.bushes.routing import Bushes
from netrecover.routing.bushes.shortest_paths import TIE, ShortestPaths
from netrecover.routing.network import Ids, Network
from netrecover.routing.pairs import by_destination

# Far below TIE, so that no run of level links can win back a step towards the destination.
_ROUNDING = 1e-13
_NEW, _OPEN, _DONE = range(3)


def grow_bushes(
    network: Network,
    costs: Array,
    pairs: pd.MultiIndex,
    theta: float | None = None,
    progress: Progress | None = None,
) -> Bushes:
    """The bushes of shortest routes, or of logit routes if `theta` is given."""
    search = Dial(network, costs, theta)
    zones = network.locate_zones(pairs.levels[0])
    order, first_pair = by_destination(pairs)
    origins = np.split(zones.astype(np.uint32)[pairs.codes[0][order]], first_pair[1:-1])
    # The whole job decides whether to compile, not each small call.
    kernel.worthwhile(3 * costs.size * sum(part.size > 0 for part in origins))
    finished = count(1)

    def grow(batch: Positions) -> list[tuple[Ids, Array]]:
        grown = [search.bush(zones[zone], origins[zone]) for zone in batch]
        foreseen = len(batches) * sum(links.size for links, _ in grown)
        check_size("table cells", foreseen, "The routing, with a cell per destination and link,")
        if progress:
            progress("Finding routes", next(finished) / len(batches))
        return grown

    batches = np.array_split(np.arange(zones.size), 1 + min(zones.size * costs.size // 10**5, 49))
    links, shares = zip(*chain.from_iterable(in_threads(grow, batches)), strict=True)
    starts = np.cumsum([0, *map(len, links)])
    return Bushes(starts, np.concatenate(links), np.concatenate(shares))


class Dial:
    """Bushes at given costs: Dial's efficient links, or without `theta` the equal-cost paths."""

    def __init__(self, network: Network, costs: Array, theta: float | None) -> None:
        costs = np.where(network.tail == network.head, np.inf, costs)
        tails, heads = unsigned(network.tail), unsigned(network.head)
        cyclic, self.paths = _cyclic(network, costs), ShortestPaths(network, costs)
        self.outward = unsigned(network.first_out), heads, costs, cyclic
        self.through, self.has_cycles = network.through, cyclic.any()
        self.logit = (
            None if theta is None else (tails, heads, theta * np.nan_to_num(costs, posinf=0))
        )

    def bush(self, root: int, origins: NDArray) -> tuple[Ids, Array]:
        """The links that lead from `origins` to `root`, and their shares."""
        if not origins.size:
            return np.empty(0, np.int32), np.empty(0)
        nodes, size = self.through.size, self.outward[1].size
        distance, hops = self.paths.distances(root), np.empty(nodes, np.int32)
        links, shares = np.empty(size, np.int32), np.empty(size)
        if self.has_cycles:
            _count_hops.sized(0)(self.paths.inward, self.through, root, distance, hops)
        detours = self.logit is not None
        used = _list_links.sized(0)(
            self.outward, self.through, root, origins, (distance, hops), detours, links, shares
        )
        links, shares = links[:used].copy(), shares[:used].copy()
        if self.logit is not None:
            _share_by_logit.sized(0)(*self.logit, nodes, links, shares)
        return links, shares


def _cyclic(network: Network, costs: Array) -> Mask:
    """The links that may lie on a cycle whose cost is lost in a route's."""
    free = (costs <= 2 * TIE * costs[costs < np.inf].sum()) & network.through[network.head]
    if not free.any():
        return free
    from scipy.sparse.csgraph import connected_components

    ends = network.tail[free], network.head[free]
    graph = sp.csr_array((np.ones(free.sum()), ends), shape=(len(network.nodes),) * 2)
    _, component = connected_components(graph, connection="strong")
    return free & (component[network.tail] == component[network.head])


@kernel
def _is_shortest(here: float, cost: float, there: float) -> bool:
    return (cost + there <= here * (1 + TIE)) & (there <= here * (1 + _ROUNDING))


@kernel
def _count_hops(inward: tuple, through: Mask, root: int, distance: Array, hops: NDArray) -> None:
    """Fill in the fewest links that a shortest route from each node has."""
    first, tails, costs = inward
    queue = np.empty(hops.size + 1, np.uint32)
    hops[:] = -1
    queue[0], hops[root], done, found = root, 0, 0, 1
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
    outward: tuple,
    through: Mask,
    root: int,
    origins: NDArray,
    measures: tuple,
    detours: bool,
    links: NDArray,
    shares: Array,
) -> int:
    """Fill in one bush with even shares, and return its size.

    A depth-first search from the origins lists a node's links once those of its next hops are
    listed, which leaves out what no trip reaches. With `detours`, any link that leads closer
    is taken.
    """
    (first, heads, costs, cyclic), (distance, hops) = outward, measures
    onward = np.empty(distance.size)
    for node in range(distance.size):
        onward[node] = distance[node] if through[node] or node == root else np.inf
    # A node is new, open while its next hops are searched, or done.
    state, stop = np.zeros(distance.size, np.uint8), np.empty(distance.size, np.uint32)
    stack, chosen = np.empty(heads.size + 2, np.uint32), np.empty(heads.size, np.uint32)
    state[root], used = _DONE, 0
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
    tails: NDArray, heads: NDArray, penalties: Array, nodes: int, links: NDArray, shares: Array
) -> None:
    """Fill in the shares that weigh each route of a bush by `exp(-penalty)`."""
    utility, start = np.zeros(nodes), 0  # the log of the summed weights of a node's routes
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
