"""How well a fit predicts measurements that are left out of it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from netrecover.arrays import Array, Mask, Positions
from netrecover.inverse.inference.posterior import flexibility
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.inverse.linalg.positive_definite import (
    MAX_INVERSE_ROWS,
    Cholesky,
    check_inverse,
    to_unit_diagonal,
)
from netrecover.inverse.operators import SparseOperator, scatter
from netrecover.inverse.problem import Problem, Solution
from netrecover.inverse.selection import Score
from netrecover.inverse.solve import solve
from netrecover.parallel import parallel_map
from netrecover.progress import counted, report

Repose = Callable[[Problem, Positions], Problem]

# With this ridge, a row that the others imply has an inverse near its reciprocal.
_RIDGE = 1e-10
_ALIKE = 0.95
_FOLDS = 8
_ENOUGH_GROUPS = 400


def leave_one_out(problem: Problem, solution: Solution) -> dict[str, Array]:
    """Per row, to first order: what leaving it out does, per unit dispersion.

    Rows with no target get NaN.
    """
    check_inverse(len(problem.target), "leave-one-out residuals", copies=2)
    rows, inverse = _inverse_gram(problem, solution)
    variance = problem.noise[rows]
    multipliers, diagonal = solution.multipliers[rows], inverse.diagonal().copy()
    residual = multipliers / diagonal
    columns = {
        "residual": residual,
        "z": multipliers / np.sqrt(diagonal),
        "leverage": np.clip(1 - variance * diagonal, 0, 1),
        "influence": residual**2
        * np.maximum(diagonal - np.square(inverse, out=inverse) @ variance, 0),
    }
    # Where no unknown can move, the prediction is the fit, with or without the row.
    frozen = problem.operator.gram_diagonal(flexibility(problem, solution)) == 0
    columns = {
        name: np.where(frozen, 0.0, scatter(values, rows)) for name, values in columns.items()
    }
    noisy = frozen & problem.noisy
    columns["residual"][noisy] = (problem.target - solution.fitted)[noisy]
    columns["z"][noisy] = columns["residual"][noisy] / np.sqrt(problem.noise[noisy])
    return {name: np.where(np.isnan(problem.target), np.nan, c) for name, c in columns.items()}


@one_blas_thread
def held_out_score(
    problem: Problem,
    solution: Solution,
    structural: int = 0,
    together: Positions | None = None,
    kept: Mask | None = None,
    repose: Repose | None = None,
) -> Score:
    """The error in predicting groups of measurements from refits without them, in prior sds.

    A measurement that the others imply is predicted alike by every divergence, so only groups
    whose removal lowers the rank count. Rows that are nearly the same leave together, and so do
    rows with equal values of `together`. The last `structural` rows never leave, nor do those
    that are `kept`. See `predict_held_out` for `repose`.
    """
    if len(problem.target) > MAX_INVERSE_ROWS:
        return Score([], f"more than {MAX_INVERSE_ROWS:,} measurements are too many to hold out")
    copies = 1 if isinstance(problem.operator, SparseOperator) else 2
    check_inverse(len(problem.target), "held-out scores", copies)
    weights = np.where(np.less(*problem.unknown_limits()), problem.prior, 0.0)
    gram = problem.operator.gram(problem.weighted(weights))
    variance = gram.diagonal().copy()
    measured = ~np.isnan(problem.target) & (variance > 0)
    groups = _informative_groups(gram, measured, structural, together)
    groups = [group for group in groups if kept is None or not kept[group].any()]
    del gram  # the refits need the memory
    if len(groups) < 2:
        return Score([], "too few measurements add anything that the others do not imply")
    variance += problem.noise
    # With a typical cell as the dispersion, the losses have no unit.
    sd = np.sqrt(variance * (problem.prior @ (problem.prior / problem.prior.sum())))

    # Many groups settle the score in fewer refits.
    count = min(len(groups), _FOLDS, -(-_FOLDS * _ENOUGH_GROUPS // len(groups)))
    folds = [groups[first::_FOLDS] for first in range(count)]
    predicted = predict_held_out(
        problem, [np.concatenate(fold) for fold in folds], solution, repose
    )
    misses = abs(predicted - problem.target)
    losses = [np.mean(misses[group] / sd[group]) for fold in folds for group in fold]
    return Score(losses, f"{len(losses):,} groups of measurements, held out in {count} refits")


def predict_held_out(
    problem: Problem,
    folds: list[Positions],
    solution: Solution | None = None,
    repose: Repose | None = None,
) -> Array:
    """Cross-validation: each fold's rows as a refit without them has them, and NaN for the rest.

    The refits start from `solution`. If the rows helped to make the prior, `repose` gives the
    problem that the other rows would have made.
    """
    start = None if solution is None else solution.multipliers
    predicted = np.full(len(problem.target), np.nan)
    refits = parallel_map(partial(_fit_without, problem, start, repose), folds)
    for rows, fitted in zip(folds, counted("Holding out", refits, len(folds)), strict=True):
        predicted[rows] = fitted[rows]
    return predicted


def _fit_without(
    problem: Problem, start: Array | None, repose: Repose | None, rows: Positions
) -> Array:
    target, problem = problem.target, problem if repose is None else repose(problem, rows)
    out = np.isin(np.arange(len(problem.target)), rows)
    absent = {"target": np.nan, "lower": -np.inf, "upper": np.inf}
    fields = {
        name: np.where(out, none, values)
        for name, none in absent.items()
        if (values := getattr(problem, name)) is not None
    }
    return solve(problem.replace(**fields), start).fitted + np.nan_to_num(target - problem.target)


def _inverse_gram(problem: Problem, solution: Solution) -> tuple[Mask, Array]:
    """The rows that bind, and the inverse of their Gram matrix under the secants."""
    rows = ~np.isnan(problem.target) | (solution.multipliers != 0)
    hessian = problem.operator.gram(_secants(problem, solution))
    hessian = hessian if rows.all() else hessian[np.ix_(rows, rows)]
    np.fill_diagonal(hessian, hessian.diagonal() + problem.noise[rows])
    return rows, Cholesky(hessian, _RIDGE).inverse(overwrite=True)


def _secants(problem: Problem, solution: Solution) -> Array:
    """Each unknown's move from the prior, per unit of slope.

    The fit is the least-squares one under these weights. Leaving a row out moves unknowns back
    towards the prior, which the tangents at the fit would predict badly for extreme ratios.
    """
    slopes, move = problem.operator.adjoint(solution.multipliers), solution.x - problem.prior
    moved = (abs(move) > 1e-6 * problem.prior) & (move * slopes > 0) & ~solution.held
    return np.divide(move, slopes, out=flexibility(problem, solution, 1e-6), where=moved)


def _informative_groups(
    gram: Array, measured: Mask, structural: int, together: Positions | None
) -> list[Positions]:
    """The groups of alike rows that the other rows do not imply. `gram` is overwritten."""
    gram[~measured] = gram[:, ~measured] = 0
    to_unit_diagonal(gram)
    fixed = np.arange(measured.size) >= measured.size - structural
    free = np.flatnonzero(measured & ~fixed)
    labels = _alike(gram, free, np.flatnonzero(measured & fixed), together)
    inverse = Cholesky(gram, _RIDGE).inverse(overwrite=True)
    groups = np.split(free[np.argsort(labels, kind="stable")], np.cumsum(np.bincount(labels)))[:-1]
    least = [np.linalg.eigvalsh(inverse[np.ix_(group, group)])[0] for group in groups]
    return [group for group, value in zip(groups, least, strict=True) if value < 1e-4 / _RIDGE]


def _alike(
    cosines: Array, free: Positions, fixed: Positions, together: Positions | None
) -> Positions:
    """A group for each `free` row. Beside a total, rows are alike if what they add to it is."""
    cross = cosines[np.ix_(free, fixed)]
    slopes = cross @ np.linalg.pinv(cosines[np.ix_(fixed, fixed)])
    scale = np.sqrt(np.maximum(1 - np.vecdot(slopes, cross), 1e-12))
    links = []
    for block in np.array_split(np.arange(free.size), free.size // 200 + 1):
        residual = cosines[free[block]][:, free] - slopes[block] @ cross.T
        linked = abs(residual) > _ALIKE * scale[block, None] * scale
        if together is not None:
            linked |= together[free[block], None] == together[free]
        links.append(sp.csr_array(linked))
        report()
    return connected_components(sp.vstack(links), directed=False)[1]
