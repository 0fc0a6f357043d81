"""What `netrecover od` does for counts over time: its monitor, and tables written in pieces."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import netrecover as nr
from netrecover import progress
from netrecover.cli.common import finish
from netrecover.cli.terminal import say
from netrecover.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from netrecover.od.inputs import NetworkOrRoutes


def routing_files(changes: list[str] | None) -> dict[str, Path]:
    """The file for each time of `--routing-from TIME=FILE`."""
    parts = [change.partition("=") for change in changes or ()]
    if odd := [time for time, _, name in parts if not (time and name)]:
        raise InputError(f"--routing-from needs TIME=FILE, not {odd[0]}.")
    return {time.strip(): Path(name) for time, _, name in parts}


def read_routings(files: Mapping[str, Path]) -> dict[str, NetworkOrRoutes]:
    """The network or routing from each time on. A file that is named again is read once."""
    from netrecover.formats.networks import read_network_or_routing

    read = {path: read_network_or_routing(path) for path in set(files.values())}
    return {time: read[path] for time, path in files.items()}


def run_monitor(
    state: Path,
    network: NetworkOrRoutes,
    counts: pd.DataFrame,
    prior: pd.DataFrame | None,
    options: Mapping[str, Any],
) -> tuple[nr.FlowMonitor, nr.FlowSeries]:
    """The monitor in `state`, or a new one, and its estimates for the times that are new to it."""
    from netrecover.od.series.monitor import MonitorOptions

    given = {name: value for name, value in options.items() if name != "causal"}
    known = {*MonitorOptions.__annotations__, "training", "divergence", "routing"}
    if unused := sorted(given.keys() - known - {"interfaces", "cumulative"}):
        raise InputError(f"--state cannot be used with {', '.join(unused)}.")
    if not state.exists():
        monitor = nr.FlowMonitor(network, prior, **given)
        return monitor, monitor.extend(counts)
    monitor = nr.FlowMonitor.load(state)
    say(f"The network, the prior and the options are those saved in {state}.", file=sys.stderr)
    if isinstance(changes := given.get("routing"), Mapping):
        for time, routes in changes.items():
            if monitor.is_new(time):
                monitor.reroute(time, routes)
    return monitor, monitor.extend(counts, only_new=True)


def finish_series(
    fit: nr.FlowSeries,
    *,
    output: Path | None,
    links: Path | None,
    anomalies: Path | None,
    suspects: Path | None,
    forecast: int,
    inputs: Mapping[str, Path | None],
    report: Path | None = None,
    as_json: bool = False,
    settings: Mapping[str, Any] | None = None,
    title: str | None = None,
) -> None:
    """Write the tables, with `forecast` further times, and print the summary."""
    from netrecover.formats.output import check_rows

    check_rows(output, (len(fit.times) + forecast) * len(fit.routing.pairs))
    fit = fit.with_forecast(forecast) if forecast else fit

    def rows(name: str) -> Iterator[pd.DataFrame]:
        written = 0
        for piece in getattr(fit, f"{name}_in_pieces")():
            yield piece if fit.ahead is None else piece.assign(forecast=False)
            written += piece["time"].nunique()
            progress.report(f"Writing the {name}", written / len(fit.times), now=True)
        for later in getattr(fit.ahead, f"{name}_in_pieces")() if fit.ahead else ():
            yield later.reindex(columns=piece.columns).assign(forecast=True)

    outputs: dict[Path | None, Any] = {output: rows("flows"), links: rows("links")}
    outputs |= {suspects: fit.suspects, anomalies: anomalies and fit.anomalies(100)}
    finish(
        fit, outputs, inputs=inputs, report=report, as_json=as_json, settings=settings, title=title
    )
