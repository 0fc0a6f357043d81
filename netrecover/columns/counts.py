"""Counts in one standard form: long, with a row per measurement, or wide over time."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterable, Sequence

import numpy as np
import pandas as pd

from netrecover.columns.choices import remark
from netrecover.columns.frames import (
    as_frame,
    body_of,
    check_amounts,
    flags,
    named,
    need,
    refuse_cells,
    refuse_rows,
    spelled,
    unpack_keys,
    with_index_columns,
)
from netrecover.columns.headings import names_directions, read_directions
from netrecover.columns.splits import (
    Layout,
    add_classes,
    add_lanes,
    empty_classes,
    group_numbers,
    kinds_within,
    period_as_time,
    refuse_unread_split,
    without_total_labels,
)
from netrecover.columns.times import interval_lengths, join_times
from netrecover.errors import InputError
from netrecover.labels import as_pandas, check_unique
from netrecover.synonyms import COUNTS, STOPS, TIMES, Vocabulary, match, plain

NODE_IDS = ("source", "via", "target", "origin", "destination")
COUNT_VALUES = ("count", "sd", "lower", "upper")
_IN_NETWORK = ("link", *NODE_IDS, "min_cost", "max_cost", "group")
_PLACES = (*_IN_NETWORK, "x", "y")
_KEYS = {1: ("link",), 2: ("source", "target"), 3: ("source", "via", "target")}
_MEASURED_ON = {"link": ("link", "source", "target"), "prod": ("origin",), "attr": ("destination",)}
_ORDER = ("time", "period", *(name for name in COUNTS if name not in TIMES))
_DURATION = re.compile(
    r"(count|survey)?(duration(s|min(ute)?s?|h(ou)?rs?)?|minutes|hours)|intervallength"
)
_STOP_VALUES = ("boardings", "alightings")


def counts_vocabulary(labels: Sequence[Hashable]) -> Vocabulary:
    """The words for this header. Letters, `start` and `end` name ends only if nothing else does."""
    words = {name: [word for word in COUNTS[name] if len(word) > 1] for name in COUNTS}
    if match(labels, words).keys() & {"link", *NODE_IDS}:
        return words
    if match(labels, COUNTS).keys() & set(_PLACES):
        return COUNTS
    return {name: COUNTS[name] for name in (*NODE_IDS, *COUNTS)}  # Ends come before times.


def is_long_counts(labels: Iterable[Hashable], classes: Collection[Hashable] = ()) -> bool:
    """Whether a header names both a value and the place where it was measured."""
    labels = list(labels)
    names = match(labels, counts_vocabulary(labels)).keys()
    if not names & set(_IN_NETWORK) and not {"x", "y"} <= names:
        return False
    if names & {"count", "lower", "upper"}:
        return True
    layout = Layout.of(labels, {"count": ()}, "The counts", classes)
    in_words = match([label for label in labels if len(str(label)) > 1], COUNTS).keys() & set(
        _PLACES
    )
    return layout.split == "class" or bool(in_words and (layout.split or layout.roles))


def is_wide(counts: pd.DataFrame) -> bool:
    """Whether a frame of counts has a row per time and a column per link."""
    labels = [*counts.columns, *counts.index.names]
    return not names_long_counts(labels) and not counts.empty


def names_long_counts(labels: Sequence[Hashable]) -> bool:
    """Whether a header is meant for long counts, even if it lacks one of their columns."""
    names = match([label for label in labels if len(str(label)) > 1], COUNTS).keys()
    placed = "link" in names or {"source", "target"} <= names or {"origin", "destination"} <= names
    untimed = "count" in names and not names & TIMES.keys()
    return placed or untimed or is_long_counts(labels) or names_stops(labels)


def counts_table(
    obj: object,
    what: str = "counts",
    keep_wide: bool = False,
    classes: Collection[Hashable] | None = None,
    periods: bool = False,
) -> pd.DataFrame:
    """Measurements in the columns of `COUNTS` that they use, without the empty ones.

    Parameters
    ----------
    obj
        A long frame, a wide frame over time, a table of stops, or a Series or mapping keyed by
        link name, by (source, target) or by (source, via, target).
    keep_wide
        A wide frame stays so, with the times as its index.
    classes
        The job's classes. With None, classes are added up; otherwise `class` is kept, and is
        empty on a count of all vehicles.
    periods
        Whether `period` is kept, or is a time.
    """
    frame = _with_coordinates(as_frame(obj, _KEYS, "count", what))
    what = frame.attrs.get("source", what)
    if frame.empty:
        raise InputError(f"There are no counts in {what}.")
    if is_stops(frame):
        frame = _stop_totals(stops_table(frame, what))
    elif is_wide(frame):
        wide = wide_counts(frame, what)
        return wide if keep_wide else stack_wide(wide)
    table = _long_counts(with_index_columns(frame, COUNTS), what, classes or ())
    table = add_classes(table) if classes is None else table
    if "period" in table and not periods:
        table = period_as_time(table) if recurs(table, "period") else table.drop(columns="period")
    elif "period" in table and "time" in table and table["time"].equals(table["period"]):
        table = table.drop(columns="time")
    return table[[name for name in _ORDER if name in table]]


def _with_coordinates(frame: pd.DataFrame) -> pd.DataFrame:
    """A GeoDataFrame of points as a plain table, with `x`, `y` and its reference system."""
    name = getattr(frame, "active_geometry_name", None)
    if not isinstance(name, str):
        return frame
    table = pd.DataFrame(frame.drop(columns=name))
    if (frame.geom_type.dropna() == "Point").all():
        table = table.assign(x=frame.geometry.x, y=frame.geometry.y)
    table.attrs = frame.attrs | ({"crs": frame.crs.to_string()} if frame.crs else {})
    return table


def _long_counts(frame: pd.DataFrame, what: str, classes: Collection[Hashable]) -> pd.DataFrame:
    labels = list(frame.columns)
    layout = Layout.of(labels, counts_vocabulary(labels), what, classes)
    for position in (i for i in range(len(labels)) if i not in layout.roles.values()):
        if layout.split != "direction" and names_directions(frame.iloc[:, position]):
            layout.roles.setdefault("direction", position)
    table, others = layout.long(frame, "count", what)
    if not table.columns.isin(_PLACES).any():
        need(table, ["link"], labels)
    if not table.columns.isin(["count", "lower", "upper"]).any():
        need(table, ["count"], labels)
    check_amounts(table, [*COUNT_VALUES, "min_cost", "max_cost"], unbounded=["upper", "max_cost"])
    table = _without_idle_places(_as_path4gmns_means(table))
    if "two_way" in table:
        table["two_way"] = flags(table, "two_way")
    if "class" in table:
        table["class"] = without_total_labels(table["class"]).array
    table = read_directions(table)

    # A road's name only helps to place coordinates. Sites on one link are repeats.
    measured, spare = _is_measured(table), [] if "x" in table else ["site", "road"]
    if "road" in table:
        others = others.assign(**{str(labels[layout.roles["road"]]): table["road"].array})
    known = table.drop(columns="road", errors="ignore")
    roles = "lane, class, direction, time, survey or ignore"
    refuse_unread_split(known[measured], others[measured], roles)
    table = add_lanes(table.drop(columns=spare, errors="ignore"))
    # Whether a class that is left empty matters shows only when the classes are added up.
    kept = _is_measured(table) | (False if classes else empty_classes(table))
    table = table[kept].dropna(axis=1, how="all")
    table = table.reindex(columns=[x for x in _ORDER if x in table or x == "count"])
    _check_counts(table)
    if "time" in table and "time" not in map(plain, labels) and not recurs(table, "time"):
        remark(what, "each place has one time, so these are the times of surveys and no series")
        table = table.drop(columns="time")
    if "time" not in table and "period" not in table:
        _refuse_unequal_durations(named(frame, what), layout)
    table.attrs |= {name: frame.attrs[name] for name in ("crs", "lonlat") if name in frame.attrs}
    if "x" in table and plain(labels[layout.roles["x"]]) in ("lon", "lng", "long", "longitude"):
        table.attrs["lonlat"] = True
    return table.drop(columns=["survey", "survey_date"], errors="ignore")


def _refuse_unequal_durations(frame: pd.DataFrame, layout: Layout) -> None:
    """Counts of one time do not compare if some are of 15 minutes and others of an hour."""
    durations = {
        label: pd.to_numeric(column, errors="coerce").to_numpy(float)
        for label, column in frame.items()
        if _DURATION.fullmatch(plain(label))
    }
    if {"time", "end"} <= layout.roles.keys():
        starts, ends = (frame.iloc[:, layout.roles[name]] for name in ("time", "end"))
        durations[ends.name] = interval_lengths(starts, ends)
    for label, lengths in durations.items():
        if (known := lengths[np.isfinite(lengths)]).size:
            problem = (
                "so this count lasts longer than others. Scale them to one length, and ignore it"
            )
            refuse_cells(frame, label, lengths > 1.05 * known.min(), problem)


def recurs(table: pd.DataFrame, name: str) -> bool:
    """Whether some place is counted at several times."""
    places = group_numbers(
        table, [x for x in (*_PLACES, "direction", "heading", "period") if x != name]
    )
    return bool((kinds_within(places, table[name]) > 1).any())


def _as_path4gmns_means(table: pd.DataFrame) -> pd.DataFrame:
    """In Path4GMNS's measurements, a type says which ids are meant, and a flag marks a bound."""
    if "measurement_type" in table:
        kinds = spelled(table["measurement_type"]).str[:4].to_numpy()
        for kind, places in _MEASURED_ON.items():
            for name in table.columns.intersection(["link", *NODE_IDS]).difference(list(places)):
                if (stray := (kinds == kind) & table[name].notna().to_numpy()).any():
                    table[name] = table[name].astype(object).mask(stray)
    if "upper_bound_flag" in table and "count" in table:
        bounded = flags(table, "upper_bound_flag")
        table["upper"] = np.where(bounded, table["count"], table.get("upper", np.nan))
        table["count"] = table["count"].mask(bounded)
    return table.drop(columns=["measurement_type", "upper_bound_flag"], errors="ignore")


