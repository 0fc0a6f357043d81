"""What stays uncertain after a fit: the Laplace (Gaussian) approximation to the posterior."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from netrecover.arrays import Array, Mask
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.inverse.linalg.gram import bilinear_forms, dense_product
from netrecover.inverse.linalg.positive_definite import Cholesky, check_inverse
from netrecover.inverse.linalg.rank import invert_independent
from netrecover.inverse.operators import as_operator
from netrecover.inverse.problem import Problem, Solution
from netrecover.progress import report

_BLOCK_CELLS = 4_000_000
_BAND_WORK = 1e11
_TELLS_APART = 1e-9  # with this share of noise, no row is a combination of the others


def flexibility(problem: Problem, solution: Solution, at_limit: float = 0.0) -> Array:
    """`dx/du`: how readily each unknown moves. At a limit it is `at_limit` times the prior."""
    floor, ceiling = problem.unknown_limits()
    x, prior = solution.x, problem.prior
    inside = (x > floor * (1 + 1e-12)) & (x < ceiling * (1 - 1e-12))
    with np.errstate(all="ignore"):
        rate = np.where(inside, 1 / problem.divergence.curvature(x / prior), at_limit)
    return problem.weighted(np.where(solution.held, 0.0, prior * rate))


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
        self.own = dispersion * flexibility(problem, solution, at_limit=1.0)
        self.shared = sp.csr_array((self.own.size, 0) if shared is None else shared, dtype=float)
        check_inverse(
            int(rows.sum()), "intervals", copies=1 + 2 * self.shared.shape[1] / max(rows.sum(), 1)
        )
        matrix = problem.operator.thinned(self.own)
        matrix = matrix if rows.all() else matrix[rows]
        loadings = dense_product(matrix, self.shared)
        hessian = as_operator(matrix).gram(self.own)
        if self.shared.nnz:
            for band in _bands(len(hessian), loadings.size):
                hessian[band] += loadings[band] @ loadings.T
        np.fill_diagonal(hessian, hessian.diagonal() + noise[rows])
        if (noise[rows] > _TELLS_APART * hessian.diagonal()).all():
            self.inverse = Cholesky(hessian).inverse(overwrite=True)
            self.matrix, self.loadings = matrix, loadings
        else:
            kept, self.inverse = invert_independent(hessian)
            self.matrix, self.loadings = matrix[kept], loadings[kept]

    @cached_property
    def variances(self) -> Array:
        """Of every unknown."""
        before = self.own + self.shared.power(2).sum(axis=1)
        # An unknown's covariance with the rows is `own` times its column, plus `loadings` times
        # its row of `shared`.
        columns, shared = self._transposed, self.shared
        explained = self.own**2 * bilinear_forms(columns, self.inverse, columns)
        if shared.nnz:
            side, inner = np.empty(self.loadings.shape), np.zeros((shared.shape[1],) * 2)
            for band in _bands(len(side), side.size + inner.size):
                side[band] = self.inverse[band] @ self.loadings
                inner += self.loadings[band].T @ side[band]
            explained += 2 * self.own * bilinear_forms(columns, side, shared)
            explained += bilinear_forms(shared, inner, shared)
        return _remaining(before, explained)

    def variances_of(self, sums: sp.csr_array) -> Array:
        """Of each row of `sums @ x`."""
        return np.concatenate([self._regress(block)[0] for block in self._blocks(sums)])

    def times(self, columns: Array) -> Array:
        """The covariance times each column."""
        moved = self._prior_times(columns)
        return moved - self._prior_times(self.matrix.T @ (self.inverse @ (self.matrix @ moved)))

    def gains(self, candidates: sp.csr_array, noise: Array, picks: int) -> tuple[Array, Array]:
        """The summed variance that each candidate row would remove, and a good order for a few.

        The order is greedy: each pick is the best once the earlier picks are measured. It counts
        from 1, and is NaN for the rest.
        """
        exact, squared_norm = self._covariance_norms(candidates)
        variance, useful = exact + noise, exact > 0
        alone = np.divide(squared_norm, variance, out=np.zeros(variance.size), where=useful)

        order, least = np.full(variance.size, np.nan), 1e-7 * variance
        removed = np.zeros((self.own.size, 0))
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

    def _covariance_norms(self, sums: sp.csr_array) -> tuple[Array, Array]:
        """For each row `c`: its variance, and the squared norm of its covariance with the unknowns.

        That covariance is `P (c - A' b)`, for the regression `b` of `c` on the rows. With its
        square multiplied out, no vector over the unknowns is needed.
        """
        own, shared, matrix, squared = self.own, self.shared, self.matrix, self.own**2
        check_inverse(matrix.shape[0], "the best next measurements")
        squares = dense_product(matrix, self._transposed, squared)
        mixed, factor_gram = (
            dense_product(matrix, shared, own),
            dense_product(shared.T.tocsr(), shared),
        )
        variances, norms = [], []
        for block in self._blocks(sums):
            variance, slopes, factors = self._regress(block)
            factors -= slopes @ self.loadings
            overlap = dense_product(block, self._transposed, squared)
            norm = block.power(2) @ squared + np.vecdot(slopes, slopes @ squares - 2 * overlap)
            cross = dense_product(block, shared, own) - slopes @ mixed
            norm += np.vecdot(factors, 2 * cross + factors @ factor_gram)
            variances.append(variance)
            norms.append(np.maximum(norm, 0))
        return np.concatenate(variances), np.concatenate(norms)

    def _regress(self, sums: sp.csr_array) -> tuple[Array, Array, Array]:
        """Each sum's variance, its regression on the rows, and its loadings on `shared`."""
        factors = dense_product(sums, self.shared)
        before = sums.power(2) @ self.own + np.vecdot(factors, factors)
        cross = dense_product(sums, self._transposed, self.own)
        cross += factors @ self.loadings.T
        slopes = cross @ self.inverse
        return _remaining(before, np.vecdot(slopes, cross)), slopes, factors

    def _blocks(self, sums: sp.csr_array) -> Iterator[sp.csr_array]:
        height = max(1, _BLOCK_CELLS // (1 + sum(self.loadings.shape)))
        for top in range(0, max(sums.shape[0], 1), height):
            report("Finding variances", top / (sums.shape[0] + 1))
            yield sums[top : top + height]

    @cached_property
    def _transposed(self) -> sp.csr_array:
        return self.matrix.T.tocsr()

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


def _bands(rows: int, work_each: int) -> Iterator[slice]:
    """Bands of rows for a dense product, of which each takes a second or two and is reported."""
    height = max(int(_BAND_WORK / (work_each + 1)), 1)
    with one_blas_thread.unless_long(rows * work_each):
        for top in range(0, rows, height):
            report("Finding variances", top / rows)
            yield slice(top, top + height)


def _remaining(before: Array, explained: Array) -> Array:
    """A variance after the data, with mere rounding taken as none."""
    after = before - explained
    return np.where(after > 1e-9 * before, after, 0.0)
