"""`netrecover od`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import netrecover as nr
from netrecover.cli.common import (
    Flag,
    Gamma,
    Gap,
    Json,
    LengthWeight,
    Report,
    Theta,
    TollWeight,
    Zones,
    finish,
    progress_bar,
)

if TYPE_CHECKING:
    import pandas as pd


def od(
    network: Path,
    counts: Path,
    *,
    prior: Path | None = None,
    gamma: Gamma = "0",
    routing: str | None = None,
    target: Literal["matrix", "counts"] = "matrix",
    exact: Flag = False,
    total: float | None = None,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    square: Flag = False,
    links: Path | None = None,
    fit: Path | None = None,
    intervals: Flag = False,
    next_counts: Path | None = None,
    report: Report = None,
    sizes: Path | None = None,
    sectors: Path | None = None,
    skim: Literal["cost", "length"] | None = None,
    frozen: Path | None = None,
    confidence: Path | None = None,
    max_change: float | None = None,
    intrazonal: Flag = False,
    zones: Zones = None,
    theta: Theta = None,
    gap: Gap = None,
    length_weight: LengthWeight = None,
    toll_weight: TollWeight = None,
    period_hours: float | None = None,
    causal: Flag = False,
    forecast: int = 0,
    scheduler: str | None = None,
    decimal: Literal[".", ","] | None = None,
    dayfirst: bool | None = None,
    zero_is_missing: bool | None = None,
    lookup: str | None = None,
    as_json: Json = False,
) -> None:
    """Estimate origin-destination flows from counts.

    Parameters
    ----------
    network
        A network file, a GMNS folder, or a routing table.
    counts
        The counts: of links, turns, screenlines, zones or trip lengths, at one time or many.
    prior
        An earlier matrix. By default a gravity model.
    routing
        shortest, logit, equilibrium, or a file of routes. By default equilibrium where links
        have delay parameters, and else shortest.
    target
        matrix seeks the true trips, and learns the links' costs with them. counts keeps the costs
        as given, so that your own model reproduces the counts.
    exact
        Meet every count, or refuse.
    total
        The sum of all trips, if it is known.
    output
        Write the flows here, in the format that the name says.
    square
        Write them as a square table.
    links
        Write each link's flow, count and GEH here: a table, or a .geojson file.
    fit
        Write each measurement's fit and status here.
    intervals
        Add 90% intervals to the flows.
    next_counts
        Write here the links that are most worth counting next.
    sizes
        For the gravity model: a table of zone and size, or zone, production and attraction.
    sectors
        A table of zone and sector. Counts may then name sectors.
    skim
        What a trip's length is. By default its cost at free flow.
    frozen
        A table of the origin and destination of pairs that keep their prior.
    confidence
        A table of origin, destination and confidence in the prior, relative to 1.
    max_change
        The greatest factor by which a pair may grow or shrink.
    intrazonal
        With no prior: also estimate the trips inside each zone.
    period_hours
        The hours that the counts cover. Capacities and the validation criteria are hourly.
    causal
        For counts over time: use only the past at each time.
    forecast
        For counts over time: add this many further times to the output.
    scheduler
        For counts over time: the address of a Dask scheduler to solve on.
    decimal
        The decimal mark of the counts and the prior, where a file leaves it open.
    dayfirst
        Whether dates start with the day, where a file leaves it open.
    zero_is_missing
        Whether a count of 0 means that the link was not counted.
    lookup
        Which lookup of an OMX prior holds the zone ids. Name its matrix as FILE.omx:MATRIX.
    """
    from netrecover.formats.networks import read_network_or_routing
    from netrecover.formats.output import check_outputs, staged
    from netrecover.parallel import on_cluster

    routes = Path(routing) if routing and "." in routing else None
    files = {"sizes": sizes, "sectors": sectors, "frozen": frozen, "confidence": confidence}
    inputs = {"network": network, "counts": counts, "prior": prior, "routes": routes} | files
    mapped = links if links and links.suffix.lower() == ".geojson" else None
    tables = [output, None if mapped else links, fit, next_counts]
    check_outputs(tables, protect=inputs.values(), others=[report, mapped])
    if square and intervals:
        raise nr.InputError("A square table has no room for intervals. Leave out --square.")
    if (square or intervals) and output is None:
        raise nr.InputError("--square and --intervals need an --output file.")

    settings: dict[str, Any] = {"routing": routing, "exact": exact, "total": total, "skim": skim}
    settings |= {"max_change": max_change, "theta": theta, "gap": gap, "causal": causal}
    settings["target"] = target
    settings |= {"length_weight": length_weight, "toll_weight": toll_weight}
    settings |= {"period_hours": period_hours, "divergence": gamma, "intrazonal": intrazonal}
    settings["zones"] = zones and [zone.strip() for zone in zones.split(",")]
    settings = {name: value for name, value in settings.items() if value is not None}
    graph = read_network_or_routing(network)
    if mapped and isinstance(graph, nr.Routing):
        raise nr.InputError("GeoJSON needs coordinates, and a routing table has none.")
    options = settings | {name: _read(name, path) for name, path in files.items() if path}
    if routes:
        options["routing"] = nr.read_routing(routes, graph)
    spelling: dict[str, Any] = {"decimal": decimal, "dayfirst": dayfirst}
    measured = nr.read_counts(counts, zero_is_missing=zero_is_missing, **spelling)
    demand = None if prior is None else nr.read_demand(prior, lookup=lookup, **spelling)
    with on_cluster(scheduler), progress_bar() as progress:
        result = nr.recover_od(graph, measured, demand, progress=progress, **options)

    closing: dict[str, Any] = {"inputs": inputs, "report": report, "as_json": as_json}
    if not isinstance(result, nr.FlowEstimate):
        from netrecover.cli.series import finish_series

        if square or intervals or fit or next_counts or mapped:
            raise nr.InputError(
                "--square, --intervals, --fit, --next-counts and GeoJSON need counts of one time."
            )
        closing |= {"output": output, "links": links, "forecast": forecast}
        return finish_series(result, settings=settings, **closing)
    if forecast:
        raise nr.InputError("--forecast needs counts at several times.")
    makers = {
        output: lambda: result.matrix if square else _flows(result, intervals),
        None if mapped else links: lambda: result.links,
        fit: lambda: result.counts,
        next_counts: result.rank_measurements,
    }
    outputs: dict[Path | None, pd.DataFrame]
    outputs = {path: make() for path, make in makers.items() if path}
    with staged() as stage:
        if mapped:
            nr.write_geojson(graph, result.links, stage(mapped))
        return finish(result, outputs, settings=settings, **closing)


def _read(name: str, path: Path) -> pd.DataFrame:
    from netrecover.od.priors.gravity import SIZES
    from netrecover.synonyms import DEMAND

    if name == "sizes":
        numbers = ["size", "production", "attraction"]
        return nr.read_table(
            path, ["zone"], ids=["zone"], numbers=numbers, synonyms=SIZES, rest="drop"
        )
    if name == "sectors":
        names = ["zone", "sector"]
        return nr.read_table(path, names, ids=names, synonyms={"zone": SIZES["zone"]}, rest="drop")[
            names
        ]
    ends, values = ["origin", "destination"], [name] * (name == "confidence")
    synonyms = {end: DEMAND[end] for end in ends}
    return nr.read_table(
        path,
        ends + values,
        ids=ends,
        numbers=[name] if values else [],
        synonyms=synonyms,
        rest="drop",
    )


def _flows(result: nr.FlowEstimate, intervals: bool) -> pd.DataFrame:
    if not intervals:
        return result.flows
    ends = result.intervals()
    return result.flows.assign(lower=ends["lower"].to_numpy(), upper=ends["upper"].to_numpy())
