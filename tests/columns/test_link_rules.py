"""Links as the usual tools write them, in a file, in a frame and on a graph's edges."""

import io

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import netrecover as nr
from netrecover.columns.graphs import standard_graph
from netrecover.labels import align


@pytest.fixture(params=["file", "frame"])
def read(request, tmp_path):
    def network(text, **options):
        (path := tmp_path / "roads.csv").write_text(text)
        frame = pd.read_csv(io.StringIO(text), sep=";" if text.startswith("link;") else ",")
        return nr.read_network(path if request.param == "file" else frame, **options)

    return network


def weights(graph):
    return {(tail, head): weight for tail, head, weight in graph.edges(data="weight")}


# Both ways between 1 and 2, then only from 3 to 2, then only from 3 to 4.
@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("a_node,b_node,direction", "0 -1 1"),
        ("From ID,To ID,Dir", "0 -1 1"),
        ("from_node_id,to_node_id,dir_flag", "2 -1 1"),
        ("u,v,oneway", "no -1 yes"),
        ("u,v,oneway", " reverse true"),
        ("u,v,oneway", "B T F"),
        ("u,v,ONE_WAY", " TF FT"),
        ("source,target,one_way", "2 -1 1"),
        ("source,target,oneway", "UNKNOWN REVERSED YES"),
        ("from,to,DIR_TRAVEL", "B T F"),
        ("from,to,direction", "both BA AB"),
        ("from,to,traffic", "two-way TF one-way"),
    ],
)
def test_conventions_for_direction(read, header, cells):
    text = header + "\n1,2,{}\n2,3,{}\n3,4,{}\n".format(*cells.split(" "))
    assert sorted(read(text).edges) == [(1, 2), (2, 1), (3, 2), (3, 4)]


TOOLS = {
    "AequilibraE": "link_id,a_node,b_node,direction,distance,modes,speed_ab,speed_ba,"
    "travel_time_ab,travel_time_ba\n"
    "1,1,2,0,9,cw,,,1,2\n2,2,3,-1,9,ct,,,,3\n3,3,4,1,9,c,,,4,\n4,1,4,0,9,wb,,,1,1\n",
    "AequilibraE's speeds": "a_node,b_node,direction,distance,speed_ab,speed_ba,travel_time_ab\n"
    "1,2,0,1000,60,30,\n2,3,-1,1500,,30,\n3,4,1,2000,30,,\n",
    "TransCAD": "ID,From ID,To ID,Dir,Length,AB_Time,BA_Time\n"
    "1,1,2,0,9,1,2\n2,2,3,-1,9,0,3\n3,3,4,1,9,4,0\n",
    "TransCAD in capitals": "ID,FROM_ID,TO_ID,DIR,LENGTH,ABSPEED,BASPEED\n"
    "1,1,2,0,1,60,30\n2,2,3,-1,1,,20\n3,3,4,1,1,15,\n",
    "ArcGIS": "from,to,Meters,FT_Minutes,TF_Minutes\n1,2,9,1,2\n2,3,9,-1,3\n3,4,9,4,-1\n",
    "pgRouting": "id,source,target,cost,reverse_cost\n"
    "1,1,2,1,2\n2,2,3,-1,3\n3,3,4,4,-1\n4,1,4,-1,-1\n",
    "osm2pgrouting": "gid,length,length_m,source,target,cost,reverse_cost,cost_s,reverse_cost_s,"
    "one_way,oneway\n1,.1,9,1,2,.1,.1,1,2,3,REVERSIBLE\n2,.1,9,2,3,-.1,.1,-3,3,-1,REVERSED\n"
    "3,.1,9,3,4,.1,-.1,4,-4,1,YES\n",
    "osm2po": "id,source,target,km,kmh,cost,reverse_cost\n"
    "1,1,2,9,50,1,2\n2,3,2,9,50,3,1000000\n3,3,4,9,50,4,1000000\n",
    "OpenStreetMap": "u,v,length,highway,oneway,junction,access,maxspeed:forward,maxspeed:backward,"
    "maxspeed\n1,2,1000,primary,,,,60,30,\n3,2,1500,tertiary,,roundabout,,,,30\n"
    "3,4,1609.344,motorway,,,,,,15 mph\n1,4,9,footway,,,,,,\n2,4,9,service,,,no,,,\n",
    "OSMnx": "u,v,key,osmid,oneway,reversed,length,travel_time\n1,2,0,5,False,False,9,1\n"
    "2,1,0,5,False,True,9,2\n3,2,0,6,True,False,9,3\n3,4,0,7,True,False,9,4\n",
    "pyrosm": "id,u,v,highway,oneway,length,maxspeed,timestamp\n5,1,2,primary,yes,1000,60,0\n"
    "6,2,1,primary,yes,1000,30,0\n7,2,3,primary,-1,1500,30,0\n7,3,4,primary,yes,2000,30,0\n",
    "osm4routing": "id,source,target,time,car_forward,car_backward\n1,1,2,1,Primary,Forbidden\n"
    "2,1,2,2,Forbidden,Primary\n3,2,3,3,Forbidden,Primary\n4,3,4,4,Primary,Forbidden\n",
    "MATSim": "link;from_node;to_node;length;freespeed;capacity;lanes;modes\n"
    "1;1;2;600;10;900;1;car\n"
    "2;2;1;600;5;900;1;car,bike\n3;3;2;900;5;900;2;car\n4;3;4;1200;5;900;1;pt,car\n5;1;4;9;9;9;1;pt\n",
    "osm2gmns": "link_id,osm_way_id,from_node_id,to_node_id,dir_flag,length,lanes,free_speed,"
    "allowed_uses\n0,5,1,2,1,50,1,3,auto\n1,5,2,1,-1,100,1,3,auto\n2,6,3,2,1,150,1,3,auto\n"
    "3,7,3,4,1,200,1,3,auto\n4,8,1,4,1,9,1,,walk\n",
    "units in headings": "from,to,Length (ft),speed_mph\n"
    "1,2,5280,60\n2,1,5280,30\n3,2,5280,20\n3,4,5280,15\n",
}


