"""Reweighting against three peers, and how the Dirichlet's cost grows with its outcomes."""

import numpy as np

import netrecover as nr
from benchmarks.harness import Line, speedup, timed


def population(kind, rows, moments):
    """Features, and the means that they have under a random reweighting."""
    rng = np.random.default_rng(rows + moments)
    f = rng.normal(size=(rows, moments))
    if kind == "mixed":
        f += rng.normal(size=(rows, 1))
        f[:, ::3] = f[:, ::3] > 1
        f[:, 1::3] = np.exp(f[:, 1::3] / 2)
    weights = np.exp(np.tanh(f) @ rng.normal(size=moments) / np.sqrt(moments))
    return f, weights @ f / weights.sum()


def ours(f, mean):
    return nr.Discrete(range(len(f))).update(f=f, mean=mean).probabilities.to_numpy()


def by_calibration(f, mean):
    import empirical_calibration as ec

    return ec.calibrate(f, mean[None], objective=ec.Objective.ENTROPY)[0]


def by_ebal(f, mean):
    from ebal import ebal_bin

    treated = np.append(np.zeros(len(f)), [1, 1])
    peer = ebal_bin(print_level=-1, PCA=False, constraint_tolerance=1e-9)
    even = np.full(len(f), 1 / len(f))
    return peer.ebalance(treated, np.vstack([f, mean, mean]), treated, even)["w"][: len(f)]


def by_ebal_solver(f, mean):
    """Without the rank check and the regression that its public call adds."""
    from ebal import ebal_bin

    peer = ebal_bin(print_level=-1, PCA=False, constraint_tolerance=1e-9)
    peer.coefs = np.zeros(len(mean) + 1)
    rows = np.column_stack([np.ones(len(f)), f])
    return peer._eb(np.append(1, mean), rows, np.full(len(f), 1 / len(f)))


def by_pooling(method):
    def pool(f, mean):
        from entropy_pooling import ep

        prior, rows = np.full((len(f), 1), 1 / len(f)), np.vstack([np.ones(len(f)), f.T])
        return ep(prior, rows, np.append(1, mean)[:, None], method=method).ravel()

    return pool


PEERS = {
    "empirical_calibration": ([by_calibration], 3),
    "ebal": ([by_ebal], 3),
    "ebal's solver alone": ([by_ebal_solver], None),
    "entropy-pooling": ([by_pooling("TNC"), by_pooling("L-BFGS-B")], 1.5),
}


def measure(method, f, mean):
    """The seconds taken, and the worst miss of a mean in standard deviations."""
    seconds, weights = timed(lambda: method(f, mean), repeats=7, budget=6)
    return seconds, (abs(weights @ f - mean) / f.std(axis=0)).max()


def reweighting(kind):
    f, mean = population(kind, 100_000, 20)
    seconds, miss = measure(ours, f, mean)
    for peer, (methods, target) in PEERS.items():
        runs = [measure(method, f, mean) for method in methods]
        # A peer's fastest setting that comes within 1e-8, or else its most accurate.
        theirs, their_miss = min(runs, key=lambda run: (max(run[1], 1e-8), run[0]))
        name = f"Reweight 1e5 {kind} rows on 20 moments, against {peer}"
        yield speedup(name, seconds, theirs, target, f"(misses {miss:.0e}, {their_miss:.0e})")
        if (quickest := min(runs))[0] < theirs:
            detail = f"(it misses by {quickest[1]:.0e})"
            yield speedup(
                "  against its quicker, looser setting", seconds, quickest[0], None, detail
            )
    f, mean = population(kind, 1_000_000, 20)
    growth = measure(ours, f, mean)[0] / seconds
    yield Line(f"Reweight {kind} rows: time for ten times as many", growth, 15, at_most=True)


def dirichlet_seconds(outcomes, counts):
    """For the update, for every credible interval, and for 100 draws."""
    rng = np.random.default_rng(outcomes)
    seen, f = rng.multinomial(counts, rng.dirichlet(np.ones(outcomes))), rng.random(outcomes)
    prior = np.full(outcomes, 0.5)
    update, post = timed(lambda: nr.Dirichlet(prior).update(seen, f, 0.6))
    return update, timed(post.intervals)[0], timed(lambda: post.sample(100, seed=0))[0]


def run():
    for kind in ("normal", "mixed"):
        yield from reweighting(kind)
    for counts in (100, 1_000_000):
        small, large = (dirichlet_seconds(outcomes, counts) for outcomes in (1000, 10_000))
        for job, few, many in zip(("update", "intervals", "100 draws"), small, large, strict=True):
            name = f"Dirichlet {job}, {counts:,} counts: 10,000 outcomes over 1,000"
            yield Line(
                name, many / few, 15, at_most=True, detail=f"{many:.3g} s against {few:.3g} s"
            )
    widgets = nr.Discrete.product(red=range(100), yellow=range(100), green=range(100))
    seconds = timed(lambda: widgets.update(mean=[25, 50, 5]))[0]
    yield Line("Widgets, a million outcomes as a product: seconds", seconds)
