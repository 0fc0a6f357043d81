import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog

import netrecover as nr


def simulated(seed, rows=15, columns=40, dispersion=2.0):
    """Truth drawn around the prior with variance `dispersion * prior`."""
    rng = np.random.default_rng(seed)
    A = 1.0 * (rng.random((rows, columns)) < 0.25)
    prior = rng.lognormal(3, 1, columns)
    return A, prior, rng.gamma(prior / dispersion, dispersion), rng


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_bounds_match_linprog(signed, unit):
    A, prior, truth, rng = simulated(0, 8, 14)
    A[0] *= rng.choice([-1, 1], 14) if signed else 1
    A[:, -1] = 0
    sums = np.vstack([np.eye(14), rng.integers(-1, 2, (5, 14))])
    solved = [[linprog(sign * c, A_eq=A, b_eq=A @ truth) for sign in (1, -1)] for c in sums]
    expected = np.array([[r.fun if r.success else -np.inf for r in pair] for pair in solved]) * [
        1,
        -1,
    ]
    fit = nr.recover(A, unit * A @ truth, unit * prior, total=None)
    assert fit.bounds(sums=sums).to_numpy() / unit == pytest.approx(expected, abs=1e-6)
    assert fit.bounds([3, 1]).to_numpy() / unit == pytest.approx(expected[[3, 1]], abs=1e-6)


def test_bounds_respect_noise_total_and_limits_but_not_the_prior():
    A = pd.DataFrame([[1, 1, 0]], columns=["a", "b", "c"])
    fit = nr.recover(A, [6], [1, 0, 1], total=10, sd=0.5, maximum={"b": 2})
    assert fit.bounds().to_numpy() == pytest.approx(np.array([[3, 7], [0, 2], [3, 5]]))
    assert fit.bounds(sums={"ac": ["a", "c"]}).loc["ac"].tolist() == pytest.approx([8, 10])


@pytest.mark.parametrize("level", [0.3, 2])
@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("law", ["gamma", "poisson"])
def test_intervals_cover_small_flows_and_zeros(level, fixed, law):
    rng, hits = np.random.default_rng(0), []
    for _ in range(40):
        A, prior = 1.0 * (rng.random((12, 40)) < 0.25), level * rng.lognormal(0, 0.7, 40)
        truth = 1.0 * getattr(rng, law)(prior)
        fit = nr.recover(A, A @ truth, prior, total=truth.sum() if fixed else None, dispersion=1)
        ends = fit.intervals()
        hits.extend((ends["lower"] <= truth + 1e-7) & (truth <= ends["upper"] + 1e-7))
    assert 0.85 <= np.mean(hits) <= 0.97


def test_the_rank_ignores_units():
    rng = np.random.default_rng(0)
    A, units = rng.normal(size=(12, 12)), np.geomspace(1e-9, 1e9, 12)
    assert nr.recover(A / units, A.sum(axis=1), units, total=None).rank == 12


@pytest.mark.parametrize("gamma", [-1, 0, 1])
@pytest.mark.parametrize(("noise", "dispersion"), [(0, 2.0), (0, None), (6, 2.0), (6, None)])
def test_intervals_cover_under_their_own_model(gamma, noise, dispersion):
    cells, sums = [], []
    for seed in range(60):
        A, prior, truth, rng = simulated(seed)
        y = A @ truth + noise * rng.normal(size=15)
        fit = nr.recover(A, y, prior, gamma, total=None, sd=noise, dispersion=dispersion)
        rows = 1.0 * (rng.random((5, 40)) < 0.2)
        for hits, ends, true in (
            (cells, fit.intervals(), truth),
            (sums, fit.intervals(sums=rows), rows @ truth),
        ):
            assert (ends["lower"] >= 0).all()
            hits.extend((ends["lower"] <= true + 1e-7) & (true <= ends["upper"] + 1e-7))
    assert 0.85 <= np.mean(cells) <= 0.95
    assert 0.85 <= np.mean(sums) <= 0.95


def test_the_posterior_is_the_gaussian_one_with_shared_errors():
    from dataclasses import replace

    A, prior, truth, rng = simulated(1)
    shared = sp.csr_array(prior[:, None] * 0.1 * (rng.random((40, 3)) < 0.5))
    fit = nr.recover(A, A @ truth, prior, 1, total=None, sd=3, dispersion=2)
    fit = replace(fit, shared=shared)
    before = np.diag(2 * prior) + (shared @ shared.T).toarray()

    def after(rows):
        return np.linalg.inv(np.linalg.inv(before) + rows.T @ rows / 9)

    assert fit.intervals()["sd"].to_numpy() == pytest.approx(np.sqrt(after(A).diagonal()))
    candidates = 1.0 * (rng.random((6, 40)) < 0.2)
    ranked = fit.rank_measurements(candidates, sd=3, picks=3).sort_index()
    left = [after(np.vstack([A, row])).trace() for row in candidates]
    assert ranked["share"].to_numpy() == pytest.approx(1 - left / after(A).trace())
    known = A
    for place in (1, 2, 3):
        taken = ranked["pick"].fillna(9).to_numpy() < place
        traces = [after(np.vstack([known, row])).trace() for row in candidates]
        pick = np.where(taken, np.inf, traces).argmin()
        assert ranked["pick"][pick] == place
        known = np.vstack([known, candidates[pick]])


