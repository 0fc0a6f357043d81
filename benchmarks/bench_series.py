"""Flows over time: accuracy on measured series and on simulated ones, and speed."""

import contextlib
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import netrecover as nr
from benchmarks import large_series
from benchmarks.harness import FULL, Line, peak_gigabytes, speedup, timed
from benchmarks.timed_trips import bart_morning, simulated_san_jose
from benchmarks.traffic import KINDS, SERIES, error, gravity_error, measured, simulated
from netrecover.cli import main
from netrecover.inverse.linalg.rank import independent_rows

DAYS = {"geant": 96, "abilene": 288, "bengaluru_metro": 21}
"""The times in the first day of the series that are tried with training."""


def cvxpy_loop(routing, loads, prior):
    """Entropy projections by a parametrised problem in its quickest solver; NaN if it fails."""
    import cvxpy as cp

    matrix, unit = routing.matrix.toarray(), prior.mean()
    rows = independent_rows(matrix, 1e-9)
    x, y = cp.Variable(len(prior)), cp.Parameter(rows.sum())
    cost = -cp.sum(cp.entr(x)) - (1 + np.log(prior / unit)) @ x
    problem = cp.Problem(cp.Minimize(cost), [matrix[rows] @ x == y])
    flows = []
    for readings in loads[routing.links].to_numpy(float):
        y.value = readings[rows] / unit
        try:
            with warnings.catch_warnings(action="ignore"):
                problem.solve(solver="CLARABEL")
            flows.append(x.value * unit)
        except cp.SolverError:
            flows.append(np.full(len(prior), np.nan))
    return np.array(flows)


def run():
    yield from _measured_accuracy()
    yield from _broken_counter()
    yield from _slices()
    yield from _monitor()
    yield from _speed()
    yield from _simulated_accuracy()
    if FULL:
        yield from _month()


def _measured_accuracy():
    trained = []
    for name, target in SERIES.items():
        routing, loads, truth = measured(name)
        gravity, whole = gravity_error(routing, loads, truth), nr.recover_od(routing, loads)
        most, detail = target or round(1.05 * gravity, 3), f"tomogravity {gravity:.3f}"
        yield Line(f"series: error on {name}", error(whole.table, truth), most, True, detail)
        by_truth, by_estimate = _coverage(whole, truth)
        detail = f"of the largest estimates {by_estimate:.2f}"
        yield Line(f"series: coverage of the 20 largest, {name}", by_truth, 0.8, detail=detail)
        if FULL or len(routing.pairs) < 1000:
            causal = error(nr.recover_od(routing, loads, causal=True).table, truth)
            yield Line(f"series: causal error on {name}", causal, round(1.15 * gravity, 3), True)
        if day := DAYS.get(name):
            flows = pd.DataFrame(truth[:day], loads.index[:day], routing.pairs)
            later = error(nr.recover_od(routing, loads[day:], training=flows).table, truth[day:])
            trained.append(later / gravity_error(routing, loads[day:], truth[day:]))
            yield Line(f"series: error on {name} after a day of training", later)
        if FULL and len(routing.pairs) < 200:
            yield _forecast(name, routing, loads)
    yield Line("series: error after training, over tomogravity's", np.mean(trained), 0.5, True)


def _coverage(fit, truth):
    """Of the 20 largest true flows, and of the 20 largest estimates."""
    covered = []
    for row in np.linspace(1, len(truth) - 2, 12, dtype=int):
        ends, true = fit.at(fit.times[row]).intervals(0.9), truth[row]
        inside = ((ends["lower"] <= true * 1.0001) & (true <= ends["upper"] * 1.0001)).to_numpy()
        covered.append([inside[np.argsort(-by)[:20]] for by in (true, ends["estimate"].to_numpy())])
    return np.mean(covered, axis=(0, 2))


def _broken_counter():
    routing, loads, truth = measured("geant")
    link = loads.filter(like="->").mean().idxmax()
    noisy = loads * np.random.default_rng(0).lognormal(0, 0.03, loads.shape)
    stuck, dropped, noisy = (
        error(nr.recover_od(routing, table).table, truth)
        for table in (loads.assign(**{link: 0.0}), loads.drop(columns=link), noisy)
    )
    yield Line("series: GEANT with a counter stuck, over without it", stuck / dropped, 1.1, True)
    yield Line("series: error on GEANT with 3% noise", noisy)


def _slices():
    def errors(graph, counts, prior, flows, length):
        fits = (nr.recover_od(graph, counts, prior, slice_length=n) for n in (length, 0))
        return np.array([error(fit.table[prior.index], flows) for fit in fits])

    sliced, instant = errors(*bart_morning(), 15)
    yield Line("series: error on BART in slices", sliced, 0.03, True, f"instant {instant:.3f}")
    sliced, instant = np.mean([errors(*simulated_san_jose(seed), None) for seed in range(3)], 0)
    name = "series: error on SUMO's San Jose in slices"
    yield Line(name, sliced, round(instant, 3), True, "the target is that of instant trips")


