"""Fitting under linear restrictions: the tests and the profile intervals that rest on it."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np

from netrecover.arrays import Array
from netrecover.errors import InfeasibleError, InputError
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.mpd.estimation.multistart import search
from netrecover.mpd.estimation.profile import Profile, ProfilePoint
from netrecover.mpd.estimation.tilt import gel_criterion
from netrecover.mpd.inference.covariance import Sandwich
from netrecover.mpd.model.whitening import complement, independent

_FAR = 1e5  # standard errors, beyond which a limit counts as infinite


class Restriction:
    """The hypothesis `matrix @ params = values`, for any values, beside an unrestricted fit."""

    def __init__(self, profile: Profile, sandwich: Sandwich, matrix: Array) -> None:
        self.sandwich, self.model, self.matrix = sandwich, profile.model, matrix
        self.rows = matrix @ self.model.basis
        if len(independent(self.rows.T)) < len(matrix):
            raise InputError("The restrictions repeat or contradict each other, or test nothing.")
        self.profile = replace(profile, free=complement(np.linalg.qr(self.rows.T)[0].T).T)
        self.centre = matrix @ self.model.params(sandwich.estimate.position)
        self.covariance = self.rows @ sandwich.covariance @ self.rows.T
        self.size = sandwich.effective_size(self.rows @ sandwich.influence)

    def wald(self, values: Array, covariance: Array) -> float:
        """The Wald statistic, given a covariance of the position."""
        gap, covariance = values - self.centre, self.rows @ covariance @ self.rows.T
        if not covariance.diagonal().all():
            return 0.0 if np.allclose(values, self.centre, 1e-12, 0) else np.inf
        return float(gap @ Cholesky(covariance)(gap))

    def fit(self, values: Array) -> ProfilePoint | None:
        """The restricted estimate, or None if no probabilities meet the moments there."""
        start, gap = self.sandwich.estimate.position, values - self.centre
        # The nearest position by the size of the moments is safe. That by the fit's own covariance
        # is quicker to start from, but only close to a well identified fit.
        norms = np.linalg.norm(self.rows, axis=1)
        starts = [start + np.linalg.pinv(self.rows / norms[:, None]) @ (gap / norms)]
        if (free := self.profile.free).size and self.covariance.diagonal().all():
            pull = Cholesky(self.covariance.copy())(gap)
            likely = start + self.sandwich.covariance @ self.rows.T @ pull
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
        step = self.rows @ there.influence @ (restricted.tilt.moments @ there.units.prior)
        return float(step @ Cholesky(self.rows @ there.covariance @ self.rows.T)(step))

    def limits(self, critical: float) -> Array:
        """For one restriction, the values on either side at which LR first reaches `critical`."""
        from scipy.optimize import brentq

        error, goal = np.sqrt(self.covariance[0, 0]), np.sqrt(critical)

        @cache
        def excess(errors: float) -> float:
            restricted = self.fit(self.centre + errors * error)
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
