"""A table of links, in any tool's layout, as a standard row per directed link."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from netrecover.arrays import Mask
from netrecover.columns import directions
from netrecover.columns.choices import describe, remark
from netrecover.columns.directions import BACKWARD, BOTH, DIRECTION, FORWARD
from netrecover.columns.frames import TRUTH, check_amounts, named, need, spelled
from netrecover.columns.link_header import LinkHeader
from netrecover.columns.link_times import Units, first_numbers, set_weights
from netrecover.columns.link_tools import is_street_map, table_units
from netrecover.columns.times import has_dates
from netrecover.columns.units import UNITS_OF
from netrecover.columns.uses import CAR_ACCESS, car_access, is_path, read_uses, split_uses
from netrecover.errors import InputError
from netrecover.synonyms import LINKS, match

STANDARD_CURVE = {"b": 0.15, "power": 4.0}
"""The parameters of the Bureau of Public Roads' own delay curve."""
LINK_NUMBERS = (
    "weight",
    "capacity",
    "b",
    "power",
    "akcelik_j",
    "length",
    "total_capacity",
    "lane_capacity",
)
LINK_ROLES = (*LINKS, "directed", "oneway", "two_way", "direction")
UNIT_KEYS = {"weight": "time_unit", "length": "length_unit", "speed": "speed_unit"}
"""Where a graph records the unit of each attribute."""

_BY_WAY = ("weight", "speed", "capacity", "lanes", "length")
_OSM2PO_CLOSED = 1_000_000
_MEANINGS = {
    "weight": "a travel time, so neither length nor the number of links may stand in for it",
    "direction": "it says which ways the links run",
    "allowed_uses": "it says who may use the links",
}


def has_standard_links(attributes: Sequence[Hashable]) -> bool:
    """Whether the rules would leave edges with these attributes as they are."""
    labels = ["source", "target", *(x for x in attributes if x not in ("source", "target"))]
    header = LinkHeader.of(labels, "The graph")
    idle = [i for i in header.unread if labels[i] != "reversed"]
    harmless = {"weight"}.intersection(labels)
    own = {role: {0: labels.index(role)} for role in header.roles if role in labels}
    doubtful = any(
        set(header.resembles(i)) - harmless or header.stems[i] in CAR_ACCESS for i in idle
    )
    lacks_cost = "length" in labels and "weight" not in labels
    return header.roles == own and not (doubtful or lacks_cost or match(labels, DIRECTION))


def directed_links(
    frame: pd.DataFrame,
    nodes: pd.DataFrame | None = None,
    units: Units | None = None,
    keep_others: bool = False,
) -> pd.DataFrame:
    """A row per directed link, in the columns of `LINKS`, under the index of its own row.

    Parameters
    ----------
    frame
        Links under their own headings.
    nodes
        Their `x` and `y` by id, if known. They show the unit of length.
    units
        What a file beside the table says of its units.
    keep_others
        Keep the columns that have no role, as a graph's attributes should be.

    Returns
    -------
    pandas.DataFrame
        `closed` marks the links that cars may not use, and `reversed` those that run from their
        row's target. `attrs["units"]` has those of `UNIT_KEYS` that are known.
    """
    what = frame.attrs.get("source", "links")
    frame, labels = named(_without_lists(frame), what), list(frame.columns)
    given = LinkHeader.of(labels, what).roles
    ends = {
        end: frame.iloc[:, next(iter(given[end].values()))].array
        for end in given.keys() & {"source", "target"}
    }
    need(named(pd.DataFrame(ends, frame.index), what), ["source", "target"], labels)
    # An export has all of its tool's columns, whether they are filled or not.
    empty = set(np.flatnonzero(frame.isna().all()).tolist())
    header = LinkHeader.of(labels, what, empty)
    if "weight" in given and not header.roles.keys() & {"weight", "length"}:
        raise InputError(f"{what} has a column for the links' weights, but it is empty.")
    return _LinkReader(frame, header, empty, units or Units()).read(nodes, keep_others)


