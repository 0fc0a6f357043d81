import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import netrecover as nr
from netrecover.divergence import as_divergence
from netrecover.inverse.linalg import batched as batch_linear
from netrecover.inverse.linalg.batched import BatchOperator
from netrecover.inverse.operators import as_operator
from netrecover.inverse.problem import Problem
from netrecover.inverse.solve import solve
from netrecover.inverse.solver import batch
from netrecover.inverse.solver.batch import member, solve_batch

DIVERGENCES = [-2, -1, -0.5, 0, 0.5, 1, 2, "mixture:0.4"]


def planted(divergence, members=40, rows=12, columns=50, density=0.3, seed=0, sharing=True):
    """A batch with a redundant row, and its optimum, made from chosen multipliers."""
    random = np.random.default_rng(seed)
    matrix = (random.random((rows, columns)) < density).astype(float)
    matrix[-1] = matrix[0] + matrix[1]
    prior = random.lognormal(0, 1, columns) * random.lognormal(0, 0.2, (members, columns))
    slopes = random.normal(size=(members, rows)) @ matrix
    divergence = as_divergence(divergence)
    x = prior * divergence.ratio(0.45 * slopes / abs(slopes).max())
    operator = BatchOperator(as_operator(sp.csr_array(matrix)), sharing)
    return Problem(operator, x @ matrix.T, prior, divergence), x


@pytest.fixture
def together(monkeypatch):
    """Fail if any member is solved alone."""
    monkeypatch.setattr(batch, "solve", lambda *_: pytest.fail("a member left the batch"))


@pytest.mark.parametrize("sharing", [True, False])
@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_planted_optima_are_found_together(divergence, sharing, together):
    problem, x = planted(divergence, sharing=sharing)
    np.testing.assert_allclose(solve_batch(problem)[0], x, rtol=1e-7)


@pytest.mark.parametrize("sharing", [True, False])
def test_a_large_sparse_matrix(sharing, together):
    problem, x = planted(0, members=8, rows=120, columns=3000, density=0.02, sharing=sharing)
    np.testing.assert_allclose(solve_batch(problem)[0], x, rtol=1e-7)


def test_members_of_a_matrix_too_large_to_list_are_solved_alone(monkeypatch):
    monkeypatch.setattr(batch_linear, "_MAX_ROWS", 5)
    problem, x = planted(-1, members=3)
    assert problem.operator.matrix is None
    np.testing.assert_allclose(solve_batch(problem)[0], x, rtol=1e-7)
    np.testing.assert_allclose(problem.operator.forward(x), problem.target)


def test_stragglers_are_finished_alone(monkeypatch):
    monkeypatch.setattr(batch, "_MAX_STEPS", 1)
    problem, x = planted(0, members=5)
    np.testing.assert_allclose(solve_batch(problem)[0], x, rtol=1e-7)


@given(st.integers(0, 10_000), st.sampled_from([-1, 0, 1]), st.sampled_from([1e-9, 1, 1e9]))
def test_awkward_members_agree_with_single_solves(seed, gamma, unit):
    problem, x = planted(gamma, members=6, seed=seed)
    random, operator = np.random.default_rng(seed), problem.operator
    prior = problem.prior * (random.random(x.shape) > 0.05)
    x = x * (prior > 0)
    x[0, operator.matrix[[2]].toarray()[0] > 0] = 0
    x[1] = 0
    target = np.where(random.random(problem.target.shape) < 0.2, np.nan, operator.forward(x))
    variance = np.where(random.random(target.shape) < 0.3, 0.5, 0.0)
    upper = np.full(target.shape, np.inf)
    upper[5, 3], target[5, 3] = 1.01 * operator.forward(x)[5, 3], np.nan
    problem = Problem(
        operator,
        unit * target,
        unit * prior,
        problem.divergence,
        unit * variance,
        None,
        unit * upper,
    )
    alone = [solve(member(problem, index)).x for index in range(6)]
    np.testing.assert_allclose(solve_batch(problem)[0], alone, rtol=1e-5, atol=1e-6 * unit)


def test_equal_readings_on_nested_rows_force_exact_zeros(together):
    operator = BatchOperator(as_operator(np.array([[1.0, 1, 1, 0], [1, 1, 0, 0], [0, 1, 0, 1]])))
    target = np.array([[2.0, 2, 2], [3, 2, 2]])
    x, _ = solve_batch(Problem(operator, target, np.ones((2, 4)), nr.CressieRead(-1)))
    assert x[0, 2] == 0
    np.testing.assert_allclose(x, [[1, 1, 0, 1], [1, 1, 1, 1]])


def test_a_conflict_names_its_member_and_rows():
    problem, _ = planted(0, members=4)
    problem.target[2, -1] *= 1.5
    labels, names = pd.Index(list("abcdefghijkl")), pd.Index([5, 6, 7, 8], name="time")
    with pytest.raises(nr.InfeasibleError, match=r"^At time 7: ") as caught:
        solve_batch(problem, labels=labels, names=names)
    assert "l" in caught.value.rows


def test_quadratic_forms_and_grams_match_dense_algebra():
    problem, x = planted(0, members=3)
    operator, matrix = problem.operator, problem.operator.matrix.toarray()
    grams = operator.gram(x)
    np.testing.assert_allclose(grams, np.einsum("ij,bj,kj->bik", matrix, x, matrix))
    forms = np.einsum("ij,bik,kj->bj", matrix, grams, matrix)
    np.testing.assert_allclose(operator.quadratic_forms(grams), forms)
