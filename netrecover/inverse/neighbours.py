"""A preconditioner for many measurements that never forms the Hessian.

Counts along one corridor see nearly the same unknowns, which is what slows conjugate gradients.
Regressing each row on the few rows most like it removes that, and the regressions together are a
sparse factor of the approximate inverse (a factorised sparse approximate inverse).
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from netrecover.compiled import kernel
from netrecover.inverse.gram import arrays
from netrecover.inverse.operators import Array, Operator
from netrecover.parallel import cores, in_threads

_NEIGHBOURS = 24
_RIDGE = 1e-6


class Neighbours:
    """The rows most like each row of an operator. Call it with weights for a preconditioner."""

    def __init__(self, operator: Operator, weights: Array) -> None:
        by_row = operator.tosparse()
        self._arrays, size = (arrays(by_row), arrays(by_row.tocsc())), by_row.shape[0]
        diagonal = operator.gram_diagonal(weights)
        # Each row leans on lighter ones only: a busy link is much like the sum of its feeders.
        place = np.argsort(np.argsort(diagonal, kind="stable"))
        self._members = np.full((size, _NEIGHBOURS + 1), -1)
        self._members[:, -1] = np.arange(size)
        self._spread(_choose, weights, 1 / np.sqrt(diagonal + 1e-300), place, self._members)
        flat = self._members.ravel()
        self._uses = np.argsort(flat, kind="stable")
        self._first_use = np.searchsorted(flat[self._uses], np.arange(size + 1))

    def __call__(self, weights: Array, variance: Array | None) -> Callable[[Array], Array]:
        members, (size, width) = self._members, self._members.shape
        blocks = np.zeros((size, width, width))
        self._spread(_gather, weights, members, self._uses, self._first_use, blocks)
        diagonals = np.einsum("ijj->ij", blocks)
        diagonals += 0 if variance is None else variance[members]
        diagonals[:] = np.where((members >= 0) & (diagonals > 0), diagonals * (1 + _RIDGE), 1.0)
        entries = np.linalg.solve(blocks, np.eye(width)[-1])
        entries /= np.sqrt(entries[:, -1:])
        rows, places = np.nonzero(members >= 0)
        factor = sp.csr_array((entries[rows, places], (rows, members[rows, places])), (size, size))
        return lambda residual: factor.T @ (factor @ residual)

    def _spread(self, loop: kernel, *arguments: NDArray) -> None:
        in_threads(lambda first: loop(first, cores(), *self._arrays, *arguments), range(cores()))


@kernel
def _gram_row(row: int, by_row: tuple, by_column: tuple, weights: Array, out: Array) -> None:
    row_starts, columns, row_data = by_row
    column_starts, rows, column_data = by_column
    out[:] = 0
    for a in range(row_starts[row], row_starts[row + 1]):
        column = columns[a]
        scaled = weights[column] * row_data[a]
        for b in range(column_starts[column], column_starts[column + 1]):
            out[rows[b]] += scaled * column_data[b]


@kernel
def _choose(
    first: int,
    stride: int,
    by_row: tuple,
    by_column: tuple,
    weights: Array,
    scale: Array,
    place: NDArray,
    members: NDArray,
) -> None:
    products, likeness = np.zeros(scale.size), np.zeros(members.shape[1] - 1)
    for row in range(first, scale.size, stride):
        _gram_row(row, by_row, by_column, weights, products)
        likeness[:], weakest = 0, 0
        for other in range(scale.size):
            cosine = abs(products[other]) * scale[other]
            if cosine > likeness[weakest] and place[other] < place[row]:
                likeness[weakest], members[row, weakest] = cosine, other
                weakest = int(likeness.argmin())


@kernel
def _gather(
    first: int,
    stride: int,
    by_row: tuple,
    by_column: tuple,
    weights: Array,
    members: NDArray,
    uses: NDArray,
    first_use: NDArray,
    blocks: Array,
) -> None:
    size, width = members.shape
    products = np.zeros(size)
    for row in range(first, size, stride):
        _gram_row(row, by_row, by_column, weights, products)
        for use in uses[first_use[row] : first_use[row + 1]]:
            owner, line = use // width, use % width
            for other in range(width):
                if members[owner, other] >= 0:
                    blocks[owner, line, other] = products[members[owner, other]]
