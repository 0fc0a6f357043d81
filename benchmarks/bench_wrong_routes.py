"""The default estimate where travellers meet other costs than the network states."""

import itertools

import numpy as np
import pandas as pd

import netrecover as nr
from benchmarks.bench_od import NETWORKS, SEEDS, by_network, on_every_core
from benchmarks.harness import FULL, Line
from benchmarks.scenarios import WORLDS, draw_counts, draw_prior, in_world, matrix_error, truth
from benchmarks.spiess import spiess

ENDS = ["source", "target"]


def link_flows(routing, flows):
    return routing.load(flows, skip_unrouted=True).groupby(ENDS)["flow"].sum()


def trial(name, world, seed):
    """Both kinds of prior in one world, by the default estimate and by Spiess's method."""
    rng = np.random.default_rng([seed, WORLDS.index(world), 15])
    real = in_world(truth(name), world, rng)
    counts, runs = draw_counts(real, rng, 0.03), []
    true = real.links[real.links["road"]].drop(counts.index).set_index(ENDS)["flow"]
    for kind in ("zone", "nearly right"):
        prior = draw_prior(real, rng, kind)
        od = nr.recover_od(real.graph, counts, prior, **real.options)
        run = {"network": name, "world": world, "prior": kind}
        peer = spiess(real.graph, counts, prior, **real.options)
        for who, (flows, routing) in {"": (od.flows, od.routing), "Spiess ": peer}.items():
            run[f"{who}ratio"] = matrix_error(real, flows) / matrix_error(real, prior)
            run[f"{who}links"] = (
                abs(link_flows(routing, flows)[true.index] - true).sum() / true.sum()
            )
        cells = real.demand["flow"].to_numpy()
        covered = real.demand["flow"].between(*od.intervals().to_numpy().T[:2])
        run |= {"all cells": covered.mean(), "20 largest": covered[np.argsort(-cells)[:20]].mean()}
        runs.append(run | {"accused": len(od.suspects) / len(counts)})
    return runs


def fit_to_counts(name, world):
    """The RMSE on the counts, and the divergence from the prior, over those of Spiess's method."""
    rng = np.random.default_rng([WORLDS.index(world), 16])
    real = in_world(truth(name), world, rng)
    counts, prior = draw_counts(real, rng, 0.03), draw_prior(real, rng, "zone")
    od = nr.recover_od(real.graph, counts, prior, target="counts", **real.options)
    values, figures = counts.set_index(ENDS)["count"], []
    for flows, routing in (
        (od.flows, od.routing),
        spiess(real.graph, counts, prior, **real.options),
    ):
        misses = link_flows(routing, flows)[values.index] - values
        distance = nr.CressieRead(0)(flows["flow"].to_numpy(), prior["flow"].to_numpy())
        figures.append([np.sqrt(np.mean(misses**2)), distance])
    return np.divide(*figures)


def run():
    networks = NETWORKS if FULL else NETWORKS[:2]
    found = on_every_core(trial, itertools.product(networks, WORLDS, SEEDS))
    runs = pd.DataFrame(itertools.chain(*found))
    for kind, mean, worst in (("zone", 0.7, 1.0), ("nearly right", None, 1.1)):
        some = runs[runs["prior"] == kind]
        name = f"Matrix error over the prior's, {kind} priors"
        yield Line(name, some["ratio"].mean(), mean, True, by_network(some))
        beyond = some[some["ratio"] > worst]
        detail = f"{len(beyond)} of {len(some)} beyond: {by_network(beyond)}"
        yield Line("  worst run", some["ratio"].max(), worst, True, detail)
        detail = by_network(some, "Spiess ratio")
        yield Line("  Spiess's method", some["Spiess ratio"].mean(), detail=detail)
    name = "Error on uncounted roads, as a share of their flow"
    yield Line(name, runs["links"].mean(), 0.09, True, by_network(runs, "links"))
    detail = by_network(runs, "Spiess links")
    yield Line("  Spiess's method", runs["Spiess links"].mean(), detail=detail)
    for cells in ("all cells", "20 largest"):
        name = f"Coverage of 90% intervals, {cells}"
        yield Line(name, runs[cells].mean(), 0.85, detail=by_network(runs, cells))
        detail = f"{(runs[cells] < 0.75).sum()} of {len(runs)} runs under 0.75"
        yield Line("  worst run", runs[cells].min(), 0.75, detail=detail)
    yield Line("Share of sound counts named as broken", runs["accused"].mean())

    ratios = np.array(on_every_core(fit_to_counts, itertools.product(networks[:3], WORLDS)))
    both = f"both under 1 in {(ratios < 1).all(axis=1).sum()} of {len(ratios)}"
    for name, column in zip(("RMSE", "divergence"), ratios.T, strict=True):
        detail = f"{column.min():.2f} to {column.max():.2f}; {both}"
        yield Line(f'target="counts": {name} over Spiess\'s', np.median(column), 1, True, detail)
