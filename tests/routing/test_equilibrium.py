import os
import pickle
import subprocess
import sys
from itertools import pairwise
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq, minimize

import netrecover as nr
from netrecover.routing.equilibrium import assignment, traffic
from netrecover.routing.pairs import demand_vector


def roads(*links):
    """A graph from (source, target, time) or (source, target, time, capacity, b, power)."""
    graph = nx.MultiDiGraph()
    for source, target, *values in links:
        names = ("weight", "capacity", "b", "power")
        graph.add_edge(source, target, **dict(zip(names, values, strict=False)))
    return graph


def assign(graph, demand, gap=1e-10, **options):
    return nr.route(graph, "equilibrium", demand=demand, gap=gap, **options)


def braess(bridge=True):
    links = [("s", "a", 1e-9, 1, 1e10, 1), ("b", "t", 1e-9, 1, 1e10, 1)]
    links += [("s", "b", 50, 1, 0.02, 1), ("a", "t", 50, 1, 0.02, 1)]
    return roads(*links, *[("a", "b", 10, 1, 0.1, 1)] * bridge)


def town(side=4, seed=0, trips=30.0):
    """A congested grid of two-way streets, and trips between all its nodes."""
    random = np.random.default_rng(seed)
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side)).to_directed()
    for edge in graph.edges.values():
        edge.update(weight=random.uniform(1, 2), capacity=random.uniform(100, 300), b=0.15, power=4)
    return graph, {(a, b): random.exponential(trips) for a in graph for b in graph if a != b}


def tangle(seed):
    """A network with every oddity: loops, parallel, free, closed and constant links, dead ends."""
    random = np.random.default_rng(seed)
    nodes, unit = int(random.integers(3, 25)), 10.0 ** random.integers(-6, 7)
    graph = nx.MultiDiGraph()
    graph.add_nodes_from((node, {"through": random.random() > 0.1}) for node in range(nodes))
    for ends in random.integers(nodes, size=(4 * nodes, 2)).tolist():
        edge = {"weight": random.choice([0, 0, 1, 1, 1, 2, 2, random.uniform(0, 9), np.inf])}
        if random.random() < 0.85:
            edge["capacity"] = unit * random.choice([0, 10, 10, random.uniform(1, 50)])
            edge |= {"b": random.choice([0, 0.15, 1]), "power": random.choice([0, 0.3, 1, 2.5, 4])}
        graph.add_edge(*ends, **edge)
    zones = range(min(nodes, 7))
    trips = 5 * unit * random.exponential(size=(7, 7)) * (random.random((7, 7)) < 0.7)
    return graph, {(a, b): trips[a, b] for a in zones for b in zones}


def least_costs(graph, routing):
    """Each pair's least cost at the routing's link costs, by networkx."""
    priced = nx.MultiDiGraph()
    priced.add_nodes_from(graph)
    for link, cost in zip(routing.links, routing.link_costs, strict=True):
        if cost < np.inf:
            priced.add_edge(*link[:2], weight=cost)
    found = {}
    for origin in routing.zones:
        barred = {node for node, through in graph.nodes(data="through") if through is False}
        view = nx.subgraph_view(priced, filter_edge=lambda a, *_, b=barred - {origin}: a not in b)
        found[origin] = nx.single_source_dijkstra_path_length(view, origin)
    return np.array([found[a].get(b, np.inf) for a, b in routing.pairs])


def test_braess_paradox():
    with_bridge, without = (assign(braess(bridge), {("s", "t"): 6}) for bridge in (True, False))
    expected = {("s", "a"): 4, ("s", "b"): 2, ("a", "b"): 2, ("a", "t"): 2, ("b", "t"): 4}
    assert with_bridge.flows.to_dict() == pytest.approx(expected, rel=1e-7)
    assert with_bridge.costs["s", "t"] == pytest.approx(92)
    assert with_bridge.objective == pytest.approx(386)
    assert without.costs["s", "t"] == pytest.approx(83)


