"""The parts of all bushes in which trips have a choice of route, merged into one graph.

Most of a bush is a tree. What matters lies between a fork and the vertex where its routes rejoin,
and the same such piece recurs in the bushes of many destinations. Each is kept once, with their
flows added up (hash consing), so that shifting flow in it serves them all.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from netrecover.arrays import Array
from netrecover.compiled import kernel
from netrecover.parallel import in_threads
from netrecover.routing.equilibrium.bush_update import Batch


@dataclass(frozen=True, eq=False)
class Choices:
    """An acyclic graph whose vertex 0 stands for wherever routes rejoin.

    Attributes
    ----------
    first
        The exits of vertex `v` are the entries from `first[v]` up to `first[v + 1]`.
    links, heads, flows
        Per entry: its priced link, its head, which is less than its tail, and its flow.
    members
        Per batch: the places of its entries that are here, and the entry that each is part of.
    """

    first: NDArray[np.uint32]
    links: NDArray[np.uint32]
    heads: NDArray[np.uint32]
    flows: Array
    members: list[tuple[NDArray, NDArray]]

    @classmethod
    def of(cls, batches: list[Batch], priced: list[NDArray[np.uint32]]) -> Choices:
        """The choices in these batches, given for each the priced link of every arc."""
        found = in_threads(_batch_choices, batches)
        room = 2 + sum(places.size for places, _, _ in found)
        first, links, heads, parent, sibling = (np.zeros(room, np.uint32) for _ in range(5))
        by_link = np.zeros(1 + max(own.max() for own in priced), np.uint32)
        flows, size, members = np.zeros(room), 1, []
        for batch, own, (places, *ends) in zip(batches, priced, found, strict=True):
            entries = np.empty_like(places)
            given = batch.arcs, batch.flows, own, places, *ends
            index = by_link, parent, sibling
            size = _merge.sized(places.size)(
                given, (first, links, heads, flows), index, size, entries
            )
            members.append((places, entries))
        count = first[size]
        return cls(first[: size + 1], links[:count], heads[:count], flows[:count], members)

    @cached_property
    def tails(self) -> NDArray[np.uint32]:
        """Each entry's tail."""
        return np.repeat(np.arange(self.first.size - 1, dtype=np.uint32), np.diff(self.first))

    @cached_property
    def supply(self) -> Array:
        """The trips that enter at each vertex. Shifting the flows leaves them as they are."""
        size = self.first.size - 1
        leaving, arriving = (np.bincount(end, self.flows, size) for end in (self.tails, self.heads))
        return np.maximum(leaving - arriving, 0.0)

    def shares(self, flows: Array, least: float = 0.0) -> Array:
        """Each entry's share of these flows at its tail. One below `least` goes to the others."""
        shares = np.ones(flows.size)
        _share_forks.sized(flows.size)(self.first, flows, least, shares)
        return shares

    def loaded(self, shares: Array) -> Array:
        """The flows that these shares give."""
        flows = shares.copy()
        _load.sized(flows.size)(self.tails, self.heads, self.supply.copy(), flows)
        return flows

    def swaps(self, links: int) -> sp.csr_array:
        """The sum of `w z z'` over the detours in use, links by links.

        A detour takes a lesser exit from a fork, and then the main ones until it meets the main
        route. `z` is 1 on its links and -1 on those it avoids, and `w` is `f g / (f + g)` for
        the flows on the two exits.
        """
        flows = self.flows
        order = np.lexsort((flows, self.tails))
        heaviest = order[np.diff(self.tails[order], append=0) != 0]
        main = np.zeros(self.supply.size, np.intp)
        main[self.tails[heaviest]] = heaviest
        away = np.flatnonzero((flows > 0) & (main[self.tails] != np.arange(flows.size)))
        rivals = main[self.tails[away]]
        sizes = np.sqrt(flows[away] * flows[rivals] / (flows[away] + flows[rivals]))

        rows, ends = np.arange(away.size), self.heads[np.stack([away, rivals])]
        steps = [(rows, away, sizes), (rows, rivals, -sizes)]
        while (rows := rows[ends[0, rows] != ends[1, rows]]).size:
            side = np.argmax(ends[:, rows], axis=0)  # the one that is farther from the end
            entries = main[ends[side, rows]]
            ends[side, rows] = self.heads[entries]
            steps.append((rows, entries, sizes[rows] * (1 - 2 * side)))
        rows, entries, values = map(np.concatenate, zip(*steps, strict=True))
        detours = sp.csr_array((values, (rows, self.links[entries])), shape=(away.size, links))
        return sp.csr_array(detours.T @ detours)


def _batch_choices(batch: Batch) -> tuple[NDArray, NDArray, NDArray]:
    """The places of a batch's entries that have a choice, and the ranks of their two ends."""
    places, tails, heads = np.empty((3, batch.arcs.size), np.uint32)
    count = _find_choices.sized(batch.work)(*batch.arrays, (places, tails, heads))
    return places[:count].copy(), tails[:count].copy(), heads[:count].copy()


