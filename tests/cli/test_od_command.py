import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import netrecover as nr
from netrecover.cli import main

TOWN = Path(__file__).resolve().parents[2] / "data" / "town"


def run(capsys, *arguments):
    status = main(["od", *map(str, arguments), "--json"])
    out, err = capsys.readouterr()
    assert status == 0, err
    return json.loads(out)


@pytest.fixture
def fork(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("links.csv").write_text("from,to\na,b\nb,c\nb,d\n")
    Path("counts.csv").write_text("from,to,count\na,b,80\n")
    Path("prior.csv").write_text("origin,destination,trips\na,c,10\na,d,30\n")
    return "links.csv", "counts.csv", "--prior", "prior.csv"


def test_the_town_with_every_output(tmp_path, capsys):
    files = {
        "-o": "flows.csv",
        "--links": "links.geojson",
        "--fit": "fit.csv",
        "--next-counts": "next.csv",
    }
    options = [part for option, name in files.items() for part in (option, tmp_path / name)]
    inputs = TOWN / "links.csv", TOWN / "counts.csv", "--prior", TOWN / "prior.csv"
    summary = run(capsys, *inputs, "--intervals", *options)
    flows = pd.read_csv(tmp_path / "flows.csv")
    assert flows["flow"].sum() == approx(summary["facts"]["Trips"])
    assert flows["flow"].between(flows["lower"], flows["upper"]).all()
    features = json.loads((tmp_path / "links.geojson").read_text())["features"]
    assert len(features) == len(pd.read_csv(TOWN / "links.csv"))
    assert "suspect" in set(pd.read_csv(tmp_path / "fit.csv")["status"])
    assert pd.read_csv(tmp_path / "next.csv")["share"].is_monotonic_decreasing


@pytest.mark.parametrize(
    ("options", "file", "flows"),
    [
        (["--gamma", "-1"], "", [20, 60]),
        (["--frozen", "extra.csv"], "origin,destination\na,c\n", [10, 70]),
        (["--confidence", "extra.csv"], "o,d,confidence\na,d,0.5\n", [14.7481, 65.2519]),
        (["--sectors", "extra.csv"], "zone,sector\na,1\nc,2\nd,2\n", [20, 60]),
        (["--routing", "extra.csv"], "origin,destination,route\na,c,a b c\n", [80, 30]),
    ],
)
def test_options(fork, capsys, options, file, flows):
    Path("extra.csv").write_text(file.replace("a,c,a b c\n", "a,c,a b c\nb,d,b d\n"))
    run(capsys, *fork, *options, "--exact", "-o", "flows.csv")
    found = pd.read_csv("flows.csv").query("origin == 'a'")
    assert found["flow"].tolist() == approx(flows, rel=1e-5)


def test_sizes_and_a_square_table(fork, capsys):
    Path("sizes.csv").write_text("zone,production,attraction\na,4,0\nc,0,1\nd,0,3\n")
    run(capsys, *fork[:2], "--sizes", "sizes.csv", "--zones", "a,c,d", "--square", "-o", "m.csv")
    assert pd.read_csv("m.csv", index_col=0).loc["a"].tolist() == approx([0, 20, 60], rel=1e-3)


def test_classes_and_periods_from_files_to_omx(tmp_path, monkeypatch, capsys):
    pytest.importorskip("openmatrix")
    monkeypatch.chdir(tmp_path)
    Path("links.csv").write_text("from,to,allowed_uses\n1,2,car\n1,3,all\n3,2,all\n")
    Path("counts.csv").write_text(
        "from,to,period,car,all\n1,2,AM,90,\n1,3,AM,,8\n1,2,PM,50,\n1,3,PM,,3\n"
    )
    Path("prior.csv").write_text("origin,destination,car,truck\n1,2,100,10\n")
    options = "--class car --class truck:pcu=2 --periods AM=2,PM=1 --exact --links links.out.csv"
    summary = run(
        capsys,
        "links.csv",
        "counts.csv",
        "--prior",
        "prior.csv",
        *options.split(),
        "-o",
        "flows.csv",
        "--intervals",
    )
    assert summary["title"] == "Flows by period"
    flows = pd.read_csv("flows.csv")
    assert flows[["period", "class"]].agg(" ".join, axis=1).tolist() == [
        "AM car",
        "AM truck",
        "PM car",
        "PM truck",
    ]
    assert flows["flow"].tolist() == approx([90, 8, 50, 3])
    run(
        capsys, "links.csv", "counts.csv", "--prior", "prior.csv", *options.split(), "-o", "day.omx"
    )
    with pytest.importorskip("openmatrix").open_file("day.omx") as file:
        assert sorted(np.sum(file[name]) for name in file.list_matrices()) == approx([3, 8, 50, 90])


def test_a_line_from_one_file(tmp_path, capsys):
    (tmp_path / "line.csv").write_text(
        "Stop,Boardings,Alightings\nz,30,0\nm,20,10\nb,0,20\na,0,20\n"
    )
    run(capsys, tmp_path / "line.csv", "--exact", "-o", tmp_path / "rides.csv")
    assert pd.read_csv(tmp_path / "rides.csv")["flow"].tolist() == approx(
        [10, 10, 10, 10, 10, 0], abs=1e-6
    )


def test_turn_rules_a_named_column_and_outputs_for_sumo_and_gis(fork, capsys):
    pyogrio = pytest.importorskip("pyogrio")
    Path("links.csv").write_text("from,to\na,b\nb,c\nb,d\nd,c\n")
    Path("places.csv").write_text("node,x,y\na,0,0\nb,1,0\nc,2,0\nd,2,1\n")
    Path("bans.csv").write_text("source,via,target,penalty\na,b,c,inf\n")
    Path("counts.csv").write_text("from,to,seen\nb,d,80\n")
    options = "--nodes places.csv --turns bans.csv --column count=seen --period-hours 2 --exact"
    run(capsys, *fork, *options.split(), "-o", "od.xml", "--links", "flows.gpkg")
    assert 'begin="0" end="7200"' in Path("od.xml").read_text()
    assert nr.read_demand("od.xml")["flow"].tolist() == approx([20, 60])
    assert pyogrio.raw.read("flows.gpkg", columns=["flow"])[3][0] == approx([80, 0, 80, 20])


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ("from,to,count\na,b,5\nc,a,5\n", [], "counts.csv, line 3: there is no link c->a"),
        ("from,to,count\na,b,-1\n", [], "counts.csv, line 2"),
        ("from,to,count\n", [], "counts.csv"),
        ("\x00\x01\x02", [], "counts.csv"),
        ("from,to,count\na,b,5\nb,c,9\n", ["--exact"], "conflict"),
        ("from,to,count\na,b,5\n", ["--links", "map.geojson"], "coordinates"),
        ("from,to,class,count\na,b,bus,5\n", ["--class", "car"], "line 2: there is no class bus"),
        ("from,to,count\na,b,5\n", ["--periods", "am"], "as in am=3,pm=2"),
        ("from,to,count\na,b,5\n", ["--forecast", "2"], "several times"),
        ("from,to,count\na,b,5\n", ["--fit", "counts.csv"], "counts.csv"),
    ],
)
def test_bad_input_gets_one_line_and_no_output(fork, capsys, counts, options, message):
    Path("counts.csv").write_text(counts)
    assert main(["od", *fork, "-o", "flows.csv", *options]) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
    assert {path.name for path in Path().iterdir()} == {"links.csv", "counts.csv", "prior.csv"}


