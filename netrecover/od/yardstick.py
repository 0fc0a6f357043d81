"""When a flow matches its count: by GEH on roads, and else in percent."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netrecover.arrays import Array, Mask
from netrecover.routing.routing import Routing

_HOURLY_TRAFFIC = (10, 10_000)
_MATCH = 5.0
_NOTHING = 0.005  # of its count: a flow below this is none


def geh(flow: Array, count: Array) -> Array:
    """The GEH statistic of hourly flows: `sqrt(2 (flow - count)^2 / (flow + count))`."""
    total = flow + count
    return abs(flow - count) * np.sqrt(2 / np.where(total > 0, total, 1.0))


def has_flow(flows: Array, counts: Array) -> Mask:
    """False where traffic was counted and none is modelled. GEH would pass a small such count."""
    return flows >= _NOTHING * counts


@dataclass(frozen=True)
class Yardstick:
    """A measure of misfit that is fine under 5 and bad from 10. Call it on flows and counts.

    GEH depends on the unit, so it says nothing of bytes or of shares.
    """

    by_geh: bool
    hours: float
    floor: float

    @classmethod
    def of(cls, routing: Routing, counts: Array, hours: float = 1.0) -> Yardstick:
        """GEH on a road network, or where the counts are of the size of hourly traffic."""
        network, positive = routing.network, counts[counts > 0]
        usual = float(np.median(positive)) if positive.size else 1.0
        roads = network is not None and network.has_delays
        by_geh = roads or _HOURLY_TRAFFIC[0] <= usual / hours <= _HOURLY_TRAFFIC[1]
        return cls(by_geh, hours, 0.1 * usual)

    @property
    def name(self) -> str:
        return "GEH" if self.by_geh else "Error, %"

    @property
    def rule(self) -> str:
        """What it takes to match a count."""
        if not self.by_geh:
            return "within 5%"
        return "with a GEH under 5" + (self.hours != 1) * " on flows per hour"

    @property
    def meaning(self) -> str:
        if not self.by_geh:
            return (
                "The counts are not of the size of hourly traffic, so errors are in percent rather "
                "than GEH: of the count, or of a tenth of the median count if that is more."
            )
        text = "GEH measures the gap between a count and its flow; under 5 is a good match."
        if self.hours == 1:
            return f"{text} The counts are taken to cover one hour."
        return (
            f"{text} Counts and flows are shown for all of the {self.period}, and GEH is worked "
            f"out per hour: after dividing both by {self.hours:g}."
        )

    @property
    def period(self) -> str:
        """The time that a count covers, in words."""
        if self.hours < 1:
            return f"{60 * self.hours:g} minutes"
        return "1 hour" if self.hours == 1 else f"{self.hours:g} hours"

    def __call__(self, flows: Array, counts: Array) -> Array:
        if self.by_geh:
            return geh(flows / self.hours, counts / self.hours)
        return 100 * abs(flows - counts) / np.maximum(counts, self.floor)

    def met(self, flows: Array, counts: Array) -> Mask:
        """Whether each flow matches its count."""
        return (self(flows, counts) < _MATCH) & has_flow(flows, counts)
