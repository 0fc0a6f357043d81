"""Dual Newton with every precaution, for the problems that defeat the plain form."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import lapack

from netrecover.inverse.descent import Run, iterate
from netrecover.inverse.dual import DualObjective
from netrecover.inverse.linear import Stepper, fits_dense
from netrecover.inverse.newton import Point
from netrecover.inverse.operators import Array
from netrecover.inverse.problem import Problem
from netrecover.inverse.rank import independent_rows


def exactingly(problem: Problem, start: Point | Array | None) -> Run:
    """QR steps where they are affordable, a careful line search, and a smoothed kink at zero."""
    stepper = (
        _QRStepper(problem) if fits_dense(problem.operator, 0.5) else Stepper(problem.operator)
    )
    steps = 0
    if problem.divergence.slope_range[0] > -np.inf and not isinstance(start, Point):
        start = None
        for ratio in 10.0 ** np.arange(2, -9, -0.5):
            # The slope's rise from zero to this ratio; exact for Cressie-Read, up to a factor.
            width = float(ratio * problem.divergence.curvature(np.array(ratio)))
            run = iterate(_Objective(problem, stepper, width), start, 100, 50, tolerance=1e-2)
            start, steps = run.point, steps + run.steps
            if run.error > 1e-2 or run.tighter:
                break
    run = iterate(_Objective(problem, stepper), start, most_steps=600, patience=150)
    return replace(run, steps=steps + run.steps)


class _Objective(DualObjective):
    """The dual, searched along each direction by its slope, since its value may be all rounding.

    A positive `width` rounds off the kink where an unknown reaches zero, over that range of slopes.
    """

    def __init__(self, problem: Problem, stepper: Any, width: float = 0.0) -> None:
        super().__init__(problem, stepper=stepper)
        self.width = width
        self.lagging = False

    def longest_step(self, point: Point, direction: Array) -> Any:
        slope = point.gradient @ direction
        short, long = 0.0, np.inf
        length = super().longest_step(point, direction)
        for _ in range(60):
            there = self.advance(point, direction, length).gradient @ direction
            if abs(there) <= -0.2 * slope or (there < 0 and long == np.inf):
                return length
            short, long = (length, long) if there < 0 else (short, length)
            length = np.sqrt(short * long) if short else long / 4
        return short or length

    def _response(self, shifted: Array) -> tuple[Array, Array, Array]:
        if not self.width:
            return super()._response(shifted)
        above = shifted - self.least
        root = np.hypot(above, 2 * self.width)
        rounded = np.where(above > 0, (above + root) / 2, 2 * self.width**2 / (root - above))
        ratio, rate, conjugate = super()._response(self.least + rounded)
        return ratio, rate * rounded / root, conjugate

    def _point(self, position: Array, shifted: Array) -> Point:
        point = super()._point(position, shifted)
        point.value, point.size = 0 * point.error, 0.0
        return point


class _QRStepper:
    """Solves Newton systems by QR of a dense `A'`, without squaring its condition.

    It resolves rows that differ in the ninth digit, and weights that span twenty.
    """

    def __init__(self, problem: Problem) -> None:
        matrix = problem.operator.tosparse().toarray()
        self.rows = ~problem.exact
        self.rows[problem.exact] = independent_rows(matrix[problem.exact])
        self.matrix = matrix[self.rows]

    def __call__(self, weights: Array, variance: Array | None, rhs: Array, error: float) -> Array:
        order = np.argsort(-weights)  # heavy rows first keep Householder QR accurate
        root = self.matrix[:, order] * np.sqrt(weights[order])
        variance = np.zeros(len(root)) if variance is None else variance[self.rows]
        scale = np.sqrt(np.vecdot(root, root) + variance) + 1e-300
        ridge = np.diag(np.sqrt(variance) / scale + 1e-15)
        factor = np.linalg.qr(np.vstack([root.T / scale, ridge]), mode="r")
        step = np.zeros(len(rhs))
        step[self.rows] = lapack.dpotrs(factor, rhs[self.rows] / scale)[0] / scale
        return step
