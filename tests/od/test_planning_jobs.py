"""Periods, transit lines, turn rules, counts on a map, and inputs that do not fit together."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import netrecover as nr

both_modes = pytest.mark.parametrize("exact", [False, True])


def two_routes():
    graph = nx.DiGraph()
    for middle, time in (("u", 10), ("v", 12)):
        graph.add_edge("s", middle, weight=time, capacity=100, b=1, power=1)
        graph.add_edge(middle, "t", weight=0)
    return graph


def by_period(**counts):
    return pd.DataFrame({"period": [*counts], "link": "s->u", "count": counts.values()})


def test_each_period_has_its_own_hours_and_routes():
    counts, hours = by_period(am=200, night=100), {"am": 2, "night": 10}
    day = nr.recover_od(two_routes(), counts, {("s", "t"): 5000}, periods=hours, exact=True)
    # Both routes take 20 minutes at 100 and 66.7 an hour. At 10 an hour, v is not worth taking.
    assert day.x.tolist() == approx([2 * (100 + 200 / 3), 100], rel=3e-3)
    assert day.flows.columns.tolist() == ["period", "origin", "destination", "flow"]
    assert day.links.query("target == 'v'")["flow"].tolist() == approx([400 / 3, 0], abs=1)
    assert day["night"].period_hours == 10
    assert set(day.validation.index.get_level_values("period")) == set(hours)
    assert day.summary().tables["Periods"].loc["Trips", "night"] == approx(100)
    assert day.refit(-1).x.tolist() == approx(day.x.tolist(), rel=3e-3)


def test_each_period_has_its_own_prior():
    prior = pd.DataFrame({"period": ["pm", "pm", "am", "am"], "flow": [1, 3, 3, 1]})
    prior = prior.assign(origin="s", destination=["x", "y"] * 2)
    fork, hours = nx.DiGraph(["su", "ux", "uy"]), {"am": 1, "pm": 1}
    day = nr.recover_od(fork, by_period(AM=40, PM=80), prior, periods=hours, exact=True)
    assert day.x.tolist() == approx([30, 10, 20, 60])


def test_a_period_with_few_counts_learns_the_network_from_another(town):
    slower = town.graph.copy()
    rng = np.random.default_rng(0)
    for *_, link in slower.edges(data=True):
        link["weight"] *= rng.lognormal(0, 0.3)
    true = nr.route(slower, "equilibrium", demand=town.truth).load(town.truth)
    few = true[::8]
    counts = pd.concat([true.assign(period="am"), few.assign(period="pm")])
    priors, hours = {"am": town.truth, "pm": town.truth}, {"am": 1, "pm": 1}
    shared = nr.recover_od(town.graph, counts, priors, periods=hours)["pm"]
    alone = nr.recover_od(town.graph, few, town.truth)
    misses = [(od.links["flow"] - true["flow"]).abs().sum() for od in (shared, alone)]
    assert misses[0] < 0.7 * misses[1]
    assert shared.links["cost"].equals(alone.links["cost"])


def test_periods_may_be_columns_and_days_are_repeats():
    road, hours = nx.DiGraph(["su"]), {"early": 1, "late": 1}
    days = pd.DataFrame(
        {"link": "s->u", "date": ["2024-05-01", "2024-05-02"], "early": [98, 102], "late": 50}
    )
    day = nr.recover_od(road, days, {name: {("s", "u"): 70} for name in hours}, periods=hours)
    assert day.x.tolist() == approx([100, 50], rel=0.02)
    assert len(day.residuals) == 4
    assert len(nr.compare(day).fits) > 1


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        (by_period(am=1, noon=1), {}, "no period noon, only am, pm"),
        (by_period(am=1), {}, "for the period pm"),
        (by_period(am=1).drop(columns="period"), {}, "a column 'period'"),
        (by_period(am=1, pm=1), {"period_hours": 2}, "leave out period_hours"),
        (by_period(am=1).iloc[[0, 0]].assign(time=["07:00", "07:15"]), {}, "several times of day"),
        (by_period(am=1, pm=1), {"total": 2}, "each period"),
        (by_period(am=1, pm=1).assign(link=["s->u", "s->q"]), {}, "Period pm: .*no link s->q"),
    ],
)
def test_periods_that_do_not_match_are_refused(counts, options, message):
    with pytest.raises(nr.InputError, match=message):
        nr.recover_od(two_routes(), counts, periods={"am": 1, "pm": 1}, **options)


@given(st.integers(0, 1000), st.booleans())
def test_on_a_line_all_on_board_are_equally_likely_to_alight(seed, exact):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(2, 8))
    trips = np.triu(rng.integers(1, 60, (size, size)), 1)
    names = rng.permutation(list("abcdefg"))[:size]
    stops = pd.DataFrame({"stop": names, "boardings": trips.sum(1), "alightings": trips.sum(0)})
    on_board, expected = np.zeros(size), np.zeros((size, size))
    for stop in range(size):
        expected[:, stop] = on_board * stops["alightings"][stop] / (on_board.sum() or 1)
        on_board -= expected[:, stop]
        on_board[stop] = stops["boardings"][stop]
    od = nr.recover_od(stops, exact=exact)
    assert od.matrix.index.tolist() == names.tolist()
    assert od.matrix.to_numpy() == approx(expected, abs=1e-6 if exact else 0.3)


def test_totals_that_no_rides_can_meet_still_shape_the_prior():
    stops = pd.DataFrame(
        {"stop": [*"abcd"], "boardings": [100, 5, 80, 0], "alightings": [0, 104, 4, 80]}
    )
    assert nr.recover_od(stops).prior["a", "b"] > 90


@pytest.mark.parametrize(
    ("stops", "message"), [("aba", "calls at a twice"), ("a", "at least two stops")]
)
def test_a_line_needs_distinct_stops(stops, message):
    with pytest.raises(nr.InputError, match=message):
        nr.recover_od(pd.DataFrame({"stop": list(stops), "boardings": 1, "alightings": 1}))


@both_modes
def test_turn_counts_and_select_link_follow_a_ban(exact):
    graph = nx.DiGraph(["ax", "bx", "xc", "xy", "yc"], turns=[("a", "x", "c", np.inf)])
    prior = {("a", "c"): 10, ("b", "c"): 10}
    od = nr.recover_od(graph, {("a", "x", "y"): 30, ("x", "c"): 70}, prior, exact=exact)
    assert od.x.tolist() == approx([30, 70], rel=0.03)
    shares = od.routing.select_link(("x", "y")).set_index("origin")["share"]
    assert shares.reindex(["a", "b"], fill_value=0).tolist() == approx([1, 0], abs=0.01)
    with pytest.raises(nr.InputError, match="bans the turn a->x->c"):
        nr.recover_od(graph, {("a", "x", "c"): 30}, prior, exact=exact)


def dual_carriageway():
    graph = nx.DiGraph([("w", 1), (1, 2), (2, "e"), ("e", 3), (3, 4), (4, "w")])
    places = {"w": (-500, 0), "e": (1500, 0), 1: (0, 8), 2: (1000, 8), 3: (1000, -8), 4: (0, -8)}
    graph.add_nodes_from((node, {"x": x, "y": y}) for node, (x, y) in places.items())
    return graph, {("w", "e"): 30, ("e", "w"): 10}


@pytest.mark.parametrize(
    ("row", "flows"),
    [
        ({"source": 1, "target": 2, "two_way": True}, [60, 20]),
        ({"x": 400, "y": 5, "two_way": True}, [60, 20]),
        ({"x": 400, "y": 5, "heading": "W"}, [30, 80]),
    ],
)
def test_a_count_on_a_dual_carriageway(row, flows):
    pytest.importorskip("shapely")
    graph, prior = dual_carriageway()
    od = nr.recover_od(graph, pd.DataFrame([row | {"count": 80}]), prior, exact=True)
    assert od.x[list(prior)].tolist() == approx(flows)
    assert od.counts["kind"].tolist() == ["link"]
    assert ("snap_distance" in od.counts) == ("x" in row)


def test_a_two_way_count_with_no_other_side_is_refused():
    counts = pd.DataFrame({"source": ["a"], "target": "b", "two_way": True, "count": 80})
    with pytest.raises(nr.InputError, match="row 0: the count is two-way"):
        nr.recover_od(nx.cycle_graph("abc", nx.DiGraph), counts)


def test_a_days_counts_on_hourly_capacities_are_refused(town):
    daily = town.counts.assign(count=12 * town.counts["count"])
    with pytest.raises(nr.InputError, match=r"far beyond.*period_hours"):
        nr.recover_od(town.graph, daily, town.prior)
    totals = town.truth.groupby("origin", as_index=False)["flow"].sum()
    with pytest.raises(nr.InputError, match=r"estimated flows are far beyond"):
        nr.recover_od(town.graph, totals.assign(flow=12 * totals["flow"]), town.prior, gap=1e-3)
    od = nr.recover_od(town.graph, daily, town.prior, period_hours=12)
    assert od.x.sum() == approx(12 * town.od.x.sum(), rel=0.02)


def test_a_zone_that_the_prior_lacks_is_added_and_no_counter_is_blamed(town):
    of_zone = (town.prior[["origin", "destination"]] == "Westfield").any(axis=1)
    leaving = town.truth.query("origin == 'Westfield'")["flow"].sum()
    gate = pd.DataFrame({"source": ["Westfield"], "target": "A1", "count": leaving})
    counts = pd.concat([town.counts, gate], ignore_index=True)
    od = nr.recover_od(town.graph, counts, town.prior[~of_zone])
    assert od.matrix.loc["Westfield"].sum() == approx(leaving, rel=0.1)
    assert not {("Westfield", "A1"), ("A1", "B1"), ("A1", "A2")} & {*od.suspects, *od.unused}
    assert any("no trips from or to zone Westfield" in note for note in od.summary().notes)
    zeros = town.prior.assign(flow=town.prior["flow"].mask(of_zone, 0))
    with pytest.raises(nr.InputError, match=r"zone Westfield.*Westfield->A1"):
        nr.recover_od(town.graph, counts, zeros)


def test_an_empty_zone_does_not_excuse_a_broken_counter(town):
    graph = town.graph.copy()
    graph.add_node("Field", zone=True, through=False)
    graph.add_edges_from([("Field", "E1"), ("E1", "Field")], weight=1)
    od = nr.recover_od(graph, town.counts, town.prior)
    assert list(od.suspects) == [("D1", "E1")]
    assert od.matrix.loc["Field"].sum() == 0
    assert any("get none: Field" in note for note in od.summary().notes)


def test_counts_on_its_routes_reveal_a_missing_zone(town):
    others = (town.prior[["origin", "destination"]] != "Eastgate").all(axis=1)
    od = nr.recover_od(town.graph, town.counts, town.prior[others])
    leaving = town.truth.query("origin == 'Eastgate'")["flow"].sum()
    assert od.matrix.loc["Eastgate"].sum() == approx(leaving, rel=0.3)
    assert list(od.suspects) == [("D1", "E1")]
