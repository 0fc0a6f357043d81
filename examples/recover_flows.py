"""From traffic counts to an origin-destination matrix, and a report to send.

The town of data/town has twelve zones, an outdated matrix, and counts on some of its roads, one
of them faulty. It is made up, so the true matrix is known too, and the estimate can be marked.

Run it as `python examples/recover_flows.py [FOLDER]`. The files go to FOLDER, by default `out`.
"""

import sys
from pathlib import Path

import netrecover as nr

town = Path(__file__).resolve().parents[1] / "data" / "town"
folder = Path(sys.argv[1] if len(sys.argv) > 1 else "out")
inputs = {"network": town / "links.csv", "counts": town / "counts.csv", "prior": town / "prior.csv"}

# 1. Read. The network is a networkx graph, and the other two are DataFrames.
network = nr.read_network(inputs["network"])
counts = nr.read_counts(inputs["counts"])
prior = nr.read_demand(inputs["prior"])

# 2. Estimate. These links have capacities, so trips are routed at equilibrium. How far to trust
# the counts and the prior is learned from the data.
od = nr.recover_od(network, counts, prior)
print(od.summary())

# 3. Look at the counts that were left out. `held_out` is what the other counts predict there.
print("\nSuspect counts", od.counts.loc[od.suspects, ["count", "held_out"]].round(), sep="\n")

# 4. Ask how sure the answer is. A zone's total is surer than any of its single flows.
largest = od.x.nlargest(3).index
print("\nThe largest flows, with 90% intervals", od.intervals(pairs=largest).round(), sep="\n")
print("\nTrips from each zone", od.intervals(sums="origins").head(3).round(), sep="\n")

# 5. Ask where one more counter would remove the most doubt.
print("\nWhere to count next", od.rank_measurements().head(3).round(2), sep="\n")

# 6. Mark the estimate. Counts say little about single cells, so some error always remains.
truth = nr.read_demand(town / "truth.csv").set_index(["origin", "destination"])["flow"]
print()
for name, flows in {"prior": od.prior, "estimate": od.x}.items():
    error = flows.sub(truth, fill_value=0).abs().sum() / truth.sum()
    print(f"The {name} is off the true matrix by {error:.0%}.")

# 7. Write the flows and the report. In a notebook, bokeh's `show(nr.plot(od))` draws its charts.
folder.mkdir(parents=True, exist_ok=True)
nr.write_demand(od.flows, folder / "flows.csv")
nr.write_report(od, folder / "report.html", inputs=inputs, title="Trips in the example town")
print(f"\nOpen {folder / 'report.html'} in a browser.")
