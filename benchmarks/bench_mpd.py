"""Moment models: speed against linearmodels, pyfixest and R's gmm, intervals included."""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import netrecover as nr
from benchmarks.harness import DATA, FULL, Line, peak_gigabytes, speedup, timed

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


def plain():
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
        if FULL and shutil.which("Rscript"):
            theirs, estimates = gel(data)
            gap = apart(estimates, params, errors)
            yield speedup(f"{rows:,} rows, gamma -1 against gmm::gel", ours, theirs, 100, gap)
    data = table(1_000_000)
    yield Line("1,000,000 rows: seconds", timed(lambda: fit_with_errors(data), 1)[0])
    yield Line("1,000,000 rows: peak GB", peak_gigabytes(fit_a_million), 2, at_most=True)


def absorbed():
    import pyfixest

    data, rng = table(400_000), np.random.default_rng(0)
    data["firm"], data["market"] = rng.integers([[20_000], [500]], size=(2, len(data)))
    for name, controls, instrumented in [
        ("least squares", "a + b + x", ""),
        ("one instrument", "a + b", "x ~ z0"),
        ("six instruments", "a + b + c", f"x ~ {' + '.join(INSTRUMENTS)}"),
    ]:
        own = f"y ~ {controls}{f' + [{instrumented}]' * bool(instrumented)} | firm + market"
        peer = f"y ~ {controls} | firm + market{f' | {instrumented}' * bool(instrumented)}"
        yield side_by_side(
            f"400,000 rows, two effects, two-way errors, {name}",
            partial(nr.fit_mpd, own, data, clusters=["firm", "market"]),
            partial(pyfixest.feols, peer, data, vcov={"CRV1": "firm + market"}),
        )
    trade = pd.read_parquet(DATA / "econometrics" / "trade.parquet")
    gravity = "flow ~ log(distw) + rta + contig + comlang_off | iso_o + iso_d"
    yield side_by_side(
        "Poisson gravity with both countries' effects",
        partial(nr.fit_mpd, gravity, trade, family="poisson"),
        partial(pyfixest.fepois, gravity, trade, vcov="hetero"),
    )


def side_by_side(name, own, peer):
    ours, theirs = timed(lambda: own().conf_int())[0], timed(lambda: peer().confint())[0]
    return speedup(f"{name}, against pyfixest", ours, theirs, 1)


def angrist_krueger():
    data = pd.read_parquet(DATA / "econometrics" / "angrist_krueger.parquet")
    formula = "lwage ~ C(yob) + sob + [education ~ qob * C(yob) + qob * sob]"
    return nr.fit_mpd(formula, data).conf_int()


def run():
    yield from plain()
    yield from absorbed()
    name = "Angrist and Krueger, 180 instruments"
    yield Line(f"{name}: seconds", timed(angrist_krueger, 2)[0], 6, at_most=True)
    yield Line(f"{name}: peak GB", peak_gigabytes(angrist_krueger), 2, at_most=True)
