"""Users' tables in one standard form, whether they come from a file or from memory."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from netrecover.errors import InputError
from netrecover.labels import as_index, as_numbers, check_unique, listing, show
from netrecover.synonyms import COUNTS, DEMAND, LINKS, ROUTING, Vocabulary, match, plain, positions

NODE_IDS = ("source", "via", "target", "origin", "destination")
COUNT_VALUES = ("count", "sd", "lower", "upper")
STANDARD_CURVE = {"b": 0.15, "power": 4.0}
"""The parameters of the Bureau of Public Roads' own delay curve."""
_PLACES = ("link", *NODE_IDS, "min_cost", "max_cost", "group")
_LINK_NUMBERS = ("weight", "capacity", "b", "power", "length", "lanes", "speed")
_TRUTH = {
    **dict.fromkeys(["1", "1.0", "true", "t", "yes", "y", "x"], True),
    **dict.fromkeys(["0", "0.0", "false", "f", "no", "n", ""], False),
}


def standardise(frame: pd.DataFrame, vocabulary: Vocabulary, what: str) -> pd.DataFrame:
    """The columns that the vocabulary knows, under their standard names."""
    what = frame.attrs.get("source", what)
    named = [name for name in frame.index.names if name is not None]
    if match(named, vocabulary).keys() - match(frame.columns, vocabulary).keys():
        frame = frame.reset_index([name for name in named if name not in frame.columns])
    found = positions(list(frame.columns), vocabulary, what)
    table = frame.iloc[:, list(found.values())].set_axis(list(found), axis=1)
    table.attrs = {"source": what}
    return table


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
    if table.empty:
        raise InputError(f"{what} has no rows.")
    for name in names:
        refuse_rows(table, table[name].isna(), f"the {name} is missing")


def flags(table: pd.DataFrame, name: str, empty: bool = False) -> np.ndarray:
    """A column of yes and no, however they are spelled."""
    codes, words = pd.factorize(table[name])
    truth = np.array([*(_TRUTH.get(str(word).strip().lower()) for word in words), empty])[codes]
    refuse_rows(table, pd.isna(truth), f"{name} must be yes or no, not '{{{name}}}'")
    return truth.astype(bool)


def _amounts(table: pd.DataFrame, names: Iterable[str], unbounded: Sequence[str] = ()) -> None:
    """Make these columns floats in place, refusing text and negative or infinite values."""
    for name in (name for name in names if name in table):
        numbers = as_numbers(pd.to_numeric(table[name], errors="coerce"), name)
        bad = (np.isnan(numbers) & table[name].notna().to_numpy()) | (numbers < 0)
        if name not in unbounded:
            bad |= np.isinf(numbers)
        refuse_rows(table, bad, f"the {name} must be a finite number, 0 or more, not {{{name}}}")
        table[name] = numbers


def _as_frame(
    obj: object, keys: Mapping[int, Sequence[str]], value: str, what: str
) -> pd.DataFrame:
    """A frame from a frame, a Series, a mapping or rows. `keys` names labels by their length."""
    if isinstance(obj, pd.DataFrame):
        return obj
    if isinstance(obj, str | os.PathLike):
        raise InputError(
            f"{what} must be a table, not a file name. An nr.read_* function reads one."
        )
    if isinstance(obj, Mapping) and not any(map(pd.api.types.is_list_like, obj.values())):
        obj = pd.Series(list(obj.values()), index=as_index(obj), dtype=object)
    if isinstance(obj, pd.Series):
        return _unpack_keys(obj, keys, value, what)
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


def _unpack_keys(
    series: pd.Series, keys: Mapping[int, Sequence[str]], value: str, what: str
) -> pd.DataFrame:
    index = series.index
    if None not in index.names and match(index.names, COUNTS).keys() - {"time"}:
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


def _cells(frame: pd.DataFrame, what: str) -> np.ndarray:
    """The body of a square or wide table, as floats that are finite and not negative."""
    check_unique(frame.columns, f"The header of {what}")
    values = as_numbers(frame, what)
    if (bad := (values < 0) | np.isinf(values)).any():
        row, column = np.argwhere(bad)[0]
        raise InputError(
            f"{what}, row {show(frame.index[row])}, column {show(frame.columns[column])}: "
            f"the value must be a finite number, 0 or more, not {values[row, column]:g}."
        )
    return values


