"""What a table's totals force on its cells, from one maximum flow through them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from netrecover.arrays import Array, Mask, Positions
from netrecover.compiled import kernel

SLACK = 1e-9
"""Totals that differ by less than this share of their size count as equal."""


@dataclass(frozen=True, eq=False)
class Flow:
    """What holds for every table with the given totals.

    Attributes
    ----------
    empty, full
        The cells that must be zero, and those that must be at their capacity.
    taken
        The column totals with rounding taken out, so that each independent block adds up.
    stuck
        If there is no such table: rows and columns whose totals cannot be reconciled.
    """

    empty: Mask
    full: Mask
    taken: Array
    stuck: tuple[Mask, Mask] | None


def send(
    row: Positions, column: Positions, sent: Array, taken: Array, capacity: Array | None = None
) -> Flow:
    """Send the rows' totals to the columns through the cells at (`row`, `column`)."""
    from scipy.sparse.csgraph import connected_components

    count, totals = len(sent), np.concatenate([sent, taken])
    tails, heads = np.concatenate([row, column + count]), np.concatenate([column + count, row])
    # Arc i runs along cell i, and arc `len(row) + i` returns what was sent on it.
    room: Array = np.concatenate(
        [np.full(len(row), np.inf) if capacity is None else capacity, 0.0 * row]
    )
    left, reached = _maximum_flow(tails, heads, room, totals, count)

    # A cell can change if flow can go round a cycle through it.
    usable = room > 0.01 * SLACK * np.minimum(totals[tails], totals[heads])
    graph = sp.csr_array((usable[usable], (tails[usable], heads[usable])), (len(totals),) * 2)
    blocks, block = connected_components(graph, connection="strong")
    settled = block[row] != block[column + count]
    carrying = usable[len(row) :]

    surplus = np.bincount(block, np.concatenate([left[:count], -left[count:]]), blocks)
    size = np.maximum(np.bincount(block, totals, blocks), 1e-300)
    stuck = None
    if (left - SLACK * totals)[:count][reached[:count]].sum() > 1e-14 * sent.sum():
        # The other rows and columns have the same conflict; name the fewer.
        stuck = reached if 2 * reached.sum() <= (totals > 0).sum() else ~reached & (totals > 0)
    elif (uneven := abs(surplus) > 10 * SLACK * size).any():
        # Too small a part of the whole to show in the flow, yet wrong on its own scale.
        stuck = block == np.flatnonzero(uneven)[np.argmin(size[uneven])]
    wanted = np.maximum(np.bincount(block[count:], taken, blocks), 1e-300)
    return Flow(
        settled & ~carrying,
        settled & carrying,
        taken * (1 + surplus / wanted)[block[count:]],
        None if stuck is None else (stuck[:count], stuck[count:]),
    )


def _maximum_flow(
    tails: Positions, heads: Positions, room: Array, totals: Array, rows: int
) -> tuple[Array, Mask]:
    """Use up `room`. Returns what is left of each total, and the nodes that unsent ones reach."""
    # Small totals are served first, so that what rounding leaves over falls to large ones.
    small = np.min_scalar_type(len(totals))
    order = np.argsort(totals)
    arcs = np.argsort(np.argsort(order).astype(small)[heads], kind="stable")
    arcs = arcs[np.argsort(tails.astype(small)[arcs], kind="stable")]
    starts = np.append(0, np.cumsum(np.bincount(tails, minlength=len(totals))))
    left = totals.copy()
    level = _push_flow.sized(10 * len(arcs))(
        starts, arcs, heads[arcs].astype(np.intp), room, order[order < rows], left, 1e-14 * totals
    )
    return left, level >= 0


@kernel
def _push_flow(
    starts: Positions,
    arcs: Positions,
    heads: Positions,
    room: Array,
    sources: Positions,
    left: Array,
    tiny: Array,
) -> Positions:
    """Dinic's method, from the rows with something left to the columns with something left."""
    rows = len(sources)
    level, path = np.empty(len(left), np.int64), np.empty(len(left), np.int64)
    while _find_levels(starts, arcs, heads, room, rows, left, tiny, level, path):
        current = starts[:-1].copy()
        for source in sources:
            depth, path[0] = 0, source
            while depth >= 0 and left[source] > tiny[source]:
                node = path[depth]
                if node >= rows and left[node] > tiny[node]:
                    amount = min(left[source], left[node])
                    for place in range(depth):
                        amount = min(amount, room[arcs[current[path[place]]]])
                    for place in range(depth):
                        arc = arcs[current[path[place]]]
                        room[arc] -= amount
                        room[(arc + len(room) // 2) % len(room)] += amount
                    left[source] -= amount
                    left[node] -= amount
                    depth = 0
                elif current[node] == starts[node + 1]:
                    depth -= 1
                    if depth >= 0:
                        current[path[depth]] += 1
                elif level[heads[current[node]]] == depth + 1 and room[arcs[current[node]]] > 0:
                    depth += 1
                    path[depth] = heads[current[node]]
                else:
                    current[node] += 1
    return level


@kernel
def _find_levels(
    starts: Positions,
    arcs: Positions,
    heads: Positions,
    room: Array,
    rows: int,
    left: Array,
    tiny: Array,
    level: Positions,
    queue: Positions,
) -> bool:
    """Search outward from the rows with something left. True if such a column is met."""
    end, found = 0, False
    for node in range(len(left)):
        level[node] = -1
        if node < rows and left[node] > tiny[node]:
            level[node], queue[end] = 0, node
            end += 1
    place = 0
    while place < end:
        node = queue[place]
        place += 1
        found = found or (node >= rows and left[node] > tiny[node])
        for entry in range(starts[node], starts[node + 1]):
            if level[heads[entry]] < 0 and room[arcs[entry]] > 0:
                level[heads[entry]], queue[end] = level[node] + 1, heads[entry]
                end += 1
    return found
