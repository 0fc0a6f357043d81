import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

import netrecover as nr
from netrecover.divergence import as_divergence

NEAR_POLES = [pole + offset for pole in (0, -1) for offset in (-1e-6, -1e-12, 0, 1e-12, 1e-6)]
GAMMAS = [-3, -2, -0.95, -0.5, -0.05, 0.09, 0.5, 1, 2, 3.7, *NEAR_POLES]
DIVERGENCES = [*map(nr.CressieRead, GAMMAS), *map(nr.Mixture, (0, 1e-9, 0.3, 1 - 1e-9, 1))]
RATIOS = np.array([1e-3, 0.3, 0.9, 1.1, 7.0, 50.0])


def precise_phi(gamma, t):
    with mpmath.workdps(80):
        g, t = mpmath.mpf(gamma) + mpmath.mpf("1e-40"), mpmath.mpf(t)
        return float((t ** (g + 1) - (g + 1) * t + g) / (g * (g + 1)))


@pytest.mark.parametrize("gamma", GAMMAS)
def test_phi_keeps_its_digits_through_the_poles(gamma):
    expected = [precise_phi(gamma, t) for t in RATIOS]
    assert nr.CressieRead(gamma).phi(RATIOS) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("divergence", DIVERGENCES, ids=repr)
def test_the_parts_of_a_divergence_agree(divergence):
    t, step = RATIOS[1:], 1e-5 * RATIOS[1:]
    slope = divergence.slope(t)
    for function, derivative in (
        (divergence.phi, slope),
        (divergence.slope, divergence.curvature(t)),
    ):
        assert (function(t + step) - function(t - step)) / (2 * step) == pytest.approx(
            derivative, 1e-5
        )
    ratio, rate, conjugate = divergence.response(slope - divergence.origin)
    assert divergence.ratio(slope) == pytest.approx(t, rel=1e-9)
    assert rate * divergence.curvature(ratio) == pytest.approx(1)
    assert conjugate == pytest.approx(slope * t - divergence.phi(t), rel=1e-9)


def test_closed_forms_and_zeros():
    p, q = np.array([0.2, 0.8]), np.array([0.5, 0.5])
    assert nr.CressieRead(0)(p, q) == pytest.approx(p @ np.log(p / q))
    assert nr.CressieRead(-1)(p, q) == pytest.approx(q @ np.log(q / p))
    assert nr.CressieRead(1)(p, q) == pytest.approx(((p - q) ** 2 / q).sum() / 2)
    assert nr.CressieRead(0)([0, 1], q) == pytest.approx(np.log(2))
    assert nr.CressieRead(-1)([0, 1], q) == nr.Mixture(0.1)([0, 1], q) == np.inf
    assert nr.CressieRead(0)(q, [0, 1]) == np.inf
    assert nr.CressieRead(-1)(q, [0, 1]) == pytest.approx(np.log(2))


@given(st.floats(-3, 3), st.lists(st.floats(0.01, 100), min_size=4, max_size=4))
def test_swapping_the_arguments_reflects_gamma(gamma, values):
    p, q = np.reshape(values, (2, 2))
    assert nr.CressieRead(gamma)(p, q) == pytest.approx(
        nr.CressieRead(-1 - gamma)(q, p), 1e-9, 1e-12
    )


@pytest.mark.parametrize("weight", [0.02, 0.4, 0.9])
def test_each_parametrisation_of_the_mixture_optimises_its_own_objective(weight):
    values, q = np.arange(1.0, 7), np.full(6, 1 / 6)
    objectives = {
        nr.Mixture(weight): lambda p: (1 - weight) * p @ np.log(p / q) + weight * q @ np.log(q / p),
        nr.Mixture.from_entropy_weight(weight, 6): lambda p: (
            (1 - weight) * p @ np.log(p) - weight * np.log(p).sum()
        ),
    }
    rows = {"type": "eq", "fun": lambda p: [p.sum() - 1, p @ values - 4.5]}
    for mixture, objective in objectives.items():
        direct = minimize(objective, q, bounds=[(1e-6, 1)] * 6, constraints=rows, tol=1e-14).x
        assert nr.recover([values], [4.5], divergence=mixture).x.to_numpy() == pytest.approx(
            direct, abs=1e-6
        )


def test_series_align_by_label():
    p, q = pd.Series({"a": 0.2, "b": 0.8}), pd.Series({"b": 0.8, "a": 0.2})
    assert nr.CressieRead(0)(p, q) == 0


def test_names_and_text():
    assert as_divergence("Hellinger") == as_divergence("-0.5") == nr.CressieRead(-0.5)
    assert as_divergence("mixture:0.25") == nr.Mixture(0.25)
    for bad in ("cosine", float("nan"), None, "mixture:2"):
        with pytest.raises(nr.InputError):
            as_divergence(bad)
