import numpy as np
import pandas as pd
import pytest

import netrecover as nr
from netrecover.labels import align, locate


def test_ids_match_whether_they_are_numbers_or_text():
    assert locate(["7", "007", "7.0", "x"], pd.Index([3, 7])).tolist() == [1, 1, 1, -1]
    assert locate([7, 8], pd.Index(["007", "7", "08"])).tolist() == [1, 2]
    assert locate(["7"], pd.Index(["007"])).tolist() == [-1]
    assert locate([7], pd.Index(["07", "007"])).tolist() == [-1]


def test_letter_case_matters_only_where_it_tells_ids_apart():
    assert locate(["NORTH", "ab", "Ab", "AB"], pd.Index(["north", "ab", "Ab"])).tolist() == [
        0,
        1,
        2,
        -1,
    ]


def test_pairs_match_in_every_form():
    pairs = pd.MultiIndex.from_tuples([(1, 2), (2, 1)])
    assert locate([(2, 1), "1->2", ("2", "1"), (3, 1)], pairs).tolist() == [1, 0, 1, -1]
    assert locate(pd.MultiIndex.from_tuples([("2", "1"), ("9", "1")]), pairs).tolist() == [1, -1]


def test_alignment_is_by_label_and_names_what_is_wrong():
    labels = pd.Index(["a", "b"])
    assert align({"b": 2, "a": 1}, labels, "y").tolist() == [1, 2]
    assert np.isnan(align({"b": 2}, labels, "y", fill=np.nan)[0])
    for values, message in [
        ({"b": 2}, "no value for a"),
        ({"c": 2}, "unknown labels: c"),
        (pd.Series([1, 2], ["a", "a"]), "a twice"),
        ([1, 2, 3], "needs 2 values"),
        (["one", "two"], "real numbers"),
    ]:
        with pytest.raises(nr.InputError, match=message):
            align(values, labels, "y")


def test_tables_without_an_index_align_by_their_column_of_labels():
    table = pytest.importorskip("polars").DataFrame
    cells = table({"destination": list("xyxy"), "origin": list("aabb"), "flow": [1.0] * 4})
    rows, columns = {"total": [1, 3], "zone": ["b", "a"]}, {"zone": ["y", "x"], "total": [1, 3]}
    assert nr.balance(cells, table(rows), table(columns)).matrix.loc["a", "x"] == pytest.approx(
        2.25
    )
    matrix = table({"row": ["r", "s"], "p": [1, 0], "q": [0, 1]})
    fit = nr.recover(matrix, table({"row": ["s", "r"], "y": [0.7, 0.3]}))
    assert fit.x.to_dict() == pytest.approx({"p": 0.3, "q": 0.7})
