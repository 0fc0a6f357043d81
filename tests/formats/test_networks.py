import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import netrecover as nr
from netrecover.formats.networks import read_network_or_routing

TNTP = """<NUMBER OF ZONES> 2
<NUMBER OF NODES> 9
<FIRST THRU NODE> 3
<NUMBER OF LINKS> 3
<ORIGINAL HEADER>~ from to
<END OF METADATA>

~ init_node term_node capacity length free_flow_time b power speed toll link_type ;
\t1\t3\t900\t2\t1.5\t0.15\t4\t50\t7\t1\t;
 3 2  900 2 0 0.15 4 50 0 1;
\t2\t3\t0\t0\t\t0.15\t4\t0\t0\t0
"""
NODES = "node_id,x_coord,y_coord,zone_id\n1,0,0,\n2,1,0,\n3,1,1,\n"


def test_tntp(save):
    save("Node X Y ;\n1 5.5 6 ;\n", "town_node.tntp")
    graph = nr.read_network(save(TNTP, "town_net.tntp"))
    assert type(graph) is nx.DiGraph
    assert graph.nodes[1] == {"zone": True, "through": False, "x": 5.5, "y": 6}
    assert graph.nodes[3] == {"zone": False, "through": True}
    delay = {"capacity": 900, "b": 0.15, "power": 4}
    assert graph[1][3] == {
        "weight": 1.5,
        "length": 2,
        "toll": 7,
        "speed": 50,
        "road_class": 1,
        **delay,
    }
    assert graph[3][2]["weight"] == 0


@pytest.mark.parametrize(
    ("length", "time", "weight"), [(0, "inf", 0), (0, "", 0), (2, "inf", np.inf)]
)
def test_a_tntp_link_of_no_length_is_never_closed(save, length, time, weight):
    text = TNTP.replace("\t0\t0\t\t", f"\t0\t{length}\t{time}\t")
    assert nr.read_network(save(text, "net.tntp"))[2][3]["weight"] == weight


def test_every_trip_in_munich_has_a_route(shared):
    graph = nr.read_network(shared / "data/tntp/Munich/munich_net.tntp")
    assert all(weight < np.inf for *_, weight in graph.edges(data="weight"))
    assert nx.is_strongly_connected(graph)


@pytest.mark.parametrize(
    ("text", "a", "b", "d", "o"),
    [
        (",a,b,d,o\na,0,2,,0\nb,0,0,1.5,0\nd,0,0,0,1\no,3,0,0,0\n", *"abdo"),
        ("NODE,O,D,B,A\na,0,0,2,0\nb,0,1.5,0,0\nd,1,0,0,0\no,0,0,0,3\n", *"abdo"),
        (",1,2,3,4\n1,0,2,0,0\n2,0,0,1.5,0\n3,0,0,0,1\n4,3,0,0,0\n", 1, 2, 3, 4),
    ],
)
def test_an_adjacency_matrix_is_a_network(save, text, a, b, d, o):
    edges = read_network_or_routing(save(text)).edges(data="weight")
    assert set(edges) == {(a, b, 2), (b, d, 1.5), (d, o, 1), (o, a, 3)}


def test_lanes_and_speeds_may_be_text_where_they_are_not_needed(save):
    text = "u,v,length,lanes,speed,weight\n1,2,5,2;3,fast,7\n2,1,5,2,30,7\n3,1,5,2,30,7\n"
    assert nr.read_network(save(text))[1][2] == {"weight": 7, "length": 5, "lanes": 2}
    with pytest.raises(nr.InputError, match="line 2: column 'speed' has 'fast'"):
        nr.read_network(save(text.replace("weight", "note")))


def test_flows_by_link_and_pair_are_not_taken_for_shares_of_one(save):
    with pytest.raises(nr.InputError, match="gives flows, not shares"):
        nr.read_routing(save("link,origin,destination,volume\na,1,2,30\nb,1,2,10\n"))


