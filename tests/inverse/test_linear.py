import numpy as np
import pytest
import scipy.sparse as sp

import netrecover as nr
from netrecover.inverse.linalg import positive_definite as linear
from netrecover.inverse.linalg.approximate_inverse import SparseGram, regression_preconditioner
from netrecover.inverse.operators import (
    DenseOperator,
    PartOfOperator,
    SparseOperator,
    StackedOperator,
)
from netrecover.inverse.solver import newton_system as stepping


def corridor(links=400, trips=6000, seed=0):
    """Trips along one road, so that neighbouring counts are nearly the same."""
    rng = np.random.default_rng(seed)
    start = rng.integers(-30, links, trips)
    position = np.arange(links)[:, None]
    A = sp.csc_array(1.0 * ((position >= start) & (position <= start + rng.integers(0, 40, trips))))
    return A, rng.lognormal(0, 1, trips), rng


def operators():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(6, 11)) * (rng.random((6, 11)) < 0.5)
    rows, columns = np.arange(6) != 2, np.arange(11) % 3 > 0
    threaded = SparseOperator(matrix)
    threaded._threaded = True
    return [
        (DenseOperator(matrix), matrix),
        (SparseOperator(matrix), matrix),
        (threaded, matrix),
        (StackedOperator(SparseOperator(matrix[:4]), matrix[4:]), matrix),
        (PartOfOperator(SparseOperator(matrix), rows, columns), matrix[rows][:, columns]),
    ]


@pytest.mark.parametrize(("operator", "matrix"), operators())
def test_an_operator_is_its_matrix(operator, matrix):
    x, y = np.linspace(1, 2, matrix.shape[1]), np.linspace(-1, 2, matrix.shape[0])
    assert operator.forward(x) == pytest.approx(matrix @ x)
    assert operator.adjoint(y) == pytest.approx(y @ matrix)
    assert operator.gram(x) == pytest.approx(matrix * x @ matrix.T)
    assert operator.gram_diagonal(x) == pytest.approx(matrix**2 @ x)
    assert operator.magnitude().forward(x) == pytest.approx(abs(matrix) @ x)
    assert operator.tosparse().toarray() == pytest.approx(matrix)


def test_neighbours_shorten_conjugate_gradients():
    A, weights, rng = corridor()
    operator, rhs = SparseOperator(A), A @ (weights * rng.normal(size=weights.size))
    gram, sparse = operator.gram(weights), SparseGram(operator)(weights)
    assert np.allclose(sparse.toarray(), gram)
    steps = [
        linear.conjugate_gradients(gram.dot, rhs, precondition, 1e-8, 5000)[1]
        for precondition in (
            lambda r: r / gram.diagonal(),
            regression_preconditioner(sparse),
        )
    ]
    assert steps[1] < steps[0] / 3


@pytest.mark.parametrize("gamma", [-1, 0, 1])
@pytest.mark.parametrize("forced_zeros", [False, True])
def test_many_rows_need_no_dense_hessian(gamma, forced_zeros, monkeypatch):
    A, prior, rng = corridor()
    truth = prior * rng.lognormal(0, 0.5, prior.size)
    if forced_zeros:  # a further count that adds only empty cells to the first
        A = sp.vstack([A, sp.csr_array(A[[0]].toarray() + (np.arange(prior.size) < 20))])
        truth[:20] = 0
    dense = nr.recover(A, A @ truth, prior, gamma, total=None)
    monkeypatch.setattr(stepping, "MAX_DENSE_ROWS", 10)
    monkeypatch.delattr(stepping, "Cholesky")
    free = nr.recover(A, A @ truth, prior, gamma, total=None)
    assert free.x.to_numpy() == pytest.approx(dense.x, rel=1e-6, abs=1e-7)


def test_a_conflict_among_many_rows_is_narrowed_down():
    A, prior, _ = corridor()
    A = sp.vstack([A, A[[7]] + A[[300]]])
    y = A @ prior
    y[-1] *= 1.01
    with pytest.raises(nr.InfeasibleError) as caught:
        nr.recover(A, y, total=None)
    assert caught.value.rows == [7, 300, 400]
