"""What the map shows of each kind of count, of geometry and of costs."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import netrecover as nr
from netrecover.report import layout
from netrecover.report.canvas import INK
from netrecover.routing.network import Network
from tests.report import results
from tests.report.reader import number

BROKEN = "Count left out as broken"


@pytest.fixture(scope="module")
def roads():
    """The town's network, and the flows of its true matrix on shortest routes."""
    graph = nr.read_network(results.DATA / "town" / "links.csv")
    truth = nr.read_demand(results.DATA / "town" / "truth.csv")
    routing = nr.route(graph, "shortest")
    return routing, truth, routing.load(truth).set_index(["source", "target"])["flow"]


def test_two_way_counts_are_coloured_and_the_broken_one_is_crossed_out(roads, opened):
    routing, _, flows = roads
    both = flows + flows.swaplevel().reindex(flows.index).to_numpy()
    counts = both[[a < b and len(a + b) == 4 for a, b in both.index]].loc[lambda flow: flow > 50]
    counts = counts.rename("count").reset_index().assign(two_way=True)
    counts.loc[3, "count"] *= 10
    od = nr.recover_od(routing, counts, nr.read_demand(results.DATA / "town" / "prior.csv"))
    reader = opened(od)
    styles = pd.Series(reader.link_styles(), routing.links)
    bad = tuple(counts.loc[3, ["source", "target"]])
    assert set(styles.index[styles == BROKEN]) == {bad, bad[::-1]}
    assert (styles != "Not counted").sum() == 2 * len(counts)
    (point,) = reader.ask("map.scene.pins.map((pin) => pin.point)")
    assert reader.colour_at(point) == INK
    reader.press(reader.canvas, point)
    figures = reader.figures()
    assert number(figures["Count"]) == pytest.approx(counts.loc[3, "count"], abs=0.6)
    assert figures["Reason"] == od.counts.query("status == 'suspect'")["reason"].item() != ""
    listed = reader.rows(reader.table("Counts to check"))
    assert len(listed) == (od.counts["status"] != "ok").sum()


def test_turns_and_screenlines_are_on_the_map(roads, opened):
    routing, truth, flows = roads
    turn = {"source": "B2", "via": "C2", "target": "D2", "count": 700}
    line = [("D1", "E1"), ("D2", "E2"), ("D3", "E3")]
    cordon = [{"source": a, "target": b, "group": "East"} for a, b in line]
    cordon[0]["count"] = flows[line].sum()
    od = nr.recover_od(routing, pd.DataFrame([turn, *cordon]), truth)
    reader = opened(od)
    styles = pd.Series(reader.link_styles(), routing.links)
    assert set(styles.index[styles != "Not counted"]) == {*line, ("B2", "C2"), ("C2", "D2")}
    (point,) = reader.ask("map.scene.pins.map((pin) => pin.point)")
    reader.press(reader.canvas, point)
    assert reader.figures()["Kind"] == "turn"
    reader.press(reader.canvas, reader.link_point(routing.links.get_loc(line[1])))
    assert reader.subject() == "Count East"


def bent(shape, **attributes):
    graph = nx.Graph(**attributes)
    graph.add_nodes_from([("a", {"x": 0, "y": 0}), ("b", {"x": 1000, "y": 0})])
    graph.add_edge("a", "b", geometry=shape)
    network = Network.from_graph(graph)
    return layout.lay_out(network, network.link_table, network.nodes)


@pytest.mark.parametrize(
    "shape", ["LINESTRING (0 0, 200 300, 1000 0)", "LINESTRING (1000 0, 200 300, 0 0)"]
)
def test_each_direction_follows_the_geometry_from_its_own_tail(shape):
    drawn = bent(shape, coordinate_unit="metres")
    there = [[0, 0], [0.2, 0.3], [1, 0]]
    np.testing.assert_allclose(drawn.points - drawn.points[0], there + there[::-1], atol=1e-12)
    assert (drawn.unit, drawn.units_across) == ("km", 1.0)


