import json
import pickle
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest

import netrecover as nr
from netrecover.summary import table_property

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


@dataclass(frozen=True)
class Holder:
    calls: list = field(default_factory=list)

    @table_property
    def table(self):
        self.calls.append("table")
        return pd.DataFrame({"flow": [1.0, 2.0]}, pd.Index(["a", "b"], name="link"))

    @table_property
    def arrays(self):
        return {"flow": np.ones(2)}


def test_a_table_property_is_computed_once_and_cannot_be_edited():
    holder = Holder()
    table = holder.table
    table.iloc[0, 0] = 9
    table["extra"] = 1
    table.index.name = "other"
    holder.arrays["flow"][:] = 9
    pd.testing.assert_frame_equal(holder.table, Holder().table)
    assert holder.arrays["flow"].tolist() == [1, 1]
    assert holder.calls == ["table"]
    with pytest.raises(AttributeError):
        holder.table = table


def test_the_opening_comes_before_the_facts_in_every_form():
    summary = pickle.loads(pickle.dumps(nr.Summary("Title", {"Count": 1}, opening=["A & B"])))
    for text, spelled in [
        (summary, "&"),
        (summary.as_html(), "&amp;"),
        (summary.as_latex(), r"\&"),
    ]:
        assert text.index(f"A {spelled} B") < text.index("Count")
    assert summary.to_dict()["opening"] == ["A & B"]


def test_ids_are_printed_as_they_were_given():
    table = pd.DataFrame({"source": [100006, 2], "link": [1234567.0, None], "flow": [1200, 3]})
    lines = nr.Summary("Title", tables={"Links": table}).splitlines()
    assert [line.split() for line in lines[-2:]] == [["100006", "1234567", "1,200"], ["2", "3"]]
