"""Moment models: the Monte Carlo of tests, intervals and the combination.

`python -m benchmarks.bench_mpd_inference 500 [PATTERN]` draws 500 samples of each design whose
name has that pattern. The default run has too few to judge one design, so it sets no targets.
"""

import itertools
import re
import sys

import joblib
import numpy as np
import pandas as pd

import netrecover as nr
from benchmarks.harness import FULL, Line
from benchmarks.mpd_designs import DESIGNS, ERRORS, draw, trimmed_mse
from netrecover.parallel import cores, parallel_map

CANDIDATES = [-1.0, -0.5, 0.0, 1.0, "2SLS"]
STRENGTHS = {"weak": 3, "strong": 21}


def judge(truth, model, options, tests=True):
    """One sample's p-values of true hypotheses, and its estimates, centred on 1."""
    mix = nr.combine_mpd(*model, **options)
    name = mix.params.index[-1]
    row = mix.estimates[name].reindex(CANDIDATES).to_dict() | {"combination": mix.params[name]}
    row = {rule: estimate - truth + 1 for rule, estimate in row.items()}
    row["combination's t"] = mix.test({name: truth}).pvalue
    if fit := mix.fits.get(-1.0):
        row |= {"t": fit.test({name: truth}, "wald").pvalue, "J": fit.overid.pvalue}
        row |= {"LR": fit.test({name: truth}).pvalue} if tests else {}
    return row


def rejected(table):
    """In percent. A t test rejects just when its interval misses."""
    return 100 * (table < 0.05).sum() / table.count()


def simulate(job):
    name, samples = job
    rng = np.random.default_rng([4, *name.encode()])
    return pd.DataFrame([judge(*DESIGNS[name](rng)) for _ in range(samples)])


def designs(samples, pattern=""):
    names = [name for name in DESIGNS if re.search(pattern, name)]
    results = parallel_map(simulate, [(name, samples) for name in names])
    for name, table in zip(names, results, strict=True):
        rates = rejected(table[["t", "LR", "J", "combination's t"]]).dropna()
        mse = trimmed_mse(table[["combination", *CANDIDATES]])
        detail = ", ".join(f"{test} {rate:.1f}" for test, rate in rates.items())
        target = 1.15 if samples >= 200 else None
        ratio = mse[0] / np.nanmin(mse[1:])
        yield Line(f"{name}: MSE over best", ratio, target, True, f"% rejected: {detail}")


def simulate_small(job):
    number, design, samples = job
    rng = np.random.default_rng([1, number])
    draws = (draw(rng, *design) for _ in range(samples))
    return pd.DataFrame([judge(1.0, (y, x), {"instruments": z}, False) for y, x, z in draws])


def small_samples(samples):
    """The combination's gains, over a grid of 48 designs at each strength."""
    for offset, (kind, strength) in enumerate(STRENGTHS.items()):
        grid = itertools.product([strength], (50, 100, 250), (5, 10), (0.3, 0.7), ERRORS)
        jobs = [(48 * offset + j, design, samples) for j, design in enumerate(grid)]
        results, rules = list(parallel_map(simulate_small, jobs)), [*CANDIDATES, "combination"]
        logs = np.log([trimmed_mse(result[rules]) for result in results])
        mse = pd.Series(np.exp(np.nanmean(logs - logs[:, :1], axis=0)), rules)
        ceiling, combined = 0.55 if kind == "weak" else 0.9, mse["combination"]
        yield Line(f"{kind}: MSE, combination over gamma -1", combined, ceiling, True)
        yield Line(f"{kind}: MSE, combination over 2SLS", combined / mse["2SLS"], 1, True)
        for test, rate in rejected(pd.concat(results)[["t", "combination's t", "J"]]).items():
            yield Line(f"{kind}: % rejected by {test}", rate, 9 if test == "J" else 8, True)


def run(samples=400 if FULL else 40, pattern=""):
    with joblib.parallel_config(n_jobs=cores()):
        yield from designs(samples, pattern)
        if re.search(pattern, "small samples"):
            yield from small_samples(max(samples // 10, 10))


if __name__ == "__main__":
    for line in run(int(sys.argv[1]), *sys.argv[2:3]):
        print(line, flush=True)
