import math
from collections import Counter
from itertools import pairwise

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import netrecover as nr


def graph_of(*edges, kind=nx.DiGraph):
    graph = kind()
    graph.add_weighted_edges_from(edges)
    return graph


def three_ways():
    """Routes that cost 1, 2 and 3."""
    return graph_of(("s", "t", 1), ("s", "a", 1), ("a", "t", 1), ("s", "b", 1), ("b", "t", 2))


def walks(graph, source, target, most_cost):
    found, moving = {}, [((source,), 0)]
    for walk, cost in moving:
        if walk[-1] == target:
            found[walk] = cost
        elif cost < most_cost:
            moving += [((*walk, v), cost + e["weight"]) for v, e in graph[walk[-1]].items()]
    return found


def check_against_listing(paths, routes, chances, tolerance=1e-8):
    uses = Counter()
    for route, chance in zip(routes, chances, strict=True):
        for link in pairwise(route):
            uses[link] += chance
    expected = [uses[link] for link in paths.edge_probabilities.index]
    np.testing.assert_allclose(paths.edge_probabilities, expected, atol=tolerance)
    assert paths.entropy == pytest.approx(-chances @ np.log(chances), abs=tolerance)
    best = paths.likeliest(12)
    assert best["route"].is_unique
    np.testing.assert_allclose(best["probability"], np.sort(chances)[::-1][:12], atol=tolerance)
    assert paths.probability(routes[0]) == pytest.approx(chances[0], abs=tolerance)


@given(st.integers(0, 10**6), st.floats(-3, 3), st.floats(-3, 3), st.sampled_from([1e-9, 1, 1e9]))
def test_planted_multipliers_on_acyclic_graphs(seed, slope, bonus, unit):
    rng = np.random.default_rng(seed)
    edges = [(u, v) for u in range(7) for v in range(u + 1, 7) if v < u + 3 or rng.random() < 0.5]
    graph = graph_of(*[(u, v, unit * rng.uniform(0, 2)) for u, v in edges])
    listed = walks(graph, 0, 6, np.inf)
    costs = np.array(list(listed.values()))
    using = np.array([(2, 3) in pairwise(route) for route in listed])
    chances = softmax(slope * costs / unit + bonus * using)
    paths = nr.path_ensemble(graph, 0, 6, chances @ costs, link_shares={(2, 3): chances @ using})
    check_against_listing(paths, list(listed), chances)
    np.testing.assert_allclose(paths.multipliers * [unit, 1], [slope, bonus], atol=1e-6)


def test_walks_go_round_cycles_and_end_on_first_arrival():
    graph = graph_of((0, 1, 1), (1, 2, 1.5), (0, 2, 2), (2, 3, 1), (1, 3, 3), kind=nx.Graph)
    listed = walks(graph, 0, 3, 17)
    costs = np.array(list(listed.values()))
    chances = softmax(-2 * costs)
    for options in ({"mean_cost": chances @ costs}, {"theta": 2}):
        check_against_listing(nr.path_ensemble(graph, 0, 3, **options), list(listed), chances)


def test_a_share_counts_routes_and_a_mean_flow_counts_passes():
    graph = graph_of((0, 1, 1), (1, 2, 1.5), (0, 2, 2), (2, 3, 1), (1, 3, 3), kind=nx.Graph)
    listed = walks(graph, 0, 3, 18)
    costs, links = np.array(list(listed.values())), [(0, 1), (2, 1)]
    passes = np.array([[list(pairwise(route)).count(link) for link in links] for route in listed])
    for option, features in [("link_shares", passes > 0), ("means", passes)]:
        chances = softmax(-2.2 * costs + features @ [0.5, 1.5])
        known = {option: dict(zip(links, chances @ features, strict=True))}
        paths = nr.path_ensemble(graph, 0, 3, chances @ costs, **known)
        check_against_listing(paths, list(listed), chances, 1e-7)
        assert paths.share_using((0, 1)) == pytest.approx(chances @ (passes[:, 0] > 0))
        assert set(paths.sample(20, 0)) <= set(listed)


def test_a_share_far_off_the_usual_routes_is_met_by_that_share_of_routes():
    link = ((0, 14), (0, 15))
    paths = nr.path_ensemble(
        nx.grid_2d_graph(20, 20), (0, 0), (19, 19), 44, link_shares={link: 0.3}
    )
    assert paths.share_using(link) == pytest.approx(0.3)
    using = [link in pairwise(route) for route in paths.sample(2000, 0)]
    assert np.mean(using) == pytest.approx(0.3, abs=0.03)


