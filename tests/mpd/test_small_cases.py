"""Small inputs with known answers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import netrecover as nr

FIVE = pd.DataFrame({"v": [1, 2, 3, 4, 5]})


def test_exogenous_columns_are_instruments(twelve):
    fit = nr.fit_mpd("y ~ [x ~ z1 + z2]", twelve)
    assert fit.params.to_dict() == approx({"Intercept": 0.609273, "x": 2.061125}, abs=1e-6)


@pytest.mark.parametrize("kind", [int, bool, "boolean", "Int64", "uint8"])
def test_one_instrument(twelve, kind):
    fit = nr.fit_mpd("y ~ [x ~ z1]", twelve.astype({"z1": kind}))
    assert fit.params["x"] == approx(2.055556, abs=1e-6)


def test_no_brackets_is_least_squares(twelve):
    assert nr.fit_mpd("y ~ x", twelve).params["x"] == approx(2.075758, abs=1e-6)


def test_no_intercept_from_a_formula_and_from_vectors(twelve):
    y, x, z = (twelve[name].to_numpy() for name in ("y", "x", "z2"))
    for fit in nr.fit_mpd("y ~ 0 + [x ~ z2]", twelve), nr.fit_mpd(y, x, instruments=z):
        assert fit.params.to_dict() == approx({"x": 2.164659}, abs=1e-6)
        assert fit.overid.df == 0
        assert np.isnan(fit.overid.pvalue)
        assert "2.1647" in fit.summary()
        assert "Over-identification" not in fit.summary()


def test_redundant_instrument_is_named(twelve):
    fit = nr.fit_mpd("y ~ [x ~ z1 + z2 + both]", twelve.assign(both=twelve.z1 + twelve.z2))
    assert_allclose(fit.params, [0.609273, 2.061125], atol=1e-6)
    assert fit.overid.df == 1
    assert "imply it: both" in fit.summary()


def test_clusters_with_gaps_in_their_ids(twelve):
    fit = nr.fit_mpd(
        "y ~ [x ~ z1]", twelve, clusters=np.repeat([1, 9, 20, 21, 50, 70], 2), cov_type="asymptotic"
    )
    assert fit.std_errors["x"] == approx(0.237474, abs=1e-6)


def test_prediction_keeps_the_new_index(twelve):
    fit = nr.fit_mpd("y ~ [x ~ z1 + z2]", twelve)
    assert fit.predict(pd.DataFrame({"x": [10]}, ["new"])).to_dict() == approx({"new": 21.22052})
    assert fit.predict({"x": 10}).tolist() == approx([21.22052])


@pytest.mark.parametrize("formula", ["y ~ [x ~ z1 + y]", "y ~ y + x"])
def test_outcome_cannot_explain_itself(twelve, formula):
    with pytest.raises(nr.InputError, match="outcome y on the right"):
        nr.fit_mpd(formula, twelve)


def test_extreme_units(twelve):
    fit = nr.fit_mpd("y ~ [x ~ z1 + z2]", twelve.assign(x=twelve.x * 1e8, z2=twelve.z2 * 1e-8))
    assert fit.params["x"] * 1e8 == approx(2.061125, abs=1e-6)


def test_irrelevant_instrument(twelve):
    data = twelve.assign(z=[1, 1, 0, 0, 1, 0, 0, 1, 1, 0, 0, 1])
    with pytest.raises(nr.InputError, match=r"not identified.*unrelated to x"):
        nr.fit_mpd("y ~ [x ~ z]", data)
    assert nr.weak_instrument_interval("y ~ [x ~ z]", data).intervals == [(-np.inf, np.inf)]


@pytest.mark.parametrize("divergence", [-2, -1, -0.5, 0, 1, 2, nr.Mixture(0.5)])
def test_mean_outside_the_data(divergence):
    test = nr.fit_mpd("v ~ 1", FIVE, divergence).test("Intercept = 6")
    assert (test.stat, test.pvalue, test.probabilities) == (np.inf, 0, None)


def test_adjusted_likelihood_is_finite_outside_the_data():
    later = nr.fit_mpd("v ~ 1", FIVE).test("Intercept = 6", adjusted=True)
    at_once = nr.fit_mpd("v ~ 1", FIVE, adjusted=True).test("Intercept = 6")
    assert (later.stat, at_once.stat) == approx((2.730389, 2.730389), abs=1e-6)


def test_mean_at_the_edge_of_the_data():
    fit = nr.fit_mpd("v ~ 1", FIVE)
    assert fit.test("Intercept = 4.999").stat == approx(56.6, abs=0.05)
    assert fit.test("Intercept = 5").stat == np.inf
    assert fit.test("Intercept = 1").stat == np.inf
    # Entropy allows zeros. With a free total the last row keeps its fifth and the rest lose theirs.
    entropy = fit.refit(0).test("Intercept = 5")
    assert entropy.stat == approx(2 * 5 * 0.8)
    assert_allclose(entropy.probabilities, [0, 0, 0, 0, 1], atol=1e-9)


def test_euclidean_probabilities_stop_at_zero():
    tested = nr.fit_mpd("v ~ 1", FIVE, 1).test("Intercept = 1.5")
    fitted = nr.fit_mpd(lambda _, data: data - 1.5, FIVE, 1, start=[])
    for result in tested, fitted:
        assert_allclose(result.probabilities * 12, [7, 4, 1, 0, 0], atol=1e-8)
    assert "no probability to 2 of the rows" in fitted.summary()
    assert fitted.overid.stat == approx(tested.stat)
