"""Flows between zones in one standard form, from long, square and wide tables."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence

import numpy as np
import pandas as pd

from netrecover.columns.counts import stack_wide, wide_counts
from netrecover.columns.frames import (
    as_frame,
    body_of,
    check_amounts,
    is_pair,
    need,
    pair_labels,
    refuse_rows,
    with_index_columns,
)
from netrecover.columns.splits import (
    Layout,
    add_classes,
    period_as_time,
    refuse_unread_split,
    without_total_labels,
)
from netrecover.errors import InputError
from netrecover.labels import check_unique, listing
from netrecover.synonyms import DEMAND, TIMES, match

LONG_DEMAND = {**DEMAND, **TIMES}
_ORDER = ("origin", "destination", "flow", "class", "period", "time")


def demand_table(
    obj: object,
    what: str = "demand",
    classes: Collection[Hashable] | None = None,
    periods: bool = False,
    signed: bool = False,
) -> pd.DataFrame:
    """Flows as `origin, destination, flow`, and `time` if they have it.

    `obj` is a long frame, a square frame with origins as its index, or a Series or mapping
    keyed by pairs. `classes` and `periods` are as for `counts_table`. With `signed`, a flow may
    be negative.
    """
    frame = as_frame(obj, {2: ("origin", "destination")}, "flow", what)
    what = frame.attrs.get("source", what)
    if frame.empty and not len(frame.index):
        raise InputError(f"{what} has no rows.")
    if any(map(is_pair, frame.columns)):
        return _stack_pairs(wide_counts(frame, what))
    if not is_long_demand([*frame.columns, *frame.index.names], classes or ()):
        corner = {"origin": (*DEMAND["origin"], "zone", "Unnamed: 0")}
        labelled = frame.shape[1] > 2 and len(str(frame.columns[0])) > 1
        labelled = labelled and bool(match(frame.columns[:1], corner))
        square = frame.set_index(frame.columns[0]) if labelled else frame
        if _is_square(square):
            return _stack_square(square, what, signed)
    table = _long_demand(with_index_columns(frame, LONG_DEMAND), what, classes or ())
    check_amounts(table, ["flow"], signed=signed)
    if classes is None:
        table = add_classes(table)
    elif "class" in table and (classes or table["class"].isna().all()):
        table = _without_class_totals(table)
    if not periods:
        table = period_as_time(table)
    elif "period" in table and "time" in table and table["time"].equals(table["period"]):
        table = table.drop(columns="time")
    return table[[name for name in _ORDER if name in table]]


def _long_demand(frame: pd.DataFrame, what: str, classes: Collection[Hashable]) -> pd.DataFrame:
    layout = demand_layout(list(frame.columns), what, classes)
    table, others = layout.long(frame, "flow", what)
    if layout.parts and "flow" in table:
        listed = table["flow"].notna().to_numpy()
        table, others = table[listed], others[listed]
    need(table, ["origin", "destination", "flow"], frame.columns)
    if "class" in table:
        table["class"] = without_total_labels(table["class"]).array
    if not _are_distinct(table["origin"], table["destination"]):
        repeated = table.duplicated([name for name in table if name != "flow"])
        if repeated.any():
            refuse_unread_split(table, others, "class, period or time")
        refuse_rows(table, repeated, "the pair {origin}->{destination} is listed twice")
    return table


def demand_layout(
    labels: Sequence[Hashable], what: str, classes: Collection[Hashable] = ()
) -> Layout:
    """The role of each column of a long demand."""
    layout = Layout.of(labels, LONG_DEMAND, what, classes)
    return layout if layout.split in ("class", "period") else Layout(layout.roles)


def _without_class_totals(table: pd.DataFrame) -> pd.DataFrame:
    """Flows of all classes together say nothing new beside those of each class."""
    named = table["class"].notna().to_numpy()
    if not named.any():
        return table.drop(columns="class")
    keys = [name for name in table if name not in ("flow", "class")]
    alone = ~named & ~table.duplicated(keys, keep=False).to_numpy() & (table["flow"] > 0)
    refuse_rows(table, alone, "the flow {origin}->{destination} has no class, as the others do")
    return table[named]


def _are_distinct(origins: pd.Series, destinations: pd.Series) -> bool:
    """A quick proof that no pair of integers repeats: they ascend, or each marks a new cell."""
    if origins.dtype != np.int64 or destinations.dtype != np.int64:
        return False
    first, second = origins.to_numpy(), destinations.to_numpy()
    if ((first[1:] > first[:-1]) | ((first[1:] == first[:-1]) & (second[1:] > second[:-1]))).all():
        return True
    height, width = int(first.max()) + 1, int(second.max()) + 1
    if min(first.min(), second.min()) < 0 or height * width > 100 * len(first):
        return False
    listed = np.zeros(height * width, dtype=bool)
    listed[first * width + second] = True
    return bool(np.count_nonzero(listed) == len(first))


def is_long_demand(labels: Iterable[Hashable], classes: Collection[Hashable] = ()) -> bool:
    """Whether a header names the columns of a long table, and not the zones of a square one."""
    labels = list(labels)
    names = match(labels, DEMAND).keys()
    if not {"origin", "destination"} <= names or "flow" in names:
        return {"origin", "destination", "flow"} <= names
    layout = Layout.of(labels, {"flow": ()}, "The demand", classes)
    return bool(layout.roles) or layout.split in ("class", "period")


def _is_square(frame: pd.DataFrame) -> bool:
    """Zones may be called "a" or "d", but a label such as "origin" belongs to a long table."""
    if all(isinstance(axis, pd.RangeIndex) and axis.start == 0 for axis in frame.axes):
        return frame.shape[0] == frame.shape[1]
    words = [label for label in frame.columns if len(str(label)) > 1 and label not in frame.index]
    return not match(words, DEMAND) and frame.index.nlevels == frame.columns.nlevels == 1


def _stack_square(frame: pd.DataFrame, what: str, signed: bool) -> pd.DataFrame:
    check_unique(frame.index, f"The first column of {what}")
    values = body_of(frame, what, signed)
    rows, columns = np.nonzero(~np.isnan(values))
    table = pd.DataFrame({"origin": frame.index[rows], "destination": frame.columns[columns]})
    table["flow"] = values[rows, columns]
    table.attrs["source"] = what
    need(table, ["origin", "destination"])
    return table


def _stack_pairs(wide: pd.DataFrame) -> pd.DataFrame:
    if odd := [label for label in wide.columns if not is_pair(label)]:
        raise InputError(f"{wide.attrs['source']} has columns that are no pairs: {listing(odd)}.")
    table = stack_wide(wide.set_axis(pair_labels(wide.columns), axis=1))
    table.columns = pd.Index(["time", "origin", "destination", "flow"])
    return table[["origin", "destination", "flow", "time"]]
