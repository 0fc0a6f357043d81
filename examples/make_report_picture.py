"""Remake docs/report.png, the picture of the example town's report.

It needs the `dev` extra and chromium. Run it as `python examples/make_report_picture.py`.
"""

import io
import shutil
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

import netrecover as nr

ROOT = Path(__file__).resolve().parents[1]
TOWN = ROOT / "data" / "town"
WIDTH = 1000
COUNT = "D2->D3"


def screenshot(report):
    """The whole page with one count looked up, and how far down each heading is."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 720})
        page.goto(report.as_uri())
        page.wait_for_selector("body[data-drawn]")
        page.wait_for_function("Bokeh.documents.every((doc) => doc.is_idle)")
        counts = page.locator("[data-key=counts]")
        counts.get_by_role("searchbox").fill(COUNT)
        counts.get_by_role("button", name=COUNT).click()
        page.get_by_label("Show the whole network").click()
        page.evaluate("scrollTo(0, 0)")
        headings = page.locator("h2, .panel h3").all()
        tops = {h.inner_text(): int(h.bounding_box()["y"]) for h in headings}
        return Image.open(io.BytesIO(page.screenshot(full_page=True))), tops


network, counts = nr.read_network(TOWN / "links.csv"), nr.read_counts(TOWN / "counts.csv")
od = nr.recover_od(network, counts, nr.read_demand(TOWN / "prior.csv"))
with tempfile.TemporaryDirectory() as folder:
    nr.write_report(od, report := Path(folder, "report.html"), title="Trips in the example town")
    whole, tops = screenshot(report)

# The verdict and the map go on the left; what was looked up, and the fit, on the right.
height = tops[f"Count {COUNT}"] - 14
picture = Image.new("RGB", (2 * WIDTH, height), "white")
for column in range(2):
    picture.paste(
        whole.crop((0, column * height, WIDTH, (column + 1) * height)), (column * WIDTH, 0)
    )
small = picture.quantize(256, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
small.save(ROOT / "docs" / "report.png", optimize=True)
