"""Graded findings on a result, and the wording of their figures."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from netrecover.arrays import Array


class Grade(IntEnum):
    """How much a finding should worry the reader. A note does not affect the verdict."""

    NOTE = 0
    GOOD = 1
    DOUBTFUL = 2
    POOR = 3


@dataclass(frozen=True)
class Finding:
    """A reason for the verdict, with its figures."""

    grade: Grade
    text: str


def graded(value: float, doubtful: float, poor: float = np.inf) -> Grade:
    """The grade of a figure that is better the smaller it is."""
    return Grade.POOR if value > poor else Grade.DOUBTFUL if value > doubtful else Grade.GOOD


def blemish(value: float, doubtful: float, poor: float = np.inf) -> Grade:
    """As `graded`, for a defect: a small one gives a note, never a good grade."""
    return graded(value, doubtful, poor) if value > doubtful else Grade.NOTE


def relative_miss(fitted: Array, measured: Array) -> float:
    """The weighted absolute percentage error, `sum |fitted - measured| / sum |measured|`."""
    known = ~np.isnan(fitted - measured)
    scale = abs(measured[known]).sum() or abs(fitted[known]).sum() or 1.0
    return float(abs(fitted - measured)[known].sum() / scale)


def count(number: int, noun: str) -> str:
    """A number with its noun: `1 count`, `1,200 counts`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: float) -> str:
    """A share that is never rounded to all or to nothing."""
    if share < 0.001:
        return "under 0.1%" if share else "0%"
    if 0.995 <= share < 1:
        return "over 99%"
    return f"{share:.1%}" if share < 0.0995 else f"{share:,.0%}"
