"""What stays uncertain after a fit: the Laplace (Gaussian) approximation to the posterior."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from netrecover.arrays import Array, Mask
from netrecover.errors import InputError
from netrecover.inverse.linalg.gram import quadratic_forms
from netrecover.inverse.linalg.positive_definite import MAX_DENSE_ROWS, Cholesky
from netrecover.inverse.linalg.rank import independent_in_gram
from netrecover.inverse.operators import as_operator
from netrecover.inverse.problem import Problem, Solution

_BLOCK_CELLS = 4_000_000


def flexibility(problem: Problem, solution: Solution, at_limit: float = 0.0) -> Array:
    """`dx/du`: how readily each unknown moves. At a limit it is `at_limit` times the prior."""
    floor, ceiling = problem.unknown_limits()
    x, prior = solution.x, problem.prior
    inside = (x > floor * (1 + 1e-12)) & (x < ceiling * (1 - 1e-12))
    with np.errstate(all="ignore"):
        rate = np.where(inside, 1 / problem.divergence.curvature(x / prior), at_limit)
    return problem.weighted(np.where(solution.held, 0.0, prior * rate))


def check_rows(rows: int, what: str) -> None:
    """Refuse what needs the inverse of the Hessian, where that is too large to hold."""
    if rows > MAX_DENSE_ROWS:
        raise InputError(f"The limit for {what} is {MAX_DENSE_ROWS:,} measurements, not {rows:,}.")


class Posterior:
    """The covariance `P - P A' (A P A' + noise)^-1 A P`, where `P` is the prior's.

    `P` is `dispersion` times the flexibility on the diagonal, plus `shared shared'`. A row with
    two limits counts as a reading spread evenly between them; one limit counts for nothing.
    """

    def __init__(
        self, problem: Problem, solution: Solution, dispersion: float, shared: sp.sparray | None
    ) -> None:
        lower, upper = problem.row_limits()
        noise = (upper - lower) ** 2 / 12
        noise = np.where(problem.noisy, np.minimum(problem.noise * dispersion, noise), noise)
        rows: Mask = np.isfinite(noise)
        check_rows(int(rows.sum()), "intervals")
        self.own = dispersion * flexibility(problem, solution, at_limit=1.0)
        self.shared = sp.csr_array((self.own.size, 0) if shared is None else shared)
        matrix = problem.operator.tosparse()[rows]
        loadings = (matrix @ self.shared).toarray()
        hessian = as_operator(matrix).gram(self.own) + loadings @ loadings.T + np.diag(noise[rows])
        kept = independent_in_gram(hessian)
        self.matrix, self.loadings = matrix[kept], loadings[kept]
        self.inverse = Cholesky(hessian[np.ix_(kept, kept)]).inverse()

    @cached_property
    def variances(self) -> Array:
        """Of every unknown."""
        before = self.own + self.shared.power(2).sum(axis=1)
        # Each unknown's covariance with the rows is `[I, loadings]` times its column of this.
        columns = sp.vstack([self.matrix @ sp.diags_array(self.own), self.shared.T], format="csc")
        side = self.inverse @ self.loadings
        middle = np.block([[self.inverse, side], [side.T, self.loadings.T @ side]])
        return _remaining(before, quadratic_forms(columns, middle))

    def variances_of(self, sums: sp.csr_array) -> Array:
        """Of each row of `sums @ x`."""
        factors = (sums @ self.shared).toarray()
        before = sums.power(2) @ self.own + np.vecdot(factors, factors)
        cross = (
            sums @ sp.diags_array(self.own) @ self.matrix.T
        ).toarray() + factors @ self.loadings.T
        return _remaining(before, np.vecdot(cross @ self.inverse, cross))

    def times(self, columns: Array) -> Array:
        """The covariance times each column."""
        moved = self._prior_times(columns)
        return moved - self._prior_times(self.matrix.T @ (self.inverse @ (self.matrix @ moved)))

    def gains(self, candidates: sp.csr_array, noise: Array, picks: int) -> tuple[Array, Array]:
        """The summed variance that each candidate row would remove, and a good order for a few.

        The order is greedy: each pick is the best once the earlier picks are measured. It counts
        from 1, and is NaN for the rest.
        """
        exact = self.variances_of(candidates)
        variance, useful = exact + noise, exact > 0
        squared_norm = np.zeros(variance.size)
        width = max(1, _BLOCK_CELLS // self.own.size)
        for block in np.array_split(np.flatnonzero(useful), useful.sum() // width + 1):
            squared_norm[block] = (self.times(candidates[block].T.toarray()) ** 2).sum(axis=0)
        alone = np.divide(squared_norm, variance, out=np.zeros(variance.size), where=useful)

        order, removed, least = (
            np.full(variance.size, np.nan),
            np.zeros((self.own.size, 0)),
            1e-7 * variance,
        )
        for place in range(1, picks + 1):
            useful &= variance > least
            gains = np.divide(squared_norm, variance, out=np.zeros(variance.size), where=useful)
            if not gains.max(initial=0) > 1e-9 * alone.max(initial=0):
                break
            pick = int(gains.argmax())
            row = candidates[[pick]].T.toarray()
            shift = (self.times(row) - removed @ (removed.T @ row)) / np.sqrt(variance[pick])
            twice = self.times(shift) - removed @ (removed.T @ shift)
            overlap = (candidates @ shift)[:, 0]
            squared_norm += overlap * (overlap * (shift**2).sum() - 2 * (candidates @ twice)[:, 0])
            variance = variance - overlap**2
            order[pick], useful[pick], removed = place, False, np.hstack([removed, shift])
        return alone, order

    def _prior_times(self, columns: Array) -> Array:
        return self.own[:, None] * columns + self.shared @ (self.shared.T @ columns)


def interval_ends(
    centre: Array, sd: Array, least: Array, most: Array, level: float, freedom: float
) -> tuple[Array, Array]:
    """Central intervals with this mean and sd, kept from `least` to `most`.

    Above a finite least value the law is a gamma, which is skewed as small flows are. The
    least value itself is included where a Poisson count this uncertain may well be zero. Finite
    `freedom` widens the interval for an estimated variance, as Student's t does.
    """
    from scipy import special

    tail = (1 - level) / 2
    normal = -special.ndtri(tail)
    sd = sd * (1.0 if np.isinf(freedom) else -special.stdtrit(freedom, tail) / normal)
    low, high = centre - normal * sd, centre + normal * sd
    above = centre - least
    skewed = (above > 1e-2 * sd) & (above < 1e3 * sd)
    shape, scale = (above[skewed] / sd[skewed]) ** 2, sd[skewed] ** 2 / above[skewed]
    # The quantiles are smooth in the shape, and a table is far quicker than a million of them.
    grid = np.geomspace(1e-4, 1e6, 4000) if shape.size > 4000 else np.unique(np.append(shape, 1))
    tables = [np.cbrt(special.gammaincinv(grid, p) / grid) for p in (tail, 1 - tail)]
    ends = [shape * scale * np.interp(np.log(shape), np.log(grid), table) ** 3 for table in tables]
    low[skewed] = least[skewed] + np.where(np.exp(-shape) > tail, 0.0, ends[0])
    high[skewed] = np.where(shape < 0.1, high[skewed], least[skewed] + ends[1])
    return np.clip(np.minimum(low, centre), least, most), np.clip(
        np.maximum(high, centre), least, most
    )


def _remaining(before: Array, explained: Array) -> Array:
    """A variance after the data, with mere rounding taken as none."""
    after = before - explained
    return np.where(after > 1e-9 * before, after, 0.0)
