"""Demand and counts in and out, in whichever format a file's name says."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from netrecover.aliases import DemandLike, FilePath, TableLike
from netrecover.columns import (
    choose_columns,
    counts_table,
    demand_table,
    is_long_demand,
    is_pair,
    remark,
    stops_table,
)
from netrecover.columns.counts import (
    NODE_IDS,
    counts_vocabulary,
    is_long_counts,
    names_long_counts,
    names_stops,
    recurs,
    time_columns,
)
from netrecover.columns.demand import LONG_DEMAND, demand_layout
from netrecover.columns.splits import Layout
from netrecover.errors import InputError
from netrecover.formats import omx, tntp
from netrecover.formats.cells import as_ids, is_number
from netrecover.formats.files import as_path, split_choice, suffix
from netrecover.formats.gis.layers import is_layer, read_points
from netrecover.formats.output import write_table
from netrecover.formats.sumo.demand import read_taz_relations
from netrecover.formats.tables import Options, TableFile, matrix_of, open_table, refuse_columns
from netrecover.labels import listing
from netrecover.synonyms import COUNTS, DEMAND, STOPS, TIMES, match, plain

_NUMBERS = (
    "count",
    "flow",
    "sd",
    "lower",
    "upper",
    "min_cost",
    "max_cost",
    "boardings",
    "alightings",
)
_ROLES = {
    **dict.fromkeys(TIMES, "time"),
    **dict.fromkeys(NODE_IDS, "id"),
    **dict.fromkeys(["link", "group", "site", "stop", "class", "key"], "name"),
    **dict.fromkeys(_NUMBERS, "number"),
    **dict.fromkeys(["x", "y", "heading", "snap_distance"], "lenient"),
}


def read_demand(
    path: FilePath,
    matrix: str | Sequence[str] | None = None,
    lookup: str | None = None,
    *,
    classes: Collection[Hashable] = (),
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Read flows between zones from TNTP, OMX, SUMO, or a long or square table.

    Parameters
    ----------
    path
        A file, or a GMNS folder with a `demand.csv`.
    matrix, lookup
        Which matrix of an OMX file, and which of its zone ids, if it has several. A path such
        as `trips.omx:car` names the matrix too. Several matrices, as in `trips.omx:car,hgv`, are
        read as classes.
    classes
        Names of classes that have a column or an OMX matrix each. Usual headings, such as `car`
        and `hgv`, are known without this.
    **options
        As for `read_table`.

    Returns
    -------
    pandas.DataFrame
        `origin, destination, flow`, and `class`, `period` and `time` if the file has them.

    Examples
    --------
    >>> import netrecover as nr
    >>> list(nr.read_demand("data/town/prior.csv"))
    ['origin', 'destination', 'flow']
    """
    file, choice = split_choice(path)
    if suffix(file) in (".tntp", ".omx"):
        refuse_columns(file, options)
    if suffix(file) == ".tntp":
        return tntp.read_trips(file)
    if suffix(file) == ".xml":
        return demand_table(read_taz_relations(file), classes=classes)
    if suffix(file) == ".omx":
        return omx.read_omx(file, matrix or choice, lookup, classes)
    table = open_table(
        file / "demand.csv" if file.is_dir() else path,
        lambda cells: is_long_demand(cells, classes),
        options,
        LONG_DEMAND,
    )
    if any(map(is_pair, table.header[1:])):
        return demand_table(_read_series(table))
    words = [name for name in table.header[table.first + 1 :] if len(name) > 1]
    if is_long_demand(table.header, classes) or match(words, DEMAND).keys() - {"origin"}:
        layout = demand_layout(table.header, table.source, classes)
        table.require(
            DEMAND,
            ["origin", "destination", "flow"] if not is_long_demand(table.header, classes) else [],
        )
        rows = _read_long(table, layout, "flow")
        return _with_period_as_time(demand_table(rows, classes=classes, periods=True))
    if all(map(is_number, table.header)):
        raise InputError(
            f"{table.source} has no header. It needs the columns origin, destination, flow, or "
            "zone ids along its first row and column with a blank or a word in the corner."
        )
    _refuse_long_export(table)
    square = matrix_of(table, totals=True, square=True)
    return demand_table(square)


