"""What a report says of a result: findings, and sections of charts and tables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from bokeh.models import Plot
from numpy.typing import ArrayLike

from netrecover.arrays import Positions
from netrecover.summary import Result, Summary
from netrecover.verdict import Finding, Grade, blemish, count, graded, percent, relative_miss  # noqa: F401

MAX_ROWS = 15


@dataclass(frozen=True)
class Section:
    """A heading, how to read what follows, and the charts and tables."""

    heading: str
    text: str
    charts: Sequence[Plot] = ()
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

    def __init__(self, result: Result) -> None:
        self.result: Any = result  # Each subclass narrows the type.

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


def largest(values: ArrayLike, most: int = MAX_ROWS) -> Positions:
    """The positions of the greatest values, greatest first. NaN comes last."""
    keys = -np.asarray(values, dtype=float)
    chosen = np.arange(keys.size) if keys.size <= most else np.argpartition(keys, most)[:most]
    return chosen[np.lexsort((chosen, keys[chosen]))]


def in_step(table: pd.DataFrame) -> pd.DataFrame:
    """Amounts in one unit as text, all with the same decimals, so that their digits line up."""
    top = np.nanmax(abs(table.to_numpy(dtype=float)), initial=0.0)
    if not 1e-4 < top < 1e12:
        return table
    decimals = max(0, 3 - int(np.floor(np.log10(top))))
    return table.map(lambda value: f"{value:z,.{decimals}f}", na_action="ignore")


def p_value(value: float) -> str:
    """A p-value in a sentence."""
    return "p under 0.0001" if value < 1e-4 else f"p = {value:.3g}"
