"""Tables large enough for the lean path, against planted answers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax

import netrecover as nr
from netrecover.updating.reweighting import reweight

ROWS = 20_000


def features(rng):
    f = rng.normal(size=(ROWS, 6)) + rng.normal(size=(ROWS, 1))
    f[:, 0], f[:, 1], f[:, 2] = f[:, 0] > 3, np.exp(f[:, 1] / 2), 1e6 * f[:, 2] + 1e8
    return f


@given(st.integers(0, 10_000))
def test_planted_means_and_bounds(seed):
    rng = np.random.default_rng(seed)
    f, logs = features(rng), np.log(softmax(rng.uniform(0, 2) * rng.normal(size=ROWS)))
    beta = 0.1 * rng.normal(size=6) / f.std(axis=0) * (rng.random(6) < 0.7)
    planted = softmax(logs + f @ beta)
    mean, gap = planted @ f, 0.05 * f.std(axis=0) * (rng.random(6) < 0.6)
    lower, upper = mean - gap * (beta <= 0), mean + gap * (beta >= 0)
    found, multipliers, _ = reweight(f, logs, lower, upper)
    assert_allclose(np.exp(found), planted, rtol=1e-6)
    assert_allclose((multipliers - beta) * f.std(axis=0), 0, atol=1e-7)


def test_redundant_and_constant_columns():
    rng = np.random.default_rng(0)
    groups = rng.integers(4, size=ROWS)
    shares = np.array([0.1, 0.2, 0.3, 0.4])
    expected = (shares / np.bincount(groups))[groups]
    prior, dummies = nr.Discrete(range(ROWS)), np.eye(4)[groups]
    assert_allclose(prior.update(f=dummies, mean=shares).probabilities, expected)
    with_ones = np.column_stack([dummies, np.ones(ROWS)])
    assert_allclose(prior.update(f=with_ones, mean=[*shares, 1]).probabilities, expected)


def test_edges_and_conflicts_are_still_found():
    groups = np.arange(ROWS) % 3
    prior, f = nr.Discrete(range(ROWS)), np.eye(3)[groups, :2]
    assert (prior.update(f=f, mean=[0.5, 0.5]).probabilities[groups == 2] == 0).all()
    with pytest.raises(nr.InfeasibleError):
        prior.update(f=f, mean=[0.6, 0.5])
