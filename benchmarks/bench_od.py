"""The default estimate where the routes are right: its error, its intervals and its speed."""

import contextlib
import io
import itertools
import shutil
import tempfile
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

import netrecover as nr
from benchmarks.harness import DATA, Line, speedup, timed
from benchmarks.scenarios import break_some, draw_counts, draw_prior, loaded, matrix_error, truth
from netrecover.parallel import parallel_map

NETWORKS = ("SiouxFalls", "Anaheim", "Winnipeg", "Chicago-Sketch")
SEEDS = range(3)
OTHER_ERRORS = ("level", "distance", "sector", "holes", "survey", "nearly right")


def trial(name, kind, noise, seed, broken=False):
    """One estimate from counts on 30% of the roads in use, and how near the truth it came."""
    real, rng = truth(name), np.random.default_rng(seed)
    prior, counts = draw_prior(real, rng, kind), draw_counts(real, rng, noise)
    counts, faulty = break_some(counts, rng) if broken else (counts, set())
    od = nr.recover_od(real.graph, counts, prior, **real.options)
    figures = {"network": name, "prior": kind, "noise": noise, "seed": seed}
    figures["ratio"] = matrix_error(real, od.flows) / matrix_error(real, prior)
    figures["geh"] = (od.links["geh"].dropna() < 5).mean()
    figures |= {"faulty": len(faulty), "named": len(faulty & set(od.suspects))}
    figures["accused"] = len(set(od.suspects) - faulty) / len(counts)
    if kind == "zone" and not broken:
        uncounted = od.links["count"].isna().to_numpy()
        flows = od.links["prior"], od.links["flow"]
        before, after = (abs(f.to_numpy() - real.links["flow"])[uncounted].sum() for f in flows)
        figures["uncounted"] = after / before
    if name == "Anaheim" and not broken:
        ends = od.intervals()
        figures["covered"] = np.mean(real.demand["flow"].between(*ends.to_numpy().T[:2]))
    return figures


def trials(*choices):
    return pd.DataFrame(on_every_core(trial, itertools.product(*choices)))


def on_every_core(function, arguments):
    with joblib.parallel_config(backend="loky", n_jobs=-1):
        return list(parallel_map(lambda each: function(*each), arguments))


def by_network(runs, column="ratio"):
    means = runs.groupby("network", sort=False)[column].mean()
    return ", ".join(f"{name} {value:.2f}" for name, value in means.items())


def accuracy():
    runs = trials(NETWORKS, ("zone", "cell"), (0.0, 0.05), SEEDS)
    zone, cell = (runs[runs["prior"] == kind] for kind in ("zone", "cell"))
    for kind, some, target in (("zone", zone, 0.65), ("cell", cell, 0.88)):
        name = f"Matrix error over the prior's, {kind} priors"
        yield Line(name, some["ratio"].mean(), target, True, by_network(some))
    yield Line("Matrix error over the prior's, worst run", runs["ratio"].max(), 1.02, True)
    name = "Error on uncounted links over the prior's, zone priors"
    yield Line(name, zone["uncounted"].mean(), 0.3, True, by_network(zone, "uncounted"))
    name = "Share of noise-free counts with GEH under 5, worst run"
    yield Line(name, runs.query("noise == 0")["geh"].min(), 0.9)
    yield Line("Share of sound counts named as broken", runs["accused"].mean())
    for kind, some in (("zone", zone), ("cell", cell)):
        yield Line(f"Coverage of 90% intervals, Anaheim, {kind} priors", some["covered"].mean())

    faulty = pd.concat(
        [
            trials(NETWORKS[:2], ["zone"], [0.05], SEEDS, [True]),
            trials(NETWORKS[2:], ["zone"], [0.05], [0], [True]),
        ]
    )
    both = faulty.merge(zone, on=["network", "noise", "seed"], suffixes=("", " sound"))
    both["growth"] = both["ratio"] / both["ratio sound"]
    name = "Matrix error with 3% of counters broken, over that without"
    yield Line(name, both["growth"].mean(), 1.1, True, by_network(both, "growth"))
    yield Line("Share of broken counters named", both["named"].sum() / both["faulty"].sum(), 0.5)