def _without_idle_places(table: pd.DataFrame) -> pd.DataFrame:
    """Drop link ids that the nodes contradict, and coordinates where ids place every row."""
    if {"link", "source", "target"} <= set(table):
        rows = table.loc[table["link"].notna().to_numpy(), ["link", "source", "target"]]
        rows = rows.drop_duplicates()
        if rows["source"].notna().all() and rows["link"].value_counts().max() > 2:
            remark(table.attrs["source"], "one link id stands for many links, so nodes place them")
            table = table.drop(columns="link")
    if "x" not in table and "y" not in table:
        return table
    unplaced = table.filter(_IN_NETWORK).isna().all(axis=1).to_numpy()
    if not (unplaced & _is_measured(table)).any():
        return table.drop(columns=["x", "y"], errors="ignore")
    need(table[unplaced & _is_measured(table)], ["x", "y"], table.columns)
    for axis in "xy":
        numbers = pd.to_numeric(table[axis], errors="coerce").to_numpy(float)
        refuse_rows(
            table,
            unplaced & table[axis].notna().to_numpy() & ~np.isfinite(numbers),
            f"{axis} must be a number, not {{{axis}}}",
        )
        table[axis] = numbers
    return table


def _is_measured(table: pd.DataFrame) -> np.ndarray:
    """The rows with a value, and the other rows of their groups."""
    measured = table.filter(["count", "lower", "upper"]).notna().any(axis=1).to_numpy()
    if not measured.any():
        raise InputError(f"There are no counts in {table.attrs['source']}.")
    if "group" in table:
        measured = measured | table["group"].isin(table["group"][measured].dropna()).to_numpy()
    return measured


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
    need(table, [name for name in ("time", "period") if name in table])


