"""The distribution of one outcome's share, or of several outcomes' sum, in a tilted Dirichlet.

The density at `x` needs the other outcomes' normaliser with their tilt scaled by `1 - x`. Done
afresh for every outcome, that would cost the square of their number. So only the few that
dominate get contours of their own, and the rest are divided out of the whole Dirichlet's.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import factorial
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.special import betaln, expit, gammaln, log1p, log_expit

from netrecover.arrays import Array, Mask, Positions
from netrecover.updating.contour import Complex, Contour, TiltedDirichlet
from netrecover.updating.quadrature import (
    NEGLIGIBLE,
    PiecewiseChebyshev,
    edges_across,
    edges_around,
)

_TAYLOR_TERMS = 44
_TAYLOR_RANGE = 39.0  # those terms suffice within this distance, over the contour's length
_DOMINANT = 0.05  # of the gammas' total variance
_BROAD = 30.0  # a share with a concentration below this has no narrow peak
_BATCH_CELLS = 5_000
_BATCH_OUTCOMES = 10_000


def quantiles(tilted: TiltedDirichlet, outcomes: Positions, levels: Array) -> Array:
    """Each outcome's share at each level: outcomes by levels."""
    a, tilt = tilted.a, tilted.tilt
    if not np.ptp(tilt):
        return special.betaincinv(a[outcomes, None], a.sum() - a[outcomes, None], levels)
    _, first, back = np.unique((a + 1j * tilt)[outcomes], return_index=True, return_inverse=True)
    distinct = outcomes[first]
    variances = tilted.modes / tilted.rates
    slight = variances[distinct] < _DOMINANT * variances.sum()
    minor = slight & (_max_deviation(tilted, distinct) < _TAYLOR_RANGE / abs(tilted.nodes[-1]))
    broad = slight & ~minor & (a[distinct] < _BROAD)
    logits = np.empty((len(distinct), len(levels)))
    for kind, panels in ((minor, _minor_panels), (broad, _broad_panels)):
        for start in range(0, kind.sum(), _BATCH_OUTCOMES):
            rows = np.flatnonzero(kind)[start : start + _BATCH_OUTCOMES]
            logits[rows] = panels(tilted, distinct[rows]).logits(levels)
    for row in np.flatnonzero(~minor & ~broad):
        logits[row] = sum_quantiles(tilted, np.arange(len(a)) == distinct[row], levels)
    return np.where((levels > 0) & (levels < 1), expit(logits[back]), levels)


def sum_quantiles(tilted: TiltedDirichlet, chosen: Mask, levels: Array) -> Array:
    """The logit of the chosen outcomes' total share, at each level."""
    inside, outside = tilted.a[chosen].sum(), tilted.a[~chosen].sum()

    def log_density(_: Positions, logits: Array) -> Array:
        plain = inside * log_expit(logits) + outside * log_expit(-logits) - betaln(inside, outside)
        return plain + log_tilt_factor(tilted, chosen, expit(logits), expit(-logits))

    mean, variance = tilted.mean[None] @ chosen, tilted.covariance(chosen[None].astype(float))[0]
    edges = edges_around(mean, variance, min(inside, outside))
    return PiecewiseChebyshev(log_density, edges, _rounding_error(tilted)).logits(levels)[0]


def log_tilt_factor(tilted: TiltedDirichlet, chosen: Mask, share: Array, rest: Array) -> Array:
    """The log of the tilted density over the plain one, where the chosen outcomes hold `share`."""
    a, tilt = tilted.a, tilted.tilt
    return (
        _log_normalizers(a[chosen], tilt[chosen], share)
        + _log_normalizers(a[~chosen], tilt[~chosen], rest)
        - tilted.log_normalizer
    )


def _log_normalizers(a: Array, tilt: Array, scales: Array) -> Array:
    """`ln E[exp(scale tilt . theta)]` for each scale."""
    tilt, group = np.unique(tilt, return_inverse=True)
    logs = tilt[-1] * scales.ravel()
    if len(tilt) > 1:
        distinct, back = np.unique(scales.ravel(), return_inverse=True)
        parts, pooled = np.empty(len(distinct)), np.bincount(group, a).astype(float)
        for run in _rescaled(pooled, tilt - tilt[-1], distinct):
            parts[run.span] = run.level + np.log(run.weights.real.sum(axis=1))
        logs += parts[back]
    return logs.reshape(scales.shape)


class _SharedContour(NamedTuple):
    """Nearby scales of a tilt, on the contour of the first, which each is `1 + stretch` times.

    For each, `level` plus the log of the sum of its row of `weights` is the log normaliser.
    """

    span: slice
    stretch: Array
    level: Array
    weights: Complex
    nodes: Complex
    rates: Array


