"""Series of traffic with known flows, measured and simulated, and the error of an estimate."""

import networkx as nx
import numpy as np
import pandas as pd

import netrecover as nr
from benchmarks.harness import DATA

SERIES = {"bell_labs_1router": 0.10, "cmu": 0.10, "abilene": 0.25}
KINDS = ("gravity", "affinities", "poisson", "unrelated noise", "spikes", "bursts")


def measured(name):
    """A public series: its routing, its loads and its true flows."""
    folder = DATA / "series" / name
    routing = nr.read_routing(folder / "routing.csv")
    loads = pd.read_csv(next(folder.glob("loads.csv*")), index_col="time")
    truth = pd.read_csv(next(folder.glob("od_true.csv*")))
    return routing, loads, truth[[f"{o}->{d}" for o, d in routing.pairs]].to_numpy(float)


def simulated(kind, nodes, times, seed, inner_links=True):
    """Traffic of one kind on a random network, read at its edge and on its inner links."""
    random = np.random.default_rng(seed)
    graph = nx.connected_watts_strogatz_graph(nodes, 4, 0.3, seed=seed)
    nx.set_edge_attributes(graph, {edge: random.uniform(1, 3) for edge in graph.edges}, "weight")
    routing = nr.route(graph.to_directed(), "shortest")
    flows = _traffic(kind, *routing.pairs.codes, times, random)
    loads = [pd.DataFrame(flows @ routing.matrix.T, columns=routing.links.to_flat_index())]
    for zones, prefix in zip(routing.pairs.codes, ("src ", "dst "), strict=True):
        loads.append(pd.DataFrame(flows.T).groupby(zones).sum().T.add_prefix(prefix))
    return routing, pd.concat(loads[not inner_links :], axis=1).rename_axis("time"), flows


def _traffic(kind, origins, destinations, times, random):
    nodes, pairs = origins.max() + 1, len(origins)
    sizes = random.lognormal(0, 0.8, (2, nodes))
    phases = random.normal(0, 0.4, nodes)[origins]
    tide = 1 + 0.5 * np.sin(2 * np.pi * np.arange(times)[:, None] / 96 + phases)
    gravity = sizes[0][origins] * sizes[1][destinations] * tide

    def wander(memory):
        shocks = random.normal(size=(times + 50, pairs))
        course = np.sqrt(1 - memory**2) * shocks
        for time in range(1, len(course)):
            course[time] += memory * course[time - 1]
        return course[50:]

    def affinity(sigma):
        return random.lognormal(0, sigma, pairs)

    if kind == "affinities":
        return gravity * affinity(0.8) * np.exp(0.25 * wander(0.8))
    if kind == "poisson":
        return random.poisson(50 * gravity * affinity(0.8)).astype(float)
    if kind == "unrelated noise":
        return gravity * affinity(0.3) * np.exp(np.minimum(0.1 * affinity(0.9), 1) * wander(0.5))
    if kind == "bursts":
        on = (random.random(pairs) < 0.6) & (wander(0.9) > 0.5)
        return gravity * affinity(1.2) * on * np.exp(0.7 * wander(0.3))
    spikes = (random.random(pairs) < 0.1) & (random.random((times, pairs)) < 0.05)
    return (
        gravity * affinity(0.15) * np.exp(0.1 * wander(0)) * (1 + 10 * spikes * (kind == "spikes"))
    )


def error(estimate, truth):
    """The sum of the absolute errors over the sum of the flows."""
    return np.abs(np.asarray(estimate) - truth).sum() / truth.sum()


def gravity_error(routing, loads, truth):
    """The error of gravity projected onto each time's loads, which is entropy tomogravity."""
    return error(nr.recover_od(routing, loads, np.ones(len(routing.pairs))).table, truth)
