import errno
import json
import os
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import netrecover as nr
from netrecover.formats.output import check_outputs, staged, table_writer

LABELS = ["=1+1", "+x", "-x", "@x", 'a,"b"', "007", "NA", "Süd"]
TABLE = pd.DataFrame({"link": LABELS, "value": np.arange(len(LABELS)) / 2 - 1.5})
ENDINGS = ["csv", "tsv", "csv.gz", "xlsx", "parquet", "json"]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_table_reads_back_the_same(tmp_path, ending):
    with table_writer(path := tmp_path / f"out.{ending}") as write:
        write(TABLE[:4])
        write(TABLE[4:])
    assert nr.read_table(path, ids=["link"]).to_dict("list") == TABLE.to_dict("list")
    assert os.listdir(tmp_path) == [path.name]


@given(st.lists(st.text("=+-@'\",; \n1aé", min_size=1).map(lambda text: text + "z"), min_size=1))
def test_any_label_survives_csv(tmp_path_factory, labels):
    labels = [label.strip() for label in labels]
    path = tmp_path_factory.mktemp("labels") / "out.csv"
    nr.write_table(pd.DataFrame({"link": labels, "count": 1.0}), path)
    assert nr.read_counts(path)["link"].tolist() == labels


def test_formulas_stay_text_and_negative_numbers_stay_numbers(tmp_path):
    table = pd.DataFrame({"=name": ["=1+1"], "change": [-2.5]})
    nr.write_table(table, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "'=name,change\n'=1+1,-2.5\n"
    nr.write_table(table, tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    cells = [(cell.value, cell.data_type) for row in sheet for cell in row]
    assert cells == [("=name", "s"), ("change", "s"), ("=1+1", "s"), (-2.5, "n")]


def test_json_is_strict(tmp_path):
    nr.write_table(pd.DataFrame({"a": [np.nan, np.inf], "b": [(1, 2), 3]}), tmp_path / "out.json")
    rows = json.loads((tmp_path / "out.json").read_text())
    assert rows == [{"a": None, "b": "1->2"}, {"a": "inf", "b": 3}]


@pytest.mark.parametrize(
    ("table", "text"),
    [
        (pd.DataFrame({"x": [1]}), "x\n1\n"),
        (pd.DataFrame({"x": [1]}, pd.Index([7], name="line")), "x\n1\n"),
        (pd.DataFrame({"x": [1]}, [7]), ",x\n7,1\n"),
        (pd.DataFrame({"link": ["a"]}, [7]), "link\na\n"),
        (pd.DataFrame([[1]]), ",0\n0,1\n"),
        (pd.Series({("a", "b"): 1}).rename_axis(["o", "d"]), "o,d,value\na,b,1\n"),
    ],
)
def test_an_index_is_written_if_it_means_something(tmp_path, table, text):
    nr.write_table(table, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == text


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "full"), nr.InputError)],
)
def test_a_failure_leaves_everything_as_it_was(save, failure, raised):
    old = save("old", "old.csv")
    with pytest.raises(raised), staged() as stage:
        nr.write_table(TABLE, stage(old))
        nr.write_table(TABLE, stage(old.with_name("new.csv")))
        raise failure
    assert os.listdir(old.parent) == ["old.csv"] and old.read_text() == "old"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_running_out_of_space_in_any_format_leaves_nothing(tmp_path):
    script = """if True:
        import resource, sys, numpy as np, pandas as pd, netrecover as nr
        sys.dont_write_bytecode = True
        flows = pd.DataFrame(np.random.default_rng(0).random((60, 60)))
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        for ending in sys.argv[1:]:
            try:
                nr.write_demand(flows, "out." + ending)
            except nr.InputError as error:
                print(error)
    """
    endings = [*ENDINGS, "omx"]
    command = [sys.executable, "-c", script, *endings]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == [
        f"out.{ending} cannot be written: File too large." for ending in endings
    ]
    assert not os.listdir(tmp_path)


def test_an_input_is_never_overwritten(save, tmp_path):
    counts, nodes = save("x", "counts.csv"), save("x", "town/node.csv")
    (tmp_path / "soft.csv").symlink_to(counts)
    (tmp_path / "hard.csv").hardlink_to(counts)
    for name in ("counts.csv", "soft.csv", "hard.csv", "town/../counts.csv", "town/node.csv"):
        with pytest.raises(nr.InputError, match="would overwrite the input"):
            check_outputs([tmp_path / name], protect=[counts, nodes.parent, None])
    with pytest.raises(nr.InputError, match="would overwrite"):
        check_outputs([nodes], protect=[nodes.with_name("link.csv")])
    with pytest.raises(nr.InputError, match="would overwrite"):
        check_outputs([save("x", "trips.omx")], protect=[tmp_path / "trips.omx:car"])


def test_bad_names_are_refused_before_any_work(tmp_path):
    for tables, others, message in [
        (["out.docx"], [], "does not name a table format"),
        (["absent/out.csv"], [], "there is no folder"),
        (["out.csv"], ["out.csv"], "two outputs"),
        ([], ["."], "it is a folder"),
    ]:
        with pytest.raises(nr.InputError, match=message):
            check_outputs([tmp_path / t for t in tables], others=[tmp_path / o for o in others])
    check_outputs([tmp_path / "out.csv", None], others=[tmp_path / "report.html"])
    assert not os.listdir(tmp_path)


def test_a_table_too_long_for_a_sheet_is_refused(tmp_path):
    with pytest.raises(nr.InputError, match="1,048,576 rows"):
        nr.write_table(pd.DataFrame({"x": np.zeros(2**20)}), tmp_path / "out.xlsx")
