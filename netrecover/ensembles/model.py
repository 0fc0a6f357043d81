"""A fitted ensemble, on arrays: what it says about any pair of nodes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from netrecover.arrays import Array, Mask, Positions
from netrecover.ensembles.laws import Law, Reciprocal
from netrecover.ensembles.pairs import Pairs, Tile
from netrecover.parallel import in_threads

Quantity = Callable[[Array, Mask | None], Array]
"""Something about each pair, from its natural parameters and whether it is certain."""


@dataclass(frozen=True, eq=False)
class Model:
    """Independent pairs under one law, with the multipliers of the row and column classes."""

    pairs: Pairs
    law: Law
    row: Array
    column: Array
    entropy: float
    steps: int

    def expected_weight(self, t: Array, certain: Mask | None) -> Array:
        """A quantity: the weight, with 0 for no edge and 1 for an edge of a binary graph."""
        chance, weights = self.law.probability(t, certain), self.law.weights
        return chance if weights is None else chance * weights.mean(self.law.rate(t))

    def dyad(self, t: Array, certain: Mask | None) -> Array:
        """A quantity: the chance of the event that is drawn independently for each pair."""
        if isinstance(self.law, Reciprocal):
            return np.minimum(self.law.states(t, certain)[1].sum(axis=0), 1.0)
        return self.law.probability(t, certain)

    def on_tile(self, quantity: Quantity, tile: Tile) -> Array:
        """A quantity on a block of pairs of classes."""
        return quantity(*self.pairs.on_tile(self.row, self.column, tile))

    def between(self, quantity: Quantity, first: Positions, second: Positions) -> Array:
        """A quantity on listed pairs of distinct nodes."""
        return quantity(*self.pairs.between(self.row, self.column, first, second))

    def by_class(self, quantity: Quantity) -> Array:
        """A quantity on every pair of classes."""
        return np.vstack(in_threads(lambda tile: self.on_tile(quantity, tile), self.pairs.strips()))

    def node_sums(self, quantity: Quantity) -> tuple[Array, Array]:
        """A quantity summed over each row node's partners, and over each column node's."""
        rows, columns = self.pairs.rows, self.pairs.columns
        parts = in_threads(
            lambda tile: tile.weigh([self.on_tile(quantity, tile)]), self.pairs.strips()
        )
        by_row = np.concatenate([part[0][0] for part in parts]) / rows.counts
        by_column = sum(part[1][0] for part in parts) / columns.counts
        return by_row[rows.member], by_column[columns.member]
