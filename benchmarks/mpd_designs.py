"""Simulated moment models.

A design maps a generator to the last parameter's true value, and a fit's arguments and options.
"""

from functools import cache, partial

import networkx as nx
import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

ERRORS = ("normal", "t3", "skewed", "heteroskedastic")


def draw(rng, strength, rows, instruments, endogeneity, errors, clusters=None):
    """`y = 1 + x + e`, with a mean first-stage F of `strength`. Clusters hold half the noise."""

    def noise(sample, columns):
        values = sample((rows, columns))
        return values if clusters is None else (values + sample((rows, columns))[clusters]) / 2**0.5

    def skewed(shape):
        return (rng.chisquare(3, shape) - 3) / 6**0.5

    sample = {"t3": lambda shape: rng.standard_t(3, shape) / 3**0.5}.get(errors)
    sample = skewed if "skewed" in errors else sample or rng.standard_normal
    z = noise(skewed if errors == "all skewed" else rng.standard_normal, instruments)
    error, other = noise(sample, 2).T
    x = z.sum(axis=1) * np.sqrt((strength - 1) / rows)
    x += endogeneity * error + np.sqrt(1 - endogeneity**2) * other
    if errors == "heteroskedastic":
        error = error * np.sqrt((1 + z[:, 0] ** 2) / 2)
    ones = np.ones(rows)
    return 1 + x + error, np.column_stack([ones, x]), np.column_stack([ones, z])


def trimmed_mse(slopes):
    """About a true value of 1, without the worst 5%, among which are samples with no estimate."""
    return np.sort((np.asarray(slopes) - 1) ** 2, axis=0)[: int(0.95 * len(slopes))].mean(axis=0)


def instrumented(strength, rows, instruments, endogeneity, errors, rng, size=None):
    clusters = None if size is None else np.arange(rows) // size
    y, x, z = draw(rng, strength, rows, instruments, endogeneity, errors, clusters)
    return 1.0, (y, x), {"instruments": z, "clusters": clusters}


def lognormal_regressors(rows, power, rng):
    """The error's size is the mean to this `power`, as in MacKinnon's study of robust errors."""
    x = np.column_stack([np.ones(rows), rng.lognormal(size=(rows, 4))])
    mean = x[:, :-1].sum(axis=1)
    return 0.0, (mean + mean**power * rng.standard_normal(rows), x), {}


def dynamic_panel(firms, periods, persistence, rng):
    effect, y = rng.standard_normal(firms), np.zeros((periods + 40, firms))
    for t in range(1, len(y)):
        y[t] = persistence * y[t - 1] + (1 - persistence) * effect + rng.standard_normal(firms)
    index = pd.MultiIndex.from_product([range(periods), range(firms)], names=["year", "firm"])
    data = pd.DataFrame({"y": y[40:].ravel()}, index)
    formula = "diff(y) ~ 0 + [lag(diff(y)) ~ gmm_lags(y, 2)]"
    return persistence, (formula, data), {"clusters": "firm"}


def twenty_clusters(regressor, rng):
    """Clusters of 5 to 100 rows. The regressor is constant within each."""
    cluster = np.repeat(range(20), np.geomspace(5, 100, 20).astype(int))
    x = {
        "normal": rng.standard_normal(20),
        "lognormal": rng.lognormal(size=20),
        "three treated": 1.0 * (rng.permutation(20) < 3),
    }[regressor][cluster]
    control, noise = rng.standard_normal((2, len(cluster)))
    y = control + 0.5 * rng.standard_normal(20)[cluster] + noise
    return 0.0, (y, np.column_stack([np.ones(len(y)), control, x])), {"clusters": cluster}


def two_way_panel(firms, years, clusters, rng):
    """An unbalanced panel with both effects. Clustered ways share shocks that no effect absorbs."""
    firm, year = np.divmod(np.flatnonzero(rng.random(firms * years) < 0.8), years)
    factors = {"firm": (firm, np.cos(year)), "year": (year, np.cos(firm))}

    def noise():
        shared = [
            rng.standard_normal(firms + years)[factors[w][0]] * factors[w][1] for w in clusters
        ]
        return rng.standard_normal(len(firm)) + sum(shared)

    data = pd.DataFrame({"firm": firm, "year": year} | {f"z{j}": noise() for j in range(3)})
    error = noise()
    data["x"] = data.z0 + data.z1 + data.z2 + 0.5 * error + noise() + np.sin(firm)
    data["y"] = data.x + error + np.sin(firm) + year
    return 1.0, ("y ~ [x ~ z0 + z1 + z2] | firm + year", data), {"clusters": clusters or None}


