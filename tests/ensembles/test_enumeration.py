"""Small ensembles against the maximum-entropy distribution over a list of all graphs."""

import itertools

import networkx as nx
import numpy as np
import pytest
from scipy.optimize import linprog, minimize
from scipy.special import logsumexp, softmax

import netrecover as nr


def all_graphs(nodes, directed=False, weights=(0, 1), split=None):
    if split:
        pairs = list(itertools.product(range(split), range(split, nodes)))
    else:
        pairs = list(
            (itertools.permutations if directed else itertools.combinations)(range(nodes), 2)
        )
    graphs = np.zeros((len(weights) ** len(pairs), nodes, nodes))
    graphs[:, *np.transpose(pairs)] = list(itertools.product(weights, repeat=len(pairs)))
    return graphs if directed else graphs + graphs.transpose(0, 2, 1)


def greatest_entropy(statistics, target):
    """Each graph's probability: zero unless some mixture that meets the target includes it."""
    gaps = statistics - target
    count = len(gaps)
    possible = np.ones(count, bool)
    if count <= 5000:
        bounds = [(0, 1)] * count + [(0, None)] * count
        found = linprog(
            np.repeat([-1, 0], count), A_eq=np.tile(gaps.T, 2), b_eq=0 * target, bounds=bounds
        )
        possible = found.x[:count] > 0.5
    gaps = gaps[possible]

    def hessian(multipliers):
        chance = softmax(gaps @ multipliers)
        centred = gaps - chance @ gaps
        return centred.T * chance @ centred + 1e-9 * np.eye(len(target))

    found = minimize(
        lambda m: (logsumexp(gaps @ m), softmax(gaps @ m) @ gaps),
        np.zeros(len(target)),
        jac=True,
        hess=hessian,
        method="trust-exact",
        options={"gtol": 1e-10},
    )
    chance = np.zeros(count)
    chance[possible] = softmax(gaps @ found.x)
    return chance


def statistics_of(graphs, preserve):
    edges = np.sign(graphs)
    degrees, strengths = [edges.sum(-1), edges.sum(-2)], [graphs.sum(-1), graphs.sum(-2)]
    mutual = [(edges * edges.swapaxes(-1, -2)).sum(-1)]
    chosen = {
        "degree": degrees,
        "strength": strengths,
        "both": degrees + strengths,
        "reciprocity": degrees + mutual,
    }
    return np.concatenate(chosen[preserve], axis=-1)


def check_binary(null, graphs, observed, preserve):
    chance = greatest_entropy(statistics_of(graphs, preserve), statistics_of(observed, preserve))
    nodes = range(len(observed))
    expected = np.tensordot(chance, graphs, 1)
    found = np.array([[null.probability(u, v) for v in nodes] for u in nodes])
    assert found == pytest.approx(expected, abs=1e-6)
    if preserve == "degree":
        assert np.array_equal(found == 0, expected == 0)
        assert np.array_equal(found == 1, expected > 1 - 1e-12)

    used = chance[chance > 0]
    assert null.entropy == pytest.approx(-used @ np.log(used), abs=1e-5)
    own = chance[(graphs == observed).all(axis=(1, 2))].item()
    assert null.log_likelihood == pytest.approx(np.log(own), abs=1e-5)

    linked = np.sign(graphs + graphs.transpose(0, 2, 1))
    triangles = chance @ np.einsum("gij,gjk,gki->gi", linked, linked, linked) / 2
    by_node = null.expected_triangles(by_node=True).sort_index().to_numpy()
    assert by_node == pytest.approx(triangles, abs=1e-5)
    degrees = graphs.sum(axis=2)
    sums = chance @ np.einsum("gij,gj->gi", graphs, degrees)
    means = null.expected_neighbour_degree().sort_index().fillna(0).to_numpy()
    assert means * (chance @ degrees) == pytest.approx(sums, abs=1e-5)
    if null.kind == "directed" and observed.any():
        returned = chance @ (graphs * graphs.transpose(0, 2, 1)).sum(axis=(1, 2))
        assert null.expected_reciprocity() == pytest.approx(returned / observed.sum(), abs=1e-6)


def test_every_undirected_sequence_on_five_nodes():
    graphs = all_graphs(5)
    _, distinct = np.unique(np.sort(graphs.sum(axis=2)), axis=0, return_index=True)
    assert len(distinct) == 31
    for observed in graphs[distinct]:
        check_binary(nr.fit_ensemble(nx.from_numpy_array(observed)), graphs, observed, "degree")


@pytest.mark.parametrize("preserve", ["degree", "reciprocity"])
def test_directed_graphs_on_four_nodes(preserve):
    graphs = all_graphs(4, directed=True)
    for observed in np.random.default_rng(0).choice(graphs, 12):
        graph = nx.from_numpy_array(observed, create_using=nx.DiGraph)
        check_binary(nr.fit_ensemble(graph, preserve), graphs, observed, preserve)


def test_bipartite_graphs_of_three_by_three():
    graphs = all_graphs(6, split=3)
    for observed in np.random.default_rng(1).choice(graphs, 15):
        null = nr.fit_ensemble(nx.from_numpy_array(observed), bipartite=[0, 1, 2])
        check_binary(null, graphs, observed, "degree")


@pytest.mark.parametrize(
    ("preserve", "given"),
    [
        ("strength", {"strengths": [0.9, 0.7, 0.5]}),
        ("both", {"degrees": [1.2, 0.9, 0.8], "strengths": [1.7, 1.3, 1.0]}),
    ],
)
def test_whole_weights_on_three_nodes(preserve, given):
    graphs = all_graphs(3, weights=range(25))
    target = np.concatenate([np.tile(values, 2) for values in given.values()])
    chance = greatest_entropy(statistics_of(graphs, preserve), target)
    null = nr.fit_ensemble(**given, continuous=False)
    assert null.expected_weights().to_numpy() == pytest.approx(np.tensordot(chance, graphs, 1))
    assert null.probabilities().to_numpy() == pytest.approx(np.tensordot(chance, graphs > 0, 1))
    assert null.entropy == pytest.approx(-chance @ np.log(chance))


def test_sequences_are_refused_exactly_when_no_mixture_of_graphs_has_them():
    statistics = np.unique(statistics_of(all_graphs(4, directed=True), "reciprocity"), axis=0)
    random, verdicts = np.random.default_rng(2), set()
    for _ in range(60):
        mutual = random.integers(0, 3, 4) * (random.random(4) < 0.7)
        one_way = random.integers(0, 3, 4)
        degrees = mutual + one_way, mutual + random.permutation(one_way)
        for target, more in ((degrees, {}), ((*degrees, mutual), {"mutual": mutual})):
            target = np.append(target, 1)
            rows = np.vstack([statistics.T[: len(target) - 1], np.ones(len(statistics))])
            possible = linprog(np.zeros(len(statistics)), A_eq=rows, b_eq=target).success
            verdicts.add((possible, bool(more)))
            if possible:
                fitted = nr.fit_ensemble(degrees=degrees, **more).expected_degrees()
                assert pytest.approx(np.array(degrees), abs=1e-8) == fitted.to_numpy().T
            else:
                with pytest.raises(nr.InfeasibleError):
                    nr.fit_ensemble(degrees=degrees, **more)
    assert len(verdicts) == 4
