"""Rows that share a place and a time, in a file and in memory alike."""

import io

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import netrecover as nr
from netrecover.columns import counts_table, demand_table, stops_table
from netrecover.columns.headings import orient_counts


@pytest.fixture(params=["file", "pandas", "polars"])
def read(request, tmp_path):
    """The standard table of some text, which comes from a file or from a frame."""

    def standard(text, **options):
        if request.param == "pandas":
            return counts_table(pd.read_csv(io.StringIO(text)), **options)
        if request.param == "polars":
            return counts_table(pytest.importorskip("polars").read_csv(text.encode()), **options)
        (tmp_path / "counts.csv").write_text(text)
        table = nr.read_counts(tmp_path / "counts.csv", classes=options.get("classes") or ())
        return counts_table(table, **options)

    return standard


def rows(table):
    return table.astype(object).where(table.notna(), None).to_numpy().tolist()


@pytest.mark.parametrize(
    "text",
    [
        "link,lane,count\np,1,600\np,2,400\nq,1,50\n",
        "link,Lane No,detector,speed,count\np,1,d1,80,600\np,2,d2,95,400\nq,1,d3,50,50\n",
        "link,lane,count\np,1,600\np,2,390\np,Total,1000\nq,1,50\n",
        "link,lane 1,lane 2\np,600,400\nq,50,\n",
        "link,vehicle_class,count\np,car,900\np,truck,100\nq,car,50\n",
        "link,kind,count\np,Car,900\np,HGV,100\nq,Car,45\nq,HGV,5\n",
        "link,class,count\np,2,900\np,9,100\nq,2,45\nq,9,5\n",
        "link,class,count\np,car,890\np,hgv,100\np,all,1000\nq,all,50\n",
        "link,class,count\np,A road,1000\nq,B road,50\n",
        "link,lane,class,count\np,1,car,500\np,1,hgv,100\np,2,car,400\nq,1,car,50\n",
        "link,car,hgv\np,900,100\nq,45,5\n",
        "link,count_car,Truck Volume\np,900,100\nq,45,5\n",
        "link,cars,hgv,all\np,800,100,1000\nq,40,5,50\n",
        "link,count,d,v\np,1000,3,80\nq,50,4,50\n",
        "link,start,end,count\np,7:00,8:00,1000\nq,23:00,0:00,50\n",
        "link,year,count\np,2019,1000\nq,2021,50\n",
        "link,x,y,site,count\np,1.5,2.5,s1,1000\nq,3.5,4.5,s2,50\n",
    ],
)
def test_lanes_and_classes_add_up(read, text):
    assert rows(read(text)) == [["p", 1000], ["q", 50]]


@pytest.mark.parametrize(
    "column", ["survey", "count_id", "site", "Survey Date", "replicate", "Unnamed: 0"]
)
def test_repeated_surveys_are_repeats(read, column):
    assert rows(read(f"link,{column},count\np,1,90\np,2,110\n")) == [["p", 90], ["p", 110]]


def test_each_survey_adds_up_its_own_lanes(read):
    text = "link,lane,survey,count,sd\np,1,a,60,3\np,1,b,70,6\np,2,b,40,8\np,2,a,30,4\n"
    assert rows(read(text)) == [["p", 90, 5], ["p", 110, 10]]


def test_a_time_or_a_survey_without_one_of_its_classes_has_no_count(read):
    assert rows(read("time,link,car,hgv\n0,p,9,1\n1,p,8,\n")) == [[0, "p", 10]]
    assert rows(read("link,class,count\np,car,9\np,hgv,1\np,car,8\n")) == [["p", 10]]


def test_a_time_without_one_of_its_lanes_has_no_count(read):
    text = "time,link,lane,count\n0,p,1,5\n0,p,2,6\n1,p,1,7\n1,p,2,\n2,p,1,8\n3,p,1,1\n3,p,2,2\n"
    assert rows(read(text)) == [[0, "p", 11], [3, "p", 3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("link,weather,count\np,wet,90\np,dry,110\n", "differ in 'weather'"),
        ("link,detector,count\np,d1,90\np,d2,110\n", "differ in 'detector'"),
        ("link,lane,arm,count\np,1,x,90\np,1,y,110\n", "differ in 'arm'"),
        ("link,date,quarter,count\np,2024-01-01,1,9\np,2024-01-01,2,1\n", "differ in 'quarter'"),
        ("link,class,count\np,car,900\np,hgv,100\nq,hgv,50\n", "only hgv is counted"),
        ("link,start,end,count\np,7:00,7:15,9\nq,8:00,9:00,40\n", "'9:00'|'09:00'"),
        ("link,Duration (min),count\np,15,9\nq,60,40\n", "lasts longer than others"),
        ("link,car,hgv\np,900,100\nq,50,\n", "the class hgv has no count"),
        ("link,name,count\np,High St N,90\np,High St S,110\n", "differ in 'name'"),
        ("link,class,count\np,car,900\np,car+lgv,950\n", "overlaps"),
        ("begin,end,link,count\n0,900,p,5\n0,3600,q,6\n900,1800,p,7\n", "end at different times"),
    ],
)
def test_any_other_difference_is_refused_by_name(read, text, message):
    with pytest.raises(nr.InputError, match=message):
        read(text)


