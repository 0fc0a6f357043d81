"""Bushes compressed to their measured links and their forks.

What is left of a destination's bush is a short program that builds its pairs' columns. With `m`
measurements, slots below `m` hold the unit columns and slot `m` the empty one. Each step fills
the next slot from two earlier ones:

- a *count*, if `right` is below `m`: `left + weight * right`, for a link that is measured;
- a *fork* otherwise: `(1 - weight) * left + weight * right`, where traffic splits.

Stretches with no measurement and no split leave no step, so pairs that cross the same
measurements end in the same slot.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netrecover.arrays import Array
from netrecover.compiled import kernel

Slots = NDArray[np.uint32]


class Steps(NamedTuple):
    """The programs of several destinations, end to end. Each numbers its slots from `m + 1`."""

    starts: NDArray[np.int64]
    left: Slots
    right: Slots
    weight: Array


class Ends(NamedTuple):
    """Some slots of each of those destinations."""

    starts: NDArray[np.int64]
    slots: Slots


@kernel
def compress(
    bushes: tuple,
    graph: tuple,
    pairs: tuple,
    link_rows: tuple,
    pair_rows: tuple,
    empty: int,
    zones: NDArray,
    columns: NDArray,
) -> tuple[tuple, tuple]:
    """The `Steps` of these destinations and the `Ends` of their distinct columns.

    Both kinds of rows are the arrays of a matrix that is stored by columns. Each pair's place
    among the ends goes into `columns`.
    """
    (starts, links, shares), (tails, heads, nodes), (first, order, origins) = bushes, graph, pairs
    room = _max_steps(bushes, pairs, link_rows[0], pair_rows[0], zones)
    steps = np.empty(room, np.uint32), np.empty(room, np.uint32), np.empty(room)
    ends = np.empty(first[zones[-1] + 1] - first[zones[0]], np.uint32)
    first_step, first_end = np.zeros(zones.size + 1, np.int64), np.zeros(zones.size + 1, np.int64)
    slot: Any
    node: Any
    slot_of, used, found = np.empty(nodes, np.uint32), 0, 0
    for number, zone in enumerate(zones):
        slot_of[:] = empty
        base, node, passed = empty + 1 - used, -1, 0.0
        for place in range(starts[zone], starts[zone + 1]):
            link, share = links[place], shares[place]
            slot = np.int64(slot_of[heads[link]])
            for entry in range(link_rows[0][link], link_rows[0][link + 1]):
                _write(steps, used, slot, link_rows[1][entry], link_rows[2][entry])
                slot, used = base + used, used + 1
            if tails[link] != node:
                node, passed = np.int64(tails[link]), 0.0
            elif share == 0:
                continue
            elif slot != slot_of[node] and passed > 0:
                # The lesser share is the one kept, since 1 - weight would round it away.
                if share < passed:
                    _write(steps, used, np.int64(slot_of[node]), slot, share / (passed + share))
                else:
                    _write(steps, used, slot, np.int64(slot_of[node]), passed / (passed + share))
                slot, used = base + used, used + 1
            slot_of[node], passed = slot, passed + share

        most = base + used - empty + _entries(pair_rows[0], order[first[zone] : first[zone + 1]])
        latest, column = np.full(most, -1), np.full(most, -1)
        for place in range(first[zone], first[zone + 1]):
            pair, slot = order[place], np.int64(slot_of[origins[place]])
            for entry in range(pair_rows[0][pair], pair_rows[0][pair + 1]):
                row, value, step = pair_rows[1][entry], pair_rows[2][entry], latest[slot - empty]
                if step < 0 or steps[1][step] != row or steps[2][step] != value:
                    _write(steps, used, slot, row, value)
                    latest[slot - empty], step, used = used, used, used + 1
                slot = base + step
            if column[slot - empty] < 0:
                column[slot - empty], ends[found], found = found, slot, found + 1
            columns[pair] = column[slot - empty]
        first_step[number + 1], first_end[number + 1] = used, found
    left, right, weight = steps[0][:used].copy(), steps[1][:used].copy(), steps[2][:used].copy()
    return (first_step, left, right, weight), (first_end, ends[:found].copy())


@kernel
def _write(steps: tuple, step: int, left: int, right: int, weight: float) -> None:
    steps[0][step], steps[1][step], steps[2][step] = left, right, weight


@kernel
def _entries(first: NDArray, chosen: NDArray) -> int:
    count = 0
    if first[-1]:
        for column in chosen:
            count += first[column + 1] - first[column]
    return count


@kernel
def _max_steps(
    bushes: tuple, pairs: tuple, by_link: NDArray, by_pair: NDArray, zones: NDArray
) -> int:
    links = bushes[1][bushes[0][zones[0]] : bushes[0][zones[-1] + 1]]
    order = pairs[1][pairs[0][zones[0]] : pairs[0][zones[-1] + 1]]
    return links.size + _entries(by_link, links) + _entries(by_pair, order)


@kernel
def interleave(steps: tuple, ends: tuple, empty: int) -> None:
    """Sort each program's steps by their depth, so that none waits for the one just before."""
    (starts, left, right, weight), (first, slots) = steps, ends
    size = empty + 1 + _longest(starts)
    depth, moved = np.zeros(size, np.uint32), np.arange(size)
    for zone in range(starts.size - 1):
        start, stop = starts[zone], starts[zone + 1]
        offset, free = start - empty - 1, np.zeros(stop - start + 2, np.int64)
        old = left[start:stop].copy(), right[start:stop].copy(), weight[start:stop].copy()
        for step in range(start, stop):
            depth[step - offset] = 1 + max(depth[left[step]], depth[right[step]])
            free[depth[step - offset] + 1] += 1
        for level in range(1, free.size):
            free[level] += free[level - 1]
        for step in range(stop - start):
            level = depth[empty + 1 + step]
            place, free[level] = start + free[level], free[level] + 1
            moved[empty + 1 + step] = place - offset
            left[place], right[place] = moved[old[0][step]], moved[old[1][step]]
            weight[place] = old[2][step]
        for column in range(first[zone], first[zone + 1]):
            slots[column] = moved[slots[column]]


