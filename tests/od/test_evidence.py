"""Each kind of evidence, and each rule for cells, on problems that can be solved by hand."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pytest import approx

import netrecover as nr

both_modes = pytest.mark.parametrize("exact", [False, True])
PRIOR = {("a", "c"): 10, ("a", "d"): 30, ("b", "c"): 20, ("b", "d"): 40, ("c", "a"): 50}


def crossing():
    """From a and b, through x, to c and d; and back from c to a."""
    graph = nx.DiGraph([("c", "x"), ("x", "a")])
    graph.add_weighted_edges_from([("a", "x", 1), ("b", "x", 2), ("x", "c", 1), ("x", "d", 5)])
    return graph


def estimate(rows, **options):
    od = nr.recover_od(crossing(), pd.DataFrame(rows), PRIOR, **options)
    return od.x[list(PRIOR)].tolist()


@both_modes
@pytest.mark.parametrize(
    ("rows", "flows"),
    [
        ([{"source": "a", "target": "x", "count": 80}], [20, 60, 20, 40, 50]),
        ([{"link": "a->x", "count": 80}], [20, 60, 20, 40, 50]),
        ([{"link": "A->X", "count": 80}], [20, 60, 20, 40, 50]),
        ([{"link": "a-x", "count": 80}], [20, 60, 20, 40, 50]),
        ([{"source": "a", "target": "x", "two_way": True, "count": 180}], [20, 60, 20, 40, 100]),
        ([{"source": "a", "via": "x", "target": "d", "count": 90}], [10, 90, 20, 40, 50]),
        ([{"origin": "b", "count": 30}], [10, 30, 10, 20, 50]),
        ([{"link": "src b", "count": 30}], [10, 30, 10, 20, 50]),
        ([{"destination": "c", "count": 60}], [20, 30, 40, 40, 50]),
        ([{"origin": "b", "destination": "c", "count": 5}], [10, 30, 5, 40, 50]),
        ([{"min_cost": 3, "max_cost": 7, "count": 100}], [10, 60, 40, 40, 50]),
        ([{"origin": "a", "min_cost": 3, "count": 15}], [10, 15, 20, 40, 50]),
        (
            [
                {"group": "river", "source": "x", "target": "c", "count": 200},
                {"group": "river", "source": "x", "target": "d"},
            ],
            [20, 60, 40, 80, 50],
        ),
        ([{"source": "a", "target": "x", "lower": 60, "upper": 70}], [15, 45, 20, 40, 50]),
        ([{"source": "a", "target": "x", "lower": 30, "upper": 70}], [10, 30, 20, 40, 50]),
        ([{"origin": "b", "upper": 30}], [10, 30, 10, 20, 50]),
    ],
)
def test_one_measurement_scales_the_pairs_that_it_sees(rows, flows, exact):
    assert estimate(rows, exact=exact) == approx(flows, rel=1e-4)


@both_modes
def test_sectors(exact):
    sectors = {"a": "west", "b": "west", "c": "east", "d": "east"}
    rows = [{"origin": "west", "destination": "east", "count": 50}, {"origin": "east", "count": 5}]
    assert estimate(rows, sectors=sectors, exact=exact) == approx([5, 15, 10, 20, 5], rel=1e-3)


def test_kinds_mix_in_any_order():
    rows = [
        {"max_cost": 2.5, "count": 90},
        {"origin": "b", "count": 30},
        {"source": "a", "via": "x", "target": "c", "count": 20},
        {"source": "x", "target": "d", "count": 25},
        {"min_cost": 6.5, "count": 15},
    ]
    assert estimate(rows, exact=True) == approx([20, 10, 15, 15, 70])
    assert estimate(rows[::-1], exact=True) == approx([20, 10, 15, 15, 70])


def test_a_skim_gives_the_lengths():
    skim = dict(zip(PRIOR, [9, 1, 1, 1, 9], strict=True))
    rows = [{"min_cost": 5, "count": 120}]
    assert estimate(rows, skim=skim, exact=True) == approx([20, 30, 20, 40, 100])


def test_rows_of_a_screenline_with_their_own_counts_stay_apart():
    rows = [("river", "x", "c", 60), ("river", "x", "d", 70)]
    counts = pd.DataFrame(rows, columns=["screenline", "source", "target", "count"])
    od = nr.recover_od(crossing(), counts, PRIOR, exact=True)
    assert od.x[list(PRIOR)].tolist() == approx([20, 30, 40, 40, 50])
    assert od.validation.loc["Screenlines within 5%, %", "value"] == 100


def test_the_more_precise_count_wins():
    rows = [{"link": "c->x", "count": 100, "sd": 1}, {"link": "x->a", "count": 120, "sd": 3}]
    assert estimate(rows)[-1] == approx((100 + 120 / 9) / (1 + 1 / 9), rel=1e-3)
    rows[1]["sd"] = 0
    assert estimate(rows)[-1] == approx(120)


def test_a_link_counted_twice_gives_two_measurements():
    od = nr.recover_od(crossing(), [("c", "x", 100), ("c", "x", 104)], PRIOR)
    assert list(od.counts.index) == [("c", "x"), "c->x (count 2)"]
    assert od.x["c", "a"] == approx(102, rel=1e-3)
    assert od.links["count"].dropna().tolist() == [102]


def test_parallel_links_are_summed_unless_an_id_chooses():
    graph = nx.MultiDiGraph()
    graph.add_edge(1, 2, link="upper")
    graph.add_edge(1, 2, link="lower")
    for counts, flow in (({(1, 2): 80}, 80), ({"upper": 80}, 160)):
        assert nr.recover_od(graph, counts, exact=True).x[1, 2] == approx(flow)
    both = pd.DataFrame({"link": ["upper"], "source": 1, "target": 2, "count": 80})
    assert nr.recover_od(graph, both, exact=True).x[1, 2] == approx(160)


def test_nodes_that_are_tuples():
    graph = nx.grid_2d_graph(2, 2)
    counts = pd.DataFrame({"source": [(0, 0)], "target": [(0, 1)], "count": [30]})
    od = nr.recover_od(graph, counts, {((0, 0), (1, 1)): 10}, exact=True)
    assert od.flows["flow"].tolist() == approx([60])
    assert "Routing" in od.summary().facts


@both_modes
def test_a_total_gives_shares(exact):
    od = nr.recover_od(crossing(), {("c", "x"): 100}, PRIOR, total=400, exact=exact)
    assert od.x.sum() == approx(400)
    assert od.shares[list(PRIOR)].tolist() == approx([0.075, 0.225, 0.15, 0.3, 0.25], rel=1e-3)
    with pytest.raises(nr.InfeasibleError, match="c->x"):
        nr.recover_od(crossing(), {("c", "x"): 100}, PRIOR, total=1, exact=exact)


@both_modes
@pytest.mark.parametrize(
    ("options", "flows"),
    [
        ({"frozen": [("a", "c")]}, [10, 70]),
        ({"frozen": {("a", "d"): True, ("a", "c"): False}}, [50, 30]),
        ({"frozen": pd.DataFrame({"origin": ["a"], "destination": ["c"]})}, [10, 70]),
        ({"frozen": []}, [20, 60]),
        ({"max_change": {("a", "c"): 1.5}}, [15, 65]),
        ({"upper": {("a", "d"): 45}}, [35, 45]),
        ({"lower": {("a", "c"): 25}}, [25, 55]),
        # The ratios are t and t squared, so 10 t + 30 t^2 = 80.
        ({"confidence": {("a", "d"): 0.5}}, [14.74810, 65.25190]),
    ],
)
def test_rules_for_cells(options, flows, exact):
    found = estimate([{"link": "a->x", "count": 80}], exact=exact, **options)
    assert found == approx([*flows, 20, 40, 50], rel=1e-4)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([{"origin": "q", "count": 1}], {}, "row 0: there is no zone q"),
        ([{"link": "nowhere", "count": 1}], {}, "row 0: there is no link nowhere"),
        ([{"source": "a", "via": "x", "target": "b", "count": 1}], {}, "no link x->b"),
        ([{"link": "a->x", "origin": "a", "count": 1}], {}, "either a link or"),
        ([{"group": "g", "count": 1}], {}, "group g"),
        (
            [{"group": "g", "link": "a->x", "count": 1}, {"group": "g", "origin": "a"}],
            {},
            "group g",
        ),
        (None, {"total": -1}, "total must be"),
        (None, {"period_hours": 0}, "period_hours must be"),
        (None, {"max_change": 0.5}, "at least 1"),
        (None, {"confidence": {("a", "c"): 0}}, "above zero, for a->c"),
        (None, {"frozen": [("a", "q")]}, "unknown zones: q"),
        (None, {"lower": 5, "upper": 4}, "no room"),
        (None, {"sectors": {"q": 1}}, "unknown zones: q"),
        (None, {"sizes": {"a": 1}}, "either them or a prior"),
        (None, {"routing": "fastest"}, "Unknown routing"),
        (None, {"divergence": "best"}, "Unknown divergence"),
        (None, {"causal": True}, "several times"),
    ],
)
def test_refusals(rows, options, message):
    with pytest.raises(nr.InputError, match=message):
        estimate(rows or [{"link": "a->x", "count": 80}], **options)


def test_inputs_are_left_alone(grid):
    counts, prior = grid.counts[::3].copy(), (grid.truth * 2).rename("flow").reset_index()
    kept = counts.copy(), prior.copy()
    nr.recover_od(grid.graph, counts, prior, total=float(np.sum(grid.truth))).summary()
    assert counts.equals(kept[0])
    assert prior.equals(kept[1])


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("whole", [1, 100])
def test_trip_lengths_may_be_shares(whole, exact):
    skim, prior = dict(zip(PRIOR, [9, 1, 1, 1, 9], strict=True)), pd.Series(PRIOR) * 10
    bands = pd.DataFrame({"min_cost": [0, 5], "max_cost": [5, None], "count": [0.2, 0.8]})
    bands["count"] *= whole
    for total, trips in ((None, 1500), (3000, 3000)):
        od = nr.recover_od(crossing(), bands, prior, exact=exact, total=total, skim=skim)
        assert od.fitted.tolist()[:2] == approx([0.2 * trips, 0.8 * trips], rel=2e-3)
        assert "read as shares" in str(od.summary())
    with pytest.raises(nr.InputError, match="look like shares, but sum to"):
        nr.recover_od(crossing(), bands.assign(count=0.4 * whole), prior, skim=skim)


def test_a_hundred_trips_by_length_are_not_shares():
    skim = dict(zip(PRIOR, [9, 1, 1, 1, 9], strict=True))
    rows = [{"max_cost": 5, "count": 70}, {"min_cost": 5, "count": 30}]
    assert sum(estimate(rows, skim=skim, exact=True)) == approx(100)
