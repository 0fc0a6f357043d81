"""Balancing to any margins: the problem, its refusals and its result."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property, partial
from numbers import Real

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.divergence import ENTROPY, Divergence, DivergenceLike
from netrecover.errors import InfeasibleError, InputError
from netrecover.inverse.balancing.agreement import (
    by_margin,
    refuse_disagreement,
    scaled_to_agree,
    uncovered,
)
from netrecover.inverse.balancing.margins import LabelledCells, Margin
from netrecover.inverse.balancing.max_flow import SLACK
from netrecover.inverse.balancing.multiway import (
    MarginOperator,
    margin_operator,
    rake,
)
from netrecover.inverse.inference.dispersion import estimate_dispersion
from netrecover.inverse.problem import Problem, Solution
from netrecover.inverse.result import Recovery
from netrecover.inverse.rounding import despite_rounding
from netrecover.inverse.selection import fit_or_choose
from netrecover.inverse.solve import solve
from netrecover.labels import as_numbers, listing
from netrecover.summary import Summary, table_property

Ratio = tuple[float | None, float | None]


@dataclass(frozen=True, eq=False, repr=False)
class RakedTable(Recovery):
    """The result of `balance` with `margins`: a table of any shape, or a survey's weights.

    It is a `Recovery` whose unknowns are the cells, so it has `bounds`, `intervals` and `refit`.
    """

    _cells: LabelledCells = field(kw_only=True)
    _margins: list[Margin] = field(kw_only=True)
    _given: Array = field(kw_only=True)

    def __repr__(self) -> str:
        size = f"{len(self.columns):,} {'rows' if self.is_survey else 'cells'}"
        return f"<RakedTable: {size}, {len(self._margins)} margins, {self.divergence}>"

    @property
    def is_survey(self) -> bool:
        """Whether the prior's rows are respondents, so that `x` has the prior's own index."""
        return self._cells.is_survey

    @cached_property
    def rows(self) -> pd.Index:
        """The totals, each as its margin's name and its labels."""
        return _row_labels(self._cells, self._margins)

    @property
    def prior(self) -> pd.Series:
        """The prior, or the base weights, as given."""
        return pd.Series(self._given, self.columns, name="prior", copy=True)

    @table_property
    def changes(self) -> pd.DataFrame:
        """For each cell: `prior`, `x`, their difference `change`, and their `ratio`."""
        frame = pd.DataFrame({"prior": self._given, "x": self.x.to_numpy()}, self.columns)
        return frame.assign(change=frame.x - frame.prior, ratio=frame.x / frame.prior)

    @table_property
    def margins(self) -> pd.DataFrame:
        """By margin and label: the `target`, what is `fitted`, and the `sd` (0 if it is exact)."""
        frames = {
            margin.name: pd.DataFrame(
                {"target": margin.totals, "fitted": fitted, "sd": margin.sd},
                self._cells.describe(margin.axes, margin.keys),
            )
            for margin, fitted in zip(
                self._margins, by_margin(self.solution.fitted, self._margins), strict=True
            )
        }
        return pd.concat(frames, names=["margin", "label"])

    @property
    def effective_size(self) -> float:
        """Kish's effective sample size: how many equal weights would be as precise."""
        x = self.solution.x
        return float(x.sum() ** 2 / (x @ x or 1.0))

    @property
    def _source(self) -> str:
        values = self._cells.values
        return "even" if values is None else "given" if values.name is None else repr(values.name)

    def summary(self) -> Summary:
        """The margins, how well each is met, and the cells that changed most."""
        x, given, problem = self.x.to_numpy(), self._given, self.problem
        ratios = x[given != 0] / given[given != 0]
        facts: dict[str, object] = {
            "divergence": str(self.divergence),
            "rows" if self.is_survey else "cells": x.size,
            "prior": self._source,
            "total": x.sum(),
            "prior total": given.sum(),
            "least ratio to the prior": ratios.min(),
            "greatest ratio to the prior": ratios.max(),
            "distance from the prior": self.distance,
        }
        if problem.floor is not None:
            at_limit = np.isclose(self.solution.x, problem.unknown_limits(), 1e-9, 0).any(axis=0)
            facts["at a limit"] = np.count_nonzero(at_limit & (given != 0))
        if self.is_survey:
            facts["effective sample size"] = self.effective_size
        margins = self.margins.assign(
            miss=lambda m: abs(m.target - m.fitted), noisy=lambda m: m.sd > 0
        )
        table = margins.groupby("margin", sort=False).agg(
            **{
                "totals": ("target", "size"),
                "with an sd": ("noisy", "sum"),
                "sum": ("target", "sum"),
                "largest miss": ("miss", "max"),
            }
        )
        largest = self.changes.iloc[pd.Series(abs(x - given)).nlargest(8).index]
        if largest.index.nlevels > 1:
            largest = largest.reset_index(allow_duplicates=True)
        covered = problem.operator.magnitude().adjoint(np.ones(len(problem.target)))
        named = {
            "Missed by more than 3 sds": self._misses.index[self._misses > 3],
            "Not zero in the prior, but zero here": self.columns[(x == 0) & (given != 0)],
            "Negative in the prior, and kept so": self.columns[given < 0],
            "No margin covers these": self.columns[(covered == 0) & (given != 0)],
        }
        notes = [f"{what}: {listing(labels)}." for what, labels in named.items() if len(labels)]
        table.insert(0, "by", [self._cells.names(m.axes) for m in self._margins])
        title = "Survey weights" if self.is_survey else "Balanced table"
        return Summary(title, facts, {"Margins": table, "Largest changes": largest}, notes)


