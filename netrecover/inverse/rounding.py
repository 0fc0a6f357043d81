"""Exact data in single precision, which can agree with each other to seven digits only."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.divergence import ENTROPY
from netrecover.errors import ConvergenceError, InfeasibleError
from netrecover.inverse.problem import Problem
from netrecover.inverse.solve import solve
from netrecover.labels import as_pandas

SINGLE_PRECISION = 16 * float(np.finfo(np.float32).eps)
"""The relative error of a sum of many float32 numbers."""

Fitted = TypeVar("Fitted")


def is_single(*given: object) -> bool:
    """Whether any of these arrays, tables, lists or dicts holds float32 numbers."""
    for values in map(as_pandas, given):
        if isinstance(values, pd.DataFrame):
            kinds = list(values.dtypes)
        else:
            parts = values.values() if isinstance(values, Mapping) else values
            parts = parts if isinstance(values, Mapping | list | tuple) else [values]
            kinds = [part.dtype for part in parts if hasattr(part, "dtype")]  # type: ignore[attr-defined]
        if any(kind.kind == "f" and getattr(kind, "itemsize", 8) <= 4 for kind in kinds):
            return True
    return False


def despite_rounding(
    fit: Callable[[Array], Fitted], target: Array, pose: Callable[[], Problem], single: bool
) -> Fitted:
    """`fit(target)`; or, if `single` precision explains a conflict, the fit to mended targets.

    `pose` gives the problem whose targets these are.
    """
    try:
        return fit(target)
    except (InfeasibleError, ConvergenceError) as error:
        shortfall = getattr(error, "shortfall", None) or 0.0
        small = single and shortfall <= SINGLE_PRECISION * np.nansum(abs(target))
        if not small or (mended := _nearest_consistent(pose())) is None:
            raise
    return fit(mended)


def _nearest_consistent(problem: Problem) -> Array | None:
    """Targets that some answer meets, if they are within single precision of the given ones.

    The exact rows become very precise readings. Each fit is the prior of the next, so that the
    prior's pull fades, and what is still missed is the conflict.
    """
    exact, x = problem.exact, problem.prior
    target = np.where(exact, problem.target, np.nan)
    # A small whole number, such as a total of 1, was not rounded.
    rounded = (target != np.rint(target)) | (abs(target) > 2**16)
    for _ in range(3):
        variance = 1e-6 * problem.operator.gram_diagonal(x) * rounded
        try:
            fit = solve(
                problem.replace(target=target, prior=x, variance=variance, divergence=ENTROPY)
            )
        except (InfeasibleError, ConvergenceError):
            return None
        x = fit.x
    close = abs(fit.fitted - target) <= SINGLE_PRECISION * problem.operator.magnitude().forward(x)
    return np.where(exact, fit.fitted, problem.target) if close[exact].all() else None
