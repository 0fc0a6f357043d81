"""Absorbed fixed effects: the within transformation, for any number of them on any panel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Mask, Positions
from netrecover.errors import ConvergenceError, InputError
from netrecover.labels import listing
from netrecover.mpd.model.variables import cross_codes

_TOLERANCE = 1e-11  # relative to a variable's variation within the effect with most levels


@dataclass(frozen=True, eq=False)
class FixedEffect:
    """One effect: the columns whose values make its `levels`, and each row's level."""

    columns: tuple[str, ...]
    codes: Positions
    levels: pd.Index

    @classmethod
    def of(cls, table: pd.DataFrame) -> FixedEffect:
        """The effect with a level for each distinct row of `table`."""
        if table.shape[1] == 1:
            return cls(tuple(table), *pd.factorize(table.iloc[:, 0]))
        groups = table.groupby(list(table), sort=False, observed=True)
        return cls(tuple(table), groups.ngroup().to_numpy(), groups.size().index)

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    def sums(self, values: Array) -> Array:
        return np.asarray(np.bincount(self.codes, values, len(self.levels)), dtype=float)

    def subset(self, rows: Mask) -> FixedEffect:
        codes, used = pd.factorize(self.codes[rows])
        return FixedEffect(self.columns, codes, self.levels[used])

    def lookup(self, values: Array, table: pd.DataFrame) -> Array:
        """The value of each row's level, for new rows. A row without a level gets NaN."""
        part = table[list(self.columns)]
        keys = pd.MultiIndex.from_frame(part) if part.shape[1] > 1 else pd.Index(part.iloc[:, 0])
        found = self.levels.get_indexer(keys)
        if (unseen := (found < 0) & part.notna().all(axis=1).to_numpy()).any():
            raise InputError(f"The fit has no {self.name} {listing(keys[unseen].unique())}.")
        return np.append(values, np.nan)[found]


