import itertools
import pickle
from collections import Counter

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import netrecover as nr
from netrecover.limits import LIMITS


def graph_of(*edges, kind=nx.DiGraph):
    graph = kind()
    graph.add_weighted_edges_from(edges)
    return graph


def shares(routing, origin, destination):
    column = routing.matrix[:, [routing.pairs.get_loc((origin, destination))]].toarray().ravel()
    return {link: share for link, share in zip(routing.links, column, strict=True) if share}


def random_graph(seed, costs, nodes=7):
    rng = np.random.default_rng(seed)
    graph = nx.gnp_random_graph(nodes, 0.4, seed, directed=True)
    graph.add_edge(0, 1)
    for *_, edge in graph.edges(data=True):
        edge["weight"] = float(rng.choice(costs))
    graph.nodes[2]["through"] = False
    return graph


def towards(graph, destination):
    """The graph that traffic for a destination may use, and the distances in it."""
    barred = {v for v, through in graph.nodes(data="through", default=True) if not through}
    usable = nx.subgraph_view(graph, filter_edge=lambda _, v: v == destination or v not in barred)
    return usable, nx.shortest_path_length(usable, target=destination, weight="weight")


def test_ties_split_evenly_at_each_node_and_not_among_routes():
    graph = graph_of(*[(u, v, 1) for u, v in ["sa", "sb", "ac", "ad", "be", "ct", "dt", "et"]])
    found = shares(nr.route(graph), "s", "t")
    assert (found["s", "a"], found["a", "c"], found["b", "e"]) == (0.5, 0.25, 0.5)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize(("excess", "share"), [(0, 0.5), (1e-11, 0.5), (1e-7, 1)])
def test_costs_tie_within_a_relative_tolerance(unit, excess, share):
    graph = graph_of((0, 1, 0.1 * unit), (1, 2, 0.2 * unit), (0, 2, (0.3 + excess) * unit))
    assert shares(nr.route(graph), 0, 2)[0, 1] == share


@given(st.integers(0, 10**6))
def test_shortest_routes_equal_a_recursion_over_next_hops(seed):
    graph = random_graph(seed, [1, 1, 2, 3])
    routing = nr.route(graph)
    for origin, destination in routing.pairs:
        usable, distance = towards(graph, destination)
        expected, moving = Counter(), [(origin, 1.0)] if origin in distance else []
        for node, mass in moving:
            costs = {v: e["weight"] + distance.get(v, np.inf) for v, e in usable[node].items()}
            hops = [v for v, cost in costs.items() if cost == distance[node]]
            for hop in hops:
                expected[node, hop] += mass / len(hops)
                moving.append((hop, mass / len(hops)))
        assert shares(routing, origin, destination) == pytest.approx(expected)
        assert routing.costs[origin, destination] == pytest.approx(distance.get(origin, np.inf))


@given(st.integers(0, 10**6), st.sampled_from([0, 0.7, 5]))
def test_logit_routes_equal_a_listing_of_the_routes_that_lead_closer(seed, theta):
    graph = random_graph(seed, [1, 1.5, 2, 3])
    routing = nr.route(graph, "logit", theta=theta)
    for origin, destination in routing.pairs[routing.routed]:
        usable, distance = towards(graph, destination)
        expected, total = Counter(), 0
        for path in nx.all_simple_paths(usable, origin, destination):
            if all(distance[v] < distance[u] for u, v in itertools.pairwise(path)):
                total += (weight := np.exp(-theta * nx.path_weight(graph, path, "weight")))
                expected.update(dict.fromkeys(itertools.pairwise(path), weight))
        expected = {link: weight / total for link, weight in expected.items()}
        assert shares(routing, origin, destination) == pytest.approx(expected)


