"""The default estimate against a known truth."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from pytest import approx

import netrecover as nr
from netrecover.od.calibration import calibrate, error_model
from netrecover.od.calibration.stray_traffic import StrayTraffic
from netrecover.od.calibration.variance_components import (
    VarianceComponents,
    VariancePrior,
    learn_variances,
)
from netrecover.od.inputs import route_inputs
from netrecover.od.measurements.measurements import parse_measurements
from netrecover.routing.linearization import on_fixed_routes


def noisy(counts, seed, noise=0.03, share=0.7):
    rng = np.random.default_rng(seed)
    counts = counts[counts["count"] > 0].sample(frac=share, random_state=rng)
    return counts.assign(count=counts["count"] * rng.normal(1, noise, len(counts)))


def error_ratio(od, truth):
    return (od.x - truth).abs().sum() / (od.prior - truth).abs().sum()


def wrong_prior(grid, kind, seed):
    rng, size = np.random.default_rng(seed), grid.truth.size
    (origin, destination), costs = grid.routing.pairs.codes, grid.routing.costs.to_numpy()
    factors = {
        "level": 1e-3 * np.ones(size),
        "zones": rng.lognormal(0, 0.3, 25)[origin] * rng.lognormal(0, 0.3, 25)[destination],
        "distance": np.exp(0.25 * (costs - 3.5)),
        "cells": rng.lognormal(0, 0.6, size),
        "holes": np.where(rng.random(size) < 0.2, 0.01, 1.0),
    }
    return grid.truth * factors[kind] * rng.lognormal(0, 0.05, size)


@pytest.mark.parametrize(
    ("kind", "ceiling"),
    [("level", 0.1), ("zones", 0.7), ("distance", 0.6), ("cells", 0.7), ("holes", 0.7)],
)
def test_each_kind_of_prior_error_is_reduced(grid, kind, ceiling):
    od = nr.recover_od(grid.graph, noisy(grid.counts, 1), wrong_prior(grid, kind, 2))
    assert error_ratio(od, grid.truth) < ceiling


def test_a_right_prior_is_hardly_moved_by_noisy_counts(grid):
    counts = noisy(grid.counts, 1, noise=0.1, share=1)
    default, exact = (nr.recover_od(grid.graph, counts, grid.truth, exact=e) for e in (False, True))
    moved = [(od.x - grid.truth).abs().sum() / grid.truth.sum() for od in (default, exact)]
    assert moved[0] < 0.04 < moved[1]


@pytest.mark.parametrize("noise", [0.02, 0.1])
def test_the_noise_of_repeated_counts_is_learned(grid, noise):
    counts = pd.concat([noisy(grid.counts, seed, noise, share=1) for seed in range(2)])
    od = nr.recover_od(grid.graph, counts, wrong_prior(grid, "zones", 0))
    assert od.count_error == approx(noise, rel=0.3)


def test_broken_counters_are_named_and_do_little_harm(grid):
    counts, prior = (
        noisy(grid.counts, 3).set_index(["source", "target"]),
        wrong_prior(grid, "zones", 4),
    )
    sound = nr.recover_od(grid.graph, counts, prior)
    counts.iloc[:3, 0] *= [10, 0, 10]
    od = nr.recover_od(grid.graph, counts, prior)
    assert sound.suspects.empty
    assert set(od.suspects) == set(counts.index[:3])
    assert error_ratio(od, grid.truth) < 1.15 * error_ratio(sound, grid.truth)


def test_an_exact_count_is_never_suspect_and_is_met_on_the_routes(town):
    counts = town.counts.assign(sd=np.nan)
    counts.iloc[0, [-2, -1]] = 1.3 * counts["count"].iloc[0], 0.0
    od = nr.recover_od(town.graph, counts, town.prior)
    assert od.counts["flow"].iloc[0] == approx(counts["count"].iloc[0])
    assert od.routing.matrix @ od.x.to_numpy() == approx(od.links["flow"].to_numpy())


def test_a_cap_holds_on_a_congested_network(town):
    od = nr.recover_od(
        town.graph, town.counts, town.prior, max_change=1.2, frozen=[("Mill", "Works")]
    )
    ratio = od.x / od.prior
    assert (ratio.min(), ratio.max()) == approx((1 / 1.2, 1.2))
    assert ratio["Mill", "Works"] == 1


def test_the_town_is_improved_and_reassigned(town):
    od, truth = town.od, town.truth.set_index(["origin", "destination"])["flow"]
    assert error_ratio(od, truth) < 0.7
    assert town.counts.set_index(["source", "target"]).index[len(town.counts) // 2] in od.suspects
    again = nr.route(od.network, "equilibrium", demand=od.flows, gap=1e-9).load(od.flows)
    assert abs(od.links["flow"] - again["flow"]).sum() < 0.03 * again["flow"].sum()


def test_the_order_of_rows_does_not_matter(grid):
    counts, prior = noisy(grid.counts, 1), wrong_prior(grid, "zones", 2)
    forward = nr.recover_od(grid.graph, counts, prior)
    backward = nr.recover_od(grid.graph, counts[::-1], prior[::-1])
    assert backward.matrix.to_numpy() == approx(forward.matrix.to_numpy(), rel=1e-3)


def test_counts_too_many_to_weigh_at_once_still_all_count(grid, monkeypatch):
    monkeypatch.setattr(calibrate, "_MAX_ROWS", 40)
    monkeypatch.setattr(error_model, "_MAX_ROWS_FOR_VARIANCES", 30)
    counts = noisy(grid.counts, 1, noise=0.01, share=1)
    od = nr.recover_od(grid.graph, counts, wrong_prior(grid, "zones", 2))
    assert od.residuals.abs().sum() < 0.03 * counts["count"].sum()
    assert error_ratio(od, grid.truth) < 0.7


def test_with_no_prior_zone_totals_give_a_gravity_model():
    graph = nx.complete_graph(3)
    totals = [{"origin": z, "count": c} for z, c in enumerate([30, 50, 40])]
    totals += [{"destination": z, "count": c} for z, c in enumerate([45, 35, 40])]
    balanced = nr.balance(1 - np.eye(3), [30, 50, 40], [45, 35, 40]).matrix
    od = nr.recover_od(graph, totals)
    assert od.matrix.to_numpy() == approx(np.asarray(balanced), rel=1e-3)


def test_sizes_improve_an_estimate_without_a_prior(grid):
    sizes = pd.DataFrame(
        {
            name: grid.truth.groupby(level=end).sum()
            for end, name in enumerate(["production", "attraction"])
        }
    )
    counts = noisy(grid.counts, 1, share=0.3)
    errors = [
        (nr.recover_od(grid.graph, counts, sizes=s).x - grid.truth).abs().sum()
        for s in (sizes, None)
    ]
    assert errors[0] < 0.8 * errors[1]


def test_variances_match_the_closed_form_of_a_one_way_layout():
    rng, groups, size = np.random.default_rng(0), 100, 4
    values = 3 * rng.standard_normal((groups, 1)) + 0.5 * rng.standard_normal((groups, size))
    within = values.var(axis=1, ddof=1).mean()
    between = np.mean(values.mean(axis=1) ** 2) - within / size
    members = np.kron(np.eye(groups), np.ones((size, size)))
    sources = VarianceComponents({}, {"group": members}, {"own": np.ones(values.size)})
    beliefs, start = (
        dict.fromkeys(sources.names, VariancePrior(1.0)),
        dict.fromkeys(sources.names, 1.0),
    )
    found = learn_variances(sources, values.ravel(), np.zeros(values.size), beliefs, start)
    assert found == approx({"group": between, "own": within}, rel=0.05)


def test_the_response_foresees_a_new_equilibrium_better_than_fixed_routes(town):
    routes, demand, trips, _ = route_inputs(town.graph, town.truth, gap=1e-10)
    evidence = parse_measurements(town.counts, routes.base, demand)
    routing = routes.assign(trips)
    changed = trips * np.random.default_rng(0).lognormal(0, 0.03, trips.size)
    actual = evidence.operator(routes.assign(changed)).forward(changed)
    shifting, fixed = routes.linearize(evidence, routing, trips), on_fixed_routes(evidence, routing)
    misses = [abs(r.operator.forward(changed) + r.offset - actual).sum() for r in (shifting, fixed)]
    assert misses[0] < 0.3 * misses[1]
    dense = shifting.operator.tosparse().toarray()
    assert shifting.operator.gram(trips) == approx(dense * trips @ dense.T, abs=1e-8)
    assert shifting.operator.adjoint(actual) == approx(actual @ dense)


def test_route_errors_balance_at_every_node():
    network = nr.route(nx.DiGraph(["ab", "bc", "cd", "be", "ed"])).network
    covariance = StrayTraffic(network, np.ones(5)).covariance(sp.eye_array(5, format="csr"))
    swap = np.array([0, 1, -1, 1, -1])  # a->b, b->c, b->e, c->d, e->d
    assert covariance == approx(np.outer(swap, swap) / 4, abs=1e-6)


def test_the_order_of_rows_hardly_matters_at_equilibrium(town):
    counts, prior = (table.sample(frac=1, random_state=0) for table in (town.counts, town.prior))
    shuffled = nr.recover_od(town.graph, counts, prior).x
    # Rounding can tip an arc into a route set.
    np.testing.assert_allclose(shuffled[town.od.x.index], town.od.x, rtol=1e-2)


def test_exact_counts_may_use_a_route_that_the_equilibrium_leaves_empty():
    graph = nx.DiGraph()
    for via, time in (("north", 1.0), ("south", 1.05)):
        nx.add_path(graph, ["a", via, "b"], weight=time, capacity=1000, b=0.15, power=4)
    counts = {("a", "north"): 70, ("south", "b"): 30}
    od = nr.recover_od(graph, counts, {("a", "b"): 50}, exact=True)
    for fit in (od, od.refit(-1)):
        assert fit.x["a", "b"] == pytest.approx(100)
        assert fit.routing.load(fit.flows)["flow"].tolist() == pytest.approx([70, 30, 70, 30])
        assert "near equilibrium" in str(fit.summary())

    graph.edges["a", "south"]["weight"] = 5
    with pytest.raises(nr.InfeasibleError, match="south->b"):
        nr.recover_od(graph, counts, {("a", "b"): 50}, exact=True)


def test_published_equilibrium_flows_can_be_met_exactly(shared):
    folder = shared / "data" / "tntp" / "Anaheim"
    truth = nr.read_demand(folder / "Anaheim_trips.tntp")
    prior = truth.assign(
        flow=truth["flow"] * np.random.default_rng(0).lognormal(0, 0.3, len(truth))
    )
    counts = nr.read_counts(folder / "Anaheim_flow.tntp").sample(frac=0.3, random_state=0)
    od = nr.recover_od(nr.read_network(folder / "Anaheim_net.tntp"), counts, prior, exact=True)
    counted = od.links.dropna(subset="count")
    assert len(counted) == len(counts)
    np.testing.assert_allclose(counted["flow"], counted["count"], rtol=1e-6, atol=1e-4)
