import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

import netrecover as nr

KINDS = nr.Discrete([1, 2, 3])
DIE = nr.Discrete(range(1, 7))
FACES = np.arange(1, 7)
SQUARE = [(0, 0), (1000, 0), (0, 1), (1000, 1)]


@pytest.mark.parametrize("scale", [1e-6, 1e-3, 1, 1e3, 1e9])
def test_units_do_not_matter(scale):
    values = scale * np.array([1, 2, 3])
    post = nr.Discrete(values).update(f=values, mean=2.3 * scale)
    assert_allclose(post.probabilities, [0.194780, 0.310440, 0.494780], atol=1e-6)
    assert post.mean() == pytest.approx(2.3 * scale, rel=1e-10)


def test_origin_does_not_matter():
    post = nr.Discrete(1e9 + np.array([1, 2, 3])).update(mean=1e9 + 2.3)
    assert_allclose(post.probabilities, [0.194780, 0.310440, 0.494780], atol=1e-6)


def test_a_zero_in_the_prior_stays():
    post = nr.Discrete([1, 2, 3], [0.5, 0, 0.5]).update(f=[1, 2, 3], mean=2.3)
    assert_allclose(post.probabilities, [0.35, 0, 0.65])


def test_a_mean_outside_the_range_is_refused():
    with pytest.raises(nr.InfeasibleError, match="outside 1 to 3") as caught:
        KINDS.update(mean=3.5)
    assert (caught.value.rows, caught.value.shortfall) == (["value"], 0.5)
    with pytest.raises(nr.InfeasibleError, match="outside 1 to 2"):
        KINDS.update([1, 1, 0], lower=2.5)


def test_moments_of_unlike_scales():
    post = nr.Discrete(SQUARE).update(f=SQUARE, mean=(500, 0.9))
    assert_allclose(post.probabilities, [0.05, 0.05, 0.45, 0.45])
    assert_allclose(post.mean(), [500, 0.9])


def test_conflicting_moments_are_named():
    f = {"first": FACES, "odd": FACES % 2, "second": FACES**2}
    with pytest.raises(nr.InfeasibleError, match="first, second") as caught:
        DIE.update(f=f, mean={"first": 4, "odd": 0.5, "second": 10})
    assert caught.value.rows == ["first", "second"]


@pytest.mark.parametrize("gamma", [-2, -1, 0, 1])
def test_means_at_the_edge_force_zeros(gamma):
    post = KINDS.update(mean=3, divergence=gamma)
    assert post.probabilities.tolist() == [0, 0, 1]
    assert post.multipliers.tolist() == [np.inf]
    spread = KINDS.update(f=[[1, 1], [2, 4], [3, 9]], mean=[2, 5], divergence=gamma)
    assert_allclose(spread.probabilities, [0.5, 0, 0.5])


def test_no_moment_is_bayes_rule():
    prior = nr.Discrete({"a": 2, "b": 1, "c": 1})
    post = prior.update({"c": 0.4, "a": 0.1, "b": 0.2}, divergence=-1)
    assert_allclose(post.probabilities[["a", "b", "c"]], [0.25, 0.25, 0.5])
    assert post.log_evidence == pytest.approx(np.log(0.2))
    assert post.information_gain == pytest.approx(np.log(2) / 4)
    assert post.effective_sample_size == pytest.approx(8 / 3)
    assert post.marginal()["c"] == pytest.approx(0.5)
    assert set(post.sample(50, seed=0)) == {"a", "b", "c"}


def test_order_matters_and_keep_undoes_it():
    likelihood = 1 / FACES
    both = DIE.update(likelihood, mean=4.5)
    tilted = likelihood * np.exp(both.multipliers["value"] * FACES)
    assert_allclose(both.probabilities, tilted / tilted.sum())
    assert both.log_normalizer == pytest.approx(np.log(tilted.sum() / likelihood.sum()))
    first = DIE.update(mean=4.5)
    weights = first.probabilities * likelihood
    assert_allclose(first.update(likelihood).probabilities, weights / weights.sum())
    assert_allclose(first.update(likelihood, keep=True).probabilities, both.probabilities)
    assert_allclose(DIE.update(mean=2).update(mean=4.5).probabilities, first.probabilities)
    kept = DIE.update(f=FACES, mean=4.5).update(f=FACES**2, mean=22, keep=True)
    assert_allclose(kept.moments["after"], [4.5, 22])


