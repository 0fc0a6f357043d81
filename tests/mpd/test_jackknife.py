"""The default standard errors against real refits, and parameters that one unit decides."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import netrecover as nr


def refit_errors(model, data, groups, **options):
    estimates = [nr.fit_mpd(model, data[groups != g], **options).params for g in np.unique(groups)]
    return np.sqrt(len(estimates) - 1) * np.std(estimates, axis=0)


@pytest.fixture
def skewed(simulate):
    data = simulate(48, seed=2, strength=1.0)
    return data.assign(c=np.exp(data.c), id=data.index // 3, t=data.index % 3, n=np.exp(data.y / 5))


@pytest.mark.parametrize("clusters", [None, "id"])
@pytest.mark.parametrize(
    ("model", "options", "tolerance"),
    [
        ("y ~ c + x", {}, 1e-9),
        ("y ~ c + [x ~ z1]", {"weights": "n"}, 1e-9),
        ("y ~ c + [x ~ z1] | t", {}, 1e-9),
        ("y ~ c + x | id + t", {}, 1e-9),
        ("y ~ c + x | g + t", {}, 0.05),
        ("y ~ c + [x ~ z1 + z2]", {}, 0.05),
        ("y ~ c + [x ~ z1 + z2]", {"divergence": 1}, 0.05),
        ("n ~ c + x", {"family": "poisson"}, 0.05),
        ("n ~ x | t", {"family": "poisson"}, 0.1),
    ],
)
def test_agrees_with_refits(skewed, model, options, tolerance, clusters):
    groups = skewed.index if clusters is None else skewed[clusters]
    want = refit_errors(model, skewed, groups, clusters=clusters, **options)
    assert_allclose(
        nr.fit_mpd(model, skewed, clusters=clusters, **options).std_errors, want, tolerance
    )


def test_slight_leverage_may_be_ignored(simulate, formula, monkeypatch):
    data = simulate(12_000)
    errors = []
    for cheap in 0, np.inf:
        monkeypatch.setattr("netrecover.mpd.inference.jackknife._CHEAP", cheap)
        errors.append(nr.fit_mpd(formula, data, blocks=3).std_errors)
    assert_allclose(*errors, rtol=0.002)


@pytest.mark.parametrize("family", ["linear", "poisson"])
@pytest.mark.parametrize("clusters", ["id", ["id", "t"]])
@pytest.mark.parametrize("effects", ["| id + t", "+ C(id) + C(t)", "+ C(t) | id"])
def test_a_single_treated_cluster_has_no_small_p_value(simulate, effects, clusters, family):
    data = (
        simulate(240)
        .assign(id=np.arange(240) // 8, t=np.arange(240) % 8)
        .sample(200, random_state=0)
    )
    data = data.assign(law=(data.id == 4) & (data.t > 3), y=np.exp(data.y / 5))
    fit = nr.fit_mpd(f"y ~ law + [x ~ z1 + z2] {effects}", data, clusters=clusters, family=family)
    assert (fit.pvalues["law"], fit.test("law = 0").pvalue) == (1, 1)
    assert np.isinf(fit.conf_int(method="profile", params="law")).all(axis=None)
    assert fit.pvalues["x"] < 0.05
    assert "alone decides" in fit.summary()


def test_a_mistyped_base_level_spares_the_other_contrasts(data):
    data.loc[0, "g"] = "A"
    fit, clean = nr.fit_mpd("y ~ g + c", data), nr.fit_mpd("y ~ g + c", data[1:])
    assert (fit.pvalues.drop("c") == 1).all()
    for hypothesis, same in {
        "g[T.b] = g[T.a]": "g[T.b] = 0",
        "g[T.a] = g[T.b] = g[T.c] = 0": "g[T.b] = g[T.c] = 0",
    }.items():
        test, want = fit.test(hypothesis), clean.test(same)
        assert (test.df, test.pvalue) == pytest.approx((want.df, want.pvalue), rel=1e-3)


def test_few_rows_or_clusters_do_not_make_a_test_certain(data):
    fit = nr.fit_mpd("y ~ c + rare", data.assign(rare=data.index < 3))
    test = fit.test({"rare": fit.conf_int().upper["rare"] + 5})
    assert (test.stat, test.pvalue > 0) == (np.inf, True)
    with pytest.raises(nr.InputError, match="The most is 2"):
        nr.fit_mpd("y ~ c + x", data, clusters="g").test("Intercept = c = x = 0")


def test_p_value_is_exact_for_two_treated_clusters_with_normal_errors():
    treated, draws = np.arange(20) < 2, np.random.default_rng(0).standard_normal((20, 200_000))
    x = np.column_stack([np.ones(20), treated])
    shifts = np.array([np.linalg.pinv(x * row[:, None])[1] for row in 1 - np.eye(20)]) @ draws
    t = abs(np.linalg.pinv(x)[1] @ draws) / (np.sqrt(19) * shifts.std(axis=0))
    fit = nr.fit_mpd(
        "y ~ d", pd.DataFrame({"y": draws[:, 0], "d": treated}), clusters=np.arange(20)
    )
    critical = (fit.conf_int().upper["d"] - fit.params["d"]) / fit.std_errors["d"]
    assert np.mean(t > critical) == pytest.approx(0.05, abs=0.003)