@pytest.mark.parametrize("tool", TOOLS)
def test_times_by_direction_and_modes(read, tool):
    graph = read(TOOLS[tool])
    assert graph.number_of_edges() == 4
    assert weights(graph) == pytest.approx({(1, 2): 1, (2, 1): 2, (3, 2): 3, (3, 4): 4})


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("name", ["again.csv", "again.graphml", "again"])
def test_what_was_read_is_written_and_read_back(tmp_path, tool, name):
    (path := tmp_path / "roads.csv").write_text(TOOLS[tool])
    graph = nr.read_network(path)
    assert standard_graph(graph) is graph
    nr.write_network(graph, tmp_path / name)
    again = nr.read_network(tmp_path / name)
    scale = 60 if name == "again" and graph.graph.get("time_unit") == "seconds" else 1
    assert {ends: scale * time for ends, time in weights(again).items()} == pytest.approx(
        weights(graph)
    )


@pytest.mark.parametrize(
    ("tool", "unit"),
    [
        ("AequilibraE", None),
        ("MATSim", "minutes"),
        ("OSMnx", "seconds"),
        ("osm2pgrouting", "seconds"),
    ],
)
def test_the_unit_of_time_is_recorded_only_where_it_is_known(read, tool, unit):
    assert read(TOOLS[tool]).graph.get("time_unit") == unit


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a_node,b_node,direction\n1,2,0\n2,3,2\n", "'direction' has '2'"),
        ("u,v,oneway\n1,2,sometimes\n", "'oneway' has 'sometimes'"),
        ("u,v,oneway\n1,2,F\n2,3,T\n", "false or true, or Geofabrik"),
        ("Source,Target,Type\n1,2,Directed\n2,3,Mixed\n", "'Type' has 'Mixed'"),
        ("from,to,TRAFFIC_DIR\n1,2,3\n", "'TRAFFIC_DIR' is not understood"),
        ("from,to,length,AM_TT\n1,2,3,4\n", "'AM_TT' .* looks like a travel time"),
        ("from,to,RunMins\n1,2,3\n", "'RunMins' .* looks like a travel time"),
        ("from,to,dir,length,AB_AMTime,BA_AMTime\n1,2,0,3,4,5\n", "'AB_AMTime' .* travel time"),
        ("from,to,time,disallow\n1,2,3,passenger\n2,1,3,\n", "'disallow' .* who may use"),
        ("from,to,modes\n1,2,car\n2,1,voiture\n", "'modes' has 'voiture'"),
        ("from,to,mode\n1,2,chat\n2,1,email\n", "'mode' has 'chat'"),
        ("from,to,weight,reverse_cost\n1,2,3,4\n", "'reverse_cost' .* which ways"),
        ("from,to,modes\n1,2,ax\n", "'modes' has 'ax'"),
        ("from,to,dir,time_ab,time_ba\n1,2,0,4,\n", "the link 2->1 has no weight"),
        ("start,target,u\n1,2,18\n", "needs the columns source"),
        ("u,v,a,b\n1,2,3,4\n", "several columns that could be the source"),
    ],
)
def test_what_is_not_understood_is_refused(read, text, message):
    with pytest.raises(nr.InputError, match=message):
        read(text)


