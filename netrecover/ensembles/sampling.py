"""Exact samples by thinning, in time proportional to their edges.

Nodes fall into groups of similar statistics. Each pair of groups proposes pairs of nodes at its
greatest probability, and a proposal is kept with its own share of that.
"""

from __future__ import annotations

import numpy as np

from netrecover.arrays import Array, Positions
from netrecover.ensembles.laws import ReciprocalLaw
from netrecover.ensembles.model import DyadModel
from netrecover.ensembles.pairs import NodeClasses
from netrecover.limits import check_size


class EdgeSampler:
    """Draws edge lists from a model. Setting up costs about as much as one Newton step."""

    def __init__(self, model: DyadModel) -> None:
        self.model, pairs = model, model.pairs
        count = len(model.row)
        self.rows = _Groups(pairs.rows, pairs.rows.values[:count])
        self.columns = _Groups(pairs.columns, pairs.columns.values[-count:])
        bound = np.zeros((len(self.rows.sizes), len(self.columns.sizes)))
        for tile in pairs.strips():
            places = self.rows.of_class[tile.rows, None] * bound.shape[1] + self.columns.of_class
            np.maximum.at(bound.ravel(), places.ravel(), model.on_tile(model.dyad, tile).ravel())
        self.first, self.second = np.nonzero(bound if pairs.mirror is None else np.triu(bound))
        self.cells = self.rows.sizes[self.first] * self.columns.sizes[self.second]
        self.bound = bound[self.first, self.second]
        self.bound[self.bound > 0.5] = 1.0
        check_size("links", float(self.cells @ self.bound) / 4, "A sample", bytes_each=600)

    def draw(self, random: np.random.Generator) -> tuple[Positions, Positions, Array | None]:
        """The row, column and weight of each edge. Weights are None in a binary model."""
        model = self.model
        row, column, bound = self._propose(random)
        t, certain = model.pairs.between(model.row, model.column, row, column)
        level = random.random(len(row)) * bound
        if isinstance(model.law, ReciprocalLaw):
            outward, inward, mutual = model.law.states(t, certain)[1]
            forth = level < outward + mutual
            back = (level >= outward) & (level < outward + mutual + inward)
            return np.append(row[forth], column[back]), np.append(column[forth], row[back]), None
        kept, weights = level < model.law.probability(t, certain), model.law.weights
        drawn = None if weights is None else weights.draw(model.law.rate(t[:, kept]), random)
        return row[kept], column[kept], drawn

    def _propose(self, random: np.random.Generator) -> tuple[Positions, Positions, Array]:
        """Pairs of nodes, each listed independently with the bound of its groups."""
        # Poissonisation: Poisson(-n ln(1 - p)) uniform throws at n cells hit each with chance p.
        whole = self.bound == 1
        throws = random.poisson(self.cells * -np.log1p(-np.where(whole, 0.0, self.bound)))
        block = np.repeat(np.arange(len(throws)), throws)
        ends = self.cells.cumsum()
        starts = ends - self.cells
        hit = np.sort(starts[block] + random.integers(self.cells[block]))
        hit = hit[np.diff(hit, prepend=-1) > 0]
        sizes = self.cells[whole]
        listed = np.arange(sizes.sum()) + np.repeat(ends[whole] - sizes.cumsum(), sizes)
        cells = np.concatenate([hit, listed])

        block = np.searchsorted(ends, cells, side="right")
        first, second = self.first[block], self.second[block]
        down, across = np.divmod(cells - starts[block], self.columns.sizes[second])
        row = self.rows.order[self.rows.starts[first] + down]
        column = self.columns.order[self.columns.starts[second] + across]
        if self.model.pairs.mirror is not None:
            valid = (first < second) | (row < column)
        else:
            valid = (row != column) | (self.model.pairs.kind == "bipartite")
        return row[valid], column[valid], self.bound[block[valid]]


class _Groups:
    """The nodes of one side, sorted into groups within which statistics differ little."""

    def __init__(self, classes: NodeClasses, values: Array) -> None:
        fineness = 2 if len(values) == 1 else 1
        logs = np.log2(np.where(values > 0, values, values.max() or 1.0))
        bins = np.where(values > 0, 1 + np.floor(fineness * (logs - logs.min())), 0)
        self.of_class = NodeClasses.of(list(bins)).member
        of_node = self.of_class[classes.member]
        self.order = np.argsort(of_node, kind="stable")
        self.sizes = np.bincount(of_node)
        self.starts = self.sizes.cumsum() - self.sizes
