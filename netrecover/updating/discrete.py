"""Beliefs about which of finitely many outcomes holds, updated on data and moments together."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from netrecover.aliases import Seed
from netrecover.arrays import Array
from netrecover.divergence import ENTROPY, Divergence, DivergenceLike, as_divergence
from netrecover.errors import InputError
from netrecover.inverse.problem import Solution
from netrecover.inverse.selection import Score, fit_or_choose
from netrecover.labels import as_index, check_unique, listing, show
from netrecover.summary import Summary
from netrecover.updating import blocks as on_blocks
from netrecover.updating.beliefs import Beliefs, check_draws, check_levels
from netrecover.updating.blocks import Blocks
from netrecover.updating.moments import Means, merge_sum, read_events, read_moments, read_weights
from netrecover.updating.projection import MomentProblem, held_out
from netrecover.updating.space import Functions, OutcomeSpace, Support, Term, space_of

_SHOWN = 25


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Discrete(Beliefs):
    """A distribution on a table of outcomes. See also `product` and `from_draws`.

    Parameters
    ----------
    support
        The outcomes: a list of values, or a table with a row per outcome and a column per
        variable. A dict of outcomes to numbers gives the probabilities too.
    probabilities
        A weight per outcome, on any scale. The default is uniform.

    Examples
    --------
    >>> import netrecover as nr
    >>> nr.Discrete([1, 2, 3]).update(mean=2.3).probabilities.round(4).tolist()
    [0.1948, 0.3104, 0.4948]
    """

    _space: OutcomeSpace
    _blocks: Blocks
    divergence: Divergence = ENTROPY
    _all_likelihood: tuple[Term, ...] = ()
    _base: Blocks = ()
    _solution: Solution | None = None
    _means: Array | None = None

    def __init__(self, support: Support, probabilities: Functions | None = None) -> None:
        given = list(support.values()) if isinstance(support, Mapping) else [None]
        if probabilities is None and all(isinstance(p, Real) for p in given):
            support, probabilities = as_index(support), given  # type: ignore[arg-type]
        space = space_of(support)
        vars(self).update(_space=space, _blocks=_weighted(space, probabilities, None))

    @classmethod
    def from_draws(
        cls,
        draws: Support,
        weights: Functions | None = None,
        *,
        log_weights: Functions | None = None,
    ) -> Discrete:
        """The distribution that any sampler's draws stand for, with their importance weights."""
        space = space_of(draws, draws=True)
        return cls._from_fields(_space=space, _blocks=_weighted(space, weights, log_weights))

    @classmethod
    def product(
        cls,
        variables: Mapping[Any, Discrete | Support] | None = None,
        /,
        **named: Discrete | Support,
    ) -> Discrete:
        """Independent variables, each given by name as a `Discrete` or as its support.

        The joint table is built only for variables that one function ties together, or for a
        divergence other than entropy.
        """
        if not isinstance(variables, Mapping | None) or not (variables or named):
            raise InputError("A product needs variables by name, as a dict or as keywords.")
        tables: list[pd.DataFrame] = []
        blocks = []
        for name, variable in [*(variables or {}).items(), *named.items()]:
            part = variable if isinstance(variable, Discrete) else cls(variable)
            for block in part._blocks:
                axes = tuple(axis + len(tables) for axis in block.axes)
                blocks.append(on_blocks.Block(axes, block.logs))
            for table in part._space.tables:
                names = [f"{show(name)}.{show(column)}" for column in table.columns]
                table = table.set_axis([name] if len(part.variables) == 1 else names, axis=1)
                tables.append(table.set_axis(table.index.to_flat_index().rename(table.columns[0])))
        check_unique(as_index(name for table in tables for name in table), "The product")
        return cls._from_fields(_space=OutcomeSpace(tuple(tables)), _blocks=tuple(blocks))

    def update(
        self,
        likelihood: Functions | None = None,
        f: Functions | None = None,
        mean: Means = None,
        *,
        log_likelihood: Functions | None = None,
        lower: Means = None,
        upper: Means = None,
        event: Functions | None = None,
        probability: Means = None,
        divergence: DivergenceLike = 0,
        keep: bool = False,
    ) -> Discrete:
        """The distribution nearest to prior times likelihood that meets the moments.

        `likelihood`, `log_likelihood`, `f` and `event` are functions of the outcome, each given
        as values with a row per outcome, as a variable's name, as a dict of variables to weights
        for their sum, or as a callable. A callable gets the variables that its parameters name,
        or else the whole support; one that refuses arrays is called for each outcome. An event
        may be a set of outcomes. Several functions go in columns, or in a dict by name.

        Parameters
        ----------
        likelihood, log_likelihood
            The probability of the data under each outcome, or its log.
        f
            The functions whose means are known. By default, the variables themselves.
        mean, lower, upper
            Each function's posterior mean, or bounds on it. NaN means "not given".
        event, probability
            Functions that are true or false, and the posterior probability of each.
        divergence
            A gamma, a name, an object, or "auto" to choose by held-out moments.
        keep
            Keep the moments of earlier updates in force, by refitting the original prior to
            all data and moments so far. Otherwise this update supersedes them.

        Raises
        ------
        InfeasibleError
            If no distribution on the possible outcomes meets the moments.
        """
        space = self._space
        data = read_weights(space, likelihood, log_likelihood, "likelihood")
        moments = read_moments(space, f, mean, lower, upper)
        moments += read_events(space, event, probability)
        origin, prior = self._first_prior or self, self._without_prior()
        all_data = merge_sum([*self._all_likelihood, *data])
        all_moments = self._all_moments + moments
        if keep:
            prior, data, moments = origin, all_data, all_moments
        base, log_evidence = on_blocks.bayes(space, prior._blocks, data)
        informed = self._from_fields(
            prior=prior,
            log_evidence=log_evidence,
            _space=space,
            _blocks=base,
            _base=base,
            _first_prior=origin,
            _moments=moments,
            _all_moments=all_moments,
            _all_likelihood=all_data,
        )
        return fit_or_choose(informed.refit, divergence)

    def refit(self, divergence: DivergenceLike) -> Discrete:
        """The last update again, under another divergence."""
        fields: dict[str, Any] = {"divergence": as_divergence(divergence)}
        if self._moments:
            problem = MomentProblem(self._space, self._base, self._moments, fields["divergence"])
            names = "_blocks", "_multipliers", "_means", "_solution"
            fields |= zip(names, problem.project(self._solution), strict=True)
        return self._from_fields(**vars(self) | fields)

    def score(self) -> Score:
        """How well each moment of the last update is predicted from the others."""
        return held_out(self._space, self._base, self._moments, self.divergence, self._solution)

    @property
    def variables(self) -> list[Hashable]:
        """The names of the variables."""
        return list(self._space.axis_of)

    @property
    def size(self) -> int:
        """The number of outcomes."""
        return self._space.size(self._space.every)

    @property
    def support(self) -> pd.DataFrame:
        """A row per outcome and a column per variable."""
        return self._space.frame()

    @property
    def probabilities(self) -> pd.Series:
        """Each outcome's probability. In a product, the last variable changes fastest."""
        p = on_blocks.marginal(self._space, self._blocks, self._space.every)
        return pd.Series(p, self._space.labels.copy(), name="probability", copy=False)

    @property
    def moments(self) -> pd.DataFrame:
        """Each moment of the last update: what was asked, mean before and after, and multiplier."""
        before, after = (
            on_blocks.expectations(self._space, blocks, self._moments.terms, len(self._moments))
            for blocks in ((self.prior or self)._blocks, self._blocks)
        )
        return self._moments.table(before, after, self._multipliers)

    @property
    def information_gain(self) -> float:
        """The relative entropy of the posterior from its prior, in nats."""
        return on_blocks.relative_entropy(self._space, self._blocks, (self.prior or self)._blocks)

    @property
    def distance(self) -> float:
        """The divergence of the posterior from prior times likelihood."""
        base = self._base or self._blocks
        if self.divergence == ENTROPY or not self._moments:
            return on_blocks.relative_entropy(self._space, self._blocks, base)
        prior = on_blocks.marginal(self._space, base, self._space.every)
        return self.divergence(self._blocks[0].p, prior)

    @property
    def log_normalizer(self) -> float:
        """`ln E[exp(multipliers . f)]` under prior times likelihood; NaN but for entropy.

        An infinite multiplier counts as the indicator of the outcomes that it leaves.
        """
        if self._means is None:
            return 0.0
        if self.divergence != ENTROPY:
            return np.nan
        finite = np.isfinite(self._multipliers)
        return float(self._multipliers[finite] @ self._means[finite] - self.distance)

    @property
    def effective_sample_size(self) -> float:
        """Kish's effective sample size, `1 / sum p^2`."""
        return math.prod(1 / float(block.p @ block.p) for block in self._blocks)

    def marginal(self, variable: Hashable | list[Hashable] | None = None) -> pd.Series:
        """The probability of each value of one variable, or of a list of them."""
        space = self._space
        names = variable if isinstance(variable, list) else [variable]
        if variable is None and len(names := self.variables) > 1:
            raise InputError(f"Choose a variable from {listing(names)}.")
        axes = tuple(sorted({space.find(name) for name in names}))
        p = pd.Series(on_blocks.marginal(space, self._blocks, axes), name="probability")
        keys = [pd.Series(space.column(name, axes), name=name) for name in names]
        return p.groupby(keys, dropna=False).sum()

    def expect(self, f: Functions) -> float | pd.Series:
        """The mean of a function, or the probability of an event; a Series for several."""
        labels, terms = self._space.functions(f, "f")
        means = on_blocks.expectations(self._space, self._blocks, terms, len(labels))
        return float(means[0]) if len(labels) == 1 else pd.Series(means, labels, name="mean")

    def mean(self) -> float | pd.Series:
        """Each numeric variable's mean; a float if the support is a list of values."""
        return self._per_variable(self._statistics(["mean"])["mean"])

    def var(self) -> float | pd.Series:
        """Each numeric variable's variance; a float if the support is a list of values."""
        return self._per_variable(self._statistics(["var"])["var"])

    def std(self) -> float | pd.Series:
        """Each numeric variable's standard deviation."""
        return self.var() ** 0.5

    def quantile(self, levels: ArrayLike) -> float | pd.Series | pd.DataFrame:
        """The least value of each numeric variable whose cumulative probability is each level."""
        table = self._statistics(list(check_levels(levels)))
        return self._per_variable(table if np.ndim(levels) else table.iloc[:, 0])

    def describe(self) -> pd.DataFrame:
        """Each numeric variable's prior mean, mean, standard deviation and three quantiles."""
        table = self._statistics(["mean", "var", 0.05, 0.5, 0.95])
        table["var"] **= 0.5
        table.columns = ["mean", "std", "5%", "50%", "95%"]
        if self.prior is not None:
            table.insert(0, "prior", self.prior._statistics(["mean"])["mean"])
        return table.rename_axis("variable")

    def sample(self, n: int = 1, seed: Seed = None) -> pd.Series | pd.DataFrame:
        """`n` independent outcomes: a Series if the support is a list of values."""
        space, rng = self._space, np.random.default_rng(seed)
        n, drawn = check_draws(n, len(space.axis_of)), {}
        for block in self._blocks:
            places = np.unravel_index(
                rng.choice(len(block.p), n, p=block.p), space.shape(block.axes)
            )
            for axis, rows in zip(block.axes, places, strict=True):
                drawn[axis] = space.tables[axis].iloc[rows].reset_index(drop=True)
        frame = pd.concat([drawn[axis] for axis in space.every], axis=1)
        return frame.iloc[:, 0] if space.rank == 1 else frame

    def multiplier_curve(
        self, means: ArrayLike | None = None, moment: Hashable | None = None
    ) -> pd.Series:
        """A moment's multiplier, had its mean been each of `means`; NaN where none exists."""
        self._moments.row(moment)
        problem = partial(MomentProblem, self._space, self._base, divergence=self.divergence)
        span = problem(self._moments).span
        return self._moments.curve(moment, means, span, lambda m: problem(m).project().multipliers)

    def summary(self) -> Summary:
        """The moments, the variables, and the probabilities if they are few."""
        size, effective = self.size, self.effective_sample_size
        facts: dict[str, Any] = {
            "Outcomes": size if size < 10**15 else f"about 1e{round(math.log10(size))}",
            "Effective sample size": effective,
        }
        tables, notes = {}, []
        if self.prior is not None:
            facts["Divergence"] = str(self.divergence)
            facts["Information gained (nats)"] = self.information_gain
            facts |= {"Log evidence": self.log_evidence} if self.log_evidence else {}
            if effective < min(30, self.prior.effective_sample_size / 10):
                notes.append(
                    f"The posterior rests on about {effective:.0f} outcomes. If those are draws "
                    "or grid points, it is too coarse to trust: use more of them."
                )
        if self._moments:
            facts |= {"Log normaliser": self.log_normalizer} if self.divergence == ENTROPY else {}
            tables["Moments"] = self.moments.head(_SHOWN)
        if len(variables := self.describe()):
            tables["Variables"] = variables.head(_SHOWN)
        if max(len(variables), len(self._moments)) > _SHOWN:
            notes.append(f"Each table shows its first {_SHOWN} rows.")
        if size <= _SHOWN:
            columns = [self.support, self.probabilities]
            columns[1:1] = [self.prior.probabilities.rename("prior")] if self.prior else []
            tables["Probabilities"] = pd.concat(columns, axis=1).reset_index(drop=True)
        return self._summary(facts, tables, notes)

    def __repr__(self) -> str:
        shape = self._space.shape(self._space.every)
        outcomes = " x ".join(f"{n:,}" for n in shape[:4]) + " x ..." * (len(shape) > 4)
        return (
            f"Discrete(outcomes={outcomes}, variables={len(self.variables)}, "
            f"moments={len(self._moments)})"
        )

    def _statistics(self, wanted: list[Any]) -> pd.DataFrame:
        return on_blocks.statistics(self._space, self._blocks, wanted)

    def _per_variable(self, values: pd.Series | pd.DataFrame) -> float | pd.Series | pd.DataFrame:
        if values.empty:
            raise InputError("The outcomes are not numbers. Use expect(f) or marginal().")
        return values.iloc[0] if self._space.rank == 1 else values


def _weighted(
    space: OutcomeSpace, weights: Functions | None, log_weights: Functions | None
) -> Blocks:
    """The one block of a table with these weights."""
    terms = read_weights(space, weights, log_weights, "probability", several=False)
    logs = sum((term.values[0] for term in terms), np.zeros(len(space.labels)))
    if logs.max() == -np.inf:
        raise InputError("The probabilities are all zero.")
    return (on_blocks.normalised(space.every, logs)[0],)
