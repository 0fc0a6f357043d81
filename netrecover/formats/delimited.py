"""Delimited text: find the separator and the header in a sample, then parse it all in C."""

from __future__ import annotations

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice, takewhile, zip_longest

import numpy as np
import pandas as pd

from netrecover.columns.units import UNITS_OF, unit_of
from netrecover.errors import InputError
from netrecover.formats.cells import NO_NUMBER, clean_label, decimal_marks, is_number
from netrecover.formats.foreign import refuse_foreign_matrix
from netrecover.limits import check_size
from netrecover.synonyms import LINKS, match, plain

HeaderTest = Callable[[list[str]], bool]

_SEPARATORS = "\t;|, "
_QUOTED = re.compile(r'"[^"]*"')
_FOOTER = re.compile(rb"(\n# [^\n]*)+\s*\Z")
_SAMPLE_LINES = 200
_SAMPLE_CELLS = 4000
_PIECE = 1 << 18
_UNITS = re.compile(r"[(\[].*[)\]]|-?|%|[a-z]+/[a-z]+")


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    last_line: int

    @property
    def filled(self) -> int:
        """The cells in use. The corner of a matrix counts, though it is often blank."""
        return sum(map(bool, self.cells[1:])) + 1

    @property
    def has_numbers(self) -> bool:
        return any(map(is_number, self.cells))


