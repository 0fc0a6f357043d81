"""The linear model with instruments: the moments `z (y - x b)`."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from netrecover.arrays import Array
from netrecover.errors import InputError
from netrecover.labels import as_index, listing, show
from netrecover.mpd.model.anderson_rubin import AndersonRubin
from netrecover.mpd.model.instruments import Instruments
from netrecover.mpd.model.regression import Linearization, RegressionModel
from netrecover.mpd.model.variables import Variables
from netrecover.mpd.model.whitening import whitener

WEAK_F = 10.0
"""The usual rule of thumb: below this first-stage F, instruments count as weak."""

_FEW_UNITS = 40


class LinearModel(RegressionModel):
    """The moments `z (y - x b)`, after the within transformation if there are fixed effects.

    Attributes
    ----------
    x
        Orthonormal regressors, by rows; the exogenous ones lead.
    residuals
        Those of 2SLS, over their root mean square `scale`; or zero if the model fits exactly.
    first_stage_slopes
        Of the endogenous part of `x` on the excluded instruments.
    """

    family = "linear"

    def __init__(self, instruments: Instruments, check_units: bool = True) -> None:
        design, variables, weights = instruments.design, instruments.variables, instruments.weights
        self.instruments, self.design, self.units = instruments, design, instruments.units
        self.labels, self.kept, self.notes = design.labels, design.kept, list(instruments.notes)
        self.names = as_index(design.named(design.regressors))
        transform = whitener(instruments.columns, instruments.exogenous + instruments.endogenous)
        split, outcome = len(instruments.controls), variables.variable(0)
        moving = np.vstack([instruments.free @ transform[:split], transform[split:]])
        self.z, self.x, self._transform = instruments.usable, variables.mixed(moving), transform
        self.n_moments = len(self.z)
        endogenous = self.x[len(instruments.free) :]
        self.first_stage_slopes = endogenous.products(instruments.excluded, weights)
        self._check_identified(transform[split:])

        # Least squares comes first, so that the step to 2SLS also removes its rounding error.
        estimate = (transform @ instruments.columns.T) @ instruments.columns[:, 0]
        weighted = (outcome - variables.combine(estimate @ transform)) * weights
        slopes = np.linalg.lstsq(self.first_stage_slopes.T, instruments.excluded.sums(weighted))[0]
        estimate += np.append(instruments.controls.sums(weighted), slopes)
        residuals = outcome - variables.combine(estimate @ transform)
        scale, size = np.sqrt([v**2 @ weights for v in (residuals, design.outcome)])
        if scale <= (1e-10 if design.effects else 1e-14) * size:
            scale, residuals = size or 1.0, np.zeros_like(residuals)
            self.notes.append("The regressors fit the outcome exactly.")
        self.residuals, self.scale = residuals / scale, scale
        self.origin = estimate @ transform[:, design.regressors]
        self.basis = scale * moving[:, design.regressors].T
        self.confined = scale * (instruments.confined @ transform[:split, design.regressors]).T
        if check_units:
            self.check_enough_units()

    def _check_identified(self, transform: Array) -> None:
        endogenous = self.instruments.endogenous
        regressors, instruments = self.first_stage_slopes.shape
        if instruments < regressors:
            raise InputError(
                f"The model is not identified: {listing(self.design.named(endogenous))} would "
                f"need at least {regressors} instrument(s) beyond the exogenous regressors, "
                f"but there are {instruments}. {' '.join(self.notes)}".strip()
            )
        if regressors and self._weakest[0] < 1e-8:
            sizes = np.linalg.norm(self.instruments.columns[:, endogenous], axis=0)
            culprit = endogenous[np.argmax(abs(self._weakest[1] @ transform)[endogenous] * sizes)]
            raise InputError(
                "The model is not identified: given the other regressors, the instruments are "
                f"unrelated to {show(self.design.names[culprit])}. "
                "weak_instrument_interval needs no point estimate."
            )

    @cached_property
    def _weakest(self) -> tuple[float, Array]:
        """The least correlation of the instruments with a mix of the regressors, and that mix."""
        mixes, correlations, _ = np.linalg.svd(self.first_stage_slopes, full_matrices=False)
        return correlations[-1], mixes[:, -1]

    def linearize(self, position: Array) -> Linearization:
        return Linearization(self.z, self.residuals - self.x.combine(position), self.x)

    def derivatives(
        self, position: Array, weights: Array, multipliers: Array
    ) -> tuple[Array, Variables]:
        return -self.z.products(self.x, weights), self.x.times(self.z.combine(-multipliers))

    def jacobian(self, position: Array) -> Array:
        jacobian, split = np.eye(self.n_moments, len(position)), len(self.instruments.free)
        jacobian[split:, split:] = self.first_stage_slopes.T
        return -self.units.to_rows(self.units.shares).sum() * jacobian

    def index(self, position: Array) -> Array:
        return self.design.outcome - self.scale * self.linearize(position).residuals

    def regress(self, values: Array) -> Array:
        """The coefficients of a variable on the regressors, by least squares."""
        variables, transform = self.instruments.variables, self._transform
        white = transform @ variables.sums(values * self.instruments.weights)
        return white @ transform[:, self.design.regressors]

    def trial_positions(self, through: Array, free: Array) -> list[Array]:
        """One position for each pattern of the residuals' signs that some uneven weights give.

        Those signs decide whether zero is inside the convex hull of the rows' moments.
        """
        if len(self.units.shares) > _FEW_UNITS:
            return []
        # The rows are taken by the size of their residuals, so that their order does not matter.
        rows = np.argsort(self.residuals)[:: -(-len(self.residuals) // _FEW_UNITS)]
        x = self.x.take(rows)
        outcome, x = self.residuals[rows] - through @ x, free.T @ x
        roots = np.random.default_rng(0).exponential(size=(200, len(rows))) ** 3
        steps = np.vecdot(np.linalg.pinv(x.T * roots[..., None]), (outcome * roots)[:, None])
        distinct = np.unique(steps @ x > outcome, axis=0, return_index=True)[1]
        return list(through + steps[np.sort(distinct)[:_FEW_UNITS]] @ free.T)

    def starts(self) -> list[Array]:
        return self._local_minima

    @cached_property
    def _local_minima(self) -> list[Array]:
        """With weak instruments, the dips of a cheap criterion along the weakest direction."""
        if not (self.overid_df and self.first_stage_slopes.size and self.residuals.any()):
            return []
        correlation, mix = self._weakest
        strength = self.instruments.f_statistic(np.square(correlation))
        if strength * self.units.size / self.instruments.rows > WEAK_F:
            return []
        direction = np.append(np.zeros(len(self.x) - len(mix)), mix)
        variables = np.array([self.residuals, self.x.combine(direction)])
        criterion = AndersonRubin(variables, self.instruments)
        # The criterion ignores the residuals' scale, so the line closes into a circle.
        angles = np.pi * np.arange(-22, 23) / 45
        values = criterion(np.column_stack([np.cos(angles), -np.sin(angles)]))
        dips = np.flatnonzero((values <= np.roll(values, 1)) & (values < np.roll(values, -1)))
        slopes = [np.tan(angles[dip]) for dip in sorted(dips, key=values.item)[:3]]
        return [slope * direction for slope in (slopes if len(slopes) == 1 else [*slopes, 0.0])]
