"""The distribution of one outcome's share, or of several outcomes' sum, in a tilted Dirichlet.

Densities are handled over the logit of the share, where they are smooth and bounded even if a
concentration is below 1.
"""

from __future__ import annotations

from collections.abc import Callable
from math import factorial

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import (
    betaincinv,
    betaln,
    expit,
    gammainccinv,
    gammaincinv,
    gammaln,
    log_expit,
    logit,
)

from netrecover.errors import ConvergenceError
from netrecover.inverse.operators import Array, Mask, Positions
from netrecover.updating.contour import Contour, Tilted, log_remainder

LogDensity = Callable[[Positions, Array], Array]
"""Takes a distribution's number per row, and a row of logits for each."""

_NODES = chebyshev.chebpts1(16)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1)).T
_MOST_HALVINGS = 30
_NEGLIGIBLE = 1e-14
_TAYLOR_TERMS = 44
_TAYLOR_RANGE = 3.0  # in standard deviations of the other gammas' sum
_BATCH_CELLS = 30_000


class Panels:
    """Distributions over the logit, each cut into panels on which a polynomial fits its density.

    `mean` and `variance`, of each share, say where to start looking. `least` is the smaller of
    the concentrations on its two sides, which sets how slowly the tails fall, and `total` is
    their sum, which sets the rounding noise.
    """

    def __init__(
        self, log_density: LogDensity, mean: Array, variance: Array, least: Array, total: float
    ) -> None:
        noise = 1e-14 * total
        owner, left, right = _first_panels(log_density, mean, variance, least)
        finished = []
        for _ in range(_MOST_HALVINGS):
            middle, half = (left + right) / 2, (right - left) / 2
            values = np.exp(log_density(owner, middle[:, None] + half[:, None] * _NODES))
            series = half[:, None] * values @ _TO_COEFFICIENTS
            rough = abs(series[:, -2:]).sum(axis=1) > 1e-9 + noise
            finished.append([part[~rough] for part in (owner, middle, half, series)])
            if not rough.any():
                break
            owner = np.tile(owner[rough], 2)
            left = np.concatenate([left[rough], middle[rough]])
            right = np.concatenate([middle[rough], right[rough]])
        owner, middle, half, series = map(np.concatenate, zip(*finished, strict=True))
        order = np.lexsort((middle, owner))
        self.owner, self.middle, self.half = owner[order], middle[order], half[order]
        integral = chebyshev.chebint(series[order].T, lbnd=-1)
        mass = np.maximum(integral.sum(axis=0), 0)
        whole = np.bincount(self.owner, mass, len(mean))
        if not (abs(whole - 1) < 1e-6 + 10 * noise).all():
            raise ConvergenceError("A marginal density could not be integrated accurately.")
        self.integral, self.mass = integral / whole[self.owner], mass / whole[self.owner]

    def logits(self, owner: Positions, levels: Array) -> Array:
        """The quantile of each owner at its level."""
        # Each distribution has mass 1, so owner k's part of the running sum starts at k.
        before = np.cumsum(self.mass) - self.mass
        first = np.searchsorted(self.owner, owner)
        last = np.searchsorted(self.owner, owner, side="right") - 1
        wanted = before[first] + levels
        panel = np.clip(np.searchsorted(before, wanted) - 1, first, last)
        series, remainder = self.integral[:, panel], wanted - before[panel]
        place = np.zeros(len(panel))
        for step in 0.5 ** np.arange(1, 42):
            short = chebyshev.chebval(place, series, tensor=False) < remainder
            place += np.where(short, step, -step)
        return self.middle[panel] + self.half[panel] * place


def _first_panels(
    log_density: LogDensity, mean: Array, variance: Array, least: Array
) -> tuple[Positions, Array, Array]:
    """Panels that double in width away from each mean, as far as there is any mass."""
    mean = np.minimum(mean, 1 - 1e-16)
    width = np.minimum(np.sqrt(variance) / (mean * (1 - mean)), 1.0)
    doublings = int(np.log2(((60 + 40 / least) / width).max())) + 1
    steps = 2.0 ** np.arange(1, doublings + 1)
    edges = logit(mean)[:, None] + width[:, None] * np.concatenate([-steps[::-1], [0], steps])
    height = log_density(np.arange(len(mean)), edges)
    bound = np.maximum(height[:, 1:], height[:, :-1]) + np.log(np.diff(edges))
    owner, panel = np.nonzero(bound > np.log(_NEGLIGIBLE))
    return owner, edges[owner, panel], edges[owner, panel + 1]


def log_density_of_sum(tilted: Tilted, chosen: Mask, logits: Array) -> Array:
    """The log density of the logit of the chosen outcomes' total share."""
    inside, outside = tilted.a[chosen].sum(), tilted.a[~chosen].sum()
    plain = inside * log_expit(logits) + outside * log_expit(-logits) - betaln(inside, outside)
    return plain + log_tilt_factor(tilted, chosen, expit(logits), expit(-logits))


