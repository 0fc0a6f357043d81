"""The distribution nearest to a prior that meets some moments, posed for the solver.

Relative entropy adds up over independent blocks, so their tables are laid end to end as the
unknowns, each with a total of its own. Other divergences need the one joint table.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.divergence import CressieRead, Divergence
from netrecover.errors import InfeasibleError
from netrecover.inverse.operators import Array, DenseOperator, Operator, Positions, as_operator
from netrecover.inverse.problem import Problem, Solution
from netrecover.inverse.selection import Score
from netrecover.inverse.solve import solve
from netrecover.labels import listing
from netrecover.updating.blocks import Block, Blocks, joined, normalised, terms_by_block
from netrecover.updating.moments import Moments
from netrecover.updating.space import Space, Term

ENTROPY = CressieRead(0)

_MOST_SCORED_CELLS = 20_000_000
_DEEP = 100.0  # a prior that spans more nats than this is approached in stages
_EDGE = 1e-14  # a mean this near an end of its range, relative to that end, is at it


@dataclass(frozen=True, eq=False)
class Projection:
    """The answer, with the problem that it solves and each moment's multiplier and mean."""

    blocks: Blocks
    multipliers: Array
    means: Array
    problem: Problem
    solution: Solution


class Posed:
    """Moments on a prior, as rows of non-negative numbers.

    Each function is measured from the end of its range that is nearer to its target. That
    makes its units and origin irrelevant, and a mean at that end an exact zero.
    """

    def __init__(
        self, space: Space, blocks: Blocks, moments: Moments, divergence: Divergence
    ) -> None:
        spans = [term.axes for term in moments.terms] if divergence == ENTROPY else [space.every]
        self.blocks = blocks = joined(space, blocks, spans)
        self.moments, self.divergence = moments, divergence
        self._cuts = np.cumsum([0, *(len(block.logs) for block in blocks)])
        self._pieces = [
            _Piece(space, block, terms)
            for block, terms in zip(blocks, terms_by_block(blocks, moments.terms), strict=True)
        ]
        self.least, self.most = np.zeros((2, len(moments)))
        for piece in self._pieces:
            self.least[piece.rows] += piece.least
            self.most[piece.rows] += piece.most

    def project(self, start: Solution | None = None) -> Projection:
        """The answer, or an `InfeasibleError` that names the moments in conflict."""
        count = len(self.moments)
        target, lower, upper = self._limits()
        flipped = np.where(
            np.isnan(target), lower >= self.most, 2 * target > self.least + self.most
        )
        origin, sign = np.where(flipped, self.most, self.least), np.where(flipped, -1.0, 1.0)
        target, lower, upper = sign * (np.array([target, lower, upper]) - origin)
        lower, upper = np.minimum(lower, upper), np.maximum(lower, upper)
        banded, totals = np.isfinite([lower, upper]).any(), np.ones(len(self.blocks))
        problem = Problem(
            self._operator(flipped),
            np.append(target, totals),
            np.concatenate([block.p for block in self.blocks]),
            self.divergence,
            lower=np.append(lower, -np.inf * totals) if banded else None,
            upper=np.append(upper, np.inf * totals) if banded else None,
        )
        try:
            logs, multipliers, problem, solution = self._solve(problem, start)
        except InfeasibleError as error:
            raise self._conflict(error) from None
        at_end = ((target == 0) | (upper == 0)) & (self.least < self.most)
        multipliers = sign * np.where(at_end, -np.inf, multipliers[:count]) + 0.0
        means = origin + sign * solution.fitted[:count]
        return Projection(self._split(logs), multipliers, means, problem, solution)

    def _limits(self) -> tuple[Array, Array, Array]:
        """The targets and bounds, held to each function's range."""
        moments, least, most = self.moments, self.least, self.most
        floor = np.fmax(moments.target, moments.lower)
        ceiling = np.fmin(moments.target, moments.upper)
        excess = np.fmax(floor - most - _EDGE * abs(most), least - _EDGE * abs(least) - ceiling)
        if (excess > 0).any():
            row = int((excess > 0).argmax())
            asked = floor[row] if floor[row] > most[row] else ceiling[row]
            raise InfeasibleError(
                f"The mean of {moments.name(row)} cannot be {asked:.12g}: that is outside "
                f"{least[row]:.12g} to {most[row]:.12g}, its range over the possible outcomes.",
                [moments.labels[row]],
                float(excess[row]),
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

    def _solve(
        self, problem: Problem, start: Solution | None
    ) -> tuple[Array, Array, Problem, Solution]:
        """The answer's logs and multipliers, and the last problem solved with its solution."""
        logs = np.concatenate([block.logs for block in self.blocks])
        depth = -logs.min(where=logs > -np.inf, initial=0.0)
        if depth > _DEEP and self.divergence == ENTROPY:
            return self._solve_in_stages(problem, logs, depth)
        same_shape = start and (len(start.multipliers), len(start.x)) == problem.operator.shape
        solution = solve(problem, start if same_shape else None)
        with np.errstate(divide="ignore"):
            return np.log(solution.x), solution.multipliers, problem, solution

    def _solve_in_stages(
        self, problem: Problem, logs: Array, depth: float
    ) -> tuple[Array, Array, Problem, Solution]:
        """For a sharp likelihood, where the moments may favour outcomes too unlikely for a float.

        The prior is flattened and then sharpened in stages. Each stage starts from the prior
        already tilted by the last one's multipliers, so all that matters stays within range.
        """
        operator, (lower, upper) = problem.operator, problem.row_limits()
        tilt = np.zeros(operator.shape[0])
        stages = int(np.ceil(np.log2(depth / 20)))
        for power in 0.5 ** np.arange(stages, -1, -1):
            tilt = np.where(np.arange(len(tilt)) < len(self.moments), 2 * tilt, 0.0)
            while True:
                blocks = self._split(power * logs + operator.adjoint(tilt))
                tilted = np.concatenate([block.logs for block in blocks])
                # A bound that has tilted the prior must hold with equality, or be let go.
                stage = problem.but(
                    prior=np.where(tilted > -np.inf, np.exp(np.maximum(tilted, -300)), 0.0),
                    target=np.select([tilt > 0, tilt < 0], [lower, upper], problem.target),
                )
                solution = solve(stage)
                slack = (lower < upper) & (tilt * (tilt + solution.multipliers) < 0)
                if not slack.any():
                    break
                tilt[slack] = 0
            tilt += solution.multipliers
        logs = np.where(solution.held, -np.inf, tilted + operator.adjoint(solution.multipliers))
        return logs, tilt, stage, solution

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


def held_out(space: Space, blocks: Blocks, moments: Moments, divergence: Divergence) -> Score:
    """How well each moment is predicted from the others, on the joint table for any divergence."""
    from netrecover.inverse.heldout import held_out_score

    if not moments:
        return Score([], "the update has no moment, so every divergence gives Bayes' rule")
    if len(blocks) > 1 and space.size(space.every) * len(moments) > _MOST_SCORED_CELLS:
        return Score([], "the joint table is too large to compare divergences on")
    fit = Posed(space, joined(space, blocks, [space.every]), moments, divergence).project()
    return held_out_score(fit.problem, fit.solution, structural=1)


class _Piece:
    """The functions that touch one block, and their ranges over its possible outcomes."""

    def __init__(self, space: Space, block: Block, terms: list[Term]) -> None:
        self.rows: Positions = np.unique(np.concatenate([[], *(t.rows for t in terms)])).astype(int)
        size = space.checked_size(block.axes, len(self.rows) + 1)
        if len(terms) == 1:
            self.values = space.spread(terms[0].values, terms[0].axes, block.axes)
        else:
            self.values = np.zeros((len(self.rows), size))
            for term in terms:
                places = np.searchsorted(self.rows, term.rows)
                self.values[places] += space.spread(term.values, term.axes, block.axes)
        self.impossible = block.logs == -np.inf
        possible = self.values[:, ~self.impossible] if self.impossible.any() else self.values
        self.least, self.most = possible.min(axis=1), possible.max(axis=1)

    def table(self, flipped: Array) -> Array:
        """The functions measured from their ends, and then a row of ones."""
        table = np.empty((len(self.rows) + 1, self.values.shape[1]))
        for place, values in enumerate(self.values):
            if flipped[self.rows[place]]:
                np.subtract(self.most[place], values, out=table[place])
            else:
                np.subtract(values, self.least[place], out=table[place])
        table[:-1, self.impossible] = 0
        table[-1] = 1
        return table
