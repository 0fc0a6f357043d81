"""Which classes of vehicle each row of a table of counts includes."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd

from netrecover.arrays import Mask
from netrecover.columns import refuse_rows
from netrecover.errors import InputError
from netrecover.labels import listing, locate, show
from netrecover.od.demand_index import unknown_label

ALL_VEHICLES = "all"


def classes_counted(table: pd.DataFrame, classes: pd.Index) -> Mask:
    """A row per count and a column per class. "car+lgv" names two, and an empty cell all."""
    if not len(classes) or "class" not in table:
        return np.ones((len(table), max(len(classes), 1)), dtype=bool)
    codes, names = pd.factorize(table["class"])
    chosen = np.ones((len(names) + 1, len(classes)), dtype=bool)
    for code, name in enumerate(names):
        if (found := locate([name], classes))[0] < 0:
            found = locate([part.strip() for part in str(name).split("+")], classes)
        if (found < 0).any():
            refuse_rows(table, codes == code, unknown_label("class", classes))
        chosen[code] = np.isin(np.arange(len(classes)), found)
    return chosen[codes]


def class_names(counted: Mask, classes: pd.Index) -> list[Hashable]:
    """Each row's class, several joined by "+", or "all"."""
    if not len(classes):
        return [ALL_VEHICLES] * len(counted)
    sets, set_of = np.unique(counted, axis=0, return_inverse=True)
    names = [_name(classes[chosen], len(classes)) for chosen in sets]
    return [names[each] for each in set_of.ravel()]


def check_classes_told_apart(counted: Mask, classes: pd.Index) -> None:
    """For a prior without classes: refuse counts that leave the share of a class open."""
    if len(classes) < 2:
        return
    sets = np.unique(counted, axis=0).astype(float)
    # A class's level is determined if its unit vector lies in the span of the sets counted.
    if (unknown := (np.linalg.pinv(sets) @ sets).diagonal() < 1 - 1e-9).any():
        raise InputError(
            f"Neither the prior nor the counts say how many trips are of the class "
            f"{listing(classes[unknown])}. Give a prior by class, or some counts of each."
        )


def _name(chosen: pd.Index, count: int) -> Hashable:
    if len(chosen) == 1:
        return chosen[0]
    return ALL_VEHICLES if len(chosen) == count else "+".join(map(show, chosen))
