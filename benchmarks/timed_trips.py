"""Counts of trips that take time: a morning on BART, and a SUMO simulation of San Jose."""

import subprocess
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd

import netrecover as nr
from benchmarks.harness import DATA
from benchmarks.traffic import lagged_counts


def bart_morning():
    """The network, link counts for 20 slices of 15 minutes, the true day, and the true flows."""
    folder = DATA / "transit" / "bart"
    graph = nr.read_network(folder / "links.csv")
    day = nr.read_demand(folder / "od_2019-05.csv").query("origin != destination and flow > 0")
    day = day.set_index(["origin", "destination"])["flow"]
    # Ten earlier slices put trips under way at the start.
    flows = np.outer(0.002 + 0.02 * np.exp(-(((np.arange(-10, 20) - 9) / 3.5) ** 2) / 2), day)
    counts = lagged_counts(graph, day.index, flows, 15).filter(like="->")[10:]
    times = pd.date_range("2019-05-01 06:00", periods=20, freq="15min")
    return graph, counts.set_axis(times), day, flows[10:]


def simulated_san_jose(seed, minutes=5, slices=12):
    """The network, SUMO's counts at the real detectors, the mean demand, and the true flows."""
    import sumo

    folder, random = DATA / "roads" / "san_jose", np.random.default_rng(seed)
    graph = nr.read_network(folder / "net.xml", zones=folder / "taz.xml")
    routing = nr.route(graph, "shortest")
    pairs = routing.pairs[routing.routed]
    mean = pd.Series(random.lognormal(0, 1, len(pairs)), pairs)
    mean *= 80 * minutes / mean.sum()
    profile = 0.3 + 1.5 * np.exp(-(((np.arange(slices) - slices / 2.5) / 2) ** 2) / 2)
    flows = random.poisson(np.outer(profile, mean))
    rows, columns = (np.repeat(part, flows[flows > 0]) for part in np.nonzero(flows))
    departures = 60 * minutes * (rows + random.random(rows.size))
    trips = (
        f'<trip id="{n}" depart="{departures[n]:.1f}" fromTaz="{pairs[columns[n]][0]}" '
        f'toTaz="{pairs[columns[n]][1]}" departLane="best" departSpeed="max"/>'
        for n in np.argsort(departures)
    )
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        (work / "trips.xml").write_text(f"<routes>{''.join(trips)}</routes>")
        detectors = f'<edgeData id="all" period="{60 * minutes}" file="counts.xml"/>'
        (work / "detectors.xml").write_text(f"<additional>{detectors}</additional>")
        command = [Path(sumo.SUMO_HOME, "bin", "sumo"), "-n", folder / "net.xml", "-r", "trips.xml"]
        command += [
            "-a",
            f"{folder / 'taz.xml'},detectors.xml",
            "--end",
            str(60 * minutes * slices),
        ]
        command += ["--seed", str(seed), "--xml-validation", "never", "--ignore-route-errors"]
        command += ["--tripinfo-output", "made.xml", "--tripinfo-output.write-unfinished"]
        subprocess.run(command, cwd=work, check=True, capture_output=True)
        # A vehicle departs when there is room for it, which may be later than planned, or never.
        flows[:] = 0
        for trip in ElementTree.parse(work / "made.xml").getroot().iter("tripinfo"):
            if (second := float(trip.get("depart"))) >= 0:
                flows[int(second // (60 * minutes)), columns[int(trip.get("id"))]] += 1
        intervals = ElementTree.parse(work / "counts.xml").getroot().iter("interval")
        counts = pd.DataFrame(
            {e.get("id"): int(e.get("entered")) + int(e.get("departed")) for e in interval}
            for interval in intervals
        )
    counts = counts[pd.read_csv(folder / "counts.csv", dtype=str)["link"].unique()]
    times = pd.date_range("2022-10-10 07:00", periods=slices, freq=f"{minutes}min")
    return graph, counts.set_axis(times), mean, flows
