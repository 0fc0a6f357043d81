"""Matrices in SUMO's tazRelation format, which od2trips and marouter read."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd

from netrecover.aliases import DemandLike, FilePath
from netrecover.arrays import Array
from netrecover.columns import need, refuse_rows, remark
from netrecover.errors import InputError
from netrecover.formats.cells import as_ids
from netrecover.formats.output import staged
from netrecover.formats.sumo.elements import numbers, read_elements
from netrecover.formats.sumo.relations import ANY_VEHICLE, HOUR, taz_relations


def read_taz_relations(path: Path) -> pd.DataFrame:
    """`origin, destination, flow`, with `time` and `class` if the intervals differ in those."""
    found = read_elements(path, {"interval": "id begin", "tazRelation": "from to count"})
    intervals, cells = found["interval"], found["tazRelation"]
    if cells.empty:
        raise InputError(f"{path} has no tazRelation elements, so it is not a SUMO matrix.")
    need(cells, ["from", "to"])
    refuse_rows(cells, cells["parent"] < 0, "this tazRelation is in no interval")
    origins, destinations = as_ids([cells["from"], cells["to"]])
    flows = cells[[]].assign(origin=origins, destination=destinations, flow=numbers(cells, "count"))
    begins, types = _seconds(intervals, "begin"), intervals["id"].fillna(ANY_VEHICLE)
    if len(set(begins)) > 1:
        flows["time"] = pd.to_timedelta(begins, "s")[cells["parent"]]
    # An interval's id names a vehicle type, unless it only numbers the intervals.
    if types.groupby(begins).nunique().max() > 1:
        flows["class"] = types.to_numpy()[cells["parent"]]
    remark(str(path), "SUMO's tazRelation format")
    return flows


def _seconds(table: pd.DataFrame, name: str) -> Array:
    """A time in seconds, or as [days:]hours:minutes:seconds."""
    parts = table[name].astype(str).str.split(":")
    seconds = np.zeros(len(table))
    for place, unit in enumerate((1, 60, HOUR, 24 * HOUR), 1):
        seconds += unit * numbers(table.assign(**{name: parts.str[-place].fillna(0)}), name)
    return seconds


def write_taz_relations(
    demand: DemandLike, path: FilePath, *, begin: float | None = None, duration: float | None = None
) -> None:
    """Write a matrix as SUMO's tazRelation file, whole or not at all.

    `write_demand` and `-o` do the same with these defaults, for a name that ends in .xml.

    Parameters
    ----------
    demand
        Trips by origin and destination. Each `time` gets an interval, and each `class` one whose
        id is the class, which SUMO takes as the vehicle type.
    path
        The file.
    begin
        The simulation's second at which the first interval starts. By default 0, or the time of
        day if the times are clock times.
    duration
        The seconds in an interval. By default an hour, or the step of clock times that are closer
        or evenly spaced. Times that are labels or plain numbers need it, and follow in turn.

    Examples
    --------
    >>> import netrecover as nr
    >>> nr.write_taz_relations({("a", "b"): 120}, "od.xml", begin=7 * 3600, duration=1800)
    >>> from pathlib import Path
    >>> print(Path("od.xml").read_text())
    <?xml version="1.0" encoding="UTF-8"?>
    <data>
        <interval id="DEFAULT_VEHTYPE" begin="25200" end="27000">
            <tazRelation from="a" to="b" count="120"/>
        </interval>
    </data>
    """
    with staged() as stage:
        stage(path).write_text(taz_relations(demand, begin, duration), encoding="utf-8")
