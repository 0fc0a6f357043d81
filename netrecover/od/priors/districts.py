"""Nested districts of neighbouring zones, by recursive inertial bisection of the network."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from netrecover.arrays import Array, Positions
from netrecover.routing.network import Network
from netrecover.routing.routing import Routing

_LANDMARKS = 8
_MAX_HALVINGS = 5
_LEAST_ZONES = 3


def find_districts(routing: Routing, trips: Array) -> list[Positions]:
    """Each zone's district among 2, 4, 8, ... with similar `trips`; none without a network."""
    network = routing.network
    if network is None or not trips.any():
        return []
    # Ties are broken by the zones' figures, so that their names and order do not matter.
    costs = np.where(
        routing.routed, routing.route_sums(np.nan_to_num(routing.link_costs, posinf=0)), 0
    )
    remoteness = np.bincount(routing.pairs.codes[0], costs, trips.size).astype(float)
    order = np.lexsort((_rounded(trips), -_rounded(remoteness)))
    points = _embedding(network, network.locate_zones(routing.zones)[order])
    trips, position = trips[order], np.argsort(order)
    levels, district = [], np.zeros(trips.size, dtype=np.intp)
    for _ in range(min(_MAX_HALVINGS, int(np.log2(trips.size / _LEAST_ZONES)))):
        side = np.zeros_like(district)
        for each in range(district.max() + 1):
            inside = district == each
            side[inside] = _halves(points[inside], trips[inside] + trips.mean())
        district = np.unique(2 * district + side, return_inverse=True)[1]
        levels.append(district[position])
    return levels


def _embedding(network: Network, zones: Positions) -> Array:
    """Each zone's distances from a few that lie far apart. They serve as coordinates."""
    is_open = np.isfinite(network.cost)
    costs = network.cost[is_open] / (network.cost[is_open].mean() or 1.0) + 0.01
    shape = (len(network.nodes),) * 2
    graph = sp.csr_array((costs, (network.tail[is_open], network.head[is_open])), shape=shape)
    distances, landmark = [], zones[0]
    for _ in range(_LANDMARKS):
        away = dijkstra(graph, directed=False, indices=landmark)[zones]
        distances.append(np.minimum(away, 2 * away[np.isfinite(away)].max()))
        landmark = zones[_rounded(np.min(distances, axis=0)).argmax()]
    return np.transpose(distances)


def _halves(points: Array, weights: Array) -> Positions:
    """The side of each point, of a cut across the direction in which they spread most."""
    centred = points - np.average(points, axis=0, weights=weights)
    along = centred @ np.linalg.eigh(centred.T @ (weights[:, None] * centred))[1][:, -1]
    along = _rounded(along)
    order = np.argsort(along * np.sign(along[np.argmax(along != 0)]), kind="stable")
    side = np.empty(len(points), dtype=np.intp)
    side[order] = np.cumsum(weights[order]) - weights[order] / 2 > weights.sum() / 2
    return side


def _rounded(values: Array) -> Array:
    """Relative to the greatest, without the digits that depend on the order of a sum."""
    return np.round(values / float(abs(values).max() or 1.0), 9)