@pytest.mark.parametrize("gamma", [-1, 0, 1])
def test_bounds_bind_only_when_broken(gamma):
    assert_allclose(DIE.update(lower=3, upper=4, divergence=gamma).probabilities, 1 / 6)
    for bound, mean in [({"lower": 4.5}, 4.5), ({"lower": 1.5, "upper": 2}, 2), ({"upper": 1}, 1)]:
        bounded, fixed = (DIE.update(**ask, divergence=gamma) for ask in (bound, {"mean": mean}))
        assert_allclose(bounded.probabilities, fixed.probabilities, atol=1e-9)
        assert_allclose(bounded.multipliers, fixed.multipliers, atol=1e-7)


@pytest.mark.parametrize("gamma", [-1, 0, 2])
def test_an_event_follows_jeffreys_rule(gamma):
    prior = nr.Discrete(FACES, FACES)
    post = prior.update(event=lambda face: face > 3, probability=0.5, divergence=gamma)
    assert_allclose(post.probabilities, FACES / np.repeat([12, 30], 3))


def test_euclidean_reaches_zero():
    post = nr.Discrete([1, 2, 3, 4, 5]).update(mean=1.5, divergence=1)
    assert_allclose(post.probabilities, np.array([7, 4, 1, 0, 0]) / 12, atol=1e-10)


def test_everything_at_once_against_cvxpy():
    import cvxpy as cp

    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(60, 3)), columns=["x", "y", "z"])
    weights, likelihood = rng.random((2, 60))
    post = nr.Discrete(table, weights).update(
        likelihood,
        mean={"x": 0.3},
        lower={"y": 0.4, "z": -2},
        event=lambda x, y: x > y,
        probability=0.6,
    )
    p, (x, y, z) = cp.Variable(60), table.to_numpy().T
    limits = [cp.sum(p) == 1, x @ p == 0.3, y @ p >= 0.4, z @ p >= -2, (x > y) @ p == 0.6]
    base = weights * likelihood / (weights @ likelihood)
    least = cp.Problem(cp.Minimize(cp.sum(cp.rel_entr(p, base))), limits).solve()
    assert_allclose(post.probabilities, p.value, atol=1e-5)
    assert post.distance == pytest.approx(least, abs=1e-6)


def test_weighted_draws_stand_for_a_continuous_model():
    draws = stats.norm(0, 3).ppf((np.arange(20_000) + 0.5) / 20_000)
    log_weights = stats.norm.logpdf(draws) - stats.norm(0, 3).logpdf(draws)
    prior = nr.Discrete.from_draws(draws, log_weights=log_weights)
    post = prior.update(log_likelihood=lambda mu: stats.norm.logpdf(1, mu), mean=2)
    exact = stats.norm(2, 0.5**0.5)
    assert post.multipliers["value"] == pytest.approx(3, abs=1e-4)
    assert post.var() == pytest.approx(exact.var(), abs=1e-4)
    assert_allclose(post.quantile([0.05, 0.5]), exact.ppf([0.05, 0.5]), atol=1e-3)


@pytest.mark.parametrize("ask", [{"mean": 0.7}, {"lower": 0.7}, {"lower": 0.7, "upper": 0.9}])
def test_a_moment_reaches_outcomes_whose_likelihood_underflows(ask):
    grid = np.linspace(0, 1, 5001)
    post = nr.Discrete(grid).update(log_likelihood=-((grid - 0.2) ** 2) / 2e-6, **ask)
    assert post.std() == pytest.approx(1e-3)
    assert post.multipliers["value"] == pytest.approx(0.5 / 1e-6)


@given(st.integers(0, 10_000))
def test_sharp_likelihoods_keep_the_exponential_form(seed):
    rng = np.random.default_rng(seed)
    f = rng.normal(size=(50, 2))
    logs, mean = -(10 ** rng.uniform(2, 3)) * (f**2).sum(axis=1), rng.dirichlet(np.ones(50)) @ f
    post = nr.Discrete(f).update(log_likelihood=logs, mean=mean)
    assert_allclose(post.mean(), mean, atol=1e-8)
    assert_allclose(post.probabilities, softmax(logs + f @ post.multipliers), atol=1e-8)


