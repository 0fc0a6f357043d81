"""A user's moment function: calling it, checking what it returns, and its derivatives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from netrecover.aliases import VectorLike
from netrecover.arrays import Array, Mask
from netrecover.errors import InputError
from netrecover.labels import as_index, as_numbers, check_unique, listing, show

Moments: TypeAlias = Callable[..., ArrayLike | pd.DataFrame]

_CHANGE = 3e-5  # of the moments, relative to their size, that a difference aims for


class NamedParameters(np.ndarray):
    """An array whose entries also answer to the names in `start`."""

    names: pd.Index

    def __getitem__(self, key: str | int | slice) -> Array:  # type: ignore[override]
        return np.asarray(self)[self.names.get_loc(key) if isinstance(key, str) else key]

    def __array_wrap__(self, array: Array, _: object = None, scalar: bool = False) -> Array:  # type: ignore[override]
        return array[()] if scalar else array


class MomentFunction:
    """Call it for moments by rows. Rows whose data miss a value are left out."""

    def __init__(
        self,
        moments: Moments,
        data: object,
        start: VectorLike | None,
        jacobian: Moments | None,
    ) -> None:
        self.moments, self.data, self.jacobian = moments, data, jacobian
        self.notes: list[str] = []
        self.names, self.start = _read_start(start)
        self.steps = 1e-5 * np.where(self.start == 0, 1.0, abs(self.start))
        returned = self._call(moments, self.start)
        values = as_numbers(returned, "The moments")
        rows = len(np.atleast_1d(values))
        self.labels = (
            data.index if isinstance(data, pd.Series | pd.DataFrame) else pd.RangeIndex(rows)
        )
        if values.ndim > 2 or rows != len(self.labels) or not 0 < values.size < rows**2:
            raise InputError(
                "The moment function must return a row per observation and a column per moment, "
                f"but returned shape {values.shape}."
            )
        values = values.reshape(rows, -1)
        self.shape = values.shape
        self.moment_names = [f"moment {j}" for j in range(self.shape[1])]
        if isinstance(returned, pd.DataFrame):
            self.moment_names = list(returned.columns)
        self.kept = ~(np.isnan(values).any(axis=1) & _incomplete(data, rows))
        if not self.kept.any():
            raise InputError("No row has a value for every moment.")
        if (bad := self.kept & ~(abs(values) < 1e150).all(axis=1)).any():
            raise InputError(
                f"At the start the moments are not finite in row {listing(self.labels[bad])}. "
                "Check those rows, or start elsewhere."
            )
        if jacobian is not None:
            self._check_jacobian(jacobian)

    def _call(self, function: Moments, params: Array) -> ArrayLike | pd.DataFrame:
        given: Any = params.copy()
        if not isinstance(self.names, pd.RangeIndex):
            given = given.view(NamedParameters)
            given.names = self.names
        # Trial steps may overflow. The search rejects those.
        with np.errstate(all="ignore"):
            return function(given, self.data)

    def _rows(self, function: Moments, params: Array, shape: tuple[int, ...]) -> Array:
        values = as_numbers(self._call(function, params), "The moments")
        if values.squeeze().shape != tuple(length for length in shape if length != 1):
            raise InputError(f"Expected an array of shape {shape}, but got {values.shape}.")
        values = values.reshape(shape)
        return (values if self.kept.all() else values[self.kept]).T

    def __call__(self, params: Array) -> Array:
        return self._rows(self.moments, params, self.shape)

    def slopes(self, params: Array) -> Iterator[Array]:
        """The derivative of the moments in each parameter in turn."""
        if self.jacobian is None:
            return self._differences(params)
        return iter(self._rows(self.jacobian, params, (*self.shape, len(params))))

    def _differences(self, params: Array) -> Iterator[Array]:
        sizes = _sizes(self(params))
        return (self._difference(params, j, sizes) for j in range(len(params)))

    def _difference(self, params: Array, j: int, sizes: Array) -> Array:
        """A central difference, with a step found from its effect, so that units do not matter."""
        least = 1e-10 * abs(params[j])
        step, short, long = max(self.steps[j], least), 0.0, np.inf
        for _ in range(60):
            above, below = params.copy(), params.copy()
            above[j] += step
            below[j] -= step
            with np.errstate(all="ignore"):
                change = self(above) - self(below)
                effect = np.max(_sizes(change) / sizes, where=sizes > 0, initial=0.0) / _CHANGE
            if 0.1 <= effect <= 10 or (step == least and 10 < effect < 1e3):
                self.steps[j] = step
                return change / (above[j] - below[j])
            short, long = (step, long) if effect < 0.1 else (short, step)
            if short > 1e30 or (long < 1.5 * short and not np.isfinite(effect)):
                return np.zeros_like(change)
            if long < 1.5 * short or long == least:
                break
            step = max(step / np.clip(np.nan_to_num(effect, nan=1e3), 1e-3, 1e3), least)
            step = step if short < step < long else np.sqrt(short * long)
        raise InputError(
            f"The moments jump as {show(self.names[j])} changes near {params[j]:.6g}. They must be "
            "smooth in the parameters: replace an indicator by a steep logistic curve."
        )

    def _check_jacobian(self, jacobian: Moments) -> None:
        shape, full = np.shape(self._call(jacobian, self.start)), (*self.shape, len(self.start))
        if shape == full[1:]:
            self.jacobian = None
            self.notes.append("The Jacobian given is not per row, so differences were used.")
            return
        pairs = zip(self.names, self.slopes(self.start), self._differences(self.start), strict=True)
        for name, given, measured in pairs:
            if not np.linalg.norm(given - measured) <= 1e-2 * np.linalg.norm(measured):
                raise InputError(
                    f"The Jacobian disagrees with the moments' differences in {show(name)}. "
                    "It must be rows by moments by parameters."
                )


def _sizes(moments: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", moments, moments))


def _read_start(start: VectorLike | None) -> tuple[pd.Index, Array]:
    if start is None:
        raise InputError("A moment function needs start=, with a first guess of each parameter.")
    if isinstance(start, pd.Series):
        check_unique(start.index, "start")
    named = dict(start.items()) if isinstance(start, Mapping | pd.Series) else None
    values = np.atleast_1d(as_numbers(start if named is None else [*named.values()], "start"))
    if values.ndim != 1 or not np.isfinite(values).all():
        raise InputError("start must hold one finite number per parameter.")
    names = as_index(named) if named else pd.RangeIndex(len(values))
    return names, values.copy()


def _incomplete(data: object, rows: int) -> Mask:
    """Which rows of the data, or of the arrays that they are made of, miss a value."""
    if isinstance(data, Mapping | tuple):
        parts = data.values() if isinstance(data, Mapping) else data
        return np.any([np.zeros(rows, bool), *(_incomplete(part, rows) for part in parts)], axis=0)
    if isinstance(data, pd.DataFrame | pd.Series | np.ndarray) and data.shape[:1] == (rows,):
        return np.asarray(np.reshape(pd.isna(data), (rows, -1)).any(axis=1))
    return np.zeros(rows, bool)