def demand_table(obj: object, what: str = "demand") -> pd.DataFrame:
    """Flows as `origin, destination, flow`, and `time` if they have it.

    `obj` is a long frame, a square frame with origins as its index, or a Series or mapping
    keyed by pairs.
    """
    frame = _as_frame(obj, {2: ("origin", "destination")}, "flow", what)
    what = frame.attrs.get("source", what)
    if frame.empty and not len(frame.index):
        raise InputError(f"{what} has no rows.")
    if any(map(is_pair, frame.columns)):
        return _stack_pairs(_wide_counts(frame, what))
    if not is_long_demand([*frame.columns, *frame.index.names]):
        corner = {"origin": (*DEMAND["origin"], "zone", "Unnamed: 0")}
        labelled = frame.shape[1] > 2 and len(str(frame.columns[0])) > 1
        labelled = labelled and bool(match(frame.columns[:1], corner))
        square = frame.set_index(frame.columns[0]) if labelled else frame
        if _is_square(square):
            return _stack_square(square, what)
    table = standardise(frame, DEMAND, what)
    need(table, ["origin", "destination", "flow"], frame.columns)
    _amounts(table, ["flow"])
    if not _ascends(table["origin"], table["destination"]):
        repeated = table.duplicated([name for name in table if name != "flow"])
        refuse_rows(table, repeated, "the pair {origin}->{destination} is listed twice")
    return table


def _ascends(origins: pd.Series, destinations: pd.Series) -> bool:
    """Whether pairs of integers are in strict order: a quick proof that none repeats."""
    if origins.dtype != np.int64 or destinations.dtype != np.int64:
        return False
    first, second = origins.to_numpy(), destinations.to_numpy()
    return origins.is_monotonic_increasing and bool(
        ((first[1:] > first[:-1]) | (second[1:] > second[:-1])).all()
    )


def is_long_demand(labels: Iterable[Hashable]) -> bool:
    """Whether a header names the columns of a long table, and not the zones of a square one."""
    return {"origin", "destination", "flow"} <= match(labels, DEMAND).keys()


def _is_square(frame: pd.DataFrame) -> bool:
    """Zones may be called "a" or "d", but a label such as "origin" belongs to a long table."""
    if all(isinstance(axis, pd.RangeIndex) and axis.start == 0 for axis in frame.axes):
        return frame.shape[0] == frame.shape[1]
    words = [label for label in frame.columns if len(str(label)) > 1 and label not in frame.index]
    return not match(words, DEMAND) and frame.index.nlevels == frame.columns.nlevels == 1


def _stack_square(frame: pd.DataFrame, what: str) -> pd.DataFrame:
    check_unique(frame.index, f"The first column of {what}")
    values = _cells(frame, what)
    rows, columns = np.nonzero(~np.isnan(values))
    table = pd.DataFrame({"origin": frame.index[rows], "destination": frame.columns[columns]})
    table["flow"] = values[rows, columns]
    table.attrs["source"] = what
    need(table, ["origin", "destination"])
    return table


def _stack_pairs(wide: pd.DataFrame) -> pd.DataFrame:
    if odd := [label for label in wide.columns if not is_pair(label)]:
        raise InputError(f"{wide.attrs['source']} has columns that are no pairs: {listing(odd)}.")
    table = _stack_wide(wide.set_axis(_pair_index(wide.columns), axis=1))
    table.columns = pd.Index(["time", "origin", "destination", "flow"])
    return table[list(DEMAND)]


def is_long_counts(labels: Iterable[Hashable]) -> bool:
    """Whether a header names both a value and the place where it was measured."""
    names = match(labels, COUNTS).keys()
    return bool(names & {"count", "lower", "upper"} and names & set(_PLACES))


def is_wide(counts: pd.DataFrame) -> bool:
    """Whether a frame of counts has a row per time and a column per link."""
    labels = [*counts.columns, *counts.index.names]
    return not names_long_counts(labels) and not counts.empty


