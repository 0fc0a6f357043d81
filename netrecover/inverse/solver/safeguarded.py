"""Dual Newton with every precaution, for the problems that defeat the plain form."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.linalg
from scipy.linalg import blas, lapack

from netrecover.arrays import Array
from netrecover.inverse.linalg.positive_definite import fits_dense
from netrecover.inverse.linalg.rank import independent_rows
from netrecover.inverse.operators import scatter
from netrecover.inverse.problem import Problem
from netrecover.inverse.solver.descent import Run, iterate
from netrecover.inverse.solver.dual import DualObjective
from netrecover.inverse.solver.newton import Point
from netrecover.inverse.solver.newton_system import LinearSolver, NewtonSolver

Limit = Array | float


def safeguarded_newton(problem: Problem, start: Point | Array | None) -> Run:
    """QR steps where they are affordable, a careful line search, and smoothed kinks."""
    stepper = (
        _QRSolver(problem) if fits_dense(problem.operator, 0.5) else NewtonSolver(problem.operator)
    )
    objective = _SmoothedDual(problem, stepper)
    if not objective.kinked and problem.lower is None:
        direct = iterate(objective, start, max_iter=1000, patience=300)
        if direct.converged or direct.tighter:
            return direct
        gradual = _prior_continuation(problem, stepper)
        return gradual if gradual.tighter or gradual.error < direct.error else direct
    run = None if start is None else iterate(objective, start, max_iter=50, patience=20)
    for first in (0, 3):
        if run is None or not (run.converged or run.tighter):
            run = _smoothing_continuation(problem, stepper, first)
    assert run is not None
    return run


def _prior_continuation(problem: Problem, stepper: LinearSolver) -> Run:
    """Follow the answer while a prior that is at first even sinks to its own shape.

    A tiny prior gives its unknown so little curvature that Newton steps run blindly into its pole.
    """
    prior = problem.prior
    decades = np.log10(prior.max() / prior.min())
    levels = np.geomspace(prior.max(), prior.min(), min(int(decades), 40) + 2)[:-1]
    stages = (_SmoothedDual(problem.replace(prior=np.maximum(prior, at)), stepper) for at in levels)
    return _follow(stages, _SmoothedDual(problem, stepper), 300, 1e-2)


def _smoothing_continuation(problem: Problem, stepper: LinearSolver, first: int) -> Run:
    """Follow the answer while the kinks, at first rounded to a softness of `10^first`, sharpen."""
    stages = (_SmoothedDual(problem, stepper, 10.0**power) for power in np.arange(first, -9, -0.5))
    return _follow(stages, _SmoothedDual(problem, stepper), 1000, 1e-3)


def _follow(stages: Iterable[DualObjective], last: DualObjective, max_iter: int, tol: float) -> Run:
    """Solve each stage roughly from the answer of the one before, and then `last` in full."""
    point, steps = None, 0
    for stage in stages:
        run = iterate(stage, point, max_iter, max_iter // 2, tol)
        point, steps = run.point, steps + run.steps
        if run.error > 0.1:
            break
    run = iterate(last, point, max_iter=1000, patience=300)
    return replace(run, steps=steps + run.steps)


def _soft_clip(value: Array, lower: Limit, upper: Limit, width: Limit) -> tuple[Array, Array]:
    """`clip` with its corners rounded over about `width`, and its derivative."""
    clipped = np.clip(value, lower, upper)
    derivative = 1.0 * ((value >= lower) & (value <= upper))
    for sign, past in ((1, lower - value), (-1, value - upper)):
        root = np.hypot(past, 2 * width)
        tail = np.nan_to_num(2 * width**2 / (root + abs(past)))
        clipped = clipped + sign * tail
        derivative += np.nan_to_num(np.where(past > 0, tail, -tail) / root)
    return clipped, np.maximum(derivative, 0)


class _SmoothedDual(DualObjective):
    """The dual, searched along each direction by its slope, since its value may be all rounding.

    A positive `softness` rounds off the kinks where unknowns and rows reach their limits, over
    about that share of their size.
    """

    def __init__(self, problem: Problem, stepper: LinearSolver, softness: float = 0.0) -> None:
        super().__init__(problem, stepper=stepper)
        self.softness, self.primal_dual = softness, False

    def direction(self, point: Point) -> Array:
        direction = super().direction(point)
        if isinstance(self.stepper, _QRSolver):
            # Where the terms of `A' direction` cancel, the QR knows what is left more precisely.
            state, weighted = point.state, self.problem.weighted
            blur = 1e-14 * weighted(self.magnitude.adjoint(abs(direction)))
            fine = weighted(self.stepper.slopes)
            state.change = np.where(abs(fine - state.change) <= blur, fine, state.change)
        return direction

    def longest_step(self, point: Point, direction: Array) -> Array | float:
        slope = point.gradient @ direction
        short, long = 0.0, np.inf
        length = float(super().longest_step(point, direction))
        for _ in range(60):
            there = self.advance(point, direction, length).gradient @ direction
            if abs(there) <= -0.2 * slope or (there < 0 and long == np.inf):
                return length
            short, long = (length, long) if there < 0 else (short, length)
            length = np.sqrt(short * long) if short else long / 4
        return short or length

    def _response(self, shifted: Array) -> tuple[Array, Array, Array]:
        softness, share = self.softness, np.ones(1)
        if not softness:
            return super()._response(shifted)
        if self.least > -np.inf:
            width = softness * self.divergence.curvature(np.array(softness))
            shifted, share = _soft_clip(shifted, self.least, np.inf, width)
        elif self.box is not None and self.most < np.inf:
            # Near the pole, a whole range of ratios up to a ceiling lies in a sliver of slopes.
            capped = self.box[1] < np.inf
            top = self.divergence.slope(2 * self.box[1]) - self.divergence.origin
            shifted, share = _soft_clip(shifted, -np.inf, np.where(capped, top, np.inf), softness)
        ratio, rate, conjugate = self.divergence.response(shifted)
        if self.box is not None:
            floor, ceiling = self.box
            width = np.minimum(np.where(floor > 0, floor, np.inf), ceiling - floor)
            width[width == np.inf] = 0
            ratio, inside = _soft_clip(ratio, floor, ceiling, min(softness, 0.5) * width)
            rate = np.where(inside > 0, rate * inside, 0.0)
        return ratio, rate * share, conjugate

    def _clip_rows(self, reading: Array) -> tuple[Array, Any]:
        problem = self.problem
        if not self.softness or problem.lower is None or problem.upper is None:
            return super()._clip_rows(reading)
        size = np.sqrt(problem.variance * self.mass.mean())
        return _soft_clip(reading, problem.lower, problem.upper, min(self.softness, 1) * size)

    def _point(self, position: Array, shifted: Array) -> Point:
        point = super()._point(position, shifted)
        point.value, point.size = 0 * point.error, 0.0
        return point


class _QRSolver:
    """Solves Newton systems by QR of a dense `A'`, without squaring its condition.

    It resolves rows that differ in the ninth digit, and weights that span twenty. After a
    call, `slopes` is `A'` times the step, read off the factors and so free of cancellation.
    """

    def __init__(self, problem: Problem) -> None:
        matrix = problem.operator.tosparse().toarray()
        self.rows = ~problem.exact
        self.rows[problem.exact] = independent_rows(matrix[problem.exact] * problem.prior)
        self.matrix = matrix[self.rows]

    def __call__(self, weights: Array, variance: Array | None, rhs: Array, error: float) -> Array:
        root = self.matrix * np.sqrt(weights)
        variance = np.zeros(len(root)) if variance is None else variance[self.rows]
        scale = np.sqrt(np.vecdot(root, root) + variance) + 1e-300
        stacked = np.vstack([root.T / scale, np.diag(np.sqrt(variance) / scale + 1e-15)])
        order = np.argsort(-np.vecdot(stacked, stacked))  # heavy rows first keep QR accurate
        reflectors, factor = scipy.linalg.qr(stacked[order], mode="raw", check_finite=False)
        half = blas.dtrsv(factor, rhs[self.rows] / scale, trans=1)
        padded = np.append(half, np.zeros(weights.size))[:, None]
        moves = lapack.dormqr("L", "N", *reflectors, padded, 64)[0][np.argsort(order), 0]
        self.slopes = moves[: weights.size] / np.sqrt(weights)
        return scatter(blas.dtrsv(factor, half) / scale, self.rows)
