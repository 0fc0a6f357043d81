"""The columns that the user chooses for each role, and the record of how each input was read."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import NamedTuple, TypeAlias

import pandas as pd

from netrecover.columns.units import split_ways
from netrecover.errors import InputError
from netrecover.labels import listing
from netrecover.synonyms import bare, plain

Columns: TypeAlias = Mapping[str, str | Sequence[str]]
"""The heading that serves for each role. The role "ignore" lists headings to leave out."""


class Choice(NamedTuple):
    """One role's heading, in every input that has it or in one file only."""

    role: str
    heading: str
    file: str = ""

    @classmethod
    def parse(cls, text: str) -> Choice:
        """Read `ROLE=HEADING` or `FILE:ROLE=HEADING`."""
        start, _, heading = text.partition("=")
        file, _, role = start.rpartition(":")
        if not role.strip() or not heading.strip():
            raise InputError(f"--column needs ROLE=HEADING, as in count=Vol, not {text!r}.")
        return cls(role.strip(), heading.strip(), file)


@dataclass
class _Input:
    roles: dict[str, str] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


@dataclass
class Record:
    """How the inputs of one job were read, with the choices that apply to all of them."""

    choices: Sequence[Choice] = ()
    used: set[Choice] = field(default_factory=set)
    inputs: dict[str, _Input] = field(default_factory=dict)
    told: set[str] = field(default_factory=set)

    def new_lines(self) -> list[str]:
        """A line for each input that has been read since the last call."""
        lines = []
        for source, read in self.inputs.items():
            if source in self.told:
                continue
            self.told.add(source)
            roles = [_served(role, heading) for role, heading in read.roles.items()]
            ignored = [f"ignored {listing(read.ignored, 20)}"] if read.ignored else []
            parts = filter(None, [listing(roles, 20), *read.remarks, *ignored])
            lines.append(" ".join(f"Read {source}: {'; '.join(parts)}.".splitlines()))
        return lines

    def check_choices(self, for_files: bool) -> None:
        """Refuse a choice that no input took up; one that names its file only `for_files`."""
        unused = (x for x in self.choices if x not in self.used and (for_files or not x.file))
        for role, heading, _ in unused:
            raise InputError(
                f"--column {role}={heading} fits no input: none has both the role '{role}' "
                f"and the column '{heading}'."
            )


def _served(role: str, heading: str) -> str:
    if heading.startswith(f"{role} (") and heading.endswith(")"):  # as `Chooser` respells it
        return f"{role} from '{heading[len(role) + 2 : -1]}'"
    return heading if plain(role) == plain(heading) else f"{role} from '{heading}'"


_record: ContextVar[Record | None] = ContextVar("record", default=None)


@contextmanager
def recording(choices: Sequence[Choice] = ()) -> Iterator[Record]:
    """Keep a record of how each table is read within this block. One within it adds to it."""
    record = current_record()
    record.choices = [*record.choices, *choices]
    token = _record.set(record)
    try:
        yield record
    finally:
        _record.reset(token)


def current_record() -> Record:
    """The record that is being kept, or else one that is thrown away."""
    return _record.get() or Record()


def describe(
    source: str, roles: Mapping[str, Hashable], ignored: Iterable[Hashable], again: bool = False
) -> None:
    """Record the heading that served for each role. Later readings count only `again`."""
    read = current_record().inputs.setdefault(source, _Input())
    if again or not read.roles:
        read.roles = {role: str(heading) for role, heading in roles.items()}
        read.ignored = [str(heading) for heading in ignored if heading != ""]


def remark(source: str, text: str) -> None:
    """Add a unit or an assumption to the line that says how an input was read."""
    read = current_record().inputs.setdefault(source, _Input())
    if text and text not in read.remarks:
        read.remarks.append(text)


class Chooser:
    """Respells a header so that the chosen columns bear their roles' names.

    `Vol`, chosen as the count, becomes `count (Vol)`: it then wins over any synonym, and messages
    still show the user's own word. A column to leave out becomes None.
    """

    def __init__(self, source: str, columns: Columns | None, roles: Collection[str] | None) -> None:
        if not isinstance(columns, Mapping | None):
            raise InputError('columns must map roles to headings, as in {"count": "Vol"}.')
        self.source, self.record = source, current_record()
        self.own = [
            Choice(role, str(heading))
            for role, given in (columns or {}).items()
            for heading in (given if isinstance(given, list | tuple | set) else [given])
        ]
        known = None if roles is None else {*roles, "ignore"}
        if known and (unknown := [role for role, *_ in self.own if role not in known]):
            raise InputError(
                f"columns names the role {unknown[0]!r}, but those of {source} are "
                f"{', '.join(sorted(known))}. The role comes first, and the heading second."
            )
        shared = [
            choice
            for choice in self.record.choices
            if (not known or choice.role in known) and PurePath(source).match(choice.file or "*")
        ]
        self.choices = [*shared, *self.own]

    def respell(self, header: Sequence[Hashable]) -> tuple[list[Hashable | None], set[Choice]]:
        """The new header, and the choices that found their column."""
        names: list[Hashable | None] = list(header)
        ways = split_ways(header) if self.choices else []
        chosen, used = set(), set()
        for choice in self.choices:
            role, heading, _ = choice
            exact = [i for i, label in enumerate(header) if str(label) == heading]
            found = exact or [i for i, label in enumerate(header) if plain(label) == plain(heading)]
            stem = plain(ways[found[0]][0] if found else heading)
            twins = [i for i, (name, _) in enumerate(ways) if plain(name) == stem]
            by_way = role not in ("ignore", "count") and any(ways[i][1] for i in twins)
            for i in twins if by_way else found:
                side = ("", "_ab", "_ba")[ways[i][1]] if by_way else ""
                shown = heading if bare(heading) != heading or not by_way else header[i]
                names[i] = None if role == "ignore" else f"{role}{side} ({shown})"
                chosen.add(i)
                used.add(choice)
        taken = {plain(choice.role) for choice in used}
        for i, (name, _) in enumerate(ways):
            if i not in chosen and plain(name) in taken:
                names[i] = None
        return names, used

    def settle(self, header: Sequence[Hashable]) -> list[Hashable | None]:
        """The new header of the table that was found. A choice in `columns` must be in it."""
        names, used = self.respell(header)
        if lost := [choice.heading for choice in self.own if choice not in used]:
            raise InputError(
                f"{self.source} has no column {lost[0]!r}; it has {listing(header, 12)}."
            )
        self.record.used |= used
        if left := [label for label, name in zip(header, names, strict=True) if name is None]:
            remark(self.source, f"left out {listing(left, 20)}")
        return names


def choose_columns(
    frame: pd.DataFrame, columns: Columns | None, roles: Collection[str] | None = None
) -> pd.DataFrame:
    """A frame with the user's choices applied to its headings."""
    names = Chooser(frame.attrs.get("source", "the table"), columns, roles).settle(frame.columns)
    kept = [position for position, name in enumerate(names) if name is not None]
    return frame.iloc[:, kept].set_axis([names[position] for position in kept], axis=1)
