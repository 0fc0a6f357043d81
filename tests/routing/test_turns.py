import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import netrecover as nr
from benchmarks.line_graph import least_costs, random_rules
from netrecover.routing.bushes import shortest_paths
from netrecover.routing.network import Network
from netrecover.routing.pairs import demand_vector
from tests.routing.test_equilibrium import tangle, town


def with_rules(graph, rules):
    rows = [(*turn, penalty) for turn, penalty in rules.items()]
    graph.graph["turns"] = pd.DataFrame(rows, columns=["source", "via", "target", "penalty"])
    return graph


def block(penalty=np.inf):
    """From a to c by way of j, or round the block j, x, y and through j again."""
    graph = nx.DiGraph([("a", "j"), ("j", "c"), ("j", "x"), ("x", "y"), ("y", "j")])
    return with_rules(graph, {("a", "j", "c"): penalty})


def all_turn_flows(routing, trips):
    links = list(routing.links)
    turns = [
        (a, b) for a in range(len(links)) for b in range(len(links)) if links[a][1] == links[b][0]
    ]
    first, second = np.array(turns).T
    names = [(*links[a][:2], links[b][1]) for a, b in turns]
    return names, routing.turn_rows(first, second) @ trips


@pytest.mark.parametrize("method", ["shortest", "logit", "equilibrium"])
def test_a_ban_sends_traffic_round_the_block(method):
    demand = {("a", "c"): 10, ("a", "j"): 1, ("j", "c"): 2}
    routing = nr.route(block(), method, demand=demand)
    assert routing.load(demand)["flow"].tolist() == [11, 12, 10, 10, 10]
    assert [routing.costs[pair] for pair in demand] == [5, 1, 1]
    assert routing.select_link(("x", "y"), demand)["flow"].sum() == 10
    assert routing.summary().facts["Banned turns"] == 1


def test_a_penalty_counts_in_costs_and_times_but_not_in_lengths():
    graph = block(2.0)
    nx.set_edge_attributes(graph, {e: {"weight": 1, "length": 10} for e in graph.edges})
    routing = nr.route(graph)
    assert [routing.skim(name)["a", "c"] for name in ("cost", "weight", "length")] == [4, 4, 20]


def test_logit_weighs_a_penalty_like_any_cost():
    graph = with_rules(nx.DiGraph(["ab", "bd", "ac", "cd"]), {tuple("abd"): 0.5})
    share = nr.route(graph, "logit", theta=2, pairs=[("a", "d")]).select_link(("a", "b"))["share"]
    assert share.item() == pytest.approx(1 / (1 + np.e))


def test_link_ids_tell_parallel_links_apart():
    graph = nx.MultiDiGraph([("a", "j", {"link": 1}), ("a", "j", {"link": 2, "weight": 3})])
    graph.add_edge("j", "c", link=3)
    rule = {"source": "a", "via": "j", "target": "c", "penalty": np.inf}
    for ids, cost in [({"in_link": "1"}, 4), ({"in_link": 2, "out_link": 3}, 2), ({}, np.inf)]:
        graph.graph["turns"] = pd.DataFrame([rule | ids])
        assert nr.route(graph).costs["a", "c"] == cost


@given(st.integers(0, 10**6), st.sampled_from([0.05, 0.5]))
def test_any_network_agrees_with_the_line_graph(seed, share):
    graph, demand = tangle(seed)
    rules = random_rules(graph, share, seed, [np.inf, np.inf, 0, 0.5, 2])
    with_rules(graph, rules)
    for method in ("shortest", "logit", "equilibrium"):
        options = {"gap": 1e-8} if method == "equilibrium" else {}
        routing = nr.route(graph, method, demand=demand, **options)
        least = least_costs(graph, list(routing.links), routing.link_costs, routing.pairs, rules)
        trips, joined = demand_vector(demand, routing.pairs), least < np.inf
        assert np.array_equal(routing.routed, joined)
        names, turning = all_turn_flows(routing, trips)
        penalties = np.array([rules.get(name, 0) for name in names])
        assert not turning[penalties == np.inf].any()
        flows = routing.link_flows(trips)
        assert turning.sum() + trips[joined].sum() == pytest.approx(flows.sum())
        total = flows[flows > 0] @ routing.link_costs[flows > 0]
        total += turning[turning > 0] @ penalties[turning > 0]
        assert total == pytest.approx(trips[joined] @ routing.costs[joined])
        if method != "logit":
            assert total == pytest.approx(trips[joined] @ least[joined], rel=1.1e-8, abs=0)


