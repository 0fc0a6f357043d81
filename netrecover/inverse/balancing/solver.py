"""A matrix from its row and column totals, on arrays."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Mask, Matrix
from netrecover.divergence import ENTROPY, Divergence
from netrecover.inverse.balancing.scaling import ScalingObjective, scale_sides
from netrecover.inverse.balancing.support import Sides, check_sums, usable_prior
from netrecover.inverse.operators import SparseOperator, scatter
from netrecover.inverse.problem import Problem
from netrecover.inverse.solve import solve
from netrecover.inverse.solver.newton import Point, minimize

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
        fit = _solve_cells(part / (prior.sum() or 1.0) * row_totals.sum(), sides, divergence, guess)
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
    """The answer for any divergence, with an unknown for each cell that can be positive."""
    usable, sides = usable_prior(prior, sides)
    cells = sp.coo_array(usable)
    ends = np.column_stack([cells.row, cells.col + prior.shape[0]]).ravel()
    matrix = sp.csc_array(
        (np.ones(len(ends)), ends, np.arange(0, len(ends) + 1, 2)), (sum(prior.shape), cells.nnz)
    )
    totals = np.concatenate([sides.rows, sides.columns])
    solution = solve(Problem(SparseOperator(matrix), totals, cells.data, divergence), start)
    x = sp.coo_array((solution.x, (cells.row, cells.col)), prior.shape)
    return TwoWayFit(
        x.tocsr() if sp.issparse(prior) else x.toarray(), solution.multipliers, solution.steps
    )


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
