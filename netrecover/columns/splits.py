"""Rows and columns that split a count or a flow: by class, lane, direction or period."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from netrecover.columns.choices import describe, remark
from netrecover.columns.frames import refuse_rows, spelled, where
from netrecover.columns.times import join_times
from netrecover.columns.uses import is_everyone, is_vehicle
from netrecover.errors import InputError
from netrecover.labels import listing, show
from netrecover.synonyms import TIMES, Vocabulary, bare, plain, positions, words_of

VALUES = ("count", "flow", "sd", "lower", "upper")

_AMOUNT = {"count", "counts", "volume", "vol", "flow", "trips", "obs", "observed", "aadt", "demand"}
_SPLITS: dict[str, Callable[[str], object]] = {
    "class": lambda word: is_vehicle(word) or re.fullmatch(r"class\d+", word),
    "lane": re.compile(r"lane\d+").fullmatch,
    "direction": re.compile(r"ab|ba|[nesw]b|(north|east|south|west)bound|(for|back)ward").fullmatch,
    "period": re.compile(r"(am|pm|off|inter)(peak)?|md|nt|ip|op|morning|midday|evening").fullmatch,
}
_ROW_NUMBER = re.compile(
    r"(count|measurement|record|row|obs|observation|object|f)?(id|no)|index|row|measurement"
)


@dataclass(frozen=True)
class Layout:
    """The roles of a long table's columns, by position.

    Attributes
    ----------
    roles
        The column of each standard name.
    split, parts
        Where there is a column per class, lane, direction or period: which of those, and what each
        column stands for.
    """

    roles: dict[str, int]
    split: str | None = None
    parts: dict[int, Hashable] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        labels: Sequence[Hashable],
        vocabulary: Vocabulary,
        what: str,
        classes: Collection[Hashable] = (),
    ) -> Layout:
        """The layout of a header. `classes` are names of classes beside the usual ones."""
        value = "count" if "count" in vocabulary else "flow"
        named = {plain(name): name for name in classes}
        chosen = [i for i, label in enumerate(labels) if plain(label) == "class"]
        # Several columns chosen as `class` are a column per class.
        own = {i: str(labels[i])[len("class (") : -1] for i in chosen if len(chosen) > 1}
        roles = positions([" " if i in own else x for i, x in enumerate(labels)], vocabulary, what)
        splits: dict[str, dict[int, Hashable]] = {"class": {**own}} if own else {}
        totals = []
        for i, label in enumerate(labels):
            if i in roles.values() or i in own:
                continue
            words = words_of(bare(label))
            name = "_".join(word for word in words if word not in _AMOUNT)
            if known := [named[key] for key in (plain(label), plain(name)) if key in named]:
                splits.setdefault("class", {})[i] = known[0]
            elif is_everyone(plain(name)):
                totals.append(i)
            elif split := next((kind for kind, fits in _SPLITS.items() if fits(plain(name))), None):
                splits.setdefault(split, {})[i] = bare(label) if "_".join(words) == name else name
        splits = {kind: parts for kind, parts in splits.items() if kind not in roles}
        if value in roles or len(splits) > 1:
            splits = {"class": splits["class"]} if value in roles and "class" in splits else {}
        if len(totals) == 1 and value not in roles and splits.keys() <= {"class"}:
            roles[value] = totals[0]
        return cls(roles, *next(iter(splits.items()), ()))

    def long(self, frame: pd.DataFrame, value: str, what: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The standard columns with a row per value and one `time`, and the other columns."""
        roles = dict(self.roles)
        rest = [i for i in range(frame.shape[1]) if i not in {*roles.values(), *self.parts}]
        for i in rest if self.split is None and "class" not in roles else ():
            if _names_vehicles(frame.iloc[:, i]):
                roles["class"] = rest.pop(rest.index(i))
                break
        table = frame.iloc[:, list(roles.values())].set_axis(list(roles), axis=1)
        others = frame.iloc[:, rest]
        table.attrs = others.attrs = {"source": what}
        describe(what, {name: frame.columns[i] for name, i in roles.items()}, others.columns)
        levels = [x for x in frame.index.names if isinstance(x, str) and x != "line"]
        others = others.assign(**{x: frame.index.get_level_values(x) for x in levels})
        table, others = _with_one_time(table, others)
        parts = {
            i: name
            for i, name in self.parts.items()
            if value not in table or frame.iloc[:, i].dtype.kind in "iuf"
        }
        if not parts:
            return table, others
        remark(what, f"a column per {self.split}: {listing(frame.columns[list(parts)], 12)}")
        whole = [table] if value in table else []
        shared = table.drop(columns=list(VALUES), errors="ignore") if whole else table
        pieces = whole + [
            shared.assign(**{str(self.split): name, value: frame.iloc[:, i].to_numpy()})
            for i, name in parts.items()
        ]
        order = np.arange(len(pieces) * len(table)).reshape(len(pieces), -1).T.ravel()
        table = pd.concat(pieces)
        if self.split == "lane":  # A narrower road leaves the last columns empty.
            order = order[table[value].notna().to_numpy()[order]]
        table = table.iloc[order]
        table.attrs = {"source": what}
        return table, others.iloc[order % len(frame)]


