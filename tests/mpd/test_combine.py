import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import netrecover as nr
from benchmarks.mpd_designs import ERRORS, draw, trimmed_mse
from netrecover.mpd.inference.risk import simplex_minimum


def two_stage(y, x, z):
    return np.linalg.lstsq(z @ np.linalg.lstsq(z, x)[0], y)[0]


def test_is_the_weighted_mean_of_the_separate_fits(data, formula, matrices):
    mix = nr.combine_mpd(formula, data)
    assert list(mix.weights.index) == [-1, -0.5, 0, 1, "2SLS"]
    separate = [nr.fit_mpd(formula, data, gamma).params for gamma in (-1, -0.5, 0, 1)]
    assert_allclose(mix.params, mix.weights @ [*separate, two_stage(*matrices(data))], atol=1e-6)
    assert mix.weights.min() >= 0
    assert mix.weights.sum() == pytest.approx(1)
    assert mix.risk <= mix.risks.min() * (1 + 1e-9)
    assert_allclose(mix.predict({"c": [1], "x": [2]}), mix.params @ [1, 1, 2])
    assert "gamma -0.5" in mix.summary()


@given(seed=st.integers(0, 10_000), size=st.integers(1, 6), rank=st.integers(1, 6))
def test_simplex_minimum_meets_the_optimality_conditions(seed, size, rank):
    root = np.random.default_rng(seed).standard_normal((rank, size)) + 1
    risks = root.T @ root
    weights = simplex_minimum(risks)
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)
    assert (risks @ weights >= weights @ risks @ weights - 1e-7).all()


@pytest.mark.parametrize("size", [1, 3])
def test_jackknife_is_near_the_one_that_refits(simulate, formula, matrices, size):
    data = simulate(240, strength=0.3)
    units, weights = data.index // size, 1 + data.index % 2
    mix = nr.combine_mpd(formula, data, [-1], clusters=units, weights=weights)
    refits = {-1: [], "2SLS": []}
    for unit in units.unique():
        rest = units != unit
        root = np.sqrt(weights[rest].to_numpy())
        y, x, z = matrices(data[rest])
        refits["2SLS"].append(two_stage(y * root, x * root[:, None], z * root[:, None]))
        fit = nr.fit_mpd(formula, data[rest], clusters=units[rest], weights=weights[rest])
        refits[-1].append(fit.params)
    for name, estimates in refits.items():
        errors = np.sqrt(len(estimates) - 1) * np.std(estimates, axis=0)
        assert_allclose(mix.candidate_errors.loc[name], errors, rtol=0.03 if name == -1 else 1e-8)


@pytest.mark.parametrize("loss", ["all", "prediction", "x", ["c", "x"]])
@pytest.mark.parametrize("shrink", [True, False])
def test_weights_do_not_depend_on_units_or_order(data, formula, loss, shrink):
    changed = data.assign(y=data.y * 1e3, x=data.x * 1e-6, c=data.c * 1e5, z2=data.z2 * 7)[::-1]
    first, second = (nr.combine_mpd(formula, d, loss=loss, shrink=shrink) for d in (data, changed))
    assert ("2SLS" in first.weights) == shrink
    assert_allclose(first.weights, second.weights, atol=1e-3)


def test_each_loss_is_what_it_says(data, formula, matrices):
    _, x, _ = matrices(data)
    slope, other, both = (nr.combine_mpd(formula, data, loss=s) for s in ("x", "c", ["x", "c"]))
    assert_allclose(slope.risks + other.risks, both.risks)
    mix = nr.combine_mpd(formula, data, loss="prediction")
    fitted = x @ mix.fits[-1].cov.to_numpy() @ x.T
    assert mix.risks.loc[-1] == pytest.approx(fitted.trace() / len(x), rel=0.01)


def test_from_a_fit_and_with_other_candidates(data, formula):
    gammas = [0, "euclidean", nr.Mixture(0.5), 0]
    mix = nr.combine_mpd(nr.fit_mpd(formula, data, blocks=2), gammas=gammas)
    assert list(mix.weights.index) == [0, 1, "mixture 0.5", "2SLS"]
    assert_allclose(mix.params, nr.combine_mpd(formula, data, gammas, blocks=2).params, atol=1e-5)


