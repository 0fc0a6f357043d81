import geopandas as gpd
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

import netrecover as nr

ORIGIN = np.array([440_000, 110_000])


def layer(shapes, kind=shapely.LineString, **fields):
    """Shapes in metres from a point of the British grid."""
    return gpd.GeoDataFrame(fields, geometry=[kind(ORIGIN + x) for x in shapes], crs=27700)


def costs(graph):
    """Each link's weight, by the places of its ends."""
    place = {n: tuple(np.round([d["x"], d["y"]] - ORIGIN)) for n, d in graph.nodes(data=True)}
    return {(place[u], place[v]): round(w, 2) for u, v, w in graph.edges(data="weight")}


BEND = [[(0, 0), (1000, 0)], [(1000, 0), (1000, 1000), (2000, 1000)]]


@pytest.mark.parametrize("name", ["roads.shp", "roads.gpkg", "roads.geojson", "roads.fgb", None])
@pytest.mark.parametrize("crs", [27700, 4326, 3857, 2263])
def test_every_format_and_system_gives_the_same_times(tmp_path, name, crs):
    lines = layer(BEND, speed_kph=[60, 30], oneway=["no", "yes"])
    if crs == 2263:  # New York, in feet
        lines.geometry = lines.scale(3.28084, 3.28084, origin=(0, 0))
    lines = lines.set_crs(crs, allow_override=True) if crs == 2263 else lines.to_crs(crs)
    if name:
        lines.to_file(tmp_path / name)
    graph = nr.read_network(tmp_path / name if name else lines)
    assert sorted(w for *_, w in graph.edges(data="weight")) == pytest.approx([1, 1, 4], rel=3e-3)
    assert len(graph) == 3
    assert graph.graph["coordinate_unit"] == {4326: "degrees", 2263: "feet"}.get(crs, "metres")


def test_lines_with_no_direction_run_both_ways_unless_each_way_is_drawn():
    assert len(costs(nr.read_network(layer(BEND)))) == 4
    drawn = layer([BEND[0], BEND[1], BEND[1][::-1]])
    assert costs(nr.read_network(drawn)).keys() == {
        ((0, 0), (1000, 0)),
        ((1000, 0), (2000, 1000)),
        ((2000, 1000), (1000, 0)),
    }


def test_lines_are_cut_where_they_meet_and_not_where_they_only_cross():
    main = [(0, 0), (300, 0), (1000, 0)]
    crossing, bridge = [(300, -100), (300, 0), (300, 100)], [(500, -100), (500, 100)]
    side, near_miss = [(800, 0.2), (800, 100)], [(1000.3, 0), (1100, 0)]
    lines = layer([main, crossing, bridge, side, near_miss], minutes=[10, 2, 1, 1, 1], id=range(5))
    graph = nr.read_network(lines)
    found = costs(graph)
    assert [found[(a, 0), (b, 0)] for a, b in [(0, 300), (300, 800), (800, 1000)]] == [3, 5, 2]
    assert sorted(map(len, nx.weakly_connected_components(graph))) == [2, 8]
    assert {"0#0", "0#1", "0#2"} <= {link for *_, link in graph.edges(data="link")}


@given(st.integers(0, 10**6))
def test_a_grid_of_whole_streets_becomes_a_grid_of_links(seed):
    rng = np.random.default_rng(seed)
    places = 100 * np.stack(np.mgrid[:4, :3], axis=-1) + rng.uniform(-20, 20, (4, 3, 2))
    streets = [line[:: rng.choice([1, -1])] for line in (*places, *places.swapaxes(0, 1))]
    graph = nr.read_network(layer([streets[i] for i in rng.permutation(7)]))
    assert nx.is_isomorphic(graph, nx.grid_2d_graph(4, 3).to_directed())


def test_ids_are_used_where_there_are_some_and_the_unit_of_length_is_found():
    lines = layer(BEND, A=[7, 8], B=[8, 9], LENGTH=[3281, 6562], speed_kph=[60, 30])
    graph = nr.read_network(lines)
    assert costs(graph) == {((0, 0), (1000, 0)): 1, ((1000, 0), (2000, 1000)): 4}
    assert sorted(graph.edges) == [(7, 8), (8, 9)]


def test_names_of_cross_streets_are_not_taken_for_nodes():
    streets = [[(0, y), (300, y)] for y in (0, 200, 400)] + [[(0, 0), (0, 200), (0, 400)]]
    lines = layer(streets, FROM=["Elm"] * 3 + ["1st"], TO=["Oak"] * 3 + ["3rd"])
    with pytest.raises(nr.InputError, match="'FROM' and 'TO' are not node ids"):
        nr.read_network(lines)
    assert len(nr.read_network(lines, columns={"ignore": ["FROM", "TO"]})) == 6