def _rescaled(a: Array, tilt: Array, scales: Array) -> Iterator[_SharedContour]:
    """Contours for a tilt whose top is zero, at rising scales."""
    total = a.sum()
    spacing = np.log1p(min(1.0, 2 / np.sqrt(total)))
    scales = np.maximum(scales, 1e-16 / (1 - tilt.min()))
    starts = np.unique(np.floor(np.log(scales) / spacing), return_index=True)[1]
    ends = np.append(starts[1:], len(scales))
    size = 1 + _BATCH_CELLS // len(a)
    for first in range(0, len(starts), size):
        batch = slice(first, first + size)
        contours = Contour(a, scales[starts[batch], None] * tilt)
        for row, run in enumerate(map(slice, starts[batch], ends[batch])):
            rates, nodes = contours.rates[row], contours.nodes[row]
            stretch = (scales[run] - scales[run.start]) / scales[run.start]
            level = stretch * rates.min() - (total - 1) * np.log1p(stretch)
            weights = contours.weights[row] * np.exp(stretch[:, None] * nodes)
            yield _SharedContour(
                run, stretch, contours.log_normalizer[row] + level, weights, nodes, rates
            )


def _broad_panels(tilted: TiltedDirichlet, outcomes: Positions) -> PiecewiseChebyshev:
    """For outcomes that may take a wide range of shares, on one grid and so the same contours."""
    total, own_a, own_tilt = tilted.a.sum(), tilted.a[outcomes], tilted.tilt[outcomes]
    constant = -gammaln(own_a) - tilted.log_normalizer

    def log_density(owner: Positions, logits: Array) -> Array:
        rests, back = np.unique(expit(-logits).ravel(), return_inverse=True)
        asking, place = np.unique(owner, return_inverse=True)
        a, others = own_a[asking, None], np.empty((len(asking), len(rests)))
        for run in _rescaled(tilted.a, tilted.tilt, rests):
            b = run.rates[outcomes[asking], None]
            removed = (np.exp(a * log1p(run.nodes / b)) @ run.weights.T).real
            others[:, run.span] = run.level + a * np.log(b * (1 + run.stretch))
            others[:, run.span] += np.log(np.maximum(removed, 1e-300))
        column = owner[:, None]
        plain = own_a[column] * log_expit(logits) + (total - own_a[column]) * log_expit(-logits)
        own = plain + own_tilt[column] * expit(logits) + constant[column]
        return own + others[place[:, None], back.reshape(logits.shape)]

    edges = edges_across(tilted.mean[outcomes], min(own_a.min(), total - own_a.max()))
    return PiecewiseChebyshev(log_density, edges, _rounding_error(tilted))


def _max_deviation(tilted: TiltedDirichlet, outcomes: Positions) -> Array:
    """How far each outcome's gamma can be from its mean."""
    a, back = np.unique(tilted.a[outcomes], return_inverse=True)
    low, high = special.gammaincinv(a, NEGLIGIBLE), special.gammainccinv(a, NEGLIGIBLE)
    return np.maximum(high - a, a - low)[back] / tilted.rates[outcomes]


def _minor_panels(tilted: TiltedDirichlet, outcomes: Positions) -> PiecewiseChebyshev:
    """For outcomes whose gamma varies little beside the sum of all, from the whole's contour.

    Such a density is its gamma's, times a gentle factor whose Taylor series about the gamma's
    mean has contour averages for coefficients.
    """
    a, rates, modes = tilted.a[outcomes], tilted.rates[outcomes], tilted.modes[outcomes]
    unit, w = _TAYLOR_RANGE / abs(tilted.nodes[-1]), tilted.nodes / rates[:, None]
    without = np.exp(a[:, None] * (log1p(w) - w)) * tilted.weights
    powers = np.vander(-unit * tilted.nodes, _TAYLOR_TERMS, increasing=True)
    taylor = (without @ powers).real / [float(factorial(n)) for n in range(_TAYLOR_TERMS)]
    # Where all deviations are small, the later terms add nothing.
    farthest = _max_deviation(tilted, outcomes).max() / unit
    needed = abs(taylor).max(axis=0) * farthest ** np.arange(_TAYLOR_TERMS) > NEGLIGIBLE
    taylor = taylor[:, : np.flatnonzero(needed)[-1] + 1]
    constant = a * np.log(rates) - gammaln(a)

    def log_density(owner: Positions, logits: Array) -> Array:
        column, log_share = owner[:, None], log_expit(logits)
        share = np.exp(log_share)
        offset = np.clip((share - modes[column]) / unit, -farthest, farthest)
        factor = np.zeros_like(offset)
        for coefficient in taylor[owner].T[::-1]:
            factor *= offset
            factor += coefficient[:, None]
        gamma = constant[column] + (a[column] + 1) * log_share - logits - rates[column] * share
        return gamma + np.log(np.maximum(factor, 1e-300))

    edges = edges_around(tilted.mean[outcomes], tilted.variance[outcomes], a)
    return PiecewiseChebyshev(log_density, edges, _rounding_error(tilted))


def _rounding_error(tilted: TiltedDirichlet) -> float:
    return 1e-14 * (tilted.a.sum() + 1 / tilted.a.min()) - 1e-15 * tilted.tilt @ tilted.mean
