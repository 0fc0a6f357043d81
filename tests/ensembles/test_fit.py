import itertools
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import netrecover as nr
from netrecover.cli import main

KINDS = ["undirected", "directed", "bipartite"]


def random_matrix(seed, kind, size, sharpness, whole):
    """Heavy-tailed weights on a graph that is nearer a threshold graph the sharper it is."""
    random = np.random.default_rng(seed)
    rows = random.normal(size=size)
    columns = rows if kind == "undirected" else random.normal(size=size)
    edges = sharpness * (rows[:, None] + columns - 1) > random.logistic(size=(size, size))
    weights = random.lognormal(-0.5, 1.5, edges.shape)
    matrix = edges * (np.ceil(weights) if whole else weights)
    if kind == "undirected":
        return np.triu(matrix, 1) + np.triu(matrix, 1).T
    return matrix if kind == "bipartite" else matrix * (1 - np.eye(size))


def assert_preserved(matrix, preserve, kind):
    null = nr.fit_ensemble(
        matrix, preserve, directed=kind == "directed", bipartite=kind == "bipartite"
    )
    chances, weights = null.probabilities().to_numpy(), null.expected_weights().to_numpy()
    for axis in (0, 1):
        if preserve != "strength":
            assert chances.sum(axis) == pytest.approx((matrix > 0).sum(axis), rel=0, abs=1e-8)
        if preserve in ("strength", "both"):
            assert weights.sum(axis) == pytest.approx(matrix.sum(axis), rel=1e-9, abs=0)
    return null


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("preserve", ["degree", "strength", "both"])
@given(st.integers(0, 10**6), st.integers(2, 25), st.sampled_from([1, 5, 100]), st.booleans())
def test_statistics_are_preserved(kind, preserve, seed, size, sharpness, whole):
    assert_preserved(random_matrix(seed, kind, size, sharpness, whole), preserve, kind)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("preserve", ["degree", "strength", "both"])
@pytest.mark.parametrize("whole", [True, False])
def test_statistics_are_preserved_across_many_tiles(kind, preserve, whole):
    assert_preserved(random_matrix(0, kind, 300, 2, whole), preserve, kind)


@pytest.mark.parametrize("sharpness", [1, 100])
def test_reciprocity_is_preserved(sharpness):
    matrix = random_matrix(1, "directed", 200, sharpness, True)
    null = assert_preserved(matrix, "reciprocity", "directed")
    graph = nx.from_numpy_array(matrix, create_using=nx.DiGraph)
    assert null.expected_reciprocity() == pytest.approx(nx.reciprocity(graph))


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize("preserve", ["strength", "both"])
def test_units_of_continuous_weights_do_not_matter(unit, preserve):
    matrix = random_matrix(2, "directed", 30, 1, False)
    scaled = nr.fit_ensemble(matrix * unit, preserve, continuous=True).expected_weights() / unit
    pd.testing.assert_frame_equal(scaled, nr.fit_ensemble(matrix, preserve).expected_weights())


def test_equal_degrees_and_an_isolated_node():
    null = nr.fit_ensemble([1, 1, 1, 1, 0])
    for u, v in itertools.combinations(range(4), 2):
        assert null.probability(u, v) == pytest.approx(1 / 3)
    assert null.probability(0, 4) == null.probability(0, 0) == 0
    assert all(list(graph) == [0, 1, 2, 3, 4] for graph in null.sample(20, seed=0))


@pytest.mark.parametrize(
    "graph",
    [
        nx.complete_graph(3),
        nx.star_graph(6),
        nx.empty_graph(3),
        nx.empty_graph(1),
        nx.DiGraph([(i, j) for i in range(30) for j in range(i)]),
        nx.Graph([(i, j) for i in range(60) for j in range(i) if i + j >= 60]),
    ],
    ids=["triangle", "star", "empty", "one node", "order", "threshold"],
)
def test_a_graph_that_its_degrees_determine_is_its_own_ensemble(graph):
    null = nr.fit_ensemble(graph)
    assert np.array_equal(null.probabilities(), nx.to_numpy_array(graph))
    assert null.entropy == pytest.approx(0, abs=1e-9)
    assert nx.utils.graphs_equal(null.sample(), graph)


def test_a_tight_inequality_forces_only_some_pairs():
    null = nr.fit_ensemble(nx.path_graph("abcd"))
    assert (null.probability("b", "c"), null.probability("a", "d")) == (1, 0)
    assert null.probability("a", "b") == pytest.approx(0.5)


