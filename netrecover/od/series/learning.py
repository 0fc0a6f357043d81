"""A prior for a run of times, learned from their loads alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.inverse.linalg.batched import BatchOperator
from netrecover.od.series.gravity import PairLayout, fit_gravity, gravity_of
from netrecover.od.series.loads import Filled, pieces, spread_evenly
from netrecover.od.series.projection import entropy_distance, fit_closely
from netrecover.od.series.volatility import estimate_volatility, mean_moves

_POWERS = np.arange(0.25, 2.3, 0.25)
_FEWEST_CHANGES = 3
_POOLING_ROUNDS = 4
_POOLED_CELLS = 500_000
_SPARSE_SCATTER = 1.9, 2.3  # of log variances; smooth traffic stays below, bursty traffic above
_SPIKE = 6  # median changes


@dataclass(frozen=True, eq=False)
class LearnedPrior:
    """A learned prior, and the settings that the loads chose.

    Attributes
    ----------
    prior
        A flow per pair, up to a common factor.
    power
        The power of the flows' volatility in it. Zero leaves gravity.
    sparse
        The weight, from 0 to 1, of the view that a few bursty flows carry the traffic.
    """

    prior: Array
    power: float = 0.0
    sparse: float = 0.0


def learn(layout: PairLayout, filled: Filled) -> LearnedPrior:
    """The prior for these times: gravity, reshaped by the flows' volatility, then pooled."""
    operator = layout.operator
    filled = Filled(filled.values / (np.nanmax(filled.values, initial=0.0) or 1.0), filled.distance)
    gravity = fit_gravity(layout, _mean(filled))
    filled = filled[(filled.distance == 0).any(axis=1)]
    if operator.matrix is None or len(filled) <= _FEWEST_CHANGES:
        return LearnedPrior(gravity)
    sound, changes, noise = _changes(operator, filled, gravity)
    if len(changes) < _FEWEST_CHANGES:
        return LearnedPrior(gravity)
    mean = _mean(sound)
    volatility = estimate_volatility(operator, changes, np.nan_to_num(mean), gravity, noise)
    steady = _best_power(layout, mean, np.sqrt(volatility.variance), gravity)
    # Zone totals alone show less of a candidate's misfit than inner links do.
    totals = len(np.unique(layout.origins)) + len(np.unique(layout.destinations))
    misfit_weight = 1 - _ramp(volatility.rank / totals, 1.0, 1.5) / 2

    calm = _between_spikes(layout, sound, changes, noise, gravity)
    if calm is not None and calm.misfit < steady.misfit / 8:
        return calm.blended(gravity, misfit_weight)
    learned_prior = steady.blended(gravity, misfit_weight)
    prior = _pooled(operator, sound, learned_prior.prior, gravity)

    # Volatilities far apart tell of a few bursty flows, unless the mean loads say otherwise.
    if sparse := _ramp(volatility.scatter, *_SPARSE_SCATTER):
        bursty = _best_power(layout, mean, mean_moves(operator, changes, volatility), gravity)
        sparse *= _ramp(bursty.kl_from_gravity, 0.3, 0.5)
        sparse *= _ramp(bursty.kl_from_gravity / (bursty.misfit + 1e-12), 0.75, 1.5)
        prior = prior ** (1 - sparse) * _floored(bursty.flows, gravity) ** sparse
    return LearnedPrior(prior, learned_prior.power, sparse)


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A power of the volatility as a prior, and the mean flows that it leads to.

    `misfit` is the divergence of those flows from the prior, not from gravity.
    """

    power: float
    prior: Array
    flows: Array
    misfit: float
    kl_from_gravity: float

    def blended(self, gravity: Array, misfit_weight: float) -> LearnedPrior:
        """The geometric mean of gravity and this prior, weighted by their divergences."""
        belief = self.kl_from_gravity / (self.kl_from_gravity + misfit_weight * self.misfit + 1e-12)
        prior = gravity ** (1 - belief) * _floored(self.prior, gravity) ** belief
        return LearnedPrior(prior, belief * self.power)


def _mean(filled: Filled) -> Array:
    """Each load's mean; NaN if it was never read."""
    known = np.isfinite(filled.distance).sum(axis=0)
    return np.nansum(filled.values, axis=0) / np.where(known > 0, known, np.nan)


