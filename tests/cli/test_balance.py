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
