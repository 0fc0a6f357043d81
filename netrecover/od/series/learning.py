"""A prior for a run of times, learned from their loads alone.

There are three candidates: gravity, a power of the flows' standard deviations, and a power of
their bursts. Each is scored by its estimated Kullback-Leibler divergence from the true mean flows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from netrecover.arrays import Array, Mask
from netrecover.inverse.linalg.batched import BatchOperator
from netrecover.inverse.linalg.rank import independent_in_gram
from netrecover.inverse.operators import as_operator
from netrecover.od.series.gravity import PairLayout, fit_gravity
from netrecover.od.series.loads import distances, fill_gaps
from netrecover.od.series.projection import entropy_distance
from netrecover.od.series.screening import Screen
from netrecover.od.series.volatility import Volatility, estimate_volatility

CANDIDATES = ("gravity", "variances", "bursts")

_POWERS = np.arange(0.25, 2.3, 0.25)
_DECISIVENESS = 6  # a candidate's weight falls as this power of its score
_FEWEST_DIFFERENCES = 3
_USUAL_ERROR = 0.5  # gravity's divergence from measured traffic, where the loads cannot tell


@dataclass(frozen=True, eq=False)
class LearnedPrior:
    """A prior made from the loads.

    Attributes
    ----------
    shares
        Of each pair.
    weights
        Of the `CANDIDATES`, of which it is the geometric mean.
    error
        Its estimated divergence from the true mean shares.
    """

    shares: Array
    weights: Array
    error: float = _USUAL_ERROR

    @staticmethod
    def pooled(parts: Sequence[LearnedPrior], lengths: Sequence[int]) -> LearnedPrior:
        """One prior from those of several routings. The longest runs know most."""
        if len(parts) == 1:
            return parts[0]
        weights = np.square(lengths) / np.square(lengths).sum()
        shares = np.array([part.shares for part in parts])
        known = weights @ (shares > 0)  # a routing may cut a pair off, and then says nothing of it
        logs = weights @ np.log(np.where(shares > 0, shares, 1.0)) / np.where(known > 0, known, 1)
        return LearnedPrior(
            np.exp(logs) * (known > 0),
            weights @ np.array([part.weights for part in parts]),
            float(weights @ [part.error for part in parts]),
        )


class _Candidate(NamedTuple):
    """Shares, the power that made them, the mean flows that they lead to, and their score."""

    shares: Array
    power: float
    flows: Array
    score: float


def learn_prior(layout: PairLayout, readings: Array, screen: Screen | None) -> LearnedPrior:
    """The prior for these times. Broken readings are NaN."""
    unit = np.nanmax(readings, initial=0.0) or 1.0
    readings = readings[~np.isnan(readings).all(axis=1)] / unit
    filled = fill_gaps(readings, causal=False).values
    read = np.count_nonzero(~np.isnan(readings), axis=0) > 0
    mean = filled.mean(axis=0) if len(filled) else np.full(read.size, np.nan)
    if screen is not None and len(readings):
        mean = screen.completed(mean, np.isnan(readings).mean(axis=0))
    gravity = fit_gravity(layout, mean)
    plain = LearnedPrior(gravity, np.eye(len(CANDIDATES))[0])
    if screen is None or len(readings) <= _FEWEST_DIFFERENCES:
        return plain
    differences = screen.reconciled(_matched_differences(readings, filled[:, read]))
    flows = layout.fitted(mean, gravity)
    volatility = volatility_of(layout.operator, differences, flows, screen.noise_of(mean), read)
    if volatility is None:
        return plain

    def candidate(moves: Array) -> _Candidate:
        shares = layout.routed * ((moves / moves.max()) ** _POWERS[:, None] + 1e-7)
        fits = layout.fitted(mean, shares)
        best = int(np.argmin([_divergence(*pair) for pair in zip(fits, shares, strict=True)]))
        fit = fits[best]
        unresolved = np.average(volatility.unresolved, weights=fit) / 2
        score = _misfit(layout, fit, shares[best]) + unresolved
        return _Candidate(shares[best] / shares[best].sum(), _POWERS[best], fit, score)

    smooth = candidate(np.sqrt(volatility.variances[:-2]))
    # The loads cannot show all of gravity's error, but the variances can.
    hidden = _divergence(smooth.flows, layout.with_totals_of(smooth.flows, gravity))
    shares, scores = [gravity, smooth.shares], [hidden + _divergence(flows, gravity), smooth.score]
    if (moves := volatility.sparse_moves()) is not None and moves[0].any():
        sparse = candidate(moves[0])
        ignored = _divergence(
            layout.routed * (moves[1] / moves[0].max()) ** sparse.power, sparse.shares
        )
        shares.append(sparse.shares)
        scores.append(sparse.score + ignored)
    blend = _blend(np.array(shares), np.array(scores) + 1e-4)
    # Gravity may err by what the loads leave open of the variances. And zone totals, unlike inner
    # links, cannot show its error at all.
    unresolved = np.average(volatility.unresolved, weights=flows) / 2
    totals = np.unique(layout.origins).size + np.unique(layout.destinations).size
    blind = _USUAL_ERROR * min(totals / volatility.differences.shape[1], 1.0) ** 2
    return replace(blend, error=blend.error + blend.weights[0] * np.clip(unresolved, blind, 1.0))


def volatility_of(
    operator: BatchOperator, differences: Array, flows: Array, noise: Array, read: Mask
) -> Volatility | None:
    """The volatility from consistent differences of loads; None if too few of them are not zero.

    `noise` is their covariance without any flow, and only the loads that were `read` count.
    """
    if not (read.any() and flows.any()):
        return None
    gram = operator.gram(np.ones(flows.size))[np.ix_(read, read)]
    crossed = np.count_nonzero(gram.diagonal())
    rows = np.flatnonzero(read)[independent_in_gram(gram)]
    differences = differences[:, rows]
    differences = differences[(abs(differences) > 1e-9 * operator.forward(flows).max()).any(axis=1)]
    if len(differences) < _FEWEST_DIFFERENCES:
        return None
    independent = BatchOperator(as_operator(operator.tosparse()[rows]))
    # Where no load implies another, nothing has shown the noise yet.
    known = noise[np.ix_(rows, rows)] if rows.size < crossed else None
    return estimate_volatility(independent, differences, flows, known)


def _matched_differences(readings: Array, filled: Array) -> Array:
    """Each time's readings less those of the earlier time that is most like it.

    What moves many flows together, such as the daily course of an origin or a destination, is
    nearly the same at both times, and cancels.
    """
    apart = distances(filled, filled)
    apart[np.triu_indices(len(apart))] = np.inf
    return (readings - readings[apart.argmin(axis=1)])[1:]


def _misfit(layout: PairLayout, flows: Array, prior: Array) -> float:
    """How far the mean loads move a prior, and again how far they move it once its totals fit.

    The second part counts twice since it tests what matters most: the split among destinations.
    """
    return _divergence(flows, prior) + _divergence(flows, layout.with_totals_of(flows, prior))


def _blend(shares: Array, scores: Array) -> LearnedPrior:
    """The geometric mean of candidates, of which the first is gravity."""
    weights = (scores.min() / scores) ** _DECISIVENESS
    weights /= weights.sum()
    gravity = shares[0]
    # A pair that was quiet so far must still be able to carry traffic at another time.
    blend = np.exp(weights @ np.log(shares + 1e-4 * gravity + 1e-300)) * (gravity > 0)
    all_weights = np.pad(weights, (0, len(CANDIDATES) - weights.size))
    return LearnedPrior(blend / blend.sum(), all_weights, float(weights @ scores))


def _divergence(flows: Array, prior: Array) -> float:
    """The Kullback-Leibler divergence between two sets of shares."""
    shares, before = (values / (values.sum() or 1.0) for values in (flows, prior))
    return float(entropy_distance(shares, before + 1e-12 * shares))
