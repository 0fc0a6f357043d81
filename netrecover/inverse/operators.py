"""Linear maps from unknowns to measurements, as the solver needs them."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.linalg import block_diag

from netrecover.arrays import Array, Mask, Matrix
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.inverse.linalg.gram import LargeMatrix, sparse_gram
from netrecover.limits import check_memory


class Operator(ABC):
    """A matrix `A` of measurements by unknowns, known by its products.

    A subclass gives `shape`, `forward`, `adjoint` and `tosparse`. It overrides the rest where
    its structure makes them cheaper.
    """

    shape: tuple[int, int]

    nonnegative: bool = False
    """True promises that no entry is negative, which spares listing the entries."""

    @abstractmethod
    def forward(self, x: Array) -> Array:
        """`A x`."""

    @abstractmethod
    def adjoint(self, multipliers: Array) -> Array:
        """`A' multipliers`."""

    @abstractmethod
    def tosparse(self) -> sp.csr_array:
        """The entries. Only diagnosis and cvxpy ask, so it may be slow."""

    def gram(self, weights: Array) -> Array:
        """`A diag(weights) A'` in a new dense array, for non-negative weights."""
        return self._explicit.gram(weights)

    def thinned(self, weights: Array) -> sp.csr_array:
        """The entries or, if they are too many, an unbiased sample that favours weighty columns."""
        return self.tosparse()

    def gram_estimate(self, weights: Array) -> Array | None:
        """A cheap stand-in for a costly `gram`, to precondition with; or None."""
        return None

    def gram_diagonal(self, weights: Array) -> Array:
        """The diagonal of `gram`. It only preconditions, so a close upper bound will do."""
        return self._explicit.gram_diagonal(weights)

    def costs(self) -> tuple[float, float]:
        """Rough nanoseconds for `forward` plus `adjoint`, and for `gram`.

        The solver chooses from them between a dense step and a matrix-free one.
        """
        return self._explicit.costs()

    def merged(self) -> tuple[Operator, NDArray[np.integer]] | None:
        """An operator with equal columns merged, and each unknown's column in it; or None.

        Unknowns with equal columns move in proportion under every divergence, so the solver
        works on their sums.
        """
        return None

    def magnitude(self) -> Operator:
        """The operator of the entries' absolute values: the scale of rounding in `A x`."""
        return self if self.nonnegative else self._explicit.magnitude()

    def take(self, rows: Mask, columns: Mask) -> Operator:
        """The operator of the chosen rows and columns."""
        return self if rows.all() and columns.all() else self._take(rows, columns)

    def _take(self, rows: Mask, columns: Mask) -> Operator:
        return PartOfOperator(self, rows, columns)

    @cached_property
    def _explicit(self) -> Operator:
        return as_operator(self.tosparse())