def test_tntp_columns_that_are_not_tolls(save):
    graph = nr.read_network(save(TNTP.replace("toll", "critical_speed"), "net.tntp"))
    assert "toll" not in graph[1][3]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1.5", "slow", "line 9: 'slow' is not a number"),
        ("1.5", "-1", "line 9: the weight"),
        ("1.5", "", "line 9: the weight is missing"),
        (" 3 2 ", " 3.5 2 ", "line 10: a node's id"),
        ("900 2 0 0.15 4 50 0 1;", "900", "line 10: 10 fields are needed"),
        ("LINKS> 3", "LINKS> 4", "cut short"),
        ("ZONES> 2", "ZONES> many", "must be a number"),
    ],
)
def test_tntp_faults(save, old, new, message):
    with pytest.raises(nr.InputError, match=message):
        nr.read_network(save(TNTP.replace(old, new), "net.tntp"))


def test_a_table_of_links(save):
    graph = nr.read_network(save("From;To;Cost;Capacity\n007;7;1,5;10\n7;NA;2;\n"))
    assert list(graph.edges(data=True)) == [
        ("007", "7", {"weight": 1.5, "capacity": 10}),
        ("7", "NA", {"weight": 2}),
    ]
    parallel = nr.read_network(save("link,source,target,length\na,1,2,3\nb,1,2,4\n"))
    assert list(parallel.edges(data="weight", keys=True)) == [(1, 2, 0, 3), (1, 2, 1, 4)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source,target,weight\n1,2,1\n2,3,\n", "line 3: the link 2->3 has no weight"),
        ("source,target,weight\n1,2,\n", "it is empty"),
        ("link,source,target\na,1,2\na,2,3\n", "line 3: the link id a is used twice"),
        ("1,2\n2,3\n", "needs the columns source, target"),
    ],
)
def test_faults_in_a_table_of_links(save, text, message):
    with pytest.raises(nr.InputError, match=message):
        nr.read_network(save(text))


def test_a_table_of_nodes_beside_the_links(save):
    save("node,x,y,zone\n1,0,1,yes\n2,3,4,\n", "nodes.csv")
    graph = nr.read_network(save("source,target\n1,2\n", "links.csv"))
    assert graph.nodes[1] == {"x": 0, "y": 1, "zone": True, "through": False}


def gmns(save, columns, rows, nodes=NODES):
    save(nodes, "town/node.csv")
    header = f"link_id,from_node_id,to_node_id,length,free_speed,{columns}\n"
    return nr.read_network(save(header + rows, "town/link.csv").parent)


def test_gmns_units_capacity_and_shapes(save):
    save("long_length,speed,crs\nmeter,km/h,EPSG:25832\n", "town/config.csv")
    save('geometry_id,geometry\ng,"LINESTRING (0 0, 1 0)"\n', "town/geometry.csv")
    graph = gmns(save, "capacity,lanes,geometry_id,cost", "a,1,2,500,60,900,2,g,3\nb,2,3,0,,0,,,\n")
    link = graph[1][2]
    assert link["weight"] == pytest.approx(0.5) and link["geometry"] == "LINESTRING (0 0, 1 0)"
    assert (link["capacity"], link["b"], link["power"], link["toll"]) == (1800, 0.15, 4, 3)
    assert graph[2][3] == {"link": "b", "length": 0, "weight": 0}
    assert graph.graph["crs"] == "EPSG:25832"


def test_gmns_directions(save):
    graph = gmns(save, "directed", "a,1,2,1,60,false\nb,2,3,1,60,true\n")
    assert sorted(graph.edges(data="link")) == [(1, 2, "a"), (2, 1, "a"), (2, 3, "b")]
    listed = gmns(save, "directed", "a,1,2,1,60,0\nb,2,1,1,60,0\nc,2,3,1,60,0\n")
    assert sorted(listed.edges) == [(1, 2), (2, 1), (2, 3)]


@pytest.mark.parametrize(
    ("uses", "open_to_cars"),
    [
        ("cpb", 1),
        ("pb", 0),
        ("walk, bicycle", 0),
        ("AUTO;bike", 1),
        ("", 1),
        ("slow", 0),
        ("all", 1),
    ],
)
def test_gmns_allowed_uses(save, uses, open_to_cars):
    save('use_group,uses\nslow,"walk,bike"\nall,"slow,car"\n', "town/use_group.csv")
    graph = gmns(save, "allowed_uses", f'a,1,2,1,60,"{uses}"\nb,2,3,1,60,auto\n')
    assert graph.has_edge(1, 2) == open_to_cars


