"""Weights, clusters, blocks and smoothing."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import netrecover as nr

EXACT = "y ~ c + [x ~ z1]"


def influence(data, weights=1.0):
    """Each row's influence on the exactly identified estimate."""
    x, z = (data.assign(one=1)[["one", "c", last]].to_numpy() for last in ("x", "z1"))
    z = z * np.reshape(weights, (-1, 1))
    residuals = data.y.to_numpy() - x @ np.linalg.solve(z.T @ x, z.T @ data.y)
    return np.linalg.solve(z.T @ x, z.T * residuals)


def test_whole_weights_repeat_rows(data, formula):
    counts = data.index.to_numpy() % 4
    fit = nr.fit_mpd(formula, data, weights=counts)
    repeated = nr.fit_mpd(formula, data.loc[data.index.repeat(counts)])
    assert_allclose(fit.params, repeated.params, atol=1e-6)
    summed = repeated.probabilities.groupby(level=0).sum().reindex(data.index, fill_value=0)
    assert_allclose(fit.probabilities, summed, atol=1e-8)
    assert_allclose(fit.reference, counts / counts.sum())


def test_the_weights_scale_and_order_do_not_matter(data, formula):
    data["w"] = np.exp(data.z3 / 2)
    first, second = (nr.fit_mpd(formula, data, weights=w) for w in ("w", 1e6 * data.w[::-1]))
    assert_allclose(first.to_frame(), second.to_frame(), atol=1e-9)
    assert_allclose(first.overid.stat, second.overid.stat)


def test_weighted_cluster_errors_are_the_sandwich(data):
    weights, clusters = np.exp(data.z3.to_numpy()), (data.index**2 % 37).to_numpy()
    fit = nr.fit_mpd(EXACT, data, weights=weights, clusters=clusters, cov_type="asymptotic")
    sums = pd.DataFrame(influence(data, weights).T).groupby(clusters).sum()
    assert_allclose(fit.cov, sums.T @ sums)


def test_smoothing_gives_newey_west_errors(data):
    rows = influence(data)
    kernel = np.maximum(1 - abs(np.subtract.outer(range(200), range(200))) / 5, 0)
    assert_allclose(
        nr.fit_mpd(EXACT, data, smoothing=4, cov_type="asymptotic").cov, rows @ kernel @ rows.T
    )


def test_equivalent_ways_to_say_the_same(data, formula):
    for first, second in [
        ({"blocks": 5}, {"clusters": [f"id{row // 5}" for row in data.index]}),
        ({"smoothing": 0}, {}),
        ({"clusters": data.index.to_series(), "weights": data.c**2}, {"weights": data.c**2}),
    ]:
        one, other = nr.fit_mpd(formula, data, **first), nr.fit_mpd(formula, data, **second)
        assert_allclose(one.cov, other.cov, rtol=1e-5)
        assert_allclose(one.probabilities, other.probabilities, rtol=1e-5)


def test_copies_within_a_cluster_add_nothing(data, formula):
    copies = data.loc[data.index.repeat(3)]
    fit, want = nr.fit_mpd(formula, copies, clusters=copies.index), nr.fit_mpd(formula, data)
    assert_allclose(fit.std_errors, want.std_errors, rtol=1e-5)
    assert_allclose(fit.overid.stat, want.overid.stat)
    assert_allclose(fit.first_stage.robust_f, want.first_stage.robust_f)


def test_cluster_dummies_equal_demeaning_within_clusters(data):
    data["id"] = data.index // 8
    within = data.drop(columns="g") - data.drop(columns="g").groupby("id").transform("mean")
    fit = nr.fit_mpd("y ~ C(id) + c + [x ~ z1 + z2]", data, clusters="id")
    want = nr.fit_mpd("y ~ 0 + c + [x ~ z1 + z2]", within, clusters=data.id)
    assert_allclose(fit.to_frame().loc[["c", "x"]], want.to_frame(), atol=1e-6)


@pytest.mark.parametrize("options", [{"blocks": 7}, {"smoothing": 3}])
def test_row_probabilities_meet_the_moments(data, formula, matrices, options):
    fit = nr.fit_mpd(formula, data, weights=1 + data.c**2, **options)
    y, x, z = matrices(data)
    assert_allclose((fit.probabilities * (y - x @ fit.params)) @ z, 0, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"weights": "c"}, "negative or infinite in row 1"),
        ({"weights": np.zeros(200)}, "All weights are zero"),
        ({"weights": [1, 2]}, "needs 200 values"),
        ({"weights": pd.Series(1.0, range(199))}, "no value for row 199"),
        ({"weights": "g"}, "real numbers"),
        ({"clusters": "firm"}, "no column 'firm'"),
        ({"clusters": [None] + [1] * 199}, "missing in row 0"),
        ({"clusters": [1] * 200}, "at least two clusters"),
        ({"blocks": 2.5}, "whole number"),
        ({"smoothing": -1}, "whole number"),
        ({"blocks": 2, "smoothing": 1}, "only one"),
    ],
)
def test_refusals(data, formula, options, cause):
    with pytest.raises(nr.InputError, match=cause):
        nr.fit_mpd(formula, data, **options)
