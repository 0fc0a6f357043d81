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
WIDTH = 900


def screenshot(report):
    """The whole page, and how far down each section starts."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 900})
        page.goto(report.as_uri())
        page.wait_for_selector("body[data-drawn]")
        page.wait_for_function("Bokeh.documents.every((doc) => doc.is_idle)")
        tops = {h.inner_text(): int(h.bounding_box()["y"]) for h in page.locator("h2").all()}
        return Image.open(io.BytesIO(page.screenshot(full_page=True))), tops


network, counts = nr.read_network(TOWN / "links.csv"), nr.read_counts(TOWN / "counts.csv")
od = nr.recover_od(network, counts, nr.read_demand(TOWN / "prior.csv"))
with tempfile.TemporaryDirectory() as folder:
    nr.write_report(od, report := Path(folder, "report.html"), title="Trips in the example town")
    whole, tops = screenshot(report)

# The verdict and the map go on the left; the fit and the matrices on the right.
height = tops["Fit to the counts"] - 30
fit = whole.crop((0, height + 35, WIDTH, tops["Suspect counts"] - 20))
matrix = whole.crop((0, tops["The matrix"], WIDTH, tops["The matrix"] + 540))
picture = Image.new("RGB", (2 * WIDTH, max(height, fit.height + matrix.height)), "white")
picture.paste(whole.crop((0, 0, WIDTH, height)))
picture.paste(fit, (WIDTH, 0))
picture.paste(matrix, (WIDTH, fit.height))
small = picture.quantize(256, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
small.save(ROOT / "docs" / "report.png", optimize=True)
