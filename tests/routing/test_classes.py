import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import netrecover as nr
from benchmarks.line_graph import least_costs, random_rules
from netrecover.routing.bushes import routing as bushes
from netrecover.routing.classes import VehicleClass, parse_classes
from netrecover.routing.pairs import demand_vector
from tests.routing.test_equilibrium import roads, tangle, town
from tests.routing.test_turns import block, with_rules

TWO = {"car": VehicleClass(), "hgv": VehicleClass(pcu=2.5)}


def assign(graph, demand, classes=TWO, gap=1e-10, **options):
    return nr.route(graph, "equilibrium", demand=demand, classes=classes, gap=gap, **options)


def scaled(demand, factor):
    return {pair: factor * trips for pair, trips in demand.items()}


def test_a_toll_road_in_closed_form():
    # Lorries ignore the toll and take road 0. Cars even out 15 + v / 10 and 10 + v / 10.
    graph = roads((1, 2, 10, 100, 1, 1), (1, 2, 10, 100, 1, 1))
    graph.edges[1, 2, 0]["toll"] = 5
    classes = {"car": VehicleClass(), "hgv": VehicleClass(pcu=2, toll_weight=0)}
    demand = {"car": {(1, 2): 200}, "hgv": {(1, 2): 25}}
    routing = assign(graph, demand, classes, toll_weight=1)
    assert routing.pcu_flows.tolist() == pytest.approx([100, 150])
    table = routing.load(demand)
    assert table["class"].tolist() == ["car", "car", "hgv", "hgv"]
    assert table["flow"].tolist() == pytest.approx([50, 150, 25, 0])
    assert routing.costs.sort_index()[1, 2].to_dict() == pytest.approx({"car": 25, "hgv": 20})
    assert routing.objective == pytest.approx(1500 + 2625 + 250)
    assert routing.load(demand, utilisation=True)["utilisation"].tolist() == pytest.approx(
        [1, 1.5] * 2
    )


def test_classes_that_pay_alike_take_the_routes_of_one_class():
    graph, demand = town()
    both = assign(graph, {"car": scaled(demand, 0.5), "hgv": scaled(demand, 0.2)})
    one = nr.route(graph, "equilibrium", demand=demand, gap=1e-10)
    assert both.pcu_flows.to_numpy() == pytest.approx(one.flows, rel=1e-6)
    assert all(abs(part.matrix - one.matrix).max() < 1e-4 for part in both.by_class.values())
    assert abs(both.swaps - one.swaps).max() < 1e-3 * one.swaps.max()


@given(st.integers(0, 10**6))
def test_every_class_meets_wardrops_condition(seed):
    (graph, demand), random = tangle(seed), np.random.default_rng(seed)
    for edge in graph.edges.values():
        edge.update(length=random.uniform(0, 3), allowed_uses=random.choice(["", "", "", "Car"]))
        edge.update(vdf=random.choice(["", "", "akcelik"]))
    rules = random_rules(graph, 0.05, seed)
    classes = {"car": VehicleClass(), "hgv": VehicleClass(2.5, length_weight=0.5)}
    trips = {"car": demand, "hgv": scaled(demand, random.choice([1e-4, 0.3]))}
    routing = assign(with_rules(graph, rules), trips, classes, gap=1e-7)
    edges = [graph.edges[link if len(link) == 3 else (*link, 0)] for link in routing.times.index]
    extra = {"car": 0, "hgv": [np.inf if e["allowed_uses"] else 0.5 * e["length"] for e in edges]}
    for name, part in routing.by_class.items():
        costs, flows = routing.times.to_numpy() + extra[name], part.flows.to_numpy()
        least = least_costs(graph, list(part.links), costs, part.pairs, rules)
        own, joined = demand_vector(trips[name], part.pairs), least < np.inf
        total = flows[flows > 0] @ costs[flows > 0]
        assert total == pytest.approx(own[joined] @ least[joined], rel=1.01e-7, abs=0)
        assert part.unrouted_trips == pytest.approx(own[~joined].sum(), rel=1e-12, abs=0)
    stacked = demand_vector(trips, routing.pairs)
    assert routing.link_flows(stacked) == pytest.approx(routing.flows.to_numpy())


@pytest.mark.parametrize("rule", [{"class": "HGV"}, {"penalty": 0, "allowed_uses": "auto, bus"}])
def test_a_turn_rule_may_be_for_some_classes(rule):
    graph = block()
    graph.graph["turns"] = graph.graph["turns"].assign(**rule)
    assert nr.route(graph, classes=TWO).costs.sort_index()["a", "c"].to_dict() == {
        "car": 2,
        "hgv": 5,
    }
    assert nr.route(graph).costs["a", "c"] == 2


