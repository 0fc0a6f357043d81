import pickle
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import netrecover as nr

DIVERGENCES = [*map(nr.CressieRead, (-2, -1, -0.5, 0, 0.5, 1, 2)), nr.Mixture(0.3), nr.Mixture(0.9)]
every_divergence = pytest.mark.parametrize("divergence", DIVERGENCES, ids=str)


def planted(divergence, rows=8, columns=30, seed=0):
    """A matrix with a redundant row, a prior, and the x that chosen multipliers give."""
    rng = np.random.default_rng(seed)
    A = 1.0 * (rng.random((rows, columns)) < min(0.4, 8 / rows))
    A[-1] = A[0] + A[1]
    prior, u = rng.lognormal(0, 1, columns), rng.normal(size=rows) @ A
    gamma = getattr(divergence, "gamma", None)
    if gamma is None:  # solve the mixture's first-order condition by bisection
        a, low, high = divergence.alpha, np.full(columns, -40.0), np.full(columns, 40.0)
        for _ in range(80):
            middle = (low + high) / 2
            above = (1 - a) * middle + a * (1 - np.exp(-middle)) > u / abs(u).max()
            low, high = np.where(above, low, middle), np.where(above, middle, high)
        return A, prior, prior * np.exp(low)
    u *= (1.5 if gamma > 0 else 0.9) / abs(u).max() / (abs(gamma) or 0.5)
    return A, prior, prior * (np.maximum(1 + gamma * u, 0) ** (1 / gamma) if gamma else np.exp(u))


@every_divergence
@pytest.mark.parametrize(("rows", "columns"), [(8, 30), (250, 2000)])
def test_planted_solutions(divergence, rows, columns):
    A, prior, x = planted(divergence, rows, columns)
    fit = nr.recover(sp.csr_matrix(A), A @ x, prior, divergence, total=None)
    assert fit.x.to_numpy() == pytest.approx(x, rel=1e-7, abs=1e-8)


@every_divergence
@pytest.mark.parametrize("fixed_total", [True, False])
def test_newton_agrees_with_cvxpy_on_every_kind_of_row_and_limit(divergence, fixed_total):
    A, prior, x = planted(nr.CressieRead(-0.5), seed=1)
    loads, nan = A @ x, np.nan
    prior *= x.sum() / prior.sum()
    arguments = {
        "y": loads * [1, 1, 1.1, 0.8, nan, nan, 1.3, 1],
        "sd": [0, 0, 1, 1, 0, 0, 1, 0],
        "lower": loads * [nan, nan, nan, nan, 1.05, 0.2, nan, nan],
        "upper": loads * [nan, nan, nan, nan, nan, 3.0, 1.02, nan],
        "confidence": np.linspace(0.5, 3, 30),
        "frozen": {2: x[2]},
        "total": x.sum() if fixed_total else None,
    }
    free = nr.recover(A, prior=prior, divergence=divergence, **arguments).x
    arguments |= {"minimum": {0: free[0] + 0.2}, "maximum": {int(free.argmax()): 0.9 * free.max()}}
    ours = nr.recover(A, prior=prior, divergence=divergence, **arguments)
    theirs = nr.recover(A, prior=prior, divergence=divergence, solver="cvxpy", **arguments)
    assert ours.x.to_numpy() == pytest.approx(theirs.x, abs=3e-4)
    assert ours.multipliers[2:7].to_numpy() == pytest.approx(theirs.multipliers[2:7], abs=1e-3)
    assert ours.x[[0, free.argmax(), 2]].tolist() == pytest.approx(
        [free[0] + 0.2, 0.9 * free.max(), x[2]]
    )


class ReverseChiSquare(nr.Divergence):
    slope_range = (-np.inf, 0.5)

    def phi(self, t):
        return (t - 1) ** 2 / (2 * t)

    def slope(self, t):
        return (1 - t**-2) / 2

    def ratio(self, u):
        return (1 - 2 * u) ** -0.5

    def curvature(self, t):
        return t**-3

    def expression(self, t):
        return (t - 2 + cp.inv_pos(t)) / 2


@pytest.mark.parametrize("solver", ["newton", "cvxpy"])
def test_both_solvers_accept_a_new_divergence(solver):
    A, prior, x = planted(nr.CressieRead(-2))
    fit = nr.recover(A, A @ x, prior, ReverseChiSquare(), total=None, solver=solver)
    assert fit.x.to_numpy() == pytest.approx(x, rel=1e-4)


