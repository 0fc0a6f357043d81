"""A preconditioner for many measurements: the factorised sparse approximate inverse (FSAI).

What slows conjugate gradients is that counts along one corridor see nearly the same
unknowns. Regressing each row on the few rows that explain it removes that: together the regressions
are a sparse factor of the approximate inverse.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from netrecover.arrays import Array
from netrecover.compiled import kernel
from netrecover.inverse.linalg.gram import arrays
from netrecover.inverse.operators import Operator, SparseOperator
from netrecover.parallel import in_threads

_ROUNDS, _PER_ROUND = 4, 6
_RIDGE = 1e-12
_IMPLIED = 1e-9
_BLOCK_CELLS = 2_000_000


class SparseGram:
    """Call it with weights for an operator's `A diag(weights) A'`, as a sparse matrix."""

    def __init__(self, operator: Operator) -> None:
        by_row = operator.tosparse()
        listed = operator if isinstance(operator, SparseOperator) else SparseOperator(by_row)
        self._arrays, self._size = (arrays(by_row), listed.large.arrays), by_row.shape[0]
        sample = np.linspace(0, self._size - 1, 100).astype(int)
        ones = np.ones(by_row.shape[1])
        self.entries = 2 * self._lower_rows(sample, ones).nnz * self._size / sample.size
        """About how many entries it has."""

    def __call__(self, weights: Array) -> sp.csr_array:
        blocks = np.array_split(np.arange(self._size), self._size**2 // _BLOCK_CELLS + 1)
        half = sp.vstack(in_threads(lambda rows: self._lower_rows(rows, weights), blocks))
        return sp.csr_array(half + half.T)

    def _lower_rows(self, rows: NDArray, weights: Array) -> sp.csr_array:
        """Some rows of the lower triangle, with half of the diagonal."""
        starts = np.zeros(rows.size + 1, dtype=np.int32)
        columns, data = np.empty(rows.size * self._size, np.int32), np.empty(rows.size * self._size)
        _fill_rows(rows, *self._arrays, weights, starts, columns, data)
        kept = data[: starts[-1]].copy(), columns[: starts[-1]].copy(), starts
        return sp.csr_array(kept, shape=(rows.size, self._size))


def _neighbours(hessian: sp.csr_array) -> NDArray:
    """For each row: the rows that explain it best, padded with -1, and last the row itself.

    Each round adds those most like what the earlier ones leave unexplained. That finds the other
    branch of a fork, which shares nothing with the row itself.
    """
    diagonal = hessian.diagonal()
    # A row is regressed only on rows with a smaller diagonal: a busy link sums its feeders.
    place, scale = np.argsort(np.argsort(diagonal, kind="stable")), 1 / np.sqrt(diagonal + 1e-300)
    members = np.arange(diagonal.size)[:, None]
    for _ in range(_ROUNDS):
        added = np.full((diagonal.size, _PER_ROUND), -1)
        _choose(*arrays(hessian), scale, place, members, _regressions(hessian, members), added)
        members = np.hstack([added, members])
    return members


def regression_preconditioner(hessian: sp.csr_array) -> Callable[[Array], Array]:
    """An approximate inverse of a sparse positive semi-definite matrix."""
    members = _neighbours(hessian)
    rows, places = np.nonzero(members >= 0)
    entries = _regressions(hessian, members)[rows, places]
    factor = sp.csr_array((entries, (rows, members[rows, places])), hessian.shape)
    return lambda residual: factor.T @ (factor @ residual)


def _regressions(hessian: sp.csr_array, members: NDArray) -> Array:
    """Weights on each row's members that give its residual, scaled to unit variance."""
    size, width = members.shape
    uses = np.argsort(members, axis=None, kind="stable")
    first_use = np.searchsorted(members.flat[uses], np.arange(size + 1))
    blocks = np.zeros((size, width, width))
    _gather(*arrays(hessian), members, uses, first_use, blocks)
    diagonals = np.einsum("ijj->ij", blocks)
    diagonals[:] = np.where(diagonals > 0, diagonals * (1 + _RIDGE), 1.0)
    weights = np.linalg.solve(blocks, np.eye(width)[-1])
    left, whole = 1 / weights[:, -1:], diagonals[:, -1:]
    # What is left of a row that the others imply is rounding, which must not be magnified.
    return weights * left / np.sqrt(np.where(left < _IMPLIED * whole, whole, left))


@kernel
def _fill_rows(
    wanted: NDArray,
    by_row: tuple,
    by_column: tuple,
    weights: Array,
    starts: NDArray,
    columns: NDArray,
    data: Array,
) -> None:
    row_starts, unknowns, row_data = by_row
    column_starts, rows, column_data = by_column
    sums, filled = np.zeros(row_starts.size), 0
    for place, row in enumerate(wanted):
        for a in range(row_starts[row], row_starts[row + 1]):
            scaled = weights[unknowns[a]] * row_data[a]
            for b in range(column_starts[unknowns[a]], column_starts[unknowns[a] + 1]):
                if rows[b] > row:
                    break
                sums[rows[b]] += scaled * column_data[b]
        sums[row] /= 2
        for other in range(row + 1):
            if sums[other] != 0:
                columns[filled], data[filled], sums[other] = other, sums[other], 0.0
                filled += 1
        starts[place + 1] = filled


@kernel
def _choose(
    starts: NDArray,
    others: NDArray,
    data: Array,
    scale: Array,
    place: NDArray,
    members: NDArray,
    weights: Array,
    added: NDArray,
) -> None:
    overlap, likeness = np.zeros(scale.size + 1), np.zeros(added.shape[1])
    for row in range(scale.size):
        for line, member in enumerate(members[row]):
            if member >= 0:
                for a in range(starts[member], starts[member + 1]):
                    overlap[others[a]] += weights[row, line] * data[a]
        for member in members[row]:
            overlap[member] = 0.0
        likeness[:], weakest = 1e-4, 0
        for other in range(scale.size):
            cosine, overlap[other] = abs(overlap[other]) * scale[other], 0.0
            if cosine > likeness[weakest] and place[other] < place[row]:
                likeness[weakest], added[row, weakest] = cosine, other
                weakest = int(likeness.argmin())


@kernel
def _gather(
    starts: NDArray,
    others: NDArray,
    data: Array,
    members: NDArray,
    uses: NDArray,
    first_use: NDArray,
    blocks: Array,
) -> None:
    size, width = members.shape
    entries = np.zeros(size + 1)  # the last stays zero, for the absent member -1
    for row in range(size):
        for a in range(starts[row], starts[row + 1]):
            entries[others[a]] = data[a]
        for use in uses[first_use[row] : first_use[row + 1]]:
            owner, line = use // width, use % width
            for other in range(width):
                blocks[owner, line, other] = entries[members[owner, other]]
        for a in range(starts[row], starts[row + 1]):
            entries[others[a]] = 0.0
