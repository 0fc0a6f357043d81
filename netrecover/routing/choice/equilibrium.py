"""Stochastic user equilibrium, by Newton's method with a trust region for each link."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from netrecover.arrays import Array
from netrecover.inverse.linalg.positive_definite import conjugate_gradients
from netrecover.routing.choice.traffic import RouteChoice, Traffic

_MAX_ITER = 20
_MAX_SHORTENINGS = 8
# A step changes a link's cost by about this many spreads of a usual link, at first. That trust
# radius grows by `_GROWTH` where it held the link back, and shrinks where the link overshot.
_RADIUS, _GROWTH = 8.0, 4.0
_SLACK = 1.2  # in the same unit: how far a link's cost may pass what its slope foretells
_LEAST_KEPT = 0.2  # of a link's volume, in one step
_MAX_PRODUCTS, _PROBES = 40, 3

JAMMED = 500.0
"""At this stiffness a link's volume hardly depends on the spread of route choice."""


def equilibrate(choice: RouteChoice, trips: Array, volumes: Array, tolerance: float) -> Traffic:
    """Approach the flows that cause the costs at which they are chosen, from `volumes`.

    Callers go on from `Traffic.excess`, so a solve that stops short is only a shorter step.
    """
    traffic = choice.load(trips, volumes)
    if choice.period_hours is None:
        return replace(traffic, volumes=traffic.pcu_flows)
    radius = np.full(volumes.size, first := _RADIUS * choice.spread * choice.usual)
    for _ in range(_MAX_ITER):
        excess, larger = traffic.excess, np.maximum(traffic.pcu_flows, traffic.volumes)
        felt = np.minimum(choice.stiffness(choice.times(larger)[1], larger), 1) ** 0.5
        if abs(excess) @ felt <= tolerance * traffic.pcu_flows.sum():
            break
        # Logit shares level off, so a link far from equilibrium is damped as by Levenberg.
        damped = 1 + abs(traffic.unsettled) / radius
        traffic = _line_search(traffic, _after_diversion(traffic, excess, damped, 0.05))
        kept, half = traffic.excess * excess, excess**2 / 2
        radius[(damped > 1.5) & (kept > half)] *= _GROWTH
        radius[kept < -half] = np.maximum(radius[kept < -half], first) / _GROWTH
    return traffic


def foreseen_volumes(traffic: Traffic, flows: Array) -> Array:
    """The volumes at equilibrium, to first order, if the flows by class changed to these."""
    change = traffic.choice.pcu @ flows - traffic.pcu_flows
    step = traffic.excess + _after_diversion(traffic, change, 1.0, 0.15)
    return _stepped(traffic, step)


def _after_diversion(
    traffic: Traffic, change: Array, damped: Array | float, accuracy: float
) -> Array:
    """What is left of a change in flows once its delays have diverted some traffic.

    This solves `(damped + K D) x = change` by conjugate gradients; `sensitivity` has the terms.
    """
    root, diagonal = np.sqrt(traffic.slopes), damped + 0.3 * _feedback(traffic)
    scaled, *_ = conjugate_gradients(
        lambda u: damped * u + root * _lost(traffic, root * u),
        root * change,
        lambda u: u / diagonal,
        accuracy,
        _MAX_PRODUCTS,
    )
    # Each of two equal expressions is used where it does not magnify the solver's error.
    left = (change - _lost(traffic, root * scaled)) / damped
    return np.divide(scaled, root, out=left, where=diagonal > 1.3)


def _feedback(traffic: Traffic) -> Array:
    """The size of each row of `K D`, for the preconditioner.

    The links' stiffness is a fair guess. But a jammed link may have no way round, and then the
    guess is out by all of its stiffness. So with such links the rows are probed at random.
    """
    flows = traffic.pcu_flows
    if (guess := traffic.choice.stiffness(traffic.slopes, flows)).max() < JAMMED:
        return guess
    scale = 1 / np.sqrt(flows + 0.01 * flows.mean())
    probes = np.random.default_rng(0).standard_normal((_PROBES, flows.size))
    squares = np.mean([(_lost(traffic, scale * probe) / scale) ** 2 for probe in probes], axis=0)
    return traffic.slopes * np.sqrt(squares)


def _lost(traffic: Traffic, rises: Array) -> Array:
    return traffic.choice.pcu @ traffic.diverted(rises)


def _line_search(traffic: Traffic, step: Array) -> Traffic:
    """The step, shortened until Sheffi and Powell's objective nearly stops falling."""
    length, is_open = 1.0, traffic.times < np.inf
    for _ in range(_MAX_SHORTENINGS):
        volumes = _stepped(traffic, length * step)
        moved = traffic.choice.load(traffic.trips, volumes)
        rises = np.subtract(moved.times, traffic.times, out=np.zeros(step.size), where=is_open)
        descent, left = traffic.excess @ rises, moved.excess @ rises
        if left >= -0.5 * abs(descent) or abs(moved.excess).sum() < 0.7 * abs(traffic.excess).sum():
            break
        length *= float(np.clip(abs(descent) / (abs(descent) - left), 0.2, 0.6))
    return moved


def _stepped(traffic: Traffic, step: Array) -> Array:
    """The volumes after a step, but no higher than makes each time change as its slope foretold.

    An empty link has no slope, and a full step could jam it far beyond what later ones undo.
    """
    choice, least = traffic.choice, _LEAST_KEPT * traffic.volumes
    slack = _SLACK * choice.spread * choice.usual
    volumes, free = np.maximum(traffic.volumes + step, least), choice.network.time
    goal = np.maximum(traffic.times + traffic.slopes * step + slack, choice.times(least)[0])
    for _ in range(4):  # of Newton's method in logarithms, which is exact for a power
        times, slopes = choice.times(volumes)
        if not (over := np.flatnonzero(times > goal + 0.1 * slack)).size:
            break
        delays = times[over] - free[over]
        power = slopes[over] * volumes[over] / delays
        volumes[over] *= ((goal[over] - free[over]) / delays) ** (1 / power)
    return volumes
