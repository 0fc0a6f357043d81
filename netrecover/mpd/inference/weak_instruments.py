"""A confidence set that stays valid however weak the instruments are."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Unpack

import numpy as np
import pandas as pd
import scipy.linalg

from netrecover.aliases import VectorLike
from netrecover.arrays import Array
from netrecover.errors import InputError
from netrecover.labels import as_index, listing, show
from netrecover.mpd.inference.hypothesis import choose
from netrecover.mpd.inference.uncertainty import NullDistribution
from netrecover.mpd.model.anderson_rubin import AndersonRubin
from netrecover.mpd.model.build_model import Context, ModelOptions, formula_context, read_linear
from netrecover.mpd.model.instruments import Instruments
from netrecover.mpd.model.whitening import independent, whitener
from netrecover.summary import Result, Summary


@dataclass(frozen=True, eq=False, repr=False)
class WeakInstrumentInterval(Result):
    """The values of a coefficient that the data do not reject. It unpacks as `lower, upper`.

    Attributes
    ----------
    intervals
        The set's pieces, as `(lower, upper)` in order. A limit may be infinite. There are none if
        the data reject the instruments at every value. Test a value with `in`.
    """

    parameter: Hashable
    level: float
    intervals: list[tuple[float, float]]
    notes: list[str]

    @property
    def lower(self) -> float:
        """The least value in the set, or NaN if it is empty."""
        return self.intervals[0][0] if self.intervals else np.nan

    @property
    def upper(self) -> float:
        """The greatest value in the set, or NaN if it is empty."""
        return self.intervals[-1][1] if self.intervals else np.nan

    @property
    def bounded(self) -> bool:
        """Whether the instruments rule out all values far enough from zero."""
        return bool(np.isfinite(self.intervals).all())

    def __iter__(self) -> Iterator[float]:
        return iter((self.lower, self.upper))

    def __contains__(self, value: float) -> bool:
        return any(lower <= value <= upper for lower, upper in self.intervals)

    def __repr__(self) -> str:
        pieces = " or ".join(f"[{lower:.6g}, {upper:.6g}]" for lower, upper in self.intervals)
        return f"<{100 * self.level:g}% set for {show(self.parameter)}: {pieces or 'empty'}>"

    def to_frame(self) -> pd.DataFrame:
        """A row per piece, with its `lower` and `upper` limit."""
        return pd.DataFrame(self.intervals, columns=["lower", "upper"])

    def summary(self) -> Summary:
        """The set's pieces, and what its shape means."""
        notes = list(self.notes)
        if not self.intervals:
            notes.append("The set is empty: the data reject the instruments at every value.")
        elif self.intervals == [(-np.inf, np.inf)]:
            notes.append("The set is the whole line: the instruments rule out no value.")
        elif not self.bounded:
            notes.append("The set is unbounded: the instruments are too weak to confine it.")
        return Summary(
            "Weak-instrument (Anderson-Rubin) confidence set",
            {"Parameter": show(self.parameter), "Level": self.level},
            {"Intervals": self.to_frame().rename(columns=str.capitalize)},
            notes,
        )


def weak_instrument_interval(
    model: str | VectorLike,
    data: object,
    level: float = 0.95,
    parameter: Hashable | None = None,
    *,
    context: Context = 0,
    **options: Unpack[ModelOptions],
) -> WeakInstrumentInterval:
    """The values of an endogenous regressor's coefficient that the Anderson-Rubin test accepts.

    It needs no point estimate, and is robust to heteroskedasticity.

    Parameters
    ----------
    model, data
        A linear model, as for `fit_mpd`.
    level
        The probability that the set covers the coefficient.
    parameter
        Which endogenous regressor, if there are several. The set is then the projection of their
        joint set, and covers with at least that probability.
    context, options
        As for `fit_mpd`.

    Examples
    --------
    >>> import netrecover as nr
    >>> data = {"y": [4, 12, 8, 16, 8, 21], "x": [2, 5, 3, 8, 4, 9], "z": [0, 1, 0, 1, 0, 1]}
    >>> 2 in nr.weak_instrument_interval("y ~ [x ~ z]", data)
    True
    """
    read = read_linear(model, data, formula_context(model, context), options)
    target, count = _target(read, parameter), len(read.excluded)
    critical = NullDistribution().critical(level, max(count, 1))
    others = [j for j in read.endogenous if j != target]
    order = [*read.exogenous, *others, target, 0]
    if len(independent(read.columns[:, order])) < len(order):
        raise InputError("The regressors fit the outcome exactly, so there is nothing to test.")
    transform = whitener(read.columns, order)[len(read.exogenous) :]
    dropped = int((~read.design.kept).sum())
    notes = read.notes + [f"Rows dropped for a missing value: {dropped:,}."] * bool(dropped)
    slopes = [(-np.inf, np.inf)]
    if count > len(others) and read.units.independent_size > count:
        variables = read.variables.combine(transform)
        test = AndersonRubin(variables, read)
        critical *= read.residual_correction(variables[-1])
        slopes = _projected(test, critical) if others else _exact(test, critical)
    # The test saw the whitened outcome less a slope times the whitened regressor.
    centre, scale = -transform[-1, target], transform[-2, target]
    intervals = [
        (float(lower), float(upper))
        for lower, upper in (
            sorted((centre + scale * np.array(piece)) / transform[-1, 0]) for piece in slopes
        )
    ]
    return WeakInstrumentInterval(read.design.names[target], level, sorted(intervals), notes)


