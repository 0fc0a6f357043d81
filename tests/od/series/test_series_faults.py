import networkx as nx
import numpy as np
import pandas as pd
import pytest

import netrecover as nr
from benchmarks.traffic import error, loads_of, simulated


@pytest.fixture(scope="module")
def clean(small):
    return nr.recover_od(small.routing, small.loads)


def busiest(loads):
    return loads.filter(like="->").mean().idxmax()


def test_sound_readings_are_not_blamed(small, clean):
    noisy = small.loads * np.random.default_rng(0).lognormal(0, 0.05, small.loads.shape)
    for fit in (clean, nr.recover_od(small.routing, noisy)):
        assert fit.suspects.empty and not fit.left_out.any(axis=None)


@pytest.mark.parametrize("inner_links", [True, False])
def test_bursts_of_traffic_are_not_blamed(inner_links):
    routing, loads, _ = simulated("bursts", 7, 80, 1, inner_links)
    for counts in (loads, loads.iloc[:, 1:]):
        assert nr.recover_od(routing, counts).suspects.empty


@pytest.mark.parametrize(
    ("rows", "damage", "reason"),
    [
        (range(60), lambda values: 0 * values, "stuck at zero"),
        (range(20, 40), lambda values: np.full(20, 1.3 * values[0]), "stuck"),
        (range(60), lambda values: values / 3, "too low"),
        ([17], lambda values: values + 2.0**32, "too high"),
        ([17], lambda values: values / 20, "too low"),
    ],
)
def test_a_broken_counter_is_named_and_does_no_harm(small, rows, damage, reason):
    link, rows = busiest(small.loads), list(rows)
    broken, missing = small.loads.copy(), small.loads.copy()
    broken.loc[rows, link], missing.loc[rows, link] = damage(broken.loc[rows, link].values), np.nan
    fit = nr.recover_od(small.routing, broken)
    (name,) = fit.counts.columns[small.loads.columns.get_indexer([link])]
    assert fit.suspects.values.tolist() == [[name, rows[0], rows[-1], len(rows), reason]]
    assert link in fit.summary() and list(fit.at(rows[0]).suspects) == [name]
    without = nr.recover_od(small.routing, missing)
    assert error(fit.table, small.truth) < 1.1 * error(without.table, small.truth)


@pytest.mark.parametrize("causal", [False, True])
def test_two_faults_are_found_among_noise(small, causal):
    loads = small.loads * np.random.default_rng(1).lognormal(0, 0.02, small.loads.shape)
    first, second = loads.mean().nlargest(8).index[[0, 7]]
    loads.loc[30:, first], loads.loc[45, second] = 0.0, 8 * loads.loc[45, second]
    left_out = nr.recover_od(small.routing, loads, causal=causal).left_out.to_numpy()
    expected = np.zeros(loads.shape, dtype=bool)
    expected[30:, loads.columns.get_loc(first)] = expected[45, loads.columns.get_loc(second)] = True
    np.testing.assert_array_equal(left_out, expected)


def test_a_dead_counter_is_found_where_no_other_implies_it(small):
    loads = small.loads.filter(like="->").copy()
    loads.loc[20:24, busiest(loads)] = 0.0
    suspects = nr.recover_od(small.routing, loads).suspects
    assert suspects[["first", "last", "reason"]].values.tolist() == [[20, 24, "stuck at zero"]]


def test_exact_counts_are_never_left_out(small):
    loads = small.loads.filter(like="->").copy()
    loads.loc[20:24, busiest(loads)] = 0.0
    assert nr.recover_od(small.routing, loads, exact=True).suspects.empty


def test_the_noise_is_learned(small):
    loads = small.loads * np.random.default_rng(2).lognormal(0, 0.04, small.loads.shape)
    learned = nr.recover_od(small.routing, loads).summary().facts["Noise of a usual reading"]
    assert 3 < float(learned.rstrip("%")) < 5


def test_noise_is_not_fitted_where_no_reading_implies_another():
    routing, random = nr.route(nx.path_graph(25, nx.DiGraph), "shortest"), np.random.default_rng(0)
    prior = random.lognormal(0, 1, len(routing.pairs)) * routing.routed
    truth = np.outer(1 + np.sin(np.arange(40)) / 2, prior)
    loads = pd.DataFrame(truth @ routing.matrix.T, columns=routing.links)
    noisy = loads * random.lognormal(0, 0.05, loads.shape)
    fits = [nr.recover_od(routing, noisy, prior).table, nr.recover_od(routing, loads, prior).table]
    assert error(fits[0], truth) < 0.04 and error(fits[1], truth) < 1e-6


@pytest.mark.parametrize("factor", [0.0, 12.0])
def test_an_anomaly_is_traced_to_its_time_and_pair(factor):
    routing, _, usual = simulated("affinities" if factor else "gravity", 6, 60, 0)
    truth, quiet = usual.copy(), int(usual.sum(axis=1).argmin())
    pair = np.argsort(-truth[quiet])[12 if factor else 0]
    truth[quiet, pair] *= factor
    top = nr.recover_od(routing, loads_of(routing, truth)).anomalies(5).iloc[0]
    assert (top["time"], top["origin"], top["destination"]) == (quiet, *routing.pairs[pair])
    assert top["change"] == pytest.approx(truth[quiet, pair] - usual[quiet, pair], rel=0.4)
    assert (top["flow"] > top["usual"]) == (top["score"] > 0) == (factor > 1)


def test_a_broken_counter_is_no_anomaly(small, clean):
    loads = small.loads.copy()
    loads.loc[30, busiest(loads)] *= 50
    found = nr.recover_od(small.routing, loads).anomalies()
    assert abs(found["score"]).max() < 1.5 * abs(clean.anomalies()["score"]).max()


@pytest.mark.parametrize("kind", ["affinities", "bursts"])
def test_intervals_cover_the_largest_flows(kind):
    routing, loads, truth = simulated(kind, 10, 100, 4)
    fit, covered = nr.recover_od(routing, loads), []
    for time in range(0, 100, 10):
        top = np.argsort(-truth[time])[:20]
        ends, true = fit.at(time).intervals(0.9).iloc[top], truth[time, top]
        covered.append((ends["lower"] <= true * 1.0001) & (true <= ends["upper"] * 1.0001))
    assert 0.8 < np.mean(covered) < 1
