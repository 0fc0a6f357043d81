"""What is known of expected values: read from a user's arguments, checked and tabulated."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from netrecover.aliases import VectorLike
from netrecover.arrays import Array, Mask
from netrecover.errors import InfeasibleError, InputError
from netrecover.labels import align, as_index, as_numbers, listing, locate, show
from netrecover.updating.space import Functions, OutcomeSpace, Term

Means: TypeAlias = VectorLike | None


@dataclass(frozen=True, eq=False)
class Moments:
    """Functions of the outcome, each the sum of its terms, and what their means must be.

    `target`, `lower` and `upper` are NaN where they are not given.
    """

    labels: pd.Index
    terms: tuple[Term, ...]
    target: Array
    lower: Array
    upper: Array

    def __len__(self) -> int:
        return len(self.labels)

    def __add__(self, later: Moments) -> Moments:
        if not (self and later):
            return self or later
        labels = dict.fromkeys(self.labels)
        for row, label in enumerate(later.labels, len(self)):
            while label in labels:
                label = row if isinstance(label, int) and label != row else f"{show(label)}'"
            labels[label] = None
        moved = tuple(term._replace(rows=term.rows + len(self)) for term in later.terms)
        return Moments(
            as_index(labels),
            self.terms + moved,
            np.append(self.target, later.target),
            np.append(self.lower, later.lower),
            np.append(self.upper, later.upper),
        )

    def limits(self) -> tuple[Array, Array]:
        """The least and greatest mean allowed, targets included."""
        return (
            np.fmax(np.fmax(self.target, self.lower), -np.inf),
            np.fmin(np.fmin(self.target, self.upper), np.inf),
        )

    def matrix(self, outcomes: int) -> Array:
        """The functions of a single table, as a matrix of moments by outcomes."""
        f = np.zeros((len(self), outcomes))
        for term in self.terms:
            f[term.rows] += term.values
        return f

    def name(self, row: int) -> str:
        """One function, for a message."""
        label = self.labels[row]
        if isinstance(label, int | np.integer):
            return "f" if len(self) == 1 else f"moment {label}"
        return show(label)

    def row(self, label: Hashable | None) -> int:
        """The position of a moment, which need not be named if it is the only one."""
        if not self:
            raise InputError("The last update had no moment.")
        row = locate([label], self.labels)[0] if label is not None or len(self) > 1 else 0
        if row < 0:
            raise InputError(f"Choose a moment from {listing(self.labels)}.")
        return int(row)

    def fixing(self, row: int, mean: float) -> Moments:
        """The same moments, with one set to another mean."""
        chosen = np.arange(len(self)) == row
        return replace(
            self,
            target=np.where(chosen, mean, self.target),
            lower=np.where(chosen, np.nan, self.lower),
            upper=np.where(chosen, np.nan, self.upper),
        )

    def table(self, before: Array, after: Array, multipliers: Array) -> pd.DataFrame:
        """A row per moment: what was asked, and its mean before and after the update."""
        asked = {"target": self.target, "lower": self.lower, "upper": self.upper}
        asked = {name: values for name, values in asked.items() if not np.isnan(values).all()}
        reached = {"before": before, "after": after, "multiplier": multipliers}
        return pd.DataFrame(asked | reached, self.labels.set_names("moment"))

    def curve(
        self,
        moment: Hashable | None,
        means: ArrayLike | None,
        span: tuple[Array, Array],
        multipliers: Callable[[Moments], Array],
    ) -> pd.Series:
        """One multiplier against its mean: by default across `span`, less its two ends."""
        row = self.row(moment)
        if means is None:
            means = np.linspace(span[0][row], span[1][row], 51)[1:-1]
        means = as_numbers(means, "means").ravel()
        if not np.isfinite(means).all():
            raise InputError("means must be finite.")
        curve = np.full(len(means), np.nan)
        for place, mean in enumerate(means):
            with suppress(InfeasibleError):
                curve[place] = multipliers(self.fixing(row, mean))[row]
        return pd.Series(curve, pd.Index(means, name="mean"), name="multiplier")


NO_MOMENTS = Moments(pd.RangeIndex(0), (), np.empty(0), np.empty(0), np.empty(0))


def read_moments(
    space: OutcomeSpace, f: Functions | None, mean: Means, lower: Means = None, upper: Means = None
) -> Moments:
    """The moments of `update`'s arguments. Without `f`, they are the variables' own."""
    asked = {"mean": mean, "lower": lower, "upper": upper}
    given: list[Any] = [value for value in asked.values() if value is not None]
    if not given:
        if f is not None:
            raise InputError("f needs a mean to meet.")
        return NO_MOMENTS
    named = None
    if all(isinstance(value, Mapping | pd.Series) for value in given):
        named = list(dict.fromkeys(key for value in given for key in dict(value)))
    if f is None:
        labels = as_index(space.axis_of if named is None else named)
        terms = [space.variable(name, np.array([row])) for row, name in enumerate(labels)]
    else:
        if isinstance(f, pd.DataFrame) and named:
            f = f.loc[:, f.columns.isin(named)] if set(named) < set(f.columns) else f
        labels, terms = space.functions(f, "f")
    target, least, most = (
        align(np.nan if value is None else value, labels, what, fill=np.nan)
        for what, value in asked.items()
    )
    moments = Moments(labels, tuple(terms), target, least, most)
    for wrong, fault in (
        (np.isnan(target) & np.isnan(least) & np.isnan(most), "is not given, nor is a bound"),
        (np.isinf(target), "must be finite"),
        (least > most, "has a lower bound above its upper bound"),
        ((target < least) | (target > most), "lies outside its own bounds"),
    ):
        if wrong.any():
            raise InputError(f"The mean of {moments.name(int(wrong.argmax()))} {fault}.")
    for term in terms:
        _check_values(space, moments.name, term, np.isfinite(term.values), "finite")
    return moments


def read_events(space: OutcomeSpace, event: Functions | None, probability: Means) -> Moments:
    """The moments that give events their probabilities."""
    if (event is None) != (probability is None):
        raise InputError("event and probability go together.")
    if event is None:
        return NO_MOMENTS
    labels, terms = space.functions(event, "event")
    target = align(probability, labels, "probability")
    if not ((target >= 0) & (target <= 1)).all():
        raise InputError("An event's probability must lie from 0 to 1.")
    if isinstance(labels, pd.RangeIndex):
        labels = pd.Index(["event"] if len(labels) == 1 else [f"event {row}" for row in labels])
    free = np.full(len(labels), np.nan)
    moments = Moments(labels, tuple(terms), target, free, free)
    for term in terms:
        right = (term.values == 0) | (term.values == 1)
        _check_values(space, moments.name, term, right, "true or false")
    return moments


def read_weights(
    space: OutcomeSpace,
    weights: Functions | None,
    logs: Functions | None,
    what: str,
    several: bool = True,
) -> tuple[Term, ...]:
    """Terms that sum to the log of the weights. Several columns multiply."""
    parts = []
    if weights is not None:
        labels, terms = space.functions(weights, f"The {what}")
        if len(labels) > 1 and not several:
            raise InputError(f"Give one {what} per outcome, not a table of them.")
        if sum(len(term.rows) for term in terms) > len(labels):
            raise InputError(f"A sum of variables cannot be a {what}, but it can be its log.")
        for term in terms:
            right = (term.values >= 0) & (term.values < np.inf)
            _check_values(space, lambda _: f"The {what}", term, right, "finite and not negative")
            with np.errstate(divide="ignore"):
                parts.append(term._replace(values=np.log(term.values)))
    if logs is not None:
        for term in space.functions(logs, f"The log {what}")[1]:
            right = term.values < np.inf
            _check_values(space, lambda _: f"The log {what}", term, right, "finite or -inf")
            parts.append(term)
    return merge_sum(parts)


def merge_sum(terms: list[Term]) -> tuple[Term, ...]:
    """The sum of all the terms' rows, with one term for each set of axes."""
    sums: dict[tuple[int, ...], Array] = {}
    for term in terms:
        sums[term.axes] = sums.get(term.axes, 0.0) + term.values.sum(axis=0, keepdims=True)
    return tuple(Term(np.zeros(1, dtype=np.intp), axes, total) for axes, total in sums.items())


def _check_values(
    space: OutcomeSpace, name: Callable[[int], str], term: Term, right: Mask, rule: str
) -> None:
    """Name the first of a term's values that is not `right`, if there is one."""
    if not right.all():
        row, place = np.unravel_index(right.argmin(), right.shape)
        raise InputError(
            f"{name(int(term.rows[row]))} is {term.values[row, place]:g} for outcome "
            f"{space.outcome(term.axes, int(place))}; it must be {rule}."
        )
