"""The least change in routes, and in trips, that brings the link flows close to some targets.

This is a minimum cross-entropy problem, solved by Newton's method on its dual. The multiplier of
a link's target acts as a further cost on that link, and each pair's trips fall exponentially with
the multipliers along its routes.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from netrecover.arrays import Array
from netrecover.inverse.linalg.positive_definite import conjugate_gradients
from netrecover.routing.choice.traffic import Traffic

_MAX_ITER = 12
_MAX_SHORTENINGS = 6
_TOLERANCE = 2e-3
_LONGEST_CHANGE = 3.0  # in logs, at an elasticity of 1


def match_flows(start: Traffic, targets: Array, variances: Array, elasticity: Array) -> Traffic:
    """Traffic whose flows, by class and link, are near `targets`, with the same total of trips.

    `variances` say how far each flow may stay from its target, and `elasticity` how readily each
    pair's trips change beside its routes. The result is an equilibrium of its own `choice`.
    """
    choice, elastic = start.choice, bool(elasticity @ start.trips)
    # A target that no route can reach would pull on the trips without limit.
    widest = np.exp(_LONGEST_CHANGE * elasticity)
    unit = 1.5 * choice.spread * choice.usual  # the cost of one unit of multiplier

    def log_change(traffic: Traffic, step: Array) -> Array:
        sums, free = traffic.routing.route_sums(step.ravel()), elasticity * traffic.trips
        return elasticity * (free @ sums / free.sum() - sums)

    def moved(traffic: Traffic, step: Array) -> Traffic:
        trips = traffic.trips
        if elastic:
            trips = trips * np.exp(np.clip(log_change(traffic, step), -2, 2))
            trips = np.clip(trips, start.trips / widest, start.trips * widest)
            trips -= elasticity * trips * (trips.sum() - start.trips.sum()) / (elasticity @ trips)
        charged = replace(choice, charges=traffic.choice.charges + unit * step)
        return charged.load(trips, start.volumes)

    def curvature(direction: Array) -> Array:
        direction = direction.reshape(targets.shape)
        image = (variances * direction + unit * traffic.diverted(direction)).ravel()
        if elastic:
            image -= traffic.routing.link_flows(traffic.trips * log_change(traffic, direction))
        return image

    traffic, multipliers, gradient = start, np.zeros(targets.shape), start.flows - targets
    firmness = np.minimum(targets / variances, 1)
    for _ in range(_MAX_ITER):
        if np.vdot(abs(gradient), firmness) <= _TOLERANCE * np.vdot(targets, firmness):
            break
        diagonal = (variances + (0.2 + elasticity.mean()) * traffic.flows).ravel()
        step, *_ = conjugate_gradients(curvature, gradient.ravel(), diagonal.__rtruediv__, 0.1, 30)
        size = gradient.ravel() ** 2 @ (1 / diagonal)
        for length in 0.4 ** np.arange(_MAX_SHORTENINGS):
            tried = multipliers + length * step.reshape(targets.shape)
            candidate = moved(traffic, tried - multipliers)
            left = candidate.flows - targets - variances * tried
            if left.ravel() ** 2 @ (1 / diagonal) < size:
                break
        else:
            break
        traffic, multipliers, gradient = candidate, tried, left

    # The costs that the travellers met are restated as those of their own flows.
    times, slopes = choice.times(traffic.pcu_flows)
    delays = np.subtract(start.times, times, out=np.zeros(times.size), where=times < np.inf)
    settled = replace(choice, charges=traffic.choice.charges + delays)
    return Traffic(settled, traffic.trips, traffic.pcu_flows, times, slopes, traffic.loadings)
