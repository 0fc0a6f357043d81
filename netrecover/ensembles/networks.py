"""The statistics of a network that is given whole: as a graph, a matrix or a table of edges."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from operator import contains, itemgetter, not_
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Mask
from netrecover.columns import need, refuse_rows, standardise
from netrecover.columns.directions import edge_directions
from netrecover.columns.frames import named, with_index_columns
from netrecover.ensembles.observed import ObservedNetwork, degrees_of, graph_matrix
from netrecover.ensembles.pairs import Kind
from netrecover.errors import InputError
from netrecover.labels import as_index, as_numbers, check_unique, listing, locate, show
from netrecover.limits import check_size
from netrecover.synonyms import DEMAND, LINKS, Vocabulary, match

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True)
class ReadOptions:
    """The options of `fit_ensemble` that say how to read a network."""

    preserve: str
    directed: bool | None
    bipartite: bool | Collection[Hashable] | None
    weight: str
    continuous: bool | None

    @property
    def weighted(self) -> bool:
        """Whether strengths are preserved."""
        return self.preserve in ("strength", "both")

    def kind(self, directed: bool, bipartite: bool) -> Kind:
        """The kind asked for, or else the one that the data suggest."""
        if self.bipartite is not None:
            bipartite = isinstance(self.bipartite, Collection) or bool(self.bipartite)
        elif self.directed is not None:
            bipartite = bipartite and not self.directed
        if bipartite and self.directed:
            raise InputError("An ensemble is directed or bipartite, not both.")
        directed = directed if self.directed is None else self.directed
        kind: Kind = "bipartite" if bipartite else "directed" if directed else "undirected"
        if self.preserve == "reciprocity" and kind != "directed":
            raise InputError(f"Reciprocity needs a directed network, but this one is {kind}.")
        return kind


def from_graph(graph: nx.Graph, options: ReadOptions) -> ObservedNetwork:
    """A networkx graph's statistics. Degrees alone are read without visiting the edges."""
    nodes = list(graph)
    if not nodes:
        raise InputError("The graph has no nodes.")
    check_size("nodes", len(nodes), "The graph")
    marked = not graph.is_directed() and "bipartite" in graph.nodes[nodes[0]]
    kind = options.kind(graph.is_directed(), marked)
    if graph.is_directed() and kind != "directed":
        raise InputError(f"The graph is directed. To treat it as {kind}, pass to_undirected().")
    neighbours = list(map(itemgetter(1), graph.adjacency()))
    if any(map(contains, neighbours, nodes)):
        _refuse_loops([node for node in nodes if graph.has_edge(node, node)])
    degrees = np.fromiter(map(len, neighbours), np.intp, len(nodes))
    checked = graph.edges() if graph.is_multigraph() and not options.weighted else ()
    if repeated := [edge for edge in checked if graph.number_of_edges(*edge) > 1]:
        raise InputError(
            f"The edge {show(repeated[0])} is repeated. Merge parallel edges, or preserve "
            "strengths, which adds their weights."
        )

    rows, columns, sides = nodes, nodes, (degrees, degrees)
    if kind == "bipartite":
        first = _first_side(graph, options.bipartite)
        inside = list(map(first.__contains__, nodes))
        rows, columns = list(compress(nodes, inside)), list(compress(nodes, map(not_, inside)))
        chosen = np.array(inside)
        sides = degrees[chosen], degrees[~chosen]
        apart = all(map(first.isdisjoint, compress(neighbours, inside)))
        if not (apart and rows and columns and sides[0].sum() == sides[1].sum()):
            _refuse_sides(graph, first)
    elif graph.is_directed():
        sides = degrees, np.fromiter(map(itemgetter(1), graph.in_degree), np.intp, len(nodes))

    observed = ObservedNetwork(kind, rows, columns, graph=graph, weight=options.weight)
    if options.preserve == "degree":
        return replace(observed, degrees=sides)
    name = options.weight
    if name != "weight" and not any(name in edge for *_, edge in graph.edges(data=True)):
        raise InputError(f"No edge has the attribute {name!r}.")
    matrix = graph_matrix(graph, rows, columns, name if options.weighted else None)
    return _measure(observed, matrix, options)


