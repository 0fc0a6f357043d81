"""A user's table with named axes, or survey, and its margins, checked and aligned."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_float_dtype, is_numeric_dtype

from netrecover.aliases import TableLike, ValuesByLabel
from netrecover.arrays import Array, Positions
from netrecover.errors import InputError
from netrecover.inverse.rounding import is_single
from netrecover.labels import as_numbers, as_pandas, listing, locate
from netrecover.limits import check_memory
from netrecover.summary import detached

MarginLike: TypeAlias = TableLike | ValuesByLabel | float
MarginsLike: TypeAlias = Sequence[MarginLike] | Mapping[Any, MarginLike]

SD_NAMES = ("sd", "se", "std_error", "stderr")
_VALUE_NAMES = ("weight", "weights", "base_weight", "prior", "seed", "value", "count", "flow")
_BYTES_PER_CELL = 48  # at gamma 0; the general solver checks its own needs


@dataclass(frozen=True, eq=False)
class GivenMargin:
    """Totals by the labels of some axes. A zero `sd` makes a total exact."""

    name: str
    labels: dict[Hashable, tuple[pd.Index, Positions]]  # by axis: its labels, and codes into them
    totals: Array
    sd: Array
    single: bool


@dataclass(frozen=True, eq=False)
class Margin:
    """Totals over some `axes` of a table. `keys` are their flat positions in those axes' grid."""

    name: str
    axes: tuple[int, ...]
    keys: Positions
    totals: Array
    sd: Array


@dataclass(frozen=True, eq=False)
class LabelledCells:
    """The cells of a table, or the rows of a survey, and where each lies on the named axes.

    `codes` has each cell's position on each axis. It is None if the cells are the whole grid, in
    order. `values` is None if no prior was given.
    """

    index: pd.Index
    values: pd.Series | None
    levels: list[pd.Index]
    codes: Sequence[Positions] | None
    is_survey: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.levels))

    def keys(self, axes: Sequence[int]) -> Positions:
        """Each cell's flat position in the grid of these axes."""
        if self.codes is not None:
            return flat_positions([self.codes[a] for a in axes], self.sizes(axes), len(self.index))
        lines = np.indices(self.shape, sparse=True)
        keys = np.ravel_multi_index([lines[a] for a in axes], self.sizes(axes)) if axes else 0
        return np.broadcast_to(keys, self.shape).ravel()

    def sizes(self, axes: Iterable[int]) -> list[int]:
        return [len(self.levels[axis]) for axis in axes]

    def names(self, axes: Iterable[int]) -> str:
        return ", ".join(str(self.levels[axis].name) for axis in axes)

    def describe(self, axes: Sequence[int], keys: Positions) -> list[str]:
        """Positions in the grid of these axes, in words: `zone north, age 30`."""
        if not axes:
            return ["all"] * len(keys)
        words = [
            np.array([f"{self.levels[axis].name} {label}" for label in self.levels[axis]], object)[
                at
            ]
            for axis, at in zip(axes, np.unravel_index(keys, self.sizes(axes)), strict=True)
        ]
        return [", ".join(parts) for parts in zip(*words, strict=True)]


def flat_positions(codes: Sequence[Positions], sizes: Sequence[int], count: int) -> Positions:
    """`np.ravel_multi_index`, which also serves for no axes at all."""
    return np.ravel_multi_index(codes, sizes) if len(sizes) else np.zeros(count, np.intp)


def prepare_margins(
    prior: object, margins: MarginsLike, value: Hashable
) -> tuple[LabelledCells, list[Margin], bool]:
    """The cells, the margins, and whether any of those is in single precision."""
    prior = _unstacked(as_pandas(prior))
    if not (prior is None or isinstance(prior, pd.Series | pd.DataFrame)):
        raise InputError(
            "With `margins`, the prior must be a Series with named levels, a long table or None, "
            f"not {type(prior).__name__}."
        )
    names = None if prior is None else [*_named(prior.index), *getattr(prior, "columns", ())]
    given = _named_margins(margins, names)
    axes = list(dict.fromkeys(axis for margin in given for axis in margin.labels))
    if prior is None:
        # Margins may differ in the letter case of an axis, and the first spelling holds.
        axes = list({str(axis).casefold(): axis for axis in reversed(axes)}.values())
        given = [
            replace(m, labels={_find_axis(a, axes): v for a, v in m.labels.items()}) for m in given
        ]
        cells = _uniform(given, list(dict.fromkeys(axis for m in given for axis in m.labels)))
    elif isinstance(prior, pd.Series):
        if value is not None:
            raise InputError("`value` names a column, but the prior is a Series.")
        cells = _located(prior.index, prior.index, prior)
    else:
        cells = _of_frame(prior, axes, value)
    if not len(cells.index):
        raise InputError("The prior has no cells.")
    return cells, [_aligned(margin, cells) for margin in given], any(m.single for m in given)


def _named(index: pd.Index) -> list[Hashable]:
    return [name for name in index.names if name is not None]


