"""The size of reports on large results, the time to write them, and the time until they answer."""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import netrecover as nr
from benchmarks.harness import DATA, FULL, Line, timed

TOWN = Path(__file__).parents[1] / "data" / "town"


def town():
    network, counts = nr.read_network(TOWN / "links.csv"), nr.read_counts(TOWN / "counts.csv")
    return lambda: nr.recover_od(network, counts, nr.read_demand(TOWN / "prior.csv"))


def chicago():
    folder = DATA / "gmns" / "chicago_sketch"
    network, counts = nr.read_network(folder), nr.read_counts(folder / "measurement.csv")
    return lambda: nr.recover_od(network, counts, nr.read_demand(folder / "demand.csv"))


def philadelphia():
    """Every pair of its 1,525 zones, with made-up trips and 500 counts."""
    folder, rng = DATA / "tntp" / "Philadelphia", np.random.default_rng(0)
    routing = nr.route(nr.read_network(next(folder.glob("*_net.tntp"))), "shortest")
    costs = routing.costs
    prior = 5 * np.exp(-4 * costs / costs[np.isfinite(costs)].mean())
    loads = routing.load(prior * rng.lognormal(0, 0.3, len(prior)))
    counts = loads[loads["flow"] > 50].sample(500, random_state=0)
    counts["count"] = counts.pop("flow") * rng.lognormal(0, 0.05, len(counts))
    return lambda: nr.recover_od(routing, counts, prior)


def abilene():
    folder = DATA / "series" / "abilene"
    routing = nr.read_routing(folder / "routing.csv")
    counts = nr.read_counts(folder / "loads.csv.gz")
    return lambda: nr.recover_od(routing, counts)


def million_rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(1_000_000, 5)), columns=["z1", "z2", "z3", "x", "e"])
    data = data.eval("w = z1 + z2 + z3 + e").eval("y = w + x + e")
    return lambda: nr.fit_mpd("y ~ x + [w ~ z1 + z2 + z3]", data)


CASES = {
    "the example town": town,
    "Chicago-Sketch": chicago,
    "Abilene, 2,016 times": abilene,
    "MPD on a million rows": million_rows,
} | ({"Philadelphia, 40,003 links": philadelphia} if FULL else {})


def browse(path, pair):
    """The seconds from opening the page until it answers for a pair, and until all is drawn."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True)
        page.goto("data:text/html,<p>")  # The browser's own start is not timed.
        start = time.perf_counter()
        page.goto(path.as_uri())
        for place, zone in enumerate(pair):
            page.locator("#lookup form input").nth(place).fill(str(zone))
        page.keyboard.press("Enter")
        page.wait_for_selector(".panel dl")
        answered = time.perf_counter() - start
        page.wait_for_selector("body[data-drawn]")
        return answered, time.perf_counter() - start


def run():
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "report.html")
        nr.write_report(town()(), page)  # Imports are not timed.
        for name, prepare in CASES.items():
            fitting, result = timed(prepare(), repeats=1)
            seconds, _ = timed(lambda result=result: nr.write_report(result, page), repeats=1)
            yield Line(f"Report on {name}: MB", page.stat().st_size / 1e6, 10, at_most=True)
            yield Line(
                f"Report on {name}: seconds", seconds, detail=f"the fit took {fitting:.3g} s"
            )
            if isinstance(result, nr.FlowEstimate) and shutil.which("chromium"):
                answered, drawn = browse(page, result.x.idxmax())
                detail = f"all charts were drawn after {drawn:.2g} s"
                label = f"Report on {name}: seconds to answer"
                yield Line(label, answered, 3, at_most=True, detail=detail)