def other_errors():
    networks = ("SiouxFalls", "Anaheim", "Eastern-Massachusetts")
    runs = trials(networks, OTHER_ERRORS, [0.05], range(2))
    for kind, some in runs.groupby("prior", sort=False):
        name = f"Matrix error over the prior's, {kind} priors"
        yield Line(name, some["ratio"].mean(), 1.0, True, by_network(some))
    yield Line(
        "Matrix error over the prior's, worst of those runs", runs["ratio"].max(), 1.02, True
    )


def abilene():
    """Coverage on real traffic, with no prior and with the matrix of the day before."""
    folder = DATA / "series" / "abilene"
    routing = nr.read_routing(folder / "routing.csv")
    loads, true = (pd.read_csv(folder / f"{n}.csv.gz", index_col=0) for n in ("loads", "od_true"))
    true = true[["->".join(pair) for pair in routing.pairs]].to_numpy(float)
    for name, lag in (("no prior", None), ("yesterday's matrix", 288)):
        covered = []
        for time in range(300, len(loads), 200):
            prior = None if lag is None else true[time - lag]
            ends = nr.recover_od(routing, loads.iloc[time].to_dict(), prior).intervals()
            covered.append(np.mean((ends["lower"] <= true[time]) & (true[time] <= ends["upper"])))
        yield Line(f"Coverage of 90% intervals, Abilene, {name}", np.mean(covered))


def against_path4gmns():
    """Both tools read the same GMNS files, and write a matrix."""
    with contextlib.redirect_stdout(io.StringIO()):
        import path4gmns as pg

    source, rng = DATA / "gmns" / "chicago_sketch", np.random.default_rng(0)
    demand = nr.read_demand(source / "demand.csv").query("origin != destination and flow > 0")
    real = loaded(nr.read_network(source), demand, {})
    prior, counts = draw_prior(real, rng, "zone"), draw_counts(real, rng, 0.05)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file in ("node.csv", "link.csv"):
            shutil.copyfile(source / file, folder / file)
        prior.set_axis(["o_zone_id", "d_zone_id", "volume"], axis=1).to_csv(
            folder / "demand.csv", index=False
        )
        counts = counts.set_axis(["from_node_id", "to_node_id", "count"], axis=1)
        counts.assign(measurement_type="link", upper_bound_flag=0).to_csv(
            folder / "measurement.csv", index=False
        )

        def ours():
            tables = (
                nr.read_counts(folder / "measurement.csv"),
                nr.read_demand(folder / "demand.csv"),
            )
            od = nr.recover_od(nr.read_network(folder), *tables)
            nr.write_demand(od.flows, folder / "flows.csv")
            return od.summary() and od.flows

        def theirs():
            with (
                contextlib.redirect_stdout(io.StringIO()),
                warnings.catch_warnings(action="ignore"),
            ):
                network = pg.read_network(input_dir=name)
                pg.read_demand(network, save_synthetic_data=False, input_dir=name)
                pg.find_ue(network, 10, 10)
                pg.read_measurements(network, input_dir=name)
                pg.conduct_odme(network, 20)
                pg.output_columns(network, output_dir=name)

        (our_time, flows), (their_time, _) = timed(ours, repeats=1), timed(theirs, repeats=1)
        routes = pd.read_csv(
            folder / "route_assignment.csv", usecols=["o_zone_id", "d_zone_id", "volume"]
        )
    peer = (
        routes.groupby(["o_zone_id", "d_zone_id"], as_index=False)
        .sum()
        .set_axis(prior.columns, axis=1)
    )
    ratios = [matrix_error(real, table) / matrix_error(real, prior) for table in (flows, peer)]
    yield speedup("Chicago-Sketch, files to matrix, against Path4GMNS", our_time, their_time, 3)
    yield Line("  matrix error over the prior's, against Path4GMNS's", *ratios, at_most=True)


def run():
    for part in (accuracy, other_errors, abilene, against_path4gmns):
        yield from part()
