"""What every result says about itself, once, for terminals, notebooks, papers and programs."""

from __future__ import annotations

import copy
import html
import math
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from numbers import Integral, Real
from typing import Any, Generic, Self, TypeVar, overload

import numpy as np
import pandas as pd

from netrecover.labels import show

Value = TypeVar("Value")

# From pandas 3 on, a shallow copy shares its data only until one side is written to.
_COPY_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3

_ID_COLUMNS = {
    "source",
    "via",
    "target",
    "origin",
    "destination",
    "link",
    "key",
    "node",
    "zone",
    "site",
}
_wrap = partial(textwrap.fill, width=100, break_on_hyphens=False)

_LATEX = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
    }
)


def format_value(value: object) -> str:
    """A cell for a reader: five significant digits, thousands marks, blank if missing."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        if math.isnan(value):
            return ""
        return f"{value:,.0f}" if 1e4 <= abs(float(value)) < 1e12 else f"{value:,.5g}"
    return "" if value is None or value is pd.NA else show(value)


class Summary(str):
    """A result's account of itself. It is plain text, and converts to HTML, LaTeX or a dict.

    Attributes
    ----------
    title
        What was done.
    opening
        Paragraphs that come first, such as a verdict.
    facts
        Single figures, by name.
    tables
        Short tables, by caption. An index is printed unless it is an unnamed range.
    notes
        Sentences on what needs the reader's attention.
    """

    title: str  # type: ignore[assignment]
    opening: list[str]
    facts: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    notes: list[str]

    def __new__(
        cls,
        title: str,
        facts: Mapping[str, Any] | None = None,
        tables: Mapping[str, pd.DataFrame] | None = None,
        notes: Iterable[str] = (),
        opening: Iterable[str] = (),
    ) -> Summary:
        facts, tables, notes = dict(facts or {}), dict(tables or {}), list(notes)
        opening = list(opening)
        blocks = list(map(_wrap, opening))
        blocks += [_text_grid(_fact_grid(facts), left=2)] if facts else []
        blocks += [f"{name}\n{_text_grid(_grid(table), left=1)}" for name, table in tables.items()]
        blocks += map(_wrap, notes)
        self = super().__new__(cls, f"{title}\n{'=' * len(title)}\n" + "\n\n".join(blocks))
        self.title, self.facts, self.tables, self.notes = title, facts, tables, notes
        self.opening = opening
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:  # type: ignore[override]
        return self.title, self.facts, self.tables, self.notes, self.opening

    def __repr__(self) -> str:
        return str(self)

    def as_text(self) -> str:
        """Plain text."""
        return str(self)

    def as_html(self) -> str:
        """An HTML fragment, with every label escaped."""
        parts = [f"<h3>{html.escape(self.title)}</h3>"]
        parts += [f"<p>{html.escape(text)}</p>" for text in self.opening]
        parts.append(_html_grid(_fact_grid(self.facts), False))
        for name, table in self.tables.items():
            parts += [f"<h4>{html.escape(name)}</h4>", table_html(table)]
        parts += [f"<p>{html.escape(note)}</p>" for note in self.notes]
        return "\n".join(parts)

    _repr_html_ = as_html

    def as_latex(self) -> str:
        """A LaTeX fragment that needs no package."""
        parts = [rf"\textbf{{{self.title.translate(_LATEX)}}}"]
        parts += [text.translate(_LATEX) for text in self.opening]
        parts += [_latex_grid(_fact_grid(self.facts), False)] if self.facts else []
        for name, table in self.tables.items():
            parts += [name.translate(_LATEX), _latex_grid(_grid(table), True)]
        return "\n\n".join(parts + [note.translate(_LATEX) for note in self.notes])

    def to_dict(self) -> dict[str, Any]:
        """The same content in full precision, fit for strict JSON."""
        return {
            "title": self.title,
            "opening": self.opening,
            "facts": {name: _plain(value) for name, value in self.facts.items()},
            "tables": {name: records(table) for name, table in self.tables.items()},
            "notes": self.notes,
        }


class Result(ABC):
    """The base of every result: it has a summary, which is also how a notebook shows it."""

    @abstractmethod
    def summary(self) -> Summary:
        """The main figures, and what needs attention."""

    def _repr_html_(self) -> str:
        return self.summary().as_html()


def detached(value: Value) -> Value:
    """A copy that can be edited without changing `value`."""
    if isinstance(value, pd.DataFrame | pd.Series):
        return value.copy(deep=not _COPY_ON_WRITE)
    return value.copy() if isinstance(value, pd.Index) else copy.deepcopy(value)


class table_property(Generic[Value]):
    """A read-only property that is computed once, and gives each caller a copy of its own."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, result: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, result: object, owner: type | None = None) -> Value: ...
    def __get__(self, result: object, owner: type | None = None) -> Self | Value:
        if result is None:
            return self
        cache = vars(result)
        if self._name not in cache:
            cache[self._name] = self._compute(result)
        return detached(cache[self._name])

    def __set__(self, result: object, value: Value) -> None:
        raise AttributeError(f"{type(result).__name__}.{self._name} is read-only.")


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """A table's rows as dicts that are fit for strict JSON."""
    header, rows = _cells(table)
    names = [name or "name" for name in header]
    return [dict(zip(names, map(_plain, row), strict=True)) for row in rows]


