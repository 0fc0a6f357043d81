"""Looking things up in a report on flows, on the town and on a large generated network."""

import numpy as np
import pandas as pd
import pytest

from netrecover.labels import show
from netrecover.report.canvas import BLUE
from tests.report.reader import number


@pytest.fixture(params=["town", "city"], scope="module")
def study(request, written):
    return written(request.param)


def lone_count(od):
    """The label, the row and the link of the largest count that is in use."""
    counts = od.counts
    row = int(counts["count"].where(counts["status"] == "ok", 0).argmax())
    return show(counts.index[row]), row, od.count_links[[row]].indices[0]


def test_whole_tables_are_saved(study, opened):
    od, path = study
    reader = opened(path)
    totals = od.x.groupby(level=0).sum()
    links = od.links.set_index(["source", "target"])["flow"]
    for caption, levels, column, truth in (
        ("Counts", 1, "Estimated flow", od.counts["flow"]),
        ("Links", 2, "Estimated flow", links),
        ("Zones", 1, "Origin total", totals),
        ("Pairs", 2, "Estimate", od.x),
    ):
        saved = pd.read_csv(reader.save(reader.table(caption)))
        labels = map(show, saved.set_index(list(saved)[:levels]).index)
        found = dict(zip(labels, saved[column], strict=True))
        assert len(saved) == len(truth)
        np.testing.assert_allclose([found[show(label)] for label in truth.index], truth, 1e-6)


def test_a_table_sorts_pages_and_searches(study, opened):
    od, path = study
    reader = opened(path)
    table, prior = reader.table("Pairs"), od.prior.sort_values(ascending=False)
    table.get_by_role("button", name="Prior").click()
    table.get_by_role("button", name="Next").click()
    assert reader.rows(table)["Prior"].map(number).tolist() == pytest.approx(
        prior[10:20].tolist(), abs=0.06
    )
    table.get_by_role("button", name="Origin").click()
    assert reader.rows(table)["Origin"].iloc[0] == str(od.routing.zones.min())
    origin, destination = map(str, prior.index[3])
    table.get_by_role("searchbox").fill(f"{origin.upper()} -> {destination}")
    assert reader.rows(table).iloc[:, :2].to_numpy().tolist() == [[origin, destination]]
    assert len(pd.read_csv(reader.save(table))) == 1
    table.get_by_role("searchbox").fill("no such zone")
    assert table.get_by_role("status").inner_text() == "No row matches."
    table.get_by_role("searchbox").fill("")


def test_a_pair_and_a_zone_are_looked_up(study, opened):
    od, path = study
    reader, pair = opened(path), od.x.idxmax()
    reader.look_up(*pair)
    ends = od.intervals(pairs=[pair]).iloc[0]
    truth = {"Estimate": od.x[pair], "Prior": od.prior[pair]}
    truth |= {"90% lower": ends["lower"], "90% upper": ends["upper"]}
    shown = reader.figures()
    assert {name: number(shown[name]) for name in truth} == pytest.approx(truth, abs=0.06)
    lines = (
        "map.selection.lines.map((l) => [l.origin, l.destination].map((z) => map.data.zones[z]))"
    )
    assert reader.ask(lines) == [list(map(str, pair))]

    reader.look_up(origin := pair[0])
    shown, ends = reader.figures(), od.intervals(sums="origins").loc[origin]
    assert number(shown["Origin total"]) == pytest.approx(od.x[origin].sum(), abs=0.6)
    assert number(shown["Origin total, prior"]) == pytest.approx(od.prior[origin].sum(), abs=0.6)
    assert number(shown["Origin total, 90% upper"]) == pytest.approx(ends["upper"], abs=0.6)
    heaviest = od.x[origin].nlargest(100).index
    assert {end for _, end in reader.ask(lines)} == set(map(str, heaviest))
    reader.look_up("Atlantis")
    assert 'no zone "Atlantis"' in reader.page.inner_text("#lookup")


def test_a_row_leads_to_the_map_and_to_the_pairs_that_use_the_road(study, opened):
    od, path = study
    reader, (label, _, link) = opened(path), lone_count(od)
    table = reader.table("Counts")
    table.get_by_role("searchbox").fill(label)
    table.get_by_role("button", name=label, exact=True).click()
    assert reader.subject() == f"Count {label}"
    assert reader.ask("map.selection.links") == [link]
    assert 0 <= reader.canvas.bounding_box()["y"] < 300
    saved = pd.read_csv(reader.save(reader.table(f"Pairs that use {label} (select link)")))
    truth = od.routing.select_link(label, od.flows).query("flow > 0")
    found = saved.set_index(["Origin", "Destination"])["Trips counted here"].to_dict()
    assert found == pytest.approx(
        truth.set_index(["origin", "destination"])["flow"].to_dict(), 1e-5
    )


