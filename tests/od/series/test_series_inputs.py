import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import netrecover as nr


def close(first, second, rtol=1e-6):
    np.testing.assert_allclose(first, second, rtol=rtol, atol=rtol * np.abs(second).max(axis=None))


def long(loads):
    return loads.reset_index().melt("time", var_name="link", value_name="count")


@pytest.fixture(scope="module")
def fit(small):
    return nr.recover_od(small.routing, small.loads)


def test_consistent_loads_are_met(small, fit):
    close(fit.fitted[fit.counts.columns], fit.counts)
    close(fit.table.to_numpy() @ small.routing.matrix.T, small.loads.iloc[:, :24])


def test_long_and_shuffled_counts_give_the_same(small, fit):
    before = small.loads.copy()
    for counts in (long(small.loads).sample(frac=1, random_state=0), small.loads.iloc[::-1, ::-1]):
        other = nr.recover_od(small.routing, counts)
        assert other.times.equals(fit.times)
        close(other.table, fit.table, 1e-4)
    pd.testing.assert_frame_equal(small.loads, before)


def test_a_graph_with_zone_totals_as_rows(small, fit):
    graph = nx.DiGraph()
    for link, cost in zip(small.routing.links, small.routing.link_costs, strict=True):
        graph.add_edge(*link, weight=cost)
    rows = long(small.loads)
    names = rows.pop("link").str.extract(r"(\d)->(\d)|src (\d)|dst (\d)").astype(float)
    rows[["source", "target", "origin", "destination"]] = names.astype("Int64")
    close(nr.recover_od(graph, rows).table, fit.table, 1e-4)


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2026-01-31", periods=60, freq="5min", tz="UTC"),
        pd.date_range("2026-01-31", periods=60, freq="h").strftime("%Y-%m-%d %H:%M"),
        pd.period_range("2020-01", periods=60, freq="M"),
        pd.Index(np.arange(60) ** 1.5),
        pd.Index(np.arange(60).astype(str)),
    ],
)
def test_times_of_any_kind_are_put_in_order(small, fit, times):
    other = nr.recover_od(small.routing, small.loads.set_axis(times).sample(frac=1, random_state=1))
    assert list(other.times) == list(times)
    close(other.table, fit.table)
    close(other.at(times[7]).x, fit.table.iloc[7])


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(small, fit, unit):
    close(nr.recover_od(small.routing, small.loads * unit).table / unit, fit.table, 1e-4)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("gamma", [-1, 0, 1])
def test_zero_loads_and_missing_readings(small, gamma, causal):
    loads = small.loads[:24].copy()
    loads.iloc[[0, 10]], loads.iloc[20], loads.iloc[5:9, 3], loads.iloc[:, 4] = (
        0,
        np.nan,
        np.nan,
        np.nan,
    )
    fit = nr.recover_od(small.routing, loads, divergence=gamma, causal=causal)
    assert not fit.table.iloc[[0, 10]].to_numpy().any()
    assert (fit.table.to_numpy() >= 0).all()
    close(fit.table.iloc[20].sum(), fit.table.iloc[19].sum(), 0.15)
    close(fit.fitted.iloc[5:9, 3], small.loads.iloc[5:9, 3], 1e-4)  # the others imply it
    assert fit.summary().facts["Missing readings"] == 39


@pytest.mark.parametrize("level", [0, 1])
def test_loads_that_never_change(small, level):
    loads = level * small.loads.iloc[[0] * 8].reset_index(drop=True)
    fit = nr.recover_od(small.routing, loads)
    close(fit.fitted, fit.counts)
    close(fit.forecast(2).table, fit.table[:2])
    assert fit.summary().facts["Prior"] == "gravity"


def test_a_pair_that_was_silent_may_start(small):
    silent = small.truth * (np.arange(60)[:, None] >= 40 * (small.routing.pairs.codes[0] == 0))
    loads = pd.DataFrame(silent @ small.routing.matrix.T, columns=small.routing.links)
    fit = nr.recover_od(small.routing, loads, causal=True, exact=True)
    close(fit.fitted, fit.counts, 1e-8)


