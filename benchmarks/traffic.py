"""Series of traffic with known flows, measured and simulated, and the error of an estimate."""

from itertools import pairwise

import networkx as nx
import numpy as np
import pandas as pd

import netrecover as nr
from benchmarks.harness import DATA

SERIES = {
    "bell_labs_1router": 0.036,
    "cmu": 0.038,
    "abilene": 0.243,
    "geant": 0.32,
    "bengaluru_metro": 0.545,
    "meta_pods": None,
    "sf_bikes": None,
}
"""The greatest error allowed, where that is less than 1.05 times tomogravity's."""
KINDS = ("gravity", "affinities", "poisson", "unrelated noise", "spikes", "bursts")


def measured(name):
    """A public series: its routing, its loads and its true flows."""
    folder = DATA / "series" / name
    routing = nr.read_routing(next(folder.glob("routing.csv*")))
    flows = pd.read_csv(next(folder.glob("od_true.csv*")), index_col=0).rename_axis("time")
    truth = flows[[f"{o}->{d}" for o, d in routing.pairs]].to_numpy(float)
    if path := next(folder.glob("loads.csv*"), None):
        return routing, pd.read_csv(path, index_col="time").astype(float), truth
    return routing, pd.DataFrame(truth @ routing.matrix.T, flows.index, routing.links), truth


def backbone(nodes, random, seed):
    """A random network of routers, each with about four neighbours."""
    graph = nx.connected_watts_strogatz_graph(nodes, 4, 0.3, seed=seed)
    nx.set_edge_attributes(graph, {edge: random.uniform(1, 3) for edge in graph.edges}, "weight")
    return graph.to_directed()


def loads_of(routing, flows):
    """The loads on the inner links, then the totals that enter and leave at each zone."""
    loads = [pd.DataFrame(flows @ routing.matrix.T, columns=routing.links.to_flat_index())]
    for zones, prefix in zip(routing.pairs.codes, ("src ", "dst "), strict=True):
        loads.append(pd.DataFrame(flows.T).groupby(zones).sum().T.add_prefix(prefix))
    return pd.concat(loads, axis=1).rename_axis("time")


def simulated(kind, nodes, times, seed, inner_links=True):
    """Traffic of one kind on a random network, read at its edge and on its inner links."""
    random = np.random.default_rng(seed)
    routing = nr.route(backbone(nodes, random, seed), "shortest")
    flows = _traffic(kind, *routing.pairs.codes, times, random)
    return (
        routing,
        loads_of(routing, flows).iloc[:, len(routing.links) * (not inner_links) :],
        flows,
    )


def failing_link(nodes, times, failure, seed):
    """A network before and after its busiest link fails, the loads, and the true flows."""
    random = np.random.default_rng(seed)
    whole = backbone(nodes, random, seed)
    before = nr.route(whole, "shortest")
    flows = _traffic("affinities", *before.pairs.codes, times, random)
    loads, cut = loads_of(before, flows), whole.copy()
    link = before.links[loads.iloc[0, : len(before.links)].argmax()]
    cut.remove_edges_from([link, link[::-1]])
    after = loads_of(nr.route(cut, "shortest"), flows).reindex(columns=loads.columns, fill_value=0)
    loads = pd.concat([loads[:failure], after[failure:]])
    loads.columns = [c if isinstance(c, str) else f"{c[0]}->{c[1]}" for c in loads.columns]
    return whole, cut, loads, flows


def lagged_counts(graph, pairs, flows, slice_length):
    """The counts of each slice on shortest routes: at each link's start, and at each zone."""
    names = [f"{a}->{b}" for a, b in sorted(graph.to_directed().edges)]
    names += [f"{end} {node}" for end in ("src", "dst") for node in graph]
    counts, paths = (
        {name: np.zeros(len(flows)) for name in names},
        dict(nx.all_pairs_dijkstra(graph)),
    )
    for (origin, destination), trips in zip(pairs, flows.T, strict=True):
        times, path = paths[origin][0], paths[origin][1][destination]
        passed = [(f"{a}->{b}", times[a]) for a, b in pairwise(path)]
        for name, time in [
            *passed,
            (f"src {origin}", 0),
            (f"dst {destination}", times[destination]),
        ]:
            lag, late = divmod(time / slice_length, 1)
            counts[name] += np.convolve(trips, [0] * int(lag) + [1 - late, late])[: len(flows)]
    return pd.DataFrame(counts).rename_axis("time")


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
