import numpy as np
import pandas as pd
import pytest

from netrecover import InputError
from netrecover.columns import (
    counts_table,
    demand_table,
    is_wide,
    routing_table,
    where,
)
from netrecover.columns.links import directed_links
from netrecover.synonyms import LINKS, match

LONG = pd.DataFrame({"origin": [30, 10], "destination": [10, 30], "flow": [5.0, 7.0]})
SQUARE = pd.DataFrame([[np.nan, 5], [7, np.nan]], index=[30, 10], columns=[30, 10])


def rows(table):
    return table.astype(object).where(table.notna(), None).to_numpy().tolist()


@pytest.mark.parametrize(
    "demand",
    [
        LONG,
        LONG.set_axis([" O_Zone_ID", "To ", "Trips (veh/h)"], axis=1).assign(note="x"),
        LONG.set_index(["origin", "destination"]),
        LONG.set_index(["destination", "origin"])["flow"],
        LONG.set_index(["origin", "destination"])["flow"].rename_axis([None, None]),
        SQUARE,
        SQUARE.rename_axis("origin").reset_index(),
        {(30, 10): 5, (10, 30): 7},
        {30: {10: 5}, 10: {30: 7}},
        [(30, 10, 5), (10, 30, 7)],
    ],
)
def test_every_form_of_demand_gives_the_same_table(demand):
    table = demand_table(demand)
    assert list(table) == ["origin", "destination", "flow"]
    assert rows(table) == rows(demand_table(table)) == [[30, 10, 5], [10, 30, 7]]


def test_zones_may_be_named_like_columns():
    zones = ["a", "d", "head"]
    assert len(demand_table(pd.DataFrame(np.ones((3, 3)), zones, zones))) == 9


def test_demand_over_time_may_have_a_column_per_pair():
    wide = pd.DataFrame({"time": [0, 1], "a->b": [1.0, 2.0], "b->a": [3.0, np.nan]})
    assert rows(demand_table(wide)) == [["a", "b", 1, 0], ["b", "a", 3, 0], ["a", "b", 2, 1]]


@pytest.mark.parametrize(
    ("demand", "message"),
    [
        (LONG.assign(flow=[1, -2]), "prior, row 1: the flow must be .* not -2"),
        (LONG.assign(flow=[np.inf, 1]), "row 0: .* not inf"),
        (LONG.assign(flow=["many", 1]), "row 0: .* not many"),
        (LONG.assign(origin=[None, 1]), "row 0: the origin is missing"),
        (pd.concat([LONG, LONG], ignore_index=True), "row 2: the pair 30->10 is listed twice"),
        (LONG.iloc[[0, 0]], "listed twice"),
        (LONG.drop(columns="flow"), "needs the columns flow"),
        (LONG.rename(columns={"flow": "trips"}).assign(volume=1), "several columns"),
        (-SQUARE, "row 30, column 10"),
        (LONG[:0], "no rows"),
        ({"a": 1}, "keyed by"),
        (3.5, "must be a table"),
    ],
)
def test_bad_demand_is_refused(demand, message):
    with pytest.raises(InputError, match=message):
        demand_table(demand, "prior")


def test_counts_may_be_keyed_by_name_link_or_turn():
    table = counts_table({"ab": 0, (1, 2): 5, (1, 2, 3): 4, "skipped": None})
    assert list(table) == ["link", "source", "via", "target", "count"]
    assert rows(table) == [["ab", None, None, None, 0], [None, 1, None, 2, 5], [None, 1, 2, 3, 4]]


def test_a_row_with_only_a_bound_or_a_measured_group_stays():
    frame = pd.DataFrame(
        {
            "link": list("abcd"),
            "Screenline": ["river", "river", None, None],
            "count": [10, None, None, None],
            "upper": [None, None, 4, None],
            "two way": ["yes", None, 0, None],
        }
    )
    before = frame.copy()
    table = counts_table(frame)
    assert table["link"].tolist() == ["a", "b", "c"]
    assert table["two_way"].tolist() == [True, False, False]
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"link": ["a", "b"], "count": [1, -1]}, "counts, row 1: the count .* not -1"),
        ({"link": ["a"], "count": [np.nan]}, "no counts"),
        ({}, "no counts"),
        ({"link": ["a", None], "count": [1, 2]}, "row 1: the row names no link"),
        ({"source": [1], "count": [1]}, "both its source and its target"),
        ({"link": ["a"], "lower": [3], "upper": [2]}, "lower .* is above upper"),
        ({"link": ["a"], "count": [1], "two_way": ["perhaps"]}, "yes or no"),
        ({"source": [1], "target": [2], "time": [0]}, "needs the columns count"),
        ({"time": [0, 0], "ab": [1, 2]}, "the time 0 is listed twice"),
        ({"time": [0, 5], "ab": [1, -2]}, "row 5, column ab"),
    ],
)
def test_bad_counts_are_refused(columns, message):
    with pytest.raises(InputError, match=message):
        counts_table(pd.DataFrame(columns))


def test_a_wide_series_stays_wide_on_request():
    frame = pd.DataFrame({"a": [1, np.nan], "Time": [5, 3], "b": [0, 2]})
    wide = counts_table(frame, keep_wide=True)
    assert is_wide(wide) and wide.index.tolist() == [5, 3]
    assert rows(counts_table(wide)) == [[5, "a", 1], [5, "b", 0], [3, "b", 2]]


def test_survey_dates_make_a_series_only_if_a_place_recurs():
    surveys = pd.DataFrame({"link": ["a", "b"], "date": ["May", "June"], "count": 1})
    assert "time" not in counts_table(surveys)
    assert "time" in counts_table(surveys.assign(link="a"))


def test_a_place_in_a_file_is_its_line():
    frame = pd.DataFrame({"link": ["a", "b"], "count": [None, 1]}, pd.Index([4, 7], name="line"))
    frame.attrs["source"] = "counts.csv"
    assert where(counts_table(frame), 0) == "counts.csv, line 7"


def test_b_is_a_node_only_if_nothing_else_is():
    assert match(["A", "B"], LINKS) == {"source": [0], "target": [1]}
    assert match(["from", "to", "B"], LINKS) == {"source": [0], "target": [1], "b": [2]}


def test_links_may_be_closed_but_not_negative():
    frame = pd.DataFrame({"from": [1], "to": [2], "ospf_weight": [np.inf]})
    assert directed_links(frame)["weight"].tolist() == [np.inf]
    with pytest.raises(InputError, match="the weight must be"):
        directed_links(frame.assign(ospf_weight=-1))


def test_wide_routing_gets_pairs_as_columns():
    table = routing_table(pd.DataFrame({"link": ["x", "y"], "a -> b": [1, None], "b->a": [0, 1]}))
    assert table.columns.tolist() == [("a", "b"), ("b", "a")]
    assert table.loc["y"].tolist() == [0, 1]
    pd.testing.assert_frame_equal(routing_table(table), table)