def test_extra_convex_constraints():
    fit = nr.recover([[1, 1, 0]], [0.8], constraints=lambda x: [cp.norm(x[:1] - 0.7) <= 0.1])
    assert fit.x.tolist() == pytest.approx([0.6, 0.2, 0.2], abs=1e-6)
    assert fit.refit(-1).x[0] == pytest.approx(0.6, abs=1e-6)
    with pytest.raises(nr.InfeasibleError, match="extra constraints"):
        nr.recover([[1, 1, 0]], [0.8], constraints=lambda x: [x[0] >= 0.9])
    with pytest.raises(nr.InputError, match="convex"):
        nr.recover([[1, 1, 0]], [0.8], constraints=lambda x: [cp.square(x[0]) >= 0.1])


def test_a_noisy_row_has_its_closed_form():
    fit = nr.recover([[1]], [14], [10], 1, total=None, sd=2, dispersion=0.4)
    assert fit.x[0] == pytest.approx(12)  # the prior and the reading have equal variances


@given(st.integers(-9, 9), st.sampled_from(DIVERGENCES), st.booleans(), st.booleans())
def test_units_never_matter(power, divergence, fixed_total, with_prior):
    A, prior, x = planted(nr.CressieRead(0))
    y = A @ x * np.linspace(0.97, 1.03, 8)

    def fit(c):
        total = c * x.sum() if fixed_total else None
        return (
            nr.recover(
                A, c * y, c * prior if with_prior else None, divergence, total, sd=0.05 * c * y
            ).x
            / c
        )

    assert fit(10.0**power).to_numpy() == pytest.approx(fit(1.0), rel=1e-7, abs=1e-9)


def test_labels_align_and_come_back():
    A = pd.DataFrame([[1, 1, 0], [0, 1, 1]], ["north", "south"], ["a", "b", "c"])
    prior = pd.Series({"c": 0.0, "b": 1.0, "a": 5.0})
    fit = nr.recover(A, {"south": 3, "north": 10}, prior, total=None)
    assert fit.x.to_dict() == pytest.approx({"a": 7, "b": 3, "c": 0})
    assert fit.fitted.to_dict() == pytest.approx({"north": 10, "south": 3})
    assert pickle.loads(pickle.dumps(fit)).summary() == fit.summary()


def test_a_missing_measurement_is_left_out():
    fit = nr.recover([[1, 0], [0, 1]], [4, np.nan], [1, 2], total=None)
    assert fit.x.tolist() == pytest.approx([4, 2])
    assert np.isnan(fit.residuals[1])


@every_divergence
@pytest.mark.parametrize("solver", ["newton", "cvxpy"])
def test_forced_zeros_are_zero_for_every_gamma(divergence, solver):
    # No count is zero, yet the first two rows leave nothing for the third unknown.
    A, prior = [[1, 1, 0, 0], [1, 1, 1, 0], [0, 0, 1, 1]], [1, 3, 2, 2]
    fit = nr.recover(A, [8, 8, 5], prior, divergence, total=None, solver=solver)
    assert fit.x.tolist() == pytest.approx([2, 6, 0, 5], abs=1e-9 if solver == "newton" else 1e-4)
    if solver == "newton" and getattr(divergence, "gamma", -1) <= -1:
        assert fit.distance == np.inf
        assert "force these to zero: 2" in fit.summary()


def test_a_conflict_names_its_rows_and_its_size():
    A = pd.DataFrame(np.eye(4)[[0, 1, 1, 2, 3]], ["a", "in", "out", "b", "c"])
    with pytest.raises(nr.InfeasibleError, match=r"in \(100\), out \(120\).*off by 10 ") as caught:
        nr.recover(A, [5, 100, 120, 6, 7], total=None)
    assert caught.value.rows == ["in", "out"]
    assert pickle.loads(pickle.dumps(caught.value)).shortfall == pytest.approx(10)


@pytest.mark.parametrize(
    ("arguments", "rows"),
    [
        ({"y": [5, 6, 1]}, [0, 1]),
        ({"y": [5, -1, 1]}, [1]),
        ({"y": [0, 2, 1]}, [0, 1]),
        ({"y": [5, 2, 1], "prior": [1, 1, 0]}, [2]),
        ({"y": [5, 2, 1], "maximum": 2.5}, [0, 1]),
        ({"y": [5, 2, 1], "prior": [1, 1, 3], "frozen": [2]}, [2]),
        ({"y": [5, np.nan, 1], "lower": [np.nan, 6, np.nan]}, [0, 1]),
        ({"y": [5, 2, 1], "upper": [4, 9, 9]}, [0]),
    ],
)
@pytest.mark.parametrize("solver", ["newton", "cvxpy"])
def test_each_kind_of_conflict(arguments, rows, solver):
    with pytest.raises(nr.InfeasibleError) as caught:
        nr.recover([[1, 1, 0], [1, 0, 0], [0, 0, 1]], total=None, solver=solver, **arguments)
    assert caught.value.rows == rows


