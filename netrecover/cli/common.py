"""The habits that all commands share. Heavy imports wait until a command runs."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

import netrecover as nr
from netrecover.cli.terminal import say

if TYPE_CHECKING:
    import pandas as pd

    from netrecover.summary import Result, Summary

Gamma = Annotated[
    str,
    Parameter(
        name="--gamma",
        allow_leading_hyphen=True,
        help="The divergence: a number; entropy, likelihood, hellinger or euclidean; "
        "mixture:ALPHA; or auto to choose it from the data.",
    ),
]
Output = Annotated[
    Path | None,
    Parameter(name=["--output", "-o"], help="Write the result here, in the format its name says."),
]
Report = Annotated[Path | None, Parameter(name="--report", help="Write an HTML report here.")]
Title = Annotated[
    str | None,
    Parameter(name="--title", help="The report's title. By default it names the inputs."),
]
Json = Annotated[bool, Parameter(name="--json", negative="", help="Print the summary as JSON.")]
Flag = Annotated[bool, Parameter(negative="")]

# How routes are found.
Zones = Annotated[
    str | None,
    Parameter(help="The zones' ids, with commas between. By default those that the network marks."),
]
Theta = Annotated[
    float | None,
    Parameter(help="For logit: how sharply travellers prefer cheaper routes, per unit of cost."),
]
Gap = Annotated[float | None, Parameter(help="For equilibrium: the relative gap to reach.")]
LengthWeight = Annotated[float | None, Parameter(help="The cost per unit of length.")]
TollWeight = Annotated[float | None, Parameter(help="The cost per unit of toll.")]

_collected: ContextVar[list[Any] | None] = ContextVar("collected", default=None)


def finish(
    result: Result,
    outputs: Mapping[Path | None, pd.DataFrame | Iterable[pd.DataFrame]],
    *,
    inputs: Mapping[str, Path | None],
    report: Path | None = None,
    as_json: bool = False,
    settings: Mapping[str, Any] | None = None,
    title: str | None = None,
    summary: Summary | None = None,
) -> None:
    """Write the tables (whole, or in pieces) and the report, all or none; then print.

    A `summary` is printed in place of the result's own.
    """
    import pandas as pd

    from netrecover.formats.output import staged, table_writer, write_table

    if (collected := _collected.get()) is not None:
        if unwritten := [str(path) for path in outputs if path is not None]:
            raise nr.InputError(f"{unwritten[0]} is the output of one fit, not of a comparison.")
        collected.append((result, inputs, settings or {}))
        return
    inputs_are_read()
    summary = result.summary() if summary is None else summary
    given = {name: path for name, path in inputs.items() if path is not None}
    titled: dict[str, Any] = {} if title is None else {"title": title}
    with staged(protect=given.values()) as stage:
        for path, table in outputs.items():
            if path is None:
                continue
            if isinstance(table, pd.DataFrame):
                write_table(table, stage(path))
                continue
            with table_writer(stage(path)) as write:
                for piece in table:
                    write(piece)
        if report is not None:
            nr.write_report(result, stage(report), inputs=given, settings=settings, **titled)
    say_how_read()
    say(json.dumps(summary.to_dict(), indent=2) if as_json else summary)


@contextmanager
def reading_inputs(choices: Sequence[str]) -> Iterator[None]:
    """Within this, `--column` applies to every table, and how each is read is recorded."""
    from netrecover.columns.choices import Choice, recording

    with recording([Choice.parse(text) for text in choices]):
        yield


def inputs_are_read() -> None:
    """Refuse, before a long fit, a `--column` that no input has taken up."""
    from netrecover.columns.choices import current_record

    # A comparison reads its true values last, so a choice for one file may be for those.
    current_record().check_choices(for_files=_collected.get() is None)


def say_how_read() -> None:
    """Print a line for each input that has had none yet."""
    from netrecover.columns.choices import current_record

    for line in current_record().new_lines():
        say(line, file=sys.stderr)


@contextmanager
def collecting() -> Iterator[list[Any]]:
    """Within this, `finish` only hands over a command's result, inputs and settings."""
    collected: list[Any] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)
