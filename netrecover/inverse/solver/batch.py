"""Many small problems with one matrix, solved together by the one Newton iteration."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Mask, Positions
from netrecover.errors import ConvergenceError, InfeasibleError
from netrecover.inverse.linalg.batched import BatchOperator, BatchStepper, MaskedOperator
from netrecover.inverse.problem import Problem
from netrecover.inverse.solve import solve
from netrecover.inverse.solver.descent import ACCEPTABLE
from netrecover.inverse.solver.dual import DualObjective, DualState
from netrecover.inverse.solver.newton import Point, minimize
from netrecover.labels import show

_MAX_STEPS = 60
_MEMBER_FIELDS = ("target", "prior", "variance", "lower", "upper")

Record = TypeVar("Record", Point, DualState)


def solve_batch(
    problem: Problem,
    start: Array | None = None,
    tolerance: float = 1e-10,
    labels: pd.Index | None = None,
    names: pd.Index | None = None,
) -> tuple[Array, Array]:
    """The unknowns and the multipliers of every member.

    A member that has limits, or that the batch leaves unsolved, goes to `solve` alone.

    Parameters
    ----------
    problem
        Its operator is a `BatchOperator`, and its target, prior, variance and row limits have
        a row per member. A NaN target leaves that row out of that member.
    start
        Multipliers to start from.
    tolerance
        The relative residual to reach.
    labels, names
        What errors call the rows and the members.
    """
    operator = problem.operator
    assert isinstance(operator, BatchOperator)
    x, multipliers = np.zeros(problem.prior.shape), np.zeros(problem.target.shape)
    alone = np.ones(len(x), dtype=bool)
    if operator.matrix is not None and operator.nonnegative:
        masked, free, alone = _presolve(problem, operator)
        together = np.flatnonzero(~alone)
        error = np.full(len(x), np.inf)
        first = multipliers if start is None else start
        x[together], multipliers[together], error[together] = _descend(
            _members(masked, together), first[together], tolerance
        )
        x *= free
        alone = ~(error <= max(tolerance, ACCEPTABLE))
    for index in np.flatnonzero(alone).tolist():
        try:
            solution = solve(member(problem, index), None, labels)
        except (InfeasibleError, ConvergenceError) as failure:
            if names is not None:
                failure.args = (f"At {names.name} {show(names[index])}: {failure}",)
            raise
        x[index], multipliers[index] = solution.x, solution.multipliers
    return x, multipliers


def member(problem: Problem, index: int) -> Problem:
    """One member of a batch, as an ordinary problem."""
    assert isinstance(problem.operator, BatchOperator)
    return problem.replace(operator=problem.operator.single, **_rows_of(problem, index))


def _presolve(problem: Problem, operator: BatchOperator) -> tuple[Problem, Mask, Mask]:
    """The problem with unused rows and unknowns masked, its free ones, and who must go alone."""
    exact = problem.exact
    free = (problem.prior > 0) & ~operator.forced_zeros(np.where(exact, problem.target, np.nan))
    reached = operator.forward(free.astype(float)) > 0
    alone = exact & ~reached & (problem.target != 0)
    for limit in (problem.lower, problem.upper):
        if limit is not None:
            alone |= np.isfinite(limit)
    rows = reached & ~np.isnan(problem.target)
    masked = Problem(
        MaskedOperator(operator, None if rows.all() else rows, None if free.all() else free),
        np.where(rows, problem.target, 0.0),
        # A held unknown keeps a harmless stand-in for its prior, which the mask hides.
        np.where(free, problem.prior, 1e-30 * problem.prior.max(axis=1, keepdims=True) + 1e-300),
        problem.divergence,
        None if problem.variance is None else np.where(rows, problem.variance, 0.0),
    )
    return masked, free, alone.any(axis=1)


def _descend(problem: Problem, start: Array, tolerance: float) -> tuple[Array, Array, Array]:
    """The unknowns, multipliers and errors. Members leave the batch as they finish."""
    x, multipliers, error = np.zeros(problem.prior.shape), start.copy(), np.zeros(len(start))
    active, steps = np.arange(len(start)), 0
    point: Point | None = None
    while active.size and steps < _MAX_STEPS:
        assert isinstance(problem.operator, MaskedOperator)
        objective = DualObjective(problem, stepper=BatchStepper(problem.operator, tolerance))
        outcome = minimize(
            objective,
            point or objective.warm_start(start),
            tolerance,
            _MAX_STEPS - steps,
            give_up=lambda point: bool(np.mean(point.error > tolerance) < 0.6),
        )
        point, steps = outcome.point, steps + max(outcome.steps, 1)
        x[active], multipliers[active], error[active] = point.state.x, point.position, point.error
        left = np.flatnonzero(point.error > tolerance)
        active, problem, point = active[left], _members(problem, left), _part(point, left)
    return x, multipliers, error


def _members(problem: Problem, chosen: Positions) -> Problem:
    assert isinstance(problem.operator, MaskedOperator)
    return problem.replace(operator=problem.operator.members(chosen), **_rows_of(problem, chosen))


def _rows_of(problem: Problem, chosen: int | Positions) -> dict[str, Array]:
    arrays = {name: getattr(problem, name) for name in _MEMBER_FIELDS}
    return {name: values[chosen] for name, values in arrays.items() if values is not None}


def _part(record: Record, chosen: Positions) -> Record:
    """A point, or its state, for some of the members."""
    parts = {name: getattr(record, name) for name in record.__slots__}
    for name, values in parts.items():
        if isinstance(values, DualState):
            parts[name] = _part(values, chosen)
        elif np.ndim(values):
            parts[name] = values[chosen]
    return replace(record, **parts)
