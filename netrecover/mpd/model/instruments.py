"""A linear model's variables, sorted by role and whitened. It need not be identified."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.errors import InputError
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.inverse.operators import DenseOperator
from netrecover.labels import as_index, listing
from netrecover.mpd.model.design import LinearDesign
from netrecover.mpd.model.sampling_units import SamplingUnits
from netrecover.mpd.model.whitening import complement, confined, coordinates, independent, whitener


class Instruments:
    """The instruments of a design, and what they say about its endogenous regressors.

    Attributes
    ----------
    exogenous, endogenous
        Positions in the design's columns. A regressor that the instruments span is exogenous.
    columns
        The coordinates of the design's columns.
    controls, excluded
        The exogenous regressors and the other instruments, orthonormal together.
    free
        The combinations of `controls` that are not confined to one unit. Any other, such as the
        dummy of a category with one row, must fit its unit exactly at every probability.
    usable
        The instruments that give moments: the free controls, then the excluded.
    """

    def __init__(self, design: LinearDesign, units: SamplingUnits) -> None:
        self.design, self.units, self.notes = design, units, []
        shares = units.row_shares
        self.rows = int(np.count_nonzero(shares))
        self.columns = coordinates(design.columns, shares)
        self._check_regressors()
        listed = self._independent(design.instruments)
        if redundant := [j for j in design.instruments if j not in listed]:
            names = listing(design.named(redundant))
            self.notes.append(f"Left out, since the other instruments imply it: {names}.")
        self.exogenous = [
            j for j in design.regressors if j in listed or j not in self._independent([*listed, j])
        ]
        self.endogenous = [j for j in design.regressors if j not in self.exogenous]
        if self.exogenous != listed[: len(self.exogenous)]:
            listed = self._independent(self.exogenous + listed)
        white, split = whitener(self.columns, listed) @ design.columns, len(self.exogenous)
        self.controls, self.excluded = white[:split], white[split:]
        self.free, self.usable = np.eye(split), white
        if (alone := confined(white, shares, units.groups)).size:
            self.free = complement(confined(self.controls, shares, units.groups))
            self.excluded = complement(alone[:, split:]) @ self.excluded
            self.usable = np.vstack([self.free @ self.controls, self.excluded])
        if lost := len(listed) - split - len(self.excluded):
            self.notes.append(
                f"{lost} of the instruments single out one of the {units.kind}, and are left out."
            )

    def _independent(self, positions: list[int]) -> list[int]:
        return [positions[j] for j in independent(self.columns[:, positions])]

    def _check_regressors(self) -> None:
        regressors = self.design.regressors
        if self.rows <= len(regressors):
            raise InputError(
                f"The model has {len(regressors)} parameters but only {self.rows} complete rows."
            )
        kept = self._independent(regressors)
        if implied := self.design.named([j for j in regressors if j not in kept]):
            raise InputError(
                f"The model is not identified: {listing(implied)} is zero or a combination of "
                "the regressors before it. Leave it out."
            )

    def partial_out(self, variables: Array) -> Array:
        """What the exogenous regressors leave unexplained."""
        return variables - self.products(variables, self.controls) @ self.controls

    def products(self, first: Array, second: Array) -> Array:
        """The weighted mean product of each of the `first` variables with each of the `second`."""
        return (first * self.units.row_shares) @ second.T

    def f_statistic(self, explained: Array, tested: int | None = None) -> Array:
        """The classical F of the excluded instruments, from the share that they explain."""
        spare = self.rows - len(self.controls) - len(self.excluded)
        with np.errstate(divide="ignore", invalid="ignore"):
            return explained / np.maximum(1 - explained, 0) * spare / (tested or len(self.excluded))

    @cached_property
    def first_stage(self) -> pd.DataFrame:
        """The strength of the instruments for each endogenous regressor."""
        regressors = self.partial_out(self.design.columns[self.endogenous])
        regressors /= np.sqrt(regressors**2 @ self.units.row_shares)[:, None]
        slopes = self.products(regressors, self.excluded)
        explained = (slopes**2).sum(axis=1)
        residuals = regressors - slopes @ self.excluded
        table = {
            "partial_r2": explained,
            "f": self.f_statistic(explained),
            "robust_f": [self._robust_f(*pair) for pair in zip(slopes, residuals, strict=True)],
        }
        if len(slopes) > 1:
            # Each regressor less its 2SLS fit on the others, as by Sanderson and Windmeijer.
            contrasts = np.linalg.inv(slopes @ slopes.T)
            left = (contrasts @ regressors) ** 2 @ self.units.row_shares
            tested = len(self.excluded) - len(slopes) + 1
            table["conditional_f"] = self.f_statistic(contrasts.diagonal() / left, tested)
        return pd.DataFrame(table, as_index(self.design.named(self.endogenous)))

    def _robust_f(self, slopes: Array, residuals: Array) -> float:
        units = self.units
        scores = units.aggregate(self.excluded * residuals)
        scores /= units.distribute(units.shares).sum()
        covariance = units.overlap * DenseOperator(scores).gram(units.shares**2)
        return float(slopes @ Cholesky(covariance)(slopes)) / len(slopes)
