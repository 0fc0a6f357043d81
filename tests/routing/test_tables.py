import networkx as nx
import numpy as np
import pandas as pd
import pytest

import netrecover as nr

from_frame = nr.Routing.from_frame


def entries(routing):
    table = routing.matrix.tocoo()
    labels = zip(routing.links[table.row], routing.pairs[table.col], strict=True)
    return dict(zip(labels, table.data, strict=True))


def two_roads():
    graph = nx.Graph()
    for number, ends in enumerate([(1, 2), (2, 4), (1, 3), (3, 4)], start=11):
        graph.add_edge(*ends, link=number, weight=ends[1])
    return graph


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("with_graph", [False, True])
@pytest.mark.parametrize(
    "graph", [two_roads(), nx.grid_2d_graph(2, 3), nx.MultiDiGraph(["ab", "ab", "bc"])]
)
def test_a_routing_returns_from_its_own_table(graph, wide, with_graph):
    routing = nr.route(graph, "logit")
    again = from_frame(routing.to_frame(wide), graph if with_graph else None)
    assert entries(again) == entries(routing)


def test_long_and_wide_tables_of_named_links_agree():
    wide = pd.DataFrame({"a->b": [1, 0.5], "b->a": [0, 1], "a->a": [0, 0]}, index=["in", "core"])
    long = [("core", "b", "a", 1), ("in", "a", "b", 1), ("core", "a", "b", 0.5)]
    long = pd.DataFrame(long, columns=["link", "origin", "destination", "share"])
    assert entries(from_frame(wide)) == entries(from_frame(long))
    loads = from_frame(wide).load({("a", "b"): 10, ("b", "a"): 1, ("a", "a"): 7})
    assert loads.to_dict("list") == {"link": ["in", "core"], "flow": [10, 6]}
    with pytest.raises(nr.InputError, match="listed twice for b->a"):
        from_frame(pd.concat([long, long[:1]]))
    with pytest.raises(nr.InputError, match="which turns"):
        from_frame(long).turn_rows([0], [1])


def test_a_table_on_a_graph_takes_its_labels_and_costs():
    routing = from_frame(pd.DataFrame({"1->4": [1, 1]}, index=["1->3", "3->4"]), two_roads())
    assert routing.costs.to_dict() == {(1, 4): 7}
    for name, message in [("1->9", "no link 1->9"), (11, "Several links .* 11")]:
        with pytest.raises(nr.InputError, match=message):
            from_frame(pd.DataFrame({"1->4": [1]}, index=[name]), two_roads())


NODES = {"node_sequence": ["4;2;1;", "4;3;1;"]}
LINKS = {"link_sequence": ["12;11", "14;13"]}


@pytest.mark.parametrize(
    "routes",
    [
        NODES | {"volume": [30, 10]},
        LINKS | {"volume": [30, 10]},
        NODES | LINKS | {"share": [0.75, 0.25]},
        {"route set": [np.array([12, 11]), np.array([14, 13])], "probability": [0.75, 0.25]},
        {"path": ["4 -> 2 -> 1", "[4, 3, 1]"], "flow": [3, 1]},
        {"route": ["4 2 1", "4-3-1"], "trips": [3, 1]},
    ],
)
def test_route_lists_in_the_usual_layouts(routes):
    table = pd.DataFrame({"o_zone_id": 4, "d_zone_id": 1, **routes})
    loads = from_frame(table, two_roads()).load({(4, 1): 8}).query("flow > 0")
    assert loads.to_numpy().tolist() == [[2, 1, 11, 6], [3, 1, 13, 2], [4, 2, 12, 6], [4, 3, 14, 2]]
    alone = from_frame(table).load({(4, 1): 8})
    assert alone["flow"].tolist() == [6, 6, 2, 2]
    assert alone.iloc[0, :-1].tolist() in ([4, 2], [4, 2, 12], [12])


def test_listed_routes_know_their_turns():
    routes = [("s", "t", "s;a;m;b;t", 3), ("s", "t", "s;c;m;d;t", 1), ("s", "s", None, 5)]
    routing = from_frame(pd.DataFrame(routes, columns=["origin", "destination", "route", "volume"]))
    into, *onward = (routing.find_links(tuple(link))[0] for link in ["am", "mb", "md"])
    assert routing.turn_rows([into, into], onward).toarray().tolist() == [[0, 0.75], [0, 0]]


@pytest.mark.parametrize(
    ("routes", "message"),
    [
        ({"route": "1;4"}, "no link 1->4"),
        ({"route": ""}, "row 0: the route has no link"),
        ({"route": "1;2;4", "volume": -1}, "row 0: the volume"),
        ({"link_sequence": "11;14"}, "do not join up"),
        ({"route": "1;2;4", "link_sequence": "11"}, "one more node"),
        ({"route": "4;2;1"}, "does not lead from 1 to 4"),
    ],
)
def test_bad_routes_are_refused(routes, message):
    with pytest.raises(nr.InputError, match=message):
        from_frame(pd.DataFrame([{"origin": 1, "destination": 4, **routes}]), two_roads())


@pytest.mark.parametrize("routes", [{"nodes": ["1;2;3", "1;3"]}, {"link_sequence": ["a;b", "c"]}])
def test_a_column_that_numbers_the_routes_is_let_be(routes):
    table = pd.DataFrame(
        {"origin": 1, "destination": 3, "route": [1, 2], "volume": [3, 1], **routes}
    )
    assert sorted(nr.Routing.from_frame(table).matrix.data) == [0.25, 0.75, 0.75]