@given(st.integers(0, 10**6), st.sampled_from(["shortest", "logit"]))
def test_free_cycles_lose_no_trips_and_the_order_of_rows_changes_nothing(seed, method):
    graph = random_graph(seed, [0, 0, 1e-14, 0.1, 0.2, 0.3, 1e9], nodes=9)
    routing = nr.route(graph, method)
    network = routing.network
    nodes = np.eye(9)
    balance = (nodes[:, network.tail] - nodes[:, network.head]) @ routing.matrix
    ends = nodes[:, routing.pairs.codes[0]] - nodes[:, routing.pairs.codes[1]]
    joined = [origin in towards(graph, destination)[1] for origin, destination in routing.pairs]
    assert routing.routed.tolist() == joined
    np.testing.assert_allclose(balance, ends * joined, atol=1e-12)
    assert routing.matrix.max() <= 1 + 1e-12

    backwards = nx.DiGraph(list(graph.edges(data=True))[::-1])
    backwards.add_nodes_from(graph.nodes(data=True))
    pd.testing.assert_frame_equal(nr.route(backwards, method).to_frame(), routing.to_frame())


def test_a_free_link_is_a_next_hop_unless_it_circles():
    edges = [("a", "b", 0), ("b", "t", 1), ("a", "t", 1)]
    assert shares(nr.route(graph_of(*edges)), "a", "t")["a", "b"] == 0.5
    assert shares(nr.route(graph_of(*edges, ("b", "a", 0))), "a", "t") == {("a", "t"): 1}


def test_costs_of_every_magnitude_give_the_true_distances():
    graph, rng = nx.grid_2d_graph(12, 12), np.random.default_rng(0)
    nx.set_edge_attributes(graph, {e: rng.lognormal(0, 5) for e in graph.edges}, "weight")
    costs = nr.route(graph, pairs=[(node, (0, 0)) for node in graph]).costs
    distance = nx.shortest_path_length(graph, target=(0, 0), weight="weight")
    np.testing.assert_allclose(costs, [distance[origin] for origin, _ in costs.index], rtol=1e-7)


def test_logit_copes_with_more_routes_than_a_float_can_count():
    graph = nx.MultiDiGraph([(node, node + 1) for node in range(1200)] * 2)
    routing = nr.route(graph, "logit", theta=1e-6, pairs=[(0, 1200)])
    np.testing.assert_allclose(routing.matrix.toarray(), 0.5)


def test_the_default_theta_does_not_depend_on_the_unit_of_cost():
    minutes = graph_of((0, 1, 1), (1, 2, 2), (0, 2, 4))
    seconds = graph_of((0, 1, 60), (1, 2, 120), (0, 2, 240))
    first, second = (shares(nr.route(graph, "logit"), 0, 2) for graph in (minutes, seconds))
    assert first == pytest.approx(second)
    assert 0.5 < first[0, 1] < 1


def test_parallel_links_loops_and_closed_links():
    edges = [(1, 2, 1), (1, 2, 1), (1, 2, 5), (1, 1, 0), (2, 3, np.inf)]
    routing = nr.route(graph_of(*edges, kind=nx.MultiGraph))
    assert shares(routing, 2, 1) == {(2, 1, 0): 0.5, (2, 1, 1): 0.5}
    assert list(routing.unrouted) == [(1, 3), (2, 3), (3, 1), (3, 2)]
    assert "No route joins 4 of the pairs: 1->3" in routing.summary()


def test_length_and_toll_enter_by_their_weights():
    graph = graph_of((0, 1, 1), (1, 2, 1))
    graph.add_edge(0, 2, weight=1, toll=10, length=3)
    assert nr.route(graph, length_weight=0.1).costs[0, 2] == pytest.approx(1.3)
    assert nr.route(graph).skim("length")[0, 2] == 3
    assert shares(nr.route(graph, toll_weight=0.2), 0, 2) == {(0, 1): 1, (1, 2): 1}


def test_zones_are_the_given_then_the_marked_then_the_demands_then_all():
    graph = nx.path_graph([30, 10, 20, 5])
    assert list(nr.route(graph).zones) == [5, 10, 20, 30]
    assert list(nr.route(graph, demand={(30, 20): 1}).zones) == [20, 30]
    nx.set_node_attributes(graph, {30: {"zone": True, "zone_id": 5}, 10: {"zone": True}})
    assert nr.route(graph).costs.to_dict() == {(5, 10): 1, (10, 5): 1}
    assert list(nr.route(graph, zones=["20", 10]).pairs) == [(20, 10), (10, 20)]


