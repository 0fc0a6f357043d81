import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import netrecover as nr

DIVERGENCES = [-2, -1, -0.5, 0, 0.5, 1, 2, nr.Mixture(0.4)]
every_divergence = pytest.mark.parametrize("divergence", DIVERGENCES, ids=str)


def margins_matrix(rows, columns):
    return np.vstack([np.kron(np.eye(rows), np.ones(columns)), np.tile(np.eye(columns), rows)])


def test_unequal_sums_are_refused():
    with pytest.raises(nr.InfeasibleError, match=r"sum to 10, .* to 11"):
        nr.balance(np.ones((2, 2)), [4, 6], [5, 6])


@every_divergence
def test_totals_that_the_zeros_do_not_allow_are_refused_by_name(divergence):
    prior = pd.DataFrame(np.eye(2), ["a", "b"], ["x", "y"])
    with pytest.raises(nr.InfeasibleError, match=r"2 is to go in row b, .* column y") as refusal:
        nr.balance(prior, [1, 2], [2, 1], divergence)
    assert refusal.value.rows == ["b", "y"]


@every_divergence
def test_long_table_with_a_cell_left_out(divergence):
    prior = pd.DataFrame({"origin": list("aab"), "destination": list("xyx"), "flow": [1, 5, 2]})
    result = nr.balance(prior, {"b": 2, "a": 3}, {"x": 4, "y": 1}, divergence)
    assert result.x.to_dict() == pytest.approx({("a", "x"): 2, ("a", "y"): 1, ("b", "x"): 2})
    assert result.matrix.loc["b", "y"] == 0
    assert list(result.table) == ["origin", "destination", "flow"]


@every_divergence
def test_zero_total_gives_a_row_of_zeros(divergence):
    result = nr.balance(np.ones((3, 2)), [0.5, 0, 0.5], [0.5, 0.5], divergence)
    assert result.matrix.to_numpy() == pytest.approx(np.outer([0.25, 0, 0.25], [1, 1]))
    assert "1->0" in result.summary()


@every_divergence
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_cells_that_the_totals_force_to_zero_are_exactly_zero(divergence, form):
    result = nr.balance(form(np.triu(np.ones((12, 12)))), np.ones(12), np.ones(12), divergence)
    assert result.matrix.to_numpy() == pytest.approx(np.eye(12), abs=0, rel=1e-9)


@pytest.mark.parametrize("gamma", [-2, -1, -0.5, 0, 0.5, 1, 2])
@pytest.mark.parametrize("shape", [(7, 4), (4, 7)])
def test_planted_optimum_is_found(gamma, shape):
    random = np.random.default_rng(0)
    prior = random.lognormal(size=shape) * (random.random(shape) < 0.8)
    slopes = random.uniform(-0.2, 0.2, (shape[0], 1)) + random.uniform(-0.2, 0.2, shape[1])
    truth = prior * ((1 + gamma * slopes) ** (1 / gamma) if gamma else np.exp(slopes))
    for unit in (1, 1e-9, 1e9):
        result = nr.balance(prior, unit * truth.sum(axis=1), unit * truth.sum(axis=0), gamma)
        assert result.matrix.to_numpy() / unit == pytest.approx(truth, rel=1e-7)
    scaled = prior * truth.sum() / prior.sum()
    assert result.distance / unit == pytest.approx(nr.CressieRead(gamma)(truth, scaled), rel=1e-6)


def test_uniform_prior_gives_the_product_of_the_totals():
    result = nr.balance(None, {"a": 1, "b": 3}, {"x": 2, "y": 1, "z": 1})
    assert result.matrix.to_numpy() == pytest.approx(np.outer([1, 3], [2, 1, 1]) / 4)
    assert list(result.matrix.columns) == ["x", "y", "z"]


