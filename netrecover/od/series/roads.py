"""Series on roads, where the routes are a model and its error must not be fitted.

The mean counts, busy times foremost, get an ordinary estimate. It brings the routes and the
corrected matrix, and every time then departs from it.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.columns import COUNT_VALUES
from netrecover.od.measurements.measurements import Measurements
from netrecover.od.recover import recover_od
from netrecover.od.result import FlowEstimate
from netrecover.od.series.inputs import Readings
from netrecover.od.series.loads import Loads
from netrecover.od.series.projection import Trust

_BUSY_POWER = 3
_IGNORED = 1e3  # times the sd of a count that was found broken


def mean_counts(readings: Readings) -> pd.DataFrame:
    """The table of each measurement's mean over the times, in which the busy ones weigh most.

    They carry most of the trips, and under congestion they take other routes than the quiet ones.
    """
    values = pd.DataFrame(readings.loads.readings)
    level = values.sum(axis=1) / (values.notna() @ values.mean().fillna(0) + 1e-300)
    weights = level**_BUSY_POWER + 1e-9
    table = readings.places.drop(columns=list(COUNT_VALUES), errors="ignore")
    return table.assign(count=(weights @ values.fillna(0) / (weights @ values.notna())).to_numpy())


def corrected(typical: FlowEstimate, prior: Array | None) -> Array:
    """The prior's rows, each changed as the estimate changed their mean."""
    if prior is None:
        return typical.x.to_numpy()[None]
    before = typical.prior.to_numpy()
    return prior * np.divide(typical.x, before, out=np.ones(before.size), where=before > 0)


def learned_trust(
    typical: FlowEstimate, readings: Readings, evidence: Measurements, loads: Loads, causal: bool
) -> Trust | None:
    """The trust at every time, from how the busiest time departs from the typical estimate."""
    one = typical
    if not causal:
        busiest = np.argmax(np.nansum(readings.loads.readings, axis=1))
        one = recover_od(typical.routing, mean_counts(readings.take([busiest])), typical.x)
    if (learned := one.setup.calibration) is None or typical.setup.calibration is None:
        return None
    sd = pd.Series(learned.sd, one.setup.evidence.labels).reindex(evidence.labels)
    sd = sd.fillna(sd.median()) * np.where(evidence.labels.isin(typical.suspects), _IGNORED, 1)
    usual = one.fitted.reindex(evidence.labels).to_numpy()
    both = ~np.isnan(loads.count + usual)
    level = np.sum(loads.count, 1, where=both) / (np.where(both, usual, 0).sum(axis=1) + 1e-300)
    level = np.where(level > 0, level, 1.0)
    sds, dispersion = np.outer(level, sd), level * one.setup.dispersion
    if loads.sd is not None:
        sds = np.where(np.isnan(loads.sd), sds, loads.sd)
    return Trust(sds**2 / dispersion[:, None], dispersion, np.zeros(len(loads), dtype=bool))