def test_the_user_says_what_a_column_is(tmp_path):
    (path := tmp_path / "counts.csv").write_text("Road,Spur,Vol,count\np,1,60,7\np,2,40,7\n")
    columns = {"link": "road", "count": "Vol"}
    assert rows(nr.read_counts(path, columns=columns | {"lane": "Spur"})) == [["p", 100]]
    assert nr.read_counts(path, columns=columns | {"ignore": "Spur"})["count"].tolist() == [60, 40]
    with pytest.raises(nr.InputError, match="has no column 'Volume'"):
        nr.read_counts(path, columns={"count": "Volume"})
    with pytest.raises(nr.InputError, match="The role comes first"):
        nr.read_counts(path, columns={"Vol": "count"})
    path.write_text("link,petrol,diesel\np,6,4\n")
    table = nr.read_counts(path, columns={"class": ["petrol", "diesel"]})
    assert rows(table) == [["p", "petrol", 6], ["p", "diesel", 4]]


@pytest.mark.parametrize(
    "text",
    [
        "link,class,count\np,total,10\np,petrol,6\np,hgv,3\n",
        "link,count,petrol,hgv\np,10,6,3\n",
    ],
)
def test_classes_stay_apart_in_a_job_with_classes(read, text):
    table = read(text, classes=["petrol", "hgv"])
    assert rows(table) == [["p", None, 10], ["p", "petrol", 6], ["p", "hgv", 3]]


@pytest.mark.parametrize("text", ["link,period,count\np,AM,5\np,PM,6\n", "link,AM,PM\np,5,6\n"])
def test_periods_are_times_unless_the_job_has_periods(read, text):
    assert list(read(text, periods=True)) == ["period", "link", "count"]
    assert read(text).to_dict("list") == {"time": ["AM", "PM"], "link": ["p"] * 2, "count": [5, 6]}


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("date,hour,minute", "2023-12-31,23,45", "2024-01-01,0,0"),
        ("Year,Month,Day,Hr,Min", "2023,12,31,23,45", "2024,1,1,0,0"),
        ("year,month,day,time", "2023,Dec,31,11:45 PM", "2024,January,1,12:00 AM"),
        ("date,time", "31/12/2023,23:45", "31/12/2023,24:00"),
        ("date,interval", "20231231,23:45-00:00", "20240101,00:00 - 00:15"),
        ("date,start,end", "2023-12-31,23:45,24:00", "2024-01-01,0:00,0:15"),
        ("date,weekday,hour,minute", "2023-12-31,Sun,23,45", "2023-12-31,Sun,24,0"),
    ],
)
def test_the_parts_of_a_date_make_the_time(read, header, first, second):
    times = [pd.Timestamp("2023-12-31 23:45"), pd.Timestamp("2024-01-01")]
    assert read(f"{header},link,count\n{first},p,5\n{second},p,6\n")["time"].tolist() == times
    wide = read(f"{header},p,q\n{first},5,1\n{second},6,2\n", keep_wide=True)
    assert wide.index.tolist() == times and list(wide) == ["p", "q"]


@pytest.mark.parametrize(
    ("header", "cells", "times"),
    [
        ("begin,end", ["0,900", "900,1800"], [0, 900]),
        ("hour,minute", ["9,45", "10,0"], ["09:45", "10:00"]),
        ("day,hour", ["1,9", "2,10"], ["1 09:00", "2 10:00"]),
        ("year,month", ["2023,12", "2024,1"], list(pd.to_datetime(["2023-12", "2024-01"]))),
    ],
)
def test_times_without_a_whole_date(read, header, cells, times):
    assert read(f"{header},link,count\n{cells[0]},p,5\n{cells[1]},p,6\n")["time"].tolist() == times


def test_the_levels_of_an_index_are_columns_too():
    frame = pd.DataFrame({"date": "2024-01-01", "hour": [7, 8], "p": [1, 2]})
    wide = counts_table(frame.set_index(["date", "hour"]), keep_wide=True)
    assert wide.index.tolist() == list(pd.date_range("2024-01-01 07:00", periods=2, freq="h"))
    with pytest.raises(nr.InputError, match="differ in 'arm'"):
        counts_table(pd.DataFrame({"link": "p", "arm": [1, 2], "count": 5}).set_index("arm"))


def test_start_and_end_are_nodes_where_nothing_else_is(read):
    assert rows(read("start,end,count\n1,2,5\n")) == [[1, 2, 5]]


