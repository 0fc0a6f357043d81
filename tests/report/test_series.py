"""Reports on flows over time: bursts, broken counters, forecasts, and the lines' values."""

import numpy as np
import pandas as pd
import pytest

import netrecover as nr
from netrecover.cli import main
from tests.report import results
from tests.report.reader import number

BACKBONE = results.DATA / "backbone"
BURST, DEAD = ("Cedar", "Larch"), "Birch->Elm"


@pytest.fixture(scope="module")
def backbone():
    return nr.read_network(BACKBONE / "links.csv"), pd.read_csv(BACKBONE / "loads.csv")


def test_a_burst_at_a_quiet_time_is_named_and_drawn(backbone, opened):
    graph, loads = backbone[0], backbone[1].copy()
    quiet = loads.drop(columns="time").sum(axis=1).idxmin()
    path = nr.route(graph).load({BURST: 1}).query("flow > 0")
    for name, share in zip(path["source"] + "->" + path["target"], path["flow"], strict=True):
        loads.loc[quiet, name] += round(3000 * share)
    loads.loc[quiet, [f"src {BURST[0]}", f"dst {BURST[1]}"]] += 3000
    series, when = nr.recover_od(graph, loads), loads.loc[quiet, "time"]
    reader = opened(series, charts=True)
    page, name = reader.page, "->".join(BURST)
    assert f"The most unusual flow is {name} at {when}" in page.inner_text("#verdict")
    assert "cover one hour" not in page.inner_text("main")

    figure = page.locator("figure", has_text="The most unusual pairs")
    chart = "charts.find((chart) => chart.caption.textContent === 'The most unusual pairs')"
    x, y = reader.ask(f"{chart}.position({chart}.marks[arg])", int(quiet))
    figure.locator(".plot").hover(position={"x": x, "y": y})
    page.locator(".bk-tooltip-row-value").get_by_text(when).first.wait_for()

    reader.table("Anomalies").locator("tbody button").first.click()
    assert reader.subject() == f"Pair {name}"
    assert when in page.inner_text(".key")
    history = page.locator("figure.history")
    history.locator("summary").click()
    saved = pd.read_csv(reader.save(history.locator(".table")))
    np.testing.assert_allclose(saved["Flow"], series.table[BURST], rtol=1e-6)
    flows = series.links.query("time == @when")["flow"]
    np.testing.assert_allclose(reader.ask("[...map.scene.sizes]"), flows, rtol=1e-6)


def test_a_dead_counter_is_listed_and_no_sound_one(backbone, opened):
    graph, loads = backbone[0], backbone[1].copy()
    loads.loc[100:, DEAD] = 0
    series = nr.recover_od(graph, loads)
    reader = opened(series, charts=True)
    checks = reader.table("Counts to check")
    assert reader.rows(checks)[["Place", "First"]].to_numpy().tolist() == [
        [DEAD, loads["time"][100]]
    ]
    assert f"{DEAD} (stuck at zero)" in reader.page.inner_text("#verdict")
    checks.get_by_role("button", name=DEAD).click()
    assert number(reader.figures()["Left out as broken"]) == len(loads) - 100
    styles = pd.Series(reader.link_styles(), series.routing.links)
    assert styles.index[styles == "Count left out as broken"].tolist() == [("Birch", "Elm")]
    slider = reader.page.get_by_role("slider", name="Time")
    slider.press("ArrowLeft")
    assert "Count left out as broken" not in reader.link_styles()


def test_the_command_s_forecast_is_shown(opened, tmp_path):
    files = [str(BACKBONE / name) for name in ("links.csv", "loads.csv")]
    page, flows = tmp_path / "report.html", tmp_path / "flows.csv"
    assert main(["od", *files, "--forecast", "4", "-o", str(flows), "--report", str(page)]) == 0
    reader = opened(page)
    saved = pd.read_csv(reader.save(reader.table("Forecast flows")))
    np.testing.assert_allclose(saved["Flow"], pd.read_csv(flows).query("forecast")["flow"])
    assert "The forecast of 4 times" in reader.page.inner_text("#verdict")
