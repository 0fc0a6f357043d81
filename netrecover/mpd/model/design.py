"""The columns of a linear model, and reading them from arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Mask
from netrecover.errors import InputError
from netrecover.labels import as_numbers, as_pandas, check_unique, listing, show
from netrecover.mpd.model.fixed_effects import FixedEffects
from netrecover.mpd.model.panel import Panel, level_names
from netrecover.mpd.model.sampling_units import in_order_of
from netrecover.mpd.model.variables import DenseVariables, Variables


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
        Turns new data into a frame of regressors, followed by any offsets.
    panel, differenced
        The rows' units and times, and whether the outcome is a first difference along them.
    separated
        Which of all the rows were left out because their outcome is predicted perfectly.
    """

    columns: Variables
    names: Sequence[Hashable]
    regressors: list[int]
    instruments: list[int]
    labels: pd.Index
    kept: Mask
    encode: Callable[[object], pd.DataFrame]
    offset: Array | None = None
    effects: FixedEffects | None = None
    panel: Panel | None = None
    differenced: bool = False
    separated: Mask | None = None

    def checked(self) -> LinearDesign:
        """This design, if it has regressors, rows and finite values."""
        if not self.regressors:
            raise InputError("The model has no regressor, so there is nothing to estimate.")
        if not self.kept.any():
            raise InputError("No row has a value for every variable of the model.")
        columns = self.columns
        with np.errstate(over="ignore", invalid="ignore"):
            sizes = columns.sizes()
        suspect = int(sizes.argmax())
        named = [(self.names[suspect], columns.variable(suspect))] * (not sizes[suspect] < 1e280)
        for name, values in named + ([] if self.offset is None else [("The offset", self.offset)]):
            if (bad := ~(abs(values) < 1e130)).any():
                rows = listing(self.labels[self.kept][bad])
                raise InputError(f"{show(name)} is infinite or too large in row {rows}.")
        return self

    @property
    def outcome(self) -> Array:
        return self.columns.variable(0)

    def named(self, positions: Sequence[int]) -> list[Hashable]:
        return [self.names[position] for position in positions]

    def subset(self, rows: Mask) -> LinearDesign:
        """The design of some of the rows kept."""
        kept = self.kept.copy()
        kept[kept] = rows
        return replace(
            self,
            columns=DenseVariables(self.columns.take().compress(rows, axis=1)),
            kept=kept,
            offset=None if self.offset is None else self.offset[rows],
            effects=self.effects and self.effects.subset(rows),
            panel=self.panel and self.panel.subset(rows),
        )


def complete_rows(columns: Array, present: Mask | bool = True) -> tuple[Variables, Mask]:
    """The columns without the rows that miss a value, and the mask of the rows kept."""
    kept = np.ones(columns.shape[1], bool) & present
    with np.errstate(all="ignore"):
        for variable in np.flatnonzero(np.isnan(np.vecdot(columns, columns))):
            kept &= ~np.isnan(columns[variable])
    return DenseVariables(columns if kept.all() else columns.compress(kept, axis=1)), kept


def as_table(data: object) -> pd.DataFrame:
    """A frame from anything that pandas can make one of, or from a dict of one row's values."""
    if isinstance(data, Mapping) and all(map(pd.api.types.is_scalar, data.values())):
        data = [data]
    if isinstance(table := as_pandas(data), pd.DataFrame):
        return table
    try:
        return pd.DataFrame(table)
    except (TypeError, ValueError) as error:
        reason = str(error).rstrip("!.")
        raise InputError(f"A formula needs a table, such as a DataFrame: {reason}.") from None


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
    encode = partial(_new_regressors, x.columns, isinstance(as_pandas(regressors), pd.DataFrame))
    return LinearDesign(table, names, own, positions, labels, kept, encode)


def _frame(values: object, what: str, labels: pd.Index | None = None) -> pd.DataFrame:
    """Numbers by rows and columns. Columns without names are called x0, x1 and so on."""
    if (converted := as_pandas(values)) is not values:  # it has no labels to align by
        values, labels = converted, None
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
    if isinstance(data := as_pandas(data), pd.DataFrame) and (
        by_name or names.isin(data.columns).all()
    ):
        data = with_columns(data, list(names))[names]
    frame = _frame(data, "x")
    if frame.shape[1] != len(names):
        raise InputError(f"Need {len(names)} columns of regressors, not {frame.shape[1]}.")
    return frame


def with_columns(
    data: pd.DataFrame, names: Sequence[Hashable], optional: Sequence[Hashable] = ()
) -> pd.DataFrame:
    """`data`, with each of `names` as a column exactly once. A level of the index will do."""
    wanted = [name for name in (*names, *optional) if name not in data.columns]
    levels = {name: j for j, name in enumerate(level_names(data.index)) if name in wanted}
    if missing := [name for name in names if name in wanted and name not in levels]:
        raise InputError(
            f"The data have no column {listing(missing)}. They have {listing(data.columns, 12)}."
        )
    if not data.columns.is_unique:
        check_unique(data.columns[data.columns.isin(names)], "The data's header")
    if levels:
        return data.assign(**{name: data.index.get_level_values(j) for name, j in levels.items()})
    return data