def test_gmns_zones(save):
    rows = "a,1,2,1,60,road\nb,2,3,1,60,external_station_connector\n"
    marked = "node_id,zone_id,node_type\n1,70,centroid\n2,70,\n3,,\n"
    assert dict(gmns(save, "facility_type", rows, marked).nodes(data=True)) == {
        1: {"zone": True, "through": False, "zone_id": 70},
        2: {"zone": False, "through": True},
        3: {"zone": True, "through": False, "external": True},
    }
    spread = gmns(save, "name", rows, "node_id,zone_id\n1,70\n2,70\n3,3\n")
    assert [node for node, zone in spread.nodes(data="zone") if zone] == [3, 4]
    assert spread.nodes[4]["zone_id"] == 70 and set(spread[4]) == {1, 2}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,1,9,1,60,\n", "line 2: the node 9 is not in node.csv"),
        ("a,1,2,1,0,\n", "line 2: .* free_speed"),
    ],
)
def test_gmns_faults(save, rows, message):
    with pytest.raises(nr.InputError, match=message):
        gmns(save, "name", rows)


def town():
    graph = nx.MultiDiGraph()
    graph.add_node(1, x=0.0, y=0.0, zone=True, through=False, zone_id=70)
    graph.add_node(2, x=1.0, y=1.0, zone=True, through=True)
    delay = {"capacity": 1800.0, "b": 0.5, "power": 2.0, "lanes": 2.0, "length": 1.0}
    delay |= {"speed": 45.0, "road_class": "arterial"}
    graph.add_edge(1, 2, link="a", weight=1.5, **delay)
    graph.add_edge(1, 2, link="b", weight=2.0, geometry="LINESTRING (1 1, 0 1, 0 0)")
    graph.add_edge(2, 1, link="c", weight=np.inf)
    return graph


@pytest.mark.parametrize("name", ["town", "town.graphml", "town.gml", "town.csv", "town.xlsx"])
def test_a_network_reads_back_the_same(tmp_path, name):
    nr.write_network(town(), tmp_path / name)
    graph = nr.read_network(tmp_path / name)
    assert list(graph.edges(data=True)) == list(town().edges(data=True))
    if not name.endswith(("csv", "xlsx")):
        assert dict(graph.nodes(data=True)) == dict(town().nodes(data=True))


def test_written_gmns_has_what_the_specification_requires(tmp_path):
    nr.write_network(nx.path_graph("xyz"), tmp_path)
    links, nodes = pd.read_csv(tmp_path / "link.csv"), pd.read_csv(tmp_path / "node.csv")
    assert links[["link_id", "from_node_id", "to_node_id", "directed"]].to_numpy().tolist() == [
        [1, "x", "y", False],
        [2, "y", "z", False],
    ]
    assert nodes[["node_id", "x_coord", "y_coord"]].notna().all(axis=None)
    graph = nr.read_network(tmp_path)
    assert graph.number_of_edges() == 4 and "x" not in graph.nodes["x"]


