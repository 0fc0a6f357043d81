"""Poisson and logit models, with instruments and fixed effects."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from netrecover.arrays import Array, Mask
from netrecover.errors import ConvergenceError, InputError
from netrecover.labels import listing, show
from netrecover.mpd.model.design import LinearDesign
from netrecover.mpd.model.instruments import Instruments
from netrecover.mpd.model.linear import LinearModel
from netrecover.mpd.model.regression import Linearization, RegressionModel
from netrecover.mpd.model.sampling_units import SamplingUnits
from netrecover.mpd.model.variables import DenseVariables

_MAX_ITER = 200
_MAX_STEP = 4.0  # in the index of any row whose weight grows


@dataclass(frozen=True)
class Family:
    """A canonical link. Outcomes reach `most`, and the variance is `mean (1 - mean / most)`."""

    name: str
    mean: Callable[[Array], Array]
    link: Callable[[Array], Array]
    most: float

    def rates(self, mean: Array) -> Array:
        """The derivative of the mean in the index, kept clear of underflow."""
        rates = mean * (1 - mean / self.most)
        return np.maximum(rates, 1e-14 * rates.mean() + 1e-300)

    def shorten(self, index: Array, step: Array) -> Array:
        """A Newton step, cut to where its quadratic model still means something."""
        if np.isinf(self.most):
            return np.where(step > _MAX_STEP, _MAX_STEP + np.log1p(abs(step - _MAX_STEP)), step)
        return np.clip(index + step, -abs(index) - _MAX_STEP, abs(index) + _MAX_STEP) - index


FAMILIES = {
    "poisson": Family("poisson", np.exp, np.log, np.inf),
    "logit": Family("logit", special.expit, special.logit, 1.0),
}


class GlmModel(RegressionModel):
    """The moments `z (y - mean(x b + effects))`.

    At each `b` the effects solve their own score equations under the reference weights. The
    instruments have the effects partialled out, with the weights of the first estimate, so that
    errors in the effects do not reach the moments to first order.
    """

    def __init__(
        self, working: LinearModel, design: LinearDesign, family: Family, index: Array
    ) -> None:
        self.instruments, self.design, self.units = working.instruments, design, working.units
        self.names, self.labels, self.kept = working.names, design.labels, design.kept
        self.origin, self.basis, self.confined = working.origin, working.basis, working.confined
        self.z, self.scale, self.n_moments = working.z, working.scale, working.n_moments
        self.family, self.notes = family.name, working.notes
        self._working, self._family, self._index = working, family, index
        self._outcome = design.outcome if working.residuals.any() else family.mean(index)
        self._usual_rate = float(family.rates(family.mean(index)) @ self.units.row_shares)
        self._latest: tuple[Array, Array, Linearization] | None = None

    def mean(self, index: Array) -> Array:
        return self._family.mean(index)

    def index(self, position: Array) -> Array:
        return self._solved(position)[1]

    def linearize(self, position: Array) -> Linearization:
        return self._solved(position)[2]

    def params(self, position: Array) -> Array:
        if not self.confined.size:
            return super().params(position)
        return self.origin + self._working.regress(self.index(position) - self._index)

    def curvature(self, position: Array, weights: Array, multipliers: Array) -> Array:
        _, index, at = self._solved(position)
        shares, rates = self.units.row_shares, np.asarray(at.rates)
        # The effects bend with the position too, which partials them out of the weights.
        pull = self.z.combine(multipliers) * weights / np.where(shares > 0, shares, 1.0)
        pull = self._partial_out(pull[None], shares * rates)[0] * shares
        bend = (1 - 2 * self.mean(index) / self._family.most) * self.scale / rates
        return -at.regressors.products(at.regressors, pull * bend)

    def _partial_out(self, values: Array, weights: Array) -> Array:
        """What the effects and the confined controls leave unexplained."""
        effects, confined = self.design.effects, self.instruments.confined
        if confined.size:
            values = np.vstack([values, self.instruments.controls.combine(confined)])
        if effects is not None:
            values = effects.absorb(values, weights)
        if not confined.size:
            return values
        values, lone = values[: -len(confined)], values[-len(confined) :]
        weighted = lone * weights
        return values - np.linalg.lstsq(weighted @ lone.T, weighted @ values.T)[0].T @ lone

    def _solved(self, position: Array) -> tuple[Array, Array, Linearization]:
        if (latest := self._latest) is not None and np.array_equal(latest[0], position):
            return latest
        family, shares, x = self._family, self.units.row_shares, self._working.x
        index = self._index + self.scale * x.combine(position)
        concentrated = self.design.effects is not None or self.confined.size
        with np.errstate(all="ignore"):
            for _ in range(_MAX_ITER):
                rates = family.rates(mean := family.mean(index))
                if not (concentrated and position.any() and np.isfinite(rates).all()):
                    break
                working, weights = (self._outcome - mean) / rates, shares * rates
                step = working - self._partial_out(working[None], weights)[0]
                if not step**2 @ weights > 1e-21 * (working**2 @ weights):
                    x = DenseVariables(self._partial_out(x.take(), weights))
                    break
                index = index + step * min(_MAX_STEP / abs(step).max(), 1.0)
            else:
                mean = np.full_like(mean, np.inf)
            residuals = (self._outcome - mean) / (self.scale * self._usual_rate)
            rates = rates / self._usual_rate
        self._latest = (
            position.copy(),
            index,
            Linearization(self.z, residuals, x.times(rates), rates),
        )
        return self._latest


def fit_glm(
    design: LinearDesign, family: Family, units_of: Callable[[Mask], SamplingUnits]
) -> GlmModel:
    """The model at its first estimate, without the rows whose outcome is predicted perfectly.

    Such rows have an infinite index, and add nothing to any moment.
    """
    outcome, name = design.outcome, show(design.names[0])
    if (bad := (outcome < 0) | (outcome > family.most)).any():
        allowed = "zero or more" if np.isinf(family.most) else "from 0 to 1"
        rows = listing(design.labels[design.kept][bad])
        raise InputError(f"A {family.name} outcome must be {allowed}, unlike {name} in row {rows}.")
    design = replace(design, columns=DenseVariables(design.columns.take()))
    separated = np.zeros(len(design.labels), bool)
    while True:
        units = units_of(design.kept)
        found: GlmModel | Mask = _constant_levels(design, family, units.row_shares)
        if isinstance(found, np.ndarray) and not found.any():
            try:
                found = _iterate(design, family, units)
            except InputError as error:
                if not separated.any():
                    raise
                raise InputError(
                    f"{error} That is so without the {separated.sum():,} rows in which {name} is "
                    "predicted perfectly (separation), where an estimate would be infinite."
                ) from None
        if isinstance(found, GlmModel):
            return found
        if found.all():
            raise InputError(f"The model predicts {name} perfectly, so no estimate is finite.")
        separated[np.flatnonzero(design.kept)[found]] = True
        design = replace(design.subset(~found), separated=separated)


def _constant_levels(design: LinearDesign, family: Family, shares: Array) -> Mask:
    """The rows of each level of an effect whose outcomes are all at one end of their range."""
    outcome, found = design.outcome, np.zeros(len(shares), bool)
    for inside in (outcome > 0) * shares, (outcome < family.most) * shares:
        found |= not inside.any()
        for effect in design.effects.effects if design.effects else ():
            found |= (effect.sums(inside) == 0)[effect.codes]
    return found


def _iterate(design: LinearDesign, family: Family, units: SamplingUnits) -> GlmModel | Mask:
    """Iteratively reweighted 2SLS, from the fit without instruments; or the separated rows."""
    outcome, shares = design.outcome, units.row_shares
    offset = 0.0 if design.offset is None else design.offset
    mean = np.full(len(outcome), outcome @ shares)
    for effect in design.effects.effects if design.effects and np.isinf(family.most) else ():
        mean *= (effect.sums(outcome * shares) / effect.sums(mean * shares))[effect.codes]
    index, columns = family.link((outcome + mean) / 2), np.array(design.columns.take())
    stages = [design.regressors, design.instruments]
    if set(design.regressors) == set(design.instruments):
        del stages[0]
    last, length = np.inf, 1.0
    for _ in range(_MAX_ITER):
        rates = family.rates(mean := family.mean(index))
        residuals, weights = (outcome - mean) / rates, shares * rates / (shares @ rates)
        columns[0] = index - offset + residuals
        stage = replace(design, columns=DenseVariables(columns), instruments=stages[0])
        working = LinearModel(Instruments(stage, units, weights), check_units=len(stages) == 1)
        step = residuals - working.scale * working.residuals
        size = np.sqrt(step**2 @ weights) / working.scale
        if np.isfinite(last) and (found := _separated(outcome, step * (shares > 0), family)).any():
            return found
        if size < (1e-3 if stages[1:] else 1e-10) and abs(step[shares > 0]).max() < 0.1:
            if len(stages) == 1:
                return GlmModel(working, design, family, index + step)
            del stages[0]
            size = np.inf
        # With instruments the steps minimise nothing, so they are damped whenever they grow.
        instrumented = stages[0] is design.instruments and working.instruments.endogenous
        length = max(length / 2, 0.05) if instrumented and size > last else min(1.5 * length, 1.0)
        if instrumented:
            step *= min(length, 0.5 / np.sqrt(step**2 @ weights + 1e-300))
        index, last = index + family.shorten(index, step), size
    raise ConvergenceError(
        f"The {family.name} model's first estimate did not converge. The instruments may be too "
        "weak, or the moments may have no solution."
    )


def _separated(outcome: Array, step: Array, family: Family) -> Mask:
    """The rows that a step moves, if it only moves rows towards an outcome at an end of the range.

    The likelihood then rises for ever along that step.
    """
    outward = ((outcome == 0) & (step < 0)) | ((outcome == family.most) & (step > 0))
    largest = abs(step).max()
    if largest < 0.1 or abs(step[~outward]).max(initial=0.0) > 1e-6 * largest:
        return np.zeros(len(step), bool)
    return abs(step) > 1e-3 * largest
