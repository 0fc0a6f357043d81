"""The operator of a routing by bushes, whose products are sweeps over the compressed bushes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from netrecover.arrays import Array, Positions
from netrecover.inverse.linalg.gram import mirror, unsigned
from netrecover.inverse.operators import Operator, SparseOperator
from netrecover.limits import check_size
from netrecover.parallel import in_threads
from netrecover.progress import report
from netrecover.routing.bushes import compressed_bushes as compressed
from netrecover.routing.bushes.compressed_bushes import Ends, Steps

_LINKS_PER_PIECE = 1_000_000
_PROBES = 100
_SAMPLES_PER_ROW = 30
_SLIGHT = 1e-3
_BYTES_PER_LISTED = 40  # with the copies that change its layout
_MAX_LISTED, _ENTRIES_AT_ONCE = 60_000_000, 5_000_000
_ESTIMATE_COST = 2e5  # rough nanoseconds per row


@dataclass(frozen=True)
class Piece:
    """The columns of some destinations: one thread's part of a product."""

    steps: Steps
    ends: Ends
    rows: int

    @property
    def work(self) -> int:
        return self.steps.left.size + self.ends.slots.size

    @property
    def arrays(self) -> tuple[tuple, tuple]:
        return tuple(self.steps), tuple(self.ends)

    def only(self, chosen: Positions) -> Piece:
        """The piece with just these columns, which are in ascending order."""
        starts, slots = self.ends
        return Piece(self.steps, Ends(np.searchsorted(chosen, starts), slots[chosen]), self.rows)

    def listed(self) -> sp.csc_array:
        """The entries of the columns."""
        columns = self.ends.slots.size
        work = self.work + columns * np.sqrt(self.steps.left.size / self.steps.starts.size) * 4
        bounds, rows, values = compressed.list_columns.sized(work)(*self.arrays, self.rows)
        return sp.csc_array((values, rows, bounds.astype(np.int32)), shape=(self.rows, columns))

    @cached_property
    def sample(self) -> tuple[Positions, sp.csc_array]:
        """Some columns from all over the piece, and their entries."""
        count = self.ends.slots.size
        chosen = np.sort(np.random.default_rng(0).choice(count, min(count, _PROBES), replace=False))
        return chosen, self.only(chosen).listed()

    def probe(self) -> tuple[Positions, Array]:
        """Those columns, and how many entries each has."""
        return self.sample[0], np.diff(self.sample[1].indptr).astype(float)

    def thinned(self, least: Array) -> sp.csc_array:
        """Russian roulette: an entry below its column's `least` is raised to that, or dropped."""
        parts, rng = [], np.random.default_rng(least.size)
        runs = 1 + int(self.probe()[1].mean() * least.size / _ENTRIES_AT_ONCE)
        for run in np.array_split(np.arange(least.size), runs):
            part = self.only(run).listed()
            floor = np.repeat(least[run], np.diff(part.indptr))
            kept = part.data >= floor * rng.random(floor.size)
            part.data = np.maximum(part.data, floor) * kept
            part.eliminate_zeros()
            parts.append(part.copy())
        return sp.hstack(parts, format="csc")

    def add_gram(self, weights: Array, gram: Array) -> None:
        """Add the weighted Gram matrix to the lower triangle of `gram`."""
        forks, listed = tuple(self._forks[0].ends), self._listed_forks
        compressed.add_chains.sized(self.gram_cost / 2)(*self.arrays, forks, listed, weights, gram)

    @cached_property
    def gram_cost(self) -> float:
        """Rough nanoseconds for `add_gram`."""
        forks, counts, chains = self._forks
        chosen, lengths = forks.probe() if counts.size else (np.arange(0), np.zeros(0))
        outer = lengths @ (0.6 * lengths + 3 * counts[chosen] + 10) / max(chosen.size, 1)
        return 3 * self.work + 4 * chains + float(outer) * counts.size

    @cached_property
    def _forks(self) -> tuple[Piece, Array, float]:
        ends, counts, chains = compressed.find_forks.sized(self.work)(*self.arrays, self.rows)
        return Piece(self.steps, Ends(*ends), self.rows), counts, chains

    @cached_property
    def _listed_forks(self) -> tuple[NDArray, NDArray, Array]:
        forks, counts, _ = self._forks
        matrix = forks.listed() if counts.size else sp.csc_array((self.rows, 0))
        matrix.sort_indices()
        return matrix.indptr, unsigned(matrix.indices), matrix.data


