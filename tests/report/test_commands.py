"""`--report`, through every command."""

import hashlib
import shlex
from pathlib import Path

import pandas as pd
import pytest

from netrecover.cli import COMMANDS, main
from tests.report import results

FILES = {
    "links.csv": "source,target,weight\na,b,1\nb,c,2\nc,d,1\nd,a,1\na,c,4\nd,e,1\ne,b,1\n",
    "counts.csv": "source,target,count\na,b,300\nb,c,420\nd,a,250\n",
    "loads.csv": "time,a->b,b->c\n1,300,420\n2,350,400\n3,200,310\n",
    "trips.csv": "origin,destination,flow\na,c,200\nb,d,150\nd,b,220\n",
    "A.csv": "row,u,v,w\nmean,1,2,3\n",
    "y.csv": "row,y\nmean,2.3\n",
    "kinds.csv": "kind,worth,count\nsmall,1,11\nmedium,2,2\nlarge,3,7\n",
    "table.csv": "zone,a,b\na,5,3\nb,2,6\n",
    "totals.csv": "zone,total\na,10\nb,12\n",
}
RUNS = {
    "od links.csv counts.csv --prior trips.csv": "Fit to the counts",
    "od links.csv loads.csv": "Flows over time",
    "route links.csv --demand trips.csv": "The busiest links",
    "recover A.csv y.csv": "What the data alone allow",
    "mpd sample.csv 'y ~ [w ~ z1 + z2]'": "Implied probabilities",
    "mpd sample.csv 'y ~ [w ~ z1 + z2]' --combine": "Candidates",
    "update kinds.csv --mean worth=2.3": "Posterior marginals",
    "ensemble links.csv": "Observed against expected",
    "balance table.csv totals.csv totals.csv": "Change from the prior",
    "compare recover A.csv y.csv --gammas -1,0,1": "Estimates across gamma",
}


def test_every_command_is_run_here():
    assert {line.split()[0] for line in RUNS} == set(COMMANDS) - {"examples", "snap"}


@pytest.mark.parametrize("line", RUNS)
def test_the_report_shows_the_result_and_records_its_inputs(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)
    results.sample().to_csv("sample.csv", index=False)
    words = [str(tmp_path / w) if w.endswith(".csv") else w for w in shlex.split(line)]
    assert main([*words, "--report", "report.html", "--title", "A & B"]) == 0
    page = Path("report.html").read_text(encoding="utf-8")
    assert RUNS[line] in page
    assert "<h1>A &amp; B</h1>" in page
    assert tmp_path.name not in page
    for file in (word for word in words if word.endswith(".csv")):
        assert hashlib.sha256(Path(file).read_bytes()).hexdigest() in page


def test_the_selected_link_is_named_and_shown(opened, tmp_path):
    files = [str(results.DATA / "town" / name) for name in ("links.csv", "truth.csv")]
    page, listed = tmp_path / "report.html", tmp_path / "selected.csv"
    options = ["--select-link", "C2->D2", "--selected", str(listed), "--report", str(page)]
    assert main(["route", *files, *options]) == 0
    reader, truth = opened(page), pd.read_csv(listed)
    assert reader.link_styles().count("C2->D2") == 1
    table = reader.table("Pairs that use C2->D2")
    assert pd.read_csv(reader.save(table))["Flow"].tolist() == pytest.approx(truth["flow"].tolist())
    table.locator("tbody button").first.click()
    assert reader.subject() == "Pair {origin}->{destination}".format(**truth.iloc[0])
