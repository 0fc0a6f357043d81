import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import netrecover as nr
from benchmarks.mpd_designs import DESIGNS


@pytest.fixture
def fit(data, formula):
    return nr.fit_mpd(formula, data)


def test_lr_is_the_difference_of_two_fits(data, fit):
    restricted = nr.fit_mpd("I(y - 2 * x) ~ 1 + [c ~ I(c + 0) + z1 + z2 + z3]", data)
    test = fit.test("x = 2")
    assert test.stat == approx(restricted.overid.stat - fit.overid.stat)
    assert_allclose(test.params, [*restricted.params, 2], atol=1e-6)


def test_ways_to_write_a_hypothesis(fit):
    gap = fit.params[["c", "x"]] - [0.5, 2]
    want = gap @ np.linalg.solve(fit.cov.loc[gap.index, gap.index], gap)
    for hypothesis in (
        "c = 0.5, x = 2",
        ["2 * c == 1", "-(x - 4) / 2 = 1e0"],
        "4 * `c` = x = 2",
        {"x": 2, "c": 0.5},
        ([[0, 1, 0], [0, 0, 1]], [0.5, 2]),
    ):
        test = fit.test(hypothesis, "wald")
        assert (test.stat, test.df, test.chi2_pvalue) == approx((want, 2, np.exp(-want / 2)))


def test_names_with_brackets(data):
    fit = nr.fit_mpd("y ~ C(g) + np.exp(c) + [x ~ z1 + z2]", data)
    params = fit.test("C(g)[T.b] = C(g)[T.c], np.exp(c) = 0.25").params
    assert (params["C(g)[T.b]"], params["np.exp(c)"]) == approx((params["C(g)[T.c]"], 0.25))


@pytest.mark.parametrize("options", [{}, {"blocks": 4}, {"smoothing": 3}, {"weights": "w"}])
def test_three_tests_agree_in_large_samples(simulate, formula, options):
    data = simulate(8000).assign(w=lambda data: np.exp(data.z1 / 2))
    fit = nr.fit_mpd(formula, data, **options)
    hypothesis = {"x": fit.params["x"] + 2 * fit.std_errors["x"]}
    assert_allclose([fit.test(hypothesis, m).stat for m in ("lr", "lm", "wald")], 4, rtol=0.12)


@pytest.mark.parametrize("options", [{}, {"blocks": 5}, {"adjusted": True}, {"divergence": 1}])
@pytest.mark.parametrize("method", ["jackknife", "wald", "profile", "scaled_profile"])
def test_intervals_end_where_the_test_rejects(data, formula, options, method):
    fit = nr.fit_mpd(formula, data, **options)
    for limit in fit.conf_int(0.9, method, "x").loc["x"]:
        assert fit.test({"x": limit}, method.replace("profile", "lr")).pvalue == approx(0.1, 1e-4)


def test_profile_interval_can_be_unbounded(simulate, formula):
    limits = nr.fit_mpd(formula, simulate(strength=0)).conf_int(method="profile", params="x")
    assert np.isinf(limits.to_numpy()).all()


