"""The trips of one vehicle class during an assignment."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from netrecover.arrays import Array, Positions
from netrecover.compiled import kernel
from netrecover.inverse.linalg.gram import unsigned
from netrecover.parallel import in_threads
from netrecover.routing.bushes.routing import Bushes
from netrecover.routing.bushes.shortest_paths import SEARCHES_PER_BUSH, ShortestPaths, in_batches
from netrecover.routing.equilibrium.bush_update import Batch, Trips
from netrecover.routing.network import Network

LEAST_GAP = 1e-14
"""Below this a gap is lost in rounding."""

ALL = slice(None)
"""As a `stage`, which picks some of the batches: all of them."""


@dataclass(eq=False)
class Traffic:
    """One class's bushes, with their flows in passenger car units."""

    network: Network
    batches: list[Batch]

    @classmethod
    def of(cls, network: Network, nodes: Positions, trips: Trips, start: list[tuple]) -> Traffic:
        """The `trips` to these nodes, loaded on the arcs and shares of each one's `start`."""

        def batch(span: Positions) -> Batch:
            first = trips.starts[span[0] : span[-1] + 2]
            listed = slice(first[0], first[-1])
            own = Trips(
                first - first[0], trips.origins[listed], network.pcu * trips.amounts[listed]
            )
            starts, arcs, shares = Bushes.joined(start[span[0] : span[-1] + 1])
            made = Batch(network.searched, nodes[span], own, starts, unsigned(arcs))
            made.load(shares)
            made.prune()
            return made

        kernel.worthwhile(nodes.size * network.tail.size)
        return cls(network, in_threads(batch, in_batches(np.arange(nodes.size), network.searched)))

    @property
    def routed_trips(self) -> float:
        return sum(batch.routed for batch in self.batches)

    def arc_flows(self, stage: slice = ALL) -> Array:
        none = np.zeros(self.network.searched.link.size)
        return sum((batch.totals for batch in self.batches[stage]), none)

    def arc_costs(self, times: Array) -> Array:
        return self.network.searched.arc_costs(times + self.network.fixed_cost)

    def total_cost(self, costs: Array, stage: slice = ALL) -> float:
        flows = self.arc_flows(stage)
        return float(flows[flows > 0] @ costs[flows > 0])

    def extend(
        self, times: Array, target: float, slack: float, stage: slice, spared: float
    ) -> float:
        """Add the shortest routes to the bushes, and give the gap to well within `target`.

        Most vertices pass few trips. Those that make up less than the gap `spared` are left out.
        """
        costs = self.arc_costs(times)
        if not (total := self.total_cost(costs)):
            return 0.0
        # Arcs of no cost get a little, so that following the shortest exits leads round no cycle.
        least = max(1e-3 * target, LEAST_GAP) * total / self.routed_trips
        slight = spared * total / sum(batch.arcs.size for batch in self.batches)
        return self.search(np.maximum(costs, least), slack, stage, slight)

    def search(
        self, costs: Array, slack: float | None = None, stage: slice = ALL, slight: float = 0.0
    ) -> float:
        """The relative gap at these arc costs. Given a `slack`, the bushes are extended too."""
        searches = SEARCHES_PER_BUSH * sum(batch.nodes.size for batch in self.batches)
        paths = ShortestPaths(self.network.searched, costs, searches)

        def least_cost(batch: Batch) -> float:
            distances = paths.table(batch.nodes)
            if slack is not None:
                batch.extend(distances, costs, slack, slight)
            return batch.least_cost(distances)

        total = self.total_cost(costs, stage)
        least = sum(in_threads(least_cost, self.batches[stage]))
        return max(total - least, 0.0) / total if total else 0.0


def priced_links(classes: list[Traffic]) -> tuple[NDArray, Array, list[NDArray]]:
    """Each priced link's link and fixed cost, and for each class the priced link of every arc.

    A priced link is a link with one fixed cost: its weighted length and toll, and the penalty of
    the turn on to it. Classes and turns that pay the same for a link share one.
    """
    links = [traffic.network.searched.link for traffic in classes]
    fixed = [traffic.arc_costs(np.zeros(traffic.network.tail.size)) for traffic in classes]
    prices, codes = np.unique(np.concatenate(fixed), return_inverse=True)
    keys = np.concatenate(links).astype(np.int64) * prices.size + codes
    distinct, priced = np.unique(keys, return_inverse=True)
    by_class = np.split(priced.astype(np.uint32), np.cumsum(list(map(len, links)))[:-1])
    return (distinct // prices.size).astype(np.uint32), prices[distinct % prices.size], by_class
