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
)
from netrecover.cli.route import Classes, Turns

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
    classes: Classes = None,
    periods: str | None = None,
    nodes: Path | None = None,
    zone_file: Path | None = None,
    turns: Turns = None,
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
    training: Path | None = None,
    slice_length: float | None = None,
    interfaces: Path | None = None,
    cumulative: bool | None = None,
    every: str | None = None,
    routing_from: Annotated[list[str] | None, Parameter(negative="")] = None,
    state: Path | None = None,
    anomalies: Path | None = None,
    suspects: Path | None = None,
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
    periods
        The periods in the column period, with their hours, such as am=3,pm=2.
    nodes
        The network's nodes, as a table or a GIS layer.
    zone_file
        The zones: SUMO's taz file, or centroids or polygons to join to the network.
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
    training
        For counts over time: true flows at other times, to learn the prior from.
    slice_length
        For counts over time: how long each lasts, in the unit of the links' times. Trips then
        take time. By default from the network's unit of time and the counts' clock; 0 for none.
    interfaces
        For counts over time: a table of interface and link.
    cumulative
        For counts over time: whether they are running totals. By default that is recognised.
    every
        For counts over time: put the polls on common times this far apart, such as 5min.
    routing_from
        For counts over time: TIME=FILE, a network or routing that holds from then on. Repeat it.
    state
        For counts over time: go on from the monitor saved here, fit the new times, and save it.
    anomalies
        For counts over time: write here the times and pairs that depart most from the usual.
    suspects
        For counts over time: write here the readings that were left out as broken.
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
    from netrecover.cli.series import finish_series, read_routings, routing_files, run_monitor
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
    changes = routing_files(routing_from)
    inputs |= {"training": training, "interfaces": interfaces}
    inputs |= {f"routing from {time}": path for time, path in changes.items()}
    if changes and routing:
        raise nr.InputError("Give either --routing or --routing-from.")
    if links and links.suffix.lower() in (".geojson", ".gpkg") and not map_file:
        links, map_file = None, links
    tables = [output, links, fit, next_counts, anomalies, suspects]
    check_outputs(tables, inputs.values(), others=[report, map_file, state], matrices=[output])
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
    settings |= {"slice_length": slice_length, "cumulative": cumulative}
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
    if every:
        from netrecover.formats.counters import counters_to_loads

        measured = counters_to_loads(measured, cumulative=cumulative, every=every, interfaces=None)
        options["cumulative"] = False
    options |= {"routing": read_routings(changes)} if changes else {}
    options |= {"training": nr.read_demand(training, **spelling)} if training else {}
    options |= {"interfaces": nr.read_interfaces(interfaces)} if interfaces else {}
    if demand is not None and not square:
        check_rows(output, len(demand))
    inputs_are_read()
    with on_cluster(scheduler):
        monitor = None
        result: nr.FlowEstimate | nr.FlowPeriods | nr.FlowSeries
        if state and graph is not None:
            monitor, result = run_monitor(state, graph, measured, demand, options)
        else:
            result = nr.recover_od(graph, measured, demand, **options)

    closing: dict[str, Any] = {"inputs": inputs, "report": report, "as_json": as_json}
    closing |= {"settings": settings, "title": title}
    if not isinstance(result, nr.FlowEstimate | nr.FlowPeriods):
        if square or intervals or fit or next_counts or map_file:
            raise nr.InputError(
                "--square, --intervals, --fit, --next-counts and maps need counts of one time."
            )
        closing |= {"anomalies": anomalies, "suspects": suspects, "forecast": forecast}
        with staged() as stage:
            if state and monitor:
                monitor.save(stage(state))
            return finish_series(result, output=output, links=links, **closing)
    if forecast or anomalies or suspects or state:
        flag = (
            "forecast"
            if forecast
            else "anomalies"
            if anomalies
            else "suspects"
            if suspects
            else "state"
        )
        raise nr.InputError(f"--{flag} needs counts at several times.")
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
