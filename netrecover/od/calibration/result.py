"""What calibration hands to the divergence fit, and how its last round gives that."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netrecover.arrays import Array, Mask
from netrecover.inverse.operators import scatter
from netrecover.od.calibration.cross_validation import Influence
from netrecover.od.calibration.error_model import ErrorModel, Response, in_the_prior
from netrecover.od.calibration.error_sources import SPREAD, cautious
from netrecover.od.calibration.link_flows import best_traffic
from netrecover.od.calibration.outliers import broken_log_odds, log_gross
from netrecover.od.calibration.posterior import LinearPosterior
from netrecover.od.calibration.random_effects import RandomEffects
from netrecover.od.calibration.route_errors import GivenRoutes, LearnedRoutes
from netrecover.od.calibration.variance_components import VarianceComponents
from netrecover.od.problem import OdProblem
from netrecover.routing.choice.traffic import Traffic
from netrecover.routing.linearization import DiversionOperator, Linearization, on_fixed_routes
from netrecover.routing.network import Network


@dataclass(frozen=True, eq=False)
class Calibration:
    """What the counts taught, in the terms of the last, divergence fit.

    Attributes
    ----------
    response
        The measurements as that fit sees them.
    level
        The log of the factor by which the trips that may change grew in all.
    prior, prior_variance
        The prior as the shared effects correct it, and each pair's own variance per unit of it.
    interval_variance, interval_deviations
        The pairs' own variance and the shared effects' sizes for intervals, which are wider.
    noise, route_variance
        The variance of each measurement's own error, and that of the route error left in it.
    slack
        What that fit adds to the noise, where a count is in doubt or the routes cannot carry it.
    detours
        The part of each measurement that is not the matrix's to explain.
    broken
        The counts that are left out.
    weights
        The inverse covariance times the residuals: the multipliers to start from.
    held_out
        Each measurement's flow when a fifth of the sites, its own among them, are left out.
    left_out
        Each count's `residual`, `z` and `leverage` when it alone is left out.
    influence
        How to undo what some counts taught; None if they shaped neither prior nor routes.
    deviations
        The learned size of each source of error, as a relative standard deviation.
    corrections
        How much each shared effect changed a usual trip's pair, in logs.
    traffic, network
        The learned routes and costs, or None if the routes are given.
    """

    response: Linearization
    level: float
    prior: Array
    prior_variance: Array
    interval_variance: Array
    interval_deviations: dict[str, float]
    noise: Array
    slack: Array
    route_variance: Array
    detours: Array
    broken: Mask
    weights: Array
    held_out: Array
    left_out: dict[str, Array]
    effects: RandomEffects
    influence: Influence | None
    deviations: dict[str, float]
    corrections: dict[str, float]
    traffic: Traffic | None
    network: Network | None

    @property
    def sd(self) -> Array:
        """Each measurement's deviation from what the true matrix would put on these routes."""
        return np.sqrt(self.noise + self.route_variance)

    @property
    def dispersion(self) -> float:
        """The `prior_variance` of a usual trip's pair."""
        weights = self.prior * (self.prior_variance > 0)
        return float(np.average(self.prior_variance, weights=weights)) if weights.any() else 1.0


class _Terms(NamedTuple):
    """The parts of a `Calibration` that depend on the kind of routes, for the weighed counts."""

    response: Linearization
    prior: Array
    weights: Array
    detours: Array
    slack: Array


