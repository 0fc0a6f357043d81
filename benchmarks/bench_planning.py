"""Vehicle classes, and periods of the day, estimated together and one by one."""

from dataclasses import replace

import numpy as np
import pandas as pd

import netrecover as nr
from benchmarks.harness import FULL, Line
from benchmarks.scenarios import (
    WORLDS,
    draw_counts,
    draw_prior,
    loaded,
    matrix_error,
    truth,
    world_graphs,
)

ALL_WORLDS = ("right", *WORLDS)
ENDS, PAIR = ["source", "target"], ["origin", "destination"]
SHARES = {"car": 0.7, "lgv": 0.12, "hgv": 0.06}
CLASSIFIED = 1 / 3  # of the count sites; the others count all vehicles


def vehicle_classes(graph):
    """A lorry pays as much for distance as for time on a usual link, and a van a quarter."""
    links = pd.DataFrame([link for *_, link in graph.edges(data=True)])
    pace = float((links["weight"] / links["length"]).median())
    return {
        "car": nr.VehicleClass(),
        "lgv": nr.VehicleClass(pcu=1.2, length_weight=pace / 4),
        "hgv": nr.VehicleClass(pcu=2.5, length_weight=pace),
    }


def varied(demand, rng, zones, cells):
    """A lognormal factor for each origin, destination and cell."""
    factor = rng.lognormal(0, cells, len(demand))
    for end in PAIR:
        codes = pd.factorize(demand[end])[0]
        factor *= rng.lognormal(0, zones, codes.max() + 1)[codes]
    return factor


def draw_matrices(demand, rng):
    """Each class's true trips, and a prior with errors that the classes share and of their own."""
    shared, true, prior = varied(demand, rng, 0.18, 0.14), {}, {}
    for name, share in SHARES.items():
        flow = share * demand["flow"] * varied(demand, rng, 0.0 if name == "car" else 0.3, 0.1)
        true[name] = demand.assign(flow=flow)
        error = rng.lognormal(-0.2, 0.2) * shared * varied(demand, rng, 0.18, 0.14)
        prior[name] = demand.assign(flow=flow * error)
    return true, prior


def class_flows(graph, demand, classes):
    """Link flows, with a column per class."""
    options = {"pairs": demand["car"], "demand": demand, "classes": classes, "gap": 1e-4}
    links = nr.route(graph, "equilibrium", **options).load(demand, skip_unrouted=True)
    return links.pivot_table("flow", ENDS, "class", "sum")[list(classes)]


def alone(graph, vehicle, counts, prior, room):
    """One class by itself, on the `room` that it has of each link's capacity."""
    own = graph.copy()
    for tail, head, link in own.edges(data=True):
        link["capacity"] *= room[tail, head] / vehicle.pcu
    return nr.recover_od(own, counts, prior, length_weight=vehicle.length_weight, period_hours=1).x


def trial(name, world, seed):
    """Each class's error over its prior's: estimated jointly, and alone in two ways."""
    real, rng = truth(name), np.random.default_rng([seed, ALL_WORLDS.index(world)])
    graph, classes = real.graph, vehicle_classes(real.graph)
    true, prior = draw_matrices(real.demand.query("origin != destination"), rng)
    graphs = world_graphs(graph, world, rng)
    flows = sum(class_flows(each, true, classes) for each in graphs) / len(graphs)
    sites = flows[real.links.set_index(ENDS)["road"] & (flows.sum(axis=1) > 0)]
    sites = sites.sample(frac=0.3, random_state=rng)
    cut = round(CLASSIFIED * len(sites))
    classified = sites[:cut] * rng.normal(1, 0.03, (cut, len(classes)))
    totals = sites[cut:].sum(axis=1) * rng.normal(1, 0.03, len(sites) - cut)
    counts = pd.concat([classified, totals.to_frame("all")]).rename_axis(columns=None).reset_index()
    joint = nr.recover_od(graph, counts, prior, classes=classes).x

    expected = class_flows(graph, prior, classes) + 1e-3 * pd.Series(SHARES)
    units = expected * [vehicle.pcu for vehicle in classes.values()]
    for each, vehicle in classes.items():
        room = (units[each] / units.sum(axis=1)).clip(lower=0.01)
        split = (totals * expected[each] / expected.sum(axis=1)).dropna()
        target, start = (table[each].set_index(PAIR)["flow"] for table in (true, prior))
        estimates = {
            "joint": joint.xs(each, level="class"),
            "classified": alone(graph, vehicle, classified[each], start, room),
            "split": alone(graph, vehicle, pd.concat([classified[each], split]), start, room),
        }
        scale = (start - target).abs().sum()
        errors = {how: (x - target).abs().sum() / scale for how, x in estimates.items()}
        yield {"network": name, "world": world, "class": each} | errors


def joint_classes():
    seeds = [("Anaheim", 0), *FULL * [("Anaheim", 1), ("Anaheim", 2), ("Winnipeg", 0)]]
    cases = [(name, world, seed) for name, seed in seeds for world in ALL_WORLDS]
    runs = pd.DataFrame([row for case in cases for row in trial(*case)])
    runs["routes"] = np.where(runs.pop("world") == "right", "right", "wrong")
    for key, errors in runs.groupby(["network", "routes", "class"], sort=False).mean().iterrows():
        yield Line(
            "{}, {} routes, {}: joint error over the prior's".format(*key),
            errors["joint"],
            round(min(errors["classified"], errors["split"]), 3),
            at_most=True,
            detail=f"alone {errors['classified']:.3f}, or {errors['split']:.3f} with totals split",
        )


def shared_periods(world):
    """Anaheim's morning, a lighter midday and the morning's reverse, counted at the same sites."""
    real, rng = truth("Anaheim"), np.random.default_rng(ALL_WORLDS.index(world))
    met, morning = world_graphs(real.graph, world, rng)[0], real.demand
    midday = morning.assign(flow=0.6 * morning["flow"] * rng.lognormal(0, 0.3, len(morning)))
    evening = morning.assign(origin=morning["destination"], destination=morning["origin"])
    day = {"am": morning, "midday": midday, "pm": evening}
    day = {name: loaded(met, trips, {}, 1e-5) for name, trips in day.items()}
    roads = np.all([period.links["road"] for period in day.values()], axis=0)
    counts, priors = {}, {}
    for name, period in day.items():
        sites = replace(period, links=period.links.assign(road=roads))
        exact = draw_counts(sites, np.random.default_rng(0), 0)
        counts[name] = exact.assign(count=exact["count"] * rng.normal(1, 0.03, len(exact)))
        priors[name] = draw_prior(period, rng, "zone")
    table = pd.concat(part.assign(period=name) for name, part in counts.items())
    together = nr.recover_od(real.graph, table, priors, periods=dict.fromkeys(day, 1))
    errors = [
        [
            matrix_error(period, od.flows) / matrix_error(period, priors[name])
            for od in (together[name], nr.recover_od(real.graph, counts[name], priors[name]))
        ]
        for name, period in day.items()
    ]
    shared, apart = np.mean(errors, axis=0)
    return Line(
        f"Three periods, {world}: error over the prior's", shared, detail=f"alone {apart:.3f}"
    )


def run():
    yield from joint_classes()
    yield from map(shared_periods, ["right", "costs 15%", "costs 30%", "junctions"])
