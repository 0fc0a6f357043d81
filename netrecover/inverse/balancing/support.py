"""Whether a table's empty cells allow its totals, and which other cells they force to zero."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Mask, Matrix
from netrecover.errors import InfeasibleError
from netrecover.inverse.balancing.max_flow import SLACK, send
from netrecover.labels import listing
from netrecover.limits import check_memory

_FLOW_BYTES_PER_CELL = 130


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
    if abs(rows - columns) > SLACK * max(abs(row_totals).sum(), abs(column_totals).sum()):
        raise InfeasibleError(
            f"The row totals sum to {rows:.12g}, but the column totals to {columns:.12g}. "
            "Correct them, or scale one side to the other.",
            shortfall=abs(rows - columns) / (len(row_totals) + len(column_totals)),
        )


def usable_prior(prior: Matrix, sides: Sides) -> tuple[Matrix, Sides]:
    """The prior without the cells that must be zero, or an `InfeasibleError`.

    The totals come back with rounding taken out, so that each independent block adds up.
    """
    if isinstance(prior, np.ndarray) and _has_room(prior, sides):
        return prior, sides
    filled = int(np.count_nonzero(prior)) if isinstance(prior, np.ndarray) else prior.nnz
    check_memory(_FLOW_BYTES_PER_CELL * filled, f"Checking the totals against {filled:,} cells")
    cells = sp.csr_array(prior > 0).tocoo()
    flow = send(cells.row, cells.col, sides.rows, sides.columns)
    if flow.stuck is not None:
        rows, columns = flow.stuck
        if sides.rows[rows].sum() > sides.columns[columns].sum():
            raise _conflict(sides, rows, columns)
        raise _conflict(sides.swapped(), columns, rows)
    sides = replace(sides, columns=flow.taken)
    if not flow.empty.any():
        return prior, sides
    kept = sp.csr_array((~flow.empty, cells.coords), prior.shape)
    return prior * (kept if sp.issparse(prior) else kept.toarray()), sides


def _has_room(prior: Array, sides: Sides) -> bool:
    """A quick proof that the empty cells force nothing.

    By Hall's theorem they would have to fill a block whose rows and columns together hold the
    grand total. Those hold no more than the empty cells of one column, and of one row, stand for.
    """
    empty = prior == 0
    if not empty.any():
        return True
    rows = np.einsum("ij,i->j", empty, sides.rows).max()
    columns = np.einsum("ij,j->i", empty, sides.columns).max()
    return bool(rows + columns < (1 - 1e-6) * sides.rows.sum())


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
