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

LANES = 128
"""How many rows are swept at once."""

# An option this many scales dearer than the best gets no trips. Its weight tapers off smoothly.
_CUT = 7.0
_LEAST = math.exp(-_CUT)
_BEST = 1 - _LEAST * (1 + _CUT)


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
    options = np.empty(costs.size)  # the shares may be too coarse to hold costs
    for zone in zones:
        for vertex in range(size):
            logsum[vertex], passing[vertex] = 0.0, 0.0
        start, end = np.uint64(starts[zone]), np.uint64(starts[zone + 1])
        while start < end:
            tail, stop, best = tails[arcs[start]], start, np.inf
            while stop < end and tails[arcs[stop]] == tail:
                cost = options[stop - start] = costs[arcs[stop]] + logsum[heads[arcs[stop]]]
                best, stop = min(best, cost), np.uint64(stop + 1)
            if stop - start == 1:
                shares[start] = 1.0
            else:
                scale, total = spread * scales[start], 0.0
                for option in range(stop - start):
                    excess = (options[option] - best) / scale
                    options[option] = _weight(excess) if excess else _BEST
                    total += options[option]
                for option in range(stop - start):
                    shares[start + option] = options[option] / total
                best -= scale * math.log(total / _BEST)
            logsum[tail], start = best, stop
        for pair in range(first[zone], first[zone + 1]):
            passing[origins[pair]] = trips[order[pair]]
        for back in range(starts[zone + 1] - starts[zone]):
            place = np.uint64(starts[zone + 1] - 1 - back)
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
        for vertex in range(size):
            ahead[vertex], missing[vertex] = 0.0, 0.0
        for entry in range(np.uint64(starts[zone]), np.uint64(starts[zone + 1])):
            arc = arcs[entry]
            ahead[tails[arc]] += shares[entry] * (rises[links[arc]] + ahead[heads[arc]])
        for back in range(starts[zone + 1] - starts[zone]):
            place = np.uint64(starts[zone + 1] - 1 - back)
            arc = arcs[place]
            tail, head, link = tails[arc], heads[arc], links[arc]
            flow = shares[place] * missing[tail]
            flow += gains[place] * (rises[link] + ahead[head] - ahead[tail])
            lost[link] += flow
            missing[head] += flow
    return lost


@kernel
def list_used(bushes: tuple, tails: NDArray, listed: tuple) -> None:
    """List the arcs that have a share. Those of a vertex sum to 1 again in double precision."""
    (starts, arcs, shares), (new_starts, new_arcs, new_shares) = bushes, listed
    count = begin = 0
    for zone in range(starts.size - 1):
        total = 0.0
        for place in range(starts[zone], starts[zone + 1]):
            if shares[place] > 0:
                new_arcs[count], new_shares[count] = arcs[place], shares[place]
                count, total = count + 1, total + shares[place]
            if place + 1 == starts[zone + 1] or tails[arcs[place + 1]] != tails[arcs[place]]:
                for entry in range(begin, count):
                    new_shares[entry] /= total
                begin, total = count, 0.0
        new_starts[zone + 1] = count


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

    `rows` is a CSC matrix of lanes by arcs, and `columns` a CSR matrix with a row per pair.
    Vertices with the same sums ahead share one row of lanes, so that only the arcs of the rows,
    and the forks that decide whether those are passed, cost any arithmetic. Row 0 is zeros.
    """
    (starts, arcs, shares, gains), (tails, heads, links, size) = bushes, graph
    (first, order, origins), (lost, products) = pairs, results
    (entries, lanes, weights), (cells, features, values) = rows, columns
    real, shape = lost.dtype.type, (size + 1, LANES)
    ahead, missing = np.zeros(shape, lost.dtype), np.zeros(shape, lost.dtype)
    ahead_of, missing_at = np.empty(size, np.uint32), np.empty(size, np.uint32)
    for zone in range(starts.size - 1):
        for vertex in range(size):
            ahead_of[vertex], missing_at[vertex] = 0, 0
        used, last, passed, owned = np.uint32(0), size, real(0), False
        for early in range(np.uint64(starts[zone]), np.uint64(starts[zone + 1])):
            arc, share = arcs[early], real(shares[early])
            tail, there = tails[arc], ahead_of[heads[arc]]
            if tail != last:
                last, passed, owned, ahead_of[tail] = np.int64(tail), real(0), False, there
            here = ahead_of[tail]
            if owned or here != there or entries[arc] < entries[np.uint32(arc + 1)]:
                used, kept = np.uint32(used + (not owned)), real(1) if owned else passed
                for lane in _lanes():
                    ahead[used, lane] = kept * ahead[here, lane] + share * ahead[there, lane]
                for entry in range(entries[arc], entries[np.uint32(arc + 1)]):
                    ahead[used, lanes[entry]] += share * weights[entry]
                ahead_of[tail], owned = used, True
            passed += share
        if not used:
            continue

        for pair in range(first[zone], first[zone + 1]):
            here, row = ahead_of[origins[pair]], order[pair]
            for cell in range(cells[row], cells[row + (here > 0)]):
                feature, value = features[cell], values[cell]
                for lane in _lanes():
                    products[feature, lane] += value * ahead[here, lane]

        used = np.uint32(0)
        for back in range(starts[zone + 1] - starts[zone]):
            place = np.uint64(starts[zone + 1] - 1 - back)
            arc, share, gain = arcs[place], real(shares[place]), real(gains[place])
            tail, head, link = tails[arc], heads[arc], links[arc]
            here, there, source = ahead_of[tail], ahead_of[head], missing_at[tail]
            if not (((source > 0) & (share > 0)) | ((here != there) & (gain > 0))):
                continue
            sink = missing_at[head]
            if share == 1 and not sink:  # the tail has no further use for its row
                missing_at[head] = source
                for lane in _lanes():
                    lost[link, lane] += missing[source, lane]
                continue
            if not sink:
                missing_at[head] = sink = used = np.uint32(used + 1)
                for lane in _lanes():
                    missing[sink, lane] = 0.0
            for lane in _lanes():
                flow = share * missing[source, lane]
                flow += gain * (ahead[there, lane] - ahead[here, lane])
                lost[link, lane] += flow
                missing[sink, lane] += flow
            for entry in range(entries[arc], entries[np.uint32(arc + 1)]):
                lost[link, lanes[entry]] += gain * weights[entry]
                missing[sink, lanes[entry]] += gain * weights[entry]