@kernel
def sweep_down(steps: tuple, ends: tuple, empty: int, x: Array) -> Array:
    """The measurements that the flows `x` on the ends give."""
    (starts, left, right, weight), (first, slots) = steps, ends
    mass = np.zeros(empty + 1 + _longest(starts))
    for zone in range(starts.size - 1):
        own, zone_x = mass[empty + 1 :], x[first[zone] : first[zone + 1]]
        own[: starts[zone + 1] - starts[zone]] = 0.0
        for place, slot in enumerate(slots[first[zone] : first[zone + 1]]):
            mass[slot] += zone_x[place]
        span = slice(starts[zone], starts[zone + 1])
        lefts, rights, weights = left[span], right[span], weight[span]
        for done in range(lefts.size):
            step = np.uint32(lefts.size - 1 - done)
            whole, share = own[step], weights[step]
            mass[rights[step]] += share * whole
            mass[lefts[step]] += (1 - share * (rights[step] >= empty)) * whole
    return mass[:empty]


@kernel
def sweep_up(steps: tuple, ends: tuple, multipliers: Array, sums: Array) -> None:
    """Fill in the product of each end's column with the multipliers."""
    (starts, left, right, weight), (first, slots), empty = steps, ends, multipliers.size
    value = np.zeros(empty + 1 + _longest(starts))
    for row in range(empty):
        value[row] = multipliers[row]
    for zone in range(starts.size - 1):
        own, zone_sums = value[empty + 1 :], sums[first[zone] : first[zone + 1]]
        span = slice(starts[zone], starts[zone + 1])
        lefts, rights, weights = left[span], right[span], weight[span]
        for step in range(lefts.size):
            kept = 1 - weights[step] * (rights[step] >= empty)
            own[step] = kept * value[lefts[step]] + weights[step] * value[rights[step]]
        for place, slot in enumerate(slots[first[zone] : first[zone + 1]]):
            zone_sums[place] = value[slot]


@kernel
def list_columns(steps: tuple, ends: tuple, empty: int) -> tuple[NDArray, NDArray, Array]:
    """The ends' columns, as the arrays of a sparse matrix whose rows are not sorted."""
    (starts, left, right, weight), (first, slots) = steps, ends
    size = empty + 1 + _longest(starts)
    mass, pending = np.zeros(size), np.zeros(size, np.bool_)
    bounds, rows, values = np.zeros(slots.size + 1, np.int64), np.empty(0, np.int32), np.empty(0)
    used = 0
    for zone in range(starts.size - 1):
        offset = starts[zone] - empty - 1
        for column in range(first[zone], first[zone + 1]):
            if used + empty > rows.size:
                rows, values = grown(rows, 2 * used + empty), grown(values, 2 * used + empty)
            slot, waiting = np.int64(slots[column]), 1
            mass[slot] = 1.0
            while slot > empty:
                whole, one, other = mass[slot], left[offset + slot], right[offset + slot]
                share = weight[offset + slot]
                mass[slot], pending[slot] = 0.0, False
                mass[other] += share * whole
                mass[one] += (1 - share * (other >= empty)) * whole
                if other < empty and not pending[other]:
                    rows[used], used = other, used + 1
                waiting += (other > empty and not pending[other]) - 1
                waiting += one > empty and not pending[one]
                pending[one] = pending[other] = True
                if waiting == 0 or (waiting == 1 and one > empty):
                    slot = np.int64(one)
                else:
                    while not pending[slot]:
                        slot -= 1
            for entry in range(bounds[column], used):
                row = rows[entry]
                values[entry], mass[row], pending[row] = mass[row], 0.0, False
            bounds[column + 1] = used
    return bounds, rows[:used], values[:used]


