"""A month of 5-minute polls on 250 routers: `python -m benchmarks.large_series FOLDER`."""

import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

import netrecover as nr
from benchmarks.traffic import backbone


def true_flows(pairs, polls):
    """The flows of each poll in turn: they follow the day, and wander about their own means."""
    random, (origins, destinations) = np.random.default_rng(1), pairs.codes
    sizes, phases = (
        random.lognormal(0, 0.8, (2, origins.max() + 1)),
        random.normal(0, 0.4, origins.max() + 1),
    )
    means = sizes[0][origins] * sizes[1][destinations] * random.lognormal(0, 0.8, len(pairs))
    wander = random.normal(size=len(pairs))
    for poll in range(polls):
        wander = 0.8 * wander + 0.6 * random.normal(size=len(pairs))
        yield (
            means
            * (1 + 0.5 * np.sin(2 * np.pi * poll / 288 + phases))[origins]
            * np.exp(0.25 * wander)
        )


def write(folder, routers=250, polls=8640):
    """Write links.csv and loads.csv."""
    graph = backbone(routers, np.random.default_rng(0), 0)
    routing = nr.route(graph, "shortest")
    operator = routing.operator(np.eye(len(routing.links)), range(routers), range(routers))
    names = [f"{a}->{b}" for a, b in routing.links]
    names += [f"{end} {zone}" for end in ("src", "dst") for zone in routing.zones]
    loads = [operator.forward(flows) for flows in true_flows(routing.pairs, polls)]
    times = pd.date_range("2026-04-01", periods=polls, freq="5min", name="time")
    pd.DataFrame(loads, times, names).to_csv(folder / "loads.csv", float_format="%.7g")
    nx.to_pandas_edgelist(graph).assign(directed=True).to_csv(folder / "links.csv", index=False)


if __name__ == "__main__":
    write(Path(sys.argv[1]), *map(int, sys.argv[2:]))
