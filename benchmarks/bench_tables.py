"""Tables of three axes against ipfn and plain scaling, and transitions against least squares."""

import contextlib
import io

import numpy as np
import pandas as pd
from scipy.optimize import nnls

import netrecover as nr
from benchmarks.harness import DATA, FULL, Line, speedup, timed

ACCURACY = 1e-10
NAMES = ["zone", "age", "job"]
PAIRS = [(0, 1), (1, 2), (0, 2)]


def tables(size):
    """Priors and the true tables behind their margins, from nearly independent axes to linked."""
    rng = np.random.default_rng(0)
    shape = (size,) * 3
    yield "random cells", rng.lognormal(0, 1, shape), rng.lognormal(0, 1, shape)
    i, j, k = np.indices(shape, sparse=True)
    for name, decay in (("linked axes", 4), ("closely linked axes", 10)):
        prior = np.exp(-decay * (abs(i - j) + abs(j - k)) / size) * rng.lognormal(0, 0.5, shape)
        yield name, prior, prior * rng.lognormal(0, 0.5, shape) * np.exp((i - k) ** 2 / size**2)


def plain_scaling(prior, margins):
    """In place, with the error read off the factors: the quickest plain way to write it."""
    table, error = prior.copy(), np.inf
    while error > ACCURACY:
        error = 0
        for axis, margin in zip((2, 0, 1), margins, strict=True):
            factors = margin / table.sum(axis)
            table *= np.expand_dims(factors, axis)
            error = max(error, abs(factors - 1).max())
    return table


def usual_scaling(prior, margins):
    """As textbooks have it: a sweep, and then a look at the margins."""
    table, pairs = prior, list(zip((2, 0, 1), margins, strict=True))
    while max(abs(table.sum(axis) / margin - 1).max() for axis, margin in pairs) > ACCURACY:
        for axis, margin in pairs:
            table = table * np.expand_dims(margin / table.sum(axis), axis)
    return table


def with_ipfn(prior, margins):
    from ipfn.ipfn import ipfn

    fit = ipfn(
        prior.copy(), margins, [list(p) for p in PAIRS], convergence_rate=ACCURACY, rate_tolerance=0
    )
    with contextlib.redirect_stdout(io.StringIO()):
        return fit.iteration()


def speed(size, peers):
    index = pd.MultiIndex.from_product([range(size)] * 3, names=NAMES)
    for place, (name, prior, truth) in enumerate(tables(size)):
        arrays = [truth.sum(axis) for axis in (2, 0, 1)]
        margins = [
            pd.Series(
                array.ravel(),
                pd.MultiIndex.from_product([range(size)] * 2, names=[NAMES[a] for a in pair]),
            )
            for array, pair in zip(arrays, PAIRS, strict=True)
        ]
        series = pd.Series(prior.ravel(), index)
        ours, x = timed(lambda s=series, m=margins: nr.balance(s, margins=m).x, 15, 1)
        title = f"{size}^3, {name}"
        theirs, table = timed(lambda p=prior, a=arrays: plain_scaling(p, a), 15, 1)
        assert abs(x.to_numpy() / table.ravel() - 1).max() < 1e-7
        yield speedup(f"{title}, against tuned numpy", ours, theirs, 2)
        theirs, _ = timed(lambda p=prior, a=arrays: usual_scaling(p, a), 15, 1)
        yield speedup(f"{title}, against usual numpy", ours, theirs, 2)
        if peers and (FULL or place == 0):
            yield speedup(
                f"{title}, against ipfn",
                ours,
                timed(lambda p=prior, a=arrays: with_ipfn(p, a), 1)[0],
                10,
            )
        for gamma in (-1, 1) if peers and place == 1 else ():
            seconds, _ = timed(
                lambda s=series, m=margins, g=gamma: nr.balance(s, margins=m, divergence=g), 1
            )
            yield Line(f"{title}: seconds at gamma {gamma}", seconds)


def simulate(rng, matrix, times, series, sampled, people=1000):
    """Counts of people who move at random, or of a new sample from the true shares each time."""
    paths = []
    for _ in range(series):
        shares = rng.dirichlet(np.full(len(matrix), 0.4))
        rows = [rng.multinomial(people, shares)]
        for _ in range(times - 1):
            shares = shares @ matrix
            moved = sum(map(rng.multinomial, rows[-1], matrix))
            rows.append(rng.multinomial(people, shares / shares.sum()) if sampled else moved)
        paths.append(pd.DataFrame(rows) / people)
    return pd.concat(paths, keys=range(series))


def least_squares(shares):
    """The usual estimator: least squares under the limits of a probability."""
    before, eye = shares.groupby(level=0).shift().dropna(), np.eye(shares.shape[1])
    design = np.vstack([np.kron(before, eye), 100 * np.kron(eye, np.ones(len(eye)))])
    target = np.append(shares.loc[before.index], np.full(len(eye), 100))
    return nnls(design, target, maxiter=10_000)[0]


def transitions():
    rng = np.random.default_rng(1)
    for kind in ("counted", "sampled"):
        for times, series in ((12, 1), (100, 1), (4, 20)):
            rows = []
            for _ in range(40):
                matrix = rng.dirichlet(np.ones(4), 4) + np.diag(rng.uniform(0.5, 4, 4))
                matrix /= matrix.sum(axis=1, keepdims=True)
                shares, true = (
                    simulate(rng, matrix, times, series, kind == "sampled"),
                    matrix.ravel(),
                )
                fit = nr.recover_transitions(shares)
                ends = fit.intervals()
                covered = (ends["lower"] <= true) & (true <= ends["upper"])
                rows.append(
                    [
                        abs(fit.x - true).mean(),
                        abs(least_squares(shares) - true).mean(),
                        covered.mean(),
                        fit.identified,
                    ]
                )
            error, theirs, coverage, identified = np.mean(rows, axis=0)
            yield Line(
                f"transitions' error: {series} x {times} times, {kind}",
                error,
                detail=f"least squares {theirs:.3f}; coverage {coverage:.0%}; "
                f"identified {identified:.0%}",
            )


def metro():
    """A holiday's trips by hour, origin and destination, from a weekday's and the gates' counts."""
    path = DATA / "series" / "bengaluru_metro" / "od_true.csv.gz"
    flows = pd.read_csv(path, index_col=0)
    pairs = [tuple(name.split("->")) for name in flows]
    flows.columns = pd.MultiIndex.from_tuples(pairs, names=["origin", "destination"])
    times = pd.to_datetime(flows.index)
    days = [
        day.set_axis(pd.Index(pd.to_datetime(day.index).hour, name="hour"))
        for _, day in flows.groupby(times.date)
    ]
    prior, truth = (days[i].stack([0, 1], future_stack=True) for i in (1, 3))
    prior = prior.reindex(truth.index, fill_value=0) + 0.05
    gates = [truth.groupby(["hour", end]).sum() for end in ("origin", "destination")]
    for name, margins in (
        ("the total", [truth.sum()]),
        ("hourly gates", gates),
        ("those and the day's matrix", [*gates, truth.groupby(["origin", "destination"]).sum()]),
    ):
        seconds, fit = timed(lambda m=margins: nr.balance(prior, margins=m), 1)
        error = abs(fit.x - truth).sum() / truth.sum()
        yield Line(
            f"Bengaluru's holiday from a weekday and {name}", error, detail=f"{seconds:.2g} s"
        )


def run():
    yield from speed(100, peers=True)
    if FULL:
        yield from speed(215, peers=False)
    yield from transitions()
    if DATA.exists():
        yield from metro()