def test_another_loss_reuses_the_fits(data, formula):
    first = nr.combine_mpd(formula, data)
    second = nr.combine_mpd(first, loss="x")
    assert second.fits == first.fits
    assert_allclose(second.weights, nr.combine_mpd(formula, data, loss="x").weights)


def test_offers_what_a_fit_does(data, formula):
    mix = nr.combine_mpd(f"{formula} | g", data, clusters=data.index // 4)
    assert_allclose(mix.std_errors**2, np.diag(mix.cov))
    assert_allclose(mix.residuals, data.y - mix.predict(data), atol=1e-9)
    assert mix.test({"x": mix.conf_int(params="x").lower["x"]}).pvalue == pytest.approx(0.05)
    assert mix.delta_method("2 * x").std_errors.item() == pytest.approx(2 * mix.std_errors["x"])
    assert mix.probabilities.sum() == pytest.approx(1)
    assert mix.overid.pvalue == mix.fits[-1].overid.pvalue
    assert_allclose(mix.baselines.estimate["2SLS"], mix.estimates.loc["2SLS"])


def test_moment_function(data, formula, matrices):
    y, x, z = matrices(data)
    mix = nr.combine_mpd(lambda b, _: z * (y - x @ b)[:, None], start=[0, 0, 0])
    assert list(mix.weights.index) == [-1, -0.5, 0, 1]
    want = nr.combine_mpd(formula, data).candidate_errors[:4]
    assert_allclose(mix.candidate_errors, want, rtol=1e-4)


def test_exact_identification(twelve):
    mix = nr.combine_mpd("y ~ [x ~ z1]", twelve)
    assert mix.params["x"] == pytest.approx(37 / 18)
    assert np.isnan(mix.fits[-1].score())


def test_candidates_without_an_estimate_are_reported(twelve):
    # The slope is 1 where z1 is 0 and 100 elsewhere, so no probabilities meet both moments.
    data = twelve.assign(y=twelve.x * (1 + 99 * twelve.z1) + twelve.z2 / 100)
    model = "y ~ 0 + [x ~ z1 + I(1 - z1)]"
    mix = nr.combine_mpd(model, data, [-1, -0.5])
    assert list(mix.failed) == [-1, -0.5]
    assert mix.weights.to_dict() == {"2SLS": 1}
    assert "Left out gamma -1" in mix.summary()
    with pytest.raises(nr.InfeasibleError):
        nr.combine_mpd(model, data, [-1], shrink=False)
    assert "no probability to 6 of the rows" in nr.fit_mpd(model, data, 1).summary()


def test_scores_pair_up_and_auto_takes_the_least(data, formula):
    mix = nr.combine_mpd(formula, data, shrink=False, blocks=4)
    scores = [fit.score() for fit in mix.fits.values()]
    assert_allclose(scores, mix.risks)
    assert scores[0].losses.shape == (50,)
    assert np.corrcoef(scores[0].losses, scores[1].losses)[0, 1] > 0.95
    assert nr.fit_mpd(formula, data, "auto", blocks=4).divergence.gamma == mix.risks.idxmin()


def test_leaves_2sls_aside_where_many_instruments_bias_it():
    rng = np.random.default_rng(0)
    samples = [draw(rng, 2.5, 1000, 30, 0.8, "normal") for _ in range(5)]
    weights = [nr.combine_mpd(y, x, instruments=z).weights["2SLS"] for y, x, z in samples]
    assert np.mean(weights) < 0.4


def test_lowers_the_risk_with_weak_instruments():
    rng, slopes = np.random.default_rng(0), []
    for design in list(itertools.product((5, 10), (0.3, 0.7), ERRORS)) * 8:
        y, x, z = draw(rng, 3, 100, *design)
        mix = nr.combine_mpd(y, x, instruments=z)
        slopes.append([mix.params["x1"], mix.estimates.loc[-1, "x1"]])
    combined, likelihood = trimmed_mse(pd.DataFrame(slopes))
    assert combined < 0.7 * likelihood


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"gammas": []}, "at least one gamma"),
        ({"loss": "w"}, "no parameter w"),
        ({"loss": []}, "loss"),
    ],
)
def test_refusals(data, formula, options, cause):
    with pytest.raises(nr.InputError, match=cause):
        nr.combine_mpd(formula, data, **options)