def _names_vehicles(column: pd.Series) -> bool:
    if column.dtype.kind != "O" or not isinstance(column.iloc[0], str):
        return False
    names = (plain(name) for name in column.dropna().astype(str).unique())
    return all(is_vehicle(name) or is_everyone(name) for name in names)


def _with_one_time(table: pd.DataFrame, others: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    names = [name for name in TIMES if name in table and name != "period"]
    if names in ([], ["time"]):
        return table, others
    if "survey_date" in table:  # Its year and month then say no more than it does.
        names = [name for name in names if name not in ("year", "month", "day", "weekday")]
    time, unused = join_times(table[names])
    others = others.assign(**{name: table[name].array for name in unused})
    table = table.drop(columns=[name for name in TIMES if name in table and name != "period"])
    return (table if time is None else table.assign(time=time.array)), others


def group_numbers(table: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """A number per row, which rows share if they agree in these columns."""
    numbers = np.zeros(len(table), dtype=np.int64)
    for name in (name for name in names if name in table):
        codes, unique = pd.factorize(table[name])
        numbers = pd.factorize(numbers * (len(unique) + 1) + codes)[0]
    return numbers


def kinds_within(groups: np.ndarray, column: pd.Series | np.ndarray) -> np.ndarray:
    """For each row, how many different values its group has in a column."""
    codes = pd.factorize(column, use_na_sentinel=False)[0]
    size = codes.max(initial=0) + 1
    return np.bincount(pd.unique(groups * size + codes) // size)[groups]


def refuse_unread_split(table: pd.DataFrame, others: pd.DataFrame, roles: str) -> None:
    """Refuse rows that agree in all that was read but their values, and differ elsewhere."""
    if not others.shape[1]:
        return
    groups = group_numbers(table, [name for name in table if name not in VALUES])
    if groups.max() + 1 == len(table):
        return
    culprits = {}
    for label, column in others.items():
        numbering = _ROW_NUMBER.fullmatch(plain(label)) or re.match(r"Unnamed: |$", str(label))
        words = column.astype(str) if column.dtype == object else column
        if not numbering and (differs := kinds_within(groups, words) > 1).any():
            culprits[f"'{label}'"] = int(differs.argmax())
    if culprits:
        raise InputError(
            f"{where(table, min(culprits.values()))}: rows of this place and time differ in "
            f"{listing(culprits)}, which may change what they mean. Give the column's role "
            f"({roles}) with --column ROLE=HEADING, or columns= in Python."
        )


def without_total_labels(column: pd.Series) -> pd.Series:
    """Classes or lanes, in which "all" and "total" are empty."""
    totals = [name for name in column.dropna().unique() if is_everyone(plain(name)) or name == ""]
    return column.astype(object).mask(column.isin(totals)) if totals else column


def add_lanes(table: pd.DataFrame) -> pd.DataFrame:
    """A row for all lanes together. A time at which one of a place's lanes is missing has none."""
    if "lane" not in table:
        return table
    lanes = without_total_labels(table["lane"])
    table = table.assign(lane=lanes.array)
    places = group_numbers(
        table, [x for x in table if x not in (*VALUES, "lane", "time", "period")]
    )
    given = lanes.notna().to_numpy()
    expected = np.zeros(len(table))
    expected[given] = kinds_within(places[given], lanes[given]) if given.any() else 0
    sums, first, sizes = _sums(table, "lane")
    short = given[first] & (sizes < expected[first])
    remark(table.attrs["source"], "lanes are added up")
    if (lost := short & (sizes > 0)).any():
        remark(table.attrs["source"], f"counts left out because a lane is missing: {lost.sum():,}")
    return sums.assign(**{name: sums[name].mask(short) for name in VALUES if name in sums})


def empty_classes(table: pd.DataFrame) -> np.ndarray:
    """The classes without a count, at places that have a count of another class and no total."""
    if "class" not in table or "count" not in table:
        return np.zeros(len(table), dtype=bool)
    groups = group_numbers(table, [name for name in table if name not in (*VALUES, "class")])
    whole, valued = table["class"].isna().to_numpy(), _has_value(table)
    partial = (np.bincount(groups, valued) > 0) & (np.bincount(groups, valued & whole) == 0)
    return partial[groups] & ~valued & ~whole


def _has_value(table: pd.DataFrame) -> np.ndarray:
    return table.filter(["count", "flow", "lower", "upper"]).notna().any(axis=1).to_numpy()


def add_classes(table: pd.DataFrame) -> pd.DataFrame:
    """A row for all classes together. A row that counts all vehicles stands for its place.

    A time or a second survey at which one of a place's classes is missing has no count.
    """
    if "class" not in table:
        return table
    problem = "the class {class} has no count. Write 0, or give the total of all vehicles"
    refuse_rows(table, empty_classes(table) & ("time" not in table), problem)
    groups = group_numbers(table, [name for name in table if name not in (*VALUES, "class")])
    whole = table["class"].isna().to_numpy()
    partial = np.bincount(groups, whole)[groups] == 0
    if "count" in table and partial.any():
        _refuse_partial_sums(table[partial], pd.factorize(groups[partial])[0])
    remark(table.attrs["source"], "classes are added up")
    sums, first, sizes = _sums(table, "class")
    listed = kinds_within(groups, table["class"])[first]
    return sums[whole[first] | (sizes == listed) | ~_has_value(sums)]


def _refuse_partial_sums(table: pd.DataFrame, groups: np.ndarray) -> None:
    """A tally omits a class that it did not see. But a count of trucks alone is not a total."""
    codes, names = pd.factorize(spelled(table["class"]))
    members = [set(re.split(r"\s*[+,;|]\s*", name)) for name in names]
    several = kinds_within(groups, codes) > 1
    if not several.any() and not all(is_vehicle(plain(x)) for each in members for x in each):
        return  # One value for each place, such as the class of its road.
    present = np.zeros((groups.max() + 1, len(names)))
    present[groups, codes] = 1
    overlap = np.array([[bool(one & other) for other in members] for one in members], dtype=float)
    twice = (present @ overlap)[groups, codes] > 1
    refuse_rows(table, twice, "the class {class} overlaps another that is counted here")
    means = table["count"].fillna(0).groupby(codes).mean().to_numpy()
    missing = (present @ overlap == 0) @ means
    problem = (
        "only {class} is counted here, which is not most of the traffic. Give the job its "
        "classes, or add rows for the others"
    )
    refuse_rows(table, (missing > 0.5 * means.sum())[groups], problem)


def _sums(table: pd.DataFrame, part: str) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The sums over one column, the first row of each, and how many of its rows have a value.

    The second time that a part is listed for a place belongs to the place's second survey.
    """
    groups = group_numbers(table, [name for name in table if name not in (*VALUES, part)])
    whole, valued = table[part].isna().to_numpy(), _has_value(table)
    totalled = np.bincount(groups, whole & valued)[groups] > 0
    rows = np.flatnonzero(whole == totalled) if (whole & valued).any() else np.arange(len(table))
    keys = pd.DataFrame({"group": groups[rows], "part": pd.factorize(table[part])[0][rows]})
    keys["survey"] = keys.groupby(["group", "part"]).cumcount()
    groups = group_numbers(keys, ["group", "survey"])
    first = rows[np.unique(groups, return_index=True)[1]]
    sizes = np.bincount(groups, valued[rows])
    sums: Mapping[str, np.ndarray] = {
        name: _sum(table[name].to_numpy(float)[rows], groups, sizes, 2 if name == "sd" else 1)
        for name in VALUES
        if name in table
    }
    return table.iloc[first].drop(columns=part).assign(**sums), first, sizes


def _sum(values: np.ndarray, groups: np.ndarray, sizes: np.ndarray, power: int) -> np.ndarray:
    """Each group's sum, if all its rows have a value. Standard deviations add as squares."""
    known = ~np.isnan(values)
    sums = np.bincount(groups, np.where(known, values, 0) ** power) ** (1 / power)
    return np.where((np.bincount(groups, known) >= sizes) & (sizes > 0), sums, np.nan)


def period_as_time(table: pd.DataFrame) -> pd.DataFrame:
    """For a job without periods: they are its times, or the last part of them."""
    if "period" not in table:
        return table
    periods, table = table["period"], table.drop(columns="period")
    if "time" not in table:
        return table.assign(time=periods.array)
    if (kinds_within(group_numbers(table, ["time"]), periods) == 1).all():
        return table
    days = table["time"].map(show).str.removesuffix(" 00:00:00")
    return table.assign(time=days.to_numpy(object) + " " + periods.map(show).to_numpy(object))
