from pathlib import Path
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import netrecover as nr

TOWN = Path(__file__).resolve().parents[2] / "data" / "town"


@pytest.fixture(scope="session")
def town():
    """The example town, and its default estimate."""
    graph = nr.read_network(TOWN / "links.csv")
    counts = nr.read_counts(TOWN / "counts.csv")
    prior, truth = (nr.read_demand(TOWN / f"{name}.csv") for name in ("prior", "truth"))
    od = nr.recover_od(graph, counts, prior)
    return SimpleNamespace(graph=graph, counts=counts, prior=prior, truth=truth, od=od)


@pytest.fixture(scope="session")
def grid():
    """An uncongested grid of 25 zones, a gravity-like truth, and its flow on every link."""
    rng = np.random.default_rng(0)
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(5, 5)).to_directed()
    for _, _, edge in graph.edges(data=True):
        edge["weight"] = rng.uniform(1, 2)
    routing = nr.route(graph)
    origin, destination = routing.pairs.codes
    sizes = rng.lognormal(0, 0.5, (2, 25))
    trips = 200 * sizes[0, origin] * sizes[1, destination] * np.exp(-0.3 * routing.costs)
    truth = pd.Series(trips * rng.lognormal(0, 0.2, trips.size), routing.pairs)
    counts = routing.load(truth).rename(columns={"flow": "count"})
    return SimpleNamespace(graph=graph, routing=routing, truth=truth, counts=counts)
