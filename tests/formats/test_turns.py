import networkx as nx
import numpy as np
import pandas as pd
import pytest

import netrecover as nr
from netrecover.columns.graphs import standard_graph

# A T junction at 2, whose links run both ways. Only buses may go on to 5.
LINKS = (
    "link_id,from_node_id,to_node_id,directed,length,free_speed,allowed_uses\n"
    "a,1,2,0,1,60,\nb,2,3,0,1,60,\nc,2,4,0,1,60,\nd,2,5,1,1,60,bus\n"
)


def rules(graph):
    """The largest penalty of each turn that has one, for all classes."""
    table = graph.graph["turns"].reindex(columns=["source", "via", "target", "penalty", "class"])
    table = table[table["class"].isna() & (table["penalty"] > 0)]
    return table.groupby(["source", "via", "target"])["penalty"].max().to_dict()


def test_only_the_listed_movements_are_allowed(save):
    movements = "a,b,2,30,\na,b,2,90,\na,c,2,,\nb,a,2,,\nc,a,2,,\nc,b,2,,bike\na,d,2,,\n"
    save("ib_link_id,ob_link_id,node_id,penalty,allowed_uses\n" + movements, "town/movement.csv")
    graph = nr.read_network(save(LINKS, "town/link.csv").parent)
    banned = dict.fromkeys([(1, 2, 1), (3, 2, 3), (4, 2, 4), (3, 2, 4)], np.inf)
    assert rules(graph) == {(1, 2, 3): 0.5, **banned}
    assert graph.graph["turns"].dropna(subset="allowed_uses")["source"].tolist() == [4]
    for_buses = rules(standard_graph(graph, by_class=True))
    assert for_buses.keys() - rules(graph).keys() == {(3, 2, 5), (4, 2, 5)}


@pytest.mark.parametrize(
    "text",
    [
        "source,via,target,penalty\n1,2,3,inf\n3,2,4,0.5\n",
        "From;At;To;Penalty (s)\n1;2;3;banned\n3;2;4;30\n",
        "from_link,to_link,delay,prohibited\na,b,,yes\nb,c,0.5,no\n",
    ],
)
@pytest.mark.parametrize("name", ["turns.csv", "turn_penalties.csv", "link_turns.csv", "given.csv"])
def test_a_file_of_rules_is_never_ignored(save, text, name):
    path = save(text, name)
    graph = nr.read_network(save(LINKS, "link.csv"), turns=path if name == "given.csv" else None)
    assert rules(graph) == {(1, 2, 3): np.inf, (3, 2, 4): 0.5}


def test_counts_of_turns_are_no_rules(save):
    save("source,via,target,count\n1,2,3,50\n", "turns.csv")
    assert "turns" not in nr.read_network(save(LINKS, "link.csv")).graph


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source,via,target,penalty\n1,2,9,1\n", "line 2: the network has no node 9"),
        ("source,via,target,penalty\n1,2,3,-1\n", "Write inf to ban"),
        ("source,via,target,penalty\n1,2,3,\n1,2,4,1\n", "the penalty is empty"),
        ("from_link,to_link\na,z\n", "the network has no link z"),
        ("from_link,to_link\nd,a\n", "the link d does not lead to a"),
        ("junction,rule\n2,no left\n", "needs the columns source, via, target"),
    ],
)
def test_faults_in_the_rules(save, text, message):
    save(text, "turns.csv")
    with pytest.raises(nr.InputError, match=message):
        nr.read_network(save(LINKS, "link.csv"))


@pytest.mark.parametrize("name", ["town", "town.csv", "town.graphml"])
@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph])
def test_rules_are_written_back(tmp_path, name, kind):
    graph = kind(nx.Graph([(1, 2), (2, 3), (2, 4)]))
    turns = [
        (1, 2, 3, np.inf, None),
        (3, 2, 4, 0.5, None),
        (2, 1, 2, np.inf, None),
        (4, 2, 1, 2, "hgv"),
    ]
    graph.graph["turns"] = pd.DataFrame(
        turns, columns=["source", "via", "target", "penalty", "class"]
    )
    nr.write_network(graph, tmp_path / name)
    again = nr.read_network(tmp_path / name)
    assert rules(again) == rules(graph)
    assert again.graph["turns"].dropna(subset="class")[
        ["source", "penalty"]
    ].to_numpy().tolist() == [[4, 2]]
    with pytest.raises(nr.InputError, match="would be read as this network's turn rules"):
        nr.write_network(nx.path_graph(2), tmp_path / name)


def test_the_specifications_lima_bans_what_it_does_not_list(shared):
    folder = shared / "data/gmns/spec_lima"
    graph, listed = nr.read_network(folder), pd.read_csv(folder / "movement.csv")
    every = {
        (first, second)
        for node in listed["node_id"].unique()
        for *_, first in graph.in_edges(node, data="link")
        for *_, second in graph.out_edges(node, data="link")
    }
    banned = set(graph.graph["turns"][["in_link", "out_link"]].itertuples(False, None))
    assert every - banned == set(listed[["ib_link_id", "ob_link_id"]].itertuples(False, None))
