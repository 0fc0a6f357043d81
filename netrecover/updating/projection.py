"""The information projection: the distribution nearest to a prior that meets some moments.

Relative entropy adds up over independent blocks, so their tables are laid end to end as the
unknowns, each with a total of its own. Other divergences need the one joint table.
"""

from __future__ import annotations

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Positions
from netrecover.divergence import ENTROPY, Divergence
from netrecover.errors import InfeasibleError, InputError
from netrecover.inverse.inference.held_out import held_out_score
from netrecover.inverse.operators import DenseOperator, Operator, as_operator
from netrecover.inverse.problem import Problem, Solution
from netrecover.inverse.selection import Score
from netrecover.inverse.solve import solve
from netrecover.labels import listing
from netrecover.limits import check_memory
from netrecover.updating.blocks import Block, Blocks, merge_blocks, normalised, terms_by_block
from netrecover.updating.moments import Moments
from netrecover.updating.reweighting import reweight
from netrecover.updating.space import OutcomeSpace, Term
from netrecover.updating.tempering import FLOOR, LogSolution, floored, solve_by_tempering

_MAX_SCORED_CELLS = 20_000_000
_LARGEST = 1e150  # so that squares do not overflow
_MIN_LOG = -600.0
_EDGE = 1e-14  # a mean this far past an end of its range, relative to that end, is at it


class Projection(NamedTuple):
    """The posterior, each moment's multiplier and mean, and what a refit can start from."""

    blocks: Blocks
    multipliers: Array
    means: Array
    solution: Solution | None


class MomentProblem:
    """Moments on a prior, as rows of non-negative numbers.

    Each function is measured from the end of its range that is nearer to its target. That
    makes its units and origin irrelevant, and a mean at that end an exact zero.
    """

    def __init__(
        self, space: OutcomeSpace, blocks: Blocks, moments: Moments, divergence: Divergence
    ) -> None:
        spans = [term.axes for term in moments.terms] if divergence == ENTROPY else [space.every]
        self.blocks = blocks = merge_blocks(space, blocks, spans)
        self.moments, self.divergence = moments, divergence
        self._cuts = np.cumsum([0, *(len(block.logs) for block in blocks)])
        self._pieces = [
            _BlockFunctions(space, block, terms)
            for block, terms in zip(blocks, terms_by_block(blocks, moments.terms), strict=True)
        ]

    @cached_property
    def span(self) -> tuple[Array, Array]:
        """Each function's least and greatest value over the possible outcomes."""
        least, most = np.zeros((2, len(self.moments)))
        for piece in self._pieces:
            least[piece.rows] += piece.span[0]
            most[piece.rows] += piece.span[1]
        if (huge := np.maximum(-least, most) > _LARGEST).any():
            name = self.moments.name(int(huge.argmax()))
            raise InputError(f"{name} has values beyond {_LARGEST:g}. Give it in larger units.")
        return least, most

    def project(self, start: Solution | None = None) -> Projection:
        """The answer, or an `InfeasibleError` that names the moments in conflict."""
        if self.divergence == ENTROPY and len(self.blocks) == 1:
            (block,), (piece,) = self.blocks, self._pieces
            if found := reweight(piece.values.T, block.logs, *self.moments.limits()):
                logs, multipliers, means = found
                return Projection((Block(block.axes, logs),), multipliers, means, None)
        return self.solve(start)[0]

    def solve(self, start: Solution | None = None) -> tuple[Projection, Problem, Solution]:
        """The same by the general solver, with the problem that it was given."""
        least, most = self.span
        count = len(self.moments)
        check_memory(
            sum(200 * len(p.impossible) + 24 * p.values.size for p in self._pieces), "The update"
        )
        target, lower, upper = self._limits()
        flipped = np.where(np.isnan(target), lower >= most, 2 * target > least + most)
        origin, sign = np.where(flipped, most, least), np.where(flipped, -1.0, 1.0)
        target, lower, upper = sign * (np.array([target, lower, upper]) - origin)
        lower, upper = np.minimum(lower, upper), np.maximum(lower, upper)
        banded, totals = np.isfinite([lower, upper]).any(), np.ones(len(self.blocks))
        problem = Problem(
            self._operator(flipped),
            np.append(target, totals),
            floored(_stacked_logs(self.blocks), _MIN_LOG),
            self.divergence,
            lower=np.append(lower, -np.inf * totals) if banded else None,
            upper=np.append(upper, np.inf * totals) if banded else None,
        )
        try:
            logs, solution = self._solve(problem, start)
        except InfeasibleError as error:
            raise self._conflict(error) from None
        at_end = ((target == 0) | (upper == 0)) & (least < most)
        multipliers = sign * np.where(at_end, -np.inf, solution.multipliers[:count]) + 0.0
        means = origin + sign * solution.fitted[:count]
        return Projection(self._split(logs), multipliers, means, solution), problem, solution

    def _limits(self) -> tuple[Array, Array, Array]:
        """The targets and bounds, held to each function's range."""
        moments, (least, most) = self.moments, self.span
        floor, ceiling = moments.limits()
        outside = (floor > most + _EDGE * abs(most)) | (ceiling < least - _EDGE * abs(least))
        if outside.any():
            row = int(outside.argmax())
            asked = floor[row] if floor[row] > most[row] else ceiling[row]
            raise InfeasibleError(
                f"The mean of {moments.name(row)} cannot be {asked:.12g}: that is outside "
                f"{least[row]:.12g} to {most[row]:.12g}, its range over the possible outcomes.",
                [moments.labels[row]],
                float(max(asked - most[row], least[row] - asked)),
            )
        free = np.isnan(moments.target)
        return (
            np.clip(moments.target, least, most),
            np.where(free & (floor > least), np.minimum(floor, most), -np.inf),
            np.where(free & (ceiling < most), np.maximum(ceiling, least), np.inf),
        )

    def _operator(self, flipped: Array) -> Operator:
        count = len(self.moments)
        tables = [piece.table(flipped) for piece in self._pieces]
        if len(tables) == 1:
            return DenseOperator(tables[0])
        columns = []
        for number, (piece, table) in enumerate(zip(self._pieces, tables, strict=True)):
            rows, size = np.append(piece.rows, count + number), table.shape[1]
            entries = table.T.ravel(), np.tile(rows, size), len(rows) * np.arange(size + 1)
            columns.append(sp.csc_array(entries, shape=(count + len(tables), size)))
        return as_operator(sp.hstack(columns, format="csc"))

    def _solve(self, problem: Problem, start: Solution | None) -> LogSolution:
        logs = _stacked_logs(self.blocks)
        if self.divergence == ENTROPY and ((logs < FLOOR) & (logs > -np.inf)).any():
            return solve_by_tempering(problem, logs, lambda logs: _stacked_logs(self._split(logs)))
        same_shape = start and (len(start.multipliers), len(start.x)) == problem.operator.shape
        solution = solve(problem, start if same_shape else None)
        with np.errstate(divide="ignore"):
            found = np.log(solution.x)
        if self.divergence == ENTROPY and (lost := (solution.x == 0) & ~solution.held).any():
            found[lost] = (logs + problem.operator.adjoint(solution.multipliers))[lost]
        return found, solution

    def _split(self, logs: Array) -> Blocks:
        return tuple(
            normalised(block.axes, logs[start:end])[0]
            for block, (start, end) in zip(self.blocks, pairwise(self._cuts), strict=True)
        )

    def _conflict(self, error: InfeasibleError) -> InfeasibleError:
        moments = self.moments
        rows = pd.Index(error.rows).intersection(range(len(moments)))
        return InfeasibleError(
            "No distribution on the possible outcomes meets all of these together: "
            f"{listing(moments.name(row) for row in rows)}.",
            moments.labels[rows],
            error.shortfall,
        )


