"""Units of length, speed and time, and sides of a road, as headings spell them."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence

from netrecover.synonyms import bare, plain, words_of

METRES = {"m": 1.0, "km": 1e3, "ft": 0.3048, "mi": 1609.344}
METRES_AN_HOUR = {"km/h": 1e3, "mph": 1609.344, "m/s": 3600.0, "ft/s": 0.3048 * 3600}
SECONDS = {"milliseconds": 1e-3, "seconds": 1.0, "minutes": 60.0, "hours": 3600.0}
UNITS_OF = {"length": METRES, "speed": METRES_AN_HOUR, "weight": SECONDS}

_WORDS = {
    "km/h": "kph|kmph|kmh",
    "mph": "mph",
    "m/s": "mps",
    "ft/s": "fps",
    "km": "km|kilomet(er|re)s?",
    "m": "m|met(er|re)s?",
    "mi": "mi|miles?",
    "ft": "ft|foot|feet",
    "milliseconds": "ms|msec|milliseconds",
    "seconds": "s|secs?|seconds?",
    "minutes": "mins?|minutes?",
    "hours": "h|hrs?|hours?",
}
_PER = r"(?i)(?<![a-z])({})[ _]*(/|per|_)[ _]*({})(?![a-z])"
_RATES = {
    word: re.compile(_PER.format(_WORDS[length], _WORDS[time]))
    for word, length, time in [
        ("kph", "km", "hours"),
        ("mph", "mi", "hours"),
        ("mps", "m", "seconds"),
        ("fps", "ft", "seconds"),
    ]
}
# ArcGIS writes FT and TF for from-to and to-from; `reverse` is pgRouting's, beside a bare heading.
_WAYS = (
    ("ab", "ba"),
    ("forward", "backward"),
    ("fwd", "bwd"),
    ("ft", "tf"),
    ("forward", "reverse"),
)


def _unit(word: str) -> str | None:
    return next((unit for unit, words in _WORDS.items() if re.fullmatch(words, word)), None)


def _words(label: Hashable) -> list[str]:
    text = str(label)
    for word, rate in _RATES.items():
        text = rate.sub(f" {word} ", text)
    return words_of(text)


def unit_of(label: Hashable, role: str) -> str | None:
    """The unit that a heading states for a length, a speed or a weight."""
    units = map(_unit, reversed(_words(label)))
    return next((unit for unit in units if unit in UNITS_OF[role]), None)


def without_unit(label: Hashable) -> str:
    """`length_m` is a length. So is `miles`, though `m` alone could be anything."""
    words = _words(bare(label))
    if not words or _unit(words[-1]) is None:
        return bare(label)
    if len(words) > 1:
        return "_".join(words[:-2] if words[-2] == "in" else words[:-1])
    roles = {"speed": "speed", "length": "length", "weight": "minutes"}
    clear = words[0] in ("km", "kph", "kmh", "mph") or len(words[0]) > 4 or words[0] == "feet"
    role = next(name for role, name in roles.items() if unit_of(words[0], role))
    return role if clear and words[0] != "minute" else bare(label)


def split_ways(labels: Sequence[Hashable]) -> list[tuple[str, int]]:
    """Each heading without its direction, and 1 for A to B, -1 for B to A or 0 for both."""
    known = {plain(label) for label in labels}
    return [_split_way(label, known) for label in labels]


def _split_way(label: Hashable, known: set[str]) -> tuple[str, int]:
    words, joined = words_of(bare(label)), plain(label)
    bracket = str(label).strip()[len(bare(label)) :]
    for pair in _WAYS:
        for way, word, other in ((1, *pair), (-1, *pair[::-1])):
            if word in words and len(words) > 1:
                twin = "".join(other if each == word else each for each in words)
                if word != "ft" or twin in known:
                    return "_".join(each for each in words if each != word) + bracket, way
            # Without a break between words, as in ABTIME, only the other direction proves it.
            for stem in {joined.removeprefix(word), joined.removesuffix(word)} - {joined, ""}:
                if {other + stem, stem + other} & known:
                    return stem + bracket, way
    return str(label), 0
