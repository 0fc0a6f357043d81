"""What every kind of table needs: a frame, its known columns, and refusals that name a row."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from netrecover.errors import InputError
from netrecover.labels import as_index, as_numbers, as_pandas, check_unique, listing, show
from netrecover.synonyms import COUNTS, TIMES, Vocabulary, match, positions

TRUTH = {
    **dict.fromkeys(["1", "true", "t", "yes", "y", "x"], True),
    **dict.fromkeys(["0", "false", "f", "no", "n", ""], False),
}


def standardise(frame: pd.DataFrame, vocabulary: Vocabulary, what: str) -> pd.DataFrame:
    """The columns that the vocabulary knows, under their standard names."""
    frame = with_index_columns(as_pandas(frame), vocabulary)
    what = frame.attrs.get("source", what)
    found = positions(list(frame.columns), vocabulary, what)
    table = frame.iloc[:, list(found.values())].set_axis(list(found), axis=1)
    table.attrs = {"source": what}
    return table


def with_index_columns(frame: pd.DataFrame, vocabulary: Vocabulary) -> pd.DataFrame:
    """The frame with its named index levels as columns, if they hold a role that it lacks."""
    named = [name for name in frame.index.names if name is not None]
    known = match([*frame.columns, *named], vocabulary) if named else {}
    if known and known.keys() - match(frame.columns, vocabulary).keys():
        return frame.reset_index([name for name in named if name not in frame.columns])
    return frame


def named(frame: pd.DataFrame, what: str) -> pd.DataFrame:
    """The same rows, which messages will say are of `what`."""
    frame = frame.copy(deep=False)
    frame.attrs = {"source": what}
    return frame


def where(frame: pd.DataFrame | pd.Series, position: int) -> str:
    """A row's place for a message: "counts.csv, line 7", or "counts, row 3"."""
    unit = "line" if frame.index.name == "line" else "row"
    return f"{frame.attrs.get('source', 'the table')}, {unit} {show(frame.index[position])}"


def refuse_rows(table: pd.DataFrame, bad: ArrayLike, problem: str) -> None:
    """Refuse the first row that is `bad`. The `problem` may quote the row's `{columns}`."""
    if (rows := np.flatnonzero(bad)).size:
        cells = {
            str(name): " ".join(show(column.iloc[rows[0]]).splitlines())
            for name, column in table.items()
        }
        more = f" ({rows.size - 1:,} more like it)" if rows.size > 1 else ""
        raise InputError(f"{where(table, rows[0])}: {problem.format_map(cells)}{more}.")


def need(table: pd.DataFrame, names: Sequence[str], given: Iterable[Hashable] = ()) -> None:
    """Refuse a table that lacks one of these columns, a cell of them, or any rows."""
    what = table.attrs["source"]
    if missing := [name for name in names if name not in table]:
        found = listing(given, 12) or "none of those"
        raise InputError(f"{what} needs the columns {', '.join(missing)}; it has {found}.")
    if not len(table):
        raise InputError(f"{what} has no rows.")
    for name in names:
        refuse_rows(table, table[name].isna(), f"the {name} is missing")


def spelled(column: pd.Series) -> pd.Series:
    """Each cell as trimmed text in small letters: 1.0 is "1", and an empty cell is ""."""
    codes, unique = pd.factorize(column)
    texts = (unicodedata.normalize("NFKC", str(cell)) for cell in unique.tolist())
    words = [x.strip().lower().replace("\u2212", "-").removesuffix(".0").rstrip(".") for x in texts]
    return pd.Series(np.array([*words, ""], dtype=object)[codes], column.index, dtype=object)


def refuse_cells(frame: pd.DataFrame, label: Hashable, bad: ArrayLike, problem: str) -> None:
    """Refuse the first `bad` cell of a column, which is named as the user named it."""
    if (rows := np.flatnonzero(bad)).size:
        cell = frame[label].iloc[rows[0]]
        cell = "an empty cell" if pd.isna(cell) else repr(show(cell).removesuffix(".0")[:60])
        raise InputError(f"{where(frame, rows[0])}: column '{label}' has {cell}, {problem}.")


def flags(table: pd.DataFrame, name: str, empty: bool = False) -> np.ndarray:
    """A column of yes and no, however they are spelled."""
    truth = spelled(table[name]).map(TRUTH | {"": empty}).to_numpy()
    refuse_rows(table, pd.isna(truth), f"{name} must be yes or no, not '{{{name}}}'")
    return truth.astype(bool)


