"""Jobs that run in a process of their own, in this version or in 0.1.0 from the git history.

That process runs this file as a program, which therefore uses only public names.
"""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import networkx as nx
import numpy as np

import netrecover as nr

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "3f0dfed"


def in_version(job, *arguments, released=False, cache=None, **options):
    """The answer of a function of this file. Given a `cache` folder, compilation is timed too."""
    settings = os.environ | {"PYTHONPATH": _release().name if released else str(ROOT)}
    settings |= {} if cache is None else {"NUMBA_CACHE_DIR": cache}
    given = pickle.dumps((job, arguments, options, cache is None))
    done = subprocess.run(
        [sys.executable, __file__], input=given, env=settings, stdout=subprocess.PIPE, check=True
    )
    return pickle.loads(done.stdout)


@cache
def _release():
    folder = tempfile.TemporaryDirectory()
    archive = Path(folder.name, "release.zip")
    subprocess.run(["git", "archive", "-o", archive, RELEASE, "netrecover"], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, folder.name)
    return folder


def watched(job):
    """The answer of `job(progress)`; its seconds, longest silence and the peak GB so far."""
    moments = [time.perf_counter()]
    answer = job(lambda *_: moments.append(time.perf_counter()))
    moments.append(time.perf_counter())
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    silence = np.diff(moments).max()
    return answer, {"seconds": moments[-1] - moments[0], "silence": silence, "peak": peak}


def equilibria(graph, demands, **options):
    """The first demand from a cold start, and the others from its equilibrium."""

    def assign(demand, start=None):
        given = {"demand": demand, "start": start, **options}
        return watched(lambda progress: nr.route(graph, "equilibrium", progress=progress, **given))

    first, cold = assign(demands[0])
    return [cold, *(assign(demand, first)[1] for demand in demands[1:])]


def estimate(graph, counts, prior, then=(), **options):
    """The default estimate with its flows and link flows, and the methods that `then` names."""
    od, figures = watched(
        lambda call: nr.recover_od(graph, counts, prior, progress=call, **options)
    )
    links = od.routing.load(od.flows, skip_unrouted=True).groupby(["source", "target"])["flow"]
    figures |= {"flows": od.flows, "links": links.sum()}

    def reported(name, progress):
        with nr.reporting(progress):
            getattr(od, name)()

    return figures | {name: watched(lambda call, n=name: reported(n, call))[1] for name in then}


def _compile():
    """A congested grid that is large enough to load the compiled loops."""
    graph, rng = nx.grid_2d_graph(25, 25).to_directed(), np.random.default_rng(0)
    graph = nx.convert_node_labels_to_integers(graph)
    for *_, link in graph.edges(data=True):
        link.update(weight=rng.uniform(1, 2), capacity=900, b=0.15, power=4)
    prior = {(one, other): 0.3 for one in range(0, 625, 2) for other in range(1, 625, 2)}
    flows = nr.route(graph, "equilibrium", demand=prior, gap=1e-3).load(prior)
    nr.recover_od(graph, flows[::100].rename(columns={"flow": "count"}), prior, gap=1e-3)


if __name__ == "__main__":
    name, arguments, options, compiled = pickle.load(sys.stdin.buffer)
    if compiled:
        _compile()
    pickle.dump(globals()[name](*arguments, **options), sys.stdout.buffer)
