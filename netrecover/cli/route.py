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
    TollWeight,
    Zones,
    finish,
    progress_bar,
)

if TYPE_CHECKING:
    import pandas as pd

Method = Literal["shortest", "logit", "equilibrium"]


def route(
    network: Path,
    demand: Path | None = None,
    *,
    method: Annotated[Method | None, Parameter(name=["--method", "--routing"])] = None,
    zones: Zones = None,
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
        The trips to load.
    method
        By default equilibrium if there is a demand and the links have delay parameters, logit
        if --theta is given, and else shortest.
    period_hours
        For equilibrium: the hours that the demand covers, if capacities are hourly.
    skip_unrouted
        Leave out trips between zones that no route joins, instead of refusing them.
    select_link
        List the pairs that use this link: its id, or "SOURCE->TARGET". Repeat it for a screenline.
    output
        Write the link flows here, as a table or as .geojson; without a demand, the routing table.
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
    from netrecover.formats.output import check_outputs, staged
    from netrecover.routing.loading import Loading
    from netrecover.routing.network import Network
    from netrecover.routing.pairs import demand_vector

    inputs = {"network": network, "demand": demand}
    mapped = output if demand and output and output.suffix.lower() == ".geojson" else None
    output = None if mapped else output
    check_outputs([output, table, skims, selected], inputs.values(), others=[report, mapped])
    if selected and not select_link:
        raise nr.InputError("--selected needs a --select-link.")
    graph = nr.read_network(network, decimal=decimal)
    roads = Network.from_graph(graph, length_weight or 0, toll_weight or 0)
    wanted = None if demand is None else nr.read_demand(demand, lookup=lookup, decimal=decimal)
    congested = gap is not None or (wanted is not None and roads.has_delays)
    method = method or (
        "logit" if theta is not None else "equilibrium" if congested else "shortest"
    )
    named = None if zones is None else [zone.strip() for zone in zones.split(",")]
    options: dict[str, Any] = {"theta": theta, "gap": gap, "period_hours": period_hours}
    with progress_bar() as progress:
        routing = nr.route(roads, method, named, demand=wanted, progress=progress, **options)

    trips = None if wanted is None else demand_vector(wanted, routing.pairs)
    flows = None if trips is None else routing.load(trips, skip_unrouted=skip_unrouted)
    chosen = routing.select_link(select_link, trips) if select_link else None
    makers = {
        output: routing.to_frame if flows is None else lambda: flows,
        table: routing.to_frame,
        skims: lambda: _skims(routing, bool(roads.length.any())),
        selected: lambda: chosen,
    }
    outputs: dict[Path | None, Any] = {path: make() for path, make in makers.items() if path}
    settings = {"method": method, "zones": named, **options}
    settings |= {"length_weight": length_weight or None, "toll_weight": toll_weight or None}
    loading = Loading(routing, trips, flows, chosen)
    with staged() as stage:
        if mapped and flows is not None:
            nr.write_geojson(graph, flows, stage(mapped))
        finish(loading, outputs, inputs=inputs, report=report, as_json=as_json, settings=settings)


def _skims(routing: nr.Routing, with_length: bool) -> pd.DataFrame:
    table = routing.costs.to_frame()
    if with_length:
        table["length"] = routing.skim("length").to_numpy()
    return table.reset_index()
