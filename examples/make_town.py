"""Generate data/town: a small congested town, an outdated matrix, and counts with one fault.

Run it from the project folder: python examples/make_town.py
"""

from pathlib import Path

import numpy as np
import pandas as pd

import netrecover as nr

FOLDER = Path(__file__).resolve().parents[1] / "data" / "town"
COLUMNS, ROWS = 6, 4
BRIDGES = (1, 3)  # the rows in which a road crosses the river, which runs down the middle
MAIN_ROW = 1
# Each zone's name, the junction that it joins, and its homes and jobs in hundreds.
ZONES = [
    ("Westfield", (0, 0), 14, 3),
    ("Orchard", (0, 2), 12, 2),
    ("Hilltop", (1, 3), 10, 3),
    ("Station", (1, 1), 6, 12),
    ("Mill", (2, 0), 7, 6),
    ("Market", (2, 2), 5, 16),
    ("Harbour", (3, 0), 4, 14),
    ("College", (3, 3), 6, 10),
    ("Hospital", (4, 1), 5, 11),
    ("Meadow", (4, 2), 9, 3),
    ("Works", (5, 0), 2, 12),
    ("Eastgate", (5, 3), 15, 3),
]


def make_nodes(rng):
    """Junctions on a jittered grid, in km, and a node for each zone beside its junction."""
    places = {(i, j): 1.2 * np.array([i, j]) for i in range(COLUMNS) for j in range(ROWS)}
    places = {place: xy + rng.uniform(-0.2, 0.2, 2) for place, xy in places.items()}
    rows = [(junction(place), *xy, False, True) for place, xy in places.items()]
    rows += [(name, *(places[place] + 0.4), True, False) for name, place, *_ in ZONES]
    return pd.DataFrame(rows, columns=["node", "x", "y", "zone", "through"]).round(3)


def junction(place):
    return f"{'ABCDEF'[place[0]]}{place[1] + 1}"


def make_links(nodes):
    """Two-way streets, with weights in minutes and capacities in vehicles an hour."""
    roads = [(name, junction(place), 30, 4000) for name, place, *_ in ZONES]
    for i in range(COLUMNS):
        for j in range(ROWS):
            if i + 1 < COLUMNS and (i + 1 != COLUMNS // 2 or j in BRIDGES):
                speed, capacity = (50, 1200) if j == MAIN_ROW else (40, 650)
                roads.append((junction((i, j)), junction((i + 1, j)), speed, capacity))
            if j + 1 < ROWS:
                roads.append((junction((i, j)), junction((i, j + 1)), 35, 600))
    xy = nodes.set_index("node")[["x", "y"]]
    rows = []
    for one, other, speed, capacity in roads:
        length = float(np.linalg.norm(xy.loc[one] - xy.loc[other]))
        for ends in ((one, other), (other, one)):
            rows.append((*ends, 60 * length / speed, length, capacity, 0.5, 4))
    columns = ["source", "target", "weight", "length", "capacity", "b", "power"]
    return pd.DataFrame(rows, columns=columns).round(3)


def make_demand(graph, rng):
    """The true morning trips, and a matrix from some years before."""
    table = nr.route(graph).costs.reset_index()
    homes, jobs = ({zone[0]: zone[place] for zone in ZONES} for place in (2, 3))
    pull = table["origin"].map(homes) * table["destination"].map(jobs)
    trips = pull * np.exp(-0.1 * table["cost"]) * rng.lognormal(0, 0.2, len(table))
    true = table[["origin", "destination"]].assign(flow=6500 * trips / trips.sum())
    # Since then the town has grown by a fifth, and some districts by more than others.
    growth = [{zone: rng.lognormal(0, 0.25) for zone in homes} for _ in range(2)]
    earlier = true["flow"] / 1.2 / true["origin"].map(growth[0])
    earlier *= rng.lognormal(0, 0.15, len(true)) / true["destination"].map(growth[1])
    return true.round(1), true.assign(flow=earlier).round(1)


def make_counts(graph, true, rng):
    """Most of the busy streets, counted to within 3%. One counter reads ten times too much."""
    links = nr.route(graph, "equilibrium", demand=true).load(true)
    streets = links[(links[["source", "target"]].map(len) == 2).all(axis=1) & (links["flow"] > 30)]
    counts = streets.sample(frac=0.6, random_state=rng).sort_index()
    values = counts["flow"].to_numpy() * rng.normal(1, 0.03, len(counts))
    values[len(values) // 2] *= 10
    return counts[["source", "target"]].assign(count=values.round().astype(int))


def main(folder=FOLDER):
    rng = np.random.default_rng(1)
    folder.mkdir(parents=True, exist_ok=True)
    nodes = make_nodes(rng)
    nodes.to_csv(folder / "nodes.csv", index=False)
    make_links(nodes).to_csv(folder / "links.csv", index=False)
    graph = nr.read_network(folder / "links.csv", nodes=folder / "nodes.csv")
    true, prior = make_demand(graph, rng)
    true.to_csv(folder / "truth.csv", index=False)
    prior.to_csv(folder / "prior.csv", index=False)
    make_counts(graph, true, rng).to_csv(folder / "counts.csv", index=False)


if __name__ == "__main__":
    main()
