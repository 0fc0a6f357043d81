"""Equilibrium at regional size, cold and warm, and the first job after installing.

With --full, it adds Chicago regional, and runs version 0.1.0 from the repository's history beside
this one. Each side runs this file as a program, which therefore uses only public names.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import netrecover as nr

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "3f0dfed"
WEIGHTS = {"chicago-regional": {"length_weight": 0.25, "toll_weight": 0.1}}


def run():
    from benchmarks.harness import DATA, FULL, Line, speedup

    jobs = [("Austin", 1e-4), ("Austin", 1e-6)] + [("chicago-regional", 1e-4)] * FULL
    with tempfile.TemporaryDirectory() as scratch:
        released = Path(scratch, "released")
        if FULL:
            subprocess.run(
                ["git", "archive", "-o", f"{released}.zip", RELEASE], cwd=ROOT, check=True
            )
            shutil.unpack_archive(f"{released}.zip", released)
        trees = [ROOT, released][: 1 + FULL]

        def side_by_side(label, name, gap):
            folder, cache = DATA / "tntp" / name, Path(scratch, "cache")
            ours, *theirs = (measure(tree, cache, folder, gap, tree == ROOT) for tree in trees)
            if theirs:
                cpu = f"(processor time {ours['cpu']:.3g} s against {theirs[0]['cpu']:.3g} s)"
                return ours, speedup(
                    f"{label}, against 0.1.0", ours["cold"], theirs[0]["cold"], 2, cpu
                )
            return ours, Line(f"{label}: seconds", ours["cold"])

        yield side_by_side("Chicago-Sketch with nothing compiled yet", "Chicago-Sketch", 1e-6)[1]
        for name, gap in jobs:
            ours, line = side_by_side(label := f"{name} to a gap of {gap:g}", name, gap)
            yield line
            for change in ("each cell changed by 10%", "all cells raised by 10%"):
                yield speedup(
                    f"{label}, {change}: warm against cold", ours[change], ours["cold"], 4
                )
            yield Line(f"{label}: longest seconds without progress", ours["silence"], 5, True)
            yield Line(f"{label}: peak GB", ours["peak"], 8, True)


def measure(tree, cache, folder, gap, warm):
    """The figures of `main`, from a new process that imports the package in `tree`."""
    settings = os.environ | {"PYTHONPATH": str(tree), "NUMBA_CACHE_DIR": str(cache)}
    command = [sys.executable, __file__, str(folder), str(gap), str(int(warm))]
    done = subprocess.run(command, env=settings, capture_output=True, text=True, check=True)
    return json.loads(done.stdout)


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
    return trips


def main(folder, gap, warm):
    graph, weights = nr.read_network(next(folder.glob("*_net.tntp"))), WEIGHTS.get(folder.name, {})
    file = next(folder.glob("*_trips.tntp"), None)
    demand = nr.read_demand(file) if file else gravity_demand(graph, folder, weights)
    moments = []

    def assign(trips, start=None):
        moments[:] = [time.perf_counter()]
        options = {"start": start, "progress": lambda *_: moments.append(time.perf_counter())}
        routing = nr.route(graph, "equilibrium", demand=trips, gap=gap, **weights, **options)
        moments.append(time.perf_counter())
        return routing, moments[-1] - moments[0]

    def times(factors):
        return demand.assign(flow=demand["flow"] * factors) if file else demand * factors

    cpu = time.process_time()
    first, cold = assign(demand)
    figures = {"cold": cold, "cpu": time.process_time() - cpu, "silence": np.diff(moments).max()}
    figures["peak"] = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e6
    if warm:
        noise = np.random.default_rng(0).lognormal(0, 0.1, len(demand))
        figures["each cell changed by 10%"] = assign(times(noise), first)[1]
        figures["all cells raised by 10%"] = assign(times(1.1), first)[1]
    print(json.dumps(figures))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]))