@given(st.integers(0, 10**6))
def test_elimination_finds_the_same_distances_as_the_plain_search(seed):
    graph = tangle(seed)[0]
    network = Network.from_graph(with_rules(graph, random_rules(graph, 0.1, seed, [np.inf, 1])))
    searched, nodes = network.searched, np.arange(len(graph))
    costs = searched.arc_costs(network.cost)
    plain, many = (shortest_paths.ShortestPaths(searched, costs, count) for count in (1, 10**6))
    assert many._steps is not None
    np.testing.assert_allclose(many.table(nodes), plain.table(nodes), rtol=1e-14)


def test_a_graph_that_fills_in_is_searched_plainly():
    graph = nx.random_regular_graph(6, 800, seed=0)
    assert Network.from_graph(graph).searched.elimination is None
    lengths = nx.single_source_shortest_path_length(graph, 0)
    assert nr.route(graph).costs[0].to_dict() == pytest.approx(
        {k: v for k, v in lengths.items() if k}
    )


def test_only_approaches_with_rules_are_copied():
    graph = town()[0]
    plain = Network.from_graph(graph).searched
    assert (plain.node.size, plain.link.tolist()) == (16, list(range(48)))
    ruled = Network.from_graph(with_rules(graph, {(1, 5, 4): np.inf, (1, 5, 6): 1, (4, 5, 6): 0}))
    assert (ruled.searched.node.size, ruled.searched.link.size) == (17, 48 + 3)


def test_counts_of_turns_and_links_are_met_under_rules():
    graph, demand = town()
    with_rules(graph, random_rules(graph, 0.15, 1))
    routing = nr.route(graph, "logit")
    trips = demand_vector(demand, routing.pairs)
    rows = np.random.default_rng(0).random((5, len(routing.links)))
    flows = routing.link_flows(trips)
    assert routing.operator(rows).forward(trips) == pytest.approx(rows @ flows)
    assert routing.matrix @ trips == pytest.approx(flows)


def test_a_warm_start_may_have_other_turn_rules():
    graph, demand = town()
    start = nr.route(graph, "equilibrium", demand=demand)
    with_rules(graph, random_rules(graph, 0.1, 1))
    warm, cold = (
        nr.route(graph, "equilibrium", demand=demand, gap=1e-10, start=s) for s in (start, None)
    )
    assert warm.flows.to_numpy() == pytest.approx(cold.flows, rel=1e-6)


def test_path_ensembles_and_route_lists_obey_the_rules():
    paths = nr.path_ensemble(block(), "a", "c", theta=1, closer_only=True)
    assert paths.probability("ajxyjc") == pytest.approx(1)
    direct = nr.path_ensemble(block(2.0), "a", "c", theta=1).probability("ajc")
    assert direct == pytest.approx(1 / (1 + np.exp(-1) / (1 - np.exp(-3))))
    listed = nr.path_ensemble(block(2.0), "a", "c", 4.25, routes=["ajc", "ajxyjc"])
    assert listed.probabilities.tolist() == pytest.approx([0.75, 0.25])
    routes = pd.DataFrame({"origin": ["a"], "destination": "c", "route": "a;j;c"})
    assert nr.Routing.from_frame(routes, block(2.0)).costs.item() == 4
    with pytest.raises(nr.InputError, match="bans"):
        nr.Routing.from_frame(routes, block())
    with pytest.raises(nr.InputError, match="banned turn"):
        nr.path_ensemble(block(), "a", "c", routes=["ajc"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"via": "k"}, "row 0: the network has no node k"),
        ({"target": "y"}, "a->j->y needs the link j->y, which the network lacks"),
        ({"penalty": -1}, "must be 0 or more"),
        ({"penalty": "never"}, "not never"),
        ({"penalty": np.nan}, "penalty is missing"),
        ({"in_link": 7}, "link 7 is not on the turn a->j->c"),
    ],
)
def test_a_bad_rule_is_refused_by_its_row(change, message):
    graph = block()
    graph.graph["turns"] = graph.graph["turns"].assign(**change)
    with pytest.raises(nr.InputError, match=message):
        nr.route(graph)


def test_rules_may_be_rows_or_a_dict_but_no_file_name():
    graph = block()
    for rules in ([("a", "j", "c", np.inf)], {("a", "j", "c"): np.inf}):
        graph.graph["turns"] = rules
        assert nr.route(graph).costs["a", "c"] == 5
    graph.graph["turns"] = "turns.csv"
    with pytest.raises(nr.InputError, match="must be a table"):
        nr.route(graph)