@pytest.mark.parametrize("swept", [0, 10**9])
def test_the_stacked_routing_is_its_block_matrix(swept, monkeypatch):
    monkeypatch.setattr(bushes, "_WORTH_SWEEPING", swept)
    graph, random = town()[0], np.random.default_rng(0)
    graph.edges[5, 6]["allowed_uses"] = ["car"]
    routing = nr.route(graph, "logit", classes=TWO)
    matrix, x = routing.matrix.toarray(), random.random(len(routing.pairs))
    rows = sp.random_array((7, len(routing.links)), density=0.05, rng=random)
    expected = np.vstack([rows @ matrix, routing.pairs.codes[0] == 3])
    operator = routing.operator(rows, origins=[3])
    assert operator.forward(x) == pytest.approx(expected @ x)
    assert operator.adjoint(x[:8]) == pytest.approx(x[:8] @ expected)
    np.testing.assert_allclose(operator.gram(x), (expected * x) @ expected.T, atol=1e-10)
    assert set(routing.select_link((5, 6))["class"]) == {"car"}
    turns = routing.turn_rows(routing.find_links((4, 5)), routing.find_links((5, 6))).toarray()
    assert turns.any(axis=1).tolist() == [True, False]
    assert routing.to_frame()["share"].sum() == pytest.approx(matrix.sum())
    assert routing.summary().tables["Classes"]["closed_links"].tolist() == [0, 1]


def test_a_demand_by_class_takes_many_forms():
    routing = nr.route(nx.path_graph(2), classes=TWO)
    long = pd.DataFrame(
        {"origin": [0, 1], "destination": [1, 0], "class": ["hgv", "Car"], "flow": [3, 4]}
    )
    wide = pd.DataFrame({"origin": [0, 1], "destination": [1, 0], "car": [0, 4], "hgv": [3, 0]})
    squares = np.array([[[0, 0], [4, 0]], [[0, 3], [0, 0]]])
    series = long.set_index(["origin", "destination", "class"])["flow"]
    forms = [long, wide, squares, dict(zip(TWO, squares, strict=True)), series, series.to_dict()]
    for demand in [*forms, np.array([0, 4, 3, 0])]:
        assert routing.load(demand)["flow"].tolist() == [0, 4, 3, 0]


def test_a_warm_start_by_class_gives_the_same_flows():
    graph, demand = town()
    start = assign(graph, {"car": demand})
    trips = {"car": demand, "hgv": scaled(demand, 0.1)}
    warm, cold = assign(graph, trips, start=start), assign(graph, trips)
    assert warm.flows.to_numpy() == pytest.approx(cold.flows, rel=1e-4)


@pytest.mark.parametrize(
    ("demand", "classes", "message"),
    [
        ({"bus": {(1, 2): 1}}, TWO, "has the class bus, but the classes are car, hgv"),
        ({(1, 2): 1}, TWO, "which trips belong to each of the classes car, hgv"),
        ({"van": {(1, 2): 1}}, {"van": VehicleClass()}, "No link allows the class van.* car, hgv"),
        (
            {"car": {(1, 2): 1}},
            {"car": VehicleClass(toll_weight=1)},
            "Class car: .*no link has a toll",
        ),
        ({"car": {(1, 2): 1}}, ["car"], "classes must map names"),
        (np.ones(3), TWO, "a part for each class"),
    ],
)
def test_a_class_that_is_lacking_gets_one_line(demand, classes, message):
    with pytest.raises(nr.InputError, match=message):
        assign(nx.DiGraph([(1, 2, {"allowed_uses": "car;hgv"})]), demand, classes)


def test_classes_are_read_from_text():
    parsed = parse_classes(["car", "hgv: pcu=2.5, length-weight=0.5, uses=truck+goods"])
    assert parsed == {"car": VehicleClass(), "hgv": VehicleClass(2.5, 0.5, uses=["truck", "goods"])}
    for text in ("hgv:pcu=0", "hgv:pce=2", "hgv:pcu=big", "pcu=2"):
        with pytest.raises(nr.InputError, match=f"--class {text}"):
            parse_classes([text])


@pytest.mark.parametrize(
    ("allowed", "admitted"),
    [
        ("Drive", {"car", "hov2"}),
        ("hov2", {"hov2"}),
        ("truck; bus", {"hgv"}),
        ("ALL", {"car", "hov2", "hgv"}),
    ],
)
def test_a_link_admits_the_classes_that_it_names(allowed, admitted):
    graph = nx.DiGraph([(1, 2, {"allowed_uses": allowed}), (2, 1)])
    classes = {"car": VehicleClass(), "hov2": VehicleClass(), "hgv": VehicleClass(uses="truck")}
    assert set(nr.route(graph, classes=classes).select_link((1, 2))["class"]) == admitted
