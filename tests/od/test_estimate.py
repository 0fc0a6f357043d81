"""Exact estimates against independent answers, and what a result offers."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import linprog

import netrecover as nr
from netrecover.od.validation import within_band
from netrecover.od.yardstick import geh


@pytest.mark.parametrize("divergence", [-2, -1, -0.5, 0, 0.5, 1, 2, nr.Mixture(0.3)])
def test_a_planted_matrix_is_recovered(grid, divergence):
    rng, routing = np.random.default_rng(0), grid.routing
    counted = rng.random(len(routing.links)) < 0.5
    slopes = routing.route_sums(counted * rng.normal(0, 0.03, counted.size))
    ratio = (divergence if isinstance(divergence, nr.Mixture) else nr.CressieRead(divergence)).ratio
    planted = grid.truth * ratio(slopes)
    counts = routing.load(planted)[counted]
    od = nr.recover_od(grid.graph, counts, grid.truth, divergence, exact=True)
    assert od.x.to_numpy() == approx(planted.to_numpy(), rel=1e-7)
    refit = nr.recover_od(routing.to_frame(), counts, grid.truth, exact=True).refit(divergence)
    assert refit.x.to_numpy() == approx(planted.to_numpy(), rel=1e-7)


@given(st.integers(0, 10_000))
def test_consistent_counts_on_random_graphs_are_met(seed):
    rng = np.random.default_rng(seed)
    graph = nx.gnp_random_graph(int(rng.integers(3, 7)), 0.5, seed, directed=True)
    graph.add_edge(0, 1)
    routing = nr.route(graph)
    loads = routing.load(routing.routed * rng.lognormal(3, 1, len(routing.pairs)))
    counts = loads.sample(int(rng.integers(1, len(loads) + 1)), random_state=rng)
    for exact, tolerance in ((True, 1e-8), (False, 0.03)):
        od = nr.recover_od(graph, counts, exact=exact)
        assert od.residuals.abs().sum() <= tolerance * counts["flow"].sum()
        assert (od.x >= 0).all()
        assert od.suspects.empty


def test_the_uniform_prior_is_at_the_level_of_the_counts(grid):
    od = nr.recover_od(grid.graph, grid.counts[::4], exact=True)
    assert od.prior.nunique() == 1
    assert grid.routing.load(od.prior)["flow"][::4].sum() == approx(grid.counts["count"][::4].sum())


def test_the_tables_agree(town):
    od = town.od
    assert list(od.flows.columns) == ["origin", "destination", "flow"]
    assert list(od.links.columns) == [
        "source",
        "target",
        "flow",
        "count",
        "geh",
        "prior",
        "cost",
        "learned_cost",
    ]
    assert len(od.links) == town.graph.number_of_edges()
    assert od.links["count"].sum() == town.counts["count"].sum()
    assert od.matrix.loc["Mill", "Works"] == od.x["Mill", "Works"]
    assert od.shares.sum() == approx(1)
    assert od.trip_lengths[["prior", "flow"]].sum().tolist() == approx([od.prior.sum(), od.x.sum()])
    assert pickle.loads(pickle.dumps(od)).x.equals(od.x)
    assert len(repr(od)) < 100


def test_the_summary_names_what_needs_attention(town):
    summary = town.od.summary()
    assert summary.facts["Routing"] == "equilibrium"
    assert "Held-out fit: RMSE, % of the mean count" in summary.facts
    for pair in (town.od.suspects[0], town.od.unseen[0]):
        assert any("->".join(pair) in note for note in summary.notes)


def test_a_capacity_alone_means_shortest_routes():
    graph = nx.path_graph(3)
    nx.set_edge_attributes(graph, 10, "capacity")
    assert nr.recover_od(graph, {(0, 1): 50}).routing.method == "shortest"
    assert nr.recover_od(graph, {(0, 1): 50}, routing="logit", theta=1).routing.method == "logit"


def test_bounds_match_linear_programs(grid):
    od = nr.recover_od(grid.graph, grid.counts, exact=True)
    pairs, matrix = [(0, 1), (0, 24), (7, 12)], grid.routing.matrix
    for pair, (_, found) in zip(pairs, od.bounds(pairs).iterrows(), strict=True):
        cost = (od.x.index == pair).astype(float)
        ends = [s * linprog(s * cost, A_eq=matrix, b_eq=grid.counts["count"]).fun for s in (1, -1)]
        assert found.tolist() == approx(ends, abs=1e-5)


def test_bounds_of_zone_totals_hold_the_estimate(town):
    bounds, totals = town.od.bounds(sums="origins"), town.od.matrix.sum(axis=1)
    assert (bounds["lower"] <= totals + 1e-6).all()
    assert (totals <= bounds["upper"] + 1e-6).all()


def test_intervals_cover_a_truth_that_errs_as_assumed(grid):
    (origin, destination), covered = grid.routing.pairs.codes, []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        ends = rng.lognormal(0, 0.2, (2, 25))
        truth = grid.truth * ends[0, origin] * ends[1, destination]
        truth *= rng.lognormal(0, 0.25, truth.size)
        counts = grid.routing.load(truth)
        counts["flow"] *= rng.normal(1, 0.03, len(counts))
        ends = nr.recover_od(grid.routing, counts, grid.truth).intervals()
        assert (ends["lower"] >= 0).all()
        covered.append(truth.between(ends["lower"], ends["upper"]).mean())
    assert 0.85 <= np.mean(covered) <= 0.95


def test_leaving_one_out_is_close_to_refitting_without_it(grid):
    rng = np.random.default_rng(0)
    prior, counts = grid.truth * rng.lognormal(0, 0.3, grid.truth.size), grid.counts[::2]
    table = nr.recover_od(grid.routing, counts, prior).leave_one_out()
    worst, misses = np.argsort(-table["z"].abs().to_numpy())[:5], []
    for row in counts.index[worst]:
        without = nr.recover_od(grid.routing, counts.drop(row), prior)
        misses.append(counts["count"][row] - without.links["flow"][row])
    assert abs(table["residual"].iloc[worst] - misses).sum() < 0.3 * np.abs(misses).sum()


def test_the_next_count_is_one_that_is_not_implied():
    graph = nx.DiGraph(["ab", "bc", "de"])
    od = nr.recover_od(graph, {("a", "b"): 100}, {("a", "c"): 80, ("d", "e"): 50}, exact=True)
    assert od.rank_measurements()["share"].to_dict() == approx({("d", "e"): 1, ("b", "c"): 0})
    assert list(od.rank_measurements(["b->c"]).index) == [("b", "c")]


def test_refits_are_scored_and_auto_takes_the_best(grid):
    rng = np.random.default_rng(0)
    prior = grid.truth * np.where(rng.random(grid.truth.size) < 0.1, 20, 1)
    od = nr.recover_od(grid.graph, grid.counts[::2], prior, exact=True)
    scores = {gamma: od.refit(gamma).score() for gamma in (-2, -1, -0.5, 0, 0.5, 1, 2)}
    auto = nr.recover_od(grid.graph, grid.counts[::2], prior, "auto", exact=True)
    assert auto.divergence.gamma == min(scores, key=scores.get)


@pytest.mark.parametrize("gamma", [-2, 2])
def test_a_refit_on_a_congested_network_is_a_fit(town, gamma):
    direct = nr.recover_od(town.graph, town.counts, town.prior, gamma)
    refit = town.od.refit(gamma)
    assert refit.x.to_numpy() == approx(direct.x.to_numpy(), rel=1e-3)
    assert not np.allclose(refit.x, town.od.x, rtol=1e-4)


def test_geh_and_the_flow_bands():
    assert geh(np.array([0.0, 150, 1000]), np.array([0.0, 50, 1000])).tolist() == approx([0, 10, 0])
    counts = np.array([699.0, 699, 700, 700, 2700, 2701, 2701])
    misses = np.array([100, 101, 105, 106, 405, 400, 401])
    assert within_band(counts + misses, counts).tolist() == [1, 0, 1, 0, 1, 1, 0]


def test_validation_is_hourly_and_takes_fresh_counts():
    graph, prior = nx.DiGraph(["ab", "cd"]), {("a", "b"): 1000, ("c", "d"): 2000}
    fresh, check = {("a", "b"): 1100, ("c", "d"): 2400}, "Links with GEH under 5, %"
    for hours, share in ((1, 50), (24, 100)):
        od = nr.recover_od(graph, {("a", "b"): 1100}, prior, period_hours=hours)
        assert od.validate(fresh).loc[check, "value"] == share


def test_the_change_from_the_prior_is_checked(town):
    od, table = town.od, town.od.validation["value"]
    slope, intercept = np.polyfit(od.prior, od.x, 1)
    assert table[["Cells: slope", "Cells: intercept"]].tolist() == approx([slope, intercept])
    totals = od.prior_matrix.sum(axis=1), od.matrix.sum(axis=1)
    assert table["Origin totals: R squared"] == approx(np.corrcoef(*totals)[0, 1] ** 2)
    costs = nr.route(town.graph).costs
    before, after = ((costs * trips).sum() / trips.sum() for trips in (od.prior, od.x))
    assert table["Trip length: change in mean, %"] == approx(100 * (after / before - 1))


def test_the_change_between_sectors_is_checked():
    prior, sectors = {("a", "b"): 100, ("c", "d"): 100}, dict(zip("abcd", "xyxy", strict=True))
    od = nr.recover_od(
        nx.DiGraph(["ab", "cd"]), {("a", "b"): 120}, prior, exact=True, sectors=sectors
    )
    row = od.validation.loc["Sector to sector: greatest change, %"]
    assert (row["value"], row["met"]) == (approx(10), False)


def test_one_time_of_a_wide_table_is_not_a_series():
    wide = pd.DataFrame({"time": ["08:00"], "a->b": [30.0]})
    assert nr.recover_od(nx.DiGraph(["ab"]), wide, exact=True).x["a", "b"] == approx(30)