@pytest.mark.parametrize("power", [0.1, 0.5, 1, 2.7, 4, 12])
@pytest.mark.parametrize("trips", [150, 1e5])
def test_parallel_links_reach_equal_times(power, trips):
    def difference(flow):
        return 10 * (1 + (flow / 50) ** power) - 12 * (1 + ((trips - flow) / 80) ** power)

    graph = roads((1, 2, 10, 50, 1, power), (1, 2, 12, 80, 1, power))
    routing, flow = assign(graph, {(1, 2): trips}), brentq(difference, 0, trips)
    assert routing.flows.to_numpy() == pytest.approx([flow, trips - flow], rel=1e-6)
    assert routing.load({(1, 2): trips})["flow"].to_numpy() == pytest.approx(routing.flows)


@pytest.mark.parametrize(
    "constant",
    [(20,), (20, 0, 0.15, 4), (20, 5, 0, 4), (10, 5, 1, 0), (20, np.inf, 1, 4), (20, np.nan, 1, 4)],
)
def test_a_constant_link_takes_the_overflow(constant):
    routing = assign(roads((1, 2, 10, 100, 1, 1), (1, 2, *constant)), {(1, 2): 500})
    assert routing.flows.to_numpy() == pytest.approx([100, 400])
    assert routing.times.to_numpy() == pytest.approx([20, 20])


def test_tolls_and_lengths_enter_the_cost_but_not_the_time():
    graph = roads((1, 2, 10, 100, 1, 1), (1, 2, 10, 100, 1, 1))
    graph.edges[1, 2, 0].update(toll=100, length=4)
    routing = assign(graph, {(1, 2): 200}, toll_weight=0.02, length_weight=0.5)
    assert routing.flows.to_numpy() == pytest.approx([80, 120])
    assert routing.times.to_numpy() == pytest.approx([18, 22])
    assert routing.link_costs == pytest.approx([22, 22])


def test_period_hours_scales_the_capacities():
    graph, demand = town()
    longer = assign(graph, {pair: 3 * trips for pair, trips in demand.items()}, period_hours=3)
    assert longer.flows.to_numpy() == pytest.approx(3 * assign(graph, demand).flows, rel=1e-6)


def test_pairs_share_a_choice_in_proportion():
    choice = [("fork", "join", 10, 100, 1, 1), ("fork", "join", 10, 300, 1, 1)]
    ends = [("a", "fork", 0), ("b", "fork", 2), ("join", "x", 0), ("join", "y", 5)]
    demand = {("a", "x"): 10, ("b", "y"): 290, ("a", "y"): 100}
    routing = assign(roads(*choice, *ends), demand)
    shares = routing.select_link(("fork", "join", 0)).set_index(["origin", "destination"])
    assert shares["share"][list(demand)].to_numpy() == pytest.approx(0.25, abs=1e-6)


def test_equal_routes_of_constant_cost_get_equal_shares():
    routing = assign(nx.grid_2d_graph(3, 3), {((0, 0), (2, 2)): 6})
    flows = routing.flows.to_dict()
    assert flows[(0, 0), (0, 1)] == pytest.approx(3)
    assert flows[(0, 1), (0, 2)] == pytest.approx(1)  # one of the six routes


