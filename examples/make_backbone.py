"""Generate data/backbone: a made-up backbone of eight routers, with three days of loads.

Run it from the project's folder: python examples/make_backbone.py
"""

from itertools import product
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

import netrecover as nr

CABLES = [
    ("Alder", "Birch", 3),
    ("Alder", "Cedar", 5),
    ("Birch", "Cedar", 4),
    ("Birch", "Elm", 6),
    ("Cedar", "Fir", 4),
    ("Elm", "Fir", 3),
    ("Elm", "Hazel", 5),
    ("Fir", "Larch", 7),
    ("Hazel", "Larch", 3),
    ("Larch", "Maple", 2),
]


def backbone():
    """The routers, joined by a link in each direction."""
    graph = nx.Graph()
    graph.add_weighted_edges_from(CABLES)
    return graph.to_directed()


def traffic(routing, times, random):
    """Megabits per second: a daily tide, each pair's own affinity, and noise."""
    origins, destinations = routing.pairs.codes
    sizes = random.lognormal(0, 0.6, len(routing.zones))
    means = 100 * sizes[origins] * sizes[destinations] * random.lognormal(0, 1, len(origins))
    hours = (times.hour + times.minute / 60).to_numpy()[:, None]
    peaks = random.normal(15, 1, len(sizes))[origins]
    tide = 1 + 0.5 * np.cos(2 * np.pi * (hours - peaks) / 24)
    flows = means * tide * random.lognormal(0, 0.15, tide.shape)
    return pd.DataFrame(flows, times, routing.pairs)


def readings(routing, flows, random):
    """Each link's load and each router's totals, rounded, with one reading in 200 lost."""
    names = [f"{source}->{target}" for source, target in routing.links]
    tables = [pd.DataFrame(flows.to_numpy() @ routing.matrix.T, flows.index, names)]
    for end, prefix in (("origin", "src "), ("destination", "dst ")):
        tables.append(flows.T.groupby(level=end).sum().T.add_prefix(prefix))
    loads = pd.concat(tables, axis=1).round().astype("Int64")
    return loads.mask(random.random(loads.shape) < 0.005)


def main(folder=Path("data/backbone")):
    random, graph = np.random.default_rng(6), backbone()
    routing = nr.route(graph, "shortest", pairs=list(product(sorted(graph), repeat=2)))
    times = pd.date_range("2026-03-02", periods=144, freq="30min", name="time")
    flows = traffic(routing, times, random)
    folder.mkdir(parents=True, exist_ok=True)
    nx.to_pandas_edgelist(graph).to_csv(folder / "links.csv", index=False)
    readings(routing, flows, random).to_csv(folder / "loads.csv")
    names = [f"{origin}->{destination}" for origin, destination in routing.pairs]
    flows.round(1).set_axis(names, axis=1).to_csv(folder / "true_flows.csv")


if __name__ == "__main__":
    main()