def _refuse_long_export(table: TableFile) -> None:
    """Refuse rows of two zones and their values, such as `I,J,AUTO,TRUCK`, as what they are."""
    headings = [name for name in table.header[table.first + 1 :] if name]
    if not headings or any(map(is_number, headings)) or table.is_adjacency:
        return
    labels = table.read({table.first: ("origin", "text")})["origin"].dropna()
    if not set(map(plain, labels)).isdisjoint(map(plain, headings)):
        return
    paired = len(table.header[table.first]) == len(headings[0]) == 1
    if paired or not labels.is_unique or len(labels) > len(headings) < 3:
        table.require(DEMAND, ["origin", "destination", "flow"])


def _read_long(table: TableFile, layout: Layout, value: str) -> pd.DataFrame:
    """Every column, in the type that its role asks for."""
    roles = _roles(table.header, layout.roles)
    return table.read_all(
        roles | dict.fromkeys(layout.parts, "lenient" if value in layout.roles else "number")
    )


def _roles(header: list[str], found: Mapping[str, int]) -> dict[int, str]:
    roles = {position: _ROLES.get(name, "text") for name, position in found.items()}
    dated = [
        i
        for i, role in roles.items()
        if role == "time" and plain(header[i]) in ("date", "datetime", "day")
    ]
    return roles | dict.fromkeys(dated, "date")


def _with_period_as_time(table: pd.DataFrame) -> pd.DataFrame:
    """Periods are the times of a job that has none of its own."""
    return (
        table.assign(time=table["period"].array)
        if "period" in table and "time" not in table
        else table
    )