def check_amounts(
    table: pd.DataFrame, names: Iterable[str], unbounded: Sequence[str] = (), signed: bool = False
) -> None:
    """Make these columns floats in place, refusing text and negative or infinite values."""
    for name in (name for name in names if name in table):
        numbers = as_numbers(pd.to_numeric(table[name], errors="coerce"), name)
        bad = (np.isnan(numbers) & table[name].notna().to_numpy()) | ((numbers < 0) & (not signed))
        if name not in unbounded:
            bad |= np.isinf(numbers)
        least = "" if signed else ", 0 or more"
        refuse_rows(table, bad, f"the {name} must be a finite number{least}, not {{{name}}}")
        table[name] = numbers


def as_frame(obj: object, keys: Mapping[int, Sequence[str]], value: str, what: str) -> pd.DataFrame:
    """A frame from a frame, a Series, a mapping or rows. `keys` names labels by their length."""
    obj = as_pandas(obj)
    if isinstance(obj, pd.DataFrame):
        return obj
    if isinstance(obj, str | os.PathLike):
        raise InputError(
            f"{what} must be a table, not a file name. An nr.read_* function reads one."
        )
    if isinstance(obj, Mapping) and not any(map(pd.api.types.is_list_like, obj.values())):
        obj = pd.Series(list(obj.values()), index=as_index(obj), dtype=object)
    if isinstance(obj, pd.Series):
        return unpack_keys(obj, keys, value, what)
    try:
        if isinstance(obj, Mapping) and all(isinstance(row, Mapping) for row in obj.values()):
            return pd.DataFrame.from_dict(dict(obj), orient="index")
        frame = pd.DataFrame(obj)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be a table, not a {type(obj).__name__}.") from None
    unnamed_rows = isinstance(frame.columns, pd.RangeIndex) and not isinstance(obj, np.ndarray)
    if unnamed_rows and frame.shape[1] - 1 in keys:
        frame.columns = [*keys[frame.shape[1] - 1], value]
    return frame


def unpack_keys(
    series: pd.Series, keys: Mapping[int, Sequence[str]], value: str, what: str
) -> pd.DataFrame:
    """A row per entry, with a column for each part of its key."""
    index = series.index
    if None not in index.names and match(index.names, COUNTS).keys() - TIMES.keys():
        return series.rename(value).reset_index()
    if isinstance(index, pd.MultiIndex) and index.nlevels in keys:
        return series.rename(value).rename_axis(keys[index.nlevels]).reset_index()
    labels = [label if isinstance(label, tuple) else (label,) for label in index]
    if odd := [label for label in labels if len(label) not in keys]:
        forms = " or ".join(f"({', '.join(names)})" for names in keys.values())
        raise InputError(f"{what} must be keyed by {forms}, not by {show(odd[0])}.")
    rows = [dict(zip(keys[len(label)], label, strict=True)) for label in labels]
    frame = pd.DataFrame(rows, index=index.to_flat_index().rename(None), dtype=object)
    return frame.assign(**{value: series.to_numpy()})


def body_of(frame: pd.DataFrame, what: str, signed: bool = False) -> np.ndarray:
    """The body of a square or wide table, as floats that are finite and not negative."""
    check_unique(frame.columns, f"The header of {what}")
    values = as_numbers(frame, what)
    if (bad := ((values < 0) & (not signed)) | np.isinf(values)).any():
        row, column = np.argwhere(bad)[0]
        raise InputError(
            f"{what}, row {show(frame.index[row])}, column {show(frame.columns[column])}: "
            f"the value must be a finite number, 0 or more, not {values[row, column]:g}."
        )
    return values


def is_pair(label: Hashable) -> bool:
    """Whether a column's label names a pair, as `a->b` or as a tuple."""
    if isinstance(label, tuple):
        return len(label) == 2 and label[1] != ""
    return str(label).count("->") == 1


def pair_labels(labels: Iterable[Hashable]) -> pd.MultiIndex:
    """The origin and destination that each label names."""
    ends = [
        label if isinstance(label, tuple) else tuple(end.strip() for end in str(label).split("->"))
        for label in labels
    ]
    return pd.MultiIndex.from_tuples(ends, names=["origin", "destination"])
