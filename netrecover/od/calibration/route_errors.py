"""The routes within calibration: given ones whose errors are allowed for, or learned ones."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from netrecover.arrays import Array
from netrecover.compiled import kernel
from netrecover.od.calibration.cost_effects import CostEffects
from netrecover.od.calibration.error_model import ErrorModel, Response
from netrecover.od.calibration.error_sources import SPREAD, STRAY, SWAPS
from netrecover.od.calibration.posterior import LinearPosterior
from netrecover.od.calibration.stray_traffic import StrayTraffic
from netrecover.od.calibration.variance_components import VarianceComponents
from netrecover.od.problem import OdProblem
from netrecover.routing.choice.equilibrium import JAMMED, equilibrate, foreseen_volumes
from netrecover.routing.choice.sensitivity import Sensitivity
from netrecover.routing.choice.traffic import RouteChoice, Traffic, route_choice
from netrecover.routing.linearization import Linearization
from netrecover.routing.network import Network

_FIRST_SPREAD = 0.15
# What the counts leave unknown of the costs blurs the routes as the travellers' own errors do.
# So the spread is at least this share of the costs' errors, and the flows are a posterior mean.
_UNKNOWN_SHARE = 0.7
_LEAST_SPREAD, _MOST_SPREAD = 0.002, 1.5
_FASTEST_FALL, _FASTEST_RISE = 2.5, 2.0
_LONGEST_COST_STEP = 2.0  # in spreads: further, a logit share is far from linear
_TOLERANCE = 2e-3
_ROUGH_GAP, _LATER_GAP = 1e-4, 1e-8
_PASSES = 400  # over every zone and link, in all rounds
_UNTIED = 0.9999  # of Wardrop's volumes, at which rounding would decide among tied routes
_FEWEST_ROUNDS, _WORK_FOR_ALL_ROUNDS = 3, 1e9  # (zones * links + counts^2) * counts
_WORTH_A_ROUND = 0.03  # of the counts: the fall in their misfit for which a large job goes on
# A wrong cost makes whole flows switch route, which no linear response foresees, and which fitted
# costs only seem to explain. So swaps and stray traffic are at least these multiples of the error.
_SWITCHES = {SWAPS: 3.5, STRAY: 0.7}
_STABLE = 0.01
_SUPERSEDING = 1e6  # where routes are linear, each round outweighs the earlier ones
_QUIET_ROAD = 0.3  # of a usual count: stray traffic is in proportion to the flow plus this


class GivenRoutes:
    """Routes that are kept as they are. What wrong costs would move is still not the matrix's."""

    pace, stable, stalled, rounds = 1.0, True, False, 25

    def __init__(self, problem: OdProblem, model: ErrorModel, trips: Array) -> None:
        self.model, self.routing = model, problem.routes.base
        self.linear = Linearization(self.routing, model.fixed, np.zeros(model.counts.size))
        self.errors, rows = VarianceComponents(), model.measurements
        if (network := self.routing.network) is None or not rows.on_roads.any():
            return
        flows = self.routing.link_flows(trips)
        choice = route_choice(self.routing, flows, np.array(rows.turns), None, _FIRST_SPREAD)
        times = self.routing.link_times[: network.time.size]
        choice = replace(choice, network=network.with_times(times))
        volumes = choice.pcu @ flows.reshape(choice.pcu.size, -1)
        self.effects = effects = CostEffects(choice, volumes)
        choice = choice.rerouted(volumes, effects.errors(model.variances)[0])
        traffic = choice.load(trips, volumes)
        near = Sensitivity(traffic, rows, sp.csr_array((trips.size, 0)))
        rates = effects.rates(traffic, np.zeros((3, times.size)))
        stray = _stray(model, network, flows, self.linear.readings(trips))[1]
        grams = {STRAY: stray, SWAPS: _bundle(model, choice) * near.swaps}
        self.errors = effects.components(near.by_costs, rates) | VarianceComponents(grams=grams)

    def respond(self, trips: Array, done: int) -> Response:
        model, errors = self.model, self.errors
        least = _least(self.effects.errors(model.variances)[1]) if errors.names else {}
        by_columns = self.linear.times(model.columns(trips))
        return Response(self.linear, self.linear.readings(trips), by_columns, errors, least)

    def step(self, trips: Array, posterior: LinearPosterior, pace: float) -> None:
        """Nothing is learned."""

    def precision(self, done: int) -> float:
        return _SUPERSEDING**done


