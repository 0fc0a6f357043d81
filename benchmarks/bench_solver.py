"""`recover` against cvxpy, L-BFGS, SLSQP and linprog, and the coverage of its intervals."""

import warnings

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog, minimize

import netrecover as nr
from benchmarks.bench_routing import town
from benchmarks.harness import DATA, FULL, Line, speedup, timed


def road_problem(side, zones, counts, seed=0):
    """Counted links of a street grid, a prior, and the counts of a demand that it misses."""
    rng = np.random.default_rng(seed)
    routing = nr.route(town(side, zones, seed=seed))
    used = np.flatnonzero(routing.link_flows(np.ones(len(routing.pairs))))
    chosen = sp.eye_array(len(routing.links), format="csr")[rng.choice(used, counts, replace=False)]
    A = routing.operator(chosen).tosparse()
    prior = rng.lognormal(2, 1, A.shape[1])
    return A, A @ (prior * rng.lognormal(0, 0.5, prior.size)), prior


def with_cvxpy(A, y, prior, gamma, solver, **options):
    """The primal as a careful user would state it: scaled, and without redundant rows."""
    import cvxpy as cp

    ratio = cp.Variable(prior.size, nonneg=True)
    objective = prior / prior.mean() @ nr.CressieRead(gamma).expression(ratio)
    scaled = sp.diags_array(1 / y) @ A @ sp.diags_array(prior)
    problem = cp.Problem(cp.Minimize(objective), [scaled @ ratio == 1])
    try:
        with warnings.catch_warnings(action="ignore"):
            problem.solve(solver=solver, **options)
    except cp.SolverError:
        return None
    return None if ratio.value is None else prior * ratio.value


def with_lbfgs(A, y, prior):
    scaled = sp.csr_array(sp.diags_array(1 / np.sqrt(A @ prior)) @ A)
    target, transposed = y / np.sqrt(A @ prior), scaled.T.tocsr()

    def dual(multipliers):
        x = prior * np.exp(transposed @ multipliers)
        return (x - prior).sum() - target @ multipliers, scaled @ x - target

    options = {"maxiter": 20000, "maxfun": 40000, "ftol": 0, "gtol": 1e-9}
    found = minimize(dual, np.zeros(y.size), jac=True, method="L-BFGS-B", options=options)
    return prior * np.exp(transposed @ found.x)


def against_convex_solvers():
    from netrecover.inverse.linalg.rank import independent_in_gram

    A, y, prior = road_problem(30, 142, 600)
    lean = independent_in_gram((A @ A.T).toarray())
    for gamma in (-2, -1, -0.5, 0, 0.5, 1, 2):
        ours, fit = timed(lambda g=gamma: nr.recover(A, y, prior, g, total=None), 8)
        x, times = fit.x.to_numpy(), {}
        peers = {"CLARABEL": {"time_limit": 20}, "SCS": {"eps": 1e-6, "time_limit_secs": 20}}
        peers |= {"OSQP": {"eps_abs": 1e-6, "eps_rel": 1e-6}} if gamma == 1 else {}
        for solver, options in peers.items():
            if times and "time_limit_secs" in options:
                options = options | {"time_limit_secs": min(times.values())}
            seconds, theirs = timed(
                lambda g=gamma, s=solver, o=options: with_cvxpy(A[lean], y[lean], prior, g, s, **o),
                2,
                1,
            )
            if theirs is not None and abs(theirs - x).sum() < 1e-3 * x.sum():
                times[solver] = seconds
        name = f"600 x 20,022 at gamma {gamma}, against cvxpy"
        if times:
            yield speedup(name, ours, min(times.values()), 10, min(times, key=times.get))
        else:
            yield Line(name, np.inf, 10, detail=f"{ours:.3g} s; no cvxpy solver succeeded")
        if gamma == 0:
            seconds, theirs = timed(lambda: with_lbfgs(A, y, prior))
            residual = f"(its residual {abs(A @ theirs / y - 1).max():.0e})"
            yield speedup(
                "600 x 20,022 at gamma 0, against dual L-BFGS", ours, seconds, 5, residual
            )

    gammas = np.linspace(-2, 1, 11)
    apart, _ = timed(lambda: [nr.recover(A, y, prior, g, total=None) for g in gammas], 5)
    along, _ = timed(lambda: along_path(A, y, prior, gammas), 5)
    yield Line("11 gammas along the path, as a share of 11 calls", along / apart, 0.6, at_most=True)


def along_path(A, y, prior, gammas):
    from netrecover.inverse.selection import refit_path

    return refit_path(nr.recover(A, y, prior, gammas[7], total=None), gammas)


