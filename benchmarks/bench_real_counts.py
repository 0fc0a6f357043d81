"""The default estimate on real counts: roads that are held out, and known matrices of transit."""

import itertools
from functools import cache

import networkx as nx
import numpy as np
import pandas as pd

import netrecover as nr
from benchmarks.bench_od import SEEDS, on_every_core
from benchmarks.harness import DATA, FULL, Line
from benchmarks.spiess import spiess
from netrecover.columns import counts_table
from netrecover.od.inputs import route_inputs
from netrecover.od.measurements.measurements import parse_measurements

PAIR = ["origin", "destination"]
TARGETS = {"Roanoke": 26, "Roanoke with no prior": 26, "Fresno": 47, "Solent's cars": 70}


@cache
def roads(name):
    """The graph, counts, prior and options."""
    if name.startswith("Roanoke"):
        folder = DATA / "gmns" / "roanoke"
        prior = None if "no prior" in name else nr.read_demand(folder / "prior_land_use.csv.gz")
        return nr.read_network(folder), nr.read_counts(folder / "links_vol.csv"), prior, {}
    folder = DATA / "roads" / ("fresno" if name == "Fresno" else "solent")
    graph = nr.read_network(folder / "links.csv")
    if name == "Fresno":
        return (
            graph,
            nr.read_counts(folder / "counts.csv"),
            nr.read_demand(folder / "prior.csv"),
            {},
        )
    counts = pd.read_csv(folder / "counts_by_class.csv", usecols=["link", "two_way", "car"])
    prior = nr.read_demand(folder / "prior_car_gravity.csv")
    return graph, counts.rename(columns={"car": "count"}), prior, {"period_hours": 12}


def held_out(name, seed, fold):
    """Our squared misses and Spiess's, and our trips. Both directions of a road share a fold."""
    graph, counts, prior, options = roads(name)
    ends = {link: frozenset(nodes) for *nodes, link in graph.edges(data="link")}
    sites = pd.factorize(counts["link"].map(ends))[0]
    held = np.random.default_rng(seed).permutation(sites.max() + 1)[sites] % 5 == fold
    od = nr.recover_od(graph, counts[~held], prior, **options)
    start = od.prior if prior is None else prior
    routes, demand, *_ = route_inputs(graph, start, **options)
    rows = parse_measurements(counts_table(counts[held]), routes.base, demand)
    fits = (od.flows, od.routing), spiess(graph, counts[~held], start, **options)
    predicted = [rows.operator(routing).forward(t["flow"].to_numpy()) for t, routing in fits]
    return [*np.square(predicted - rows.count).sum(axis=1), od.x.sum() / od.prior.sum()]


def cross_validation():
    seeds = SEEDS if FULL else SEEDS[:1]
    for name, target in TARGETS.items():
        counts = roads(name)[1]["count"]
        folds = np.array(on_every_core(held_out, itertools.product([name], seeds, range(5))))
        squares = folds[:, :2].reshape(len(seeds), 5, 2).sum(axis=1)
        ours, theirs = (100 * np.sqrt(squares / len(counts)) / counts.mean()).T
        detail = f"by split {ours.round(1)}; Spiess {theirs.mean():.1f}"
        detail += f"; trips over the prior's {folds[:, 2].min():.2f} to {folds[:, 2].max():.2f}"
        yield Line(f"{name}: held-out RMSE, % of the mean count", ours.mean(), target, True, detail)


def from_totals(graph, true, prior):
    """The error over that of proportional fitting, and the intervals' coverage."""
    stops = sorted(set(true["origin"]) | set(true["destination"]))
    totals = [true.groupby(end)["flow"].sum().reindex(stops, fill_value=0) for end in PAIR]
    counts = pd.concat([side.rename("count").reset_index() for side in totals], ignore_index=True)
    od, true = nr.recover_od(graph, counts, prior), true.set_index(PAIR)["flow"]
    seed = od.prior_matrix if prior is not None else 1.0 * (od.prior_matrix > 0)
    fitted = nr.balance(seed, *totals).matrix.stack()
    ours, theirs = (flows.sub(true, fill_value=0).abs().sum() for flows in (od.x, fitted))
    ends = od.intervals()[od.x > 1e-9]
    covered = true.reindex(ends.index, fill_value=0).between(ends["lower"], ends["upper"])
    return ours / theirs, covered.mean(), covered.reindex(true.nlargest(20).index).mean()


def transit():
    folder, runs = DATA / "transit", {}
    graph = nr.read_network(folder / "bart" / "links.csv")
    years = {
        path.name[3:7]: nr.read_demand(path).query("origin != destination and flow > 0")
        for path in sorted(folder.glob("bart/od_*.csv"))
    }
    for (old, prior), (new, true) in itertools.combinations(years.items(), 2):
        stations = set(prior["origin"]) & set(true["origin"])
        both = (t[t[PAIR].isin(stations).all(axis=1)] for t in (true, prior))
        runs[f"BART {old} to {new}"] = from_totals(graph, *both)
    trips = pd.read_csv(folder / "xiamen" / "trips.csv").query("origin < destination")
    true = trips.groupby(PAIR).size().rename("flow").reset_index()
    runs["Xiamen"] = from_totals(
        nx.path_graph(true["destination"].max() + 1, nx.DiGraph), true, None
    )
    ratio, *coverages = (column for _, column in pd.DataFrame(runs).T.items())
    detail = f"mean {ratio.mean():.3f}; Xiamen {ratio['Xiamen']:.3f}"
    yield Line(
        "Totals alone: error over proportional fitting's, worst", ratio.max(), 1.03, True, detail
    )
    for cells, covered in zip(("all cells", "20 largest"), coverages, strict=True):
        detail = f"least {covered.min():.2f} ({covered.idxmin()}); Xiamen {covered['Xiamen']:.2f}"
        yield Line(f"  coverage of 90% intervals, {cells}", covered.mean(), 0.85, detail=detail)


def run():
    yield from cross_validation()
    yield from transit()
