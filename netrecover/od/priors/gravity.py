"""A prior for a user who has none: a doubly constrained gravity model, or equal trips."""

from __future__ import annotations

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.aliases import VectorLike
from netrecover.arrays import Array, Mask
from netrecover.columns import standardise
from netrecover.errors import InfeasibleError, InputError
from netrecover.inverse.balancing.solver import fit_margins
from netrecover.inverse.operators import Operator
from netrecover.labels import align, as_index, as_pandas, listing
from netrecover.od.demand_index import DemandIndex
from netrecover.od.measurements.measurements import Measurements

SIZES = {
    "zone": ("zone_id", "node", "node_id", "id"),
    "production": ("productions", "origins"),
    "attraction": ("attractions", "destinations"),
    "size": ("population", "value"),
}
_LEVEL_ROUNDS = 100
_SWEEPS = 20


def uniform_prior(demand: DemandIndex, measurements: Measurements, operator: Operator) -> Array:
    """The same trips on every pair with a route, as many as make the loads sum to the counts."""
    return at_level(demand.routed.astype(float), demand, measurements, operator)


def gravity_prior(
    demand: DemandIndex,
    measurements: Measurements,
    operator: Operator,
    sizes: Array | None,
    decay: bool,
) -> Array:
    """Trips in proportion to the sizes of both zones, which fall with distance if `decay`.

    Without `sizes`, the zone totals among the measurements serve, and other zones are average.
    """
    trips = np.zeros(len(demand))
    for each in range(measurements.class_rows.shape[1]):
        ends = _totals(demand, measurements, each) if sizes is None else sizes
        trips += _gravity(demand, demand.routed & (demand.class_of == each), ends, decay)
    return at_level(trips, demand, measurements, operator)


def _gravity(demand: DemandIndex, routed: Mask, sizes: Array, decay: bool) -> Array:
    if not routed.any():
        return np.zeros(len(demand))
    (origin, destination), (leaving, arriving) = demand.ends, map(_filled, sizes)
    trips = leaving[origin] * arriving[destination] * routed
    if not trips.any():
        raise InputError("The sizes leave no trips between zones that a route joins.")
    if decay and (mean := np.average(demand.lengths[routed], weights=trips[routed])) > 0:
        trips *= deterrence(demand, np.where(routed, demand.lengths, 0.0) / mean)
    if not np.isnan(sizes).any():
        # Nobody alights at a line's first stop, or boards at its last.
        leaving, arriving = np.array([leaving, arriving]) * (demand.trip_ends(trips) > 0)
        trips = _balanced(demand, trips, leaving, arriving * leaving.sum() / arriving.sum())
    return trips


def deterrence(demand: DemandIndex, lengths: Array) -> Array:
    """The share of trips that each pair's length leaves, for lengths relative to the mean."""
    outside = demand.is_external
    crossing = outside[demand.ends[0]] | outside[demand.ends[1]]
    # The network holds only the end of an external trip, so that length says nothing. A station
    # gathers a whole road's traffic, and starts as two zones at the mean distance.
    return np.where(crossing, 2 / 9, (1 + 2 * lengths) ** -2.0)


def at_level(
    trips: Array, demand: DemandIndex, measurements: Measurements, operator: Operator
) -> Array:
    """The trips, scaled class by class so that their loads sum to the counts, or to a total."""
    values = measurements.count
    if not measurements.counted.any():
        lower, upper = np.nan_to_num([measurements.lower, measurements.upper], posinf=0.0)
        values = (lower + np.maximum(lower, upper)) / 2
    known, classes = ~np.isnan(values), range(measurements.class_rows.shape[1])
    loads = np.array([operator.forward(trips * (demand.class_of == k))[known] for k in classes])
    trips = trips * _levels(loads, values[known])[demand.class_of]
    if measurements.kinds[-1] == "total":
        return trips * (measurements.count[-1] / (trips.sum() or 1.0))
    return trips


def _levels(loads: Array, counts: Array) -> Array:
    """The Poisson maximum-likelihood factor on each row of loads, by the EM algorithm."""
    totals = loads.sum(axis=1)
    if not (totals.any() and counts.any()):
        return np.ones(len(loads))
    start = counts.sum() / totals.sum()
    levels, seen = np.full(len(loads), start), totals > 0
    for _ in range(_LEVEL_ROUNDS * (len(loads) > 1)):
        fitted = levels @ loads
        levels[seen] *= loads[seen] @ (counts / np.where(fitted > 0, fitted, np.inf)) / totals[seen]
    return np.maximum(levels, 1e-4 * start)  # a zero in the prior could never be undone


def _totals(demand: DemandIndex, measurements: Measurements, of_class: int) -> Array:
    """The counted trips from, and to, each zone; NaN where there is no such count."""
    rows = (measurements.zone_totals >= 0) & measurements.counted
    rows &= measurements.class_rows[:, of_class]
    if rows.any():  # totals of this class alone, if there are any, and else of the fewest others
        rows &= (breadth := measurements.class_rows.sum(axis=1)) == breadth[rows].min()
    totals = np.full((2, len(demand.zones)), np.nan)
    totals.flat[measurements.zone_totals[rows]] = measurements.count[rows]
    # A total may be wrong, and a zero in the prior could never be undone.
    return np.maximum(totals, 1e-3 * np.nanmax(totals, initial=0.0) / totals.shape[1])


def zone_sizes(sizes: VectorLike | pd.DataFrame, demand: DemandIndex) -> Array:
    """The user's productions and, in a second row, attractions."""
    sides = [sizes := as_pandas(sizes)] * 2
    if isinstance(sizes, pd.DataFrame):
        table = standardise(sizes, SIZES, "sizes")
        table = table.set_axis(as_index(table["zone"])) if "zone" in table else table
        sides = [table.get(name, table.get("size")) for name in ("production", "attraction")]
        if any(side is None for side in sides):
            raise InputError("sizes needs a column size, or columns production and attraction.")
    zones = demand.zones
    both = np.array([align(side, zones, "sizes") for side in sides])
    if (bad := ~((both >= 0) & (both < np.inf)).all(axis=0)).any():
        raise InputError(f"The size is negative or missing for zone {listing(zones[bad])}.")
    if not both.any(axis=1).all():
        raise InputError("The sizes are all zero.")
    return both


def _filled(sizes: Array) -> Array:
    known = sizes[~np.isnan(sizes)]
    return (
        np.nan_to_num(sizes, nan=known.mean()) / known.mean()
        if known.any()
        else np.ones(sizes.size)
    )


def _balanced(demand: DemandIndex, trips: Array, leaving: Array, arriving: Array) -> Array:
    """The trips, scaled to these totals by iterative proportional fitting."""
    live = trips > 0
    cells = tuple(code[live] for code in demand.ends)
    seed = sp.csr_array((trips[live], cells), shape=(leaving.size,) * 2)
    try:
        fitted = fit_margins(seed, leaving, arriving).x[cells]
    except InfeasibleError:  # as with noisy totals on a line; a few sweeps still come close
        fitted = trips[live]
        for end, totals in [(cells[0], leaving), (cells[1], arriving)] * _SWEEPS:
            fitted = fitted * totals[end] / np.bincount(end, fitted)[end]
    balanced = np.zeros(trips.size)
    balanced[live] = np.maximum(fitted, 1e-3 * trips[live] * fitted.sum() / trips.sum())
    return balanced