def tiny():
    rng = np.random.default_rng(0)
    A, prior = rng.random((3, 10)), np.full(10, 0.1)
    y = A @ rng.dirichlet(np.ones(10))
    both, values = np.vstack([A, np.ones(10)]), np.append(y, 1)
    rows = {"type": "eq", "fun": lambda x: both @ x - values, "jac": lambda x: both}

    def slsqp():
        def entropy(x):
            return x @ np.log(x / prior), np.log(x / prior) + 1

        bounds = [(1e-12, None)] * 10
        return minimize(entropy, prior, jac=True, bounds=bounds, constraints=rows, tol=1e-14)

    ours, _ = timed(lambda: nr.recover(A, y).x, 200)
    yield speedup("3 x 10, against SLSQP with gradients", ours, timed(slsqp, 200)[0], 1)
    theirs, _ = timed(lambda: with_cvxpy(both, values, prior, 0, "CLARABEL"), 20)
    yield speedup("3 x 10, against cvxpy", ours, theirs, 1)


def tntp(name):
    """A network's free-flow routing matrix and its true demand."""
    folder = DATA / "tntp" / name
    routing = nr.route(nr.read_network(folder / f"{name}_net.tntp"))
    trips = nr.read_demand(folder / f"{name}_trips.tntp").set_index(["origin", "destination"])
    return sp.csr_array(routing.matrix), trips["flow"].reindex(routing.pairs).fillna(0).to_numpy()


def bounds():
    A, truth = tntp("SiouxFalls")
    y, eye = A @ truth, np.eye(truth.size)
    ours, found = timed(lambda: nr.recover(A, y, total=None).bounds())
    theirs, expected = timed(
        lambda: [[s * linprog(s * c, A_eq=A, b_eq=y).fun for s in (1, -1)] for c in eye], 1
    )
    agreement = f"(they differ by {abs(found.to_numpy() - expected).max():.0e})"
    yield speedup("Bounds on Sioux Falls' 552 pairs, against linprog", ours, theirs, 5, agreement)


def planning():
    """Where to count next, and one pair's bounds, with counts on 30% of the links."""
    folder, rng = DATA / "tntp" / "Chicago-Sketch", np.random.default_rng(0)
    graph = nr.read_network(next(folder.glob("*_net.tntp*")))
    trips = nr.read_demand(next(folder.glob("*_trips.tntp*"))).query("origin != destination")
    routing = nr.route(graph)
    counts = routing.load(trips).sample(frac=0.3, random_state=0)
    counts[counts.columns[-1]] *= rng.normal(1, 0.03, len(counts))
    prior = trips.assign(flow=trips["flow"] * rng.lognormal(0, 0.4, len(trips)))
    od = nr.recover_od(graph, counts, prior, routing=routing)
    yield Line("Chicago-Sketch: seconds for rank_measurements", timed(od.rank_measurements, 1)[0])
    yield Line("  for the largest pair's bounds", timed(lambda: od.bounds([od.x.idxmax()]), 1)[0])


def coverage(A, truth, y, prior, sd=None):
    ends = nr.recover(A, y, prior, total=None, sd=sd).intervals()
    inside = (ends["lower"] <= truth * (1 + 1e-9)) & (truth <= ends["upper"] * (1 + 1e-9))
    return inside[prior > 0].mean()


def intervals():
    import pandas as pd

    rng = np.random.default_rng(0)
    A, truth = tntp("Anaheim")
    used, shares = np.flatnonzero(A @ truth), []
    for _ in range(5):
        counted = A[rng.choice(used, int(0.3 * used.size), replace=False)]
        y, prior = counted @ truth, truth * rng.lognormal(0, 0.5, truth.size)
        shares.append(coverage(counted, truth, y * rng.normal(1, 0.05, y.size), prior, 0.05 * y))
    yield Line("90% intervals' coverage: Anaheim, cell prior, 5% noise", np.mean(shares))

    folder = DATA / "series" / "abilene"
    A = pd.read_csv(folder / "routing.csv", index_col=0).to_numpy()
    flows = pd.read_csv(folder / "od_true.csv.gz", index_col=0).to_numpy(float)
    # A little is added, since a zero in the prior would rule a flow out.
    shares = [
        coverage(A, flows[t], A @ flows[t], flows[t - 288] + 1e3) for t in range(288, 2016, 48)
    ]
    yield Line("90% intervals' coverage: Abilene, yesterday's flows as prior", np.mean(shares))


def run():
    yield from against_convex_solvers()
    yield from tiny()
    yield from bounds()
    yield from planning()
    yield from intervals()
    if FULL:
        yield from many_measurements()


def many_measurements():
    A, y, prior = road_problem(100, 320, 20_000)
    seconds, fit = timed(lambda: nr.recover(A, y, prior, total=None, sd=0.03 * y), 1)
    size = f"{A.shape[0]:,} x {A.shape[1]:,}"
    yield Line(f"{size}, noisy: seconds for the fit", seconds)
    yield Line("  for a held-out score", timed(fit.score, 1)[0])
    yield Line("  for all intervals", timed(fit.intervals, 1)[0])
