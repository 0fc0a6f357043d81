"""The linear system of a Newton step, `A diag(weights) A' + diag(variance)`, solved cheaply."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from netrecover.arrays import Array
from netrecover.inverse.linalg.approximate_inverse import SparseGram, regression_preconditioner
from netrecover.inverse.linalg.positive_definite import (
    MAX_DENSE_ROWS,
    Cholesky,
    Solver,
    conjugate_gradients,
)
from netrecover.inverse.operators import Operator, SparseOperator

LinearSolver = Callable[[Array, Array | None, Array, Any], Array]
"""From the weights, the variances, a right-hand side and the point's error, to a Newton step."""

_MAX_SPARSE_ENTRIES = 80_000_000
_MAX_ITERATIONS = 3000


@dataclass(frozen=True)
class _System:
    operator: Operator
    weights: Array
    variance: Array | None
    rhs: Array
    accuracy: float

    def factor(self, gram: Array, ridge: float = 0.0) -> Cholesky:
        """The factor of a dense Gram matrix plus the variances."""
        if self.variance is not None:
            np.fill_diagonal(gram, gram.diagonal() + self.variance)
        return Cholesky(gram, ridge)

    def iterate(
        self, max_iter: int, precondition: Solver | None = None, product: Solver | None = None
    ) -> tuple[Array, bool]:
        """The step by conjugate gradients (by default with the diagonal), and if it sufficed."""
        operator, extra = self.operator, 0.0 if self.variance is None else self.variance
        if precondition is None:
            diagonal = operator.gram_diagonal(self.weights) + extra
            precondition = partial(np.multiply, 1 / np.where(diagonal > 0, diagonal, 1.0))

        def multiply(vector: Array) -> Array:
            if product is not None:
                return product(vector) + extra * vector
            return operator.forward(self.weights * operator.adjoint(vector)) + extra * vector

        return conjugate_gradients(multiply, self.rhs, precondition, self.accuracy, max_iter)[::2]


class NewtonSolver:
    """Solves one problem's Newton systems, by the route that the operator's costs favour.

    Where forming and factoring the Hessian costs only a few products, every step does so. Where
    it costs more, a factor serves several steps as the preconditioner of conjugate gradients.
    Where it costs hundreds, the diagonal is tried, and then a sparse approximate inverse.
    """

    def __init__(self, operator: Operator) -> None:
        self.operator, rows = operator, operator.shape[0]
        products, gram = operator.costs()
        dense = gram + rows**3 / 200 + 4 * rows**2
        # What a dense step and a sparse Hessian cost, in steps of conjugate gradients.
        self._dense_cost = int(dense / (products + 0.25 * min(rows, 3000) ** 2 + 2e4))
        self._sparse_cost = int(max(25, gram / (products + 1)))
        self._may_factor = rows <= MAX_DENSE_ROWS
        if self._may_factor:
            self._may_be_sparse = self._dense_cost > 300 and dense > 20 * gram
        else:
            self._may_be_sparse = self._sparse_cost < 1000
        self._sparse_gram: SparseGram | None = None
        self._hessian: Any = None  # the sparse one, at the weights of `_built_for`
        self._precondition: Solver | None = None
        self._built_for: Array | None = None  # the weights, if that is an approximation

    def __call__(self, weights: Array, variance: Array | None, rhs: Array, error: float) -> Array:
        """The step for `rhs`, as accurate as a point with this `error` deserves."""
        # Inexact Newton: early steps need little accuracy, and the last only enough to finish.
        accuracy = min(max(error, 1e-4, 3e-12 / error), 0.03) if error else 1e-5
        system = _System(self.operator, weights, variance, rhs, accuracy)
        if self._may_factor and self._dense_cost < 12:
            return system.factor(self.operator.gram(weights))(rhs)
        if self._may_be_sparse:
            step, reached = self._by_approximate_inverse(system)
            if reached:
                return step
            self._may_be_sparse = False
            self._sparse_gram = self._hessian = self._precondition = self._built_for = None
        return self._by_factor(system) if self._may_factor else system.iterate(_MAX_ITERATIONS)[0]

    def repeated(self, weights: Array) -> Solver:
        """A solver for a few right-hand sides with one Hessian."""
        if self._dense_cost < 1000 and self._may_factor:
            return Cholesky(self.operator.gram(weights))
        return lambda rhs: self(weights, None, rhs, 0.0)

    def _by_factor(self, system: _System) -> Array:
        wanted = self._precondition is None or self._is_stale(system.weights)
        if wanted and (estimate := self.operator.gram_estimate(system.weights)) is not None:
            self._precondition, self._built_for = system.factor(estimate, 1e-11), system.weights
        if self._precondition is not None or self._dense_cost > 80:
            step, reached = system.iterate(self._dense_cost // 2, self._precondition)
            if reached:
                return step
        self._precondition = self._built_for = None  # frees the old factor first
        self._precondition = system.factor(self.operator.gram(system.weights), 1e-11)
        return self._precondition(system.rhs)

    def _by_approximate_inverse(self, system: _System) -> tuple[Array, bool]:
        if self._sparse_gram is None:
            step, reached = system.iterate(self._sparse_cost)
            if reached:
                return step, True
            self._sparse_gram = SparseGram(self.operator)
            if self._sparse_gram.entries > _MAX_SPARSE_ENTRIES:
                return step, False
        # The last, accurate steps take the most products, and one sparse Hessian serves them all.
        weights, old = system.weights, self._built_for
        explicit = (
            system.accuracy < 0.002 and self._sparse_gram.entries < self.operator.costs()[0] / 3
        )
        outdated = explicit and (old is None or (abs(weights - old) > 0.01 * weights).any())
        if old is None or outdated or self._is_stale(weights):
            self._hessian, self._built_for = self._sparse_gram(weights), weights
            extra = np.zeros(len(system.rhs)) if system.variance is None else system.variance
            self._precondition = regression_preconditioner(self._hessian + sp.diags_array(extra))
        most = self._dense_cost if self._may_factor else _MAX_ITERATIONS
        product = SparseOperator(self._hessian.T).adjoint if explicit else None
        step, reached = system.iterate(most, self._precondition, product)
        return step, reached or not self._may_factor

    def _is_stale(self, weights: Array) -> bool:
        """Whether the weights, apart from their level, have left an approximation behind."""
        old = self._built_for
        return old is not None and abs(weights / weights.sum() - old / old.sum()).sum() > 0.3
