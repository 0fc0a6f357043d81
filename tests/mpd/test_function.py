"""Models given as a moment function."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import netrecover as nr


def linear(params, data):
    y, x, z = data
    return z * (y - x @ params)[:, None]


def linear_jacobian(params, data):
    _, x, z = data
    return -z[:, :, None] * x[:, None, :]


def exponential(params, data):
    y, x, z = data
    return z * (y * np.exp(-x @ params) - 1)[:, None]


@pytest.mark.parametrize(
    "jacobian", [None, linear_jacobian, lambda *a: linear_jacobian(*a).mean(0)]
)
@pytest.mark.parametrize("options", [{}, {"blocks": 4}, {"smoothing": 2, "adjusted": True}])
def test_matches_the_formula(data, formula, matrices, jacobian, options):
    fit = nr.fit_mpd(linear, tuple(matrices(data)), start=[0, 0, 0], jacobian=jacobian, **options)
    want = nr.fit_mpd(formula, data, **options)
    assert_allclose([fit.params, fit.std_errors], [want.params, want.std_errors], atol=1e-6)
    assert_allclose(fit.test("params[2] = 1.9").stat, want.test("x = 1.9").stat, rtol=1e-6)


@pytest.mark.parametrize("start", [[0, 0, 0], [-20, 1, 1], [12, 0, 0], [3, -3, 2]])
@pytest.mark.parametrize("unit", [1, 1e8])
def test_far_starts_and_extreme_units(data, matrices, start, unit):
    y, x, z = matrices(data)
    want = nr.fit_mpd(exponential, (np.exp(y / 4), x, z), start=[0.3, 0.1, 0.5])
    scales = np.array([1, 1 / unit, unit])
    fit = nr.fit_mpd(exponential, (np.exp(y / 4), x * scales, z), start=start / scales)
    assert_allclose(fit.params * scales, want.params, atol=1e-6)
    assert_allclose(fit.std_errors * scales, want.std_errors, rtol=1e-5)


@pytest.mark.parametrize("level", [0, 1e6])
def test_named_parameters_and_closed_form(data, level):
    def moments(params, values):
        gap = values - params["mean"]
        return np.column_stack([gap, gap**2 - params[1]])

    fit = nr.fit_mpd(moments, data.y + level, start={"mean": 500, "variance": 1})
    assert_allclose(fit.params - [level, 0], [data.y.mean(), data.y.var(ddof=0)], rtol=1e-6)
    assert_allclose(fit.std_errors["mean"], data.y.sem(), rtol=1e-5)
    with pytest.raises(nr.InputError, match="no outcome"):
        fit.predict(data)


def test_redundant_moment_is_named(data):
    def moments(mean, data):
        return data[["c", "z1"]].sub(mean[0]).assign(both=data.c + data.z1 - 2 * mean[0])

    fit = nr.fit_mpd(moments, data, start=0)
    assert fit.overid.df == 1
    assert "imply it: both" in fit.summary()


def test_separated_logit_is_refused(data):
    def score(slope, x):
        return x * ((x > 0) - 1 / (1 + np.exp(-slope[0] * x)))

    with pytest.raises(nr.ConvergenceError, match=r"slope.*runs off"):
        nr.fit_mpd(score, data.x, start={"slope": 0})


@pytest.mark.parametrize(
    ("moments", "start", "cause"),
    [
        (lambda p, v: v - p[0], None, "needs start"),
        (lambda p, v: v - p[0], [np.nan], "finite"),
        (lambda p, v: v - p[0] - p[1], [0, 0], "2 parameters, but only 1"),
        (lambda p, v: np.c_[v - p[0], v**3], {"a": 0, "b": 0}, "do not change with b"),
        (lambda p, v: np.c_[v, v**3] - p.sum(), {"a": 0, "b": 0}, "do not determine a, b"),
        (lambda p, v: v.mean() - p, [0], "row per observation"),
        (lambda p, v: np.array([v - p[0], v**3]), [0], "row per observation"),
        (lambda p, v: np.log(v - p[0]), [0], "not finite in row"),
        (lambda p, v: (v < p[0]) - 0.5, {"median": 0.1}, "jump as median"),
    ],
)
def test_refusals(data, moments, start, cause):
    with pytest.raises(nr.InputError, match=cause):
        nr.fit_mpd(moments, data.c, start=start)


def test_wrong_jacobian_is_refused(data, matrices):
    with pytest.raises(nr.InputError, match="Jacobian disagrees"):
        nr.fit_mpd(
            linear, tuple(matrices(data)), start=[0, 0, 0], jacobian=lambda *a: -linear_jacobian(*a)
        )
