"""The default estimate where travellers meet other costs than the network states."""

from functools import cache
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pytest import approx

import netrecover as nr
from netrecover.od.calibration import link_flows
from netrecover.od.calibration.cost_effects import CostEffects
from netrecover.od.calibration.error_sources import likely_level
from netrecover.od.calibration.outliers import broken_log_odds
from netrecover.od.calibration.road_attributes import typical_flows
from netrecover.routing.choice.traffic import route_choice

ENDS, PAIR = ["source", "target"], ["origin", "destination"]


@cache
def city(error, congested=True, seed=0):
    """A grid whose true link times are off by `error`, with counts on half of its streets."""
    rng = np.random.default_rng(seed)
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(8, 8)).to_directed()
    zones = rng.choice(64, 20, replace=False).tolist()
    nx.set_node_attributes(graph, dict.fromkeys(zones, True), "zone")
    delays = {"capacity": 900, "b": 0.15, "power": 4} if congested else {}
    for *_, link in graph.edges(data=True):
        link.update(weight=rng.uniform(1, 2), **delays)
    real = graph.copy()
    for *_, link in real.edges(data=True):
        link["weight"] *= rng.lognormal(0, error)
    pairs = nr.route(graph).pairs
    sizes = rng.lognormal(0, 0.4, (2, 20))[[[0], [1]], pairs.codes]
    truth = pd.Series(50 * sizes.prod(axis=0) * rng.lognormal(0, 0.3, len(pairs)), pairs)
    routing = nr.route(real, "equilibrium", demand=truth) if congested else nr.route(real)
    flows = routing.load(truth).set_index(ENDS)["flow"]
    counted = flows[flows > 0].sample(frac=0.5, random_state=rng)
    counts = (counted * rng.normal(1, 0.02, len(counted))).rename("count").reset_index()
    zone_errors = rng.lognormal(0, 0.3, (2, 20))[[[0], [1]], pairs.codes].prod(axis=0)
    priors = {"zone": 0.8 * truth * zone_errors, "near": truth * rng.lognormal(0, 0.1, len(pairs))}
    others = flows.drop(counted.index)
    return SimpleNamespace(
        graph=graph, real=real, truth=truth, counts=counts, priors=priors, others=others
    )


@cache
def estimate(error, prior, congested=True, seed=0, **options):
    world = city(error, congested, seed)
    return nr.recover_od(world.graph, world.counts, world.priors[prior], **options)


def error_ratio(od, world):
    return (od.x - world.truth).abs().sum() / (od.prior - world.truth).abs().sum()


def link_error(od, world, column="flow"):
    flows = od.links.set_index(ENDS)[column][world.others.index]
    return abs(flows - world.others).sum() / world.others.sum()


def apart(one, other):
    return abs(one - other).sum() / other.sum()


@pytest.mark.parametrize("congested", [True, False])
def test_wrong_costs_are_not_blamed_on_the_matrix(congested):
    world = city(0.25, congested)
    assert error_ratio(estimate(0.25, "zone", congested), world) < 0.75
    near = [
        error_ratio(estimate(0.25, "near", congested, seed), city(0.25, congested, seed))
        for seed in range(4)
    ]
    assert np.mean(near) < 1.2
    assert error_ratio(estimate(0.25, "near", congested, target="counts"), world) > 1.5


def test_the_learned_costs_are_nearer_the_true_ones_and_predict_other_roads():
    world, od = city(0.25), estimate(0.25, "near")
    true = np.array([world.real.edges[link]["weight"] for link in od.routing.links])
    links = od.links
    change, wanted = (np.log(costs / links["cost"]) for costs in (links["learned_cost"], true))
    assert np.corrcoef(change, wanted)[0, 1] > 0.35
    runs = [(estimate(0.25, "near", True, seed), city(0.25, True, seed)) for seed in range(4)]
    assert np.mean([link_error(*run) / link_error(*run, "prior") for run in runs]) < 0.9
    fit = od.validation.loc["Links with GEH under 5, %"]
    assert fit["value"] > fit["on_given_costs"] + 20


def test_right_costs_are_left_alone():
    od = estimate(0.0, "zone")
    assert abs(np.log(od.links["learned_cost"] / od.links["cost"])).mean() < 0.03
    assert od.errors["link costs"] < 0.2 * estimate(0.25, "zone").errors["link costs"]
    assert link_error(od, city(0.0)) < 0.08


def test_given_routes_are_kept_and_their_errors_spare_the_matrix():
    world = city(0.25)
    routing = nr.route(world.graph, "equilibrium", demand=world.priors["near"])
    od = nr.recover_od(routing, world.counts, world.priors["near"])
    assert od.routing is routing
    met = nr.recover_od(routing, world.counts, world.priors["near"], target="counts")
    assert error_ratio(od, world) < min(1.45, 0.8 * error_ratio(met, world))