def table_html(table: pd.DataFrame) -> str:
    """A table as HTML, with every cell escaped."""
    return _html_grid(_grid(table), True)


def _plain(value: object) -> object:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, bool | int | float | str):
        return value
    return None if value is None or value is pd.NA else show(value)


def _cells(table: pd.DataFrame) -> tuple[list[str], list[tuple[Any, ...]]]:
    header = [show(column) for column in table.columns]
    rows = list(table.itertuples(index=False, name=None))
    if isinstance(table.index, pd.RangeIndex) and table.index.name is None:
        return header, rows
    name = "->".join(str(part) for part in table.index.names if part is not None)
    return [name, *header], [
        (show(label), *row) for label, row in zip(table.index, rows, strict=True)
    ]


def _grid(table: pd.DataFrame) -> list[list[str]]:
    header, rows = _cells(table)
    formats = [_format_id if name in _ID_COLUMNS else format_value for name in header]
    return [header] + [[spell(x) for spell, x in zip(formats, row, strict=True)] for row in rows]


def _format_id(value: object) -> str:
    """An id in full and with no thousands marks, even if an empty cell has made it a float."""
    whole = isinstance(value, Real) and float(value).is_integer()
    return show(value).removesuffix(".0") if whole else format_value(value)


def _fact_grid(facts: Mapping[str, Any]) -> list[list[str]]:
    return [[name, format_value(value)] for name, value in facts.items()]


def _text_grid(grid: list[list[str]], left: int) -> str:
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if position < left else cell.rjust(width)
            for position, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in grid
    )


def _html_grid(grid: list[list[str]], header: bool) -> str:
    lines = []
    for number, row in enumerate(grid):
        tags = [
            "th" if (header and number == 0) or not place else "td" for place in range(len(row))
        ]
        cells = (f"<{tag}>{html.escape(cell)}</{tag}>" for tag, cell in zip(tags, row, strict=True))
        lines.append(f"<tr>{''.join(cells)}</tr>")
    return "\n".join([f'<table class="{"grid" if header else "facts"}">', *lines, "</table>"])


def _latex_grid(grid: list[list[str]], header: bool) -> str:
    lines = [" & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in grid]
    if header:
        lines.insert(1, r"\hline")
    begin = rf"\begin{{tabular}}{{l{'r' * (len(grid[0]) - 1)}}}"
    return "\n".join([begin, r"\hline", *lines, r"\hline", r"\end{tabular}"])
