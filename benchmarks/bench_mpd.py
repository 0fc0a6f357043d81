"""Moment models: speed against linearmodels and R's gmm, and the Monte Carlo of the combination.

`python -m benchmarks.bench_mpd 500` runs the Monte Carlo alone, with 500 samples per design.
"""

import itertools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

import netrecover as nr
from benchmarks.harness import Line, peak_gigabytes, speedup, timed
from netrecover.parallel import cores, parallel_map

INSTRUMENTS = [f"z{j}" for j in range(6)]
FORMULA = f"y ~ 1 + a + b + c + [x ~ {' + '.join(INSTRUMENTS)}]"  # 5 regressors, 10 instruments
# These settings reach the optimum, and do so faster than the defaults.
GEL = f"""
suppressMessages(library(gmm))
d <- read.csv(commandArgs(TRUE)[1])
cat(proc.time()[["elapsed"]], ""); flush(stdout())
seconds <- system.time({{
  fit <- gel(y ~ a + b + c + x, ~ a + b + c + {" + ".join(INSTRUMENTS)}, data = d, type = "EL",
             optfct = "nlminb", optlam = "Wu")
  errors <- sqrt(diag(vcov(fit)))
}})
cat(seconds[["elapsed"]], format(coef(fit), digits = 15))
"""
GEL_SECONDS = 60
ERRORS = ("normal", "t3", "skewed", "heteroskedastic")
STRENGTHS = {"weak": 3, "strong": 21}


def table(rows):
    """A model with one endogenous regressor and heteroskedastic errors."""
    rng = np.random.default_rng(rows)
    data = pd.DataFrame(rng.standard_normal((rows, 9)), columns=[*"abc", *INSTRUMENTS])
    error, noise = rng.standard_normal((2, rows))
    data["x"] = 0.3 * data[INSTRUMENTS].sum(axis=1) + data.a + 0.5 * error + noise
    data["y"] = 1 + data.a - data.b + 0.5 * data.c + data.x + error * np.sqrt(0.5 + data.z0**2 / 2)
    return data


def fit_with_errors(data, gamma=-1):
    fit = nr.fit_mpd(FORMULA, data, gamma)
    return fit.params, fit.std_errors


def fit_a_million():
    fit_with_errors(table(1_000_000))


def gel(data):
    """The seconds that R takes inside `gel`, and its estimates: None if it had to be stopped."""
    with tempfile.TemporaryDirectory() as folder:
        script, path = Path(folder, "gel.R"), Path(folder, "data.csv")
        script.write_text(GEL)
        data.to_csv(path, index=False)
        command = ["Rscript", script, path]
        try:
            done = subprocess.run(command, capture_output=True, check=True, timeout=GEL_SECONDS)
        except subprocess.TimeoutExpired as stopped:
            start_up = float(stopped.stdout.split()[0]) if stopped.stdout else GEL_SECONDS
            return GEL_SECONDS - start_up, None
    _, seconds, *params = map(float, done.stdout.split())
    return seconds, np.array(params)


def apart(theirs, ours, errors):
    if theirs is None:
        return "(stopped unfinished, so this is a lower bound)"
    return f"(apart by {(abs(theirs - ours) / errors).max():.0e} standard errors)"


def speed():
    from linearmodels.iv import IVGMMCUE

    def cue(data):
        fit = IVGMMCUE.from_formula(FORMULA, data).fit(display=False)
        return fit.params, fit.std_errors

    for rows in (10_000, 100_000):
        data = table(rows)
        ours, (params, errors) = timed(lambda data=data: fit_with_errors(data), 7)
        same, (euclidean, _) = timed(lambda data=data: fit_with_errors(data, 1), 7)
        theirs, (estimates, _) = timed(lambda data=data: cue(data))
        gap = apart(estimates, euclidean, errors)
        yield speedup(f"{rows:,} rows, gamma 1 against IVGMMCUE", same, theirs, 10, gap)
        yield speedup(f"{rows:,} rows, gamma -1 against IVGMMCUE", ours, theirs, 10)
        if shutil.which("Rscript"):
            theirs, estimates = gel(data)
            gap = apart(estimates, params, errors)
            yield speedup(f"{rows:,} rows, gamma -1 against gmm::gel", ours, theirs, 100, gap)
    data = table(1_000_000)
    yield Line("1,000,000 rows: seconds", timed(lambda: fit_with_errors(data), 1)[0])
    yield Line("1,000,000 rows: peak GB", peak_gigabytes(fit_a_million), 2, at_most=True)


