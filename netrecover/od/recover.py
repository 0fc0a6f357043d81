"""`recover_od`: from counts to origin-destination flows."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Unpack, get_args, overload

import numpy as np
import pandas as pd

from netrecover.aliases import CountsLike, VectorLike
from netrecover.columns import counts_table, is_wide
from netrecover.divergence import DivergenceLike, as_divergence
from netrecover.errors import InputError
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.inverse.selection import fit_or_choose, is_auto
from netrecover.labels import listing
from netrecover.od.demand_index import ByPair, SectorsLike, SkimLike
from netrecover.od.estimate import estimate
from netrecover.od.inputs import NetworkOrRoutes, RoutingChoice, positive, route_inputs
from netrecover.od.measurements.length_shares import shares_to_trips
from netrecover.od.measurements.measurements import Measurements, parse_measurements
from netrecover.od.measurements.places import counts_access_links
from netrecover.od.measurements.repeats import merge_repeats
from netrecover.od.priors.cell_rules import CellOptions, cell_rules
from netrecover.od.priors.gravity import zone_sizes
from netrecover.od.problem import OdProblem, Target
from netrecover.od.result import FlowEstimate
from netrecover.parallel import Progress
from netrecover.routing.route_model import RouteOptions
from netrecover.routing.routing import Routing

if TYPE_CHECKING:  # a single estimate starts faster without the code for series
    from netrecover.od.series.result import FlowSeries

_READ_AS_SHARES = (
    "The bands of trip length were read as shares, of the trips that the other evidence gives."
)
_SINGLE_TIME_OPTIONS = (*CellOptions.__annotations__, "sizes", "sectors", "skim")


class OdOptions(RouteOptions, CellOptions, total=False):
    """The further options of `recover_od`. None counts as not given."""

    sizes: VectorLike | pd.DataFrame | None
    sectors: SectorsLike | None
    skim: SkimLike | None
    intrazonal: bool | None


@overload
def recover_od(
    network: NetworkOrRoutes,
    counts: CountsLike,
    prior: ByPair | None = None,
    divergence: DivergenceLike = 0,
    routing: RoutingChoice | None = None,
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
    network: NetworkOrRoutes,
    counts: CountsLike,
    prior: ByPair | None = None,
    divergence: DivergenceLike = 0,
    routing: RoutingChoice | None = None,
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
    network: NetworkOrRoutes,
    counts: CountsLike,
    prior: ByPair | None = None,
    divergence: DivergenceLike = 0,
    routing: RoutingChoice | None = None,
    exact: bool = False,
    total: VectorLike | None = None,
    *,
    target: Target = "matrix",
    causal: bool = False,
    progress: Progress | None = None,
    **options: Unpack[OdOptions],
) -> FlowEstimate | FlowSeries:
    """Estimate the flow between each origin and destination from counts.

    By default the counts may be noisy, in conflict or broken. They show how far they can be
    trusted and how the prior is wrong; the prior is corrected; and the answer is the matrix
    closest to it, in the divergence, that fits the counts as well as they deserve.

    Parameters
    ----------
    network
        A networkx graph, a `Routing`, or a routing table.
    counts
        A table with a `count` per row, or a Series or dict by link. A row names a link (`link`,
        or `source, target`; `two_way` adds the way back), a turn (`source, via, target`), a
        zone total (`origin` or `destination`), a movement (both) or a band of trip lengths
        (`min_cost, max_cost`; in trips or shares).
        Rows of one `group` make a screenline. `sd` gives a count's
        noise, with 0 for exact; `lower` and `upper` give a band that it must lie in. With
        several times, the result is a `FlowSeries`.
    prior
        An earlier matrix: `origin, destination, flow`, a square table, or a Series or dict by
        pair. Pairs that it leaves out, or sets to zero, stay zero. By default a gravity model.
    divergence
        A gamma, a name, a `Divergence`, or "auto" to choose by held-out counts.
    routing
        "shortest", "logit" or "equilibrium"; or a `Routing` or routing table for the graph. By
        default equilibrium where links have delay parameters, and else shortest routes.
    exact
        Meet every count, with the prior as it is given (by default uniform), or refuse.
    total
        The sum of all trips, if it is known.
    target
        "matrix" seeks the true trips, and learns the links' costs with them. "counts" keeps the
        costs as given, so that your own model reproduces the counts as closely as their noise
        allows.
    causal
        For counts over time: use only the past at each time.
    progress
        Called with what is being done and the share that is done.
    **options
        Those below.

    Other Parameters
    ----------------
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
    zones, theta, gap, length_weight, toll_weight
        As in `route`.
    period_hours
        The hours that the counts cover. Capacities and the validation criteria are hourly.

    Returns
    -------
    FlowEstimate or FlowSeries
        A series if the counts cover several times.

    Raises
    ------
    InputError
        If a table is malformed, or names a link or zone that the network lacks.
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
    table = counts_table(counts, keep_wide=True)
    if counts_access_links(table.columns if is_wide(table) else table.get("link", ())):
        given["intrazonal"] = True
    given |= {"routing": routing, "exact": exact, "total": total, "progress": progress}
    if (len(table) if is_wide(table) else table["time"].nunique() if "time" in table else 1) > 1:
        if unused := [name for name in _SINGLE_TIME_OPTIONS if name in given]:
            raise InputError(f"{listing(unused)} is not available for counts over time.")
        from netrecover.od.series.recover import recover_series

        return recover_series(network, table, prior, divergence, causal=causal, **given)
    if causal:
        raise InputError("causal needs counts at several times.")
    problem = _build_problem(network, counts_table(table), prior, given | {"target": target})
    return fit_or_choose(lambda each: FlowEstimate(estimate(problem, each, progress)), divergence)


def _build_problem(
    network: NetworkOrRoutes, table: pd.DataFrame, prior: ByPair | None, options: dict[str, Any]
) -> OdProblem:
    """Parse every table, once."""
    sizes, exact, total = options.pop("sizes", None), options.pop("exact"), options.pop("total")
    if sizes is not None and prior is not None:
        raise InputError("sizes make a gravity prior, so give either them or a prior.")
    target = options.pop("target")
    cells = {name: options.pop(name, None) for name in CellOptions.__annotations__}
    routes, demand, trips, hours = route_inputs(network, prior, **options)
    measurements = parse_measurements(table, routes.base, demand)
    if exact:
        measurements = replace(measurements, sd=np.zeros(len(measurements)))
    if total is not None:
        measurements = measurements.with_total(positive(total, "total"))
    sizes = None if sizes is None else zone_sizes(sizes, demand)
    rules = cell_rules(demand, trips, sizes, **cells)
    graph = None if isinstance(network, Routing | pd.DataFrame) else network.copy()
    problem = OdProblem(
        routes, demand, measurements, trips, sizes, rules, exact, hours, (), target, graph=graph
    )

    def fitted(rest: Measurements) -> np.ndarray:
        solved = estimate(_with_rows(problem, rest), progress=options["progress"])
        return FlowEstimate(solved).fitted.to_numpy()

    has_level = prior is not None or (measurements.kinds != "trip length").any()
    if has_level and (in_trips := shares_to_trips(measurements, table, fitted)) is not measurements:
        return _with_rows(replace(problem, notes=(_READ_AS_SHARES,)), in_trips)
    return _with_rows(problem, measurements)


def _with_rows(problem: OdProblem, rows: Measurements) -> OdProblem:
    measurements, count_rows = merge_repeats(rows)
    return replace(problem, measurements=measurements, count_rows=count_rows)
