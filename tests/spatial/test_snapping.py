from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pyproj
import pytest
from hypothesis import given
from hypothesis import strategies as st

import netrecover as nr
from netrecover.cli import main
from netrecover.spatial.snapping import other_carriageway


def roads(places, one_way="", two_way=""):
    """Links such as "ab cd" between nodes with one-letter names."""
    graph = nx.DiGraph([tuple(link) for link in one_way.split()])
    for tail, head in two_way.split():
        graph.add_edges_from([(tail, head), (head, tail)])
    graph.add_nodes_from((node, {"x": x, "y": y}) for node, (x, y) in places.items())
    return graph


def snap(graph, x, y, heading=None, options=(), **columns):
    row = {"site": "S1", "x": x, "y": y, "heading": heading, "count": 100, **columns}
    return nr.snap_counts(graph, pd.DataFrame([row]), **dict(options))


def links_of(table):
    return [tail + head for tail, head in zip(table["source"], table["target"], strict=True)]


CROSS = roads(
    {"o": (0, 0), "n": (0, 400), "e": (400, 0), "s": (0, -400), "w": (-400, 0)},
    two_way="on oe os ow",
)
DUAL = {"a": (0, 0), "b": (900, 0), "c": (900, 25), "d": (0, 25)}


@pytest.mark.parametrize(
    ("x", "y", "heading", "link"),
    [(200, 9, "E", "oe"), (200, 9, "Westbound", "eo"), (-6, 90, 170, "no"), (25, 11, "E", "oe")],
)
def test_a_site_takes_the_nearest_link_that_runs_its_way(x, y, heading, link):
    found = snap(CROSS, x, y, heading)
    assert links_of(found) == [link]
    assert found["snap_distance"].item() == pytest.approx(abs(y if "e" in link else x))


@pytest.mark.parametrize(
    ("x", "y", "heading", "reason"),
    [
        (200, 120, "E", "is 120 away"),
        (200, 3, "N", "no link near it runs towards 0 degrees"),
        (1, 6, "E", "is 6 away, and w->o"),
        (1, 45, "E", "is 45 away, and"),
        (200, 3, None, "needs a heading or two_way"),
    ],
)
def test_a_doubtful_match_is_refused_by_name(x, y, heading, reason):
    with pytest.raises(nr.InputError, match=f"site S1 has no clear link: .*{reason}"):
        snap(CROSS, x, y, heading)


def test_the_user_may_decide_doubtful_matches():
    counts = pd.DataFrame({"x": [1, 200, 200], "y": [6, 3, 70], "heading": 90, "count": [1, 2, 3]})
    assert nr.snap_counts(CROSS, counts, on_doubt="drop")["count"].tolist() == [2]
    taken = nr.snap_counts(CROSS, counts, on_doubt="nearest", max_distance=80)
    assert links_of(taken) == ["oe"] * 3
    assert taken["doubt"].notna().tolist() == [True, False, False]


def test_a_node_where_nothing_joins_leaves_no_doubt():
    straight = roads({"a": (0, 0), "b": (300, 0), "c": (600, 0)}, two_way="ab bc")
    assert links_of(snap(straight, 301, 4, "E")) == ["bc"]
    straight.add_node("zone", x=300, y=4, zone=True, through=False)
    straight.add_edge("zone", "b")
    with pytest.raises(nr.InputError, match="no clear link"):
        snap(straight, 301, 4, "E")
    assert links_of(snap(straight, 330, 4, "E")) == ["bc"]


def test_the_road_to_an_external_zone_may_be_counted_but_a_connector_may_not():
    graph = roads(
        {"a": (0, 0), "b": (900, 0), "z": (1500, 0), "c": (450, 30)}, two_way="ab bz ca cb"
    )
    graph.add_nodes_from("zc", zone=True, through=False)
    assert links_of(snap(graph, 1200, 4, "E")) == ["bz"]
    assert links_of(snap(graph, 450, 28, "E")) == ["ab"]


def test_a_bus_road_takes_its_own_count_and_a_footpath_none():
    def beside(uses):
        graph = roads(DUAL, two_way="ab dc")
        nx.set_edge_attributes(
            graph, {e: "car" if "a" in e else uses for e in graph.edges}, "allowed_uses"
        )
        return links_of(snap(nr.read_network(graph), 400, 24, "E"))

    assert beside("bus") == ["dc"]
    assert beside("walk,bike") == ["ab"]


