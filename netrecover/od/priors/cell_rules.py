"""What the user knows of single pairs: confidence, frozen cells and limits."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypedDict, Unpack

import numpy as np
import pandas as pd

from netrecover.aliases import PairsLike
from netrecover.arrays import Array, Mask
from netrecover.columns import is_long_demand, standardise
from netrecover.errors import InputError
from netrecover.labels import as_pandas, listing
from netrecover.od.demand_index import ByPair, DemandIndex
from netrecover.synonyms import DEMAND, match


class CellOptions(TypedDict, total=False):
    """The rules as the user gives them. See `recover_od`."""

    confidence: ByPair | None
    frozen: PairsLike | ByPair | None
    max_change: ByPair | None
    lower: ByPair | None
    upper: ByPair | None


@dataclass(frozen=True, eq=False)
class CellRules:
    """Each pair's prior variance relative to the usual, and its limits. None means no rule."""

    prior_variance: Array | None = None
    floor: Array | None = None
    ceiling: Array | None = None


def cell_rules(
    demand: DemandIndex, given: Array | None, sizes: Array | None, **options: Unpack[CellOptions]
) -> CellRules:
    """The user's rules as arrays. Pairs that no route joins keep their prior."""
    pairs, confidence, frozen = (
        demand.labels,
        options.get("confidence"),
        as_pandas(options.get("frozen")),
    )
    max_change, lower, upper = options.get("max_change"), options.get("lower"), options.get("upper")
    # Of a gravity prior, only its zeros matter here.
    sizes = np.ones((2, len(demand.zones))) if sizes is None else sizes
    prior = given
    if prior is None:
        prior = demand.routed * sizes[0, demand.ends[0]] * sizes[1, demand.ends[1]]
    if given is None and (frozen is not None or max_change is not None):
        raise InputError("Cells can be frozen, or their change capped, only against a prior.")
    variance = np.ones(len(pairs))
    if confidence is not None:
        trust = demand.align(confidence, "confidence", 1.0)
        _refuse(pairs, ~(trust > 0), "The confidence must be above zero")
        variance /= trust
    if frozen is not None:
        variance[_chosen(frozen, demand)] = 0.0
    variance[~demand.routed & (prior > 0)] = 0.0
    prior_variance = None if (variance == 1).all() else variance
    if max_change is None and lower is None and upper is None:
        return CellRules(prior_variance)

    floor = demand.align(0.0 if lower is None else lower, "lower", 0.0)
    ceiling = demand.align(np.inf if upper is None else upper, "upper", np.inf)
    floor, ceiling = np.fmax(floor, 0.0), np.fmin(ceiling, np.inf)
    if max_change is not None:
        factor = demand.align(max_change, "max_change", np.inf)
        _refuse(pairs, ~(factor >= 1), "max_change is a factor, so it must be at least 1")
        floor = np.maximum(floor, prior / factor)
        ceiling = np.minimum(ceiling, prior * np.where(prior > 0, factor, 1.0))
    _refuse(pairs, (floor > ceiling) | (floor == np.inf), "The limits leave no room")
    held = (variance == 0) | (prior == 0)
    outside = held & ((prior < floor) | (prior > ceiling))
    _refuse(pairs, outside, "A frozen or zero cell lies outside its limits")
    return CellRules(prior_variance, floor, ceiling)


def _refuse(pairs: pd.MultiIndex, bad: Mask, problem: str) -> None:
    if bad.any():
        raise InputError(f"{problem}, for {listing(pairs[bad])}.")


def _chosen(frozen: PairsLike | ByPair, demand: DemandIndex) -> Mask:
    """The pairs of a list, or those that a table or a mask marks as true."""
    if isinstance(frozen, pd.DataFrame) and "frozen" not in frozen:
        ends = {"origin", "destination"} <= match(frozen.columns, DEMAND).keys()
        if ends or is_long_demand(frozen.columns):
            frozen = standardise(frozen, DEMAND, "frozen").assign(flow=1.0)
    elif isinstance(frozen, list | tuple | set | pd.MultiIndex):
        if not len(frozen):
            return np.zeros(len(demand), dtype=bool)
        if all(isinstance(pair, tuple | list) for pair in frozen):
            frozen = dict.fromkeys(map(tuple, frozen), 1.0)
    return demand.align(frozen, "frozen", 0.0) > 0
