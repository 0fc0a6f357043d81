"""What the user knows of single pairs: confidence, frozen cells and limits."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Mask
from netrecover.columns import is_long_demand, standardise
from netrecover.errors import InputError
from netrecover.labels import listing
from netrecover.od.problem import Study, by_pair
from netrecover.synonyms import DEMAND, match


@dataclass(frozen=True, eq=False)
class Cells:
    """Each pair's prior variance relative to the usual, and its limits. None means no rule."""

    doubt: Array | None = None
    floor: Array | None = None
    ceiling: Array | None = None


def cell_rules(
    study: Study,
    prior: Array,
    confidence: Any = None,
    frozen: Any = None,
    max_change: Any = None,
    lower: Any = None,
    upper: Any = None,
) -> Cells:
    """The user's rules as arrays. Pairs that no route joins keep their prior."""
    pairs = study.pairs
    if study.prior is None and (frozen is not None or max_change is not None):
        raise InputError("Cells can be frozen, or their change capped, only against a prior.")
    doubt = np.ones(len(pairs))
    if confidence is not None:
        trust = by_pair(confidence, pairs, "confidence", 1.0)
        _refuse(pairs, ~(trust > 0), "The confidence must be above zero")
        doubt /= trust
    if frozen is not None:
        doubt[_chosen(frozen, pairs)] = 0.0
    doubt[~study.routing.routed & (prior > 0)] = 0.0
    doubt_or_none = None if (doubt == 1).all() else doubt
    if max_change is None and lower is None and upper is None:
        return Cells(doubt_or_none)

    floor = by_pair(0.0 if lower is None else lower, pairs, "lower", 0.0)
    ceiling = by_pair(np.inf if upper is None else upper, pairs, "upper", np.inf)
    floor, ceiling = np.fmax(floor, 0.0), np.fmin(ceiling, np.inf)
    if max_change is not None:
        factor = by_pair(max_change, pairs, "max_change", np.inf)
        _refuse(pairs, ~(factor >= 1), "max_change is a factor, so it must be at least 1")
        floor = np.maximum(floor, prior / factor)
        ceiling = np.minimum(ceiling, prior * np.where(prior > 0, factor, 1.0))
    _refuse(pairs, (floor > ceiling) | (floor == np.inf), "The limits leave no room")
    held = (doubt == 0) | (prior == 0)
    outside = held & ((prior < floor) | (prior > ceiling))
    _refuse(pairs, outside, "A frozen or zero cell lies outside its limits")
    return Cells(doubt_or_none, floor, ceiling)


def _refuse(pairs: pd.MultiIndex, bad: Mask, problem: str) -> None:
    if bad.any():
        raise InputError(f"{problem}, for {listing(pairs[bad])}.")


def _chosen(frozen: Any, pairs: pd.MultiIndex) -> Mask:
    """The pairs of a list, or those that a table or a mask marks as true."""
    if isinstance(frozen, pd.DataFrame) and "frozen" not in frozen:
        ends = {"origin", "destination"} <= match(frozen.columns, DEMAND).keys()
        if ends or is_long_demand(frozen.columns):
            frozen = standardise(frozen, DEMAND, "frozen").assign(flow=1.0)
    elif isinstance(frozen, list | tuple | set | pd.MultiIndex):
        if not len(frozen):
            return np.zeros(len(pairs), dtype=bool)
        if all(isinstance(pair, tuple | list) for pair in frozen):
            frozen = dict.fromkeys(map(tuple, frozen), 1.0)
    return by_pair(frozen, pairs, "frozen", 0.0) > 0
