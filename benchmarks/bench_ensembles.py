"""Ensembles on heavy-tailed graphs, against NEMtropy and bicm.

Both sides get the same sequences. A peer's time is that of its fastest method among those that
come within 1e-5 of the targets, after compilation; netrecover comes within 1e-8. Our whole call
is set against both the peer's whole call and its solver alone, and then our solver alone (all
Newton steps, from the start that was guessed) against theirs.
"""

import contextlib
import io
import signal
import tempfile
import time
import warnings
from functools import partial
from unittest import mock

import numpy as np
import scipy.sparse as sp

import netrecover as nr
from benchmarks.harness import Line, peak_gigabytes, speedup, timed
from netrecover.ensembles import solver as our_solver

PATIENCE = 8.0
"""Seconds after which a peer's solver is stopped; the ratio is then a lower bound."""

# The others of their models and methods were slower on these graphs, or diverged.
METHODS = {
    ("undirected", None): [("cm_exp", "newton"), ("cm", "fixed-point")],
    ("directed", None): [("dcm", "fixed-point")],
    ("bipartite", None): [("bicm", "newton"), ("bicm", "fixed-point")],
    ("undirected", "whole"): [("ecm_exp", "newton")],
    ("directed", "whole"): [("decm_exp", "quasinewton")],
    ("bipartite", "whole"): [("biwcm_d", "quasinewton")],
    ("bipartite", "real"): [("biwcm_c", "fixed-point")],
}


def heavy_tailed(nodes, kind, weights=None):
    """An adjacency matrix with about 8 edges per node, and degrees with exponent 2.5."""
    random = np.random.default_rng(0)
    sizes = random.pareto(1.5, (2, nodes)) + 1
    sizes = sizes[[0, 0]] if kind == "undirected" else sizes
    count = nodes * (4 if kind == "undirected" else 8)
    ends = np.array([random.choice(nodes, count, p=side / side.sum()) for side in sizes])
    ends = np.sort(ends, axis=0) if kind == "undirected" else ends
    ends = ends[:, ends[0] != ends[1]]
    cells = sp.csr_array((np.ones(ends.shape[1]), tuple(ends)), (nodes, nodes)).sign().tocoo()
    if weights:
        drawn = random.lognormal(size=cells.nnz) * np.sqrt(
            sizes[0, cells.row] * sizes[1, cells.col]
        )
        # bicm wants the two sides' sums equal to the last bit.
        unit = 1 if weights == "whole" else 2.0**-24
        cells.data = np.ceil(drawn / unit) * unit
    matrix = sp.csr_array(cells + cells.T if kind == "undirected" else cells)
    # The peers' weighted models fail on isolated nodes.
    rows, columns = matrix.sum(axis=1) > 0, matrix.sum(axis=0) > 0
    if kind != "bipartite":
        rows = columns = rows | columns
    return matrix[rows][:, columns] if weights else matrix


def sequences(matrix, kind, weights):
    """The arguments of `fit_ensemble` for the peers' model of this matrix."""
    axes = [1] if kind == "undirected" else [1, 0]
    found = {"strengths": [matrix.sum(axis) for axis in axes]} if weights else {}
    if not (weights and kind == "bipartite"):
        found["degrees"] = [matrix.sign().sum(axis) for axis in axes]
    return found


def ours(given, kind):
    given = {name: sides[0] if len(sides) == 1 else sides for name, sides in given.items()}
    return nr.fit_ensemble(**given, bipartite=kind == "bipartite")


def our_solver_seconds(given, kind):
    """The least time that one fit spends in the Newton iteration."""
    minimize, spent = our_solver.minimize, []

    def timed_minimize(*arguments, **options):
        seconds, outcome = timed(partial(minimize, *arguments, **options), 1)
        spent[-1] += seconds
        return outcome

    def fit():
        spent.append(0.0)
        ours(given, kind)

    with mock.patch.object(our_solver, "minimize", timed_minimize):
        timed(fit, 30, 0.5)
    return min(spent)


def theirs(given, kind, model, method):
    import bicm
    import NEMtropy

    if kind == "bipartite":
        graph = bicm.BipartiteGraph(degree_sequences=tuple(*given.values()))
        graph.rows_seq, graph.cols_seq = graph.rows_deg, graph.cols_deg
        graph.solve_tool(method=method, model=model)
        return graph
    build = NEMtropy.UndirectedGraph if kind == "undirected" else NEMtropy.DirectedGraph
    graph = build(
        **{f"{name[:-1]}_sequence": np.concatenate(sides) for name, sides in given.items()}
    )
    graph.solve_tool(
        model, method, "strengths" if "strengths" in given else "chung_lu", max_steps=1000
    )
    return graph


