"""Finding the unknowns that the data force to a limit (facial reduction).

No finite multipliers put an unknown at zero for gamma <= 0, so Newton's run off along a ray.
That ray is nearly a proof: weights `w` on the rows such that `w . A x` can reach `w . y` only
with those unknowns at their limits. A projection makes it exact, and it is checked before use.
"""

from __future__ import annotations

import numpy as np

from netrecover.inverse.descent import Run
from netrecover.inverse.linear import Stepper, fits_dense
from netrecover.inverse.operators import Array, Mask, scatter
from netrecover.inverse.problem import Problem

_ROUNDING = 1e-11


def tighten(problem: Problem, run: Run) -> Problem | None:
    """The problem with provably forced unknowns held at their limits, or None if none are."""
    floor, ceiling = problem.unknown_limits()
    lower, upper = problem.row_limits()
    operator, x = problem.operator, run.x
    size = operator.magnitude().forward(x) + 1e-300
    negligible = x * operator.magnitude().adjoint(1 / size) < 1e-9
    suspects = run.vanishing | negligible | (x <= floor * (1 + 1e-12)) | (x >= ceiling * (1 - 1e-12))
    at_top = x >= ceiling * (1 - 1e-12)
    rows = np.isfinite(np.where(run.multipliers > 0, lower, upper))
    rows &= (lower == upper) | (run.multipliers != 0)

    for _ in range(20):
        if not rows.any() or not (suspects & ~at_top & (floor == 0)).any():
            return None
        ray = _without_effect(problem, run.multipliers, rows, ~suspects)
        effect = operator.adjoint(ray)
        noise = _ROUNDING * operator.magnitude().adjoint(abs(ray))
        noise += 1e-14 * operator.magnitude().adjoint(abs(run.multipliers) * rows)
        pushed_off = suspects & (np.where(at_top, -effect, effect) > noise)
        reversed_rows = rows & (lower < upper) & (ray * run.multipliers < 0)
        if not (pushed_off.any() or reversed_rows.any()):
            break
        suspects, rows = suspects & ~pushed_off, rows & ~reversed_rows
    else:
        return None

    forced = suspects & (abs(effect) > 100 * noise)
    limit = np.where(at_top, ceiling, floor)
    bound = np.where(rows, np.where(run.multipliers > 0, lower, upper), 0.0)
    gap = ray @ bound - effect[forced] @ limit[forced]
    proved = abs(gap) <= 1e-12 * (abs(ray) @ np.maximum(size, abs(bound)))
    if not (proved and forced.any() and (abs(effect) <= noise)[~suspects].all()):
        return None
    return problem.but(floor=np.where(forced, limit, floor), ceiling=np.where(forced, limit, ceiling))


def _without_effect(problem: Problem, multipliers: Array, rows: Mask, free: Mask) -> Array:
    """The part of the multipliers on `rows` that does not move the `free` unknowns."""
    operator = problem.operator.take(rows, np.ones_like(free))
    weights = np.where(free, problem.prior, 0.0)
    ray = multipliers[rows]
    if fits_dense(operator):
        whole = operator.tosparse().toarray() * np.sqrt(problem.prior)
        scale = np.linalg.norm(whole, axis=1) + 1e-300
        basis, strengths, _ = np.linalg.svd(whole[:, free] / scale[:, None], full_matrices=False)
        basis = basis[:, strengths > 1e-13]
        ray = ray * scale
        for _ in range(2):
            ray = ray - basis @ (basis.T @ ray)
        return scatter(ray / scale, rows)
    stepper = Stepper(operator)
    for _ in range(5):
        ray = ray - stepper(weights, None, operator.forward(weights * operator.adjoint(ray)), 0.0)
    return scatter(ray, rows)
