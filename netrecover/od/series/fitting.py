"""A series in pieces: the times that are solved together, and their answers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Positions
from netrecover.divergence import Divergence
from netrecover.inverse.linalg.batched import BatchOperator
from netrecover.inverse.operators import as_operator
from netrecover.od.series.loads import Filled, Loads, Rows
from netrecover.od.series.periods import Period
from netrecover.od.series.projection import Noise, SeriesBatch, Trust, scaled
from netrecover.od.series.slices import SliceWindow
from netrecover.parallel import parallel_map
from netrecover.progress import counted

Answer = TypeVar("Answer")

_HELD_CELLS = 50_000_000


class PriorShapes(NamedTuple):
    """The prior at some times: `shapes`, with one row or one for each, or `weights @ shapes`."""

    shapes: Array
    weights: Array | None = None
    factor: Array | float = 1.0

    def dense(self, times: int) -> Array:
        rows = self.shapes if self.weights is None else self.weights @ self.shapes
        return np.broadcast_to(rows * self.factor, (times, rows.shape[1]))


@dataclass(frozen=True, eq=False)
class Piece:
    """Some times of one period, ready to solve. Its arrays of flows are made when needed.

    Attributes
    ----------
    rows
        Their positions in the series.
    levels
        The readings to which the prior is scaled; None takes it as it is.
    error
        The prior's divergence from the true mean that the loads cannot show.
    """

    rows: Positions
    times: pd.Index
    period: Period
    loads: Loads
    shapes: PriorShapes
    levels: Array | None
    guesses: Filled | None
    noise: Noise | None
    error: float = 0.0
    trust: Trust | None = None
    multipliers: Array | None = None

    def prior(self) -> Array:
        dense = self.shapes.dense(len(self.times))
        return dense if self.levels is None else scaled(self.period.operator, self.levels, dense)

    def batch(self) -> SeriesBatch:
        period, known = self.period, (self.guesses, self.noise, self.trust, self.multipliers)
        labels, prior = period.problem.measurements.labels, self.prior() / self._variance
        return SeriesBatch(period.weighted_operator, labels, self.times, self.loads, prior, *known)

    def solved(self, unknowns: Array, multipliers: Array, trust: Trust | None) -> Piece:
        """This piece with its batch's answer."""
        return replace(self, multipliers=multipliers, trust=trust)

    def unpack(self, unknowns: Array) -> tuple[Array, Array, Array]:
        """The flows, the priors and the fitted loads at `rows`, from the batch's unknowns."""
        flows = unknowns * self._variance
        return flows, self.prior(), self.period.operator.forward(flows)

    def at(self, row: int) -> tuple[Loads, Trust | None, Array | None]:
        """The loads, the trust and the multipliers at one of `rows`, as a batch of one."""
        one = self.rows == row
        assert self.multipliers is not None
        return self.loads[one], self.trust and self.trust[one], self.multipliers[one][0]

    def link_flows(self, rows: Positions, flows: Array, count: int) -> Array:
        """The flows on all `count` links of the series, at some of its rows."""
        loaded = np.zeros((rows.size, count))
        loaded[:, self.period.stage.links] = [self.period.routing.link_flows(x) for x in flows]
        return loaded

    @property
    def _variance(self) -> Array | float:
        return 1.0 if self.period.prior_variance is None else self.period.prior_variance


