"""Alignment by label, and labels as they appear in messages."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from netrecover.errors import InputError, require

_T = TypeVar("_T")
_NO_FRAMES = ("builtins", "numpy", "pandas", "scipy", "networkx", "netrecover")
_WHOLE_NUMBER = re.compile(r"[+-]?\d+(\.0*)?")


def show(label: Hashable) -> str:
    """A label as a user would write it: a pair reads `a->b`."""
    if isinstance(label, tuple):
        head = "->".join(str(part) for part in label[:2])
        return head + "".join(f" [{part}]" for part in label[2:])
    return str(label)


def listing(labels: Iterable[Hashable], most: int = 6) -> str:
    """The first few labels for a message, and how many more there are."""
    every = labels if isinstance(labels, pd.Index) else list(labels)
    shown = ", ".join(show(label) for label in every[:most])
    return shown if len(every) <= most else f"{shown} and {len(every) - most:,} more"


def as_index(labels: Iterable[Hashable]) -> pd.Index:
    """A flat index, even if the labels are tuples, as the nodes of a grid graph are."""
    return labels if isinstance(labels, pd.Index) else pd.Index(list(labels), tupleize_cols=False)


def locate(wanted: Iterable[Hashable], known: pd.Index) -> NDArray[np.intp]:
    """The position of each wanted label among the unique `known` ones, or -1.

    A file cannot say whether its ids are numbers or text. So a label with no equal matches one
    that is spelled the same (7 and "7"), and then a number of the same value (7 and "007").
    Two texts may differ in letter case, if only one fits, but "007" is not "7".
    """
    asked = as_index(wanted)
    if asked.dtype == known.dtype and asked.equals(known):
        return np.arange(len(known))
    if isinstance(asked, pd.MultiIndex) and isinstance(known, pd.MultiIndex):
        return _locate_levels(asked, known)
    codes, unique = pd.factorize(asked.to_flat_index(), use_na_sentinel=False)
    found = known.to_flat_index().get_indexer(unique)
    if (missing := np.flatnonzero(found < 0)).size:
        found[missing] = _locate_spellings(unique[missing], known)
    return found[codes]


def _locate_levels(wanted: pd.MultiIndex, known: pd.MultiIndex) -> NDArray[np.intp]:
    if wanted.nlevels != known.nlevels:
        return np.full(len(wanted), -1)
    codes = [
        np.append(locate(level, known_level), -1)[code]
        for level, code, known_level in zip(wanted.levels, wanted.codes, known.levels, strict=True)
    ]
    shape = [len(level) + 1 for level in known.levels]
    keys = [
        np.ravel_multi_index([code.astype(np.intp) + 1 for code in side], shape)
        for side in (known.codes, codes)
    ]
    return pd.Index(keys[0]).get_indexer(keys[1])


def _locate_spellings(wanted: pd.Index, known: pd.Index) -> list[int]:
    places: dict[Hashable, int] = {}
    for position, label in enumerate(known):
        for key in {str(label), *_spellings(label, isinstance(label, str))}:
            places[key] = -1 if key in places else position  # two that fit: ambiguous
    return [
        next(
            (places[key] for key in _spellings(label, not isinstance(label, str)) if key in places),
            -1,
        )
        for label in wanted
    ]


def _spellings(label: Hashable, side: bool) -> list[Hashable]:
    """Ever looser keys for a label. Values match across sides only: text with number."""
    text, value = show(label), _whole_number(label)
    return [text, *([] if value is None else [(side, value)]), ("any case", text.casefold())]


def _whole_number(label: Hashable) -> int | None:
    text = str(label)
    return int(text.partition(".")[0]) if len(text) < 40 and _WHOLE_NUMBER.fullmatch(text) else None


def check_unique(labels: pd.Index, what: str) -> None:
    """Refuse repeated labels, since they cannot be aligned."""
    if not labels.is_unique:
        raise InputError(f"{what} lists {listing(labels[labels.duplicated()].unique())} twice.")


def as_pandas(obj: _T) -> _T | pd.DataFrame:
    """A polars, Arrow or other frame as a DataFrame. Anything else is returned as it is.

    A series of such a library has no labels, so it becomes an array.
    """
    library = type(obj).__module__.partition(".")[0]
    if library in _NO_FRAMES or isinstance(obj, pd.DataFrame | pd.Series):
        return obj
    import narwhals as nw

    native: Any = obj
    data = nw.from_native(native, pass_through=True, allow_series=True)
    if isinstance(data, nw.Series):
        return (data.cast(nw.Float64) if data.dtype == nw.Decimal else data).to_numpy()
    if data is obj and not hasattr(obj, "__arrow_c_stream__"):
        return obj
    require("pyarrow", "parquet", f"A table of {library}")
    data = nw.from_arrow(data, backend="pyarrow") if data is obj else data
    data = data.collect() if isinstance(data, nw.LazyFrame) else data
    decimals = [name for name, kind in data.schema.items() if kind == nw.Decimal]
    return data.with_columns(nw.col(name).cast(nw.Float64) for name in decimals).to_pandas()


def by_label(values: _T) -> _T | pd.DataFrame | pd.Series:
    """`as_pandas`, with a table of labels and values as a Series: polars and Arrow have no index.

    The labels are the column of text, or else the first of integers.
    """
    table = as_pandas(values)
    if not isinstance(table, pd.DataFrame) or table.shape[1] != 2:
        return table
    ranks = [{"f": 2, "i": 1, "u": 1, "b": 2}.get(dtype.kind, 0) for dtype in table.dtypes]
    if not isinstance(table.index, pd.RangeIndex) or min(ranks) == 2:
        return table
    return table.set_index(table.columns[np.argmin(ranks)]).iloc[:, 0]


def as_numbers(values: object, what: str) -> NDArray[np.float64]:
    """`values` as a float array, with NaN for missing ones."""
    values = as_pandas(values)
    try:
        if isinstance(values, pd.Series | pd.DataFrame):
            return values.to_numpy(dtype=float, na_value=np.nan)
        if np.iscomplexobj(np.asarray(values)):
            raise TypeError("it has complex ones")
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must hold real numbers: {error}.") from None


def align(
    values: object, labels: pd.Index | int, what: str, fill: float | None = None
) -> NDArray[np.float64]:
    """One number per label, in a new array.

    A Series, a mapping or a table of labels and values aligns by label; a label that it leaves
    out gets `fill`, or is refused if that is None. A sequence is taken in order, and one number
    serves for all. An integer for `labels` stands for that many positions.
    """
    size = labels if isinstance(labels, int) else len(labels)
    values = by_label(values)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    elif isinstance(values, Mapping):
        values = pd.Series(list(values.values()), index=as_index(values), dtype=object)
    numbers = as_numbers(values, what)
    if not isinstance(values, pd.Series):
        if numbers.ndim == 0:
            return np.full(size, numbers)
        if numbers.size != size or size not in numbers.shape:
            raise InputError(f"{what} needs {size:,} values, but has shape {numbers.shape}.")
        return numbers.flatten()

    labels = pd.RangeIndex(labels) if isinstance(labels, int) else labels
    positions = locate(values.index, labels)
    if (positions < 0).any():
        raise InputError(f"{what} has unknown labels: {listing(values.index[positions < 0])}.")
    times_given = np.bincount(positions, minlength=size)
    if (times_given > 1).any():
        raise InputError(f"{what} lists {listing(labels[times_given > 1])} twice.")
    if fill is None and not times_given.all():
        raise InputError(f"{what} has no value for {listing(labels[times_given == 0])}.")
    aligned = np.full(size, np.nan if fill is None else fill)
    aligned[positions] = numbers
    return aligned


def amounts(values: object, labels: pd.Index, what: str) -> NDArray[np.float64]:
    """`align`, for numbers that must be finite and not negative."""
    numbers = align(values, labels, what)
    if not (numbers.min(initial=0) >= 0 and numbers.max(initial=0) < np.inf):
        bad = labels[~((numbers >= 0) & (numbers < np.inf))]
        raise InputError(f"{what} must be finite and not negative; see {listing(bad)}.")
    return numbers
