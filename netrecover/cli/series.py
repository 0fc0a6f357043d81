"""How `netrecover od` ends for counts over time: its tables are written in pieces."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from netrecover.cli.common import finish, progress_bar
from netrecover.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from netrecover.od.series.result import FlowSeries


def finish_series(
    fit: FlowSeries,
    *,
    output: Path | None,
    links: Path | None,
    forecast: int,
    inputs: Mapping[str, Path | None],
    report: Path | None = None,
    as_json: bool = False,
    settings: Mapping[str, Any] | None = None,
    title: str | None = None,
) -> None:
    """Write the flows and the links, with `forecast` further times, and print the summary."""
    if forecast and output is None and links is None:
        raise InputError("--forecast needs an --output or a --links file to write it to.")
    future = fit.forecast(forecast) if forecast else None

    def rows(name: str) -> Iterator[pd.DataFrame]:
        written = 0
        with progress_bar() as progress:
            for piece in getattr(fit, f"{name}_in_pieces")():
                yield piece if future is None else piece.assign(forecast=False)
                written += piece["time"].nunique()
                if progress:
                    progress(f"Writing the {name}", written / len(fit.times))
        for later in getattr(future, f"{name}_in_pieces")() if future else ():
            yield later.reindex(columns=piece.columns).assign(forecast=True)

    outputs = {output: rows("flows"), links: rows("links")}
    finish(
        fit, outputs, inputs=inputs, report=report, as_json=as_json, settings=settings, title=title
    )
