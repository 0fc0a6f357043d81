"""Small inputs whose right answers are known, and on which estimators often go wrong."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pytest import approx

import netrecover as nr

both_modes = pytest.mark.parametrize("exact", [False, True])


def chain(nodes="abc"):
    return nx.path_graph(nodes, nx.DiGraph)


def fork():
    return nx.DiGraph([("a", "b"), ("b", "c"), ("b", "d")])


FORKED = {("a", "c"): 10, ("a", "d"): 10}


def test_two_counts_on_one_route_are_refused_if_exact():
    with pytest.raises(nr.InfeasibleError, match=r"a->b.*b->c") as caught:
        nr.recover_od(chain(), {("a", "b"): 100, ("b", "c"): 120}, {("a", "c"): 50}, exact=True)
    assert set(caught.value.rows) == {("a", "b"), ("b", "c")}


@pytest.mark.parametrize("prior", [1e-3, 50, 110, 1e5])
@pytest.mark.parametrize("other", [120, 1000])
def test_two_counts_on_one_route_give_a_flow_between(prior, other):
    od = nr.recover_od(chain(), {("a", "b"): 100, ("b", "c"): other}, {("a", "c"): prior})
    assert 100 < od.x["a", "c"] < other
    assert set(od.conflicts) == {("a", "b"), ("b", "c")}
    assert any("conflict" in n and "a->b, b->c" in n for n in od.summary().notes)


@both_modes
def test_a_route_counted_three_times_is_one_flow(exact):
    counts = dict.fromkeys(chain("abcd").edges, 100)
    od = nr.recover_od(chain("abcd"), counts, zones=["a", "d"], exact=exact)
    assert od.matrix.to_numpy().sum() == od.matrix.loc["a", "d"] == approx(100, rel=1e-4)
    assert od.conflicts.empty


def test_three_counts_outvote_a_fourth():
    counts = dict.fromkeys(chain("abcde").edges, 100) | {("c", "d"): 1000}
    od = nr.recover_od(chain("abcde"), counts, {("a", "e"): 300})
    assert od.x["a", "e"] == approx(100, rel=1e-3)
    assert list(od.suspects) == [("c", "d")]


@both_modes
def test_the_other_exit_of_a_fork_carries_the_rest(exact):
    od = nr.recover_od(fork(), {("a", "b"): 100, ("b", "c"): 30}, FORKED, exact=exact)
    assert od.links["flow"].tolist() == approx([100, 30, 70], rel=1e-4)


def test_an_exit_busier_than_its_entry_is_a_conflict():
    od = nr.recover_od(fork(), {("a", "b"): 100, ("b", "c"): 130}, FORKED)
    assert set(od.conflicts) == {("a", "b"), ("b", "c")}


@pytest.mark.parametrize(
    ("place", "name"), [(("b", "d"), "b->d"), (("a", "b", "d"), "turn a->b->d")]
)
def test_a_count_that_no_route_uses(place, name):
    counts, prior = {("a", "b"): 100, place: 50}, {("a", "c"): 10}
    with pytest.raises(nr.InfeasibleError, match=name):
        nr.recover_od(fork(), counts, prior, exact=True)
    od = nr.recover_od(fork(), counts, prior)
    assert od.x["a", "c"] == approx(100, rel=1e-4)
    assert any("No route" in note and name in note for note in od.summary().notes)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("b", "c", -1), "row 1.*-1"),
        (("b", "c", np.inf), "row 1.*inf"),
        (("c", "a", 5), "row 1.*no link c->a"),
        (("b", "z", 5), "row 1.*no link b->z"),
    ],
)
def test_a_bad_count_is_refused_by_its_row(row, message):
    counts = pd.DataFrame([("a", "b", 5), row], columns=["source", "target", "count"])
    with pytest.raises(nr.InputError, match=message):
        nr.recover_od(chain(), counts)


@both_modes
def test_zero_is_a_count_and_an_empty_cell_is_none(exact):
    zero = nr.recover_od(fork(), {("a", "b"): 100, ("b", "c"): 0}, FORKED, exact=exact)
    empty = nr.recover_od(fork(), {("a", "b"): 100, ("b", "c"): np.nan}, FORKED, exact=exact)
    assert zero.x.tolist() == approx([0, 100], abs=0.01)
    assert empty.x.tolist() == approx([50, 50], abs=0.01)
    assert empty.links["count"].isna().tolist() == [False, True, True]


@both_modes
@pytest.mark.parametrize("prior", [None, FORKED])
def test_counts_that_are_all_zero(exact, prior):
    od = nr.recover_od(fork(), dict.fromkeys(fork().edges, 0), prior, exact=exact)
    assert od.x.sum() == approx(0, abs=0.01)
    assert "Trips" in od.summary().facts


@pytest.mark.parametrize(
    "counts", [{}, {("a", "b"): np.nan}, pd.DataFrame(columns=["link", "count"])]
)
def test_no_counts_are_refused(counts):
    with pytest.raises(nr.InputError, match="no counts"):
        nr.recover_od(chain(), counts)


@both_modes
@pytest.mark.parametrize("gamma", [-1, 0, 1])
def test_a_prior_that_fits_is_unchanged(grid, exact, gamma):
    od = nr.recover_od(grid.graph, grid.counts[::2], grid.truth, gamma, exact=exact)
    assert od.x.to_numpy() == approx(grid.truth.to_numpy(), rel=1e-8 if exact else 1e-2)


@both_modes
def test_a_prior_that_fits_a_congested_network_is_unchanged(town, exact):
    loads = nr.route(town.graph, "equilibrium", demand=town.truth).load(town.truth)
    od = nr.recover_od(town.graph, loads[::3], town.truth, exact=exact)
    assert od.x.to_numpy() == approx(town.truth["flow"].to_numpy(), rel=3e-3)


@both_modes
@pytest.mark.parametrize("routed_first", [False, True])
def test_trips_with_no_route_or_no_link_are_kept(exact, routed_first):
    prior = {("a", "c"): 50, ("c", "a"): 10, ("a", "a"): 7}
    network = nr.route(chain(), pairs=[("a", "c")]) if routed_first else chain()
    od = nr.recover_od(network, {("a", "b"): 100}, prior, exact=exact)
    assert od.x.to_dict() == approx({("a", "c"): 100, ("c", "a"): 10, ("a", "a"): 7}, rel=1e-4)
    assert any("10 trips" in note and "c->a" in note for note in od.summary().notes)


@both_modes
def test_zones_align_by_id(exact):
    graph = nx.DiGraph([(10, 20), (20, 30), (30, 10)])
    square = pd.DataFrame([[0, 1, 2], [3, 0, 4], [5, 6, 0]], [30, 10, 20], [30, 10, 20])
    counts = {("10", "20"): 4 + 3 + 2}
    od = nr.recover_od(graph, counts, square, exact=exact)
    assert od.matrix.loc[square.index, square.columns].to_numpy() == approx(square.to_numpy())


def test_zone_ids_survive_omx(tmp_path):
    pytest.importorskip("openmatrix")
    od = nr.recover_od(nx.cycle_graph([5, 17, 900]), {(5, 17): 40, (900, 5): 8})
    nr.write_demand(od.flows, tmp_path / "trips.omx")
    back = nr.read_demand(tmp_path / "trips.omx").set_index(["origin", "destination"])["flow"]
    assert back[back > 0].to_dict() == approx(od.x.to_dict())


@both_modes
def test_two_congested_routes_carry_the_estimate(exact):
    graph = nx.DiGraph()
    for middle, time in (("u", 10), ("v", 12)):
        graph.add_edge("s", middle, weight=time, capacity=100, b=1, power=1)
        graph.add_edge(middle, "t", weight=0)
    # With 100 trips by u, both routes take 20 minutes once 66.7 go by v.
    od = nr.recover_od(graph, {("s", "u"): 100}, {("s", "t"): 100}, exact=exact)
    assert od.routing.method == "equilibrium"
    assert od.routing.matrix @ od.x.to_numpy() == approx(od.links["flow"].to_numpy())
    assert od.x["s", "t"] == approx(100 + 200 / 3, rel=3e-3 if exact else 0.04)


def test_a_cap_on_change_against_a_count():
    given = chain(), {("a", "b"): 100}, {("a", "c"): 10}
    with pytest.raises(nr.InfeasibleError, match="a->b"):
        nr.recover_od(*given, exact=True, max_change=2)
    assert nr.recover_od(*given, max_change=2).x["a", "c"] == approx(20)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("rated", [False, True])
@pytest.mark.parametrize("rows", [3, 40])
def test_units_do_not_matter(grid, unit, rated, rows):
    rng = np.random.default_rng(1)
    counts = grid.counts.sample(rows, random_state=rng).set_index(["source", "target"])
    counts *= rng.normal(1, 0.05, (rows, 1))
    counts = counts.assign(sd=0.05 * counts["count"]) if rated else counts
    for prior in (None, grid.truth * rng.lognormal(0, 0.4, grid.truth.size)):
        plain = nr.recover_od(grid.graph, counts, prior)
        scaled = nr.recover_od(grid.graph, counts * unit, None if prior is None else prior * unit)
        assert scaled.x.to_numpy() / unit == approx(plain.x.to_numpy(), rel=1e-2)
