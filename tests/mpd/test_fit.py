"""The estimate against independent solvers, and its refusals."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import netrecover as nr
from netrecover.mpd.estimation.multistart import search
from netrecover.mpd.estimation.profile import Profile


@pytest.mark.parametrize(
    "divergence", [*map(nr.CressieRead, (-2, -1, 0, 0.5, 1, 2)), nr.Mixture(0.3)], ids=str
)
@pytest.mark.filterwarnings("ignore:Values in x were outside bounds")  # SLSQP, in scipy 1.15
def test_agrees_with_the_primal_problem(simulate, formula, matrices, divergence):
    data = simulate(30, seed=3)
    y, x, z = matrices(data)
    prior = np.linspace(1, 2, 30) / 45
    primal = minimize(
        lambda v: prior @ divergence.phi(v[3:]),
        np.r_[1, 0.5, 2, np.ones(30)],
        method="SLSQP",
        bounds=[(None, None)] * 3 + [(1e-12, None)] * 30,
        constraints={
            "type": "eq",
            "fun": lambda v: np.r_[(prior * v[3:] * (y - x @ v[:3])) @ z, prior @ v[3:] - 1],
        },
        options={"ftol": 1e-13, "maxiter": 300},
    )
    fit = nr.fit_mpd(formula, data, divergence, weights=prior)
    assert_allclose(fit.params, primal.x[:3], atol=1e-4)
    assert_allclose(fit.probabilities, prior * primal.x[3:], atol=1e-5)
    assert_allclose(fit.distance, primal.fun, rtol=1e-6)


@given(
    seed=st.integers(0, 10_000),
    gamma=st.floats(-2, 2),
    powers=st.lists(st.integers(-9, 9), min_size=3, max_size=3),
)
def test_moments_hold_whatever_the_units_and_order(
    simulate, formula, matrices, seed, gamma, powers
):
    data = simulate(60, seed)
    fit = nr.fit_mpd(formula, data, gamma)
    y, x, z = matrices(data)
    assert_allclose((fit.probabilities * (y - x @ fit.params)) @ z, 0, atol=1e-8)
    a, b, c = 10.0 ** np.array(powers)
    changed = data.assign(y=a * data.y, x=b * data.x, z1=c * (data.z1 + data.z2 + 50))[::-1]
    other = nr.fit_mpd(formula, changed, gamma)
    assert_allclose(other.params / a * [1, 1, b], fit.params, atol=1e-6)
    assert_allclose(other.probabilities.sort_index(), fit.probabilities, atol=1e-7)


def test_nearly_collinear_columns_keep_their_digits(data):
    data = data.assign(year=2000 + 5 * data.c)
    raw = nr.fit_mpd("y ~ year + I(year**2) + I(year**3) + [x ~ z1 + z2]", data)
    centred = nr.fit_mpd("y ~ c + I(c**2) + I(c**3) + [x ~ z1 + z2]", data)
    assert_allclose(raw.to_frame().loc["x"], centred.to_frame().loc["x"], rtol=1e-5, atol=1e-12)


def test_refit_equals_a_new_fit(data, formula):
    refit = nr.fit_mpd(formula, data, clusters=data.index // 4).refit("entropy")
    fresh = nr.fit_mpd(formula, data, 0, clusters=data.index // 4)
    assert refit.divergence == nr.CressieRead(0)
    assert_allclose(refit.to_frame(), fresh.to_frame(), atol=1e-6)


def test_weak_instruments_give_the_global_minimum(simulate, formula):
    for seed in range(5):
        data = simulate(60, seed, strength=0.05)
        fit = nr.fit_mpd(formula, data)
        model = fit._profile.model
        starts = [np.array([0, 0, slope]) for slope in (-8, -2, -0.5, 0.5, 2, 8)]
        assert fit.distance <= search(fit._profile, starts).tilt.distance + 1e-9
        assert model.starts()


def test_a_minimum_beyond_infinity_is_reached(simulate, formula):
    fit = nr.fit_mpd(formula, simulate(strength=0.15))
    for slope in (-30.0, 30.0):
        assert_allclose(
            search(fit._profile, [np.array([0, 0, slope])]).position,
            fit._point.position,
            atol=1e-5,
        )


def test_runaway_is_refused_with_the_parameter():
    # The instrument z1 predicts y but not x, and z2 all but nothing, in a mirrored sample.
    rng = np.random.default_rng(1)
    z1, z2, x, noise = rng.standard_normal((4, 40))
    half = pd.DataFrame({"z1": z1, "z2": z2, "x": x + 0.05 * z2, "y": 3 * z1 + noise})
    data = pd.concat([half, half.assign(z1=-half.z1, y=-half.y)])
    with pytest.raises(nr.ConvergenceError, match="estimate of x runs off"):
        nr.fit_mpd("y ~ 0 + [x ~ z1 + z2]", data)


def test_start_outside_the_hull(data, formula):
    fit = nr.fit_mpd(formula, data)
    profile: Profile = fit._profile
    far = np.array([40.0, 0, 0])
    assert profile.evaluate(far).value == np.inf
    assert_allclose(search(profile, [far]).position, fit._point.position, atol=1e-5)


def test_conflicting_moments_are_refused_unless_adjusted():
    def moments(mean, data):
        return np.column_stack([data - mean, data + 10 - mean + np.sin(7 * data)])

    values = np.linspace(0, 1, 20)
    with pytest.raises(nr.InfeasibleError, match="moments conflict"):
        nr.fit_mpd(moments, values, start=0)
    assert nr.fit_mpd(moments, values, start=0, adjusted=True).overid.pvalue < 0.01


def test_a_category_with_one_row_absorbs_it(data):
    data.loc[5, "g"] = "lone"
    model = "y ~ g + [x ~ z1 + z2 + z3]"
    fit, without = nr.fit_mpd(model, data), nr.fit_mpd(model, data.drop(5))
    assert_allclose(fit.params.drop("g[T.lone]"), without.params, atol=1e-6)
    assert_allclose(fit.std_errors["x"], without.std_errors["x"], rtol=1e-4)
    assert fit.pvalues["g[T.lone]"] == 1
    assert_allclose(fit.predict()[5], data.y[5])
    assert (fit.overid.df, fit.overid.stat) == (2, pytest.approx(without.overid.stat))


def test_an_instrument_for_one_row_is_left_out(data):
    fit = nr.fit_mpd("y ~ [x ~ z1 + z2 + lone]", data.assign(lone=data.index == 3))
    assert fit.overid.df == 1
    assert "single out" in fit.summary()


def test_data_without_noise(data, formula):
    fit = nr.fit_mpd(formula, data.assign(y=1 - data.c + 3 * data.x))
    assert_allclose(fit.params, [1, -1, 3])
    assert (fit.std_errors == 0).all()
    assert fit.overid.stat == 0
    assert "exactly" in fit.summary()
    assert_allclose(nr.combine_mpd(fit).params, [1, -1, 3])


def test_arrays_match_the_formula(data, formula, matrices):
    y, x, z = matrices(data)
    want = nr.fit_mpd(formula, data)
    fit = nr.fit_mpd(y.tolist(), x, instruments=z @ np.triu(np.ones((5, 5)))[:, ::-1])
    assert_allclose(fit.to_frame(), want.to_frame(), atol=1e-6)
    assert list(fit.first_stage.index) == ["x2"]
    assert_allclose(fit.predict(x[:3]), want.predict()[:3], atol=1e-6)


def test_pandas_arrays_align_by_label(data, formula):
    data = data.assign(Intercept=1)
    x, z = data[["Intercept", "c", "x"]], data[["Intercept", "c", "z1", "z2", "z3"]]
    fit, want = nr.fit_mpd(data.y, x[::-1], instruments=z.sample(frac=1)), nr.fit_mpd(formula, data)
    pd.testing.assert_series_equal(fit.params, want.params, atol=1e-6)
    assert_allclose(fit.predict(data[["x", "c", "Intercept"]]), want.predict(), atol=1e-6)


def test_a_fit_pickles_and_leaves_the_data_alone(data):
    before = data.copy()
    fit = nr.fit_mpd("y ~ g + np.tanh(c) + [x ~ z1 + z2]", data)
    pd.testing.assert_frame_equal(data, before)
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(data), fit.predict())


def test_summary_in_three_forms(data):
    summary = nr.fit_mpd(
        "y ~ `<b>_c` + [x ~ z1 + z2]", data.rename(columns={"c": "<b>_c"})
    ).summary()
    assert list(summary.tables) == ["Parameters", "First stage", "Over-identification"]
    assert "<b>_c" in summary
    assert "&lt;b&gt;_c" in summary.as_html()
    assert r"\_c" in summary.as_latex()


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("y ~ [x + c ~ z1]", {}, "x, c would need at least 2"),
        ("y ~ c + I(2 * c) + [x ~ z1]", {}, r"I\(2 \* c\) is zero or a combination"),
        ("y ~ c + [x ~ I(c + 1)]", {}, r"not identified.*I\(c \+ 1\)"),
        ("y ~ [x ~ z1 + z2 + z3]", {"clusters": "g"}, "4 moments but only 3 clusters"),
        ("y ~ 0", {}, "no regressor"),
        ("y ~ x", {"start": [0, 0]}, "moment function"),
        ("y ~ x", {"instruments": [1]}, "its own instruments"),
        ("y ~ x", {"divergence": "best"}, "Unknown divergence"),
        (np.ones(3), {}, "real numbers"),
    ],
)
def test_refusals(data, model, options, cause):
    with pytest.raises(nr.InputError, match=cause):
        nr.fit_mpd(model, data, **options)


def test_bad_arrays():
    with pytest.raises(nr.InputError, match=r"\(3, 1\), \(4, 2\)"):
        nr.fit_mpd(np.ones(3), np.ones((4, 2)))
    with pytest.raises(nr.InputError, match="2 parameters but only 2"):
        nr.fit_mpd([1, 2], np.eye(2))
    with pytest.raises(nr.InputError, match="instruments="):
        nr.fit_mpd([1, 2, 3], [1, 2, 4], [1, 0, 1])
    with pytest.raises(nr.InputError, match="No row"):
        nr.fit_mpd([], [])