def _stacked_logs(blocks: Blocks) -> Array:
    return np.concatenate([block.logs for block in blocks])


def held_out(
    space: OutcomeSpace,
    blocks: Blocks,
    moments: Moments,
    divergence: Divergence,
    start: Solution | None,
) -> Score:
    """How well each moment is predicted from the others, on the joint table for any divergence."""
    if not moments:
        return Score([], "the update has no moment, so every divergence gives Bayes' rule")
    if len(blocks) > 1 and space.size(space.every) * len(moments) > _MAX_SCORED_CELLS:
        return Score([], "the joint table is too large to compare divergences on")
    blocks = merge_blocks(space, blocks, [space.every])
    _, problem, solution = MomentProblem(space, blocks, moments, divergence).solve(start)
    return held_out_score(problem, solution, structural=1)


class _BlockFunctions:
    """The functions that touch one block, and their ranges over its possible outcomes."""

    def __init__(self, space: OutcomeSpace, block: Block, terms: list[Term]) -> None:
        self.rows: Positions = np.unique(np.concatenate([[], *(t.rows for t in terms)])).astype(int)
        size = space.checked_size(block.axes, len(self.rows) + 1)
        if len(terms) == 1:
            self.values = space.broadcast(terms[0].values, terms[0].axes, block.axes)
        else:
            self.values = np.zeros((len(self.rows), size))
            for term in terms:
                places = np.searchsorted(self.rows, term.rows)
                self.values[places] += space.broadcast(term.values, term.axes, block.axes)
        self.impossible = block.logs == -np.inf

    @cached_property
    def _by_row(self) -> Array:
        return np.ascontiguousarray(self.values)

    @cached_property
    def span(self) -> tuple[Array, Array]:
        possible = self._by_row[:, ~self.impossible] if self.impossible.any() else self._by_row
        return possible.min(axis=1), possible.max(axis=1)

    def table(self, flipped: Array) -> Array:
        """The functions measured from their ends, and then a row of ones."""
        (least, most), flipped = self.span, flipped[self.rows]
        table = np.ones((len(self.rows) + 1, self.values.shape[1]))
        np.subtract(self._by_row, np.where(flipped, most, least)[:, None], out=table[:-1])
        np.abs(table, out=table)
        table[:-1, self.impossible] = 0
        return table