def test_heavy_tails_with_a_hub_joined_to_all_but_the_isolated():
    degrees = np.minimum(np.random.default_rng(0).zipf(2.2, 20_000), 3000)
    degrees = np.concatenate([degrees + 1, [len(degrees), 0, 0]])
    null = nr.fit_ensemble(degrees=degrees)
    assert null.expected_degrees().to_numpy() == pytest.approx(degrees, rel=0, abs=1e-8)
    assert (null.probability(20_000, 5), null.probability(20_000, 20_001)) == (1, 0)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"degrees": dict(zip("abcd", [3, 3, 1, 1], strict=True))}, "asked of (a, b|c, d)"),
        ({"degrees": [4, 2, 2, 2]}, "No undirected graph"),
        ({"degrees": [1]}, "No undirected graph"),
        ({"degrees": ([2, 0], [1, 1])}, "No directed graph"),
        ({"degrees": ([1, 1], [1, 2])}, "out-degrees sum to 2, but the in-degrees to 3"),
        ({"degrees": ([3, 1], [2, 2]), "bipartite": True}, "No bipartite graph"),
        ({"strengths": {"a": 5, "b": 2, "c": 2}}, "asked of a"),
        ({"degrees": [2, 2, 2], "strengths": [1, 3, 3]}, "strength below its degree: 0"),
        ({"degrees": [1, 1, 0], "strengths": [1, 2, 1]}, "without weight, or the reverse: 2"),
        ({"degrees": [2, 1, 1], "strengths": [4, 3, 3]}, "degrees and strengths"),
        ({"degrees": [2, 2, 2], "strengths": [1.0, 0.5, 0.5]}, "degrees and strengths"),
        ({"degrees": ([1, 1], [1, 1]), "mutual": [2, 2]}, "more mutual edges"),
        ({"degrees": ([1, 1], [1, 1]), "mutual": [0, 0]}, "mutual degrees"),
    ],
)
def test_impossible_sequences_are_refused(given, message):
    with pytest.raises(nr.InfeasibleError, match=message):
        nr.fit_ensemble(**given)


@pytest.mark.parametrize("weight", [0.25, 0.5])
def test_fractional_weights_give_the_continuous_model(weight):
    graph = nx.cycle_graph(5)
    nx.set_edge_attributes(graph, weight, "weight")
    strength, both = (nr.fit_ensemble(graph, preserve) for preserve in ("strength", "both"))
    assert strength.weights == both.weights == "continuous"
    assert strength.expected_weight(0, 2) == pytest.approx(weight / 2)
    assert both.expected_weight(0, 2) == pytest.approx(weight / 2)
    assert (strength.probability(0, 2), both.probability(0, 2)) == pytest.approx((1, 0.5))
    assert strength.entropy == pytest.approx(10 * (1 + np.log(weight / 2)))
    assert both.entropy == pytest.approx(10 * np.log(2) + 5 * (1 + np.log(weight)))
    with pytest.raises(nr.InputError, match="must be whole"):
        nr.fit_ensemble(graph, "both", continuous=False)


def test_unit_weights_give_the_binary_model():
    graph = nx.florentine_families_graph()
    binary, both = nr.fit_ensemble(graph), nr.fit_ensemble(graph, "both")
    pd.testing.assert_frame_equal(both.expected_weights(), binary.probabilities())
    assert both.entropy == pytest.approx(binary.entropy)
    assert binary.aic == pytest.approx(2 * 15 + 2 * binary.entropy)
    assert both.aic == pytest.approx(binary.aic + 2 * 15)


def test_a_node_whose_strength_equals_its_degree_has_unit_weights():
    graph = nx.les_miserables_graph()
    null = nr.fit_ensemble(graph, "both")
    assert graph.degree("Napoleon") == graph.degree("Napoleon", "weight")
    assert null.expected_weights()["Napoleon"].equals(null.probabilities()["Napoleon"])
    assert null.expected_strengths().to_dict() == pytest.approx(dict(graph.degree(weight="weight")))


