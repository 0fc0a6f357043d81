"""Reading and writing, beside pandas on clean files that need none of our checks."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import netrecover as nr
from benchmarks.harness import DATA, Line, speedup, timed


def long_demand(zones):
    origins, destinations = np.divmod(np.arange(zones**2), zones)
    flows = np.random.default_rng(0).gamma(0.5, 40, zones**2).round(4)
    return pd.DataFrame({"origin": origins + 1, "destination": destinations + 1, "flow": flows})


def wide_loads(times, links):
    loads = np.random.default_rng(1).gamma(2, 1e5, (times, links)).round(1)
    stamps = pd.date_range("2024-01-01", periods=times, freq="5min", name="time")
    return pd.DataFrame(loads, stamps, [f"link {number}" for number in range(links)])


def slowdown(name, ours, theirs):
    (our_time, _), (their_time, _) = timed(ours), timed(theirs)
    detail = f"{our_time:.3g} s against {their_time:.3g} s"
    return Line(f"{name}, time over pandas.read_csv's", our_time / their_time, 2, True, detail)


def tables(folder):
    demand, path = long_demand(1000), folder / "table.csv"
    ours, _ = timed(lambda: nr.write_table(demand, path), repeats=2)
    theirs, _ = timed(lambda: demand.to_csv(path, index=False), repeats=2)
    yield speedup("Write 1e6 rows of CSV, against DataFrame.to_csv", ours, theirs)
    yield slowdown("Read 1e6 flows", lambda: nr.read_demand(path), lambda: pd.read_csv(path))
    yield slowdown("Read 1e6 rows", lambda: nr.read_table(path), lambda: pd.read_csv(path))

    nr.write_table(demand.sample(frac=1, random_state=0), path)
    yield slowdown(
        "Read 1e6 flows in no order", lambda: nr.read_demand(path), lambda: pd.read_csv(path)
    )

    german = {"sep": ";", "decimal": ",", "encoding": "cp1252"}
    named = demand.assign(origin="Süd " + demand["origin"].astype(str))
    named.to_csv(path, index=False, lineterminator="\r\n", **german)
    yield slowdown(
        "Read 1e6 flows with decimal commas",
        lambda: nr.read_demand(path),
        lambda: pd.read_csv(path, **german),
    )

    nr.write_table(wide_loads(10_000, 500), path)
    yield slowdown(
        "Read 10,000 times of 500 links",
        lambda: nr.read_counts(path),
        lambda: pd.read_csv(path, parse_dates=["time"]),
    )


def networks():
    for name, path in {
        "Sydney (TNTP, 75,379 links)": DATA / "tntp/Sydney/Sydney_net.tntp",
        "Roanoke (GMNS, 8,863 links)": DATA / "gmns/roanoke",
    }.items():
        if path.exists():
            seconds, _ = timed(lambda path=path: nr.read_network(path))
            yield Line(f"Seconds to read {name}", seconds)


def run():
    with tempfile.TemporaryDirectory() as folder:
        yield from tables(Path(folder))
    yield from networks()