def test_the_user_says_which_column_is_the_time(read):
    text = "P,Q,dir,length,AB_AMTime,BA_AMTime\n1,2,0,3,4,5\n"
    ends = {"source": "P", "target": "Q"}
    assert weights(read(text, columns=ends | {"weight": "AMTime"})) == {(1, 2): 4, (2, 1): 5}
    assert weights(read(text, columns=ends | {"ignore": ["AB_AMTime", "BA_AMTime"]}))[2, 1] == 3
    graph = read("from,to,len,speed\n1,2,500,60\n", columns={"length": "len (m)"})
    assert weights(graph) == {(1, 2): 0.5}


@pytest.mark.parametrize(
    "text",
    [
        "name,start,end,length,u\np,1,2,5,18\n",
        "A,B,V,DISTANCE\n1,2,900,5\n",
        "from,to,length,direction,updated_time\n1,2,5,NB,2024-01-31\n",
        "from,to,length,sidewalk,toll,car\n1,2,5,both,no,250\n",
    ],
)
def test_columns_that_change_nothing(read, text):
    assert weights(read(text)) == {(1, 2): 5}


def test_capacity_per_lane(read):
    assert read("from,to,lanes,capacity_per_lane\n1,2,2,900\n")[1][2] == {
        "lanes": 2,
        "capacity": 1800,
    }


def test_numbered_directions_beside_a_row_for_each_way_add_no_links(read):
    assert sorted(read("from,to,direction\n1,2,0\n2,1,1\n").edges) == [(1, 2), (2, 1)]


def test_two_streets_between_the_same_nodes_both_run_both_ways(read):
    assert read("u,v,length,oneway\n1,2,5,\n2,1,8,\n").number_of_edges() == 4


def streets():
    graph = nx.MultiDiGraph(crs="epsg:4326")
    tags = {"osmid": [5, 6], "highway": ["primary", "trunk"], "lanes": "4", "oneway": False}
    graph.add_edge(1, 2, "k", length=1000, maxspeed="60", reversed=False, name="High", **tags)
    graph.add_edge(2, 1, "k", length=1000, maxspeed=["30", "50"], reversed=True, **tags)
    graph.add_edge(2, 3, osmid=7, highway="primary", oneway=True, length=1500)
    graph.add_edge(1, 3, osmid=8, highway="steps", oneway=False, length=5)
    return graph