def test_more_routes_than_a_float_can_count():
    graph = nx.MultiDiGraph([(node, node + 1) for node in range(1200)] * 2)
    assert nr.path_ensemble(graph, 0, 1200).entropy == pytest.approx(1200 * math.log(2))


def test_too_many_shares_on_cycles_are_refused():
    graph = nx.complete_graph(7)
    with pytest.raises(nr.InputError, match="too many"):
        nr.path_ensemble(graph, 0, 6, 3, link_shares=dict.fromkeys(graph.to_directed().edges, 0.1))


@pytest.mark.parametrize("mean", [2.001, 5, 1e5])
def test_a_loop_is_taken_a_geometric_number_of_times(mean):
    paths = nr.path_ensemble(graph_of((0, 1, 1), (1, 1, 1), (1, 2, 1)), 0, 2, mean)
    again = (mean - 2) / (mean - 1)
    assert paths.probability([0, 1, 1, 2]) == pytest.approx(again * (1 - again))
    assert paths.edge_probabilities[1, 1] == pytest.approx(mean - 2)


def test_three_routes_give_the_known_tilt():
    paths = nr.path_ensemble(three_ways(), "s", "t", mean_cost=2.3)
    found = [paths.probability(route) for route in ("st", "sat", "sbt", "sabt", "sa", "")]
    assert found == pytest.approx([0.194780, 0.310440, 0.494780, 0, 0, 0], abs=1e-6)
    assert "s, b, t" in paths.summary()
    assert nr.path_ensemble(three_ways(), "s", "t").entropy == pytest.approx(math.log(3))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"mean_cost": 1}, [1, 0, 0]),
        ({"mean_cost": 3}, [0, 0, 1]),
        ({"link_shares": {("s", "a"): 0}}, [0.5, 0, 0.5]),
        ({"link_shares": {("s", "a"): 0.2, "a->t": 0.2}}, [0.4, 0.2, 0.4]),
        ({"mean_cost": 2.5, "link_shares": {("s", "a"): 0.5}}, [0, 0.5, 0.5]),
        ({"means": {"links": 1.5}}, [0.5, 0.25, 0.25]),
        ({"means": {"weight": 2}}, [1 / 3] * 3),
    ],
)
def test_averages_at_their_limits_or_that_repeat_others(options, expected):
    paths = nr.path_ensemble(three_ways(), "s", "t", **options)
    found = [paths.probability(route) for route in ("st", "sat", "sbt")]
    assert found == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (three_ways(), {"mean_cost": 3.5}, "from 1 to 3"),
        (three_ways(), {"mean_cost": -1}, "from 1 to 3"),
        (three_ways(), {"mean_cost": 3.5, "routes": ["st", "sat"]}, "from 1 to 2"),
        (three_ways().to_undirected(), {"mean_cost": 0.5}, "1 or more"),
        (three_ways(), {"mean_cost": 2.5, "link_shares": {"s->a": 0.9}}, "from 0 to 0.5"),
        (three_ways().reverse(), {}, "No route leads from s to t"),
    ],
)
def test_what_is_out_of_reach_is_refused_with_its_range(graph, options, message):
    with pytest.raises(nr.InfeasibleError, match=message):
        nr.path_ensemble(graph, "s", "t", **options)


def test_a_sum_that_diverges_is_never_returned():
    graph = three_ways()
    graph.add_weighted_edges_from([("t", "x", 0), ("x", "t", 0), ("a", "y", 0), ("y", "y", 0)])
    harmless = nr.path_ensemble(graph, "s", "t", 2.3).entropy
    assert harmless == pytest.approx(nr.path_ensemble(three_ways(), "s", "t", 2.3).entropy)
    graph.add_edge("y", "a", weight=0)
    with pytest.raises(nr.InputError, match=r"circle over a->y.* at no cost"):
        nr.path_ensemble(graph, "s", "t", 2.3)
    assert nr.path_ensemble(graph, "s", "t", theta=1, closer_only=True).mean_cost == 1
    with pytest.raises(nr.InputError, match="no finite sum"):
        nr.path_ensemble(nx.complete_graph(6), 0, 5, theta=math.log(4) - 0.01)
    with pytest.raises(nr.InputError, match="Give mean_cost"):
        nr.path_ensemble(nx.complete_graph(6), 0, 5)


