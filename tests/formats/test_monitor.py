import io
import json
import zipfile
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import netrecover as nr
from benchmarks.traffic import failing_link, lagged_counts
from netrecover.od.series import online

SAMPLE = Path(__file__).with_name("monitor_v1.state")


@pytest.fixture(scope="module")
def backbone():
    """Noisy polls with gaps, a late counter, a dead one, and a link that fails at the 30th."""
    whole, cut, loads, truth = failing_link(6, 40, 30, 1)
    random = np.random.default_rng(0)
    loads = (loads * random.lognormal(0, 0.01, loads.shape)).mask(random.random(loads.shape) < 0.02)
    loads.iloc[:12, 3], loads.iloc[18:26, -1] = np.nan, 0.0
    times = pd.date_range("2026-03-29 00:00", periods=40, freq="5min", tz="Europe/Paris")
    return whole, cut, loads.set_axis(times), truth


def follow(monitor, loads, path, saves):
    """The flows of each poll, with a restart from the file before some."""
    flows = []
    for count, (time, poll) in enumerate(loads.iterrows()):
        if count in saves:
            monitor.save(path)
            monitor = nr.FlowMonitor.load(path)
        flows.append(monitor.update(time, poll).x)
    return np.array(flows)


def same(flows, expected):
    np.testing.assert_allclose(flows, expected, rtol=1e-4, atol=1e-6 * np.max(expected))


@pytest.mark.parametrize("form", ["graph", "routing", "table", "training"])
def test_polls_and_restarts_give_the_causal_answer(backbone, form, tmp_path):
    whole, cut, loads, truth = backbone
    if form in ("routing", "table"):
        whole, cut = (nr.route(graph, "shortest") for graph in (whole, cut))
    if form == "table":
        whole, cut = whole.to_frame(), cut.to_frame()
    options = {"routing": {loads.index[30]: cut}, "intrazonal": False}
    if form == "training":
        options |= {"training": pd.DataFrame(truth, loads.index, nr.route(whole, "shortest").pairs)}
        options |= {"divergence": -0.5}
    expected = nr.recover_od(whole, loads, causal=True, **options)
    assert expected.left_out.iloc[18:26, -1].all()
    flows = follow(nr.FlowMonitor(whole, **options), loads, tmp_path / "m", {0, 1, 11, 20, 35})
    same(flows, expected.table.values)


def test_tables_dicts_and_a_change_of_routes(backbone):
    whole, cut, loads, _ = backbone
    expected = nr.recover_od(whole, loads, causal=True, routing={loads.index[30]: cut}).table
    monitor = nr.FlowMonitor(whole)
    same(monitor.extend(loads[:20]).table, expected[:20].values)
    same(monitor.extend(loads[:28], only_new=True).table, expected[20:28].values)
    monitor.reroute(loads.index[30], cut)
    for row in range(28, 34):
        poll = loads.iloc[row].dropna()[::-1]
        poll = poll.to_dict() if row % 2 else poll.rename_axis("link").reset_index(name="count")
        same(monitor.update(loads.index[row], poll).x, expected.iloc[row].values)
    assert monitor.polls == 34 and monitor.last_time == loads.index[33]


def test_congested_roads_and_slices_resume(tmp_path):
    graph = nx.DiGraph(time_unit="minutes")
    graph.add_edges_from([("a", "b"), ("b", "c")], weight=6, capacity=5000, b=0.15, power=4)
    prior = pd.Series([100.0, 200], pd.MultiIndex.from_tuples([("a", "b"), ("a", "c")]))
    loads = lagged_counts(graph, prior.index, np.outer([1, 1, 2, 3, 2, 1], prior), 15).iloc[:, :2]
    loads.index = ["23:15", "23:30", "23:45", "00:00", "00:15", "00:30"]
    expected = nr.recover_od(graph, loads, prior, causal=True)
    assert expected.slice_length == 15
    same(follow(nr.FlowMonitor(graph, prior), loads, tmp_path / "m", {1, 4}), expected.table.values)


