"""HARD_PROBLEMS=2000 runs the whole set."""

import os

import numpy as np
import pytest

import netrecover as nr
from tests.inverse import hard_problems as hard

COUNT = int(os.environ.get("HARD_PROBLEMS", "250"))


@pytest.mark.parametrize("first", range(0, COUNT, 50))
def test_each_is_solved_or_refused_with_a_proof(first):
    for seed in range(first, first + 50):
        feasible, problem = hard.generate(seed)
        if feasible:
            fit = nr.recover(**problem)
            assert (
                hard.optimality_error(problem, fit.x.to_numpy(), fit.solution.multipliers) < 1e-8
            ), seed
        else:
            with pytest.raises(nr.InfeasibleError) as caught:
                nr.recover(**problem)
            assert hard.proves_infeasibility(problem, caught.value.certificate), seed


@pytest.mark.parametrize("first", range(0, 125, 25))
def test_the_same_with_bands_noise_and_limits(first):
    for seed in range(first, first + 25):
        problem = hard.generate_with_limits(seed)
        fit = nr.recover(**problem)
        assert hard.duality_gap(problem, fit.x.to_numpy(), fit.multipliers.to_numpy()) < 1e-7, seed
        assert np.isfinite(fit.x).all()


@pytest.mark.parametrize("divergence", [-1, -0.5, 0, nr.Mixture(0.4)])
@pytest.mark.parametrize("seed", range(4))
def test_each_unknown_may_have_its_own_unit(seed, divergence):
    rng = np.random.default_rng(seed)
    A, units = rng.random((15, 25)) * (rng.random((15, 25)) < 0.4), 10 ** rng.uniform(-9, 9, 25)
    A, truth = np.vstack([A, A[:3] + A[3:6]]) / units, rng.lognormal(size=25) * units
    prior = truth * 1000.0 ** rng.uniform(-1, 1, 25)
    fit = nr.recover(A, A @ truth, prior, divergence, total=None)
    problem = {"A": A, "y": A @ truth, "prior": prior, "divergence": fit.divergence, "total": None}
    assert hard.optimality_error(problem, fit.x.to_numpy(), fit.multipliers.to_numpy()) < 1e-8
