import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import netrecover as nr

KINDS, SEEN = [1, 2, 3], [11, 2, 7]
FLAT = nr.Dirichlet([1, 1, 1])
BOTH = [0.29423843, 0.11152314, 0.59423843]


@pytest.fixture(scope="module")
def post():
    return FLAT.update(counts=SEEN, f=KINDS, mean=2.3)


def on_triangle(a, tilt):
    """Points and weights of a Gauss rule for the unnormalised density on three outcomes."""
    nodes, weights = np.polynomial.legendre.leggauss(120)
    u, v = (grid.ravel() for grid in np.meshgrid((nodes + 1) / 2, (nodes + 1) / 2))
    theta = np.column_stack([u, (1 - u) * v, (1 - u) * (1 - v)])
    area = np.outer(weights, weights).ravel() * (1 - u) / 4
    return theta, area * np.prod(theta ** (np.array(a) - 1), axis=1) * np.exp(theta @ tilt)


def test_three_kinds_at_once(post):
    assert_allclose(post.multipliers, [14.11663647], atol=1e-8)
    assert_allclose(post.mean(), BOTH, atol=1e-8)
    assert np.exp(post.log_integral) == pytest.approx(1874.11718, abs=1e-5)
    assert_allclose(post.sanov(), [0.30147265, 0.09705469, 0.60147265], atol=1e-8)


def test_order_matters_and_keep_undoes_it():
    first = FLAT.update(f=KINDS, mean=2.3)
    assert_allclose(first.mean(), [0.20118650, 0.29762699, 0.50118650], atol=1e-8)
    then = first.update(counts=SEEN)
    assert_allclose(then.mean(), [0.48715043, 0.13156988, 0.38127969], atol=1e-8)
    assert "keep=True" in then.summary()
    assert_allclose(first.update(counts=SEEN, keep=True).mean(), BOTH, atol=1e-8)
    assert_allclose(then.update(keep=True).mean(), BOTH, atol=1e-8)
    assert_allclose(FLAT.update(SEEN).update(f=KINDS, mean=2.3).mean(), BOTH, atol=1e-8)


def test_a_later_mean_supersedes_an_earlier_one(post):
    early = FLAT.update(SEEN, KINDS, 1.2)
    late = early.update(f=KINDS, mean=2.3)
    assert_allclose(late.mean(), post.mean(), rtol=1e-11)
    assert_allclose(early.multipliers + late.multipliers, post.multipliers)
    assert early.log_normalizer + late.log_normalizer == pytest.approx(post.log_normalizer)
    with pytest.raises(nr.InfeasibleError):
        early.update(f=KINDS, mean=2.3, keep=True)


def test_many_counts_approach_empirical_likelihood():
    many = FLAT.update(1e8 * np.array(SEEN), KINDS, 2.3)
    limit = [0.30768932, 0.08462136, 0.60768932]
    assert_allclose(many.mean(), limit, atol=1e-8)
    assert_allclose(many.sanov("likelihood"), limit, atol=1e-8)


def test_no_moment_is_bayes_rule():
    a = np.array([0.5, 2, 3])
    post = nr.Dirichlet(a).update(SEEN)
    exact = stats.dirichlet(a + SEEN)
    assert_allclose(post.mean(), exact.mean(), rtol=1e-13)
    assert_allclose(post.var(), exact.var(), rtol=1e-12)
    assert_allclose(post.cov(), exact.cov(), rtol=1e-12)
    assert post.log_normalizer == 0 and post.multipliers.empty
    assert post.log_evidence == pytest.approx(stats.dirichlet_multinomial(a, 20).logpmf(SEEN))
    assert post.density(1, 0.2) == pytest.approx(stats.beta(4, 21.5).pdf(0.2))


# The sizes, concentrations and functions of the stored reference cases.
REFERENCE = {
    "three_kinds": lambda j: ([12, 3, 8], j + 1),
    "jeffreys_no_data": lambda j: (0.5 + 0 * j, j + 1),
    "near_edge": lambda j: ([12, 3, 8], j + 1),
    "k100": lambda j: (1 + (7 * j) % 11, j / 99),
    "k3_million": lambda j: ([1e6 + 1, 2e5 + 1, 7e5 + 1], j + 1),
    "k10000_sparse": lambda j: (0.5 + 0 * j, (j % 10) / 9),
}


@pytest.mark.parametrize("name", REFERENCE)
def test_reference_values(name, shared):
    cases = json.loads((shared / "reference" / "tilted_dirichlet.json").read_text())["cases"]
    case = next(case for case in cases if case["name"] == name)
    a, f = REFERENCE[name](np.arange(case["k"]))
    post = nr.Dirichlet(a).update(f=f, mean=case["F"])
    assert_allclose(post.multipliers, case["beta"], rtol=1e-11)
    assert_allclose(post.log_normalizer, case["log_zeta"], rtol=1e-11)
    assert_allclose(post.mean()[case["index"]], case["mean"], rtol=1e-11)
    assert_allclose(post.var()[case["index"]], case["var"], rtol=1e-10)
    if marginal := case.get("marginal_theta0"):
        assert np.log(post.density(0, marginal["x"])) == pytest.approx(marginal["logpdf"], abs=1e-9)


