"""The default estimate on regional networks, and from thousands of counts.

With --full, it adds Chicago regional, 20,000 counts, and version 0.1.0 beside this one.
"""

from dataclasses import replace

import numpy as np

from benchmarks.bench_regional import equilibria, region
from benchmarks.city import ENDS, city
from benchmarks.harness import FULL, Line, speedup
from benchmarks.scenarios import draw_counts, draw_prior, loaded, matrix_error, world_graphs
from benchmarks.versions import in_version


def link_error(links, true):
    true = true.set_index(ENDS)["flow"]
    return abs(links[true.index] - true).sum() / true.sum()


def wrong_times(name, seed, **how):
    """An estimate from a zone prior and 2,000 counts, where link times are off by 15%."""
    (graph, demand, weights), rng = region(name), np.random.default_rng([seed, 21])
    (met,) = world_graphs(graph, "costs 15%", rng)
    real = replace(loaded(met, demand, weights, 1e-4), graph=graph)
    counts = draw_counts(real, rng, 0.03, 2000 / real.links["road"].sum())
    prior = draw_prior(real, rng, "zone")
    run = in_version("estimate", graph, counts, prior, **weights, **how)
    run["error"] = matrix_error(real, run["flows"]) / matrix_error(real, prior)
    run["links"] = link_error(run["links"], real.links.query("road").drop(counts.index))
    return run


def each_of(runs, figure):
    return ", ".join(f"{run[figure]:.3g}" for run in runs)


def afterwards(run, names):
    for name in names:
        detail = "silent for {silence:.1f} s, peak {peak:.1f} GB".format(**run[name])
        yield Line(f"  then {name}(): seconds", run[name]["seconds"], detail=detail)


def austin():
    runs = [wrong_times("Austin", seed) for seed in range(3)]
    seconds, error, links = ([run[n] for run in runs] for n in ("seconds", "error", "links"))
    cold = equilibria("Austin", 1e-4)[0]["seconds"]
    detail = f"{each_of(runs, 'seconds')} s against {cold:.3g} s"
    yield Line("Austin: time, in cold equilibria", np.median(seconds) / cold, 15, True, detail)
    yield Line("  error over the prior's", np.mean(error), 0.8, True, each_of(runs, "error"))
    yield Line("  error on uncounted roads", np.mean(links), detail=each_of(runs, "links"))
    yield Line("  longest seconds without progress", max(run["silence"] for run in runs), 5, True)
    yield Line("  peak GB", max(run["peak"] for run in runs))
    if FULL:
        old = wrong_times("Austin", 0, released=True)
        cold = equilibria("Austin", 1e-4, released=True)[0]["seconds"]
        yield Line("  time, in 0.1.0's cold equilibria", np.median(seconds) / cold, 15, True)
        detail = "{seconds:.3g} s; error {error:.3g}, on roads {links:.3g}".format(**old)
        yield Line(
            "  0.1.0's time on the first seed, in those", old["seconds"] / cold, detail=detail
        )


def chicago():
    run = wrong_times("chicago-regional", 0, then=["summary", "intervals"])
    yield Line("Chicago regional: minutes", run["seconds"] / 60, 12, True)
    yield Line("  peak GB", run["peak"], 8, True)
    yield Line("  error over the prior's", run["error"], detail=f"on roads {run['links']:.3g}")
    yield Line("  longest seconds without progress", run["silence"], 5, True)
    yield from afterwards(run, ["summary", "intervals"])


def no_prior(*size, **how):
    world = city(*size)
    run = in_version("estimate", world.graph, world.counts, None, **how)
    error = matrix_error(world, run["flows"]) / world.demand["flow"].sum()
    run["detail"] = f"error {error:.3f}, on roads {link_error(run['links'], world.others):.3f}"
    return run


def many_counts():
    few, many = (no_prior(45, 300, counts) for counts in (600, 6000))
    detail = f"{many['seconds']:.3g} s against {few['seconds']:.3g} s; {many['detail']}"
    yield Line(
        "No prior: 6,000 counts over 600", many["seconds"] / few["seconds"], 15, True, detail
    )
    if FULL:
        old = no_prior(45, 300, 6000, released=True)
        yield speedup("  against 0.1.0", many["seconds"], old["seconds"], 4, f"({old['detail']})")
        run = no_prior(100, 500, 20_000, then=["summary", "intervals", "score"])
        yield Line("No prior, 20,000 counts: seconds", run["seconds"], detail=run["detail"])
        yield from afterwards(run, ["summary", "intervals", "score"])


def run():
    yield from austin()
    if FULL:
        yield from chicago()
    yield from many_counts()
