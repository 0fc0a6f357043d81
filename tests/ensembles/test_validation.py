import networkx as nx
import numpy as np
import pytest
from scipy import stats

import netrecover as nr


@pytest.mark.parametrize(
    ("preserve", "weight", "pvalue"),
    [
        ("degree", 3, 0.5),
        ("strength", 3, stats.geom.sf(3, 1 / 2.5)),
        ("strength", 0.25, stats.expon.sf(0.25, scale=0.125)),
        ("both", 3, 0.5 * stats.geom.sf(2, 1 / 3)),
        ("both", 1, 0.5),
        ("both", 0.25, 0.5 * stats.expon.sf(0.25, scale=0.25)),
    ],
)
def test_edge_pvalues_on_a_cycle(preserve, weight, pvalue):
    graph = nx.cycle_graph(5)
    nx.set_edge_attributes(graph, weight, "weight")
    table = nr.fit_ensemble(graph, preserve).edge_pvalues()
    assert table["pvalue"].tolist() == pytest.approx([pvalue] * 5)


def test_false_discoveries_are_controlled_over_all_pairs():
    graph = nx.complete_graph(30)
    graph.add_weighted_edges_from((i, i + 1, 60) for i in range(0, 30, 2))
    graph.remove_edges_from((i, i + 7) for i in range(20))
    table = nr.fit_ensemble(graph, "strength").edge_pvalues(0.01)
    padded = np.append(table["pvalue"], np.ones(435 - len(table)))
    assert table["qvalue"].to_numpy() == pytest.approx(stats.false_discovery_control(padded)[:415])
    assert table["significant"].equals(table["weight"] == 60)


def exact_tail(chances, count):
    mass = np.ones(1)
    for chance in chances:
        mass = np.convolve(mass, [1 - chance, chance])
    return mass[count:].sum()


@pytest.mark.parametrize("side", ["rows", "columns"])
def test_projection_pvalues_are_exact_far_into_the_tail(side):
    random = np.random.default_rng(0)
    matrix = random.random((25, 120)) < np.outer(random.random(25), random.random(120))
    matrix[:2, :40], matrix[:2, 40:], matrix[2], matrix[:, 0] = True, False, True, True
    null = nr.fit_ensemble(matrix)
    chances = null.probabilities().to_numpy()
    chances, matrix = (chances, matrix) if side == "rows" else (chances.T, matrix.T)
    table = null.projection_pvalues(side)
    assert len(table) == len(matrix) * (len(matrix) - 1) / 2 or side == "columns"
    for pair in table.iloc[np.r_[:30, 30 : len(table) : 40]].itertuples():
        both = chances[pair.source] * chances[pair.target]
        assert pair.shared == (matrix[pair.source] & matrix[pair.target]).sum()
        assert pair.expected == pytest.approx(both.sum())
        assert pair.pvalue == pytest.approx(exact_tail(both, pair.shared), rel=1e-6, abs=0)


def test_projection_keeps_planted_groups_and_nothing_from_noise():
    random = np.random.default_rng(1)
    groups = np.kron(np.eye(3), np.ones((5, 60)))
    planted = random.random(groups.shape) < 0.03 + 0.85 * groups
    found = nr.fit_ensemble(planted).projection()
    assert sorted(map(sorted, nx.find_cliques(found))) == np.arange(15).reshape(3, 5).tolist()
    assert found.edges[0, 1]["shared"] == (planted[0] & planted[1]).sum()
    noise = nr.fit_ensemble(random.random(groups.shape) < 0.3).projection()
    assert (len(noise), noise.size()) == (15, 0)


def test_projection_of_a_graph_with_no_shared_neighbours_is_empty():
    assert nr.fit_ensemble(np.eye(3), bipartite=True).projection_pvalues().empty


def test_projection_needs_two_sides():
    with pytest.raises(nr.InputError, match="needs a bipartite"):
        nr.fit_ensemble(nx.cycle_graph(5)).projection()
