"""One small result of every kind. Each takes a `name`, which it uses as a label where it can."""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

import netrecover as nr

DATA = Path(__file__).resolve().parents[2] / "data"


def town(counts=None, **options):
    folder = DATA / "town"
    counts = nr.read_counts(folder / "counts.csv") if counts is None else counts
    options = {"prior": nr.read_demand(folder / "prior.csv")} | options
    return nr.recover_od(nr.read_network(folder / "links.csv"), counts, **options)


def by_class(name="hgv"):
    """The town with two classes, counted by class on some links and together on others."""
    graph, prior = (
        nr.read_network(DATA / "town" / "links.csv"),
        nr.read_demand(DATA / "town" / "prior.csv"),
    )
    classes = {"car": nr.VehicleClass(), name: nr.VehicleClass(pcu=2.5)}

    def split(table, column):
        shares = {"car": 0.9, name: 0.1}
        return pd.concat(
            table.assign(**{"class": c, column: s * table[column]}) for c, s in shares.items()
        )

    counts = nr.read_counts(DATA / "town" / "counts.csv")
    counts = pd.concat([split(counts[:25], "count"), counts[25:]], ignore_index=True)
    return nr.recover_od(graph, counts, split(prior, "flow"), classes=classes)


def by_period(name="pm"):
    """The town in two periods. The second has twice the hours, and half as much again traffic."""
    graph, prior = (
        nr.read_network(DATA / "town" / "links.csv"),
        nr.read_demand(DATA / "town" / "prior.csv"),
    )
    counts = nr.read_counts(DATA / "town" / "counts.csv")
    counts = pd.concat(
        [counts.assign(period="am"), counts[5:].eval("count = 1.5 * count").assign(period=name)]
    )
    prior = pd.concat(
        [prior.assign(period="am"), prior.eval("flow = 1.5 * flow").assign(period=name)]
    )
    return nr.recover_od(graph, counts, prior, periods={"am": 1, name: 2})


def city(side=30):
    """A grid of bent streets with 225 zones, 50,400 pairs and 120 counts."""
    rng = np.random.default_rng(0)
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side).to_directed())
    graph.graph["coordinate_unit"] = "metres"
    for node in graph:
        x, y = divmod(node, side)
        graph.add_node(node, x=400.0 * x, y=400.0 * y, zone=x % 2 == y % 2 == 0)
    for tail, head, edge in graph.edges(data=True):
        (x0, y0), (x1, y1) = (400.0 * np.array(divmod(node, side)) for node in (tail, head))
        bend = f"{(x0 + x1) / 2 + 30} {(y0 + y1) / 2 + 30}"
        edge.update(weight=rng.uniform(1, 2), geometry=f"LINESTRING ({x0} {y0}, {bend}, {x1} {y1})")
    routing = nr.route(graph, "shortest")
    prior = 20 * np.exp(-routing.costs / 8)
    growth = rng.lognormal(0.2, 0.2, len(routing.zones))[routing.pairs.codes[0]]
    counts = routing.load(prior * growth).query("flow > 100").sample(120, random_state=0)
    return nr.recover_od(routing, counts.rename(columns={"flow": "count"}), prior)


def wheel(name, placed=False):
    graph = nx.relabel_nodes(nx.wheel_graph(6), {0: name, **{n: f"n{n}" for n in range(1, 6)}})
    if placed:
        for node, (x, y) in nx.shell_layout(graph, [[name], list(graph)[1:]]).items():
            graph.add_node(node, x=x, y=y)
    return graph.to_directed()


def demand(routing, seed=0):
    return pd.Series(
        np.random.default_rng(seed).uniform(50, 400, len(routing.pairs)), routing.pairs
    )


def counted(routing, seed=0):
    return routing.load(demand(routing, seed)).rename(columns={"flow": "count"})


def flows(name):
    routing = nr.route(wheel(name, placed=True))
    return nr.recover_od(routing, counted(routing).iloc[:14], demand(routing, 1))


def flows_without_coordinates(name):
    routing = nr.route(wheel(name))
    return nr.recover_od(routing, counted(routing), exact=True)


def flows_without_a_network(name):
    shares = [("l1", name, "b"), ("l2", name, "b"), ("l2", "b", "c"), (name, "c", "b")]
    routing = nr.Routing.from_frame(pd.DataFrame(shares, columns=["link", "origin", "destination"]))
    return nr.recover_od(routing, {"l1": 100, "l2": 250, name: 40})


def series(name):
    routing = nr.route(wheel(name))
    times = pd.date_range("2026-03-02", periods=36, freq="h")
    loads = [
        counted(routing, hour).assign(time=time).eval(f"count = count * {2 + np.sin(hour / 4)}")
        for hour, time in enumerate(times)
    ]
    return nr.recover_od(routing, pd.concat(loads))


