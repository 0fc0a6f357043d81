"""Zones that the prior has no trips for, although the counts need some.

Such a zone's traffic would be blamed on the counters near it. So where counts read too high on the
routes of an empty zone, the estimate is tried with trips for it, and judged by cross-validation.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Mask, Positions
from netrecover.od.count_fit import CountFit
from netrecover.od.measurements.places import picker
from netrecover.od.priors.gravity import deterrence
from netrecover.od.problem import OdProblem
from netrecover.routing.class_routing import stacked
from netrecover.routing.pairs import pair_index

_LEAST_SHARE = 0.1  # of a zone's trips, that a count must see to speak for or against it
_MAX_OVERSHOOT = 4.0
_LEAST_GAIN = 3.0  # in the log likelihood of held-out counts
_FREEDOM = 4.0  # of Student's t, which the held-out misses are taken to follow


class NeededZones(NamedTuple):
    """The trips to add by pair, the zones that get them, and a count that speaks for each.

    `nearby` marks the other counts that see those trips. It is `certain` if a witness is a zone's
    own total or road, which nothing else can explain.
    """

    trips: pd.Series
    zones: Positions
    witnesses: Positions
    nearby: Mask
    certain: bool


def empty_pairs(fit: CountFit) -> pd.MultiIndex | None:
    """The pairs between empty zones and the others; None unless a count may be missing them."""
    problem = fit.solved.problem
    demand, is_empty = problem.demand, empty_ends(problem)
    if not (is_empty.any() and _too_high(fit).any()):
        return None
    ends = np.nonzero(np.not_equal.outer(*is_empty) & ~np.eye(len(demand.zones), dtype=bool))
    pairs = pair_index(demand.zones, *ends)
    return stacked(pairs, demand.classes) if len(demand.classes) else pairs


def suspected_zones(fit: CountFit, wider: OdProblem) -> NeededZones | None:
    """The empty zones that could explain counts. `wider` is the problem with `empty_pairs` too."""
    rows, patterns = fit.rows, _patterns(fit.solved.problem, wider)
    new = np.diff(patterns.indptr) > 0
    routing = wider.routes.at_times(fit.solved.assignment.link_times)
    operator = wider.measurements.operator(routing).take(
        np.ones(len(wider.measurements), bool), new
    )
    shares = fit.by_row((operator.tosparse() @ patterns[new]).toarray())
    counts, own, doubted = np.nan_to_num(rows.count), _own_counts(fit), _too_high(fit)
    excess, levels, witnesses = counts - fit.flows, np.zeros(shares.shape[1]), {}
    seen = (shares > _LEAST_SHARE) & rows.counted[:, None]
    # The zone that would carry most of the doubted counts comes first.
    for zone in np.argsort(-((doubted * excess) @ (shares * seen)), kind="stable"):
        share = shares[:, zone]
        if not (on_routes := doubted & seen[:, zone]).any():
            continue
        witness = int(np.argmax(on_routes * (share + own[:, zone])))
        level = np.median(excess[on_routes] / share[on_routes])
        room = np.quantile(counts[seen[:, zone]] / share[seen[:, zone]], 0.25)
        if own[witness, zone]:
            levels[zone] = excess[witness] / share[witness]
        elif level < _MAX_OVERSHOOT * room:  # else other counts could not hold that many trips
            levels[zone] = np.sqrt(level * min(level, room))
        else:
            continue
        witnesses[zone] = witness
        doubted &= ~on_routes
    if not witnesses:
        return None
    trips = pd.Series(patterns @ levels, wider.demand.labels)
    zones, spoken = np.array(sorted(witnesses.items())).T
    nearby = (shares[:, zones] > _LEAST_SHARE / 2).any(axis=1) & rows.counted
    nearby[spoken] = False
    return NeededZones(trips[trips > 0], zones, spoken, nearby, bool(own[spoken, zones].any()))


def is_better(completed: CountFit, first: CountFit, needed: NeededZones) -> bool:
    """Whether the added trips clear the witnesses, and help to predict the counts nearby."""
    if _too_high(completed)[needed.witnesses].mean() > 0.5:
        return False
    counts = first.rows.count
    misses = np.nan_to_num([counts - fit.held_out for fit in (completed, first)])
    misses /= np.nan_to_num(counts) + 0.2 * np.median(counts[counts > 0])
    usual = max(1.5 * np.median(abs(misses[1])), 0.01)
    after, before = np.log1p((misses[:, needed.nearby] / usual) ** 2 / _FREEDOM).sum(axis=1)
    return bool((_FREEDOM + 1) / 2 * (before - after) > _LEAST_GAIN)


def empty_ends(problem: OdProblem) -> Mask:
    """Whether no trips leave each zone and, in a second row, whether none arrive."""
    return problem.demand.trip_ends(problem.prior * ~problem.demand.intrazonal) == 0


def _too_high(fit: CountFit) -> Mask:
    return fit.unused | (fit.broken & (fit.rows.count > fit.flows))


def _patterns(problem: OdProblem, wider: OdProblem) -> sp.csr_array:
    """A column per zone: a trip out and a trip in, where it has none, spread by gravity."""
    old, demand, is_empty = problem.demand, wider.demand, empty_ends(problem)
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
    patterns = sp.csr_array(sides[0] + sides[1])
    patterns.eliminate_zeros()
    return patterns


def _own_counts(fit: CountFit) -> Mask:
    """By row and zone: whether nothing else passes the count, which is the zone's total or road."""
    problem, rows = fit.solved.problem, fit.rows
    own = picker(rows.zone_totals, 2 * len(problem.demand.zones)).toarray() > 0
    if (network := problem.routes.base.network) is not None:
        nodes = network.locate_zones(problem.demand.zones)
        ends = [
            picker(np.resize(end, rows.link_rows.shape[1]), len(network.nodes))[:, nodes]
            for end in (network.tail, network.head)
        ]
        own |= (rows.links_touched() @ sp.hstack(ends)).toarray() > 0
    own &= empty_ends(problem).ravel() & fit.unused[:, None]
    return np.logical_or(*np.hsplit(own, 2))
