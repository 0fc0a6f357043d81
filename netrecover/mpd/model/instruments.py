"""A linear model's variables, sorted by role and whitened. It need not be identified."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.errors import InputError
from netrecover.labels import as_index, listing
from netrecover.mpd.model.design import LinearDesign
from netrecover.mpd.model.sampling_units import SamplingUnits
from netrecover.mpd.model.variables import DenseVariables, SparseVariables, Variables
from netrecover.mpd.model.whitening import (
    complement,
    confined,
    coordinates,
    gram_factor,
    independent,
    whitener,
)


class Instruments:
    """The instruments of a design, and what they say about its endogenous regressors.

    Attributes
    ----------
    weights
        Of the rows in all regressions here. By default, their reference shares.
    variables, columns
        The design's variables with the fixed effects absorbed, and their coordinates.
    exogenous, endogenous
        Positions in the design's columns. A regressor that the instruments span is exogenous.
    controls, excluded
        The exogenous regressors and the other instruments, orthonormal together.
    free, confined
        Combinations of `controls`. A confined one is zero outside one unit, as is the dummy of a
        category with one row, and must fit that unit exactly at every probability.
    usable
        The instruments that give moments: the free controls, then the excluded.
    """

    def __init__(
        self, design: LinearDesign, units: SamplingUnits, weights: Array | None = None
    ) -> None:
        self.design, self.units, self.notes = design, units, []
        self.weights = weights = units.row_shares if weights is None else weights
        self.rows = int(np.count_nonzero(weights))
        # Absorbing is iterative, so it leaves more rounding in a variable that it should cancel.
        self._tolerance = 1e-7 if design.effects else 1e-10
        self.variables, self.columns = self._within()
        self._check_regressors()
        listed = self._independent(design.instruments)
        if redundant := [j for j in design.instruments if j not in listed]:
            names, others = listing(design.named(redundant)), " and effects" * bool(design.effects)
            self.notes.append(f"Left out, since the other instruments{others} imply it: {names}.")
        self.exogenous = [
            j for j in design.regressors if j in listed or j not in self._independent([*listed, j])
        ]
        self.endogenous = [j for j in design.regressors if j not in self.exogenous]
        if self.exogenous != listed[: len(self.exogenous)]:
            listed = self._independent(self.exogenous + listed)
        transform, split = whitener(self.columns, listed), len(self.exogenous)
        self.usable = white = self.variables.mixed(transform)
        self.controls, self.excluded = white[:split], white[split:]
        self.free, self.confined = np.eye(split), np.empty((0, split))
        if (alone := confined(white, weights, units.groups)).size:
            self.free = complement(confined(self.controls, weights, units.groups))
            self.confined = complement(self.free)
            mixes = [
                self.free @ transform[:split],
                complement(alone[:, split:]) @ transform[split:],
            ]
            self.usable = self.variables.mixed(np.vstack(mixes))
            self.excluded = self.usable[len(self.free) :]
        if lost := len(listed) - split - len(self.excluded):
            self.notes.append(
                f"{lost} of the instruments single out one of the {units.kind}, and are left out."
            )

    def _within(self) -> tuple[Variables, Array]:
        variables, effects, weights = self.design.columns, self.design.effects, self.weights
        if effects is not None:
            within = DenseVariables(effects.absorb(variables.take(), weights))
            left = np.array([variable**2 @ (weights > 0) for variable in within.values])
            within.values[left <= 1e-19 * variables.sizes()] = 0.0
            variables = within
        elif isinstance(variables, SparseVariables):
            if (factor := gram_factor(variables, weights)) is not None:
                return variables, factor
            variables = DenseVariables(variables.take())
        return variables, coordinates(variables, weights)

    def _independent(self, positions: list[int]) -> list[int]:
        return [positions[j] for j in independent(self.columns[:, positions], self._tolerance)]

    def _check_regressors(self) -> None:
        design, regressors = self.design, self.design.regressors
        if self.rows <= len(regressors):
            raise InputError(
                f"The model has {len(regressors)} parameters but only {self.rows} complete rows."
            )
        kept = self._independent(regressors)
        if implied := design.named([j for j in regressors if j not in kept]):
            raise InputError(
                f"The model is not identified: {listing(implied)} is zero or a combination of "
                f"{'the fixed effects and ' * bool(design.effects)}the regressors before it. "
                "Leave it out."
            )

    def partial_out(self, variable: Array) -> Array:
        """What the exogenous regressors leave unexplained of an absorbed variable."""
        return variable - self.controls.combine(self.controls.sums(variable * self.weights))

    def f_statistic(self, explained: Array, tested: int | None = None) -> Array:
        """The classical F of the excluded instruments, from the share that they explain."""
        absorbed = self.design.effects.rank if self.design.effects else 0
        spare = max(self.rows - absorbed - len(self.controls) - len(self.excluded), 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            return explained / np.maximum(1 - explained, 0) * spare / (tested or len(self.excluded))

    def residual_correction(self, residuals: Array) -> float:
        """By how much fitting the fixed effects has shrunk the excluded moments' variance.

        As in the HC2 correction, each residual is paired with its left-out version.
        """
        effects, units = self.design.effects, self.units
        if effects is None or not len(self.excluded):
            return 1.0
        plain = paired = 0.0
        for term in (term for term in units.groupings if term.primary):
            left_out = effects.leave_out(residuals[None], self.weights, units.row_groups(term))[0]
            first, second = (
                term.aggregate(self.scores(values)).take() for values in (residuals, left_out)
            )
            plain, paired = plain + np.vdot(first, first), paired + np.vdot(first, second)
        return max(float(paired / plain), 1.0) if plain else 1.0

    def scores(self, variable: Array) -> Variables:
        """Each unit's part in the mean product of `variable` with the excluded instruments."""
        units = self.units
        relative = self.weights / np.where(units.row_shares > 0, units.row_shares, 1.0)
        shares = units.shares / units.to_rows(units.shares).sum()
        return units.aggregate(self.excluded.times(variable * relative)).times(shares)

    @cached_property
    def first_stage(self) -> pd.DataFrame:
        """The strength of the instruments for each endogenous regressor."""
        values, weights = self.variables[self.endogenous].take(), self.weights
        regressors = np.reshape([self.partial_out(row) for row in values], values.shape)
        regressors /= np.sqrt(regressors**2 @ weights)[:, None]
        slopes = np.array([self.excluded.sums(row * weights) for row in regressors])
        slopes = slopes.reshape(len(values), len(self.excluded))
        explained = (slopes**2).sum(axis=1)
        residuals = regressors - self.excluded.combine(slopes)
        table = {
            "partial_r2": explained,
            "f": self.f_statistic(explained),
            "robust_f": [self._robust_f(*pair) for pair in zip(slopes, residuals, strict=True)],
        }
        if len(slopes) > 1:
            # Each regressor less its 2SLS fit on the others, as by Sanderson and Windmeijer.
            contrasts = np.linalg.inv(slopes @ slopes.T)
            left = (contrasts @ regressors) ** 2 @ weights
            tested = len(self.excluded) - len(slopes) + 1
            table["conditional_f"] = self.f_statistic(contrasts.diagonal() / left, tested)
        return pd.DataFrame(table, as_index(self.design.named(self.endogenous)))

    def _robust_f(self, slopes: Array, residuals: Array) -> float:
        wald = self.units.covariance(self.scores(residuals)).wald(slopes)
        return wald / len(slopes) / self.residual_correction(residuals)
