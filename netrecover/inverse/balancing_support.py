"""Whether a table's empty cells allow its totals, and which other cells they force to zero.

Both follow from one maximum flow that sends the rows' totals through the cells to the columns.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.compiled import kernel
from netrecover.errors import InfeasibleError
from netrecover.inverse.operators import Array, Mask
from netrecover.labels import listing

SLACK = 1e-9
"""Totals that differ by less than this share of their size count as equal."""


@dataclass(frozen=True, eq=False)
class Sides:
    """A table's positive totals, with their labels and what each side is called."""

    rows: Array
    columns: Array
    row_labels: pd.Index
    column_labels: pd.Index
    names: tuple[str, str] = ("row", "column")

    def swapped(self) -> Sides:
        """Those of the transposed table."""
        return Sides(self.columns, self.rows, self.column_labels, self.row_labels, self.names[::-1])


def check_sums(row_totals: Array, column_totals: Array) -> None:
    """Refuse totals whose two sums differ."""
    rows, columns = row_totals.sum(), column_totals.sum()
    if abs(rows - columns) > SLACK * max(rows, columns):
        raise InfeasibleError(
            f"The row totals sum to {rows:.12g}, but the column totals to {columns:.12g}. "
            "Correct them, or scale one side to the other.",
            shortfall=abs(rows - columns) / (len(row_totals) + len(column_totals)),
        )


def usable_prior(prior: Any, sides: Sides) -> tuple[Any, Sides]:
    """The prior without the cells that must be zero, or an `InfeasibleError`.

    The totals come back with rounding taken out, so that each independent block adds up.
    """
    from scipy.sparse.csgraph import connected_components

    if not sp.issparse(prior) and prior.all():
        return prior, sides
    cells = sp.csr_array(prior > 0).tocoo()
    count = len(sides.rows)
    row, column = cells.row.astype(np.intp), cells.col.astype(np.intp) + count
    flow, reached = _greatest_flow(row, column, sides)
    _check_reach(sides, reached[:count], reached[count:])

    # A cell can be positive if flow can go round a cycle through it.
    back = flow > 0.01 * SLACK * np.minimum(sides.rows[cells.row], sides.columns[cells.col])
    arcs = np.concatenate([row, column[back]]), np.concatenate([column, row[back]])
    graph = sp.csr_array((np.ones(len(arcs[0]), dtype=bool), arcs), (len(reached),) * 2)
    blocks, block = connected_components(graph, connection="strong")
    sent = np.bincount(block[:count], sides.rows, blocks)
    taken = np.bincount(block[count:], sides.columns, blocks)
    if (uneven := abs(sent - taken) > 10 * SLACK * np.maximum(sent, taken)).any():
        # Too small a part of the whole to show in the flow, yet wrong on its own scale.
        worst = np.flatnonzero(uneven)[np.argmin(np.maximum(sent, taken)[uneven])]
        rows, columns = block[:count] == worst, block[count:] == worst
        if sent[worst] > taken[worst]:
            raise _conflict(sides, rows, columns)
        raise _conflict(sides.swapped(), columns, rows)
    sides = replace(sides, columns=sides.columns * (sent / taken)[block[count:]])
    free = block[row] == block[column]
    if free.all():
        return prior, sides
    kept = sp.csr_array((free, cells.coords), prior.shape)
    return prior * (kept if sp.issparse(prior) else kept.toarray()), sides


def _check_reach(sides: Sides, rows: Mask, columns: Mask) -> None:
    """Refuse if these rows, whose cells all lie in these columns, hold more than they do."""
    if sides.rows[rows].sum() * (1 - SLACK) > sides.columns[columns].sum():
        # The other columns and rows have the same conflict; name the shorter lists.
        if rows.sum() + columns.sum() <= (~rows).sum() + (~columns).sum():
            raise _conflict(sides, rows, columns)
        raise _conflict(sides.swapped(), ~columns, ~rows)


def _conflict(sides: Sides, rows: Mask, columns: Mask) -> InfeasibleError:
    need, room = sides.rows[rows].sum(), sides.columns[columns].sum()
    first, second = (
        f"{name}{'s' * (len(labels) > 1)} {listing(labels)}"
        for name, labels in zip(
            sides.names, (sides.row_labels[rows], sides.column_labels[columns]), strict=True
        )
    )
    cause = (
        f"the only cells open to it lie in {second}, with a total of {room:.12g}"
        if columns.any()
        else "no cell is open to it"
    )
    return InfeasibleError(
        f"No table has these totals: {need:.12g} is to go in {first}, but {cause}. "
        "A cell that is zero in the prior stays zero.",
        [*sides.row_labels[rows], *sides.column_labels[columns]],
        (need - room) / (rows.sum() + columns.sum()),
    )


def _greatest_flow(row: Any, column: Any, sides: Sides) -> tuple[Array, Mask]:
    """The flow on each cell, and the rows and columns that unsent totals can reach."""
    left = np.concatenate([sides.rows, sides.columns])
    tails = np.concatenate([row, column])
    arcs = np.argsort(tails, kind="stable")
    starts = np.append(0, np.cumsum(np.bincount(tails, minlength=len(left))))
    heads = np.concatenate([column, row])[arcs]
    flow = np.zeros(len(row))
    level = _push_flow.sized(20 * len(row))(
        starts, heads, arcs % max(len(row), 1), len(sides.rows), left, 1e-14 * left, flow
    )
    return flow, level >= 0


@kernel
def _push_flow(
    starts: Any, heads: Any, cells: Any, rows: int, left: Array, dust: Array, flow: Array
) -> Any:
    """Dinic's method. A row may send any amount on a cell, and a column may send flow back."""
    level, path = np.empty(len(left), np.int64), np.empty(len(left), np.int64)
    while _find_levels(starts, heads, cells, rows, left, dust, flow, level, path):
        arc = starts[:-1].copy()
        for source in range(rows):
            depth, path[0] = 0, source
            while depth >= 0 and left[source] > dust[source]:
                node = path[depth]
                if node >= rows and left[node] > dust[node]:
                    amount = min(left[source], left[node])
                    for place in range(1, depth, 2):
                        amount = min(amount, flow[cells[arc[path[place]]]])
                    for place in range(depth):
                        flow[cells[arc[path[place]]]] += -amount if place % 2 else amount
                    left[source] -= amount
                    left[node] -= amount
                    depth = 0
                elif arc[node] == starts[node + 1]:
                    depth -= 1
                    if depth >= 0:
                        arc[path[depth]] += 1
                elif level[heads[arc[node]]] == depth + 1 and (
                    node < rows or flow[cells[arc[node]]] > 0
                ):
                    depth += 1
                    path[depth] = heads[arc[node]]
                else:
                    arc[node] += 1
    return level


@kernel
def _find_levels(
    starts: Any,
    heads: Any,
    cells: Any,
    rows: int,
    left: Array,
    dust: Array,
    flow: Array,
    level: Any,
    queue: Any,
) -> bool:
    """Search outward from the rows with something left. True if a column with room is met."""
    end, found = 0, False
    for node in range(len(left)):
        level[node] = -1
        if node < rows and left[node] > dust[node]:
            level[node], queue[end] = 0, node
            end += 1
    place = 0
    while place < end:
        node = queue[place]
        place += 1
        found = found or (node >= rows and left[node] > dust[node])
        for arc in range(starts[node], starts[node + 1]):
            if level[heads[arc]] < 0 and (node < rows or flow[cells[arc]] > 0):
                level[heads[arc]], queue[end] = level[node] + 1, heads[arc]
                end += 1
    return found