class SweepOperator(Operator):
    """The distinct columns of the pairs of each destination.

    `largest` is the greatest entry that any one link or pair gives each row.
    """

    def __init__(self, pieces: list[Piece], largest: Array, nonnegative: bool) -> None:
        self.pieces, self.largest, self.nonnegative = pieces, largest, nonnegative
        self.bounds = np.cumsum([0, *(piece.ends.slots.size for piece in pieces)])
        self.shape = (largest.size, int(self.bounds[-1]))

    def forward(self, x: Array) -> Array:
        sweep = compressed.sweep_down.sized(self._work)
        parts = in_threads(
            lambda job: sweep(*job[0].arrays, self.shape[0], job[1]), self.by_piece(x)
        )
        return np.sum(parts, axis=0)

    def adjoint(self, multipliers: Array) -> Array:
        sweep, sums = compressed.sweep_up.sized(self._work), np.empty(self.shape[1])
        multipliers = np.array(multipliers, dtype=float)
        in_threads(lambda job: sweep(*job[0].arrays, multipliers, job[1]), self.by_piece(sums))
        return sums

    def gram(self, weights: Array) -> Array:
        gram = np.zeros((self.shape[0],) * 2)
        for piece, part in self.by_piece(weights):
            piece.add_gram(part, gram)
            report()
        mirror.sized(gram.size / 2)(gram)
        return gram

    def gram_estimate(self, weights: Array) -> Array | None:
        """The Gram matrix of a sample of the columns, where the whole one is slow to form.

        This is leverage sampling. Columns with few entries are favoured: they cost least, and
        are what tells neighbouring measurements apart.
        """
        if not self.nonnegative:
            return None
        rows, load = self.shape[0], self.forward(weights)
        if self.costs()[1] < _ESTIMATE_COST * rows:
            return self.gram(weights)
        leverage = weights * self.adjoint(_reciprocal(load))
        merit = leverage / (1 + self.adjoint(_reciprocal(self.largest))) ** 2
        chance = np.minimum(_SAMPLES_PER_ROW * rows * merit * _reciprocal(merit.sum()), 1)
        drawn = np.random.default_rng(0).random(chance.size) < chance
        parts = [piece.only(np.flatnonzero(part)) for piece, part in self.by_piece(drawn)]
        sample = _pruned(sp.hstack(in_threads(Piece.listed, parts), format="csc"))
        gram = SparseOperator(sample).gram(weights[drawn] / chance[drawn])
        diagonal = gram.diagonal()
        np.fill_diagonal(gram, np.where(diagonal > 0, 1.0001 * diagonal, self.largest * load))
        return gram

    def gram_diagonal(self, weights: Array) -> Array:
        if not self.nonnegative:
            return super().gram_diagonal(weights)
        return self.largest * self.forward(weights)

    def costs(self) -> tuple[float, float]:
        gram = sum(piece.gram_cost for piece in self.pieces) + 3 * self.shape[0] ** 2
        return 4 * self._work + 3e4, gram

    def columns(self, copies: float = 1) -> sp.csc_array:
        """The entries, unless `copies` of them would pass the limit on size."""
        if self.shape[0] * self.shape[1] * copies > 1e8:
            sizes = [piece.probe()[1].mean() * piece.ends.slots.size for piece in self.pieces]
            check_size(
                "table cells", copies * sum(sizes), "The listed routing matrix", _BYTES_PER_LISTED
            )
        return sp.hstack(in_threads(Piece.listed, self.pieces), format="csc")

    def tosparse(self) -> sp.csr_array:
        return self.columns().tocsr()

    def roulette_levels(self, sizes: Array, copies: Positions) -> Array:
        """A `least` entry per column, in inverse proportion to its size, that leaves few enough.

        Each column is to be listed in so many `copies`. At the most, one route stands for all.
        """
        values, columns, stands_for = [], [], []
        for piece, first in zip(self.pieces, self.bounds, strict=False):
            chosen, entries = piece.sample
            values.append(entries.data)
            columns.append(first + np.repeat(chosen, np.diff(entries.indptr)))
            stands_for.append(np.full(entries.nnz, piece.ends.slots.size / chosen.size))
        shares, column, count = map(np.concatenate, (values, columns, stands_for))
        count, sizes = count * copies[column], sizes / sizes.max() + 1e-12
        if count.sum() <= _MAX_LISTED:
            return np.zeros(sizes.size)
        for level in np.geomspace(1e-9, 0.01, 30):
            entries = count @ np.minimum(shares / np.minimum(level / sizes[column], 1), 1)
            if entries <= _MAX_LISTED:
                break
        check_size("table cells", entries, "The listed routing matrix", _BYTES_PER_LISTED)
        return np.minimum(level / sizes, 1)

    @property
    def _work(self) -> int:
        return sum(piece.work for piece in self.pieces)

    def by_piece(self, values: NDArray) -> list[tuple[Piece, Array]]:
        values = np.require(values, float, ["C", "W"])
        return list(zip(self.pieces, np.split(values, self.bounds[1:-1]), strict=True))


