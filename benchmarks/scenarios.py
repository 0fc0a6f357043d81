"""Trials with a known truth: a real network, some counts, and a prior with a set error."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

import netrecover as nr
from benchmarks.harness import DATA

# The published flows of this network are an equilibrium of a cost that its files do not state.
COSTS = {"Chicago-Sketch": {"length_weight": 0.04, "toll_weight": 0.02}}


@dataclass(frozen=True)
class Truth:
    graph: object
    demand: pd.DataFrame
    links: pd.DataFrame  # source, target, flow, and whether it is a road in use
    lengths: np.ndarray  # of each row of the demand
    options: dict


@cache
def truth(name):
    """A network of the Transportation Networks for Research collection, with its matrix."""
    folder = DATA / "tntp" / name
    graph = nr.read_network(next(folder.glob("*_net.tntp")))
    demand = nr.read_demand(next(folder.glob("*_trips.tntp"))).query("flow > 0")
    return loaded(graph, demand, COSTS.get(name, {}))


def loaded(graph, demand, options, gap=1e-8):
    demand = demand.reset_index(drop=True)
    routing = nr.route(graph, "equilibrium", pairs=demand, demand=demand, gap=gap, **options)
    links = routing.load(demand, skip_unrouted=True)
    links = links.groupby(["source", "target"], as_index=False)["flow"].sum()
    zones = {node for node, is_zone in graph.nodes(data="zone") if is_zone}
    road = ~links["source"].isin(zones) & ~links["target"].isin(zones)
    links["road"] = (road if road.any() else True) & (links["flow"] > 1e-6)
    return Truth(graph, demand, links, routing.costs.to_numpy(), options)


WORLDS = ("costs 15%", "costs 30%", "spread", "junctions")


def world_graphs(graph, world, rng):
    """The costs that travellers really meet: a graph for each equal group of them."""

    def misjudged(base, sigma):
        other = base.copy()
        for *_, link in other.edges(data=True):
            link["weight"] *= rng.lognormal(0, sigma)
        return other

    if world == "spread":
        common = misjudged(graph, 0.1)
        return [misjudged(common, 0.3) for _ in range(8)]
    if world != "junctions":
        return [misjudged(graph, {"right": 0, "costs 15%": 0.15, "costs 30%": 0.3}[world])]
    other, zones = graph.copy(), {node for node, is_zone in graph.nodes(data="zone") if is_zone}
    zones = set() if len(zones) == len(graph) else zones
    usual = np.median(
        [t for *ends, t in graph.edges(data="weight") if t and zones.isdisjoint(ends)]
    )
    slow = [node for node in graph if node not in zones and rng.random() < 0.3]
    delays = dict(zip(slow, rng.exponential(usual, len(slow)), strict=True))
    for _, head, link in other.edges(data=True):
        if head in delays:  # traffic does not lengthen that delay
            link["b"] *= link["weight"] / (link["weight"] + delays[head])
            link["weight"] += delays[head]
        link["capacity"] *= rng.lognormal(0, 0.15)
    return [other]


def in_world(real, world, rng):
    """The same network and matrix, with the flows of travellers who meet other costs."""
    graphs = world_graphs(real.graph, world, rng)
    groups = [loaded(graph, real.demand, real.options, 1e-5).links for graph in graphs]
    flows = np.mean([links["flow"] for links in groups], axis=0)
    roads = np.any([links["road"] for links in groups], axis=0)
    return replace(real, links=real.links.assign(flow=flows, road=roads))


def draw_counts(real, rng, noise, share=0.3):
    roads = real.links[real.links["road"]]
    counts = roads.iloc[np.sort(rng.choice(len(roads), round(share * len(roads)), replace=False))]
    values = counts["flow"] * (1 + noise * rng.standard_normal(len(counts)))
    return counts[["source", "target"]].assign(count=values)


def break_some(counts, rng, share=0.03):
    """The counts with some multiplied by 10 or set to 0, and the labels of those."""
    rows = rng.choice(len(counts), max(1, round(share * len(counts))), replace=False)
    values = counts["count"].to_numpy().copy()
    values[rows] *= rng.choice([0, 10], rows.size)
    labels = counts.iloc[rows][["source", "target"]].itertuples(index=False, name=None)
    return counts.assign(count=values), set(labels)


def draw_prior(real, rng, kind):
    """The true matrix with one kind of error."""
    demand, size = real.demand, len(real.demand)
    origin, destination = (pd.factorize(demand[end])[0] for end in ("origin", "destination"))

    def lognormal(sigma, codes=None):
        factors = np.exp(sigma * rng.standard_normal(size))
        return factors if codes is None else factors[codes]

    def by_length():
        lengths = np.nan_to_num(real.lengths, posinf=0)
        return np.exp(-0.4 * (lengths / np.average(lengths, weights=demand["flow"]) - 1))

    def by_sector():  # zones are numbered roughly by where they lie
        ends = [(demand[end].rank(method="dense", pct=True) * 4.999) for end in demand.columns[:2]]
        return lognormal(0.4, 5 * ends[0].astype(int) + ends[1].astype(int))

    def surveyed():
        rate = 3 * size / demand["flow"].sum()
        return (rng.poisson(rate * demand["flow"]) + 0.1) / (rate * demand["flow"] + 0.1)

    factors = {
        "cell": lambda: lognormal(0.5),
        "zone": lambda: (
            0.8 * lognormal(0.25, origin) * lognormal(0.25, destination) * lognormal(0.2)
        ),
        "level": lambda: 1.5 * lognormal(0.1),
        "distance": lambda: by_length() * lognormal(0.15),
        "sector": lambda: by_sector() * lognormal(0.15),
        "holes": lambda: np.where(rng.random(size) < 0.2, 0.02, 1) * lognormal(0.15),
        "survey": surveyed,
        "nearly right": lambda: lognormal(0.1),
    }
    return demand.assign(flow=demand["flow"] * factors[kind]())


def matrix_error(real, flows):
    """The sum of absolute errors of a table of flows."""
    true, estimate = (t.set_index(["origin", "destination"])["flow"] for t in (real.demand, flows))
    return true.sub(estimate, fill_value=0).abs().sum()
