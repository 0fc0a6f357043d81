"""Routing at scale: exact recovery against a plain scipy pipeline, ties, logit and ensembles."""

import networkx as nx
import numpy as np
import pandas as pd
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

import netrecover as nr
from benchmarks.harness import DATA, Line, peak_gigabytes, speedup, timed


def town(side=100, zones=1000, costs="real", seed=0):
    """A grid of two-way streets whose costs are real numbers, small integers or all 1."""
    rng = np.random.default_rng(seed)
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side)).to_directed()
    size = graph.number_of_edges()
    weights = {
        "real": rng.uniform(0.5, 2, size),
        "integer": rng.integers(1, 10, size),
        "unit": np.ones(size),
    }[costs]
    nx.set_edge_attributes(graph, dict(zip(graph.edges, weights.tolist(), strict=True)), "weight")
    chosen = rng.choice(side * side, zones, replace=False).tolist()
    nx.set_node_attributes(graph, dict.fromkeys(chosen, True), "zone")
    return graph


def survey(routing, counted=2400, seed=0):
    """Counts on some used links, from a demand that a uniform prior misses by zone and by cell."""
    rng = np.random.default_rng(seed)
    origin, destination = rng.lognormal(0, 0.5, (2, len(routing.zones)))
    trips = origin[routing.pairs.codes[0]] * destination[routing.pairs.codes[1]]
    loads = routing.load(trips * rng.lognormal(0, 0.5, trips.size) * routing.routed)
    used = loads[(loads["flow"] > 0) & ~loads.duplicated(["source", "target"], keep=False)]
    counts = used.sample(counted, random_state=seed).rename(columns={"flow": "count"})
    return counts[["source", "target", "count"]]


def scipy_pipeline(graph, counts):
    """Dijkstra, a sparse matrix of the counted links, and damped Newton on the entropy dual."""
    zones = np.array(sorted(node for node, zone in graph.nodes(data="zone") if zone))
    size = len(graph)
    costs = nx.to_scipy_sparse_array(graph, nodelist=range(size))
    _, before = dijkstra(costs, indices=zones, return_predecessors=True)
    rows = sp.csr_array(
        (np.arange(1, len(counts) + 1), (counts["source"], counts["target"])), shape=(size, size)
    )
    row_into = rows[np.maximum(before, 0).ravel(), np.tile(np.arange(size), zones.size)] - 1
    before = before.ravel()
    origin, destination = np.nonzero(~np.eye(zones.size, dtype=bool))
    pairs, tree, at, entries = np.arange(origin.size), origin * size, zones[destination], []
    while pairs.size:
        previous = before[tree + at]
        going = previous >= 0
        row = row_into[tree + at]
        counted = going & (row >= 0)
        entries.append((row[counted], pairs[counted]))
        pairs, tree, at = pairs[going], tree[going], previous[going]
    row, column = map(np.concatenate, zip(*entries, strict=True))
    matrix = sp.csr_array((np.ones(row.size), (row, column)), shape=(len(counts), origin.size))
    flows = _dual_newton(matrix, counts["count"].to_numpy())
    return pd.Series(flows, pd.MultiIndex.from_arrays([zones[origin], zones[destination]]))


def _dual_newton(matrix, counts):
    transposed = matrix.T.tocsr()
    prior = counts.sum() / matrix.sum()
    multipliers, flows = np.zeros(counts.size), np.full(matrix.shape[1], prior)
    while abs((gradient := matrix @ flows - counts) / counts).max() > 1e-9:
        scaled = sp.csr_array((flows[matrix.indices], matrix.indices, matrix.indptr), matrix.shape)
        hessian = (scaled @ transposed).toarray()
        hessian[np.diag_indices_from(hessian)] *= 1 + 1e-11
        step = -scipy.linalg.cho_solve(scipy.linalg.cho_factor(hessian), gradient)
        value = flows.sum() - multipliers @ counts
        while True:
            flows = prior * np.exp(transposed @ (multipliers + step))
            if flows.sum() - (multipliers + step) @ counts <= value + 1e-12 * abs(value):
                break
            step /= 2
        multipliers += step
    return flows


def large_recovery():
    graph = town()
    return nr.recover_od(graph, survey(nr.route(graph)), exact=True)


def against_scipy():
    graph = town()
    counts = survey(nr.route(graph))
    nr.recover_od(graph, counts, exact=True)
    ours, fit = timed(lambda: nr.recover_od(graph, counts, exact=True))
    theirs, reference = timed(lambda: scipy_pipeline(graph, counts), repeats=1)
    name = "10,000 nodes, 1,000 zones, 2,400 counts"
    yield speedup(f"{name}: against scipy", ours, theirs, 4)
    flows = fit.flows.set_index(["origin", "destination"])["flow"]
    gap = (flows / reference.reindex(flows.index) - 1).abs().max(skipna=False)
    yield Line(f"{name}: largest relative gap", gap, 1e-6, at_most=True)
    yield Line(f"{name}: peak GB", peak_gigabytes(large_recovery), 2, at_most=True)


def shortest_routes():
    graph = town()
    zones = [node for node, zone in graph.nodes(data="zone") if zone]
    ours, _ = timed(lambda: nr.route(graph).costs)
    theirs, _ = timed(lambda: dijkstra(nx.to_scipy_sparse_array(graph), True, zones, True))
    yield speedup("Routes and skims of a million pairs, against scipy's Dijkstra", ours, theirs)


def ties():
    cases = [
        ("Integer costs", town(costs="integer"), "shortest"),
        ("Unit costs", town(costs="unit"), "shortest"),
        ("Logit", town(), "logit"),
    ]
    if DATA.is_dir():
        berlin = nr.read_network(DATA / "tntp/Berlin-Center/berlin-center_net.tntp")
        cases.append(("Berlin-Center", berlin, "shortest"))
    for name, graph, method in cases:
        counts = survey(nr.route(graph, method))
        seconds, _ = timed(
            lambda g=graph, m=method, c=counts: nr.recover_od(nr.route(g, m), c, exact=True), 1
        )
        yield Line(f"{name}, 2,400 counts: seconds to route and recover", seconds)


def ensembles():
    graph = nx.grid_2d_graph(100, 100)
    seconds, paths = timed(lambda: nr.path_ensemble(graph, (0, 0), (99, 99), mean_cost=250.0))
    yield Line("Path ensemble on a 100 by 100 grid: seconds", seconds)
    error = abs(paths.edge_probabilities.sum() / 250 - 1)
    yield Line("Path ensemble on a 100 by 100 grid: error of the mean", error, 1e-9, at_most=True)


def run():
    for part in (against_scipy, shortest_routes, ties, ensembles):
        yield from part()
