import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.stats import chi2

import netrecover as nr


def statistic(residuals, data, clusters=None):
    """Anderson and Rubin's robust statistic, written out."""
    controls = np.column_stack([np.ones(len(data)), data.c])
    both = np.column_stack([residuals, data[["z1", "z2", "z3"]]])
    both -= controls @ np.linalg.lstsq(controls, both)[0]
    moments = both[:, 1:] * both[:, :1]
    moments = moments if clusters is None else moments.reshape(-1, clusters, 3).sum(axis=1)
    return moments.sum(axis=0) @ np.linalg.solve(moments.T @ moments, moments.sum(axis=0))


@pytest.mark.parametrize("blocks", [None, 4])
def test_set_is_what_the_test_accepts(simulate, formula, blocks):
    shapes, critical = set(), chi2.ppf(0.9, 3)
    for seed in range(16):
        data = simulate(seed=seed, strength=0.08)
        found = nr.weak_instrument_interval(formula, data, 0.9, blocks=blocks)
        shapes.add((len(found.intervals), found.bounded))
        for limit in filter(np.isfinite, np.ravel(found.intervals)):
            assert statistic(data.y - limit * data.x, data, blocks) == pytest.approx(critical)
        for slope in (-50, 0, 1.5, 2, 2.5, 4, 50):
            assert (slope in found) == (statistic(data.y - slope * data.x, data, blocks) < critical)
    assert {(1, True), (1, False), (2, False)} <= shapes


def test_covers_with_useless_instruments(simulate, formula):
    hits = [2 in nr.weak_instrument_interval(formula, simulate(100, s, 0.0)) for s in range(400)]
    assert 0.93 <= np.mean(hits) <= 0.98


def test_invalid_instruments_give_an_empty_set(data, formula):
    found = nr.weak_instrument_interval(formula, data.assign(y=data.y + 3 * (data.z1 - data.z2)))
    assert found.intervals == []
    assert "empty" in found.summary()


def test_units_do_not_matter(data, formula):
    lower, upper = nr.weak_instrument_interval(formula, data)
    scaled = nr.weak_instrument_interval(formula, data.assign(x=-1e8 * data.x, z1=1e-8 * data.z1))
    assert (1e8 * scaled.lower, 1e8 * scaled.upper) == pytest.approx((-upper, -lower))


def test_projection_with_two_endogenous_regressors(data):
    data["w"] = data.z1 - data.z2 + np.random.default_rng(1).standard_normal(200)
    model = "y ~ c + [x + w ~ z1 + z2 + z3]"
    found = nr.weak_instrument_interval(model, data, parameter="x")
    assert len(found.intervals) == 1
    for limit in found:
        rest = data.y - limit * data.x
        least = minimize_scalar(
            lambda b, rest=rest: statistic(rest - b * data.w, data), (-0.1, 0.1)
        )
        assert least.fun == pytest.approx(chi2.ppf(0.95, 3), rel=1e-5)
    with pytest.raises(nr.InputError, match="which of x, w"):
        nr.weak_instrument_interval(model, data)


def test_needs_an_endogenous_regressor(data):
    with pytest.raises(nr.InputError, match="no endogenous"):
        nr.weak_instrument_interval("y ~ x", data)
