"""SUMO's own programs make the networks, and judge the routes and the matrices."""

import subprocess
import xml.etree.ElementTree as ET
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sumo

import netrecover as nr


def run(folder, program, words):
    command = [Path(sumo.SUMO_HOME, "bin", program), *words.split(), "--xml-validation", "never"]
    if program == "duarouter":
        command += ["--xml-validation.net", "never"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def drive(folder, matrix, net="town.net.xml", zones="town.taz.xml"):
    """The vehicles that od2trips and duarouter make of a matrix."""
    run(folder, "od2trips", f"-n {zones} -z {matrix} -o trips.xml")
    options = "--with-taz --no-internal-links --weights.minor-penalty 0"
    run(folder, "duarouter", f"-n {net} -a {zones} -r trips.xml -o routes.xml {options}")
    return ET.parse(folder / "routes.xml").findall("vehicle")


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    """A 3 by 3 grid with a bus street, a footpath, a ban and a turn for buses only."""
    folder, rng = tmp_path_factory.mktemp("sumo"), np.random.default_rng(0)
    places = {f"{'ABC'[i]}{j}": (300 * i, 300 * j) for i in range(3) for j in range(3)}
    nodes = [
        f'<node id="{n}" x="{500_000 + x}" y="{5_000_000 + y}"/>' for n, (x, y) in places.items()
    ]
    allow = {"B1B2": 'allow="bus"', "C1C2": 'allow="pedestrian"'}
    edges = [
        f'<edge id="{a}{b}" from="{a}" to="{b}" speed="{rng.uniform(8, 16):.2f}" '
        f"{allow.get(a + b, '')}/>"
        for a in places
        for b in places
        if np.abs(np.subtract(places[a], places[b])).sum() == 300
    ]
    (folder / "n.xml").write_text(f"<nodes>{''.join(nodes)}</nodes>")
    (folder / "e.xml").write_text(f"<edges>{''.join(edges)}</edges>")
    (folder / "c.xml").write_text(
        '<connections><delete from="A1B1" to="B1C1"/>'
        '<connection from="A0B0" to="B0C0" fromLane="0" toLane="0" allow="bus"/>'
        '<connection from="A0B0" to="B0B1" fromLane="0" toLane="0"/></connections>'
    )
    run(folder, "netconvert", "-n n.xml -e e.xml -x c.xml --no-turnarounds -o town.net.xml")
    (folder / "town.taz.xml").write_text(
        '<tazs><taz id="west"><tazSource id="A1B1" weight="1"/>'
        '<tazSink id="A0A1" weight="1"/></taz>'
        '<taz id="south" edges="A0B0"/><taz id="east" edges="C1C0 C0C1"/>'
        '<taz id="north" edges="B2A2 B2C2"/></tazs>'
    )
    return folder


def test_routes_cost_what_duarouters_do(town):
    graph = nr.read_network(town / "town.net.xml")
    routing = nr.route(graph)
    costs = routing.costs[np.isfinite(routing.costs)]
    nr.write_demand(dict.fromkeys(costs.index, 1), town / "od.xml")
    minutes = {data["link"]: data["weight"] for *_, data in graph.edges(data=True)}
    vehicles = drive(town, "od.xml")
    assert len(vehicles) == len(costs) == 12
    for vehicle in vehicles:
        theirs = sum(minutes[edge] for edge in vehicle.find("route").get("edges").split())
        assert costs[vehicle.get("fromTaz"), vehicle.get("toTaz")] == pytest.approx(theirs)


def test_permissions_and_missing_connections(town):
    graph = nr.read_network(town / "town.net.xml")
    assert not graph.has_edge("B1", "B2")
    assert not graph.has_edge("C1", "C2")
    assert [(a, b, data["allowed_uses"]) for a, b, data in graph.graph["closed_links"]] == [
        ("B1", "B2", "bus")
    ]
    rules = graph.graph["turns"].set_index(["in_link", "out_link"])
    assert rules.loc[("A1B1", "B1C1"), "penalty"] == np.inf
    assert rules.loc[("A0B0", "B0C0"), ["penalty", "allowed_uses"]].tolist() == [0, "bus"]
    assert ("A1B1", "B1B0") not in rules.index


def test_times_and_classes_survive_the_file(tmp_path):
    times = pd.to_datetime(["2026-03-02 07:00", "2026-03-02 07:15"]).repeat(2)
    flows = pd.DataFrame({"origin": 'a"<&', "destination": "b", "flow": [1.5, 2, 3, 4]})
    nr.write_demand(flows.assign(time=times, **{"class": ["car", "hgv"] * 2}), tmp_path / "od.xml")
    spans = [
        (x.get("id"), x.get("begin"), x.get("end")) for x in ET.parse(tmp_path / "od.xml").getroot()
    ]
    assert spans[1:3] == [("hgv", "25200", "26100"), ("car", "26100", "27000")]
    back = nr.read_demand(tmp_path / "od.xml")
    pd.testing.assert_frame_equal(
        back[list(flows)].reset_index(drop=True), flows, check_dtype=False
    )
    assert back["class"].tolist() == ["car", "hgv"] * 2
    assert back["time"].dt.total_seconds().tolist() == [25200, 25200, 26100, 26100]


def test_times_that_do_not_say_their_length_need_a_duration(tmp_path):
    flows = pd.DataFrame({"origin": "a", "destination": "b", "flow": 1, "time": [0, 1]})
    with pytest.raises(nr.InputError, match="duration=seconds"):
        nr.write_demand(flows, tmp_path / "od.xml")
    assert not list(tmp_path.iterdir())
    nr.write_taz_relations(flows, tmp_path / "od.xml", begin=60, duration=900)
    assert 'begin="960" end="1860"' in (tmp_path / "od.xml").read_text()


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("town.taz.xml", "A1B1", "Z9", "line 1: the network has no edge Z9"),
        ("town.taz.xml", '"south"', '"west"', "the zone west is listed twice"),
        ("town.taz.xml", "<tazs>", '<!DOCTYPE a [<!ENTITY e "x">]><tazs>', "entities"),
        ("town.net.xml", "</net>", "", "cannot be read as XML"),
        ("town.net.xml", 'speed="', 'speed="fast', r"line \d+: speed must be a number"),
        ("town.net.xml", 'to="B1"', 'to="Q"', "there is no junction Q"),
    ],
)
def test_damaged_files_get_one_clear_line(town, tmp_path, file, old, new, message):
    for name in ("town.net.xml", "town.taz.xml"):
        text = (town / name).read_text()
        (tmp_path / name).write_text(text.replace(old, new) if name == file else text)
    with pytest.raises(nr.InputError, match=message):
        nr.read_network(tmp_path / "town.net.xml")


def test_san_jose_from_counts_to_routes(shared, tmp_path):
    folder = shared / "data" / "roads" / "san_jose"
    graph = nr.read_network(folder / "net.xml")
    counts = pd.read_csv(folder / "counts.csv").query("time == '2022-10-14 08:00:00'")
    od = nr.recover_od(graph, counts[["link", "count"]])
    nr.write_demand(od.flows, tmp_path / "od.xml")
    vehicles = drive(tmp_path, "od.xml", folder / "net.xml", folder / "taz.xml")
    assert len(vehicles) == pytest.approx(od.flows["flow"].sum(), rel=0.01)
    driven = {turn for x in vehicles for turn in pairwise(x.find("route").get("edges").split())}
    assert driven.isdisjoint(graph.graph["turns"][["in_link", "out_link"]].itertuples(False, None))
