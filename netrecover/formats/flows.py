"""Demand and counts in and out, in whichever format a file's name says."""

from __future__ import annotations

import re
from typing import Unpack

import pandas as pd

from netrecover.aliases import DemandLike
from netrecover.columns import (
    NODE_IDS,
    counts_table,
    demand_table,
    flags,
    is_long_counts,
    is_long_demand,
    is_pair,
    names_long_counts,
)
from netrecover.errors import InputError
from netrecover.formats import omx, tntp
from netrecover.formats.cells import as_ids, is_number
from netrecover.formats.files import FilePath, as_path, split_choice, suffix
from netrecover.formats.output import write_table
from netrecover.formats.roles import Plan
from netrecover.formats.tables import Options, TableFile, matrix_of, open_table
from netrecover.labels import listing
from netrecover.synonyms import COUNTS, DEMAND, match, plain

_ROLES = {
    **dict.fromkeys(NODE_IDS, "id"),
    **dict.fromkeys(["link", "group"], "name"),
    **dict.fromkeys(["two_way", "measurement_type", "upper_bound_flag"], "text"),
    **dict.fromkeys(["time", "date"], "time"),
}
_TIMES = {"time": COUNTS["time"], "date": ("day",)}
_MEASURED_ON = {"link": ("link", "source", "target"), "prod": ("origin",), "attr": ("destination",)}


