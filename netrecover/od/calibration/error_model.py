"""One round of calibration: the sizes of all errors, and the posterior of the linearised model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import scipy.sparse as sp

from netrecover.arrays import Array, Mask, Positions
from netrecover.inverse.linalg.gram import times_sparse
from netrecover.inverse.linalg.positive_definite import Cholesky, conjugate_gradients
from netrecover.od.calibration.error_sources import (
    FLAT,
    OF_PAIRS,
    SPREAD,
    beliefs,
    learnable_share,
    likely_level,
)
from netrecover.od.calibration.outliers import misfit, screen, student_factors
from netrecover.od.calibration.posterior import LinearPosterior
from netrecover.od.calibration.random_effects import find_effects
from netrecover.od.calibration.variance_components import VarianceComponents, learn_variances
from netrecover.od.measurements.measurements import Measurements
from netrecover.od.problem import OdProblem
from netrecover.routing.linearization import Linearization

_ENDS = "trip ends"
_MAX_ROWS_FOR_VARIANCES = 800
# The covariance of the other cells' errors is taken to be diagonal, and then corrected for.
_MAX_EXACT_CELLS = 3000
_SMALL = 0.1  # of a usual count
_IGNORED = 1e6


@dataclass(frozen=True, eq=False)
class Response:
    """The measurements near the present estimate.

    Attributes
    ----------
    readings
        Their values there.
    by_columns
        Their response to each of `ErrorModel.columns`.
    route_errors, least
        The covariance that wrong routes give them, and the least size of some of its sources.
    explained
        The part of the readings that the present cost effects account for.
    spread
        That of route choice, if it is learned; and the limits on the next, given the variances.
    """

    linearization: Linearization
    readings: Array
    by_columns: Array
    route_errors: VarianceComponents = field(default_factory=VarianceComponents)
    least: dict[str, float] = field(default_factory=dict)
    explained: Array | float = 0.0
    spread: tuple[float, Callable[[dict[str, float]], tuple[float, float]]] | None = None


class ErrorModel:
    """The sizes of the errors, and the trust in each count, as they stand from round to round.

    The matrix's errors are an array `logs` with two rows: those that pairs share, and their own.
    """

    def __init__(self, problem: OdProblem, measurements: Measurements) -> None:
        self.measurements, self.counts, prior = measurements, measurements.count, problem.prior
        doubt = np.ones(prior.size) if (given := problem.rules.prior_variance) is None else given
        self.free = (prior > 0) & (doubt > 0)
        mean = np.exp(np.average(np.log(doubt[self.free]), weights=prior[self.free]))
        self.doubt = doubt / mean
        self.effects = find_effects(problem, np.sqrt(self.doubt))
        self.fixed = measurements.operator(problem.routes.base)
        positive = self.counts[self.counts > 0]
        self.usual = float(np.median(positive) if positive.size else prior.max())

        self._seen = self.free & (self.fixed.adjoint(np.ones(self.counts.size)) > 0)
        amount, self._gravity = min(self.counts.size, self._seen.sum()), problem.given_prior is None
        self.beliefs, self._share = beliefs(self._gravity, mean, amount), learnable_share(amount)
        self.variances = {name: belief.expected**2 for name, belief in self.beliefs.items()}
        self.scaling = self._share * self._level(prior)
        self.prior = prior * np.exp(self.scaling * self.effects.column("level"))
        self.coefficients: dict[str, Array] = {}
        importance = self.prior * np.sqrt(self.doubt)
        self._largest = np.argsort(-importance, kind="stable")[:_MAX_EXACT_CELLS]
        self._student = np.ones(self.counts.size)
        self._sample = sample_sites(measurements.sites, _MAX_ROWS_FOR_VARIANCES)
        # Zone totals hint at patterns among the pairs, but on real matrices the hints mislead.
        others = learnable_share(int((measurements.kinds != "zone total").sum()))
        self._across = min(others / self._share, 1.0) if self._share else 1.0
        self._ends_known = bool(in_the_prior(problem, measurements).any())

    def first_logs(self) -> Array:
        """The errors to start from: the prior's holes are filled.

        A hole has almost no traffic, so a model that is linearised there cannot see it. From the
        other side, the counts can confirm the filling or undo it.
        """
        logs = np.zeros((2, self.prior.size))
        if "holes" in self.effects.loadings:
            logs[0] = self._share * self.effects.column("holes")
            self.variances["holes"] += self._share**2
        level = self._level(self.trips(logs))
        logs += level * np.array([self._share * self.effects.column("level"), self._seen])
        logs[1] *= 1 - self._share
        return logs

    @property
    def level_error(self) -> float:
        """The size of the error in the prior's level, as far as the counts could show it."""
        return float(np.hypot(self.scaling, 0.2 * self._share))

    @property
    def in_effect(self) -> dict[str, float]:
        """The variances with which the shared effects correct the prior."""
        return {n: v * (self._across**2 if n in OF_PAIRS else 1) for n, v in self.variances.items()}

    def trips(self, logs: Array) -> Array:
        return self.prior * np.exp(np.maximum(logs.sum(axis=0), -60))

    def columns(self, trips: Array) -> sp.csr_array:
        """The change in trips per unit of each feature, and then per trip of each large cell."""
        cells = sp.eye_array(trips.size, format="csc")[:, self._largest]
        return sp.hstack([self.effects.features.multiply(trips[:, None]), cells], format="csr")

    def cell_variance(self, corrected: Array, variances: dict[str, float]) -> Array:
        """The variance of each pair's own error, per unit of the corrected prior."""
        return np.sum([variances[n] * v for n, v in self._cells(corrected).items()], axis=0)

    def sizes(self, counts: Array, readings: Array) -> Array:
        """What a count's error grows with. The count alone would favour those that err low."""
        return (readings + np.minimum(counts, 2 * readings + self.usual)) / 2

    def noises(self, rows: Measurements, readings: Array) -> tuple[dict[str, Array], Array]:
        """Each measurement's own variance: per unit of each source, and the part that is known."""
        size, unrated = self.sizes(np.nan_to_num(rows.count), readings), np.isnan(rows.sd)
        known = np.fmax(rows.sd**2, rows.repeat_variance)
        known += np.where(rows.sd == 0, 1e-6, 1e-10) * (size + 1e-3 * self.usual) ** 2
        parts = {"counts": size**2, "small counts": size * self.usual, "tiny counts": self.usual**2}
        if (unrated & ~rows.on_roads).any():
            parts["surveys"] = ~rows.on_roads * size**2
        return {name: unrated * part for name, part in parts.items() if unrated.any()}, known

    def update(self, response: Response, logs: Array) -> tuple[Array, LinearPosterior]:
        """Learn the variances, and give the `logs` at the mode of the linearised model."""
        operator, readings = response.linearization.operator, response.readings
        trips, corrected = self.trips(logs), self.prior * np.exp(logs[0])
        misses = misfit(self.counts, readings, _SMALL * self.usual)
        residuals = misses + operator.forward(trips * logs.sum(axis=0)) + response.explained
        noises, known = self.noises(self.measurements, readings)
        # No change in the model's effects would bring traffic to a count that has none.
        reached = response.linearization.readings(self.free.astype(float)) > 0
        ignored = ~reached * _IGNORED * (self.counts + self.usual) ** 2
        noises = {name: self._student * part for name, part in noises.items()}
        matrix = self._matrix_errors(response, trips, corrected)
        components = matrix | response.route_errors | VarianceComponents(diagonals=noises)
        components = components.multiplied_out()
        for name, whole in response.least.items():
            least = self._share * whole
            self.beliefs[name] = self.beliefs[name]._replace(least=least + 1e-30)
            self.variances[name] = max(self.variances[name], least**2)
        self._learn(components.take(self._sample), residuals, known + ignored, readings)

        others = {name: value for name, value in self.variances.items() if name != SPREAD}
        covariance = components.covariance(others, known + ignored)
        inverse = Cholesky(covariance.copy()).inverse()
        step = self._spread_step(response, inverse, residuals)
        if response.spread is not None:
            residuals = residuals - (response.spread[0] + step) * components.roots[SPREAD][:, 0]
        doubt, odds = self._screen(inverse, residuals, readings, np.ones(readings.size, bool))
        levels = components.roots["level"].astype(float)
        pull = self._pull_on_levels(levels, inverse, residuals)
        residuals = residuals - levels @ pull
        weights, cell_variance = inverse @ residuals, self.cell_variance(corrected, self.variances)
        if self._largest.size < trips.size:
            rest = self._small_cells(trips * cell_variance)
            covariance += np.diag(doubt - response.linearization.readings(rest))
            weights, *_ = conjugate_gradients(
                lambda w: covariance @ w + operator.forward(rest * operator.adjoint(w)),
                residuals,
                inverse.dot,
                1e-3,
                20,
            )
        noise = known + VarianceComponents(diagonals=noises).marginal(self.variances)
        rated = ~np.isnan(self.measurements.sd)
        factors = student_factors(self._student, noise, weights, inverse.diagonal())
        self._student = np.where(rated, 1.0, factors)

        gradient = weights @ response.by_columns[:, : self.effects.features.shape[1]]
        in_effect = self.in_effect
        for name, loading in self.effects.loadings.items():
            factors = in_effect[name] * (gradient @ loading) + (pull if name == "level" else 0)
            self.coefficients[name] = loading @ factors
        shared = self.effects.features @ sum(self.coefficients.values())
        values = readings + misses
        mode = np.array([shared, cell_variance * operator.adjoint(weights)])
        return mode, LinearPosterior(values, noise, doubt + ignored, odds, inverse, weights, step)

    def _level(self, trips: Array) -> float:
        """The log factor on the free cells that makes a middling count agree with its flow."""
        loads = self.fixed.forward(trips)
        if not (rows := (self.counts > 0) & (loads > 0)).any():
            return 0.0
        return float(np.median(np.log(self.counts[rows] / loads[rows])))

    def _pull_on_levels(self, roots: Array, inverse: Array, residuals: Array) -> Array:
        """The prior means that give each class's level its posterior mean under `likely_level`."""
        flat, weighted = self.variances["level"], inverse @ roots
        means = self.scaling + flat * residuals @ weighted
        variances = np.maximum(flat - flat**2 * np.vecdot(roots.T, weighted.T), 1e-12)
        likely = self._share * (means if self._gravity else likely_level(means, variances))
        return (likely - means) * flat / variances

    def _cells(self, corrected: Array) -> dict[str, Array]:
        # A plain fit is on the scale of the counts, whatever that of the prior.
        usual = corrected[self.free].mean() ** self._share * self.usual ** (1 - self._share)
        return {"cells": self.doubt * corrected, "small cells": self.doubt * usual}

    def _small_cells(self, values: Array) -> Array:
        values = values.copy()
        values[self._largest] = 0
        return values

    def _matrix_errors(
        self, response: Response, trips: Array, corrected: Array
    ) -> VarianceComponents:
        shared, own = np.hsplit(response.by_columns, [self.effects.features.shape[1]])
        roots = {n: times_sparse(shared, part) for n, part in self.effects.loadings.items()}
        roots |= {name: self._across * roots[name] for name in roots if name in OF_PAIRS}
        diagonals = {}
        for name, part in self._cells(corrected).items():
            roots[name] = own * np.sqrt((trips * part)[self._largest], dtype=own.dtype)
            diagonals[name] = response.linearization.readings(self._small_cells(trips * part))
        return VarianceComponents(roots, diagonals=diagonals)

    def _learn(
        self, components: VarianceComponents, residuals: Array, known: Array, readings: Array
    ) -> None:
        """Broken counts are screened first, or they would pass for a large variance."""
        rows = self._sample
        inverse = Cholesky(components.covariance(self.variances, known[rows])).inverse()
        known = known[rows] + self._screen(inverse, residuals[rows], readings, rows)[0]
        beliefs, start = self.beliefs | {_ENDS: FLAT}, self.variances | {_ENDS: FLAT.expected**2}
        if self._ends_known:
            # A prior that was made from the trip ends fits them, and every count that they imply.
            # As in REML, the variances are learned from what free trip ends cannot explain.
            ends = components.covariance(dict.fromkeys(["origins", "destinations"], 1e2), 0 * known)
            components |= VarianceComponents(grams={_ENDS: ends})
        learned = learn_variances(components, residuals[rows], known, beliefs, start)
        self.variances |= {name: value for name, value in learned.items() if name != _ENDS}

    def _screen(
        self, inverse: Array, residuals: Array, readings: Array, rows: Mask
    ) -> tuple[Array, Array]:
        given = self.counts[rows], readings[rows], _SMALL * self.usual
        return screen(inverse, residuals, *given, self.measurements.sd[rows] != 0)

    def _spread_step(self, response: Response, inverse: Array, residuals: Array) -> float:
        """The step to the spread's posterior mean, within its limits."""
        if response.spread is None:
            return 0.0
        (spread, limits), column = response.spread, response.route_errors.roots[SPREAD][:, 0]
        weighted = inverse @ column
        mean = weighted @ residuals / (1 / self.variances[SPREAD] + weighted @ column)
        return float(np.clip(mean, *limits(self.variances))) - spread


def in_the_prior(problem: OdProblem, rows: Measurements) -> Mask:
    """The zone totals that a gravity prior was made from. Their fit to it proves nothing."""
    made = problem.given_prior is None and problem.sizes is None
    return made & rows.counted & (rows.kinds == "zone total")


def sample_sites(sites: Positions, most: int) -> Mask:
    """At most so many measurements, by whole sites that are spread evenly over their numbers."""
    if sites.size <= most:
        return np.ones(sites.size, dtype=bool)
    draws = sites * (np.sqrt(5) - 1) / 2 % 1
    return draws < max(np.sort(draws)[most], draws.min() + 1e-12)
