"""The bushes of an assignment while they change: growing, pruning and loading them.

A bush lists its links node by node, nearest to the destination first, so that a sweep from the
front finds costs and a sweep from the back loads trips.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from netrecover.arrays import Array
from netrecover.compiled import kernel
from netrecover.inverse.linalg.gram import unsigned
from netrecover.routing.network import Network


class Roads(NamedTuple):
    """The network. Links `first[v]` up to `first[v + 1]` leave node `v`."""

    tails: NDArray[np.uint32]
    heads: NDArray[np.uint32]
    first: NDArray[np.uint32]
    through: NDArray[np.bool_]

    @classmethod
    def of(cls, network: Network) -> Roads:
        tails, heads, first = map(unsigned, (network.tail, network.head, network.first_out))
        return cls(tails, heads, first, network.through)


class Trips(NamedTuple):
    """The demand. That of bush `k` is at `starts[k]:starts[k + 1]`."""

    starts: NDArray[np.int64]
    origins: NDArray[np.uint32]
    amounts: Array


class Entries(NamedTuple):
    """Links with their flows. Those of bush `k` are at `starts[k]:starts[k + 1]`."""

    starts: NDArray[np.int64]
    links: NDArray[np.uint32]
    flows: Array

    @classmethod
    def joined(cls, parts: list[Entries]) -> Entries:
        none = cls(np.zeros(1, np.int64), np.empty(0, np.uint32), np.empty(0))
        starts, links, flows = zip(none, *parts, strict=True)
        sizes = np.concatenate([[0], *map(np.diff, starts)])
        return cls(np.cumsum(sizes), np.concatenate(links), np.concatenate(flows))

    def split(self, size: int) -> list[Entries]:
        """Runs of whole bushes, each with about `size` entries."""
        cuts = np.searchsorted(self.starts, np.arange(0, self.links.size, size))
        parts = []
        for low, high in pairwise(np.union1d(cuts, [self.starts.size - 1])):
            starts = self.starts[low : high + 1]
            listed = slice(starts[0], starts[-1])
            parts.append(Entries(starts - starts[0], self.links[listed], self.flows[listed]))
        return parts


@dataclass(frozen=True)
class Batch:
    """The bushes of a few destinations: as many as one thread takes at a time.

    Attributes
    ----------
    orders
        A row of nodes per bush. The destination is first, and every link leads to an earlier node.
    """

    roads: Roads
    trips: Trips
    orders: NDArray[np.uint32]
    entries: Entries

    def sorted(self, costs: Array) -> Batch:
        """With nodes in the order of their dearest used route, which lets shortcuts in."""
        depths = np.empty(self.orders.shape)
        _depths.sized(self._work)(*self._arrays[:2], self.orders, costs, depths)
        # Stable, so that links of no cost keep their direction.
        moves = np.argsort(depths, axis=1, kind="stable")
        return replace(self, orders=np.take_along_axis(self.orders, moves, axis=1))

    def grown(self, costs: Array, slack: float = 0.0) -> tuple[Batch, float]:
        """With the links in use, each node's best exit, and those within `slack` of the best.

        Also gives what the trips would cost on the cheapest routes of the new bushes.
        """
        room = len(self.orders) * self.roads.tails.size
        starts = np.zeros(len(self.orders) + 1, np.int64)
        links, flows = np.empty(room, np.uint32), np.empty(room)
        new = starts, links, flows
        cheapest = _grow.sized(self._work)(*self._arrays, self.orders, costs, slack, new)
        entries = Entries(starts, links[: starts[-1]].copy(), flows[: starts[-1]].copy())
        return replace(self, entries=entries), cheapest

    def load(self, least_share: float = 0.0) -> Array:
        """Send the trips down the bushes in the present proportions, and give the link flows.

        An exit that has less than `least_share` of its node's flow loses it to the others.
        """
        totals = np.zeros(self.roads.tails.size)
        _load.sized(self._work)(*self._arrays, least_share, totals)
        return totals

    def core(self) -> tuple[Entries, NDArray[np.int64]]:
        """The links on which trips have a choice, and their places among the entries."""
        starts = np.zeros(len(self.orders) + 1, np.int64)
        places = np.empty(self.entries.links.size, np.int64)
        _find_cores.sized(self._work)(*self._arrays, starts, places)
        places = places[: starts[-1]].copy()
        return Entries(starts, self.entries.links[places], self.entries.flows[places]), places

    @property
    def _arrays(self) -> tuple[tuple, tuple, tuple]:
        return tuple(self.entries), tuple(self.roads), tuple(self.trips)

    @property
    def _work(self) -> int:
        return len(self.orders) * self.roads.tails.size


@kernel
def _depths(entries: tuple, roads: tuple, orders: NDArray, costs: Array, depths: Array) -> None:
    (starts, links, flows), (tails, heads, _, through) = entries, roads
    nodes = orders.shape[1]
    depth = np.zeros(nodes)
    for bush in range(orders.shape[0]):
        depth[:] = np.inf
        depth[orders[bush, 0]] = 0.0
        used = -1  # the last node seen to have flow
        for entry in range(starts[bush], starts[bush + 1]):
            link = links[entry]
            node, cost = tails[link], costs[link] + depth[heads[link]]
            if flows[entry] > 0:
                depth[node] = max(depth[node], cost) if used == node else cost
                used = node
            elif used != node:
                depth[node] = min(depth[node], cost)
        depths[bush, 0] = 0.0
        for place in range(1, nodes):
            node = orders[bush, place]
            depths[bush, place] = depth[node] if through[node] else np.inf


@kernel
def _grow(
    entries: tuple,
    roads: tuple,
    trips: tuple,
    orders: NDArray,
    costs: Array,
    slack: float,
    new: tuple,
) -> float:
    (old_starts, old_links, old_flows), (tails, heads, first, through) = entries, roads
    (trip_starts, origins, amounts), (starts, links, flows) = trips, new
    nodes = orders.shape[1]
    # `onward` stays infinite at nodes that come later in the order, or may not be passed.
    least, onward, carried = np.zeros(nodes), np.zeros(nodes), np.zeros(tails.size)
    size, cheapest = 0, 0.0
    for bush in range(orders.shape[0]):
        for entry in range(old_starts[bush], old_starts[bush + 1]):
            carried[old_links[entry]] = old_flows[entry]
        onward[:] = np.inf
        onward[orders[bush, 0]] = 0.0
        for place in range(1, nodes):
            node = orders[bush, place]
            low, best = np.inf, -1
            for link in range(first[node], first[node + 1]):
                cost = costs[link] + onward[heads[link]]
                best = link if cost < low else best
                low = min(cost, low)
            for link in range(first[node], first[node + 1]):
                near = costs[link] + onward[heads[link]] < low + slack
                # Written always and kept if wanted: a branch here cannot be predicted.
                links[size], flows[size] = link, carried[link]
                size += (link == best) | (carried[link] > 0) | near
                carried[link] = 0.0
            least[node] = low
            if through[node]:
                onward[node] = low
        starts[bush + 1] = size
        for trip in range(trip_starts[bush], trip_starts[bush + 1]):
            if least[origins[trip]] < np.inf:
                cheapest += amounts[trip] * least[origins[trip]]
    return cheapest


@kernel
def _load(entries: tuple, roads: tuple, trips: tuple, least_share: float, totals: Array) -> None:
    (starts, links, flows), (tails, heads, _, through) = entries, roads
    (trip_starts, origins, amounts), nodes = trips, through.size
    passing = np.zeros(nodes)
    for bush in range(starts.size - 1):
        passing[:] = 0.0
        for trip in range(trip_starts[bush], trip_starts[bush + 1]):
            passing[origins[trip]] += amounts[trip]
        end = starts[bush + 1]
        while end > starts[bush]:
            begin = end - 1
            node, before = tails[links[begin]], flows[begin]
            while begin > starts[bush] and tails[links[begin - 1]] == node:
                begin -= 1
                before += flows[begin]
            if begin + 1 == end or before <= 0:
                flows[begin] = passing[node]
            else:
                kept = 0.0
                for entry in range(begin, end):
                    flows[entry] *= flows[entry] >= least_share * before
                    kept += flows[entry]
                for entry in range(begin, end):
                    flows[entry] = passing[node] * (flows[entry] / kept)
            for entry in range(begin, end):
                passing[heads[links[entry]]] += flows[entry]
                totals[links[entry]] += flows[entry]
            end = begin


@kernel
def _find_cores(
    entries: tuple, roads: tuple, trips: tuple, core_starts: NDArray, places: NDArray
) -> None:
    """List the entries between each fork that trips reach and the node where its routes rejoin.

    Here a node goes by its rank in the bush. `rejoin` is the first node on all its routes: its
    immediate post-dominator.
    """
    (starts, links, _), (tails, heads, _, through) = entries, roads
    (trip_starts, origins, _), nodes = trips, through.size
    rank, rejoin = np.zeros(nodes, np.int64), np.zeros(nodes, np.int64)
    until, exits = np.zeros(nodes, np.int64), np.zeros(nodes, np.int64)
    size = 0
    for bush in range(starts.size - 1):
        rank[:] = 0
        count = 0
        for entry in range(starts[bush], starts[bush + 1]):
            node, other = tails[links[entry]], rank[heads[links[entry]]]
            if rank[node] == 0:
                count += 1
                rank[node], rejoin[count], exits[count] = count, other, 0
            exits[count] += 1
            while other != rejoin[count]:
                if other > rejoin[count]:
                    other = rejoin[other]
                else:
                    rejoin[count] = rejoin[rejoin[count]]

        # Some trips' choice stays open until this rank. Past `nodes`, no trips come this way.
        until[:] = nodes + 1
        for trip in range(trip_starts[bush], trip_starts[bush + 1]):
            until[rank[origins[trip]]] = nodes
        for entry in range(starts[bush + 1] - 1, starts[bush] - 1, -1):
            here, there = rank[tails[links[entry]]], rank[heads[links[entry]]]
            if exits[here] > 1 and until[here] <= nodes:
                until[here] = min(until[here], rejoin[here])
            until[there] = min(until[there], until[here])
        for entry in range(starts[bush], starts[bush + 1]):
            here = rank[tails[links[entry]]]
            places[size] = entry
            size += until[here] < here
        core_starts[bush + 1] = size