class FixedEffects:
    """Weighted least squares on the effects' dummies, which are never formed.

    The effect with most levels is eliminated by group means. The Schur complement, for the levels
    of the others, is solved by conjugate gradients.
    """

    def __init__(self, effects: list[FixedEffect]) -> None:
        self.effects = effects
        self._largest, *self._others = sorted(effects, key=lambda effect: -len(effect.levels))
        self._starts = np.cumsum([0, *(len(effect.levels) for effect in self._others)])

    @property
    def rank(self) -> int:
        """The number of parameters absorbed, if each effect shares only the mean with the rest."""
        return sum(len(effect.levels) - 1 for effect in self.effects) + 1

    def subset(self, rows: Mask) -> FixedEffects:
        return FixedEffects([effect.subset(rows) for effect in self.effects])

    def absorb(self, values: Array, weights: Array) -> Array:
        """What the effects leave unexplained of each variable."""
        return self._solve(values, weights)[0]

    def coefficients(self, values: Array, weights: Array) -> list[Array]:
        """One of the sets of effects that best fit a variable."""
        within, solution = self._solve(values[None], weights)
        found = dict(zip(self._others, np.split(solution[0], self._starts[1:]), strict=False))
        rest = values - within[0] - sum(value[effect.codes] for effect, value in found.items())
        largest = self._largest
        found[largest] = largest.sums(rest * weights) * _inverse(largest.sums(weights))
        return [found[effect] for effect in self.effects]

    def leave_out(self, values: Array, weights: Array, groups: Positions | None) -> Array:
        """Absorbed variables, with each row's effects estimated without its group, or without it.

        The effects are updated in turn. That is exact for one effect and for balanced panels.
        """
        for effect in self.effects:
            totals = effect.sums(weights)[effect.codes]
            if groups is None:
                values = values * (1 + weights * _inverse(totals - weights, 1e-10 * totals))
            elif not is_nested(effect.codes, groups):
                cells = cross_codes(groups, effect.codes)
                share = _inverse(totals - np.bincount(cells, weights)[cells], 1e-10 * totals)
                sums = [np.bincount(cells, variable * weights)[cells] for variable in values]
                values = values + share * sums
        return values

    def _solve(self, values: Array, weights: Array) -> tuple[Array, Array]:
        largest, within = self._largest, np.array(values, order="C")
        inverse = _inverse(largest.sums(weights))
        rhs, goals = np.empty((len(values), self._starts[-1])), np.empty(len(values))
        for j, variable in enumerate(within):
            weighted = variable * weights
            rounding = 1e-28 * (weighted @ variable)
            variable -= (largest.sums(weighted) * inverse)[largest.codes]
            if self._others:
                weighted = variable * weights
                rhs[j] = np.concatenate([effect.sums(weighted) for effect in self._others])
                goals[j] = _TOLERANCE**2 * (weighted @ variable) + rounding
        if not self._others:
            return within, rhs
        totals = np.concatenate([effect.sums(weights) for effect in self._others])
        cross = self._table(largest.codes, len(largest.levels), weights)
        own = [
            self._table(effect.codes, len(effect.levels), weights) for effect in self._others[1:]
        ]
        if own:
            first = self._others[0]
            own.insert(0, self._table(first.codes, len(first.levels), weights))

        def schur(steps: Array) -> Array:
            direct = np.vstack([table @ steps for table in own]) if own else totals[:, None] * steps
            return direct - cross.T @ (inverse[:, None] * (cross @ steps))

        solution = _conjugate_gradients(schur, rhs.T, _inverse(totals)[:, None], goals)
        means = (inverse[:, None] * (cross @ solution)).T.copy()
        for variable, step, mean in zip(within, solution.T.copy(), means, strict=True):
            variable += mean[largest.codes]
            for codes in self._other_codes:
                variable -= step[codes]
        return within, solution.T

    @cached_property
    def _other_codes(self) -> Positions:
        return np.array([effect.codes for effect in self._others]) + self._starts[:-1, None]

    def _table(self, codes: Positions, levels: int, weights: Array) -> Array | sp.coo_array:
        """The total weight of each pair of one effect's level and a level of the smaller ones."""
        shape, others = (levels, int(self._starts[-1])), self._other_codes
        weights = np.tile(weights, len(others))
        if shape[0] * shape[1] <= 4 * len(weights):
            cells = (codes * shape[1] + others).ravel()
            return np.bincount(cells, weights, shape[0] * shape[1]).astype(float).reshape(shape)
        return sp.coo_array((weights, (np.tile(codes, len(others)), others.ravel())), shape)


def is_nested(inner: Positions, outer: Positions) -> bool:
    """Whether rows that share an `inner` code always share an `outer` one."""
    home = np.empty(inner.max() + 1, outer.dtype)
    home[inner] = outer
    return bool((home[inner] == outer).all())


def _inverse(totals: Array, least: Array | float = 0.0) -> Array:
    return np.divide(1.0, totals, out=np.zeros(len(totals)), where=totals > least)


def _conjugate_gradients(
    multiply: Callable[[Array], Array], rhs: Array, preconditioner: Array, goals: Array
) -> Array:
    """A solution for each column of `rhs`. They share the products, which dominate the cost."""
    solution, residual = np.zeros(rhs.shape), rhs.copy()
    search = preconditioner * residual
    size = np.einsum("ij,ij->j", residual, search)
    for _ in range(10 * len(rhs) + 100):
        if not (active := size > goals).any():
            return solution
        image = multiply(search)
        length = size * _inverse(np.einsum("ij,ij->j", search, image)) * active
        solution += length * search
        residual -= length * image
        smoothed = preconditioner * residual
        size, previous = np.einsum("ij,ij->j", residual, smoothed), size
        search = smoothed + size * _inverse(previous) * active * search
    raise ConvergenceError(
        "The fixed effects could not be absorbed: few rows connect their levels."
    )
