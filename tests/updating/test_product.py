import numpy as np
import pytest
from numpy.testing import assert_allclose

import netrecover as nr

WIDGETS = nr.Discrete.product(red=range(100), yellow=range(100), green=range(100))
MEANS = [25, 50, 5]
MULTIPLIERS = [-0.03492047, 0.00060010, -0.18232152]
SMALL = nr.Discrete.product(x=nr.Discrete([0, 1, 2], [3, 2, 1]), y=range(4), z=[-1, 1])


@pytest.mark.parametrize("whole", [False, True])
def test_widgets(whole):
    post = WIDGETS.update(f=WIDGETS.support.to_numpy() if whole else None, mean=MEANS)
    assert_allclose(post.multipliers, MULTIPLIERS, atol=1e-8)
    assert np.exp(post.log_normalizer) * post.size == pytest.approx(17465.1854, abs=1e-4)
    assert_allclose(post.mean(), MEANS)


def test_the_priors_own_mean_returns_it():
    post = WIDGETS.update(mean=49.5)
    assert_allclose(post.multipliers, 0, atol=1e-14)
    assert_allclose(post.probabilities, 1e-6, rtol=1e-13)


def test_a_certain_event_is_conditioning():
    before = WIDGETS.update(mean=MEANS)
    post = before.update(event=lambda green: green >= 40, probability=1)
    kept = before.probabilities.to_numpy() * (before.support["green"] >= 40).to_numpy()
    assert_allclose(post.probabilities, kept / kept.sum(), rtol=1e-12)
    assert post.information_gain == pytest.approx(-np.log(kept.sum()))


@pytest.mark.parametrize("gamma", [-1, 0, 1])
@pytest.mark.parametrize(
    "ask",
    [
        {"mean": {"z": 0.2}, "lower": {"x": 1}},
        {"f": {"x": 1, "z": -2}, "mean": 1.5},
        {"f": {"xz": lambda z, x: x * z, "y": "y"}, "mean": [0.3, 1]},
        {"likelihood": lambda y, z: 2 + y * z / 2, "f": lambda x, y: x == y, "upper": 0.1},
        {"log_likelihood": {"x": 1, "y": -1}, "event": lambda t: t.x > t.z, "probability": 0.4},
    ],
)
def test_a_product_equals_its_table(ask, gamma):
    table = nr.Discrete(SMALL.support, SMALL.probabilities)
    post, expected = (prior.update(**ask, divergence=gamma) for prior in (SMALL, table))
    assert_allclose(post.probabilities, expected.probabilities, atol=1e-9)
    assert_allclose(post.moments, expected.moments, atol=1e-7)
    assert_allclose(post.describe(), expected.describe(), atol=1e-8)
    assert_allclose(post.marginal(["z", "x"]), expected.marginal(["z", "x"]), atol=1e-9)
    for name in ("information_gain", "effective_sample_size", "log_evidence", "log_normalizer"):
        assert_allclose(getattr(post, name), getattr(expected, name), atol=1e-7)


def test_a_table_too_large_to_build():
    names = [f"n{number}" for number in range(200)]
    prior = nr.Discrete.product(dict.fromkeys(names, range(100)))
    post = prior.update(f=dict.fromkeys(names, 1), mean=200 * 25)
    assert_allclose(post.multipliers, MULTIPLIERS[0], atol=1e-8)
    tied = post.update(event=lambda n3, n150: n3 == n150, probability=1)
    draws = tied.sample(100, seed=0)
    assert draws["n3"].equals(draws["n150"]) and not draws["n3"].equals(draws["n4"])
    assert "about 1e400" in tied.summary()
    assert np.isnan(tied.score())
    with pytest.raises(nr.InputError, match="limit"):
        post.refit(1)


def test_products_nest():
    nested = nr.Discrete.product(first=SMALL.update(f=lambda x, y: x * y, mean=2), coin=["h", "t"])
    assert nested.variables == ["first.x", "first.y", "first.z", "coin"]
    assert nested.expect(lambda t: t["first.x"] * t["first.y"]) == pytest.approx(2)
