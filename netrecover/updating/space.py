"""Outcomes as a product of tables, and functions of them that touch only the tables they need."""

from __future__ import annotations

import inspect
import math
from collections import abc
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from netrecover.aliases import MatrixLike, VectorLike
from netrecover.arrays import Array, Positions
from netrecover.errors import InputError
from netrecover.labels import (
    align,
    as_index,
    as_numbers,
    as_pandas,
    check_unique,
    listing,
    locate,
    show,
)
from netrecover.limits import check_size

Axes = tuple[int, ...]
"""Some of a space's tables, by rising position."""

Support: TypeAlias = MatrixLike | Iterable[Any]
"""Outcomes: a list of values, or a table with a row for each."""

Functions: TypeAlias = MatrixLike | VectorLike | Callable[..., Any] | Collection[Any]
"""Functions of the outcome: their values, variables' names, callables, or a dict of those."""


class Term(NamedTuple):
    """Part of the functions in `rows`: a row of `values` each, over the product of `axes`."""

    rows: Positions
    axes: Axes
    values: Array


@dataclass(frozen=True, eq=False)
class OutcomeSpace:
    """Every combination of one row from each table. Columns are variables.

    `rank` is 1 or 2 if the outcomes came as a vector or a matrix, which is then what a user's
    function receives and a sample returns; it is 0 for a DataFrame.
    """

    tables: tuple[pd.DataFrame, ...]
    rank: int = 0

    @cached_property
    def axis_of(self) -> dict[Hashable, int]:
        """Each variable's table."""
        return {name: axis for axis, table in enumerate(self.tables) for name in table.columns}

    @property
    def every(self) -> Axes:
        return tuple(range(len(self.tables)))

    def shape(self, axes: Axes) -> tuple[int, ...]:
        return tuple(len(self.tables[axis]) for axis in axes)

    def size(self, axes: Axes) -> int:
        return math.prod(self.shape(axes))

    def checked_size(self, axes: Axes, width: int = 1) -> int:
        """The size of a table that is about to be built, with `width` numbers per outcome."""
        what = "The joint table" if len(axes) > 1 else "The table"
        size = self.size(axes)
        check_size("outcomes", min(size, 10**100), what)
        check_size("dense cells", size * width, what, bytes_each=17)
        return size

    @cached_property
    def labels(self) -> pd.Index:
        """Of the whole table's rows."""
        if len(self.tables) == 1:
            return self.tables[0].index
        self.checked_size(self.every)
        return pd.MultiIndex.from_product([table.index for table in self.tables])

    def broadcast(self, values: np.ndarray, axes: Axes, onto: Axes) -> np.ndarray:
        """Values over `axes`, along their last dimension, repeated over the larger `onto`."""
        if axes == onto:
            return values
        lead = values.shape[:-1]
        size = self.checked_size(onto, math.prod(lead))
        thin = [len(self.tables[axis]) if axis in axes else 1 for axis in onto]
        repeated = np.broadcast_to(values.reshape(*lead, *thin), lead + self.shape(onto))
        return repeated.reshape(*lead, size)

    def find(self, variable: Hashable) -> int:
        """The variable's table, or an error that lists the variables."""
        if variable not in self.axis_of:
            raise InputError(
                f"There is no variable {show(variable)}; there are {listing(self.axis_of)}."
            )
        return self.axis_of[variable]

    def column(self, variable: Hashable, axes: Axes) -> np.ndarray:
        axis = self.find(variable)
        return self.broadcast(self.tables[axis][variable].to_numpy(), (axis,), axes)

    def frame(self) -> pd.DataFrame:
        """The whole table."""
        if len(self.tables) == 1:
            return self.tables[0].copy()
        self.checked_size(self.every, len(self.axis_of))
        columns = {name: self.column(name, self.every) for name in self.axis_of}
        return pd.DataFrame(columns, self.labels)

    def functions(self, given: Functions, what: str) -> tuple[pd.Index, list[Term]]:
        """The names and values of one or several functions, in any form that a user may give."""
        given = as_pandas(given)
        if isinstance(given, Mapping) and not all(isinstance(v, Real) for v in given.values()):
            return self._several(as_index(given), given.values(), what)
        if isinstance(given, list | tuple) and given and all(map(_is_rule, given)):
            names = [item if isinstance(item, str) else row for row, item in enumerate(given)]
            return self._several(as_index(names), given, what)
        first = np.zeros(1, dtype=np.intp)
        if isinstance(given, str):
            return pd.Index([given]), [self.variable(given, first)]
        if isinstance(given, Mapping) and given and all(name in self.axis_of for name in given):
            terms = [self.variable(name, first, weight) for name, weight in given.items()]
            return pd.RangeIndex(1), terms
        if isinstance(given, Set):
            given = self._indicator(given, what)
        axes, values = (
            self._call(given) if callable(given) else (self.every, self._aligned(given, what))
        )
        matrix = self._matrix(values, axes, what)
        names = values.columns if isinstance(values, pd.DataFrame) else pd.RangeIndex(len(matrix))
        if isinstance(given, pd.Series) and given.name is not None:
            names = as_index([given.name])
        check_unique(names, what)
        return names, [Term(np.arange(len(matrix)), axes, matrix)]

    def variable(self, name: Hashable, rows: Positions, weight: float = 1.0) -> Term:
        """A multiple of one variable, as a term."""
        axes = (self.find(name),)
        values = as_numbers(self.tables[axes[0]][name], f"The variable {show(name)}")
        return Term(rows, axes, weight * values[None])

    def outcome(self, axes: Axes, position: int) -> str:
        """One outcome of the product of `axes`, for a message."""
        places = np.unravel_index(position, self.shape(axes))
        labels = [self.tables[axis].index[place] for axis, place in zip(axes, places, strict=True)]
        return ", ".join(map(show, labels))

    def _several(
        self, names: pd.Index, items: Iterable[Any], what: str
    ) -> tuple[pd.Index, list[Term]]:
        check_unique(names, what)
        terms = []
        for row, (name, item) in enumerate(zip(names, items, strict=True)):
            inner, parts = self.functions(item, f"{what} for {show(name)}")
            if len(inner) != 1:
                raise InputError(f"{what} for {show(name)} must have one value per outcome.")
            terms += [part._replace(rows=np.array([row])) for part in parts]
        return names, terms

    def _indicator(self, outcomes: Set[Hashable], what: str) -> Array:
        """One on a set of outcomes, or of the values of the only variable."""
        values = as_index(self.tables[0].iloc[:, 0]) if self.rank == 1 else self.labels
        if unknown := [outcome for outcome in outcomes if outcome not in values]:
            raise InputError(f"{what} has unknown outcomes: {listing(unknown)}.")
        return values.isin(outcomes)

    def _call(self, function: Callable[..., Any]) -> tuple[Axes, Any]:
        """A function whose parameters are named after variables gets only those."""
        try:
            parameters = inspect.signature(function).parameters.values()
        except ValueError:  # some built-in functions have no signature
            parameters = {}.values()
        names = [
            p.name for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD
        ]
        if len(names) > 1 or (names and names[0] in self.axis_of):
            axes = tuple(sorted({self.find(name) for name in names}))
            return axes, _apply(function, [self.column(name, axes).copy() for name in names])
        frame = self.frame()
        if self.rank:
            matrix = frame.to_numpy(copy=True)
            return self.every, _apply(function, [matrix[:, 0] if self.rank == 1 else matrix])
        return self.every, self._aligned(function(frame), "The function's result")

    def _aligned(self, values: Functions, what: str) -> Functions:
        """Labelled values in the order of the outcomes. Default row numbers are no labels."""
        if isinstance(values, Mapping):
            return align(values, self.labels, what)
        if not isinstance(values, pd.Series | pd.DataFrame) or values.index.equals(self.labels):
            return values
        numbered = values.index.equals(pd.RangeIndex(len(self.labels)))
        if numbered and (locate(values.index, self.labels) < 0).any():
            return values
        if not values.index.is_unique and self.labels.equals(pd.RangeIndex(len(values))):
            return values  # from the table whose repeated labels `space_of` dropped
        order = align(pd.Series(np.arange(len(values)), values.index), self.labels, what)
        return values.iloc[order.astype(np.intp)]

    def _matrix(self, values: Functions, axes: Axes, what: str) -> Array:
        """A new array of functions by outcomes."""
        numbers, size = as_numbers(values, what), self.checked_size(axes)
        if (shape := numbers.shape) == self.shape(axes) or numbers.ndim == 1:
            numbers = numbers.reshape(-1, 1)
        if numbers.ndim != 2 or len(numbers) != size or not numbers.size:
            raise InputError(
                f"{what} needs a row for each of the {size:,} outcomes, but has shape {shape}."
            )
        return numbers.T.copy(order="K")


