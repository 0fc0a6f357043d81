"""Sequences on the edge of what is possible, which force some pairs, and those beyond it.

A set of nodes can have no more edges than there are pairs for them (the inequalities of
Erdos and Gallai, Gale and Ryser, and Fulkerson). Where one is tight, no finite multipliers
exist. The forced pairs are found by a maximum flow, unless a quick test shows there are none.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from netrecover.arrays import Array, Mask
from netrecover.ensembles.laws import WeightLaw
from netrecover.ensembles.pairs import ClassPairs
from netrecover.errors import InfeasibleError
from netrecover.inverse.balancing.max_flow import SLACK, send
from netrecover.limits import check_size

ConflictError: TypeAlias = Callable[[Mask, Mask], InfeasibleError]
"""Makes the error for a conflict among these row classes and column classes."""

_running = partial(np.cumulative_sum, include_initial=True)


def force_edges(pairs: ClassPairs, conflict: ConflictError) -> ClassPairs:
    """The pairs, with what their classes' degrees force."""
    absent, certain = _edges(pairs, pairs.rows.values[0], pairs.columns.values[-1], None, conflict)
    return _forcing(pairs, [absent], certain)


def force_weights(pairs: ClassPairs, conflict: ConflictError) -> ClassPairs:
    """The pairs, with what their classes' strengths force."""
    sent, taken = pairs.rows.values[0], pairs.columns.values[-1]
    return _forcing(pairs, [_weights(pairs, sent, taken, None, conflict)], None)


def force_both(pairs: ClassPairs, weights: WeightLaw, conflict: ConflictError) -> ClassPairs:
    """Weight needs an edge. A continuous edge needs weight too, which may force more edges."""
    sent, taken, barred = pairs.rows.values[:2], pairs.columns.values[-2:], None
    while True:
        absent, certain = _edges(pairs, sent[0], taken[0], barred, conflict)
        barred = _weights(pairs, sent[1], taken[1], absent, conflict)
        settled = barred is None or (absent is not None and (barred == absent).all())
        if settled or not weights.continuous:
            return _forcing(pairs, [absent, barred], certain)


def force_states(pairs: ClassPairs, conflict: ConflictError) -> ClassPairs:
    """The pairs, with what the one-way, mutual and total degrees each force separately.

    What they force only together, Newton's method approaches to within its tolerance.
    """
    outward, inward, mutual = pairs.rows.values
    linked = outward + inward + mutual
    apart, certain = _edges(pairs, linked, linked, None, conflict)
    one_way, _ = _edges(pairs, outward, inward, apart, conflict)
    both_ways, _ = _edges(pairs, mutual, mutual, apart, conflict)
    return _forcing(pairs, [one_way, None if one_way is None else one_way.T, both_ways], certain)


def refuse_unbounded(pairs: ClassPairs, position: Array, conflict: ConflictError) -> None:
    """Refuse if `position` is a Farkas certificate: the targets score more than any graph can."""
    classes = pairs.rows
    certificate = np.where(classes.values > 0, position, -np.inf)
    most = 0.0
    for tile in pairs.tiles:
        t, _ = pairs.on_tile(certificate, certificate[pairs.mirror], tile)
        most += tile.weigh([t.max(axis=0, initial=0)])[0].sum()
    if (position * classes.values).sum(axis=0) @ classes.counts > (1 + SLACK) * most:
        largest = certificate.max(axis=0) >= min(certificate.max(), certificate.max() / 2)
        raise conflict(largest, largest)


def _forcing(pairs: ClassPairs, closed: list[Mask | None], certain: Mask | None) -> ClassPairs:
    if all(mask is None for mask in closed):
        return pairs if certain is None else replace(pairs, certain=certain)
    masks = [np.zeros(pairs.shape, bool) if mask is None else mask for mask in closed]
    return replace(pairs, closed=np.array(masks), certain=certain)


def _edges(
    pairs: ClassPairs, sent: Array, taken: Array, barred: Mask | None, conflict: ConflictError
) -> tuple[Mask | None, Mask | None]:
    """The pairs of classes that these degrees leave unjoined, and those that they join."""
    if barred is None and _strictly_feasible(pairs, sent, taken):
        return None, None
    return _forced(pairs, sent, taken, barred, conflict, capped=True)


def _weights(
    pairs: ClassPairs, sent: Array, taken: Array, barred: Mask | None, conflict: ConflictError
) -> Mask | None:
    """The pairs of classes that these strengths leave with no weight."""
    if barred is None and (
        pairs.kind == "bipartite" or (sent + taken).max() < (1 - SLACK) * (pairs.rows.counts @ sent)
    ):
        return None
    return _forced(pairs, sent, taken, barred, conflict, capped=False)[0]


def _strictly_feasible(pairs: ClassPairs, sent: Array, taken: Array) -> bool:
    """The Gale-Ryser test, strictly: any k rows send fewer edges than the columns can take."""
    rows, columns = pairs.rows.counts, pairs.columns.counts
    active, own = float(rows @ (sent > 0)), pairs.kind != "bipartite"
    if (taken + (sent > 0) if own else taken).max() >= (1 - SLACK) * active:
        return False
    sizes = np.arange(1.0, min(taken.max() + 2, active))
    order = np.argsort(-sent)
    needed = np.interp(sizes, _running(rows[order]), _running((rows * sent)[order]))
    order = np.argsort(taken)
    below, amount = _running(columns[order]), _running((columns * taken)[order])
    small = np.searchsorted(taken[order], sizes - 1, side="right")
    large = below[-1] - below[small]
    # A column takes at most k edges from k rows, and at most k - 1 if it is one of them.
    full = np.searchsorted(taken[order], sizes)
    room = amount[full] + sizes * (below[-1] - below[full]) - own * np.minimum(sizes, large)
    return bool((needed < (1 - SLACK) * room).all())


def _forced(
    pairs: ClassPairs,
    sent: Array,
    taken: Array,
    barred: Mask | None,
    conflict: ConflictError,
    capped: bool,
) -> tuple[Mask | None, Mask | None]:
    sizes = pairs.sizes()
    usable = (sizes > 0) & (sent > 0)[:, None] & (taken > 0)
    if barred is not None:
        usable &= ~barred
    check_size("links", usable.sum(), "The flow between classes that finds forced pairs", 100)
    row, column = np.nonzero(usable)
    totals = sent * pairs.rows.counts, taken * pairs.columns.counts
    flow = send(row, column, *totals, sizes[usable] if capped else None)
    if flow.stuck is not None:
        raise conflict(*flow.stuck)
    empty = np.zeros_like(usable) if barred is None else barred.copy()
    full = np.zeros_like(usable)
    empty[usable], full[usable] = flow.empty, flow.full
    return empty if empty.any() else None, full if full.any() else None
