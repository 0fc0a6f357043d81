"""Exponential tilting: the multipliers under which a Dirichlet meets its moments."""

from __future__ import annotations

import numpy as np

from netrecover.arrays import Array
from netrecover.divergence import CressieRead
from netrecover.errors import InfeasibleError
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.inverse.solver.newton import Objective, Point, minimize
from netrecover.labels import listing
from netrecover.updating.blocks import normalised
from netrecover.updating.contour import TiltedDirichlet
from netrecover.updating.moments import Moments
from netrecover.updating.projection import MomentProblem
from netrecover.updating.space import OutcomeSpace


class TiltObjective(Objective):
    """`ln E[exp(beta . (f theta - target))]`, less a constant.

    The tilt is carried from step to step with its top at zero. Gaps near the top then keep
    their digits, however large the counts make beta.
    """

    def __init__(self, base: TiltedDirichlet, centred: Array) -> None:
        self.base, self.centred = base, centred

    def evaluate(self, position: Array) -> Point:
        return self._point(position, self.base.tilt + position @ self.centred, 0.0)

    def direction(self, point: Point) -> Array:
        return -Cholesky(point.state[0].covariance(self.centred))(point.gradient)

    def longest_step(self, point: Point, direction: Array) -> float:
        # Where the mean has all but stopped moving, the Newton step is far too long.
        room = 10 * point.state[0].rates.max()
        return room / max(np.ptp(direction @ self.centred), room)

    def advance(self, point: Point, direction: Array, length: Array | float) -> Point:
        (tilted, offset), step = point.state, length * direction
        return self._point(point.position + step, tilted.tilt + step @ self.centred, offset)

    def _point(self, position: Array, tilt: Array, offset: float) -> Point:
        top = tilt.max()
        tilted, offset = TiltedDirichlet(self.base.a, tilt - top), offset + top
        gradient = self.centred @ tilted.mean
        error = (abs(gradient) / np.maximum(abs(self.centred) @ tilted.mean, 1e-300)).max()
        size = abs(offset) + abs(tilted.log_normalizer) + tilted.a.sum() + 1 / tilted.a.min()
        value = tilted.log_normalizer + offset
        return Point(position, value, gradient, error, size, (tilted, offset))


def fit_tilt(
    space: OutcomeSpace, base: TiltedDirichlet, moments: Moments
) -> tuple[TiltedDirichlet, Array, float]:
    """The base tilted to meet the moments, their multipliers, and the log of the normaliser."""
    if not moments:
        return base, np.empty(0), 0.0
    start = _likelihood_multipliers(space, base.a, moments)
    f = moments.matrix(len(base.a))
    centred = np.where(np.ptp(f, axis=1, keepdims=True) > 0, f - moments.target[:, None], 0.0)
    objective = TiltObjective(base, centred)
    starts = [start, np.zeros(len(moments))]
    if base.tilt.any():  # subtract the part of the earlier tilt that lies along these moments
        level = f - f.mean(axis=1, keepdims=True)
        starts[0] = start - Cholesky(level @ level.T)(level @ base.tilt)
    point = min(map(objective.evaluate, starts), key=lambda point: point.value)
    point = minimize(objective, point, 1e-9, 200).require("The Dirichlet's multipliers")
    point = min(point, minimize(objective, point, 1e-14, 1).point, key=lambda point: point.error)
    log_normalizer = point.value + point.position @ moments.target - base.log_normalizer
    return point.state[0], point.position, float(log_normalizer)


def _likelihood_multipliers(space: OutcomeSpace, a: Array, moments: Moments) -> Array:
    """Empirical likelihood's answer, which the Dirichlet's approaches as the counts grow."""
    prior = normalised(space.every, np.log(a))[0]
    projection, _, solution = MomentProblem(space, (prior,), moments, CressieRead(-1)).solve()
    if (barred := solution.held).any():
        at_end = np.isinf(projection.multipliers)
        rows = np.flatnonzero(at_end if at_end.any() else ~at_end)
        names = listing(map(moments.name, rows.tolist()))
        raise InfeasibleError(
            f"The mean of {names} is at the edge of what is possible: "
            f"it leaves no share for {listing(space.labels[barred])}. Leave such outcomes out.",
            moments.labels[rows],
        )
    return a.sum() * projection.multipliers