def read_demand(
    path: FilePath,
    matrix: str | None = None,
    lookup: str | None = None,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Read flows between zones from TNTP, OMX, or a long or square table.

    Parameters
    ----------
    path
        A file, or a GMNS folder with a `demand.csv`.
    matrix, lookup
        Which matrix of an OMX file, and which of its zone ids, if it has several. A path such
        as `trips.omx:car` names the matrix too.
    **options
        As for `read_table`.

    Returns
    -------
    pandas.DataFrame
        `origin, destination, flow`, and `time` if the file has a series.

    Examples
    --------
    >>> import netrecover as nr
    >>> list(nr.read_demand("data/town/prior.csv"))
    ['origin', 'destination', 'flow']
    """
    file, choice = split_choice(path)
    if suffix(file) == ".tntp":
        return tntp.read_trips(file)
    if suffix(file) == ".omx":
        return demand_table(omx.read_omx(file, matrix or choice, lookup))
    table = open_table(file / "demand.csv" if file.is_dir() else path, is_long_demand, options)
    if any(map(is_pair, table.header[1:])):
        return demand_table(_read_series(table))
    words = [name for name in table.header[table.first + 1 :] if len(name) > 1]
    if is_long_demand(table.header) or match(words, DEMAND).keys() - {"origin"}:
        table.require(DEMAND, ["origin", "destination", "flow"])
        return demand_table(_joined_times(table.read(table.plan({**DEMAND, **_TIMES}, _ROLES))))
    if all(map(is_number, table.header)):
        raise InputError(
            f"{table.source} has no header. It needs the columns origin, destination, flow, or "
            "zone ids along its first row and column with a blank or a word in the corner."
        )
    square = matrix_of(table, totals=True, square=True)
    if len(square) > square.shape[1] and square.columns.intersection(square.index).empty:
        table.require(DEMAND, ["origin", "destination", "flow"] if square.shape[1] < 3 else [])
    return demand_table(square)


def read_counts(
    path: FilePath, zero_is_missing: bool | None = None, **options: Unpack[Options]
) -> pd.DataFrame:
    """Read counts from a table, a GMNS `measurement.csv` or a TNTP flow file.

    Parameters
    ----------
    path
        A file, or a GMNS folder.
    zero_is_missing
        Whether 0 means "not counted". By default it is a measurement, except in a column of
        annual averages (AADT, AAWDT) that is mostly zeros.
    **options
        As for `read_table`.

    Returns
    -------
    pandas.DataFrame
        A row per measurement, indexed by its line in the file. A wide series stays wide: it has
        `time`, and then a column per link.

    Examples
    --------
    >>> import netrecover as nr
    >>> len(nr.read_counts("data/town/counts.csv"))
    37
    """
    file = as_path(path)
    if suffix(file) == ".tntp":
        rows, heading = tntp.read_flows(file), "volume"
    else:
        table = open_table(
            file / "measurement.csv" if file.is_dir() else file, is_long_counts, options
        )
        if _is_series(table.header):
            rows = _read_series(table)
            if zero_is_missing:
                rows = rows.mask((rows == 0) & (rows.columns != "time"))
            wide = counts_table(rows, keep_wide=True).set_axis(rows.index)
            wide.insert(0, "time", rows["time"])
            return wide
        rows, heading = _read_measurements(table)
    if "count" in rows:
        zeros = rows["count"] == 0
        if zero_is_missing is None:
            zero_is_missing = bool(re.fullmatch("aa?w?dt", plain(heading))) and zeros.mean() > 0.5
        rows["count"] = rows["count"].mask(zeros & zero_is_missing)
    return counts_table(rows)


def _is_series(header: list[str]) -> bool:
    """Whether the columns are links: there is a time, or an index that was saved without a name."""
    timed = bool(match(header, _TIMES)) or not header[0]
    return timed and not names_long_counts(header)


def _read_series(table: TableFile) -> pd.DataFrame:
    labels: Plan = table.plan(_TIMES, _ROLES) or {table.first: ("time", "time")}
    times, cells = table.read_wide(labels, totals=True)
    cells = cells.set_axis(pd.Index(as_ids([cells.columns.to_series()])[0]), axis=1)
    rows = pd.concat([_joined_times(times), cells], axis=1)
    rows.attrs["source"] = table.source
    return rows


def _joined_times(rows: pd.DataFrame) -> pd.DataFrame:
    """One `time`, where a file has the date and the time of day apart."""
    if "date" not in rows:
        return rows
    dates, rows = rows["date"], rows.drop(columns="date")
    if "time" not in rows:
        return rows.assign(time=dates)
    if rows["time"].dtype.kind == "M" or (dates.nunique() < 2 and dates.dtype.kind != "M"):
        return rows
    clock = rows["time"].astype(str)
    if rows["time"].dtype.kind == "i":  # Hour 9 must sort before hour 10.
        clock = clock.str.zfill(len(str(rows["time"].max())))
    joined = dates.astype(str) + " " + clock
    if dates.dtype.kind == "M" and clock.str.fullmatch(r"\d\d:[\d:]+").all():
        joined = pd.to_datetime(joined, format="ISO8601", errors="coerce")
    return rows.assign(time=joined.where(dates.notna() & rows["time"].notna()))


def _read_measurements(table: TableFile) -> tuple[pd.DataFrame, str]:
    """The long table, and the file's heading for its counts."""
    if not is_long_counts(table.header):
        raise InputError(
            f"{table.source} needs the columns source, target, count; or link, count; or time and "
            f"a column per link. Its header has {listing(map(repr, table.header), 12)}."
        )
    plan = table.plan({**COUNTS, **_TIMES, "measurement_type": (), "upper_bound_flag": ()}, _ROLES)
    headings = {name: table.header[position] for position, (name, _) in plan.items()}
    rows = _joined_times(table.read(plan))
    if "time" in headings and plain(headings["time"]) != "time":
        rows = rows.rename(columns={"time": "date"})  # It may only say when a survey was made.
    if "measurement_type" in rows:
        _keep_measured_places(rows)
    if "upper_bound_flag" in rows and "count" in rows:
        bounded = flags(rows, "upper_bound_flag")
        rows["upper"] = rows["count"].where(bounded, rows.get("upper"))
        rows["count"] = rows["count"].mask(bounded)
    return rows, headings.get("count", "")


def _keep_measured_places(rows: pd.DataFrame) -> None:
    """In Path4GMNS's measurements, the type says which of a row's ids are meant."""
    kinds = rows["measurement_type"].astype(str).str.lower().str[:4]
    for kind, places in _MEASURED_ON.items():
        for name in rows.columns.intersection(["link", *NODE_IDS]).difference(list(places)):
            if (stray := (kinds == kind) & rows[name].notna()).any():
                rows[name] = rows[name].astype(object).mask(stray)


def write_demand(demand: DemandLike, path: FilePath, square: bool = False) -> None:
    """Write flows between zones, whole or not at all.

    Parameters
    ----------
    demand
        A long or square table, or a Series or mapping keyed by pairs.
    path
        The ending gives the format, as for `write_table`. OMX keeps the zone ids as a lookup.
    square
        Write a row per origin and a column per destination, with 0 for pairs not listed.

    Examples
    --------
    >>> import netrecover as nr
    >>> nr.write_demand({("a", "b"): 12.5}, "trips.csv")
    >>> nr.read_demand("trips.csv")["flow"].tolist()
    [12.5]
    """
    flows = demand_table(demand).reset_index(drop=True)
    if square and suffix(as_path(path)) != ".omx":
        if "time" in flows:
            raise InputError("Flows over time do not fit one square table. Write them long.")
        zones = omx.zones_of(flows)
        flows = pd.DataFrame(omx.square_of(flows, zones), zones.rename("origin"), zones)
    write_table(flows, path)
