"""Finding the unknowns that the data force to a limit (facial reduction).

No finite multipliers put an unknown at zero for gamma <= 0, so Newton's run off along a ray.
That ray is nearly a proof: weights `w` on the rows such that `w . A x` can reach `w . y` only
with those unknowns at their limits. A projection makes it exact, and it is checked before use.
"""

from __future__ import annotations

import numpy as np

from netrecover.arrays import Array, Mask
from netrecover.inverse.linalg.positive_definite import fits_dense
from netrecover.inverse.operators import scatter
from netrecover.inverse.problem import Problem
from netrecover.inverse.solver.newton_system import NewtonSolver


def tighten(problem: Problem, x: Array, multipliers: Array, vanishing: Mask) -> Problem | None:
    """The problem with its provably forced unknowns held at their limits; None if none are.

    `x` and `multipliers` are an iterate, and `vanishing` marks what was falling towards zero.
    """
    floor, ceiling = problem.unknown_limits()
    lower, upper = problem.row_limits()
    operator, magnitude = problem.operator, problem.operator.magnitude()
    size = magnitude.forward(x) + 1e-6 * magnitude.forward(problem.prior)
    at_top = x >= ceiling * (1 - 1e-12)
    negligible = x * magnitude.adjoint(1 / size) < 1e-9
    suspects = vanishing | negligible | at_top | (x <= floor * (1 + 1e-12))
    bound = np.where(multipliers > 0, lower, upper)
    rows = np.isfinite(bound) & ((lower == upper) | (multipliers != 0))

    # Whatever the ray would move off its limit is not forced, so drop it and project again.
    for _ in range(20):
        if not rows.any() or not (suspects & ~at_top & (floor == 0)).any():
            return None
        ray = _without_effect(problem, multipliers, rows, ~suspects, size)
        effect = operator.adjoint(ray)
        blur = 1e-13 * abs(ray * size).max() + 1e-15 * abs(multipliers * size)[rows].max()
        noise = magnitude.adjoint(1e-11 * abs(ray) + rows * blur / size)
        pushed_off = suspects & (np.where(at_top, -effect, effect) > noise)
        reversed_rows = rows & (lower < upper) & (ray * multipliers < 0)
        if not (pushed_off.any() or reversed_rows.any()):
            break
        suspects, rows = suspects & ~pushed_off, rows & ~reversed_rows
    else:
        return None

    limit = np.where(at_top, ceiling, floor)
    terms = abs(ray) @ size
    gap = abs(ray[rows] @ bound[rows] - effect[suspects] @ limit[suspects])
    # An unknown can leave its limit by gap / effect, which must be nothing beside a usual value.
    usual = np.maximum(problem.prior * x.sum() / problem.prior.sum(), x.mean())
    forced = suspects & (abs(effect) > np.maximum(10 * noise, 1e4 * (gap + 1e-16 * terms) / usual))
    if not forced.any() or gap > 1e-12 * terms or (abs(effect) > noise)[~suspects].any():
        return None
    return problem.replace(
        floor=np.where(forced, limit, floor), ceiling=np.where(forced, limit, ceiling)
    )


def _without_effect(
    problem: Problem, multipliers: Array, rows: Mask, free: Mask, size: Array
) -> Array:
    """The part of the multipliers on `rows` that does not move the `free` unknowns."""
    operator = problem.operator.take(rows, np.ones_like(free))
    ray, size = multipliers[rows], size[rows]
    if fits_dense(operator, 0.02):
        columns = operator.tosparse().toarray()[:, free] / size[:, None]
        columns /= np.linalg.norm(columns, axis=0) + 1e-300
        basis, strengths, _ = np.linalg.svd(columns, full_matrices=False)
        basis = basis[:, strengths > 1e-13]
        for _ in range(2):
            ray = ray - basis @ (basis.T @ (ray * size)) / size
        return scatter(ray, rows)
    weights = np.where(free, problem.prior, 0.0)
    solve = NewtonSolver(operator).repeated(weights)
    for _ in range(4):
        ray = ray - solve(operator.forward(weights * operator.adjoint(ray)))
    return scatter(ray, rows)
