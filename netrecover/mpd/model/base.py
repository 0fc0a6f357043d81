"""What the estimator needs of a moment model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Mask
from netrecover.errors import InputError
from netrecover.mpd.model.sampling_units import SamplingUnits
from netrecover.mpd.model.variables import Variables


class MomentModel(ABC):
    """Moments as a function of a position, which stands for `origin + basis @ position`.

    The moments are about orthonormal at position zero, which is a first estimate, and a unit step
    changes them by about their own size. So tolerances and limits need no units.

    Attributes
    ----------
    names
        Of the parameters.
    labels, kept
        The labels of all the rows given, and which of those are used.
    confined
        Columns like those of `basis`, for the changes in the parameters that affect one unit
        alone. That unit fixes them, so the position leaves them out.
    notes
        What the user should know of how the model was read.
    """

    names: pd.Index
    labels: pd.Index
    kept: Mask
    units: SamplingUnits
    origin: Array
    basis: Array
    confined: Array
    n_moments: int
    notes: list[str]

    @abstractmethod
    def moments(self, position: Array) -> Variables:
        """Moments by rows."""

    @abstractmethod
    def derivatives(
        self, position: Array, weights: Array, multipliers: Array
    ) -> tuple[Array, Variables]:
        """The Jacobians of `moments @ weights` and, transposed, of `multipliers @ moments`."""

    def curvature(self, position: Array, weights: Array, multipliers: Array) -> Array | float:
        """The Hessian of `multipliers @ moments @ weights`."""
        return 0.0

    def first_guess(self) -> tuple[Array, Array | None]:
        """Where to start a search: a position, and perhaps the multipliers there."""
        return np.zeros(self.basis.shape[1]), None

    def starts(self) -> list[Array]:
        """Positions near each local minimum, where the model may have several."""
        return []

    def trial_positions(self, through: Array, free: Array) -> list[Array]:
        """Positions all over the plane `through + free @ step`, if the sample is small.

        With few units the profile has many minima, and is finite only in patches.
        """
        return []

    @property
    def overid_df(self) -> int:
        """The number of over-identifying restrictions."""
        return self.n_moments - self.basis.shape[1]

    def params(self, position: Array) -> Array:
        return self.origin + self.basis @ position

    def jacobian(self, position: Array) -> Array:
        """Of the units' mean moment under the reference."""
        weights = self.units.to_rows(self.units.shares)
        return self.derivatives(position, weights, np.zeros(self.n_moments))[0]

    def fastest(self, direction: Array) -> Hashable:
        """The parameter that changes most, for its scale, along a direction."""
        scales = np.linalg.norm(self.basis, axis=1)
        return self.names[np.argmax(abs(self.basis @ direction) / np.where(scales, scales, 1))]

    def check_enough_units(self) -> None:
        units = self.units
        if self.overid_df and len(units.shares) <= self.n_moments:
            raise InputError(
                f"The model has {self.n_moments} moments but only {len(units.shares)} "
                f"{units.kind}. It needs more {units.kind} than moments."
            )