def test_listed_pairs_keep_their_order_and_may_stay_inside_a_zone():
    routing = nr.route(nx.path_graph(3), pairs=[(2, 0), (1, 1), (0, 1)])
    assert list(routing.costs.items()) == [((2, 0), 2), ((1, 1), 0), ((0, 1), 1)]
    assert routing.unrouted.empty


def test_load_aligns_by_label_in_every_form():
    routing = nr.route(graph_of((30, 10, 1), (10, 20, 1)))
    long = pd.DataFrame({"from": ["30", "10", "10"], "to": ["20", "20", "10"], "trips": [5, 2, 9]})
    square = pd.DataFrame([[0, 0, 5], [0, 0, 2], [0, 0, 0]], [30, 10, 20], [10, 30, 20])
    bare = np.array([[0, 2, 0], [0, 0, 0], [0, 5, 0]])
    for demand in (long, square, bare, {(30, 20): 5, (10, 20): 2}):
        assert routing.load(demand).to_numpy().tolist() == [[10, 20, 7], [30, 10, 5]]


def test_a_square_demand_may_have_text_for_its_columns():
    demand = pd.DataFrame([[9, 2], [3, 9]], index=[1, 2], columns=["1", "2"])
    assert nr.route(nx.Graph([(1, 2)]), demand=demand).load(demand)["flow"].tolist() == [2, 3]


def test_load_never_drops_trips_in_silence():
    routing = nr.route(graph_of(("a", "b", 1)))
    demand = {("a", "b"): 3, ("b", "a"): 10}
    with pytest.raises(nr.InputError, match="No route joins b->a, so 10 trips"):
        routing.load(demand)
    assert routing.load(demand, skip_unrouted=True)["flow"].tolist() == [3]
    with pytest.raises(nr.InputError, match=r"4 trips .* a->z"):
        routing.load({("a", "z"): 4})


def test_select_link_lists_the_pairs_on_a_link_however_it_is_named():
    graph = nx.cycle_graph(4)
    graph.edges[0, 1]["link"] = 77
    routing = nr.route(graph)
    for name in [(0, 1), "0->1"]:
        table = routing.select_link(name, {(0, 2): 10, (0, 1): 2})
        assert table.to_numpy().tolist() == [[0, 2, 0.5, 5], [0, 1, 1, 2], [3, 1, 0.5, 0]]
    pd.testing.assert_frame_equal(routing.select_link("77"), routing.select_link([(0, 1), (1, 0)]))
    with pytest.raises(nr.InputError, match="no link 0->2"):
        routing.select_link((0, 2))