def test_a_street_graph_in_memory_is_read_as_its_file_is(tmp_path):
    graph = streets()
    standard = standard_graph(graph)
    assert weights(standard) == {(1, 2): 1, (2, 1): 2, (2, 3): 2}  # the last at the mean speed
    edge = standard[1][2]["k"]
    assert (edge["road_class"], edge["lanes"], edge["speed"], edge["name"]) == (
        "primary",
        2,
        60,
        "High",
    )
    assert standard.graph["crs"] == "epsg:4326" and nx.utils.graphs_equal(graph, streets())
    assert standard_graph(standard) is standard
    for *_, data in graph.edges(data=True):
        data.update({name: str(value) for name, value in data.items()})
    nx.write_graphml(graph, tmp_path / "streets.graphml")
    assert weights(nr.read_network(tmp_path / "streets.graphml")) == weights(standard)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (nx.Graph([(1, 2, {"oneway": True})]), "has lost which way"),
        (nx.DiGraph([(1, 2, {"length": 4, "drive_time": 2})]), "'drive_time' is not understood"),
        (nx.DiGraph([(1, 2, {"travel_time": 40}), (2, 3, {"weight": 0})]), "1->2 has no weight"),
    ],
)
def test_a_graph_that_is_not_understood_is_refused(graph, message):
    with pytest.raises(nr.InputError, match=message):
        standard_graph(graph)


def test_the_opposite_edge_of_a_graph_is_the_way_back_whatever_its_length():
    graph = nx.DiGraph([(1, 2, {"length": 5}), (2, 1, {"length": 8})])
    nx.set_edge_attributes(graph, False, "oneway")
    assert list(standard_graph(graph).edges(data="weight")) == [(1, 2, 5), (2, 1, 8)]


def test_a_graph_with_standard_attributes_is_not_copied():
    for data in ({}, {"colour": "red"}, {"weight": 2, "travel_time": 9, "length": 4}):
        graph = nx.Graph([(1, 2, data)])
        assert standard_graph(graph) is graph


def test_links_closed_to_cars_wait_for_a_job_with_classes(read):
    text = (
        'from,to,time,allowed_uses,vdf,ja\n1,2,5,,akcelik,0.4\n1,2,1,"hgv, bus",,\n2,1,1,petrol,,\n'
    )
    graph = read(text)
    assert graph[1][2] == {"weight": 5, "vdf": "akcelik", "akcelik_j": 0.4}
    whole = standard_graph(graph, by_class=True)
    assert list(whole.edges(data="allowed_uses")) == [
        (1, 2, None),
        (1, 2, "hgv,bus"),
        (2, 1, "petrol"),
    ]
    assert weights(standard_graph(whole)) == weights(graph)
    assert standard_graph(whole, by_class=True).number_of_edges() == 3


def test_a_matsim_network(tmp_path):
    link = '<link id="{}" from="1" to="2" length="1200" freespeed="10" capacity="6000" '
    link += 'permlanes="2" oneway="1" modes="{}"/>'
    (path := tmp_path / "network.xml").write_text(
        '<?xml version="1.0"?><!DOCTYPE network SYSTEM "network_v2.dtd"><network><nodes>'
        '<node id="1" x="0" y="0"/><node id="2" x="1200" y="0"/></nodes>'
        '<links capperiod="12:00:00">'
        f"{link.format('a', 'car')}{link.format('b', 'pt')}</links></network>"
    )
    graph = nr.read_network(path)
    facts = {"link": "a", "weight": 2, "capacity": 500, "length": 1200, "lanes": 2, "speed": 10}
    assert list(graph.edges(data=True)) == [(1, 2, facts)] and graph.nodes[2]["x"] == 1200


def test_other_libraries_tables_align_by_name():
    polars, arrow = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    columns = {"time": [2.5], "target": ["b"], "source": ["a"]}
    for table in (
        polars.DataFrame(columns),
        polars.LazyFrame(columns),
        arrow.table(columns),
        arrow.record_batch(columns),
    ):
        assert weights(nr.read_network(table)) == {("a", "b"): 2.5}
    totals = polars.DataFrame({"total": [1, 3], "zone": ["b", "a"]})
    np.testing.assert_array_equal(align(totals, pd.Index(["a", "b"]), "totals"), [3, 1])
