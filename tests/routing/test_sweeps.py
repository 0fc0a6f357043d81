import networkx as nx
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import netrecover as nr
from netrecover.compiled import kernel
from netrecover.routing.bushes import bush_operator as sweeps
from netrecover.routing.bushes import routing as bushes


@pytest.fixture(scope="module", autouse=True)
def sweep_even_small_problems():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bushes, "_WORTH_SWEEPING", 0)
        yield


def grid(side, costs, seed=0):
    graph, rng = nx.grid_2d_graph(side, side).to_directed(), np.random.default_rng(seed)
    nx.set_edge_attributes(graph, {edge: rng.choice(costs) for edge in graph.edges}, "weight")
    graph.add_node((9, 99))
    return graph


def check_operator(routing, rng, signed=False):
    links, pairs = len(routing.links), len(routing.pairs)
    link_rows = sp.random_array((9, links), density=2 / links, rng=rng)
    link_rows.data -= 0.5 * signed
    pair_rows = sp.random_array((2, pairs), density=0.2, rng=rng)
    operator = routing.operator(link_rows, [3, 0], [0, 1, 1], pair_rows)
    origin, destination = routing.pairs.codes
    totals = [origin == 3, origin == 0, destination == 0, destination == 1, destination == 1]
    crossed = [routing.route_sums(row) for row in link_rows.toarray()]
    matrix = np.vstack([*crossed, *totals, pair_rows.toarray()])
    x, multipliers = rng.random(pairs) * (rng.random(pairs) < 0.8), rng.normal(size=16)

    def close(found, expected):
        np.testing.assert_allclose(found, expected, atol=1e-10)

    close(link_rows @ routing.matrix.toarray(), crossed)
    close(routing.link_flows(x), routing.matrix @ x)
    close(operator.tosparse().toarray(), matrix)
    close(operator.forward(x), matrix @ x)
    close(operator.adjoint(multipliers), multipliers @ matrix)
    close(operator.gram(x), (matrix * x) @ matrix.T)
    distinct, column_of = operator.merged()
    close(distinct.tosparse().toarray()[:, column_of], matrix)
    assert operator.nonnegative == (link_rows.data.min() >= 0)


@given(
    st.integers(0, 10**6),
    st.sampled_from([[1], [0, 1, 2], np.linspace(1, 2, 999)]),
    st.sampled_from(["shortest", "logit"]),
    st.booleans(),
)
def test_every_product_equals_that_of_the_listed_matrix(seed, costs, method, signed):
    check_operator(nr.route(grid(4, costs, seed), method), np.random.default_rng(seed), signed)


@pytest.mark.parametrize("compiled", [False, True])
def test_pieces_on_several_threads_give_the_same_products(monkeypatch, compiled):
    monkeypatch.setattr(kernel, "worthwhile", classmethod(lambda *_: compiled))
    monkeypatch.setattr(sweeps, "_LINKS_PER_PIECE", 100)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    check_operator(nr.route(grid(5, [0, 1, 2]), "logit"), np.random.default_rng(1))


def test_pairs_that_cross_the_same_counts_share_a_column():
    routing = nr.route(nx.path_graph(50), pairs=[(origin, 49) for origin in range(49)])
    counted = sp.eye_array(len(routing.links), format="csr")[routing.find_links((20, 21))]
    assert routing.operator(counted).merged()[0].shape == (1, 2)


def test_a_tiny_share_keeps_its_digits():
    graph = nx.MultiDiGraph([(0, 1, {"weight": 101}), (0, 1, {"weight": 1})])
    matrix = nr.route(graph, "logit", theta=1, pairs=[(0, 1)]).matrix
    assert matrix[0, 0] == pytest.approx(np.exp(-100), rel=1e-12, abs=0)


def test_the_sampled_gram_matrix_preconditions_well(monkeypatch):
    monkeypatch.setattr(sweeps, "_ESTIMATE_COST", 0)
    routing, rng = nr.route(grid(14, [1])), np.random.default_rng(0)
    operator = routing.operator(sp.eye_array(len(routing.links), format="csr")[::11])
    weights = rng.lognormal(size=len(routing.pairs))
    ratios = scipy.linalg.eigvalsh(operator.gram(weights), operator.gram_estimate(weights))
    assert 1.01 < ratios[-1] / ratios[0] < 4


def test_turn_shares_add_up_to_the_links_that_they_join():
    routing = nr.route(grid(4, [1, 2]), "logit")
    network, matrix = routing.network, routing.matrix.toarray()
    first, second = np.nonzero(network.head[:, None] == network.tail)
    turns = routing.turn_rows(first, second)
    origin, destination = routing.pairs.codes
    links = sp.eye_array(len(matrix), format="csc")
    ending, starting = network.head[:, None] == destination, network.tail[:, None] == origin
    np.testing.assert_allclose((links[:, first] @ turns).toarray(), matrix * ~ending, atol=1e-14)
    np.testing.assert_allclose((links[:, second] @ turns).toarray(), matrix * ~starting, atol=1e-14)
