"""The problem that every feature poses, and its answer, as arrays."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from netrecover.arrays import Array, Mask
from netrecover.divergence import Divergence
from netrecover.inverse.operators import Operator


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise `sum q phi(x / q) / prior_variance + sum (A x - target)^2 / (2 variance)`.

    Attributes
    ----------
    operator
        `A`, of measurements by unknowns.
    target
        Each row's measured value, or NaN for none.
    prior
        `q`. A zero keeps its unknown at zero.
    variance
        Each row's `sd^2 / dispersion`. Zero, or None, makes a row exact.
    lower, upper
        Limits on each row's `A x`; infinite where there is none.
    prior_variance
        Each unknown's prior variance relative to the usual: one over its confidence. Zero
        freezes it at its prior.
    floor, ceiling
        Limits on each unknown; 0 and infinity where there is none.
    """

    operator: Operator
    target: Array
    prior: Array
    divergence: Divergence
    variance: Array | None = None
    lower: Array | None = None
    upper: Array | None = None
    prior_variance: Array | None = None
    floor: Array | None = None
    ceiling: Array | None = None

    def replace(self, **changes: Array | Operator | Divergence | None) -> Problem:
        """The same problem with some fields changed."""
        return replace(self, **changes)  # type: ignore[arg-type]

    @property
    def noisy(self) -> Mask:
        """The rows with a target that need not be met."""
        return self.noise > 0

    @property
    def noise(self) -> Array:
        """The variance of each noisy row, and zero for the rest."""
        variance = 0.0 if self.variance is None else np.fmax(self.variance, 0)
        return np.where(np.isnan(self.target), 0.0, variance)

    @property
    def exact(self) -> Mask:
        """The rows with a target that must be met."""
        return ~np.isnan(self.target) & ~self.noisy

    def weighted(self, values: Array) -> Array:
        """Each unknown's value times its relative prior variance."""
        return values if self.prior_variance is None else values * self.prior_variance

    def row_limits(self) -> tuple[Array, Array]:
        """The least and greatest `A x` allowed, exact targets included."""
        exact = self.exact
        lower, upper = np.where(exact, self.target, -np.inf), np.where(exact, self.target, np.inf)
        return (
            lower if self.lower is None else np.fmax(lower, self.lower),
            upper if self.upper is None else np.fmin(upper, self.upper),
        )

    def unknown_limits(self) -> tuple[Array, Array]:
        """The least and greatest `x` allowed, frozen unknowns and zero priors included."""
        held = (
            self.prior == 0
            if self.prior_variance is None
            else (self.prior == 0) | (self.prior_variance == 0)
        )
        return (
            np.where(held, self.prior, 0.0 if self.floor is None else self.floor),
            np.where(held, self.prior, np.inf if self.ceiling is None else self.ceiling),
        )

    def take(self, rows: Mask, columns: Mask) -> Problem:
        """The problem of the chosen rows and unknowns, as if the other unknowns were zero."""
        fields = dict.fromkeys(("target", "variance", "lower", "upper"), rows)
        fields |= dict.fromkeys(("prior", "prior_variance", "floor", "ceiling"), columns)
        parts = {
            name: values[chosen]
            for name, chosen in fields.items()
            if (values := getattr(self, name)) is not None
        }
        return self.replace(operator=self.operator.take(rows, columns), **parts)


@dataclass(frozen=True, eq=False)
class Solution:
    """A converged answer.

    Attributes
    ----------
    x
        The unknowns: `q ratio(prior_variance * A' multipliers)` within their limits, unless `held`.
    multipliers
        One per row.
    fitted
        `A x`.
    held
        The unknowns that can take one value only: frozen, or forced to a limit by the data.
    steps
        The Newton steps taken.
    gamma, trend
        The gamma that the divergence resembles, and how the multipliers changed with gamma on
        the way from the start. They let a path along gamma start each fit close to its answer.
    """

    x: Array
    multipliers: Array
    fitted: Array
    held: Mask
    steps: int
    gamma: float = np.nan
    trend: Array | None = None