def draw(rng, strength, rows, instruments, endogeneity, errors, clusters=None):
    """`y = 1 + x + e`, with a mean first-stage F of `strength`. Clusters hold half the noise."""

    def noise(sample, columns):
        values = sample((rows, columns))
        return values if clusters is None else (values + sample((rows, columns))[clusters]) / 2**0.5

    sample = {
        "t3": lambda shape: rng.standard_t(3, shape) / 3**0.5,
        "skewed": lambda shape: (rng.chisquare(3, shape) - 3) / 6**0.5,
    }.get(errors, rng.standard_normal)
    z, (error, other) = noise(rng.standard_normal, instruments), noise(sample, 2).T
    x = z.sum(axis=1) * np.sqrt((strength - 1) / rows)
    x += endogeneity * error + np.sqrt(1 - endogeneity**2) * other
    if errors == "heteroskedastic":
        error = error * np.sqrt((1 + z[:, 0] ** 2) / 2)
    ones = np.ones(rows)
    return 1 + x + error, np.column_stack([ones, x]), np.column_stack([ones, z])


def covers(fit):
    lower, upper = fit.conf_int().to_numpy()[1]
    return lower <= 1 <= upper


def one_design(job):
    """Each rule's error in the slope, and whether its interval covers, on the same samples."""
    number, design, samples = job
    rng, rows = np.random.default_rng([1, number]), []
    for _ in range(samples):
        y, x, z = draw(rng, *design)
        mix = nr.combine_mpd(y, x, instruments=z)
        slopes = mix.estimates["x1"].reindex([-1.0, -0.5, 0.0, 1.0, "2SLS"]).to_dict()
        row = slopes | {"combination": mix.params["x1"], "combination covers": covers(mix)}
        if fit := mix.fits.get(-1.0):
            alone = nr.combine_mpd(mix, shrink=False)
            row |= {"gammas alone": alone.params["x1"], "gamma -1 covers": covers(fit)}
        rows.append(row | {"set covers": 1 in nr.weak_instrument_interval(y, x, instruments=z)})
    return pd.DataFrame(rows, dtype=float)


def trimmed_mse(slopes):
    """Without the worst 5%, among which are the samples that have no estimate."""
    return np.sort((slopes.to_numpy() - 1) ** 2, axis=0)[: int(0.95 * len(slopes))].mean(axis=0)


def monte_carlo(samples):
    for offset, (kind, strength) in enumerate(STRENGTHS.items()):
        designs = itertools.product([strength], (50, 100, 250), (5, 10), (0.3, 0.7), ERRORS)
        jobs = [(48 * offset + j, design, samples) for j, design in enumerate(designs)]
        with joblib.parallel_config(n_jobs=cores()):
            results = list(parallel_map(one_design, jobs))
        rules = [-1.0, -0.5, 0.0, 1.0, "2SLS", "combination", "gammas alone"]
        logs = np.log([trimmed_mse(result[rules]) for result in results]).mean(axis=0)
        mse = pd.Series(np.exp(logs - logs[0]), rules)
        bias = sum(result[rules].median() - 1 for result in results).abs() / len(results)
        shares = pd.concat(results).mean()
        ceilings = {
            "MSE, combination over gamma -1": (mse["combination"], 0.55 if offset == 0 else 0.9),
            "MSE, combination over 2SLS": (mse["combination"] / mse["2SLS"], 1),
            "MSE, gammas alone over the best gamma": (mse["gammas alone"] / mse[:4].min(), 1),
            "median bias, combination over 2SLS": (bias["combination"] / bias["2SLS"], 1),
        }
        for name, (figure, ceiling) in ceilings.items():
            yield Line(f"{kind}: {name}", figure, ceiling, at_most=True)
        for rule in rules:
            name = rule if isinstance(rule, str) else f"gamma {rule:g}"
            yield Line(f"{kind}: median bias, {name}", bias[rule], detail=f"MSE {mse[rule]:.3f}")
        for name in ("gamma -1", "combination", "set"):
            label = "weak-instrument set" if name == "set" else name
            yield Line(
                f"{kind}: % covered by 95% intervals, {label}", 100 * shares[f"{name} covers"]
            )
        yield Line(
            f"{kind}: % with no fit at gamma -1", 100 * pd.concat(results)[-1.0].isna().mean()
        )


def coverage(samples):
    """With 500 rows and strong instruments, over the Monte Carlo's other settings."""
    settings = list(itertools.product((5, 10), (0.3, 0.7), ERRORS))
    for name, clusters in {"independent rows": None, "50 clusters": np.arange(500) // 10}.items():
        rng, hits = np.random.default_rng(2), []
        for setting in itertools.islice(itertools.cycle(settings), samples):
            y, x, z = draw(rng, 21 if clusters is None else 70, 500, *setting, clusters)
            mix = nr.combine_mpd(y, x, instruments=z, clusters=clusters)
            hits.append([covers(mix.fits[-1.0]), covers(mix)])
        for rule, share in zip(("gamma -1", "combination"), 100 * np.mean(hits, 0), strict=True):
            label = f"500 rows, {name}: points from 95% coverage, {rule}"
            yield Line(label, abs(share - 95), 2, at_most=True, detail=f"{share:.1f}% covered")


def run():
    yield from speed()
    yield from monte_carlo(40)
    yield from coverage(800)


if __name__ == "__main__":
    size = int(sys.argv[1])
    for line in itertools.chain(monte_carlo(size), coverage(20 * size)):
        print(line, flush=True)
