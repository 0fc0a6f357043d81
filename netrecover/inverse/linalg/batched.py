"""The linear algebra of many problems that share one matrix. Members lie along the first axis."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from netrecover.arrays import Array, Mask, Positions
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.inverse.operators import Operator, outer_products

_MAX_ROWS = 4_000
_MAX_CELLS = 1e9
_MAX_PRODUCTS = 3e7
_HESSIAN_CELLS = 2**19
_LOOPED_ROWS = 100  # from here on, Cholesky saves more than a loop in Python costs
_RIDGE = 1e-13


class BatchOperator(Operator):
    """An operator whose products take a row per member.

    Attributes
    ----------
    single
        The operator of one member.
    matrix
        Its entries, or None if they are too many for members to gain from being solved together.
    sharing
        Whether members may share a preconditioner. That is quicker, but
        each answer then depends on the other members, within the tolerance.
    """

    def __init__(self, single: Operator, sharing: bool = True) -> None:
        self.sharing = sharing
        self.single, self.shape, self.nonnegative = single, single.shape, single.nonnegative
        self.matrix: sp.csc_array | None = None
        self._dense: Array | None = None
        rows, columns = self.shape
        if rows <= _MAX_ROWS and rows * columns <= _MAX_CELLS:
            matrix = sp.csc_array(single.tosparse())
            if np.square(np.diff(matrix.indptr), dtype=float).sum() <= _MAX_PRODUCTS:
                self.matrix = matrix
                self._dense = matrix.toarray() if 30 * matrix.nnz > rows * columns else None

    def forward(self, x: Array) -> Array:
        if self.matrix is None:
            return np.apply_along_axis(self.single.forward, -1, x)
        if self._dense is not None:
            return x @ self._dense.T
        return np.ascontiguousarray((self.matrix @ x.T).T)

    def adjoint(self, multipliers: Array) -> Array:
        if self.matrix is None:
            return np.apply_along_axis(self.single.adjoint, -1, multipliers)
        if self._dense is not None:
            return multipliers @ self._dense
        return np.ascontiguousarray((self.matrix.T @ multipliers.T).T)

    def tosparse(self) -> sp.csr_array:
        return self.single.tosparse()

    def gram(self, weights: Array) -> Array:
        """`A diag(weights) A'` per member. The weights may have either sign."""
        rows = self.shape[0]
        return (self._outer @ weights.T).T.reshape(*weights.shape[:-1], rows, rows)

    def quadratic_forms(self, matrices: Array) -> Array:
        """`a' M a` for each column `a`, per member's matrix `M`: the adjoint of `gram`."""
        return (self._outer.T @ matrices.reshape(*matrices.shape[:-2], -1).T).T

    def times_gram(self, weights: Array) -> Callable[[Array], Array]:
        """A function that multiplies each member's vector by its `gram`, without forming that."""
        if self._dense is not None:
            return lambda vectors: self.forward(self.adjoint(vectors) * weights)
        # Sparse products want the members side by side.
        matrix: Any = self.matrix
        transposed, side_by_side = matrix.T, np.ascontiguousarray(weights.T)
        return lambda vectors: (matrix @ (transposed @ vectors.T * side_by_side)).T

    def forced_zeros(self, target: Array) -> Mask:
        """The unknowns that must be zero for each member's target to be met, as far as is plain.

        They are those on a row that reads zero, and those by which a row exceeds another that
        reads the same. Left to Newton, they would creep towards zero for dozens of steps.
        """
        forced = np.zeros((len(target), self.shape[1]), dtype=bool)
        if (zero := target == 0).any():
            forced |= self.adjoint(zero.astype(float)) > 0
        if self.matrix is not None:
            larger, smaller, excess = self._nested_rows
            if (same := target[:, larger] == target[:, smaller]).any():
                forced |= same.astype(float) @ excess > 0
        return forced

    def iterations_per_factor(self) -> float:
        """How many steps of conjugate gradients cost as much as a member's direct solve."""
        assert self.matrix is not None
        rows, columns = self.shape
        products = 1.5 * self.matrix.nnz if self._dense is None else 0.06 * rows * columns
        direct = 700 + self._outer.nnz + 6 * rows**2 + rows**3 / 150
        return direct / (products + 2 * columns + 5 * rows + 0.03 * rows**2)

    @cached_property
    def _outer(self) -> sp.csc_array:
        assert self.matrix is not None
        return outer_products(self.matrix)

    @cached_property
    def _nested_rows(self) -> tuple[Positions, Positions, sp.csr_array]:
        """Pairs of rows of which the first is nowhere below the second, and their differences."""
        rows = sp.csr_array(self.matrix)
        pattern = rows.sign()
        overlap = sp.coo_array(pattern @ pattern.T)
        larger, smaller = overlap.coords
        covers = (overlap.data == pattern.sum(axis=1)[smaller]) & (larger != smaller)
        larger, smaller = larger[covers], smaller[covers]
        excess = rows[larger] - rows[smaller]
        nested = (excess < 0).sum(axis=1) == 0
        return larger[nested], smaller[nested], excess[nested]