def test_to_meet_the_counts_the_costs_stay_as_given():
    world, od = city(0.25), estimate(0.25, "zone", target="counts")
    again = nr.route(world.graph, "equilibrium", demand=od.flows).load(od.flows)
    assert od.links["flow"].to_numpy() == approx(again["flow"].to_numpy(), abs=2)
    table = od.counts
    misses = [
        ((table[name] - table["count"]) ** 2).mean() for name in ("flow", "held_out", "prior")
    ]
    assert misses[0] < 0.6 * misses[2]
    assert misses[1] > 1.2 * misses[0]


def test_two_counts_teach_which_of_two_routes_is_quicker():
    graph = nx.DiGraph()
    for via, time in (("north", 1.0), ("south", 1.05)):
        nx.add_path(graph, ["a", via, "b"], weight=time)
    od = nr.recover_od(graph, {("a", "north"): 30, ("south", "b"): 70}, {("a", "b"): 50})
    assert od.fitted.tolist() == approx([30, 70], abs=1)
    assert nx.shortest_path(od.network, "a", "b", "weight")[1] == "south"


def test_labels_hardly_matter():
    new = dict(enumerate(np.random.default_rng(0).permutation(64).tolist()))
    old, changes = {label: node for node, label in new.items()}, []
    for seed in range(3):
        world = city(0.25, True, seed)
        counts = world.counts.assign(**{end: world.counts[end].map(new) for end in ENDS})
        graph, prior = nx.relabel_nodes(world.graph, new), world.priors["zone"].rename(new)
        moved = nr.recover_od(graph, counts, prior).x.rename(old)
        changes.append(apart(moved, estimate(0.25, "zone", True, seed).x))
    assert np.median(changes) < 1e-3
    assert max(changes) < 0.02  # rounding can tip an arc into a route set


def test_the_priors_units_hardly_matter():
    world, plain = city(0.25), estimate(0.25, "zone").x
    small, large = (
        nr.recover_od(world.graph, world.counts, unit * world.priors["zone"]).x
        for unit in (1 / 12, 1e3)
    )
    assert apart(small, large) < 0.02  # rounding can tip an arc into a route set
    # A level that is nearly the counts' own is taken as a little evidence.
    assert apart(large, plain) < 0.03


def test_the_answer_changes_smoothly_with_the_number_of_counts(town):
    counts = town.counts.query("source != 'D1'").sample(12, random_state=0)
    prior = town.prior.assign(flow=town.prior["flow"] / 2)
    totals = [nr.recover_od(town.graph, counts[:n], prior).x.sum() for n in range(6, 13)]
    assert abs(np.diff(np.log(totals))).max() < 0.15


def test_a_level_that_the_counts_hardly_show_is_mostly_kept():
    vague, clear = (likely_level(np.array([0.1]), np.array([sd**2]))[0] for sd in (0.1, 0.005))
    assert vague < 0.04
    assert clear == approx(0.1, rel=0.01)


def test_only_a_gross_miss_is_called_broken():
    odds = broken_log_odds(np.array([0, 100, 130, 1000.0]), np.full(4, 100.0), np.full(4, 2.0))
    assert (odds > 0).tolist() == [True, False, False, True]


def test_intervals_from_totals_alone_cover_a_changed_matrix():
    rng = np.random.default_rng(0)
    old = rng.lognormal(5, 1, (25, 25))
    zones, cells = rng.lognormal(0, 0.1, 25), rng.lognormal(0, 0.1, (25, 25))
    # A trip and its return change alike, which no total can show.
    old, true = (
        m * (1 - np.eye(25)) for m in (old + old.T, (old + old.T) * np.outer(zones, zones))
    )
    true *= np.triu(cells) + np.triu(cells, 1).T
    totals = [
        pd.DataFrame({end: range(25), "count": true.sum(n)})
        for end, n in zip(PAIR, (1, 0), strict=True)
    ]
    for prior, least in ((pd.DataFrame(old), 0.85), (None, 0.8)):
        od = nr.recover_od(nx.path_graph(25), pd.concat(totals, ignore_index=True), prior)
        ends = od.intervals()
        values = pd.DataFrame(true).stack()[ends.index]
        assert values.between(ends["lower"], ends["upper"])[values > 0].mean() > least
    assert od.counts["held_out"].isna().all()
    assert np.isnan(od.score())


def test_the_score_owes_nothing_to_the_counts_that_it_predicts():
    od = estimate(0.0, "zone", False)
    assert od.score() > 1.3 * od.recovery.score()


def test_typical_flows_follow_the_attributes_and_spare_unseen_classes():
    graph, rng = nx.path_graph(91, nx.DiGraph), np.random.default_rng(0)
    for start, end in graph.edges:
        kind = ("street", "avenue", "track")[start % 3]
        graph.edges[start, end].update(road_class=kind, lanes=1 + start % 2)
    network, links = nr.route(graph, pairs=[(0, 1)]).network, np.flatnonzero(np.arange(60) % 3 < 2)
    true = np.tile([100, 1000, 5], 30) * np.tile([1, 2], 45)
    typical = typical_flows(network, links, true[links] * rng.lognormal(0, 0.2, links.size))
    seen = np.arange(90) % 3 < 2
    assert typical.flows[seen] == approx(true[seen], rel=0.25)
    assert typical.coverage[seen].min() > 0.7
    assert not typical.coverage[~seen].any()


