"""Catching data that do not belong with the total, which is 1 unless the user says otherwise."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Mask, Matrix
from netrecover.errors import InfeasibleError
from netrecover.inverse.operators import dense
from netrecover.inverse.problem import Problem, Solution
from netrecover.inverse.solver.infeasibility import find_conflict, refusal
from netrecover.labels import show

_POINTER = "If the sum of the unknowns is not known, pass total=None."
_FAR = 5.0  # sds


def check_reach(
    matrix: Matrix, data: dict[str, Array], live: Mask, total: float, rows: pd.Index
) -> None:
    """Refuse a noisy value that lies far outside what its row can give with this total."""
    if "sd" not in data:
        return
    ends = [reduce(axis=1) for reduce in (matrix[:, live].min, matrix[:, live].max)]
    least, most = (total * dense(end) for end in ends)
    y, sd = data["target"], data["sd"]
    excess = np.maximum(y - most, least - y)
    dwarfed = (excess > sd) & (excess > 10 * np.maximum(most, -least))
    far = (sd > 0) & ((excess > _FAR * sd) | dwarfed) & (least < most + abs(most))
    if far.any():
        row = far.argmax()
        raise InfeasibleError(
            f"Row {show(rows[row])} is measured at {y[row]:.6g}, but a total of {total:.6g} allows "
            f"only {least[row]:.6g} to {most[row]:.6g}. {_POINTER}",
            rows[far].tolist(),
            float(excess[row]),
        )


def check_misses(problem: Problem, solution: Solution, sd: Array, rows: pd.Index) -> None:
    """Refuse noisy values that the total, and not their own conflict, keeps far from being met."""
    misses = np.where(sd > 0, abs(problem.target - solution.fitted) / np.where(sd > 0, sd, 1), 0)
    if misses.max() <= 2 * _FAR:
        return
    lower, upper = problem.row_limits()
    lower = np.where(sd > 0, problem.target - 2 * _FAR * sd, lower)
    upper = np.where(sd > 0, problem.target + 2 * _FAR * sd, upper)
    banded = problem.replace(
        target=np.where(sd > 0, np.nan, problem.target), lower=lower, upper=upper
    )
    conflict = find_conflict(banded, np.append(misses[:-1], np.inf))
    if conflict is not None and conflict.rows[-1] == len(rows):
        free = banded.take(np.arange(sd.size) < len(rows), np.ones(problem.prior.size, dtype=bool))
        if find_conflict(free, misses[:-1]) is None:
            raise refusal(banded, conflict, rows)


@contextmanager
def pointing_to_total() -> Iterator[None]:
    """Add the pointer to any conflict in which the total takes part."""
    try:
        yield
    except InfeasibleError as error:
        if "total" in error.certificate:
            error.args = (f"{error} {_POINTER}",)
        raise
