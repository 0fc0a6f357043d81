"""One time of a series as an ordinary recovery, and its score on held-out counts."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from netrecover.arrays import Positions
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.inverse.problem import Problem
from netrecover.inverse.result import Recovery
from netrecover.inverse.selection import Score
from netrecover.inverse.solve import solve
from netrecover.inverse.solver.batch import member
from netrecover.od.series.fitting import SeriesBatch

_RIDGE = 1e-10
_MAX_PAIRED_ROWS = 3_000


def recovery_of(one: SeriesBatch, pairs: pd.Index, structural: int) -> Recovery:
    """The recovery at a batch of one time, whose last `structural` rows are no counts."""
    start = None if one.multipliers is None else one.multipliers[0]
    solution = solve(member(one.problem, 0), start, one.labels)
    # A guess at a missing reading shapes the estimate, but is no evidence for its bounds.
    problem = member(replace(one, guesses=None).problem, 0)
    guessed = False if one.guesses is None else one.guesses.gaps[0] & np.isnan(problem.target)
    return Recovery(
        problem,
        replace(solution, multipliers=np.where(guessed, 0.0, solution.multipliers)),
        one.labels[: len(one.labels) - structural],
        pairs,
        dispersion=None if one.trust is None else float(one.trust.dispersion[0]),
        structural=structural,
        together=_partners(problem),
        estimated=True,
    )


def score_of(one: SeriesBatch, pairs: pd.Index, structural: int) -> Score:
    """The held-out score at a batch of one time."""
    return recovery_of(replace(one, guesses=None), pairs, structural).score()


def _partners(problem: Problem) -> Positions | None:
    """A number per row, shared by two rows that the rest imply singly but not together.

    Where every link and total is read, each reading is implied, and leaving it out alone tests
    nothing. A zone's two totals are such partners, and so are a link's two directions.
    """
    rows, columns = problem.operator.shape
    if rows > _MAX_PAIRED_ROWS:
        return None
    read = ~np.isnan(problem.target)
    factor = Cholesky(problem.operator.gram(np.ones(columns)) * np.outer(read, read), _RIDGE)
    # But for the ridge's factor, this projects onto the relations that hold among the rows.
    relations = factor.inverse() / np.outer(factor.scale, factor.scale)
    size = np.sqrt(relations.diagonal())
    alike = abs(relations) > (1 - 1e-5) * np.outer(size, size)
    groups, waiting = np.arange(rows), read & (size**2 > 1e-4 / _RIDGE)
    for row in range(rows):
        single, waiting[row] = waiting[row], False
        if single and (others := np.flatnonzero(alike[row] & waiting)).size:
            groups[others[-1]], waiting[others[-1]] = row, False
    return groups
