"""The stochastic equilibrium and its derivatives, against closed forms and finite differences."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import brentq
from scipy.stats import norm

import netrecover as nr
from netrecover.columns import counts_table
from netrecover.od.inputs import route_inputs
from netrecover.od.measurements.measurements import parse_measurements
from netrecover.routing.choice.bottlenecks import find_bottlenecks
from netrecover.routing.choice.equilibrium import equilibrate
from netrecover.routing.choice.matching import match_flows
from netrecover.routing.choice.sensitivity import Sensitivity
from netrecover.routing.choice.traffic import route_choice

NO_TURNS = np.zeros((2, 0), int)


def traffic_on(base, trips, spread, hours=None, turns=NO_TURNS, volumes=None):
    choice = route_choice(base, base.link_flows(trips), turns, hours, spread)
    volumes = np.zeros(base.network.time.size) if volumes is None else volumes
    variances = choice.times(volumes)[0] ** 2
    return equilibrate(choice.rerouted(volumes, variances), trips, volumes, 1e-9)


def streets(seed, side=4):
    rng = np.random.default_rng(seed)
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side)).to_directed()
    for *_, link in graph.edges(data=True):
        link.update(weight=rng.lognormal(0, 0.5), capacity=rng.uniform(100, 300), b=0.15, power=4)
    return graph, rng


@pytest.mark.parametrize("links", [1, 4, 9])
def test_two_routes_split_as_a_probit_model_does(links):
    graph = nx.DiGraph()
    for name, time in (("north", 1.0), ("south", 1.1)):
        stops = [f"{name} {stop}" for stop in range(links)]
        nx.add_path(graph, ["a", *stops, "b"], weight=time / (links + 1))
    base = nr.route(graph, pairs=[("a", "b")])
    flows = pd.Series(traffic_on(base, np.ones(1), 0.2).flows[0], base.links)
    deviation = 0.2 * np.sqrt((1 + 1.1**2) / (links + 1))
    assert flows["a", "south 0"] == approx(norm.cdf(-0.1 / deviation), abs=0.012)


def test_a_route_may_start_by_leading_away_along_a_short_two_way_road():
    graph = nx.DiGraph([("a", "b", {"weight": 10}), ("side", "b", {"weight": 10.4})])
    graph.add_edges_from([("a", "side"), ("side", "a")], weight=0.1)
    base = nr.route(graph, pairs=[("a", "b")])
    flows = pd.Series(traffic_on(base, np.ones(1), 0.1).flows[0], base.links)
    assert flows["side", "b"] == approx(norm.cdf(-0.5 / (0.1 * np.hypot(10, 10.4))), abs=0.012)
    assert flows["side", "a"] == 0


@given(st.integers(0, 1000), st.sampled_from([0.01, 0.2, 1.0]))
def test_every_trip_arrives_and_the_routing_carries_the_same_flows(seed, spread):
    graph, rng = streets(seed)
    graph.remove_edges_from([edge for edge in graph.edges if rng.random() < 0.15])
    base = nr.route(graph)
    trips = rng.uniform(0, 5, len(base.pairs)) * base.routed
    traffic, network = traffic_on(base, trips, spread), base.network
    flows = traffic.flows[0]
    surplus = np.bincount(network.tail, flows, 16) - np.bincount(network.head, flows, 16)
    leaving, arriving = (np.bincount(end, trips, 16) for end in base.pairs.codes)
    assert surplus == approx(leaving - arriving, abs=1e-8)
    assert traffic.routing.link_flows(trips) == approx(flows, abs=1e-8)


def test_with_little_spread_the_flows_are_wardrops():
    graph, rng = streets(0)
    base = nr.route(graph)
    trips = rng.uniform(0, 30, len(base.pairs))
    wardrop = nr.route(graph, "equilibrium", demand=trips, gap=1e-10).flows.to_numpy()
    traffic = traffic_on(base, trips, 0.002, 1.0, volumes=wardrop)
    assert abs(base.link_flows(trips) - wardrop).sum() > 0.1 * wardrop.sum()
    assert abs(traffic.excess).sum() < 1e-6 * wardrop.sum()
    assert abs(traffic.flows[0] - wardrop).sum() < 0.005 * wardrop.sum()


@pytest.mark.parametrize("classes", [None, {"car": nr.VehicleClass(), "hgv": nr.VehicleClass(2.5)}])
def test_the_sensitivities_match_finite_differences(classes):
    graph, rng = streets(1)
    routes, demand, *_ = route_inputs(graph, classes=classes)
    rows = [{"source": u, "target": v} for u, v in list(graph.edges)[::4]]
    rows += [{"source": 4, "via": 5, "target": 6}, {"origin": 3}]
    table = counts_table(pd.DataFrame(rows).assign(count=1.0))
    rows = parse_measurements(table, routes.base, demand)
    trips = rng.uniform(0, 12 if classes else 40, len(demand))
    traffic = traffic_on(routes.base, trips, 0.3, 1.0, np.array(rows.turns))
    change, rises = trips * rng.normal(0, 1e-4, trips.size), rng.normal(0, 1e-4, 48)
    near = Sensitivity(traffic, rows, sp.csr_array(change[:, None]))

    def readings(trips, rises):
        choice = replace(traffic.choice, extra_costs=rises)
        return rows.operator(equilibrate(choice, trips, traffic.volumes, 1e-12).routing).forward(
            trips
        )

    base = readings(trips, 0 * rises)
    by_trips, by_costs = readings(trips + change, 0 * rises) - base, readings(trips, rises) - base
    assert near.by_columns[:, 0] == approx(by_trips, abs=0.05 * abs(by_trips).max())
    assert near.response.operator.forward(change) == approx(near.by_columns[:, 0], abs=1e-9)
    assert near.by_costs @ rises == approx(by_costs, abs=0.05 * abs(by_costs).max())


@pytest.mark.parametrize(("elasticity", "to_c"), [(0.0, 100), (1.0, 130)])
def test_matching_moves_routes_and_only_elastic_trips(elasticity, to_c):
    graph = nx.DiGraph(["an", "nb", "as", "sb", "bc", "bd"])
    base = nr.route(graph, pairs=[("a", "c"), ("a", "d")])
    start = traffic_on(base, np.array([100.0, 100.0]), 0.1)
    wanted = {"an": 150, "nb": 150, "as": 50, "sb": 50, "bc": 130, "bd": 70}
    targets = np.array([[wanted["".join(link)] for link in base.links]], float)
    matched = match_flows(start, targets, np.full((1, 6), 0.01), np.full(2, elasticity))
    assert matched.trips == approx([to_c, 200 - to_c], abs=1)
    assert pd.Series(matched.flows[0], base.links)["a", "n"] == approx(150, abs=1)


def two_roads(links, capacities):
    """Two roads from a to b, each of so many links and of time 1 when empty."""
    graph = nx.DiGraph()
    for name, capacity in zip(("north", "south"), capacities, strict=True):
        stops = ["a", *(f"{name} {stop}" for stop in range(links - 1)), "b"]
        nx.add_path(graph, stops, weight=1 / links, capacity=capacity, b=0.15, power=4)
    return graph


@pytest.mark.parametrize("start", [(0, 0), (3000, 0), (2200, 800)])
def test_roads_far_over_capacity_reach_equal_times(start):
    base, trips = nr.route(two_roads(2, (300, 100)), pairs=[("a", "b")]), np.array([3000.0])
    is_north = np.array(["north 0" in link for link in base.links])
    choice = route_choice(base, base.link_flows(trips), NO_TURNS, 1.0, 0.1)
    choice = choice.rerouted(np.zeros(4), np.full(4, 0.25))
    traffic = equilibrate(choice, trips, np.where(is_north, *start).astype(float), 1e-6)
    north = brentq(lambda flow: flow / 300 - (3000 - flow) / 100, 0, 3000)
    assert traffic.flows[0] == approx(np.where(is_north, north, 3000 - north), rel=1e-3)


def test_successive_links_are_joined_where_bottlenecks_are_too_many(monkeypatch):
    routes, demand, trips, _ = route_inputs(two_roads(6, (300, 200)), {("a", "b"): 700.0})
    table = counts_table({("a", "north 0"): 1.0})
    rows = parse_measurements(table, routes.base, demand)
    traffic = traffic_on(routes.base, trips, 0.1, 1.0)
    assert find_bottlenecks(traffic, 12)[0].shape == (12, 12)
    stretches, slopes = find_bottlenecks(traffic, 2)
    assert np.diff(stretches.indptr).tolist() == [6, 6]
    assert slopes.sum() == approx(traffic.slopes.sum())

    def response():
        near = Sensitivity(traffic, rows, sp.csr_array(np.ones((1, 1))))
        return np.append(near.by_costs, near.by_columns)

    link_by_link = response()
    monkeypatch.setattr("netrecover.routing.choice.sensitivity._MAX_BOTTLENECKS", 2)
    assert response() == approx(link_by_link, rel=1e-3)