@pytest.mark.parametrize(
    "graph", [nx.les_miserables_graph(), nx.gnp_random_graph(20, 0.2, 0, True)]
)
def test_every_form_of_input_gives_the_same_ensemble(graph):
    graph = nx.relabel_nodes(graph, str)
    expected = nr.fit_ensemble(graph, "both").expected_weights()
    frame = nx.to_pandas_adjacency(graph)
    edges = nx.to_pandas_edgelist(graph).rename(columns={"source": "From", "weight": "volume"})
    edges = edges if "volume" in edges else edges.assign(volume=1)
    views = [graph.out_degree, graph.in_degree] if graph.is_directed() else [graph.degree]
    strengths = [pd.Series(dict(view(weight="weight")))[::-1] for view in views]
    for null in (
        nr.fit_ensemble(frame[frame.columns[::-1]], "both"),
        nr.fit_ensemble(edges, "both"),
        nr.fit_ensemble(degrees=views, strengths=strengths)
        if graph.is_directed()
        else nr.fit_ensemble(degrees=views[0], strengths=strengths[0]),
    ):
        found = null.expected_weights().loc[expected.index, expected.columns]
        assert found.to_numpy() == pytest.approx(expected.to_numpy())
    for matrix in (frame.to_numpy().tolist(), sp.coo_matrix(frame.to_numpy())):
        found = nr.fit_ensemble(matrix, "both").expected_weights()
        assert found.to_numpy() == pytest.approx(expected.to_numpy())


def test_bipartite_sides_come_from_marks_or_shape():
    graph = nx.davis_southern_women_graph()
    women, events = graph.graph["top"], graph.graph["bottom"]
    null = nr.fit_ensemble(graph)
    assert null.probability(women[0], women[1]) == 0
    assert null.probability("E8", women[0]) == null.probability(women[0], "E8") > 0.5
    assert null.expected_degrees().to_dict() == pytest.approx(dict(graph.degree))
    bare = nr.fit_ensemble(nx.bipartite.biadjacency_matrix(graph, women, events))
    assert bare.probability(0, 7) == pytest.approx(null.probability(women[0], "E8"))
    assert bare.probability(("column", 7), ("row", 0)) == bare.probability(0, 7)
    assert len(bare.sample(seed=0)) == 32
    assert nr.fit_ensemble(graph, bipartite=False).probability(women[0], women[1]) > 0


def test_tuples_serve_as_labels():
    graph = nx.grid_2d_graph(3, 3)
    null = nr.fit_ensemble(graph)
    assert null.expected_degrees().to_dict() == pytest.approx(dict(graph.degree))
    assert null.probability((0, 0), (1, 1)) == pytest.approx(null.probability((2, 2), (1, 1)))
    assert list(null.sample(seed=1)) == list(graph)
    assert len(null.node_table()) == 9


def test_parallel_edges_add_their_weights():
    graph = nx.MultiGraph([(0, 1), (0, 1), (1, 2), (2, 0)])
    assert nr.fit_ensemble(graph, "strength").expected_weight(0, 1) == pytest.approx(2)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([nx.Graph()], {}, "no nodes"),
        ([nx.Graph([("a", "a"), ("a", "b")])], {}, "self-loops.* at a"),
        ([np.ones((2, 2))], {}, "self-loops"),
        ([nx.MultiGraph([(1, 2), (1, 2)])], {}, "1->2 is repeated"),
        ([nx.Graph([(1, 2, {"weight": -1})]), "both"], {}, "1->2 is -1"),
        ([nx.Graph([(1, 2, {"weight": "x"})]), "both"], {}, "must hold numbers"),
        ([[[0, np.nan], [1, 0]]], {}, "0->1 is nan"),
        ([[[0, 2], [1, 0]]], {"directed": False}, "not symmetric at 0->1"),
        ([nx.cycle_graph(3), "reciprocity"], {}, "needs a directed"),
        ([nx.cycle_graph(3), "triangles"], {}, "preserve must be"),
        ([nx.cycle_graph(3)], {"bipartite": True}, "two sides"),
        ([nx.cycle_graph(3)], {"bipartite": [0]}, "1->2 lies within"),
        ([nx.cycle_graph(3)], {"degrees": [2, 2, 2]}, "not both"),
        ([nx.path_graph(3), "strength"], {"weight": "volume"}, "volume"),
        ([pd.DataFrame({"source": [1, 1], "target": [2, 2]})], {}, "row 1: the edge 1->2"),
        ([list(nx.path_graph(9).edges)], {}, "could (list|be) edges"),
        ([], {}, "needs a network"),
        (["edges.csv"], {}, "network must"),
        ([], {"degrees": []}, "empty"),
        ([], {"degrees": [1, np.inf]}, "finite"),
        ([], {"degrees": {"a": 1, "b": 1}, "strengths": {"a": 1, "c": 1}}, "unknown labels: c"),
        ([], {"degrees": [1, 1], "directed": True}, "a pair of sequences"),
        ([], {"strengths": [1, 1], "density": 2}, "density is a share"),
        ([], {"strengths": np.linspace(1, 2, 50_000)}, "the limit is"),
    ],
)
def test_bad_input_is_named(arguments, options, message):
    with pytest.raises(nr.InputError, match=message):
        nr.fit_ensemble(*arguments, **options)