def test_progress_reaches_the_end_and_a_routing_survives_pickling():
    seen = []
    routing = nr.route(nx.grid_2d_graph(3, 3), progress=lambda _, share: seen.append(share))
    assert seen[-1] == 1
    pd.testing.assert_series_equal(pickle.loads(pickle.dumps(routing)).costs, routing.costs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "fastest"}, "Unknown routing 'fastest'"),
        ({"theta": 1}, "theta belongs to logit"),
        ({"method": "logit", "theta": -1}, "theta must be"),
        ({"method": "equilibrium"}, "give a demand"),
        ({"zones": [0, 9]}, "no zone or node 9"),
        ({"zones": [0, 1, 0]}, "lists 0 twice"),
        ({"zones": [0]}, "at least two zones"),
        ({"zones": 3}, "list of node labels"),
        ({"pairs": [(0, 1), (0, 1)]}, "lists 0->1 twice"),
        ({"pairs": []}, "no pair"),
        ({"pairs": [0, 1]}, "an origin and a destination"),
        ({"pairs": [(0, 2)], "zones": [0, 1]}, "not zones: 2"),
        ({"toll_weight": 1}, "no link has a toll"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(nr.InputError, match=message):
        nr.route(nx.path_graph(3), **options)


def test_too_many_zones_are_refused_before_any_pair_is_listed():
    with pytest.raises(nr.InputError, match="20,001 zones"):
        nr.route(nx.path_graph(20_001))


def test_routes_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setitem(LIMITS, "table cells", 100)
    with pytest.raises(nr.InputError, match="380 table cells"):
        nr.route(nx.path_graph(20))


def test_abilenes_weights_reproduce_its_backbone_loads(shared):
    folder = shared / "data/series/abilene"
    links = pd.read_csv(folder / "topology.csv").rename(columns={"ospf_weight": "weight"})
    routing = nr.route(nx.from_pandas_edgelist(links, "from", "to", "weight", nx.DiGraph))
    truth = pd.read_csv(folder / "od_true.csv.gz", index_col=0, nrows=1).iloc[0]
    loads = pd.read_csv(folder / "loads.csv.gz", index_col=0, nrows=1).iloc[0]
    found = routing.load({tuple(pair.split("->")): flow for pair, flow in truth.items()})
    assert len(found) == 30
    np.testing.assert_allclose(found["flow"], loads[found["source"] + "-" + found["target"]], 1e-6)


@pytest.mark.parametrize(
    "demand",
    [[30, 4], (30, 4), [[0, 30], [4, 0]], sp.csr_array([[0, 30], [4, 0]]), [(0, 2, 30), (2, 0, 4)]],
)
def test_a_demand_may_be_plain_numbers(demand):
    flows = nr.route(nx.path_graph(3), zones=[0, 2]).load(demand)
    assert flows["flow"].tolist() == [30, 4, 30, 4]


def test_a_screenline_may_name_its_links_in_any_mix_of_ways():
    graph = nx.DiGraph([(0, 1, {"link": "first"}), (1, 2), (2, 3), (3, 4)])
    routing = nr.route(graph, zones=[0, 4])
    assert routing.select_link(["first", (1, 2), "2->3"])["share"].tolist() == [3]
    assert routing.select_link(routing.links[:2])["share"].tolist() == [2]
    with pytest.raises(nr.InputError, match="no link last, 4->0"):
        routing.select_link(["first", "last", (4, 0)])


@pytest.mark.parametrize(
    "demand", [[30], [30, 4, 1], [[1, 2], [3]], pd.DataFrame([30, 4]), "trips.csv"]
)
def test_numbers_that_fit_no_pairs_are_refused(demand):
    with pytest.raises(nr.InputError, match="demand"):
        nr.route(nx.path_graph(3), zones=[0, 2]).load(demand)


def test_a_series_is_loaded_by_time_with_its_utilisation():
    graph = nx.DiGraph([("a", "b", {"capacity": 20}), ("b", "c")])
    wide = pd.DataFrame({"a->c": [1.0, 2.0], "a->b": [9.0, 28.0]}, pd.Index([8, 9], name="time"))
    rows = [(9, "a", "c", 2), (9, "a", "b", 28), (8, "a", "b", 9), (8, "a", "c", 1)]
    long = pd.DataFrame(rows, columns=["time", "origin", "destination", "flow"])
    for series in (wide, long):
        table = nr.route(graph).load(series, period_hours=2)
        assert table["time"].tolist() == [8, 8, 9, 9]
        assert table["flow"].tolist() == [10, 1, 30, 2]
        np.testing.assert_array_equal(table["utilisation"], [0.25, np.nan, 0.75, np.nan])
    assert "utilisation" not in nr.route(nx.DiGraph(graph.edges)).load(wide)
    with pytest.raises(nr.InputError, match="No route joins c->a"):
        nr.route(graph).load(wide.rename(columns={"a->c": "c->a"}))


def test_editing_what_a_routing_returned_leaves_it_as_it_was():
    routing = nr.route(nx.path_graph(3), "equilibrium", demand={(0, 2): 5})
    before = routing.summary(), routing.load({(0, 2): 1}), routing.costs.tolist()
    for values in (routing.link_costs, routing.routed, routing.matrix.data):
        values[:] = 0
    for table in (routing.flows, routing.costs, routing.link_table):
        table.iloc[:] = 0
    assert (routing.summary(), routing.costs.tolist()) == before[::2]
    assert routing.load({(0, 2): 1}).equals(before[1])
    assert (routing.matrix.sum(), routing.flows.sum()) == (4, 10)
