"""Flows over time: accuracy on three measured series and on simulated ones, and speed."""

import warnings
from functools import partial

import numpy as np
import pandas as pd

import netrecover as nr
from benchmarks.harness import Line, speedup, timed
from benchmarks.traffic import KINDS, SERIES, error, gravity_error, measured, simulated
from netrecover.inverse.linalg.rank import independent_rows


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
    yield from _speed()
    yield from _simulated_accuracy()


def _measured_accuracy():
    for name, target in SERIES.items():
        routing, loads, truth = measured(name)
        gravity = gravity_error(routing, loads, truth)
        detail = f"tomogravity {gravity:.3f}"
        whole = nr.recover_od(routing, loads)
        yield Line(f"series: error on {name}", error(whole.table, truth), target, True, detail)
        causal = error(nr.recover_od(routing, loads, causal=True).table, truth)
        yield Line(f"series: causal error on {name}", causal, round(gravity, 3), True)
        parts = np.array_split(np.arange(len(loads)), 6)
        worst = max(_against_gravity(routing, loads.iloc[part], truth[part]) for part in parts)
        yield Line(f"series: worst sixth of {name}, error over tomogravity's", worst, 1.0, True)
        yield _forecast(name, routing, loads)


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
