"""Every kind of report in a browser: it is drawn, and users' text stays text."""

import csv

import pandas as pd
import pytest
from bokeh import models

import netrecover as nr
from netrecover.formats.cells import guard_label
from tests.report import results

SCRIPT = "<script>alert(1)</script>"
HOSTILE = f"$$x$${SCRIPT}<!--<img src=x onerror=alert(2)>@y$&"
COLOURED_PIXELS = """charts.filter((chart) => !chart.figure.hidden).map(({ view }) => {
  const { canvas, ctx } = view.canvas_view.primary
  const rgba = ctx.getImageData(0, 0, canvas.width, canvas.height).data
  let coloured = 0
  for (let at = 0; at < rgba.length; at += 4) coloured += Math.abs(rgba[at] - rgba[at + 2]) > 40
  return coloured
})"""


@pytest.mark.parametrize("make", results.KINDS)
def test_every_kind_of_result_is_drawn_and_fits_a_phone(make, opened):
    result = make(HOSTILE)
    reader = opened(result, 390, charts=True, title=HOSTILE, settings={HOSTILE: HOSTILE})
    page, pixels = reader.page, reader.ask(COLOURED_PIXELS)
    assert len(pixels) == page.locator("figure:visible").count() > 0
    assert min(pixels) > 20
    assert page.title() == page.inner_text("h1") == HOSTILE
    assert page.locator("img, main script").count() == 0
    assert page.inner_text("#verdict").startswith("Verdict")
    assert "NaN" not in page.inner_text("main")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    plots = nr.plot(result).select({"type": models.Plot})
    assert len(list(plots)) == len(pixels) + reader.canvas.count()
    assert SCRIPT not in result._repr_html_()


@pytest.mark.parametrize("name", ["<img src=x onerror=a>", "$$@name $& {safe}$$"])
def test_a_node_is_shown_as_text(name, opened):
    reader = opened(results.flows(name), charts=True)
    assert reader.page.evaluate("painted").count(name) >= 5  # The map, and the axes.
    x, y = reader.ask("map.scene.zones[map.data.zones.indexOf(arg)]", name)
    reader.canvas.hover(position={"x": x, "y": y})
    assert reader.page.inner_text(".tip") == f"Zone {name}"
    reader.look_up(name)
    assert reader.subject() == f"Zone {name}"


def test_saved_csv_keeps_labels_as_text(opened):
    labels = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "'=a", 'a,"b"\nc', "007", "-5", "Zürich", "\tx"]
    prior = pd.DataFrame(1.0, labels, ["=x", "y"])
    reader = opened(nr.balance(prior, range(1, 11), [30, 25]))
    saved = reader.save(reader.table("Cells"))
    assert saved.read_bytes().startswith(b'\xef\xbb\xbf"Row","Column",')
    assert '"007","y",' in saved.read_text(encoding="utf-8")
    with saved.open(encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.reader(stream))[1:]
    assert {row[0] for row in rows} == set(map(guard_label, labels))
    assert {row[1] for row in rows} == {"'=x", "y"}
    assert sum(float(row[2]) for row in rows) == pytest.approx(55)


def test_the_coefficients_are_whole_and_exact(opened):
    data = results.sample().assign(group=lambda rows: rows.index % 40)
    fit = nr.fit_mpd("y ~ w + C(group)", data)
    reader = opened(fit)
    table = reader.table("Coefficients")
    saved = pd.read_csv(reader.save(table), index_col=0, dtype=str)
    assert saved["Estimate"].map(float).to_dict() == fit.params.to_dict()
    table.get_by_role("searchbox").fill("t.39")
    assert reader.rows(table).iloc[:, 0].tolist() == ["C(group)[T.39]"]