def test_closed_links_barred_nodes_and_parallel_links():
    edges = [(0, 1, 1), (0, 1, 1), (0, 1, np.inf), (0, 2, 1), (2, 1, 1), (0, 3, 1), (3, 1, 1)]
    graph = graph_of(*edges, kind=nx.MultiDiGraph)
    graph.nodes[3]["through"] = False
    paths = nr.path_ensemble(graph, 0, 1)
    assert paths.probability([0, 1]) == pytest.approx(2 / 3)
    assert paths.mean_cost == pytest.approx(4 / 3)


def test_closer_only_is_the_logit_routing_of_one_pair():
    graph = nx.convert_node_labels_to_integers(nx.triangular_lattice_graph(4, 4))
    nx.set_edge_attributes(graph, {(u, v): 1 + u * v % 5 for u, v in graph.edges}, "weight")
    paths = nr.path_ensemble(graph, 0, 13, theta=0.4, closer_only=True)
    routing = nr.route(graph, "logit", theta=0.4, pairs=[(0, 13)])
    np.testing.assert_allclose(paths.edge_probabilities, routing.matrix.toarray()[:, 0])


@pytest.mark.parametrize("listed", [None, [[0, 1, 2], [0, 2], [0, 1, 0, 2]]])
def test_samples_follow_the_probabilities(listed):
    paths = nr.path_ensemble(nx.complete_graph(3), 0, 2, 1.8, routes=listed)
    drawn = paths.sample(20_000, seed=1)
    for route, times in Counter(drawn).most_common(3):
        assert times / 20_000 == pytest.approx(paths.probability(route), abs=0.012)
    assert paths.sample(5, seed=2) == paths.sample(5, seed=2)
    assert paths.sample(0) == []


def test_listed_routes_take_any_divergence():
    graph = graph_of(*[(0, cost, 0) for cost in range(1, 6)], *[(c, 9, c) for c in range(1, 6)])
    routes = [[0, cost, 9] for cost in range(1, 6)]
    paths = nr.path_ensemble(graph, 0, 9, 1.5, routes=routes, divergence=1)
    np.testing.assert_allclose(paths.probabilities, np.array([7, 4, 1, 0, 0]) / 12, atol=1e-9)
    walked = nr.path_ensemble(graph, 0, 9, 1.5)
    np.testing.assert_allclose(paths.refit(0).edge_probabilities, walked.edge_probabilities, 1e-7)
    np.testing.assert_allclose(paths.refit(0).multipliers, walked.multipliers, 1e-7)
    weighted = nr.path_ensemble(graph, 0, 9, routes=routes[:2], prior=[3, 1])
    assert weighted.probability(routes[0]) == pytest.approx(0.75)
    assert "0, 1, 9" in weighted.summary()


def test_a_grid_of_ten_thousand_nodes():
    graph, ends = nx.grid_2d_graph(100, 100), [(0, 0), (99, 99)]
    tight = nr.path_ensemble(graph, *ends, mean_cost=198)
    assert tight.entropy == pytest.approx(math.log(math.comb(198, 99)))
    paths = nr.path_ensemble(graph, *ends, mean_cost=400)
    assert paths.mean_cost == pytest.approx(400, rel=1e-9)
    assert np.mean([len(route) - 1 for route in paths.sample(300, 0)]) == pytest.approx(400, abs=8)
    assert [len(route) for route in paths.likeliest(3)["route"]] == [199] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "z"}, "no node z"),
        ({"target": "s"}, "both s"),
        ({"mean_cost": np.nan}, "finite number"),
        ({"mean_cost": 2, "theta": 1}, "not both"),
        ({"divergence": 1}, "needs a list of routes"),
        ({"means": {"height": 1}}, "attribute 'height'"),
        ({"routes": []}, "empty"),
        ({"routes": ["st", "st"]}, "listed twice"),
        ({"routes": ["sa"]}, "does not lead"),
        ({"routes": ["sabt"]}, "no link a->b"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(nr.InputError, match=message):
        nr.path_ensemble(three_ways(), **{"source": "s", "target": "t"} | options)


def test_listed_routes_compare_across_divergences():
    graph = nx.complete_graph(4)
    paths = nr.path_ensemble(graph, 0, 3, 1.8, routes=nx.all_simple_paths(graph, 0, 3))
    estimates = nr.compare(paths, [-1, 0, 1]).estimates
    assert estimates.iloc[:, 0].tolist() == pytest.approx(paths.refit(-1).probabilities.tolist())


@pytest.mark.parametrize("options", [{"link_shares": [(0, 1)]}, {"means": 3}, {"routes": [0, 1]}])
def test_arguments_of_the_wrong_form_are_refused(options):
    with pytest.raises(nr.InputError, match=f"{next(iter(options))} must be"):
        nr.path_ensemble(nx.path_graph(2), 0, 1, **options)
