"""One round of learning: the sources of error at the latest trips, their sizes, and the mode."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from netrecover.arrays import Array, Mask, Positions
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.inverse.operators import Operator, scatter
from netrecover.od.calibration.outliers import find_broken
from netrecover.od.calibration.posterior import LinearPosterior
from netrecover.od.calibration.random_effects import EXPECTED, RandomEffects, find_patterns
from netrecover.od.calibration.variance_components import (
    VarianceComponents,
    VariancePrior,
    learn_variances,
)
from netrecover.od.problem import OdProblem
from netrecover.od.sensitivity import route_errors
from netrecover.routing.linearization import Linearization

FEWEST_TO_LEARN = 8
_MAX_ROWS = 5000
_MAX_ROWS_FOR_VARIANCES = 1000
_DEGREES_OF_FREEDOM = 5.0

# The relative standard deviations that are expected before any count is seen. A cell's error is
# in proportion to it, or to its root; the two figures are for a user's prior and for our own.
_CELLS = {"cells": (0.25, 0.3), "small cells": (0.15, 0.3)}
# A count's error is in proportion to it, to its root, or constant. Surveys may have more.
_NOISE = {"counts": 0.025, "small counts": 0.01, "tiny counts": 0.002, "surveys": 0.05}
_ROUTES = 0.02
_ROUTES_WITHOUT_DELAYS = 0.1
# Flows at equilibrium have kinks, so no linear model of them is trusted further than this.
_KINKS = 0.005


class ErrorModel:
    """The sizes of the errors, and the trust in each count, as they stand from round to round."""

    def __init__(self, problem: OdProblem, fixed: Operator) -> None:
        measurements, prior, doubt = (
            problem.measurements,
            problem.prior,
            problem.rules.prior_variance,
        )
        self.problem, self.measurements, self.prior = problem, measurements, prior
        self.doubt = np.ones(prior.size) if doubt is None else doubt
        self.counts = np.nan_to_num(measurements.count)
        self.free = (prior > 0) & (self.doubt > 0)
        self.seen = measurements.counted & (fixed.forward(self.free.astype(float)) > 0)
        unknowns = np.count_nonzero(self.free & (fixed.adjoint(self.seen.astype(float)) > 0))
        amount = min(int(self.seen.sum()), int(unknowns))
        self.few = amount < FEWEST_TO_LEARN
        self.patterns = RandomEffects.none(prior.size)
        if not self.few:
            self.patterns = find_patterns(problem, prior, self.doubt**0.5)
        positive = self.counts[self.seen & (self.counts > 0)]
        self.usual = float(np.median(positive) if positive.size else prior.max() or 1.0)
        self.expected = self._expected(amount)
        self.variances = {name: belief.expected**2 for name, belief in self.expected.items()}
        self._tails, self._surprise = np.ones(len(measurements)), np.zeros(len(measurements))
        self._routes: Array | None = None
        self._weighed = _sample(measurements.counted, measurements.sites, _MAX_ROWS)

    def first_logs(self, fixed: Operator) -> Array:
        """Log factors on the prior to start from: its holes filled, and the level of the counts.

        A hole has almost no traffic, so a model that is linearised there cannot see it. From the
        other side, the counts can confirm the filling or undo it.
        """
        rows, logs = self.seen & (self.counts > 0), np.zeros(self.prior.size)
        if self.few or not rows.any():
            return logs
        if "holes" in self.variances:
            logs = self.patterns.column("holes")
            self.variances["holes"] = 1.0
        loads = fixed.forward(self.prior * np.exp(logs))
        level = float(np.median(np.log(self.counts[rows] / loads[rows])))
        self.variances["level"] += level**2
        return logs + level * self.patterns.column("level")

    def note_surprise(self, misses: Array) -> None:
        """Trust the linear model less where it failed to foresee the re-assigned flows."""
        self._surprise = (self._surprise + misses**2) / 2

    def prior_variance(self, corrected: Array) -> Array:
        """The variance of each pair's own error, per unit of the corrected prior."""
        parts = self._scatters(corrected)
        return np.sum([self.variances[name] * part for name, part in parts.items()], axis=0)

    def update(self, response: Linearization, logs: Array) -> tuple[Array, LinearPosterior]:
        """The log errors, of the patterns and of the cells, at the mode of the linear model."""
        corrected = self.prior * np.exp(logs[0])
        trips = corrected * np.exp(np.maximum(logs[1], -60))
        fitted = response.readings(trips)
        residuals = self.counts - fitted + response.operator.forward(trips * logs.sum(axis=0))
        noises, known = self._noises(fitted)
        rows = self._weighed & (response.readings(self.free.astype(float)) > 0)
        sources = self._sources(response, corrected, trips, fitted, noises).take(
            rows[self._weighed]
        )

        broken = self._far_off(fitted)
        broken[rows] = self._screen(sources, known[rows], residuals, fitted, rows)
        used = rows & ~broken
        sources = sources.take(~broken[rows])
        self._learn(sources, known, residuals, used)
        noise = self._tails * (known + sum(self.variances[n] * part for n, part in noises.items()))
        inverse = Cholesky(sources.shared(self.variances) + np.diag(noise[used])).inverse()
        weights = inverse @ residuals[used]
        self._widen_tails(used, noise[used] * (weights**2 - inverse.diagonal()))

        coefficients = {
            name: loading @ (self.variances[name] * weights @ sources.roots[name])
            for name, loading in self.patterns.loadings.items()
        }
        features, weights = self.patterns.features, scatter(weights, used)
        shared = features @ sum(coefficients.values(), np.zeros(features.shape[1]))
        cells = self.prior_variance(corrected) * response.operator.adjoint(weights)
        routes = sources.grams.get("routes")
        routes = None if routes is None else self.variances["routes"] * routes
        counts = self.measurements.count
        posterior = LinearPosterior(
            counts, fitted, noise, broken, weights, used, inverse, routes, coefficients
        )
        return np.array([shared, cells]), posterior

    def _expected(self, amount: int) -> dict[str, VariancePrior]:
        own = int(self.problem.given_prior is None)
        sizes = {
            n: VariancePrior(EXPECTED[n][own], EXPECTED[n][2], True) for n in self.patterns.loadings
        }
        cells = {"small cells": (0.5, 0.5)} if self.few else _CELLS
        sizes |= {name: VariancePrior(size[own], of_prior=True) for name, size in cells.items()}
        # A handful of counts cannot show their own noise, and are then taken at their word.
        distrust = min(1.0, max(amount, 1) / (2 * FEWEST_TO_LEARN)) ** 2
        sizes |= {name: VariancePrior(distrust * size) for name, size in _NOISE.items()}
        if self.measurements.on_roads[self.seen & np.isnan(self.measurements.sd)].all():
            del sizes["surveys"]
        if (
            not self.few
            and self.problem.routes.base.network is not None
            and not len(self.problem.demand.classes)
        ):
            routes = _ROUTES_WITHOUT_DELAYS if self.problem.routes.ignores_delays else _ROUTES
            sizes["routes"] = VariancePrior(distrust * routes)
        return sizes

    def _scatters(self, corrected: Array) -> dict[str, Array]:
        if self.few:  # the plain divergence, on the scale of the counts and not of the prior
            return {"small cells": self.doubt * self.usual}
        usual = corrected[self.free].mean()
        return {"cells": self.doubt * corrected, "small cells": self.doubt * usual}

    def _sizes(self, fitted: Array) -> Array:
        """What a count's error grows with. The count alone would favour those that err low."""
        return self.counts if self.few else (fitted + np.minimum(self.counts, 2 * fitted)) / 2

    def _noises(self, fitted: Array) -> tuple[dict[str, Array], Array]:
        """Each measurement's own variance: per unit of each source, and the part that is known."""
        size, measurements = self._sizes(fitted), self.measurements
        known = np.fmax(measurements.sd**2, measurements.repeat_variance)
        known += np.where(measurements.sd == 0, 1e-6, 1e-10) * (size + 1e-3 * self.usual) ** 2
        if self.problem.routes.congested:
            kinks = measurements.on_roads * _KINKS**2 * size * (size + self.usual) / 2
            known += self._surprise + kinks
        noises = {
            "counts": size**2,
            "small counts": size * self.usual,
            "tiny counts": self.usual**2,
            "surveys": ~measurements.on_roads * size**2,
        }
        unrated = np.isnan(measurements.sd)
        return {n: unrated * part for n, part in noises.items() if n in self.expected}, known

    def _sources(
        self,
        response: Linearization,
        corrected: Array,
        trips: Array,
        fitted: Array,
        noises: dict[str, Array],
    ) -> VarianceComponents:
        rows, patterns = self._weighed, self.patterns
        operator = response.operator.take(rows, np.ones(trips.size, dtype=bool))
        grams = {n: operator.gram(trips * part) for n, part in self._scatters(corrected).items()}
        if "routes" in self.expected:
            grams["routes"] = self._route_errors(response, trips, fitted)
        roots = {}
        if patterns.loadings:
            moves = response.times(patterns.features.multiply(trips[:, None]).tocsr())[rows]
            roots = {name: moves @ loading for name, loading in patterns.loadings.items()}
        return VarianceComponents(roots, grams, {name: part[rows] for name, part in noises.items()})

    def _route_errors(self, response: Linearization, trips: Array, fitted: Array) -> Array:
        """Their correlation is found once, and then scaled to the latest flows."""
        # Errors of an equilibrium stay on the busy roads. Beside fixed routes any road may fill,
        # and the counts show which have.
        rows, congested = self._weighed, self.problem.routes.congested
        least = (0.1 if congested else 0.7) * self.usual
        if self._routes is None:
            flows = response.routing.link_flows(trips)
            carriers = self.measurements.link_jacobian(fitted, flows)[rows]
            if not congested:
                counted = np.minimum(
                    self.measurements.link_counts(self.measurements.count), 3 * (flows + least)
                )
                flows = np.where(np.isnan(counted), flows, (flows + counted) / 2)
            assert response.routing.network is not None
            covariance = route_errors(response.routing.network, carriers, (flows + least) ** 2)
            self._routes = covariance / np.outer(fitted[rows] + least, fitted[rows] + least)
        sizes = ((self._sizes(fitted) + least) * (self.measurements.sd != 0))[rows]
        return self._routes * np.outer(sizes, sizes)

    def _far_off(self, fitted: Array) -> Mask:
        """Among counts too many to weigh, those far from the flow that the others give them."""
        rest = self.measurements.counted & ~self._weighed & (self.measurements.sd != 0)
        low, high = np.minimum(self.counts, fitted), np.maximum(self.counts, fitted)
        return rest & (fitted > 0) & (high > 4 * low + 0.25 * self.usual)

    def _screen(
        self, sources: VarianceComponents, known: Array, residuals: Array, fitted: Array, rows: Mask
    ) -> Mask:
        variances = dict(self.variances)
        if self.few:  # only other counts may outvote a count, and the prior has no say
            variances["small cells"] *= 1e4
        covariance = sources.shared(variances) + np.diag(sources.own(variances) + known)
        values = residuals[rows], self.counts[rows], fitted[rows], self.measurements.sd[rows] != 0
        return find_broken(Cholesky(covariance).inverse(), *values, margin=float(self.few))

    def _learn(
        self, sources: VarianceComponents, known: Array, residuals: Array, used: Mask
    ) -> None:
        some, tails = _sample(used, self.measurements.sites, _MAX_ROWS_FOR_VARIANCES), self._tails
        if some.any():
            widened = {name: tails[used] * part for name, part in sources.diagonals.items()}
            sources = replace(sources, diagonals=widened).take(some[used])
            self.variances = learn_variances(
                sources, residuals[some], (tails * known)[some], self.expected, self.variances
            )

    def _widen_tails(self, used: Mask, excess: Array) -> None:
        """Noise has Student's tails: a count that strays gets a wider spread of its own."""
        if not self.few:
            squares = self._tails[used] * (1 + excess)
            wider = (_DEGREES_OF_FREEDOM + squares) / (_DEGREES_OF_FREEDOM + 1)
            self._tails[used] = np.where(np.isnan(self.measurements.sd[used]), wider, 1.0)


def _sample(rows: Mask, sites: Positions, most: int) -> Mask:
    """At most so many of the rows, in short runs of sites, which keep neighbours together."""
    if rows.sum() <= most:
        return rows
    runs = np.random.default_rng(0).permutation(sites.max() // 6 + 1)[sites // 6]
    return rows & (runs < np.sort(runs[rows])[most])