def from_matrix(matrix: pd.DataFrame | sp.sparray | Array, options: ReadOptions) -> ObservedNetwork:
    """The statistics of an adjacency matrix: dense, sparse or a labelled frame."""
    rows, columns = pd.RangeIndex(matrix.shape[0]), pd.RangeIndex(matrix.shape[1])
    square, order = len(rows) == len(columns), None
    if isinstance(matrix, pd.DataFrame):
        rows, columns = matrix.index.to_flat_index(), matrix.columns.to_flat_index()
        check_unique(rows, "The matrix's index")
        check_unique(columns, "The matrix's header")
        order = locate(rows, columns)
        square = square and bool((order >= 0).all())
    if not len(rows) or not len(columns):
        raise InputError("The matrix is empty.")
    check_size("nodes", max(matrix.shape), "The matrix")
    if sp.issparse(matrix):
        values = sp.csr_array(matrix, dtype=float, copy=True)
        values.sum_duplicates()
    else:
        values = _sparse(as_numbers(matrix, "The matrix"))

    narrow = len(columns) <= 3 and len(rows) > len(columns) ** 2
    if narrow and options.bipartite is None and values.max() > 1:
        raise InputError(
            "This table could list edges or nodes, or be a bipartite matrix. Name its columns "
            "(source, target, weight), or say that it is bipartite."
        )
    kind = options.kind(True, not square)
    if kind != "bipartite":
        if not square:
            raise InputError("The matrix's rows and columns differ, so it can only be bipartite.")
        values, columns = values if order is None else values[:, order], rows
        kind = _kind_of_square(values, rows, options)
    return _measure(ObservedNetwork(kind, rows, columns, weight=options.weight), values, options)


def edge_vocabulary(weight: str = "weight") -> Vocabulary:
    """The columns of a table of edges. A weight is a volume here, and never a cost."""
    ends = {end: LINKS[end] for end in ("source", "target")}
    return ends | {
        "weight": ("flow", *DEMAND["flow"], "amount") if weight == "weight" else (weight,)
    }


def lists_edges(header: Iterable[Hashable]) -> bool:
    """Whether these are the columns of a table of edges, and not the nodes a, b, c of a matrix."""
    names = list(header)
    words = names if len(names) == 2 or "weight" in names else [n for n in names if len(str(n)) > 1]
    return {"source", "target"} <= match(words, LINKS).keys()


def from_edges(edges: pd.DataFrame, options: ReadOptions) -> ObservedNetwork:
    """The statistics of a table with the columns source, target and perhaps weight."""
    if options.weight != "weight":
        edges = edges.drop(columns="weight", errors="ignore")
    table = standardise(edges, edge_vocabulary(options.weight), "edges")
    if options.weighted and "weight" not in table:
        raise InputError(f"The edges have no column {options.weight!r} to take strengths from.")
    need(table, list(table), edges.columns)
    kind = options.kind(True, False)
    ways = None if kind == "bipartite" else edge_directions(with_index_columns(edges, LINKS))
    if ways is not None and options.directed is not False:
        table = _along(table, *ways)
        options = options if (ways[0] == ways[1]).all() else replace(options, directed=True)
    if kind == "bipartite":
        (row, rows), (column, columns) = (pd.factorize(table[end]) for end in ("source", "target"))
    else:
        codes, rows = pd.factorize(pd.concat([table["source"], table["target"]]))
        (row, column), columns = np.split(codes, 2), rows
    repeated = pd.Index(row * len(columns) + column).duplicated()
    refuse_rows(table, repeated, "the edge {source}->{target} is listed twice")
    weights = as_numbers(table["weight"], "weight") if "weight" in table else np.ones(len(table))
    matrix = sp.csr_array((weights, (row, column)), (len(rows), len(columns)))
    if kind != "bipartite":
        once = not (options.directed or options.preserve == "reciprocity")
        if once and not matrix.multiply(matrix.T).count_nonzero():
            matrix = matrix + matrix.T
        kind = _kind_of_square(matrix, rows, options)
    return _measure(ObservedNetwork(kind, rows, columns, weight=options.weight), matrix, options)


def _along(edges: pd.DataFrame, forward: Mask, backward: Mask) -> pd.DataFrame:
    """A row for each way that an edge runs. A two-way edge may be listed once or both ways."""
    back = edges.rename(columns={"source": "target", "target": "source"})
    listed = pd.MultiIndex.from_frame(edges.loc[forward & backward, ["source", "target"]])
    twice = forward & pd.MultiIndex.from_frame(back[["source", "target"]]).isin(listed)
    return named(pd.concat([edges[forward], back[backward & ~twice]]), edges.attrs["source"])