def test_what_is_already_known_has_no_uncertainty_to_remove():
    A, prior, truth, _ = simulated(2)
    fit = nr.recover(A, A @ truth, prior, total=None)
    ends = fit.intervals(sums=A[:1] + A[1:2])
    assert ends.iloc[0, :2].tolist() == pytest.approx([(A[0] + A[1]) @ truth] * 2)
    assert fit.rank_measurements(A[:1] + A[1:2])["share"].tolist() == [0]


@pytest.mark.parametrize("sd", [0, 4])
def test_leaving_one_out_equals_a_refit_where_the_problem_is_quadratic(sd):
    A, prior, truth, _ = simulated(3, dispersion=0.2)
    arguments = {"prior": prior, "divergence": 1, "total": None, "sd": sd, "dispersion": 0.2}
    fit = nr.recover(A, A @ truth, **arguments)
    for row, (residual, influence) in fit.leave_one_out()[["residual", "influence"]].iterrows():
        refit = nr.recover(A, np.where(np.arange(15) == row, np.nan, A @ truth), **arguments)
        assert residual == pytest.approx(A[row] @ (truth - refit.x), rel=1e-6)
        assert influence == pytest.approx(((fit.x - refit.x) ** 2 / (0.2 * prior)).sum(), rel=1e-6)


def test_model_evaluation():
    fit = nr.recover([[1, 1, 0, 0], [0, 0, 1, 1]], [0.5, 0.5], [1, 1, 3, 3])
    assert fit.normalized_entropy == pytest.approx(1)
    assert fit.distance == pytest.approx(np.log(4 / 3) / 2)
    assert fit.rank == 2
    assert "2 for 4 unknowns" in fit.summary()


def test_the_dispersion_is_learned():
    A, prior, truth, rng = simulated(4, 300, 900, dispersion=3)
    fit = nr.recover(A, A @ truth + 5 * rng.normal(size=300), prior, total=None, sd=5)
    assert fit.dispersion == pytest.approx(3, rel=0.2)


def test_data_in_which_every_measurement_is_implied_cannot_choose():
    margins = np.vstack([np.kron(np.eye(3), np.ones(3)), np.kron(np.ones(3), np.eye(3))])
    y, prior = margins @ np.arange(1, 10), np.arange(9, 0, -1)
    fit = nr.recover(margins, y, prior, "auto", total=None)
    assert np.isnan(fit.score())
    assert fit.divergence == nr.CressieRead(0)


def test_repeated_measurements_are_held_out_together():
    A, prior, truth, _ = simulated(5)
    once, twice = (nr.recover(B, B @ truth, prior, total=None) for B in (A, np.vstack([A, A])))
    assert twice.score().losses == pytest.approx(once.score().losses, rel=1e-3)


@pytest.mark.parametrize("gamma", [-2, -1, 0.5, 2])
def test_a_refit_equals_a_fresh_fit(gamma):
    A, prior, truth, _ = simulated(6)
    refit = nr.recover(A, A @ truth, prior, total=None).refit(gamma / 2).refit(gamma)
    assert refit.x.to_numpy() == pytest.approx(nr.recover(A, A @ truth, prior, gamma, None).x)


@pytest.mark.parametrize("kind", [np.array, sp.csc_array])
def test_a_fit_does_not_change_with_its_inputs(kind):
    A = kind(np.kron(np.eye(200), [1.0, 1.0]))
    fit = nr.recover(A, np.full(200, 4), total=None)
    A *= 2
    assert fit.bounds({"first": [0]}).loc["first"].tolist() == pytest.approx([0, 4])


@pytest.mark.parametrize("sd", [None, 0.5])
def test_bounds_among_many_unknowns_are_those_of_the_whole_program(sd):
    from scipy.optimize import linprog

    rng = np.random.default_rng(0)
    A = rng.integers(-1, 4, (15, 1500)) * (rng.random((15, 1500)) < 0.4)
    A[0], most = 1, np.where(np.arange(1500) % 50 == 0, 0.5, np.inf)
    y, sums = A @ rng.uniform(0.1, 0.4, 1500), rng.normal(size=(3, 1500))
    fit = nr.recover(A, y, total=None, sd=sd, minimum=0.05, maximum=most)
    rows = np.vstack([A, -A]), np.append(y, -y) + 2 * (sd or 0)
    limits = [(0.05, end) for end in most]
    expected = [[s * linprog(s * c, *rows, bounds=limits).fun for s in (1, -1)] for c in sums]
    assert fit.bounds(sums=sums).to_numpy() == pytest.approx(np.array(expected), rel=1e-7)
