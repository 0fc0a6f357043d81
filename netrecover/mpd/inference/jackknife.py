"""The jackknife, with few refits.

An estimate and its multipliers solve a sum of equations with a term per unit. Leaving a group of
units out moves the solution by one Newton step, `inv(J - J_g) t_g`, where `t_g` is the group's term
and `J_g` its part of the Jacobian `J`. Where the equations are linear, as for least squares, an
exactly identified model and 2SLS, that is the refit itself.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from netrecover.arrays import Array
from netrecover.errors import ConvergenceError, InfeasibleError
from netrecover.mpd.estimation.multistart import descend
from netrecover.mpd.estimation.profile import Profile, ProfilePoint
from netrecover.mpd.inference.few_clusters import SLIGHT_LEVERAGE, cluster_leverages
from netrecover.mpd.inference.sandwich import left_inverse
from netrecover.mpd.inference.uncertainty import NullDistribution, Uncertainty
from netrecover.mpd.model.base import MomentModel
from netrecover.mpd.model.covariance import Covariance
from netrecover.mpd.model.dependence import Grouping
from netrecover.mpd.model.linear import LinearModel
from netrecover.mpd.model.nonlinear import FunctionModel
from netrecover.mpd.model.regression import Linearization, RegressionModel
from netrecover.mpd.model.sampling_units import SamplingUnits
from netrecover.mpd.model.variables import DenseVariables, Variables, group_products, scale_columns

_HIGH_LEVERAGE = 0.5
_SINGULAR = 1e-7  # the share of a direction's information that is left without a group
_LONG_STEP = 0.5  # in standard errors
_CURVED_STEP = 0.05  # in the moments' own standard deviations, on which scale they bend
_MAX_REFITS = 8
_CHEAP = 2e7  # operations, up to which every group gets its own Newton step
_BATCH_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class Jackknife:
    """How far the position moves as each group is left out, for each of the units' groupings.

    Attributes
    ----------
    undetermined
        Columns of directions that some group alone identifies.
    """

    model: MomentModel
    influence: Array
    shifts: list[Array]
    undetermined: Array

    def uncertainty(self) -> Uncertainty:
        model = self.model
        return Uncertainty(
            "jackknife",
            model.basis,
            jackknife_covariance(model.units, self.shifts),
            NullDistribution(max(model.units.independent_size - 1, 1)),
            np.hstack([model.confined, model.basis @ self.undetermined]),
            cluster_leverages(model, self.influence),
        )


def jackknife_covariance(units: SamplingUnits, shifts: list[Array]) -> Covariance:
    """`(G - 1) / G` times the products of the `G` shifts about their mean, for each grouping."""
    sums: list[Variables] = []
    for part in shifts:
        centred = part - part.mean(axis=1, keepdims=True)
        centred *= np.sqrt(1 - 1 / part.shape[1])
        sums.append(DenseVariables(centred))
    return units.assemble(sums, cautious=True)


def jackknife(profile: Profile, estimate: ProfilePoint) -> Jackknife:
    """That of a minimum divergence estimate.

    The multiplier of the probabilities' total stays fixed. In the Cressie-Read family it only
    scales them, so it does not affect the estimate.
    """
    tilt, cross = estimate.tilt, estimate.second_order[0][:-1]
    influence = left_inverse(estimate.jacobian[:-1], estimate.gram[:-1, :-1], profile)
    blocks = estimate.gram[:-1, :-1], cross, profile.position_block(estimate)
    return _Equations(
        profile.model,
        estimate.position,
        tilt.multipliers[:-1],
        blocks,
        influence,
        tilt.probabilities,
        tilt.rates,
    ).jackknife()


def with_refits(found: Jackknife, profile: Profile, estimate: ProfilePoint) -> Jackknife:
    """Replace the longest Newton steps by refits, where the equations are not linear."""
    model, units, shifts = profile.model, profile.units, found.shifts[0]
    if units.correlation or units.overlap > 1 or units.adjustment or found.undetermined.size:
        return found
    if isinstance(model, LinearModel) and not model.overid_df:
        return found
    if isinstance(model, RegressionModel) and model.crossing(units.groups):
        return found
    if len(units.shares) <= model.n_moments + 1 or not shifts.any():
        return found
    squares = units.size * np.einsum("ij,ij->j", estimate.information @ shifts, shifts)
    long = np.flatnonzero(squares > max(_LONG_STEP**2, _CURVED_STEP**2 * units.size))
    shifts = shifts.copy() if long.size else shifts
    for unit in long[np.argsort(-squares[long])[:_MAX_REFITS]]:
        rest = replace(profile, units=units.without(unit), guess=estimate.tilt.multipliers)
        with suppress(ConvergenceError, InfeasibleError):
            shifts[:, unit] = descend(rest, estimate.position).position - estimate.position
    return replace(found, shifts=[shifts])


def jackknife_2sls(model: LinearModel) -> Jackknife:
    """That of 2SLS, whose multipliers are minus the slopes of its residuals on the instruments."""
    units, origin = model.units, np.zeros(len(model.x))
    total = units.to_rows(units.shares).sum()
    multipliers = -model.z.sums(model.residuals * units.row_shares)
    jacobian = model.jacobian(origin) / total
    blocks = np.eye(model.n_moments), jacobian, np.zeros((len(origin), len(origin)))
    influence, shares = np.linalg.pinv(jacobian), units.shares / total
    return _Equations(model, origin, multipliers, blocks, influence, shares, None).jackknife()


@dataclass(frozen=True, eq=False)
class _Equations:
    """The first-order conditions in the multipliers and the position.

    Attributes
    ----------
    blocks
        Of the symmetric Jacobian: multipliers by multipliers, by position, and position by itself.
    influence
        A left inverse of the moments' Jacobian.
    probabilities, rates
        Each unit's weight, and its derivative in `multipliers @ moments`. 2SLS has no rates.
    """

    model: MomentModel
    position: Array
    multipliers: Array
    blocks: tuple[Array, Array, Array]
    influence: Array
    probabilities: Array
    rates: Array | None

    def jackknife(self) -> Jackknife:
        units, shifts = self.model.units, []
        undetermined = [np.empty((len(self.position), 0))]
        for term in units.groupings:
            if term.primary:
                shifts.append(self._leave_out(term, undetermined))
            else:  # an intersection is subtracted, so its rows' own shifts err on the safe side
                shifts.append(term.aggregate(self._single_shifts).take())
        return Jackknife(self.model, self.influence, shifts, np.hstack(undetermined))

    @cached_property
    def _single_shifts(self) -> Variables:
        return DenseVariables(self._leave_out(Grouping("rows"), []))

    @cached_property
    def _matrix(self) -> Array:
        inner, cross, outer = self.blocks
        count = len(inner)
        matrix = np.empty((count + len(outer),) * 2)
        matrix[:count, :count] = inner + 1e-13 * max(inner.trace(), 1.0) / count * np.eye(count)
        matrix[:count, count:], matrix[count:, :count] = cross, cross.T
        matrix[count:, count:] = outer
        return matrix

    @cached_property
    def _inverse(self) -> Array:
        return np.asarray(np.linalg.inv(self._matrix), dtype=float)

    @cached_property
    def _row_jacobians(self) -> Array:
        assert isinstance(self.model, FunctionModel)
        return self.model.row_jacobians(self.position)

    def _leave_out(self, term: Grouping, undetermined: list[Array]) -> Array:
        """The shift for each group. Directions that one group identifies join `undetermined`."""
        model, units = self.model, self.model.units
        if not self.position.size:
            return np.empty((0, self._count(term)))
        at = groups = None
        if isinstance(model, RegressionModel):
            groups = units.row_groups(term)
            at = model.left_out(self.position, groups)
        if at is not None and term.codes is None and units.kind == "rows":
            shifts, leverage = self._row_steps(at)
            chosen = np.flatnonzero(abs(leverage) > _HIGH_LEVERAGE)
        elif len(self._matrix) ** 3 * (count := self._count(term)) < _CHEAP:
            shifts, chosen = np.empty((len(self.position), count)), np.arange(count)
        else:
            shifts, leverage = self._first_order_steps(at, term)
            chosen = np.flatnonzero(leverage > SLIGHT_LEVERAGE)
        if not chosen.size:
            return shifts
        members = self._members(term).tocsr()
        batches = min(-(-chosen.size * self._matrix.size // _BATCH_CELLS), chosen.size)
        for batch in np.array_split(chosen, batches):
            steps, left, lost = self._group_steps(at, members[batch])
            shifts[:, batch] = steps
            critical = batch[left < 1 - _HIGH_LEVERAGE]
            if critical.size and isinstance(model, RegressionModel) and model.crossing(groups):
                shifts[:, critical], lost = self._reabsorbed_steps(model, members[critical])
            undetermined.append(lost)
        return shifts

    def _reabsorbed_steps(
        self, model: RegressionModel, members: sp.csr_array
    ) -> tuple[Array, Array]:
        """`_group_steps`, with the fixed effects absorbed afresh without each group.

        Only this shows a parameter that the group alone identifies, and only under the reference
        weights, since the effects are absorbed under those.
        """
        rows = sp.csr_array(self._row_weights(members))
        at = model.reabsorbed(self.position, np.split(rows.indices, rows.indptr[1:-1]))
        influence = np.linalg.solve(self.influence @ model.jacobian(self.position), self.influence)
        reference = replace(
            self, probabilities=model.units.shares, influence=influence.astype(float)
        )
        steps, left, lost = reference._group_steps(at, members)
        if (regular := np.flatnonzero(left > _SINGULAR)).size:
            steps[:, regular] = self._group_steps(at, members[regular])[0]
        return steps, lost

    def _count(self, term: Grouping) -> int:
        return len(self.model.units.shares) if term.codes is None else term.members.shape[0]

    def _members(self, term: Grouping) -> sp.csc_array:
        """Groups by units."""
        return sp.eye_array(self._count(term), format="csc") if term.codes is None else term.members

    def _row_weights(self, members: sp.sparray) -> sp.sparray:
        """Groups by rows: each row's weight in the equations."""
        rows = self.model.units.members
        weighted = scale_columns(members, self.probabilities[: members.shape[1]])
        return weighted if rows is None else weighted @ rows

    def _variables(self, at: Linearization | None) -> tuple[Variables, Variables]:
        """Each row's term in the equations of the multipliers, and in those of the position."""
        model = self.model
        if at is None:
            slopes = DenseVariables((self.multipliers @ self._row_jacobians).T)
            return model.moments(self.position), slopes
        fitted = at.instruments.combine(self.multipliers)
        residuals = at.residuals + fitted if self.rates is None else at.residuals
        return at.instruments.times(residuals), at.regressors.times(-fitted)

    def _row_steps(self, at: Linearization) -> tuple[Array, Array]:
        """For a regression's single rows, `J_g` has rank two: Woodbury's identity, written out."""
        model, count, inverse = self.model, self.model.n_moments, self._inverse
        z, x, weights = at.instruments, at.regressors, model.units.to_rows(self.probabilities)
        zx = z.quadratic(inverse[:count, count:], x)
        first = weights * at.residuals
        with np.errstate(divide="ignore", invalid="ignore"):
            if not model.overid_df:
                shifts = z.times(first / (1 + weights * zx)).combine(inverse[count:, :count])
            else:
                zz, xx = (
                    z.quadratic(inverse[:count, :count], z),
                    x.quadratic(inverse[count:, count:], x),
                )
                fitted = z.combine(self.multipliers)
                second = -weights * fitted
                # J_g is [z x] M [z x]', with these entries of M.
                if self.rates is None:
                    first, (m11, m12, m22) = first - second, (weights, -weights, 0 * weights)
                else:
                    rates = model.units.to_rows(self.rates)
                    tilted = rates * at.residuals
                    m11, m12, m22 = (
                        tilted * at.residuals,
                        -weights - tilted * fitted,
                        rates * fitted**2,
                    )
                shared = 1 - m12 * zx
                a, b = shared - m11 * zz, m11 * zx + m12 * xx
                c, d = m12 * zz + m22 * zx, shared - m22 * xx
                determinant = a * d - b * c
                shifts = z.times((d * first + b * second) / determinant).combine(
                    inverse[count:, :count]
                )
                shifts += x.times((c * first + a * second) / determinant).combine(
                    inverse[count:, count:]
                )
        used = slice(None) if model.units.members is None else model.units.row_shares > 0
        return shifts[:, used], -(weights * zx)[used]

    def _first_order_steps(self, at: Linearization | None, term: Grouping) -> tuple[Array, Array]:
        """`inv(J) t_g` for all groups, and a bound on the leverage that this ignores."""
        model, count, inverse = self.model, self.model.n_moments, self._inverse
        members, (moments, slopes) = self._members(term), self._variables(at)
        weights = self._row_weights(members)
        shifts = moments.mixed(inverse[count:, :count]).group_sums(weights).take()
        if at is not None:
            leverage = weights @ abs(at.instruments.quadratic(self.influence.T, at.regressors))
        else:
            leverage = weights @ abs(np.einsum("ijk,kj->i", self._row_jacobians, self.influence))
        if not model.overid_df:
            return shifts, leverage
        shifts += slopes.group_sums(weights).combine(inverse[count:, count:])
        levers, _, rates = self._levers(moments, slopes, members)
        return shifts, leverage + rates @ abs(levers.quadratic(inverse[:count, :count], levers))

    def _levers(
        self, moments: Variables, slopes: Variables, members: sp.sparray
    ) -> tuple[Variables, Variables | None, sp.sparray]:
        """What `J_g` holds the weighted outer products of, and groups by those weights."""
        model = self.model
        if self.rates is None and isinstance(model, RegressionModel):
            return model.z, None, self._row_weights(members)
        assert self.rates is not None
        rates = scale_columns(members, self.rates[: members.shape[1]])
        return model.units.aggregate(moments), model.units.aggregate(slopes), rates

    def _group_steps(
        self, at: Linearization | None, members: sp.csr_array
    ) -> tuple[Array, Array, Array]:
        """Some groups' Newton steps, the least share of information left, and directions lost."""
        model, count, size = self.model, self.model.n_moments, len(self.position)
        weights, (moments, slopes) = sp.csr_array(self._row_weights(members)), self._variables(at)
        if at is not None:
            jacobians = -group_products(at.instruments, at.regressors, weights)
        else:
            flat = self._row_jacobians.reshape(weights.shape[1], -1)
            jacobians = (weights @ flat).reshape(-1, count, size)
        terms = moments.group_sums(weights).take().T
        own, plain = self.influence @ jacobians, terms @ self.influence.T
        kept, left = np.eye(size) - own, np.ones(len(own))
        suspects = np.flatnonzero(np.linalg.norm(own, axis=(1, 2)) > _HIGH_LEVERAGE)
        _, shares, directions = np.linalg.svd(kept[suspects])
        left[suspects] = shares.min(axis=1, initial=1.0)
        steps, regular = np.empty_like(plain), left > _SINGULAR
        for j in np.flatnonzero(~regular):
            cutoff = _SINGULAR / max(float(np.linalg.norm(kept[j], 2)), _SINGULAR)
            steps[j] = np.linalg.pinv(kept[j], cutoff) @ plain[j]
        matrices, rhs = kept, plain
        if model.overid_df:
            matrices = np.repeat(self._matrix[None], len(own), axis=0)
            first, second, rates = self._levers(moments, slopes, members)
            rates = sp.csr_array(rates)
            matrices[:, :count, :count] -= group_products(first, first, rates)
            if second is not None:
                jacobians += group_products(first, second, rates)
                matrices[:, count:, count:] -= group_products(second, second, rates)
            matrices[:, :count, count:] -= jacobians
            matrices[:, count:, :count] -= jacobians.mT
            rhs = np.hstack([terms, slopes.group_sums(weights).take().T])
        solved = np.linalg.solve(matrices[regular], rhs[regular, :, None])
        steps[regular] = solved[:, rhs.shape[1] - size :, 0]
        return steps.T, left, directions[shares <= _SINGULAR].T
