import numpy as np
import pandas as pd
import pytest

import netrecover as nr
from benchmarks.traffic import KINDS, SERIES, error, gravity_error, measured, simulated
from netrecover.inverse.linalg.batched import BatchOperator
from netrecover.inverse.operators import as_operator
from netrecover.od.series import recover
from netrecover.od.series.learning import volatility_of


@pytest.mark.parametrize("name", ["bell_labs_1router", "cmu", "abilene", "geant"])
def test_measured_series(shared, name):
    routing, loads, truth = measured(name)
    assert error(nr.recover_od(routing, loads).table, truth) <= SERIES[name]


def test_flows_that_move_together_do_no_harm(shared):
    routing, loads, truth = measured("bengaluru_metro")
    fit = nr.recover_od(routing, loads[:21])
    assert error(fit.table, truth[:21]) < 1.05 * gravity_error(routing, loads[:21], truth[:21])


def test_totals_that_disagree_run_unless_they_must_be_exact(shared):
    folder = shared / "data" / "series" / "bell_labs_2router"
    routing, loads = nr.read_routing(folder / "routing.csv"), nr.read_counts(folder / "loads.csv")
    fit = nr.recover_od(routing, loads)
    np.testing.assert_allclose(fit.fitted, fit.counts, rtol=1e-3)
    with pytest.raises(nr.InfeasibleError, match="At time 1998-12-25"):
        nr.recover_od(routing, loads, exact=True)


@pytest.mark.parametrize("inner_links", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_other_traffic_is_never_much_worse_than_tomogravity(kind, inner_links):
    routing, loads, truth = simulated(kind, 8, 150, 11, inner_links)
    most = 0.8 if inner_links and kind in ("affinities", "poisson", "bursts") else 1.05
    assert error(nr.recover_od(routing, loads).table, truth) < most * gravity_error(
        routing, loads, truth
    )


@pytest.mark.parametrize("times", [2, 3, 4, 6])
def test_a_few_times_do_about_as_well_as_tomogravity(times):
    routing, loads, truth = simulated("gravity", 8, times, 5)
    assert error(nr.recover_od(routing, loads).table, truth) < 1.2 * gravity_error(
        routing, loads, truth
    )


@pytest.mark.parametrize("damage", ["noise", "gaps", "rounding", "dropouts"])
def test_damaged_loads_keep_most_of_the_gain(damage):
    routing, loads, truth = simulated("affinities", 8, 200, 3)
    random = np.random.default_rng(0)
    damaged = {
        "noise": loads * random.lognormal(0, 0.02, loads.shape),
        "gaps": loads.mask(random.random(loads.shape) < 0.15),
        "rounding": loads.round(1),
        "dropouts": loads.mask(random.random(loads.shape) < 0.001, 0.0),
    }[damage]
    assert error(nr.recover_od(routing, damaged).table, truth) < 0.7 * gravity_error(
        routing, loads, truth
    )


def test_planted_variances_are_found_under_a_tide():
    routing, _, _ = simulated("gravity", 5, 2, 0)
    ends = [np.eye(5)[:, zones] for zones in routing.pairs.codes]
    matrix, random = np.vstack([routing.matrix.toarray(), *ends]), np.random.default_rng(0)
    sd, typical = random.lognormal(0, 0.4, 20), matrix.sum(axis=1)
    changes = (sd * random.normal(size=(5000, 20)) + 3 * random.normal(size=(5000, 1))) @ matrix.T
    operator, exact = BatchOperator(as_operator(matrix)), np.diag(0 * typical)
    found = volatility_of(operator, changes, np.ones(20), exact, typical >= 0)
    np.testing.assert_allclose(np.sqrt(found.variances[:-2]), sd, rtol=0.2)


def test_each_span_of_a_long_series_has_its_own_prior(monkeypatch):
    routing, first, truth = simulated("affinities", 6, 150, 0)
    later = truth[:, ::-1]
    ends = [np.eye(6)[:, zones] for zones in routing.pairs.codes]
    second = pd.DataFrame(
        later @ np.vstack([routing.matrix.toarray(), *ends]).T, columns=first.columns
    )
    loads, both = pd.concat([first, second], ignore_index=True), np.vstack([truth, later])
    blurred = error(nr.recover_od(routing, loads).table, both)
    monkeypatch.setattr(recover, "_LONGEST_SPAN", 150)
    assert error(nr.recover_od(routing, loads).table, both) < 0.8 * blurred


def test_noisy_road_counts_improve_the_prior(shared):
    from benchmarks import scenarios

    real, random = scenarios.truth("Anaheim"), np.random.default_rng(0)
    prior, counts = (
        scenarios.draw_prior(real, random, "zone"),
        scenarios.draw_counts(real, random, 0),
    )
    noisy = (level * random.lognormal(0, 0.05, len(counts)) for level in (0.9, 1, 1.1))
    days = [counts.assign(time=day, count=counts["count"] * k) for day, k in enumerate(noisy)]
    flows = nr.recover_od(real.graph, pd.concat(days), prior).flows.query("time == 1")
    assert scenarios.matrix_error(real, flows) < 0.7 * scenarios.matrix_error(real, prior)


def test_gravity_is_found_from_inner_links_alone():
    routing, loads, truth = simulated("gravity", 16, 2, 2)
    links = loads.iloc[:, :64]
    assert error(nr.recover_od(routing, links).table, truth) < 0.6 * gravity_error(
        routing, links, truth
    )
