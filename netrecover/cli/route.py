"""`netrecover route`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import netrecover as nr
from netrecover.cli.common import (
    Flag,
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

if TYPE_CHECKING:
    import pandas as pd

_MAPS = (".geojson", ".gpkg")

Method = Literal["shortest", "logit", "equilibrium"]
Classes = Annotated[
    list[str] | None,
    Parameter(
        name="--class",
        negative="",
        help="A class of vehicle, as car or hgv:pcu=2.5,length_weight=0.5,toll_weight=0,"
        "uses=truck. Repeat it for each class.",
    ),
]
Turns = Annotated[
    Path | None,
    Parameter(help="A table of source, via, target and penalty, in which inf bans the turn."),
]


def route(
    network: Path,
    demand: Path | None = None,
    *,
    method: Annotated[Method | None, Parameter(name=["--method", "--routing"])] = None,
    zones: Zones = None,
    nodes: Path | None = None,
    zone_file: Path | None = None,
    classes: Classes = None,
    turns: Turns = None,
    theta: Theta = None,
    gap: Gap = None,
    length_weight: LengthWeight = 0,
    toll_weight: TollWeight = 0,
    period_hours: float | None = None,
    skip_unrouted: Flag = False,
    select_link: Annotated[list[str] | None, Parameter(negative="")] = None,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    table: Path | None = None,
    skims: Path | None = None,
    selected: Path | None = None,
    report: Report = None,
    title: Title = None,
    decimal: Literal[".", ","] | None = None,
    lookup: str | None = None,
    as_json: Json = False,
) -> None:
    """Find the routes on a network, and load a demand on them.

    Parameters
    ----------
    network
        A network file, or a GMNS folder.
    demand
        The trips to load. With several times, the flows and their utilisation go by time.
    method
        By default equilibrium if there is a demand at one time and the links have delay
        parameters, logit if --theta is given, and else shortest.
    nodes
        For a table of links: the table of its nodes.
    zone_file
        SUMO's file of zones, or a layer or table of zones to join to the nearest nodes.
    period_hours
        The hours that the demand covers, if capacities are hourly.
    skip_unrouted
        Leave out trips between zones that no route joins, instead of refusing them.
    select_link
        List the pairs that use this link: its id, or "SOURCE->TARGET". Repeat it for a screenline.
    output
        Write the link flows here, as a table, .geojson or .gpkg; without a demand, the routes.
    table
        Write the routing table here: each pair's share on each link.
    skims
        Write each pair's cost here, and its length if links have one, as a table or as .omx.
    selected
        Write the pairs on the selected links here.
    decimal
        The decimal mark, if a file leaves it open.
    lookup
        Which zone ids of an OMX demand to use, if it has several.
    """
    from netrecover.columns import remark
    from netrecover.formats.geojson import check_mappable
    from netrecover.formats.gis.writing import check_map_name
    from netrecover.formats.output import check_outputs, staged
    from netrecover.routing.classes import parse_classes
    from netrecover.routing.loading import Loading
    from netrecover.routing.network import Network
    from netrecover.routing.pairs import demand_series

    inputs = {
        "network": network,
        "demand": demand,
        "nodes": nodes,
        "turns": turns,
        "zones": zone_file,
    }
    mapped = output if demand and output and output.suffix.lower() in _MAPS else None
    output = None if mapped else output
    tables = [output, table, skims, selected]
    check_outputs(tables, inputs.values(), others=[report, mapped], matrices=[skims, selected])
    if selected and not select_link:
        raise nr.InputError("--selected needs a --select-link.")
    vehicles = parse_classes(classes) if classes else None
    graph = nr.read_network(network, nodes, zones=zone_file, turns=turns, decimal=decimal)
    roads = Network.from_graph(graph, length_weight or 0, toll_weight or 0, by_class=bool(classes))
    wanted = None
    if demand is not None:
        wanted = nr.read_demand(
            demand, lookup=lookup, decimal=decimal, classes=list(vehicles or ())
        )
        if "class" in wanted and not vehicles:
            remark(str(demand), "classes added up, as no --class is given")
    inputs_are_read()
    if mapped:
        check_map_name(mapped)
        check_mappable(graph)
    series = wanted is not None and "time" in wanted and wanted["time"].nunique() > 1
    congested = gap is not None or (wanted is not None and roads.has_delays and not series)
    method = method or (
        "logit" if theta is not None else "equilibrium" if congested else "shortest"
    )
    named = None if zones is None else [zone.strip() for zone in zones.split(",")]
    options: dict[str, Any] = {"theta": theta, "gap": gap}
    options["period_hours"] = None if series else period_hours
    routing = nr.route(roads, method, named, classes=vehicles, demand=wanted, **options)

    trips, flows = None, None
    if wanted is not None:
        trips = demand_series(wanted, routing.pairs)[1].mean(axis=0)
        flows = routing.load(
            wanted if series else trips, skip_unrouted=skip_unrouted, period_hours=period_hours
        )
    chosen = routing.select_link(select_link, trips) if select_link else None
    makers = {
        output: routing.to_frame if flows is None else lambda: flows,
        table: routing.to_frame,
        skims: lambda: _skims(routing, bool(roads.length.any())),
        selected: lambda: chosen,
    }
    outputs: dict[Path | None, Any] = {path: make() for path, make in makers.items() if path}
    settings = {"method": method, "zones": named, "classes": classes, **options}
    settings |= {"length_weight": length_weight or None, "toll_weight": toll_weight or None}
    loading = Loading(routing, trips, flows, chosen, tuple(select_link or ()))
    with staged() as stage:
        if mapped and flows is not None:
            nr.write_links(graph, flows, stage(mapped))
        finish(
            loading,
            outputs,
            inputs=inputs,
            report=report,
            as_json=as_json,
            settings=settings,
            title=title,
        )


def _skims(routing: nr.Routing, with_length: bool) -> pd.DataFrame:
    table = routing.costs.to_frame()
    if with_length:
        table["length"] = routing.skim("length").to_numpy()
    return table.reset_index()