def test_zones_bar_through_routes_only_at_drawn_centroids():
    places = {"a": (0, 0), "b": (1000, 0), "c": (2000, 1000), "d": (0, 900), "e": (1900, 0)}

    def barred(names):
        zones = layer([places[name] for name in names], shapely.Point, zone=list(names))
        graph = nr.read_network(layer(BEND), zones=zones)
        return {node for node, through in graph.nodes(data="through") if not through}

    assert barred("ac") == {1, 3}
    assert barred("bde") == {"b", "d", "e"}


def test_nodes_and_zones_come_from_the_layers_of_those_names(tmp_path):
    file = tmp_path / "model.gpkg"
    layer(BEND, speed_kph=[60, 60]).to_file(file, layer="roads")
    layer([(0, 0), (1000, 0)], shapely.Point, node_id=[10, 20]).to_file(file, layer="nodes")
    square = np.array([(-50, -50), (50, -50), (50, 50), (-50, 50)])
    zones = layer(np.add(square, [[(0, 500)], [(2000, 1000)]]), shapely.Polygon, TAZ=[10, 2])
    zones.to_crs(4326).to_file(file, layer="zones")
    graph = nr.read_network(file)
    assert graph.has_edge(10, 20)
    assert nr.route(graph).costs.to_dict() == pytest.approx({(10, 2): 3.5, (2, 10): 3.5}, rel=2e-3)


def test_counts_from_a_layer_of_points_in_another_system(tmp_path):
    graph = nr.read_network(layer(BEND))
    sites = layer([(500, 4), (1003, 600)], shapely.Point, dir=["WB", "NB"], volume=[50, 70])
    sites.to_crs(4326).to_file(tmp_path / "counts.shp")
    for counts in (nr.read_counts(tmp_path / "counts.shp"), sites.to_crs(3857)):
        found = nr.snap_counts(graph, counts)
        assert found[["source", "target"]].to_numpy().tolist() == [[2, 1], [2, 3]]
        assert found["snap_distance"].tolist() == pytest.approx([4, 3], abs=0.05)


def test_links_out_as_a_geopackage(tmp_path):
    graph = nr.read_network(layer(BEND))
    table = pd.DataFrame(
        {"source": [3, 1], "target": [2, 2], "flow": [5.5, np.nan], "fid": ["=é", None]}
    )
    nr.write_links(graph, table, tmp_path / "flows.gpkg")
    back = gpd.read_file(tmp_path / "flows.gpkg")
    assert back.crs == 27700
    assert (back.geometry[0].coords - ORIGIN).tolist() == [[2000, 1000], [1000, 1000], [1000, 0]]
    assert back.loc[0, ["source", "flow", "fid"]].tolist() == [3, 5.5, "=é"]
    assert back.loc[1, ["flow", "fid"]].isna().all()


def test_a_network_survives_a_geopackage(tmp_path):
    zones = layer([(0, 500), (2000, 1300)], shapely.Point, zone=["west", "east"])
    graph = nr.read_network(layer(BEND, speed_kph=[60, 30], capacity=[900, 500]), zones=zones)
    graph.graph["turns"] = pd.DataFrame([{"source": 3, "via": 2, "target": 1, "penalty": 2.0}])
    nr.write_network(graph, tmp_path / "model.gpkg")
    back = nr.read_network(tmp_path / "model.gpkg")
    assert costs(back) == costs(graph)
    assert nr.route(back).costs.to_dict() == pytest.approx(nr.route(graph).costs.to_dict())


def test_faults_of_files_are_named(tmp_path):
    def refused(name, message):
        with pytest.raises(nr.InputError, match=message):
            nr.read_network(tmp_path / name)

    for name in ("a", "b"):
        layer(BEND).to_file(tmp_path / "two.gpkg", layer=name)
    refused("two.gpkg", "has the layers a, b. Say which holds the links, as in two.gpkg:a")
    refused("two.gpkg:c", "no layer 'c'")
    assert len(nr.read_network(tmp_path / "two.gpkg:b")) == 3
    layer([(0, 0)], shapely.Point, k=[1]).to_file(tmp_path / "points.shp")
    refused("points.shp", "row 1: a link must be a line")
    (tmp_path / "points.dbf").unlink()
    refused("points.shp", r"needs its other part, points\.dbf")
    (tmp_path / "cut.gpkg").write_bytes((tmp_path / "two.gpkg").read_bytes()[:5000])
    refused("cut.gpkg", "cannot be read")
    (tmp_path / "table.geojson").write_text("source,target\n1,2\n")
    refused("table.geojson", "is not what its ending")
    layer(BEND, DIR_TRAVEL=["Q", "Z"]).to_file(tmp_path / "odd.shp")
    refused("odd.shp", "DIR_TRAVEL")


@pytest.mark.parametrize(
    ("lines", "message"),
    [([], "no rows"), ([[(0, 0), (9, 9), (9, 0), (0, 0)]], "no line that leads")],
)
def test_a_layer_with_no_link_is_refused(lines, message):
    with pytest.raises(nr.InputError, match=message):
        nr.read_network(layer(lines))