def wide_counts(frame: pd.DataFrame, what: str) -> pd.DataFrame:
    """A table with a column per link or pair, as numbers, with the times as its index."""
    if frame.index.nlevels > 1 and len(time_columns(frame.index.names)) == frame.index.nlevels:
        frame = frame.reset_index()
    if found := time_columns(frame.columns):
        parts = frame.iloc[:, list(found.values())].set_axis(list(found), axis=1)
        parts.attrs = {"source": what}
        time, _ = join_times(parts.drop(columns="period", errors="ignore"))
        times = parts.filter(["period"]).assign(**({} if time is None else {"time": time.array}))
        times = period_as_time(times)
        need(times, ["time"])
        refuse_rows(times, times.duplicated(), "the time {time} is listed twice")
        frame = frame.drop(columns=frame.columns[list(found.values())]).set_axis(times["time"])
    check_unique(frame.index, f"The time index of {what}")
    values = body_of(frame, what)
    if np.isnan(values).all():
        raise InputError(f"There are no counts in {what}.")
    wide = pd.DataFrame(
        values, frame.index.to_flat_index().rename("time"), frame.columns, copy=False
    )
    wide.attrs["source"] = what
    return wide


def time_columns(labels: Iterable[Hashable]) -> dict[str, int]:
    """The columns of a wide table that hold its times, or parts of them."""
    return {name: places[0] for name, places in match(labels, TIMES).items()}


