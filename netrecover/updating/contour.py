"""The Dirichlet tilted by `exp(tilt . theta)`, as an integral along one contour.

Its `theta` is a set of independent gammas, of shapes `a` and rates `b = s + max(tilt) - tilt`,
given that they sum to 1. The density of that sum is an inverse Laplace transform: a Bromwich
integral. With the `s` that makes the gammas' means sum to 1, a hyperbola through the origin
passes the saddle point. The trapezoid rule on it reaches rounding error in about 100 points.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import digamma, gammaln, log1p  # numpy's log1p is inexact if complex

from netrecover.arrays import Array, Mask
from netrecover.inverse.solver.newton import Objective, Point, minimize

Complex = NDArray[np.complex128]

_ANGLE = np.pi / 8
_STEP = 1 / 16
_DECAY = 46.0  # the contour ends where the integrand has fallen by exp(-_DECAY)
_FAR = 0.25  # poles with (contour length) / rate below this are summed as a power series
_SERIES_TERMS = 28


class _Saddle(Objective):
    """`s - sum a ln(s + gaps)`, which is least where the gammas' means sum to 1."""

    def __init__(self, a: Array, gaps: Array) -> None:
        self.a, self.gaps = a, gaps

    def evaluate(self, position: Array) -> Point:
        rates = position + self.gaps
        means = self.a / rates
        total = means.sum(axis=-1)
        value = position[..., 0] - np.log(rates) @ self.a
        size = position[..., 0] + self.a.sum()
        # 1 / total is concave and nearly linear in s, so steps on it never overshoot.
        step = total * (total - 1) / (means / rates).sum(axis=-1)
        return Point(position, value, (1 - total)[..., None], abs(1 - total), size, step)

    def direction(self, point: Point) -> Array:
        return point.state[..., None]


def saddle_rates(a: Array, tilt: Array) -> Array:
    """The gammas' rates `b`. The tilt may have a leading batch axis."""
    gaps = tilt.max(axis=-1, keepdims=True) - tilt
    start = np.maximum((a - gaps).max(axis=-1), a.sum() - gaps @ a / a.sum())
    outcome = minimize(_Saddle(a, gaps), start[..., None], 1e-14)
    return outcome.require("The Dirichlet's saddle point").position + gaps


class Contour:
    """The normaliser of a tilted Dirichlet. The tilt may have a leading batch axis.

    Attributes
    ----------
    rates, modes
        The gammas' rates `b` and means `a / b`.
    nodes, weights
        Points `z` on the upper half of the contour, and weights whose real parts sum to 1.
    log_acceptance
        The log of the share of normalised gamma draws that rejection sampling keeps.
    log_normalizer
        `ln E[exp(tilt . theta)]` under the plain Dirichlet.
    """

    def __init__(self, a: Array, tilt: Array) -> None:
        self.a, self.tilt = a, tilt
        self.rates = saddle_rates(a, tilt)
        self.modes = a / self.rates
        self.nodes, lengths, reach = self._hyperbola()
        weights = np.exp(self._exponent(reach)) * lengths / (np.pi * 1j)
        density = weights.real.sum(axis=-1)
        self.weights = weights / density[..., None]
        total = a.sum()
        self.log_acceptance = np.log(density) + _stirling_remainder(total)
        self.log_normalizer = (
            np.vecdot(self.modes, tilt) - np.log(self.rates / total) @ a + self.log_acceptance
        )

    def _hyperbola(self) -> tuple[Complex, Complex, Array]:
        """The nodes, each one's stretch of the contour, and how far the last lies."""
        rates, modes = self.rates, self.modes
        width = 1 / np.sqrt((modes / rates).sum(axis=-1, keepdims=True))
        scale = np.minimum(2 * rates.min(axis=-1, keepdims=True), 4 * width)
        reach = 13 * width
        while True:
            # A lower bound on how far the integrand's log has fallen at this distance.
            fallen = 0.3 * reach**2 * (modes / (rates + reach)).sum(axis=-1, keepdims=True)
            if not (fallen < _DECAY).any():
                break
            reach = reach * np.where(fallen < _DECAY, 1.1 * np.sqrt(_DECAY / fallen), 1.0)
        end = np.arcsinh(reach / scale)
        count = int(np.ceil(end.max() / _STEP))
        u = end * np.linspace(0, 1, count + 1)
        sin, cos = np.sin(_ANGLE), np.cos(_ANGLE)
        nodes = scale * (-2 * sin * np.sinh(u / 2) ** 2 + 1j * cos * np.sinh(u))
        lengths = scale * (-sin * np.sinh(u) + 1j * cos * np.cosh(u)) * end / count
        lengths[..., 0] /= 2
        return nodes, lengths, reach

    def _exponent(self, reach: Array) -> Complex:
        """`sum a (w - ln(1 + w))` with `w = z / b`, at each node."""
        closeness = reach / self.rates
        far = closeness < _FAR
        near = ~far.reshape(-1, len(self.a)).all(axis=0)
        w = self.nodes[..., None] / self.rates[..., None, near]
        # Where only some of a batch need a pole directly, the series still serves the others.
        exponent = np.vecdot(np.where(far, 0.0, self.a)[..., None, near], w - log1p(w))
        if not far.any():
            return exponent
        closeness = np.where(far, closeness, 0.0)
        power, ratio = closeness.copy(), -self.nodes / reach
        term = ratio.copy()
        for order in range(2, _SERIES_TERMS):
            power *= closeness
            term *= ratio
            exponent += (power @ self.a)[..., None] / order * term
        return exponent