def forecast(name):
    return series(name).forecast(6)


def recovery(name):
    rng = np.random.default_rng(0)
    matrix = pd.DataFrame(rng.random((5, 8)), [name, *"bcde"], [name, *"tuvwxyz"])
    return nr.recover(matrix, matrix @ rng.dirichlet(np.full(8, 5.0)), sd=0.002)


def balanced(name):
    labels = [name, "b", "c"]
    prior = pd.DataFrame([[5, 3, 2], [1, 6, 2], [2, 2, 7]], labels, labels)
    return nr.balance(prior, [12, 9, 11], [9, 12, 11])


def raked(name):
    index = pd.MultiIndex.from_product(
        [[name, "b", "c"], ["young", "old"], ["m", "f"]], names=[name, "age", "sex"]
    )
    rng = np.random.default_rng(0)
    prior = pd.Series(rng.uniform(20, 90, 12), index)
    truth = prior * rng.lognormal(0.1, 0.2, 12)
    return nr.balance(prior, margins=[truth.groupby(level=axes).sum() for axes in ([0, 1], [1, 2])])


def survey(name):
    rng = np.random.default_rng(0)
    people = pd.DataFrame(
        {"age": rng.choice([name, "old"], 200), "sex": rng.choice(["m", "f"], 200)}
    )
    ages, sexes = pd.Series({name: 700, "old": 300}), pd.Series({"m": 480, "f": 520})
    return nr.balance(people, margins=[ages.rename_axis("age"), sexes.rename_axis("sex")])


def transitions(name, steps=8):
    matrix = np.array([[0.8, 0.15, 0.05], [0.05, 0.7, 0.25], [0.1, 0.02, 0.88]])
    shares = [np.linalg.matrix_power(matrix, step)[0] for step in range(steps)]
    return nr.recover_transitions(pd.DataFrame(shares, range(2000, 2000 + steps), [name, "b", "c"]))


def routing(name):
    return nr.route(wheel(name))


def equilibrium(name, classes=None):
    graph = wheel(name, placed=True)
    for attribute, value in {"capacity": 400, "b": 0.5, "power": 4}.items():
        nx.set_edge_attributes(graph, value, attribute)
    trips = demand(nr.route(graph))
    trips = dict.fromkeys(classes, trips / 3) if classes else trips
    return nr.route(graph, "equilibrium", demand=trips, classes=classes)


def equilibrium_by_class(name):
    return equilibrium(name, {"car": nr.VehicleClass(), name: nr.VehicleClass(pcu=2)})


def paths(name):
    return nr.path_ensemble(wheel(name), "n1", "n3", mean_cost=2.6)


def sample(size=400, strength=1.0, leak=0.0):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(size, 5)), columns=["z1", "z2", "z3", "e", "v"])
    data["w"] = strength * (data.z1 + data.z2 + data.z3) + data.v + 0.5 * data.e
    return data.assign(y=1 + 2 * data.w + leak * data.z1 + data.e)


def model(name):
    data = sample()
    regressors = pd.DataFrame({"one": 1.0, name: data.w})
    return nr.fit_mpd(data.y, regressors, instruments=data[["z1", "z2", "z3"]].assign(one=1.0))


def combination(name):
    return nr.combine_mpd(model(name))


def hypothesis(name):
    return model(name).test({name: 2.0})


def confidence_set(name):
    return nr.weak_instrument_interval("y ~ [w ~ z1 + z2 + z3]", sample())


def dirichlet(name):
    prior = nr.Dirichlet(1, outcomes=[name, "medium", "large"])
    return prior.update(counts=[11, 2, 7], f=[1, 2, 3], mean=2.3)


def discrete(name):
    rng = np.random.default_rng(0)
    draws = pd.DataFrame({name: rng.normal(size=2000), "kind": rng.choice([name, "b"], 2000)})
    return nr.Discrete(draws).update(f=draws[name], mean=0.5)


def ensemble(name):
    return nr.fit_ensemble(nx.relabel_nodes(nx.les_miserables_graph(), {"Valjean": name}), "both")


def ensemble_test(name):
    def statistic(graph):
        return nx.transitivity(graph)

    statistic.__name__ = name
    return nr.fit_ensemble(nx.karate_club_graph()).test(statistic, 100, seed=0)


def comparison(name):
    return nr.compare(flows(name), [-1, 0, 1], truth=demand(nr.route(wheel(name))))


def comparison_of_models(name):
    return nr.compare(model(name), [-1, 0, nr.Mixture(0.5)])


KINDS = [
    *(flows, flows_without_a_network, series, forecast),
    *(recovery, balanced, raked, survey, transitions, routing, equilibrium_by_class, paths),
    *(model, combination, hypothesis, confidence_set, dirichlet, discrete),
    *(ensemble, ensemble_test, comparison, comparison_of_models),
]
