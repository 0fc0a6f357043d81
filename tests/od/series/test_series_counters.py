import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import netrecover as nr
from netrecover.columns import counts_table
from netrecover.od.series.counters import are_running_totals, increments, to_loads

START = pd.Timestamp("2026-03-02")


def fitted_counts(small, counts, **options):
    return nr.recover_od(small.routing, counts, small.truth[0], **options).counts


def test_running_totals_give_their_differences(small):
    counts = fitted_counts(small, small.loads.cumsum())
    assert list(counts.index) == list(range(1, 60))
    np.testing.assert_allclose(counts, small.loads[1:])


@pytest.mark.parametrize("polls", [6, 60])
def test_counters_that_wrap_and_restart(small, polls):
    loads = (small.loads[:polls] * 2e7).round()
    raw = (loads.cumsum() + np.random.default_rng(0).integers(0, 2**32, loads.shape[1])) % 2**32
    raw.iloc[4:, 2] = loads.iloc[4:, 2].cumsum() - loads.iloc[4, 2] // 2
    fit = nr.recover_od(small.routing, raw, small.truth[0])
    expected = loads[1:].copy()
    expected.iloc[3, 2] = np.nan
    np.testing.assert_allclose(fit.counts, expected)
    assert "running totals" in fit.summary() and "were reset" in fit.summary()


@given(st.integers(0, 10**6))
def test_any_steady_counter_is_unwrapped(seed):
    random = np.random.default_rng(seed)
    gains = (10 ** random.uniform(5, 9.2) * random.uniform(0.7, 1.3, 30)).round()
    raw = (random.integers(2**32) + np.append(0, gains.cumsum())) % 2**32
    np.testing.assert_array_equal(increments(raw), gains)


def staggered(small, cumulative):
    """Polls of smooth traffic every five minutes, each counter at its own second."""
    random, rows = np.random.default_rng(0), []
    for link, rate in small.loads.mean().items():
        seconds = random.uniform(0, 300) + 300 * np.arange(40) + random.normal(0, 2, 40)
        totals = rate * (seconds - 900 * np.cos(seconds / 3000)) / 300
        values = (
            totals + 1e5 * random.random()
            if cumulative
            else rate * (1 + 0.3 * np.sin((seconds - 150) / 3000))
        )
        times = START + pd.to_timedelta(seconds.round(), unit="s")
        rows.append(pd.DataFrame({"time": times, "link": link, "count": values}))
    return pd.concat(rows).sample(frac=1, random_state=0)


@pytest.mark.parametrize("cumulative", [True, False])
def test_staggered_polls_are_put_on_common_times(small, cumulative):
    fit = nr.recover_od(small.routing, staggered(small, cumulative), small.truth[0])
    seconds = (fit.times - START).total_seconds().to_numpy()
    assert (np.diff(seconds) == 300).all() and not seconds[0] % 300 and len(seconds) > 36
    expected = (1 + 0.3 * np.sin((seconds - 150) / 3000)) * small.truth.mean(axis=0).sum()
    np.testing.assert_allclose(fit.totals, expected, rtol=0.01)


def test_a_coarser_grid_sums_the_intervals(small):
    raw = small.loads.set_axis(pd.date_range(START, periods=60, freq="5min")).cumsum()
    loads = to_loads(counts_table(raw, keep_wide=True), cumulative=True, every="15min")[0]
    np.testing.assert_allclose(loads.iloc[0], small.loads[1:4].sum())


def test_a_missed_poll_leaves_a_gap(small):
    raw = small.loads.cumsum()
    raw.iloc[10, 0] = np.nan
    assert list(fitted_counts(small, raw).iloc[:, 0].loc[lambda c: c.isna()].index) == [10, 11]


@pytest.mark.parametrize("noise", [0, 0.002])
@pytest.mark.parametrize("times", [3, 8, 20])
def test_a_morning_s_rise_is_no_running_total(small, times, noise):
    rise = np.outer(np.linspace(0.2, 1, times), small.loads.mean())
    rise = pd.DataFrame(rise * np.random.default_rng(0).lognormal(0, noise, rise.shape))
    assert not are_running_totals(counts_table(rise.add_prefix("link "), keep_wide=True))


def test_the_user_is_asked_where_it_is_unclear(small):
    short, mixed = small.loads[:10].cumsum(), small.loads.copy()
    mixed["src 0"] = mixed["src 0"].cumsum()
    for counts, message in ((short, "cumulative=True"), (mixed, "src 0")):
        with pytest.raises(nr.InputError, match=message):
            nr.recover_od(small.routing, counts)
    np.testing.assert_allclose(fitted_counts(small, short, cumulative=True), small.loads[1:10])
    np.testing.assert_allclose(fitted_counts(small, short, cumulative=False), short)


def test_interfaces_are_summed_in_a_bundle_and_averaged_over_its_ends():
    counts = pd.DataFrame({"a:1": [4.0, 5], "a:2": [6.0, np.nan], "b:1": [12.0, 9], "lo": [1.0, 1]})
    ports = pd.DataFrame({"ifName": ["a:1", "a:2", "b:1"], "source": "a", "target": "b"})
    graph = nx.DiGraph([("a", "b")])
    fit = nr.recover_od(graph, counts, interfaces=ports.assign(direction=["out", "out", "in"]))
    assert fit.totals.round(4).tolist() == [11, 9] and "leaves out, lo" in fit.summary()
    with pytest.raises(nr.InputError, match="direction"):
        nr.recover_od(graph, counts, interfaces=ports)
    with pytest.raises(nr.InputError, match="but the counts have a:1"):
        nr.recover_od(graph, counts, interfaces={"eth0": "a->b"})


def test_trips_inside_zones_follow_the_totals_unless_told():
    totals = pd.DataFrame({f"{end} {node}": [10.0, 12] for end in ("src", "dst") for node in "abc"})
    ports = {name.upper(): name for name in totals}
    graph, renamed = nx.path_graph("abc"), totals.rename(columns=str.upper)
    assert nr.recover_od(graph, renamed, interfaces=ports).table.shape[1] == 9
    assert nr.recover_od(graph, totals, intrazonal=False).table.shape[1] == 6


def test_a_flow_that_is_measured_directly_is_met(small):
    column = small.routing.pairs.get_loc((0, 3))
    fit = nr.recover_od(small.routing, small.loads.assign(**{"flow 0->3": small.truth[:, column]}))
    np.testing.assert_allclose(fit.table[0, 3], small.truth[:, column], rtol=1e-4)
