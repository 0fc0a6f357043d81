"""Reports as a browser shows them."""

import shutil
from contextlib import contextmanager

import pytest
from bokeh import models

import netrecover as nr
from tests.report import results

SCRIPT = "<script>alert(1)</script>"
LONG = "long" * 30
HOSTILE = f"$$x$${SCRIPT}<!--<img src=x onerror=alert(2)>@y$&"

# Canvas text is not in the page, so it is noted as it is drawn.
NOTE_TEXT = """
window.painted = []
const fill = CanvasRenderingContext2D.prototype.fillText
CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
  painted.push(text)
  return fill.call(this, text, ...rest)
}
"""
COLOURED_PIXELS = """() => Bokeh.index.roots.filter((v) => v.canvas_view).map((view) => {
  const {canvas, ctx} = view.canvas_view.primary
  const rgba = ctx.getImageData(0, 0, canvas.width, canvas.height).data
  let coloured = 0
  for (let at = 0; at < rgba.length; at += 4) coloured += Math.abs(rgba[at] - rgba[at + 2]) > 40
  return coloured
})"""
ZONE_ON_SCREEN = """(name) => {
  const view = Bokeh.index.roots[0], box = view.el.getBoundingClientRect()
  const {x, y, name: names} = view.model.renderers.at(-1).data_source.data, at = names.indexOf(name)
  return [box.x + view.frame.x_scale.compute(x[at]), box.y + view.frame.y_scale.compute(y[at])]
}"""


@pytest.fixture(scope="module")
def tab():
    """One page for all tests, since a new one costs more than a report, and what went wrong."""
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        page, trouble, requests = browser.new_page(offline=True), [], []
        page.on("pageerror", trouble.append)
        page.on("console", lambda c: c.type in ("error", "warning") and trouble.append(c.text))
        page.on("request", lambda request: requests.append(request.url))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.add_init_script(NOTE_TEXT)
        yield page, trouble, requests


@contextmanager
def opened(tab, result, folder, width=1100, **options):
    """The drawn page. On leaving, it must have raised no error, dialog or request."""
    nr.write_report(result, path := folder / "report.html", **options)
    page, trouble, requests = tab
    trouble.clear()
    requests.clear()
    page.set_viewport_size({"width": width, "height": 1200})
    page.goto(path.as_uri())
    page.wait_for_selector("body[data-drawn]", timeout=120_000)
    page.wait_for_function("Bokeh.documents.every((doc) => doc.is_idle)", timeout=120_000)
    yield page
    assert trouble == []
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [path.as_uri()]


@pytest.mark.parametrize("make", results.KINDS)
def test_every_kind_of_result_is_drawn(make, tab, tmp_path):
    result = make(HOSTILE)
    with opened(tab, result, tmp_path, title=HOSTILE, settings={HOSTILE: HOSTILE}) as page:
        pixels = page.evaluate(COLOURED_PIXELS)
        assert len(pixels) == page.locator("figure").count() > 0
        assert min(pixels) > 20
        assert page.title() == page.inner_text("h1") == HOSTILE
        assert page.locator("img, main script").count() == 0
        assert page.inner_text("#verdict").startswith("Verdict")
    assert len(list(nr.plot(result).select({"type": models.Plot}))) == len(pixels)
    assert "<table" in result._repr_html_()
    assert SCRIPT not in result._repr_html_()


@pytest.mark.parametrize("name", [SCRIPT, "$$@name $& {safe}$$"])
def test_a_node_is_shown_as_text(name, tab, tmp_path):
    with opened(tab, results.flows(name), tmp_path) as page:
        assert f"{name}->n" in page.inner_text("main")
        assert page.evaluate("painted").count(name) >= 6  # The map, and five axes.
        page.mouse.move(*page.evaluate(ZONE_ON_SCREEN, name), steps=2)
        page.locator(".bk-tooltip-row-value").get_by_text(name, exact=True).wait_for()


def test_on_a_phone_the_page_fits_and_the_map_zooms(tab, tmp_path):
    inputs = {"counts": results.DATA / "town" / "counts.csv"}
    span = "Bokeh.index.roots[0].model.x_range.end - Bokeh.index.roots[0].model.x_range.start"
    with opened(tab, results.flows(LONG), tmp_path, 380, inputs=inputs) as page:
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        page.locator("figure").first.scroll_into_view_if_needed()
        before = page.evaluate(span)
        page.mouse.move(*page.evaluate(ZONE_ON_SCREEN, LONG))
        page.keyboard.down("Control")
        page.mouse.wheel(0, -300)
        page.keyboard.up("Control")
        page.wait_for_function(f"() => {span} < {0.9 * before}")
