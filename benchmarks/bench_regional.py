"""Equilibrium at regional size, cold and warm, and the first job after installing.

With --full, it adds Chicago regional, and runs version 0.1.0 beside this one.
"""

import tempfile
from functools import cache

import numpy as np

import netrecover as nr
from benchmarks.harness import DATA, FULL, Line, speedup
from benchmarks.versions import in_version

WEIGHTS = {"chicago-regional": {"length_weight": 0.25, "toll_weight": 0.1}}


@cache
def region(name):
    """A network, its demand, and the weights of its costs."""
    folder, weights = DATA / "tntp" / name, WEIGHTS.get(name, {})
    graph = nr.read_network(next(folder.glob("*_net.tntp")))
    file = next(folder.glob("*_trips.tntp"), None)
    demand = nr.read_demand(file) if file else gravity_demand(graph, folder, weights)
    return graph, demand.query("flow > 0").reset_index(drop=True), weights


def equilibria(name, gap, *factors, **how):
    """The figures of a cold start, and of a warm one from it for each factor on the demand."""
    graph, demand, weights = region(name)
    demands = [demand.assign(flow=demand["flow"] * factor) for factor in (1, *factors)]
    if name in WEIGHTS:  # it has trips for all pairs, which need no labels
        pairs = nr.route(graph, **weights).pairs
        cells = (each.set_index(["origin", "destination"])["flow"] for each in demands)
        demands = [each.reindex(pairs, fill_value=0).to_numpy() for each in cells]
    return in_version("equilibria", graph, demands, gap=gap, **weights, **how)


def run():
    def against_release(label, name, gap, *factors, **how):
        with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
            caches = (one, other) if how.get("uncompiled") else (None, None)
            ours = equilibria(name, gap, *factors, cache=caches[0])
            if not FULL:
                return ours, Line(f"{label}: seconds", ours[0]["seconds"])
            (theirs,) = equilibria(name, gap, cache=caches[1], released=True)
        return ours, speedup(f"{label}, against 0.1.0", ours[0]["seconds"], theirs["seconds"])

    label = "Chicago-Sketch with nothing compiled yet"
    yield against_release(label, "Chicago-Sketch", 1e-6, uncompiled=True)[1]
    for name, gap in [("Austin", 1e-4), ("Austin", 1e-6)] + [("chicago-regional", 1e-4)] * FULL:
        noise = np.random.default_rng(0).lognormal(0, 0.1, len(region(name)[1]))
        label = f"{name} to a gap of {gap:g}"
        (cold, *warm), line = against_release(label, name, gap, noise, 1.1)
        yield line
        for change, each in zip(("each cell changed", "all cells raised"), warm, strict=True):
            yield speedup(
                f"  {change} by 10%: warm against cold", each["seconds"], cold["seconds"], 4
            )
        yield Line("  longest seconds without progress", cold["silence"], 5, True)
        yield Line("  peak GB", cold["peak"], 8, True)


def gravity_demand(graph, folder, weights):
    """Trips with the published trip ends and the published total free-flow cost."""
    free = nr.route(graph, **weights)
    counts = nr.read_counts(next(folder.glob("*_flow.tntp")))
    best = counts.set_index(["source", "target"])["count"].reindex(free.links)
    ends = best.groupby("source").sum().reindex(free.zones).fillna(0).to_numpy()
    costs, (origins, destinations) = free.costs.to_numpy(), free.pairs.codes
    for decay in np.geomspace(0.03, 1, 40):
        pull = ends[destinations] * np.exp(-decay * costs)
        trips = ends[origins] * pull / np.bincount(origins, pull)[origins]
        if trips @ np.nan_to_num(costs, posinf=0) <= best @ free.link_costs:
            break
    return free.pairs.to_frame(index=False).assign(flow=trips)
