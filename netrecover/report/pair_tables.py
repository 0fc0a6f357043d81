"""The tables of pairs and of zones."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from netrecover.arrays import Array
from netrecover.labels import show
from netrecover.report.tables import DataTable, History, Places

SIDES = ("Origin total", "Destination total")


def pairs_table(
    pairs: pd.MultiIndex,
    flows: Mapping[str, ArrayLike],
    source: str,
    history: History | None = None,
    **others: ArrayLike,
) -> DataTable:
    """A row per pair, and per class. The first of `flows` gives the order and the desire lines."""
    columns = {name: np.asarray(values) for name, values in {**flows, **others}.items()}
    frame = pd.DataFrame(columns, pairs.set_names([name.title() for name in pairs.names]))
    frames = 1 + pd.factorize(pairs.codes[2])[0] if "class" in pairs.names else None
    origins, destinations = pairs.codes[:2]
    places = Places(origins=origins, destinations=destinations, frames=frames, history=history)
    order = next(iter(flows), "")
    return DataTable("Pairs", frame, "pairs", list(flows), order, source, places=places)


def trip_ends(cells: pd.Series, level: int) -> Array:
    """The sums by origin (level 0) or by destination (1), for every zone."""
    return np.bincount(cells.index.codes[level], cells, len(cells.index.levels[level])).astype(
        float
    )


def zones_table(flows: pd.Series, *beside: Mapping[str, Array]) -> DataTable:
    """A row per zone: its totals, also by class, each followed by that side's columns `beside`."""
    columns = {}
    for level, side in enumerate(SIDES):
        parts = dict(beside[level]) if beside else {}
        if "class" in flows.index.names:
            for name, own in flows.groupby(level="class", sort=False):
                parts[show(name)] = trip_ends(own, level)
        columns[side] = trip_ends(flows, level)
        columns |= {f"{side}, {name}": values for name, values in parts.items()}
    frame = pd.DataFrame(columns, flows.index.levels[0].rename("Zone"))
    places = Places(origins=np.arange(len(frame)))
    return DataTable("Zones", frame, "zones", list(frame), SIDES[0], places=places)
