import hashlib
import shutil

import networkx as nx
import pytest

import netrecover as nr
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


def test_a_network_of_40_000_links_makes_a_small_page(tmp_path):
    grid = nx.grid_2d_graph(101, 101).to_directed()
    for node in grid:
        grid.add_node(node, x=node[0] ** 1.1, y=node[1] ** 1.1)
    routing = nr.route(grid, zones=[(0, 0), (100, 100)])
    od = nr.recover_od(routing, {((0, 0), (0, 1)): 500})
    nr.write_report(od, path := tmp_path / "report.html")
    assert 1.5e6 < path.stat().st_size < 10e6
