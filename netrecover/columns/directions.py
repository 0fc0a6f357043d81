"""Which ways a row of links runs, in the conventions of the tools that write such rows."""

from __future__ import annotations

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from netrecover.arrays import Mask
from netrecover.columns.choices import remark
from netrecover.columns.frames import TRUTH, refuse_cells, spelled
from netrecover.columns.headings import compass_degrees
from netrecover.synonyms import match, plain, vocabulary

DIRECTION = vocabulary(
    directed="is_directed",
    oneway="is_oneway",
    two_way="is_two_way bidirectional both_directions undirected",
    direction="dir dir_travel travel_direction link_direction flow_direction",
    dir_flag="",
    type="edge_type",
)
"""The columns that may say so, in the order in which they are believed."""

FORWARD, BACKWARD, BOTH, NEITHER = 1, 2, 3, 0


def _codes(
    forward: str = "", backward: str = "", both: str = "", neither: str = ""
) -> dict[str, int]:
    ways = {FORWARD: forward, BACKWARD: backward, BOTH: both, NEITHER: neither}
    return {word: way for way, words in ways.items() for word in words.split()}


_KINDS = _codes("directed oneway ft", "tf", "undirected mutual twoway bidirectional both")
_WORDS = _KINDS | _codes("forward ab", "-1 reverse reversed backward ba", "bothways b")
_YES_IS_FORWARD = {word: FORWARD if yes else BOTH for word, yes in TRUTH.items()}
_CODES = {
    "directed": _WORDS | _YES_IS_FORWARD | {"": FORWARD},
    # OpenStreetMap, and osm2pgrouting's 2 and UNKNOWN.
    "oneway": _WORDS | _YES_IS_FORWARD | _codes(both="2 unknown alternating none nan"),
    "two_way": {word: BOTH if yes else FORWARD for word, yes in TRUTH.items()},
    # AequilibraE and TransCAD.
    "direction": _WORDS | _codes("1 f", "t", "0"),
    # DTALite.
    "dir_flag": _codes("1", "-1", "0 2") | {"": FORWARD},
    # Gephi.
    "type": _KINDS | {"": FORWARD},
}
_GEOFABRIK = _codes("f", "t", "b") | {"": BOTH}
_ARCGIS = _codes("ft", "tf", "b", "n") | {"": BOTH}
_DESCRIPTIVE = re.compile(r"in(bound)?|out(bound)?|(counter|anti)?clockwise|up|down|")


def describes_way(word: str) -> bool:
    """Whether a word, such as northbound or inbound, only describes a link that nodes orient."""
    return bool(_DESCRIPTIVE.fullmatch(word)) or compass_degrees(word) is not None


def direction_column(frame: pd.DataFrame) -> tuple[str, int] | None:
    """The role and the position of the column that says which ways the rows run."""
    found = match(frame.columns, DIRECTION)
    if "directed" in found or match(frame.columns, {"geometry_id": ()}):
        found.pop("dir_flag", None)  # In the GMNS specification it only orients the shape.
    typed = found.pop("type", [])
    for role, (*_, position) in found.items():
        words = spelled(frame.iloc[:, position]).unique()
        if role == "oneway" or (
            any(words) and not (role == "direction" and all(map(describes_way, words)))
        ):
            return role, position
    for position, (_, column) in enumerate(frame.items()):
        if column.dtype.kind == "O" and (position in typed or plain(column.iloc[0]) in _KINDS):
            kinds = {plain(word) for word in spelled(column).unique()} - {""}
            surely = position in typed and kinds & {"directed", "undirected"}
            if surely or (kinds - {"both", "ft"} and kinds <= _KINDS.keys()):
                return "type", position
    return None


def edge_directions(frame: pd.DataFrame) -> tuple[Mask, Mask] | None:
    """Whether each row runs from its source to its target, and back; None if no column says."""
    if (found := direction_column(frame)) is None:
        return None
    ways = row_ways(frame, *found)
    return ways & FORWARD > 0, ways & BACKWARD > 0


def row_ways(frame: pd.DataFrame, role: str, position: int) -> np.ndarray:
    """FORWARD, BACKWARD, BOTH or NEITHER for each row."""
    column = frame.iloc[:, [position]]
    label, words = column.columns[0], spelled(column.iloc[:, 0])
    codes = _codes_for(frame, role, position, set(words.unique()))
    ways = words.map({x: codes.get(plain(x) if x[:1].isalpha() else x) for x in words.unique()})
    problem = "which is no direction that is known. Write yes or no, or 1, -1 or 0 for both ways"
    if role != "oneway":
        problem = "which is no direction that is known. Use a column 'oneway' of yes, no and -1"
    refuse_cells(column, label, ways.isna(), problem)
    ways = ways.to_numpy(np.int64, copy=True)
    if role == "oneway":
        ways[(words == "").to_numpy() & _one_way_by_default(frame)] = FORWARD
    return ways


def _codes_for(frame: pd.DataFrame, role: str, position: int, words: set[str]) -> dict[str, int]:
    if role not in ("oneway", "direction"):
        return _CODES[role]
    if words & {"ft", "tf"}:
        return _CODES[role] | _ARCGIS
    if words <= _GEOFABRIK.keys() and ("b" in words or match(frame.columns, {"fclass": ()})):
        return _GEOFABRIK
    if role == "oneway" and words <= _GEOFABRIK.keys():
        column = frame.iloc[:, [position]]
        problem = (
            "which may be false or true, or Geofabrik's forward or reverse. Write yes, no or -1"
        )
        refuse_cells(column, column.columns[0], column.iloc[:, 0].isin(["F", "T"]), problem)
    return _CODES[role]


def _one_way_by_default(frame: pd.DataFrame) -> Mask:
    """In OpenStreetMap, motorways and roundabouts need no tag to be one-way."""
    implied = np.zeros(len(frame), dtype=bool)
    for name, values in {"highway": ["motorway"], "junction": ["roundabout", "circular"]}.items():
        for position in match(frame.columns, {name: ()}).get(name, ()):
            implied |= spelled(frame.iloc[:, position]).isin(values).to_numpy()
    return implied


def without_listed_returns(
    links: pd.DataFrame, ways: np.ndarray, role: str, label: Hashable
) -> np.ndarray:
    """The ways of each row, without ways back that have a row of their own."""
    back = (ways & BACKWARD > 0) & (links["source"] != links["target"]).to_numpy()
    if not back.any():
        return ways
    tails, heads = links["source"].tolist(), links["target"].tolist()
    # Two streets may join the same nodes, but the two ways of one street have one length.
    sizes = [0.0] * len(links)
    if "length" in links and role in ("oneway", "two_way"):
        sizes = pd.to_numeric(links["length"], errors="coerce").round(1).fillna(0).tolist()
    onward = ways == FORWARD if role in ("direction", "dir_flag") else ways & FORWARD > 0
    listed = {
        row for row, runs in zip(zip(tails, heads, sizes, strict=True), onward, strict=True) if runs
    }
    twinned = np.array([row in listed for row in zip(heads, tails, sizes, strict=True)]) & back
    share = twinned.sum() / back.sum()
    # Some exports flag every link as undirected, or number the two ways of each road, and yet
    # give each direction its own row.
    if share > {"directed": 0.25, "direction": 0.9, "dir_flag": 0.9}.get(role, 1):
        remark(
            links.attrs["source"],
            f"each row is one way despite '{label}', since ways back have rows",
        )
        return np.where(ways == NEITHER, NEITHER, FORWARD)
    if role in ("direction", "dir_flag"):
        return ways
    return np.where(twinned & (ways == BOTH), FORWARD, ways)
