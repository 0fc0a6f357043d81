"""What a report says of a result: findings, and sections of charts and tables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Positions
from netrecover.summary import Summary

MAX_ROWS = 15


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


@dataclass(frozen=True)
class Section:
    """A heading, how to read what follows, and the charts and tables."""

    heading: str
    text: str
    charts: Sequence[Any] = ()
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)


class View:
    """How one kind of result is shown. By itself it shows only the summary.

    Attributes
    ----------
    parts
        The names of the methods that each give a `Section`, or None where it does not apply.
    verdicts
        What each overall grade means for this kind of result. Notes alone make no grade.
    """

    parts: ClassVar[tuple[str, ...]] = ()
    verdicts: ClassVar[dict[Grade, str]] = {
        Grade.GOOD: "The result passes the checks below.",
        Grade.DOUBTFUL: "Use this result with care.",
        Grade.POOR: "Do not rely on this result as it stands.",
    }

    def __init__(self, result: Any) -> None:
        self.result = result

    @cached_property
    def summary(self) -> Summary:
        return self.result.summary()

    @property
    def summary_tables(self) -> Mapping[str, pd.DataFrame]:
        """The summary's tables, less any that the sections give in more detail."""
        return self.summary.tables

    def findings(self) -> Iterable[Finding]:
        """The reasons for the verdict. The worst of their grades is the verdict's."""
        return ()

    def sections(self, parts: Iterable[str] | None = None) -> Iterator[Section]:
        """The named parts, or all, as far as they apply."""
        return filter(None, (getattr(self, part)() for part in parts or self.parts))


def graded(value: float, doubtful: float, poor: float = np.inf) -> Grade:
    """The grade of a figure that is better the smaller it is."""
    return Grade.POOR if value > poor else Grade.DOUBTFUL if value > doubtful else Grade.GOOD


def blemish(value: float, doubtful: float, poor: float = np.inf) -> Grade:
    """The grade of something that is no merit however small it is."""
    return graded(value, doubtful, poor) if value > doubtful else Grade.NOTE


def largest(values: Any, most: int = MAX_ROWS) -> Positions:
    """The positions of the greatest values, greatest first. NaN comes last."""
    keys = -np.asarray(values, dtype=float)
    chosen = np.arange(keys.size) if keys.size <= most else np.argpartition(keys, most)[:most]
    return chosen[np.lexsort((chosen, keys[chosen]))]


def relative_miss(fitted: Array, measured: Array) -> float:
    """The sum of the misses over that of the measurements, where both are known."""
    known = ~np.isnan(fitted - measured)
    scale = abs(measured[known]).sum() or abs(fitted[known]).sum() or 1.0
    return float(abs(fitted - measured)[known].sum() / scale)


def in_step(table: pd.DataFrame) -> pd.DataFrame:
    """Amounts in one unit as text, all with the same decimals, so that their digits line up."""
    top = np.nanmax(abs(table.to_numpy(dtype=float)), initial=0.0)
    if not 1e-4 < top < 1e12:
        return table
    decimals = max(0, 3 - int(np.floor(np.log10(top))))
    return table.map(lambda value: f"{value:z,.{decimals}f}", na_action="ignore")


def count(number: int, noun: str) -> str:
    """A number with its noun: `1 count`, `1,200 counts`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def p_value(value: float) -> str:
    """A p-value in a sentence."""
    return "p under 0.0001" if value < 1e-4 else f"p = {value:.3g}"


def percent(share: float) -> str:
    """A share that is never rounded to all or to nothing."""
    if share < 0.001:
        return "under 0.1%" if share else "0%"
    if 0.995 <= share < 1:
        return "over 99%"
    return f"{share:.1%}" if share < 0.0995 else f"{share:,.0%}"