def names_long_counts(labels: Sequence[Hashable]) -> bool:
    """Whether a header is meant for long counts, even if it lacks one of their columns."""
    names = match([label for label in labels if len(str(label)) > 1], COUNTS).keys()
    placed = "link" in names or {"source", "target"} <= names or {"origin", "destination"} <= names
    return is_long_counts(labels) or placed or ("count" in names and "time" not in names)


def has_time(counts: object) -> bool:
    """Whether these counts are a series."""
    table = counts_table(counts, keep_wide=True)
    return is_wide(table) or "time" in table


def counts_table(obj: object, what: str = "counts", keep_wide: bool = False) -> pd.DataFrame:
    """Measurements in the columns of `COUNTS` that they use, without the empty ones.

    `obj` is a long frame, a wide frame over time, or a Series or mapping keyed by link name,
    by (source, target) or by (source, via, target). With `keep_wide`, a wide frame stays so,
    with the times as its index.
    """
    keys = {1: ("link",), 2: ("source", "target"), 3: ("source", "via", "target")}
    frame = _as_frame(obj, keys, "count", what)
    what = frame.attrs.get("source", what)
    if frame.empty:
        raise InputError(f"There are no counts in {what}.")
    if is_wide(frame):
        wide = _wide_counts(frame, what)
        return wide if keep_wide else _stack_wide(wide)
    table = standardise(frame, COUNTS, what)
    if not is_long_counts(table.columns):
        need(table, ["count"] if table.columns.isin(_PLACES).any() else ["link"], frame.columns)
    dates = match(frame.columns, {"time": COUNTS["time"], "date": ()}).get("date")
    if dates and frame.iloc[:, dates[0]].nunique() > 1:
        raise InputError(f"{what} has both a date and a time. Join them in one column, 'time'.")
    _amounts(table, [*COUNT_VALUES, "min_cost", "max_cost"], unbounded=["upper", "max_cost"])
    table = _measured_rows(table)
    _check_counts(table)
    if {"link", "source", "target"} <= set(table) and _link_ids_are_void(table):
        table = table.drop(columns="link")
    if "two_way" in table:
        table["two_way"] = flags(table, "two_way")
    if "time" in table and "time" not in map(plain, [*frame.columns, *frame.index.names]):
        # One date beside each place says when it was surveyed, and makes no series.
        places = [name for name in _PLACES if name in table]
        table = table if table.duplicated(places).any() else table.drop(columns="time")
    return table


def _measured_rows(table: pd.DataFrame) -> pd.DataFrame:
    measured = table.filter(["count", "lower", "upper"]).notna().any(axis=1).to_numpy()
    if not measured.any():
        raise InputError(f"There are no counts in {table.attrs['source']}.")
    if "group" in table:
        measured = measured | table["group"].isin(table["group"][measured].dropna()).to_numpy()
    table = table[measured].dropna(axis=1, how="all")
    return table.reindex(columns=[name for name in COUNTS if name in table or name == "count"])


def _check_counts(table: pd.DataFrame) -> None:
    has = {
        name: table[name].notna().to_numpy() if name in table else np.zeros(len(table), bool)
        for name in _PLACES
    }
    placed = np.any(list(has.values()), axis=0)
    refuse_rows(table, ~placed, "the row names no link, node or zone")
    halves = (has["source"] != has["target"]) | (has["via"] & ~has["source"])
    refuse_rows(table, halves, "a link or turn needs both its source and its target")
    for low, high in (("lower", "upper"), ("min_cost", "max_cost")):
        if low in table and high in table:
            problem = f"{low} ({{{low}}}) is above {high} ({{{high}}})"
            refuse_rows(table, table[low] > table[high], problem)
    if "time" in table:
        need(table, ["time"])


def _link_ids_are_void(table: pd.DataFrame) -> bool:
    """Whether the nodes place every link, and one id stands beside more than a road's two ways."""
    rows = table.loc[table["link"].notna(), ["link", "source", "target"]].drop_duplicates()
    return bool(rows["source"].notna().all() and rows["link"].value_counts().max() > 2)


