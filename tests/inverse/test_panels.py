"""Large dense matrices are worked on in bands, with the answers of numpy's whole calls."""

import numpy as np
import pytest
import scipy.sparse as sp
from pytest import approx

import netrecover as nr
from netrecover.inverse.linalg import positive_definite
from netrecover.inverse.linalg.gram import times_sparse
from netrecover.inverse.linalg.positive_definite import Cholesky


@pytest.fixture(autouse=True)
def narrow_panels(monkeypatch):
    monkeypatch.setattr(positive_definite, "_PANEL_WORK", 1)


@pytest.mark.parametrize("size", [1, 64, 65, 200])
def test_the_factor_solves_and_inverts(size):
    rng = np.random.default_rng(size)
    root = rng.normal(size=(size, size + 5)) * rng.lognormal(0, 2, (size, 1))
    matrix, rhs = root @ root.T, rng.normal(size=size)
    factor = Cholesky(matrix.copy())
    assert factor(rhs) == approx(np.linalg.solve(matrix, rhs), rel=1e-6)
    assert factor.inverse(overwrite=True) == approx(np.linalg.inv(matrix), rel=1e-5)


def test_a_failure_in_a_late_panel_is_retried_on_the_same_matrix():
    root = np.random.default_rng(0).normal(size=(200, 150))
    matrix = root @ root.T - 1e-5 * np.eye(200)
    factor = Cholesky(matrix.copy())
    lower = np.tril(factor.factor) / factor.scale[:, None]
    assert 1e-8 < factor.ridge < 1e-4
    assert lower @ lower.T == approx(matrix + factor.ridge * np.diag(matrix.diagonal()), abs=1e-9)


def test_each_panel_reports(monkeypatch):
    monkeypatch.setattr("netrecover.progress._SECONDS_APART", 0)
    heard = []
    with nr.reporting(lambda doing, share: heard.append(share)):
        Cholesky(np.eye(256)).inverse()
    assert heard == [0, 0.25, 0.5, 0.75] * 2


def test_a_large_dense_matrix_times_a_sparse_one():
    values = np.random.default_rng(0).random((1003, 1000), np.float32)
    matrix = sp.random_array((1000, 70), density=0.01, format="csr")
    product = times_sparse(values, matrix)
    assert product.dtype == np.float32
    np.testing.assert_allclose(product, values @ matrix.toarray(), rtol=1e-5)