class LearnedRoutes:
    """A stochastic equilibrium whose costs and spread move towards their posterior mode."""

    pace, stable, rounds = 0.7, False, 8
    traffic: Traffic
    sensitivity: Sensitivity

    def __init__(self, problem: OdProblem, model: ErrorModel, trips: Array) -> None:
        self.model, routes = model, problem.routes
        # An ordinary equilibrium is a far better start on a jammed network than free flow.
        # A rough one depends on the order of the nodes, so it is as sharp as its size allows.
        size = len(routes.base.zones) * len(routes.base.links)
        kernel.expect(_PASSES * size)
        self._routes, self._gap = routes.sharpened(), min(1e-18 * size**2, 3e-3)
        self._wardrop = self._routes.assign(
            trips, None, self._gap, proportional=self._gap < _ROUGH_GAP
        )
        flows = self._wardrop.link_flows(trips)
        hours, turns = problem.period_hours, np.array(model.measurements.turns)
        self.choice: RouteChoice = route_choice(
            routes.base, flows, turns, hours if routes.congested else None, _FIRST_SPREAD
        )
        self.volumes = self.choice.pcu @ flows.reshape(self.choice.pcu.size, -1)
        self.effects = CostEffects(self.choice, self.volumes)
        self.values = np.zeros((3, self.volumes.size))
        work = (size + model.counts.size**2) * model.counts.size / _WORK_FOR_ALL_ROUNDS
        self._fewest = max(round(self.rounds / work**0.25), _FEWEST_ROUNDS)
        self._misses: list[float] = []

    @property
    def stalled(self) -> bool:
        """Whether a large job should stop. Most of the gain comes in the first rounds."""
        misses = self._misses
        return len(misses) >= self._fewest and misses[-2] - misses[-1] < _WORTH_A_ROUND

    def respond(self, trips: Array, done: int) -> Response:
        """Find the equilibrium of these trips, and linearise the measurements there."""
        model, choice = self.model, self.choice
        if done:
            del self.traffic, self.sensitivity  # on a regional network they take gigabytes
        # Route sets change in jumps, so the last rounds keep theirs and can settle.
        if done < 0.7 * self.rounds:
            # Wardrop's costs are right on jammed links, where a rough stochastic equilibrium's are
            # not. Sets that were found at wrong costs would lack a way round, and cause a jam.
            sharp = self._wardrop_volumes(trips) if done else self.volumes
            stiffness = choice.stiffness(choice.times(sharp)[1], sharp)
            self.volumes += stiffness / (stiffness + JAMMED) * (sharp - self.volumes)
            self._errors = self.effects.errors(model.variances)[0]
            self.choice = choice = choice.rerouted(_UNTIED * sharp, self._errors)
        self.traffic = traffic = self.settled(trips)
        wider = replace(choice, spread=1.02 * choice.spread).load(trips, traffic.volumes).flows
        self._by_spread = (wider - traffic.flows) / (0.02 * choice.spread)

        self.sensitivity = near = Sensitivity(traffic, model.measurements, model.columns(trips))
        self._misses.append(
            abs(model.counts - near.readings).sum() / (model.counts.sum() + model.usual)
        )
        by_spread = near.of_flows(self._by_spread)
        self._bundle = _bundle(model, choice)
        self._rates = self.effects.rates(traffic, self.values)
        errors = self.effects.components(near.by_costs, self._rates) | VarianceComponents(
            {SPREAD: by_spread[:, None]}, {STRAY: self._stray[1], SWAPS: self._bundle * near.swaps}
        )
        least = _least(self.effects.errors(model.variances)[1])
        rises = self._cost_change(self.values).astype(near.by_costs.dtype)
        explained = near.by_costs @ rises + by_spread * choice.spread
        spread = choice.spread, self._spread_limits
        return Response(
            near.response, near.readings, near.by_columns, errors, least, explained, spread
        )

    def step(self, trips: Array, posterior: LinearPosterior, pace: float) -> None:
        """Move the costs, and foresee the flows of these trips."""
        by_costs = self.sensitivity.by_costs
        gradient = posterior.weights.astype(by_costs.dtype) @ by_costs
        mode = self.effects.mode(gradient, self._rates, self.model.variances)
        step, spread = pace * (mode - self.values), self.choice.spread
        longest = _LONGEST_COST_STEP * spread * np.sqrt(self._errors) + 1e-300
        step = np.clip(step / np.maximum(abs(self._cost_change(step)) / longest, 1), -1, 1)
        blur = self._by_spread * posterior.spread_change
        self._unfelt = self.sensitivity.unfelt(trips, self._cost_change(step)) + blur
        before = self.traffic.pcu_flows
        self.volumes = foreseen_volumes(self.traffic, self._unfelt)
        self.values = self.values + step
        moved = replace(self.choice, spread=spread + posterior.spread_change)
        self.choice = self.effects.applied(moved, self.values)
        self.stable = bool(abs(self.volumes - before).sum() <= _STABLE * before.sum())

    def precision(self, done: int) -> float:
        """The weight of this round's estimate: its routes' blur, and how near it had come."""
        if not self.sensitivity.by_costs.any():
            return _SUPERSEDING**done
        return 1 / (self.choice.spread**2 + self._misses[-1] ** 2 / 4)

    def settled(self, trips: Array) -> Traffic:
        """The equilibrium at the present costs."""
        return equilibrate(self.choice, trips, self.volumes, _TOLERANCE)

    def mean_flows(self, posterior: LinearPosterior) -> Array:
        """The posterior mean flows after the last step, with the swaps and the stray traffic."""
        flows, near = self.traffic.flows, self.sensitivity
        swapped = self.model.variances[SWAPS] * self._bundle * near.swapped(posterior.weights)
        rows = self.model.measurements.link_jacobian(self.sensitivity.readings, flows.ravel())
        mean = self.model.variances[STRAY] * self._stray[0].times(posterior.weights @ rows)
        return np.maximum(near.settled(self._unfelt + swapped) + mean.reshape(flows.shape), 0)

    def network(self) -> Network:
        """The network with the learned costs. Junction delays become part of the links' times."""
        stated, choice = self.effects.network, self.choice
        if not self.sensitivity.by_costs.any():
            return stated
        # A factor on all times changes no route, so the traffic keeps its total free-flow time.
        learned, used = self._free_times(), self.volumes > 0
        before, after = (self.volumes[used] @ each[used] for each in (stated.time, learned))
        return choice.network.with_times(learned * (before / after if after else 1.0))

    def _free_times(self) -> Array:
        """Free-flow times that give the present times with the junction delays."""
        times = self.choice.times(self.volumes)[0]
        factors = 1 + self.choice.extra_costs / np.where(times > 0, times, np.inf)
        return self.choice.network.time * factors

    def _wardrop_volumes(self, trips: Array) -> Array:
        """The volumes if nobody misjudged the learned costs."""
        if self.choice.period_hours is None:
            return self.volumes
        routes = self._routes.with_network(self.choice.network.with_times(self._free_times()))
        self._wardrop = routes.assign(
            trips, self._wardrop, max(self._gap, _LATER_GAP), proportional=False
        )
        return self.choice.pcu @ self._wardrop.link_flows(trips).reshape(self.choice.pcu.size, -1)

    @cached_property
    def _stray(self) -> tuple[StrayTraffic, Array]:
        flows = self.traffic.flows.ravel()
        return _stray(self.model, self.choice.network, flows, self.sensitivity.readings)

    def _cost_change(self, values: Array) -> Array:
        return (self._rates * values).sum(axis=0)

    def _spread_limits(self, variances: dict[str, float]) -> tuple[float, float]:
        spread, unknown = self.choice.spread, self.effects.errors(variances)[1]
        most = min(spread * _FASTEST_RISE, _MOST_SPREAD)
        return min(max(_UNKNOWN_SHARE * unknown, spread / _FASTEST_FALL, _LEAST_SPREAD), most), most


def _least(cost_error: float) -> dict[str, float]:
    return {name: share * cost_error for name, share in _SWITCHES.items()}


def _bundle(model: ErrorModel, choice: RouteChoice) -> float:
    """What turns `Sensitivity.swaps` into the covariance of trips that swap a usual count at once.

    Swaps stand for all that is not linear in the response to costs, as at a tie between routes.
    """
    return model.usual * choice.spread * choice.usual


def _stray(
    model: ErrorModel, network: Network, flows: Array, readings: Array
) -> tuple[StrayTraffic, Array]:
    """Stray traffic beside these flows, and the covariance that it gives the measurements."""
    rows = model.measurements
    counted = rows.link_counts(model.sizes(model.counts, readings))
    sizes = np.where(np.isnan(counted), flows, counted)
    by_class = sizes.reshape(-1, network.time.size)
    shares = by_class.sum(axis=1, keepdims=True) / (sizes.sum() or 1.0) + 1e-9
    stray = StrayTraffic(network, np.square(by_class + _QUIET_ROAD * model.usual * shares).ravel())
    return stray, stray.covariance(rows.link_jacobian(readings, flows))
