"""Kinds of vehicle, and the links that each may use."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from netrecover.arrays import Mask
from netrecover.columns.frames import refuse_cells, spelled
from netrecover.synonyms import plain

_CARS = r"cars?|autos?|automobiles?|drive|driving|sov|hov\d?\+?|pkw|motor(car|vehicle)s?"
_GOODS = r"(light|medium|heavy)?(trucks?|goods)|[hl][gdc]vs?|ogv\d?|vans?|lorr(y|ies)|lkw|freight"
_OTHER_MOTOR = rf"{_GOODS}|light|heavy|taxis?|motor(cycle|bike)s?"
_NOT_PRIVATE = (
    r"bus(es)?|coach(es)?|transit|pt|(light)?rail(way)?|subway|train|tram|metro|ferry|aeroway"
    r"|walk(ing)?|foot|ped(estrian)?s?|bikes?|(bi|pedal)?cycles?"
)
is_car = re.compile(rf"{_CARS}|c").fullmatch
is_everyone = re.compile(r"(all|total)(motor)?(veh(icle)?s?|classes|lanes|modes)?|sum").fullmatch
is_vehicle = re.compile(rf"({_CARS}|{_OTHER_MOTOR}|{_NOT_PRIVATE})(veh(icle)?s?)?").fullmatch
# AequilibraE's own letters are c, t, w and b: car, transit, walk and bicycle. Others use p.
_shares_no_road = re.compile(rf"{_NOT_PRIVATE}|none|ride|drt|artificial|[tpwb]").fullmatch
_LETTERS = re.compile(r"[ctpwb]+")

_PATHS = re.compile(
    r"(foot|cycle|bike|bridle|walk|bus|rail|race)(way|path|track)|path|pedestrian|steps|corridor"
    r"|platform|elevator|escalator|proposed|construction|abandoned|busguideway|sidewalk|crosswalk"
)
_BARRED = ("no", "false", "0", "forbidden", "agricultural", "forestry", "emergency", "bus", "psv")
CAR_ACCESS = ("motorcar", "car", "auto", "motorvehicle", "vehicle", "access")
"""OpenStreetMap's keys for access by car, and their like, with the most specific first."""


def _is_known(use: str) -> bool:
    return bool(is_vehicle(plain(use)) or _shares_no_road(plain(use)))


def split_uses(cell: object) -> list[str]:
    """The names in a list, or in text with commas, semicolons, bars or spaces between."""
    return re.findall(r"[^\s,;|/'\"\[\](){}]+", str(cell))


def read_uses(frame: pd.DataFrame, label: Hashable) -> tuple[pd.Series, Mask]:
    """Each link's `allowed_uses`, and whether they include cars.

    `allowed_uses` may name the job's own classes, so it bars cars only if every name is known to
    be no car. A column of modes, as in AequilibraE and MATSim, must name them.
    """
    codes, cells = pd.factorize(frame[label])
    lists = [split_uses(cell) for cell in cells]
    open_ended = "use" in plain(label)
    words = (plain(use) for uses in lists for use in uses)
    in_words = plain(label) == "mode" or any(is_vehicle(x) or is_everyone(x) for x in words)

    def separate(use: str) -> Iterable[str]:
        return use if _LETTERS.fullmatch(use) or not (open_ended or in_words) else [use]

    lists = [[u for use in x for u in ([use] if use == "pt" else separate(use))] for x in lists]
    lists = [[] if any(is_everyone(plain(use)) for use in x) else x for x in lists]

    def has_cars(uses: list[str]) -> bool:
        names = [plain(use) for use in uses]
        unknown = any(not _is_known(use) for use in uses)
        return not names or any(map(is_car, names)) or (open_ended and unknown)

    cars = np.array([*map(has_cars, lists), True])[codes]
    if not (cars.any() or in_words or open_ended):
        problem = "and no link has the letter c or a word for cars. Respell it, or ignore it"
        refuse_cells(frame, label, ~cars, problem)
    if not open_ended:
        known = [any(map(_is_known, x)) if in_words else "".join(x).isascii() for x in lists]
        strange = ~cars & ~np.array([*known, True])[codes]
        refuse_cells(frame, label, strange, "which is no mode that is known. Write car, or none")
    # Where all roads bear the one word for cars, it stands for any motor vehicle.
    motor = {frozenset(use for use in x if not _shares_no_road(use.lower())) for x in lists if x}
    motor.discard(frozenset())
    alike = len(motor) == 1 and all(is_car(use.lower()) for use in next(iter(motor)))
    alike = alike and all(lists) and bool((codes >= 0).all())
    texts = [None if alike and has_cars(x) else ",".join(x) or None for x in lists]
    return pd.Series(np.array([*texts, None], dtype=object)[codes], frame.index), cars


def is_path(road_classes: pd.Series) -> Mask:
    """The links whose class, such as footway or bikeway, is not for cars."""
    paths = [name for name in road_classes.dropna().unique() if _PATHS.fullmatch(plain(name))]
    return road_classes.isin(paths).to_numpy()


def car_access(column: pd.Series, name: str) -> np.ndarray | None:
    """1, 0 or NaN for each link; or None if the column is no such flag, but a volume."""
    words = spelled(column)
    numbers = {word for word in words.unique() if word.replace(".", "").isdecimal()}
    if numbers - {"0", "1"} or (numbers and name in ("access", "vehicle")):
        return None
    barred = words.isin(_BARRED).to_numpy()
    # A general `access=yes` does not open a footway to cars.
    silent = (words == "").to_numpy() | (~barred & (name in ("access", "vehicle")))
    return np.where(silent, np.nan, ~barred)
