"""A prior for a run of times, learned from their loads alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netrecover.inverse.batch_linear import BatchOperator
from netrecover.inverse.operators import Array, Mask, Positions
from netrecover.od.series.loads import Filled, pieces, spread_evenly
from netrecover.od.series.projection import entropy_distance, fit_closely
from netrecover.od.series.volatility import estimate_volatility, mean_moves

_POWERS = np.arange(0.25, 2.3, 0.25)
_FEWEST_CHANGES = 3
_GRAVITY_ROUNDS = 4
_POOLING_ROUNDS = 4
_POOLED_CELLS = 500_000
DEBUG = {}


@dataclass(frozen=True, eq=False)
class Setting:
    """What all times share: the measurements, each pair's two zones, and if it has a route."""

    operator: BatchOperator
    origins: Positions
    destinations: Positions
    routed: Mask


@dataclass(frozen=True, eq=False)
class Lesson:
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


def learn(setting: Setting, filled: Filled) -> Lesson:
    """The prior for these times: gravity, reshaped by the flows' volatility, then pooled."""
    operator = setting.operator
    unit = np.nanmax(filled.values, initial=0.0)
    if not unit:
        return Lesson(setting.routed.astype(float))
    filled = Filled(filled.values / unit, filled.distance)
    usable = np.isfinite(filled.distance).any(axis=0)
    mean = np.full(operator.shape[0], np.nan)
    mean[usable] = np.nanmean(filled.values[:, usable], axis=0)
    gravity = _gravity(setting, mean)
    if not gravity.any():
        return Lesson(setting.routed.astype(float))

    def floored(prior: Array) -> Array:
        """A pair that was quiet so far must be able to carry traffic at another time."""
        return setting.routed * (
            prior / prior.sum() + 1e-3 * gravity / gravity.sum() + 1e-6 / prior.size
        )

    if operator.matrix is None or len(filled) <= _FEWEST_CHANGES:
        return Lesson(floored(gravity))
    changes, noise = _changes(operator, filled, floored(gravity))
    if len(changes) < _FEWEST_CHANGES:
        return Lesson(floored(gravity))
    # A load that was never read says nothing.
    changes[:, ~usable] = 0
    volatility = estimate_volatility(operator, changes, np.nan_to_num(mean), gravity, noise)
    spread = np.sqrt(volatility.variance) * setting.routed
    power, misfit, flows = _best_power(operator, mean, spread)
    # Volatility is believed as far as what it adds to gravity exceeds its own misfit.
    news = _distance(flows, _gravity_of(setting, flows, gravity))
    belief = news / (news + misfit / 2 + 1e-12)
    prior = floored(gravity) ** (1 - belief) * floored(spread**power) ** belief
    prior = floored(_pooled(operator, filled, prior))

    sparse = _ramp(volatility.scatter, 1.8, 2.3)
    DEBUG.update(tau=volatility.scatter, N=misfit, S=news, p=power, soft=prior)
    if sparse or DEBUG.get("all"):
        moves = mean_moves(operator, changes, volatility) * setting.routed
        sharp_power, misfit, flows = _best_power(operator, mean, moves)
        news = _distance(flows, _gravity_of(setting, flows, gravity))
        sparse *= _ramp(misfit / (news + 1e-12), 1.3, 0.7)
        DEBUG.update(Nd=misfit, Sd=news, p2=sharp_power, sharp=floored(flows))
        prior = prior ** (1 - sparse) * floored(flows) ** sparse
    return Lesson(prior, belief * power, sparse)


def _gravity(setting: Setting, mean: Array) -> Array:
    """The product of an origin's and a destination's size that comes nearest the mean loads."""
    gravity = setting.routed.astype(float)
    for _ in range(_GRAVITY_ROUNDS):
        flows = fit_closely(setting.operator, mean[None], gravity)[0][0]
        gravity = _gravity_of(setting, flows, gravity)
    return gravity


def _gravity_of(setting: Setting, flows: Array, start: Array) -> Array:
    """`start`, scaled by origin and by destination towards the totals of `flows`."""
    for zones in (setting.origins, setting.destinations) * 2:
        has = np.bincount(zones, start)
        start = start * (np.bincount(zones, flows) / np.where(has > 0, has, np.inf))[zones]
    return start


def _changes(operator: BatchOperator, filled: Filled, prior: Array) -> tuple[Array, Array]:
    """The steps between the loads, once made consistent, and the variance of their noise."""
    filled = filled[(filled.distance == 0).any(axis=1)]
    parts = (filled[piece] for piece in pieces(len(filled), prior.size))
    fits = (fit_closely(operator, part.values, prior, part.distance, 1e-5)[0] for part in parts)
    loads = np.concatenate([operator.forward(flows) for flows in fits])
    left = np.where(filled.distance == 0, filled.values - loads, 0.0)
    changes = np.diff(loads, axis=0)
    moved = (abs(np.diff(filled.values, axis=0)) > 1e-9).any(axis=1)
    noise = 4 * np.median(np.diff(left, axis=0) ** 2, axis=0) if moved.any() else left[0]
    return changes[moved], noise


def _best_power(operator: BatchOperator, mean: Array, values: Array) -> tuple[float, float, Array]:
    """The power of `values` that the mean loads move least, that divergence, and the flows."""
    priors = (values / values.max()) ** _POWERS[:, None]
    priors += 1e-7 * (values > 0)
    flows = fit_closely(operator, np.tile(mean, (len(priors), 1)), priors)[0]
    misfits = [_distance(*pair) for pair in zip(flows, priors, strict=True)]
    best = int(np.argmin(misfits))
    return float(_POWERS[best]), misfits[best], flows[best]


def _pooled(operator: BatchOperator, filled: Filled, prior: Array) -> Array:
    """A few rounds in which the mean of the times' estimates becomes the next prior."""
    sample = filled[spread_evenly(len(filled), int(np.clip(_POOLED_CELLS // prior.size, 16, 256)))]
    for _ in range(_POOLING_ROUNDS):
        flows = fit_closely(operator, sample.values, prior, sample.distance, 1e-2)[0].mean(axis=0)
        prior = flows + 1e-6 * flows.sum() / prior.sum() * prior
    return prior


def _distance(flows: Array, prior: Array) -> float:
    """The entropy divergence between two sets of shares."""
    shares = flows / flows.sum()
    return float(entropy_distance(shares, prior / prior.sum() + 1e-12 * shares))


def _ramp(value: float, none: float, full: float) -> float:
    return float(np.clip((value - none) / (full - none), 0, 1))