@dataclass(frozen=True)
class Delimited:
    """A text table whose header is known and whose body is not yet parsed."""

    data: bytes
    source: str
    separator: str
    header: list[str]
    header_end: int
    sample: list[_Row]
    recognised: bool
    behind_hash: bool

    def without_header(self) -> Delimited:
        """The same table, with what was taken for its header as the first row."""
        blanks = [""] * len(self.header)
        sample = [_Row(self.header, self.header_end), *self.sample]
        return replace(self, header=blanks, header_end=self.header_end - 1, sample=sample)

    def marks(self, columns: list[int]) -> set[str]:
        """The decimal marks that the sample proves in these columns."""
        rows = [row.cells for row in self.sample[: 1 + _SAMPLE_CELLS // len(self.header)]]
        cells = ([row[i] for row in rows if i < len(row)] for i in columns[:_SAMPLE_CELLS])
        return set().union(*map(decimal_marks, cells))

    def body(self, roles: Mapping[int, str], decimal: str | None) -> pd.DataFrame:
        """All cells, by line and position. Without a `decimal` mark, fractions stay text."""
        start = sum(map(len, islice(io.BytesIO(self.data), self.header_end)))
        lines = sum(int(np.count_nonzero(piece == ord("\n"))) for piece in self._pieces(start, 0))
        lines += not self.data.endswith(b"\n")
        width = max([len(self.header), *(len(row.cells) for row in self.sample)])
        check_size("table cells", lines * width, self.source)
        texts = {i for i, role in roles.items() if role in ("id", "name", "text")}
        integers = self._plain_integers([i for i in texts if roles[i] != "text"], start)
        frame = self._parse(start, width, roles, texts - integers, decimal)
        if any(frame.dtypes[i] != np.int64 for i in integers):
            frame = self._parse(start, width, roles, texts, decimal)
        if len(frame) == lines:
            frame.index = pd.RangeIndex(self.header_end + 1, self.header_end + 1 + lines)
        else:
            frame.index = pd.Index(self._first_lines(start, len(frame)))
        frame.index.name = "line"
        surplus = frame.iloc[:, len(self.header) :].notna().any(axis=1)
        if surplus.any():
            raise self._too_long(surplus.idxmax())
        return frame.iloc[:, : len(self.header)]

    def refuse_short_rows(self, cells: pd.DataFrame, roles: Mapping[int, str]) -> None:
        """Refuse a row that has lost a cell, if a value that is read may stand in the wrong column.

        Only a last cell that would not fit the next column shows that nothing has moved.
        """
        used = (
            [i for i in cells if cells[i].notna().any()]
            if cells.iloc[:, -1].isna().all()
            else cells.columns
        )
        if not len(used) or not (doubtful := cells.index[cells[used[-1]].isna()]).size:
            return
        lines, is_matrix = self.data.split(b"\n"), "cell" in roles.values()
        numeric = [
            next((is_number(str(x).strip()) for x in cells[i].dropna()[:1]), None) for i in cells
        ]
        for number in doubtful:
            line = lines[number - 1]
            if (
                self.separator != " "
                and b'"' not in line
                and line.count(self.separator.encode()) >= used[-1]
            ):
                continue
            row = next(_split([line.decode()], self.separator), _Row([""], 0)).cells
            if len(row) > used[-1] or line.count(b'"') % 2:
                continue
            fits_next = not row[-1] or numeric[len(row)] == is_number(row[-1])
            if (
                is_matrix
                or self.separator == " "
                or (fits_next and roles.keys() & {len(row) - 1, len(row)})
            ):
                raise InputError(
                    f"{self.source}, line {number}: the row has {len(row)} of the header's "
                    f"{len(self.header)} cells, so a value may be in the wrong column. Mark each "
                    f"empty cell with {'NA' if self.separator == ' ' else 'its separator'}."
                )

    def _plain_integers(self, columns: list[int], start: int) -> set[int]:
        """The columns of ids that look safe to parse as integers, which is far quicker."""
        found = {
            i
            for i in columns
            if all("".join(row.cells[i : i + 1]).isdecimal() for row in self.sample)
        }
        if not found or self.data.find(b"+", start) >= 0:
            return set()
        return (
            found if start and not any(map(_has_padded_number, self._pieces(start - 1))) else set()
        )

    def _pieces(self, start: int, overlap: int = 2) -> Iterator[np.ndarray]:
        """The bytes from `start` on, in pieces that fit the processor's cache."""
        text = np.frombuffer(self.data, np.uint8)
        return (text[at : at + _PIECE + overlap] for at in range(start, len(text), _PIECE))

    def _parse(
        self, start: int, width: int, roles: Mapping[int, str], texts: set[int], decimal: str | None
    ) -> pd.DataFrame:
        rest = io.BytesIO(self.data)
        rest.seek(start)
        # A made-up first row fixes the width, which pandas would take from the first real one.
        first = self.separator.join(map(str, range(width))).encode() + b"\n"
        numbers = {i for i, role in roles.items() if role in ("number", "cell")}
        try:
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                frame = pd.read_csv(
                    io.BufferedReader(_Prefixed(first, rest)),
                    sep=r"\s+" if self.separator == " " else self.separator,
                    decimal=decimal or "\x01",
                    dtype={str(i): object for i in texts},
                    na_values={str(i): NO_NUMBER if i in numbers else [""] for i in range(width)},
                    keep_default_na=False,
                    skipinitialspace=True,
                    skip_blank_lines=False,
                    index_col=False,
                    # In pieces, a column of text could come out as numbers in part.
                    low_memory=not {"infer", "lenient"} & set(roles.values()),
                )
        except (ValueError, OverflowError) as error:
            if found := re.search(r"fields in line (\d+)", str(error)):
                raise self._too_long(int(found[1]) - 1 + self.header_end) from None
            if found := re.search(r"inside string starting at row (\d+)", str(error)):
                raise self._open_quote(int(found[1]) + self.header_end) from None
            raise InputError(f"{self.source} is not a table: {str(error).strip()}") from None
        return frame.set_axis(pd.RangeIndex(width), axis=1)

    def _first_lines(self, start: int, rows: int) -> list[int]:
        """The line on which each row starts, where quoted cells hold line breaks."""
        text = io.StringIO(self.data[start:].decode(), newline="\n")
        reader = csv.reader(text, delimiter=self.separator, skipinitialspace=True, strict=True)
        ends = [0]
        try:
            ends.extend(reader.line_num for _ in reader)
        except csv.Error:
            raise self._open_quote(self.header_end + ends[-1] + 1) from None
        ends.extend(range(ends[-1] + 1, ends[-1] + rows))
        return [self.header_end + end + 1 for end in ends[:rows]]

    def _too_long(self, line: int) -> InputError:
        return InputError(
            f"{self.source}, line {line}: the row has more cells than the header. "
            f"A cell that holds {self.separator!r} must be in quotes."
        )

    def _open_quote(self, line: int) -> InputError:
        return InputError(f"{self.source}, line {line}: a quotation mark is not closed.")


def _has_padded_number(text: np.ndarray) -> bool:
    """Whether some number starts with a needless zero, as the id 007 does."""
    digit = text - np.uint8(ord("0")) < 10
    inside = digit[:-2] | (text[:-2] == ord("."))
    return bool(((text[1:-1] == ord("0")) & digit[2:] & ~inside).any())


class _Prefixed(io.RawIOBase):
    """Some bytes and then a stream, without a copy of the stream."""

    def __init__(self, first: bytes, rest: io.BytesIO) -> None:
        self.parts = io.BytesIO(first), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        return self.parts[0].readinto(buffer) or self.parts[1].readinto(buffer)


def find_table(data: bytes, source: str, is_header: HeaderTest | None) -> Delimited:
    """The table in this text. Its header passes the test if any row does."""
    if footer := _FOOTER.search(data, max(len(data) - 2000, 0)):
        data = data[: footer.start() + 1]
    lines = _first_few(data)
    refuse_foreign_matrix(lines, source)
    top = sum(1 for _ in takewhile(lambda line: line.lstrip()[:1] in ("#", ""), lines))
    comments, lines = lines[:top], ["\n"] * top + lines[top:]
    sniffed = _sniff(lines)

    @cache
    def sample(separator: str) -> list[_Row]:
        return _under_comments(comments, list(_split(lines, separator)), separator)

    if not sample(sniffed):
        raise InputError(f"{source} is empty, or is not a table.")
    others = [mark for mark in _SEPARATORS if any(mark in line for line in lines[:60])]
    named = (
        (separator, position)
        for separator in (dict.fromkeys([sniffed, *others]) if is_header else ())
        for position, row in enumerate(sample(separator)[:60])
        if is_header and not all(map(is_number, row.cells[1:9] or [""])) and is_header(row.cells)
    )
    found = next(named, None)
    separator, position = found or (sniffed, _likeliest_header(sample(sniffed)))
    header, *rows = sample(separator)[position:]
    end, behind_hash = max(header.last_line, top), header.last_line <= top
    if rows and all(map(_UNITS.fullmatch, rows[0].cells)) and not rows[0].has_numbers:
        units = rows.pop(0)
        cells = zip_longest(header.cells, units.cells[: len(header.cells)], fillvalue="")
        header = _Row([_with_unit(name, unit) for name, unit in cells], end := units.last_line)
    names = [clean_label(cell) for cell in header.cells]
    return Delimited(data, source, separator, names, end, rows, found is not None, behind_hash)


def _with_unit(name: str, unit: str) -> str:
    """A length, speed or time of a link needs the unit that is written below its heading."""
    roles = match([name], {role: LINKS[role] for role in UNITS_OF})
    stated = next((unit_of(unit, role) for role in roles), None)
    return f"{name} ({stated})" if stated and plain(name) != "time" else name


def _first_few(data: bytes) -> list[str]:
    lines, size = [], 0
    for line in islice(io.BytesIO(data), _SAMPLE_LINES):
        lines.append(line.decode())
        if (size := size + len(line)) > 100_000 and len(lines) > 10:
            break
    return lines


def _sniff(lines: list[str]) -> str:
    """The separator, from the middle lines: titles and notes are at the ends."""
    lines = [
        _QUOTED.sub("x", " ".join(filter(None, x.strip(" \n").split(" "))))
        for x in lines
        if x.strip()
    ]
    if len(lines) > 1 and "," not in lines[0] and all(map(is_number, lines[1:])):
        return ";"  # One heading over one column: its commas are decimal marks.
    sample = "\n".join(lines[len(lines) // 3 : len(lines) - len(lines) // 4][:12])
    marks = [mark for mark in _SEPARATORS[:-1] if mark in sample]
    sniffer = csv.Sniffer()
    sniffer.preferred = marks
    try:
        return sniffer.sniff(sample.replace("'", ""), "".join(marks) or " ").delimiter
    except csv.Error:  # The rows differ in length, which is for the parser to name.
        return marks[0] if marks else " " if all(" " in x for x in sample.split("\n")) else ","


def _under_comments(comments: list[str], rows: list[_Row], separator: str) -> list[_Row]:
    """The rows, after the last comment that has a name for each of their cells if they need one."""
    if not rows or len({tuple(map(is_number, row.cells)) for row in rows[:2]}) > 1:
        return rows
    for number, line in reversed(list(enumerate(comments, 1))):
        text = line.strip().lstrip("#")
        # numpy writes the header as it is given, whatever separates the numbers.
        ways = [(text, separator), (line, separator), *((text, mark) for mark in _SEPARATORS)]
        for row in (row for text, mark in ways for row in _split([text], mark)):
            if len(row.cells) == len(rows[0].cells) and all(row.cells[1:]):
                return [_Row([cell.rstrip(",;") for cell in row.cells], number), *rows]
    return rows


def _split(lines: list[str], separator: str) -> Iterator[_Row]:
    """The rows that are not blank, as far as this separator can split them."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield _Row(cells, reader.line_num)
    except csv.Error:
        return


def _likeliest_header(rows: list[_Row]) -> int:
    """The row of most distinct names above the data, or else the first that is about as wide."""
    width = max(row.filled for row in rows[:60])
    wide = [
        position
        for position, row in enumerate(rows[:60])
        if row.filled > width / 2 and not (row.cells[0].endswith(":") and row.filled == 2)
    ] or [0]
    above = takewhile(lambda i: rows[i].filled < width or not rows[i].has_numbers, wide)

    def merit(position: int) -> tuple[int, bool]:
        after_gap = position > 0 and rows[position].last_line > rows[position - 1].last_line + 1
        return len(set(rows[position].cells[1:]) - {""}), after_gap

    titles = [i for i in above if not rows[i].has_numbers and len(rows[i].cells) >= width]
    if not any(rows[i].has_numbers for i in wide):
        return next((position for position in wide if rows[position].filled == width), 0)
    # A header may hold numbers, as a matrix's does. A title has fewer cells than the rows below.
    usual = Counter(len(rows[i].cells) for i in reversed(wide)).most_common(1)[0][0]
    numbered = (i for i in wide if len(rows[i].cells) >= usual or rows[i].has_numbers)
    return max(titles, key=merit) if titles else next(numbered)
