"""The distribution on one pair of nodes (a dyad) in each of the configuration models.

A pair's natural parameters `t` are sums of its two nodes' multipliers, one per statistic. Minus
infinity bars a statistic from the pair, and `certain` bars the pair from having no edge.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from netrecover.arrays import Array, Mask

Cumulants: TypeAlias = list[Array]
"""The log partition function, each statistic's mean, and the covariance's upper triangle."""

_LARGEST_EXPONENT = 600.0


@dataclass(frozen=True)
class WeightLaw:
    """An edge's weight given that it exists: exponential, or geometric on 1, 2, 3, ..."""

    continuous: bool

    def mean(self, rate: Array) -> Array:
        """The expected weight."""
        return 1 / rate if self.continuous else -1 / np.expm1(-rate)

    def tail(self, rate: Array, weight: Array) -> Array:
        """The chance of this weight or more."""
        excess = weight if self.continuous else weight - 1
        return np.exp(-np.where(excess > 0, rate, 0.0) * excess)

    def draw(self, rate: Array, random: np.random.Generator) -> Array:
        """One weight per rate."""
        drawn = random.standard_exponential(rate.shape) / rate
        return drawn if self.continuous else as_counts(1 + np.floor(drawn))

    def parameter(self, excess: Array) -> Array:
        """Minus the rate at which the weight exceeds its least value by this much on average."""
        return -1 / excess if self.continuous else -np.log1p(1 / excess)

    def cumulants(self, t: Array) -> Cumulants:
        """Those of the weight above its least value, at rate `-t`."""
        if self.continuous:
            mean = -1 / t
            return [np.log(np.where(mean == 0, 1.0, mean)), mean, mean * mean]
        mean = 1 / np.expm1(-t)
        return [np.log1p(mean), mean, mean * (1 + mean)]


class Law(ABC):
    """An exponential family on a pair. If it has weights, the last statistic is theirs."""

    weights: WeightLaw | None = None

    @abstractmethod
    def cumulants(self, t: Array, certain: Mask | None) -> Cumulants:
        """The terms that this pair adds to the objective, its gradient and its Hessian."""

    @abstractmethod
    def probability(self, t: Array, certain: Mask | None) -> Array:
        """The chance of an edge from the pair's first node to its second."""

    def rate(self, t: Array) -> Array:
        """The rate of the weights."""
        return -t[-1]


class BinaryLaw(Law):
    """The binary configuration model of Park and Newman: a Bernoulli edge."""

    def cumulants(self, t: Array, certain: Mask | None) -> Cumulants:
        return bernoulli(t[0], certain)

    def probability(self, t: Array, certain: Mask | None) -> Array:
        return bernoulli(t[0], certain)[1]


@dataclass(frozen=True)
class WeightedLaw(Law):
    """The weighted configuration model: a geometric weight on 0, 1, ..., or an exponential one."""

    weights: WeightLaw

    def cumulants(self, t: Array, certain: Mask | None) -> Cumulants:
        return self.weights.cumulants(t[0])

    def probability(self, t: Array, certain: Mask | None) -> Array:
        return (t[0] > -np.inf).astype(float) if self.weights.continuous else np.exp(t[0])


@dataclass(frozen=True)
class EnhancedLaw(Law):
    """The enhanced configuration model, on the edge and its weight above the least one."""

    weights: WeightLaw

    def cumulants(self, t: Array, certain: Mask | None) -> Cumulants:
        log_sum, mean, variance = self.weights.cumulants(t[1])
        log_partition, chance, spread = bernoulli(t[0] + log_sum, certain)
        cross = spread * mean
        weight_variance = chance * variance + cross * mean
        return [log_partition, chance, chance * mean, spread, cross, weight_variance]

    def probability(self, t: Array, certain: Mask | None) -> Array:
        with np.errstate(over="ignore"):
            return bernoulli(t[0] + self.weights.cumulants(t[1])[0], certain)[1]


class ReciprocalLaw(Law):
    """The reciprocal configuration model: an edge out only, in only, both ways, or none."""

    def cumulants(self, t: Array, certain: Mask | None) -> Cumulants:
        log_partition, (out, into, both) = self.states(t, certain)
        none = np.exp(_empty(certain) - log_partition)
        # 1 - p cancels when p is near 1, so it is written as the sum of the other chances.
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


def _empty(certain: Mask | None) -> Array | float:
    """The natural parameter of having no edge."""
    return 0.0 if certain is None else np.where(certain, -np.inf, 0.0)


def bernoulli(t: Array, certain: Mask | None) -> Cumulants:
    """The cumulants of an edge whose log odds are `t`."""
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


def as_counts(weights: Array) -> Array:
    """Whole weights as integers, unless a float no longer holds them exactly."""
    return weights.astype(np.int64) if weights.max(initial=0) < 2**53 else weights