def test_shares_have_the_greatest_entropy_of_all_route_flows():
    graph, demand = town(trips=50)
    routing = assign(graph, demand)
    nx.set_edge_attributes(graph, dict(zip(routing.links, routing.link_costs, strict=True)), "cost")
    owners, uses = [], []
    for place, (pair, least) in enumerate(routing.costs.items()):
        for path in nx.shortest_simple_paths(graph, *pair, weight="cost"):
            if nx.path_weight(graph, path, "cost") > least * (1 + 1e-6):
                break
            owners.append(place)
            uses.append(routing.links.isin(list(pairwise(path))))
    uses, owners, trips = np.array(uses, float), np.array(owners), np.array(list(demand.values()))
    assert len(owners) > len(trips) + 2 * len(routing.links)  # so the link flows leave much open

    def dual(multipliers):
        weights = np.exp(uses @ multipliers)
        sums = np.bincount(owners, weights)
        value = trips @ np.log(sums) - multipliers @ routing.flows
        return value, (weights * (trips / sums)[owners]) @ uses - routing.flows.to_numpy()

    weights = np.exp(uses @ minimize(dual, np.zeros(uses.shape[1]), jac=True, tol=1e-7).x)
    expected = np.zeros((trips.size, uses.shape[1]))
    np.add.at(expected, owners, uses * (weights / np.bincount(owners, weights)[owners])[:, None])
    assert np.abs(routing.matrix.toarray() - expected.T).max() < 1e-4


@given(st.integers(0, 10**6))
def test_any_network_meets_the_conditions_of_equilibrium(seed):
    graph, demand = tangle(seed)
    routing = assign(graph, demand, gap=1e-8)
    trips, least = demand_vector(demand, routing.pairs), least_costs(graph, routing)
    joined, used = least < np.inf, routing.flows.to_numpy() > 0
    total = routing.flows[used] @ routing.link_costs[used]
    assert routing.gap <= 1e-8
    assert total * (1 - routing.gap) == pytest.approx(trips[joined] @ least[joined], rel=1e-11)
    assert routing.matrix @ trips == pytest.approx(routing.flows.to_numpy(), rel=1e-11, abs=0)
    assert routing.unrouted_trips == pytest.approx(trips[~joined].sum(), rel=1e-12, abs=0)
    # Pairs with no trips have routes too, and as short ones.
    assert routing.costs.to_numpy() == pytest.approx(least, rel=1e-3, abs=1e-3)
    ends = pd.get_dummies(routing.link_table["source"]).reindex(columns=graph, fill_value=False)
    leaving = ends.to_numpy(float).T @ routing.matrix
    assert np.allclose(leaving[routing.pairs.get_level_values(0), np.arange(trips.size)], joined)


@pytest.mark.parametrize("trips", [300, 1e4])
def test_jammed_networks_converge(trips):
    graph, demand = town(side=5, trips=trips)
    routing = assign(graph, demand)
    assert routing.costs.to_numpy() == pytest.approx(least_costs(graph, routing), rel=1e-6)


def test_pairs_trade_places_on_a_jammed_link():
    # Each pair has a constant link of its own, and "a" gains a little more from the shared one.
    jam = ("in", "out", 1, 1, 1, 4)
    links = [("a", "in", 0), ("b", "in", 0), ("out", "x", 0), ("out", "y", 0), jam]
    links += [("a", "x", 10_001.01), ("b", "y", 10_001)]
    routing = assign(roads(*links), {("b", "y"): 100, ("a", "x"): 100})
    assert routing.flows["a", "in"] == pytest.approx(10, rel=1e-5)
    assert routing.flows["b", "in"] == pytest.approx(0, abs=1e-4)


def test_routes_do_not_pass_a_barred_node():
    graph = roads((1, 2, 1), (2, 3, 1), (1, 3, 10, 10, 1, 1))
    graph.nodes[2]["through"] = False
    routing = assign(graph, {(1, 3): 10, (1, 2): 3, (2, 3): 4})
    assert routing.flows.to_dict() == {(1, 2): 3, (1, 3): 10, (2, 3): 4}


def test_trips_inside_a_zone_use_no_link():
    graph, demand = roads((1, 2, 1, 5, 1, 1), (2, 1, 1)), {(1, 1): 7, (1, 2): 5}
    routing = assign(graph, demand, pairs=list(demand))
    assert routing.flows.tolist() == [5, 0]
    assert routing.costs.tolist() == [0, 2]
    assert routing.unrouted_trips == 0


