"""`recover`: from a user's `A` and `y` to a checked problem, and on to its answer."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Literal

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.aliases import MatrixLike, ValuesByLabel, VectorLike
from netrecover.arrays import Array, Mask, Matrix
from netrecover.divergence import ENTROPY, Divergence, DivergenceLike
from netrecover.errors import InputError
from netrecover.inverse.inference.dispersion import estimate_dispersion
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.inverse.linear_forms import Unknowns, as_matrix, positions_of
from netrecover.inverse.operators import as_operator
from netrecover.inverse.problem import Problem
from netrecover.inverse.result import Recovery
from netrecover.inverse.rounding import despite_rounding, is_single
from netrecover.inverse.selection import fit_or_choose
from netrecover.inverse.solve import BYTES_PER_UNKNOWN, solve
from netrecover.inverse.solver.conic import Constraints, solve_with_cvxpy
from netrecover.inverse.total import check_misses, check_reach, pointing_to_total
from netrecover.labels import align, amounts, as_index, as_pandas, by_label, check_unique, listing
from netrecover.limits import check_memory, check_size
from netrecover.progress import Progress, reporting

_NEGATIVE_MINIMUM = (
    "The unknowns cannot be negative. To allow that, solve for x less its minimum. "
    "The minimum is negative for"
)


@one_blas_thread
def recover(
    A: MatrixLike,
    y: VectorLike | None = None,
    prior: VectorLike | None = None,
    divergence: DivergenceLike = 0,
    total: float | None = 1.0,
    lower: VectorLike | None = None,
    upper: VectorLike | None = None,
    sd: VectorLike | None = None,
    dispersion: float | None = None,
    solver: Literal["newton", "cvxpy"] = "newton",
    *,
    confidence: VectorLike | None = None,
    frozen: Unknowns | ValuesByLabel | None = None,
    minimum: VectorLike | None = None,
    maximum: VectorLike | None = None,
    constraints: Constraints | None = None,
    progress: Progress | None = None,
) -> Recovery:
    """Of all `x >= 0` with `A x = y`, the one closest to a prior.

    A Series or dict aligns with the labels of `A`; a sequence is taken in order; one number
    serves for every row or unknown.

    Parameters
    ----------
    A
        Measurements by unknowns: an array, a sparse matrix or a DataFrame.
    y
        The measured values. NaN means not measured.
    prior
        A guess at `x`; uniform by default. A zero keeps its unknown at zero.
    divergence
        A gamma, a name, a `Divergence`, or "auto" to choose by held-out measurements.
    total
        The sum of `x`, to which the prior is rescaled. None leaves the sum free, and the prior
        as given.
    lower, upper
        Limits on each row's `A x`. NaN means none.
    sd
        Each measurement's standard error. Zero or NaN makes it exact.
    dispersion
        The prior's variance per unit of `x`, which sets its weight against noisy rows and the
        width of intervals. By default it is estimated.
    solver
        "newton", or "cvxpy" for an independent answer.
    confidence
        A weight on each unknown's term of the divergence; 1 by default.
    frozen
        The unknowns that keep their prior value, as labels or a mask; or a dict of their values.
    minimum, maximum
        Limits on each unknown. NaN means none. No unknown can be negative, nor can a minimum.
    constraints
        A function from `x`, as a cvxpy expression, to a list of convex constraints. It selects
        the cvxpy solver.
    progress
        Called on long runs with what is being done, and the share of it that is done.

    Raises
    ------
    InputError, InfeasibleError, ConvergenceError

    Examples
    --------
    >>> import netrecover as nr
    >>> nr.recover([[1, 2, 3]], [2.3]).x.round(4).tolist()
    [0.1948, 0.3104, 0.4948]
    """
    if solver not in ("newton", "cvxpy"):
        raise InputError(f"The solver must be 'newton' or 'cvxpy', not {solver!r}.")
    for name, value in (("total", total), ("dispersion", dispersion)):
        if value is not None and not (isinstance(value, Real) and 0 < value < np.inf):
            raise InputError(f"`{name}` must be a positive number or None, not {value!r}.")
    if constraints is not None and not callable(constraints):
        raise InputError("`constraints` must be a function from x to a list of cvxpy constraints.")
    A, y, prior, frozen = as_pandas(A), by_label(y), by_label(prior), by_label(frozen)
    for kind, size in zip(("measurements", "unknowns"), getattr(A, "shape", ()), strict=False):
        check_size(kind, size, "A")
    _check_memory(A)
    matrix, row_labels, column_labels = as_matrix(A, "A")
    rows = _labels(row_labels, y, matrix.shape[0], "y")
    columns = _labels(column_labels, prior, matrix.shape[1], "The prior")
    if columns.empty:
        raise InputError("A has no columns, so there is nothing to recover.")

    data = _row_data(rows, y, lower, upper, sd)
    if prior is None:
        prior = _uniform_level(matrix, data) if total is None else 1.0
    q = amounts(prior, columns, "The prior")
    if not q.any():
        raise InputError("The prior is all zeros, and a zero keeps its unknown at zero.")
    q = q if total is None else q / q.sum() * total
    unknowns = _unknown_data(q, columns, confidence, frozen, minimum, maximum)
    structural = int(total is not None)
    if total is not None:
        check_reach(matrix, data, unknowns["prior"] > 0, total, rows)
        stack = sp.vstack if sp.issparse(matrix) else np.vstack
        matrix = stack([matrix, np.ones((1, len(columns)))])
        last = {"target": total, "lower": -np.inf, "upper": np.inf, "sd": 0.0}
        data = {name: np.append(values, last[name]) for name, values in data.items()}

    sds = data.pop("sd", None)
    problem = Problem(as_operator(matrix), divergence=ENTROPY, **data, **unknowns)
    estimated = sds is not None and dispersion is None
    if sds is not None:
        dispersion = dispersion or estimate_dispersion(problem, sds, structural)
        problem = problem.replace(variance=sds**2 / dispersion)
    other = None
    if solver == "cvxpy" or constraints is not None:
        other = partial(solve_with_cvxpy, constraints=constraints, labels=rows)

    def fit(target: Array, chosen: Divergence) -> Recovery:
        posed = problem.replace(target=target, divergence=chosen)
        with pointing_to_total():
            solution = other(posed) if other else solve(posed, labels=rows)
            if total is not None and sds is not None:
                check_misses(posed, solution, sds, rows)
        return Recovery(
            posed, solution, rows, columns, dispersion, None, structural, None, estimated, other
        )

    with reporting(progress):
        return despite_rounding(
            lambda target: fit_or_choose(partial(fit, target), divergence),
            problem.target,
            lambda: problem,
            is_single(A, y),
        )


def _check_memory(A: MatrixLike) -> None:
    shape: tuple[int, ...] = getattr(A, "shape", ())
    if len(shape) == 2 and not isinstance(A, pd.DataFrame):
        # The matrix is copied, stacked on the total, scaled and turned; solving keeps vectors.
        entries = 12 * A.nnz if hasattr(A, "nnz") else 8 * shape[0] * shape[1]
        check_memory(
            4 * entries + BYTES_PER_UNKNOWN * shape[1], f"A problem of {shape[0]:,} by {shape[1]:,}"
        )


def _labels(own: pd.Index | None, values: VectorLike | None, size: int, what: str) -> pd.Index:
    """The matrix's labels; else those of a Series or dict that is not indexed by position."""
    if own is not None:
        return own
    if isinstance(values, pd.Series | Mapping) and len(values) == size:
        labels = as_index(values.keys())
        check_unique(labels, what)
        if not labels.isin(range(size)).all():
            return labels
    return pd.RangeIndex(size)