def test_attributes_predict_fresnos_held_out_counts_and_its_trips_stay(shared, monkeypatch):
    folder = shared / "data" / "roads" / "fresno"
    graph, prior = nr.read_network(folder / "links.csv"), nr.read_demand(folder / "prior.csv")
    counts = nr.read_counts(folder / "counts.csv")
    held, errors = np.arange(len(counts)) % 3 == 0, []
    for weight in (link_flows._OVERSHOOT, 0.0):
        monkeypatch.setattr(link_flows, "_OVERSHOOT", weight)
        od = nr.recover_od(graph, counts[~held], prior)
        flows = od.links.set_index("link")["flow"][counts["link"][held]].to_numpy()
        errors.append(np.sqrt(np.mean((flows - counts["count"][held]) ** 2)))
        assert 0.7 < od.x.sum() / od.prior.sum() < 1.5
    assert errors[0] < 0.98 * errors[1]


def test_counts_that_see_no_free_pair_are_not_a_conflict():
    routing = nr.route(nx.DiGraph(["ab", "bc"]), pairs=[("a", "b")])
    od = nr.recover_od(routing, {("b", "c"): 40}, {("a", "b"): 7})
    assert od.x.tolist() == [7]
    assert list(od.unused) == [("b", "c")]


def test_a_prior_made_from_trip_ends_does_not_pass_for_a_good_one():
    """Every link is counted, so its fit to the trip ends would otherwise count as its merit."""
    world = city(0.0, congested=False)
    links = nr.route(world.graph).load(world.truth)[[*ENDS, "flow"]].query("flow > 0")
    ends = [world.truth.groupby(end).sum().rename("flow").reset_index() for end in PAIR]
    counts = pd.concat([links, *ends], ignore_index=True).rename(columns={"flow": "count"})
    od = nr.recover_od(world.graph, counts)
    assert od.errors["cells"] > 0.15
    assert apart(od.counts["flow"], od.counts["count"]) < 0.005


def test_totals_alone_teach_no_pattern_among_the_pairs():
    """The far ends of a line grow, which a longer mean trip would explain as well."""
    graph = nx.path_graph(24).to_directed()
    pairs = nr.route(graph).pairs
    origin, destination = (pairs.get_level_values(end).to_numpy() for end in PAIR)
    prior = pd.Series(500 * np.exp(-abs(origin - destination) / 8), pairs)
    truth = prior * np.exp((abs(origin - 11.5) + abs(destination - 11.5)) / 30)
    ends = [truth.groupby(end).sum().rename("count").reset_index() for end in PAIR]
    assert apart(nr.recover_od(graph, pd.concat(ends, ignore_index=True), prior).x, truth) < 0.005


def test_a_jam_does_not_blind_travellers_to_its_delay():
    routing = nr.route(city(0.0).graph)
    volumes = np.append(9000.0, np.full(len(routing.links) - 1, 500.0))
    choice = route_choice(routing, volumes, np.zeros((2, 0), int), 1.0, 0.15)
    sources = ["link costs", "road costs", "junction delays", "capacities"]
    variances, _ = CostEffects(choice, volumes).errors(dict.fromkeys(sources, 0.01))
    assert choice.times(volumes)[0][0] > 1000
    assert variances[0] < 5 * np.median(variances)


def test_intervals_allow_for_wrong_routes():
    right, wrong = (estimate(error, "near").intervals() for error in (0.0, 0.25))
    assert (wrong["upper"] - wrong["lower"]).sum() > 1.3 * (right["upper"] - right["lower"]).sum()
    assert 0.85 < city(0.25).truth.between(wrong["lower"], wrong["upper"]).mean() < 0.98


def test_the_estimates_routing_has_the_costs_of_its_traffic_and_can_start_an_assignment():
    # Counts that no cost explains put charges far below zero on their roads.
    world = city(0.25)
    factors = np.random.default_rng(0).lognormal(0, 0.5, len(world.counts))
    counts = world.counts.assign(count=world.counts["count"] * factors)
    od = nr.recover_od(world.graph, counts, world.priors["zone"])
    assert (od.routing.link_costs > 0).all()
    assert nr.route(world.graph, "equilibrium", demand=od.x, start=od.routing).gap <= 1e-6


def test_the_shortcuts_of_a_regional_estimate_change_little(monkeypatch):
    world, plain = city(0.25), estimate(0.25, "zone")
    monkeypatch.setattr("netrecover.routing.choice.logit._WORTH_SINGLE_PRECISION", 0)
    monkeypatch.setattr("netrecover.routing.choice.sensitivity._WORTH_SINGLE_PRECISION", 0)
    monkeypatch.setattr("netrecover.od.calibration.cost_effects._LARGE", 0)
    od = nr.recover_od(world.graph, world.counts, world.priors["zone"])
    assert 0 < apart(od.x, plain.x) < 0.02
    ends = (od.links.groupby(end)["flow"].sum() for end in ENDS)
    trips = (od.x.groupby(end).sum() for end in PAIR)
    surplus = next(ends).sub(next(ends), fill_value=0)
    assert surplus.sub(next(trips) - next(trips), fill_value=0).abs().max() < 1e-8