@pytest.mark.parametrize("gamma", [-2, -1, -0.5, 0, 0.5, 1, 2, "mixture:0.5"])
def test_exact_times_are_those_of_single_estimates(small, gamma):
    prior = pd.Series(small.truth.mean(axis=0), small.routing.pairs)
    fit = nr.recover_od(small.routing, small.loads, prior, gamma, exact=True)
    alone = nr.recover_od(small.routing, small.loads.iloc[17], prior, gamma, exact=True)
    close(fit.table.iloc[17], alone.x, 1e-7)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("form", ["array", "wide", "named", "long"])
def test_a_prior_per_time_that_fits_is_returned(small, form, exact):
    wide = pd.DataFrame(small.truth, small.loads.index, small.routing.pairs)
    prior = {
        "array": small.truth[::-1],
        "wide": wide.iloc[:, ::-1],
        "named": wide.set_axis([f"{o}->{d}" for o, d in wide.columns], axis=1).reset_index(),
        "long": wide.stack([0, 1]).dropna().rename("flow").reset_index()[::-1],
    }[form]
    close(nr.recover_od(small.routing, small.loads[::-1], prior, exact=exact).table, small.truth)


def test_one_prior_is_scaled_to_each_time_and_keeps_its_zeros(small):
    prior = small.truth[0] * (np.arange(30) > 0)
    flows = np.outer([1, 2, 5], prior)
    loads = pd.DataFrame(flows @ small.routing.matrix.T, columns=small.routing.links)
    fit = nr.recover_od(small.routing, loads, 1000 * prior, divergence=1)
    close(fit.table, flows)
    assert not fit.table.iloc[:, 0].any()


def test_totals_are_met(small):
    totals = pd.Series(small.truth.sum(axis=1))
    fit = nr.recover_od(small.routing, small.loads.iloc[:, :10], total=totals[::-1])
    close(fit.table.sum(axis=1), totals)
    close(fit.at(3).x.sum(), totals[3])


def test_sds_and_bands_are_heeded():
    graph = nx.DiGraph([("a", "b"), ("b", "c")])
    rows = [
        (0, "a->b", 100, 0, None),
        (0, "b->c", 120, 5, None),
        (1, "a->b", 100, 5, None),
        (1, "b->c", 120, 0, None),
        (2, "a->b", 100, None, None),
        (2, "b->c", None, None, 90),
        (3, "a->b", 100, None, None),
        (3, "b->c", 120, None, None),
    ]
    counts = pd.DataFrame(rows, columns=["time", "link", "count", "sd", "upper"])
    fit = nr.recover_od(graph, counts, {("a", "c"): 50})
    close(fit.table.iloc[:3, 0], [100, 120, 90])
    assert 100 < fit.table.iloc[3, 0] < 120
    assert "missed by over 1%" in fit.summary()


@pytest.fixture
def graph():
    """Two roads from a to b. The longer one is used once 20 trips take the shorter."""
    graph = nx.DiGraph()
    for *link, time in [("a", "b", 1), ("a", "c", 0.6), ("c", "b", 0.6)]:
        graph.add_edge(*link, weight=time, capacity=100, b=1, power=1)
    return graph


@pytest.mark.parametrize(("quiet", "causal"), [(5.0, False), (0.0, True)])
def test_quiet_times_leave_the_routes_to_the_busy_ones(graph, quiet, causal):
    loads = pd.DataFrame({"a->b": [quiet] * 20 + [120.0], "a->c": [0.0] * 20 + [250 / 3]})
    fit = nr.recover_od(graph, loads, {("a", "b"): 200}, causal=causal)
    close(fit.fitted.iloc[-1], loads.iloc[-1], 0.02)


