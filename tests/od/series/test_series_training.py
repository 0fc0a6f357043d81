import networkx as nx
import numpy as np
import pandas as pd
import pytest

import netrecover as nr
from benchmarks.traffic import error, gravity_error

TOTALS = ["src a", "src b", "dst c", "dst d"]
PAIRS = ["a->c", "a->d", "b->c", "b->d"]
SUMS = np.array([[1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0], [0, 1, 0, 1]])


@pytest.fixture
def hub():
    return nr.Routing.from_frame(pd.DataFrame(SUMS, pd.Index(TOTALS, name="link"), PAIRS))


def test_every_form_of_training_gives_the_same_gain(small):
    wide = pd.DataFrame(small.truth[:30], columns=small.routing.pairs).rename_axis("time")
    long = wide.stack([0, 1]).dropna().rename("flow").reset_index()[::-1]
    named = wide.set_axis([f"{o}->{d}" for o, d in wide.columns], axis=1).reset_index()
    loads, truth = small.loads[30:], small.truth[30:]
    fits = [
        nr.recover_od(small.routing, loads, training=t) for t in (wide, long, named, wide.values)
    ]
    assert error(fits[0].table, truth) < 0.5 * gravity_error(small.routing, loads, truth)
    for fit in fits:
        np.testing.assert_allclose(fit.table, fits[0].table, rtol=1e-5)
        np.testing.assert_allclose(fit.fitted, fit.counts, rtol=1e-5)
    np.testing.assert_allclose(fits[0].refit(1).at(40).refit(0).x, fits[0].table.loc[40], rtol=1e-3)


def test_a_daily_profile_that_no_load_shows_is_learned(hub):
    times = pd.date_range("2026-01-05", periods=48, freq="h")
    swing = 8 * np.sin(2 * np.pi * times.hour.to_numpy() / 24)
    flows = pd.DataFrame(10 + np.outer(swing, [1, -1, -1, 1]), times, PAIRS)
    loads = pd.DataFrame(flows.to_numpy() @ SUMS.T, times, TOTALS)[24:]
    fit = nr.recover_od(hub, loads, training=flows[:24])
    assert error(fit.table, flows[24:].values) < 0.4 * error(
        np.full((24, 4), 10), flows[24:].values
    )


def test_a_change_goes_to_the_pair_that_varies():
    graph, random = nx.DiGraph([("a", "x"), ("x", "b"), ("x", "c")]), np.random.default_rng(0)
    training = pd.DataFrame({"a->b": random.normal(100, 25, 60), "a->c": random.normal(100, 1, 60)})
    training["x->b"] = 1000.0
    loads = pd.DataFrame({"a->x": [200.0, 300], "src x": 1000.0})
    fit = nr.recover_od(graph, loads, training=training.assign(**{"b->a": 0.0, "c->a": 0.0}))
    rise = fit.table.diff().iloc[1]
    assert rise["a", "b"] > 2 * rise["a", "c"]


def test_a_survey_s_zero_may_grow_and_an_unmeasured_origin_is_kept(hub):
    loads = pd.DataFrame([[10.0, 10, 1, 19]] * 2, columns=TOTALS)
    fit = nr.recover_od(hub, loads, training={("a", "c"): 10, ("a", "d"): 0})
    np.testing.assert_allclose(fit.fitted, fit.counts, rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"training": {("a", "z"): 1}}, "a->z"),
        ({"training": {("a", "c"): 0}}, "all zero"),
        ({"training": np.ones((3, 5))}, "each of the 4 pairs"),
        ({"training": {("a", "c"): 1}, "prior": {("a", "c"): 1}}, "either"),
    ],
)
def test_bad_training_is_named(hub, options, message):
    with pytest.raises(nr.InputError, match=message):
        nr.recover_od(hub, pd.DataFrame(1.0, [0, 1], TOTALS), **options)