class PairOperator(Operator):
    """A column per pair: that of `distinct` which `column_of` names."""

    def __init__(self, distinct: SweepOperator, column_of: Positions) -> None:
        self.distinct, self.column_of = distinct, column_of
        self.shape = (distinct.shape[0], column_of.size)
        self.nonnegative = distinct.nonnegative

    @classmethod
    def side_by_side(cls, parts: list[PairOperator]) -> PairOperator:
        """The operator with the columns of all these, which have the same rows."""
        sweeps = [part.distinct for part in parts]
        pieces = [piece for sweep in sweeps for piece in sweep.pieces]
        largest = np.max([sweep.largest for sweep in sweeps], axis=0)
        offsets = np.cumsum([0, *(sweep.shape[1] for sweep in sweeps[:-1])])
        columns = [part.column_of + offset for part, offset in zip(parts, offsets, strict=True)]
        nonnegative = all(sweep.nonnegative for sweep in sweeps)
        return cls(SweepOperator(pieces, largest, nonnegative), np.concatenate(columns))

    def forward(self, x: Array) -> Array:
        return self.distinct.forward(self._summed(x))

    def adjoint(self, multipliers: Array) -> Array:
        return self.distinct.adjoint(multipliers)[self.column_of]

    def gram(self, weights: Array) -> Array:
        return self.distinct.gram(self._summed(weights))

    def gram_estimate(self, weights: Array) -> Array | None:
        return self.distinct.gram_estimate(self._summed(weights))

    def gram_diagonal(self, weights: Array) -> Array:
        return self.distinct.gram_diagonal(self._summed(weights))

    def costs(self) -> tuple[float, float]:
        products, gram = self.distinct.costs()
        return products + 5 * self.shape[1], gram + 3 * self.shape[1]

    def merged(self) -> tuple[Operator, Positions]:
        return self.distinct, self.column_of

    def columns(self) -> sp.csc_array:
        """The entries."""
        return self.distinct.columns(self.shape[1] / self.distinct.shape[1])[:, self.column_of]

    def tosparse(self) -> sp.csr_array:
        return self.columns().tocsr()

    def thinned(self, weights: Array) -> sp.csr_array:
        distinct = self.distinct
        if not self.nonnegative or self.shape[0] * self.shape[1] <= _MAX_LISTED:
            return self.tosparse()
        copies = np.bincount(self.column_of, minlength=distinct.shape[1])
        least = distinct.roulette_levels(np.sqrt(self._summed(weights)), copies)
        if not least.any():
            return self.tosparse()
        parts = in_threads(lambda job: job[0].thinned(job[1]), distinct.by_piece(least))
        return sp.hstack(parts, format="csc")[:, self.column_of].tocsr()

    def _summed(self, values: Array) -> NDArray:
        return np.bincount(self.column_of, values, self.distinct.shape[1])


def compressed_operator(
    bushes: tuple, graph: tuple, pairs: tuple, link_rows: sp.csc_array, pair_rows: sp.csc_array
) -> PairOperator:
    """The operator whose rows are `link_rows` times the routing matrix, and then `pair_rows`."""
    upper, rows = link_rows.shape[0], link_rows.shape[0] + pair_rows.shape[0]
    by_link, by_pair = _entries(link_rows, 0), _entries(pair_rows, upper)
    first_pair, order, _ = pairs
    column_of = np.empty(order.size, dtype=np.intp)
    work = bushes[0] + first_pair
    compress = compressed.compress.sized(work[-1])

    def piece_of(zones: Positions) -> Piece:
        steps, ends = compress(bushes, graph, pairs, by_link, by_pair, rows, zones, column_of)
        piece = Piece(Steps(*steps), Ends(*ends), rows)
        if np.count_nonzero(piece.steps.right >= rows) > piece.work / 3:
            compressed.interleave.sized(piece.work)(steps, ends, rows)
        return piece

    # An even number of pieces of equal work, since cores come in even numbers.
    count = 2 * round(work[-1] / (2 * _LINKS_PER_PIECE) + 0.35) or 1
    served = np.flatnonzero(np.diff(first_pair))
    part = work[served] * count // work[-1]
    batches = np.split(served, np.flatnonzero(np.diff(part)) + 1)
    pieces = in_threads(piece_of, batches)

    largest = np.zeros(rows)
    for _, indices, values in (by_link, by_pair):
        np.maximum.at(largest, indices, values)
    nonnegative = min(by_link[2].min(initial=0), by_pair[2].min(initial=0)) >= 0
    distinct = SweepOperator(pieces, largest, bool(nonnegative))
    for zones, offset in zip(batches[1:], distinct.bounds[1:], strict=False):
        column_of[order[first_pair[zones[0]] : first_pair[zones[-1] + 1]]] += offset
    return PairOperator(distinct, column_of)


def _pruned(matrix: sp.csc_array) -> sp.csc_array:
    """The matrix without the entries that are slight beside the largest of their row."""
    largest = np.zeros(matrix.shape[0])
    np.maximum.at(largest, matrix.indices, matrix.data)
    matrix.data[matrix.data < _SLIGHT * largest[matrix.indices]] = 0
    matrix.eliminate_zeros()
    return matrix


def _reciprocal(values: Array) -> Array:
    return (values > 1e-300) / np.maximum(values, 1e-300)


def _entries(matrix: sp.csc_array, first_row: int) -> tuple[NDArray, NDArray, Array]:
    return matrix.indptr.astype(np.int64), matrix.indices + np.int64(first_row), matrix.data.copy()