def test_two_moments_against_quadrature():
    f = pd.DataFrame({"value": KINDS, "middle": [0, 1, 0]})
    post = FLAT.update(SEEN, f, {"middle": 0.3, "value": 2.3})
    assert_allclose(post.mean(), [0.2, 0.3, 0.5], rtol=1e-11)
    tilt = f.to_numpy() @ post.multipliers.to_numpy()
    theta, weights = on_triangle([12, 3, 8], tilt)
    assert post.log_integral == pytest.approx(np.log(weights.sum()), abs=1e-10)
    p = weights / weights.sum()
    covariance = np.cov(theta.T, aweights=p, ddof=0)
    assert_allclose(post.cov(), covariance, rtol=1e-9)
    assert_allclose(post.cov(f), f.T @ covariance @ f.to_numpy(), rtol=1e-9)
    log_density = np.log(theta) @ SEEN + theta @ tilt - np.log(weights.sum())
    assert post.information_gain == pytest.approx(p @ log_density - np.log(2), abs=1e-8)


def test_predictions_against_quadrature(post):
    theta, weights = on_triangle([12, 3, 8], post.tilt.to_numpy())
    p = weights / weights.sum()
    chance = p @ (12 * theta[:, 0] * theta[:, 1] * theta[:, 2] ** 2)
    assert np.exp(post.log_predictive([1, 1, 2])) == pytest.approx(chance)
    square = p @ (10 * theta + 90 * theta**2)
    assert_allclose(post.predict(10)["std"], np.sqrt(square - (10 * p @ theta) ** 2))


def test_multiplier_curve(post):
    curve = post.multiplier_curve()
    assert curve.is_monotonic_increasing and curve.notna().all()
    assert_allclose(post.multiplier_curve([42 / 23, 2.3, 4]), [0, 14.11663647, np.nan], atol=1e-8)


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (-1, 0), (1, 1e6)])
def test_units_do_not_matter(scale, shift):
    post = FLAT.update(SEEN, scale * np.array(KINDS) + shift, scale * 2.3 + shift)
    assert_allclose(post.mean(), BOTH, atol=1e-8)


def test_redundant_and_constant_moments():
    f = np.column_stack([KINDS, np.multiply(KINDS, 2), [5, 5, 5]])
    assert_allclose(FLAT.update(SEEN, f, [2.3, 4.6, 5]).mean(), BOTH, atol=1e-8)


@given(st.integers(0, 10_000))
def test_planted_means_are_met(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(4, 40)
    counts = np.round(10 ** rng.uniform(0, 6) * rng.random(size)) * (rng.random(size) < 0.6)
    f = rng.normal(size=(size, rng.integers(1, 4)))
    mean = rng.dirichlet(np.ones(size)) @ f
    post = nr.Dirichlet(np.full(size, 10 ** rng.uniform(-2, 1))).update(counts, f, mean)
    assert_allclose(post.mean() @ f, mean, atol=1e-8)
    assert (post.var() > 0).all()


def test_labels_align():
    prior = nr.Dirichlet(1, outcomes=["a", "b", "c"])
    f = pd.Series({"c": 3, "a": 1, "b": 2}, name="value")
    post = prior.update({"c": 7, "b": 2, "a": 11}, f, {"value": 2.3})
    assert_allclose(post.mean()[["a", "b", "c"]], BOTH, atol=1e-8)
    assert prior.update({"b": 4}).counts.tolist() == [0, 4, 0]
    assert_allclose(nr.Dirichlet(1, KINDS).update(SEEN, mean=2.3).mean(), BOTH, atol=1e-8)
    assert pickle.loads(pickle.dumps(post)).summary() == post.summary()


def test_results_do_not_change(post):
    taken = post.mean()
    taken.iloc[0] = 9
    assert_allclose(post.mean(), BOTH, atol=1e-8)
    with pytest.raises(AttributeError):
        post.log_normalizer = 1


@pytest.mark.parametrize(
    ("f", "mean", "message"),
    [
        (KINDS, 3.5, "outside 1 to 3"),
        (KINDS, 3, "edge"),
        ([[1, 0], [0, 1], [0, 0]], [0.5, 0.5], "no share for 2"),
        ([[1, 0], [0, 1], [0, 0]], [0.6, 0.6], "moment 0, moment 1"),
    ],
)
def test_impossible_means_are_refused(f, mean, message):
    with pytest.raises(nr.InfeasibleError, match=message):
        FLAT.update(SEEN, f, mean)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nr.Dirichlet([1]), "two or more"),
        (lambda: nr.Dirichlet({"a": 1, "b": 0}), "outcome b"),
        (lambda: nr.Dirichlet([1, np.nan]), "not negative; see 1"),
        (lambda: nr.Dirichlet(1, ["a", "a"]), "a twice"),
        (lambda: FLAT.update([1, -1, 0]), "not negative; see 1"),
        (lambda: FLAT.update([1, 2]), "3 values"),
        (lambda: FLAT.update(5), "each outcome"),
        (lambda: FLAT.update([1e13, 0, 0]), "at most"),
        (lambda: FLAT.update({7: 1}), "unknown labels: 7"),
        (lambda: FLAT.update(f=KINDS), "needs a mean"),
        (lambda: FLAT.update(mean=1), "needs f"),
        (lambda: FLAT.update(f=[1, np.inf, 3], mean=2), "inf for outcome 1"),
        (lambda: FLAT.update(f=KINDS, mean=np.nan), "not given"),
        (lambda: FLAT.sanov(), "needs counts"),
        (lambda: FLAT.multiplier_curve(), "no moment"),
        (lambda: FLAT.intervals(90), "from 0 to 1"),
        (lambda: FLAT.density("z"), "no outcome z"),
        (lambda: FLAT.sample(-1), "whole number"),
        (lambda: FLAT.sample(10**12), "limit"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(nr.InputError, match=message):
        call()
