"""Transition matrices from shares."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import netrecover as nr

STATES = ["bus", "car", "bike"]
P = np.array([[0.7, 0.25, 0.05], [0.0, 0.9, 0.1], [0.3, 0.1, 0.6]])


def path(times, matrix=P, start=(0.9, 0.0, 0.1), states=STATES):
    rows = [start @ np.linalg.matrix_power(matrix, t) for t in range(times)]
    return pd.DataFrame(rows, pd.RangeIndex(2000, 2000 + times, name="year"), states)


@pytest.mark.parametrize("gamma", [-1, 0, 1])
@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("times", [4, 30])
def test_identified_shares_give_the_matrix(times, exact, gamma):
    fit = nr.recover_transitions(path(times), exact=exact, divergence=gamma)
    # Below gamma 0, a probability nears zero only as the root of the noise's variance does.
    assert_allclose(fit.matrix, P, atol=1e-8 if gamma >= 0 else 1e-6)
    assert fit.identified and "not identified" not in fit.summary()


@pytest.mark.parametrize("shares", [path(2), pd.DataFrame([[0.2, 0.3, 0.5]] * 9)])
def test_the_summary_says_if_they_do_not(shares):
    fit = nr.recover_transitions(shares)
    assert not fit.identified and "not identified" in fit.summary().notes[0]
    assert fit.residuals.abs().max() < 1e-9
    assert (fit.bounds().diff(axis=1)["upper"] > 0.1).any()


def test_steady_shares_with_noise_identify_nothing():
    counts = np.random.default_rng(0).multinomial(1000, [0.2, 0.5, 0.3], 60)
    fit = nr.recover_transitions(counts)
    assert not fit.identified
    assert fit.noise == pytest.approx((1000 * 3) ** -0.5, rel=0.2)


def test_a_graph_identifies_a_chain_from_one_step():
    matrix = np.diag([0.7, 0.8, 0.6, 1]) + np.diag([0.3, 0.2, 0.4], 1)
    shares = path(2, matrix, (0.4, 0.3, 0.2, 0.1), list("abcd"))
    fit = nr.recover_transitions(shares, graph=nx.path_graph("abcd", nx.DiGraph))
    assert fit.identified and len(fit.x) == 7
    assert_allclose(fit.matrix, matrix, atol=1e-8)


def test_layouts_agree():
    wide = path(6) * 500
    long = wide.rename_axis(columns="mode").stack().reset_index(name="people")
    dated = wide.set_axis(pd.date_range("2020-01-01", periods=6, freq="MS"))
    two = pd.concat({"north": path(3), "south": path(3, start=(0, 0.2, 0.8))}, names=["region"])
    gap, hole = path(8).drop(2003), path(8).mask(lambda t: t == t.iloc[3, 1])
    for shares in (
        wide.iloc[::-1],
        wide.reset_index(),
        long,
        dated,
        two,
        two.reset_index(),
        gap,
        hole,
    ):
        assert_allclose(nr.recover_transitions(shares).matrix.loc[STATES, STATES], P, atol=1e-7)


def test_intervals_cover_a_population_that_moves_at_random():
    rng, hits = np.random.default_rng(0), []
    for _ in range(25):
        matrix = rng.dirichlet([1, 1, 1], 3) / 3 + np.eye(3) * 2 / 3
        before = rng.multinomial(2000, rng.dirichlet([1, 1, 1], 12))
        after = [sum(map(rng.multinomial, counts, matrix)) for counts in before]
        shares = pd.concat(
            {i: pd.DataFrame(pair) for i, pair in enumerate(zip(before, after, strict=True))}
        )
        ends, true = nr.recover_transitions(shares).intervals(), matrix.ravel()
        hits.extend((ends["lower"] <= true) & (true <= ends["upper"]))
    assert 0.82 < np.mean(hits) < 0.97


def test_compare_holds_out_steps():
    noisy = path(9) * np.random.default_rng(0).normal(1, 0.02, (9, 3))
    table = nr.compare(nr.recover_transitions(noisy), [0, 1], truth=P).table
    assert (table["score"] < 0.1).all() and (table["true_error"] < 0.3).all()


@pytest.mark.parametrize(
    "shares", [path(9).round(3), pd.DataFrame([[0.5, 0.5], [0.55, 0.45], [0.7, 0.3]])]
)
def test_exact_shares_that_no_matrix_gives(shares):
    with pytest.raises(nr.InfeasibleError, match="Leave out `exact`"):
        nr.recover_transitions(shares, exact=True)
    assert_allclose(nr.recover_transitions(shares).matrix.sum(axis=1), 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shares": path(1)}, "two times"),
        ({"shares": -path(3)}, "bus at 2000 is -0.9"),
        ({"shares": path(3).assign(all=1.0)}, "all is the sum"),
        ({"graph": nx.path_graph(["bus", "car"])}, "lacks the states bike"),
        ({"graph": nx.path_graph(STATES, nx.DiGraph), "diagonal": False}, "from bike"),
        ({"prior": np.eye(2)}, "3 by 3"),
        ({"exact": 0.5}, "True or False"),
        ({"exact": True, "sd": 0.1}, "not go with"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(nr.InputError, match=message):
        nr.recover_transitions(**{"shares": path(5)} | change)
