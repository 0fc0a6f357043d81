"""What holds for a whole series, whether it comes as one table or poll by poll."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.errors import InputError
from netrecover.labels import listing, locate
from netrecover.od.capacity import check_counted_loads
from netrecover.od.demand_index import ByPair, DemandIndex
from netrecover.od.inputs import NetworkOrRoutes, RoutingChoice, own_graph, positive
from netrecover.od.measurements.measurements import parse_measurements
from netrecover.od.measurements.places import counts_access_links
from netrecover.od.priors.cell_rules import cell_rules
from netrecover.od.problem import OdProblem, Target
from netrecover.od.series.inputs import TimedFlowsInput
from netrecover.od.series.periods import Period
from netrecover.od.series.schedule import RoutingByTime, Schedule, route_schedule
from netrecover.od.series.times import (
    SAME_STEP,
    clock,
    has_clock,
    hours_of_day,
    understood,
    usual_step,
)
from netrecover.od.series.training import Training
from netrecover.routing.route_model import EquilibriumRoutes
from netrecover.routing.routing import Routing
from netrecover.routing.time_slices import link_times

_HOUR = 3600.0
_INSTANT = 0.005  # trips shorter than this share of a slice take no time


@dataclass(frozen=True, eq=False)
class SeriesModel:
    """The routes, the measurements and the prior of a series.

    Attributes
    ----------
    problem
        Its measurements lie on the links of all stages, and its prior is the mean one.
    timed
        The user's prior at each time, if it changes.
    slice_length
        In the unit of the links' times. 0 makes trips take no time, and None leaves it open.
    step
        What `clock` gains from one slice to the next.
    period_hours, seconds_per_unit
        The hours that a reading covers and the unit of the links' times, if they are known.
    """

    problem: OdProblem
    schedule: Schedule
    training: Training | None
    exact: bool
    causal: bool
    slice_length: float | None
    period_hours: float | None
    seconds_per_unit: float | None
    timed: Array | None = None
    step: float = 0.0

    @property
    def on_roads(self) -> bool:
        """Whether the routes are a model, whose errors the ordinary estimate must allow for."""
        routes = self.problem.routes
        network = routes.base.network
        return routes.congested or (network is not None and network.marked.size > 0)

    @property
    def source(self) -> Literal["given", "training", "gravity", "learned"]:
        """Where the prior comes from."""
        if self.training is not None:
            return "training"
        if self.problem.given_prior is not None:
            return "given"
        return "gravity" if self.on_roads else "learned"

    def with_times(self, times: pd.Index) -> SeriesModel:
        """The model, with the period and the slices that these sorted times imply."""
        moments, unit = clock(times), self.seconds_per_unit
        step, clocked = usual_step(moments), has_clock(understood(times))
        hours, length = self.period_hours, self.slice_length
        if length and unit:
            hours = hours or length * unit / _HOUR
            if clocked and 0 < step < (1 - SAME_STEP) * length * unit:
                raise InputError(
                    f"A slice_length of {length:g} is {length * unit / 60:g} minutes, but the "
                    f"counts are only {step / 60:g} minutes apart."
                )
            step = length * unit if clocked else step
        # Counts that are over an hour apart may well cover only a part of that time.
        if hours is None and clocked and 0 < step <= _HOUR:
            hours = step / _HOUR
        adjoining = clocked and hours and abs(step / _HOUR - hours) < SAME_STEP * hours
        if length is None and unit and adjoining:
            base = self.problem.routes.base
            if base.route_sums(link_times(base)).max() * unit > _INSTANT * step:
                length = step / unit
        return replace(self, period_hours=hours, slice_length=length, step=step)

    def period(
        self, stage: int, typical: Array | None = None, prior: Array | None = None
    ) -> Period:
        """A period of one stage; on roads, with these typical counts and this mean prior."""
        own, hours = self.schedule.stages[stage], self.period_hours or 1.0
        routes, measurements = own.routes, own.own(self.problem.measurements)
        if isinstance(routes, EquilibriumRoutes):
            routes = replace(routes, period_hours=hours)
        calibrated = typical is not None and bool(np.nansum(typical) > 0)
        if calibrated and typical is not None:
            nothing = np.full(len(measurements), np.nan)
            sd = np.where(measurements.kinds == "total", 0.0, nothing)
            measurements = replace(measurements, count=typical, sd=sd, lower=nothing, upper=nothing)
        problem = replace(
            self.problem,
            routes=routes,
            demand=replace(self.problem.demand, _routing=routes.base),
            measurements=measurements,
            given_prior=self.problem.given_prior if prior is None else prior,
            period_hours=hours,
        )
        if calibrated and routes.congested and self.period_hours is None and not self.causal:
            check_counted_loads(problem)
        variance = None if self.training is None else self.training.prior_variance
        length = self.slice_length or 0.0
        return Period(own, problem, calibrated, length, variance, not self.causal)


def open_model(
    network: NetworkOrRoutes,
    places: pd.DataFrame,
    first_time: pd.Index,
    prior: ByPair | None,
    training: TimedFlowsInput | None,
    *,
    routing: RoutingChoice | RoutingByTime | None = None,
    exact: bool = False,
    causal: bool = False,
    slice_length: float | None = None,
    intrazonal: bool | None = None,
    target: Target = "matrix",
    **options: object,
) -> SeriesModel:
    """Route the network, and locate the `places`: a standard table of counts."""
    if prior is not None and training is not None:
        raise InputError("training makes a prior, so give either it or a prior.")
    if intrazonal is None:
        inside = training is not None and training.has_intrazonal
        intrazonal = inside or counts_access_links(places.get("link", ()))
    given: dict[str, Any] = options | {"intrazonal": intrazonal}
    first, schedule = route_schedule(network, prior, routing, first_time, given)
    routes, demand, trips, hours = first
    trained = None if training is None else _train(training, demand)
    trips = trips if trained is None else trained.mean
    measurements = parse_measurements(places, schedule.whole, demand, own_graph(network))
    rules = cell_rules(demand, trips, None)
    problem = OdProblem(routes, demand, measurements, trips, rules=rules, target=target)
    length = slice_length and positive(slice_length, "slice_length")
    if length:
        link_times(routes.base)  # refuse a bare table before the work is done
    unit = None if isinstance(network, Routing | pd.DataFrame) else network.graph.get("time_unit")
    seconds = None if unit is None or routes.base.network is None else _seconds(unit)
    stated = None if options.get("period_hours") is None else hours
    return SeriesModel(problem, schedule, trained, exact, causal, length, stated, seconds)


def _seconds(unit: str) -> float:
    try:
        return float(pd.Timedelta(1, unit).total_seconds())  # type: ignore[arg-type]
    except (ValueError, TypeError):
        raise InputError(
            f"The graph's time_unit must be seconds, minutes or hours, not {unit!r}."
        ) from None


def _train(training: TimedFlowsInput, demand: DemandIndex) -> Training:
    if (unknown := training.unknown(demand.labels)).size:
        raise InputError(
            f"The training flows have pairs that the routing lacks: {listing(unknown)}."
        )
    if training.pairs is None and training.flows.shape[1] != len(demand):
        raise InputError(
            f"Training flows without labels need a column for each of the {len(demand):,} pairs, "
            f"but have {training.flows.shape[1]:,}."
        )
    flows = training.aligned(demand.labels)
    if training.pairs is not None:  # an origin that is never listed was not measured
        listed = locate(demand.zones, training.pairs.unique(0)) >= 0
        flows = np.where(listed[demand.ends[0]], flows, np.nan)
    return Training.completed(flows, hours_of_day(training.times), demand)