def test_trips_with_no_route_are_named():
    summary = assign(roads(("a", "b", 1, 5, 1, 1)), {("a", "b"): 5, ("b", "a"): 10}).summary()
    assert summary.facts["Trips with no route"] == 10
    assert "b->a" in summary


def test_no_trips_give_the_shortest_routes():
    graph, demand = town()
    routing = assign(graph, dict.fromkeys(demand, 0))
    assert (routing.matrix != nr.route(graph).matrix).nnz == 0
    assert routing.gap == routing.objective == routing.swaps.nnz == 0


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(unit):
    graph, demand = town()
    expected = assign(graph, demand).matrix
    for edge in graph.edges.values():
        edge.update(capacity=edge["capacity"] * unit, weight=edge["weight"] / unit**0.5)
    scaled = assign(graph, {pair: unit * trips for pair, trips in demand.items()})
    assert abs(scaled.matrix - expected).max() < 1e-5


def test_a_warm_start_gives_the_same_shares_sooner():
    graph, demand = town(side=6, trips=8)
    first = assign(graph, demand)
    shares = first.bushes.shares.copy()
    demand = {(a, b): trips * (1 + 0.001 * a) for (a, b), trips in demand.items()}
    cold, warm = assign(graph, demand), assign(graph, demand, start=first)
    assert warm.iterations < cold.iterations
    assert abs(warm.matrix - cold.matrix).max() < 1e-4
    assert np.array_equal(first.bushes.shares, shares)


@pytest.mark.parametrize("method", ["shortest", "logit", "equilibrium"])
def test_a_start_may_have_other_zones_and_capacities(method):
    graph, demand = town()
    start = nr.route(graph, method, zones=[9, 3, 5], demand={(9, 3): 900})
    graph.edges[0, 1]["capacity"] = 10
    warm = assign(graph, demand, start=start)
    assert warm.flows.to_numpy() == pytest.approx(assign(graph, demand).flows, rel=1e-6)


def test_threads_and_batches_do_not_change_the_answer(monkeypatch):
    graph, demand = town()
    expected = assign(graph, demand).matrix
    monkeypatch.setattr(traffic, "in_batches", lambda nodes, _: np.array_split(nodes, 5))
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert abs(assign(graph, demand).matrix - expected).max() < 1e-5


def test_swaps_give_the_response_to_a_change_in_demand():
    graph, demand = town()
    routing = assign(graph, demand, gap=1e-13)
    trips = demand_vector(demand, routing.pairs)
    change = 1e-4 * trips * np.random.default_rng(0).normal(size=trips.size)
    moved = (assign(graph, trips + change, gap=1e-13).flows - routing.flows).to_numpy()
    direct = routing.matrix @ change
    response = np.eye(moved.size) + routing.swaps.toarray() * routing.slopes / 1e-7
    assert np.linalg.solve(response, direct) == pytest.approx(moved, abs=1e-3 * moved.max())
    assert np.abs(direct - moved).max() > 0.1 * moved.max()


def test_progress_rises_to_one():
    reports = []
    assign(*town(), progress=lambda _, share: reports.append(share))
    assert reports == sorted(reports)
    assert (reports[0], reports[-1]) == (0, 1)


def test_it_survives_pickling():
    routing = assign(*town())
    assert pickle.loads(pickle.dumps(routing)).summary() == routing.summary()


def test_a_stalled_assignment_is_never_returned(monkeypatch):
    monkeypatch.setattr(assignment.Assignment, "_equalise", lambda *_: None)
    with pytest.raises(nr.ConvergenceError, match="relative gap stays at"):
        assign(braess(), {("s", "t"): 6})