def test_empty_diagonal_goes_by_label():
    result = nr.balance(None, {"a": 2, "b": 2, "c": 2}, {"c": 2, "a": 2, "b": 2}, diagonal=False)
    assert result.matrix.loc[list("abc"), list("abc")].to_numpy() == pytest.approx(1 - np.eye(3))
    totals = {"a": 5, "b": 2, "c": 2}
    with pytest.raises(nr.InfeasibleError, match=r"5 is to go in (row|column) a"):
        nr.balance(None, totals, totals, diagonal=False)


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize("decay", [30, 600])
def test_steep_decay_keeps_the_priors_cross_ratios(decay, form):
    random = np.random.default_rng(1)
    places = np.sort(random.random(150))
    prior = np.exp(-decay * abs(places[:, None] - places))
    if form is sp.csr_array:
        prior = np.triu(np.tril(prior, 12), -12)
    truth = np.triu(np.tril(random.lognormal(0, 2, prior.shape), 12), -12)
    x = nr.balance(form(prior), truth.sum(axis=1), truth.sum(axis=0)).matrix.to_numpy()
    assert x.sum(axis=0) == pytest.approx(truth.sum(axis=0), rel=1e-9)
    assert x.sum(axis=1) == pytest.approx(truth.sum(axis=1), rel=1e-9)

    def cross_ratios(m):
        return np.log(m.diagonal()[1:] * m.diagonal()[:-1] / m.diagonal(1) / m.diagonal(-1))

    assert cross_ratios(x) == pytest.approx(cross_ratios(prior), abs=1e-8)


@pytest.mark.parametrize("unit", [1e-300, 1e300])
@pytest.mark.parametrize("gamma", [0, -1])
def test_the_priors_units_do_not_matter(unit, gamma):
    prior, totals = np.array([[1.0, 2], [3, 4]]), np.array([3e12, 7e12])
    result = nr.balance(unit * prior, totals, [4e12, 6e12], gamma)
    assert result.matrix.to_numpy() == pytest.approx(1e12 * prior)


@given(st.integers(0, 10**6), st.sampled_from([0, -1, 1]))
def test_a_table_is_found_exactly_when_a_linear_program_finds_one(seed, gamma):
    random = np.random.default_rng(seed)
    prior = random.lognormal(size=(4, 5)) * (random.random((4, 5)) < 0.6)
    other = random.integers(0, 3, (4, 5)) * ((prior > 0) | (random.random((4, 5)) < 0.3))
    totals = np.append(other.sum(axis=1), other.sum(axis=0))
    bounds = [(0, None if cell else 0) for cell in prior.ravel()]
    if not linprog(np.zeros(20), A_eq=margins_matrix(4, 5), b_eq=totals, bounds=bounds).success:
        with pytest.raises(nr.InfeasibleError):
            nr.balance(prior, totals[:4], totals[4:], gamma)
        return
    x = nr.balance(prior, totals[:4], totals[4:], gamma).matrix.to_numpy()
    assert margins_matrix(4, 5) @ x.ravel() == pytest.approx(totals, abs=1e-8)
    assert not x[prior == 0].any()


def test_a_small_block_is_held_to_its_own_totals():
    with pytest.raises(nr.InfeasibleError, match="2e-06"):
        nr.balance(np.eye(2), [1e9, 2e-6], [1e9, 1e-6])


def test_totals_that_differ_by_rounding_are_met():
    result = nr.balance(np.kron(np.eye(2), np.ones((2, 2))), [1, 1, 1, 1], [1, 1 + 5e-10, 1, 1])
    assert result.residuals.abs().max() < 1e-9


@pytest.mark.parametrize(
    "prior",
    [
        {("a", "x"): 1, ("a", "y"): 1, ("b", "x"): 1},
        {"a": {"x": 1, "y": 1}, "b": {"x": 1}},
        pd.Series(1.0, pd.MultiIndex.from_tuples([("a", "x"), ("a", "y"), ("b", "x")])),
        pd.DataFrame({"column": list("xyx"), "row": list("aab"), "value": 1}),
        pd.DataFrame({"lender": list("aab"), "borrower": list("xyx"), "loan": 1}),
        pd.DataFrame([[0, 1], [1, 1]], ["b", "a"], ["y", "x"]),
        sp.coo_matrix([[1, 1], [1, 0]]),
        [[1, 1], [1, 0]],
    ],
)
def test_forms_of_the_prior(prior):
    result = nr.balance(prior, pd.Series({"a": 3, "b": 2}), {"x": 4, "y": 1})
    assert result.matrix.loc[["a", "b"], ["x", "y"]].to_numpy().ravel() == pytest.approx(
        [2, 1, 2, 0]
    )