def test_a_graph_that_changed_after_the_fit_is_not_taken_for_the_observed_one():
    graph = nx.karate_club_graph()
    null = nr.fit_ensemble(graph)
    graph.add_edge(0, 9)
    assert null.expected_degrees()[0] == pytest.approx(16)
    with pytest.raises(nr.InputError, match="has changed"):
        null.test(nx.transitivity)


@pytest.mark.parametrize("graph", [nx.karate_club_graph(), nx.gnp_random_graph(30, 0.2, 0, True)])
def test_observed_statistics_agree_with_networkx(graph):
    null = pickle.loads(pickle.dumps(nr.fit_ensemble(graph)))
    table, triangles = null.node_table(), nx.triangles(graph.to_undirected())
    assert table["triangles"].to_dict() == triangles
    neighbours = table["neighbour_degree"].fillna(0).to_dict()
    assert neighbours == pytest.approx(nx.average_neighbor_degree(graph))
    observed = null.statistics()["observed"]
    assert observed["edges"] == graph.number_of_edges()
    assert observed["triangles"] == sum(triangles.values()) / 3
    assert "triangles" in null.summary()


OUT, IN = {"a": 2, "b": 1, "c": 0, "d": 1}, {"a": 0, "b": 1, "c": 2, "d": 1}


@pytest.mark.parametrize(
    "given",
    [
        (OUT, IN),
        {"in": IN, "out": OUT},
        pd.DataFrame({"In": IN, "Out": OUT}),
        pd.DataFrame({"in_degree": IN, "out_degree": OUT}),
        (list(OUT.values()), list(IN.values())),
        (OUT.values(), IN.values()),
    ],
)
def test_out_and_in_are_told_apart_in_any_form(given):
    for null in (nr.fit_ensemble(given), nr.fit_ensemble(degrees=given)):
        assert null.expected_degrees()["out"].tolist() == pytest.approx(list(OUT.values()))


def test_a_table_of_nodes_gives_its_graphs_fit():
    graph = nx.karate_club_graph()
    null = nr.fit_ensemble(graph, "both")
    assert nr.fit_ensemble(null.node_table()).entropy == pytest.approx(null.entropy)
    assert nr.fit_ensemble(graph.degree).entropy == pytest.approx(nr.fit_ensemble(graph).entropy)


def test_sequences_on_different_nodes_are_two_sides():
    null = nr.fit_ensemble(degrees=({"a": 1, "b": 1}, {"x": 1, "y": 1}))
    assert null.kind == "bipartite"
    assert null.probability("a", "y") == pytest.approx(0.5)


def test_a_list_of_edges_is_not_taken_for_a_matrix():
    with pytest.raises(nr.InputError, match="could be edges"):
        nr.fit_ensemble([(0, 1), (1, 2), (2, 3)])


def test_one_edge_may_outweigh_the_rest_by_billions():
    random = np.random.default_rng(0)
    weights = np.triu((random.random((20, 20)) < 0.4) * random.lognormal(size=(20, 20)), 1)
    weights[0, -1] = 3e9
    weights += weights.T
    fitted = nr.fit_ensemble(weights, "both").expected_weights().sum(axis=1)
    assert fitted.to_numpy() == pytest.approx(weights.sum(axis=1), rel=1e-8)


def test_a_statistic_that_fails_on_a_sample_is_explained():
    null = nr.fit_ensemble(nx.path_graph(20))
    with pytest.raises(nr.InputError, match="failed on a sample"):
        null.test(nx.diameter, 20, seed=np.random.RandomState(0))


@pytest.mark.parametrize(
    ("column", "kind", "out_of_b"),
    [
        ({"Type": "Directed"}, "directed", 1),
        ({"Type": "Undirected"}, "undirected", 2),
        ({"Type": ["Undirected", "Directed", "Directed"]}, "directed", 2),
        ({"direction": [1, -1, 1]}, "directed", 0),
        ({"oneway": "yes"}, "directed", 1),
    ],
)
def test_a_column_of_directions_is_obeyed(column, kind, out_of_b, tmp_path, capsys):
    edges = pd.DataFrame({"Source": list("abc"), "Target": list("bcd"), **column})
    edges.to_csv(tmp_path / "edges.csv", index=False)
    assert main(["ensemble", str(tmp_path / "edges.csv"), "--json"]) == 0
    assert f'"network": "{kind}"' in capsys.readouterr().out
    for table in (edges, pl.from_pandas(edges)):
        null = nr.fit_ensemble(table)
        assert null.kind == kind
        assert null.probabilities().loc["b"].sum() == pytest.approx(out_of_b)
