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
    Title,
    TollWeight,
    Zones,
    finish,
    inputs_are_read,
    progress_bar,
)

if TYPE_CHECKING:
    import pandas as pd


def od(
    network: Path,
    counts: Path | None = None,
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
    map_file: Annotated[Path | None, Parameter(name="--map")] = None,
    fit: Path | None = None,
    intervals: Flag = False,
    next_counts: Path | None = None,
    report: Report = None,
    title: Title = None,
    classes: Annotated[list[str] | None, Parameter(name="--class", negative="")] = None,
    periods: str | None = None,
    nodes: Path | None = None,
    zone_file: Path | None = None,
    turns: Path | None = None,
    sizes: Path | None = None,
    sectors: Path | None = None,
    skim: Literal["cost", "length"] | None = None,
    frozen: Path | None = None,
    confidence: Path | None = None,
    max_change: float | None = None,
    intrazonal: bool | None = None,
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
        A network file, a GMNS folder, a GIS layer or a routing table. Or, with no counts, a
        public transport line: a table of stop, boardings and alightings.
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
        Write the flows here, in the format that the name says: also .omx, and .xml for SUMO.
    square
        Write them as a square table.
    links
        Write each link's flow, count, GEH and learned cost here: a table, .geojson or .gpkg.
    map_file
        Write the same as a GIS layer, beside a table: .geojson or .gpkg.
    fit
        Write each measurement's fit and status here.
    intervals
        Add 90% intervals to the flows.
    next_counts
        Write here the links that are most worth counting next.
    classes
        A class of vehicle, such as car or hgv:pcu=2.5,length_weight=0.5,uses=truck. Repeat it.
    periods
        The periods in the column period, with their hours, such as am=3,pm=2.
    nodes
        The network's nodes, as a table or a GIS layer.
    zone_file
        The zones: SUMO's taz file, or centroids or polygons to join to the network.
    turns
        A table of source, via, target and penalty, in which inf bans the turn.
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
    from netrecover.formats.geojson import check_mappable
    from netrecover.formats.gis.writing import check_map_name
    from netrecover.formats.networks import read_network_or_routing
    from netrecover.formats.output import check_outputs, check_rows, staged
    from netrecover.parallel import on_cluster
    from netrecover.routing.classes import parse_classes

    routes = Path(routing) if routing and "." in routing else None
    files = {"sizes": sizes, "sectors": sectors, "frozen": frozen, "confidence": confidence}
    parts: dict[str, Any] = {"nodes": nodes, "zones": zone_file, "turns": turns}
    inputs = (
        {"network": network, "counts": counts, "prior": prior, "routes": routes} | files | parts
    )
    if links and links.suffix.lower() in (".geojson", ".gpkg") and not map_file:
        links, map_file = None, links
    tables = [output, links, fit, next_counts]
    check_outputs(tables, inputs.values(), others=[report, map_file], matrices=[output])
    if map_file:
        check_map_name(map_file)
    for_sumo = output is not None and output.suffix.lower() == ".xml"
    if square and intervals:
        raise nr.InputError("A square table has no room for intervals. Leave out --square.")
    if (square or intervals) and (output is None or for_sumo):
        raise nr.InputError("--square and --intervals need an --output table.")
    if periods and for_sumo:
        raise nr.InputError("SUMO's file is for one period, with --period-hours.")

    settings: dict[str, Any] = {"routing": routing, "exact": exact, "total": total, "skim": skim}
    settings |= {"max_change": max_change, "theta": theta, "gap": gap, "causal": causal}
    settings |= {"length_weight": length_weight, "toll_weight": toll_weight, "target": target}
    settings |= {"period_hours": period_hours, "divergence": gamma, "intrazonal": intrazonal}
    settings["zones"] = zones and [zone.strip() for zone in zones.split(",")]
    settings |= {"periods": periods and _periods(periods), "classes": classes}
    settings = {name: value for name, value in settings.items() if value is not None}
    options = settings | {name: _read(name, path) for name, path in files.items() if path}
    if classes:
        options["classes"] = parse_classes(classes)
    graph = None if counts is None else read_network_or_routing(network, **parts)
    if map_file:
        check_mappable(graph)
    if routes:
        options["routing"] = nr.read_routing(routes, graph)
    spelling: dict[str, Any] = {"decimal": decimal, "dayfirst": dayfirst}
    spelling["classes"] = list(options.get("classes", ()))
    measured = nr.read_counts(counts or network, zero_is_missing=zero_is_missing, **spelling)
    demand = None if prior is None else nr.read_demand(prior, lookup=lookup, **spelling)
    if demand is not None and not square:
        check_rows(output, len(demand))
    inputs_are_read()
    with on_cluster(scheduler), progress_bar() as progress:
        result = nr.recover_od(graph, measured, demand, progress=progress, **options)

    closing: dict[str, Any] = {"inputs": inputs, "report": report, "as_json": as_json}
    closing |= {"settings": settings, "title": title}
    if not isinstance(result, nr.FlowEstimate | nr.FlowPeriods):
        from netrecover.cli.series import finish_series

        if square or intervals or fit or next_counts or map_file:
            raise nr.InputError(
                "--square, --intervals, --fit, --next-counts and maps need counts of one time."
            )
        return finish_series(result, output=output, links=links, forecast=forecast, **closing)
    if forecast:
        raise nr.InputError("--forecast needs counts at several times.")
    timed_for_sumo = output if for_sumo and period_hours else None
    makers = {
        None if timed_for_sumo else output: lambda: (
            result.matrix if square else _flows(result, intervals)
        ),
        links: lambda: result.links,
        fit: lambda: result.counts,
        next_counts: result.rank_measurements,
    }
    outputs: dict[Path | None, pd.DataFrame]
    outputs = {path: make() for path, make in makers.items() if path}
    with staged() as stage:
        if map_file:
            nr.write_links(graph, result.links, stage(map_file))
        if timed_for_sumo and period_hours:
            nr.write_taz_relations(
                result.flows, stage(timed_for_sumo), duration=3600 * period_hours
            )
        return finish(result, outputs, **closing)


def _periods(text: str) -> dict[str, float]:
    try:
        return {
            name.strip(): float(hours) for name, hours in (p.split("=") for p in text.split(","))
        }
    except ValueError:
        raise nr.InputError(
            f"--periods needs names and hours, as in am=3,pm=2, not {text}."
        ) from None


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


def _flows(result: nr.FlowEstimate | nr.FlowPeriods, intervals: bool) -> pd.DataFrame:
    if not intervals:
        return result.flows
    ends = result.intervals()
    return result.flows.assign(lower=ends["lower"].to_numpy(), upper=ends["upper"].to_numpy())
