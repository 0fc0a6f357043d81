import json
import pickle

import numpy as np
import pandas as pd

import netrecover as nr

TABLE = pd.DataFrame({"flow": [1234567.0, np.nan]}, ["<b>&", "a_1"])
SUMMARY = nr.Summary("Title", {"Count": np.int64(1200), "Fit": np.inf}, {"Flows": TABLE}, ["50%"])


def test_labels_stay_text_in_every_form():
    assert "<b>&  1,234,567" in SUMMARY
    assert "&lt;b&gt;&amp;" in SUMMARY.as_html()
    assert r"a\_1" in SUMMARY.as_latex()
    assert r"50\%" in SUMMARY.as_latex()


def test_the_dict_is_strict_json():
    parsed = json.loads(json.dumps(SUMMARY.to_dict(), allow_nan=False))
    assert parsed["facts"] == {"Count": 1200, "Fit": "inf"}
    assert parsed["tables"]["Flows"][1] == {"name": "a_1", "flow": None}


def test_it_survives_pickling():
    assert pickle.loads(pickle.dumps(SUMMARY)).to_dict() == SUMMARY.to_dict()
