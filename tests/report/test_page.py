import hashlib
import shutil
from unittest import mock

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import netrecover as nr
from netrecover.labels import show
from netrecover.report import tables
from tests.report import results


@pytest.fixture(scope="module")
def table():
    return results.balanced("a")


def test_inputs_are_recorded_without_their_folders(table, read_report, tmp_path):
    folder = shutil.copytree(results.DATA / "town", tmp_path / "private client")
    inputs = {"network": folder / "links.csv", "prior": None}
    settings = {"gamma": 0.123456789, "skim": folder / "skim.csv", "unset": None}
    text = read_report(table, inputs=inputs, settings=settings, title="Ring road <draft>")
    for name in ("links.csv", "nodes.csv"):
        content = (folder / name).read_bytes()
        assert f"network {name} {len(content):,} {hashlib.sha256(content).hexdigest()}" in text
    assert text.startswith("Ring road <draft>")
    assert text.endswith("Gamma 0.123456789 Skim skim.csv")
    assert f"netrecover {nr.__version__}" in text
    assert "private client" not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_an_input_is_never_overwritten(table, tmp_path):
    (path := tmp_path / "counts.csv").write_text("link,count")
    with pytest.raises(nr.InputError, match="overwrite the input"):
        nr.write_report(table, path, inputs={"counts": path})
    assert path.read_text() == "link,count"


def test_a_failure_leaves_the_old_report(table, tmp_path):
    (path := tmp_path / "report.html").write_text("old")
    with pytest.raises(nr.InputError, match="no such file"):
        nr.write_report(table, path, inputs={"counts": tmp_path / "gone.csv"})
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_only_results_are_taken(table, tmp_path):
    with pytest.raises(nr.InputError, match="not a DataFrame"):
        nr.write_report(table.matrix, tmp_path / "report.html")


def test_what_is_too_costly_is_skipped_with_a_sentence(read_report, monkeypatch):
    monkeypatch.setattr("netrecover.report.uncertainty.MAX_MEASUREMENTS", 3)
    monkeypatch.setattr("netrecover.report.models.MAX_CELLS_FOR_PATHS", 100)
    monkeypatch.setattr("netrecover.report.maps.MAX_LINKS", 16)
    text = read_report(results.flows("hub"))
    assert "intervals would take too long" in text
    assert "Of 20 links, 16 are drawn" in text
    assert "Verdict: doubtful" in read_report(results.recovery("a"))
    assert "would take too long" in read_report(results.model("w"))


def test_the_title_names_the_inputs_unless_one_is_given(table, read_report):
    inputs = {name: results.DATA / "town" / f"{name}.csv" for name in ("prior", "counts")}
    assert read_report(table, inputs=inputs).startswith(
        f"{table.summary().title} from prior.csv, counts.csv 2"
    )
    assert read_report(table, inputs=inputs, title="Ring road").startswith("Ring road 2")


def test_a_page_past_its_limits_says_what_it_leaves_out(written, opened, monkeypatch):
    od, _ = written("town")  # Other tests share that file, so it is written before the patches.
    monkeypatch.setattr("netrecover.report.tables.MAX_ROWS", 100)
    monkeypatch.setattr("netrecover.report.tables.MAX_SELECT_LINK_ENTRIES", 3 * 37)
    reader = opened(od)
    pairs = reader.table("Pairs")
    assert (
        "Of 132 rows, this page holds the 100 with the greatest estimate. For all: od.flows"
        in pairs.inner_text()
    )
    saved = pd.read_csv(reader.save(pairs), index_col=[0, 1])
    assert set(saved.index) == set(od.x.nlargest(100).index)
    reader.look_up(*od.x.idxmin())
    assert "is not in this page" in reader.page.inner_text("#lookup")

    label = show(od.counts["flow"].idxmax())
    reader.table("Counts").get_by_role("searchbox").fill(label)
    reader.table("Counts").get_by_role("button", name=label).click()
    users, truth = (
        reader.table(f"Pairs that use {label} (select link)"),
        od.routing.select_link(label, od.flows),
    )
    assert (
        reader.rows(users).iloc[:3, :2].to_numpy().tolist()
        == truth.iloc[:3, :2].to_numpy().tolist()
    )
    held = len(reader.rows(users))
    share = int(100 * truth["flow"].head(held).sum() / truth["flow"].sum())
    assert f"holds {held} of the heaviest, with {share}% of the flow here" in users.inner_text()


@given(st.lists(st.integers(0, 30), min_size=1, max_size=8), st.integers(8, 120))
def test_select_link_lists_fill_their_limit_and_no_more(lengths, limit):
    rng = np.random.default_rng(0)
    trips = sp.csr_array(rng.random((len(lengths), 30)) * (np.arange(30) < np.c_[lengths]))
    with mock.patch.object(tables, "MAX_SELECT_LINK_ENTRIES", limit):
        kept = np.diff(tables._heaviest(trips, np.arange(30))["starts"])
    most = max(cap for cap in range(31) if np.minimum(lengths, cap).sum() <= limit)
    assert kept.tolist() == np.minimum(lengths, most).tolist()


def test_a_network_of_40_000_links_makes_a_small_page(tmp_path):
    grid = nx.grid_2d_graph(101, 101).to_directed()
    for node in grid:
        grid.add_node(node, x=node[0] ** 1.1, y=node[1] ** 1.1)
    routing = nr.route(grid, zones=[(0, 0), (100, 100)])
    od = nr.recover_od(routing, {((0, 0), (0, 1)): 500})
    nr.write_report(od, path := tmp_path / "report.html")
    assert 1.5e6 < path.stat().st_size < 10e6