def read_counts(
    path: FilePath,
    zero_is_missing: bool | None = None,
    *,
    classes: Collection[Hashable] = (),
    cumulative: bool | None = None,
    every: str | float | None = None,
    interfaces: FilePath | TableLike | Mapping[Any, Hashable] | None = None,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Read counts from a table, a GIS layer of points, GMNS or a TNTP flow file.

    Parameters
    ----------
    path
        A file, or a GMNS folder.
    zero_is_missing
        Whether 0 means "not counted". By default it is a measurement, except in a column of
        annual averages (AADT, AAWDT) that is mostly zeros.
    classes
        Names of classes that have a column each, beside usual ones such as `car` and `hgv`.
    cumulative
        Whether the values are running totals, as SNMP counters are. They become the amounts of
        each interval, across wraps and resets.
    every
        The interval, such as "5min", to which polls at staggered times are brought.
    interfaces
        A file or table that says which link each counter is on: see `read_interfaces`.
    **options
        As for `read_table`.

    Returns
    -------
    pandas.DataFrame
        A row per measurement, indexed by its line in the file. Lanes are added up, and classes
        are kept apart. A wide series stays wide: it has `time`, and then a column per link. A
        table of stops keeps `stop, boardings, alightings`.

    Examples
    --------
    >>> import netrecover as nr
    >>> len(nr.read_counts("data/town/counts.csv"))
    37
    """
    table = _read_counts(as_path(path), zero_is_missing, classes, options)
    if not cumulative and every is None and interfaces is None:
        return table
    from netrecover.formats.counters import counters_to_loads

    return counters_to_loads(table, cumulative=cumulative, every=every, interfaces=interfaces)


def _read_counts(
    file: Path, zero_is_missing: bool | None, classes: Collection[Hashable], options: Options
) -> pd.DataFrame:
    if suffix(file) == ".tntp":
        refuse_columns(file, options)
        return _long_counts(tntp.read_flows(file), zero_is_missing, classes)
    if is_layer(file):
        points = choose_columns(read_points(file, "counts"), options.get("columns"), COUNTS)
        if not is_long_counts(points.columns, classes):
            raise InputError(
                f"{file} has no field of counts among {listing(points.columns[:-2], 30)}. Name it "
                "with --column count=HEADING, or columns= in Python."
            )
        return _long_counts(points, zero_is_missing, classes)
    table = open_table(
        file / "measurement.csv" if file.is_dir() else file,
        lambda cells: is_long_counts(cells, classes) or names_stops(cells),
        options,
        [*COUNTS, *STOPS],
    )
    header = table.header
    if names_stops(header):
        found = {name: places[0] for name, places in match(header, {**STOPS, **TIMES}).items()}
        return stops_table(table.read_all(_roles(header, found)))
    if (time_columns(header) or not header[0]) and not names_long_counts(header):
        rows = _read_series(table, zero_is_missing)
        wide = counts_table(rows, keep_wide=True)
        times = wide.index
        wide = wide.set_axis(rows.index)
        wide.insert(0, "time", times)
        return wide
    if not is_long_counts(header, classes):
        raise InputError(
            f"{table.source} needs the columns source, target, count; or link, count; or time and "
            f"a column per link. Its header has {listing(map(repr, header), 12)}. Say which is "
            "which with --column ROLE=HEADING, or columns= in Python."
        )
    layout = Layout.of(header, counts_vocabulary(header), table.source, classes)
    return _long_counts(_read_long(table, layout, "count"), zero_is_missing, classes)


def _long_counts(
    rows: pd.DataFrame, zero_is_missing: bool | None, classes: Collection[Hashable]
) -> pd.DataFrame:
    labels, source = list(rows.columns), rows.attrs["source"]
    layout = Layout.of(labels, counts_vocabulary(labels), source, classes)
    main = layout.roles.get("count")
    if values := ([] if main is None else [main]) + list(layout.parts):
        zeros = (
            (rows.iloc[:, values[: 1 if main is not None else None]].fillna(1) == 0)
            .all(axis=1)
            .to_numpy()
        )
        if zero_is_missing is None and main is not None:
            zero_is_missing = (
                bool(re.fullmatch("aa?w?dt", plain(labels[main]))) and zeros.mean() > 0.5
            )
        if zero_is_missing:
            remark(source, "0 means not counted")
            for position in values:
                rows.isetitem(position, rows.iloc[:, position].mask(zeros))
    table = counts_table(rows, classes=classes, periods=True)
    return _with_period_as_time(table) if "period" in table and recurs(table, "period") else table


def _read_series(table: TableFile, zero_is_missing: bool | None = None) -> pd.DataFrame:
    """The columns of the time under their standard names, and then a column per link or pair."""
    found = time_columns(table.header) or {"time": table.first}
    roles = _roles(table.header, found)
    times, cells = table.read_wide({i: (name, roles[i]) for name, i in found.items()}, totals=True)
    cells = cells.set_axis(pd.Index(as_ids([cells.columns.to_series()])[0]), axis=1)
    rows = pd.concat([times, cells.mask(cells == 0) if zero_is_missing else cells], axis=1)
    rows.attrs["source"] = table.source
    return rows


def write_demand(demand: DemandLike, path: FilePath, square: bool = False) -> None:
    """Write flows between zones, whole or not at all.

    Parameters
    ----------
    demand
        A long or square table, or a Series or mapping keyed by pairs.
    path
        The ending gives the format, as for `write_table`. OMX keeps the zone ids as a lookup,
        and has a matrix per class.
    square
        Write a row per origin and a column per destination, with 0 for pairs not listed.

    Examples
    --------
    >>> import netrecover as nr
    >>> nr.write_demand({("a", "b"): 12.5}, "trips.csv")
    >>> nr.read_demand("trips.csv")["flow"].tolist()
    [12.5]
    """
    flows = demand_table(demand, classes=(), periods=True).reset_index(drop=True)
    if square and suffix(as_path(path)) not in (".omx", ".xml"):
        for name in flows.columns.intersection(["time", "period", "class"]):
            raise InputError(f"Flows by {name} do not fit one square table. Write them long.")
        zones = omx.zones_of(flows)
        flows = pd.DataFrame(omx.square_of(flows, zones), zones.rename("origin"), zones)
    write_table(flows, path)
