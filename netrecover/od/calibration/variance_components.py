"""How large each source of error is: variance components, by marginal likelihood."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from netrecover.arrays import Array, Mask
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.inverse.solver.newton import Objective, Point, minimize

# A prior or a network that is good, or bad, in one way tends to be so in the others.
_COMMON_SPREAD = 1.5
_WALL = 25.0
_LONGEST_STEP = 3.0
_THIN = 12
_SINGLE_PRECISION = 2e-6


class VariancePrior(NamedTuple):
    """A source's standard deviation before the counts: expected, and the limits of the credible.

    The log variance is normal with this `spread`. At 2, the standard deviation may well be three
    times, or a third of, what is expected. Sources of one `group`, other than 0, also rise
    and fall together.
    """

    expected: float
    most: float = np.inf
    group: int = 0
    spread: float = 2.0
    least: float = 1e-30


@dataclass(frozen=True, eq=False)
class VarianceComponents:
    """The covariance that each source of error gives the measurements, at unit variance.

    That is the sum of `B B'` for its `B` in `roots`, its matrix in `grams` and its diagonal.
    """

    roots: dict[str, Array] = field(default_factory=dict)
    grams: dict[str, Array] = field(default_factory=dict)
    diagonals: dict[str, Array] = field(default_factory=dict)

    def __or__(self, other: VarianceComponents) -> VarianceComponents:
        return VarianceComponents(
            self.roots | other.roots, self.grams | other.grams, self.diagonals | other.diagonals
        )

    @property
    def names(self) -> list[str]:
        return list(self.roots | self.grams | self.diagonals)

    def take(self, rows: Mask) -> VarianceComponents:
        """The same for some measurements only, with its grams in double precision."""
        return VarianceComponents(
            {name: root[rows] for name, root in self.roots.items()},
            {
                name: gram[rows][:, rows].astype(float, order="C")
                for name, gram in self.grams.items()
            },
            {name: diagonal[rows] for name, diagonal in self.diagonals.items()},
        )

    def multiplied_out(self) -> VarianceComponents:
        """The same with wide roots as grams, which is quicker when it is used many times."""
        thin = {n: root.astype(float) for n, root in self.roots.items() if root.shape[1] <= _THIN}
        wide = {name: _outer(root) for name, root in self.roots.items() if name not in thin}
        return VarianceComponents(thin, wide | self.grams, self.diagonals)

    def covariance(self, variances: dict[str, float], known: Array) -> Array:
        """That of the sources in `variances`, with the `known` variances on its diagonal."""
        total = np.diag(known + self._sum(self.diagonals, variances))
        thin = [np.zeros((known.size, 0))]
        for name in filter(variances.__contains__, self.roots):
            if (root := self.roots[name]).shape[1] <= _THIN:
                thin.append(np.sqrt(variances[name]) * root.astype(float))
            else:
                total += variances[name] * _outer(root)
        total += _outer(np.hstack(thin))
        for name in filter(variances.__contains__, self.grams):
            total += float(variances[name]) * self.grams[name]
        return total

    def times(self, weights: Array) -> dict[str, Array]:
        """Each source's covariance times a vector, or times each column of a matrix."""
        images = dict.fromkeys(self.names, np.zeros(weights.shape))
        images |= {n: b @ (b.T @ weights.astype(b.dtype)) for n, b in self.roots.items()}
        images |= {name: gram @ weights for name, gram in self.grams.items()}
        return images | {n: images[n] + (d * weights.T).T for n, d in self.diagonals.items()}

    def marginal(self, variances: dict[str, float]) -> Array | float:
        """The diagonal of `covariance`, with nothing known."""
        diagonals = [
            {name: np.vecdot(root, root) for name, root in self.roots.items()},
            {name: gram.diagonal() for name, gram in self.grams.items()},
            self.diagonals,
        ]
        return sum(self._sum(parts, variances) for parts in diagonals)

    @staticmethod
    def _sum(parts: dict[str, Array], variances: dict[str, float]) -> Array | float:
        return sum(variances[name] * part for name, part in parts.items() if name in variances)


def _outer(root: Array) -> Array:
    with one_blas_thread.unless_long(len(root) * root.size):
        gram = root @ root.T
    if root.dtype == np.float32:  # rounding must not leave a negative variance
        gram[np.diag_indices_from(gram)] *= 1 + _SINGLE_PRECISION
    return gram


def learn_variances(
    components: VarianceComponents,
    residuals: Array,
    known: Array,
    beliefs: dict[str, VariancePrior],
    start: dict[str, float],
) -> dict[str, float]:
    """The likeliest variances, given residuals that also have the `known` variances.

    `residuals` may have a row for each of several independent times.
    """
    names = components.names
    likelihood = _Likelihood(components, residuals, known, [beliefs[name] for name in names])
    # This only steers the next linearisation, which starts from where it stops.
    outcome = minimize(likelihood, np.log([start[name] for name in names]), 0.1, max_iter=8)
    return dict(zip(names, np.exp(outcome.point.position).tolist(), strict=True))


class _Likelihood(Objective):
    """Minus the log posterior of the log variances. Steps use the average information matrix."""

    def __init__(
        self,
        components: VarianceComponents,
        residuals: Array,
        known: Array,
        beliefs: list[VariancePrior],
    ) -> None:
        self.residuals, self.known, self.names = np.atleast_2d(residuals).T, known, components.names
        expected, most, group, spread, least = np.array(beliefs, dtype=float).T
        self.centre, *self.limits = 2 * np.log([expected, least, most])
        common = _COMMON_SPREAD**2 * ((group[:, None] == group) & (group > 0))
        self.precision = np.linalg.inv(np.diag(spread**2) + common)
        self.components = components.multiplied_out()

    def evaluate(self, position: Array) -> Point:
        parts, variances = self.components, dict(zip(self.names, np.exp(position), strict=True))
        factor = Cholesky(parts.covariance(variances, self.known))
        half_log_det = np.log(factor.factor.diagonal() / factor.scale).sum()
        inverse, times = factor.inverse(), self.residuals.shape[1]
        weights = inverse @ self.residuals
        traces: dict[str, Any]
        traces = {name: np.vdot(inverse @ root, root) for name, root in parts.roots.items()}
        traces |= {name: np.vdot(inverse, gram) for name, gram in parts.grams.items()}
        traces |= {n: traces.get(n, 0) + inverse.diagonal() @ d for n, d in parts.diagonals.items()}
        products = parts.times(weights)
        images = np.array([variances[name] * products[name].T for name in self.names])
        flat = images.reshape(len(images), -1)
        value = times * half_log_det + np.vdot(self.residuals, weights) / 2
        expected = times * np.array([variances[name] * traces[name] for name in self.names])
        gradient = (expected - flat @ weights.T.ravel()) / 2
        curvature = (images.reshape(-1, len(inverse)) @ inverse).reshape(flat.shape) @ flat.T / 2
        curvature += np.diag(np.maximum(gradient, 0))

        away, excess = position - self.centre, position - np.clip(position, *self.limits)
        value += (away @ self.precision @ away + _WALL * excess @ excess) / 2
        gradient += self.precision @ away + _WALL * excess
        curvature += self.precision + np.diag(_WALL * (excess != 0))
        step = -np.linalg.solve(curvature, gradient)
        return Point(position, value, gradient, -gradient @ step, state=step)

    def direction(self, point: Point) -> Array:
        return np.asarray(point.state)

    def longest_step(self, point: Point, direction: Array) -> float:
        return float(_LONGEST_STEP / max(abs(direction).max(), _LONGEST_STEP))
