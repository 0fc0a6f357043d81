"""What is known of a network: its nodes, the statistics to preserve, and perhaps its edges."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Positions
from netrecover.ensembles.laws import as_counts
from netrecover.ensembles.pairs import Kind
from netrecover.errors import InputError
from netrecover.labels import as_index, locate, show

if TYPE_CHECKING:
    import networkx as nx

Sides: TypeAlias = Any
"""Two arrays: a value per row node (out), and per column node (in). Equal if undirected."""


@dataclass(frozen=True, eq=False)
class ObservedNetwork:
    """A network's nodes and statistics. Rows and columns differ only if it is bipartite.

    Attributes
    ----------
    degrees, strengths, mutual
        The statistics to preserve; None for the others.
    matrix
        The adjacency matrix, with both triangles if undirected. None for bare sequences, and
        for a `graph` whose edges the fit did not need.
    weight
        The edge attribute that holds weights in a networkx graph.
    """

    kind: Kind
    row_labels: Sequence[Hashable]
    column_labels: Sequence[Hashable]
    degrees: Sides = None
    strengths: Sides = None
    mutual: Any = None
    continuous: bool = False
    matrix: sp.csr_array | None = None
    graph: nx.Graph | None = None
    weight: str = "weight"

    @cached_property
    def rows(self) -> pd.Index:
        """The labels of the adjacency matrix's rows."""
        return as_index(self.row_labels)

    @cached_property
    def columns(self) -> pd.Index:
        """The labels of its columns."""
        return as_index(self.column_labels) if self.kind == "bipartite" else self.rows

    @cached_property
    def nodes(self) -> pd.Index:
        """All nodes. If two sides share a label, they are ("row", label) and ("column", label)."""
        if self.kind != "bipartite":
            return self.rows
        nodes = as_index([*self.rows, *self.columns])
        if nodes.is_unique:
            return nodes
        sides = {"row": self.rows, "column": self.columns}
        return as_index((name, label) for name, labels in sides.items() for label in labels)

    @property
    def shift(self) -> int:
        """The first column's position among `nodes`."""
        return len(self.row_labels) if self.kind == "bipartite" else 0

    @property
    def pair_count(self) -> int:
        """The number of possible edges."""
        count = len(self.row_labels) * (len(self.column_labels) - (self.kind != "bipartite"))
        return count // 2 if self.kind == "undirected" else count

    @property
    def has_edges(self) -> bool:
        """Whether the network itself is known, and not only its sequences."""
        return self.matrix is not None or self.graph is not None

    @cached_property
    def adjacency(self) -> sp.csr_array:
        """The observed edges, with weights only if strengths are preserved."""
        if self.matrix is not None:
            return self.matrix if self.strengths is not None else self.matrix.sign()
        if self.graph is None:
            raise InputError("This needs the observed edges, but only sequences were given.")
        try:
            matrix = graph_matrix(self.graph, self.row_labels, self.column_labels, None)
        except KeyError:
            matrix = None
        if matrix is None or not all(map(np.array_equal, degrees_of(matrix), self.degrees)):
            raise InputError("The graph has changed since the ensemble was fitted. Fit it again.")
        return matrix

    def edges(self) -> tuple[Positions, Positions, Array]:
        """The row, column and weight of each observed edge, once."""
        cells = (sp.triu(self.adjacency) if self.kind == "undirected" else self.adjacency).tocoo()
        return cells.row, cells.col, cells.data if self.continuous else as_counts(cells.data)

    def ends(self, row: Positions, column: Positions) -> dict[str, pd.Index]:
        """The columns `source` and `target` of a table of these pairs."""
        return {"source": self.rows[row], "target": self.columns[column]}

    def find(self, u: Hashable, v: Hashable) -> tuple[int, int] | None:
        """The row and column of a pair, or None if it can have no edge by its nature."""
        if self.kind == "bipartite":
            row, column = _position(u, self.rows), _position(v, self.columns)
            if row >= 0 and column >= 0:
                return row, column
        first, second = _position(u, self.nodes), _position(v, self.nodes)
        if min(first, second) < 0:
            raise InputError(f"{show(u if first < 0 else v)} is not a node of the ensemble.")
        if self.kind != "bipartite":
            return None if first == second else (first, second)
        first, second = sorted((first, second))
        return (first, second - self.shift) if first < self.shift <= second else None

    def to_graph(self, row: Positions, column: Positions, weights: Array | None) -> nx.Graph:
        """A networkx graph of these edges on all nodes, which keep their attributes."""
        import networkx as nx

        graph = nx.DiGraph() if self.kind == "directed" else nx.Graph()
        graph.add_nodes_from(self._node_items)
        ends = self._node_array[row].tolist(), self._node_array[column + self.shift].tolist()
        if self.strengths is None or weights is None:
            graph.add_edges_from(zip(*ends, strict=True))
        else:
            graph.add_weighted_edges_from(zip(*ends, weights.tolist(), strict=True), self.weight)
        return graph

    @cached_property
    def _node_array(self) -> np.ndarray:
        labels = self.nodes if self.kind == "bipartite" else self.row_labels
        return np.fromiter(labels, object, len(labels))

    @cached_property
    def _node_items(self) -> list[Any]:
        nodes = self._node_array.tolist()
        known = {} if self.graph is None else dict(self.graph.nodes(data=True))
        if self.kind == "bipartite":
            return [
                (node, {"bipartite": int(place >= self.shift), **known.get(node, {})})
                for place, node in enumerate(nodes)
            ]
        # networkx adds bare nodes several times faster than nodes with attributes.
        return [(node, dict(known[node])) if known.get(node) else node for node in nodes]


def _position(label: Hashable, labels: pd.Index) -> int:
    # get_loc is a hundred times quicker than locate, and users call this for every pair.
    return labels.get_loc(label) if label in labels else int(locate([label], labels)[0])


def degrees_of(matrix: sp.csr_array) -> Sides:
    """The entries in each row and in each column."""
    return np.diff(matrix.indptr), np.bincount(matrix.indices, minlength=matrix.shape[1])


def graph_matrix(
    graph: nx.Graph, rows: Sequence[Hashable], columns: Sequence[Hashable], weight: str | None
) -> sp.csr_array:
    """A graph's adjacency matrix. A missing weight is 1, and parallel edges' weights add up."""
    place = dict(zip(columns, range(len(columns)), strict=True))
    neighbours = list(map(dict(graph.adjacency()).__getitem__, rows))
    starts = np.cumsum([0, *map(len, neighbours)])
    ends = np.fromiter(map(place.__getitem__, chain.from_iterable(neighbours)), np.intp, starts[-1])
    edges = (edge for partners in neighbours for edge in partners.values())
    try:
        if weight is None:
            values = np.ones(len(ends))
        elif graph.is_multigraph():
            values = np.array(
                [sum(e.get(weight, 1) for e in edge.values()) for edge in edges], float
            )
        else:
            values = np.array([edge.get(weight, 1) for edge in edges], float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The edge attribute {weight!r} must hold numbers: {error}.") from None
    return sp.csr_array((values, ends, starts), (len(rows), len(columns)))
