import json
from pathlib import Path

import networkx as nx
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import netrecover as nr
from netrecover.cli import main

WAGES = Path(__file__).resolve().parents[2] / "data" / "wages.csv"
FORMULA = "log(wage) ~ experience + region + [schooling ~ distance + mother + father]"
WRITERS = {
    "clean.csv": lambda data, path: data.to_csv(path, index=False),
    "commas.csv": lambda data, path: data.to_csv(path, index=False, sep=";", decimal=","),
    "upper.csv": lambda data, path: data.rename(columns=str.upper).to_csv(path, index=False),
    "book.xlsx": lambda data, path: data.to_excel(path, index=False),
    "table.parquet": lambda data, path: data.to_parquet(path),
    "stata.dta": lambda data, path: data.to_stata(path),
}


@pytest.fixture(scope="module")
def survey():
    return pd.read_csv(WAGES)


def estimates(capsys, *arguments):
    assert main(["mpd", *map(str, arguments), "--json"]) == 0
    return [row["Estimate"] for row in json.loads(capsys.readouterr().out)["tables"]["Parameters"]]


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_librarys_fit(survey, tmp_path, capsys, name):
    WRITERS[name](survey, tmp_path / name)
    got = estimates(capsys, tmp_path / name, FORMULA, "--gamma", "-0.5", "--clusters", "town")
    assert_allclose(got, nr.fit_mpd(FORMULA, survey, -0.5, clusters="town").params)


def test_combination(survey, capsys):
    options = ["--combine", "--gammas", "-1,1", "--no-shrink", "--loss", "schooling, experience"]
    want = nr.combine_mpd(FORMULA, survey, [-1, 1], ["schooling", "experience"], shrink=False)
    assert_allclose(estimates(capsys, WAGES, FORMULA, *options), want.params)


def test_clusters_are_ids_not_numbers(survey, tmp_path, capsys):
    codes = pd.factorize(survey.town)[0]
    towns = [f"{code // 2}.{'10' if code % 2 else '1'}" for code in codes]
    survey.assign(town=towns).to_csv(path := tmp_path / "towns.csv", index=False)
    got = estimates(capsys, path, FORMULA, "--clusters", "town")
    assert_allclose(got, nr.fit_mpd(FORMULA, survey, clusters="town").params)


def test_na_among_numbered_clusters_is_missing(survey, tmp_path, capsys):
    towns = pd.Series(pd.factorize(survey.town)[0]).mask(survey.index == 0)
    survey.assign(town=towns).to_csv(path := tmp_path / "towns.csv", index=False, na_rep="NA")
    assert main(["mpd", str(path), FORMULA, "--clusters", "town"]) == 1
    assert "cluster is missing in row 2" in capsys.readouterr().err


def test_report(tmp_path, capsys):
    estimates(capsys, WAGES, FORMULA, "--report", tmp_path / "fit.html")
    assert "over-identifying restrictions" in (tmp_path / "fit.html").read_text()


def test_output_files(survey, tmp_path, capsys):
    table, rows = tmp_path / "fit.csv", tmp_path / "rows.csv"
    assert main(["mpd", str(WAGES), FORMULA, "-o", str(table), "--probabilities", str(rows)]) == 0
    assert "missing value: line" in capsys.readouterr().out
    fit = nr.fit_mpd(FORMULA, survey)
    pd.testing.assert_frame_equal(pd.read_csv(table, index_col=0), fit.to_frame(), rtol=1e-5)
    written = pd.read_csv(rows)
    assert list(written.line) == list(fit.probabilities.index + 2)
    assert_allclose(written.probability, fit.probabilities, rtol=1e-5)


