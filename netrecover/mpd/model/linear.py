"""The linear model with instruments: the moments `z (y - x b)`."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.errors import InputError
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.inverse.operators import DenseOperator
from netrecover.labels import as_index, listing, show
from netrecover.mpd.inference.anderson_rubin import AndersonRubin
from netrecover.mpd.model.base import MomentModel
from netrecover.mpd.model.instruments import Instruments
from netrecover.mpd.model.whitening import whitener

WEAK_F = 10.0
"""The usual rule of thumb: below this first-stage F, instruments count as weak."""

_FEW_UNITS = 40


class LinearModel(MomentModel):
    """Position zero is two-stage least squares (2SLS).

    Attributes
    ----------
    z, x
        Orthonormal instruments and regressors, by rows; the exogenous ones lead both.
    residuals
        Those of 2SLS, over their root mean square `scale`; or zero if the model fits exactly.
    """

    def __init__(self, instruments: Instruments) -> None:
        design, free = instruments.design, instruments.free
        self.instruments, self.design, self.units = instruments, design, instruments.units
        self.labels, self.kept, self.notes = design.labels, design.kept, list(instruments.notes)
        self.names = as_index(design.named(design.regressors))
        transform = whitener(instruments.columns, instruments.exogenous + instruments.endogenous)
        split, outcome = len(instruments.controls), design.columns[0]
        endogenous = transform[split:] @ design.columns
        self.first_stage_slopes = instruments.products(endogenous, instruments.excluded)
        self._check_identified(transform[split:])
        self.z = instruments.usable
        self.x = np.vstack([self.z[: len(free)], endogenous])
        self.n_moments = len(self.z)

        # Least squares comes first, so that the step to 2SLS also removes its rounding error.
        estimate = (transform @ instruments.columns.T) @ instruments.columns[:, 0]
        residuals = outcome - (estimate @ transform) @ design.columns
        slopes = np.linalg.lstsq(
            self.first_stage_slopes.T, instruments.products(residuals, instruments.excluded)
        )[0]
        estimate += np.append(instruments.products(residuals, instruments.controls), slopes)
        residuals = outcome - (estimate @ transform) @ design.columns
        scale, size = np.sqrt([v**2 @ self.units.row_shares for v in (residuals, outcome)])
        if scale <= 1e-14 * size:
            scale, residuals = size or 1.0, np.zeros_like(residuals)
            self.notes.append("The regressors fit the outcome exactly.")
        self.residuals, self.scale = residuals / scale, scale
        to_params = transform[:, design.regressors].T
        self.origin = to_params @ estimate
        self.basis = scale * np.hstack([to_params[:, :split] @ free.T, to_params[:, split:]])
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

    def moments(self, position: Array, out: Array | None = None) -> Array:
        return np.multiply(self.z, self.residuals - position @ self.x, out=out)

    def derivatives(
        self, position: Array, weights: Array, multipliers: Array
    ) -> tuple[Array, Array]:
        scratch = self.x * -weights
        return self.z @ scratch.T, np.multiply(self.x, -multipliers @ self.z, out=scratch)

    def row_derivatives(
        self, position: Array, steps: Array, multipliers: Array
    ) -> tuple[Array, Array]:
        z, x = self.z, self.x
        return z * -np.einsum("ij,ij->j", x, steps), x * -np.einsum("ij,ij->j", z, multipliers)

    def predict(self, params: Array, data: object) -> pd.Series:
        return self.design.predict(params, data)

    def first_guess(self) -> tuple[Array, Array | None]:
        """Two-step GMM, which is a Newton step nearer than 2SLS at a fraction of the cost."""
        units, origin = self.units, np.zeros(len(self.x))
        if not self.overid_df:
            return origin, None
        moments = units.aggregate(self.moments(origin))
        jacobian = np.eye(self.n_moments, len(origin))
        split = len(origin) - len(self.first_stage_slopes)
        jacobian[split:, split:] = self.first_stage_slopes.T
        jacobian *= units.distribute(units.shares).sum()
        weigh, mean = Cholesky(DenseOperator(moments).gram(units.shares)), moments @ units.shares
        position = Cholesky(jacobian.T @ weigh(jacobian))(jacobian.T @ weigh(mean))
        left = mean - jacobian @ position
        return position, np.append(-weigh(left), left @ weigh(left))

    def trial_positions(self, through: Array, free: Array) -> list[Array]:
        """One position for each pattern of the residuals' signs that some uneven weights give.

        Those signs decide whether zero is inside the convex hull of the rows' moments.
        """
        if len(self.units.shares) > _FEW_UNITS:
            return []
        # The rows are taken by the size of their residuals, so that their order does not matter.
        rows = np.argsort(self.residuals)[:: -(-len(self.residuals) // _FEW_UNITS)]
        outcome, x = self.residuals[rows] - through @ self.x[:, rows], free.T @ self.x[:, rows]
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
        variables = np.array([self.residuals, direction @ self.x])
        criterion = AndersonRubin(variables, self.instruments.excluded, self.units)
        # The criterion ignores the residuals' scale, so the line closes into a circle.
        angles = np.pi * np.arange(-22, 23) / 45
        values = criterion(np.column_stack([np.cos(angles), -np.sin(angles)]))
        dips = np.flatnonzero((values <= np.roll(values, 1)) & (values < np.roll(values, -1)))
        slopes = [np.tan(angles[dip]) for dip in sorted(dips, key=values.item)[:3]]
        return [slope * direction for slope in (slopes if len(slopes) == 1 else [*slopes, 0.0])]
