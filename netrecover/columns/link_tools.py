"""Which tool wrote a table of links, and so which units it has where its headings are silent."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from netrecover.columns.link_header import LinkHeader
from netrecover.columns.link_times import Units
from netrecover.columns.units import UNITS_OF, unit_of

_STREETS = re.compile(r"motorway|trunk|primary|secondary|tertiary|residential|unclassified|service")
_FASTEST_METRES_A_SECOND = 42


def is_street_map(frame: pd.DataFrame, header: LinkHeader) -> bool:
    """Whether this is OpenStreetMap, or an extract of it that keeps its tags."""
    if header.stem("road_class") in ("highway", "fclass"):
        return any(
            _STREETS.search(str(name)) for name in _cells(frame, header, "road_class").unique()
        )
    return "osmid" in header.stems and not header.is_gmns


def table_units(frame: pd.DataFrame, header: LinkHeader, beside: Units) -> Units:
    """The units that the headings state, or else the file beside them, or else their tool."""
    names = set(header.stems)
    length = speed = weight = None
    if is_street_map(frame, header) or names & {"osmwayid", "frombiway"}:  # also osm2gmns
        length, speed = "m", "km/h"
        weight = "seconds" if header.heading("weight") == "travel_time" else None  # OSMnx
    elif {"anode", "direction", "distance"} <= names:  # AequilibraE
        length, speed = "m", "km/h"
    elif header.stem("speed") == "maxspeed":
        speed = "km/h"
    elif _is_matsim(frame, header):
        length, speed = "m", "m/s"
    if header.heading("weight") == "travel_time" and header.heading("speed") == "speed_kph":
        weight = "seconds"
    if header.stem("weight") and (header.is_gmns or header.stem("weight").startswith("vdf")):
        weight = "minutes"
    own = {role: unit_of(header.heading(role), role) for role in UNITS_OF}
    return Units(
        own["length"] or beside.length or length,
        own["speed"] or beside.speed or speed,
        own["weight"] or beside.weight or weight,
        None if own["length"] else beside.short,
    )


def _is_matsim(frame: pd.DataFrame, header: LinkHeader) -> bool:
    """MATSim's `freespeed` is in metres a second, though GMNS's `free_speed` is by the hour."""
    if header.is_gmns or header.stem("speed") != "freespeed":
        return False
    in_one_word = header.heading("speed").lower() == "freespeed"
    speeds = pd.to_numeric(_cells(frame, header, "speed"), errors="coerce")
    slow = speeds[speeds < np.inf].median() < _FASTEST_METRES_A_SECOND
    return "permlanes" in header.stems or bool(slow and (in_one_word or "modes" in header.stems))


def _cells(frame: pd.DataFrame, header: LinkHeader, role: str) -> pd.Series:
    return frame.iloc[:, next(iter(header.roles[role].values()))]
