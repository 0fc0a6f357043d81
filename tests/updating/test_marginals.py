import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import netrecover as nr
from netrecover.updating.contour import Contour

LEVELS = [0.01, 0.3, 0.5, 0.95]


@pytest.mark.parametrize("a", [(0.001, 0.002), (0.5, 0.5), (0.01, 300), (40, 3), (2000, 1000)])
@pytest.mark.parametrize("tilt", [0, -3, 50, 700])
def test_two_outcomes_have_kummers_normaliser(a, tilt):
    exact = mpmath.log(mpmath.hyp1f1(a[0], sum(a), tilt))
    contour = Contour(np.array(a, dtype=float), np.array([tilt, 0.0]))
    assert contour.log_normalizer == pytest.approx(float(exact), abs=1e-10)


def test_quantiles_of_a_truncated_exponential():
    post = nr.Dirichlet([1, 1]).update(f=[1, 0], mean=0.9)
    beta = post.multipliers[0]
    exact = np.log1p(np.multiply(LEVELS, np.expm1(beta))) / beta
    assert_allclose(post.quantile(LEVELS).loc[0], exact, rtol=1e-9)
    assert post.quantile([0, 1]).loc[0].tolist() == [0, 1]
    density = post.density(0, [-1, 0, 1, 2])
    assert_allclose(density, np.array([0, 1, np.exp(beta), 0]) * beta / np.expm1(beta))


@pytest.mark.parametrize(
    ("size", "concentration", "mean"),
    [(3, 0.05, 0.8), (5, 1e5, 0.7), (60, 0.02, 0.7), (400, 2, 0.6), (600, 0.01, 0.6)],
)
def test_quantiles_agree_with_the_integrated_density(size, concentration, mean):
    post = nr.Dirichlet(np.full(size, concentration)).update(f=np.linspace(0, 1, size), mean=mean)
    levels = [0.6, 0.99999]
    table = post.quantile(levels)
    nodes, weights = np.polynomial.legendre.leggauss(150)
    for outcome in (0, size // 2, size - 1):
        lower, upper = table.loc[outcome]
        if upper > 0.99:
            continue
        half = np.log(upper / lower) / 2
        x = lower * np.exp(half * (nodes + 1))
        mass = half * weights @ (x * post.density(outcome, x))
        assert mass == pytest.approx(levels[1] - levels[0], abs=1e-6)


def test_intervals_for_ten_thousand_outcomes():
    rng = np.random.default_rng(0)
    post = nr.Dirichlet(np.ones(10_000)).update(rng.poisson(100, 10_000), rng.random(10_000), 0.55)
    table = post.intervals(0.9)
    assert_allclose(table["upper"] - table["lower"], 2 * 1.6449 * post.std(), rtol=0.003)
    draws = post.sample(100, seed=0)
    assert ((draws > table["lower"]) & (draws < table["upper"])).mean(axis=None) == pytest.approx(
        0.9, abs=0.002
    )