class MaskedOperator(Operator):
    """A batch operator of which each member uses only some rows and columns (None: all)."""

    def __init__(self, whole: BatchOperator, rows: Mask | None, columns: Mask | None) -> None:
        self.whole, self.rows, self.columns = whole, rows, columns
        self.shape, self.nonnegative = whole.shape, whole.nonnegative

    def forward(self, x: Array) -> Array:
        return _masked(self.whole.forward(_masked(x, self.columns)), self.rows)

    def adjoint(self, multipliers: Array) -> Array:
        return _masked(self.whole.adjoint(_masked(multipliers, self.rows)), self.columns)

    def tosparse(self) -> sp.csr_array:
        raise NotImplementedError("Each member has its own matrix.")

    def gram(self, weights: Array) -> Array:
        gram = self.whole.gram(_masked(weights, self.columns))
        return gram if self.rows is None else gram * (self.rows[:, None] & self.rows[..., None])

    def members(self, chosen: Positions) -> MaskedOperator:
        """The operator of some of the members."""
        masks = (None if mask is None else mask[chosen] for mask in (self.rows, self.columns))
        return MaskedOperator(self.whole, *masks)


class BatchStepper:
    """Solves every member's Newton system.

    Members that resemble one another share a preconditioner, so conjugate gradients need only
    products of large matrices. A member for which that is slow has its own Hessian factored.
    """

    def __init__(self, operator: MaskedOperator, tolerance: float) -> None:
        self.operator, self.tolerance = operator, tolerance
        self._inverse: Array | None = None
        self._max_steps = int(operator.whole.iterations_per_factor() * 0.8)

    def __call__(self, weights: Array, variance: Array | None, rhs: Array, error: Array) -> Array:
        variance = np.zeros_like(rhs) if variance is None else variance
        step, left = np.zeros_like(rhs), np.arange(len(rhs))
        if self.operator.whole.sharing and self._max_steps >= 8 and len(rhs) >= 4:
            accuracy = np.maximum(np.clip(error, 0.01, 0.05), 0.1 * self.tolerance / error)
            step, reached = self._iterate(weights, variance, rhs, accuracy)
            left = left[~reached]
            if 3 * left.size > len(rhs):
                self._max_steps = 0
        size = max(1, _HESSIAN_CELLS // rhs.shape[1] ** 2)
        for start in range(0, left.size, size):
            part = left[start : start + size]
            hessians = self.operator.members(part).gram(weights[part])
            add_to_diagonal(hessians, variance[part])
            step[part] = _solve_each(hessians, rhs[part])
        return step

    def _iterate(
        self, weights: Array, variance: Array, rhs: Array, accuracy: Array
    ) -> tuple[Array, Mask]:
        """Conjugate gradients for all members in step, and which of them reached `accuracy`."""
        rows, weights = self.operator.rows, _masked(weights, self.operator.columns)
        multiply = self.operator.whole.times_gram(weights)
        inverse = (
            self._shared_inverse(weights, variance) if self._inverse is None else self._inverse
        )
        solution, residual = np.zeros_like(rhs), rhs.copy()
        search = _masked(residual @ inverse, rows)
        size = np.vecdot(residual, search)
        goal = accuracy**2 * size
        for done in range(self._max_steps):
            moving = size > goal
            # The last few members are cheaper to factor than to keep the others waiting for.
            if np.count_nonzero(moving) * self._max_steps <= (done > 0) * 1.5 * len(rhs):
                break
            image = _masked(multiply(search), rows) + variance * search
            length = np.where(moving, size / np.vecdot(search, image), 0.0)[:, None]
            solution += length * search
            residual -= length * image
            smoothed = _masked(residual @ inverse, rows)
            size, previous = np.vecdot(residual, smoothed), size
            search = smoothed + np.where(moving, size / previous, 0.0)[:, None] * search
        # The preconditioner is kept while a new one would cost more than the steps that it saves.
        self._inverse = inverse if (done - 3) * len(rhs) < 2 * self._max_steps else None
        return solution, size <= goal

    def _shared_inverse(self, weights: Array, variance: Array) -> Array:
        share = 1 / (weights.sum(axis=1) + 1e-200)
        hessian = self.operator.whole.gram(share @ weights)
        add_to_diagonal(hessian, share @ variance)
        return Cholesky(hessian, 1e-6).inverse()


def _solve_each(hessians: Array, rhs: Array) -> Array:
    if rhs.shape[1] < _LOOPED_ROWS:
        return np.linalg.solve(hessians, rhs[..., None])[..., 0].astype(float, copy=False)
    return np.array(
        [Cholesky(np.ascontiguousarray(h))(r) for h, r in zip(hessians, rhs, strict=True)]
    )


def add_to_diagonal(matrices: Array, extra: Array | float) -> None:
    """Add to each matrix's diagonal in place, with a ridge that lets redundant rows through."""
    diagonal = np.einsum("...ii->...i", matrices)
    total = diagonal * (1 + _RIDGE) + extra
    diagonal[...] = np.where(total > 0, total, 1.0)


def _masked(values: Array, mask: Mask | None) -> Array:
    return values if mask is None else values * mask
