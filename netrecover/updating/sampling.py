"""Independent draws from a tilted Dirichlet."""

from __future__ import annotations

import numpy as np
from scipy.special import expit, softmax

from netrecover.arrays import Array, Mask
from netrecover.updating.contour import TiltedDirichlet, saddle_rates
from netrecover.updating.marginals import sum_quantiles

_POOR_ACCEPTANCE = 0.15
_BATCH_CELLS = 200_000


def draw(tilted: TiltedDirichlet, shares: Array, rng: np.random.Generator) -> None:
    """Fill each row of `shares` with a draw.

    Rejection fails where a few weakly known outcomes hold much of the mass. Their total is
    then drawn from its own marginal, and each side is drawn given that total.
    """
    a, tilt = tilted.a, tilted.tilt
    step = 1 + _BATCH_CELLS // len(a)
    batches = [slice(start, start + step) for start in range(0, len(shares), step)]
    if tilted.log_acceptance > np.log(_POOR_ACCEPTANCE):
        for rows in batches:
            shares[rows] = _by_rejection(a, np.broadcast_to(tilted.rates, shares[rows].shape), rng)
        return
    low = _low_rate_outcomes(tilted)
    logits = sum_quantiles(tilted, low, rng.random(len(shares)))[:, None]
    for side, totals in ((low, expit(logits)), (~low, expit(-logits))):
        for rows in batches:
            rates = saddle_rates(a[side], totals[rows] * (tilt[side] - tilt[side].max()))
            shares[rows, side] = totals[rows] * _by_rejection(a[side], rates, rng)


def _low_rate_outcomes(tilted: TiltedDirichlet) -> Mask:
    """Those of the lowest rates, cut off where rejection does best on the worse side."""
    order = np.argsort(tilted.rates)
    terms = np.array([tilted.modes, tilted.a, tilted.modes / tilted.rates])[:, order]
    below, above = terms.cumsum(axis=1)[:, :-1], terms[:, ::-1].cumsum(axis=1)[:, -2::-1]
    acceptance = [mass / np.sqrt(total * variance) for mass, total, variance in (below, above)]
    return tilted.rates < tilted.rates[order[np.argmax(np.minimum(*acceptance)) + 1]]


def _by_rejection(a: Array, rates: Array, rng: np.random.Generator) -> Array:
    """A draw per row of rates: normalised gammas, kept with probability `(t/A)^A exp(A - t)`."""
    shares, total = np.empty(rates.shape), a.sum()
    pending = np.arange(len(rates))
    while pending.size:
        b = rates[pending]
        trial = _normalised_gammas(a, b, rng)
        ratio = np.vecdot(b, trial) / total
        kept = rng.standard_exponential(len(b)) >= total * (ratio - 1 - np.log(ratio))
        shares[pending[kept]] = trial[kept]
        pending = pending[~kept]
    return shares


def _normalised_gammas(a: Array, rates: Array, rng: np.random.Generator) -> Array:
    if a.sum() >= 1:
        gammas = rng.standard_gamma(a, rates.shape) / rates
        return gammas / gammas.sum(axis=1, keepdims=True)
    # Shapes this small can underflow all at once, so they are drawn as logs.
    logs = np.log(rng.standard_gamma(a + 1, rates.shape) / rates)
    return softmax(logs - rng.standard_exponential(rates.shape) / a, axis=1)
