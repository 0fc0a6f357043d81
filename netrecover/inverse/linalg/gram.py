"""Compiled, threaded products of a sparse matrix: with itself, and with vectors."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from netrecover.arrays import Array
from netrecover.compiled import kernel
from netrecover.parallel import cores, in_threads

_BAND, _WORTH_BANDS = 16, 1_000_000


def sparse_gram(matrix: sp.csc_array, weights: Array, products: float) -> Array:
    """The weighted Gram matrix. `products` is the sum of the squared column lengths."""
    size = matrix.shape[0]
    # scipy multiplies some 100 times faster than the interpreter, so it serves small problems.
    if not kernel.worthwhile(products / 100):
        scaled = matrix.copy()
        scaled.data *= np.repeat(weights, np.diff(matrix.indptr))
        return (scaled @ matrix.T).toarray()

    # Each thread sums its own columns into its own copy, which pays while the copies are small.
    pieces = int(np.clip(products / (4 * size**2 + 2e5), 1, min(cores(), 4)))

    def add(job: tuple[tuple[int, int], Array]) -> None:
        span, gram = job
        _add_columns(*arrays(matrix), weights, *span, gram)

    spans = _spans(matrix, pieces * (1 + int(products / 3e8)))
    gram, *others = grams = [np.zeros((size, size)) for _ in range(pieces)]
    for done in range(0, len(spans), pieces):
        in_threads(add, zip(spans[done:], grams, strict=False))
    for other in others:
        gram += other
    mirror(gram)
    return gram


class LargeMatrix:
    """A sparse matrix's products with vectors, on every core.

    They wait on memory, so indices and entries are kept in the narrowest types that hold them.
    """

    def __init__(self, matrix: sp.csc_array) -> None:
        self.shape, self._spans = matrix.shape, _spans(matrix, cores())
        rows = matrix.indices.astype(np.uint16 if matrix.shape[0] <= 2**16 else np.uint32)
        with np.errstate(over="ignore"):
            single = matrix.data.astype(np.float32)
        data = single if np.array_equal(single, matrix.data) else matrix.data
        self.arrays = matrix.indptr.astype(np.uint64), rows, data

    def forward(self, x: Array) -> Array:
        """`matrix @ x`."""

        def part(span: tuple[int, int]) -> Array:
            image = np.zeros(self.shape[0])
            _forward(*self.arrays, x, *span, image)
            return image

        return np.sum(in_threads(part, self._spans), axis=0)

    def adjoint(self, vector: Array) -> Array:
        """`vector @ matrix`."""
        image = np.empty(self.shape[1])
        in_threads(lambda span: _adjoint(*self.arrays, vector, *span, image), self._spans)
        return image


def arrays(matrix: sp.csc_array | sp.csr_array) -> tuple[NDArray, NDArray, Array]:
    """A compressed matrix as kernels take it: starts, indices and entries."""
    return unsigned(matrix.indptr), unsigned(matrix.indices), matrix.data


def _spans(matrix: sp.csc_array | sp.csr_array, pieces: int) -> list[tuple[int, int]]:
    """Ranges of columns, or of rows if it is stored by those, with equal numbers of entries."""
    cuts = np.searchsorted(matrix.indptr, np.arange(pieces) * (matrix.nnz // pieces)).tolist()
    return list(zip(cuts, [*cuts[1:], matrix.indptr.size - 1], strict=True))


def unsigned(indices: NDArray[np.integer]) -> NDArray[np.unsignedinteger]:
    """A view of indices that spares compiled code the test for negative ones."""
    return indices.view(f"u{indices.itemsize}")


@kernel
def _add_columns(
    starts: NDArray, rows: NDArray, data: Array, weights: Array, first: int, last: int, gram: Array
) -> None:
    for column in range(first, last):
        if weights[column] == 0:
            continue
        touched = rows[starts[column] : starts[column + 1]]
        entries = data[starts[column] : starts[column + 1]]
        for a in range(touched.size):
            scaled, row = weights[column] * entries[a], gram[touched[a]]
            for b in range(a + 1):
                row[touched[b]] += scaled * entries[b]


@kernel
def mirror(gram: Array) -> None:
    """Copy the lower triangle onto the upper, in tiles that stay in cache."""
    size = gram.shape[0]
    for top in range(0, size, 32):
        for left in range(0, top + 1, 32):
            for row in range(top, min(top + 32, size)):
                for column in range(left, min(left + 32, row)):
                    gram[column, row] = gram[row, column]


def times_sparse(values: Array, matrix: sp.sparray) -> Array:
    """`values @ matrix` in the precision of `values`, by bands of rows that stay in the cache."""
    transposed = sp.csr_array(matrix.T, dtype=values.dtype)
    if values.size < _WORTH_BANDS:
        return (transposed @ values.T).T
    product = np.empty((len(values), matrix.shape[1]), values.dtype)

    def fill(top: int) -> None:
        product[top : top + _BAND] = (transposed @ values[top : top + _BAND].T).T

    in_threads(fill, range(0, len(values), _BAND))
    return product


def dense_product(left: sp.csr_array, right: sp.csr_array, weights: Array | None = None) -> Array:
    """`left diag(weights) right` as a dense array."""
    weights = np.ones(left.shape[1]) if weights is None else weights
    if not kernel.worthwhile(left.nnz * right.nnz / (100 * right.shape[0] + 1)):
        return (left @ sp.diags_array(weights) @ right).toarray()
    product = np.zeros((left.shape[0], right.shape[1]))
    operands = arrays(left), arrays(right), weights, product
    work = left.nnz * right.nnz / (right.shape[0] + 1)
    in_threads(lambda span: _add_products(*operands, *span), _spans(left, _pieces(work)))
    return product


@kernel
def _add_products(
    left: tuple, right: tuple, weights: Array, product: Array, first: int, last: int
) -> None:
    (left_starts, inner, left_data), (starts, columns, data) = left, right
    for row in range(first, last):
        for a in range(left_starts[row], left_starts[row + 1]):
            scaled = left_data[a] * weights[inner[a]]
            for b in range(starts[inner[a]], starts[inner[a] + 1]):
                product[row, columns[b]] += scaled * data[b]


def bilinear_forms(left: sp.csr_array, middle: Array, right: sp.csr_array) -> Array:
    """The diagonal of `left middle right'`."""
    count, work = left.shape[0], left.nnz * middle.shape[1]
    if right.nnz > 0.2 * count * middle.shape[1] or not kernel.worthwhile(work / 500):
        return (right * (left @ middle)).sum(axis=1)
    forms = np.zeros(count)
    operands = arrays(left), np.ascontiguousarray(middle), arrays(right), forms
    pieces = _pieces(left.nnz * right.nnz / count)
    in_threads(lambda span: _add_forms(*operands, *span), _spans(left, pieces))
    return forms


@kernel
def _add_forms(
    left: tuple, middle: Array, right: tuple, forms: Array, first: int, last: int
) -> None:
    (left_starts, rows, left_data), (starts, columns, data) = left, right
    for form in range(first, last):
        for a in range(left_starts[form], left_starts[form + 1]):
            row, total = middle[rows[a]], 0.0
            for b in range(starts[form], starts[form + 1]):
                total += row[columns[b]] * data[b]
            forms[form] += left_data[a] * total


def _pieces(work: float) -> int:
    """How many pieces keep the cores busy, and take well under a second each."""
    return 1 if work < 1e6 else max(2 * cores(), int(work / 1e8))


@kernel
def _forward(
    starts: NDArray, rows: NDArray, data: Array, x: Array, first: int, last: int, image: Array
) -> None:
    for column in range(first, last):
        value = x[column]
        for a in range(starts[column], starts[column + 1]):
            image[rows[a]] += data[a] * value


@kernel
def _adjoint(
    starts: NDArray, rows: NDArray, data: Array, vector: Array, first: int, last: int, image: Array
) -> None:
    for column in range(first, last):
        total = 0.0
        for a in range(starts[column], starts[column + 1]):
            total += data[a] * vector[rows[a]]
        image[column] = total