def test_a_clustered_mean_gets_students_interval(data):
    from scipy.stats import ttest_1samp

    want = ttest_1samp(data.y.groupby(data.index // 20).mean(), 0)
    fit = nr.fit_mpd("y ~ 1", data, blocks=20)
    assert_allclose(fit.conf_int(method="wald").iloc[0], want.confidence_interval())
    assert_allclose(fit.conf_int().iloc[0], want.confidence_interval(), atol=1e-9)


def test_asymptotic_limits_are_the_textbook_ones(data, formula):
    fit = nr.fit_mpd(formula, data, cov_type="asymptotic")
    assert_allclose(fit.conf_int(method="wald").upper, fit.params + 1.959964 * fit.std_errors)
    assert fit.pvalues["c"] == approx(fit.test("c = 0", "wald").pvalue)


def test_first_stage_is_the_regressions_f(data, fit, matrices):
    _, x, z = matrices(data)
    full, short = (np.linalg.lstsq(part, x[:, 2])[1][0] for part in (z, z[:, :2]))
    ols = nr.fit_mpd("x ~ c + z1 + z2 + z3", data, cov_type="asymptotic")
    robust = ols.test("z1 = z2 = z3 = 0", "wald").stat / 3
    want = [1 - full / short, (short - full) / 3 / (full / 195), robust]
    assert_allclose(fit.first_stage.loc["x"], want)


def test_conditional_f_sees_regressors_that_share_their_instruments(data):
    twin = data.x + np.random.default_rng(5).standard_normal(200)
    fit = nr.fit_mpd("y ~ c + [x + twin ~ z1 + z2 + z3]", data.assign(twin=twin))
    assert (fit.first_stage.f > 20).all()
    assert (fit.first_stage.conditional_f < 5).all()
    assert "weak for x, twin" in fit.summary()


def test_weighted_overidentification_test_has_its_mean(simulate, formula):
    weights = np.tile([1, 1, 1, 8], 150)
    stats = [nr.fit_mpd(formula, simulate(600, s), weights=weights).overid.stat for s in range(150)]
    assert np.mean(stats) == approx(2, abs=0.5)


@pytest.mark.parametrize(
    "design",
    ["30 instruments, 250 rows, t3", "dynamic panel, 140 by 8", "peer effects, small world"],
)
def test_default_tests_hold_their_level(design):
    rng, pvalues = np.random.default_rng(0), []
    for _ in range(100):
        truth, model, options = DESIGNS[design](rng)
        fit = nr.fit_mpd(*model, **options)
        null = {fit.params.index[-1]: truth}
        pvalues.append([fit.overid.pvalue, fit.test(null).pvalue, fit.test(null, "wald").pvalue])
    assert (np.mean(np.less(pvalues, 0.05), axis=0) <= 0.1).all()
    assert (np.mean(np.less(pvalues, 0.5), axis=0) >= 0.3).all()


def test_j_of_normal_moments_is_hotellings_exact_test():
    from scipy.stats import f

    values = np.random.default_rng(1).standard_normal((25, 6))
    mean = values.mean(axis=0)
    square = 25 * mean @ np.linalg.solve(np.cov(values.T), mean)
    fit = nr.fit_mpd(lambda _, data: data, values, start=[])
    assert fit.overid.pvalue == fit.overid_j.pvalue == approx(f.sf(square * 19 / 24 / 6, 6, 19))
    assert fit.overid.stat == approx(2 * 25 * fit.distance)


@pytest.mark.parametrize("options", [{}, {"blocks": 10}, {"cov_type": "asymptotic"}])
def test_one_error_stands_behind_everything(data, formula, options):
    fit = nr.fit_mpd(formula, data, **options)
    assert_allclose(fit.std_errors**2, np.diag(fit.cov))
    assert_allclose(fit.tstats, fit.params / fit.std_errors)
    assert_allclose(fit.summary().tables["Parameters"], fit.to_frame())
    assert fit.conf_int(1 - fit.pvalues["c"]).lower["c"] == approx(0, abs=1e-6)


def test_delta_method(fit):
    c, x = fit.params[["c", "x"]]
    slopes = np.array([[0, 1 / x, -c / x**2], [0, np.exp(c), 2 * x]])
    named = fit.delta_method({"ratio": "c / x", "other": "exp(c) + x^2"})
    called = fit.delta_method(lambda b: [b["c"] / b["x"], np.exp(b["c"]) + b["x"] ** 2])
    for derived in named, called:
        assert_allclose(derived.params, [c / x, np.exp(c) + x**2])
        assert_allclose(derived.cov, slopes @ fit.cov @ slopes.T, rtol=1e-6)
    upper = named.conf_int(0.9).upper["ratio"]
    assert fit.test(f"c / x = {upper}").pvalue == approx(0.1)
    assert named.test({"ratio": upper}).pvalue == approx(0.1)


def test_editing_a_table_leaves_the_fit_alone(fit):
    before = fit.to_frame()
    for table in fit.params, fit.std_errors, fit.cov, fit.first_stage, fit.residuals:
        table.iloc[0] = 99.0
    assert fit.to_frame().equals(before)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda fit: fit.test("w = 0"), "Intercept, c, x"),
        (lambda fit: fit.test("x * c = 0", "lr"), "linear restrictions"),
        (lambda fit: fit.test("x = 0, x = 1"), "contradict"),
        (lambda fit: fit.test({"w": 0}), "no parameter w"),
        (lambda fit: fit.test({"x": np.nan}), "finite"),
        (lambda fit: fit.test([[1, 0]]), "3 parameters"),
        (lambda fit: fit.test("x = 0", "f"), "Unknown method"),
        (lambda fit: fit.conf_int(95), "between 0 and 1"),
        (lambda fit: fit.conf_int(0.05), "not alpha: did you mean 0.95"),
    ],
)
def test_refusals(fit, call, cause):
    with pytest.raises(nr.InputError, match=cause):
        call(fit)