class DenseOperator(Operator):
    """A dense matrix. Its products accept a leading batch axis."""

    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix
        self.shape = (matrix.shape[0], matrix.shape[1])

    @cached_property
    def nonnegative(self) -> bool:  # type: ignore[override]
        return bool(self.matrix.min(initial=0) >= 0)

    def forward(self, x: Array) -> Array:
        return x @ self.matrix.T

    def adjoint(self, multipliers: Array) -> Array:
        return multipliers @ self.matrix

    def tosparse(self) -> sp.csr_array:
        return sp.csr_array(self.matrix)

    def gram(self, weights: Array) -> Array:
        rows, columns = self.shape
        if weights.ndim > 1:
            return (self._outer_products @ weights.T).T.reshape(-1, rows, rows)
        # Blocks of columns stay in cache, and `B B'` takes the symmetric BLAS routine.
        width = max(512, 2**14 // max(rows, 1))
        root, gram = np.sqrt(weights), np.zeros((rows, rows))
        with one_blas_thread.unless_long(rows**2 * columns):
            for start in range(0, columns, width):
                block = self.matrix[:, start : start + width] * root[start : start + width]
                gram += block @ block.T
        return gram

    def gram_diagonal(self, weights: Array) -> Array:
        return np.einsum("ij,ij,...j->...i", self.matrix, self.matrix, weights)

    def costs(self) -> tuple[float, float]:
        return 0.4 * self.matrix.size, (1 + 0.02 * self.shape[0]) * self.matrix.size

    def magnitude(self) -> Operator:
        return self if self.nonnegative else DenseOperator(np.abs(self.matrix))

    def _take(self, rows: Mask, columns: Mask) -> Operator:
        return DenseOperator(self.matrix[np.ix_(rows, columns)])

    @cached_property
    def _outer_products(self) -> sp.csr_array:
        return outer_products(sp.csc_array(self.matrix))


class SparseOperator(Operator):
    """A sparse matrix, kept by columns: the few measurements then stay in cache."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = sp.csc_array(matrix, dtype=float)
        if not self.matrix.has_canonical_format:
            self.matrix = self.matrix.copy()
            self.matrix.sum_duplicates()
        self.shape = self.matrix.shape
        self.nonnegative = bool(self.matrix.data.min(initial=0) >= 0)
        self._threaded = self.matrix.nnz > 2_000_000

    def forward(self, x: Array) -> Array:
        if self._threaded and x.ndim == 1:
            return self.large.forward(x)
        return self._views[0] @ x

    def adjoint(self, multipliers: Array) -> Array:
        if self._threaded and multipliers.ndim == 1:
            return self.large.adjoint(multipliers)
        return self._views[1] @ multipliers

    def tosparse(self) -> sp.csr_array:
        return self.matrix.tocsr()

    def gram(self, weights: Array) -> Array:
        return sparse_gram(self.matrix, weights, self._products)

    def gram_diagonal(self, weights: Array) -> Array:
        return self._squared @ weights

    def costs(self) -> tuple[float, float]:
        return 1.5 * self.matrix.nnz + 1e4, 0.5 * self._products + self.shape[0] ** 2

    def magnitude(self) -> Operator:
        return self if self.nonnegative else SparseOperator(abs(self.matrix))

    def _take(self, rows: Mask, columns: Mask) -> Operator:
        matrix = self.matrix if columns.all() else self.matrix[:, columns]
        return as_operator(matrix if rows.all() else matrix[rows])

    @cached_property
    def _views(self) -> tuple[Any, Any]:
        """The matrix and its transpose. Long rows beat short columns while `x` fits in cache."""
        short = self.matrix.nnz < 15 * self.shape[1] and self.shape[1] < 300_000
        matrix = self.matrix.tocsr() if short else self.matrix
        return matrix, matrix.T

    @cached_property
    def large(self) -> LargeMatrix:
        """The form for threaded products."""
        return LargeMatrix(self.matrix)

    @cached_property
    def _products(self) -> float:
        return float(np.square(np.diff(self.matrix.indptr), dtype=float).sum())

    @cached_property
    def _squared(self) -> sp.csc_array:
        matrix = self.matrix
        if (matrix.data == 1).all():
            return matrix
        return sp.csc_array((matrix.data**2, matrix.indices, matrix.indptr), shape=self.shape)


class StackedOperator(Operator):
    """An operator with a few listed rows below it, such as a grand total."""

    def __init__(self, top: Operator, rows: Matrix) -> None:
        self.top, self.rows = top, sp.csr_array(rows)
        self.bottom = SparseOperator(self.rows)
        self.shape = (top.shape[0] + self.rows.shape[0], top.shape[1])
        self.nonnegative = top.nonnegative and self.bottom.nonnegative

    def forward(self, x: Array) -> Array:
        return np.concatenate([self.top.forward(x), self.bottom.forward(x)])

    def adjoint(self, multipliers: Array) -> Array:
        upper, lower = np.split(multipliers, [self.top.shape[0]])
        return self.top.adjoint(upper) + self.bottom.adjoint(lower)

    def tosparse(self) -> sp.csr_array:
        return sp.vstack([self.top.tosparse(), self.rows], format="csr")

    def gram(self, weights: Array) -> Array:
        cross = np.array([self.top.forward(row.toarray() * weights) for row in self.rows])
        return np.block([[self.top.gram(weights), cross.T], [cross, self.bottom.gram(weights)]])

    def gram_estimate(self, weights: Array) -> Array | None:
        if (estimate := self.top.gram_estimate(weights)) is None:
            return None
        # Exact cross terms beside an estimate need not be positive definite, so leave them out.
        return block_diag(estimate, self.bottom.gram(weights))

    def gram_diagonal(self, weights: Array) -> Array:
        return np.concatenate([self.top.gram_diagonal(weights), self.bottom.gram_diagonal(weights)])

    def costs(self) -> tuple[float, float]:
        (products, gram), (more_products, more_gram) = self.top.costs(), self.bottom.costs()
        return products + more_products, gram + more_gram + self.rows.shape[0] * products / 2

    def merged(self) -> tuple[Operator, NDArray[np.integer]] | None:
        if (merged := self.top.merged()) is None:
            return None
        top, groups = merged
        member = np.zeros(top.shape[1], dtype=np.intp)
        member[groups] = np.arange(groups.size)
        rows = self.rows[:, member]
        return None if (rows[:, groups] != self.rows).nnz else (StackedOperator(top, rows), groups)


class PartOfOperator(Operator):
    """Some rows and columns of an operator that cannot be sliced."""

    def __init__(self, whole: Operator, rows: Mask, columns: Mask) -> None:
        self.whole, self.rows, self.columns = whole, rows, columns
        self.shape = (int(rows.sum()), int(columns.sum()))
        self.nonnegative = whole.nonnegative

    def forward(self, x: Array) -> Array:
        return self.whole.forward(scatter(x, self.columns))[self.rows]

    def adjoint(self, multipliers: Array) -> Array:
        return self.whole.adjoint(scatter(multipliers, self.rows))[self.columns]

    def tosparse(self) -> sp.csr_array:
        return self.whole.tosparse()[self.rows][:, self.columns]

    def gram(self, weights: Array) -> Array:
        return self._block(self.whole.gram(scatter(weights, self.columns)))

    def gram_estimate(self, weights: Array) -> Array | None:
        estimate = self.whole.gram_estimate(scatter(weights, self.columns))
        return None if estimate is None else self._block(estimate)

    def gram_diagonal(self, weights: Array) -> Array:
        return self.whole.gram_diagonal(scatter(weights, self.columns))[self.rows]

    def costs(self) -> tuple[float, float]:
        return self.whole.costs()

    def _block(self, gram: Array) -> Array:
        return gram if self.rows.all() else gram[self.rows].compress(self.rows, axis=1)


def scatter(values: Array, where: Mask) -> Array:
    """A vector with `values` where the mask holds, and zeros elsewhere."""
    if values.size == where.size:
        return values
    whole = np.zeros(where.size)
    whole[where] = values
    return whole


def as_operator(matrix: Matrix | Operator) -> Operator:
    """The fastest operator for a dense or sparse matrix, however it is stored."""
    if isinstance(matrix, Operator):
        return matrix
    filled = np.count_nonzero(matrix) if isinstance(matrix, np.ndarray) else matrix.nnz
    cells = matrix.shape[0] * matrix.shape[1]
    small = cells <= 50_000 or filled > 0.1 * cells
    return DenseOperator(np.asarray(dense(matrix), float)) if small else SparseOperator(matrix)


def dense(matrix: Matrix) -> Array:
    """A matrix as a dense array, which it may be already."""
    if isinstance(matrix, np.ndarray):
        return matrix
    if (cells := math.prod(matrix.shape)) > 10_000_000:
        check_memory(8 * cells, f"A dense matrix of {cells:,} cells")
    return matrix.toarray()


def outer_products(matrix: sp.csc_array) -> sp.csc_array:
    """A matrix whose column j is the flattened outer product of column j with itself."""
    lengths = np.diff(matrix.indptr).astype(np.intp)
    partners = np.repeat(lengths, lengths)
    first = np.repeat(np.arange(matrix.nnz), partners)
    offsets = np.repeat(matrix.indptr[:-1], lengths) - (np.cumsum(partners) - partners)
    second = np.arange(first.size) + offsets[first]
    size = matrix.shape[0]
    return sp.csc_array(
        (
            matrix.data[first] * matrix.data[second],
            matrix.indices[first].astype(np.intp) * size + matrix.indices[second],
            np.append(0, np.cumsum(lengths**2)),
        ),
        shape=(size * size, matrix.shape[1]),
    )
