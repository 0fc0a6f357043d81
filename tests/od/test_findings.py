"""What an estimate says of its counts and of itself."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pytest import approx

import netrecover as nr
from netrecover.od.inputs import route_inputs
from netrecover.od.measurements.measurements import parse_measurements
from netrecover.od.measurements.repeats import merge_repeats
from netrecover.od.priors.districts import find_districts

ROAD, PRIOR = nx.path_graph("abc", nx.DiGraph), {("a", "c"): 50}


def readings(*counts, **columns):
    return pd.DataFrame({"source": "a", "target": "b", "count": counts} | columns)


def merged(table):
    routes, demand, *_ = route_inputs(ROAD, PRIOR)
    return merge_repeats(parse_measurements(table, routes.base, demand))[0]


def test_repeats_are_one_measurement_with_the_spread_of_their_mean():
    days = np.random.default_rng(0).normal(1000, 50, 200)
    one = merged(readings(*days))
    assert (len(one), one.count[0]) == (1, approx(days.mean()))
    assert one.repeat_variance[0] == approx(days.var(ddof=1) / 200, rel=1e-3)


def test_repeats_are_weighted_by_their_stated_precision():
    one = merged(readings(100, 130, sd=[3, 6]))
    assert (one.count[0], one.sd[0]) == (approx(106), approx((1 / 9 + 1 / 36) ** -0.5))
    assert len(merged(readings(100, 130, sd=[0, 6]))) == 2


def test_a_dead_day_is_left_out_of_the_mean_and_keeps_its_row():
    od = nr.recover_od(ROAD, readings(100, 0, 104, 102), PRIOR)
    assert od.x["a", "c"] == approx(102, rel=0.01)
    assert od.counts["status"].tolist() == ["ok", "suspect", "ok", "ok"]
    assert od.counts["reason"].iloc[1] == "reads 0 where its other readings give 102"
    assert od.count_links.shape[0] == od.count_shares.shape[0] == len(od.leave_one_out()) == 4


@pytest.mark.parametrize(("sd", "conflicts"), [(10, 0), (1, 2)])
def test_counts_that_differ_within_their_noise_do_not_conflict(sd, conflicts):
    counts = pd.DataFrame({"link": ["a->b", "b->c"], "count": [100, 115], "sd": sd})
    assert len(nr.recover_od(ROAD, counts, PRIOR).conflicts) == conflicts


def test_the_summary_opens_with_the_verdict_and_gives_reasons(town):
    od, text = town.od, " ".join(town.od.summary().split())
    assert str(od.summary()).splitlines()[2].startswith("Verdict: good. The flows agree")
    assert all(finding.text in text for finding in od.findings)
    assert "times the" in od.counts["reason"]["D1", "E1"]
    assert (od.x[od.unseen] != od.prior[od.unseen]).all()
    assert "rest on the prior" not in text
    kept = nr.recover_od(ROAD, {("a", "b"): 9}, {("a", "b"): 5, ("b", "c"): 5}, exact=True)
    assert any("rest on the prior" in finding.text for finding in kept.findings)


def test_a_count_with_no_flow_is_neither_used_nor_a_match():
    fork = nx.DiGraph(["ab", "bc", "bd"])
    od = nr.recover_od(fork, {("a", "b"): 2400, ("b", "d"): 48}, PRIOR, period_hours=24)
    assert od.counts["geh"].max() < 5
    assert "match 1 of the 1 count used" in od.findings[0].text
    facts = od.summary().facts
    assert facts["Counts"] == "1 used, 0 broken, 1 unused"
    assert facts["The counts cover"] == "24 hours; GEH is of count / 24"
    assert od.validate({("b", "d"): 48}).loc["Links with GEH under 5, %", "value"] == 0


def test_validation_has_the_prior_and_the_given_costs_beside_the_estimate(town):
    od, check = town.od, town.od.validation.loc["Links: RMSE, % of the mean count"]
    counts = od.counts.query("status != 'suspect'")["count"]
    for column, trips in (("prior", town.prior), ("on_given_costs", od.flows)):
        flows = nr.route(town.graph, "equilibrium", demand=trips).flows[list(counts.index)]
        error = np.sqrt(np.mean((flows.to_numpy() - counts) ** 2)) / counts.mean()
        assert check[column] == approx(100 * error, abs=0.2)


def test_a_prior_in_other_units_does_not_jam_the_comparison(town):
    od = nr.recover_od(town.graph, town.counts, town.prior.assign(flow=1e40 * town.prior["flow"]))
    leaving = od.links.query("source == 'Mill'")["prior"].sum()
    assert leaving == approx(od.prior_matrix.loc["Mill"].sum())


def test_the_network_has_the_learned_costs_and_is_a_copy(town):
    od, links = town.od, town.od.links.set_index(["source", "target"])
    for graph, column in ((town.graph, "cost"), (od.network, "learned_cost")):
        assert nx.get_edge_attributes(graph, "weight") == approx(links[column].to_dict())
    od.network.remove_node("A1")
    matrix = od.matrix
    matrix.iloc[0, 1] = -1
    assert "A1" in od.network
    assert od.matrix.iloc[0, 1] > 0


def test_the_summary_names_roadworks(town):
    works = town.graph.copy()
    works.edges["D2", "E2"]["weight"] *= 3
    counts = nr.route(works, "equilibrium", demand=town.truth).load(town.truth)
    od = nr.recover_od(town.graph, counts, town.truth)
    roads = od.summary().tables["Roads whose cost changed most"]
    assert roads["change, %"].iloc[:3]["D2", "E2"] > 10


def test_the_gravity_prior_keeps_its_shape_from_seven_counts_to_eight(town):
    seven, eight = (nr.recover_od(town.graph, town.counts[:n]).prior for n in (7, 8))
    assert (seven / seven.sum()).to_numpy() == approx((eight / eight.sum()).to_numpy())


@pytest.mark.parametrize("seed", range(3))
def test_districts_do_not_depend_on_labels(grid, seed):
    names = np.random.default_rng(seed).permutation(25)
    renamed = nr.route(nx.relabel_nodes(grid.graph, dict(enumerate(names.tolist()))))
    levels = find_districts(grid.routing, np.ones(25)), find_districts(renamed, np.ones(25))
    for one, other in zip(*levels, strict=True):
        assert one.tolist() == other[names].tolist()