@dataclass(frozen=True, eq=False, kw_only=True)
class SlicedPiece(Piece):
    """A window of slices, solved as one problem. `rows` are its slices at `kept`.

    Its `shapes` are the priors of all its slices of departure, and its trust is that of one time.
    """

    window: SliceWindow
    kept: slice
    periods: Sequence[Period]
    _flows: Array = field(default_factory=lambda: np.empty(0))

    def batch(self) -> SeriesBatch:
        matrix = self.window.matrix()
        variance = np.resize(self._variance, matrix.shape[1])
        operator = BatchOperator(as_operator(matrix.multiply(variance).tocsr()))
        operator.matrix = None  # a batch of one gains nothing, and the rows are many
        names = self.period.problem.measurements.labels
        labels = pd.MultiIndex.from_product([self.times, names]).to_flat_index()
        loads, prior = self.loads.map(_as_one_time), _as_one_time(self.shapes.shapes) / variance
        known = (None, self.noise, self.trust, self.multipliers)
        return SeriesBatch(operator, labels, self.times[:1], loads, prior, *known)

    def solved(self, unknowns: Array, multipliers: Array, trust: Trust | None) -> Piece:
        flows = unknowns.reshape(self.shapes.shapes.shape) * self._variance
        return replace(self, multipliers=multipliers, trust=trust, _flows=flows)

    def unpack(self, unknowns: Array) -> tuple[Array, Array, Array]:
        flows, first = self._flows, self.window.earlier
        fitted = self.window.loads(flows).sum(axis=2)
        return flows[first:][self.kept], self.shapes.shapes[first:][self.kept], fitted[self.kept]

    def at(self, row: int) -> tuple[Loads, Trust | None, Array | None]:
        time = self.kept.start + int(row - self.rows[0])
        one, trust = slice(time, time + 1), self.trust
        if trust is not None:
            trust = replace(trust, variance=trust.variance.reshape(self.loads.count.shape)[one])
        return self.loads[one], trust, None

    def link_flows(self, rows: Positions, flows: Array, count: int) -> Array:
        loaded = np.zeros((len(self.periods), count))
        for time, column, like, lag in self.window.passages():
            period = self.periods[like]
            if lag < len(period.lagged_links):
                loaded[time, period.stage.links] += period.lagged_links[lag] @ self._flows[column]
        return loaded[self.kept][rows - self.rows[0]]


def _as_one_time(values: Array) -> Array:
    return values.reshape(1, -1)


@dataclass(frozen=True, eq=False)
class SeriesFit:
    """Solved pieces. Flows that are too many to hold are made anew from their multipliers.

    Attributes
    ----------
    owner
        The piece of each time.
    fitted, totals
        The loads and the sum of the flows at each time.
    by_pair
        Four rows: each pair's mean, least and greatest flow, and its mean prior.
    """

    divergence: Divergence
    pieces: list[Piece]
    owner: Positions
    fitted: Array
    totals: Array
    by_pair: Array
    _held: dict[int, tuple[Array, Array]] = field(repr=False)

    def flows(self, rows: Rows) -> Array:
        """A row for each of these times."""
        return self._gather(rows, 0)

    def priors(self, rows: Rows) -> Array:
        return self._gather(rows, 1)

    def _gather(self, rows: Rows, part: int) -> Array:
        wanted = np.arange(self.owner.size)[rows]
        values = np.empty((wanted.size, self.by_pair.shape[1]))
        for index in np.unique(self.owner[wanted]).tolist():
            piece, own = self.pieces[index], self.owner[wanted] == index
            if index not in self._held:
                self._held.clear()
                self._held[index] = piece.unpack(piece.batch().solve(self.divergence)[0])[:2]
            values[own] = self._held[index][part][np.searchsorted(piece.rows, wanted[own])]
        return values


def solve_pieces(pieces: Sequence[Piece], divergence: Divergence) -> SeriesFit:
    """Fit pieces that cover the times from 0 on."""
    count, (rows, pairs) = sum(p.rows.size for p in pieces), pieces[0].period.operator.shape
    owner, fitted, totals = np.empty(count, np.intp), np.empty((count, rows)), np.empty(count)
    by_pair, held, solved = np.zeros((4, pairs)), {}, []
    by_pair[1] = np.inf
    job = partial(SeriesBatch.solve, divergence=divergence)
    answers = parallel_map(job, (piece.batch() for piece in pieces))
    for index, (unknowns, multipliers, trust) in enumerate(
        counted("Fitting the times", answers, len(pieces))
    ):
        piece = pieces[index].solved(unknowns, multipliers, trust)
        flows, prior, fitted[piece.rows] = piece.unpack(unknowns)
        owner[piece.rows], totals[piece.rows] = index, flows.sum(axis=1)
        by_pair[[0, 3]] += flows.sum(axis=0) / count, prior.sum(axis=0) / count
        by_pair[1], by_pair[2] = (
            np.minimum(by_pair[1], flows.min(0)),
            np.maximum(by_pair[2], flows.max(0)),
        )
        solved.append(piece)
        if count * pairs <= _HELD_CELLS or isinstance(piece, SlicedPiece):
            held[index] = flows, prior
    return SeriesFit(divergence, solved, owner, fitted, totals, by_pair, held)
