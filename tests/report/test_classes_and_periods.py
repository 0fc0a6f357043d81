"""Results by vehicle class and by period share one map and one set of tables."""

import numpy as np
import pandas as pd
import pytest

from netrecover.labels import show
from tests.report.reader import number


def test_each_class_has_its_flows_its_counts_and_its_pairs(written, opened):
    od, path = written("by_class")
    reader, links = opened(path), od.links
    by_class = {name: own["flow"].to_numpy() for name, own in links.groupby("class")}
    saved = pd.read_csv(reader.save(reader.table("Links")), index_col=[0, 1]).sort_index()
    np.testing.assert_allclose(saved["Estimated flow, hgv"], by_class["hgv"])
    np.testing.assert_allclose(reader.ask("[...map.scene.sizes]"), sum(by_class.values()), 1e-6)
    assert np.not_equal(reader.link_styles(), "Not counted").sum() == 37

    reader.page.get_by_label("Class").first.select_option("hgv")
    np.testing.assert_allclose(reader.ask("[...map.scene.sizes]"), by_class["hgv"], 1e-6)
    assert np.not_equal(reader.link_styles(), "Not counted").sum() == 25
    reader.look_up("Mill", "Works")
    rows = reader.rows(reader.page.locator(".panel .table").first).set_index("Class")
    assert rows["Estimate"].map(number).to_dict() == pytest.approx(
        od.x.sort_index()["Mill", "Works"].to_dict(), abs=0.06
    )
    assert reader.ask("map.selection.lines[0].trips") == pytest.approx(od.x["Mill", "Works", "hgv"])
    assert "Estimate, hgv" in reader.rows(reader.table("Fit to the counts used"))["Flows"].tolist()


def test_a_period_s_count_leads_to_that_period_s_map_and_pairs(written, opened):
    periods, path = written("by_period")
    reader, od = opened(path), periods["pm"]
    saved = pd.read_csv(reader.save(reader.table("Pairs")))
    totals = saved.groupby("Period")["Estimate"].sum().to_dict()
    assert totals == pytest.approx({name: own.x.sum() for name, own in periods.items()})

    label, counts = show(od.counts["count"].idxmax()), reader.table("Counts")
    counts.get_by_role("searchbox").fill(f"{label} pm")
    counts.get_by_role("button", name=label).click()
    assert reader.figures()["Period"] == "pm"
    np.testing.assert_allclose(reader.ask("[...map.scene.sizes]"), od.links["flow"], 1e-6)
    users = pd.read_csv(reader.save(reader.table(f"Pairs that use {label} (select link)")))
    assert set(users["Period"]) == {"pm"}
    assert users["Trips counted here"].sum() == pytest.approx(
        od.fitted[od.counts["count"].idxmax()]
    )
    assert "pm: Counts and flows are shown for all of the 2 hours" in reader.page.inner_text("main")
