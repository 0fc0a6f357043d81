"""A result's charts, for a notebook or a page of one's own."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from bokeh.layouts import column, row
from bokeh.models import Column, Plot, Row

from netrecover.errors import InputError
from netrecover.report.canvas import WIDE
from netrecover.report.catalogue import view_of
from netrecover.report.map_chart import map_chart
from netrecover.report.view import Section
from netrecover.summary import Result


def plot(result: Result, *parts: str) -> Column:
    """The charts of a result's report, as a bokeh layout. Pass it to `bokeh.io.show`.

    Parameters
    ----------
    result
        Any result.
    *parts
        The sections to draw, such as "map" or "fit"; all by default. A wrong name gets a list
        of those that this result has.

    Examples
    --------
    >>> import netrecover as nr
    >>> die = nr.recover([[1, 2, 3, 4, 5, 6]], [4.5])
    >>> type(nr.plot(die, "unknowns")).__name__
    'Column'
    """
    view = view_of(result)
    if unknown := [part for part in parts if part not in view.parts]:
        raise InputError(f"There is no plot {unknown[0]!r}. Choose from {', '.join(view.parts)}.")
    sections = list(view.sections(parts))
    rows = [line for section in sections for line in _rows(_charts(section))]
    if not rows:
        reasons = " ".join(section.text for section in sections) or "It does not apply here."
        raise InputError(f"There is nothing to plot. {reasons}")
    return column(rows, sizing_mode="stretch_width", max_width=1040)


def _charts(section: Section) -> Sequence[Plot]:
    if section.map is None or section.map.shown is None:
        return section.charts
    return [map_chart(section.map, section.map.shown), *section.charts]


def _rows(charts: Sequence[Plot]) -> list[Row]:
    """Wide charts by themselves, and the others two abreast."""
    rows = []
    for wide, group in groupby(charts, lambda chart: WIDE in chart.tags):
        run, abreast = list(group), 1 if wide else 2
        for start in range(0, len(run), abreast):
            rows.append(row(run[start : start + abreast], sizing_mode="stretch_width"))
    return rows