def _apply(function: Callable[..., Any], arrays: list[np.ndarray]) -> Functions:
    """A function's values, with a row per outcome. It may be written for one outcome only."""
    try:
        values = function(*arrays)
    except (TypeError, ValueError, AttributeError):
        return [function(*outcome) for outcome in zip(*arrays, strict=True)]
    if isinstance(values, list | tuple) and all(
        isinstance(column, np.ndarray) and column.shape == (len(arrays[0]),) for column in values
    ):
        return np.transpose(values)
    return values


def _is_rule(item: object) -> bool:
    return isinstance(item, str) or callable(item)


def space_of(outcomes: Any, *, draws: bool = False) -> OutcomeSpace:  # noqa: ANN401 (duck-typed)
    """The space of a vector, a matrix, a Series, a DataFrame or a dict of columns.

    The distinct values of a plain vector are their own labels, unless they are `draws`.
    """
    outcomes = as_pandas(outcomes)
    if isinstance(outcomes, set | frozenset):
        raise InputError("The support needs an order. Pass a list, such as sorted(outcomes).")
    if isinstance(outcomes, Set | abc.ValuesView | Iterator):
        outcomes = list(outcomes)
    name = "value"
    try:
        if isinstance(outcomes, pd.Series):
            table = outcomes.copy().to_frame(name if outcomes.name is None else outcomes.name)
            rank = 1
        elif isinstance(outcomes, pd.MultiIndex):
            table, rank = outcomes.to_frame(), 0
        elif isinstance(outcomes, pd.DataFrame | Mapping):
            table, rank = pd.DataFrame(outcomes, copy=True), 0
        elif (rank := 1 if isinstance(outcomes, range) else np.ndim(outcomes)) == 1:
            check_size("outcomes", len(outcomes), "The support")
            values = pd.Index(outcomes, copy=True).rename(name)
            labels = values if not draws and values.is_unique else None
            table = pd.DataFrame({name: values.array}, labels)
        elif rank == 2:
            table = pd.DataFrame(outcomes, copy=True)
        else:
            raise ValueError(f"it has {rank} dimensions")
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"The support must be a list or a table of outcomes: {error}.") from None
    if table.empty:
        raise InputError("The support has no outcomes.")
    check_unique(table.columns, "The support")
    if not table.index.is_unique:
        table = table.reset_index(drop=True)
    return OutcomeSpace((table,), rank)
