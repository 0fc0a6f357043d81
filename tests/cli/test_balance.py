import pandas as pd
import pytest

from netrecover.cli import main


def balance(command):
    return main(["balance", *command.split()])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.csv").write_text("zone,total\nb,2\na,3\n")
    (tmp_path / "columns.csv").write_text("zone,total\nx,4\ny,1\n")
    return tmp_path


@pytest.mark.parametrize(
    "prior",
    [
        "origin,destination,trips\na,x,1\na,y,1\nb,x,1\n",
        "Row;Column;Value\na;x;1,5\na;y;1\nb;x;1\n",
        ",x,y\na,1,1\nb,1,\n",
    ],
)
def test_a_prior_is_balanced(folder, prior):
    (folder / "prior.csv").write_text(prior)
    assert balance("prior.csv rows.csv columns.csv --gamma -1 -o out.csv") == 0
    flows = pd.read_csv("out.csv", index_col=["origin", "destination"])["flow"]
    assert flows.to_dict() == pytest.approx({("a", "x"): 2, ("a", "y"): 1, ("b", "x"): 2})


def test_uniform_prior_with_a_known_cell_written_as_a_matrix(folder):
    (folder / "known.csv").write_text("origin,destination,flow\nb,y,0.5\n")
    assert balance("uniform rows.csv columns.csv --known known.csv --square -o m.csv") == 0
    assert pd.read_csv("m.csv", index_col=0).loc["a"].tolist() == pytest.approx([2.5, 0.5])


def test_unequal_sums_fail_without_output(folder, capsys):
    (folder / "columns.csv").write_text("zone,total\nx,4\ny,2\n")
    assert balance("uniform rows.csv columns.csv -o out.csv") == 1
    assert "sum to 5" in capsys.readouterr().err
    assert not (folder / "out.csv").exists()


def test_a_long_table_may_call_its_columns_anything(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.csv").write_text("sex,age,people\nf,old,1\nf,young,1\nm,old,1\n")
    (tmp_path / "r.csv").write_text("sex,total\nf,3\nm,2\nTotal,5\n")
    (tmp_path / "c.csv").write_text("age,total\nold,4\nyoung,1\n")
    assert main(["balance", "p.csv", "r.csv", "c.csv", "-o", "out.csv"]) == 0
    assert pd.read_csv("out.csv")["flow"].tolist() == pytest.approx([2, 1, 2])


def test_several_margin_files(folder):
    cells = "".join(f"{z},{a},{j},1\n" for z in "ns" for a in (20, 60) for j in ("yes", "no"))
    (folder / "seed.csv").write_text("zone,age,job,people\n" + cells)
    (folder / "za.csv").write_text("Zone;Age;people\nn;20;6\nn;60;2\ns;20;4\ns;60;8\n")
    (folder / "aj.csv").write_text("age,job,n\n20,yes,9\n20,no,1\n60,yes,2\n60,no,8\n")
    (folder / "all.csv").write_text("n,sd\n21,5\n")
    for files in ("seed.csv za.csv aj.csv", "seed.csv za.csv aj.csv all.csv"):
        assert balance(f"{files} --bounds --intervals 0.9 -o out.csv") == 0
        first = pd.read_csv("out.csv").iloc[0]
        assert first[["balanced", "least", "greatest"]].tolist() == pytest.approx([5.4, 5, 6])
    assert balance("uniform za.csv aj.csv -o out.csv") == 0
    assert pd.read_csv("out.csv")["balanced"][0] == pytest.approx(5.4)


def test_a_survey_is_weighted(folder, capsys):
    (folder / "s.csv").write_text("sex,age,weight\nf,old,1\nf,old,3\nf,young,2\nm,old,2\n")
    (folder / "r.csv").write_text("sex,total\nf,9\nm,2\n")
    (folder / "c.csv").write_text("age,total\nold,8\nyoung,3\n")
    assert balance("s.csv r.csv c.csv -o out.csv") == 0
    assert pd.read_csv("out.csv")["balanced"].tolist() == pytest.approx([1.5, 4.5, 3, 2])
    assert balance("s.csv r.csv c.csv --ratio 0.5 1.4") == 1
    assert "limits" in capsys.readouterr().err


@pytest.mark.parametrize(
    "prior", ["row,column,value\na,x,3\na,y,-1\nb,y,1\n", ",x,y\na,3,-1\nb,,1\n"]
)
def test_negative_cells(folder, prior):
    (folder / "prior.csv").write_text(prior)
    assert balance("prior.csv rows.csv columns.csv --bounds -o out.csv") == 0
    table = pd.read_csv("out.csv", index_col=[0, 1])
    assert table.loc[("a", "y")].tolist() == pytest.approx([-1, -1, -1])
