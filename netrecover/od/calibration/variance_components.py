"""How large each source of error is: variance components, by marginal likelihood."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from netrecover.arrays import Array, Mask
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.inverse.solver.newton import Objective, Point, minimize

# Before the counts speak, a log variance is normal with this spread: a standard deviation may
# well be three times, or a third of, what is expected.
_SPREAD = 2.0
# A prior that is good, or bad, in one way tends to be so in the others.
_COMMON_SPREAD = 1.5
_WALL = 25.0
_LONGEST_STEP = 3.0


class VariancePrior(NamedTuple):
    """A source's standard deviation before the counts: expected, and the most that is credible."""

    expected: float
    most: float = np.inf
    of_prior: bool = False


@dataclass(frozen=True, eq=False)
class VarianceComponents:
    """The covariance that each source of error gives the measurements, at unit variance.

    A source is given as `B` of `B B'` in `roots`, whole in `grams`, or as a diagonal.
    """

    roots: dict[str, Array]
    grams: dict[str, Array]
    diagonals: dict[str, Array]

    @property
    def names(self) -> list[str]:
        return [*self.roots, *self.grams, *self.diagonals]

    def take(self, rows: Mask) -> VarianceComponents:
        """The sources of some measurements only."""
        if rows.all():
            return self
        return VarianceComponents(
            {name: root[rows] for name, root in self.roots.items()},
            {name: gram[np.ix_(rows, rows)] for name, gram in self.grams.items()},
            {name: diagonal[rows] for name, diagonal in self.diagonals.items()},
        )

    def shared(self, variances: dict[str, float]) -> Array:
        """The covariance of all sources but the diagonal ones."""
        total = sum(variances[name] * gram for name, gram in self.grams.items())
        if self.roots:
            root = np.hstack([np.sqrt(variances[name]) * b for name, b in self.roots.items()])
            total += root @ root.T
        return np.asarray(total)

    def own(self, variances: dict[str, float]) -> Array:
        """The variance from the diagonal sources."""
        return np.sum([variances[name] * each for name, each in self.diagonals.items()], axis=0)


def learn_variances(
    sources: VarianceComponents,
    residuals: Array,
    known: Array,
    beliefs: dict[str, VariancePrior],
    start: dict[str, float],
) -> dict[str, float]:
    """The likeliest variances, given residuals that also have the `known` variances."""
    names = sources.names
    likelihood = _Likelihood(sources, residuals, known, [beliefs[name] for name in names])
    # This only steers the next linearisation, which starts from where it stops.
    outcome = minimize(likelihood, np.log([start[name] for name in names]), 0.1, max_iter=12)
    return dict(zip(names, np.exp(outcome.point.position).tolist(), strict=True))


class _Likelihood(Objective):
    """Minus the log posterior of the log variances. Steps use the average information."""

    def __init__(
        self,
        sources: VarianceComponents,
        residuals: Array,
        known: Array,
        beliefs: list[VariancePrior],
    ) -> None:
        self.residuals, self.known, self.names = residuals, known, sources.names
        expected, most, of_prior = np.array(beliefs, dtype=float).T
        self.centre, self.ceiling = 2 * np.log(expected), 2 * np.log(most)
        spread = _SPREAD**2 * np.eye(len(beliefs)) + _COMMON_SPREAD**2 * np.outer(
            of_prior, of_prior
        )
        self.precision = np.linalg.inv(spread)
        thin = {name: root for name, root in sources.roots.items() if root.shape[1] <= 12}
        wide = {name: b @ b.T for name, b in sources.roots.items() if name not in thin}
        self.sources = VarianceComponents(thin, wide | sources.grams, sources.diagonals)

    def evaluate(self, position: Array) -> Point:
        sources, variances = self.sources, dict(zip(self.names, np.exp(position), strict=True))
        covariance = sources.shared(variances)
        covariance[np.diag_indices_from(covariance)] += sources.own(variances) + self.known
        factor = Cholesky(covariance)
        inverse = factor.inverse()
        weights = inverse @ self.residuals
        terms: dict[str, tuple[Any, Array]]
        terms = {n: (np.vdot(inverse @ b, b), b @ (weights @ b)) for n, b in sources.roots.items()}
        terms |= {n: (np.vdot(inverse, gram), gram @ weights) for n, gram in sources.grams.items()}
        terms |= {n: (inverse.diagonal() @ d, d * weights) for n, d in sources.diagonals.items()}
        traces = np.array([variances[name] * terms[name][0] for name in self.names])
        images = np.array([variances[name] * terms[name][1] for name in self.names])
        value = np.log(factor.factor.diagonal() / factor.scale).sum() + self.residuals @ weights / 2
        gradient = (traces - images @ weights) / 2
        curvature = images @ inverse @ images.T / 2 + np.diag(np.maximum(gradient, 0))

        away, excess = position - self.centre, np.maximum(position - self.ceiling, 0)
        value += (away @ self.precision @ away + _WALL * excess @ excess) / 2
        gradient += self.precision @ away + _WALL * excess
        curvature += self.precision + np.diag(_WALL * (excess > 0))
        step = -np.linalg.solve(curvature, gradient)
        return Point(position, value, gradient, -gradient @ step, state=step)

    def direction(self, point: Point) -> Array:
        return np.asarray(point.state)

    def longest_step(self, point: Point, direction: Array) -> float:
        return float(_LONGEST_STEP / max(abs(direction).max(), _LONGEST_STEP))
