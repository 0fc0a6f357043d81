"""The graph on which routes are found: the network, with its turn rules built in.

A link whose onward turns have rules ends at a vertex of its own, a copy of its junction. The arcs
out of the copy are the junction's links, less the banned ones and each with its penalty. So every
arc is one link, all arcs of a link have the same head, and without rules the arcs are the links.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from netrecover.arrays import Array, Mask, Positions
from netrecover.routing.elimination import Elimination, eliminate

Ids = NDArray[np.int32]


@dataclass(frozen=True, eq=False, repr=False)
class SearchGraph:
    """Vertices and arcs. The first vertices are the network's nodes, and routes start there.

    Attributes
    ----------
    tail, head, link, penalty
        Per arc: its vertices, its link, and the cost of the turn on to that link. Arcs are sorted
        by tail and then by link, so the first arcs are the network's links.
    node, through
        Per vertex: its node, and whether routes may pass.
    link_count
        The number of the network's links.
    """

    tail: Ids
    head: Ids
    link: Ids
    penalty: Array
    node: Ids
    through: Mask
    link_count: int

    @classmethod
    def of(
        cls,
        tail: Ids,
        head: Ids,
        through: Mask,
        first: Positions,
        second: Positions,
        penalty: Array,
    ) -> SearchGraph:
        """The graph of these links, with a `penalty` from each `first` link on to its `second`."""
        binding = (penalty > 0) & through[head[first]]
        approaches, copy = np.unique(first[binding], return_inverse=True)
        node: Ids = np.append(np.arange(through.size, dtype=np.int32), head[approaches])
        arrival = head.copy()
        arrival[approaches] = through.size + np.arange(approaches.size)

        first_out = group_starts(tail, through.size)
        tails, links = expand_ranges(first_out[node], first_out[node + 1])
        ruled = np.searchsorted(tails, through.size + copy) + second[binding]
        penalties = np.zeros(links.size)
        np.maximum.at(penalties, ruled - first_out[head[first[binding]]], penalty[binding])
        kept = penalties < np.inf
        ids = (values[kept].astype(np.int32) for values in (tails, arrival[links], links))
        arc_tail, arc_head, link = ids
        return cls(arc_tail, arc_head, link, penalties[kept], node, through[node], tail.size)

    @cached_property
    def first_out(self) -> Ids:
        """The arcs out of vertex `v` are those from `first_out[v]` up to `first_out[v + 1]`."""
        return group_starts(self.tail, self.node.size).astype(np.int32)

    @cached_property
    def incoming(self) -> Ids:
        """The arcs in the order of their heads."""
        return np.argsort(self.head, kind="stable").astype(np.int32)

    @cached_property
    def first_in(self) -> Ids:
        """Where each vertex's arcs start in `incoming`."""
        return group_starts(self.head, self.node.size).astype(np.int32)

    @cached_property
    def to_links(self) -> sp.csr_array:
        """The matrix of links by arcs that adds the arcs' flows up to the links'."""
        entries = np.ones(self.link.size), (self.link, np.arange(self.link.size))
        return sp.csr_array(entries, shape=(self.link_count, self.link.size))

    @cached_property
    def elimination(self) -> Elimination | None:
        """The shortcuts that make many searches quick, or None if they would be too many."""
        return eliminate(self.tail, self.head, self.through)

    def ends(self, node: int) -> NDArray[np.uint32]:
        """The vertices at which a route to `node` may end: its own, and its copies."""
        return np.flatnonzero(self.node == node).astype(np.uint32)

    def arc_costs(self, link_costs: Array) -> Array:
        """The cost of each arc, with its turn penalty."""
        return link_costs[self.link] + self.penalty

    def turn_arcs(self, first_links: Positions, second_links: Positions) -> Positions:
        """The arc on which each second link follows its first, or -1 if it cannot."""
        keys = self.tail.astype(np.int64) * self.link_count + self.link
        wanted = self.head[first_links].astype(np.int64) * self.link_count + second_links
        arcs = np.minimum(np.searchsorted(keys, wanted), keys.size - 1)
        return np.where(keys[arcs] == wanted, arcs, -1)

    def arcs_along(self, links: Positions, routes: Positions) -> Positions:
        """The arcs of routes that are listed link by link, with -1 after a banned turn."""
        onward = np.diff(routes, prepend=-1) == 0
        return np.where(onward, self.turn_arcs(np.roll(links, 1), links), links)

    def rule_counts(self) -> dict[str, object]:
        """How many turns are banned and how many have a penalty, for a summary."""
        exits = np.diff(self.first_out)
        banned, penalised = (exits[self.node] - exits).sum(), np.count_nonzero(self.penalty)
        counts = {"Banned turns": int(banned), "Turns with a penalty": int(penalised)}
        return {name: count for name, count in counts.items() if count}

    def same_arcs(self, other: SearchGraph) -> bool:
        """Whether bushes on one graph are bushes on the other."""
        names = ("tail", "head", "link", "through")
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in names)


def expand_ranges(starts: NDArray, stops: NDArray) -> tuple[Positions, Positions]:
    """For all numbers in these ranges, end to end: which range each is in, and the number."""
    sizes = stops - starts
    owner = np.repeat(np.arange(sizes.size), sizes)
    return owner, np.arange(owner.size) + (stops - np.cumsum(sizes))[owner]


def group_starts(groups: NDArray[np.integer], count: int) -> NDArray[np.int64]:
    """Where each group would start if the entries were sorted by group, and where the last ends."""
    return np.append(0, np.cumsum(np.bincount(groups, minlength=count)))
