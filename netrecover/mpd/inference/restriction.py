"""Fitting under linear restrictions: the tests and the profile intervals that rest on it."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np

from netrecover.arrays import Array
from netrecover.divergence import CressieRead
from netrecover.errors import InfeasibleError, InputError
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.mpd.estimation.multistart import search
from netrecover.mpd.estimation.profile import ProfilePoint
from netrecover.mpd.estimation.tilt import gel_criterion
from netrecover.mpd.inference.sandwich import Sandwich
from netrecover.mpd.inference.uncertainty import Uncertainty
from netrecover.mpd.model.whitening import complement, independent

_FAR = 1e5  # standard errors, beyond which a limit counts as infinite


class Restriction:
    """The hypothesis `matrix @ params = values`, for any values, beside an unrestricted fit."""

    def __init__(self, sandwich: Sandwich, matrix: Array) -> None:
        profile = sandwich.profile
        self.sandwich, self.model, self.matrix = sandwich, profile.model, matrix
        self.rows = matrix @ self.model.basis
        if len(independent(self.rows.T)) < len(matrix):
            raise InputError("The restrictions bear on a parameter that one unit fixes exactly.")
        self.profile = replace(profile, free=complement(np.linalg.qr(self.rows.T)[0].T).T)
        self.centre = matrix @ self.model.params(sandwich.estimate.position)
        self.covariance = sandwich.covariance.mapped(self.rows).matrix()
        self.size = sandwich.effective_size(self.rows @ sandwich.influence)

    def scale(self, gap: Array, uncertainty: Uncertainty) -> float:
        """The Wald statistic over LR's own quadratic approximation, in the direction of `gap`.

        LR times this is chi-squared to first order whenever the Wald statistic is, as Pace, Salvan
        and Sartori showed for composite likelihoods. It keeps the skewness of the profile.
        Each over-identifying moment inflates the jackknife as a regressor inflates HC3, and that
        factor is divided out.
        """
        estimate, gap = self.sandwich.estimate, gap if gap.any() else np.ones_like(gap)
        criterion, shrink = gel_criterion(estimate.tilt.distance, self.profile.divergence)
        # The criterion is a function of the distance, with this derivative.
        slope = (1 - (self.profile.divergence.nearest_gamma + 1) * criterion) / shrink
        slope = slope if isinstance(self.profile.divergence, CressieRead) else 1.0
        inverse = self.rows @ Cholesky(self.profile.hessian(estimate))(self.rows.T)
        quadratic = self.size * slope * float(gap @ Cholesky(inverse)(gap))
        ratio = uncertainty.wald(gap) / quadratic
        if uncertainty.method == "jackknife":
            ratio /= max(1 - self.model.overid_df / self.profile.units.size, 0.5)
        return ratio if 0 < ratio < np.inf else 1.0

    def fit(self, gap: Array) -> ProfilePoint | None:
        """The estimate with `matrix @ params` moved by `gap`, or None if that is infeasible."""
        start = self.sandwich.estimate.position
        # The nearest position by the size of the moments is safe. That by the fit's own covariance
        # is quicker to start from, but only close to a well identified fit.
        norms = np.linalg.norm(self.rows, axis=1)
        starts = [start + np.linalg.pinv(self.rows / norms[:, None]) @ (gap / norms)]
        if (free := self.profile.free).size and self.covariance.diagonal().all():
            pull = Cholesky(self.covariance.copy())(gap)
            likely = start + self.sandwich.covariance.total @ self.rows.T @ pull
            starts.insert(0, starts[0] + free @ ((likely - starts[0]) @ free))
            if gap @ pull < 25 and not self.model.starts():
                starts.pop()
        try:
            return search(self.profile, starts)
        except InfeasibleError:
            return None

    def likelihood_ratio(self, restricted: ProfilePoint | None) -> float:
        if restricted is None:
            return np.inf
        after, before = (
            gel_criterion(estimate.tilt.distance, self.profile.divergence)[0]
            for estimate in (restricted, self.sandwich.estimate)
        )
        return max(2 * self.size * (after - before), 0.0)

    def lagrange_multiplier(self, restricted: ProfilePoint | None) -> float:
        """The score test: how far the restricted fit would move, in its standard errors."""
        if restricted is None or restricted.tilt.is_at_edge(self.profile.units.prior, 1e-9):
            return np.inf
        there = replace(self.sandwich, estimate=restricted)
        step = self.rows @ there.influence @ restricted.tilt.moments.sums(there.units.prior)
        return there.covariance.mapped(self.rows).wald(step)

    def limits(self, critical: float) -> Array:
        """For one restriction, the values on either side at which LR first reaches `critical`."""
        from scipy.optimize import brentq

        error, goal = np.sqrt(self.covariance[0, 0]), np.sqrt(critical)

        @cache
        def excess(errors: float) -> float:
            restricted = self.fit(np.array([errors * error]))
            return min(np.sqrt(self.likelihood_ratio(restricted)), 10 * goal) - goal

        def limit(near: float, far: float) -> float:
            while excess(far) < 0:
                if abs(far) > _FAR:
                    return far * np.inf
                near, far = far, far * (1.5 if abs(far) < 20 else 4)
            return brentq(excess, near, far, xtol=1e-7)

        limits = np.array([limit(0.0, side * goal) if error else 0.0 for side in (-1, 1)])
        if np.isinf(limits).any():
            # The accepted values may go on from the other end of the line.
            limits = np.where([excess(-_FAR) < 0, excess(_FAR) < 0], [-np.inf, np.inf], limits)
        return self.centre + error * limits
