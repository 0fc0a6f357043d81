"""`recover_od`: from counts to origin-destination flows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Unpack, get_args, overload

import pandas as pd

from netrecover.aliases import CountsLike, VectorLike
from netrecover.columns import counts_table, is_stops, is_wide, stops_table
from netrecover.divergence import DivergenceLike, as_divergence
from netrecover.errors import InputError
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.inverse.selection import fit_or_choose, is_auto
from netrecover.labels import listing
from netrecover.od.build import OdInputs, solve_inputs
from netrecover.od.demand_index import ByPair, SectorsLike, SkimLike
from netrecover.od.inputs import (
    NetworkOrRoutes,
    RoutingChoice,
    class_labels,
)
from netrecover.od.measurements.places import counts_access_links
from netrecover.od.periods import FlowPeriods, counts_by_period, recover_periods
from netrecover.od.priors.cell_rules import CellOptions
from netrecover.od.problem import Target
from netrecover.od.result import FlowEstimate
from netrecover.od.transit_line import line_routing
from netrecover.progress import Progress, reporting
from netrecover.routing.classes import Classes
from netrecover.routing.route_model import RouteOptions

if TYPE_CHECKING:  # a single estimate starts faster without the code for series
    from netrecover.od.series.counters import InterfacesLike
    from netrecover.od.series.result import FlowSeries
    from netrecover.od.series.schedule import RoutingByTime

_SINGLE_TIME_OPTIONS = (*CellOptions.__annotations__, "sizes", "sectors", "skim", "classes")
_SERIES_OPTIONS = ("training", "slice_length", "interfaces", "cumulative")


class OdOptions(RouteOptions, CellOptions, total=False):
    """The further options of `recover_od`. None counts as not given."""

    sizes: VectorLike | pd.DataFrame | None
    sectors: SectorsLike | None
    skim: SkimLike | None
    intrazonal: bool | None
    classes: Classes | None
    training: ByPair | None
    slice_length: float | None
    interfaces: InterfacesLike | None
    cumulative: bool | None


@overload
def recover_od(
    network: NetworkOrRoutes | None,
    counts: CountsLike | None = None,
    prior: ByPair | None = None,
    divergence: DivergenceLike = 0,
    routing: RoutingChoice | RoutingByTime | None = None,
    exact: bool = False,
    total: VectorLike | None = None,
    *,
    target: Target = "matrix",
    causal: Literal[True],
    progress: Progress | None = None,
    **options: Unpack[OdOptions],
) -> FlowSeries: ...
@overload
def recover_od(
    network: NetworkOrRoutes | None,
    counts: CountsLike | None = None,
    prior: ByPair | None = None,
    divergence: DivergenceLike = 0,
    routing: RoutingChoice | RoutingByTime | None = None,
    exact: bool = False,
    total: VectorLike | None = None,
    *,
    target: Target = "matrix",
    periods: Mapping[Any, float],
    progress: Progress | None = None,
    **options: Unpack[OdOptions],
) -> FlowPeriods: ...
@overload
def recover_od(
    network: NetworkOrRoutes | None,
    counts: CountsLike | None = None,
    prior: ByPair | None = None,
    divergence: DivergenceLike = 0,
    routing: RoutingChoice | RoutingByTime | None = None,
    exact: bool = False,
    total: VectorLike | None = None,
    *,
    target: Target = "matrix",
    causal: bool = False,
    progress: Progress | None = None,
    **options: Unpack[OdOptions],
) -> FlowEstimate | FlowSeries: ...
@one_blas_thread
def recover_od(
    network: NetworkOrRoutes | None,
    counts: CountsLike | None = None,
    prior: ByPair | None = None,
    divergence: DivergenceLike = 0,
    routing: RoutingChoice | RoutingByTime | None = None,
    exact: bool = False,
    total: VectorLike | None = None,
    *,
    target: Target = "matrix",
    periods: Mapping[Any, float] | None = None,
    causal: bool = False,
    progress: Progress | None = None,
    **options: Unpack[OdOptions],
) -> FlowEstimate | FlowSeries | FlowPeriods:
    """Estimate the flow between each origin and destination from counts.

    By default the counts may be noisy, in conflict or broken. They show how far they can be
    trusted and how the prior is wrong; the prior is corrected; and the answer is the matrix
    closest to it, in the divergence, that fits the counts as well as they deserve.

    Parameters
    ----------
    network
        A networkx graph, a `Routing`, or a routing table. Or, with no `counts`, a public transport
        line: a table of `stop, boardings, alightings` in order of travel.
    counts
        A table with a `count` per row, or a Series or dict by link. A row names a link (`link`,
        `source, target`, or `x, y, heading`; `two_way` adds the way back), a turn (`source, via,
        target`), a zone total (`origin` or `destination`), a movement (both) or a band of trip
        lengths (`min_cost, max_cost`; in trips or shares). Rows of one `group` make a screenline.
        `sd` gives a count's noise, with 0 for exact; `lower` and `upper` give a band that it must
        lie in. Repeated readings of a place are averaged.
    prior
        An earlier matrix: `origin, destination, flow`, a square table, or a Series or dict by
        pair. Pairs that it leaves out, or sets to zero, stay zero, unless the counts need a zone
        that it leaves out altogether. By default a gravity model.
    divergence
        A gamma, a name, a `Divergence`, or "auto" to choose by held-out counts.
    routing
        "shortest", "logit" or "equilibrium"; or a `Routing` or routing table for the graph. By
        default equilibrium where links have delay parameters, and else shortest routes. For
        counts over time, also a dict from a time to the graph or routes that hold from then on.
    exact
        Meet every count, with the prior as it is given (by default uniform), or refuse.
    total
        The sum of all trips, if it is known.
    target
        "matrix" seeks the true trips, and learns the links' costs with them. "counts" keeps the
        costs as given, so that your own model reproduces the counts as closely as their noise
        allows.
    periods
        The hours of each period of the day, by the name that it has in the column `period` of the
        counts and the prior. Each gets its own matrix and routes, on link costs that all share.
    causal
        For counts over time: use only the past at each time.
    progress
        Called with what is being done and the share that is done.
    **options
        Those below.

    Other Parameters
    ----------------
    classes
        A `VehicleClass` by name. All are estimated at once. Counts and the prior have a column
        `class`, or a column per class; a count may be of "car+lgv", or of all vehicles.
    sizes
        For the gravity model: a size per zone, or a table of `zone, production, attraction`.
    sectors
        The sector of each zone. Counts may then name sectors as origins and destinations.
    skim
        What a trip's length is: "cost" at free flow (the default), "length", or a table by pair.
    confidence
        The trust in each pair's prior, relative to 1.
    frozen
        The pairs that keep their prior.
    max_change
        The greatest factor by which a pair may grow or shrink: one number, or a table by pair.
    lower, upper
        Limits on each pair's flow.
    intrazonal
        With no prior: also estimate the trips inside each zone, which zone totals then include.
    training
        For counts over time: true flows at other times, long or wide, to learn the prior from.
    slice_length
        For counts over time: how long each count lasts, in the unit of the links' times. A trip
        then passes a counter in a later slice than it starts in. By default this comes from the
        graph's `time_unit` and the counts' clock times; 0 makes trips take no time.
    interfaces
        For counts over time: the link of each counter, as a dict or a table of `interface, link`.
    cumulative
        For counts over time: whether they are running totals. By default that is recognised.
    zones, theta, gap, length_weight, toll_weight
        As in `route`.
    period_hours
        The hours that the counts cover. Capacities and the validation criteria are hourly.

    Returns
    -------
    FlowEstimate, FlowSeries or FlowPeriods
        A series if the counts cover several times, and periods with `periods`.

    Raises
    ------
    InputError
        If a table is malformed, or names a link, turn, zone or class that the network lacks; or
        if loads are far beyond capacity and `period_hours` is not given.
    InfeasibleError
        If exact counts, bands and limits conflict. Its `rows` name them.

    Examples
    --------
    >>> import networkx as nx
    >>> import netrecover as nr
    >>> line = nx.DiGraph([("a", "b"), ("b", "c")])
    >>> prior = {("a", "b"): 10, ("a", "c"): 10, ("b", "c"): 10}
    >>> od = nr.recover_od(line, {("a", "b"): 60, ("b", "c"): 60}, prior, exact=True)
    >>> od.x.round(1).tolist()
    [20.0, 40.0, 20.0]
    """
    if unknown := [name for name in options if name not in OdOptions.__annotations__]:
        raise TypeError(f"recover_od() got an unexpected keyword argument {unknown[0]!r}")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if target not in get_args(Target):
        raise InputError(f"Unknown target {target!r}. Choose from {listing(get_args(Target))}.")
    if not is_auto(divergence):
        as_divergence(divergence)  # refuse a wrong one before the work is done
    if counts is None or network is None:
        counts = network if counts is None else counts
        if not is_stops(counts):
            raise InputError(
                "Give a network and counts, or a table of stop, boardings, alightings."
            )
        network = line_routing(stops_table(counts))
    classes = class_labels(given.get("classes"), network, routing)
    if isinstance(given.get("period_hours"), Mapping):
        raise InputError("period_hours is one number. Give the hours by name as periods.")
    if periods is None:
        table = counts_table(counts, keep_wide=True, classes=classes)
    else:
        table = counts_by_period(counts, periods, classes)
    given["routing"] = routing
    if (len(table) if is_wide(table) else table["time"].nunique() if "time" in table else 1) > 1:
        if unused := [name for name in _SINGLE_TIME_OPTIONS if name in given]:
            raise InputError(f"{listing(unused)} is not available for counts over time.")
        from netrecover.od.series.recover import recover_series

        given |= {"exact": exact, "total": total, "causal": causal}
        with reporting(progress):
            return recover_series(network, table, prior, divergence, target=target, **given)
    timed = [name for name in _SERIES_OPTIONS if given.pop(name, False) is not False]
    if timed := timed + ["causal"] * causal + ["A routing by time"] * isinstance(routing, Mapping):
        raise InputError(f"{timed[0]} needs counts at several times.")
    table = counts_table(table) if is_wide(table) else table
    if counts_access_links(table.get("link", ())):
        given.setdefault("intrazonal", True)
    inputs = OdInputs(network, table, prior, given, exact, total, target)
    with reporting(progress):
        if periods is not None:
            return fit_or_choose(lambda each: recover_periods(inputs, periods, each), divergence)
        return fit_or_choose(lambda each: FlowEstimate(solve_inputs(inputs, each)), divergence)