@kernel
def _find_choices(entries: tuple, graph: tuple, trips: tuple, listed: tuple) -> int:
    """List the entries between each fork that trips reach and the vertex where its routes rejoin.

    Here a vertex goes by its rank in the bush. `rejoin` is the first vertex on all its routes: its
    immediate post-dominator. The listed ends are numbered from 1, with 0 for a head at which
    all choices are over.
    """
    (starts, arcs, _), (tails, heads, size), (first, origins, _) = entries, graph, trips
    rank, rejoin = np.empty(size, np.uint32), np.empty(size + 1, np.uint32)
    until, forks = np.empty(size + 1, np.uint32), np.empty(size + 1, np.uint8)
    above, below = np.empty(tails.size, np.uint32), np.empty(tails.size, np.uint32)
    chosen, number = np.empty(tails.size + 1, np.uint32), np.empty(size + 1, np.uint32)
    (places, listed_tails, listed_heads), found, numbered = listed, 0, 0
    for bush in range(starts.size - 1):
        own = arcs[starts[bush] : starts[bush + 1]]
        # Some choice of the trips that come to a vertex stays open `until` this rank.
        for vertex in range(size):
            rank[vertex], until[vertex + 1] = 0, size + 1
        here, last = np.uint32(0), size
        for entry in range(own.size):
            tail, other = tails[own[entry]], rank[heads[own[entry]]]
            below[entry] = other
            if tail != last:
                here, last = np.uint32(here + 1), np.int64(tail)
                rank[tail], rejoin[here], forks[here] = here, other, 0
            else:
                forks[here] = 1
                while other != rejoin[here]:
                    if other > rejoin[here]:
                        other = rejoin[other]
                    else:
                        rejoin[here] = rejoin[rejoin[here]]
            above[entry] = here

        for trip in range(first[bush], first[bush + 1]):
            until[rank[origins[trip]]] = size
        count = 0
        for back in range(own.size):
            late = np.uint32(own.size - 1 - back)
            here, there = above[late], below[late]
            open_until = until[here]
            if forks[here] and open_until <= size:
                open_until = min(open_until, rejoin[here])
            until[there] = min(until[there], open_until)
            chosen[np.uint32(count)] = late
            count += open_until < here

        until[0], last = 0, 0
        for place in range(count):
            late = chosen[np.uint32(count - 1 - place)]
            here, there, at = above[late], below[late], np.uint32(found + place)
            numbered, last = numbered + (here != last), np.int64(here)
            places[at], listed_tails[at], number[here] = starts[bush] + late, numbered, numbered
            listed_heads[at] = number[there] if until[there] < there else 0
        found += count
    return found


@kernel
def _merge(batch: tuple, graph: tuple, index: tuple, size: int, entries: NDArray) -> int:
    """Add a batch's choices to a graph of `size` vertices, and give its new size.

    Two vertices are the same if their exits have the same links and heads. To be found again, a
    vertex joins a list, through `sibling`, that starts at its highest head's `parent`; or at its
    highest link, if all its heads are 0.
    """
    (arcs, batch_flows, priced, places, tails, below) = batch
    (first, links, heads, flows), (by_link, parent, sibling) = graph, index
    merged, begin = np.empty(places.size + 1, np.uint32), np.uint32(0)
    merged[0] = 0
    while begin < places.size:
        # The exits are written as those of a new vertex, and stay only if it has no match.
        end, free, top_head, top_link = begin, first[size], np.uint32(0), np.uint32(0)
        while end < places.size and tails[end] == tails[begin]:
            link, head = priced[arcs[places[end]]], merged[below[end]]
            links[free], heads[free] = link, head
            top_head, top_link = max(top_head, head), max(top_link, link)
            end, free = np.uint32(end + 1), np.uint32(free + 1)
        latest = vertex = parent[top_head] if top_head else by_link[top_link]
        while vertex:
            matches = 0
            if first[vertex + 1] - first[vertex] == end - begin:
                for own in range(first[size], free):
                    for other in range(first[vertex], first[vertex + 1]):
                        if links[own] == links[other] and heads[own] == heads[other]:
                            entries[np.uint32(begin + own - first[size])] = other
                            matches += 1
            if matches == end - begin:
                break
            vertex = sibling[vertex]
        if not vertex:
            for own in range(begin, end):
                entries[own] = first[size] + own - begin
            vertex, size = np.uint32(size), size + 1
            first[size], sibling[vertex] = free, latest
            if top_head:
                parent[top_head] = vertex
            else:
                by_link[top_link] = vertex
        for own in range(begin, end):
            flows[entries[own]] += batch_flows[places[own]]
        merged[tails[begin]], begin = vertex, end
    return size


@kernel
def _share_forks(first: NDArray, flows: Array, least: float, shares: Array) -> None:
    for vertex in range(first.size - 1):
        begin, end = first[vertex], first[vertex + 1]
        if end > begin + 1:
            passing, kept = 0.0, 0.0
            for entry in range(begin, end):
                passing += flows[entry]
            for entry in range(begin, end):
                if passing > 0:
                    shares[entry] = flows[entry] * (flows[entry] >= least * passing)
                kept += shares[entry]
            for entry in range(begin, end):
                shares[entry] /= kept


@kernel
def _load(tails: NDArray, heads: NDArray, passing: Array, flows: Array) -> None:
    for entry in range(flows.size - 1, -1, -1):
        flows[entry] *= passing[tails[entry]]
        passing[heads[entry]] += flows[entry]
