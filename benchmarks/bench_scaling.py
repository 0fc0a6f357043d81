"""Each feature through the library and the command, at a usual size and at ten times that.

The inputs are generated, and no constant was set on them. A case takes a scale and gives the
library's call, and the command's words and tables. A command's time includes start-up and files.
"""

import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

import netrecover as nr
from benchmarks.city import city
from benchmarks.harness import Line, timed
from benchmarks.traffic import backbone, loads_of

CLASSES = {"car": nr.VehicleClass(), "hgv": nr.VehicleClass(pcu=2.5)}
CLASS_WORDS = "--class car --class hgv:pcu=2.5"


@cache
def town(scale):
    """Ten times the pairs, and three times the zones, links and counts."""
    world = city(round(14 * scale**0.25), round(40 * scale**0.5), round(100 * scale**0.5), True)
    noise = np.random.default_rng(1).lognormal(0, 0.3, len(world.demand))
    links = nx.to_pandas_edgelist(world.graph)
    return world.graph, links, world.counts, world.demand.assign(flow=world.demand["flow"] * noise)


def by_class(table, column):
    shares = {"car": 0.8, "hgv": 0.08}
    parts = [table.assign(**{"class": n, column: table[column] * s}) for n, s in shares.items()]
    return pd.concat(parts, ignore_index=True)


def estimate(scale, words="", counts=None, prior=None, **options):
    graph, links, usual_counts, usual_prior = town(scale)
    counts, prior = (counts or (lambda t: t))(usual_counts), (prior or (lambda t: t))(usual_prior)
    return (
        lambda: nr.recover_od(graph, counts, prior, period_hours=1, **options).summary(),
        f"od links.csv counts.csv --prior prior.csv --period-hours 1 -o out.csv {words}",
        {"links": links, "counts": counts, "prior": prior},
    )


def estimate_of_classes(scale):
    split = {"counts": lambda t: by_class(t, "count"), "prior": lambda t: by_class(t, "flow")}
    return estimate(scale, CLASS_WORDS, classes=CLASSES, **split)


def periods(scale):
    graph, links, counts, prior = town(scale)
    counts = pd.concat([counts.assign(period="am"), counts.assign(period="pm")])
    return (
        lambda: nr.recover_od(graph, counts, prior, periods={"am": 1, "pm": 1.5}).summary(),
        "od links.csv counts.csv --prior prior.csv --periods am=1,pm=1.5 -o out.csv",
        {"links": links, "counts": counts, "prior": prior},
    )


def report(scale):
    graph, _, counts, prior = town(scale)

    def call():
        with tempfile.TemporaryDirectory() as folder:
            nr.write_report(nr.recover_od(graph, counts, prior), Path(folder, "out.html"))

    return call, *estimate(scale, "--report out.html")[1:]


def classes_and_turns(scale):
    graph, links, _, trips = town(scale)
    turns = links.merge(links, left_on="target", right_on="source").query("source_x != target_y")
    turns = turns.sample(frac=0.05, random_state=0)[["source_x", "target_x", "target_y"]]
    turns = turns.set_axis(["source", "via", "target"], axis=1).assign(penalty=2.0)
    graph, trips = graph.copy(), by_class(trips, "flow")
    graph.graph["turns"] = turns
    return (
        lambda: nr.route(graph, "equilibrium", demand=trips, classes=CLASSES).load(trips),
        f"route links.csv trips.csv --turns rules.csv {CLASS_WORDS} -o out.csv",
        {"links": links, "trips": trips, "rules": turns},
    )


@cache
def polls(times):
    """Twelve routers, with a daily wave in their flows."""
    rng = np.random.default_rng(2)
    graph = backbone(12, rng, 2)
    routing = nr.route(graph)
    wave = 1.5 + np.sin(np.arange(times) * 2 * np.pi / 288)[:, None]
    flows = wave * rng.lognormal(3, 1, 132) * rng.lognormal(0, 0.2, (times, 132))
    clock = pd.date_range("2026-03-02", periods=times, freq="5min", name="time")
    names = [f"{one}->{other}" for one, other in routing.links]
    loads = loads_of(routing, flows).iloc[:, : len(names)].set_axis(names, axis=1).set_axis(clock)
    true = pd.DataFrame(flows[:96], clock[:96], routing.pairs).unstack().rename("flow")
    return graph, loads, true.reset_index()


