"""A fitted ensemble, on arrays: what it says about any pair of nodes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from netrecover.arrays import Array, Mask
from netrecover.ensembles.laws import Law, ReciprocalLaw
from netrecover.ensembles.pairs import ClassPairs, Tile
from netrecover.limits import check_memory
from netrecover.parallel import in_threads

PairFunction = Callable[[Array, Mask | None], Array]
"""A value for each pair, from its natural parameters and whether its edge is forced."""


@dataclass(frozen=True, eq=False)
class DyadModel:
    """Independent pairs under one law, with the multipliers of the row and column classes."""

    pairs: ClassPairs
    law: Law
    row: Array
    column: Array
    entropy: float
    steps: int

    def expected_weight(self, t: Array, certain: Mask | None) -> Array:
        """The mean weight, with 0 for no edge and 1 for an edge of a binary graph."""
        chance, weights = self.law.probability(t, certain), self.law.weights
        return chance if weights is None else chance * weights.mean(self.law.rate(t))

    def dyad(self, t: Array, certain: Mask | None) -> Array:
        """The chance that a pair has any edge. In the reciprocal model, in either direction."""
        if isinstance(self.law, ReciprocalLaw):
            return np.minimum(self.law.states(t, certain)[1].sum(axis=0), 1.0)
        return self.law.probability(t, certain)

    def on_tile(self, quantity: PairFunction, tile: Tile) -> Array:
        """A quantity on a block of pairs of classes."""
        return quantity(*self.pairs.on_tile(self.row, self.column, tile))

    def by_class(self, quantity: PairFunction) -> Array:
        """A quantity on every pair of classes."""
        check_memory(32 * math.prod(self.pairs.shape), "A statistic over all pairs of classes")
        return np.vstack(in_threads(lambda tile: self.on_tile(quantity, tile), self.pairs.strips()))

    def node_sums(self, quantity: PairFunction) -> tuple[Array, Array]:
        """A quantity summed over each row node's partners, and over each column node's."""
        rows, columns = self.pairs.rows, self.pairs.columns
        parts = in_threads(
            lambda tile: tile.weigh([self.on_tile(quantity, tile)]), self.pairs.strips()
        )
        by_row = np.concatenate([part[0][0] for part in parts]) / rows.counts
        by_column = sum(part[1][0] for part in parts) / columns.counts
        return by_row[rows.member], by_column[columns.member]