def _unstacked(table: object) -> object:
    """A cross table, whose rows and columns are both named axes, as a Series."""
    if isinstance(table, pd.DataFrame) and None not in (*table.index.names, *table.columns.names):
        return table.stack(list(range(table.columns.nlevels)), future_stack=True)
    return table


def _find_axis(name: Hashable, names: Sequence[Hashable]) -> Hashable:
    """The prior's spelling of a name, or None."""
    alike = [other for other in names if str(other).casefold() == str(name).casefold()]
    return name if name in names else alike[0] if len(alike) == 1 else None


def _named_margins(margins: MarginsLike, names: list[Hashable] | None) -> list[GivenMargin]:
    if not isinstance(margins, Mapping | list | tuple) or not margins:
        raise InputError("`margins` must be a list of margins, or a dict of them by name.")
    if isinstance(margins, Mapping):
        return [replace(_given(m, key, names), name=str(key)) for key, m in margins.items()]
    given = [_given(margin, place + 1, names) for place, margin in enumerate(margins)]
    own = [
        getattr(margin, "name", None) if isinstance(margin, pd.Series) else None
        for margin in margins
    ]
    titles = [" by ".join(map(str, margin.labels)) or "total" for margin in given]
    for place, (name, title) in enumerate(zip(own, titles, strict=True)):
        if name is not None and own.count(name) == 1 and name != title:
            title = f"{name} ({title})"
        elif titles.count(title) > 1:
            title = f"{title} (margin {place + 1})"
        given[place] = replace(given[place], name=title)
    return given


def _given(margin: MarginLike, key: Hashable, names: list[Hashable] | None) -> GivenMargin:
    """One margin. Its labels are on the axis `key`, or the Series' name, if they name none."""
    what, table = f"Margin {key!r}", _unstacked(as_pandas(margin))
    if isinstance(table, Real):
        return GivenMargin("", {}, np.array([float(table)]), np.zeros(1), is_single(table))
    single, sd = is_single(table), None
    if isinstance(table, Mapping):
        table = pd.Series(table)
    if isinstance(table, pd.DataFrame):
        table, sd = _of_margin_frame(table, names, what)
    elif not isinstance(table, pd.Series):
        raise InputError(
            f"{what} must be a Series, a table or a number, not {type(table).__name__}."
        )
    elif table.index.names == [None] and (isinstance(key, str) or table.name is not None):
        table = table.rename_axis(key if isinstance(key, str) else table.name)
    labels = {}
    for axis, (level, codes) in zip(table.index.names, _coded(table.index), strict=True):
        found = axis if names is None else _find_axis(axis, names)
        if found is None and (axis is not None or len(level) > 1):
            theirs = "has labels on an axis with no name" if axis is None else f"is by {axis!r}"
            ours = (
                ""
                if names is None
                else f"; the prior's axes are {listing(names, 12) or 'not named'}"
            )
            raise InputError(f"{what} {theirs}{ours}. Name axes with `rename_axis`.")
        if codes.min(initial=0) < 0:
            raise InputError(f"{what} has a total with no {axis}.")
        if found is not None:
            labels[found] = level, codes
    totals = as_numbers(table, what)
    sds = np.zeros(len(totals)) if sd is None else np.nan_to_num(as_numbers(sd, what), posinf=-1)
    if (bad := np.isinf(totals) | (sds < 0)).any():
        raise InputError(
            f"{what} has an infinite total or a bad sd at {listing(table.index[bad])}."
        )
    return GivenMargin("", labels, totals, sds, single)


def _of_margin_frame(
    table: pd.DataFrame, names: list[Hashable] | None, what: str
) -> tuple[pd.Series, pd.Series | None]:
    """The totals and any sds of a long table."""
    table = _with_named_index(table)
    sd = [column for column in table if str(column).casefold() in SD_NAMES][:1]
    columns = [column for column in table if column not in sd]
    others = [c for c in columns if names is not None and _find_axis(c, names) is None] or columns[
        -1:
    ]
    if len(others) != 1:
        raise InputError(
            f"{what} must have columns that the prior has too, one of totals, and perhaps `sd`. "
            f"The prior lacks {listing(map(repr, others))}."
        )
    axes = [column for column in columns if column not in others]
    table = table.set_index(axes) if axes else table.reset_index(drop=True)
    return table[others[0]], table[sd[0]] if sd else None


def _with_named_index(table: pd.DataFrame) -> pd.DataFrame:
    named = [name for name in _named(table.index) if name not in table and name != "line"]
    return table.reset_index(named) if named else table


def _coded(index: pd.Index) -> list[tuple[pd.Index, Positions]]:
    """Each level's labels, and each entry's position among them: -1 if it is missing."""
    if isinstance(index, pd.MultiIndex):
        return list(zip(index.levels, index.codes, strict=True))
    codes, labels = pd.factorize(index)
    return [(labels.rename(index.name), codes)]