def road():
    """The link 7 runs north from 1 to 2, and back. The link 8 runs east only."""
    links = {"link": [7, 8], "source": [1, 2], "target": [2, 3], "oneway": ["no", "yes"]}
    graph = nr.read_network(pd.DataFrame(links))
    nx.set_node_attributes(graph, {1: {"x": 0, "y": 0}, 2: {"x": 1, "y": 9}, 3: {"x": 9, "y": 9}})
    return graph


@pytest.mark.parametrize(
    "text",
    [
        "link,direction,count\n7,1,30\n7,-1,70\n",
        "link,Dir,count\n7,AB,30\n7,BA,70\n",
        "link,direction,count\n7,Northbound,30\n7,S,70\n",
        "link,stream,count\n7,NB,30\n7,SB,70\n",
        "link,heading,count\n7,10,30\n7,185,70\n",
        "link,AB_Flow,BA_Flow\n7,30,70\n",
        "link,NB,SB,total\n7,30,70,100\n",
        "link,dir,lane,count\n7,N,1,10\n7,N,2,20\n7,S,1,70\n",
        "a_node,b_node,direction,count\n1,2,1,30\n1,2,-1,70\n",
        "from,to,direction,count\n1,2,1,30\n2,1,-1,70\n",
        "from,to,direction,count\n1,2,0,30\n2,1,1,70\n",
        "from,to,direction,count\n1,2,N,30\n1,2,S,70\n",
        "from,to,direction,count\n1,2,in,30\n2,1,out,70\n",
    ],
)
def test_directions_stay_apart(read, text):
    table = orient_counts(read(text), road())
    assert rows(table[["source", "target", "count"]]) == [[1, 2, 30], [2, 1, 70]]


@pytest.mark.parametrize(
    "text",
    [
        "link,direction,count\n7,inbound,30\n",
        "link,direction,count\n7,0,30\n7,1,70\n",
        "link,direction,count\n7,E,30\n",
        "link,direction,count\n8,-1,30\n",
        "link,direction,count\n8,E,30\n8,W,70\n",
        "from,to,direction,count\n1,2,in,30\n1,2,out,70\n",
    ],
)
def test_a_direction_that_the_network_does_not_show_is_refused(read, text):
    with pytest.raises(nr.InputError, match="does not show which way"):
        orient_counts(read(text), road())


def test_coordinates_keep_their_heading_and_site(read):
    table = read("CP,lon,lat,iDir,car,hgv\n6,-1.5,50.5,E,9,1\n6,-1.5,50.5,C,18,2\n")
    assert (
        list(table) == ["site", "x", "y", "heading", "two_way", "count"] and table.attrs["lonlat"]
    )
    assert rows(table) == [[6, -1.5, 50.5, 90, False, 10], [6, -1.5, 50.5, None, True, 20]]


def test_stops_keep_their_order(tmp_path):
    (path := tmp_path / "line.csv").write_text("Stop Name;Ons;Offs\nzoo;9;0\nabbey;0;9\n")
    stops = nr.read_counts(path)
    assert rows(stops) == rows(stops_table(stops)) == [["zoo", 9, 0], ["abbey", 0, 9]]
    totals = [["zoo", None, 9], ["abbey", None, 0], [None, "zoo", 0], [None, "abbey", 9]]
    assert rows(counts_table(stops)) == totals
    with pytest.raises(nr.InputError, match="differ in 'route'"):
        stops_table(pd.concat([stops.assign(route=1), stops.assign(route=2)]))


@given(st.lists(st.integers(0, 99), min_size=12, max_size=12), st.permutations(range(12)))
def test_sums_are_those_of_an_array_in_any_order_of_rows(values, order):
    keys = pd.MultiIndex.from_product([["p", "q"], [1, 2], ["car", "bus", "hgv"]])
    frame = pd.Series(values, keys.set_names(["link", "lane", "class"]), name="count").reset_index()
    table = counts_table(frame.iloc[list(order)]).sort_values("link")
    assert table["count"].tolist() == np.reshape(values, (2, 6)).sum(axis=1).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "origin,destination,class,flow\n1,2,car,9\n1,2,hgv,1\n",
        "origin,destination,car,hgv\n1,2,9,1\n",
        "origin,destination,car,hgv,total\n1,2,9,1,10\n",
    ],
)
def test_demand_by_class(tmp_path, text):
    (path := tmp_path / "trips.csv").write_text(text)
    for demand in (nr.read_demand(path), pd.read_csv(path)):
        assert rows(demand_table(demand)) == [[1, 2, 10]]
        by_class = demand_table(demand, classes=["car", "hgv"])
        assert rows(by_class) == [[1, 2, 9, "car"], [1, 2, 1, "hgv"]]


def test_a_demand_split_in_another_way_is_refused_by_name():
    frame = pd.DataFrame({"o": 1, "d": 2, "purpose": ["work", "shop"], "trips": [3, 4]})
    with pytest.raises(nr.InputError, match="differ in 'purpose'"):
        demand_table(frame)
