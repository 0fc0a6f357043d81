"""Clusters in several ways, and dependence along a graph."""

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import netrecover as nr


@pytest.fixture
def crossed(data):
    rng = np.random.default_rng(0)
    data = data.assign(**{name: rng.integers(14, size=200) for name in "abd"})
    shocks = rng.standard_normal((3, 14))
    return data.assign(
        y=data.y + sum(shocks[j][data[name]] for j, name in enumerate("abd")) * data.c
    )


def sandwich(data, related):
    x = np.c_[np.ones(len(data)), data.c]
    scores = np.linalg.pinv(x) * (data.y - x @ np.linalg.lstsq(x, data.y)[0]).to_numpy()
    return scores @ related @ scores.T


@pytest.mark.parametrize("ways", ["ab", "abd"])
def test_asymptotic_errors_count_each_pair_that_shares_a_cluster(crossed, ways):
    related = np.any([np.equal.outer(*[crossed[way].to_numpy()] * 2) for way in ways], axis=0)
    for clusters in list(ways), crossed[list(ways)], [crossed[way].to_numpy() for way in ways]:
        fit = nr.fit_mpd("y ~ c", crossed, clusters=clusters, cov_type="asymptotic")
        assert_allclose(fit.std_errors["c"] ** 2, sandwich(crossed, related)[1, 1])


def test_two_way_errors_are_at_least_each_ways(crossed):
    both, *each = (nr.fit_mpd("y ~ c + x", crossed, clusters=c) for c in (["a", "b"], "a", "b"))
    assert (both.std_errors >= np.maximum(*(fit.std_errors for fit in each)) * (1 - 1e-9)).all()
    assert np.linalg.eigvalsh(both.cov).min() > 0


def test_a_way_within_another_adds_nothing(crossed, formula):
    crossed["part"] = 2 * crossed.a + crossed.index % 2
    one, two = (nr.fit_mpd(formula, crossed, clusters=c) for c in ("a", ["part", "a"]))
    assert_allclose(one.to_frame(), two.to_frame())


@pytest.mark.parametrize("radius", [1, 3])
def test_network_errors_count_pairs_within_the_radius(crossed, radius):
    graph = nx.relabel_nodes(nx.watts_strogatz_graph(230, 4, 0.05, seed=0), lambda j: f"n{j}")
    data = crossed.set_axis(np.random.default_rng(0).permutation(list(graph))[:200])
    near = dict(nx.all_pairs_shortest_path_length(graph, radius))
    related = np.array([[b in near[a] for b in data.index] for a in data.index])
    fit = nr.fit_mpd("y ~ c", data, dependence=graph, radius=radius, cov_type="asymptotic")
    assert_allclose(fit.cov, sandwich(data, related))


def test_a_panel_on_a_graph_without_links_is_clustered_by_unit(data):
    data = data.assign(id=data.index // 5, t=data.index % 5)
    options = {"cov_type": "asymptotic", "panel": ("id", "t")}
    fit = nr.fit_mpd("y ~ c", data, dependence=nx.empty_graph(40), **options)
    assert_allclose(fit.cov, nr.fit_mpd("y ~ c", data, clusters="id", **options).cov)


@pytest.mark.parametrize("options", [{"clusters": ["a", "b"]}, {"dependence": nx.cycle_graph(200)}])
def test_every_verb_takes_them_and_rows_without_weight_do_not_count(crossed, formula, options):
    weights = 1.0 * (crossed.index >= 10)
    for verb in nr.fit_mpd, nr.combine_mpd, nr.weak_instrument_interval:
        fit, want = (
            verb(formula, crossed, weights=weights, **options),
            verb(formula, crossed[10:], **options),
        )
        assert_allclose(fit.to_frame(), want.to_frame(), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"clusters": nx.path_graph(200)}, "use dependence="),
        ({"clusters": ["a", "e"]}, "no column 'e'"),
        ({"dependence": "a"}, "networkx graph"),
        ({"dependence": nx.path_graph(199)}, "no node 199"),
        ({"dependence": nx.complete_graph(200)}, "100% of all pairs"),
        ({"dependence": nx.path_graph(200), "radius": 0}, "whole number"),
        ({"radius": 2}, "goes with dependence"),
        ({"clusters": ["a", "b"], "adjusted": True}, "does not go with"),
        ({"cov_type": "HC3"}, "Unknown cov_type"),
        ({"adjusted": "no"}, "True or False"),
    ],
)
def test_refusals(crossed, formula, options, cause):
    with pytest.raises(nr.InputError, match=cause):
        nr.fit_mpd(formula, crossed, **options)