@kernel
def find_forks(steps: tuple, ends: tuple, empty: int) -> tuple[tuple, NDArray, float]:
    """The forks at which the ends' chains of counts stop, as `Ends`.

    Also the number of counts that lead to each, and the summed length of all counts' chains.
    """
    (starts, left, right, _), (first, slots) = steps, ends
    size = empty + 1 + _longest(starts)
    behind, met = np.zeros(size), np.zeros(size, np.bool_)
    bounds = np.zeros(starts.size, np.int64)
    forks, counts, found, length = np.empty(slots.size, np.uint32), np.empty(slots.size), 0, 0.0
    for zone in range(starts.size - 1):
        for slot in slots[first[zone] : first[zone + 1]]:
            met[slot] = True
        for step in range(starts[zone + 1] - 1, starts[zone] - 1, -1):
            slot = empty + 1 + step - starts[zone]
            if met[slot] and right[step] < empty:
                met[left[step]] = True
                behind[left[step]] += behind[slot] + 1
                length += behind[slot] + 1
            elif met[slot]:
                forks[found], counts[found], found = slot, behind[slot], found + 1
            met[slot], behind[slot] = False, 0.0
        bounds[zone + 1] = found
    return (bounds, forks[:found].copy()), counts[:found].copy(), length


@kernel
def add_chains(
    steps: tuple, ends: tuple, forks: tuple, listed: tuple, weights: Array, gram: Array
) -> None:
    """Add the Gram matrix of the ends' columns to the lower triangle of `gram`.

    Each count meets the counts after it just once, with the summed weight of all that passes.
    A chain stops at one of the `forks`, whose columns are `listed` with sorted rows.
    """
    (starts, left, right, weight), (first, slots), empty = steps, ends, gram.shape[0]
    bounds, rows, values = listed
    size = empty + 1 + _longest(starts)
    mass, fork_at = np.zeros(size), np.zeros(size, np.int64)
    for zone in range(starts.size - 1):
        offset = starts[zone] - empty - 1
        for column in range(first[zone], first[zone + 1]):
            mass[slots[column]] += weights[column]
        for fork in range(forks[0][zone], forks[0][zone + 1]):
            fork_at[forks[1][fork]] = fork
        for step in range(starts[zone + 1] - 1, starts[zone] - 1, -1):
            whole, row, slot = mass[step - offset], right[step], left[step]
            if whole == 0:
                continue
            mass[step - offset] = 0.0
            if row >= empty:
                span = slice(bounds[fork_at[step - offset]], bounds[fork_at[step - offset] + 1])
                _add_outer(gram, rows[span], values[span], whole)
                continue
            mass[slot] += whole
            whole *= weight[step]
            gram[row, row] += whole * weight[step]
            while slot > empty and right[offset + slot] < empty:
                _add_cross(gram, row, right[offset + slot], whole * weight[offset + slot])
                slot = left[offset + slot]
            if slot > empty:
                for entry in range(bounds[fork_at[slot]], bounds[fork_at[slot] + 1]):
                    _add_cross(gram, row, rows[entry], whole * values[entry])


@kernel
def _add_cross(gram: Array, one: int, other: int, product: float) -> None:
    gram[max(one, other), min(one, other)] += product * (1 + (one == other))


@kernel
def _add_outer(gram: Array, rows: NDArray, values: Array, weight: float) -> None:
    for one in range(rows.size):
        line, scaled = gram[rows[one]], weight * values[one]
        for other in range(one + 1):
            line[rows[other]] += scaled * values[other]


@kernel
def _longest(starts: NDArray) -> int:
    longest = 0
    for zone in range(starts.size - 1):
        longest = max(longest, starts[zone + 1] - starts[zone])
    return longest


@kernel
def grown(array: NDArray, size: int) -> NDArray:
    """A longer array that starts with the same entries."""
    longer = np.empty(size, array.dtype)
    for place in range(array.size):
        longer[place] = array[place]
    return longer
