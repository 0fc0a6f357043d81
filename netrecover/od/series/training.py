"""A prior for each time from true flows at other times: their mean, profile and variances."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from netrecover.arrays import Array
from netrecover.errors import InputError
from netrecover.inverse.linalg.batched import BatchOperator
from netrecover.od.demand_index import DemandIndex

_UNSEEN = 0.003  # the share of the traffic that is expected where the training flows had none
_PROFILE = 0.8  # the weight of the times that are alike; the mean has the rest
_HOURS = 2.0  # the bandwidth in the time of day
_MOST_VARIABLE = 5.0
_ENOUGH_TIMES = 50


@dataclass(frozen=True, eq=False)
class Training:
    """True flows, with a row per time, and those times' hours of the day (NaN: unknown)."""

    flows: Array
    hours: Array
    _loads: dict[BatchOperator, Array] = field(default_factory=dict, repr=False)

    @staticmethod
    def completed(flows: Array, hours: Array, demand: DemandIndex) -> Training:
        """From flows with gaps. A pair that was never measured follows the others' gravity."""
        busy, known = np.nansum(flows, axis=1) > 0, ~np.isnan(flows)
        if not busy.any():
            raise InputError("The training flows are all zero.")
        flows, known = np.nan_to_num(flows[busy]), known[busy]
        mean = flows.sum(axis=0) / np.maximum(known.sum(axis=0), 1)
        measured, gravity = known.any(axis=0) & demand.routed, np.ones(len(demand))
        for zones in demand.ends * 5:
            has, wanted = (np.bincount(zones, values * measured) for values in (gravity, mean))
            least = _UNSEEN * wanted.mean()
            factors = (wanted + least) / np.where(has > 0, has, 1.0)
            gravity *= np.where(has > 0, factors, factors[has > 0].mean())[zones]
        gravity *= demand.routed
        mean = np.where(known.any(axis=0), mean, gravity)
        levels = flows.sum(axis=1, keepdims=True) / (known @ mean)[:, None]
        flows = np.where(known, flows, levels * mean) + _UNSEEN * levels * gravity
        return Training(flows, hours[busy])

    @cached_property
    def mean(self) -> Array:
        return self.flows.mean(axis=0)

    @cached_property
    def prior_variance(self) -> Array | None:
        """Each pair's variance per unit of flow, relative to the usual; None for a single time.

        At most half of what the pairs show is believed, on a log scale, since the mean also
        drifts, and does so for every pair. From few times, less is.
        """
        if (count := len(self.flows)) < 3:
            return None
        residuals = self.flows - np.outer(self.flows.sum(axis=1) / self.mean.sum(), self.mean)
        mean = np.where(self.mean > 0, self.mean, 1.0)
        logs = np.log(np.mean(abs(residuals), axis=0) ** 2 / mean + 1e-4 * mean)
        belief = 0.5 / (1 + (_ENOUGH_TIMES / count) ** 3)
        relative = np.exp(belief * (logs - np.average(logs, weights=self.mean)))
        return np.clip(relative, 1 / _MOST_VARIABLE, _MOST_VARIABLE)

    def weights(self, operator: BatchOperator, readings: Array, hours: Array) -> Array:
        """The weight of each training time in the prior for each row of readings.

        This is Nadaraya-Watson regression on the mix of the loads and on the time of day.
        """
        if operator not in self._loads:
            self._loads[operator] = operator.forward(self.flows)
        loads, known, values = self._loads[operator], ~np.isnan(readings), np.nan_to_num(readings)
        sizes = values.sum(axis=1, keepdims=True) * (known @ loads.T)
        hellinger = 1 - np.sqrt(values) @ np.sqrt(loads).T / np.sqrt(sizes + 1e-300)
        kernel = np.maximum(hellinger, 1e-9) ** -2.0
        apart = np.nan_to_num((hours[:, None] - self.hours + 12) % 24 - 12)
        kernel *= np.exp(-((apart / _HOURS) ** 2) / 2) + 0.01
        totals = self.flows.sum(axis=1)
        profile = kernel / (kernel @ totals)[:, None]
        return (_PROFILE * profile + (1 - _PROFILE) / totals.sum()) * totals.mean()
