"""Taking out of a problem what needs no solving, and putting it back into the answer."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netrecover.arrays import Array, Mask
from netrecover.inverse.operators import scatter
from netrecover.inverse.problem import Problem


@dataclass(frozen=True, eq=False)
class Reduction:
    """A smaller problem, and its place in a larger one.

    Attributes
    ----------
    problem
        Every unknown in it can move, and every row constrains one that can.
    rows, columns
        Those of the larger problem that it keeps.
    fixed
        The values of the other unknowns, and zeros for the kept ones.
    violated
        The rows left out whose limits the fixed unknowns break.
    """

    problem: Problem
    rows: Mask
    columns: Mask
    fixed: Array
    violated: Mask

    def expand(self, x: Array) -> Array:
        """The larger problem's unknowns."""
        return self.fixed + scatter(x, self.columns)


def reduce(problem: Problem, slack: float) -> Reduction:
    """Fix the unknowns that have no room, and drop the rows that then constrain nothing.

    A row within `slack` of its limits, relative to its size, counts as meeting them.
    """
    operator = problem.operator
    if _is_plain(problem):
        rows, columns = (np.ones(size, dtype=bool) for size in operator.shape)
        return Reduction(problem, rows, columns, np.zeros(columns.size), ~rows)
    floor, ceiling = problem.unknown_limits()
    lower, upper = problem.row_limits()
    free = floor < ceiling
    free &= ~_forced_by_one_row(problem, free, floor, lower, upper)
    fixed = np.where(free, 0.0, floor)
    offset = operator.forward(fixed) if fixed.any() else np.zeros(len(lower))
    reached = operator.magnitude().forward(np.where(free, problem.prior, 0.0)) > 0
    banded = (lower < upper) & (np.isfinite(lower) | np.isfinite(upper))
    margin = slack * abs(offset)
    violated = (lower > upper) | (
        ~reached & ((offset < lower - margin) | (offset > upper + margin))
    )

    rows = reached & (banded | (lower == upper) | problem.noisy)
    banded &= rows
    noisy = problem.noisy & (lower < upper)
    limited = (floor[free] > 0).any() or (ceiling[free] < np.inf).any()
    shifted = problem.replace(
        target=np.where(lower == upper, lower, problem.target) - offset,
        variance=np.where(noisy, problem.noise, 0.0) if noisy.any() else None,
        lower=np.where(banded, lower - offset, -np.inf) if banded.any() else None,
        upper=np.where(banded, upper - offset, np.inf) if banded.any() else None,
        floor=floor if limited else None,
        ceiling=ceiling if limited else None,
    )
    return Reduction(shifted.take(rows, free), rows, free, fixed, violated)


def _is_plain(problem: Problem) -> bool:
    """Whether there is nothing to take out, as is usual."""
    extras = (problem.lower, problem.upper, problem.prior_variance, problem.floor, problem.ceiling)
    return bool(
        all(extra is None for extra in extras)
        and abs(problem.target).min(initial=1) > 0
        and problem.prior.all()
        and problem.operator.magnitude().forward(problem.prior).all()
    )


def _forced_by_one_row(
    problem: Problem, free: Mask, floor: Array, lower: Array, upper: Array
) -> Mask:
    """The unknowns on a row whose terms share one sign and must sum to their least."""
    operator = problem.operator
    base = operator.forward(floor) if floor.any() else 0.0
    tight = (upper == base) | (lower == base)
    if not tight.any():
        return np.zeros_like(free)
    ones, magnitude = free.astype(float), operator.magnitude()
    signed, size = operator.forward(ones), magnitude.forward(ones)
    tight = ((upper == base) & (signed == size)) | ((lower == base) & (signed == -size))
    return magnitude.adjoint(tight.astype(float)) > 0
