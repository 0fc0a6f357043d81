"""What every command does with its inputs and outputs."""

import os
import subprocess
import sys

import pytest

import netrecover as nr
from netrecover.cli import COMMANDS, main

FILES = {
    "roads.csv": "from,to,minutes,Note\na,b,1,x\nb,c,2,y\nc,a,2,y\nc,d,1,z\nd,a,1,z\n",
    "counts.csv": "from,to,Vol,Note\na,b,10,x\n",
    "trips.csv": "origin,destination,Vol,Note\na,b,5,x\nb,a,5,y\n",
    "totals.csv": "zone,Vol\na,4\nb,4\n",
    "sites.csv": "x,y,heading,Vol\n500,3,E,10\n",
    "places.csv": "node,x,y\na,0,0\nb,1000,0\nc,1000,1000\nd,0,1000\n",
    "A.csv": ",p,q\nr,1,0\n",
    "y.csv": "row,Vol,Note\nr,0.3,x\n",
    "data.csv": "Vol,x,Note\n1,1,a\n3,2,b\n2,3,c\n5,4,d\n4,5,e\n",
}
JOBS = {
    "od": ("od roads.csv counts.csv", "count", "recover_od"),
    "route": ("route roads.csv trips.csv", "flow", "route"),
    "snap": ("snap roads.csv sites.csv --nodes places.csv", "count", "snap_counts"),
    "recover": ("recover A.csv y.csv", "value", "recover"),
    "mpd": ("mpd data.csv y~x", "y", "fit_mpd"),
    "update": ("update data.csv --mean y=3", "y", "Discrete"),
    "ensemble": ("ensemble trips.csv --preserve strength", "weight", "fit_ensemble"),
    "balance": ("balance uniform totals.csv totals.csv", "value", "balance"),
    "compare": ("compare recover A.csv y.csv --gammas 0,1", "value", "recover"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)


def test_every_command_that_reads_has_a_job_here():
    assert COMMANDS.keys() - JOBS.keys() <= {"examples"}


@pytest.mark.parametrize("command", JOBS)
def test_a_line_says_how_each_input_was_read(capsys, command):
    job, role, _ = JOBS[command]
    assert main([*job.split(), "--column", f"{role}=Vol", "--json"]) == 0
    lines = capsys.readouterr().err.splitlines()
    assert {line.split()[1] for line in lines} == {f"{x}:" for x in job.split() if x in FILES}
    assert any("from 'Vol'" in line for line in lines)


@pytest.mark.parametrize("command", JOBS)
@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("--output nowhere/out.csv", "no folder nowhere"),
        ("--report nowhere/out.html", "no folder nowhere"),
        ("--output out.omx", "only matrices"),
        ("--column sd=Typo", "sd=Typo fits no input"),
    ],
)
def test_what_would_fail_later_is_refused_before_the_fit(
    capsys, monkeypatch, command, extra, message
):
    job, role, verb = JOBS[command]
    if "--report" in extra and command == "snap":
        pytest.skip("It writes no report.")
    if extra.endswith(".omx") and command in ("od", "balance"):
        extra = "--links out.omx" if command == "od" else "--output trips.csv/out.omx"
        message = "cannot be written"
    monkeypatch.setattr(nr, verb, lambda *_, **__: pytest.fail("The fit has begun."))
    assert main([*job.split(), "--column", f"{role}=Vol", *extra.split()]) == 1
    assert message in capsys.readouterr().err


def test_a_choice_may_be_for_one_file(capsys):
    assert (
        main(
            [
                "od",
                "roads.csv",
                "counts.csv",
                "--column",
                "count=Vol",
                "--column",
                "roads.csv:ignore=Note",
            ]
        )
        == 0
    )
    roads, counts = capsys.readouterr().err.splitlines()
    assert "weight from 'minutes'" in roads and "in minutes" in roads and "left out Note" in roads
    assert "ignored Note" in counts


def test_redirected_output_keeps_any_script(tmp_path):
    (tmp_path / "totals.csv").write_text("zone,東京\n北,4\n南,4\n", encoding="utf-8")
    command = [sys.executable, "-m", "netrecover", "balance", "uniform", "totals.csv", "totals.csv"]
    path = os.path.dirname(os.path.dirname(nr.__file__))
    settings = os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONPATH": path}
    done = subprocess.run(command, env=settings, capture_output=True, check=True)
    assert "東京" in done.stderr.decode()
