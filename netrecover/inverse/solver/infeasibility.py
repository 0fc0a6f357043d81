"""Why no answer fits: an irreducible infeasible subset of rows, with a Farkas certificate."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Positions
from netrecover.errors import InfeasibleError
from netrecover.inverse.operators import scatter
from netrecover.inverse.problem import Problem
from netrecover.labels import listing, show

_LEAST_CONFLICT = 1e-10
_MAX_ROWS_TO_PRUNE = 60
_TOLERANCES = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


@dataclass(frozen=True, eq=False)
class Conflict:
    """Rows that cannot all hold, and the weights that prove it.

    `gap` is the least `weights . y` that the rows' limits allow, less the greatest
    `weights . A x` that the unknowns' limits allow.
    """

    rows: Positions
    weights: Array
    gap: float


def find_conflict(problem: Problem, suspicion: Array) -> Conflict | None:
    """A conflict, sought first among the rows with the greatest `suspicion`; or None."""
    lower, upper = problem.row_limits()
    if (crossed := np.flatnonzero(lower > upper)[:1]).size:
        return Conflict(crossed, np.ones(1), float((lower - upper)[crossed[0]]))
    limited = np.flatnonzero(np.isfinite(lower) | np.isfinite(upper))
    order = limited[np.argsort(-suspicion[limited], kind="stable")]
    search, count = _Search(problem), 32
    while (conflict := search.among(order[:count])) is None and count < order.size:
        count *= 4
    if conflict is None or conflict.rows.size > _MAX_ROWS_TO_PRUNE:
        return conflict
    for row in conflict.rows[np.argsort(abs(conflict.weights) * search.size[conflict.rows])]:
        if row in conflict.rows:
            conflict = search.among(conflict.rows[conflict.rows != row]) or conflict
    return conflict


def refusal(problem: Problem, conflict: Conflict, labels: pd.Index | None) -> InfeasibleError:
    """The error for a conflict. Rows past the end of `labels` are totals."""
    named = len(problem.target) if labels is None else len(labels)
    kept = conflict.rows < named
    positions = conflict.rows[kept].tolist()
    rows = positions if labels is None else labels[positions].tolist()
    shortfall = conflict.gap / abs(conflict.weights[kept] if kept.any() else conflict.weights).sum()
    lower, upper = problem.row_limits()
    values = [
        f"{show(row)} ({_limits(lower[at], upper[at])})"
        for row, at in zip(rows, positions, strict=True)
    ]
    restricted = any(
        part is not None for part in (problem.floor, problem.ceiling, problem.prior_variance)
    )
    given = [
        *([] if kept.all() else [f"the total of {problem.target[-1]:.10g}"]),
        *(["the limits on the unknowns"] if restricted else []),
        *([] if problem.prior.all() else ["the zeros in the prior"]),
    ]
    given_text = f", given {' and '.join(given)}" if given else ""
    if not rows:
        message = f"No answer fits {' and '.join(given)}: it is out of reach by {shortfall:.4g}."
    elif len(rows) == 1:
        message = (
            f"No non-negative answer meets {values[0]}{given_text}: it is out of reach by "
            f"{shortfall:.4g}. Check it, leave it out, or treat it as noisy."
        )
    else:
        message = (
            f"These measurements conflict{given_text}: {listing(values, 8)}. At least one is off "
            f"by {shortfall:.4g} or more. Check them, leave one out, or treat them as noisy."
        )
    certificate = dict(zip(rows, conflict.weights[kept].tolist(), strict=True))
    if not kept.all():
        certificate["total"] = float(conflict.weights[~kept].sum())
    return InfeasibleError(message, rows, float(shortfall), certificate)


def _limits(lower: float, upper: float) -> str:
    if lower == upper:
        return f"{lower:.10g}"
    ends = [("at least", lower), ("at most", upper)]
    return " and ".join(f"{word} {end:.10g}" for word, end in ends if np.isfinite(end))


class _Search:
    """Finds the least relative miss of some rows. If it is not zero, its gradient is a proof."""

    def __init__(self, problem: Problem) -> None:
        self.size = row_sizes(problem)
        self.matrix = sp.diags_array(1 / self.size) @ problem.operator.tosparse()
        self.lower, self.upper = (end / self.size for end in problem.row_limits())
        self.floor, self.ceiling = problem.unknown_limits()
        self.rounding = 1e-12 * abs(self.matrix).max(axis=0).toarray()

    def among(self, rows: Positions) -> Conflict | None:
        """A conflict within these rows, or None."""
        if not rows.size:
            return None
        rows = np.sort(rows)
        columns = _distinct_columns(self.matrix[rows], self.floor, self.ceiling)
        miss, weights = _greatest_miss(*columns, self.lower[rows], self.upper[rows])
        if miss < _LEAST_CONFLICT:
            return None
        conflict = self._checked(rows, weights)
        # Nearly dependent rows blur a linear program's duals; least squares keeps its digits.
        if conflict is None and rows.size**2 * columns[0].shape[1] <= 1e8:
            weights = _squared_miss(*columns, self.lower[rows], self.upper[rows])
            return self._checked(rows, weights)
        return conflict

    def _checked(self, rows: Positions, weights: Array) -> Conflict | None:
        """The conflict, if the weights prove one."""
        used = abs(weights) > 1e-14 * abs(weights).max()
        if not used.any():
            return None
        rows, weights = rows[used], weights[used] / abs(weights).max()
        matrix = self.matrix[rows]
        effect = weights @ matrix
        moving = abs(effect) > 1e-10 * (abs(weights) @ abs(matrix)) + self.rounding
        greatest = effect[moving] @ np.where(effect > 0, self.ceiling, self.floor)[moving]
        gap = weights @ np.where(weights > 0, self.lower[rows], self.upper[rows]) - greatest
        if not gap > _LEAST_CONFLICT / 2 * abs(weights).sum():
            return None
        weights = weights / self.size[rows]
        return Conflict(rows, weights / abs(weights).max(), float(gap / abs(weights).max()))


def _greatest_miss(
    matrix: sp.csc_array, floor: Array, ceiling: Array, lower: Array, upper: Array
) -> tuple[float, Array]:
    """The least that the worst row must miss by (NaN if the program fails), and the duals.

    By column generation: an optimum moves few unknowns off their floors.
    """
    from scipy.optimize import linprog

    base = matrix @ floor
    sides = np.concatenate([base - lower, upper - base])
    given = np.isfinite(sides)
    batch = 500 + 5 * lower.size
    joined = np.arange(floor.size) % -(-floor.size // batch) == 0
    while True:
        both = sp.vstack([-matrix[:, joined], matrix[:, joined]], format="csr")[given]
        answer = linprog(
            np.append(np.zeros(both.shape[1]), 1.0),
            A_ub=sp.hstack([both, -np.ones((both.shape[0], 1))]),
            b_ub=sides[given],
            bounds=np.append((ceiling - floor)[joined], np.inf)[:, None].clip([0, 0], [0, np.inf]),
            # On nearly dependent rows the simplex method can circle for ever.
            options=_TOLERANCES | {"maxiter": 2000 + 30 * both.shape[0]},
        )
        if answer.status != 0:
            return np.nan, np.zeros(lower.size)
        duals = scatter(-answer.ineqlin.marginals, given)
        weights = duals[: lower.size] - duals[lower.size :]
        wanted = np.where(joined | (ceiling == floor), 0.0, weights @ matrix)
        if answer.fun < _LEAST_CONFLICT or wanted.max() <= 1e-13:
            return answer.fun, weights
        best = np.argsort(-wanted)[:batch]
        joined[best[wanted[best] > 0]] = True


def _squared_miss(
    matrix: sp.csc_array, floor: Array, ceiling: Array, lower: Array, upper: Array
) -> Array:
    """What each row misses by where the sum of squared misses is least."""
    from scipy.optimize import lsq_linear

    columns = np.hstack([matrix.toarray(), -np.eye(lower.size)])
    least, most = np.append(floor, lower), np.append(ceiling, upper)
    free = least < most
    target = -columns[:, ~free] @ least[~free]
    answer = lsq_linear(columns[:, free], target, (least[free], most[free]), "bvls", tol=1e-16)
    between = columns[:, free][:, answer.active_mask == 0]
    return between @ np.linalg.lstsq(between, answer.fun)[0] - answer.fun


def row_sizes(problem: Problem) -> Array:
    """The size of each row's terms: from its data, or else the prior at the level of the data."""
    data = np.array([problem.target, *problem.row_limits()])
    given = np.where(np.isfinite(data), abs(data), 0.0).max(axis=0)
    terms = problem.operator.magnitude().forward(problem.prior)
    known = (given > 0) & (terms > 0)
    level = np.median(given[known] / terms[known]) if known.any() else 1.0
    sizes = np.maximum(given, 1e-3 * level * terms)
    return np.where(sizes > 0, sizes, 1.0)


def _distinct_columns(
    matrix: sp.csr_array, floor: Array, ceiling: Array
) -> tuple[sp.csc_array, Array, Array]:
    """Equal columns as one with their limits summed, each scaled to a greatest entry of 1."""
    fingerprints = np.random.default_rng(0).uniform(1, 2, (2, matrix.shape[0])) @ matrix
    _, first, group = np.unique(
        fingerprints[0] + 1j * fingerprints[1], return_index=True, return_inverse=True
    )
    distinct = sp.csc_array(matrix)[:, first]
    scale = abs(distinct).max(axis=0).toarray()
    scale[scale < 1e-200] = 1
    limits = (scale * np.bincount(group, limit) for limit in (floor, ceiling))
    return distinct @ sp.diags_array(1 / scale), *limits
