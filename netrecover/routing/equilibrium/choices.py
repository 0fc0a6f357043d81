"""The parts of all bushes in which trips have a choice of route, merged into one graph.

Most of a bush is a tree. What matters lies between a fork and the vertex where its routes rejoin,
and the same such piece recurs in the bushes of many destinations. Each is kept once, with their
flows added up (hash consing), so that shifting flow in it serves them all.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import NDArray

from netrecover.arrays import Array, Positions
from netrecover.compiled import kernel
from netrecover.parallel import in_threads
from netrecover.routing.equilibrium.bush_update import Batch


@dataclass(frozen=True, eq=False)
class Choices:
    """An acyclic graph whose vertex 0 stands for wherever routes rejoin.

    Attributes
    ----------
    links, tails, heads, flows
        Per entry: its priced link, its ends in this graph, and its flow. Entries are sorted by
        tail, and a head is less than its tail.
    supply
        The trips that enter at each vertex.
    members
        Per batch: the places of its entries that are here, and the entry that each is part of.
    """

    links: NDArray[np.uint32]
    tails: NDArray[np.uint32]
    heads: NDArray[np.uint32]
    flows: Array
    supply: Array
    members: list[tuple[NDArray, Positions]]

    @classmethod
    def of(cls, batches: list[Batch], priced: list[NDArray[np.uint32]]) -> Choices:
        """The choices in these batches, given for each the priced link of every arc."""
        found = in_threads(lambda job: _batch_choices(*job), zip(batches, priced, strict=True))
        places, links, flows, keys, tails, heads = zip(*found, strict=True)
        # Numbers go by first appearance, which keeps every head before its tail.
        entry = pd.factorize(np.concatenate(keys))[0]
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(entry), prepend=-1))
        ends = [
            np.zeros(1, np.uint64),
            np.concatenate(tails)[firsts],
            np.concatenate(heads)[firsts],
        ]
        vertices, distinct = pd.factorize(np.concatenate(ends))
        tail, head = vertices[1:].astype(np.uint32).reshape(2, -1)
        flow, size = np.bincount(entry, np.concatenate(flows)).astype(float), distinct.size
        supply = np.maximum(np.bincount(tail, flow, size) - np.bincount(head, flow, size), 0.0)
        members = zip(places, np.split(entry, np.cumsum(list(map(len, places)))[:-1]), strict=True)
        return cls(np.concatenate(links)[firsts], tail, head, flow, supply, list(members))

    @cached_property
    def first(self) -> NDArray[np.uint32]:
        """The exits of vertex `v` are the entries from `first[v]` up to `first[v + 1]`."""
        return np.searchsorted(self.tails, np.arange(self.supply.size + 1)).astype(np.uint32)

    def shares(self, flows: Array, least: float = 0.0) -> Array:
        """Each entry's share of these flows at its tail. One below `least` goes to the others."""
        passing = np.bincount(self.tails, flows)[self.tails]
        flows = np.where(passing > 0, flows * (flows >= least * passing), 1.0)
        return flows / np.bincount(self.tails, flows)[self.tails]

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


def _batch_choices(batch: Batch, priced: NDArray[np.uint32]) -> tuple[NDArray, ...]:
    """The entries with a choice: places, links and flows, and keys for them and their ends."""
    size = batch.arcs.size
    places, keys = np.empty(size, np.uint32), np.empty((3, size), np.uint64)
    with np.errstate(over="ignore"):
        count = _find_choices.sized(batch.work)(*batch.arrays, priced, places, keys)
    places = places[:count].copy()
    return places, priced[batch.arcs[places]], batch.flows[places], *keys[:, :count].copy()


@kernel
def _find_choices(
    entries: tuple, graph: tuple, trips: tuple, priced: NDArray, places: NDArray, keys: NDArray
) -> int:
    """List the entries between each fork that trips reach and the vertex where its routes rejoin.

    Here a vertex goes by its rank in the bush. `rejoin` is the first vertex on all its routes: its
    immediate post-dominator. A vertex's key is a hash of its exits' links and their heads' keys.
    """
    (starts, arcs, _), (tails, heads, size), (first, origins, _) = entries, graph, trips
    rank, rejoin = np.empty(size, np.uint32), np.empty(size + 1, np.uint32)
    until, forks = np.empty(size + 1, np.uint32), np.empty(size + 1, np.uint8)
    above, below = np.empty(tails.size, np.uint32), np.empty(tails.size, np.uint32)
    chosen, key, found = np.empty(tails.size + 1, np.uint32), np.empty(size + 1, np.uint64), 0
    for bush in range(starts.size - 1):
        own = arcs[starts[bush] : starts[bush + 1]]
        # Some choice of the trips that come to a vertex stays open `until` this rank.
        for vertex in range(size):
            rank[vertex], until[vertex + 1], key[vertex + 1] = 0, size + 1, 0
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

        until[0] = 0
        for place in range(count):
            entry = chosen[count - 1 - place]
            there = below[entry]
            onward = key[there] if until[there] < there else np.uint64(0)
            places[found + place], keys[2, found + place] = starts[bush] + entry, onward
            key[above[entry]] += _scramble(onward + np.uint64(priced[own[entry]]))
        for place in range(count):
            entry = chosen[count - 1 - place]
            keys[1, found + place] = key[above[entry]]
            keys[0, found + place] = key[above[entry]] + np.uint64(priced[own[entry]])
        found += count
    return found


@kernel
def _scramble(value: np.uint64) -> np.uint64:
    """The output function of SplitMix64."""
    value += np.uint64(0x9E3779B97F4A7C15)
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def _load(tails: NDArray, heads: NDArray, passing: Array, flows: Array) -> None:
    for entry in range(flows.size - 1, -1, -1):
        flows[entry] *= passing[tails[entry]]
        passing[heads[entry]] += flows[entry]
