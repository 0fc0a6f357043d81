"""When a fitted flow counts as meeting its count: by GEH on roads, and else in percent."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netrecover.arrays import Array, Mask
from netrecover.od.yardstick import geh
from netrecover.report.canvas import BLUE, INK, ORANGE, RED
from netrecover.report.maps import SUSPECT, Layers
from netrecover.routing.routing import Routing

_HOURLY_TRAFFIC = (10, 10_000)


@dataclass(frozen=True)
class Yardstick:
    """A measure of misfit that is fine under 5 and bad from 10.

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
        return "GEH" if self.by_geh else "Miss, %"

    @property
    def rule(self) -> str:
        """What it takes to meet a count."""
        return "with a GEH under 5" if self.by_geh else "within 5%"

    @property
    def meaning(self) -> str:
        if self.by_geh:
            period = "one hour" if self.hours == 1 else f"{self.hours:g} hours"
            return (
                "GEH measures the gap between a count and its flow; under 5 is a good match. "
                f"The counts are taken to cover {period}."
            )
        return (
            "The counts are not of the size of hourly traffic, so misses are in percent rather "
            "than GEH: of the count, or of a tenth of the median count if that is more."
        )

    def __call__(self, flows: Array, counts: Array) -> Array:
        if self.by_geh:
            return geh(flows / self.hours, counts / self.hours)
        return 100 * abs(flows - counts) / np.maximum(counts, self.floor)

    def layers(self, misses: Array, left_out: Mask | None = None) -> Layers:
        """The colours of a map's counted links."""
        kept = True if left_out is None else ~left_out
        word, unit = ("GEH", "") if self.by_geh else ("Miss", "%")
        layers = {
            f"{word} under 5{unit}": (kept & (misses < 5), BLUE),
            f"{word} 5 to 10{unit}": (kept & (misses >= 5) & (misses < 10), ORANGE),
            f"{word} 10{unit} or more": (kept & (misses >= 10), RED),
        }
        return layers if left_out is None else layers | {SUSPECT: (left_out, INK)}
