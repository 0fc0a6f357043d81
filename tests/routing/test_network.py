import networkx as nx
import numpy as np
import pytest

import netrecover as nr
from netrecover.routing.network import Network


def test_undirected_edges_give_two_links_that_share_an_id():
    graph = nx.Graph([("b", "a", {"link": 7, "weight": 2}), ("a", "a", {"link": 8})])
    network = Network.from_graph(graph)
    assert network.link_table.to_numpy().tolist() == [["a", "a", 8], ["a", "b", 7], ["b", "a", 7]]
    assert network.cost.tolist() == [1, 2, 2]


def test_links_have_a_key_only_if_some_are_parallel():
    graph = nx.MultiDiGraph([(1, 2), (2, 1)])
    assert list(Network.from_graph(graph).links) == [(1, 2), (2, 1)]
    graph.add_edge(1, 2, key="toll road")
    assert list(Network.from_graph(graph).links) == [(1, 2, 0), (1, 2, "toll road"), (2, 1, 0)]


def test_labels_of_mixed_types_have_one_order():
    labels = ["x", (0, 1), 10, 2, frozenset([3]), frozenset([4])]
    forwards, backwards = (nr.route(nx.path_graph(order)) for order in (labels, labels[::-1]))
    assert list(forwards.costs.items()) == list(backwards.costs.items())
    assert forwards.load({("x", 10): 3})["flow"].sum() == 6


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"capacity": 9, "b": 0.15, "power": 4}, True),
        ({"capacity": 9}, False),
        ({"capacity": 0, "b": 0.15, "power": 4}, False),
        ({"capacity": "wide", "b": [1, 2]}, False),
    ],
)
def test_delays_need_a_capacity_and_both_parameters(attributes, expected):
    assert Network.from_graph(nx.DiGraph([(1, 2, attributes)])).has_delays is expected


@pytest.mark.parametrize("weight", [-1, np.nan, None, "far"])
def test_a_bad_cost_is_refused_by_its_link(weight):
    with pytest.raises(nr.InputError, match="weight of link b->c"):
        nr.route(nx.DiGraph([("a", "b"), ("b", "c", {"weight": weight})]))


def test_what_is_no_network_is_refused():
    graph = nx.path_graph(2)
    graph.nodes[0]["through"] = "False"
    for bad, message in [
        (graph, "through='False'"),
        (nx.Graph(), "no links"),
        ("a.csv", "not str"),
    ]:
        with pytest.raises(nr.InputError, match=message):
            nr.route(bad)


@pytest.mark.parametrize("weight", [None, "weight"])
def test_adjacency_equals_that_of_networkx(weight):
    graph = nx.MultiDiGraph([("b", "a", {"weight": 2.5}), ("b", "a"), ("a", "c")])
    found = nr.adjacency(graph, weight)
    assert list(found.index) == list(found.columns) == ["a", "b", "c"]
    expected = nx.to_numpy_array(graph, ["a", "b", "c"], weight=weight)
    np.testing.assert_array_equal(found.to_numpy(), expected)
    np.testing.assert_array_equal(found.sparse.to_coo().toarray(), expected)
