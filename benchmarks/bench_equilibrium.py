"""User equilibrium: against published flows and AequilibraE, with classes, and with turns."""

import os
import time
from functools import partial

import numpy as np
import pandas as pd

import netrecover as nr
from benchmarks.harness import DATA, FULL, Line, speedup, timed
from benchmarks.line_graph import least_costs, random_rules
from netrecover.parallel import cores
from netrecover.routing.pairs import demand_vector

# The published equilibria use generalised costs that the files do not state.
WEIGHTS = {
    "Chicago-Sketch": {"length_weight": 0.04, "toll_weight": 0.02},
}
CONJUGACIES = ("approximate", "exact")[: 1 + FULL]  # the first is the quicker on these networks


def run():
    for name in ("SiouxFalls", "Anaheim", "Chicago-Sketch", "Winnipeg"):
        yield against_published(name)
    for name in ("SiouxFalls", "Anaheim", "Chicago-Sketch", "Winnipeg"):
        yield from out_of_proportion(name)
    for name in ("Chicago-Sketch", "Winnipeg"):
        yield against_aequilibrae(name)
    for name in ("Chicago-Sketch", "Winnipeg"):
        yield from classes_against_aequilibrae(name)
    for name in ("Anaheim", "Winnipeg", "Chicago-Sketch"):
        yield wardrop_under_bans(name)
    yield from cost_of_turn_rules("Chicago-Sketch")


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


def two_classes(name, demand):
    """Cars, and lorries that make a tenth as many trips and mind distance more."""
    weight = WEIGHTS.get(name, {}).get("length_weight", 0) + (1e-4 if name == "Anaheim" else 0.3)
    classes = {"car": nr.VehicleClass(), "hgv": nr.VehicleClass(2.5, length_weight=weight)}
    noise = np.random.default_rng(0).lognormal(0, 0.5, len(demand))
    trips = {"car": 0.8 * demand["flow"], "hgv": 0.08 * noise * demand["flow"]}
    return classes, {name: demand.assign(flow=flow) for name, flow in trips.items()}


def wardrop_under_bans(name):
    graph, demand = read(name)
    classes, trips = two_classes(name, demand)
    graph.graph["turns"] = rules = random_rules(graph, 0.05, 0)
    routing, gaps = assign(name, graph, trips, 1e-6, classes=classes), []
    for kind, part in routing.by_class.items():
        least = least_costs(graph, list(part.links), part.link_costs, part.pairs, rules)
        own, joined = demand_vector(trips[kind], part.pairs), least < np.inf
        gaps.append(abs(1 - own[joined] @ least[joined] / (part.flows @ part.link_costs)))
    label = f"{name}, two classes, 5% of turns banned: worst gap on the line graph"
    return Line(label, max(gaps), 1e-6, True)


def cost_of_turn_rules(name):
    """At the chosen junctions, a quarter of the turns are banned and a quarter have a penalty."""
    graph, demand = read(name)
    junctions = [node for node, zone in graph.nodes(data="zone") if not zone]
    chosen = set(np.random.default_rng(0).choice(junctions, len(junctions) // 10, replace=False))
    rules = random_rules(graph, 0.5, 0, [np.inf, 0.5])
    rows = [(*turn, penalty) for turn, penalty in rules.items() if turn[1] in chosen]
    table = pd.DataFrame(rows, columns=["source", "via", "target", "penalty"])
    cases = {"no table": None, "an empty table": table[:0], "rules at a tenth of junctions": table}
    for method in ("equilibrium", "logit", "shortest"):
        seconds = dict.fromkeys(cases, np.inf)
        for case in [*cases] * 5:
            graph.graph["turns"] = cases[case]
            job = partial(nr.route, graph, method, demand=demand, **WEIGHTS[name])
            seconds[case] = min(seconds[case], timed(job, 1)[0])
        plain = seconds.pop("no table")
        for (case, taken), target in zip(seconds.items(), (1.05, 1.5), strict=True):
            yield Line(f"{name}, {method}, {case}: time against none", taken / plain, target, True)


def classes_against_aequilibrae(name):
    graph, demand = read(name)
    classes, trips = two_classes(name, demand)
    ours, routing = timed(lambda: assign(name, graph, trips, 1e-6, classes=classes))
    parts = [(part.network, trips[kind]) for kind, part in routing.by_class.items()]
    seconds, flows = min((aequilibrae(parts, way) for way in CONJUGACIES), key=lambda run: run[0])
    yield speedup(f"{name}, two classes to a gap of 1e-6, against AequilibraE", ours, seconds, 5)
    rising = routing.slopes > 0  # Elsewhere, equilibrium does not settle the flow.
    apart = np.abs(flows - routing.pcu_flows)[rising].sum() / flows[rising].sum()
    yield Line(f"{name}, two classes: share of car units off AequilibraE's", apart, 1e-3, True)


def against_aequilibrae(name):
    graph, demand = read(name)
    ours, routing = timed(lambda: assign(name, graph, demand, 1e-6))
    runs = {
        conjugacy: aequilibrae([(routing.network, demand)], conjugacy) for conjugacy in CONJUGACIES
    }
    best = min(runs, key=lambda conjugacy: runs[conjugacy][0])
    seconds, flows = runs[best]
    apart = np.abs(flows - routing.flows).sum() / flows.sum()
    detail = f"({best} biconjugate Frank-Wolfe; flows {apart:.0e} apart)"
    return speedup(f"{name} to a gap of 1e-6, against AequilibraE", ours, seconds, 3, detail)


def aequilibrae(parts, conjugacy):
    """Its seconds for the assignment alone, and its flows, for each class's network and demand."""
    os.environ["AEQ_SHOW_PROGRESS"] = "FALSE"
    from aequilibrae.matrix import AequilibraeMatrix
    from aequilibrae.routing.network import Network as Roads
    from aequilibrae.traffic import TrafficAssignment, TrafficClass
    from aequilibrae.traffic.vdf import bpr

    # It takes neither times of zero nor powers below 1. Where the power is 0, so is b.
    network = parts[0][0]
    free_flow = np.maximum(network.time, 1e-9)
    links = pd.DataFrame(
        {
            "link_id": np.arange(1, network.tail.size + 1),
            "a_node": network.nodes[network.tail],
            "b_node": network.nodes[network.head],
            "direction": 1,
            "modes": "c",
            "time": free_flow,
            **{f"fixed{k}": own.fixed_cost for k, (own, _) in enumerate(parts)},
            "capacity": np.nan_to_num(network.capacity, nan=1),
            "b": np.nan_to_num(network.b),
            "power": np.fmax(network.power, 1),
        }
    )
    zones = network.nodes[network.marked].to_numpy()
    classes = []
    for k, (own, demand) in enumerate(parts):
        square = demand.pivot(index="origin", columns="destination", values="flow")
        matrix = AequilibraeMatrix(index=zones)
        matrix[f"trips{k}"] = square.reindex(index=zones, columns=zones).fillna(0).to_numpy()
        classes.append(
            TrafficClass(
                name=f"class{k}",
                mode="c",
                cost="time",
                demand=matrix,
                pce=own.pcu,
                fixed_cost_field=f"fixed{k}",
                graph_options={"block_centroid_flows": not network.through.all()},
            )
        )
    assignment = TrafficAssignment(
        network=Roads(links, centroids=zones),
        classes=classes,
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