@pytest.mark.parametrize(
    ("prior", "rows", "message"),
    [
        ([[1, -np.inf], [1, 1]], [1, 1], "at 0->1 is -inf"),
        ([[1, np.nan], [1, 1]], [1, 1], "at 0->1 is nan"),
        (sp.csr_array([[1, 1], [np.inf, 1]]), [1, 1], "at 1->0 is inf"),
        (np.ones((2, 2)), [3, -1], "row_totals must be finite"),
        (np.ones((2, 2)), [1, 1, 0], "needs 2 values"),
        (np.ones(4), [1, 1], "must be a matrix"),
        (np.ones((0, 2)), [], "empty"),
        (pd.DataFrame(np.ones((2, 2)), ["a", "a"]), [1, 1], "a twice"),
        (pd.DataFrame(np.ones((2, 2)), ["a", "b"]), {"a": 1, "c": 1}, "unknown labels: c"),
        ({("a", 0): 1, ("b", 1): 1}, {"a": 2}, "no total: b"),
        ({("b", 0): 1, ("a", 1): 1}, [1, 1], "needs labels"),
    ],
)
def test_bad_input_is_named(prior, rows, message):
    with pytest.raises(nr.InputError, match=message):
        nr.balance(prior, rows, [1, 1])


def test_result_is_independent_of_its_inputs():
    prior = np.array([[1.0, 2], [3, 4]])
    result = nr.balance(prior, [5, 5], [5, 5])
    assert prior.tolist() == [[1, 2], [3, 4]]
    fresh = nr.balance(prior, [5, 5], [5, 5], -1).matrix
    prior[0, 0] = 99
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).refit(-1).matrix, fresh)


def test_known_cells_are_kept():
    result = nr.balance(np.ones((2, 3)), [6, 6], [4, 4, 4], known={(0, 0): 4})
    assert result.matrix.to_numpy() == pytest.approx(np.array([[4, 1, 1], [0, 3, 3]]))
    with pytest.raises(nr.InfeasibleError, match="column total of 0"):
        nr.balance(np.ones((2, 3)), [6, 6], [4, 4, 4], known={(0, 0): 5})


def test_totals_alone_cannot_choose_a_divergence():
    result = nr.balance([[1, 2], [3, 4]], [5, 5], [5, 5], "auto")
    assert np.isnan(result.score())
    assert result.divergence == nr.CressieRead(0)


@pytest.mark.parametrize("gamma", [-1, 1])
def test_known_cells_choose_the_divergence_that_made_them(gamma):
    random = np.random.default_rng(3)
    prior = random.lognormal(size=(8, 8))
    slopes = random.uniform(-0.4, 0.4, (8, 1)) + random.uniform(-0.4, 0.4, 8)
    truth = prior * (1 + gamma * slopes) ** (1 / gamma)
    known = {(i, (3 * i) % 8): truth[i, (3 * i) % 8] for i in range(8)}
    result = nr.balance(prior, truth.sum(axis=1), truth.sum(axis=0), "auto", known=known)
    assert result.divergence == nr.CressieRead(gamma)
    assert result.score() < 1e-6 < result.refit(0).score()


def test_known_cells_that_the_totals_imply_cannot_choose():
    result = nr.balance([[1, 1], [1, 0]], [3, 2], [4, 1], known={(0, 0): 2, (0, 1): 1})
    assert "follow from the totals" in result.score().basis


@every_divergence
def test_a_total_with_no_cell_is_refused(divergence):
    with pytest.raises(nr.InfeasibleError, match="column 1, but no cell is open"):
        nr.balance([[1, 0], [1, 0], [1, 0]], [1, 1, 1], [2, 1], divergence)


@pytest.mark.parametrize("form", [np.array, pd.DataFrame])
def test_known_cells_may_be_a_matrix_with_gaps(form):
    known = form([[0.2, np.nan, np.nan], [np.nan] * 3])
    result = nr.balance(np.ones((2, 3)), [1, 2], [1, 1, 1], known=known)
    assert result.matrix.to_numpy() == pytest.approx(np.array([[1, 2, 2], [4, 3, 3]]) / 5)


def test_a_bare_square_prior_has_its_zones_in_one_order():
    result = nr.balance([[0, 1], [1, 0]], {"a": 1, "b": 2}, {"b": 1, "a": 2})
    assert result.x.to_dict() == pytest.approx({("a", "b"): 1, ("b", "a"): 2})
