"""Series on roads, where the routes are a model and its error must not be fitted.

The mean counts, busy times foremost, get an ordinary estimate. It brings the routes and the
corrected matrix, and every time then departs from it.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.od.estimate import OdSolution, estimate
from netrecover.od.measurements.measurements import Measurements
from netrecover.od.series.loads import Loads
from netrecover.od.series.projection import Trust
from netrecover.routing.route_model import RouteModel

_BUSY_POWER = 3
_IGNORED = 1e3  # times the sd of a count that was found broken


def mean_counts(measurements: Measurements, readings: Array) -> Measurements:
    """Each measurement's mean over the times, in which the busy ones weigh most.

    They carry most of the trips, and under congestion they take other routes than the quiet ones.
    """
    values = pd.DataFrame(readings)
    read = values.notna().astype(float)
    level = values.sum(axis=1) / (read @ values.mean().fillna(0) + 1e-300)
    weights = level**_BUSY_POWER + 1e-9
    means = (weights @ values.fillna(0) / (weights @ read)).to_numpy()
    nothing = np.full(means.size, np.nan)
    return replace(measurements, count=means, sd=nothing, lower=nothing, upper=nothing)


def corrected(typical: OdSolution, prior: Array | None) -> Array:
    """The prior's rows, each changed as the estimate changed their mean."""
    if prior is None:
        return typical.trips[None]
    before = typical.problem.prior
    return prior * np.divide(typical.trips, before, out=np.ones(before.size), where=before > 0)


def learned_trust(typical: OdSolution, loads: Loads, causal: bool) -> Trust:
    """The trust at every time, from how the busiest time departs from the typical estimate."""
    one, measurements = typical, typical.problem.measurements
    if not causal:
        readings = loads.readings[:, : len(measurements)]
        busiest = mean_counts(measurements, readings[[np.argmax(np.nansum(readings, axis=1))]])
        fixed = replace(typical.problem, routes=RouteModel(typical.assignment))
        one = estimate(replace(fixed, measurements=busiest, given_prior=typical.trips))
    learned, totals = one.calibration, (0, loads.count.shape[1] - len(measurements))
    assert learned is not None
    assert typical.calibration is not None
    sd = np.where(one.problem.measurements.counted, learned.sd, np.nan)
    sd = np.nan_to_num(sd, nan=np.nanmedian(sd)) * np.where(typical.calibration.broken, _IGNORED, 1)
    usual = measurements.operator(one.assignment).forward(one.trips)
    sd, usual = np.pad(sd, totals), np.pad(usual, totals, constant_values=np.nan)
    both = ~np.isnan(loads.count + usual)
    level = np.sum(loads.count, 1, where=both) / (np.where(both, usual, 0).sum(axis=1) + 1e-300)
    level = np.where(level > 0, level, 1.0)
    sds, dispersion = np.outer(level, sd), level * learned.dispersion
    if loads.sd is not None:
        sds = np.where(np.isnan(loads.sd), sds, loads.sd)
    return Trust(sds**2 / dispersion[:, None], dispersion, np.zeros(len(loads), dtype=bool))
