"""Ids and numbers, however a file spells them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from netrecover.columns import where
from netrecover.errors import InputError

NO_NUMBER = ("", "NA", "N/A", "n/a", "na", "#N/A", "NaN", "nan", "NULL", "null", "None", "-", ".")

_WHOLE = re.compile(r"(?:0|-?[1-9][0-9]{0,17})(?:\.0+)?")
_SCIENTIFIC = re.compile(r"[0-9](?:\.[0-9]+)?[eE]\+[01][0-9]")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_SPELLINGS = {
    mark: re.compile(
        rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:(?:[{group}][0-9]{{2}})*[{group}][0-9]{{3}}"
        rf"|(?:[{group} '\u2019][0-9]{{3}})+))(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:e[+-]?[0-9]+)?"
        r"|[+-]?inf(?:inity)?",
        re.IGNORECASE | re.ASCII,
    ).fullmatch
    for mark, group in (".,", ",.")
}
_TO_PYTHON = {mark: str.maketrans(mark, ".", f"{group} '\u2019") for mark, group in (".,", ",.")}
_ROUND_THOUSANDS = re.compile(r"[0-9]{1,3}([.,])[0-9]{2}0")


def is_number(text: str) -> bool:
    """Whether this text is a number, with either decimal mark."""
    return bool(_SPELLINGS["."](text) or _SPELLINGS[","](text))


def guard_label(label: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run. `as_ids` takes it off."""
    risky = _FORMULA.match(label) and not is_number(label)
    return f"'{label}" if risky else label


def clean_label(label: object) -> str:
    """A label's text, without padding or the apostrophe of `guard_label`."""
    text = unicodedata.normalize("NFC", str(label)).rstrip("\0").strip()
    return text[1:] if text[:1] == "'" and _FORMULA.match(text) else text


def as_ids(columns: Sequence[pd.Series]) -> list[pd.Series]:
    """Columns of ids as integers if all of them are plain integers, and otherwise as text."""
    if all(column.dtype == np.int64 for column in columns):
        return list(columns)
    coded = [pd.factorize(column) for column in columns]
    labels: list[list[Any]] = [[_id_text(x) for x in unique.tolist()] for _, unique in coded]
    integers = [all(map(_WHOLE.fullmatch, filter(None, texts))) for texts in labels]
    whole = all(integers)
    for position in np.flatnonzero(integers):
        kind = int if whole else str
        labels[position] = [text and kind(text.partition(".")[0]) for text in labels[position]]
    converted = []
    for column, (codes, _), unique in zip(columns, coded, labels, strict=True):
        if "" in unique or (codes < 0).any():
            values = pd.Index([*(None if x == "" else x for x in unique), None], dtype=object)
        else:
            values = pd.Index(unique, dtype=np.int64 if whole else None)
        converted.append(pd.Series(values.take(codes), column.index))
    return converted


def _id_text(cell: object) -> str:
    text = clean_label(cell)
    if not text.isascii() and text.isdecimal():
        return unicodedata.normalize("NFKC", text)
    # Array libraries save the id 12 as 1.2e+01.
    if "+" in text and _SCIENTIFIC.fullmatch(text) and float(text).is_integer():
        return f"{float(text):.0f}"
    return text


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """The decimal marks that these cells prove: 1,5 proves a comma, but 1,234 proves nothing."""
    marks, plain, rounded = set(), [], set()
    for text in texts:
        if text.isdecimal():
            plain.append(len(text))
        elif (point := bool(_SPELLINGS["."](text))) != bool(_SPELLINGS[","](text)):
            marks.add("." if point else ",")
        elif found := _ROUND_THOUSANDS.fullmatch(text):
            rounded.add("." if found[1] == "," else ",")
    # No format writes 850 without decimals beside 12,300 with a needless last zero.
    return marks or (rounded if max(plain, default=0) == 3 else set())


class Numerals:
    """A column whose numbers are still text, at least in part."""

    def __init__(self, column: pd.Series) -> None:
        self.column = column
        self.codes, unique = pd.factorize(column)
        self.cells = [_tidy(cell) for cell in unique.tolist()]
        self.texts = [cell for cell in self.cells if isinstance(cell, str)]
        self.marks = decimal_marks(self.texts)

    def mostly_numbers(self) -> bool:
        """Whether numbers fill more of the rows than other text does."""
        votes = [
            (1 if is_number(cell) else -1) if isinstance(cell, str) else int(cell == cell)
            for cell in self.cells
        ]
        return bool(np.array([*votes, 0])[self.codes].sum() > 0)

    def numbers(self, file_marks: set[str], usual: str | None = None) -> pd.Series:
        """Floats, with the decimal mark that the column proves, or else the rest of the file.

        Where neither does, 1.234 has decimals only if the point is the `usual` mark.
        """
        marks = self.marks or file_marks
        if len(marks) == 1:
            (mark,) = marks
        elif self.marks:
            mark = next(found for text in self.texts for found in decimal_marks([text]))
        else:
            mark = "."
            doubtful = "," if usual == "." else ".,"
            for text in self.texts:
                if any(sign in text for sign in doubtful) and is_number(text):
                    raise self._ambiguous(text)
        values = [self._value(cell, mark) for cell in self.cells]
        return pd.Series(np.array([*values, np.nan])[self.codes], self.column.index)

    def _value(self, cell: str | float, mark: str) -> float:
        if not isinstance(cell, str):
            return cell
        if _SPELLINGS[mark](cell):
            return float(cell.translate(_TO_PYTHON[mark]))
        if is_number(cell):
            raise self._error(cell, f"but other numbers there have '{mark}' as the decimal mark")
        raise self._error(cell, "which is not a number")

    def _ambiguous(self, text: str) -> InputError:
        other = "," if "." in text else "."
        return self._error(
            text,
            f"which may be thousands or decimals. Write {text}{other}0 for thousands or {text}0 "
            "for decimals, and the other rows will follow",
        )

    def _error(self, text: str, problem: str) -> InputError:
        place = where(self.column, int(np.argmax(self.codes == self.cells.index(text))))
        return InputError(f"{place}: column '{self.column.name}' has {text[:60]!r}, {problem}.")


def _tidy(cell: object) -> str | float:
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        return float(cell) if abs(cell) < 1e308 else np.inf
    text = str(cell)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    text = text.strip()
    return np.nan if text in NO_NUMBER else text
