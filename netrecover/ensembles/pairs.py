"""The degree reduction: nodes with equal statistics form a class, and share their multipliers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from netrecover.arrays import Array, Mask, Positions

Kind: TypeAlias = Literal["undirected", "directed", "bipartite"]
Selection: TypeAlias = slice | Positions

_TILE_CELLS = 16_384


@dataclass(frozen=True, eq=False)
class NodeClasses:
    """Each node's class, each class's size, and its statistics: a row for each."""

    member: Positions
    counts: Array
    values: Array

    @classmethod
    def of(cls, statistics: Sequence[np.ndarray]) -> NodeClasses:
        """The classes of nodes that agree in all these non-negative statistics."""
        distinct, member, counts = _unique(statistics[0])
        values = distinct[None]
        for statistic in statistics[1:]:
            distinct, ranks, _ = _unique(statistic)
            keys, member, counts = _unique(member * len(distinct) + ranks)
            earlier, added = np.divmod(keys, len(distinct))
            values = np.vstack([values[:, earlier], distinct[added]])
        return cls(member, counts.astype(float), values.astype(float))


def _unique(values: np.ndarray) -> tuple[np.ndarray, Positions, Positions]:
    """As `np.unique` with the inverse and counts, but with no sort for small whole numbers."""
    if values.max() < 8 * len(values) + 1000:
        whole = values.astype(np.intp, copy=False)
        if whole is values or (whole == values).all():
            counts = np.bincount(whole)
            distinct = np.flatnonzero(counts)
            sizes = counts[distinct]
            counts[distinct] = np.arange(len(distinct))
            return distinct, counts[whole], sizes
    return np.unique(values, return_inverse=True, return_counts=True)


@dataclass(frozen=True, eq=False)
class Tile:
    """A block of pairs of classes that fits in cache, and how often each class counts in it."""

    rows: slice
    columns: slice
    row_counts: Array
    column_counts: Array
    own: slice | None
    """Where, in the flattened block, a class meets itself."""

    def weigh(self, blocks: list[Array]) -> tuple[Array, Array]:
        """Each block's sums over pairs of nodes, per row class and per column class.

        A node is no partner of itself, which is corrected for in the blocks themselves.
        """
        if self.own is not None:
            for block in blocks:
                block.ravel()[self.own] *= self._others
        return (
            np.array([block @ self.column_counts for block in blocks]) * self.row_counts,
            np.array([self.row_counts @ block for block in blocks]) * self.column_counts,
        )

    @cached_property
    def _others(self) -> Array:
        return 1 - 1 / self.row_counts


@dataclass(frozen=True, eq=False)
class ClassPairs:
    """The pairs of nodes that may be joined, by row class and column class.

    Attributes
    ----------
    mirror
        For unordered pairs: which statistic each one becomes when the two nodes swap.
    closed
        Per statistic, the pairs of classes on which the data force it to zero.
    certain
        The pairs of classes that the data force to be joined.
    """

    kind: Kind
    rows: NodeClasses
    columns: NodeClasses
    mirror: list[int] | None = None
    closed: Mask | None = None
    certain: Mask | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of row classes and column classes."""
        return len(self.rows.counts), len(self.columns.counts)

    def sizes(self) -> Array:
        """The number of ordered pairs of distinct nodes in each pair of classes."""
        sizes = np.outer(self.rows.counts, self.columns.counts)
        if self.kind != "bipartite":
            np.fill_diagonal(sizes, sizes.diagonal() - self.rows.counts)
        return sizes

    @cached_property
    def tiles(self) -> list[Tile]:
        """Blocks that cover each pair once."""
        return self.strips(halved=self.mirror is not None)

    def strips(self, halved: bool = False) -> list[Tile]:
        """Blocks that cover all ordered pairs, or one triangle of them if `halved`."""
        (height, width), strips, top = self.shape, [], 0
        while top < height:
            left = top if halved else 0
            rows = slice(top, min(top + max(_TILE_CELLS // (width - left), 8), height))
            counts, own = self.columns.counts[left:], None
            if halved:
                counts = counts.copy()
                counts[: rows.stop - top] /= 2
            if self.kind != "bipartite":
                own = slice(top - left, None, width - left + 1)
            strips.append(Tile(rows, slice(left, width), self.rows.counts[rows], counts, own))
            top = rows.stop
        return strips

    def on_tile(self, row: Array, column: Array, tile: Tile) -> tuple[Array, Mask | None]:
        """The natural parameters on a tile from the classes' multipliers, and its certain pairs."""
        t = row[:, tile.rows, None] + column[:, None, tile.columns]
        if tile.own is not None:
            # The only node of a class has no pair there, so its parameters may be out of range.
            t.reshape(len(t), -1)[:, tile.own][:, tile.row_counts == 1] = -np.inf
        return self._forced(t, tile.rows, tile.columns)

    def between(
        self, row: Array, column: Array, first: Positions, second: Positions
    ) -> tuple[Array, Mask | None]:
        """The same for listed pairs of distinct nodes."""
        first, second = self.rows.member[first], self.columns.member[second]
        return self._forced(row[:, first] + column[:, second], first, second)

    def _forced(self, t: Array, rows: Selection, columns: Selection) -> tuple[Array, Mask | None]:
        if self.closed is not None:
            t[self.closed[:, rows, columns]] = -np.inf
        return t, None if self.certain is None else self.certain[rows, columns]
