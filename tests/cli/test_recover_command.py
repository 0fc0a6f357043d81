import json

import pandas as pd
import pytest

from netrecover.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(y, *options, A="row,a,b,c\nnorth,1,1,\nsouth,0,1,1\n", prior=None):
        for name, text in {"A": A, "y": y, "prior": prior or ""}.items():
            (tmp_path / f"{name}.csv").write_text(text)
        extra = ["--prior", "prior.csv"] if prior else []
        return main(["recover", "A.csv", "y.csv", "-o", "x.csv", *extra, *options])

    return command


def test_labelled_files_with_bounds(run, capsys):
    assert run("row;y\nsouth;3\nnorth;10\n", "--total", "11", "--bounds", "--json") == 0
    written = pd.read_csv("x.csv", index_col="unknown")
    assert written["x"].to_dict() == pytest.approx({"a": 8, "b": 2, "c": 1})
    assert written["least"].tolist() == pytest.approx(written["greatest"])
    assert json.loads(capsys.readouterr().out)["facts"]["Total"] == pytest.approx(11)


def test_files_without_labels_go_by_order(run):
    assert run("2.3\n", "--gamma", "-1", A="1,2,3\n", prior="11\n2\n7\n") == 0
    assert pd.read_csv("x.csv")["x"].tolist() == pytest.approx([0.30768932, 0.08462136, 0.60768932])


def test_limits_noise_and_frozen_unknowns(run):
    y = "Survey of May\n\nRow,Y,SD,Lower\nnorth,14,2,\nsouth,,,9\n"
    prior = "unknown,prior,frozen\na,10,no\nb,2,yes\nc,1,\n"
    options = ["--total", "none", "--dispersion", "0.4", "--gamma", "1", "--rows-output", "r.csv"]
    assert run(y, *options, "--intervals", "0.9", prior=prior) == 0
    assert pd.read_csv("x.csv")["x"].tolist() == pytest.approx([11, 2, 7])
    assert pd.read_csv("r.csv")["fitted"].tolist() == pytest.approx([13, 9])


def test_a_refusal_is_one_line_and_leaves_no_file(run, capsys, tmp_path):
    assert run("row,y\nsouth,3\nnorth,10\n") == 1
    error = capsys.readouterr().err
    assert "--total none" in error
    assert error.count("\n") == 1
    assert not (tmp_path / "x.csv").exists()
