"""Sequences on the edge of what is possible, which force some pairs, and those beyond it.

A set of nodes can have no more edges than there are pairs for them (the inequalities of
Erdos and Gallai, Gale and Ryser, and Fulkerson). Where one is tight, no finite multipliers
exist. The forced pairs are found by a maximum flow, unless a quick test shows there are none.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from netrecover.ensembles.pairs import Pairs
from netrecover.errors import InfeasibleError
from netrecover.inverse.balancing_flow import SLACK, send
from netrecover.inverse.operators import Array, Mask

Refusal: TypeAlias = Callable[[Mask, Mask], InfeasibleError]
"""Makes the error for a conflict among these row classes and column classes."""


def forced_edges(
    pairs: Pairs, sent: Array, taken: Array, barred: Mask | None, refusal: Refusal
) -> tuple[Mask | None, Mask | None]:
    """The pairs of classes that these degrees leave unjoined, and those that they join."""
    if barred is None and _has_room(pairs, sent, taken):
        return None, None
    return _forced(pairs, sent, taken, barred, refusal, capped=True)


def forced_weights(
    pairs: Pairs, sent: Array, taken: Array, barred: Mask | None, refusal: Refusal
) -> Mask | None:
    """The pairs of classes that these strengths leave with no weight."""
    if barred is None and (
        pairs.kind == "bipartite" or (sent + taken).max() < (1 - SLACK) * (pairs.rows.counts @ sent)
    ):
        return None
    return _forced(pairs, sent, taken, barred, refusal, capped=False)[0]


def _has_room(pairs: Pairs, sent: Array, taken: Array) -> bool:
    """True only if any k rows have fewer edges than the columns can take from k rows."""
    rows, columns = pairs.rows.counts, pairs.columns.counts
    active, own = rows @ (sent > 0), pairs.kind != "bipartite"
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


def _running(values: Array) -> Array:
    return np.concatenate([[0.0], values.cumsum()])


def _forced(
    pairs: Pairs, sent: Array, taken: Array, barred: Mask | None, refusal: Refusal, capped: bool
) -> tuple[Mask | None, Mask | None]:
    sizes = pairs.sizes()
    usable = (sizes > 0) & (sent > 0)[:, None] & (taken > 0)
    if barred is not None:
        usable &= ~barred
    row, column = np.nonzero(usable)
    totals = sent * pairs.rows.counts, taken * pairs.columns.counts
    flow = send(row, column, *totals, sizes[usable] if capped else None)
    if flow.stuck is not None:
        raise refusal(*flow.stuck)
    empty = np.zeros_like(usable) if barred is None else barred.copy()
    full = np.zeros_like(usable)
    empty[usable], full[usable] = flow.empty, flow.full
    return empty if empty.any() else None, full if full.any() else None