def test_the_map_shows_the_estimate_beside_the_prior(study, opened):
    od, path = study
    reader, counts = opened(path), od.counts
    used = np.flatnonzero(counts["status"] == "ok")
    links = od.count_links[used].indices
    for theme, column in (("The prior's fit", "prior"), ("The estimate's fit", "flow")):
        reader.page.get_by_label("Colour by").select_option(theme)
        flows, counted = counts[[column, "count"]].iloc[used].to_numpy().T
        good = np.sqrt(2 * (flows - counted) ** 2 / (flows + counted)) < 5
        assert (np.array(reader.link_styles())[links] == "GEH under 5").tolist() == good.tolist()
    assert reader.rows(reader.table("Fit to the counts used"))["Flows"].tolist()[:2] == [
        "Prior",
        "Estimate",
    ]
    assert len(reader.ask("map.scene.zones.filter(([x]) => isFinite(x))")) == len(od.routing.zones)


def test_the_keyboard_reaches_rows_marks_and_the_map(study, opened):
    od, path = study
    reader = opened(path, charts=True)
    page, keys, table = reader.page, reader.page.keyboard, reader.table("Zones")
    table.locator("thead button").last.focus()
    for _ in range(2):
        keys.press("Tab")
    zone = page.evaluate("document.activeElement.textContent")
    keys.press("Enter")
    assert reader.subject() == f"Zone {zone}"
    keys.press("Tab")
    keys.press("Enter")  # "Show in the table"
    assert (
        page.evaluate("document.activeElement.closest('[aria-current]').cells[0].innerText") == zone
    )

    reader.canvas.focus()
    for key in ("0", "+", "+", "ArrowLeft", "Enter"):
        keys.press(key)
    assert reader.ask("map.view.zoom") == pytest.approx(2.25)
    assert reader.subject().split()[0] in ("Link", "Count", "Zone")

    figure = page.locator("figure", has_text="Trips by length")
    figure.locator(".plot").focus()
    band = int(od.trip_lengths["flow"].argmax())
    for _ in range(band + 1):
        keys.press("ArrowRight")
    shown = figure.locator(".readout span", has_text="Estimate").locator("b").inner_text()
    assert number(shown) == pytest.approx(od.trip_lengths["flow"].max(), 1e-4)
    figure.locator("summary").press("Enter")
    saved = pd.read_csv(reader.save(figure.locator(".table")))
    np.testing.assert_allclose(saved["Prior"], od.trip_lengths["prior"])


@pytest.mark.parametrize("width", [390, 700, 1100])
def test_touch_and_print(study, width, opened, tmp_path):
    od, path = study
    reader, (label, _, link) = opened(path, width, touch=True, charts=True), lone_count(od)
    page = reader.page
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    for table in page.locator(".table").all():
        cut = table.locator(".scroller").evaluate(
            "(node) => node.scrollWidth > node.clientWidth + 1"
        )
        assert table.get_by_text("Scroll sideways").is_visible() == cut

    # A mark of a chart leads to its row and to the map, and a link there to its row.
    figure = page.locator("figure").first
    mark = "charts[0].marks.find((mark) => mark.renderer.data_source.data.name[mark.at] === arg)"
    reader.press(figure.locator(".plot"), reader.ask(f"charts[0].position({mark})", label))
    assert f"Name: {label}" in figure.locator(".readout").inner_text()
    assert reader.marked("Counts")[0] == label
    figure.get_by_role("button", name="Show on the map").tap()
    reader.ask("(map.select({ links: [arg] }, true), map.select({}))", int(link))
    point = reader.link_point(link)
    assert reader.colour_at(point) == BLUE
    reader.press(reader.canvas, point)
    assert reader.marked("Links") == label.split("->")

    # Two fingers zoom the map, and one scrolls the page.
    box, zoom = reader.canvas.bounding_box(), reader.ask("map.view.zoom")
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    reader.touches(*([(x - apart, y), (x + apart, y)] for apart in (30, 45, 60, 90)))
    page.wait_for_function("async (z) => (await import('main')).lookup.map.view.zoom > z", arg=zoom)
    assert reader.ask("map.view.zoom") > 1.3 * zoom
    scrolled = page.evaluate("scrollY")
    reader.touches(*([(x, y - up)] for up in range(0, 101, 20)))
    page.wait_for_function("(before) => scrollY > before + 40", arg=scrolled)

    assert page.pdf(path=tmp_path / "report.pdf", format="A4").startswith(b"%PDF")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 703, "height": 850})  # A4, less the margins.
    pictures = page.locator("canvas.paper, .sheet > canvas, table")
    boxes = pictures.evaluate_all(
        "(all) => all.map((node) => node.getBoundingClientRect().toJSON())"
    )
    left, right, top, bottom = pd.DataFrame(boxes)[["left", "right", "top", "bottom"]].to_numpy().T
    overlap = (left < right[:, None] - 1) & (top < bottom[:, None] - 1)
    assert (overlap & overlap.T).sum() == len(boxes) > 15
    assert right.max() <= 704
    pixels = "c.getContext('2d').getImageData(0, 0, c.width, c.height).data"
    inked = f"(all) => all.map((c) => {pixels}.some((value) => value > 0 && value < 200))"
    assert all(page.locator("canvas.paper").evaluate_all(inked))
    page.evaluate("dispatchEvent(new Event('afterprint'))")