def fit_to_margins(
    cells: LabelledCells,
    margins: list[Margin],
    single: bool,
    divergence: DivergenceLike,
    ratio: Ratio | None,
) -> RakedTable:
    """The cells closest to their prior that meet the margins, within limits on their ratios."""
    target, sd = (np.concatenate([getattr(m, name) for m in margins]) for name in ("totals", "sd"))
    given = (
        np.ones(len(cells.index)) if cells.values is None else as_numbers(cells.values, "The prior")
    )
    signs = np.where(given < 0, -1.0, 1.0) if given.min() < 0 else None
    size = given if signs is None else abs(given)
    if not np.isfinite(mass := size.sum()):
        bad = listing(cells.index[~np.isfinite(given)])
        raise InputError(f"The prior is missing or infinite at {bad}. Use 0 for an empty cell.")
    if not mass:
        raise InputError("The prior is all zeros, and a zero keeps its cell at zero.")
    if signs is None and (negative := (target < 0) & (sd == 0)).any():
        names = listing(_row_labels(cells, margins)[negative])
        raise InputError(f"The prior has no negative cell, so no total can be negative: {names}.")
    operator = margin_operator(cells, margins, signs)
    # Under a grand total, the prior's own level says nothing. With both signs it has no level.
    whole = (m.totals.sum() for m in margins if not uncovered(cells, m, size, m.sd >= 0).size)
    total = None if signs is not None else next(whole, None)
    if total is None and cells.values is None:
        total = target.sum() * mass / (operator.forward(size).sum() or 1.0)
    prior = size * (total / mass) if total and total > 0 else size
    given, size = (prior, prior) if cells.values is None else (given, size)
    if single:
        target = scaled_to_agree(cells, margins, size, target)
    problem = Problem(operator, target, prior, ENTROPY, **_limits(size, ratio, total))
    dispersion = estimate_dispersion(problem, sd) if sd.any() else None
    problem = problem.replace(variance=sd**2 / dispersion) if dispersion else problem
    solver = partial(_solve, cells, margins)

    def fit(target: Array, chosen: Divergence) -> RakedTable:
        posed = problem.replace(target=target, divergence=chosen)
        return RakedTable(
            posed,
            solver(posed),
            pd.RangeIndex(target.size),
            cells.index,
            dispersion,
            estimated=True,
            solver=solver,
            _signs=signs,
            _cells=cells,
            _margins=margins,
            _given=given,
        )

    return despite_rounding(
        lambda t: fit_or_choose(partial(fit, t), divergence), target, lambda: problem, single
    )


def _limits(size: Array, ratio: Ratio | None, total: float | None) -> dict[str, Array]:
    if ratio is None:
        return {}
    pair = isinstance(ratio, tuple | list) and len(ratio) == 2
    if not (pair and all(end is None or isinstance(end, Real) for end in ratio)):
        raise InputError(
            f"`ratio` must be a least and a greatest, such as (0.5, 2), not {ratio!r}."
        )
    least, most = ratio[0] or 0.0, np.inf if ratio[1] is None else ratio[1]
    if not 0 <= least < most:
        raise InputError(f"`ratio` must have 0 <= least < greatest, but is {ratio!r}.")
    if total and not least * (1 - SLACK) <= total / size.sum() <= most * (1 + SLACK):
        raise InfeasibleError(
            f"The margins sum to {total:.10g} and the prior to {size.sum():.10g}, so the mean "
            f"ratio is {total / size.sum():.4g}, outside {least:g} to {most:g}. Scale the prior "
            "to the margins, or widen the limits."
        )
    return {"floor": least * size, "ceiling": np.where(size > 0, most, 0.0) * size}


def _solve(cells: LabelledCells, margins: list[Margin], problem: Problem) -> Solution:
    """By raking where that applies and converges, and else by the general solver."""
    start, plain = None, problem.variance is None and problem.floor is None
    if plain and problem.divergence == ENTROPY and isinstance(problem.operator, MarginOperator):
        solution, converged = rake(problem)
        if converged:
            return solution
        start = solution.multipliers
    refuse_disagreement(cells, margins, problem)
    return solve(problem, start, _row_labels(cells, margins))


def _row_labels(cells: LabelledCells, margins: list[Margin]) -> pd.Index:
    return pd.Index(
        [f"{m.name} [{label}]" for m in margins for label in cells.describe(m.axes, m.keys)]
    )
