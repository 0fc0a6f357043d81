"""How well held-out scores choose gamma, and what gamma changes on real data."""

import numpy as np
import pandas as pd

import netrecover as nr
from benchmarks.bench_solver import road_problem, tntp
from benchmarks.harness import DATA, Line

GAMMAS = [-2, -1, -0.5, 0, 0.5, 1, 2]


def spoiled(truth, kind, rng):
    """A prior that is close to the truth, but for one cell in twenty that is far off."""
    factor = {"spikes": 20, "holes": 1 / 20, "plain errors": 1}[kind]
    noise = rng.lognormal(0, 0.5 if factor == 1 else 0.1, truth.size)
    return truth * noise * np.where(rng.random(truth.size) < 0.05, factor, 1)


def regrets(kind, seeds=6):
    """The chosen gamma's true error, and entropy's, over the best one's."""
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        random = 1.0 * (rng.random((rng.integers(40, 120), 300)) < 0.08)
        for A in (random, road_problem(10, 22, 150, seed)[0]):
            truth = rng.lognormal(2, 1, A.shape[1])
            fit = nr.recover(A, A @ truth, spoiled(truth, kind, rng), total=None)
            comparison = nr.compare(fit, GAMMAS, truth)
            errors = comparison.table["true_error"]
            yield errors[[str(comparison.best), str(fit.divergence)]].to_numpy() / errors.min()


def by_gamma(name, comparison):
    errors = comparison.table["true_error"]
    detail = " ".join(f"{error:.3f}" for error in errors) + f"; chosen: {comparison.best}"
    return Line(f"{name}: worst true error over best", errors.max() / errors.min(), detail=detail)


def real_data():
    rng = np.random.default_rng(0)
    for name in ("SiouxFalls", "Anaheim"):
        A, truth = tntp(name)
        used = np.flatnonzero(A @ truth)
        A = A[rng.choice(used, int(0.3 * used.size), replace=False)]
        fit = nr.recover(A, A @ truth, truth * rng.lognormal(0, 0.5, truth.size), total=None)
        yield by_gamma(f"{name}, cell prior", nr.compare(fit, GAMMAS, truth))
    for name in ("bell_labs_1router", "cmu", "abilene"):
        folder = DATA / "series" / name
        loads = nr.read_counts(next(folder.glob("loads.csv*"))).head(288)
        truth = pd.read_csv(next(folder.glob("od_true.csv*")), index_col=0).head(288).to_numpy()
        fit = nr.recover_od(nr.read_routing(folder / "routing.csv"), loads)
        yield by_gamma(f"{name}, first 288 times", nr.compare(fit, GAMMAS, truth))


def run():
    for kind in ("spikes", "holes", "plain errors"):
        chosen, entropy = np.mean(list(regrets(kind)), axis=0)
        name = f"Priors with {kind}: the choice's true error over the best"
        yield Line(name, chosen, 1.1, at_most=True, detail=f"(entropy: {entropy:.2f})")
    yield from real_data()
