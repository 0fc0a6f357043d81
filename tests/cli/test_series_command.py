import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import netrecover as nr
from netrecover.cli import main
from netrecover.od.series import tables

PROJECT = Path(__file__).parents[2]
BACKBONE = PROJECT / "data" / "backbone"


def od(options, counts=BACKBONE / "loads.csv"):
    return main(["od", str(BACKBONE / "links.csv"), str(counts), *options.split()])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tables, "_PIECE_ROWS", 2000)


def test_the_example_is_what_its_script_makes(tmp_path):
    runpy.run_path(PROJECT / "examples" / "make_backbone.py")["main"](tmp_path)
    for file in BACKBONE.iterdir():
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / file.name), pd.read_csv(file))


def test_the_pieces_written_are_the_library_s_flows(capsys):
    assert od("-o flows.csv --links links.csv --json") == 0
    assert json.loads(capsys.readouterr().out)["facts"]["Prior"] == "learned from the loads"
    fit = nr.recover_od(
        nr.read_network(BACKBONE / "links.csv"), nr.read_counts(BACKBONE / "loads.csv")
    )
    for name in ("flows", "links"):
        written = pd.read_csv(f"{name}.csv", parse_dates=["time"])
        pd.testing.assert_frame_equal(written, getattr(fit, name), check_dtype=False, atol=1e-6)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_causal_forecast_follows_the_series(suffix):
    assert od(f"--causal --forecast 3 -o flows.{suffix} --links links.{suffix}") == 0
    for name in ("flows", "links"):
        table = getattr(pd, f"read_{suffix}")(f"{name}.{suffix}")
        ahead = pd.to_datetime(table.loc[table["forecast"], "time"]).unique()
        assert list(ahead) == list(pd.date_range("2026-03-05", periods=3, freq="30min"))
        assert table["time"].nunique() == 147


def test_a_prior_per_time_from_a_file():
    truth = pd.read_csv(BACKBONE / "true_flows.csv")
    long = truth.melt("time", var_name="pair", value_name="flow")
    long[["origin", "destination"]] = long.pop("pair").str.split("->", expand=True)
    long.to_csv("prior.csv", index=False)
    assert od("--prior prior.csv -o flows.csv") == 0
    np.testing.assert_allclose(
        pd.read_csv("flows.csv")["flow"], truth.iloc[:, 1:].to_numpy().ravel(), atol=2
    )


def test_a_terminal_gets_a_progress_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert od("-o flows.csv") == 0
    shown = capsys.readouterr().err
    assert "Fitting the times" in shown and "Writing the flows" in shown


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--exact -o flows.csv", "At time"),
        ("--forecast=-2 -o flows.csv", "1 or more"),
        ("--routing-from 12:00 -o flows.csv", "TIME=FILE"),
    ],
)
def test_a_failure_is_one_line_and_leaves_no_file(options, message, capsys, tmp_path):
    assert od(options) == 1
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_raw_counters_by_interface_with_training_and_findings():
    loads = pd.read_csv(BACKBONE / "loads.csv", index_col="time").interpolate().bfill()[:40]
    link = loads.filter(like="->").mean().idxmax()
    loads.loc[loads.index[20:25], link] = 0
    ports = pd.DataFrame(
        {"ifName": [f"xe-{n}" for n in range(loads.shape[1])], "link": loads.columns}
    )
    ports.to_csv("ports.csv", index=False)
    loads.cumsum().set_axis(ports["ifName"], axis=1).to_csv("raw.csv")
    options = "--interfaces ports.csv --suspects broken.csv --anomalies odd.csv -o flows.csv"
    assert od(f"{options} --training {BACKBONE / 'true_flows.csv'}", "raw.csv") == 0
    assert pd.read_csv("broken.csv")[["measurement", "readings"]].values.tolist() == [[link, 5]]
    truth = pd.read_csv(BACKBONE / "true_flows.csv", index_col="time")[1:40].to_numpy().ravel()
    assert abs(pd.read_csv("flows.csv")["flow"] - truth).sum() < 0.1 * truth.sum()
    assert pd.read_csv("odd.csv")["score"].abs().is_monotonic_decreasing


def test_a_state_file_goes_on_with_the_new_times(capsys):
    loads = pd.read_csv(BACKBONE / "loads.csv")
    for end, name in ((8, "first"), (12, "second")):
        loads[:end].to_csv("loads.csv", index=False)
        assert od(f"--state monitor.state -o {name}.csv", "loads.csv") == 0
    assert od("--causal -o all.csv", "loads.csv") == 0
    parts = pd.concat(map(pd.read_csv, ["first.csv", "second.csv"]), ignore_index=True)
    pd.testing.assert_frame_equal(parts, pd.read_csv("all.csv"), atol=0.01, rtol=1e-4)
    saved = Path("monitor.state").read_bytes()
    assert od("--state monitor.state", "loads.csv") == 1
    assert "No poll is later" in capsys.readouterr().err
    assert Path("monitor.state").read_bytes() == saved


def test_routes_that_change_and_slices():
    Path("before.csv").write_text("source,target,weight\na,b,15\nb,c,15\na,c,40\n")
    Path("after.csv").write_text("source,target,weight\na,b,15\nb,c,15\na,c,1\n")
    Path("prior.csv").write_text("origin,destination,flow\na,c,1\n")
    Path("counts.csv").write_text(
        "time,b->c,a->b,a->c\n0,10,10,0\n1,10,80,0\n2,80,0,30\n3,0,0,20\n"
    )
    words = (
        "od before.csv counts.csv --prior prior.csv --routing-from 2=after.csv --slice-length 15"
    )
    assert main([*words.split(), "-o", "flows.csv", "--report", "report.html"]) == 0
    assert pd.read_csv("flows.csv")["flow"].round().tolist() == [10, 80, 30, 20]
