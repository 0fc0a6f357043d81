"""The direction in which a count was taken: along its link, against it, or by the compass."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from netrecover.columns.frames import refuse_rows, spelled
from netrecover.columns.splits import group_numbers, kinds_within
from netrecover.labels import as_index, locate
from netrecover.synonyms import plain

if TYPE_CHECKING:
    import networkx as nx

_SIGNS = {
    **dict.fromkeys(["1", "+1", "+", "ab", "a-b", "a->b", "ft", "forward", "fwd"], 1.0),
    **dict.fromkeys(["-1", "-", "ba", "b-a", "b->a", "tf", "backward", "bwd", "reverse"], -1.0),
}
_BOTH = re.compile(r"both(ways|directions)?|(two|2)way|bidirectional|combined|c|all|total")
_POINTS = {name: 45.0 * i for i, name in enumerate(["n", "ne", "e", "se", "s", "sw", "w", "nw"])}
_WIDEST_TURN = math.cos(math.radians(75))


def compass_degrees(word: str) -> float | None:
    """The heading that N, NB, north or Northbound names, clockwise from north."""
    letters = re.sub(r"orth|ast|outh|est|b(ound)?$", "", plain(word))
    return _POINTS.get(letters)


def names_directions(column: pd.Series) -> bool:
    """Whether a column of any heading can only hold directions, as NB and SB or AB and BA do."""
    if column.dtype.kind != "O" or not isinstance(column.iloc[0], str):
        return False
    words = spelled(column.astype("string")).unique()
    return all(re.fullmatch(r"ab|ba|[nesw]b|\w+bound|(for|back)ward|", word) for word in words)


def read_directions(table: pd.DataFrame) -> pd.DataFrame:
    """Sort the cells of `direction` and `heading` into `two_way`, a sign and degrees.

    A sign beside a source and a target is applied to them. Other words stay in `direction`.
    """
    if "direction" not in table and "heading" not in table:
        return table
    empty = pd.Series("", table.index, dtype=object)
    words, stated = (spelled(table[x]) if x in table else empty for x in ("direction", "heading"))
    degrees = pd.to_numeric(stated, errors="coerce").to_numpy(float) % 360
    words = words.where((words != "").to_numpy() | ~np.isnan(degrees), stated.to_numpy())
    unique = words.unique()
    both = words.isin([word for word in unique if _BOTH.fullmatch(plain(word))]).to_numpy()
    points = words.map({word: compass_degrees(word) for word in unique}).to_numpy(float)
    left = words.mask(both | ~np.isnan(points), "")
    places = group_numbers(table, ["link", "source", "via", "target", "x", "y"])
    ends = "source" in table and "target" in table and table["source"].notna().all()
    codes = set(left.unique()) - {""}
    # AequilibraE and TransCAD write 0 for both ways. Elsewhere 0 and 1 are the two directions.
    if "0" in codes and codes <= {"0", "1", "-1"}:
        zero = (left == "0").to_numpy()
        if "-1" in codes or not (ends or (kinds_within(places, left)[zero] > 1).any()):
            both, left, codes = both | zero, left.mask(zero, ""), codes - {"0"}
    signed = codes <= _SIGNS.keys()
    table = table.assign(
        direction=left.map(_SIGNS).to_numpy(float) if signed else left.where(left != "").to_numpy(),
        heading=np.where(np.isnan(degrees), points, degrees),
    )
    if both.any():
        table["two_way"] = both | table.get("two_way", False)
    if signed and ends:
        table = _turned(table)
    return table.drop(columns=[x for x in ("direction", "heading") if table[x].isna().all()])


def _turned(table: pd.DataFrame) -> pd.DataFrame:
    """Swap the ends of rows that count B to A, unless each way is listed from its own tail."""
    back = (table["direction"] < 0).to_numpy()
    tails, heads = table["source"].to_numpy(), table["target"].to_numpy()
    onward = set(zip(tails[~back], heads[~back], strict=True))
    if onward.isdisjoint(zip(heads[back], tails[back], strict=True)):
        table = table.assign(
            source=np.where(back, heads, tails), target=np.where(back, tails, heads)
        )
    return table.assign(direction=np.nan)


def orient_counts(table: pd.DataFrame, network: nx.Graph | pd.DataFrame | None) -> pd.DataFrame:
    """Give each count of a link that has a `direction` or a `heading` its own source and target.

    `network` is the graph, or a routing's table of links. Rows that only coordinates place keep
    their heading.
    """
    if "direction" not in table and "heading" not in table:
        return table
    known = table.reindex(columns=["link", "source", "via", "target", "direction", "heading"])
    known.attrs = table.attrs
    places = group_numbers(known, ["link", "source", "via", "target"])
    ways = group_numbers(known, ["link", "source", "via", "target", "direction", "heading"])
    several = kinds_within(places, ways) > 1
    said = known[["direction", "heading"]].notna().any(axis=1).to_numpy()
    has_id, has_ends = known["link"].notna().to_numpy(), known["source"].notna().to_numpy()
    if "x" in table:
        unplaced = ~has_id & ~has_ends & known["direction"].notna().to_numpy()
        refuse_rows(
            known, unplaced, "beside coordinates, {direction} is no direction. Give a heading"
        )
    # Nodes already say the direction, unless the same two stand beside different ones.
    open_rows = said & ((has_id & ~has_ends) | (has_ends & several))
    roads = _Roads(network, known[open_rows])
    tails, heads = (known[end].to_numpy(object, copy=True) for end in ("source", "target"))
    rows = np.flatnonzero(open_rows)
    for _, group in pd.Series(rows).groupby(ways[rows]):
        first = group.iloc[0]
        found = roads.way(known.iloc[[first]], bool(several[first]))
        if found is not None:
            for position in group:
                tails[position], heads[position] = found
    table = table.drop(columns="direction", errors="ignore")
    if not pd.isna(tails).all():
        table = table.assign(source=tails, target=heads)
    if "x" not in table:
        return table.drop(columns="heading", errors="ignore")
    return table.assign(heading=known["heading"].mask(has_id | has_ends).to_numpy())


class _Roads:
    """The ways that the counted links run, and which of them is the way back of its row."""

    def __init__(self, network: nx.Graph | pd.DataFrame | None, counted: pd.DataFrame) -> None:
        edges: list[tuple[Hashable, Hashable, dict]] = []
        self.nodes = {}
        if isinstance(network, pd.DataFrame):
            rows = network.to_dict("records") if "source" in network else []
            edges = [(row["source"], row["target"], row) for row in rows]
        elif network is not None and len(counted):
            self.nodes = network.nodes
            edges = [*network.edges(data=True), *network.graph.get("closed_links", ())]
            edges += [] if network.is_directed() else [(v, u, data) for u, v, data in edges]
        self.by_id: dict[Hashable, dict[tuple, bool]] = {}
        for tail, head, data in edges:
            self.by_id.setdefault(data.get("link"), {})[tail, head] = bool(data.get("reversed"))
        self.ids, self.node_ids = as_index(self.by_id), as_index(self.nodes)

    def way(self, row: pd.DataFrame, several: bool) -> tuple | None:
        """The ends of the way that one row counts, or None if its link says enough."""
        link, tail, via, head, sign, heading = row.iloc[0]
        ways: dict[tuple, bool] = {}
        if pd.notna(tail) and pd.isna(via):
            if ((found := locate([tail, head], self.node_ids)) >= 0).all():
                ways = dict.fromkeys(
                    [tuple(self.node_ids[found]), tuple(self.node_ids[found[::-1]])], False
                )
        elif pd.isna(tail) and (place := locate([link], self.ids)[0]) >= 0:
            ways = self.by_id[self.ids[place]]
        elif pd.isna(tail) and len(self.ids):
            return None  # The link is unknown, which is refused where counts are placed.
        signed = pd.notna(sign) and not isinstance(sign, str)
        if len(ways) < 2 and not several and (not signed or (sign > 0 and not any(ways.values()))):
            return None
        fits = []
        if signed and (len(ways) == 1 or any(ways.values())):
            fits = [ends for ends, is_back in ways.items() if is_back == (sign < 0)]
        elif pd.notna(heading):
            fits = [ends for ends in ways if self._alignment(ends, heading) > _WIDEST_TURN]
        place = "{link}" if pd.isna(tail) else "{source}->{target}"
        said = "the heading {heading}" if pd.isna(sign) else "the direction {direction}"
        problem = (
            f"the network does not show which way of the link {place} has {said}. "
            "Give each count its own source and target"
        )
        refuse_rows(row, [len(fits) != 1], problem)
        return fits[0]

    def _alignment(self, ends: tuple, heading: float) -> float:
        """The cosine of the angle between a link and a heading; NaN without coordinates."""
        (x0, y0), (x1, y1) = (
            [float(self.nodes.get(node, {}).get(axis, math.nan)) for axis in "xy"] for node in ends
        )
        in_degrees = max(abs(x1 - x0), abs(y1 - y0)) < 0.5 and abs(y0) <= 90
        east = (x1 - x0) * (math.cos(math.radians(y0)) if in_degrees else 1)
        if not math.hypot(east, y1 - y0) > 0:
            return math.nan
        return math.cos(math.atan2(east, y1 - y0) - math.radians(heading))
