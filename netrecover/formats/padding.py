"""Rows of a table that are no data: empty ones, closing notes and totals."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import pandas as pd
from pandas.api.types import is_numeric_dtype

from netrecover.formats.roles import NUMERIC_ROLES

is_total = re.compile(r"(?P<surely>(grand )?totals?):?|sum:?|all", re.IGNORECASE).fullmatch
_NOTE = re.compile(r"[#`*].*|[^\W\d].*[ :].*")


def row_texts(cells: pd.DataFrame, row: int) -> list[str]:
    """One row's cells as text."""
    return ["" if pd.isna(cell) else str(cell).strip() for cell in cells.iloc[row].tolist()]


def without_padding(cells: pd.DataFrame) -> pd.DataFrame:
    """The rows that are neither empty nor closing notes."""
    # Only rows that are blank in the last column need a closer look.
    doubtful = cells[cells.iloc[:, -1].isna()] if cells.shape[1] > 1 else cells
    if doubtful.empty or (cells.shape[1] == 1 and is_numeric_dtype(cells[0])):
        return cells if doubtful.empty else cells.dropna()
    rest = doubtful[doubtful.iloc[:, 1:].isna().all(axis=1)].iloc[:, 0]
    first = rest.astype("string").fillna("").str.strip()
    blank = first.index[first == ""]
    cells = cells.drop(blank) if len(blank) else cells
    notes = set(first.index[[bool(_NOTE.fullmatch(text)) for text in first]])
    while cells.shape[1] > 1 and len(cells) and cells.index[-1] in notes:
        cells = cells.iloc[:-1]
    return cells


def adds_up(above: pd.DataFrame, last: list[Any], roles: Iterable[str]) -> bool:
    """Whether a row holds the sum of a column above it, as rounded for print."""
    for (_, column), cell, role in zip(above.items(), last, roles, strict=True):
        if role in NUMERIC_ROLES and is_numeric_dtype(column):
            for mark in ".,":
                text = str(cell).strip()
                digits = re.sub(rf"[^\d{mark}eE+-]", "", text).replace(mark, ".")
                total = pd.to_numeric(digits, errors="coerce")
                if total and abs(total - column.sum()) <= 1e-3 * abs(total):
                    return True
    return False
