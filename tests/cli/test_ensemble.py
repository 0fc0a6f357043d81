import json

import networkx as nx
import pandas as pd
import pytest

import netrecover as nr
from netrecover.cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def facts(capsys, command):
    assert main(["ensemble", *command.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)["facts"]


def test_every_kind_of_file_gives_the_librarys_fit(capsys):
    graph = nx.les_miserables_graph()
    nx.to_pandas_edgelist(graph).rename(columns={"weight": "scenes"}).to_csv("e.csv", index=False)
    nx.to_pandas_adjacency(graph).to_csv("matrix.csv")
    nx.write_graphml(graph, "graph.graphml")
    nodes = {"Degree": dict(graph.degree), "Strength": dict(graph.degree(weight="weight"))}
    pd.DataFrame(nodes).rename_axis("character").to_csv("nodes.csv")
    entropy = nr.fit_ensemble(graph, "both").entropy
    for source in ("e.csv --weight scenes", "matrix.csv", "graph.graphml", "nodes.csv"):
        assert facts(capsys, f"{source} --preserve both")["entropy"] == pytest.approx(entropy)


def test_tables_are_written(capsys):
    graph = nx.davis_southern_women_graph()
    nx.to_pandas_edgelist(graph).to_csv("edges.csv", index=False)
    outputs = "-o n.csv --edges e.csv --projection p.csv --sample s.csv --samples 3 --seed 1"
    assert facts(capsys, f"edges.csv --bipartite {outputs}")["network"] == "bipartite"
    nodes = pd.read_csv("n.csv", index_col="node")
    assert nodes["expected_degree"].to_dict() == pytest.approx(dict(graph.degree))
    assert len(pd.read_csv("e.csv")) == 89
    assert (
        len(pd.read_csv("p.csv")) == nx.bipartite.projected_graph(graph, graph.graph["top"]).size()
    )
    assert pd.read_csv("s.csv")["sample"].unique().tolist() == [1, 2, 3]


def test_a_network_is_reconstructed_from_totals(folder, capsys):
    (folder / "banks.csv").write_text("bank,assets,liabilities\nA,5,3\nB,3,4\nC,2,3\n")
    assert facts(capsys, "banks.csv --density 0.5 --pairs pairs.csv")["network"] == "directed"
    pairs = pd.read_csv("pairs.csv")
    assert pairs["probability"].sum() == pytest.approx(3)
    assert pairs.groupby("source")["expected_weight"].sum().tolist() == pytest.approx([5, 3, 2])


def test_sides_of_a_table_of_nodes(folder, capsys):
    (folder / "n.csv").write_text("id,side,degree\na,firm,1\nb,firm,1\nx,bank,1\ny,bank,1\n")
    assert facts(capsys, "n.csv")["network"] == "bipartite"


def test_impossible_degrees_fail_without_output(folder, capsys):
    (folder / "nodes.csv").write_text("node,degree\na,3\nb,3\nc,1\nd,1\n")
    assert main(["ensemble", "nodes.csv", "-o", "out.csv"]) == 1
    assert "No undirected graph" in capsys.readouterr().err
    assert not (folder / "out.csv").exists()


def test_a_first_edge_is_not_taken_for_a_header(folder, capsys):
    (folder / "e.csv").write_text("a,b\nb,c\nc,a\n")
    assert main(["ensemble", "e.csv"]) == 1
    assert "start with an edge" in capsys.readouterr().err


def test_a_matrix_may_spell_its_header_in_another_case(folder, capsys):
    (folder / "m.csv").write_text(",A,B,C\na,0,1,1\nb,1,0,0\nc,1,0,0\n")
    assert facts(capsys, "m.csv")["network"] == "undirected"