@pytest.mark.parametrize(
    ("y", "sd"), [([30, 50], None), ([30, 50], 5), ([30, 50], 20), ([0.9, 0.9], 0.01)]
)
def test_data_far_outside_the_total_point_to_a_free_total(y, sd):
    with pytest.raises(nr.InfeasibleError, match="total=None"):
        nr.recover([[1, 0, 0], [0, 1, 1]], y, sd=sd)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"A": [[1, np.nan]]}, "nan in row 0, column 1"),
        ({"A": [["a", "b"]]}, "real numbers"),
        ({"y": [1, 2]}, "needs 1 values"),
        ({"y": [np.inf]}, "infinite"),
        ({"y": [np.nan]}, "no measurements"),
        ({"prior": [1, -1]}, "not negative; see 1"),
        ({"prior": [0, 0]}, "all zeros"),
        ({"sd": -1}, "negative"),
        ({"total": 0}, "positive"),
        ({"lower": 2, "upper": 1}, "exceeds"),
        ({"frozen": [5]}, "no unknown called 5"),
        ({"minimum": 0.6, "maximum": 0.4}, "no value"),
        ({"solver": "simplex"}, "newton"),
        ({"A": sp.coo_array((1, 10**10))}, "limit"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(nr.InputError, match=message):
        nr.recover(**{"A": [[1, 2]], "y": [1.5]} | arguments)


def test_a_small_problem_loads_nothing_heavy():
    script = (
        "import sys, numpy as np, netrecover as nr\n"
        "A = np.random.default_rng(0).random((3, 10))\n"
        "nr.recover(A, A[:, :5].mean(axis=1)).summary()\n"
        "print({'cvxpy', 'numba', 'networkx'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@every_divergence
@pytest.mark.parametrize("sd", [1, 1e-4])
def test_a_limit_holds_against_a_precise_reading(divergence, sd):
    fit = nr.recover([[1]], [100], [10], divergence, None, sd=sd, dispersion=10, maximum=20)
    assert fit.x[0] == pytest.approx(20)


@every_divergence
def test_presolve_may_leave_nothing_to_solve(divergence):
    fit = nr.recover([[1, 1]], [0], divergence=divergence, total=None)
    assert fit.x.tolist() == [0, 0]
    assert fit.intervals()["upper"].tolist() == fit.bounds()["upper"].tolist() == [0, 0]
    assert "force these to zero" in fit.summary()


def test_a_missing_cvxpy_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cvxpy", None)
    with pytest.raises(nr.MissingExtraError, match="pip install cvxpy"):
        nr.recover([[1, 2]], [1.5], solver="cvxpy")


@pytest.mark.parametrize("least", [-5, -np.inf])
def test_a_negative_minimum_is_refused(least):
    with pytest.raises(nr.InputError, match="cannot be negative"):
        nr.recover([[1, 1], [1, -1]], [1, 3], total=None, sd=1e-3, minimum=least)


def test_frozen_values_may_be_a_series():
    A = pd.DataFrame([[1, 1, 1]], columns=[0, 1, 2])
    fit = nr.recover(A, [9], total=None, frozen=pd.Series({0: 1.0}))
    assert fit.x.tolist() == pytest.approx([1, 4, 4])


def test_a_job_that_cannot_fit_in_memory_is_refused(monkeypatch):
    import psutil

    memory = psutil.virtual_memory()._replace(available=2e9)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    many = sp.eye_array(20_000, format="csr")
    labels = dict.fromkeys(range(1000), 1)
    for job in (
        lambda: nr.recover(sp.coo_array(([1], ([0], [0])), (1, 190_000_000)), [1]),
        lambda: nr.balance(None, np.ones(22_000), np.ones(22_000)),
        lambda: nr.balance(None, margins=dict.fromkeys("abc", labels)),
        lambda: nr.recover(many, 1.0, total=None).intervals(),
    ):
        with pytest.raises(nr.InputError, match=r"needs about [\d.]+ GB"):
            job()


def test_progress_is_reported(monkeypatch):
    monkeypatch.setattr("netrecover.progress._SECONDS_APART", 0)
    shares = []
    nr.recover([[1, 2, 3]], [2.9], progress=lambda _, share: shares.append(share))
    assert len(shares) > 3 and 0 <= shares[0] < shares[-1] <= 1