def _monitor():
    routing, loads, _ = measured("abilene")
    rerun, _ = timed(lambda: nr.recover_od(routing, loads[:300], causal=True))
    monitor, seconds = nr.FlowMonitor(routing), []
    for history in (300, 1900):
        monitor.extend(loads[monitor.polls : history])
        polls = loads[history : history + 7].iterrows()
        seconds.append(np.median([timed(partial(monitor.update, *poll), 1)[0] for poll in polls]))
    yield speedup("series: a monitor's update, against a rerun of 300 polls", seconds[0], rerun, 50)
    yield Line(
        "series: an update after 1,900 polls, over after 300", seconds[1] / seconds[0], 1.5, True
    )


def _month():
    with tempfile.TemporaryDirectory() as name:
        large_series.write(folder := Path(name))
        seconds, gigabytes = timed(partial(peak_gigabytes, partial(_run_command, folder)), 1)
    yield Line("series: GB for a month on 250 routers", gigabytes, 4, True, f"{seconds:.0f} s")


def _run_command(folder):
    files = [str(folder / name) for name in ("links.csv", "loads.csv", "flows.parquet")]
    with contextlib.redirect_stdout(None):
        assert main(["od", *files[:2], "--no-intrazonal", "-o", files[2]]) == 0


def _against_gravity(routing, loads, truth):
    return error(nr.recover_od(routing, loads).table, truth) / gravity_error(routing, loads, truth)


def _forecast(name, routing, loads, steps=12):
    ours = naive = 0.0
    for end in np.linspace(len(loads) // 2, len(loads) - steps, 8, dtype=int):
        future = nr.recover_od(routing, loads[:end]).forecast(steps).loads[loads.columns]
        actual = loads[end : end + steps].to_numpy()
        ours += np.abs(future.to_numpy() - actual).sum()
        naive += np.abs(loads.iloc[end - 1].to_numpy() - actual).sum()
    return Line(f"series: forecast error on {name} over the last loads'", ours / naive)


def _speed():
    routing, loads, _ = measured("abilene")
    default, fit = timed(lambda: nr.recover_od(routing, loads))
    prior = fit.prior.mean()
    ours, projected = timed(lambda: nr.recover_od(routing, loads, prior, exact=True))
    theirs, flows = timed(lambda: cvxpy_loop(routing, loads, prior.to_numpy()), 1)
    solved = ~np.isnan(flows[:, 0])
    gap = error(projected.table[solved], flows[solved])
    apart = f"({gap:.0e} apart; cvxpy failed on {sum(~solved)} times)"
    yield speedup(
        "series: projecting Abilene's 2,016 times, against cvxpy", ours, theirs, 30, apart
    )
    long = loads.rename_axis(columns="link").stack().rename("count").reset_index()
    for form, counts, exact in (
        ("long", long, True),
        ("wide", loads, False),
        ("long", long, False),
    ):
        ours, _ = timed(partial(nr.recover_od, routing, counts, prior, exact=exact))
        name = f"series: the same from {form} counts, {'exact' if exact else 'not exact'}"
        yield speedup(name, ours, theirs, 30)
    yield speedup("series: Abilene's whole default fit, against that loop", default, theirs, 1)

    noise = np.random.default_rng(0).lognormal(0, 0.05, (10 * len(loads), len(routing.pairs)))
    longer = (np.tile(fit.table, (10, 1)) * noise) @ routing.matrix.T
    longer = pd.DataFrame(longer, columns=routing.links).rename_axis("time")
    seconds, _ = timed(lambda: nr.recover_od(routing, longer), 2)
    yield Line("series: time for 20,160 times over that for 2,016", seconds / default, 12, True)

    routing, loads, truth = simulated("affinities", 101, 288, 0)
    seconds, fit = timed(lambda: nr.recover_od(routing, loads), 1)
    detail = f"error {error(fit.table, truth):.2f}"
    yield Line("series: seconds for 10,100 pairs, 606 loads, 288 times", seconds, detail=detail)


def _simulated_accuracy():
    for kind in KINDS:
        cases = [(10, 288, 1, True), (14, 48, 2, True), (7, 192, 3, False), (9, 12, 4, True)]
        ratios = [_against_gravity(*simulated(kind, *case)) for case in cases]
        name = f"series: simulated {kind}, error over tomogravity's"
        yield Line(name, np.mean(ratios), 1.05, True, f"worst of four {max(ratios):.2f}")