@pytest.mark.parametrize("shape", ["nonsense", "LINESTRING (5e5 4e6, 5.1e5 4e6, 5.2e5 4.1e6)", 7])
def test_a_geometry_that_does_not_fit_leaves_a_straight_line(shape):
    assert bent(shape).owners.tolist() == [0, 0, 1, 1]


def test_a_long_geometry_is_thinned_but_keeps_its_ends(monkeypatch):
    monkeypatch.setattr(layout, "MAX_BENDS", 50)
    drawn = bent("LINESTRING (" + ", ".join(f"{x} {x % 2}" for x in range(1001)) + ")")
    assert 10 < drawn.owners.size <= 54
    assert np.ptp(drawn.points[:, 0]) == pytest.approx(1)


def test_the_scale_of_degrees_is_that_of_the_earth():
    graph = nx.DiGraph([("Paris", "Prague")])
    graph.add_nodes_from([("Paris", {"x": 2.35, "y": 48.86}), ("Prague", {"x": 14.42, "y": 50.08})])
    network = Network.from_graph(graph)
    drawn = layout.lay_out(network, network.link_table, network.nodes)
    assert drawn.usual_length * drawn.units_across == pytest.approx(882, rel=0.01)


def test_a_ring_without_coordinates_is_drawn_as_a_ring():
    links = pd.DataFrame({"source": range(12), "target": np.roll(range(12), 1)})
    points = layout.lay_out(None, links, pd.RangeIndex(12)).zones
    np.testing.assert_allclose(np.hypot(*(points - points.mean(axis=0)).T), 0.5, rtol=0.05)


def test_a_large_map_has_bends_a_scale_and_arrows_when_near(written, opened):
    od, path = written("city")
    reader = opened(path)
    assert len(reader.ask("[...map.scene.lines.values()].flat()")) == 3 * len(od.links)
    assert any(text.endswith(" km") for text in reader.page.evaluate("painted"))
    link = int(od.links["flow"].argmax())
    reader.ask("(map.select({ links: [arg] }, true), map.select({}))", link)
    arrow = "(await import('scene')).pointAlong(map.scene.lines.get(arg), 0.65)"
    (x, y), heading = (reader.ask(f"{arrow}.{part}", link) for part in ("point", "heading"))
    aside = reader.ask("map.scene.width(arg)", link) / 2 + 1.5
    ahead, right = np.array(
        [[np.cos(heading), np.sin(heading)], [-np.sin(heading), np.cos(heading)]]
    )
    barb, tip = (([x, y] + along * ahead + aside * right).tolist() for along in (-4, 8))
    assert reader.colour_at(barb) == reader.colour_at([x, y]) != reader.colour_at(tip)


def test_learned_costs_are_on_the_map_and_in_the_table(opened):
    graph = nr.read_network(results.DATA / "town" / "links.csv")
    truth, real = nr.read_demand(results.DATA / "town" / "truth.csv"), graph.copy()
    for link in (("B2", "C2"), ("C2", "B2"), ("D2", "E2"), ("E2", "D2")):
        real.edges[link]["weight"] *= 3
    loads = nr.route(real, "equilibrium", demand=truth).load(truth)
    od = nr.recover_od(graph, loads.rename(columns={"flow": "count"}), truth)
    reader, ratio = opened(od), od.links["learned_cost"] / od.links["cost"]
    reader.page.get_by_label("Colour by").select_option("Learned cost against the given")
    styles = pd.Series(reader.link_styles())
    assert styles.str.endswith("higher").tolist() == (ratio > 1.1).tolist()
    assert styles[od.routing.links.get_loc(("B2", "C2"))].endswith("higher")
    saved = pd.read_csv(reader.save(reader.table("Links")), index_col=[0, 1]).sort_index()
    np.testing.assert_allclose(saved["Change in cost, %"], 100 * (ratio - 1), atol=1e-9)
