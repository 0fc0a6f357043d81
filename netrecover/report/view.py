"""What a report says of a result: findings, and sections of charts, tables and the map."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from bokeh.models import Plot

from netrecover.report.maps import NetworkMap
from netrecover.report.tables import DataTable, summary_table
from netrecover.summary import Result, Summary
from netrecover.verdict import Finding, Grade

VERDICTS = {
    Grade.GOOD: "The result passes the checks below.",
    Grade.DOUBTFUL: "Use this result with care.",
    Grade.POOR: "Do not rely on this result as it stands.",
}


@dataclass(frozen=True)
class Section:
    """A heading, how to read what follows, and the charts and tables.

    A chart's marks lead to the rows of the section's first table with a key, unless
    `charts.leading_to` names another.
    """

    heading: str
    text: str
    charts: Sequence[Plot] = ()
    tables: Sequence[DataTable] = ()
    map: NetworkMap | None = None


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
    verdicts = VERDICTS

    def __init__(self, result: Result) -> None:
        self.result: Any = result  # Each subclass narrows the type.

    @cached_property
    def summary(self) -> Summary:
        return self.result.summary()

    def summary_tables(self) -> list[DataTable]:
        """The summary's tables, less any that the sections give in more detail."""
        return [summary_table(*named) for named in self.summary.tables.items()]

    def findings(self) -> Iterable[Finding]:
        """The reasons for the verdict. The worst of their grades is the verdict's."""
        return ()

    def sections(self, parts: Iterable[str] | None = None) -> Iterator[Section]:
        """The named parts, or all, as far as they apply."""
        return filter(None, (getattr(self, part)() for part in parts or self.parts))


def map_section(network: NetworkMap, text: str, tables: Sequence[DataTable] = ()) -> Section:
    """The map, with what it means and what it leaves out."""
    if network.layout is None:
        return Section("Look up", network.remark, tables=tables, map=network)
    return Section("The network", f"{text} {network.remark}".strip(), tables=tables, map=network)


def p_value(value: float) -> str:
    """A p-value in a sentence."""
    return "p under 0.0001" if value < 1e-4 else f"p = {value:.3g}"
