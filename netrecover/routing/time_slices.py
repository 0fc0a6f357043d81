"""Trips that take time: in which later slice a trip passes each link."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from netrecover.arrays import Array
from netrecover.errors import InputError
from netrecover.routing.routing import Routing

MAX_LAG = 200
"""The slices that a trip may last."""


def link_times(routing: Routing) -> Array:
    """The time to travel each link, with the delay that its routes met."""
    if routing.network is None:
        raise InputError(
            "slice_length needs the links' travel times, and a routing table has none. "
            "Give its network too."
        )
    return np.nan_to_num(routing.link_times, posinf=0.0)


def entry_times(routing: Routing) -> sp.csc_array:
    """When each pair's trips enter each link, from their departure: the pattern of `matrix`.

    Where routes merge, the time is their mean. At equilibrium they all take the same.
    """
    times, network, shares = link_times(routing), routing.network, routing.matrix.tocoo()
    assert network is not None
    links, pairs = shares.coords
    nodes = np.concatenate([network.tail[links], network.head[links]]).astype(np.int64)
    places, ends = np.unique(np.tile(pairs, 2) * np.int64(len(network.nodes)) + nodes, False, True)
    tails, heads = ends.reshape(2, -1)
    weights = shares.data / np.maximum(np.bincount(heads, shares.data)[heads], 1e-300)
    onward = sp.csr_array((weights, (heads, tails)), shape=(places.size, places.size))
    last_link = np.bincount(heads, weights * times[links], places.size)
    # Each round settles the nodes that lie one link farther from the origin.
    reached = last_link
    for _ in range(len(network.nodes)):
        before, reached = reached, last_link + onward @ reached
        if np.allclose(before, reached, rtol=1e-9, atol=0):
            break
    return sp.csc_array((reached[tails], shares.coords), shape=shares.shape)


def by_lag(shares: sp.sparray, times: sp.sparray, slice_length: float) -> list[sp.csr_array]:
    """`shares`, split by how many slices after its departure a trip is there, at `times`.

    Departures are spread evenly over their slice, so each share falls into two slices.
    """
    entries = sp.coo_array(shares)
    lags = (
        np.ravel(sp.csr_array(times)[entries.coords]) / slice_length if entries.nnz else np.zeros(0)
    )
    if (longest := lags.max(initial=0.0)) > MAX_LAG:
        raise InputError(
            f"Some trips last {longest:,.0f} slices; the limit is {MAX_LAG}. Check that "
            f"slice_length, {slice_length:g}, is in the unit of the links' times."
        )
    parts = []
    for lag in range(int(np.ceil(longest)) + 1):
        data = entries.data * np.maximum(1 - abs(lags - lag), 0)
        kept = data > 0
        parts.append(sp.csr_array((data[kept], [c[kept] for c in entries.coords]), entries.shape))
    return parts
