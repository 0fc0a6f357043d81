"""What the headings of a table of links say: each role's columns, their units, and their tool."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

from netrecover.columns.units import split_ways, without_unit
from netrecover.errors import InputError
from netrecover.synonyms import LINKS, match, plain, positions, words_of

GMNS_LINKS = {
    **LINKS,
    "weight": ("vdf_fftt1", "vdf_fftt", "free_flow_time", "fftt", "travel_time"),
    "toll": ("vdf_toll", "cost"),
    "total_capacity": ("vdf_cap1", "vdf_cap"),
}
_LIKE_TIME = re.compile(
    r"time(?!stamp|set|zone)|fft|minute|second(?!ary)|duration|imped|cost|^t[0t]"
)
_TIME_WORDS = {"t", "tt", "t0", "ff", "min", "mins", "sec", "secs", "hours", "hrs", "dur"}
_LIKE_DIRECTION = re.compile(r"direction|(one|two|1|2)way|bidir|reverse")
_USE_WORDS = {"mode", "modes", "allow", "allowed", "disallow", "disallowed", "prohibited", "banned"}


@dataclass(frozen=True)
class LinkHeader:
    """The headings of a table of links.

    Attributes
    ----------
    stems, ways
        Each heading without its direction and unit; and 1 for A to B, -1 for back, 0 for both.
    roles
        The position of each role's column for each of those ways.
    is_gmns
        Capacity is then per lane, and `cost` is a toll.
    """

    labels: Sequence[Hashable]
    stems: list[str]
    ways: list[int]
    roles: dict[str, dict[int, int]]
    is_gmns: bool

    @classmethod
    def of(cls, labels: Sequence[Hashable], what: str, empty: Collection[int] = ()) -> LinkHeader:
        """The header. A role goes to an `empty` column only if its other direction is filled."""
        known = {plain(label) for label in labels}
        road = known & {"freespeed", "lanes", "vdffftt1", "vdffftt"}
        is_gmns = "fromnodeid" in known and bool(road) and "permlanes" not in known
        vocabulary = GMNS_LINKS if is_gmns else LINKS
        split = split_ways(labels)
        stems = [plain(without_unit(name)) for name, _ in split]
        groups: dict[tuple[str, str], dict[int, int]] = {}
        for position, (stem, (name, way)) in enumerate(zip(stems, split, strict=True)):
            group = groups.setdefault((stem, plain(name)), {})
            if way in group and match([stem], vocabulary):
                raise InputError(f"{what} has the column '{labels[position]}' twice.")
            group[way] = position
        named: dict[str, dict[int, int]] = {}
        for (stem, name), group in groups.items():
            # osm2pgrouting's `length` and `cost` are in degrees, beside `length_m` and `cost_s`.
            better = stem not in named or (stem != name) == (stem in ("length", "cost"))
            if not set(group.values()) <= set(empty) and better:
                named[stem] = group
        found = positions(list(named), vocabulary, what)
        roles = {role: list(named.values())[place] for role, place in found.items()}
        return cls(labels, stems, [way for _, way in split], roles, is_gmns)

    @property
    def unread(self) -> list[int]:
        """The positions of the columns that have no role."""
        used = {position for places in self.roles.values() for position in places.values()}
        return [position for position in range(len(self.labels)) if position not in used]

    def stem(self, role: str) -> str:
        """The synonym that a role was found by, or nothing."""
        return next((self.stems[i] for i in self.roles.get(role, {}).values()), "")

    def heading(self, role: str) -> str:
        """A role's headings, as a message lists them."""
        return "', '".join(str(self.labels[i]) for i in self.roles.get(role, {}).values())

    def resembles(self, position: int) -> list[str]:
        """The roles that an unread heading looks as if it had."""
        label = self.labels[position]
        words = words_of(label) or [""]
        signs = {
            "weight": _LIKE_TIME.search(self.stems[position]) or words[-1] in _TIME_WORDS,
            "direction": self.ways[position] < 0
            or "dir" in words
            or _LIKE_DIRECTION.search(plain(label)),
            "allowed_uses": _USE_WORDS.intersection(words),
        }
        return [role for role, found in signs.items() if found]
