import pickle

import numpy as np
import pandas as pd
import pytest

import netrecover as nr
from netrecover.od.series import loads as series_loads
from netrecover.od.series import tables
from netrecover.od.series.times import following


@pytest.fixture(scope="module")
def fit(small):
    return nr.recover_od(small.routing, small.loads)


@pytest.fixture(scope="module")
def untidy(small):
    random = np.random.default_rng(0)
    noisy = small.loads * random.lognormal(0, 0.02, small.loads.shape)
    loads = noisy.mask(random.random(noisy.shape) < 0.1)[:30]
    return loads, nr.recover_od(small.routing, loads, causal=True)


def test_the_tables_agree(small, fit):
    assert list(fit.flows.columns) == ["time", "origin", "destination", "flow"]
    flow = fit.flows.set_index(["time", "origin", "destination"])["flow"][7, 2, 4]
    assert flow == fit.table.loc[7, (2, 4)] == fit.matrix.loc[7].loc[2, 4]
    assert fit.mean_matrix.loc[2, 4] == pytest.approx(fit.table[2, 4].mean())
    np.testing.assert_allclose(fit.shares.groupby("time")["share"].sum(), 1)
    source, target = small.routing.links[3]
    link = fit.links.set_index(["time", "source", "target"]).loc[7, source, target]
    assert link["count"] == small.loads.loc[7, f"{source}->{target}"]
    assert link["flow"] == pytest.approx(link["count"]) and link["geh"] < 1e-4
    assert repr(fit) == "<FlowSeries (gamma 0 (entropy)): 60 times by 30 pairs>"
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).flows, fit.flows)


def test_pieces_make_up_the_whole(fit, monkeypatch):
    monkeypatch.setattr(tables, "_PIECE_ROWS", 500)
    for parts, whole in ((fit.flows_in_pieces(), fit.flows), (fit.links_in_pieces(), fit.links)):
        parts = list(parts)
        assert len(parts) > 2
        pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), whole)


def test_progress_reaches_the_end_and_pieces_change_nothing(small, fit, monkeypatch):
    monkeypatch.setattr(series_loads, "_PIECE_CELLS", 10)
    calls = []
    other = nr.recover_od(small.routing, small.loads, progress=lambda *call: calls.append(call))
    shares = [share for doing, share in calls if doing == "Fitting the times"]
    assert len(shares) > 3 and shares == sorted(shares) and shares[-1] == 1
    np.testing.assert_allclose(other.table, fit.table, rtol=1e-3)


def test_one_time_has_bounds_and_intervals(small, fit, untidy):
    one, truth = fit.at(30), small.truth[30]
    np.testing.assert_allclose(one.x, fit.table.loc[30], rtol=1e-6)
    bounds, intervals = one.bounds(), one.intervals(0.9)
    assert ((bounds["lower"] <= truth + 1e-3) & (truth <= bounds["upper"] + 1e-3)).all()
    assert (
        (intervals["lower"] <= truth + 1e-6) & (truth <= intervals["upper"] + 1e-6)
    ).mean() > 0.7
    assert "Origin-destination" in untidy[1].at(3).summary()
    with pytest.raises(nr.InputError, match="no time 99"):
        fit.at(99)


@pytest.mark.parametrize("gamma", [-1, 2])
def test_a_refit_is_a_fresh_fit(small, fit, gamma):
    fresh = nr.recover_od(small.routing, small.loads, divergence=gamma)
    np.testing.assert_allclose(fit.refit(gamma).table, fresh.table, rtol=1e-5, atol=1e-6)
    assert fresh.distance < nr.CressieRead(gamma)(fit.table, fit.prior)


def test_the_score_holds_out_readings_that_imply_each_other(small):
    random = np.random.default_rng(0)
    good, poor = (small.truth * random.lognormal(0, sd, small.truth.shape) for sd in (0.05, 0.5))
    scores = [nr.recover_od(small.routing, small.loads[:6], q[:6]).score() for q in (good, poor)]
    assert scores[0] < scores[1] / 3 and scores[0].losses.size == 6


def test_a_prior_made_from_the_loads_leaves_nothing_to_hold_out(small):
    fit = nr.recover_od(small.routing, small.loads, divergence="auto")
    assert fit.divergence == nr.CressieRead(0)
    assert nr.compare(fit, [-1, 0]).best is None


def test_auto_takes_the_best_score(small):
    fit = nr.recover_od(small.routing, small.loads[:4], small.truth.mean(axis=0), "auto")
    assert all(fit.score() <= fit.refit(gamma).score() * (1 + 1e-6) for gamma in (-1, 0, 1))


