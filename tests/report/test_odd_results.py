"""Results at the edges of what each job returns still get a page that makes sense."""

import re

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import netrecover as nr
from tests.report import results

LINE = nx.path_graph("abc", nx.DiGraph)
RNG = np.random.default_rng(0)


def parallel_links():
    graph = nx.MultiDiGraph()
    graph.add_edges_from([(1, 2, {"link": "x"}), (1, 2, {"link": "y"}), (2, 3, {"link": "z"})])
    return nr.recover_od(graph, {"x": 60, "y": 60, "z": 200})


def partly_placed():
    graph = results.wheel("hub", placed=True)
    graph.nodes["n1"].clear()
    return nr.route(graph)


def timed(times, counts=(100, 150)):
    table = pd.DataFrame([counts] * len(times), pd.Index(times, name="time"), ["a->b", "b->c"])
    return nr.recover_od(LINE, table.reset_index())


def moment_function():
    def moments(params, data):
        return np.column_stack([data - params[0], (data - params[0]) ** 2 - 1])

    return nr.fit_mpd(moments, np.random.default_rng(0).normal(size=200), start=[0.0])


CASES = {
    "one pair": (lambda: nr.recover_od(nx.DiGraph([(1, 2)]), {(1, 2): 50}), "Verdict: good"),
    "zero counts": (lambda: nr.recover_od(LINE, {("a", "b"): 0, ("b", "c"): 0}), "2 of the 2"),
    "only limits": (
        lambda: nr.recover_od(
            LINE, pd.DataFrame({"link": ["a->b"], "lower": [5], "upper": [9]}), {("a", "c"): 20}
        ),
        "Too few counts",
    ),
    "only zone totals": (
        lambda: nr.recover_od(LINE, pd.DataFrame({"origin": ["a", "b"], "count": [40, 30]})),
        "2 of the 2",
    ),
    "a total": (lambda: nr.recover_od(LINE, {("a", "b"): 30}, total=50), "1 of the 1 count "),
    "tuple nodes": (
        lambda: nr.recover_od(nx.grid_2d_graph(2, 3), {((0, 0), (0, 1)): 80}),
        "as a diagram",
    ),
    "parallel links": (parallel_links, "3 of the 3"),
    "some coordinates": (partly_placed, "left out for want of coordinates: 6"),
    "too large to lay out": (
        lambda: nr.route(nx.path_graph(600), zones=[0, 599]),
        "There is no map",
    ),
    "no route": (lambda: nr.route(nx.DiGraph([(1, 2), (3, 2)]), zones=[1, 3]), "joins 2 of 2"),
    "named times": (lambda: timed(["am", "noon", "pm"]), "cover 3 times"),
    "zoned times": (lambda: timed(pd.date_range("2026-01-01", periods=3, tz="CET")), "3 times"),
    "a dead counter": (lambda: timed([1, 2, 3], (100, np.nan)), "3 of the 3"),
    "the die": (lambda: nr.recover([np.arange(1, 7)], [4.5]), "4 of 6 directions"),
    "one unknown": (lambda: nr.recover([[2.0]], [2.0]), "determine every unknown"),
    "unbounded": (lambda: nr.recover([[1, -1, 0]], [1], [1, 1, 1], total=None), "alone allow"),
    "a band": (lambda: nr.recover([[1, 2, 3]], [np.nan], lower=[2.5]), "directions open"),
    "sparse table": (
        lambda: nr.balance(sp.csr_array(np.ones((2, 200))), [100, 100], np.ones(200)),
        "summed in blocks",
    ),
    "empty table": (lambda: nr.balance(np.ones((2, 2)), [0, 0], [0, 0]), "zero now"),
    "negative cells": (lambda: nr.balance([[5, -2], [-1, 4]], [4, 2], [5, 1]), "totals are met"),
    "margins alone": (
        lambda: nr.balance(None, margins=[pd.Series([3, 1]).rename_axis(axis) for axis in "ab"]),
        "No prior was given",
    ),
    "one axis": (
        lambda: nr.balance(
            pd.Series([1, 2, 3]).rename_axis("a"), margins=[pd.Series([4]).rename_axis("a")]
        ),
        "Each point is a cell",
    ),
    "too few steps": (lambda: results.transitions("a", 2), "do not identify"),
    "least squares": (lambda: nr.fit_mpd("y ~ w", results.sample()), "exactly identified"),
    "one row decides": (
        lambda: nr.fit_mpd("y ~ d + [w ~ z1 + z2]", results.sample().eval("d = index == 7")),
        "One row or cluster decides d",
    ),
    "fixed effects": (
        lambda: nr.fit_mpd(
            "y ~ [w ~ z1 + z2] | g", results.sample().eval("g = index % 20"), clusters="g"
        ),
        "Beside the usual estimators",
    ),
    "poisson": (
        lambda: nr.fit_mpd("n ~ z1", results.sample().eval("n = abs(y) // 1"), family="poisson"),
        "exactly identified",
    ),
    "a baseline": (lambda: results.model("w").baseline("LIML"), "Hansen's J"),
    "exact combination": (lambda: nr.combine_mpd("y ~ w", results.sample()), "exactly identified"),
    "nothing to test": (lambda: nr.fit_mpd("y ~ w", results.sample()).overid, "nothing to test"),
    "moment function": (moment_function, "Coefficients across gamma"),
    "endless set": (
        lambda: nr.weak_instrument_interval("y ~ [w ~ z1]", results.sample(strength=0)),
        "too weak to confine",
    ),
    "empty set": (
        lambda: nr.weak_instrument_interval("y ~ [w ~ z1 + z2]", results.sample(leak=2)),
        "Verdict: poor",
    ),
    "a prior": (lambda: nr.Dirichlet([0.2, 0.2, 5]), "no evidence has updated"),
    "many outcomes": (
        lambda: nr.Dirichlet(np.ones(3000)).update(counts=RNG.poisson(3, 3000)),
        "The largest shares",
    ),
    "end of the range": (
        lambda: nr.Discrete([1, 2, 3]).update(f=[1, 2, 3], mean=3),
        "very end of its range",
    ),
    "many words": (lambda: nr.Discrete([f"w{n}" for n in range(50)]), "20 likeliest values"),
    "a product": (
        lambda: nr.Discrete({f"v{n}": range(30) for n in range(12)}),
        "first 6 of 12 variables",
    ),
    "directed": (
        lambda: nr.fit_ensemble(nx.gnp_random_graph(30, 0.2, seed=0, directed=True)),
        "Out degree",
    ),
    "bipartite": (
        lambda: nr.fit_ensemble(nx.bipartite.random_graph(9, 12, 0.4, seed=0)),
        "degree equals",
    ),
    "one divergence": (lambda: nr.compare(results.balanced("a"), [0]), "cannot choose"),
    "compared updates": (
        lambda: nr.compare(nr.Discrete(range(1, 7)).update(mean=4.5), [-1, 0, 1]),
        "across gamma",
    ),
    "compared series": (lambda: nr.compare(timed([1, 2]), [0, 1]), "across gamma"),
}


@pytest.mark.parametrize("case", CASES)
def test_page_reads_sensibly(case, read_report):
    make, words = CASES[case]
    text = read_report(make())
    assert words in text
    assert not re.search(r"\bnan\b|\binf%", text)
