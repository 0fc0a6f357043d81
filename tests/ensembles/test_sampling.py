import joblib
import networkx as nx
import numpy as np
import pytest
from scipy import stats

import netrecover as nr

DEGREES = np.array([4.5, 3, 2.5, 2, 1.2, 1, 0.8, 0])
STRENGTHS = DEGREES * [3, 1.5, 4, 2, 1, 2.5, 1.2, 1]
MODELS = {
    "undirected": {"degrees": DEGREES},
    "directed": {"degrees": (DEGREES, DEGREES[::-1])},
    "bipartite": {"degrees": ([3, 2, 1.5, 0.5], [3, 2, 1, 0.5, 0.5]), "bipartite": True},
    "reciprocal": {"degrees": (0.8 * DEGREES, 0.8 * DEGREES), "mutual": 0.6 * DEGREES},
    "geometric": {"strengths": STRENGTHS, "continuous": False},
    "exponential": {"strengths": (STRENGTHS, STRENGTHS[::-1])},
    "both, whole": {"degrees": DEGREES, "strengths": STRENGTHS, "continuous": False},
    "both, real": {"degrees": DEGREES, "strengths": STRENGTHS},
    "gravity": {"strengths": (STRENGTHS, STRENGTHS[::-1]), "density": 0.3},
}


@pytest.mark.parametrize("name", MODELS)
def test_samples_have_the_models_means(name):
    null = nr.fit_ensemble(**MODELS[name])
    rows, columns = null.probabilities().shape
    drawn = np.array([nx.to_numpy_array(graph) for graph in null.sample(1200, seed=0)])
    drawn = drawn[:, :rows, -columns:]
    edges = (drawn > 0).sum(axis=0)
    chances = null.probabilities().to_numpy()
    assert stats.binom.cdf(edges, 1200, chances).min() > 1e-5
    assert stats.binom.sf(edges - 1, 1200, chances).min() > 1e-5
    # A weight's second moment given an edge is at most twice its squared mean.
    weights = null.expected_weights().to_numpy()
    gaps = abs(drawn.mean(axis=0) - weights)
    assert (gaps * np.sqrt(1200 * chances / 2) <= 4.5 * weights)[chances > 0.05].all()
    assert (drawn == np.round(drawn)).all() == (null.weights != "continuous")
    # Pairs are independent, so the variance of the number of edges is the sum of theirs.
    if name != "reciprocal":
        doubled = 2 if null.kind == "undirected" else 1
        variance = doubled * (chances * (1 - chances)).sum()
        assert (drawn > 0).sum(axis=(1, 2)).var() == pytest.approx(variance, rel=0.15)
    else:
        mutual = (drawn * drawn.transpose(0, 2, 1)).sum(axis=2).mean(axis=0)
        assert mutual == pytest.approx(MODELS[name]["mutual"], abs=0.12)


def test_a_large_sample_has_each_degree_on_average():
    degrees = np.minimum(np.random.default_rng(0).zipf(2.3, 50_000), 2000)
    edges = nr.fit_ensemble(degrees=degrees).sample_edges(seed=1)
    assert not edges.duplicated().any()
    assert (edges.source != edges.target).all()
    found = np.bincount(edges.to_numpy().ravel(), minlength=len(degrees))
    totals = np.bincount(degrees, degrees)
    assert (abs(np.bincount(degrees, found) - totals) <= 6 * np.sqrt(totals)).all()


def test_samples_keep_labels_and_attributes_and_follow_the_seed():
    graph = nx.karate_club_graph()
    null = nr.fit_ensemble(graph, "both")
    first, second = null.sample(2, seed=5)
    assert dict(first.nodes(data=True)) == dict(graph.nodes(data=True))
    assert nx.utils.graphs_equal(first, null.sample(seed=5))
    assert not nx.utils.graphs_equal(first, second)


def test_number_of_edges_is_tested_against_its_binomial_distribution():
    null = nr.fit_ensemble(nx.cycle_graph(9))
    denser = nx.gnm_random_graph(9, 14, seed=0)
    result = null.test(nx.number_of_edges, 2000, alternative="greater", graph=denser, seed=0)
    assert result.z_score == pytest.approx(5 / np.sqrt(36 * 0.25 * 0.75), rel=0.06)
    assert result.pvalue == pytest.approx(stats.binom.sf(13, 36, 0.25), abs=0.015)
    assert null.test(nx.number_of_edges, 200, seed=0).pvalue > 0.8


def test_a_statistic_sees_the_observed_graph_as_it_sees_samples():
    null = nr.fit_ensemble(nx.karate_club_graph())
    assert null.test(lambda graph: graph.size("weight"), 5, seed=0).observed == 78
    shares = []
    result = null.test(
        lambda graph: nx.attribute_assortativity_coefficient(graph, "club"),
        99,
        seed=0,
        progress=lambda doing, share: shares.append(share),
    )
    assert result.pvalue == 0.02
    assert shares[-1] == 1


def test_results_do_not_depend_on_the_workers():
    null = nr.fit_ensemble(nx.karate_club_graph())
    with joblib.parallel_config("threading", n_jobs=2):
        parallel = null.test(nx.density, 60, seed=3)
    assert parallel.values.tolist() == null.test(nx.density, 60, seed=3).values.tolist()


def test_a_statistic_that_cannot_vary_is_not_significant():
    result = nr.fit_ensemble(nx.star_graph(4)).test(nx.density, 10)
    assert (result.z_score, result.pvalue) == (0, 1)


def test_undefined_values_are_left_out_and_reported():
    null = nr.fit_ensemble(nx.cycle_graph(5))
    result = null.test(lambda graph: graph.degree(0) or np.nan, 100, seed=0)
    assert len(result.values) + result.undefined == 100
    assert f"undefined on {result.undefined} more" in result.summary()


def test_a_test_needs_an_observed_network_and_a_number():
    with pytest.raises(nr.InputError, match="only sequences"):
        nr.fit_ensemble([1, 1, 1, 1]).test(nx.density)
    with pytest.raises(nr.InputError, match="one number, not a dict"):
        nr.fit_ensemble(nx.cycle_graph(5)).test(nx.triangles)
