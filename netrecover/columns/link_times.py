"""A link's cost: its stated time, or its length over its speed, in units that are made explicit."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from netrecover.columns.choices import remark
from netrecover.columns.frames import refuse_cells, refuse_rows
from netrecover.columns.units import METRES, METRES_AN_HOUR, SECONDS, unit_of
from netrecover.labels import locate

_QUANTITY = re.compile(r"(\d+(?:\.\d*)?)\s*([a-z/]*)", re.IGNORECASE)
_EARTH_METRES = 6_371_000
_MEAN_HOURS, _MEAN_HOURS_AS_STATED = 1.5, 8
"""The longest that the mean link may take, in a unit that is assumed and in one that is stated."""


@dataclass(frozen=True)
class Units:
    """The units of a table of links, as far as they are known. `short` is GMNS's short_length."""

    length: str | None = None
    speed: str | None = None
    weight: str | None = None
    short: str | None = None


def first_numbers(
    frame: pd.DataFrame, label: Hashable, unit: str | None, strict: bool
) -> np.ndarray:
    """Speeds or lanes, which street maps give as text such as "30 mph" or "2;3"."""
    column = frame[label]
    if column.dtype.kind in "iuf":
        return column.to_numpy(float, na_value=np.nan)

    def number(cell: object) -> float:
        text = str(cell).strip()
        if (found := (_QUANTITY.fullmatch if strict else _QUANTITY.search)(text)) is None:
            return np.inf if text.lower().startswith("inf") else np.nan
        own = unit and unit_of(found[2], "speed")
        return float(found[1]) * (METRES_AN_HOUR[own] / METRES_AN_HOUR[unit] if own and unit else 1)

    codes, cells = pd.factorize(column)
    numbers = np.array([*map(number, cells), np.nan])[codes]
    if strict:
        refuse_cells(frame, label, np.isnan(numbers) & (codes >= 0), "which is not a number")
    return numbers


def set_weights(
    links: pd.DataFrame,
    units: Units,
    nodes: pd.DataFrame | None,
    on_roads: bool,
    guess_speeds: bool,
) -> Units:
    """Fill in `weight` from lengths and speeds, and return the units that were used.

    With `on_roads`, the lengths are checked against the speeds. With `guess_speeds`, a link
    without a speed gets the mean of its class of road, as in OSMnx.
    """
    source, stated = links.attrs["source"], "weight" in links
    if "length" not in links or (stated and not (units.weight and links["weight"].isna().any())):
        return units
    if "speed" not in links:
        if not stated:
            links["weight"] = links["length"]
            remark(source, "a link costs its length")
        return units if stated else replace(units, weight=None)
    spans = _spans(links, nodes)
    if links["length"].isna().any() and spans is not None:
        _fill_lengths(links, spans[0])
    speeds = links["speed"]
    if guess_speeds and (unknown := speeds.isna()).any():
        classes = links["road_class"] if "road_class" in links else np.zeros(len(links))
        means = speeds.groupby(np.asarray(classes)).transform("mean").to_numpy()
        speeds = speeds.where(~unknown, np.where(np.isnan(means), speeds.mean(), means))
        remark(source, f"links that take the mean speed of their class: {unknown.sum():,}")
    if on_roads or units.length or units.speed:
        units = _settled(units, links["length"], speeds, spans, source)
    ratio = (
        METRES[units.length] / METRES_AN_HOUR[units.speed] if units.length and units.speed else 1
    )
    per_hour = 3600 / SECONDS[units.weight] if stated and units.weight else 60
    times = (per_hour * ratio * links["length"] / speeds).mask(links["length"] == 0, 0.0)
    links["weight"] = links["weight"].where(links["weight"].notna(), times) if stated else times
    problem = "the link {source}->{target} needs a free_flow_time, or a length and a free_speed"
    refuse_rows(links, links["weight"].isna() & ~links["closed"], problem)
    if not units.speed:
        remark(source, "a link costs its minutes, if speeds are in units of length an hour")
    elif not stated:
        remark(source, "a link costs its length over its speed")
    return (
        units if stated else replace(units, weight="minutes" if on_roads or units.speed else None)
    )


def _settled(
    units: Units,
    lengths: pd.Series,
    speeds: pd.Series,
    spans: tuple[np.ndarray, bool] | None,
    source: str,
) -> Units:
    """Both units. Lengths that would take hours at the links' speeds are metres or feet."""
    imperial = units.speed in ("mph", "ft/s") or (not units.speed and units.length in ("mi", "ft"))
    long, short, speed = ("mi", "ft", "mph") if imperial else ("km", "m", "km/h")
    if units.length and not units.short:
        return replace(units, speed=units.speed or speed)
    if units.speed in ("m/s", "ft/s"):
        return replace(units, length=units.length or short)
    with np.errstate(all="ignore"):
        hours = (lengths / speeds)[np.isfinite(lengths)].mean()
        measured = lengths / spans[0] if spans and spans[1] else pd.Series([np.nan])
        per_metre = measured[np.isfinite(measured)].median()
    if units.length:
        if units.length == long and hours > _MEAN_HOURS_AS_STATED:
            remark(source, f"the lengths are far too long for {long}")
            return replace(units, length=units.short, speed=units.speed or speed)
        return replace(units, speed=units.speed or speed)
    # A road is somewhat longer than the straight line between its ends.
    if 2.5 < per_metre < 5:
        return replace(units, length="ft", speed=units.speed or "mph")
    if 0.7 < per_metre <= 2.5:
        return replace(units, length="m", speed=units.speed or speed)
    if hours > _MEAN_HOURS and not 5e-4 < per_metre < 2e-3:  # which would be miles or km
        return replace(units, length=short, speed=units.speed or speed)
    return replace(units, length=long) if units.speed else units


def _spans(links: pd.DataFrame, nodes: pd.DataFrame | None) -> tuple[np.ndarray, bool] | None:
    """The straight distance between each link's ends, and whether it is known to be in metres."""
    if nodes is None or not {"x", "y"} <= set(nodes):
        return None
    points = nodes[["x", "y"]].apply(pd.to_numeric, errors="coerce").to_numpy(float)
    padded = np.vstack([points, [np.nan, np.nan]])
    tails, heads = (padded[locate(links[end], nodes.index)] for end in ("source", "target"))
    east, north = (heads - tails).T
    if in_degrees := not (np.abs(points) > [180, 90]).any():
        east, north = _EARTH_METRES * np.radians([east * np.cos(np.radians(tails[:, 1])), north])
    return np.hypot(east, north), in_degrees


def _fill_lengths(links: pd.DataFrame, spans: np.ndarray) -> None:
    """Give links without a length that of their straight line, in the others' unit."""
    lengths = links["length"].to_numpy(float)
    known = np.isfinite(lengths) & (spans > 0)
    filled = np.isnan(lengths) & np.isfinite(spans) & ~links["closed"].to_numpy()
    if known.any() and filled.any():
        links["length"] = np.where(
            filled, spans * np.median(lengths[known] / spans[known]), lengths
        )
        remark(
            links.attrs["source"], f"lengths taken from the nodes' coordinates: {filled.sum():,}"
        )
