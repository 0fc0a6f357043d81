import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import netrecover as nr
from benchmarks.bench_mpd import covers, draw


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
        assert (test.stat, test.df, test.pvalue) == approx((want, 2, np.exp(-want / 2)))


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
@pytest.mark.parametrize("method", ["jackknife", "wald", "profile"])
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
    assert_allclose(fit.conf_int().iloc[0], want.confidence_interval(), atol=0.01)


def test_wald_limits_are_the_textbook_ones(fit):
    assert_allclose(fit.conf_int(method="wald").upper, fit.params + 1.959964 * fit.std_errors)
    assert fit.pvalues["c"] == approx(fit.test("c = 0", "jackknife").pvalue)


def test_first_stage_is_the_regressions_f(data, fit, matrices):
    _, x, z = matrices(data)
    full, short = (np.linalg.lstsq(part, x[:, 2])[1][0] for part in (z, z[:, :2]))
    ols = nr.fit_mpd("x ~ c + z1 + z2 + z3", data)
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


@pytest.mark.parametrize("clusters", [None, np.arange(500) // 10], ids=["rows", "clusters"])
def test_coverage_with_500_rows(clusters):
    rng, hits = np.random.default_rng(0), []
    for _ in range(800):
        y, x, z = draw(rng, 70, 500, 5, 0.5, "heteroskedastic", clusters)
        hits.append(covers(nr.fit_mpd(y, x, instruments=z, clusters=clusters)))
    assert 0.93 <= np.mean(hits) <= 0.97


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda fit: fit.test("w = 0"), "Intercept, c, x"),
        (lambda fit: fit.test("x * c = 0"), "linear restrictions"),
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
