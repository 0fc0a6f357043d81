"""Learning a `Screen`: what is usual in some times' loads, and how noisy their counters are."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from netrecover.arrays import Array, Mask
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.od.calibration.variance_components import (
    VarianceComponents,
    VariancePrior,
    learn_variances,
)
from netrecover.od.series.gravity import PairLayout, fit_gravity
from netrecover.od.series.loads import capped, spread_evenly
from netrecover.od.series.projection import scaled
from netrecover.od.series.screening import LEAST_NOISE, USUAL_NOISE, Screen, repeats

_SAMPLE = 48
_LEAST_CHANGE = 0.3  # the relative sd of a usual flow
_HEAVY_TAILS = 4  # flows are given this many times the variance that they show
_PLAIN_NOISE = 0.5  # the share of the loads' degrees of freedom that noise must take to be seen
_MOST_NOISE = 0.01  # more is likelier the change of flows that use one link each


def learn_screen(
    layout: PairLayout, readings: Array, prior: Array | None, sd: Array | None, noisy: bool
) -> Screen | None:
    """The model of these times, or None if they have no traffic or too many loads for it.

    `sd` is the error that each reading is known to have, as a share of the mean load. Counts that
    are `noisy`, as on roads, need not prove it.
    """
    operator = layout.operator
    readings = readings[np.nansum(readings, axis=1) > 0]
    if operator.matrix is None or not len(readings):
        return None
    # A counter that hardly ever moves may be dead, and must not set what is usual.
    still = (readings == 0) | (repeats(readings) > 0)
    doubted = 2 * still.sum(axis=0) > (~np.isnan(readings)).sum(axis=0)
    doubted &= 2 * doubted.sum() < np.count_nonzero(~np.isnan(readings).all(axis=0))
    sample = readings[spread_evenly(len(readings), _SAMPLE)]
    if (screen := _screen_without(doubted, layout, readings, prior, sd)) is None:
        return None
    # Nor must one that is always off, or any other that could be the cause as well.
    if len(sample) > 2 and (biased := screen.biased(np.where(doubted, np.nan, sample))).any():
        screen = _screen_without(doubted | biased, layout, readings, prior, sd) or screen
    # The median is robust, but a broken reading disturbs every relation a little.
    sound = screen.sound(sample, doubted)
    noise = screen.shown_noise(sound, 0.0)
    if prior is not None and len(sample) > 2 and (noisy or screen.shown_noise(sound, -1.0) < 0):
        # Noise also shows by being independent from link to link, if the prior says what is not.
        _, found, share = _variances(screen, sound, screen.flows, None)
        noise = found if noisy or (share > _PLAIN_NOISE and found < _MOST_NOISE) else 0.0
    return replace(screen, noise=noise)


def _screen_without(
    doubted: Mask, layout: PairLayout, readings: Array, prior: Array | None, sd: Array | None
) -> Screen | None:
    operator, held = layout.operator, capped(readings)
    shapes = held / np.maximum(np.nanmean(held, axis=1, keepdims=True), 1e-300)
    typical = _trimmed_means(np.where(doubted, np.nan, shapes))
    prior = fit_gravity(layout, typical) if prior is None else prior
    flows = layout.fitted(typical, prior) + 0.01 * scaled(operator, typical[None], prior)[0]
    read = ~np.isnan(readings).all(axis=0)
    if not (usual := operator.forward(flows) * read).any():
        return None
    known = np.zeros(usual.size) if sd is None else np.nan_to_num(sd) ** 2
    own = operator.gram(flows**1.5 * np.average(flows, weights=flows) ** 0.5) * np.outer(read, read)
    screen = Screen(operator, flows, usual, own, 0.0, known)
    sample = readings[spread_evenly(len(readings), _SAMPLE)]
    shown = np.nansum(screen.residuals(sample)[0][:, ~doubted] ** 2, axis=1) / own.diagonal().sum()
    change = max(_HEAVY_TAILS * float(np.median(shown)), _LEAST_CHANGE**2) + 1 / len(readings)
    noise = screen.shown_noise(sample, 0.0)
    if doubted.any():
        noise = min(noise, screen.shown_noise(np.where(doubted, np.nan, sample), USUAL_NOISE))
    highest = np.nanmax(readings / screen.residuals(readings)[1], axis=1)
    largest = max(float(np.quantile(highest, 0.95, method="lower")), usual.max())
    of_flows = change * own + np.outer(usual, usual)
    return replace(screen, of_flows=of_flows, noise=noise, largest=largest)


def with_prior(screen: Screen, readings: Array, prior: Array) -> Screen:
    """The screen, with the ratio of its noise to the variance of this prior's errors."""
    readings = readings[np.nansum(readings, axis=1) > 0]
    loads = screen.operator.forward(prior) * (screen.usual > 0)
    if screen.noise < LEAST_NOISE or not loads.any():
        return screen
    sample = screen.sound(readings[spread_evenly(len(readings), _SAMPLE)])
    prior = prior * (screen.usual.sum() / loads.sum())
    return replace(screen, ratio=screen.noise / _variances(screen, sample, prior, screen.noise)[0])


def _variances(
    screen: Screen, sample: Array, flows: Array, noise: float | None
) -> tuple[float, float, float]:
    """The variance per unit of flow, the noise unless it is given, and the noise's share of all."""
    rows, operator = screen.usual > 0, screen.operator
    loads, sizes = operator.forward(flows)[rows], screen.sizes[rows]
    residuals = screen.filled_residuals(sample)[:, rows] + screen.usual[rows] - loads
    components = VarianceComponents(
        {"level": loads[:, None]},
        {"flows": operator.gram(flows)[np.ix_(rows, rows)]},
        {"noise": sizes} if noise is None else {},
    )
    start = dict.fromkeys(components.names, np.mean(residuals**2) / 2 + 1e-12)
    beliefs = {name: VariancePrior(value**0.5, spread=6.0) for name, value in start.items()}
    known = (noise or LEAST_NOISE**2) * sizes
    found = learn_variances(components, residuals, known, beliefs, start)
    noise = found.get("noise", noise or 0.0)
    precision = Cholesky(components.covariance(found, known)).inverse().diagonal()
    return found["flows"], noise, float(np.mean(noise * sizes * precision))


def _trimmed_means(values: Array) -> Array:
    """Each column's mean, with its highest twentieth held down; NaN if it has no value."""
    ordered, known = np.sort(values, axis=0), (~np.isnan(values)).sum(axis=0)
    ceiling = ordered[(0.95 * np.maximum(known - 1, 0)).astype(int), np.arange(known.size)]
    return np.nansum(np.minimum(values, ceiling), axis=0) / np.where(known > 0, known, np.nan)