def stack_wide(wide: pd.DataFrame) -> pd.DataFrame:
    """A row per time and place that has a value."""
    values = wide.to_numpy()
    rows, columns = np.nonzero(~np.isnan(values))
    links = pd.Series(0.0, wide.columns.to_flat_index().rename(None))
    places = unpack_keys(links, {1: ("link",), 2: ("source", "target")}, "count", "counts")
    table = places.take(columns).assign(count=values[rows, columns])
    table.insert(0, "time", wide.index[rows])
    table.index, table.attrs = wide.index[rows].rename(None), wide.attrs
    return table


def names_stops(labels: Iterable[Hashable]) -> bool:
    """Whether a header has stops, boardings and alightings."""
    return len(match(labels, STOPS)) == len(STOPS)


def is_stops(obj: object) -> bool:
    """Whether these counts are the boardings and alightings at stops."""
    frame = as_pandas(obj)
    return isinstance(frame, pd.DataFrame) and names_stops([*frame.columns, *frame.index.names])


def stops_table(obj: object, what: str = "counts") -> pd.DataFrame:
    """`stop, boardings, alightings`, with any `time` and `period`, in the order of the line."""
    frame = with_index_columns(as_frame(obj, {}, "count", what), STOPS)
    what = frame.attrs.get("source", what)
    vocabulary = {**STOPS, **TIMES, "sequence": ("stop_sequence", "order"), "count": ()}
    roles = Layout.of(list(frame.columns), vocabulary, what).roles
    table, others = Layout({x: i for x, i in roles.items() if x != "count"}).long(frame, "", what)
    need(table, ["stop"], frame.columns)
    check_amounts(table, [*_STOP_VALUES, "sequence"])
    keys = table.drop(columns=list(_STOP_VALUES))
    refuse_unread_split(
        keys, others, "time, period or ignore; each line and direction needs a table"
    )
    if "sequence" in table:
        table = table.sort_values("sequence", kind="stable").drop(columns="sequence")
    return table


def _stop_totals(stops: pd.DataFrame) -> pd.DataFrame:
    """Boardings as the totals from each stop, and alightings as the totals to it."""
    rest = stops.drop(columns=["stop", *_STOP_VALUES])
    totals = pd.concat(
        rest.assign(**{end: stops["stop"].astype(object), "count": stops[name]})
        for end, name in zip(("origin", "destination"), _STOP_VALUES, strict=True)
    )
    totals.attrs = stops.attrs
    return totals
