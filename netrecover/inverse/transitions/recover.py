"""`recover_transitions`, and its result."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from netrecover.aliases import MatrixLike
from netrecover.divergence import ENTROPY, Divergence, DivergenceLike
from netrecover.errors import InfeasibleError, InputError
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.inverse.linear_forms import Sums, Unknowns
from netrecover.inverse.result import Recovery
from netrecover.inverse.rounding import SINGLE_PRECISION, is_single
from netrecover.inverse.selection import Score, fit_or_choose
from netrecover.inverse.solve import solve
from netrecover.inverse.transitions.fit import Steps
from netrecover.inverse.transitions.shares import Shares, prepare_prior, prepare_shares
from netrecover.labels import show
from netrecover.summary import Result, Summary, table_property

if TYPE_CHECKING:
    import networkx as nx

_FOLDS = 8
_EXACT = 1e-8  # the miss in a share that counts as none
_MAX_STATES_SHOWN = 12


@one_blas_thread
def recover_transitions(
    shares: MatrixLike | pd.Series,
    prior: MatrixLike | None = None,
    exact: bool = False,
    *,
    divergence: DivergenceLike = 0,
    graph: nx.Graph | None = None,
    diagonal: bool = True,
    sd: float | None = None,
) -> Transitions:
    """The transition matrix of a Markov chain that is seen only through its shares over time.

    Parameters
    ----------
    shares
        A row per time and a column per state, or a long table of time, state and value. Totals
        are turned into shares. Further labels, such as a region, mark several series of one chain.
    prior
        A guess at the matrix, from states to states; even by default. A zero bars its move.
    exact
        Whether the shares must be met exactly. By default they are noisy.
    divergence
        A gamma, a name, a `Divergence`, or "auto" to choose by held-out steps.
    graph
        A networkx graph on the states, whose edges are the possible moves.
    diagonal
        Whether staying is always possible. If False, it takes a loop in `graph`.
    sd
        The error of a share of average size, given the shares before. By default it is estimated.

    Raises
    ------
    InfeasibleError
        If `exact`, and no matrix gives these shares.

    Examples
    --------
    >>> import netrecover as nr
    >>> shares = [[1, 0], [0.8, 0.2], [0.66, 0.34], [0.562, 0.438]]
    >>> nr.recover_transitions(shares).matrix.round(6).to_numpy().tolist()
    [[0.8, 0.2], [0.1, 0.9]]
    """
    if not isinstance(exact, bool | np.bool_):
        raise InputError(f"`exact` must be True or False, not {exact!r}. A gamma is `divergence=`.")
    if sd is not None and (exact or not (isinstance(sd, Real) and 0 < sd < 1)):
        raise InputError(
            f"`sd` must be a share between 0 and 1, and not go with `exact`; it is {sd!r}."
        )
    data = prepare_shares(shares)
    values, states = data.table.to_numpy(), data.table.columns
    steps = Steps(
        values[data.later - 1], values[data.later], prepare_prior(prior, graph, diagonal, states)
    )
    steps = (
        steps.with_estimated_noise()
        if sd is None
        else replace(steps, noise=sd * len(states) ** 0.5)
    )
    if exact and (misses := _fit(data, steps, ENTROPY).residuals.abs()).max() > (
        SINGLE_PRECISION if is_single(shares) else _EXACT
    ):
        *time, state = misses.idxmax()
        raise InfeasibleError(
            f"No transition matrix gives these shares exactly: a best fit misses {show(state)} at "
            f"{', '.join(map(show, time))} by {misses.max():.2g}. "
            "Leave out `exact` to allow for noise.",
            [misses.idxmax()],
        )
    return fit_or_choose(partial(_fit, data, steps), divergence)


def _fit(shares: Shares, steps: Steps, divergence: Divergence) -> Transitions:
    problem, dispersion = steps.problem(divergence)
    states = shares.table.columns.to_flat_index()
    moves = pd.MultiIndex([states, states], np.nonzero(steps.prior), names=["from", "to"])
    rows = pd.RangeIndex(len(problem.target) - len(states))
    recovery = Recovery(
        problem, solve(problem), rows, moves, dispersion, structural=len(states), estimated=True
    )
    return Transitions(shares, steps, recovery)


@dataclass(frozen=True, eq=False, repr=False)
class Transitions(Result):
    """The result of `recover_transitions`."""

    _shares: Shares
    _steps: Steps
    _recovery: Recovery

    def __repr__(self) -> str:
        return f"<Transitions among {len(self._steps.prior):,} states, {self.divergence}>"

    @table_property
    def matrix(self) -> pd.DataFrame:
        """The probability of each move, from the row's state to the column's. Rows sum to 1."""
        states = self._shares.table.columns
        matrix = self._steps.matrix(self._recovery.solution.x)
        return pd.DataFrame(matrix, states.rename("from"), states.rename("to"))

    @property
    def x(self) -> pd.Series:
        """The probabilities of the possible moves."""
        return self._recovery.x

    @property
    def prior(self) -> pd.Series:
        """The prior of the same moves."""
        return self._recovery.prior

    @table_property
    def shares(self) -> pd.DataFrame:
        """The shares, by time and state."""
        return self._shares.table

    @table_property
    def predicted(self) -> pd.DataFrame:
        """The shares as predicted one step ahead; NaN where there is no step before."""
        table = self._shares.table
        values = np.full(table.shape, np.nan)
        values[self._shares.later] = self._steps.before @ self.matrix.to_numpy()
        return pd.DataFrame(values, table.index, table.columns)

    @table_property
    def fitted(self) -> pd.Series:
        """The same predictions, by time and state."""
        return self.predicted.iloc[self._shares.later].stack(future_stack=True).rename("fitted")

    @table_property
    def residuals(self) -> pd.Series:
        """Each share less its prediction."""
        return (self._steps.after.ravel() - self.fitted).rename("residual")

    @property
    def divergence(self) -> Divergence:
        """The divergence that was minimised."""
        return self._recovery.divergence

    @property
    def distance(self) -> float:
        """The divergence from the prior, summed over the states."""
        return self._recovery.distance

    @property
    def noise(self) -> float:
        """The sd of a share of average size, as given or estimated; 0 if the shares are met."""
        sd = self._steps.noise / len(self._steps.prior) ** 0.5
        return sd if sd > _EXACT / 100 else 0.0

    @property
    def identified(self) -> bool:
        """Whether the shares vary enough, beyond their noise, to determine every probability."""
        return self._open_directions == 0

    def bounds(
        self, moves: Unknowns | None = None, sums: Sums | None = None, sds: float = 2.0
    ) -> pd.DataFrame:
        """The least and greatest probabilities that the shares allow, as in `Recovery.bounds`."""
        return self._recovery.bounds(moves, sums, sds)

    def intervals(
        self, level: float = 0.9, moves: Unknowns | None = None, sums: Sums | None = None
    ) -> pd.DataFrame:
        """Intervals for the `(from, to)` moves, or their sums, as in `Recovery.intervals`."""
        return self._recovery.intervals(level, moves, sums)

    def refit(self, divergence: DivergenceLike) -> Transitions:
        """The same problem under another divergence."""
        return fit_or_choose(partial(_fit, self._shares, self._steps), divergence)

    @one_blas_thread
    def score(self) -> Score:
        """The error in predicting steps that are held out."""
        steps, count = self._steps, len(self._steps.before)
        if count < 3:
            return Score([], "there are too few steps to hold any out")
        losses = np.empty(count)
        for fold in range(min(_FOLDS, count)):
            out = np.arange(count) % _FOLDS == fold
            rest = replace(steps, before=steps.before[~out], after=steps.after[~out])
            matrix = steps.matrix(solve(rest.problem(self.divergence)[0]).x)
            losses[out] = abs(steps.after[out] - steps.before[out] @ matrix).sum(axis=1)
        if losses.max() < 100 * _EXACT:
            return Score([], "each step follows from the others")
        return Score(losses, f"the summed absolute error of {count:,} held-out steps")

    def summary(self) -> Summary:
        """The matrix, and whether the shares identify it."""
        states, moves, notes = len(self._steps.prior), len(self.x), list(self._shares.notes)
        facts = {
            "divergence": str(self.divergence),
            "states": states,
            "possible moves": moves,
            "steps": len(self._steps.before),
            "noise in a share": self.noise,
            "largest miss": self.residuals.abs().max(),
            "identified": self.identified,
        }
        if not self.identified:
            notes.append(
                f"The matrix is not identified: the shares leave {self._open_directions:,} of its "
                f"{moves - states:,} free directions open, and the prior settles those. The bounds "
                "say what the shares alone allow. More series, from other starting points, or a "
                "graph of the possible moves would help."
            )
        if not self.noise and len(self._steps.before) * (states - 1) <= moves - states:
            notes.append(
                "The steps are too few to show noise. If the shares have some, give its `sd`."
            )
        table = self.matrix if states <= _MAX_STATES_SHOWN else self.x.nlargest(12).to_frame()
        return Summary("Transitions from shares", facts, {"Probabilities": table.round(10)}, notes)

    @property
    def _open_directions(self) -> int:
        problem = self._recovery.problem
        return max(problem.prior.size - (self._recovery.rank or len(problem.target)), 0)