def test_the_command_writes_counts_that_can_be_read_again(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    nr.write_network(CROSS, "roads.gpkg")
    Path("sites.csv").write_text("site,x,y,dir,count\nA,200,3,EB,5\nB,1,6,EB,6\nC,300,300,NB,7\n")
    assert main(["snap", "roads.gpkg", "sites.csv", "-o", "out.csv"]) == 1
    assert "site B has no clear link" in capsys.readouterr().err
    assert main(["snap", "roads.gpkg", "sites.csv", "-o", "out.csv", "--on-doubt", "nearest"]) == 0
    assert "the nearest link, " in capsys.readouterr().out
    back = nr.read_counts("out.csv")
    assert back["target"].fillna("none").tolist() == ["e", "e", "none"]
    assert links_of(nr.snap_counts(CROSS, back, on_doubt="drop")) == ["oe", "oe"]


def test_the_heading_follows_the_curve_of_the_road():
    graph = roads({"a": (0, 0), "b": (500, 0)}, two_way="ab")
    nx.set_edge_attributes(graph, "LINESTRING (500 0, 500 400, 0 400, 0 0)", "geometry")
    assert links_of(snap(graph, 5, 200, "N")) == ["ab"]
    assert links_of(snap(graph, 495, 200, "N")) == ["ba"]


def test_a_dual_carriageway():
    graph = roads(DUAL, one_way="ab cd")
    assert links_of(snap(graph, 400, 0, "W")) == ["cd"]
    both = snap(graph, 400, 1, two_way=True)
    assert links_of(both) == ["ab", "cd"]
    assert both["group"].nunique() == 1
    assert other_carriageway(graph, [("a", "b")]) == [("c", "d")]
    with pytest.raises(nr.InputError, match="needs a heading"):
        snap(graph, 400, 1)


@pytest.mark.parametrize(
    "others", [{"c": (900, 140), "d": (0, 140)}, {"e": (900, -20), "f": (0, -20)}]
)
def test_a_two_way_count_with_no_clear_other_side_is_refused(others):
    graph = roads(DUAL | others, one_way="ab cd ef" if "e" in others else "ab cd")
    assert other_carriageway(graph, [("a", "b")]) == [None]
    with pytest.raises(nr.InputError, match="no clear other side"):
        snap(graph, 400, 1, two_way=True)


def test_a_two_way_count_on_a_dual_carriageway_is_the_sum_of_its_sides():
    graph = roads(DUAL, one_way="ab cd")
    counts = pd.DataFrame([{"x": 400, "y": 1, "two_way": True, "count": 300, "sd": 0}])
    od = nr.recover_od(graph, counts, {("a", "b"): 20, ("c", "d"): 10})
    assert od.flows["flow"].tolist() == pytest.approx([200, 100], rel=1e-3)


def test_a_road_name_settles_a_close_call():
    graph = roads(DUAL, two_way="ab dc")
    nx.set_edge_attributes(
        graph, {e: "A 1" if "a" in e else "Mill Lane" for e in graph.edges}, "road"
    )
    with pytest.raises(nr.InputError, match="no clear link"):
        snap(graph, 400, 14, "E")
    assert links_of(snap(graph, 400, 14, "E", road="a1")) == ["ab"]


@given(st.floats(-70, 70), st.floats(0, 360), st.sampled_from(["EPSG:4326", "EPSG:3857"]))
def test_distances_are_metres_and_north_is_north_in_any_system(latitude, bearing, crs):
    earth = pyproj.Geod(ellps="WGS84")
    middle, end = (earth.fwd(12, latitude, bearing, metres)[:2] for metres in (200, 400))
    site = earth.fwd(*middle, bearing + 90, 17)[:2]
    project = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform
    graph = roads({"a": project(12, latitude), "b": project(*end)}, two_way="ab")
    graph.graph["crs"] = crs
    headings = np.array([bearing + 55, bearing + 125]) % 360
    counts = pd.DataFrame({"lon": site[0], "lat": site[1], "heading": headings, "count": 1})
    found = nr.snap_counts(graph, counts)
    assert links_of(found) == ["ab", "ba"]
    assert found["snap_distance"].tolist() == pytest.approx([17, 17], abs=0.05)


def test_counts_in_degrees_need_to_know_the_networks_system():
    graph = roads({"a": (440_000, 110_000), "b": (441_000, 110_000)}, two_way="ab")
    with pytest.raises(nr.InputError, match="State the network's reference system"):
        nr.snap_counts(graph, pd.DataFrame([{"lon": -1.4, "lat": 50.9, "heading": 90, "count": 1}]))


def test_solent_from_its_shapefile(shared):
    folder = shared / "data" / "roads" / "solent"
    graph = nr.read_network(folder / "gis" / "network.shp")
    counts = pd.read_csv(folder / "counts_by_class.csv").rename(columns={"all": "count"})
    named = counts.pop("link")
    found = nr.snap_counts(
        graph, counts[["site", "easting", "northing", "heading", "two_way", "count"]]
    )
    found = found[~found.index.duplicated()]
    ends = pd.read_csv(folder / "links.csv", dtype=str).set_index("link").loc[named]
    same_line = found["link"].astype(str).to_numpy() == named.str[:-2].to_numpy()
    same_way = (found["source"].astype(str).to_numpy() == ends["source"].to_numpy()) | counts[
        "two_way"
    ]
    assert (same_line & same_way).mean() >= 0.98
