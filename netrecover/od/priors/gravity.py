"""A prior for a user who has none."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array
from netrecover.columns import standardise
from netrecover.errors import InfeasibleError, InputError
from netrecover.inverse.balancing.solver import fit_margins
from netrecover.inverse.operators import Operator
from netrecover.labels import align, as_index, listing
from netrecover.od.measurements.measurements import Measurements
from netrecover.od.problem import Study

SIZES = {
    "zone": ("zone_id", "node", "node_id", "id"),
    "production": ("productions", "origins"),
    "attraction": ("attractions", "destinations"),
    "size": ("population", "value"),
}


def uniform_prior(study: Study, evidence: Measurements, operator: Operator) -> Array:
    """The same trips on every pair with a route, as many as make the loads sum to the counts."""
    return _at_level(study.routing.routed.astype(float), evidence, operator)


def gravity_prior(
    study: Study, evidence: Measurements, operator: Operator, sizes: Any, decay: bool
) -> Array:
    """Trips in proportion to the sizes of both zones, which fall with distance if `decay`.

    Without `sizes`, the zone totals among the evidence serve, and other zones are average.
    """
    (origin, destination), routed = study.pairs.codes, study.routing.routed
    leaving, arriving = _totals(study, evidence) if sizes is None else _sizes(sizes, study)
    complete = not np.isnan([leaving, arriving]).any()
    leaving, arriving = _filled(leaving), _filled(arriving)
    trips = leaving[origin] * arriving[destination] * routed
    if not trips.any():
        raise InputError("The sizes leave no trips between zones that a route joins.")
    if decay and (mean := np.average(study.lengths[routed], weights=trips[routed])) > 0:
        trips *= _deterrence(study, np.where(routed, study.lengths, 0.0) / mean)
    if complete:
        trips = _balanced(study, trips, leaving, arriving * leaving.sum() / arriving.sum())
    return _at_level(trips, evidence, operator)


def _deterrence(study: Study, lengths: Array) -> Array:
    """The share of trips that each pair's length leaves, for lengths relative to the mean."""
    network: Any = study.routing.network
    outside = network.nodes[network.locate_zones(study.routing.zones)].isin(study.external)
    crossing = outside[study.pairs.codes[0]] | outside[study.pairs.codes[1]]
    # The network holds only the end of an external trip, so that length says nothing. A station
    # gathers a whole road's traffic, and starts as two zones at the mean distance.
    return np.where(crossing, 2 / 9, (1 + 2 * lengths) ** -2.0)


def _at_level(trips: Array, evidence: Measurements, operator: Operator) -> Array:
    if evidence.kinds[-1] == "total":
        return trips * (evidence.count[-1] / (trips.sum() or 1.0))
    values = evidence.count
    if not evidence.counted.any():
        lower, upper = np.nan_to_num(evidence.lower), np.nan_to_num(evidence.upper, posinf=0.0)
        values = (lower + np.maximum(lower, upper)) / 2
    known = ~np.isnan(values)
    counted, loaded = values[known].sum(), operator.forward(trips)[known].sum()
    return trips * (counted / loaded if counted and loaded else 1.0)


def _totals(study: Study, evidence: Measurements) -> tuple[Array, Array]:
    """The counted trips from, and to, each zone; NaN where there is no such count."""
    first = evidence.link_rows.shape[0]
    rows = np.flatnonzero((evidence.kinds == "zone total") & evidence.counted)
    totals = np.full((2, len(study.routing.zones)), np.nan)
    sums = evidence.pair_rows
    for row in rows:
        pairs = sums.indices[sums.indptr[row - first] : sums.indptr[row - first + 1]]
        for side, codes in enumerate(study.pairs.codes):
            if pairs.size > 1 and np.ptp(codes[pairs]) == 0:
                totals[side, codes[pairs[0]]] = evidence.count[row]
    # A total may be wrong, and a zero in the prior could never be undone.
    least = 1e-3 * np.nanmax(totals, initial=0.0) / totals.shape[1]
    return np.maximum(totals[0], least), np.maximum(totals[1], least)


def _sizes(sizes: Any, study: Study) -> tuple[Array, Array]:
    sides = [sizes, sizes]
    if isinstance(sizes, pd.DataFrame):
        table = standardise(sizes, SIZES, "sizes")
        table = table.set_axis(as_index(table["zone"])) if "zone" in table else table
        sides = [table.get(name, table.get("size")) for name in ("production", "attraction")]
        if any(side is None for side in sides):
            raise InputError("sizes needs a column size, or columns production and attraction.")
    zones = study.routing.zones
    both = np.array([align(side, zones, "sizes") for side in sides])
    if (bad := ~((both >= 0) & (both < np.inf)).all(axis=0)).any():
        raise InputError(f"The size is negative or missing for zone {listing(zones[bad])}.")
    if not both.any(axis=1).all():
        raise InputError("The sizes are all zero.")
    return both[0], both[1]


def _filled(sizes: Array) -> Array:
    known = sizes[~np.isnan(sizes)]
    return (
        np.nan_to_num(sizes, nan=known.mean()) / known.mean()
        if known.any()
        else np.ones(sizes.size)
    )


def _balanced(study: Study, trips: Array, leaving: Array, arriving: Array) -> Array:
    live = trips > 0
    cells = tuple(code[live] for code in study.pairs.codes)
    seed = sp.csr_array((trips[live], cells), shape=(leaving.size,) * 2)
    try:
        fitted = fit_margins(seed, leaving, arriving).x[cells]
    except InfeasibleError:  # as when one zone is larger than all the others together
        return trips
    balanced = np.zeros(trips.size)
    balanced[live] = np.maximum(fitted, 1e-3 * trips[live] * fitted.sum() / trips.sum())
    return balanced
