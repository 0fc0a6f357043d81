"""The text of a tazRelation file: an interval for each time and class."""

from __future__ import annotations

import math
from collections.abc import Iterator
from xml.sax.saxutils import quoteattr

import numpy as np
import pandas as pd

from netrecover.aliases import DemandLike
from netrecover.arrays import Array
from netrecover.columns import demand_table, recording
from netrecover.errors import InputError
from netrecover.labels import listing, show

ANY_VEHICLE = "DEFAULT_VEHTYPE"
HOUR = 3600.0


def taz_relations(
    demand: DemandLike, begin: float | None = None, duration: float | None = None
) -> str:
    """The text of the file."""
    if not (0 <= (begin or 0) < math.inf and (duration is None or 0 < duration < math.inf)):
        raise InputError("begin must be 0 seconds or more, and duration above 0.")
    with recording():  # of its own, since this is no input to tell the user of
        flows = demand_table(demand, classes=())
    slot, starts = np.zeros(len(flows), int), np.zeros(1)
    if "time" in flows:
        slot, times = pd.factorize(flows["time"], sort=flows["time"].dtype.kind in "iufmM")
        starts, duration = _intervals(times, duration)
    starts = starts if begin is None else starts - starts.min() + begin
    kinds = flows["class"].fillna(ANY_VEHICLE) if "class" in flows else ANY_VEHICLE
    flows = flows.assign(start=starts[slot], kind=kinds).sort_values("start", kind="stable")
    lines = ['<?xml version="1.0" encoding="UTF-8"?>', "<data>"]
    for (start, kind), cells in flows.groupby(["start", "kind"], sort=False):
        span = f'begin="{start:.12g}" end="{start + (duration or HOUR):.12g}"'
        lines.append(f"    <interval id={quoteattr(show(kind))} {span}>")
        lines += [*_relations(cells[cells["flow"] > 0]), "    </interval>"]
    return "\n".join([*lines, "</data>", ""])


def _intervals(times: pd.Index, duration: float | None) -> tuple[Array, float]:
    """The second at which each time's interval starts, and their length."""
    if times.dtype.kind == "O" and times.astype(str).str.fullmatch(r"\d\d?:\d\d(:\d\d)?").all():
        clock = times.astype(str)
        times = pd.to_timedelta(clock.where(clock.str.count(":") == 2, clock + ":00"))
    if times.dtype.kind == "M":
        times = times - times.min().normalize()
    if times.dtype.kind != "m":
        if duration is None and len(times) > 1:
            raise InputError(
                f"SUMO needs the seconds of each interval, and {listing(times)} do not say them. "
                "Give clock times, or use nr.write_taz_relations(..., duration=seconds)."
            )
        return np.arange(len(times), dtype=float) * (duration or HOUR), duration or HOUR
    starts = times.total_seconds().to_numpy()
    steps = np.diff(np.sort(starts))
    even = len(steps) > 1 and not np.ptp(steps)
    return starts, duration or (steps[0] if even else steps.min(initial=HOUR))


def _relations(cells: pd.DataFrame) -> Iterator[str]:
    ends = cells["origin"].tolist(), cells["destination"].tolist()
    quoted = {zone: quoteattr(show(zone)) for zone in {*ends[0], *ends[1]}}
    for origin, destination, flow in zip(*ends, cells["flow"].tolist(), strict=True):
        pair = f"from={quoted[origin]} to={quoted[destination]}"
        yield f'        <tazRelation {pair} count="{flow:.10g}"/>'