def test_effects_lags_families_and_two_way_clusters(survey, tmp_path, capsys):
    survey = survey.assign(person=survey.index // 12, year=survey.index % 12)
    survey.to_csv(path := tmp_path / "panel.csv", index=False)
    model = "wage ~ lag(experience) + [schooling ~ mother + father] | person + year"
    flags = "--family poisson --panel person,year --clusters person,year --cov-type asymptotic"
    assert main(["mpd", str(path), model, *flags.split(), "-o", str(tmp_path / "fit.csv")]) == 0
    assert "ignored" in capsys.readouterr().err
    both = ["person", "year"]
    want = nr.fit_mpd(
        model, survey, family="poisson", panel=both, clusters=both, cov_type="asymptotic"
    )
    assert_allclose(pd.read_csv(tmp_path / "fit.csv", index_col=0), want.to_frame(), rtol=1e-5)


def test_dependence_from_a_list_of_links(survey, tmp_path, capsys):
    graph = nx.path_graph(590)
    nx.to_pandas_edgelist(graph).to_csv(links := tmp_path / "links.csv", index=False)
    survey[::-1].to_csv(path := tmp_path / "people.csv", index_label="person")
    flags = ["--dependence", str(links), "--node", "person", "--radius", "3", "--json"]
    assert main(["mpd", str(path), FORMULA, *flags]) == 0
    got = [row["Std. error"] for row in json.loads(capsys.readouterr().out)["tables"]["Parameters"]]
    graph.add_nodes_from(range(600))
    assert_allclose(got, nr.fit_mpd(FORMULA, survey, dependence=graph, radius=3).std_errors)


def test_tests_functions_baselines_and_residuals(survey, tmp_path, capsys):
    flags = ["--test", "schooling = 0.08", "--function", "-schooling / experience", "--baselines"]
    flags += ["--residuals", str(tmp_path / "rows.csv"), "--json"]
    assert main(["mpd", str(WAGES), FORMULA, *flags]) == 0
    tables, fit = json.loads(capsys.readouterr().out)["tables"], nr.fit_mpd(FORMULA, survey)
    assert tables["Tests"][0]["P-value"] == pytest.approx(fit.test("schooling = 0.08").pvalue)
    ratio = tables["Functions of the parameters"][0]["Estimate"]
    assert ratio == pytest.approx(-fit.params.schooling / fit.params.experience)
    assert "LIML" in str(tables["Baselines"])
    assert_allclose(pd.read_csv(tmp_path / "rows.csv").residual, fit.residuals, atol=1e-5)


def test_formulas_and_gammas_side_by_side(survey, tmp_path, capsys):
    formulas, path = ["log(wage) ~ schooling", FORMULA], tmp_path / "table.tex"
    assert main(["mpd", str(WAGES), *formulas, "--gammas", "-1,1", "--table", str(path)]) == 0
    want = nr.regression_table([nr.fit_mpd(text, survey) for text in formulas], [-1, 1])
    assert capsys.readouterr().out == f"{want}\n"
    assert path.read_text() == f"{want.as_latex()}\n"


def test_column_option(survey, capsys):
    got = estimates(capsys, WAGES, "pay ~ schooling", "--column", "pay=wage")
    assert_allclose(got, nr.fit_mpd("wage ~ schooling", survey).params)


def test_weak_interval(survey, capsys):
    assert main(["mpd", str(WAGES), FORMULA, "--weak-interval", "--json"]) == 0
    (piece,) = json.loads(capsys.readouterr().out)["tables"]["Intervals"]
    assert_allclose(list(piece.values()), list(nr.weak_instrument_interval(FORMULA, survey)))


def test_a_files_names_and_cells_are_not_run(survey, tmp_path, capsys):
    code = f"open('{tmp_path / 'ran'}', 'w')"
    data = survey[["wage"]].assign(**{code: survey.region.replace("west", code)})
    data.to_csv(tmp_path / "data.csv", index=False)
    assert len(estimates(capsys, tmp_path / "data.csv", "wage ~ .")) == 3
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["wage ~ [schooling ~ height]"], "no column height"),
        (["wage ~ [schooling"], "formula"),
        ([FORMULA, "--combine", "--gamma", "0"], "Choose one"),
        ([FORMULA, "--loss", "prediction"], "go with --combine"),
        ([FORMULA, "--node", "town"], "go together"),
        ([FORMULA, "--table", "a.csv"], ".tex"),
        ([FORMULA, FORMULA, "--test", "schooling = 0"], "with one fit"),
        ([FORMULA, "--weights", "mass"], "no column 'mass'"),
    ],
)
def test_mistakes_get_one_line(capsys, arguments, cause):
    assert main(["mpd", str(WAGES), *arguments]) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