def _floored(prior: Array, gravity: Array) -> Array:
    """Shares in which a pair that was quiet so far can still carry traffic at another time."""
    shares = prior / (prior.sum() or 1.0) + 1e-3 * gravity / gravity.sum() + 1e-6 / prior.size
    return np.where(gravity > 0, shares / shares.sum(), 0.0)


def _changes(operator: BatchOperator, filled: Filled, prior: Array) -> tuple[Filled, Array, Array]:
    """The sound times, the steps between their loads made consistent, and the steps' noise."""
    parts = (filled[piece] for piece in pieces(len(filled), prior.size))
    fits = (fit_closely(operator, part.values, prior, part.distance, 1e-5)[0] for part in parts)
    loads = np.concatenate([operator.forward(flows) for flows in fits])
    left = np.where(filled.distance == 0, filled.values - loads, 0.0)
    # A time whose readings disagree far more than usual has a broken one.
    conflict = abs(left).sum(axis=1) / (loads.sum(axis=1) + 1e-300)
    sound = conflict <= 5 * np.median(conflict) + 1e-3
    filled, changes = filled[sound], np.diff(loads[sound], axis=0)
    changes[:, np.isinf(filled.distance).all(axis=0)] = 0
    moved = (np.minimum(abs(np.diff(filled.values, axis=0)), abs(changes)) > 1e-9).any(axis=1)
    return filled, changes[moved], 8 * np.median(left**2, axis=0)


def _best_power(layout: PairLayout, mean: Array, values: Array, gravity: Array) -> _Candidate:
    """The power of `values` that the mean loads move least."""
    priors = layout.routed * ((values / values.max()) ** _POWERS[:, None] + 1e-7)
    fits = fit_closely(layout.operator, np.tile(mean, (len(priors), 1)), priors)[0]
    misfits = [_distance(*pair) for pair in zip(fits, priors, strict=True)]
    best = int(np.argmin(misfits))
    kl_from_gravity = _distance(fits[best], gravity_of(layout, fits[best], gravity))
    return _Candidate(
        float(_POWERS[best]), priors[best], fits[best], misfits[best], kl_from_gravity
    )


def _between_spikes(
    layout: PairLayout, filled: Filled, changes: Array, noise: Array, gravity: Array
) -> _Candidate | None:
    """The candidate from the calm changes and the median loads, if rare spikes drown the rest."""
    spikes = abs(changes) > _SPIKE * np.median(abs(changes), axis=0)
    calm = np.where(spikes, 0.0, changes)
    if not 0 < np.square(calm).sum() < np.square(changes).sum() / 2:
        return None
    calm, median = calm[calm.any(axis=1)], pd.DataFrame(filled.values).median().to_numpy()
    # A spike that stands out on only some of its links leaves the others inconsistent.
    noise = noise + 0.02 * np.mean(calm**2, axis=0)
    volatility = estimate_volatility(layout.operator, calm, np.nan_to_num(median), gravity, noise)
    if volatility.scatter > _SPARSE_SCATTER[0]:
        return None
    return _best_power(layout, median, np.sqrt(volatility.variance), gravity)


def _pooled(operator: BatchOperator, filled: Filled, prior: Array, gravity: Array) -> Array:
    """A few rounds in which the mean of the times' estimates becomes the next prior."""
    sample = filled[spread_evenly(len(filled), int(np.clip(_POOLED_CELLS // prior.size, 16, 256)))]
    for _ in range(_POOLING_ROUNDS):
        flows = fit_closely(operator, sample.values, prior, sample.distance, 1e-2)[0]
        prior = _floored(flows.mean(axis=0), gravity)
    return prior


def _distance(flows: Array, prior: Array) -> float:
    """The entropy divergence between two sets of shares."""
    shares, before = (values / (values.sum() or 1.0) for values in (flows, prior))
    return float(entropy_distance(shares, before + 1e-12 * shares))


def _ramp(value: float, none: float, full: float) -> float:
    return float(np.clip((value - none) / (full - none), 0, 1))