def log_tilt_factor(tilted: Tilted, chosen: Mask, share: Array, rest: Array) -> Array:
    """The log of the tilted density over the plain one, where the chosen outcomes hold `share`."""
    centre = tilted.modes @ tilted.tilt
    tilt = tilted.tilt - centre
    return (
        _log_normalizers(tilted.a[chosen], tilt[chosen], share)
        + _log_normalizers(tilted.a[~chosen], tilt[~chosen], rest)
        - (tilted.log_normalizer - centre)
    )


def _log_normalizers(a: Array, tilt: Array, scales: Array) -> Array:
    """`ln E[exp(scale tilt . theta)]` for each scale."""
    tilt, group = np.unique(tilt, return_inverse=True)
    if len(tilt) == 1 or not scales.size:
        return tilt[0] * scales
    a = np.bincount(group, a)
    distinct, back = np.unique(scales, return_inverse=True)
    batches = np.array_split(
        distinct, min(len(distinct), 1 + distinct.size * a.size // _BATCH_CELLS)
    )
    logs = [Contour(a, batch[:, None] * tilt).log_normalizer for batch in batches]
    return np.concatenate(logs)[back]


def sum_quantiles(tilted: Tilted, chosen: Mask, levels: Array) -> Array:
    """The logit of the chosen outcomes' total share, at each level."""
    panels = Panels(
        lambda _, logits: log_density_of_sum(tilted, chosen, logits),
        np.array([tilted.mean[chosen].sum()]),
        tilted.covariance(chosen[None].astype(float))[0],
        np.array([min(tilted.a[chosen].sum(), tilted.a[~chosen].sum())]),
        tilted.a.sum(),
    )
    return panels.logits(np.zeros(len(levels), dtype=np.intp), levels)


def quantiles(tilted: Tilted, outcomes: Positions, levels: Array) -> Array:
    """Each outcome's share at each level: outcomes by levels."""
    a, tilt = tilted.a, tilted.tilt
    if not np.ptp(tilt):
        return betaincinv(a[outcomes, None], a.sum() - a[outcomes, None], levels)
    _, first, back = np.unique((a + 1j * tilt)[outcomes], return_index=True, return_inverse=True)
    distinct = outcomes[first]
    logits = np.empty((len(distinct), len(levels)))
    minor = _is_minor(tilted, distinct)
    for row in np.flatnonzero(~minor):
        logits[row] = sum_quantiles(tilted, np.arange(len(a)) == distinct[row], levels)
    for start in range(0, minor.sum(), 500):
        rows = np.flatnonzero(minor)[start : start + 500]
        logits[rows] = _minor_quantiles(tilted, distinct[rows], levels)
    return np.where((levels > 0) & (levels < 1), expit(logits[back]), levels)


def _others_spread(tilted: Tilted, outcomes: Positions) -> Array:
    variances = tilted.modes / tilted.rates
    return np.sqrt(np.maximum(variances.sum() - variances[outcomes], 0))


def _is_minor(tilted: Tilted, outcomes: Positions) -> Mask:
    """Whether the other outcomes easily make up for any value that this one's gamma takes."""
    a, rates = tilted.a[outcomes], tilted.rates[outcomes]
    swing = np.maximum(gammainccinv(a, _NEGLIGIBLE) - a, a - gammaincinv(a, _NEGLIGIBLE)) / rates
    return swing < _TAYLOR_RANGE * _others_spread(tilted, outcomes)


def _minor_quantiles(tilted: Tilted, outcomes: Positions, levels: Array) -> Array:
    """Logits for minor outcomes, all from the one contour, so the cost is linear in them.

    Such a density is its gamma's, times a gentle factor whose Taylor series about the gamma's
    mean has contour averages for coefficients.
    """
    a, rates, modes = tilted.a[outcomes], tilted.rates[outcomes], tilted.modes[outcomes]
    spread = _others_spread(tilted, outcomes)
    unit = spread.max()
    without = np.exp(-a[:, None] * log_remainder(tilted.nodes / rates[:, None])) * tilted.weights
    powers = np.vander(-unit * tilted.nodes, _TAYLOR_TERMS, increasing=True)
    taylor = (without @ powers).real / [float(factorial(n)) for n in range(_TAYLOR_TERMS)]
    constant = a * np.log(rates) - gammaln(a)

    def log_density(owner: Positions, logits: Array) -> Array:
        column, log_share = owner[:, None], log_expit(logits)
        share = np.exp(log_share)
        offset = share - modes[column]
        inside = abs(offset) < _TAYLOR_RANGE * spread[column]
        offset = np.where(inside, offset / unit, 0.0)
        factor = np.zeros_like(offset)
        for coefficient in taylor[owner].T[::-1]:
            factor *= offset
            factor += coefficient[:, None]
        gamma = constant[column] + (a[column] + 1) * log_share - logits - rates[column] * share
        return np.where(inside, gamma + np.log(np.maximum(factor, 1e-300)), -np.inf)

    panels = Panels(
        log_density, tilted.mean[outcomes], tilted.variance[outcomes], a, tilted.a.sum()
    )
    owner = np.repeat(np.arange(len(outcomes)), len(levels))
    return panels.logits(owner, np.tile(levels, len(outcomes))).reshape(len(outcomes), -1)
