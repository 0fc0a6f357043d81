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