def _wide_counts(frame: pd.DataFrame, what: str) -> pd.DataFrame:
    if found := match(frame.columns, {"time": COUNTS["time"]}):
        times = standardise(frame, {"time": COUNTS["time"]}, what)
        need(times, ["time"])
        refuse_rows(times, times.duplicated(), "the time {time} is listed twice")
        frame = frame.drop(columns=frame.columns[found["time"]]).set_axis(times["time"])
    check_unique(frame.index, f"The time index of {what}")
    values = _cells(frame, what)
    if np.isnan(values).all():
        raise InputError(f"There are no counts in {what}.")
    wide = pd.DataFrame(
        values, frame.index.to_flat_index().rename("time"), frame.columns, copy=False
    )
    wide.attrs["source"] = what
    return wide


def _stack_wide(wide: pd.DataFrame) -> pd.DataFrame:
    values = wide.to_numpy()
    rows, columns = np.nonzero(~np.isnan(values))
    links = pd.Series(0.0, wide.columns.to_flat_index().rename(None))
    places = _unpack_keys(links, {1: ("link",), 2: ("source", "target")}, "count", "counts")
    table = places.take(columns).assign(count=values[rows, columns])
    table.insert(0, "time", wide.index[rows])
    table.index, table.attrs = wide.index[rows].rename(None), wide.attrs
    return table


def links_table(obj: object, what: str = "links") -> pd.DataFrame:
    """Links in the columns of `LINKS` that they use. An infinite weight closes a link."""
    frame = _as_frame(obj, {2: ("source", "target")}, "weight", what)
    table = standardise(frame, LINKS, what)
    need(table, ["source", "target"], frame.columns)
    table = table.dropna(axis=1, how="all")
    _amounts(table, _LINK_NUMBERS, unbounded=["weight", "capacity", "length"])
    return table


def routing_table(obj: object, what: str = "routing") -> pd.DataFrame:
    """Shares of pairs on links, long or wide.

    Long: `link` (or `source, target`), `origin, destination, share`. Wide: a row per link, and
    a column per (origin, destination).
    """
    frame = _as_frame(obj, {3: ("link", "origin", "destination")}, "share", what)
    what = frame.attrs.get("source", what)
    if any(map(is_pair, frame.columns)):
        return _wide_routing(frame, what)
    table = standardise(frame, ROUTING, what)
    ends = ["source", "target"] if "source" in table and "link" not in table else ["link"]
    if "share" not in table and match(frame.columns, {"flow": ("volume", "trips")}):
        raise InputError(f"{what} gives flows, not shares. Divide each by its pair's trips.")
    table = table if "share" in table else table.assign(share=1.0)
    need(table, [*ends, "origin", "destination", "share"], frame.columns)
    _amounts(table, ["share"])
    return table


def is_pair(label: Hashable) -> bool:
    """Whether a column's label names a pair, as `a->b` or as a tuple."""
    if isinstance(label, tuple):
        return len(label) == 2 and label[1] != ""
    return str(label).count("->") == 1


def _pair_index(labels: Iterable[Hashable]) -> pd.MultiIndex:
    ends = [
        label if isinstance(label, tuple) else tuple(end.strip() for end in str(label).split("->"))
        for label in labels
    ]
    return pd.MultiIndex.from_tuples(ends, names=["origin", "destination"])


def _wide_routing(frame: pd.DataFrame, what: str) -> pd.DataFrame:
    pairs = np.array([is_pair(label) for label in frame.columns])
    labels, links = frame.loc[:, ~pairs], frame.index
    if not labels.empty:
        named = standardise(
            labels.set_axis(labels.columns.get_level_values(0), axis=1), LINKS, what
        )
        if "link" in named or not {"source", "target"} <= set(named):
            links = as_index(named["link"] if "link" in named else labels.iloc[:, 0])
        else:
            links = as_index(zip(named["source"], named["target"], strict=True))
    if links.empty or links.name == "line" or links.to_flat_index().hasnans:
        raise InputError(f"{what} needs a row per link, each with the link's name.")
    check_unique(links, what)
    body = frame.loc[:, pairs].set_axis(links.to_flat_index().rename("link"))
    body.columns = _pair_index(body.columns)
    wide = pd.DataFrame(np.nan_to_num(_cells(body, what)), body.index, body.columns)
    wide.attrs["source"] = what
    return wide