def test_a_bound_that_a_sharp_likelihood_meets_is_let_go():
    grid = np.linspace(0, 1, 5001)
    post = nr.Discrete(grid).update(log_likelihood=-1e4 * grid, upper=0.001)
    assert post.multipliers["value"] == 0
    assert post.mean() == pytest.approx(2e-4 / np.expm1(2))


def test_chained_likelihoods_lose_no_outcome():
    post = KINDS.update(log_likelihood=[0, -2000, -4000]).update(log_likelihood=[-4000, -2000, 0])
    assert_allclose(post.probabilities, 1 / 3)


@given(st.integers(0, 10_000), st.sampled_from([-1, -0.5, 0, 0.5]))
def test_planted_multipliers_are_recovered(seed, gamma):
    rng = np.random.default_rng(seed)
    f, beta = rng.uniform(-1, 1, (30, 3)), rng.uniform(-0.3, 0.3, 3)
    ratio = (1 + gamma * f @ beta) ** (1 / gamma) if gamma else np.exp(f @ beta)
    prior = rng.dirichlet(np.ones(30))
    planted = prior * ratio / (prior @ ratio)
    post = nr.Discrete(f, prior).update(mean=planted @ f, divergence=gamma)
    assert_allclose(post.probabilities, planted, rtol=1e-7)
    assert_allclose(post.multipliers, beta / (prior @ ratio) ** gamma, atol=1e-7)


def test_quantiles_and_samples():
    assert DIE.quantile([0, 1 / 6, 0.5, 0.51, 1]).tolist() == [1, 1, 3, 4, 6]
    post = DIE.update(mean=4.5)
    seen = post.sample(20_000, seed=0).value_counts(normalize=True).sort_index()
    assert_allclose(seen, post.probabilities, atol=0.01)


def test_labelled_arguments_align():
    people = pd.DataFrame({"age": [20, 40, 60], "town": list("aab")}, index=["x", "y", "z"])
    prior = nr.Discrete(people, pd.Series({"z": 1, "y": 1, "x": 2}))
    expected = prior.update(f=[20, 40, 60], mean=45).probabilities
    for f in (None, "age", people.iloc[::-1], lambda table: table.age.iloc[::-1], {"age": "age"}):
        mean = 45 if callable(f) else {"age": 45}
        assert_allclose(prior.update(f=f, mean=mean).probabilities, expected)
    assert prior.marginal("town").to_dict() == pytest.approx({"a": 0.75, "b": 0.25})
    assert prior.mean().to_dict() == pytest.approx({"age": 35})


def test_a_table_with_repeated_labels():
    table = pd.DataFrame({"x": [1, 2, 3]}, index=[7, 7, 8])
    assert nr.Discrete(table).update(f=table, mean=2.3).mean()["x"] == pytest.approx(2.3)


def test_inputs_are_copied():
    values = np.array([1.0, 2, 3])
    post = nr.Discrete(values).update(f=values, mean=2.3)
    values[:] = 0
    assert post.refit(1).mean() == pytest.approx(2.3)
    assert pickle.loads(pickle.dumps(post)).summary() == post.summary()


