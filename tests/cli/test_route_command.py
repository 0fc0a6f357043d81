import json
from math import inf
from pathlib import Path

import h5py
import pandas as pd
import pytest

import netrecover as nr
from netrecover.cli import main


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("links.csv").write_text("source,target,weight,length\na,b,1,5\nb,c,1,5\na,c,2,4\n")
    Path("trips.csv").write_text("origin,destination,flow\na,c,10\nb,c,1\n")
    Path("back.csv").write_text("origin,destination,flow\na,c,10\nc,a,4\n")


def test_it_writes_flows_routes_skims_and_selected_pairs(capsys):
    command = (
        "route links.csv trips.csv -o flows.csv --table routes.csv --skims skims.csv "
        "--select-link b->c --selected pairs.csv --json"
    )
    assert main(command.split()) == 0
    assert json.loads(capsys.readouterr().out)["facts"]["Trips loaded"] == 11
    flows = pd.read_csv("flows.csv")
    assert flows.to_numpy().tolist() == [["a", "b", 5], ["a", "c", 5], ["b", "c", 6]]
    reloaded = nr.read_routing("routes.csv").load(pd.read_csv("trips.csv"))
    assert reloaded["flow"].tolist() == flows["flow"].tolist()
    assert pd.read_csv("skims.csv").iloc[1].tolist() == ["a", "c", 2, 7]
    assert pd.read_csv("pairs.csv")["flow"].tolist() == [5, 1]


def test_it_writes_omx_skims_a_map_and_a_report():
    Path("nodes.csv").write_text("node,x,y\na,0,0\nb,1,0\nc,1,1\n")
    command = "route links.csv trips.csv -o flows.geojson --skims skims.omx --report routes.html"
    assert main(command.split()) == 0
    with h5py.File("skims.omx") as file:
        assert file["lookup/zone"][()].tolist() == [b"a", b"b", b"c"]
        assert file["data/cost"][()].tolist() == [[0, 1, 2], [inf, 0, 1], [inf, inf, 0]]
        assert file["data/length"][0, 2] == 7
    features = json.loads(Path("flows.geojson").read_text())["features"]
    assert [feature["properties"]["flow"] for feature in features] == [5, 5, 6]
    assert "trips.csv" in Path("routes.html").read_text()


def test_without_a_demand_the_output_is_the_routing_table(capsys):
    assert main(["route", "links.csv", "--zones", "a, c", "--theta", "2", "-o", "out.csv"]) == 0
    assert "logit" in capsys.readouterr().out
    assert pd.read_csv("out.csv")["share"].tolist() == [0.5] * 3


def test_roads_with_delays_are_loaded_at_equilibrium(capsys):
    Path("roads.csv").write_text(
        "source,target,weight,capacity,b,power\na,b,1,9,0,1\nb,c,1,9,0,1\na,c,1,3,1,1\n"
    )
    assert main(["route", "roads.csv", "--demand", "trips.csv", "-o", "out.csv"]) == 0
    assert "equilibrium" in capsys.readouterr().out
    assert pd.read_csv("out.csv")["flow"].tolist() == pytest.approx([7, 3, 8], abs=1e-3)


def test_trips_with_no_route_can_be_skipped_and_are_counted(capsys):
    assert main(["route", "links.csv", "back.csv", "--skip-unrouted", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["facts"]["Trips with no route"] == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("back.csv", "No route joins c->a"),
        ("--select-link c->b", "no link c->b"),
        ("--selected pairs.csv", "needs a --select-link"),
        ("--method equilibrium", "give a demand"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_file(capsys, arguments, message):
    assert main(["route", "links.csv", *arguments.split(), "-o", "out.csv"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("out.csv").exists()


def test_it_routes_classes_under_turn_rules(capsys):
    Path("bans.csv").write_text("source,via,target,penalty,class\na,b,c,inf,car\n")
    Path("both.csv").write_text("origin,destination,car,hgv\na,c,10,4\n")
    command = "route links.csv both.csv --turns bans.csv --class car --class hgv:pcu=2 -o flows.csv"
    assert main([*command.split(), "--skims", "skims.csv", "--select-link", "b->c"]) == 0
    assert "Selected links" in capsys.readouterr().out
    flows = pd.read_csv("flows.csv").groupby("class")["flow"].agg(list)
    assert flows.to_dict() == {"car": [0, 10, 0], "hgv": [2, 2, 2]}
    assert set(pd.read_csv("skims.csv")["class"]) == {"car", "hgv"}
    assert main(["route", "links.csv", "both.csv"]) == 0
    assert "classes added up" in capsys.readouterr().err
    assert main([*command.split(), "--table", "routes.csv"]) == 0
    with pytest.raises(nr.InputError, match="several classes: car, hgv"):
        nr.Routing.from_frame(pd.read_csv("routes.csv"))


def test_a_series_is_loaded_with_its_utilisation():
    Path("pipes.csv").write_text("source,target,weight,capacity\na,b,1,20\n")
    Path("series.csv").write_text("time,origin,destination,flow\n1,a,b,10\n2,a,b,30\n")
    assert main(["route", "pipes.csv", "series.csv", "-o", "loads.csv"]) == 0
    assert pd.read_csv("loads.csv")["utilisation"].tolist() == [0.5, 1.5]