def _uniform(given: list[GivenMargin], axes: list[Hashable]) -> LabelledCells:
    """Every combination of the margins' labels."""
    levels = []
    for axis in axes:
        first, *others = (
            level[pd.unique(codes)]
            for level, codes in (m.labels[axis] for m in given if axis in m.labels)
        )
        for other in others:
            first = first.append(other[locate(other, first) < 0])
        levels.append(first.rename(axis))
    if not levels:
        raise InputError("With no prior, the margins must name the table's axes.")
    size = math.prod(map(len, levels))
    check_memory(_BYTES_PER_CELL * size, f"A table of {size:,} cells")
    return LabelledCells(pd.MultiIndex.from_product(levels), None, levels, None)


def _of_frame(prior: pd.DataFrame, axes: list[Hashable], value: Hashable) -> LabelledCells:
    """A long table if its other columns name distinct cells, and else a survey."""
    table = _with_named_index(prior)
    if not table.columns.is_unique:
        raise InputError(
            f"The prior has two columns {table.columns[table.columns.duplicated()][0]!r}."
        )
    others = [column for column in table if column not in axes]
    numeric = [c for c in others if is_numeric_dtype(table[c]) and not is_bool_dtype(table[c])]
    if (
        value is None
        and len(usual := [c for c in numeric if str(c).casefold() in _VALUE_NAMES]) == 1
    ):
        value = usual[0]
    elif value is None and numeric:
        value = numeric[-1]
        if _is_survey(table.drop(columns=value), axes) or (
            is_float_dtype(table[numeric[0]]) and len(numeric) > 1
        ):
            raise InputError(
                f"Say with `value` which of the columns {listing(map(repr, numeric))} holds the "
                "prior, or the base weights. With value=1 all rows start equal."
            )
    column = None if value is None else _find_axis(value, others)
    if column is None and not (value is None or (isinstance(value, Real) and value == 1)):
        raise InputError(
            f"`value` is {value!r}, but the prior's other columns are {listing(others) or 'none'}."
        )
    labels = table if column is None else table.drop(columns=column)
    values = None if column is None else table[column]
    if column is None or _is_survey(labels, axes):
        by = pd.MultiIndex.from_frame(table[axes]) if axes else pd.RangeIndex(len(table))
        return replace(_located(prior.index, by, values), is_survey=True)
    index = table.set_index(list(labels)).index
    return _located(index, index, values)


def _is_survey(labels: pd.DataFrame, axes: list[Hashable]) -> bool:
    """Whether the rows are people: they repeat a cell, or have an id or a measurement."""
    extra = [labels[column] for column in labels if column not in axes]
    personal = any(is_float_dtype(column) or column.is_unique for column in extra)
    return personal or labels.columns.empty or bool(labels.duplicated().any())


def _located(index: pd.Index, by: pd.Index, values: pd.Series | None) -> LabelledCells:
    """The cells, on the axes that are the levels of `by`."""
    check_memory(_BYTES_PER_CELL * len(index), f"A table of {len(index):,} cells")
    levels, codes = zip(*_coded(by), strict=True)
    values = None if values is None else detached(values)
    shape = [len(level) for level in levels]
    if 0 < math.prod(shape) == len(index):
        # A whole grid in order repeats one line of codes along each axis.
        lines = [
            code.reshape(math.prod(shape[:axis]), shape[axis], -1)
            for axis, code in enumerate(codes)
        ]
        if all(_repeats_one_line(line) for line in lines):
            ordered = [level[line[0, :, 0]] for level, line in zip(levels, lines, strict=True)]
            return LabelledCells(index, values, ordered, None)
    return LabelledCells(index, values, list(levels), codes)


def _repeats_one_line(codes: Positions) -> bool:
    line = codes[0, :, 0]
    whole = (np.sort(line) == np.arange(line.size)).all()
    return bool(whole and (codes[0] == line[:, None]).all() and (codes[1:] == codes[0]).all())


def _aligned(margin: GivenMargin, cells: LabelledCells) -> Margin:
    names = [level.name for level in cells.levels]
    axes = tuple(sorted(names.index(name) for name in margin.labels))
    kept, places = ~np.isnan(margin.totals), []
    for axis in axes:
        if cells.codes is not None and (missing := cells.codes[axis] < 0).any():
            raise InputError(
                f"The prior has no {names[axis]} at {listing(cells.index[missing])}. Fill those "
                "in, give them a category of their own, or leave them out."
            )
        level, codes = margin.labels[names[axis]]
        places.append(locate(level, cells.levels[axis])[codes])
        if (unknown := kept & (places[-1] < 0) & (margin.totals != 0)).any():
            raise InputError(
                f"Margin {margin.name!r} has totals for {names[axis]} "
                f"{listing(level[pd.unique(codes[unknown])])}, but the prior has no such cells."
            )
        kept &= places[-1] >= 0
    if not kept.any():
        raise InputError(f"Margin {margin.name!r} has no totals.")
    keys = flat_positions([at[kept] for at in places], cells.sizes(axes), int(kept.sum()))
    if (np.diff(keys) <= 0).any() and (twice := pd.Index(keys).duplicated()).any():
        raise InputError(
            f"Margin {margin.name!r} lists {cells.describe(axes, keys[twice])[0]} twice."
        )
    return Margin(margin.name, axes, keys, margin.totals[kept], margin.sd[kept])