@pytest.mark.parametrize(
    ("link", "options", "message"),
    [
        ((1, -5, 1, 1), {}, "capacity is negative.* a->b"),
        ((1, 5, -1, 1), {}, "b is negative.* a->b"),
        ((1, 5, 1, np.inf), {}, "power is negative or infinite.* a->b"),
        ((1, 1e-3, 1, 500), {}, "overflows on link a->b"),
        ((1,), {"gap": 0}, "gap must be"),
        ((1,), {"gap": np.nan}, "gap must be"),
        ((1,), {"period_hours": 0}, "period_hours must be"),
        ((1,), {"start": "yesterday"}, "start must be"),
        ((1,), {"start": nr.route(nx.path_graph(3))}, "same open links"),
    ],
)
def test_bad_input_is_refused(link, options, message):
    with pytest.raises(nr.InputError, match=message):
        assign(roads(("a", "b", *link)), {("a", "b"): 5}, **options)


def test_a_small_network_needs_no_compiler():
    program = """
import sys, networkx as nx, netrecover as nr
graph = nx.cycle_graph(4)
nx.set_edge_attributes(graph, {e: dict(capacity=5, b=1, power=4) for e in graph.edges})
assert nr.route(graph, "equilibrium", demand={(0, 1): 20}).iterations
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("name", "weights", "objective"),
    [
        ("SiouxFalls", {}, None),
        ("Anaheim", {}, None),
        ("Chicago-Sketch", {"length_weight": 0.04, "toll_weight": 0.02}, None),
        ("Winnipeg", {}, 827_911.494_629_963),
    ],
)
def test_published_equilibria(shared, name, weights, objective):
    net, trips, flow = (
        next((shared / "data" / "tntp" / name).glob(f"*_{kind}.tntp"))
        for kind in ("net", "trips", "flow")
    )
    routing = assign(nr.read_network(net), nr.read_demand(trips), gap=1e-8, **weights)
    best = nr.read_counts(flow).set_index(["source", "target"])["count"].reindex(routing.links)
    if objective:  # its constant-cost links leave the flows open
        assert routing.objective == pytest.approx(objective, rel=1e-8)
    else:
        assert np.abs(routing.flows - best).to_numpy().sum() < 1e-4 * best.sum()


def test_capacities_alone_get_the_standard_curve():
    routing = assign(roads(("a", "b", 1, 10), ("a", "b", 3.4, 0)), {("a", "b"): 30})
    assert routing.flows.tolist() == pytest.approx([20, 10])  # 1 + 0.15 * 2**4 = 3.4
    assert routing.summary().facts["Assumed b"] == 0.15


@pytest.mark.parametrize("method", ["shortest", "equilibrium"])
def test_a_job_that_cannot_fit_is_refused_with_its_size(method, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1e8))
    pairs = [(0, node) for node in range(2000, 6000)]
    demand = dict.fromkeys(pairs, 1)
    with pytest.raises(nr.InputError, match=r"needs about [\d.]+ GB of memory"):
        nr.route(nx.path_graph(6000), method, pairs=pairs, demand=demand)
    with pytest.raises(nr.InputError, match=r"all pairs of 6,000 zones needs about 1\.7 GB"):
        nr.route(nx.path_graph(6000))


def test_a_warm_start_follows_a_change_in_times():
    graph, demand = town()
    start = assign(graph, demand)
    factors = np.random.default_rng(0).lognormal(0, 0.3, len(start.links))
    network = start.network.with_times(start.network.time * factors)
    for link, factor in zip(start.links, factors, strict=True):
        graph.edges[link]["weight"] *= factor
    warm = assign(network, demand, start=start)
    assert warm.flows.to_numpy() == pytest.approx(assign(graph, demand).flows, rel=1e-6)


def test_the_first_compilation_is_announced_and_a_cached_one_is_not(tmp_path):
    program = """
import gc, numpy as np
from netrecover.routing.elimination import relax
relax(np.arange(0), np.arange(0), np.ones(0), np.ones(0, bool), np.ones((0, 0)))
assert gc.isenabled()
"""
    settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    for expected in (True, False):
        done = subprocess.run(
            [sys.executable, "-c", program], env=settings, capture_output=True, check=True
        )
        assert (b"is compiling" in done.stderr) is expected
