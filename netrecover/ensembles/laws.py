"""The distribution on one pair of nodes, for each set of preserved statistics.

A pair's natural parameters `t` are sums of its two nodes' multipliers, one per statistic. Minus
infinity bars a statistic from the pair, and `certain` bars the pair from having no edge.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from netrecover.arrays import Array, Mask

Moments: TypeAlias = list[Array]
"""The log partition function, each statistic's mean, and the covariance's upper triangle."""

_LARGEST_EXPONENT = 600.0


@dataclass(frozen=True)
class Weights:
    """An edge's weight given that it exists: exponential, or geometric on 1, 2, 3, ..."""

    continuous: bool

    def mean(self, rate: Array) -> Array:
        """The expected weight."""
        return 1 / rate if self.continuous else -1 / np.expm1(-rate)

    def tail(self, rate: Array, weight: Array) -> Array:
        """The chance of this weight or more."""
        excess = weight if self.continuous else weight - 1
        return np.exp(-np.where(excess > 0, rate, 0.0) * excess)

    def draw(self, rate: Array, random: np.random.Generator) -> Any:
        """One weight per rate."""
        drawn = random.standard_exponential(rate.shape) / rate
        if self.continuous:
            return drawn
        whole = 1 + np.floor(drawn)
        return whole.astype(np.int64) if whole.max(initial=0) < 2**53 else whole

    def parameter(self, excess: Array) -> Array:
        """Minus the rate at which the weight exceeds its least value by this much on average."""
        return -1 / excess if self.continuous else -np.log1p(1 / excess)

    def moments(self, t: Array) -> Moments:
        """Those of the weight above its least value, at rate `-t`."""
        if self.continuous:
            mean = -1 / t
            return [np.log(np.where(mean == 0, 1.0, mean)), mean, mean * mean]
        mean = 1 / np.expm1(-t)
        return [np.log1p(mean), mean, mean * (1 + mean)]


class Law(ABC):
    """An exponential family on a pair. If it has weights, the last statistic is theirs."""

    weights: Weights | None = None

    @abstractmethod
    def moments(self, t: Array, certain: Mask | None) -> Moments:
        """What Newton's method needs."""

    @abstractmethod
    def probability(self, t: Array, certain: Mask | None) -> Array:
        """The chance of an edge from the pair's first node to its second."""

    def rate(self, t: Array) -> Array:
        """The rate of the weights."""
        return -t[-1]


class Binary(Law):
    """Degrees: the edge is there or not."""

    def moments(self, t: Array, certain: Mask | None) -> Moments:
        return switch(t[0], certain)

    def probability(self, t: Array, certain: Mask | None) -> Array:
        return switch(t[0], certain)[1]


@dataclass(frozen=True)
class Weighted(Law):
    """Strengths: a weight that is geometric on 0, 1, 2, ..., or exponential."""

    weights: Weights

    def moments(self, t: Array, certain: Mask | None) -> Moments:
        return self.weights.moments(t[0])

    def probability(self, t: Array, certain: Mask | None) -> Array:
        return (t[0] > -np.inf).astype(float) if self.weights.continuous else np.exp(t[0])


@dataclass(frozen=True)
class Enhanced(Law):
    """Degrees and strengths. The statistics are the edge, and its weight above the least."""

    weights: Weights

    def moments(self, t: Array, certain: Mask | None) -> Moments:
        log_sum, mean, variance = self.weights.moments(t[1])
        log_partition, chance, spread = switch(t[0] + log_sum, certain)
        cross = spread * mean
        return [
            log_partition,
            chance,
            chance * mean,
            spread,
            cross,
            chance * variance + cross * mean,
        ]

    def probability(self, t: Array, certain: Mask | None) -> Array:
        with np.errstate(over="ignore"):
            return switch(t[0] + self.weights.moments(t[1])[0], certain)[1]


class Reciprocal(Law):
    """A pair of nodes has an edge out only, in only, both ways, or none."""

    def moments(self, t: Array, certain: Mask | None) -> Moments:
        log_partition, (out, into, both) = self.states(t, certain)
        none = np.exp(_empty(certain) - log_partition)
        # One less a chance near one has no digits left, so the other chances are summed.
        return [
            *(log_partition, out, into, both),
            *(out * (none + into + both), -out * into, -out * both),
            *(into * (none + out + both), -into * both),
            both * (none + out + into),
        ]

    def probability(self, t: Array, certain: Mask | None) -> Array:
        outward, _, mutual = self.states(t, certain)[1]
        return outward + mutual

    @staticmethod
    def states(t: Array, certain: Mask | None) -> tuple[Array, Array]:
        """The log partition function, and the chances of out only, in only and both ways."""
        empty = _empty(certain)
        top = np.maximum(t.max(axis=0), empty)
        terms = np.exp(t - top)
        above_one = terms.sum(axis=0) + np.expm1(empty - top)
        return top + np.log1p(above_one), terms / (1 + above_one)


def _empty(certain: Mask | None) -> Any:
    """The natural parameter of having no edge."""
    return 0.0 if certain is None else np.where(certain, -np.inf, 0.0)


def switch(t: Array, certain: Mask | None) -> Moments:
    """The moments of an edge whose log odds are `t`."""
    capped = t if t.max(initial=0) < _LARGEST_EXPONENT else np.minimum(t, _LARGEST_EXPONENT)
    odds = np.exp(capped)
    log_partition = np.log1p(odds)
    if capped is not t:
        log_partition = np.maximum(log_partition, t)
    absent = 1 / (1 + odds)
    chance = odds * absent
    if certain is not None:
        log_partition[certain], chance[certain], absent[certain] = t[certain], 1.0, 0.0
    return [log_partition, chance, chance * absent]