def _without_lists(frame: pd.DataFrame) -> pd.DataFrame:
    """Lists as text. OSMnx has them where it has merged several ways into one edge."""
    frame = frame.copy(deep=False)
    for position in np.flatnonzero(frame.dtypes == "object"):
        cells = frame.iloc[:, position].tolist()
        if not set(map(type, cells)).isdisjoint(nested := (list, set, frozenset, dict, np.ndarray)):
            texts = [";".join(map(str, x)) if isinstance(x, nested) else x for x in cells]
            frame.isetitem(position, pd.Series(texts, frame.index, dtype=object))
    return frame


class _LinkReader:
    """One table on its way to the standard form. `unread` shrinks as columns find a use."""

    def __init__(
        self, frame: pd.DataFrame, header: LinkHeader, empty: set[int], units: Units
    ) -> None:
        self.frame, self.header, self.what = frame, header, frame.attrs["source"]
        self.unread = [position for position in header.unread if position not in empty]
        self.served = {role: header.heading(role) for role in header.roles}
        self.is_street_map = is_street_map(frame, header)
        self.units = table_units(frame, header, units)
        # pgRouting's negative costs decide, whatever flags are kept beside them.
        self.is_pgrouting = "reverse" in header.heading("weight").lower()
        costs = (
            (frame.iloc[:, i] for i in header.roles["weight"].values()) if self.is_pgrouting else ()
        )
        signed = any((pd.to_numeric(x, errors="coerce") < 0).any() for x in costs)
        self.direction = None if signed else directions.direction_column(frame)
        self.flags = np.full(len(frame), FORWARD)
        if self.direction is not None:
            self.flags = directions.row_ways(frame, *self.direction)
            self._take("direction", self.direction[1])
        self.access = self._access_flags()

    def read(self, nodes: pd.DataFrame | None, keep_others: bool) -> pd.DataFrame:
        onward = self._side(1)
        back = self._side(-1) if any(self.header.ways) else onward
        ways = self._ways(onward, back, keep_others or "reversed" in onward)
        self._refuse_unread()
        links = onward[ways & FORWARD > 0]
        loops = (onward["source"].to_numpy() == onward["target"].to_numpy()) & (ways == BOTH)
        if (returns := (ways & BACKWARD > 0) & ~loops).any():
            back = back[returns].rename(columns={"source": "target", "target": "source"})
            links = pd.concat([links, back.assign(reversed=True)])
        if keep_others:
            rows = np.append(np.flatnonzero(ways & FORWARD), np.flatnonzero(returns))
            links = links.assign(
                **{x: cells.array for x, cells in self._others().iloc[rows].items()}
            )
        if links.empty:
            raise InputError(f"{self.what} has no link that is open in either direction.")
        guess = self.is_street_map or self.header.stem("speed") == "maxspeed"
        needed = ["weight"] if guess or "weight" in links else ["speed"]
        unused = [name for name in links if name not in needed and links[name].isna().all()]
        links = named(links.drop(columns=unused), self.what)
        check_amounts(links, LINK_NUMBERS, unbounded=["weight", "capacity", "length"])
        self._check_closures(links)
        units = set_weights(links, self.units, nodes, self.header.is_gmns, guess)
        if "lane_capacity" in links:
            per_lane = links.pop("lane_capacity").to_numpy()
            if "capacity" not in links:
                links["capacity"] = per_lane * (
                    1 if self.header.is_gmns else np.asarray(links.get("lanes", 1))
                )
        if self.header.is_gmns:
            _set_gmns_delays(links)
        told = [f"{x} in {getattr(units, x)}" for x in UNITS_OF if x in links and getattr(units, x)]
        remark(self.what, ", ".join(told) if "weight" in links else "each link costs 1")
        describe(self.what, self.served, self.frame.columns[self.unread])
        links.attrs["units"] = {
            key: getattr(units, x)
            for x, key in UNIT_KEYS.items()
            if x in links and getattr(units, x)
        }
        return links

    def _take(self, role: str, position: int) -> None:
        if position in self.unread:
            self.unread.remove(position)
            earlier = f"{self.served[role]}', '" if role in self.served else ""
            self.served[role] = earlier + str(self.header.labels[position])

    def _access_flags(self) -> list[tuple[int, np.ndarray]]:
        """The way and the values of each column that admits or bars cars, least specific first."""
        found = []
        for name in reversed(CAR_ACCESS):
            for position in [i for i in self.unread if self.header.stems[i] == name]:
                if (values := car_access(self.frame.iloc[:, position], name)) is not None:
                    found.append((self.header.ways[position], values))
                    self._take("access", position)
        return found

    def _side(self, way: int) -> pd.DataFrame:
        """The standard columns for travel from A to B, or from B to A."""
        columns = {}
        for role, places in self.header.roles.items():
            # A bare `cost` beside `reverse_cost` is for the way from A to B only.
            sides = [way] if role == "weight" and way < 0 and way in places else [way, 0]
            found = [self._column(role, places[side]) for side in sides if side in places]
            if role == "lanes" and self.is_street_map and 0 in places:  # which counts both ways
                found[-1] = found[-1].where(self.flags != BOTH, np.maximum(found[-1] / 2, 1).array)
            if found:
                first = (
                    found[0]
                    if len(found) == 1
                    else found[0].where(found[0].notna(), found[1].array)
                )
                columns[role] = first.array
        side = named(pd.DataFrame(columns, self.frame.index), self.what)
        if self.is_street_map and self.header.stem("link") == "id" and not side["link"].is_unique:
            del side["link"]  # It is the id of the way that the links were cut from.
        for position in (i for i in self.header.unread if self.header.stems[i] == "reversed"):
            back = spelled(self.frame.iloc[:, position]).map(TRUTH).eq(True)
            side["reversed"] = back.astype(object).where(back.array).array
            self._take("reversed", position)
        side["closed"] = ~self._open_to_cars(side, way)
        return side

    def _column(self, role: str, position: int) -> pd.Series:
        alone = self.frame.iloc[:, [position]]
        column = alone.iloc[:, 0]
        if role in ("speed", "lanes"):
            sets_cost = "weight" not in self.header.roles and "length" in self.header.roles
            free_text = self.is_street_map or self.header.stem(role) == "maxspeed"
            strict = role == "speed" and sets_cost and not free_text
            unit = self.units.speed if role == "speed" else None
            numbers = pd.Series(first_numbers(alone, column.name, unit, strict), alone.index)
            return numbers.where(numbers > 0 if role == "speed" else numbers >= 0)
        if role == "toll" and column.dtype.kind not in "iuf":
            # OpenStreetMap only says whether there is one.
            tolls = named(
                column.mask(spelled(column).isin(["yes", "no"]).array).to_frame(role), self.what
            )
            check_amounts(tolls, [role])
            return tolls[role]
        if role == "toll":
            return column.astype(float)
        if role == "road_class" and self.is_street_map:
            return column.map({x: [*split_uses(x), None][0] for x in column.dropna().unique()})
        return column

    def _open_to_cars(self, side: pd.DataFrame, way: int) -> Mask:
        """What a link says of cars comes first, and then its class of road and its lanes."""
        cars, said = np.ones(len(side), dtype=bool), np.zeros(len(side), dtype=bool)
        if "allowed_uses" in side:
            label, said = (
                self.header.heading("allowed_uses"),
                side["allowed_uses"].notna().to_numpy(),
            )
            uses, cars = read_uses(side[["allowed_uses"]].set_axis([label], axis=1), label)
            side["allowed_uses"] = uses.array
        access = np.full(len(side), np.nan)
        for values in (values for applies, values in self.access if applies in (0, way)):
            access = np.where(np.isnan(values), access, values)
        barred = np.zeros(len(side), dtype=bool)
        classes = side.get("road_class", pd.Series("", side.index))
        if not (paths := is_path(classes)).all():
            barred |= paths
        if self.header.is_gmns and "lanes" in side and (side["lanes"] > 0).any():
            # GMNS counts the lanes that are open to motor vehicles. Connectors often have none.
            connectors = spelled(classes).str.contains("connector|centroid").to_numpy(bool)
            barred |= (side["lanes"] == 0).to_numpy() & ~connectors
        return cars & (access != 0) & (said | (access == 1) | ~barred)

    def _ways(self, onward: pd.DataFrame, back: pd.DataFrame, are_edges: bool) -> np.ndarray:
        """The ways that each row runs: by its flag, and by which of its two sides has values.

        Among a graph's edges, one in the opposite direction is the way back, whatever its length.
        """
        sided = [x for x in _BY_WAY if -1 in self.header.roles.get(x, ())]
        ways = self.flags
        if self.direction is None and (sided or any(way < 0 for way, _ in self.access)):
            ways, self.direction = np.full(len(ways), BOTH), ("", -1)
        elif self.direction is not None and "weight" not in sided:
            role, position = self.direction
            rows = onward[["source", "target"]] if are_edges else onward
            ways = directions.without_listed_returns(rows, ways, role, self.header.labels[position])
        if sided and (self.direction == ("", -1) or self.is_pgrouting):
            for way, side in ((FORWARD, onward), (BACKWARD, back)):
                given = side.get(sided[0], pd.Series(np.nan, side.index))
                values = pd.to_numeric(given, errors="coerce")
                absent = (
                    given.isna()
                    | (values < 0)
                    | (values == (_OSM2PO_CLOSED if self.is_pgrouting else 0))
                )
                ways = np.where(absent, ways & ~way, ways)
        return ways

    def _check_closures(self, links: pd.DataFrame) -> None:
        """Say how many links cars may not use. A network of buses or trains keeps them all."""
        if links["closed"].all():
            if self.header.is_gmns:
                raise InputError(f"{self.what} has no link whose allowed_uses include cars.")
            remark(self.what, "no link is for cars, so all are used")
            links["closed"] = False
        elif closed := links["closed"].sum():
            remark(self.what, f"links closed to cars: {closed:,}")

    def _refuse_unread(self) -> None:
        """Refuse a column that looks as if it should change the network, and was not understood."""
        roles = self.header.roles
        settled = {
            "weight": "weight" in roles or {"length", "speed"} <= roles.keys(),
            "direction": self.direction is not None or "directed" in self.header.stems,
            "allowed_uses": "allowed_uses" in roles,
        }
        doubts = ((i, x) for i in self.unread for x in self.header.resembles(i) if not settled[x])
        for position, role in doubts:
            cells = list(filter(None, spelled(self.frame.iloc[:, position]).unique()))
            matters = {
                "weight": any(re.match(r"[\d.]", x) for x in cells) and not has_dates(cells),
                "direction": not all(map(directions.describes_way, cells)),
                "allowed_uses": self.frame.iloc[:, position].nunique(dropna=False) > 1,
            }
            if matters[role]:
                label = self.header.labels[position]
                raise InputError(
                    f"{self.what}: '{label}' is not understood, but looks like {_MEANINGS[role]}. "
                    f"Give --column {role}={label} or --column ignore={label}; in Python, pass "
                    "columns= to nr.read_network."
                )

    def _others(self) -> pd.DataFrame:
        """A graph's other attributes, and those that only lent a standard one its values."""
        lent = {
            places[0]
            for role, places in self.header.roles.items()
            if 0 in places and role not in ("source", "target", "allowed_uses")
        }
        kept = [
            position
            for position, label in enumerate(self.header.labels)
            if (position in self.unread or position in lent) and isinstance(label, str)
            if label not in (*self.header.roles, "closed") and not self.header.ways[position]
            if self.direction is None or "direction" not in self.header.resembles(position)
        ]
        return self.frame.iloc[:, kept]


def _set_gmns_delays(links: pd.DataFrame) -> None:
    """Whole-link capacities and BPR parameters, where there is a capacity."""
    known = links.reindex(columns=["capacity", "total_capacity", "lanes", "b", "power"])
    per_lane, total, lanes = known.iloc[:, :3].to_numpy(float).T
    capacity = np.where(total > 0, total, per_lane * np.where(lanes > 0, lanes, 1))
    links["capacity"] = np.where(capacity > 0, capacity, np.nan)
    for name, standard in STANDARD_CURVE.items():
        links[name] = np.where(capacity > 0, known[name].fillna(standard), np.nan)
    if "total_capacity" in links:
        del links["total_capacity"]