def test_congested_roads_take_the_equilibrium_of_the_mean(graph):
    loads = pd.DataFrame({"a->b": [108.0, 110, 132, 130], "a->c": [75.0, 76, 91, 90]})
    fit = nr.recover_od(graph, loads, {("a", "b"): 20})
    assert fit.routing.method == "equilibrium"
    close(fit.table.iloc[:, 0], loads.sum(axis=1), 0.03)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: {"counts": s.loads.rename(columns={"src 0": "nowhere"})}, "nowhere"),
        (lambda s: {"counts": s.loads.set_axis([0, *range(59)])}, "twice"),
        (lambda s: {"counts": -s.loads}, "0 or more"),
        (lambda s: {"prior": s.truth[:5]}, "each of the 60 times"),
        (lambda s: {"prior": -s.truth}, "0 or more"),
        (lambda s: {"prior": pd.DataFrame(s.truth[:58], columns=s.routing.pairs)}, "times 58, 59"),
        (lambda s: {"total": -1}, "not negative"),
        (lambda s: {"divergence": "auto", "causal": True}, "cannot be causal"),
        (lambda s: {"divergence": "nearest"}, "Unknown divergence"),
    ],
)
def test_bad_input_is_named(small, change, message):
    with pytest.raises(nr.InputError, match=message):
        nr.recover_od(small.routing, **{"counts": small.loads} | change(small))


@given(st.integers(0, 10**6))
def test_any_tiny_sparse_series_is_met(seed):
    random = np.random.default_rng(seed)
    zones, links, times = random.integers([1, 1, 2], [5, 9, 14])
    pairs = [f"{origin}->{destination}" for origin in range(zones) for destination in range(zones)]
    matrix = (random.random((links, len(pairs))) < 0.4).astype(float)
    matrix[0, 0] = 1
    table = pd.DataFrame(matrix, pd.Index([f"link {i}" for i in range(links)], name="link"), pairs)
    flows = random.poisson(random.lognormal(0, 2, len(pairs)), (times, len(pairs)))
    loads = pd.DataFrame(flows @ matrix.T, columns=table.index)
    loads.iloc[1:] = loads[1:].mask(random.random((times - 1, links)) < random.choice([0, 0.4]))
    exact, causal = random.random(2) < 0.5
    gamma = random.choice([-1, 0, 0, 1])
    fit = nr.recover_od(
        nr.Routing.from_frame(table), loads, None, gamma, exact=exact, causal=causal
    )
    assert (fit.table.to_numpy() >= 0).all() and np.isfinite(fit.forecast(2).table).all(axis=None)
    assert np.nanmax(abs(fit.residuals)) <= 2e-3 * (1 + loads.max(axis=None))
    assert "Flows over time" in fit.summary()
    np.testing.assert_allclose(fit.at(1).x, fit.table.iloc[1], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("times", "order"),
    [
        (["23:30", "23:45", "00:00"], [0, 1, 2]),
        (["08:15", "08:30", "08:00"], [2, 0, 1]),
        (["9:00", "10:00", "8:00"], [2, 0, 1]),
        (["01/02/2026", "11/01/2026", "12/01/2026"], [1, 2, 0]),
        (["02/01/2026", "01/30/2026", "01/31/2026"], [1, 2, 0]),
        (["2026-10-25 02:00+01:00", "2026-10-25 02:00+02:00", "2026-10-25 02:30+02:00"], [1, 2, 0]),
    ],
)
def test_times_spelled_as_text_are_put_in_order(small, times, order):
    fit = nr.recover_od(small.routing, small.loads[:3].set_axis(times), small.truth[0])
    assert list(fit.times) == [times[place] for place in order]
    np.testing.assert_allclose(fit.counts.sum(axis=1), small.loads.sum(axis=1)[order])


def test_an_infinite_time_is_refused(small):
    with pytest.raises(nr.InputError, match="without a time"):
        nr.recover_od(small.routing, small.loads[:2].set_axis([0, np.inf]))


def test_totals_in_other_units_are_refused(small):
    with pytest.raises(nr.InfeasibleError, match="Check its units"):
        nr.recover_od(small.routing, small.loads, total=small.truth.sum(axis=1) / 1000)
