"""The result of `recover`: the answer, and what the data can and cannot say about it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.aliases import VectorLike
from netrecover.arrays import Array, Mask, Positions
from netrecover.divergence import Divergence, DivergenceLike
from netrecover.errors import InputError
from netrecover.inverse.inference.bounds import data_bounds, implied_ceilings
from netrecover.inverse.inference.dispersion import estimate_dispersion
from netrecover.inverse.inference.held_out import held_out_score, leave_one_out
from netrecover.inverse.inference.posterior import Posterior, interval_ends
from netrecover.inverse.linalg.rank import independent
from netrecover.inverse.linear_forms import Sums, Unknowns, as_sums, positions_of
from netrecover.inverse.problem import Problem, Solution
from netrecover.inverse.selection import Score, fit_or_choose
from netrecover.inverse.solve import solve
from netrecover.labels import align, as_index, listing
from netrecover.summary import Result, Summary, table_property


@dataclass(frozen=True, eq=False, repr=False)
class Recovery(Result):
    """The unknowns closest to the prior among those that fit the data.

    Attributes
    ----------
    columns
        The labels of the unknowns.
    dispersion
        The prior's variance per unit of `x`, as given or as estimated for noisy rows.
    problem, solution
        The same as arrays, as `inverse.solve` takes and gives them.
    """

    problem: Problem
    solution: Solution
    _rows: pd.Index
    columns: pd.Index
    dispersion: float | None = None
    shared: sp.sparray | None = None  # F, where the prior's covariance has a part F F'
    structural: int = 0  # the last rows that are not measurements, such as a total
    together: Positions | None = None  # rows with equal numbers are held out together
    estimated: bool = False  # whether `dispersion` came from these data
    solver: Callable[[Problem], Solution] | None = None  # refits in place of Newton
    _signs: Array | None = None  # the problem's unknowns are the sizes of cells with these signs

    def __repr__(self) -> str:
        size = f"{len(self.columns):,} unknowns from {len(self.rows):,} rows"
        return f"<Recovery of {size}, {self.divergence}>"

    @cached_property
    def rows(self) -> pd.Index:
        """The labels of the measurements."""
        return self._rows

    @table_property
    def x(self) -> pd.Series:
        """The recovered unknowns."""
        x = self.solution.x if self._signs is None else self._signs * self.solution.x
        return pd.Series(x, self.columns, name="x", copy=False)

    @property
    def prior(self) -> pd.Series:
        """The prior, rescaled to the total if there is one."""
        return pd.Series(self.problem.prior, self.columns, name="prior", copy=True)

    @property
    def fitted(self) -> pd.Series:
        """`A x`."""
        return self._by_row(self.solution.fitted, "fitted")

    @property
    def residuals(self) -> pd.Series:
        """`y - A x`, and NaN where no `y` was given."""
        return self._by_row(self.problem.target - self.solution.fitted, "residual")

    @property
    def multipliers(self) -> pd.Series:
        """The change in the least divergence per unit of each measurement."""
        return self._by_row(self.solution.multipliers, "multiplier")

    @property
    def total_multiplier(self) -> float:
        """The same for the total, which adds to every unknown's slope; 0 if it is free."""
        return float(self.solution.multipliers[len(self.rows) :].sum())

    @property
    def divergence(self) -> Divergence:
        """The divergence that was minimised."""
        return self.problem.divergence

    @cached_property
    def distance(self) -> float:
        """The divergence reached, `D(x, prior)`. Forced zeros make it infinite for gamma <= -1."""
        return self.divergence(self.solution.x, self.problem.prior)

    @cached_property
    def normalized_entropy(self) -> float:
        """The entropy of the shares `x / sum x`, over its greatest value: 1 means all equal."""
        x = self.solution.x
        shares = x[x > 0] / x.sum()
        return float(-shares @ np.log(shares) / np.log(x.size)) + 0.0 if x.size > 1 else 0.0

    @cached_property
    def rank(self) -> int | None:
        """The number of independent measurements, a total included; None past 12,000 rows."""
        floor, ceiling = self.problem.unknown_limits()
        rows = independent(
            self.problem.operator.take(~np.isnan(self.problem.target), floor < ceiling)
        )
        return None if rows is None else int(rows.sum())

    def refit(self, divergence: DivergenceLike) -> Self:
        """The same problem under another divergence, started from this answer."""

        return fit_or_choose(self._refit, divergence)

    def _refit(self, divergence: Divergence) -> Self:
        problem = self.problem.replace(divergence=divergence)
        solution = self.solver(problem) if self.solver else solve(problem, self.solution, self.rows)
        return replace(self, problem=problem, solution=solution)

    def score(self) -> Score:
        """The error in predicting held-out measurements that the others do not imply."""
        return held_out_score(self.problem, self.solution, self.structural, self.together)

    def bounds(
        self, unknowns: Unknowns | None = None, sums: Sums | None = None, sds: float = 2.0
    ) -> pd.DataFrame:
        """The least and greatest values that the data allow, whatever the prior.

        Parameters
        ----------
        unknowns
            Labels of the unknowns to bound; all by default. Each costs up to two linear programs.
        sums
            Sums to bound instead: a dict from a name to labels (or to weights by label), or a
            matrix or DataFrame with a row per sum.
        sds
            A noisy row may miss by this many of its sds, or by as much as the fit does.

        Returns
        -------
        DataFrame
            Columns `lower` and `upper`.
        """
        if not 0 <= sds < np.inf:
            raise InputError(f"`sds` must be a non-negative number, not {sds}.")
        matrix, names = self._targets(unknowns, sums)
        ends = data_bounds(self.problem, self.solution.x, sds * self._sd, matrix)
        return pd.DataFrame(ends, names, ["lower", "upper"])

    def intervals(
        self, level: float = 0.9, unknowns: Unknowns | None = None, sums: Sums | None = None
    ) -> pd.DataFrame:
        """Intervals that hold the truth with probability `level`, if the prior errs as assumed.

        `unknowns` and `sums` are as for `bounds`. The columns are `lower`, `upper`, `estimate`
        and `sd`.
        """
        if not (isinstance(level, float) and 0 < level < 1):
            raise InputError(f"The level must lie between 0 and 1, such as 0.9, not {level!r}.")
        matrix, names = self._targets(unknowns, sums)
        posterior, single = self._posterior, np.diff(matrix.indptr).max(initial=0) <= 1
        variances = (
            matrix.power(2) @ posterior.variances if single else posterior.variances_of(matrix)
        )
        floor, ceiling = self.problem.unknown_limits()
        if (exact := self.problem.exact).any():
            totals = np.where(exact, self.solution.fitted, np.inf)
            implied = implied_ceilings(self.problem.operator.tosparse(), totals, floor)
            ceiling = np.minimum(ceiling, np.maximum(implied, self.solution.x))
        plus, minus = matrix.maximum(0).copy(), matrix.minimum(0).copy()
        for part in (plus, minus):  # a stored zero times an infinite limit would be NaN
            part.eliminate_zeros()
        least, most = plus @ floor + minus @ ceiling, plus @ ceiling + minus @ floor
        known = self.dispersion is not None and not self.estimated
        freedom = np.inf if known else max(len(posterior.inverse) - self.structural, 0) + 1
        estimate, sd = matrix @ self.solution.x, np.sqrt(variances)
        lower, upper = interval_ends(estimate, sd, least, most, level, freedom)
        return pd.DataFrame({"lower": lower, "upper": upper, "estimate": estimate, "sd": sd}, names)

    def leave_one_out(self) -> pd.DataFrame:
        """What leaving out each measurement does, to first order.

        Returns
        -------
        DataFrame
            `residual` is the measurement less its prediction from the others, and `z` is that in
            standard errors. `leverage` is the share of its fitted value that it decides itself.
            `influence` is how far the unknowns move without it, in squared prior sds. An exact
            row that the others imply has no residual and no influence.
        """
        table = pd.DataFrame(leave_one_out(self.problem, self.solution))[: len(self.rows)]
        table["z"] /= np.sqrt(self._dispersion)
        table["influence"] /= self._dispersion
        return table.set_axis(self.rows)

    def rank_measurements(
        self,
        candidates: Sums,
        labels: Iterable[Hashable] | None = None,
        sd: VectorLike | None = None,
        picks: int = 10,
    ) -> pd.DataFrame:
        """Where to measure next: candidate rows, by the uncertainty that each would remove.

        Parameters
        ----------
        candidates
            Rows of `A` that could be measured, in any form that `bounds` takes for sums.
        labels
            Their names, if they have none.
        sd
            The error that each would be measured with; none by default.
        picks
            How many to choose as a set, allowing for their overlap.

        Returns
        -------
        DataFrame
            Best first. `share` is the part of the unknowns' summed variance that the row alone
            would remove, `expected` its predicted value, and `pick` its place in the set.
        """
        matrix, names = self._sums(candidates, "The candidates")
        names = names if labels is None else as_index(labels)
        noise = np.nan_to_num(align(0.0 if sd is None else sd, names, "sd", fill=0)) ** 2
        gains, order = self._posterior.gains(matrix, noise, picks)
        table = {
            "share": gains / (self._posterior.variances.sum() or 1.0),
            "expected": matrix @ self.solution.x,
            "pick": pd.array(order, dtype="Int64"),
        }
        return pd.DataFrame(table, names).sort_values("share", ascending=False, kind="stable")

    def summary(self) -> Summary:
        problem, count = self.problem, len(self.rows)
        free = np.less(*problem.unknown_limits())
        limited = np.isnan(problem.target) & np.isfinite(problem.row_limits()).any(axis=0)
        kinds = {"exact": problem.exact, "noisy": problem.noisy, "within limits": limited}
        tally = [
            f"{rows[:count].sum():,} {kind}" for kind, rows in kinds.items() if rows[:count].any()
        ]
        rank = "not counted" if self.rank is None else f"{self.rank:,}"
        included = ", the total included" if self.structural else ""
        facts: dict[str, Any] = {
            "Divergence": str(self.divergence),
            "Unknowns": len(self.columns),
            "Measurements": ", ".join(tally) or "none",
            "Independent measurements": f"{rank} for {free.sum():,} unknowns{included}",
            "Total": self.solution.x.sum(),
            "Divergence reached": self.distance,
            "Normalised entropy": self.normalized_entropy,
        }
        if problem.noisy.any():
            facts[f"Dispersion ({'estimated' if self.estimated else 'given'})"] = self._dispersion
            facts["Root mean square miss, in sds"] = np.sqrt((self._misses**2).mean())

        top = np.sort(np.argsort(-self.solution.x, kind="stable")[:12])
        names = self.columns[top].to_flat_index().astype(object)
        table = pd.DataFrame({"prior": problem.prior[top], "x": self.solution.x[top]}, names)
        caption = "Unknowns" if top.size == len(self.columns) else "Largest unknowns"
        measured = (limited | ~np.isnan(problem.target)) & (np.arange(limited.size) < count)
        return Summary(
            "Recovery from linear measurements",
            facts,
            {caption: table},
            self._notes(free, measured),
        )

    def _notes(self, free: Mask, measured: Mask) -> list[str]:
        seen = self.problem.operator.magnitude().adjoint(measured.astype(float)) > 0
        forced = self.solution.held & (self.solution.x == 0)
        named = {
            "Missed by more than 3 sds": self._misses.index[self._misses > 3],
            "The data force these to zero": self.columns[free & forced],
            "No measurement sees these": self.columns[free & ~seen],
        }
        notes = [f"{what}: {listing(labels)}." for what, labels in named.items() if len(labels)]
        if self.rank is not None and self.rank < free.sum():
            notes.append(
                f"The data leave {free.sum() - self.rank:,} of {free.sum():,} directions open, and "
                "the prior settles those. The bounds say what the data alone allow."
            )
        return notes

    @cached_property
    def _misses(self) -> pd.Series:
        """How far each noisy row is missed, in its sds; the worst first."""
        sd = np.where(self.problem.noisy, self._sd, np.nan)[: len(self.rows)]
        return abs(self.residuals / sd).dropna().sort_values(ascending=False)

    def _by_row(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values[: len(self.rows)], self.rows, name=name, copy=True)

    def _targets(
        self, unknowns: Unknowns | None, sums: Sums | None
    ) -> tuple[sp.csr_array, pd.Index]:
        if sums is not None and unknowns is not None:
            raise InputError("Give either `unknowns` or `sums`, not both.")
        if isinstance(unknowns, Mapping) or getattr(unknowns, "ndim", 1) == 2:
            sums = unknowns
        if sums is not None:
            return self._sums(sums, "The sums")
        chosen = slice(None) if unknowns is None else positions_of(unknowns, self.columns)
        signs = np.ones(len(self.columns)) if self._signs is None else self._signs
        return sp.diags_array(signs, format="csr")[chosen], self.columns[chosen]

    def _sums(self, sums: Sums, what: str) -> tuple[sp.csr_array, pd.Index]:
        matrix, names = as_sums(sums, self.columns, what)
        return matrix if self._signs is None else matrix @ sp.diags_array(self._signs), names

    @cached_property
    def _dispersion(self) -> float:
        if self.dispersion is not None:
            return self.dispersion
        return estimate_dispersion(
            self.problem, np.zeros(len(self.problem.target)), self.structural
        )

    @property
    def _sd(self) -> Array:
        noise = self.problem.noise
        return np.sqrt(noise * self._dispersion) if noise.any() else noise

    @cached_property
    def _posterior(self) -> Posterior:
        return Posterior(self.problem, self.solution, self._dispersion, self.shared)