@pytest.mark.parametrize(
    ("name", "network", "loads", "options", "tolerance"),
    [
        ("abilene", "routing.csv", "loads.csv.gz", ["--exact"], 1e-8),
        ("abilene", "routing.csv", "loads.csv.gz", [], 1e-3),
        ("abilene", "topology.csv", "loads.csv.gz", [], 1e-3),
        ("bell_labs_1router", "routing.csv", "loads.csv", [], 1e-3),
    ],
)
def test_one_time_of_a_data_network(
    shared, tmp_path, capsys, name, network, loads, options, tolerance
):
    folder = shared / "data" / "series" / name
    pd.read_csv(folder / loads, nrows=1).to_csv(tmp_path / "loads.csv", index=False)
    run(capsys, folder / network, tmp_path / "loads.csv", *options, "--fit", tmp_path / "fit.csv")
    fit = pd.read_csv(tmp_path / "fit.csv")
    assert (fit["flow"] - fit["count"]).abs().sum() < tolerance * fit["count"].sum()
    assert "suspect" not in set(fit["status"])


def test_anaheim_from_its_own_files(shared, tmp_path, capsys):
    folder = shared / "data" / "tntp" / "Anaheim"
    truth = nr.read_demand(folder / "Anaheim_trips.tntp")
    prior = truth.assign(
        flow=truth["flow"] * np.random.default_rng(0).lognormal(0, 0.5, len(truth))
    )
    prior.to_csv(tmp_path / "prior.csv", index=False)
    nr.read_counts(folder / "Anaheim_flow.tntp")[::4].to_csv(tmp_path / "counts.csv", index=False)
    inputs = folder / "Anaheim_net.tntp", tmp_path / "counts.csv", "--prior", tmp_path / "prior.csv"
    run(capsys, *inputs, "-o", tmp_path / "flows.csv")
    true, flows = truth["flow"].to_numpy(), pd.read_csv(tmp_path / "flows.csv")["flow"].to_numpy()
    assert abs(flows - true).sum() < 0.7 * abs(prior["flow"].to_numpy() - true).sum()


def test_berlin_center_with_its_parallel_links_and_ties(shared, tmp_path, capsys):
    folder = shared / "data" / "tntp" / "Berlin-Center"
    network, prior = folder / "berlin-center_net.tntp", folder / "berlin-center_trips.tntp"
    demand = nr.read_demand(prior)
    loads = nr.route(nr.read_network(network), pairs=demand).load(demand)
    counts = loads.groupby(["source", "target"])["flow"].sum()[::100]
    (1.5 * counts).to_csv(tmp_path / "counts.csv")
    options = "--prior", prior, "--routing", "shortest"
    summary = run(capsys, network, tmp_path / "counts.csv", *options)
    assert summary["facts"]["Trips"] == approx(1.5 * demand["flow"].sum(), rel=0.01)
