"""The one reader of tables: text, workbooks, parquet and Stata."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, TypedDict, Unpack

import numpy as np
import pandas as pd

from netrecover.columns import need, refuse_rows, remark
from netrecover.columns.choices import Chooser, Columns, describe
from netrecover.errors import InputError
from netrecover.formats import typed, workbooks
from netrecover.formats.cells import as_ids, clean_label, is_number
from netrecover.formats.delimited import Delimited, HeaderTest, find_table
from netrecover.formats.files import FilePath, read_utf8, split_choice, suffix
from netrecover.formats.padding import adds_up, is_total, row_texts, without_padding
from netrecover.formats.roles import NUMERIC_ROLES, ColumnConverter, Plan
from netrecover.labels import check_unique, listing
from netrecover.synonyms import Vocabulary, bare, match, plain, positions

_VALUE = {"value": ("y", "count", "total", "prior", "weight")}
_FAILED_LOOKUP = re.compile(rb'#N/A[ "]*([,;|\t]|$)', re.MULTILINE)


class Options(TypedDict, total=False):
    """What a file may leave open: its decimal mark, its order of dates, its sheet, its columns."""

    columns: Columns | None
    decimal: Literal[".", ","] | None
    dayfirst: bool | None
    sheet: str | None


@dataclass(frozen=True)
class TableFile:
    """An open table, whose header tells the caller what to read."""

    content: Delimited | pd.DataFrame
    source: str
    options: Options
    chosen: Mapping[int, Hashable | None] = field(default_factory=dict)

    @cached_property
    def header(self) -> list[str]:
        """The headings, as respelled by the user's choices. One that is left out is blank."""
        return [str(self.chosen.get(i, name) or "") for i, name in enumerate(_header(self.content))]

    @property
    def first(self) -> int:
        """The first column in use: a table need not start at the edge of its sheet."""
        rows = self.content.sample if isinstance(self.content, Delimited) else []
        used = (
            i
            for i, name in enumerate(self.header)
            if name or any(any(row.cells[i : i + 1]) for row in rows)
        )
        return next(used, 0) if rows else 0

    @property
    def is_adjacency(self) -> bool:
        """Whether the rows bear the names of the columns, as in a matrix of nodes by nodes."""
        if not isinstance(self.content, Delimited):
            return False
        first, rows = self.first, self.content.sample
        labels = {clean_label("".join(row.cells[first : first + 1])).casefold() for row in rows}
        names = {name.casefold() for name in self.header[first + 1 :]}
        return len(labels) == len(rows) > 1 and labels <= names

    def plan(self, vocabulary: Vocabulary, roles: Mapping[str, str]) -> dict[int, tuple[str, str]]:
        """The plan for the columns that a vocabulary knows: numbers, unless `roles` says else."""
        found = positions(self.header, vocabulary, self.source)
        plan = {position: (name, roles.get(name, "number")) for name, position in found.items()}
        for position, (name, role) in plan.items():
            if role == "time" and plain(self.header[position]) in ("date", "datetime", "day"):
                plan[position] = name, "date"
        return plan

    def require(self, vocabulary: Vocabulary, names: Iterable[str]) -> None:
        """Refuse a table that lacks one of these columns."""
        found = match(self.header, vocabulary)
        if missing := [name for name in names if name not in found]:
            raise InputError(
                f"{self.source} needs the columns {', '.join(missing)}; its header has "
                f"{listing((repr(name[:40]) for name in self.header), 12)}. "
                "Say which is which with --column ROLE=HEADING, or columns= in Python."
            )

    def refuse_failed_lookups(self) -> None:
        """Refuse a spreadsheet's #N/A, for tables in which an empty cell counts as zero."""
        data = self.content.data if isinstance(self.content, Delimited) else b""
        if b"#N/A" in data and (found := _FAILED_LOOKUP.search(data)):
            line = data.count(b"\n", 0, found.start()) + 1
            raise InputError(
                f"{self.source}, line {line}: a cell has the error #N/A. "
                "Give its number, or leave it empty if there is nothing."
            )

    def read(
        self, plan: Plan, totals: bool = True, used: Collection[int] | None = None
    ) -> pd.DataFrame:
        """The planned columns, without empty rows, closing notes or a closing row of `totals`.

        The record says that they served their roles, or only the `used` ones if those are given.
        """
        used = plan.keys() if used is None else used
        table = self._read(plan, totals, used)
        given = _header(self.content)
        roles = {
            x: given[i]
            for i, (x, role) in plan.items()
            if i in used and role != "cell" and given[i]
        }
        describe(
            self.source, roles, (x for i, x in enumerate(self.header) if i not in used), again=True
        )
        return table

    def read_all(self, roles: Mapping[int, str]) -> pd.DataFrame:
        """Every column under its own heading, for rules that say themselves what they used.

        A column without one of the `roles` is text.
        """
        plan = {
            i: (name or f"Unnamed: {i}", roles.get(i, "text"))
            for i, name in enumerate(self.header)
            if self.chosen.get(i, name) is not None
        }
        rows = self._read(plan, True, roles)
        blank = [
            name for i, (name, _) in plan.items() if not self.header[i] and rows[name].isna().all()
        ]
        return rows.drop(columns=blank)

    def _read(self, plan: Plan, totals: bool, used: Collection[int]) -> pd.DataFrame:
        roles = {position: role for position, (_, role) in plan.items()}
        numeric = [i for i, role in roles.items() if role in NUMERIC_ROLES]
        decimal = self.options.get("decimal")
        marks: set[str] = {decimal} if decimal else set()
        usual = None
        if isinstance(self.content, Delimited):
            marks = marks or self.content.marks(numeric)
            usual = "." if self.content.separator == "," else None
            mark = "".join(marks) if len(marks) == 1 else None if marks else usual
            cells = without_padding(self.content.body(roles, mark))
            closes = len(cells) > 2 and any(map(is_total, row_texts(cells, -1)))
            self.content.refuse_short_rows(
                cells.iloc[: len(cells) - closes], {i: roles[i] for i in used}
            )
        else:
            cells = self.content.set_axis(range(len(self.header)), axis=1)
        reader = ColumnConverter(plan, self.source, marks, usual, self.options.get("dayfirst"))
        words = map(is_total, row_texts(cells, -1)) if totals and len(cells) > 2 else ()
        if word := next(filter(None, words), None):
            above = reader.convert(cells.iloc[:-1])
            # A link may well be called "total", but no zone or time is.
            surely = word["surely"] and "cell" in roles.values()
            if surely or adds_up(above, [cells[i].iloc[-1] for i in plan], roles.values()):
                return above
        return reader.convert(cells)

    def read_wide(self, labels: Plan, totals: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The planned columns, and all the others as numbers, but for columns of remarks."""
        kept = (i for i, name in enumerate(self.header) if self.chosen.get(i, name) is not None)
        others = [(i, self.header[i]) for i in kept if i not in labels]
        table = self.read({**labels, **{i: (name, "cell") for i, name in others}}, totals)
        first, cells = table.iloc[:, : len(labels)], table.iloc[:, len(labels) :]
        cells, headings = cells.select_dtypes(float), cells.columns
        if "" in cells:
            refuse_rows(first, cells[[""]].notna().any(axis=1), "a value has no heading")
            cells = cells.drop(columns="")
        if cells.empty:
            raise InputError(f"{self.source} needs rows of numbers, beside a column of labels.")
        remark(self.source, f"columns of numbers: {cells.shape[1]:,}")
        if remarks := [name for name in headings.difference(cells.columns) if name]:
            remark(self.source, f"ignored {listing(remarks)}")
        return first, cells


def _header(content: Delimited | pd.DataFrame) -> list[str]:
    if isinstance(content, Delimited):
        return content.header
    return [clean_label(label) for label in content.columns]


def refuse_columns(path: Path, options: Options) -> None:
    """Refuse a choice of columns for a format that has no headings."""
    if options.get("columns"):
        raise InputError(f"{path} has no headings, so columns= cannot apply to it.")


def open_table(
    path: FilePath,
    is_header: HeaderTest | None,
    options: Options,
    roles: Collection[str] | None = None,
) -> TableFile:
    """Open a table. Its header is the first row that passes the test, or else the likeliest.

    The user may choose a column for any of the `roles`, which by default are all.
    """
    path, sheet = split_choice(path)
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"Unknown options: {listing(unknown)}.")
    if options.get("decimal") not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ',', not {options['decimal']!r}.")
    chooser = Chooser(str(path), options.get("columns"), roles)

    def passes(cells: list[str]) -> bool:
        return bool(
            is_header and is_header([str(name or "") for name in chooser.respell(cells)[0]])
        )

    content = _find_content(path, options.get("sheet") or sheet, is_header and passes)
    header = _header(content)
    chosen = {i: name for i, name in enumerate(chooser.settle(header)) if name != header[i]}
    return TableFile(content, str(path), options, chosen)


def _find_content(
    path: Path, sheet: str | None, is_header: HeaderTest | None
) -> Delimited | pd.DataFrame:
    if suffix(path) in typed.SUFFIXES:
        return typed.read_typed(path)
    if suffix(path) not in workbooks.SUFFIXES:
        return find_table(read_utf8(path), str(path), is_header)
    first = None
    for data in workbooks.sheets(path, sheet):
        found = find_table(data, str(path), is_header)
        if found.recognised:
            return found
        # A cover sheet of notes may come before the table.
        if first is None or not any(row.has_numbers for row in first.sample):
            first = found
    if first is None:
        raise InputError(f"{path} is empty.")
    return first


def read_table(
    path: FilePath,
    needed: Sequence[str] = (),
    *,
    wanted: Sequence[str] = (),
    ids: Sequence[str] = (),
    numbers: Sequence[str] = (),
    times: Sequence[str] = (),
    synonyms: Vocabulary | None = None,
    rest: Literal["infer", "number", "id", "drop"] = "infer",
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Read a table from CSV or other delimited text, gzip, xlsx, JSON, parquet or Stata.

    Parameters
    ----------
    path
        The file. Its name gives the format.
    needed
        Columns that must be there. They show which row is the header.
    wanted
        Columns that are used if they are there. If any are needed or wanted, a stray word
        among the numbers of another column is no error: that column is then text.
    ids, numbers, times
        Columns to read as such, if they are there. Like the needed ones, they match in any
        letter case and come back as spelled here.
    synonyms
        Other names that the file may have for those columns.
    rest
        What other columns are: "infer", "number", "id", or "drop" to leave them out.
    **options
        `decimal` ("." or ","), `dayfirst` and `sheet` settle what the file leaves open.
        `columns` maps a name to the heading that serves for it, as in `{"count": "Vol"}`, and
        "ignore" to headings to leave out.

    Returns
    -------
    pandas.DataFrame
        Indexed by the file's line numbers, with the file's name in `attrs["source"]`.

    Examples
    --------
    >>> import netrecover as nr
    >>> len(nr.read_table("data/wages.csv"))
    600
    """
    roles = dict.fromkeys([*needed, *wanted], "infer") | dict.fromkeys(numbers, "number")
    roles |= dict.fromkeys(ids, "id") | dict.fromkeys(times, "time")
    vocabulary = {name: (synonyms or {}).get(name, ()) for name in roles}

    def is_header(cells: list[str]) -> bool:
        return all(name in cells or match(cells, {name: vocabulary[name]}) for name in needed)

    own = list(options.get("columns") or ())
    table = open_table(
        path, is_header if needed else None, options, [*roles, *own] if rest == "drop" else None
    )
    table = replace(table, chosen={i: name and bare(name) for i, name in table.chosen.items()})
    header = table.header
    # An exact spelling comes first, since a data set may have both `x` and `X`.
    plan = {header.index(name): (name, roles[name]) for name in roles if header.count(name) == 1}
    loose = {name: words for name, words in vocabulary.items() if header.count(name) != 1}
    table.require(loose, [name for name in needed if name in loose])
    plan = table.plan(loose, roles) | plan
    used = set(plan) if wanted else None
    if rest != "drop":
        role = "lenient" if rest == "infer" and (needed or wanted) else rest
        plan = {i: (name, role) for i, name in enumerate(header) if name} | plan
    check_unique(pd.Index([name for name, _ in plan.values()]), f"The header of {table.source}")
    rows = table.read(dict(sorted(plan.items())), used=used)
    need(rows, [])
    return rows


def read_matrix(path: FilePath, totals: bool = False, **options: Unpack[Options]) -> pd.DataFrame:
    """Read numbers with labels in the first row and the first column, or with none at all.

    With `totals`, a closing row or column of totals is left out.
    """
    return matrix_of(open_table(path, None, options), totals)


def matrix_of(table: TableFile, totals: bool, square: bool = False) -> pd.DataFrame:
    """An open table as a matrix. If `square`, its columns name the same things as its rows."""
    header = table.header
    table.refuse_failed_lookups()
    named = match(header, {"label": ("link", "origin", "row", "node", "zone")})
    text = table.content if isinstance(table.content, Delimited) else None
    # numpy writes no labels for the rows, so the first name behind its # heads numbers too.
    if (
        text
        and text.behind_hash
        and text.sample
        and not (named or square or header[0] in ("", "#"))
    ):
        if is_number(text.sample[0].cells[0]):
            cells = table.read({i: (name, "number") for i, name in enumerate(header)}, False)
            return cells.reset_index(drop=True)
    elif text and not text.behind_hash and all(map(is_number, header)):
        table = replace(table, content=text.without_header())
        cells = table.read({i: (str(i + 1), "number") for i in range(len(header))}, False)
        return cells.reset_index(drop=True).set_axis(range(len(header)), axis=1)
    position = named["label"][0] if named and header[table.first] else table.first
    labels, cells = table.read_wide({position: ("label", "text")}, totals)
    refuse_rows(labels, labels["label"].isna(), "the row has no label")
    if totals and cells.shape[1] > 2 and (word := is_total(cells.columns[-1])):
        sums = cells.iloc[:, :-1].sum(axis=1)
        if word["surely"] or np.allclose(cells.iloc[:, -1], sums, rtol=1e-3):
            cells = cells.iloc[:, :-1]
    headings = cells.columns.to_series()
    spelled = {label.casefold(): label for label in labels["label"]}
    if square and len(spelled) == len(labels) and headings.str.casefold().is_unique:
        headings = headings.map(lambda name: spelled.get(name.casefold(), name))
    rows, columns = as_ids([labels["label"], headings])
    matrix = cells.set_axis(pd.Index(rows, name=header[position] or None))
    return matrix.set_axis(pd.Index(columns), axis=1)


def read_vector(path: FilePath, totals: bool = False, **options: Unpack[Options]) -> pd.Series:
    """Read a column of labels and one of numbers, or numbers alone. A header is optional.

    With `totals`, a closing row of totals is left out.
    """

    def is_header(cells: list[str]) -> bool:
        return bool(match(cells[1:], _VALUE)) and not any(map(is_number, cells))

    table = open_table(path, is_header, options)
    header = table.header
    columns = [table.first, *(i for i, name in enumerate(header) if name and i > table.first)]
    if (
        isinstance(table.content, Delimited)
        and not table.content.behind_hash
        and header[columns[0]]
        and is_number(header[columns[-1]])
    ):
        table = replace(table, content=table.content.without_header())
    named = match(header, _VALUE)
    if len(columns) > 2 and not named:
        raise InputError(
            f"{table.source} must have a column of labels and one of numbers, or else one named "
            f"'value'; it has {listing(map(repr, header))}."
        )
    value = named["value"][0] if named else columns[-1]
    labels = dict.fromkeys([i for i in columns if i != value][:1], ("label", "id"))
    cells = table.read({**labels, value: ("value", "number")}, totals)
    need(cells, ["label"] if labels else [])
    if not labels:
        return cells["value"].reset_index(drop=True)
    return cells.set_index("label")["value"]
