"""Origin-destination flows from counts over time."""

from __future__ import annotations

from dataclasses import replace
from typing import Unpack

import numpy as np
import pandas as pd

from netrecover.aliases import VectorLike
from netrecover.divergence import Divergence, DivergenceLike
from netrecover.errors import InputError
from netrecover.inverse.linalg.batched import BatchOperator
from netrecover.inverse.selection import fit_or_choose, is_auto
from netrecover.limits import check_size
from netrecover.od.demand_index import ByPair
from netrecover.od.estimate import estimate
from netrecover.od.inputs import NetworkOrRoutes, RoutingChoice, route_inputs
from netrecover.od.measurements.measurements import check_total, parse_measurements
from netrecover.od.priors.cell_rules import cell_rules
from netrecover.od.problem import OdProblem
from netrecover.od.series import roads
from netrecover.od.series.fitting import Priors, SeriesBatch, fit_series, learn_priors
from netrecover.od.series.gravity import PairLayout
from netrecover.od.series.inputs import read_series, read_timed_prior, read_totals
from netrecover.od.series.loads import fill_gaps
from netrecover.od.series.result import FlowSeries
from netrecover.parallel import Progress
from netrecover.routing.route_model import RouteModel, RouteOptions


def recover_series(
    network: NetworkOrRoutes,
    counts: pd.DataFrame,
    prior: ByPair | None = None,
    divergence: DivergenceLike = 0,
    *,
    routing: RoutingChoice | None = None,
    exact: bool = False,
    total: VectorLike | None = None,
    causal: bool = False,
    intrazonal: bool = False,
    progress: Progress | None = None,
    **route_options: Unpack[RouteOptions],
) -> FlowSeries:
    """The flows at each time of a standard table of counts, long or wide. See `recover_od`."""
    if causal and is_auto(divergence):
        raise InputError("Choosing the divergence looks at all times, so it cannot be causal.")
    readings = read_series(counts, from_first_reading=causal)
    # Times before the first traffic have no flows, whatever is learned from that one.
    first = int(np.argmax((readings.loads.readings > 0).any(axis=1)))
    basis = slice(first, first + 1) if causal else slice(None)
    timed = read_timed_prior(prior, readings)
    if timed is not None:
        prior = timed.as_demand(basis)
    model, demand, mean_prior, hours = route_inputs(
        network, prior, routing, intrazonal=intrazonal, progress=progress, **route_options
    )
    check_size("dense cells", len(readings.times) * len(demand), "The table of times by pairs")
    measurements = parse_measurements(readings.places, model.base, demand)
    loads, routes = readings.loads.take(measurements.table_rows), model.base
    means = roads.mean_counts(measurements, loads.readings[basis])
    rules = cell_rules(demand, mean_prior, None)
    problem = OdProblem(model, demand, means, mean_prior, rules=rules, period_hours=hours)
    if total is not None:
        totals = read_totals(total, readings)
        measurements, loads = (
            measurements.with_total(np.fmax.reduce(totals)),
            loads.with_exact(totals),
        )
        check_total(measurements)
    given = mean_prior if timed is None else timed.aligned(demand.labels)

    trust = None
    zoned = routes.network is not None and routes.network.marked.size > 0
    if model.congested or zoned:
        typical = estimate(problem, progress=progress)
        routes = typical.assignment
        given = given if exact and given is not None else roads.corrected(typical, given)
        trust = None if exact else roads.learned_trust(typical, loads, causal)

    operator, filled = (
        BatchOperator(measurements.operator(routes)),
        fill_gaps(loads.readings, causal),
    )
    if given is None:
        layout = PairLayout(operator, routes.pairs.codes[0], routes.pairs.codes[1], routes.routed)
        priors = learn_priors(layout, filled, causal, progress)
    else:
        shapes, source = np.atleast_2d(given), "gravity" if prior is None else "given"
        priors = Priors(shapes, np.arange(len(loads)) % len(shapes), source)
    if causal:
        operator = BatchOperator(operator.single, sharing=False)

    problem = replace(problem, routes=RouteModel(routes), measurements=measurements)

    def fit(chosen: Divergence) -> FlowSeries:
        posed = SeriesBatch(
            operator, measurements.labels, chosen, readings.times, loads, trust=trust
        )
        solved, flows = fit_series(posed, priors, filled, exact, progress)
        return FlowSeries(readings.times, routes, flows, causal, problem, solved, priors)

    return fit_or_choose(fit, divergence)
