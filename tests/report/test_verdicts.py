"""The verdict follows the figures."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import netrecover as nr
from netrecover.verdict import percent
from tests.report import results


@pytest.fixture(autouse=True)
def undrawn(monkeypatch):
    """Only words are read here, and writing out the charts takes half of a report's time."""
    monkeypatch.setattr(
        "netrecover.report.page._figure",
        lambda chart, _: {
            "caption": chart.title.text.text,
            "wide": False,
            "leads": {},
            "item": {"target_id": 0},
        },
    )


@pytest.fixture(scope="module")
def town():
    return results.town()


def test_the_town_is_good_and_its_figures_are_those_of_the_fit(town, read_report):
    text = read_report(town)
    used = town.counts[town.counts["status"] != "suspect"]
    assert text.index("Verdict: good") < text.index("The network")
    assert f"match {(used['geh'] < 5).sum()} of the {len(used)} counts used" in text
    miss = (used["held_out"] - used["count"]).abs().sum() / used["count"].sum()
    assert f"missed by {miss:.1%} on average" in text
    assert f"Left out as broken: {len(town.suspects)} of {len(town.counts)} counts" in text
    assert text.count("NOT MET") == town.validation["met"].eq(False).sum()
    for heading in (
        "Counts to check",
        "Change from the prior",
        "Trip length distribution",
        "Uncertainty",
    ):
        assert heading in text


def test_counts_that_no_matrix_explains_are_not_called_good(read_report):
    road = nx.path_graph(13, nx.DiGraph)
    counts = {(n, n + 1): 300 + 150 * (n * 5 % 12) for n in range(12)}
    assert "Verdict: poor" in read_report(nr.recover_od(road, counts, {(0, 12): 1000}))


def test_a_failed_validation_is_never_called_good(read_report):
    counts = nr.read_counts(results.DATA / "town" / "counts.csv")
    counts["count"] *= np.random.default_rng(0).lognormal(0, 0.2, len(counts))
    od = results.town(counts, routing="shortest")
    assert not od.validation.loc["Held-out links with GEH under 5, %", "met"]
    text = read_report(od)
    assert "Verdict: good" not in text
    assert "good Predicted" not in text


def test_an_exact_fit_without_a_prior_is_doubtful(read_report):
    text = read_report(results.flows_without_coordinates("hub"))
    assert "Verdict: doubtful" in text
    assert "Each is met exactly" in text
    assert "No prior matrix was given" in text


@pytest.mark.parametrize("unit", [1e-6, 1e7])
def test_geh_does_not_judge_what_is_not_hourly_traffic(unit, read_report):
    road = nx.path_graph(3, nx.DiGraph)
    for second, met in ((101, 2), (150, 0)):
        counts = pd.DataFrame({"source": [0, 1], "target": [1, 2], "count": [100, second]})
        counts = counts.assign(count=unit * counts["count"], sd=10 * unit)
        text = read_report(nr.recover_od(road, counts, {(0, 2): 120 * unit}))
        assert f"match {met} of the 2 counts used ({50 * met}%) within 5%" in text


@pytest.mark.parametrize(
    ("flaw", "verdict", "reason"),
    [
        ({}, "good", "do not reject"),
        ({"leak": 0.6}, "poor", "The data reject"),
        ({"strength": 0.02}, "poor", "instruments are weak"),
    ],
)
def test_a_model_is_judged_by_its_tests(flaw, verdict, reason, read_report):
    text = read_report(nr.fit_mpd("y ~ [w ~ z1 + z2 + z3]", results.sample(**flaw)))
    assert f"Verdict: {verdict}" in text
    assert reason in text


def test_a_recovery_that_misses_its_measurements_is_poor(read_report):
    matrix = np.array([[1, 0], [1, 0], [0, 1]])
    for second, verdict in ((10.1, "good"), (20, "poor")):
        fit = nr.recover(matrix, [10, second, 5], [10, 5], total=None, sd=0.2)
        assert f"Verdict: {verdict}" in read_report(fit)


def test_a_table_that_loses_its_pattern_is_doubtful(read_report):
    assert "Verdict: good" in read_report(nr.balance(np.ones((2, 2)), [20, 22], [21, 21]))
    assert "Verdict: doubtful" in read_report(nr.balance(np.ones((2, 2)), [1, 41], [41, 1]))


def test_a_posterior_on_a_few_draws_is_doubtful(read_report):
    draws = nr.Discrete(np.random.default_rng(0).normal(size=2000))
    assert "Verdict: good" in read_report(draws.update(mean=0.5))
    assert "too few to trust" in read_report(draws.update(mean=2.7))


@pytest.mark.parametrize(
    ("share", "text"),
    [(0, "0%"), (1e-9, "under 0.1%"), (0.0123, "1.2%"), (0.999, "over 99%"), (1, "100%")],
)
def test_a_share_is_not_rounded_to_all_or_nothing(share, text):
    assert percent(share) == text


def test_a_null_model_of_another_density_is_doubtful(read_report):
    graph = nx.cycle_graph(20)
    nx.set_edge_attributes(graph, {edge: 1.5 + edge[0] for edge in graph.edges}, "weight")
    assert "will not resemble the network" in read_report(nr.fit_ensemble(graph, "strength"))
    assert "Verdict: good" in read_report(nr.fit_ensemble(graph, "both"))