def series(scale, words="", **options):
    graph, loads, true = polls((48 if "slice" in words else 288) * scale)
    options |= {"training": true} if "training" in words else {}
    return (
        lambda: nr.recover_od(graph, loads, **options).summary(),
        f"od links.csv loads.csv -o out.csv {words}",
        {"links": nx.to_pandas_edgelist(graph), "loads": loads.reset_index(), "true": true},
    )


def moments(scale, formula, words, **options):
    rng, rows = np.random.default_rng(3), 20_000 * scale
    data = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["x", "z1", "z2", "u"])
    data["firm"], data["year"] = np.divmod(np.arange(rows), 20)
    data["w"] = data["z1"] + data["z2"] + data["u"]
    data["y"] = data["x"] + data["w"] + data["u"] + rng.normal(size=rows)
    data["n"] = rng.poisson(np.exp(1 + 0.3 * data["x"]))
    command = ["mpd", "data.csv", formula, *words.split()]
    return lambda: nr.fit_mpd(formula, data, **options).summary(), command, {"data": data}


def margins(scale):
    rng = np.random.default_rng(4)
    axes = {"zone": range(100 * scale), "age": range(20), "job": range(20)}
    cells = pd.MultiIndex.from_product(axes.values(), names=axes)
    prior = pd.Series(rng.lognormal(0, 1, len(cells)), cells, name="value")
    true = prior * rng.lognormal(0, 0.5, len(cells))
    sums = [true.groupby(list(names)).sum() for names in (("zone", "age"), ("age", "job"))]
    tables = dict(
        zip(("prior", "one", "two"), map(pd.Series.reset_index, (prior, *sums)), strict=True)
    )
    words = "balance prior.csv one.csv two.csv -o out.csv"
    return lambda: nr.balance(prior, margins=sums).summary(), words, tables


def transitions(scale):
    rng, states = np.random.default_rng(5), 6
    chain, people = rng.dirichlet(np.ones(states), states) / 3 + np.eye(states) * 2 / 3, []
    people.append(rng.multinomial(1000, rng.dirichlet(np.ones(states))))
    for _ in range(30 * scale):
        people.append(rng.multinomial(people[-1], chain).sum(axis=0))
    return lambda: nr.recover_transitions(pd.DataFrame(people)).summary(), None, {}


CASES = {
    "Estimate with learned costs, 1,560 pairs": estimate,
    '  with target="counts"': lambda scale: estimate(scale, "--target counts", target="counts"),
    "  of two classes": estimate_of_classes,
    "  of two periods": periods,
    "  with its report": report,
    "Equilibrium of two classes with turn rules": classes_and_turns,
    "Series of 288 polls": series,
    "  with training": lambda scale: series(scale, "--training true.csv"),
    "  causal, as a monitor": lambda scale: series(scale, "--causal", causal=True),
    "  in slices, from 48 polls": lambda scale: series(scale, "--slice-length 5", slice_length=5),
    "Two effects and two-way errors, 20,000 rows": lambda scale: moments(
        scale,
        "y ~ x + [w ~ z1 + z2] | firm + year",
        "--clusters firm,year",
        clusters=["firm", "year"],
    ),
    "Poisson with an effect": lambda scale: moments(
        scale, "n ~ x | firm", "--family poisson", family="poisson"
    ),
    "Three-way table of 40,000 cells": margins,
    "Transitions from 31 times": transitions,
}


def command_seconds(words, tables):
    words = words.split() if isinstance(words, str) else words
    with tempfile.TemporaryDirectory() as folder:
        for name, table in tables.items():
            table.to_csv(Path(folder, f"{name}.csv"), index=False)
        command = [sys.executable, "-m", "netrecover", *words]
        return timed(
            lambda: subprocess.check_output(command, cwd=folder, stderr=subprocess.STDOUT), 2, 2
        )[0]


def run():
    for name, case in CASES.items():
        library, commands = [], []
        for scale in (1, 10):
            call, words, tables = case(scale)
            library.append(timed(call, 2, 2)[0])
            commands += [command_seconds(words, tables)] if words else []
        detail = "library {:.2g} s and {:.2g} s".format(*library)
        detail += "; command {:.2g} s and {:.2g} s".format(*commands) if commands else ""
        yield Line(f"{name}: growth at ten times", library[1] / library[0], 15, True, detail)
