import json

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from netrecover.cli import main

KINDS = "Kind,Worth,Count\nsmall,1,11\nmedium,2,2\nlarge,3,7\n"
PEOPLE = "age;town;prior\n20,5;Ayr;1\n40,5;Ayr;3\n60,5;Oban;1\n80,5;Oban;1\n"


@pytest.fixture
def run(tmp_path):
    def run(text, *options):
        (tmp_path / "in.csv").write_text(text)
        status = main(
            ["update", str(tmp_path / "in.csv"), *options, "-o", str(tmp_path / "out.csv")]
        )
        return None if status else pd.read_csv(tmp_path / "out.csv")

    return run


def test_counts_give_a_dirichlet(run, capsys):
    table = run(KINDS, "--mean", "worth=2.3", "--json")
    assert table.iloc[:, 0].tolist() == ["small", "medium", "large"]
    assert_allclose(table["mean"], [0.29423843, 0.11152314, 0.59423843], atol=1e-8)
    moment = json.loads(capsys.readouterr().out)["tables"]["Moments"][0]
    assert moment["multiplier"] == pytest.approx(14.11663647)


def test_one_column_with_and_without_a_dirichlet(run):
    values = "value\n1\n2\n3\n"
    assert run(values, "--mean", "value=2.3")["probability"][0] == pytest.approx(0.194780, abs=1e-6)
    assert run(values, "--mean", "value=2.3", "--dirichlet")["mean"][0] == pytest.approx(0.2011865)


def test_events_and_bounds(run):
    assert_allclose(run(PEOPLE, "--event", "town=Oban:0.2")["probability"], [0.2, 0.6, 0.1, 0.1])
    table = run(PEOPLE, "--event", "age>=70:0.3", "--lower", "age=60", "--gamma", "-1")
    assert table["probability"] @ table["age"] == pytest.approx(60)
    assert table["probability"][3] == pytest.approx(0.3)


def test_a_likelihood_gives_bayes_rule(run):
    table = run("coin,probability,likelihood\nfair,3,0.5\nbent,1,1\n", "--prior", "probability")
    assert_allclose(table["updated_probability"], [0.6, 0.4])


def test_a_column_with_a_mean_plays_no_other_role(run):
    assert_allclose(run("count\n0\n1\n", "--mean", "count=0.25")["probability"], [0.75, 0.25])


def test_labels_may_stand_in_any_column(run):
    table = run("count,worth,kind\n11,1,a\n2,2,b\n7,3,c\n", "--mean", "worth=2.3")
    assert table["kind"].tolist() == ["a", "b", "c"]


def test_whole_numbers_are_written_back_whole(run):
    table = run("age,prior\n20,1\n40,3\n", "--mean", "age=30")
    assert table.dtypes.tolist() == [int, int, float]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (KINDS, ["--mean", "worth=3.5"], "outside 1 to 3"),
        (KINDS, ["--mean", "size=2"], "size"),
        (KINDS, ["--mean", "2.3"], "COLUMN=VALUE"),
        (KINDS, ["--mean", "worth=high"], "not a number"),
        (KINDS, ["--mean", "kind=2"], "line 2"),
        (KINDS, ["--lower", "worth=2"], "A Dirichlet takes"),
        (KINDS.replace("2,2", "2,-2"), [], "see medium"),
        (PEOPLE, ["--mean", "Age=50", "--lower", "age=30"], "two ways"),
        (PEOPLE, [], "nothing to update on"),
        (PEOPLE, ["--event", "age>50"], "its probability"),
        (PEOPLE, ["--event", "age>50:2"], "from 0 to 1"),
        (PEOPLE, ["--mean", "age=50", "--label", "town"], "twice"),
        (PEOPLE.replace("60,5", ""), ["--mean", "age=50"], "line 4"),
    ],
)
def test_mistakes_get_one_line(run, capsys, text, options, message):
    assert run(text, *options) is None
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
