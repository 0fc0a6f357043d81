"""Zones that the prior has no trips for, although the counts need some.

Such a zone's traffic would be blamed on the counters near it. So where counts read too high, a
likelihood ratio test asks whether trips from, or to, an empty zone explain them better.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Mask, Positions
from netrecover.od.count_fit import CountFit
from netrecover.od.measurements.places import picker
from netrecover.od.priors.gravity import deterrence
from netrecover.od.problem import OdProblem
from netrecover.routing.class_routing import stacked
from netrecover.routing.pairs import pair_index

_LEAST_SHARE = 0.05  # of a zone's trips, that a count must see to speak for it
_LEAST_SUPPORT = 3.0  # the log likelihood ratio, from the other counts
_FREEDOM = 4.0  # of Student's t, which the held-out misses are taken to follow


class NeededZones(NamedTuple):
    """The trips to add by pair, the ends that get them, and the counts that speak for those.

    An end is a zone's position for its trips out, or the number of zones more for those in.
    """

    trips: pd.Series
    ends: Positions
    counts: pd.Index


def empty_pairs(fit: CountFit) -> pd.MultiIndex | None:
    """The pairs between empty zones and the others; None unless a count may be missing them."""
    problem = fit.solved.problem
    demand, is_empty = problem.demand, _empty_ends(problem)
    if not (is_empty.any() and _too_high(fit).any()):
        return None
    ends = np.nonzero(np.not_equal.outer(*is_empty) & ~np.eye(len(demand.zones), dtype=bool))
    pairs = pair_index(demand.zones, *ends)
    return stacked(pairs, demand.classes) if len(demand.classes) else pairs


def needed_zones(fit: CountFit, wider: OdProblem) -> NeededZones | None:
    """The empty zones that the counts need. `wider` is the problem with `empty_pairs` too."""
    rows, patterns = fit.rows, _patterns(fit.solved.problem, wider)
    new = np.diff(patterns.indptr) > 0
    operator = wider.on_base_routes.operator.take(np.ones(len(wider.measurements), bool), new)
    shares = fit.by_row((operator.tosparse() @ patterns[new]).toarray())
    predicted = np.where(np.isnan(fit.held_out), fit.flows, fit.held_out)
    excess = np.nan_to_num(rows.count - predicted)
    sizes = predicted + 0.2 * np.median(rows.count[rows.count > 0])
    sds = sizes * max(1.5 * np.median(abs(excess / sizes)[rows.counted]), 0.02)
    own, doubted = _own_counts(fit), _too_high(fit)
    levels, witnesses = np.zeros(shares.shape[1]), []
    while True:
        tests = [
            (np.inf if own[row, end] else _support(row, shares[:, end], excess, sds), row, end)
            for row, end in np.argwhere(doubted[:, None] & (shares > _LEAST_SHARE) & (levels == 0))
        ]
        support, row, end = max(tests, default=(0.0, 0, 0))
        if support < _LEAST_SUPPORT:
            break
        levels[end] = excess[row] / shares[row, end]
        witnesses.append(row)
        excess = excess - levels[end] * shares[:, end]
        doubted &= (shares[:, end] <= _LEAST_SHARE) & (excess > 0)
    if not witnesses:
        return None
    # Those who leave a zone come back to it.
    both = np.where(levels > 0, levels, np.roll(levels, levels.size // 2))
    trips = pd.Series(patterns @ both, wider.demand.labels)
    return NeededZones(trips[trips > 0], np.flatnonzero(levels), rows.labels[witnesses])


def _empty_ends(problem: OdProblem) -> Mask:
    return problem.demand.trip_ends(problem.prior * ~problem.demand.intrazonal) == 0


def _too_high(fit: CountFit) -> Mask:
    return fit.unused | (fit.broken & (fit.rows.count > fit.flows))


def _patterns(problem: OdProblem, wider: OdProblem) -> sp.csr_array:
    """A column for each empty end: how one trip spreads over the pairs, by a gravity model."""
    old, demand, is_empty = problem.demand, wider.demand, _empty_ends(problem)
    zones, travelled = len(demand.zones), old.routed & ~old.intrazonal & (problem.prior > 0)
    mean = (
        np.average(old.lengths[travelled], weights=problem.prior[travelled])
        if travelled.any()
        else 0
    )
    nearness = deterrence(demand, np.where(demand.routed, demand.lengths, 0) / (mean or 1.0))
    classes = range(old.class_of.max() + 1)
    sizes = np.array([old.trip_ends(problem.prior * (old.class_of == k)) for k in classes])
    sides = []
    for side, (here, there) in enumerate([demand.ends, demand.ends[::-1]]):
        weights = is_empty[side, here] * sizes[demand.class_of, 1 - side, there] * nearness
        weights *= demand.routed & ~demand.intrazonal
        weights /= np.maximum(np.bincount(here, weights, zones), 1e-300)[here]
        sides.append(picker(np.where(weights > 0, here, -1), zones).multiply(weights[:, None]))
    patterns = sp.hstack(sides, format="csr")
    patterns.eliminate_zeros()
    return patterns


def _own_counts(fit: CountFit) -> Mask:
    """By row and end: whether nothing else passes the count, which is the zone's total or road."""
    problem, rows = fit.solved.problem, fit.rows
    own = picker(rows.zone_totals, 2 * len(problem.demand.zones)).toarray() > 0
    if (network := problem.routes.base.network) is not None:
        nodes = network.locate_zones(problem.demand.zones)
        ends = [
            picker(np.resize(end, rows.link_rows.shape[1]), len(network.nodes))[:, nodes]
            for end in (network.tail, network.head)
        ]
        own |= (rows.links_touched() @ sp.hstack(ends)).toarray() > 0
    return own & fit.unused[:, None]


def _support(row: int, shares: Array, excess: Array, sds: Array) -> float:
    """The log likelihood ratio of the other counts, for as many trips as make this one right."""
    added = shares * excess[row] / shares[row]
    added[row] = 0.0
    spreads = np.hypot(sds, 0.3 * added)  # the pattern of the added trips is a guess
    before, after = (np.log1p(z**2 / _FREEDOM) for z in (excess / sds, (excess - added) / spreads))
    return float(np.sum((_FREEDOM + 1) / 2 * (before - after) - np.log(spreads / sds)))
