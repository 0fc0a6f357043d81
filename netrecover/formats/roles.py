"""A table's columns in the types that their roles ask for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from netrecover.columns import where
from netrecover.columns.times import dates_or_labels, from_serials, has_dates
from netrecover.errors import InputError
from netrecover.formats.cells import Numerals, as_ids, clean_label, is_number

Plan = Mapping[int, tuple[str, str]]
"""The name and the role of each column to read, by its position.

Besides "number", "time" and "text", a role is "id" (a label that other columns may share), "name"
(one that they do not), "date" (a time that may be a spreadsheet's day number), "cell" (a number,
unless the column holds only remarks), "infer", or "lenient" (inferred, but doubtful numbers stay
text).
"""

NUMERIC_ROLES = ("number", "cell", "infer", "lenient")

_TRUTH = {"true": True, "false": False}


@dataclass(frozen=True)
class ColumnConverter:
    """A plan, with what is known of the file's decimal marks and dates."""

    plan: Plan
    source: str
    marks: set[str]
    usual_mark: str | None
    dayfirst: bool | None

    def convert(self, cells: pd.DataFrame) -> pd.DataFrame:
        """The planned columns of `cells`, in the plan's order and under its names."""
        cells.attrs = {"source": self.source}
        roles = {i: role for i, (_, role) in self.plan.items()}
        parsed = [dtype.kind in "iuf" for dtype in cells.dtypes]
        pending = {
            i: cells[i].rename(name)
            for i, (name, role) in self.plan.items()
            if not (role in ("number", "cell") and parsed[i])
        }
        numerals = {i: n for i in pending if (n := _numerals(pending[i], roles[i]))}
        marks = self.marks or set().union(*(column.marks for column in numerals.values()))
        ids = [i for i in pending if roles[i] == "id"]
        done = dict(zip(ids, as_ids([pending[i] for i in ids]), strict=True))
        for i in (i for i in pending if roles[i] != "id"):
            done[i] = self._column(pending[i], roles[i], numerals.get(i), marks)
        plain = cells[[i for i in roles if i not in done]].astype(float)
        table = pd.concat([plain, pd.DataFrame(done, cells.index)], axis=1)[list(roles)]
        table.columns = pd.Index([name for name, _ in self.plan.values()])
        table.attrs = {"source": self.source}
        return table

    def _column(
        self, column: pd.Series, role: str, numerals: Numerals | None, marks: set[str]
    ) -> pd.Series:
        if role == "time":
            return _as_times(column, marks, self.dayfirst)
        if role == "date":
            return from_serials(_as_times(column, marks, self.dayfirst))
        if role == "name":
            return as_ids([column])[0]
        if numerals is not None:
            try:
                column = numerals.numbers(marks, self.usual_mark)
            except InputError:
                if role != "lenient":
                    raise
        if role in ("infer", "lenient"):
            return _inferred(column)
        return column if numerals else _as_text(column)


def _numerals(column: pd.Series, role: str) -> Numerals | None:
    """The column as numbers yet to be read, if its role and its cells say that it is one."""
    if role not in NUMERIC_ROLES or (role in ("infer", "lenient") and not _is_text(column)):
        return None
    numerals = Numerals(column)
    if role == "cell":
        words = [text for text in numerals.texts if text[0] != "#" and not is_number(text)]
        filled = sum(cell == cell for cell in numerals.cells)
        return None if len(words) == filled > 0 else numerals
    return numerals if role == "number" or numerals.mostly_numbers() else None


def _as_times(column: pd.Series, marks: set[str], dayfirst: bool | None) -> pd.Series:
    """Numbers or dates where the column holds those, and otherwise labels."""
    if pd.api.types.is_datetime64_any_dtype(column):
        return column
    if column.dtype.kind not in "iuf":
        codes, unique = pd.factorize(column)
        texts = [clean_label(text) for text in unique.tolist()]
        numerals = None if has_dates(texts) else Numerals(column)
        if numerals is None or not numerals.mostly_numbers():

            def fault(position: int, problem: str) -> InputError:
                place = where(column, int(np.argmax(codes == position)))
                return InputError(f"{place}: the time {texts[position][:60]!r} {problem}.")

            times = dates_or_labels(texts, dayfirst, fault)
            return pd.Series(times.array.take(codes, allow_fill=True), column.index)
        column = numerals.numbers(marks, ".")
    whole = ((column == column.round()) & (column.abs() < 2.0**63)).all()
    return column.astype(np.int64) if whole else column


def _is_text(column: pd.Series) -> bool:
    return column.dtype == object or isinstance(column.dtype, pd.StringDtype)


def _as_text(column: pd.Series) -> pd.Series:
    codes, unique = pd.factorize(column)
    texts = pd.Index([*(clean_label(cell) or None for cell in unique.tolist()), None])
    return pd.Series(texts.take(codes), column.index)


def _inferred(column: pd.Series) -> pd.Series:
    if _is_text(column):
        texts = _as_text(column)
        truth = {word: _TRUTH.get(word.lower()) for word in texts.dropna().unique()}
        return texts if None in truth.values() or not truth else texts.map(truth)
    # A blank row must not turn 1 and 2 into 1.0 and 2.0, which a formula prints as levels.
    whole = column.dtype == float and ((column == column.round()) & (column.abs() < 1e9)).all()
    return column.astype(np.int64) if whole else column
