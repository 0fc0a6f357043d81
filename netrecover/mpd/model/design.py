"""The columns of a linear model, and reading them from arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Mask
from netrecover.errors import InputError
from netrecover.labels import as_numbers, check_unique, listing, show
from netrecover.mpd.model.sampling_units import in_order_of


@dataclass(frozen=True, eq=False)
class LinearDesign:
    """A linear model's data, without the rows that miss a value.

    Attributes
    ----------
    columns
        Variables by rows. The outcome is the first.
    regressors, instruments
        Positions in `columns`. An exogenous regressor is in both.
    labels, kept
        The labels of all the rows given, and which of those are in `columns`.
    encode
        Turns new data into a frame of regressors.
    """

    columns: Array
    names: Sequence[Hashable]
    regressors: list[int]
    instruments: list[int]
    labels: pd.Index
    kept: Mask
    encode: Callable[[object], pd.DataFrame]

    def __post_init__(self) -> None:
        if not self.regressors:
            raise InputError("The model has no regressor, so there is nothing to estimate.")
        if not self.kept.any():
            raise InputError("No row has a value for every variable of the model.")
        with np.errstate(over="ignore"):
            squares = np.vecdot(self.columns, self.columns)
        if not squares[position := squares.argmax()] < 1e300:
            rows = self.labels[self.kept][~(abs(self.columns[position]) < 1e140)]
            name = show(self.names[position])
            raise InputError(f"{name} is infinite or too large in row {listing(rows)}.")

    def named(self, positions: Sequence[int]) -> list[Hashable]:
        return [self.names[position] for position in positions]

    def predict(self, params: Array, data: object = None) -> pd.Series:
        """The regressors of `data`, or of the rows fitted, times `params`."""
        if data is None:
            values, index = params @ self.columns[self.regressors], self.labels[self.kept]
        else:
            frame = self.encode(data)
            values, index = frame.to_numpy() @ params, frame.index
        return pd.Series(values, index, name=self.names[0])


def complete_rows(columns: Array) -> tuple[Array, Mask]:
    """The columns without the rows that miss a value, and the mask of the rows kept."""
    kept = np.asarray(~np.isnan(columns).any(axis=0))
    return columns if kept.all() else columns.compress(kept, axis=1), kept


def design_from_arrays(
    outcome: object, regressors: object, instruments: object = None
) -> LinearDesign:
    """The design of `y`, `x` and `z`, with no intercept added. Pandas rows align by label."""
    given = {"y": outcome, "x": regressors, "z": regressors if instruments is None else instruments}
    indexes = [part.index for part in given.values() if isinstance(part, pd.Series | pd.DataFrame)]
    y, x, z = (_frame(part, name, next(iter(indexes), None)) for name, part in given.items())
    if y.shape[1] != 1 or not len(y) == len(x) == len(z):
        raise InputError(
            "Need one outcome, and as many rows of regressors and instruments, "
            f"but the shapes are {y.shape}, {x.shape} and {z.shape}."
        )
    check_unique(x.columns, "x")
    names, columns = [*y.columns, *x.columns], [*y.to_numpy().T, *x.to_numpy().T]
    own, positions = list(range(1, len(names))), []
    for name, column in zip(z.columns, z.to_numpy().T, strict=True):
        same = [j for j in own if np.array_equal(columns[j], column, equal_nan=True)]
        positions.append(same[0] if same else len(names))
        if not same:
            names.append(name)
            columns.append(column)
    table, kept = complete_rows(np.array(columns))
    labels = indexes[0] if indexes else y.index
    encode = partial(_new_regressors, x.columns, isinstance(regressors, pd.DataFrame))
    return LinearDesign(table, names, own, positions, labels, kept, encode)


def _frame(values: object, what: str, labels: pd.Index | None = None) -> pd.DataFrame:
    """Numbers by rows and columns. Columns without names are called x0, x1 and so on."""
    if isinstance(values, pd.Series):
        values = values.to_frame(what if values.name is None else values.name)
    if isinstance(values, pd.DataFrame):
        frame = values if labels is None else in_order_of(labels, values, what)
        return pd.DataFrame(as_numbers(frame, what), frame.index, frame.columns, copy=False)
    numbers = as_numbers(values, what)
    if numbers.ndim not in (1, 2):
        raise InputError(f"{what} must be a vector or a matrix, but has shape {numbers.shape}.")
    names = [what] if numbers.ndim == 1 else [f"{what}{j}" for j in range(numbers.shape[1])]
    return pd.DataFrame(numbers, columns=names, copy=False)


def _new_regressors(names: pd.Index, by_name: bool, data: object) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame) and (by_name or names.isin(data.columns).all()):
        data = with_columns(data, list(names))[names]
    frame = _frame(data, "x")
    if frame.shape[1] != len(names):
        raise InputError(f"Need {len(names)} columns of regressors, not {frame.shape[1]}.")
    return frame


def with_columns(data: pd.DataFrame, names: Sequence[Hashable]) -> pd.DataFrame:
    """`data`, once it is known to have each of these columns exactly once."""
    if missing := [name for name in names if name not in data.columns]:
        raise InputError(
            f"The data have no column {listing(missing)}. They have {listing(data.columns, 12)}."
        )
    if not data.columns.is_unique:
        check_unique(data.columns[data.columns.isin(names)], "The data's header")
    return data
