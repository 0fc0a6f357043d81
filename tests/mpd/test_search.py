"""Samples so small that the profile has many minima, and is finite only in patches."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.optimize import minimize

import netrecover as nr

FORMULA = "y ~ [x ~ z1 + z2]"


def sample(seed, rows=8):
    z1, z2, noise, error = np.random.default_rng(seed).standard_normal((4, rows))
    return pd.DataFrame({"y": 2 * z1 + noise + error, "x": 2 * z1 + noise, "z1": z1, "z2": z2})


def likelihood_ratio(moments):
    """By Owen's dual, whose logarithm turns into a parabola below 1/n."""
    rows = len(moments)

    def dual(multipliers):
        t = 1 + moments @ multipliers
        safe = np.maximum(t, 1 / rows)
        below = t / safe - 1
        return -(np.log(safe) + below - below**2 / 2).sum(), -((1 - below) / safe) @ moments

    return -2 * minimize(dual, np.zeros(moments.shape[1]), jac=True, options={"maxiter": 50}).fun


@pytest.mark.parametrize("seed", [1, 6, 8, 22])
def test_lr_is_the_least_over_all_intercepts(seed):
    data = sample(seed)
    fit = nr.fit_mpd(FORMULA, data)
    test = fit.test("x = 0.3")
    z, outcome = np.column_stack([np.ones(8), data.z1, data.z2]), (data.y - 0.3 * data.x).to_numpy()

    def at(intercept):
        return likelihood_ratio(z * (outcome - intercept)[:, None]) - fit.overid.stat

    assert test.stat == approx(at(test.params["Intercept"]), abs=1e-5)
    grid = np.quantile(outcome, np.linspace(0.01, 0.99, 29))
    assert test.stat <= min(map(at, grid)) + 1e-6
    assert nr.fit_mpd(FORMULA, data[::-1]).test("x = 0.3").stat == approx(test.stat)


@pytest.mark.parametrize("gamma", [-0.5, 0, 1])
def test_hypotheses_at_the_edge_of_the_hull_get_a_statistic(gamma):
    for seed in range(4):
        fit = nr.fit_mpd("y ~ [x ~ z1]", sample(seed, 5), gamma)
        for method in ("lr", "lm"):
            test = fit.test("x = -2", method)
            assert test.stat > 0
            assert 0 <= test.pvalue < 1


def test_score_test_is_infinite_when_one_row_has_all_probability():
    fit = nr.fit_mpd("v ~ 1", {"v": [1, 2, 3, 4, 5]}, 0)
    assert fit.test("Intercept = 5", "lm").stat == np.inf
    assert np.isfinite(fit.test("Intercept = 4.99", "lm").stat)