def _row_data(
    rows: pd.Index,
    y: VectorLike | None,
    lower: VectorLike | None,
    upper: VectorLike | None,
    sd: VectorLike | None,
) -> dict[str, Array]:
    data = {"target": align(np.nan if y is None else y, rows, "y", fill=np.nan)}
    _refuse(np.isinf(data["target"]), rows, "y is infinite in row")
    for name, values, none in (("lower", lower, -np.inf), ("upper", upper, np.inf)):
        if values is not None:
            limits = align(values, rows, name, fill=np.nan)
            _refuse(limits == -none, rows, f"`{name}` is {-none} in row")
            data[name] = np.where(np.isnan(limits), none, limits)
    if not any(np.isfinite(values).any() for values in data.values()) and len(rows):
        raise InputError("There are no measurements: y, lower and upper are all missing.")
    if lower is not None and upper is not None:
        _refuse(data["lower"] > data["upper"], rows, "`lower` exceeds `upper` in row")
    if sd is not None:
        sds = align(sd, rows, "sd", fill=0.0)
        _refuse((sds < 0) | np.isinf(sds), rows, "sd is negative or infinite in row")
        if (noisy := (sds > 0) & ~np.isnan(data["target"])).any():
            data["sd"] = np.where(noisy, sds, 0.0)
    return data


def _unknown_data(
    q: Array,
    columns: pd.Index,
    confidence: VectorLike | None,
    frozen: Unknowns | ValuesByLabel | None,
    minimum: VectorLike | None,
    maximum: VectorLike | None,
) -> dict[str, Array]:
    data = {"prior": q}
    if confidence is not None or frozen is not None:
        weights = align(1.0 if confidence is None else confidence, columns, "confidence", fill=1.0)
        _refuse(weights <= 0, columns, "The confidence must be positive, but is not for")
        data["prior_variance"] = 1 / np.where(np.isnan(weights), 1.0, weights)
        if isinstance(frozen, Mapping) or (
            isinstance(frozen, pd.Series) and frozen.dtype.kind == "f"
        ):
            values = align(frozen, columns, "frozen", fill=np.nan)
            _refuse((values < 0) | np.isinf(values), columns, "The frozen value is not valid for")
            frozen = ~np.isnan(values)
            data["prior"][frozen] = values[frozen]
        if frozen is not None:
            data["prior_variance"][positions_of(frozen, columns)] = 0
    if minimum is not None or maximum is not None:
        floor = align(0.0 if minimum is None else minimum, columns, "minimum", 0.0)
        _refuse(floor < 0, columns, _NEGATIVE_MINIMUM)
        floor = np.fmax(floor, 0)
        ceiling = align(np.inf if maximum is None else maximum, columns, "maximum", np.inf)
        ceiling[np.isnan(ceiling)] = np.inf
        _refuse((floor > ceiling) | np.isinf(floor), columns, "The limits leave no value for")
        held = (data["prior"] == 0) | (data.get("prior_variance", 1.0) == 0)
        outside = (data["prior"] < floor) | (data["prior"] > ceiling)
        _refuse(held & outside, columns, "A zero or frozen prior lies outside the limits for")
        data |= {"floor": floor, "ceiling": ceiling}
    return data


def _uniform_level(matrix: Matrix, data: dict[str, Array]) -> float:
    """The level at which a uniform prior's loads sum to the data's, so that units do not matter."""
    values = data["target"]
    for limits in (data[name] for name in ("lower", "upper") if name in data):
        values = np.where(np.isfinite(values), values, limits)
    given = np.isfinite(values)
    loads = abs(matrix).sum(axis=1)[given].sum()
    return float(abs(values[given]).sum() / loads) or 1.0 if loads else 1.0


def _refuse(bad: Mask, labels: pd.Index, message: str) -> None:
    if bad.any():
        raise InputError(f"{message} {listing(labels[bad])}.")