def test_graphml_with_numbers_as_text_and_defaults(save):
    text = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
      <key id="t" for="edge" attr.name="travel_time" attr.type="string"><default>9</default></key>
      <key id="x" for="node" attr.name="Longitude" attr.type="string"/>
      <graph edgedefault="undirected">
        <node id="1"><data key="x">8.5</data></node><node id="2"/><node id="3"/>
        <edge source="1" target="2"><data key="t">2.5</data></edge><edge source="2" target="3"/>
      </graph></graphml>"""
    graph = nr.read_network(save(text, "net.graphml"))
    assert type(graph) is nx.Graph and graph.nodes[1]["x"] == 8.5
    assert list(graph.edges(data="weight")) == [(1, 2, 2.5), (2, 3, 9)]


def test_gml_with_repeated_labels_and_undeclared_parallel_links(save):
    edge = "edge [ source 0 target 1 ]"
    text = f'graph [ node [ id 0 label "x" ] node [ id 1 label "x" ] {edge} {edge} ]'
    assert list(nr.read_network(save(text, "net.gml")).edges) == [(0, 1, 0), (0, 1, 1)]


@pytest.mark.parametrize(
    "text",
    [
        "link,a->b,a->c\na->b,1,1\nb->c,,1\n",
        "Link;Origin;Destination;Share\na->b;a;b;1\na->b;a;c;1\nb->c;a;c;1\n",
        "source,target,origin,destination\na,b,a,b\na,b,a,c\nb,c,a,c\n",
        "o_zone_id,d_zone_id,volume,node_sequence\na,b,5,a;b;\na,c,9,a;b;c;\n",
    ],
)
def test_routing_in_each_form(save, text):
    for read in (nr.read_routing, read_network_or_routing):
        loads = read(save(text)).load({("a", "b"): 1, ("a", "c"): 10})
        assert loads["flow"].tolist() == [11, 10]


def test_links_whose_ends_are_called_origin_and_destination_are_no_routing(save):
    graph = read_network_or_routing(save("link,origin,destination,length\na,1,2,5\n"))
    assert list(graph.edges) == [(1, 2)]


@pytest.mark.parametrize(
    "names", [{"link": ["b", "c"]}, {"source": ["1", "2"], "target": [2, 1], "key": [1, 0]}]
)
def test_geojson(tmp_path, names):
    nr.write_geojson(town(), pd.DataFrame(names | {"geh": [np.nan, 2]}), tmp_path / "out.geojson")
    content = json.loads((tmp_path / "out.geojson").read_text())
    assert content.keys() == {"type", "features"} and content["type"] == "FeatureCollection"
    assert [(one["geometry"], one["properties"]["geh"]) for one in content["features"]] == [
        ({"type": "LineString", "coordinates": [[0, 0], [0, 1], [1, 1]]}, None),
        ({"type": "LineString", "coordinates": [[1, 1], [0, 0]]}, 2),
    ]


def test_geojson_needs_coordinates_and_known_links(tmp_path):
    links = pd.DataFrame({"source": [0], "target": [1]})
    with pytest.raises(nr.InputError, match="needs coordinates"):
        nr.write_geojson(nx.path_graph(2), links, tmp_path / "out.geojson")
    with pytest.raises(nr.InputError, match="does not have 0"):
        nr.write_geojson(town(), links, tmp_path / "out.geojson")


def test_every_public_tntp_network_has_its_stated_links(shared):
    for path in sorted(shared.glob("data/tntp/*/*_net*.tntp")):
        stated = int(path.read_text().split("<NUMBER OF LINKS>")[1].split()[0])
        graph = nr.read_network(path)
        assert graph.number_of_edges() == stated
        assert graph.is_multigraph() == (path.parent.name in ("Austin", "Berlin-Center"))


def test_public_gmns_networks(shared):
    roanoke = nr.read_network(shared / "data/gmns/roanoke")
    assert roanoke.number_of_edges() == 8863 - 13  # Those are for walking and cycling.
    assert sum(zone for _, zone in roanoke.nodes(data="zone")) == 205 + 16
    assert not nx.get_edge_attributes(roanoke, "capacity")
    for name in ("lima", "chicago_sketch", "sioux_falls"):
        graph = nr.read_network(shared / "data/gmns" / name / "link.csv")
        zones = {data.get("zone_id", node) for node, data in graph.nodes(data=True) if data["zone"]}
        demand = nr.read_demand(shared / "data/gmns" / name)
        assert {*demand["origin"], *demand["destination"]} <= zones
    same = nr.read_network(shared / "data/tntp/SiouxFalls/SiouxFalls_net.tntp")
    for name in ("weight", "capacity"):
        assert nx.get_edge_attributes(graph, name) == pytest.approx(
            nx.get_edge_attributes(same, name)
        )


@pytest.mark.parametrize(
    ("column", "cells", "two_way"),
    [
        ("Type", ("Undirected", "Directed"), True),
        ("oneway", ("no", "yes"), True),
        ("type", ("1", ""), False),
    ],
)
def test_other_words_for_a_two_way_link(column, cells, two_way, tmp_path):
    path = tmp_path / "edges.csv"
    path.write_text(f"Source,Target,{column}\np,q,{cells[0]}\nq,r,{cells[1]}\n")
    back = {("q", "p")} if two_way else set()
    assert set(nr.read_network(path).edges) == {("p", "q"), ("q", "r")} | back


@pytest.mark.parametrize(
    ("columns", "rows"),
    [
        ("lanes,facility_type", "a,1,2,1,60,0,connector\nb,2,3,1,60,2,road\nc,1,3,1,9,0,\n"),
        ("lanes,allowed_uses", "a,1,2,1,60,0,auto\nb,2,3,1,60,2,\nc,1,3,1,,,bike\n"),
        ("facility_type", "a,1,2,1,60,road\nb,2,3,1,60,road\nc,1,3,1,,sidewalk\n"),
    ],
)
def test_gmns_links_that_cars_do_not_use(save, columns, rows):
    assert sorted(gmns(save, columns, rows).edges) == [(1, 2), (2, 3)]


def test_in_the_specification_dir_flag_only_orients_the_shape(save):
    graph = gmns(save, "directed,dir_flag,vdf_toll", "a,1,2,1,60,,-1,2.5\nb,2,3,1,60,,0,0\n")
    assert sorted(graph.edges(data="toll")) == [(1, 2, 2.5), (2, 3, 0)]


@pytest.mark.parametrize(
    ("config", "length", "speed"),
    [
        ("", 1, 60),
        ("", 1000, 60),
        ("short_length,long_length,speed\nfoot,mile,mph\n", 1, 60),
        ("short_length,long_length,speed\nfoot,mile,mph\n", 5280, 60),
    ],
)
def test_gmns_lengths_in_the_unit_that_the_speeds_allow(save, config, length, speed):
    if config:
        save(config, "town/config.csv")
    assert gmns(save, "name", f"a,1,2,{length},{speed},\n")[1][2]["weight"] == pytest.approx(1)


def test_coordinates_show_short_links_to_be_in_metres_and_give_missing_lengths(save):
    nodes = "node_id,x_coord,y_coord\n1,8,50\n2,8,50.0002\n3,8,50.0006\n"
    graph = gmns(save, "name", "a,1,2,25,50,\nb,2,3,,50,\n", nodes)
    assert [time for *_, time in graph.edges(data="weight")] == pytest.approx([0.03, 0.06])


@pytest.mark.parametrize(
    ("zone_ids", "ends", "zones", "barred"),
    [
        ("1 2 3 - -", "14 24 34 35 45", [1, 2, 3], [1, 2, 3]),  # GMNS Plus
        ("1 2 3 - -", "14 42 25 53", [1, 2, 3], []),  # The only road passes through zone 2.
        ("1 2 1 2 2", "13 24 34 45", [1, 2], [1, 2]),  # The others lie in these zones.
    ],
)
def test_gmns_centroids_that_bear_their_zones_id(save, zone_ids, ends, zones, barred):
    nodes = "".join(f"{i},{zone.strip('-')}\n" for i, zone in enumerate(zone_ids.split(), 1))
    rows = "".join(f"{pair},{pair[0]},{pair[1]},1,60,0\n" for pair in ends.split())
    graph = gmns(save, "dir_flag", rows, "node_id,zone_id\n" + nodes)
    assert [node for node, zone in graph.nodes(data="zone") if zone] == zones
    assert [node for node, through in graph.nodes(data="through") if not through] == barred


def test_a_row_of_units_counts(save):
    graph = nr.read_network(save("from,to,length,speed\n,,(m),km/h\n1,2,500,60\n"))
    assert graph[1][2]["weight"] == 0.5 and graph.graph["time_unit"] == "minutes"


def test_every_public_gmns_folder_loads_with_its_demand(shared):
    for path in shared.glob("data/gmns/*/demand.csv"):
        graph, demand = nr.read_network(path.parent), nr.read_demand(path.parent)
        zones = {data.get("zone_id", node) for node, data in graph.nodes(data=True) if data["zone"]}
        assert {*demand["origin"], *demand["destination"]} <= zones
    times = [
        nx.get_edge_attributes(nr.read_network(shared / "data/gmns" / name), "weight")
        for name in ("spec_lima", "lima")
    ]
    assert sum(times[0].values()) == pytest.approx(sum(times[1].values()), rel=1e-3)
    assert nr.read_network(shared / "data/gmns/spec_cambridge").number_of_edges() == 18