def test_running_totals_are_counted_from_or_refused(tmp_path):
    whole, _, loads, _ = failing_link(6, 12, 12, 1)
    raw, expected = loads.cumsum(), nr.recover_od(whole, loads[1:], causal=True).table.values
    monitor = nr.FlowMonitor(whole, cumulative=True)
    with pytest.raises(nr.InputError, match="start"):
        monitor.update(0, raw.iloc[0])
    monitor.start(0, raw.iloc[0])
    same(follow(monitor, raw[1:], tmp_path / "m", {0, 5}), expected)
    with pytest.raises(nr.InputError, match="cumulative=True"):
        follow(nr.FlowMonitor(whole), raw, None, ())


@pytest.mark.parametrize(
    ("row", "change", "message"),
    [(4, {}, "not later"), (5, {"nowhere": 1.0}, "nowhere"), (5, {"src 0": -1.0}, "0 or more")],
)
def test_a_bad_poll_leaves_the_monitor_as_it_was(backbone, row, change, message):
    whole, _, loads, _ = backbone
    monitor = nr.FlowMonitor(whole, cumulative=False)
    follow(monitor, loads[:5], None, ())
    with pytest.raises(nr.InputError, match=message):
        monitor.update(loads.index[row], pd.Series(loads.iloc[5].to_dict() | change))
    expected = nr.recover_od(whole, loads[:8], causal=True).table[5:]
    same(follow(monitor, loads[5:8], None, ()), expected.values)


def test_the_state_stops_growing(monkeypatch, tmp_path):
    monkeypatch.setattr(online, "MEMORY", 70)
    monkeypatch.setattr(online, "_LONGEST_WAIT", 20)
    whole, _, loads, truth = failing_link(5, 400, 400, 0)
    monitor, sizes = nr.FlowMonitor(whole, truth[0], intrazonal=False), []
    for part in (loads[:150], loads[150:]):
        monitor.extend(part)
        monitor.save(tmp_path / "m")
        sizes.append((tmp_path / "m").stat().st_size)
    assert sizes[1] < 1.3 * sizes[0]


def test_a_file_of_version_one_goes_on():
    """Never remake the sample: it stands for the files that users hold."""
    monitor = nr.FlowMonitor.load(SAMPLE)
    assert monitor.polls == 12 and monitor.last_time == pd.Timestamp("2026-01-05 08:55")
    poll = {"a->b": 30.0, "b->c": 50.0, "src a": 30.0, "src b": 40.0, "dst b": 20.0, "dst c": 50.0}
    flows = monitor.update("2026-01-05 09:00", poll).x
    np.testing.assert_allclose(flows[[("a", "b"), ("a", "c"), ("b", "c")]], [20, 10, 40], rtol=1e-4)


def altered(path, name, change):
    with zipfile.ZipFile(SAMPLE) as old, zipfile.ZipFile(path, "w") as new:
        for part in old.namelist():
            new.writestr(part, change(old.read(part)) if part == name else old.read(part))
    return path


def test_files_that_are_newer_damaged_or_hold_objects_are_refused(tmp_path):
    path, objects = tmp_path / "m", io.BytesIO()
    np.save(objects, np.array([{}], dtype=object), allow_pickle=True)
    with pytest.raises(nr.InputError, match="allow_pickle"):
        nr.FlowMonitor.load(altered(path, "0.npy", lambda _: objects.getvalue()))
    with pytest.raises(nr.InputError, match="version 2"):
        nr.FlowMonitor.load(
            altered(path, "header.json", lambda t: json.dumps(json.loads(t) | {"version": 2}))
        )
    path.write_bytes(SAMPLE.read_bytes()[:-100])
    with pytest.raises(nr.InputError, match="cannot be read as a saved monitor"):
        nr.FlowMonitor.load(path)


def test_a_failed_save_keeps_the_earlier_file(tmp_path):
    path = tmp_path / "m"
    path.write_bytes(SAMPLE.read_bytes())
    with pytest.raises(nr.InputError, match="cannot be saved"):
        nr.FlowMonitor(nx.DiGraph([(object(), "b")])).save(path)
    assert path.read_bytes() == SAMPLE.read_bytes() and len(list(tmp_path.iterdir())) == 1
