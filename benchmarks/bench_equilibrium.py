"""User equilibrium: against the published flows, against AequilibraE, and at regional scale."""

import os
import time

import numpy as np
import pandas as pd

import netrecover as nr
from benchmarks.harness import DATA, Line, peak_gigabytes, speedup, timed
from netrecover.parallel import cores
from netrecover.routing.network import Network
from netrecover.routing.pairs import choose_pairs, demand_vector

# The published equilibria use generalised costs that the files do not state.
WEIGHTS = {
    "Chicago-Sketch": {"length_weight": 0.04, "toll_weight": 0.02},
    "chicago-regional": {"length_weight": 0.25, "toll_weight": 0.1},
}


def run():
    for name in ("SiouxFalls", "Anaheim", "Chicago-Sketch", "Winnipeg"):
        yield against_published(name)
    for name in ("SiouxFalls", "Anaheim", "Chicago-Sketch", "Winnipeg"):
        yield from out_of_proportion(name)
    yield warm_start("Chicago-Sketch")
    for name in ("Chicago-Sketch", "Winnipeg"):
        yield against_aequilibrae(name)
    start = time.perf_counter()
    gigabytes = peak_gigabytes(assign_regional)
    detail = f"{time.perf_counter() - start:.0f} s, with reading and making the demand"
    yield Line("Chicago regional to a gap of 1e-4: peak GB", gigabytes, 8, True, detail)


def path(name, kind):
    return next((DATA / "tntp" / name).glob(f"*_{kind}.tntp"), DATA / name / kind)


def read(name):
    return nr.read_network(path(name, "net")), nr.read_demand(path(name, "trips"))


def assign(name, graph, demand, gap, **options):
    return nr.route(
        graph, "equilibrium", demand=demand, gap=gap, **WEIGHTS.get(name, {}), **options
    )


def published_flows(name, links):
    counts = nr.read_counts(path(name, "flow"))
    return counts.set_index(["source", "target"])["count"].reindex(links).to_numpy()


def against_published(name):
    routing = assign(name, *read(name), 1e-8)
    best, network = published_flows(name, routing.links), routing.network
    if name != "Winnipeg":
        error = np.abs(routing.flows - best).sum() / best.sum()
        return Line(f"{name}: link flows off the published, share of total", error, 1e-3, True)
    delay = network.b * (best / network.capacity) ** network.power / (network.power + 1)
    error = abs(routing.objective / (best @ (network.cost + network.time * delay)) - 1)
    return Line(f"{name}: objective off the published, relative", error, 1e-6, True)


def out_of_proportion(name):
    """The maximum-entropy shares are the same when every link and trip is reversed.

    Bushes then grow from the other end, so nothing but proportionality makes the two agree.
    """
    graph, demand = read(name)
    back = demand.rename(columns={"origin": "destination", "destination": "origin"})
    mirror = assign(name, graph.reverse(), back, 1e-11)
    for gap in (1e-4, 1e-6, 1e-8):
        routing = assign(name, graph, demand, gap)
        rows = mirror.links.get_indexer(routing.links.swaplevel())
        columns = mirror.pairs.get_indexer(routing.pairs.swaplevel())
        apart = abs(routing.matrix - mirror.matrix[:, columns][rows])
        share = (apart @ demand_vector(demand, routing.pairs)).sum() / routing.flows.sum()
        yield Line(f"{name}, gap {gap:g}: pairs' link flows out of proportion", share)


def warm_start(name):
    graph, demand = read(name)
    first = assign(name, graph, demand, 1e-6)
    trips = demand_vector(demand, first.pairs)
    trips = trips * np.random.default_rng(0).lognormal(0, 0.1, trips.size)
    cold, warm = (
        timed(lambda start=start: assign(name, first.network, trips, 1e-6, start=start))[0]
        for start in (None, first)
    )
    return speedup(f"{name}, cells changed by 10%: warm against cold start", warm, cold, None)


def against_aequilibrae(name):
    graph, demand = read(name)
    ours, routing = timed(lambda: assign(name, graph, demand, 1e-6))
    runs = {
        conjugacy: aequilibrae(routing.network, demand, conjugacy)
        for conjugacy in ("approximate", "exact")
    }
    best = min(runs, key=lambda conjugacy: runs[conjugacy][0])
    seconds, flows = runs[best]
    apart = np.abs(flows - routing.flows).sum() / flows.sum()
    detail = f"({best} biconjugate Frank-Wolfe; flows {apart:.0e} apart)"
    return speedup(f"{name} to a gap of 1e-6, against AequilibraE", ours, seconds, 3, detail)


def aequilibrae(network, demand, conjugacy):
    """Its seconds for the assignment alone, with its inputs built beforehand, and its flows."""
    os.environ["AEQ_SHOW_PROGRESS"] = "FALSE"
    from aequilibrae.matrix import AequilibraeMatrix
    from aequilibrae.routing.network import Network as Roads
    from aequilibrae.traffic import TrafficAssignment, TrafficClass
    from aequilibrae.traffic.vdf import bpr

    # It takes neither times of zero nor powers below 1. Where the power is 0, so is b.
    free_flow = np.maximum(network.time, 1e-9)
    links = pd.DataFrame(
        {
            "link_id": np.arange(1, network.tail.size + 1),
            "a_node": network.nodes[network.tail],
            "b_node": network.nodes[network.head],
            "direction": 1,
            "modes": "c",
            "time": free_flow,
            "fixed": network.fixed_cost,
            "capacity": np.nan_to_num(network.capacity, nan=1),
            "b": np.nan_to_num(network.b),
            "power": np.fmax(network.power, 1),
        }
    )
    zones = network.nodes[network.marked].to_numpy()
    square = demand.pivot(index="origin", columns="destination", values="flow")
    matrix = AequilibraeMatrix(index=zones)
    matrix["cars"] = square.reindex(index=zones, columns=zones).fillna(0).to_numpy()
    options = {"block_centroid_flows": not network.through.all()}
    assignment = TrafficAssignment(
        network=Roads(links, centroids=zones),
        classes=[
            TrafficClass(
                mode="c",
                cost="time",
                demand=matrix,
                fixed_cost_field="fixed",
                graph_options=options,
            )
        ],
        time_field="time",
        capacity_field="capacity",
        vdf=bpr,
        name_mapping={"alpha": "b", "beta": "power"},
        algorithm="bfw",
    )
    start = time.perf_counter()
    results = assignment.execute(
        max_iterations=20_000, rgap=1e-6, cores=cores(), bfw_conjugacy=conjugacy
    )
    return time.perf_counter() - start, results["PCE_tot"].reindex(links["link_id"]).to_numpy()


def assign_regional(name="chicago-regional"):
    """A gravity demand, with the published trip ends and the published total free-flow cost."""
    network = Network.from_graph(nr.read_network(path(name, "net")), **WEIGHTS[name])
    best, pairs = published_flows(name, network.links), choose_pairs(network)
    ends = np.bincount(network.tail, best)[network.locate_zones(pairs.levels[0])]
    costs, (origins, destinations) = nr.route(network).costs.to_numpy(), pairs.codes
    for decay in np.geomspace(0.03, 1, 40):
        pull = ends[destinations] * np.exp(-decay * costs)
        trips = ends[origins] * pull / np.bincount(origins, pull)[origins]
        if trips @ np.nan_to_num(costs, posinf=0) <= best @ network.cost:
            break
    return nr.route(network, "equilibrium", demand=trips, gap=1e-4)