@contextlib.contextmanager
def watched(package, seconds, patience=PATIENCE):
    """Silence a peer, add each of its solver's times to `seconds`, and stop one that runs on."""
    solver = package.solver_functions.solver

    def stop(*_):
        raise TimeoutError

    def timed_solver(*arguments, **options):
        start = time.perf_counter()
        signal.signal(signal.SIGALRM, stop)
        signal.setitimer(signal.ITIMER_REAL, patience)
        try:
            return solver(*arguments, **options)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            seconds.append(time.perf_counter() - start)

    with (
        mock.patch.object(package.solver_functions, "solver", timed_solver),
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        yield


def peer_times(given, kind, weights, model, method):
    """A peer's error, whole time and solver's time."""
    import bicm
    import NEMtropy

    package, seconds = bicm if kind == "bipartite" else NEMtropy, []
    with watched(package, [], patience=0):
        theirs(sequences(heavy_tailed(30, kind, weights), kind, weights), kind, model, method)
    with watched(package, seconds):
        try:
            whole, graph = timed(partial(theirs, given, kind, model, method), 10, 1.0)
        except TimeoutError:
            return np.inf, seconds[-1], seconds[-1]
    return graph.error, whole, min(seconds)


def compare(nodes, kind, weights=None, check=True):
    import NEMtropy

    given = sequences(heavy_tailed(nodes, kind, weights), kind, weights)
    ours(given, kind)
    seconds, _ = timed(partial(ours, given, kind), 30, 1.0)
    unchecked = mock.patch.object(
        NEMtropy.DirectedGraph if kind == "directed" else NEMtropy.UndirectedGraph,
        "_solution_error",
        lambda graph: setattr(graph, "error", 0.0),
    )
    with contextlib.nullcontext() if check else unchecked:
        runs = [peer_times(given, kind, weights, *choice) for choice in METHODS[kind, weights]]
    runs = [run for run in runs if run[0] <= 1e-5] or runs
    error, whole, _ = min(runs, key=lambda run: run[1])
    note = "(stopped unfinished)" if error == np.inf else f"(its error {error:.0e})"
    name = f"{kind}, {weights + ' weights' if weights else 'binary'}, {nodes:,} nodes"
    yield speedup(name, seconds, whole, 5, note if check else "(without its final check)")
    alone = min(run[2] for run in runs)
    yield speedup("  against its solver alone", seconds, alone, 2)
    yield speedup("  our solver alone against its", our_solver_seconds(given, kind), alone, 2)


def sampling():
    import NEMtropy

    given = sequences(heavy_tailed(1000, "undirected"), "undirected", None)
    seconds, _ = timed(lambda: ours(given, "undirected").sample(), 10)
    with watched(NEMtropy, [], patience=0), tempfile.TemporaryDirectory() as folder:
        graph = theirs(given, "undirected", "cm_exp", "newton")
        peer = min(
            timed(partial(graph.ensemble_sampler, 1, workers, f"{folder}/"), 1)[0]
            for workers in (1, 2)
        )
    yield speedup("one sample, undirected, 1,000 nodes", seconds, peer, 100)
    null = ours(sequences(heavy_tailed(100_000, "undirected"), "undirected", None), "undirected")
    yield Line("seconds for a sample's edges, 100,000 nodes", timed(null.sample_edges)[0])


def million():
    matrix = heavy_tailed(1_000_000, "undirected")
    return abs(nr.fit_ensemble(matrix).expected_degrees() - matrix.sum(axis=1)).max()


def run():
    for kind in ("undirected", "directed", "bipartite"):
        for nodes in (1_000, 10_000, 100_000):
            # NEMtropy's check visits every pair of nodes, which takes minutes at this size.
            yield from compare(nodes, kind, check=nodes < 100_000 or kind == "bipartite")
    for kind, weights in METHODS:
        if weights:
            yield from compare(1_000, kind, weights)
    yield from sampling()
    yield Line("gigabytes for 1,000,000 nodes, with the graph", peak_gigabytes(million), 2, True)
    yield Line("largest error in their expected degrees", million(), 1e-8, True)
