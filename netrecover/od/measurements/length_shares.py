"""Trip-length distributions that are given as shares or percentages, and not as trips."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Positions
from netrecover.columns import COUNT_VALUES
from netrecover.errors import InputError
from netrecover.labels import listing
from netrecover.od.measurements.measurements import Measurements

_ROUNDING = 0.03
_OTHER_UNITS = 3  # trips and their survey do not differ by such a factor


def shares_to_trips(
    measurements: Measurements, table: pd.DataFrame, estimate: Callable[[Measurements], Array]
) -> Measurements:
    """The evidence with such shares as trips; or the same object, if it has none.

    `estimate` gives each measurement's trips from the other evidence. Bands that sum to 1 or
    100 are shares if it puts far more trips in them, or far fewer.
    """
    doubtful = _like_shares(measurements, table)
    if not doubtful:
        return measurements
    scale = np.ones(len(measurements))
    scale[np.concatenate([rows for rows, _ in doubtful])] = np.nan
    trips = estimate(_scaled(measurements, scale))
    for rows, whole in doubtful:
        given = measurements.count[rows].sum()
        factor = trips[rows].sum() / given
        if not factor or 1 / _OTHER_UNITS < factor < _OTHER_UNITS:
            scale[rows] = 1.0
        elif abs(given / whole - 1) <= _ROUNDING:
            scale[rows] = factor
        elif factor > _OTHER_UNITS**2:
            raise InputError(
                f"{listing(measurements.labels[rows])} look like shares, but sum to {given:g}. "
                f"Give every band, so that they sum to {whole:g}, or give numbers of trips."
            )
        else:
            scale[rows] = 1.0
    return measurements if (scale == 1).all() else _scaled(measurements, scale)


def _like_shares(measurements: Measurements, table: pd.DataFrame) -> list[tuple[Positions, float]]:
    """The bands of each distribution whose sum is near 1 or 100, or somewhat less; and which."""
    bands = np.flatnonzero((measurements.kinds == "trip length") & measurements.counted)
    if not bands.size:
        return []
    ends = table.iloc[measurements.table_rows[bands]].reindex(columns=["origin", "destination"])
    movements = pd.factorize(ends.astype(object).map(str).apply(tuple, axis=1))[0]
    return [
        (rows, whole)
        for rows in (bands[movements == each] for each in np.unique(movements))
        for whole in (1.0, 100.0)
        if rows.size > 1 and 0.5 <= measurements.count[rows].sum() / whole <= 1 + _ROUNDING
    ]


def _scaled(measurements: Measurements, scale: Array) -> Measurements:
    values: dict[str, Any] = {name: getattr(measurements, name) * scale for name in COUNT_VALUES}
    return replace(measurements, **values)
