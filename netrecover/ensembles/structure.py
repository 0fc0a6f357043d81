"""Triangles, neighbour degree and reciprocity: expected in a model, and counted in a network."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from netrecover.arrays import Array
from netrecover.ensembles.laws import ReciprocalLaw
from netrecover.ensembles.model import DyadModel
from netrecover.ensembles.pairs import Kind


def expected_mutual(model: DyadModel) -> Array:
    """Each node's expected number of partners with an edge both ways."""
    classes, mutual = model.pairs.rows, _mutual(model, model.by_class(model.law.probability))
    return (mutual @ classes.counts - mutual.diagonal())[classes.member]


def expected_triangles(model: DyadModel) -> Array:
    """Each node's expected triangles, whatever their edges' directions."""
    classes = model.pairs.rows
    if model.pairs.kind == "bipartite":
        return np.zeros(len(classes.member) + len(model.pairs.columns.member))
    linked = model.by_class(model.law.probability)
    if model.pairs.kind == "directed":
        linked = linked + linked.T - _mutual(model, linked)
    # Closed walks of three steps between classes, less those that stay on a node for a step.
    own, counts, root = linked.diagonal(), classes.counts, linked * np.sqrt(classes.counts)
    two_steps = root @ root.T
    walks = (two_steps * linked) @ counts - 2 * own * two_steps.diagonal()
    walks += 2 * own**3 - linked**2 @ (own * counts)
    return np.maximum(walks / 2, 0.0)[classes.member]


def expected_neighbour_degree(model: DyadModel) -> Array:
    """The expected sum of each node's neighbours' degrees, over its own expected degree."""
    rows, columns = model.pairs.rows, model.pairs.columns
    chance = model.by_class(model.law.probability)
    if model.pairs.kind == "bipartite":
        sides = chance @ columns.counts, rows.counts @ chance
        sums = (
            (chance * (sides[1] + 1 - chance)) @ columns.counts,
            rows.counts @ (chance * (sides[0][:, None] + 1 - chance)),
        )
        means = list(map(_ratio, sums, sides))
        return np.concatenate([means[0][rows.member], means[1][columns.member]])
    degrees = chance @ rows.counts - chance.diagonal()
    # Given the edge i->j, the edge j->i has its conditional chance, so use the joint one.
    terms = chance * (degrees - chance.T) + _mutual(model, chance)
    return _ratio(terms @ rows.counts - terms.diagonal(), degrees)[rows.member]


def observed_triangles(adjacency: sp.csr_array) -> Array:
    """Each node's triangles, whatever their edges' directions."""
    cells = (adjacency + adjacency.T).tocoo()
    # The forward algorithm: edges point to the end of higher degree, which keeps hubs cheap.
    rank = np.argsort(np.argsort(np.bincount(cells.row, minlength=cells.shape[0])))
    up = rank[cells.row] < rank[cells.col]
    oriented = sp.csr_array((np.ones(up.sum()), (cells.row[up], cells.col[up])), cells.shape)
    closing, opening = (oriented @ oriented) * oriented, (oriented.T @ oriented) * oriented
    return closing.sum(axis=1) + closing.sum(axis=0) + opening.sum(axis=1)


def observed_neighbour_degree(adjacency: sp.csr_array, kind: Kind) -> Array:
    """The mean degree of each node's neighbours; out-degree and out-neighbours if directed."""
    edges = adjacency.sign()
    if kind == "bipartite":
        edges = sp.block_array([[None, edges], [edges.T, None]], format="csr")
    degrees = edges.sum(axis=1)
    return _ratio(edges @ degrees, degrees)


def _mutual(model: DyadModel, chance: Array) -> Array:
    """The chance of edges both ways, per pair of classes."""
    if isinstance(model.law, ReciprocalLaw):
        return model.by_class(lambda t, certain: ReciprocalLaw.states(t, certain)[1][2])
    return chance * chance.T if model.pairs.kind == "directed" else chance


def _ratio(sums: Array, counts: Array) -> Array:
    return np.divide(sums, counts, np.full(len(sums), np.nan), where=counts > 0)
