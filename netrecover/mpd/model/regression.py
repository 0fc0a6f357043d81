"""What linear, Poisson and logit models share: the moments `z (y - mean(x b))`."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Positions
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.mpd.model.base import MomentModel
from netrecover.mpd.model.design import LinearDesign, as_table, with_columns
from netrecover.mpd.model.fixed_effects import is_nested
from netrecover.mpd.model.instruments import Instruments
from netrecover.mpd.model.variables import DenseVariables, Variables


@dataclass(frozen=True, eq=False)
class Linearization:
    """A regression near a position: a step changes the `residuals` by `-step @ regressors`.

    Attributes
    ----------
    rates
        The derivative of each row's mean in its index `x b`, relative to the usual.
    """

    instruments: Variables
    residuals: Array
    regressors: Variables
    rates: Array | float = 1.0

    def values(self) -> Array:
        """The residuals above the regressors, on the scale of the index."""
        return np.vstack([self.residuals, self.regressors.take()]) / self.rates

    def with_values(self, values: Array) -> Linearization:
        values = values * self.rates
        return replace(self, residuals=values[0], regressors=DenseVariables(values[1:]))


class RegressionModel(MomentModel):
    """Position zero is two-stage least squares (2SLS), or its nonlinear form.

    Attributes
    ----------
    z
        Orthonormal instruments, by rows. The exogenous regressors lead.
    scale
        The change in the index that a unit step makes.
    """

    family: str
    design: LinearDesign
    instruments: Instruments
    z: Variables
    scale: float

    @abstractmethod
    def linearize(self, position: Array) -> Linearization: ...

    @abstractmethod
    def index(self, position: Array) -> Array:
        """Each row's `x b`, with its fixed effects and offset."""

    def mean(self, index: Array) -> Array:
        """The outcome that an index predicts."""
        return index

    def moments(self, position: Array) -> Variables:
        return self.z.times(self.linearize(position).residuals)

    def derivatives(
        self, position: Array, weights: Array, multipliers: Array
    ) -> tuple[Array, Variables]:
        x = self.linearize(position).regressors
        return -self.z.products(x, weights), x.times(self.z.combine(-multipliers))

    def first_guess(self) -> tuple[Array, Array | None]:
        """Two-step GMM, which is a Newton step nearer than 2SLS at a fraction of the cost."""
        units, origin = self.units, np.zeros(self.basis.shape[1])
        if not self.overid_df:
            return origin, None
        moments, jacobian = units.aggregate(self.moments(origin)), -self.jacobian(origin)
        weigh, mean = Cholesky(moments.gram(units.shares)), moments.sums(units.shares)
        position = Cholesky(jacobian.T @ weigh(jacobian))(jacobian.T @ weigh(mean))
        left = mean - jacobian @ position
        return position, np.append(-weigh(left), left @ weigh(left))

    def crossing(self, groups: Positions | None) -> bool:
        """Whether some fixed effect has a level in several groups, or else in several rows."""
        effects = self.design.effects.effects if self.design.effects else []
        return any(groups is None or not is_nested(effect.codes, groups) for effect in effects)

    def left_out(self, position: Array, groups: Positions | None) -> Linearization:
        """`linearize`, with each row's fixed effects updated to leave out its group."""
        at, effects = self.linearize(position), self.design.effects
        if effects is None or not self.crossing(groups):
            return at
        weights = self.units.row_shares * at.rates
        return at.with_values(effects.leave_out(at.values(), weights, groups))

    def reabsorbed(self, position: Array, groups: list[Positions]) -> Linearization:
        """The same exactly, at the cost of absorbing once for each of these groups of rows."""
        at, effects = self.linearize(position), self.design.effects
        assert effects is not None
        values, exact = at.values(), at.values()
        for rows in groups:
            weights = self.units.row_shares * at.rates
            weights[rows] = 0.0
            exact[:, rows] = effects.absorb(values, weights)[:, rows]
        if np.ndim(at.rates):  # the weights have moved since the instruments were absorbed
            within = effects.absorb(self.z.take(), self.units.row_shares * at.rates)
            at = replace(at, instruments=DenseVariables(within))
        return at.with_values(exact)

    def cautions(self) -> list[str]:
        """Known biases of this kind of model, where the sample is one that has them."""
        design, notes = self.design, []
        if design.differenced and self.units.groups is None and not self.units.correlation:
            notes.append("Differenced errors are correlated within a unit: cluster by the unit.")
        if design.effects is None:
            return notes
        rows = self.instruments.rows / design.effects.rank
        exact = self.family == "poisson" and not self.instruments.endogenous
        if self.family != "linear" and not exact and rows < 30:
            notes.append(
                f"With {rows:.0f} rows per fixed effect, this {self.family} estimate has an "
                "incidental-parameter bias of the order of one over that number."
            )
        return notes

    def effects(self, position: Array) -> list[Array]:
        """The value of each level of each fixed effect."""
        design = self.design
        if design.effects is None:
            return []
        rest = self.index(position) - design.columns[design.regressors].combine(
            self.params(position)
        )
        rest -= 0.0 if design.offset is None else design.offset
        return design.effects.coefficients(rest, self.instruments.weights)

    def predict(self, position: Array, data: object = None) -> pd.Series:
        """The mean outcome of the rows fitted, or of those of `data`."""
        design = self.design
        if data is None:
            index, labels = self.index(position), self.labels[self.kept]
        else:
            frame, params = design.encode(data), self.params(position)
            index = frame.to_numpy() @ np.append(params, np.ones(frame.shape[1] - len(params)))
            labels = frame.index
            effects = design.effects.effects if design.effects else []
            for effect, values in zip(effects, self.effects(position), strict=True):
                index += effect.lookup(values, with_columns(as_table(data), effect.columns))
        return pd.Series(self.mean(index), labels, name=design.names[0])
