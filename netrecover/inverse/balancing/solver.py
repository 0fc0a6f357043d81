"""A matrix from its row and column totals, on arrays."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Mask, Matrix
from netrecover.divergence import ENTROPY, Divergence
from netrecover.inverse.balancing.additive import AdditiveObjective
from netrecover.inverse.balancing.scaling import ScalingObjective, scale_sides
from netrecover.inverse.balancing.support import Sides, check_sums, usable_prior
from netrecover.inverse.operators import SparseOperator, scatter
from netrecover.inverse.problem import Problem
from netrecover.inverse.solve import solve
from netrecover.inverse.solver.newton import Point, StallMonitor, minimize
from netrecover.limits import check_memory

_TOLERANCE = 1e-10
_STEPS_BEFORE_SUPPORT_CHECK = 15


@dataclass(frozen=True, eq=False)
class TwoWayFit:
    """A balanced matrix, the multipliers of its rows and then its columns, and the steps taken."""

    x: Matrix
    multipliers: Array
    steps: int


def fit_margins(
    prior: Matrix,
    row_totals: Array,
    column_totals: Array,
    divergence: Divergence = ENTROPY,
    start: TwoWayFit | None = None,
    labels: tuple[pd.Index, pd.Index] | None = None,
) -> TwoWayFit:
    """The matrix with these totals that is closest to `prior`, a dense or CSR array.

    The prior counts as rescaled to the grand total. `labels` name rows and columns in errors.
    """
    labels = labels or (pd.RangeIndex(len(row_totals)), pd.RangeIndex(len(column_totals)))
    check_sums(row_totals, column_totals)
    rows, columns = row_totals > 0, column_totals > 0
    used = np.concatenate([rows, columns])
    if not used.any():
        return TwoWayFit(prior * 0.0, np.zeros(len(used)), 0)
    sides = Sides(row_totals, column_totals * (row_totals.sum() / column_totals.sum()), *labels)
    part = prior
    if not used.all():
        sides = Sides(sides.rows[rows], sides.columns[columns], labels[0][rows], labels[1][columns])
        part = prior[rows][:, columns]
    if divergence == ENTROPY:
        fit = _scale(part, sides)
    else:
        guess = None if start is None else start.multipliers[used]
        part = part / (prior.sum() or 1.0)
        part *= row_totals.sum()
        fit = _solve_cells(part, sides, divergence, guess)
    x = fit.x if used.all() else _embed(fit.x, rows, columns)
    return TwoWayFit(x, scatter(fit.multipliers, used), fit.steps)


def _scale(prior: Matrix, sides: Sides) -> TwoWayFit:
    """The entropy answer, which is the prior with each row and each column scaled."""
    if prior.shape[0] < prior.shape[1]:
        # The columns' factors are the variables, so let them be the fewer.
        fit = _scale(prior.T, sides.swapped())
        x = sp.csr_array(fit.x.T) if sp.issparse(prior) else fit.x.T
        return TwoWayFit(x, np.roll(fit.multipliers, prior.shape[0]), fit.steps)
    objective = ScalingObjective(prior, sides.rows, sides.columns)
    outcome = minimize(objective, objective.start(), _TOLERANCE, _STEPS_BEFORE_SUPPORT_CHECK)
    steps = outcome.steps
    if not outcome.converged:
        usable, sides = usable_prior(prior, sides)
        if usable is prior:
            objective.columns = sides.columns
            position: Array | Point = outcome.point.position
        else:
            objective = ScalingObjective(usable, sides.rows, sides.columns)
            position = objective.start()
        outcome = minimize(objective, position, _TOLERANCE, 2000)
        steps += outcome.steps
    point = outcome.require("Balancing", "The prior may span too many orders of magnitude.")
    x = scale_sides(objective.kernel, point.state.left, point.state.right)
    return TwoWayFit(x, objective.multipliers(point), steps)


def _solve_cells(
    prior: Matrix, sides: Sides, divergence: Divergence, start: Array | None
) -> TwoWayFit:
    """The answer for any divergence: in place if the table is dense, else by the general solver."""
    usable, sides = usable_prior(prior, sides)
    if isinstance(usable, np.ndarray):
        check_memory(4 * usable.nbytes, f"Balancing {usable.size:,} cells at {divergence}")
        objective = AdditiveObjective(usable, sides.rows, sides.columns, divergence)
        outcome = minimize(objective, objective.start(), _TOLERANCE, 200, stall=StallMonitor(60))
        if outcome.converged:
            return TwoWayFit(objective.x, outcome.point.position, outcome.steps)
        del objective
    return solve_listed(usable, np.concatenate([sides.rows, sides.columns]), divergence, start)


def solve_listed(
    prior: Matrix,
    totals: Array,
    divergence: Divergence,
    start: Array | None,
    labels: pd.Index | None = None,
) -> TwoWayFit:
    """By the general solver, with an unknown for the size of each cell that is not zero."""
    cells = sp.coo_array(prior)
    solution = solve(listed_problem(cells, totals, divergence), start, labels)
    x = sp.coo_array((np.sign(cells.data) * solution.x, cells.coords), prior.shape)
    return TwoWayFit(
        x.tocsr() if sp.issparse(prior) else x.toarray(), solution.multipliers, solution.steps
    )


def listed_problem(cells: sp.coo_array, totals: Array, divergence: Divergence) -> Problem:
    """The problem of the listed cells' sizes. A negative cell counts against its two totals."""
    ends = np.column_stack([cells.row, cells.col + cells.shape[0]]).ravel()
    signs = np.repeat(np.where(cells.data < 0, -1.0, 1.0), 2)
    matrix = sp.csc_array((signs, ends, np.arange(0, ends.size + 1, 2)), (totals.size, cells.nnz))
    return Problem(SparseOperator(matrix), totals, abs(cells.data), divergence)


def _embed(part: Matrix, rows: Mask, columns: Mask) -> Matrix:
    """`part` with zero rows and columns put back."""
    shape = len(rows), len(columns)
    if sp.issparse(part):
        cells = sp.coo_array(part)
        places = np.flatnonzero(rows)[cells.row], np.flatnonzero(columns)[cells.col]
        return sp.csr_array((cells.data, places), shape)
    whole = np.zeros(shape)
    whole[np.ix_(rows, columns)] = part
    return whole