@cache
def _friendships(kind):
    schools = (nx.connected_watts_strogatz_graph(30, 4, 0.3, seed=seed) for seed in range(60))
    graph = {
        "schools": lambda: nx.disjoint_union_all(schools),
        "small world": lambda: nx.connected_watts_strogatz_graph(600, 6, 0.1, seed=0),
        "geometric": lambda: nx.random_geometric_graph(800, 0.055, seed=0),
        "hubs": lambda: nx.barabasi_albert_graph(1000, 2, seed=0),
    }[kind]()
    links = nx.to_scipy_sparse_array(graph, dtype=float)
    return graph, sp.csc_array(links / np.maximum(links.sum(axis=1), 1)[:, None])


def peer_effects(kind, rng):
    """The model of examples/peer_effects.py: friends share luck, and affect each other's grades."""
    graph, friends = _friendships(kind)
    study, luck = rng.standard_normal((2, len(graph)))
    own = 1 + study + 0.5 * (friends @ study) + 0.7 * (luck + friends @ luck)
    grade = spsolve(sp.eye_array(len(graph), format="csc") - 0.4 * friends, own)
    powers = [np.ones(len(graph)), study]
    for _ in range(3):
        powers.append(friends @ powers[-1])
    x, z = np.column_stack([*powers[:3], friends @ grade]), np.column_stack(powers)
    return 0.4, (grade, x), {"instruments": z, "dependence": graph}


def gravity(rng):
    origin, destination = np.nonzero(~np.eye(30, dtype=bool))
    size, distance = rng.standard_normal(30), rng.standard_normal(len(origin))
    mean = np.exp(size[origin] + size[destination] - 0.7 * distance)
    flow = rng.poisson(mean * rng.lognormal(-0.125, 0.5, len(mean)))
    data = pd.DataFrame({"flow": flow, "distance": distance, "o": origin, "d": destination})
    return -0.7, ("flow ~ distance | o + d", data), {"family": "poisson"}


def mismeasured(family, rng):
    """The outcome's mean misses by an error that moves with `x`, but not with the instruments."""
    z, error = rng.standard_normal((500, 3)), rng.choice([-1.0, 1.0], 500)
    x = 0.5 * z.sum(axis=1) + 0.5 * error + 0.5 * rng.standard_normal(500)
    if family == "poisson":
        y = rng.poisson(np.exp(1 + 0.5 * x) + 0.3 * error * np.exp(0.25 * z.sum(axis=1)) * 0.5)
    else:
        y = rng.random(500) < 1 / (1 + np.exp(-0.5 * x)) + 0.05 * error
    ones = np.ones(500)
    options = {"instruments": np.column_stack([ones, z]), "family": family}
    return 0.5, (1.0 * y, np.column_stack([ones, x])), options


DESIGNS = {
    "5 instruments, 100 rows": partial(instrumented, 21, 100, 5, 0.5, "heteroskedastic"),
    "10 instruments, 250 rows, all skewed": partial(instrumented, 21, 250, 10, 0.5, "all skewed"),
    "30 instruments, 250 rows, t3": partial(instrumented, 10, 250, 30, 0.5, "t3"),
    "30 weak instruments, 1,000 rows": partial(instrumented, 2.5, 1000, 30, 0.5, "normal"),
    "30 weak instruments, little endogeneity": partial(instrumented, 2.5, 500, 30, 0.1, "normal"),
    "100 instruments, 500 rows, skewed": partial(instrumented, 10, 500, 100, 0.5, "skewed"),
    "100 weak instruments, 1,000 rows": partial(instrumented, 2.5, 1000, 100, 0.5, "normal"),
    "lognormal regressors, 50 rows": partial(lognormal_regressors, 50, 1),
    "lognormal regressors, 200 rows": partial(lognormal_regressors, 200, 0),
    "dynamic panel, 140 by 8": partial(dynamic_panel, 140, 8, 0.5),
    "dynamic panel, 200 by 6, persistent": partial(dynamic_panel, 200, 6, 0.8),
    "20 clusters, 3 instruments": partial(instrumented, 70, 400, 3, 0.5, "normal", size=20),
    "20 clusters, 8 instruments": partial(instrumented, 70, 400, 8, 0.5, "normal", size=20),
    "20 unequal clusters": partial(twenty_clusters, "normal"),
    "20 unequal clusters, lognormal regressor": partial(twenty_clusters, "lognormal"),
    "20 unequal clusters, three treated": partial(twenty_clusters, "three treated"),
    "two effects, 100 by 8": partial(two_way_panel, 100, 8, []),
    "two effects, 50 by 8, by firm": partial(two_way_panel, 50, 8, ["firm"]),
    "two effects, 40 by 20, two-way": partial(two_way_panel, 40, 20, ["firm", "year"]),
    **{
        f"peer effects, {kind}": partial(peer_effects, kind)
        for kind in ("schools", "small world", "geometric", "hubs")
    },
    "Poisson gravity, 30 countries": gravity,
    "Poisson, 3 instruments": partial(mismeasured, "poisson"),
    "logit, 3 instruments": partial(mismeasured, "logit"),
}