def test_refit_and_curve():
    post = DIE.update(mean=4.5)
    assert_allclose(post.refit(-1).probabilities, DIE.update(mean=4.5, divergence=-1).probabilities)
    assert post.divergence == nr.CressieRead(0)
    assert_allclose(post.multiplier_curve([3.5, 4.5]), [0, 0.371049], atol=1e-6)
    assert post.multiplier_curve().is_monotonic_increasing


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nr.Discrete([]), "no outcomes"),
        (lambda: nr.Discrete(3), "list or a table"),
        (lambda: nr.Discrete([[1, 2], [3]]), "list or a table"),
        (lambda: nr.Discrete([1, 2], [0, 0]), "all zero"),
        (lambda: nr.Discrete(["a", "b"], [1, -1]), "-1 for outcome b"),
        (lambda: nr.Discrete([1, 2], [1, 1, 1]), "each of the 2 outcomes"),
        (lambda: nr.Discrete([1, 2], [[1, 1], [1, 2]]), "one probability"),
        (lambda: nr.Discrete(["a", "b"]).mean(), "not numbers"),
        (lambda: nr.Discrete(["a", "b"]).update(mean=1), "real numbers"),
        (lambda: KINDS.update([1, np.nan, 1]), "nan for outcome 2"),
        (lambda: KINDS.update(log_likelihood=[0, np.inf, 0]), "inf for outcome 2"),
        (lambda: KINDS.update(f=[1, 2, 3], mean=[1, 2]), "1 values"),
        (lambda: nr.Discrete([1, 2], [[1], [1, 2]]), "real numbers"),
        (lambda: KINDS.update(f=[0, 1, 1e200], mean=1), "larger units"),
        (lambda: KINDS.update(mean=np.inf), "finite"),
        (lambda: KINDS.update(mean={"age": 1}), "no variable age"),
        (lambda: KINDS.update(lower=2, upper=1), "lower bound above"),
        (lambda: KINDS.update(event=[1, 2, 3], probability=0.5), "true or false"),
        (lambda: KINDS.update(event=[1, 0, 0], probability=2), "from 0 to 1"),
        (lambda: KINDS.update(event=[1, 0, 0]), "go together"),
        (lambda: KINDS.update(mean=2, divergence="nearest"), "Unknown divergence"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(nr.InputError, match=message):
        call()


def test_impossible_data_are_refused():
    with pytest.raises(nr.InfeasibleError, match="likelihood is zero"):
        nr.Discrete([1, 2], [1, 0]).update([0, 1])


@pytest.mark.parametrize("gamma", [-1, 0, 1])
def test_auto_finds_the_divergence_that_made_the_moments(gamma):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 3000)
    f = np.column_stack([x, x**2, np.sin(5 * x), x > 0.5, x < -0.7])
    truth = (1 + 0.7 * gamma * x) ** (1 / gamma) if gamma else np.exp(x)
    post = nr.Discrete(x).update(f=f, mean=truth @ f / truth.sum(), divergence="auto")
    assert post.divergence == nr.CressieRead(gamma)


def test_one_moment_cannot_choose():
    post = DIE.update(mean=4.5, divergence="auto")
    assert post.divergence == nr.CressieRead(0)
    assert np.isnan(post.score()) and np.isnan(DIE.update(1 / FACES).score())


def test_a_function_may_be_written_for_one_outcome():
    post = nr.Discrete([1, 2, 3]).update(f=lambda x: 1 if x > 1 else 0, mean=0.7)
    assert_allclose(post.probabilities, [0.3, 0.35, 0.35])
    pairs = nr.Discrete.product(a=[0, 1], b=[0, 1]).update(f=lambda a, b: max(a, b), mean=0.9)
    assert_allclose(pairs.probabilities, [0.1, 0.3, 0.3, 0.3])


def test_a_function_may_return_a_list_of_columns():
    post = nr.Discrete([1, 2, 3]).update(f=lambda x: [x**0, x, x**2], mean=[1, 2, 4.5])
    assert_allclose(post.probabilities, [0.25, 0.5, 0.25])


def test_an_event_may_be_a_set_of_outcomes():
    prior = nr.Discrete(letter for letter in "abc")
    post = prior.update(event={"a", "b"}, probability=0.9)
    assert_allclose(post.probabilities, [0.45, 0.45, 0.1])
    with pytest.raises(nr.InputError, match="unknown outcomes: z"):
        prior.update(event={"z"}, probability=0.9)


def test_a_polars_table_keeps_its_names():
    prior = nr.Discrete(pl.DataFrame({"age": [20, 40], "size": [1, 3]}))
    assert prior.update(mean={"size": 2.5}).mean()["age"] == pytest.approx(35)
    posterior = prior.update(f=pl.DataFrame({"b": [0, 1], "a": [2, 2]}), mean={"a": 2, "b": 0.25})
    assert posterior.probabilities.tolist() == pytest.approx([0.75, 0.25])
