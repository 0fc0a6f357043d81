"""Poisson and logit models, against their moments written out by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import netrecover as nr

MEANS = {"poisson": np.exp, "logit": expit}


@pytest.fixture
def counts(simulate):
    data, rng = simulate(400), np.random.default_rng(1)
    index = 0.3 * data.x - 0.2 * data.c + (data.g == "a")
    outcomes = {"poisson": rng.poisson(np.exp(index)), "logit": rng.random(400) < expit(index)}
    return data.assign(id=data.index // 20, **outcomes)


@pytest.mark.parametrize("gamma", [-1, 1])
@pytest.mark.parametrize("family", MEANS)
def test_matches_the_moment_function(counts, matrices, family, gamma):
    (_, x, z), y = matrices(counts), counts[family].to_numpy(float)

    def moments(params, _):
        return z * (y - MEANS[family](x @ params + counts.z3.to_numpy() / 9))[:, None]

    model = f"{family} ~ c + offset(z3 / 9) + [x ~ z1 + z2 + z3]"
    fit = nr.fit_mpd(model, counts, gamma, family=family)
    want = nr.fit_mpd(moments, None, gamma, start=[0, 0, 0])
    assert_allclose(fit.params, want.params, atol=1e-6)
    assert_allclose(fit.std_errors, want.std_errors, rtol=2e-3)
    assert_allclose(fit.test("x = 0.2").stat, want.test("params[2] = 0.2").stat, rtol=1e-6)
    assert_allclose(fit.predict(counts), MEANS[family](x @ fit.params + counts.z3 / 9))


@pytest.mark.parametrize("regressor", ["x", "[x ~ z1]"])
@pytest.mark.parametrize("family", MEANS)
def test_absorbed_effects_equal_dummies(counts, family, regressor):
    options = {"family": family, "cov_type": "asymptotic", "weights": np.exp(counts.z2 / 3)}
    fit = nr.fit_mpd(f"{family} ~ c + {regressor} | g + id", counts, **options)
    want = nr.fit_mpd(f"{family} ~ g + C(id) + c + {regressor}", counts, **options)
    assert_allclose(fit.to_frame(), want.to_frame()[-2:], atol=1e-7)
    assert_allclose(fit.predict(counts), want.predict(), atol=1e-7)


@pytest.mark.parametrize("family", MEANS)
def test_overidentified_with_effects_within_the_clusters(counts, family):
    model, options = f"{family} ~ c + [x ~ z1 + z2 + z3]", {"family": family, "clusters": "id"}
    fit, want = (nr.fit_mpd(model + part, counts, **options) for part in ("| id", "+ C(id)"))
    assert_allclose(fit.to_frame(), want.to_frame().loc[["c", "x"]], atol=1e-6)
    assert_allclose(fit.residuals.groupby(counts.id).sum(), 0, atol=1e-7)
    assert_allclose(want.predict(counts), fit.predict(), atol=1e-6)


def test_hessian_with_effects_is_the_gradients_slope(counts):
    fit = nr.fit_mpd("poisson ~ c + [x ~ z1 + z2 + z3] | id", counts, family="poisson")
    profile, at = fit._profile, fit._position + 0.05
    slopes = [
        (profile.evaluate(at + step).gradient - profile.evaluate(at - step).gradient) / 2e-4
        for step in 1e-4 * np.eye(2)
    ]
    assert_allclose(profile.hessian(profile.evaluate(at).state), slopes, atol=1e-5)


@pytest.mark.parametrize(("family", "value"), [("poisson", 0), ("logit", 0), ("logit", 1)])
def test_levels_that_are_predicted_perfectly_are_left_out(counts, family, value):
    counts[family] = counts[family].astype(float).mask(counts.id == 3, value)
    model = f"{family} ~ x | id"
    fit, want = (nr.fit_mpd(model, d, family=family) for d in (counts, counts[counts.id != 3]))
    assert_allclose(fit.to_frame(), want.to_frame())
    assert list(fit.separated) == list(range(60, 80))


def test_separation_by_two_effects_together():
    data = pd.DataFrame({"a": np.repeat([0, 0, 1], 8), "b": np.repeat([0, 1, 1], 8)})
    data = data.assign(x=np.cos(data.index), y=(1 + data.index % 5) * (data.a == data.b))
    fit = nr.fit_mpd("y ~ x | a + b", data, family="poisson")
    assert list(fit.separated) == list(range(8, 16))


def test_data_without_noise(data):
    assert_allclose(nr.fit_mpd("np.exp(1 + c) ~ c", data, family="poisson").params, 1)


@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_the_outcomes_unit_does_not_matter(counts, unit):
    fits = [
        nr.fit_mpd(f"poisson * {u} ~ [x ~ z1 + z2] | g", counts, family="poisson")
        for u in (1, unit)
    ]
    assert_allclose(fits[0].to_frame(), fits[1].to_frame(), atol=1e-7)


@pytest.mark.parametrize(
    ("model", "family", "cause"),
    [
        ("y ~ x", "poisson", "zero or more, unlike y in row"),
        ("poisson ~ x", "logit", "from 0 to 1"),
        ("x > 0 ~ x", "logit", "perfectly"),
        ("poisson * (c < 1) ~ x + I(c > 1)", "poisson", r"I\(c > 1\).*separation"),
        ("poisson ~ x", "probit", "Unknown family"),
    ],
)
def test_refusals(counts, model, family, cause):
    with pytest.raises(nr.InputError, match=cause):
        nr.fit_mpd(model, counts, family=family)