@dataclass(frozen=True, eq=False)
class LastRound:
    """The last round, from which the `Calibration` of all measurements is drawn."""

    problem: OdProblem
    model: ErrorModel
    roads: GivenRoutes | LearnedRoutes
    response: Response
    posterior: LinearPosterior
    weighed: Mask

    def calibration(self, logs: Array) -> Calibration:
        """For these errors of the matrix."""
        model, posterior, roads = self.model, self.posterior, self.roads
        trips, corrected = model.trips(logs), model.prior * np.exp(logs[0])
        if isinstance(roads, LearnedRoutes):
            held_out = posterior.held_out(model.measurements.sites)
            traffic = best_traffic(roads, trips, posterior, held_out)
            network, terms = roads.network(), self._learned(traffic, logs)
            trips = traffic.trips
        else:
            errors = self.response.route_errors.covariance(model.variances, 0 * model.counts)
            held_out = posterior.held_out(model.measurements.sites, errors)
            detours = errors @ posterior.weights + model.counts - posterior.values
            base = self.problem.on_base_routes
            traffic, network = None, None
            terms = _Terms(base, corrected, posterior.weights, detours, posterior.doubt)

        flows = terms.response.operator.forward(trips) + terms.response.offset
        noise, route_variance, broken = self._all_rows(np.maximum(flows, 0))
        left_out = {n: self._scattered(part, np.nan) for n, part in posterior.left_out().items()}
        left_out["residual"] += self._scattered(model.counts - posterior.values)
        effects = {name: model.effects.features @ b for name, b in model.coefficients.items()}
        effects["level"] += model.scaling * model.effects.column("level")
        shares, cell_variance = (
            corrected / corrected.sum(),
            model.cell_variance(corrected, model.variances),
        )
        by_features = self.response.by_columns[:, : model.effects.features.shape[1]].copy()
        sizes, on_roads = (
            model.variances | {"level": model.level_error**2},
            model.measurements.on_roads,
        )
        wide = cautious(sizes, on_roads.size, 1 - on_roads.mean())
        return Calibration(
            response=terms.response,
            level=float(np.log(trips[model.free].sum() / self.problem.prior[model.free].sum())),
            prior=terms.prior,
            prior_variance=cell_variance,
            interval_variance=model.cell_variance(corrected, wide),
            interval_deviations={name: wide[name] ** 0.5 for name in effects},
            noise=noise,
            slack=self._scattered(terms.slack),
            route_variance=route_variance,
            detours=self._scattered(terms.detours * ~model.measurements.hard),
            broken=broken,
            weights=self._scattered(terms.weights),
            held_out=self._honest(np.where(broken, flows, np.nan), held_out),
            left_out=left_out,
            effects=model.effects,
            influence=Influence(
                self.weighed,
                posterior,
                model.effects,
                model.in_effect,
                by_features,
                cell_variance * trips,
            ),
            deviations=self._deviations(),
            corrections={name: float(np.sqrt(shares @ each**2)) for name, each in effects.items()},
            traffic=traffic,
            network=network,
        )

    def _learned(self, traffic: Traffic, logs: Array) -> _Terms:
        """Terms at which the entropy fit gives this traffic's trips, where it meets the counts."""
        model, posterior, rows = self.model, self.posterior, self.problem.measurements
        response = on_fixed_routes(rows, traffic.routing, traffic.trips)
        flows = response.operator.forward(traffic.trips)
        prior, weights = traffic.trips * np.exp(-np.maximum(logs[1], -60)), posterior.weights
        if not self.weighed.all() or (rows.hard & rows.on_roads).any():
            # What must be met, or had no say yet, is fitted on the routes as they now are.
            prior, weights = traffic.trips, np.zeros(weights.size)
        elif isinstance(shifting := self.response.linearization.operator, DiversionOperator):
            offset = flows - shifting.forward(traffic.trips)
            response = Linearization(traffic.routing, shifting, offset, traffic.trips)
        # What the routes could not carry is left to the cells, as far as it is small.
        on_roads = model.measurements.on_roads
        slack = posterior.doubt + on_roads * (posterior.flows - flows[self.weighed]) ** 2
        detours = model.counts - posterior.flows - (posterior.noise + slack) * weights
        return _Terms(response, prior, weights, on_roads * detours, slack)

    def _all_rows(self, flows: Array) -> tuple[Array, Array, Mask]:
        """Noise, route variance and breakage. Counts that were not weighed are like the others."""
        model, posterior, rows = self.model, self.posterior, self.problem.measurements
        parts, known = model.noises(rows, flows)
        noise = known + VarianceComponents(diagonals=parts).marginal(model.variances)
        sizes = model.sizes(np.nan_to_num(rows.count), flows) + 0.1 * model.usual
        variances = {name: value for name, value in model.variances.items() if name != SPREAD}
        routes = np.zeros(model.counts.size) + self.response.route_errors.marginal(variances)
        routes = np.minimum(routes, 1 / posterior.inverse.diagonal())
        usual = np.median(routes / sizes[self.weighed] ** 2)
        others = usual * sizes**2 * rows.on_roads
        surprise = np.median(1 / posterior.inverse.diagonal() / sizes[self.weighed] ** 2)
        odds = broken_log_odds(np.nan_to_num(rows.count), flows, np.sqrt(surprise) * sizes)
        broken = rows.counted & (rows.sd != 0) & (flows > 0) & (odds > 0)
        broken[self.weighed] = posterior.broken
        broken &= log_gross(np.nan_to_num(rows.count), flows) > -1  # the estimate may yet agree
        noise = np.where(self.weighed, self._scattered(posterior.noise), noise + others)
        return noise * (rows.sd != 0), self._scattered(routes) * (rows.sd != 0), broken

    def _honest(self, others: Array, held_out: Array) -> Array:
        """No prediction is given for a zone total that the gravity prior was made from."""
        others[self.weighed] = held_out
        return np.where(in_the_prior(self.problem, self.problem.measurements), np.nan, others)

    def _deviations(self) -> dict[str, float]:
        model = self.model
        noises = model.noises(model.measurements, self.response.readings)[0]
        names = [*model.effects.loadings, "cells", "small cells"]
        names += [*self.response.route_errors.names, *noises]
        deviations = {name: model.variances[name] ** 0.5 for name in names}
        deviations["level"] = model.level_error
        if isinstance(self.roads, LearnedRoutes):
            deviations[SPREAD] = self.roads.choice.spread
        return deviations

    def _scattered(self, values: Array, fill: float = 0.0) -> Array:
        return np.where(self.weighed, scatter(values, self.weighed), fill)