@pytest.mark.parametrize("cut", [2, 13])
def test_later_loads_change_no_earlier_causal_answer(small, untidy, cut):
    loads, whole = untidy
    changed, random = loads.copy(), np.random.default_rng(cut)
    later = changed.iloc[cut:] * random.lognormal(1, 1, changed.iloc[cut:].shape)
    changed.iloc[cut:] = later.mask(random.random(later.shape) < 0.3)
    for other in (changed, loads[:cut]):
        fit = nr.recover_od(small.routing, other, causal=True)
        np.testing.assert_allclose(fit.table[:cut], whole.table[:cut], rtol=1e-9)


def test_the_whole_series_does_use_later_loads(small, fit):
    assert not np.allclose(
        nr.recover_od(small.routing, small.loads[:30]).table, fit.table[:30], 0.01
    )


def test_causal_flows_start_at_the_first_reading(small):
    loads = small.loads[:5].copy()
    loads.iloc[:2] = np.nan
    assert list(nr.recover_od(small.routing, loads, causal=True).times) == [2, 3, 4]


def series_of(small, course, noise):
    random = np.random.default_rng(0)
    flows = np.outer(course, small.truth[0])
    noisy = flows * random.lognormal(0, noise, flows.shape)
    return flows, pd.DataFrame(noisy @ small.routing.matrix.T, columns=small.routing.links)


@pytest.mark.parametrize("dropped", [[], range(30, 41)])
def test_a_forecast_follows_a_daily_course(small, dropped):
    flows, loads = series_of(small, 1 + 0.6 * np.sin(2 * np.pi * np.arange(150) / 24), 0.05)
    future = nr.recover_od(small.routing, loads[:120].drop(dropped), small.truth[0]).forecast(30)
    assert future.period == 24 and list(future.times) == list(range(120, 150))
    assert abs(future.table.to_numpy() - flows[120:]).sum() < 0.06 * flows[120:].sum()
    np.testing.assert_allclose(future.links["flow"], future.loads.to_numpy().ravel())
    assert "24" in future.summary()


def test_a_forecast_averages_noise_and_follows_a_trend(small):
    for course, noise in ((np.ones(103), 0.3), (1 + np.arange(103) / 20, 0.001)):
        flows, loads = series_of(small, course, noise)
        fit = nr.recover_od(small.routing, loads[:100], small.truth[0])
        future, last = fit.forecast(3), fit.table.iloc[-1].to_numpy()
        assert future.period is None
        assert (
            abs(future.table.to_numpy() - flows[100:]).sum() < 0.5 * abs(last - flows[100:]).sum()
        )


@pytest.mark.parametrize("steps", [0, -1, 1.5, "3"])
def test_a_forecast_needs_whole_steps(fit, steps):
    with pytest.raises(nr.InputError, match="whole number"):
        fit.forecast(steps)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([0, 5, 10, 30], [35, 40]),
        (
            pd.to_datetime(["2026-01-01", "2026-02-01", "2026-03-01"]),
            pd.to_datetime(["2026-04-01", "2026-05-01"]),
        ),
        (["2026-01-01 22:00", "2026-01-01 23:00"], ["2026-01-02 00:00:00", "2026-01-02 01:00:00"]),
        (["22:00", "23:00"], ["00:00", "01:00"]),
        (["23:30:00", "23:45:00", "00:00:00"], ["00:15:00", "00:30:00"]),
        (["11/01/2026", "12/01/2026", "13/01/2026"], ["2026-01-14", "2026-01-15"]),
        (["Monday", "Tuesday"], ["+1", "+2"]),
    ],
)
def test_the_next_labels(times, expected):
    assert list(following(pd.Index(times), 2)) == list(expected)


@pytest.mark.parametrize("exact", [False, True])
def test_a_missing_reading_keeps_the_doubt_and_the_divergence(small, exact):
    loads = small.loads.copy()
    loads.iloc[30, 0], loads.iloc[31] = np.nan, np.nan
    whole, gappy = (
        nr.recover_od(small.routing, table, exact=exact) for table in (small.loads, loads)
    )
    sd = whole.at(30).intervals()["sd"].sum()
    assert gappy.at(30).intervals()["sd"].sum() == pytest.approx(sd, rel=0.2)
    assert gappy.at(31).intervals()["sd"].sum() > sd / 2
    np.testing.assert_allclose(gappy.at(31).x, gappy.table.loc[31], rtol=1e-5)
    moves = [abs(fit.refit(1).table - fit.table).loc[30].sum() for fit in (whole, gappy)]
    assert moves[1] == pytest.approx(moves[0], rel=0.3)
