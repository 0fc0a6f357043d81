"""A generated city of any size: a street grid with zones, trips and counts."""

from types import SimpleNamespace

import networkx as nx
import numpy as np

import netrecover as nr

ENDS = ["source", "target"]


def street_grid(side, zones, rng, **attributes):
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side)).to_directed()
    chosen = rng.choice(side * side, zones, replace=False).tolist()
    nx.set_node_attributes(graph, dict.fromkeys(chosen, True), "zone")
    for *_, link in graph.edges(data=True):
        link.update(weight=rng.uniform(1, 2), **attributes)
    return graph


def city(side, zones, counts, delays=False):
    """Gravity trips that put about 400 on a street, and counts of their flows with 3% noise."""
    rng = np.random.default_rng(0)
    curve = {"capacity": 1500, "b": 0.15, "power": 4} if delays else {}
    graph = street_grid(side, zones, rng, **curve)
    routing = nr.route(graph)
    trips = rng.lognormal(0, 0.5, (2, zones))[[[0], [1]], routing.pairs.codes].prod(axis=0)
    trips = trips * np.exp(-3 * routing.costs / routing.costs.mean())
    trips *= rng.lognormal(0, 0.3, len(trips))
    trips *= 400 * graph.number_of_edges() / (trips @ routing.costs / 1.3)
    if delays:
        routing = nr.route(graph, "equilibrium", demand=trips, gap=1e-4)
    links = routing.load(trips).query("flow > 0")
    counted = links.sample(counts, random_state=0)
    readings = counted[ENDS].assign(count=counted["flow"] * rng.normal(1, 0.03, counts))
    demand, others = trips.rename("flow").reset_index(), links.drop(counted.index)
    return SimpleNamespace(graph=graph, demand=demand, counts=readings, others=others)
