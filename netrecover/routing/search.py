"""Growing bushes: for each destination, the links that its traffic takes and their shares."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import NDArray

from netrecover.compiled import kernel
from netrecover.inverse.gram import unsigned
from netrecover.inverse.operators import Array, Mask
from netrecover.parallel import Progress, in_threads
from netrecover.routing.bushes import Bushes
from netrecover.routing.cutting import grown
from netrecover.routing.network import Network
from netrecover.routing.pairs import by_destination

TIE = 1e-9
"""Costs that agree to this relative tolerance are equal."""

# Far below TIE, so that no run of level links can win back a step towards the destination.
_ROUNDING = 1e-13
_BUCKETS = 1024
_LINKS_PER_BATCH = 2_000_000


def grow_bushes(
    network: Network,
    costs: Array,
    pairs: pd.MultiIndex,
    theta: float | None = None,
    progress: Progress | None = None,
) -> Bushes:
    """The bushes of shortest routes, or of logit routes if `theta` is given."""
    costs = np.where(network.tail == network.head, np.inf, costs)
    zones = network.locate_zones(pairs.levels[0])
    order, first_pair = by_destination(pairs)
    origins = zones.astype(np.uint32)[pairs.codes[0][order]]
    outward = unsigned(network.first_out), unsigned(network.head), costs, _cyclic(network, costs)
    incoming = network.incoming
    inward = unsigned(network.first_in), unsigned(network.tail[incoming]), costs[incoming]
    grow = _grow.sized(3 * costs.size * zones.size)
    settings = network.through, usual_cost(costs) / 4, -1.0 if theta is None else float(theta)
    step = int(np.clip(_LINKS_PER_BATCH // costs.size, 1, 1 + zones.size // 8))

    def batch(low: int) -> tuple[NDArray, NDArray, Array]:
        roots = zones[low : low + step]
        grown = grow(outward, inward, *settings, roots, origins, first_pair[low:])
        if progress:
            progress("Finding routes", (low + roots.size) / zones.size)
        return grown

    batches = in_threads(batch, range(0, zones.size, step))
    sizes, links, shares = (np.concatenate(part) for part in zip(*batches, strict=True))
    return Bushes(np.append(0, np.cumsum(sizes)), links, shares)


def usual_cost(costs: Array) -> float:
    """The mean positive cost, with the dearest tenth of the links capped."""
    costs = costs[(costs > 0) & (costs < np.inf)]
    return float(np.minimum(costs, np.quantile(costs, 0.9)).mean()) if costs.size else 1.0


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
def distances(inward: tuple, through: Mask, width: float, root: int, distance: Array) -> None:
    """Fill in the least cost from each node to `root`.

    `inward` holds the start of each node's incoming links, their tails and their costs. Nodes
    wait in a ring of buckets, in rough order of distance, and are scanned again if they improve
    later. So the answer is exact for any `width`, which only sets the speed.
    """
    first, tails, costs = inward
    distance[:] = np.inf
    distance[root] = 0.0
    # Each bucket is a queue, linked through `following`; entry b is the head of bucket b.
    room = _BUCKETS + 2 * tails.size + 2
    nodes, following = np.empty(room, np.uint32), np.empty(room, np.uint32)
    last = np.empty(_BUCKETS, np.uint32)
    scanned = np.full(distance.size, np.inf)
    for bucket in range(_BUCKETS):
        last[bucket] = bucket
    nodes[_BUCKETS], following[0], last[0] = root, _BUCKETS, _BUCKETS
    used, waiting, now, scale = _BUCKETS + 1, 1, 0, 1 / width
    while waiting:
        bucket = entry = now % _BUCKETS
        while entry != last[bucket]:
            entry = following[entry]
            waiting -= 1
            node = nodes[entry]
            here = distance[node]
            if here == scanned[node] or not (through[node] or node == root):
                continue
            scanned[node] = here
            if used + tails.size > nodes.size:
                nodes, following = grown(nodes, 2 * nodes.size), grown(following, 2 * nodes.size)
            for link in range(first[node], first[node + 1]):
                tail, reach = tails[link], here + costs[link]
                if reach < distance[tail]:
                    distance[tail] = reach
                    slot = int(min(max(reach * scale, now), now + _BUCKETS - 1)) % _BUCKETS
                    nodes[used], following[last[slot]], last[slot] = tail, used, used
                    used += 1
                    waiting += 1
        last[bucket] = bucket
        now += 1


@kernel
def _is_shortest(here: float, cost: float, there: float) -> bool:
    return (cost + there <= here * (1 + TIE)) & (there <= here * (1 + _ROUNDING))


@kernel
def _count_hops(inward: tuple, through: Mask, root: int, distance: Array, hops: NDArray) -> None:
    """Fill in the fewest links that a shortest route from each node has."""
    first, tails, costs = inward
    queue = np.empty(hops.size, np.uint32)
    hops[:] = -1
    queue[0], hops[root], done, found = root, 0, 0, 1
    while done < found:
        node = queue[done]
        done += 1
        if through[node] or node == root:
            for link in range(first[node], first[node + 1]):
                tail = tails[link]
                if hops[tail] < 0 and _is_shortest(distance[tail], costs[link], distance[node]):
                    queue[found], hops[tail] = tail, hops[node] + 1
                    found += 1


@kernel
def _grow(
    outward: tuple,
    inward: tuple,
    through: Mask,
    width: float,
    theta: float,
    roots: NDArray,
    origins: NDArray,
    first_pair: NDArray,
) -> tuple[NDArray, NDArray, Array]:
    """The bushes of `roots`, end to end: their sizes, links and shares.

    A depth-first search from the origins lists a node once all its next hops are listed, which
    leaves out what no trip reaches. A negative `theta` asks for shortest routes.
    """
    first, heads, costs, cyclic = outward
    sizes = np.zeros(roots.size, np.int64)
    links, shares = np.empty(roots.size * heads.size, np.int32), np.empty(roots.size * heads.size)
    distance, utility = np.empty(through.size), np.empty(through.size)
    hops, seen = np.zeros(through.size, np.int32), np.full(through.size, -1, np.int32)
    stack, stop = np.empty(through.size + heads.size, np.int64), np.empty(through.size, np.uint32)
    chosen, used, has_cycles = np.empty(heads.size, np.uint32), 0, cyclic.any()
    for bush in range(roots.size):
        root, begin = roots[bush], used
        if first_pair[bush] == first_pair[bush + 1]:
            continue
        distances(inward, through, width, root, distance)
        if has_cycles:
            _count_hops(inward, through, root, distance, hops)
        seen[root], utility[root], depth = bush, 0.0, 0
        for origin in origins[first_pair[bush] : first_pair[bush + 1]]:
            stack[depth] = origin
            depth += distance[origin] < np.inf
        while depth:
            depth -= 1
            node = stack[depth]
            if node < 0:
                next_hops = chosen[first[~node] : stop[~node]]
                for place in range(next_hops.size):
                    links[used + place], shares[used + place] = next_hops[place], 1 / next_hops.size
                if theta >= 0:
                    utility[~node] = _logit(next_hops, heads, costs, theta, utility, shares[used:])
                used += next_hops.size
            elif seen[node] != bush:
                seen[node], stack[depth], here, end = bush, ~node, distance[node], int(first[node])
                depth += 1
                for link in range(first[node], first[node + 1]):
                    head = heads[link]
                    closer = distance[head] < here * (1 - TIE)
                    taken = _is_shortest(here, costs[link], distance[head])
                    if has_cycles and cyclic[link] and not closer:
                        taken &= hops[head] < hops[node]
                    taken |= closer & (theta >= 0) & (costs[link] < np.inf)
                    taken &= through[head] | (head == root)
                    # Written always and kept if taken: a branch here cannot be predicted.
                    chosen[end], stack[depth] = link, head
                    end += taken
                    depth += taken & (seen[head] != bush)
                stop[node] = end
        sizes[bush] = used - begin
    return sizes, links[:used].copy(), shares[:used].copy()


@kernel
def _logit(
    links: NDArray, heads: NDArray, costs: Array, theta: float, utility: Array, shares: Array
) -> float:
    """Fill in the shares of one node's links, and return the log of its routes' summed weights."""
    best, total = -np.inf, 0.0
    for place in range(links.size):
        shares[place] = utility[heads[links[place]]] - theta * costs[links[place]]
        best = max(best, shares[place])
    if links.size == 1:
        shares[0] = 1.0
        return best
    for place in range(links.size):
        shares[place] = math.exp(shares[place] - best)
        total += shares[place]
    for place in range(links.size):
        shares[place] /= total
    return best + math.log(total)
