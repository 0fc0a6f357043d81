"""Fitting under linear restrictions: the tests and the profile intervals that rest on it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from netrecover.errors import InfeasibleError, InputError
from netrecover.inverse.linear import Cholesky
from netrecover.inverse.operators import Array
from netrecover.mpd.inference import Sandwich
from netrecover.mpd.profile import Estimate, Profile
from netrecover.mpd.tilt import free_total
from netrecover.mpd.whitening import complement, independent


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
        self.size = sandwich.effective_size(self.rows @ sandwich.lever)

    def wald(self, values: Array) -> float:
        gap = values - self.centre
        if not self.covariance.diagonal().all():
            return 0.0 if np.allclose(values, self.centre, 1e-12, 0) else np.inf
        return float(gap @ Cholesky(self.covariance.copy())(gap))

    def fit(self, values: Array) -> Estimate | None:
        """The restricted estimate, or None if no probabilities meet the moments there."""
        start, gap = self.sandwich.estimate.position, values - self.centre
        # Nearest in the fit's own metric, and nearest in the size of the moments.
        nearest = start + np.linalg.pinv(self.rows / self._norms[:, None]) @ (gap / self._norms)
        starts = [nearest]
        if self.profile.free.size and self.covariance.diagonal().all():
            pull = self.sandwich.covariance @ self.rows.T @ Cholesky(self.covariance.copy())(gap)
            along = self.profile.free @ ((start + pull - nearest) @ self.profile.free)
            starts = [nearest + along] + starts * bool(
                self.model.starts() or self.wald(values) > 25
            )
        try:
            return self.profile.search(starts)
        except InfeasibleError:
            return None

    @property
    def _norms(self) -> Array:
        return np.linalg.norm(self.rows, axis=1)

    def likelihood_ratio(self, restricted: Estimate | None) -> float:
        if restricted is None:
            return np.inf
        after, before = (
            free_total(estimate.tilt.distance, self.profile.divergence)[0]
            for estimate in (restricted, self.sandwich.estimate)
        )
        return max(2 * self.size * (after - before), 0.0)

    def lagrange_multiplier(self, restricted: Estimate | None) -> float:
        """The score test: how far the restricted fit would move, in its standard errors."""
        if restricted is None:
            return np.inf
        there = replace(self.sandwich, estimate=restricted)
        step = self.rows @ there.lever @ (restricted.tilt.moments @ there.units.prior)
        return float(step @ Cholesky(self.rows @ there.covariance @ self.rows.T)(step))

    def limit(self, critical: float, side: int) -> float:
        """For one restriction, the value on one side at which LR first reaches `critical`."""
        from scipy.optimize import brentq

        error, goal = side * np.sqrt(self.covariance[0, 0]), np.sqrt(critical)
        known = {0.0: -goal}

        def excess(errors: float) -> float:
            if errors not in known:
                ratio = self.likelihood_ratio(self.fit(self.centre + errors * error))
                known[errors] = min(np.sqrt(ratio), 10 * goal) - goal
            return known[errors]

        if not error:
            return float(self.centre[0])
        near, far = 0.0, goal
        while excess(far) < 0:
            if far > 1e5:
                return side * np.inf
            near, far = far, far * (1.5 if far < 20 else 4)
        return float(self.centre[0] + error * brentq(excess, near, far, xtol=1e-7))
