"""Long jobs say what they are doing."""

import networkx as nx
import numpy as np
import pytest

import netrecover as nr
from netrecover import progress
from netrecover.parallel import in_threads


@pytest.fixture
def heard(monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_APART", 0)
    calls = []
    with nr.reporting(lambda *call: calls.append(call)):
        yield calls


def test_the_parts_of_a_step_only_repeat_it(heard):
    with progress.step("Outer", 0.25):
        progress.report("Inner", 0.9, now=True)
        with progress.step("Nested", 0.5):
            progress.report()
        progress.report("Inner", 1.0)
    progress.report("Next", 0.1)
    assert heard == [("Outer", 0.25)] * 5 + [("Next", 0.1)]


def test_work_in_threads_is_reported_from_the_callers_thread(heard):
    assert in_threads(abs, range(-4, 0), "Counting") == [4, 3, 2, 1]
    assert sorted({share for _, share in heard}) == [0, 0.25, 0.5, 0.75, 1]


def test_an_estimate_reports_each_of_its_stages(heard):
    graph = nx.grid_2d_graph(4, 4).to_directed()
    for *_, link in graph.edges(data=True):
        link.update(weight=1, capacity=20, b=0.15, power=4)
    counts = dict(zip(graph.edges, np.linspace(20, 40, 12), strict=False))
    nr.recover_od(graph, counts)
    stages = {doing.split(" (")[0] for doing, _ in heard}
    assert {"Finding routes", "Finding the equilibrium", "Learning from the counts"} <= stages
    assert all(0 <= share <= 1 for _, share in heard)