def _measure(
    observed: ObservedNetwork, matrix: sp.csr_array, options: ReadOptions
) -> ObservedNetwork:
    """Check a matrix, which is ours to change, and take the statistics to preserve from it."""
    _refuse_cells(observed, matrix, ~((matrix.data >= 0) & (matrix.data < np.inf)), "")
    matrix.eliminate_zeros()
    if observed.kind != "bipartite" and (loops := matrix.diagonal()).any():
        _refuse_loops(observed.rows[loops > 0])
    found: dict[str, Any] = {"matrix": matrix}
    if options.preserve != "strength":
        found["degrees"] = degrees_of(matrix)
    if options.preserve == "reciprocity":
        found["mutual"] = degrees_of(matrix.sign().multiply(matrix.T).tocsr())[0]
    if options.weighted:
        fractional = matrix.data != np.floor(matrix.data)
        if options.continuous is False:
            _refuse_cells(observed, matrix, fractional, " whole,")
        found["continuous"] = bool(options.continuous or fractional.any())
        sent = matrix.sum(axis=1)
        found["strengths"] = sent, sent if observed.kind == "undirected" else matrix.sum(axis=0)
    return replace(observed, **found)


def _sparse(dense: Array) -> sp.csr_array:
    # Several times faster than scipy's conversion, which searches the floats themselves.
    present = dense != 0
    places = np.flatnonzero(present)
    starts = np.searchsorted(places, dense.shape[1] * np.arange(len(dense) + 1))
    return sp.csr_array((dense[present], places % dense.shape[1], starts), dense.shape)


def _kind_of_square(matrix: sp.csr_array, nodes: pd.Index, options: ReadOptions) -> Kind:
    if options.directed or options.preserve == "reciprocity":
        return options.kind(True, False)
    matrix.eliminate_zeros()
    if options.directed is None and not np.array_equal(*degrees_of(matrix)):
        return "directed"
    mirrored = matrix.T.tocsr()
    if not (matrix != mirrored).nnz:
        return "undirected"
    # Rounding leaves a computed matrix, such as one of correlations, not quite symmetric.
    uneven = abs(matrix - mirrored) > 1e-12 * abs(matrix)
    if uneven.nnz and options.directed is False:
        pair = tuple(nodes[ends[0]] for ends in uneven.nonzero())
        raise InputError(f"The network is not symmetric at {show(pair)}, so it is directed.")
    return "directed" if uneven.nnz else "undirected"


def _first_side(graph: nx.Graph, given: object) -> set[Hashable]:
    """The row nodes: those given, or marked `bipartite=0`, or found by two-colouring."""
    import networkx as nx

    if isinstance(given, Collection):
        nodes, side = as_index(graph), as_index(given)
        if ((found := locate(side, nodes)) < 0).any():
            raise InputError(f"bipartite names unknown nodes: {listing(side[found < 0])}.")
        return set(nodes[found])
    marks = dict(graph.nodes(data="bipartite"))
    names = list(dict.fromkeys(marks.values()))
    if len(names) == 2 and None not in names:
        first = 0 if 0 in names else names[0]
        return {node for node, mark in marks.items() if mark == first}
    try:
        return nx.bipartite.sets(graph)[0]
    except nx.NetworkXException as error:
        raise InputError(
            f"Cannot tell the graph's two sides: {error} Pass the nodes of one side as bipartite=, "
            "or bipartite=False."
        ) from None


def _refuse_sides(graph: nx.Graph, first: set[Hashable]) -> None:
    inside = [(u, v) for u, v in graph.edges() if (u in first) == (v in first)]
    cause = f"the edge {show(inside[0])} lies within one" if inside else "one is empty"
    raise InputError(f"A bipartite graph has two sides, but {cause}. Or pass bipartite=False.")


def _refuse_loops(nodes: Sequence[Hashable]) -> None:
    raise InputError(f"Ensembles have no self-loops. Remove those at {listing(nodes)}.")


def _refuse_cells(observed: ObservedNetwork, matrix: sp.csr_array, bad: Mask, whole: str) -> None:
    if bad.any():
        cell = int(bad.argmax())
        row = np.searchsorted(matrix.indptr, cell, side="right") - 1
        pair = observed.rows[row], observed.columns[matrix.indices[cell]]
        raise InputError(
            f"The weight of {show(pair)} is {matrix.data[cell]:g}, but weights must be{whole} "
            "finite and not negative."
        )
