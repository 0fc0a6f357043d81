"""How well a fit predicts measurements that are left out of it."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from netrecover.inverse.linear import MOST_DENSE_ROWS, Cholesky
from netrecover.inverse.operators import Array, Mask, Positions, scatter
from netrecover.inverse.problem import Problem, Solution
from netrecover.inverse.selection import Score
from netrecover.inverse.uncertainty import check_rows, flexibility

# With this ridge, a row that the others imply has an inverse near its reciprocal.
_RIDGE = 1e-10
_ALIKE = 0.95


def leave_one_out(problem: Problem, solution: Solution) -> dict[str, Array]:
    """Per row, by one Newton step from the fit: what leaving it out does, per unit dispersion.

    Rows with no target get NaN.
    """
    check_rows(len(problem.target), "leaving measurements out")
    rows, inverse = _inverse_hessian(problem, solution)
    variance = np.where(problem.noisy, 0.0 if problem.variance is None else problem.variance, 0)[
        rows
    ]
    multipliers, diagonal = solution.multipliers[rows], inverse.diagonal()
    residual = multipliers / diagonal
    columns = {
        "residual": residual,
        "z": multipliers / np.sqrt(diagonal),
        "leverage": np.clip(1 - variance * diagonal, 0, 1),
        "influence": residual**2 * np.maximum(diagonal - inverse**2 @ variance, 0),
    }
    # Where no unknown can move, the prediction is the fit, with or without the row.
    idle = problem.operator.gram_diagonal(flexibility(problem, solution)) == 0
    columns = {name: np.where(idle, 0.0, scatter(values, rows)) for name, values in columns.items()}
    noisy = idle & problem.noisy
    if problem.variance is not None:
        columns["residual"][noisy] = (problem.target - solution.fitted)[noisy]
        columns["z"][noisy] = columns["residual"][noisy] / np.sqrt(problem.variance[noisy])
    return {name: np.where(np.isnan(problem.target), np.nan, c) for name, c in columns.items()}


def held_out_score(
    problem: Problem, solution: Solution, structural: int = 0, together: Positions | None = None
) -> Score:
    """The error in predicting each group of measurements from the others, in prior sds.

    A measurement that the others imply is predicted alike by every divergence, so only groups
    whose removal lowers the rank count. Rows that are nearly the same leave together, and so do
    rows with equal values of `together`. The last `structural` rows never leave.
    """
    if len(problem.target) > MOST_DENSE_ROWS:
        return Score([], f"more than {MOST_DENSE_ROWS:,} measurements are too many to hold out")
    weights = np.where(solution.held, 0.0, problem.prior)
    gram = problem.operator.gram(weights if problem.spread is None else weights * problem.spread)
    scale = np.sqrt(gram.diagonal())
    groups = _informative_groups(
        gram, ~np.isnan(problem.target) & (scale > 0), structural, together
    )
    if len(groups) < 2:
        return Score([], "too few measurements add anything that the others do not imply")
    if problem.variance is not None:
        scale = np.sqrt(scale**2 + np.where(problem.noisy, problem.variance, 0))

    rows, inverse = _inverse_hessian(problem, solution)
    place = np.cumsum(rows) - 1
    losses = []
    for group in groups:
        block = inverse[np.ix_(place[group], place[group])]
        losses.append(
            np.mean(abs(np.linalg.solve(block, solution.multipliers[group])) / scale[group])
        )
    # Dividing by the root of a typical cell leaves no unit.
    typical = np.sqrt(problem.prior @ (problem.prior / problem.prior.sum()))
    return Score(
        np.array(losses) / typical, f"{len(groups):,} groups of measurements, left out in turn"
    )


def _inverse_hessian(problem: Problem, solution: Solution) -> tuple[Mask, Array]:
    """The rows that bind, and the inverse of the dual's Hessian over them."""
    rows = ~np.isnan(problem.target) | (solution.multipliers != 0)
    hessian = problem.operator.gram(flexibility(problem, solution, 1e-6))[np.ix_(rows, rows)]
    if problem.variance is not None:
        hessian += np.diag(np.where(problem.noisy, problem.variance, 0)[rows])
    return rows, Cholesky(hessian, _RIDGE).inverse()


def _informative_groups(
    gram: Array, measured: Mask, structural: int, together: Positions | None
) -> list[Positions]:
    rows = np.flatnonzero(measured)
    scale = np.sqrt(gram.diagonal()[rows])
    cosines = gram[np.ix_(rows, rows)] / scale / scale[:, None]
    inverse = Cholesky(cosines.copy(), _RIDGE).inverse()
    free = np.flatnonzero(rows < measured.size - structural)
    if (stay := np.flatnonzero(rows >= measured.size - structural)).size:
        # Under a known total, rows are alike only if what they add to it is.
        cosines -= cosines[:, stay] @ np.linalg.pinv(cosines[np.ix_(stay, stay)]) @ cosines[stay]
        scale = np.sqrt(np.maximum(cosines.diagonal(), 1e-12))
        cosines /= np.outer(scale, scale)
    linked = abs(cosines[np.ix_(free, free)]) > _ALIKE
    if together is not None:
        linked |= together[rows[free], None] == together[rows[free]]
    count, labels = connected_components(sp.csr_array(linked), directed=False)
    groups = [free[labels == label] for label in range(count)]
    least = [np.linalg.eigvalsh(inverse[np.ix_(group, group)])[0] for group in groups]
    return [
        rows[group] for group, value in zip(groups, least, strict=True) if value < 1e-4 / _RIDGE
    ]
