"""Quantiles of many shares at once, by adaptive Chebyshev quadrature over the logit.

There a density is smooth and bounded, even if a concentration is below 1.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import logit

from netrecover.arrays import Array, Positions
from netrecover.errors import ConvergenceError

LogDensity = Callable[[Positions, Array], Array]
"""Takes a distribution's number per row, and a row of logits for each."""

NEGLIGIBLE = 1e-14

_NODES = chebyshev.chebpts1(16)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1)).T
_MAX_HALVINGS = 30
_MAX_ROUGH = 200  # panels per distribution; more means noise, which halving cannot cure


def edges_around(mean: Array, variance: Array, least: Array | float) -> Array:
    """A row of first edges per share, at doubling distances from its mean.

    `least` is the smaller of the concentrations on its two sides, which sets how slowly the
    tails fall.
    """
    mean = np.minimum(mean, 1 - 1e-16)
    width = np.minimum(np.sqrt(variance) / (mean * (1 - mean)), 1.0)
    steps = _doublings(((60 + 40 / least) / width).max())
    return logit(mean)[:, None] + width[:, None] * np.concatenate([-steps[::-1], [0], steps])


def edges_across(means: Array, least: float) -> Array:
    """The same first edges for several shares, none of which has a narrow peak."""
    middle = np.arange(logit(means.min()), logit(means.max()) + 2, 2.0)
    steps = _doublings(60 + 40 / least)
    edges = np.concatenate([middle[0] - steps[::-1], middle, middle[-1] + steps])
    return np.broadcast_to(edges, (len(means), len(edges)))


def _doublings(reach: float) -> Array:
    return np.exp2(np.arange(1.0, int(np.log2(reach)) + 2))


class PiecewiseChebyshev:
    """Distributions over the logit, each cut into panels on which a polynomial fits its density.

    `noise` is the relative rounding error of the densities.
    """

    def __init__(self, log_density: LogDensity, edges: Array, noise: float) -> None:
        owner, middle, half, series = _fitted(log_density, edges, noise)
        order = np.lexsort((middle, owner))
        self.owner, self.middle, self.half = owner[order], middle[order], half[order]
        integral = chebyshev.chebint(series[order].T, lbnd=-1)
        mass = np.maximum(integral.sum(axis=0), 0)
        self.count = len(edges)
        whole = np.bincount(self.owner, mass, self.count)
        if not (abs(whole - 1) < 1e-6 + 10 * noise).all():
            raise ConvergenceError("A marginal density could not be integrated accurately.")
        self.integral, self.mass = integral / whole[self.owner], mass / whole[self.owner]

    def logits(self, levels: Array) -> Array:
        """Quantiles: distributions by levels."""
        before = np.cumsum(self.mass) - self.mass
        starts = np.searchsorted(self.owner, np.arange(self.count + 1))[:, None]
        wanted = before[starts[:-1]] + levels
        panel = np.clip(np.searchsorted(before, wanted) - 1, starts[:-1], starts[1:] - 1)
        series, remainder = self.integral[:, panel], wanted - before[panel]
        place = np.zeros(panel.shape)
        for step in 0.5 ** np.arange(1, 42):
            short = chebyshev.chebval(place, series, tensor=False) < remainder
            place += np.where(short, step, -step)
        return self.middle[panel] + self.half[panel] * place


def _fitted(log_density: LogDensity, edges: Array, noise: float) -> list[np.ndarray]:
    """Each panel's owner, middle, half-width and Chebyshev series, halving those that are rough."""
    height = log_density(np.arange(len(edges)), edges)
    bound = np.maximum(height[:, 1:], height[:, :-1]) + np.log(np.diff(edges))
    owner, panel = np.nonzero(bound > np.log(NEGLIGIBLE))
    left, right = edges[owner, panel], edges[owner, panel + 1]
    finished = []
    for _ in range(_MAX_HALVINGS):
        middle, half = (left + right) / 2, (right - left) / 2
        values = np.exp(log_density(owner, middle[:, None] + half[:, None] * _NODES))
        series = half[:, None] * values @ _TO_COEFFICIENTS
        rough = abs(series[:, -2:]).sum(axis=1) > 1e-9 + noise
        finished.append([part[~rough] for part in (owner, middle, half, series)])
        if not 0 < rough.sum() < _MAX_ROUGH * len(edges):
            break
        owner = np.tile(owner[rough], 2)
        left = np.concatenate([left[rough], middle[rough]])
        right = np.concatenate([middle[rough], right[rough]])
    return [np.concatenate(parts) for parts in zip(*finished, strict=True)]