def _target(read: Instruments, parameter: Hashable | None) -> int:
    names = as_index(read.design.named(read.endogenous))
    if names.empty:
        raise InputError("The model has no endogenous regressor. Write one as in 'y ~ [x ~ z]'.")
    if parameter is None and len(names) > 1:
        raise InputError(f"Say which of {listing(names)} the interval is for, with parameter=.")
    return read.endogenous[0 if parameter is None else choose([parameter], names)[0]]


def _exact(test: AndersonRubin, critical: float) -> list[tuple[float, float]]:
    """Each limit is a root of `det(critical V - g g')`, with entries quadratic in the slope."""
    terms = critical * test.covariances - np.multiply.outer(test.means, test.means)
    terms /= abs(terms).max() or 1.0
    identity = np.eye(test.means.shape[1])
    zero, middle = np.zeros_like(identity), terms[0, :, 1] + terms[1, :, 0]
    roots = scipy.linalg.eigvals(
        np.block([[zero, identity], [-terms[1, :, 1], middle]]),
        np.block([[identity, zero], [zero, terms[0, :, 0]]]),
    )
    limits = np.unique(roots.real[(abs(roots) < 1e12) & (abs(roots.imag) < 1e-7)])
    return _accepted(
        limits, lambda angle: test(np.array([-np.sin(angle), np.cos(angle)])) - critical
    )


def _projected(test: AndersonRubin, critical: float) -> list[tuple[float, float]]:
    """The limits of the least statistic over the other coefficients, from a scan of the slopes."""
    from scipy.optimize import brentq, minimize, minimize_scalar

    size = len(test.means)
    # With a constant variance the statistic would be this quadratic form, up to a factor.
    pooled = test.means @ np.linalg.pinv(np.einsum("aiaj->ij", test.covariances)) @ test.means.T

    def excess(angle: float) -> float:
        span = scipy.linalg.block_diag(np.eye(size - 2), [[-np.sin(angle)], [np.cos(angle)]])
        axes = span @ np.linalg.eigh(span.T @ pooled @ span)[1]
        least = minimize(lambda turn: test(axes[:, 0] + axes[:, 1:] @ turn), np.zeros(size - 2))
        return float(least.fun) - critical

    angles = np.linspace(-np.pi / 2, np.pi / 2, 61)
    scan = {angle: excess(angle) for angle in angles}
    # A narrow set can lie between two angles, so the bottom of each dip joins the scan.
    for before, angle, after in zip(angles, angles[1:], angles[2:], strict=False):
        if 0 < scan[angle] <= min(scan[before], scan[after]):
            dip = minimize_scalar(excess, bounds=(before, after), options={"xatol": 1e-9})
            scan[dip.x] = dip.fun
    crossings = [
        brentq(excess, low, high)
        for low, high in pairwise(sorted(scan))
        if scan[low] * scan[high] < 0
    ]
    return _accepted(np.tan(crossings), excess)


def _accepted(limits: Array, excess: Callable[[float], float | Array]) -> list[tuple[float, float]]:
    """The stretches between `limits` where `excess`, of the slope's angle, is not positive."""
    pieces: list[tuple[float, float]] = []
    for lower, upper in pairwise([-np.inf, *limits, np.inf]):
        if excess((np.arctan(lower) + np.arctan(upper)) / 2) <= 0:
            joins = pieces and pieces[-1][1] == lower
            pieces.append((pieces.pop()[0] if joins else lower, upper))
    return pieces
