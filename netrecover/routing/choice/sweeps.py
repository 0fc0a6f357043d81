"""Logit loading on bushes, and its derivatives: each is one sweep up a bush and one down.

`bushes` is `(starts, arcs, shares, gains)`, where an arc's gain is its flow over the scale of the
choice at its tail. `graph` is `(tails, heads, links, vertex count)`, and `pairs` is `(first pair
of each destination, the pairs in that order, their origins)`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netrecover.arrays import Array, Positions
from netrecover.compiled import kernel

LANES = 64
"""How many rows are swept at once."""

# An option this many scales dearer than the best gets no trips. Its weight tapers off smoothly.
_CUT = 7.0
_LEAST = math.exp(-_CUT)


@kernel
def load(
    bushes: tuple,
    scales: NDArray,
    graph: tuple,
    pairs: tuple,
    zones: Positions,
    trips: Array,
    costs: Array,
    spread: float,
) -> Array:
    """Fill in the shares and gains of nested logit choice at these arc costs; give link flows."""
    (starts, arcs, shares, gains), (tails, heads, links, size) = bushes, graph
    first, order, origins = pairs
    flows, logsum, passing = np.zeros(costs.size), np.empty(size), np.empty(size)
    for zone in zones:
        logsum[:], passing[:], start = 0.0, 0.0, starts[zone]
        while start < starts[zone + 1]:
            tail, stop, best = tails[arcs[start]], start, np.inf
            while stop < starts[zone + 1] and tails[arcs[stop]] == tail:
                shares[stop] = costs[arcs[stop]] + logsum[heads[arcs[stop]]]
                best, stop = min(best, shares[stop]), stop + 1
            if stop == start + 1:
                shares[start] = 1.0
            else:
                scale, total = spread * scales[start], 0.0
                for place in range(start, stop):
                    shares[place] = _weight((shares[place] - best) / scale)
                    total += shares[place]
                for place in range(start, stop):
                    shares[place] /= total
                best -= scale * math.log(total / _weight(0.0))
            logsum[tail], start = best, stop
        for pair in range(first[zone], first[zone + 1]):
            passing[origins[pair]] = trips[order[pair]]
        for place in range(starts[zone + 1] - 1, starts[zone] - 1, -1):
            arc = arcs[place]
            flow = passing[tails[arc]] * shares[place]
            flows[links[arc]] += flow
            passing[heads[arc]] += flow
            gains[place] = flow / (spread * scales[place]) if shares[place] < 1 else 0.0
    return flows


@kernel
def _weight(excess: float) -> float:
    return max(math.exp(-excess) - _LEAST * (1 + _CUT - excess), 0.0) if excess < _CUT else 0.0


@kernel
def diverted(bushes: tuple, graph: tuple, zones: Positions, rises: Array) -> Array:
    """The flow that each link loses, to first order, when the links' costs rise by this much."""
    (starts, arcs, shares, gains), (tails, heads, links, size) = bushes, graph
    lost, ahead, missing = np.zeros(rises.size), np.empty(size), np.empty(size)
    for zone in zones:
        ahead[:], missing[:] = 0.0, 0.0
        for place in range(starts[zone], starts[zone + 1]):
            arc = arcs[place]
            ahead[tails[arc]] += shares[place] * (rises[links[arc]] + ahead[heads[arc]])
        for place in range(starts[zone + 1] - 1, starts[zone] - 1, -1):
            arc = arcs[place]
            tail, head, link = tails[arc], heads[arc], links[arc]
            flow = shares[place] * missing[tail]
            flow += gains[place] * (rises[link] + ahead[head] - ahead[tail])
            lost[link] += flow
            missing[head] += flow
    return lost


@kernel
def _lanes() -> Iterable[Any]:
    return range(LANES)


# Python is quicker on all lanes at once, and numba on one at a time.
_lanes.interpreted = lambda: (slice(None),)


@kernel
def sweep_rows(
    bushes: tuple, graph: tuple, pairs: tuple, rows: tuple, columns: tuple, results: tuple
) -> None:
    """For up to `LANES` sums of arcs: add `diverted` of each, and its shares times `columns`.

    `rows` is a CSC matrix of lanes by arcs, and `columns` a CSR matrix with a row per pair. Only
    the vertices that lie before a row's arcs, or that lose traffic through them, are worked on.
    """
    (starts, arcs, shares, gains), (tails, heads, links, size) = bushes, graph
    (first, order, origins), (lost, products) = pairs, results
    (entries, lanes, weights), (cells, features, values) = rows, columns
    ahead, missing = np.zeros((size, LANES), lost.dtype), np.zeros((size, LANES), lost.dtype)
    real = lost.dtype.type
    before, after = np.zeros(size, np.bool_), np.zeros(size, np.bool_)
    for zone in range(starts.size - 1):
        for place in range(starts[zone], starts[zone + 1]):
            arc, share = arcs[place], real(shares[place])
            tail, head = tails[arc], heads[arc]
            if before[head] and share > 0:
                before[tail] = True
                for lane in _lanes():
                    ahead[tail, lane] += share * ahead[head, lane]
            for entry in range(entries[arc], entries[arc + 1]):
                before[tail] = True
                ahead[tail, lanes[entry]] += share * weights[entry]

        for pair in range(first[zone], first[zone + 1]):
            origin, row = origins[pair], order[pair]
            for cell in range(cells[row], cells[row + before[origin]]):
                feature, value = features[cell], values[cell]
                for lane in _lanes():
                    products[feature, lane] += value * ahead[origin, lane]

        for place in range(starts[zone + 1] - 1, starts[zone] - 1, -1):
            arc, share, gain = arcs[place], real(shares[place]), real(gains[place])
            tail, head, link = tails[arc], heads[arc], links[arc]
            if (after[tail] and share > 0) or (before[tail] and gain > 0):
                after[head] = True
                for lane in _lanes():
                    flow = share * missing[tail, lane]
                    flow += gain * (ahead[head, lane] - ahead[tail, lane])
                    lost[link, lane] += flow
                    missing[head, lane] += flow
                for entry in range(entries[arc], entries[arc + 1]):
                    lost[link, lanes[entry]] += gain * weights[entry]
                    missing[head, lanes[entry]] += gain * weights[entry]

        for vertex in range(size):
            if before[vertex] or after[vertex]:
                before[vertex] = after[vertex] = False
                for lane in _lanes():
                    ahead[vertex, lane] = missing[vertex, lane] = 0.0
