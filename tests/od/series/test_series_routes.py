"""Routes that change, congestion by period, and trips that take time."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import netrecover as nr
from benchmarks.traffic import error, failing_link, lagged_counts


@pytest.fixture(scope="module")
def failure():
    return failing_link(8, 120, 90, 0)


@pytest.mark.parametrize("causal", [False, True])
def test_one_prior_serves_both_routings(failure, causal):
    whole, cut, loads, truth = failure
    fit = nr.recover_od(whole, loads, routing={90: cut}, intrazonal=False, causal=causal)
    apart = nr.recover_od(cut, loads[90:].loc[:, loads[90:].any()], intrazonal=False, causal=causal)
    assert error(fit.table[90:], truth[90:]) < error(apart.table, truth[90:])
    np.testing.assert_allclose(fit.fitted, fit.counts, atol=1e-4)
    np.testing.assert_allclose(fit.link_flows, loads.iloc[:, : len(whole.edges)], atol=1e-4)
    assert fit.suspects.empty and len(fit.at(100).links) == len(cut.edges)


def test_a_link_may_appear_and_routings_may_be_given(failure):
    whole, cut, loads, truth = failure
    backwards, truth = loads[::-1].reset_index(drop=True), truth[::-1]
    routings = {30: nr.route(whole, "shortest"), 0: nr.route(cut, "shortest")}
    fit = nr.recover_od(whole, backwards, truth, routing=routings)
    assert error(fit.table, truth) < 1e-6 and len(fit.routing.links) == len(whole.edges)


@pytest.mark.parametrize(
    ("routing", "message"),
    [({"2026-01-01": nx.path_graph(8)}, "times such as 0"), ({3: "a"}, "graph")],
)
def test_a_bad_routing_by_time_is_named(failure, routing, message):
    with pytest.raises(nr.InputError, match=message):
        nr.recover_od(failure[0], failure[2], routing=routing)


@pytest.fixture
def roads():
    """From a to b, the way by c is used once 20 trips an hour take the direct road."""
    graph = nx.DiGraph()
    for *link, time in [("a", "b", 1), ("a", "c", 0.6), ("c", "b", 0.6)]:
        graph.add_edge(*link, weight=time, capacity=100, b=1, power=1)
    return graph


@pytest.mark.parametrize("causal", [False, True])
def test_congested_times_take_their_own_routes(roads, causal):
    demand = np.array([15.0, 16, 60, 62, 200, 205, 61, 15])
    direct = np.minimum(demand, (0.2 + 0.012 * demand) / 0.022)
    loads = pd.DataFrame({"a->b": direct, "a->c": demand - direct})
    fit = nr.recover_od(roads, loads, {("a", "b"): 100}, causal=causal)
    np.testing.assert_allclose(fit.totals, demand, rtol=0.06)
    np.testing.assert_allclose(fit.link_flows["a", "c"], demand - direct, rtol=0.06, atol=1.5)


def test_half_hourly_counts_meet_half_the_capacity(roads):
    loads = pd.DataFrame({"a->b": [59.1, 59.1]}, ["08:00", "08:30"])
    fit = nr.recover_od(roads, loads, {("a", "b"): 100})
    assert fit.period_hours == fit.at("08:30").period_hours == 0.5
    np.testing.assert_allclose(fit.totals, 100, rtol=0.04)


@pytest.fixture(scope="module")
def line():
    """A railway of eight stations, and a morning whose first trips are under way at its start."""
    graph, random = nx.path_graph(8), np.random.default_rng(0)
    nx.set_edge_attributes(graph, {edge: random.uniform(3, 9) for edge in graph.edges}, "weight")
    day = pd.Series(random.lognormal(4, 1, 56), nr.route(graph, "shortest").pairs)
    flows = np.outer(0.02 + 0.1 * np.exp(-(((np.arange(-4, 16) - 6) / 3) ** 2)), day)
    loads = lagged_counts(graph, day.index, flows, 15)[4:]
    times = pd.date_range("2026-05-04 06:00", periods=16, freq="15min")
    return graph, loads.set_axis(times), day, flows[4:]


@pytest.mark.parametrize("options", [{}, {"causal": True}, {"divergence": -1}])
def test_trips_that_outlast_a_slice_are_traced_to_their_departure(line, options):
    graph, loads, day, flows = line
    fit = nr.recover_od(graph, loads, day, slice_length=15, **options)
    assert error(fit.table, flows) < 0.005 and fit.suspects.empty
    np.testing.assert_allclose(fit.link_flows, loads.iloc[:, :14], rtol=1e-3)
    np.testing.assert_allclose(fit.at(fit.times[5]).x, fit.table.iloc[5])


def test_slices_are_the_default_where_units_are_known(line):
    graph, loads, day, flows = line
    assert "ignored" in nr.recover_od(graph, loads, day).summary().facts["Travel time"]
    timed = nx.Graph(graph, time_unit="minutes")
    assert error(nr.recover_od(timed, loads, day).table, flows) < 0.005
    assert error(nr.recover_od(timed, loads, day, slice_length=0).table, flows) > 0.1
    assert nr.recover_od(timed, loads.reset_index(drop=True), day).slice_length is None


def test_long_series_and_gaps_between_days_are_fitted_in_windows(line, monkeypatch):
    graph, loads, day, flows = line
    monkeypatch.setattr("netrecover.od.series.slices._WINDOW", 5)
    days = pd.concat([loads, loads.shift(freq="D")])
    fit = nr.recover_od(graph, days, day, slice_length=15)
    assert error(fit.table, np.vstack([flows, flows])) < 0.005


@pytest.mark.parametrize("prior", ["none", "wrong"])
def test_slices_help_without_the_true_prior(line, prior):
    graph, loads, day, flows = line
    prior = None if prior == "none" else day * np.random.default_rng(1).lognormal(0, 0.3, 56)
    sliced, instant = (
        error(nr.recover_od(graph, loads, prior, intrazonal=False, slice_length=n).table, flows)
        for n in (15, 0)
    )
    assert sliced < 0.97 * instant


def test_congestion_lengthens_the_lag():
    graph = nx.DiGraph([("a", "b"), ("b", "c")], time_unit="minutes")
    nx.set_edge_attributes(graph, {("a", "b"): 30, ("b", "c"): 1}, "weight")
    for name, value in (("capacity", 1000), ("b", 1), ("power", 1)):
        nx.set_edge_attributes(graph, value, name)
    flows = 1000 + 40 * np.random.default_rng(0).normal(size=13)  # so a to b takes an hour
    loads = pd.DataFrame(
        {"b->c": flows[:-1], "a->b": flows[1:]}, pd.date_range("2026", periods=12, freq="h")
    )
    fit = nr.recover_od(graph, loads, {("a", "c"): 1000})
    np.testing.assert_allclose(fit.totals, flows[1:], rtol=0.012)


@pytest.mark.parametrize(("length", "message"), [(0.01, "unit of the links"), (-1, "positive")])
def test_a_bad_slice_length_is_named(line, length, message):
    with pytest.raises(nr.InputError, match=message):
        nr.recover_od(*line[:3], slice_length=length)


def test_a_bare_table_has_no_travel_times(line):
    table = nr.route(line[0], "shortest").to_frame()
    with pytest.raises(nr.InputError, match="travel times"):
        nr.recover_od(table, line[1], slice_length=15)
