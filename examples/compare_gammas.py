"""Which gamma should I take, and does it matter?

Run it as `python examples/compare_gammas.py [FOLDER]`. It writes a report into FOLDER (out/).
"""

import sys
from pathlib import Path

import networkx as nx
import numpy as np

import netrecover as nr

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "out")
folder.mkdir(parents=True, exist_ok=True)
rng = np.random.default_rng(3)

# A grid of streets with 16 zones, and a true demand that we will pretend not to know.
streets = nx.convert_node_labels_to_integers(nx.grid_2d_graph(8, 8)).to_directed()
for link in streets.edges.values():
    link["weight"] = rng.uniform(1, 3)
routing = nr.route(streets, zones=rng.choice(64, 16, replace=False).tolist())
truth = routing.pairs.to_frame(index=False).assign(flow=rng.lognormal(4, 1, len(routing.pairs)))

# Half of the links are counted.
counts = routing.load(truth).rename(columns={"flow": "count"}).sample(frac=0.5, random_state=0)

# Gamma is a belief about how the prior is wrong. Here are two priors that are right but for one
# pair in twenty: one misses new trips (holes), and one keeps trips that have gone (spikes).
wrong = rng.random(len(truth)) < 0.05
for name, factor in {"holes": 1 / 20, "spikes": 20}.items():
    prior = truth.assign(flow=truth["flow"] * np.where(wrong, factor, 1))
    fit = nr.recover_od(routing, counts, prior, exact=True)

    # Each gamma is scored on counts that it did not see. The truth only adds a column that shows
    # how good the choice was: real users have none.
    comparison = nr.compare(fit, [-2, -1, -0.5, 0, 0.5, 1, nr.Mixture(0.5)], truth=truth)
    print(f"\nA prior with {name}\n")
    print(comparison.summary())
    nr.write_report(comparison, folder / f"compare_{name}.html")

# A negative gamma lets a few cells grow a long way, which fills holes. A positive one lets a few
# fall to nothing, which removes spikes. To take the winner without looking, ask for "auto".
chosen = nr.recover_od(routing, counts, prior, divergence="auto", exact=True)
print(f"\nFor the prior with spikes, auto takes {chosen.divergence}.")

# Or hedge: a convex combination of the answers still meets every count.
print(comparison.weights.round(2).to_string())