class TiltedDirichlet(Contour):
    """One tilted Dirichlet, with its means and covariances.

    Each is an average over the contour of the same moment of gammas with rates `b + z`.
    """

    @property
    def log_integral(self) -> float:
        """The log of the integral of `prod theta^(a - 1) exp(tilt . theta)` over the simplex."""
        return log_beta(self.a) + self.log_normalizer

    @cached_property
    def _shifts(self) -> Complex:
        """How each gamma's mean moves at each node: outcomes by nodes."""
        return self.modes[:, None] * -self.nodes / (self.rates[:, None] + self.nodes)

    @cached_property
    def _drift(self) -> Array:
        return (self._shifts @ self.weights).real

    @cached_property
    def _square(self) -> Array:
        return (self._shifts**2 @ self.weights).real

    @cached_property
    def _gamma_variance(self) -> Array:
        return (self.modes * (self.modes + 2 * self._drift) + self._square) / self.a

    @cached_property
    def mean(self) -> Array:
        mean = self.modes + self._drift
        return mean / mean.sum()

    @cached_property
    def variance(self) -> Array:
        variance = self._gamma_variance + self._square - self._drift**2
        # The sum above cancels for the widest gamma, so take its variance from the others'.
        widest = np.argmax(self._gamma_variance)
        variance[widest] = self.covariance(np.eye(1, len(self.a), int(widest)))[0, 0]
        return variance

    def covariance(self, f: Array) -> Array:
        """Of `f @ theta`, for a row of `f` per moment."""
        spread = self._gamma_variance
        f = f - f[:, [np.argmax(spread)]]
        moved = f @ self._shifts - (f @ self._drift)[:, None]
        return ((moved * self.weights) @ moved.T).real + (f * spread) @ f.T

    def outcome_covariance(self) -> Array:
        """Of `theta` itself."""
        moved = self._shifts - self._drift[:, None]
        weighted = moved * self.weights
        covariance = np.hstack([weighted.real, -weighted.imag]) @ np.vstack(
            [moved.real.T, moved.imag.T]
        )
        np.fill_diagonal(covariance, self.variance)
        widest = np.argmax(self._gamma_variance)
        covariance[widest] = 0
        covariance[widest] = -covariance.sum(axis=0)
        covariance[:, widest] = covariance[widest]
        covariance[widest, widest] = self.variance[widest]
        return covariance

    def mean_log(self, chosen: Mask) -> Array:
        """`E[ln theta]` of the chosen outcomes."""
        rates = self.rates[chosen]
        moved = (log1p(self.nodes / rates[:, None]) @ self.weights).real
        return digamma(self.a[chosen]) - np.log(rates) - moved


def log_beta(a: Array) -> float:
    """The log of the integral of `prod theta^(a - 1)` over the simplex."""
    return float(gammaln(a).sum() - gammaln(a.sum()))


def _stirling_remainder(total: float) -> float:
    """`ln(Gamma(A) e^A / A^A)`."""
    if total < 50:
        return gammaln(total) + total - total * np.log(total)
    series = np.polyval([-1 / 1680, 1 / 1260, -1 / 360, 1 / 12], total**-2) / total
    return np.log(2 * np.pi / total) / 2 + series
