"""How traffic slows the links: the BPR curve `time * (1 + b * (flow / capacity) ** power)`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from netrecover.arrays import Array
from netrecover.columns import STANDARD_CURVE
from netrecover.errors import InputError
from netrecover.labels import listing
from netrecover.routing.equilibrium.flow_shift import (
    CAPACITY,
    COST,
    DELAY,
    FLOW,
    FREE,
    POWER,
    SLOPE,
    set_flows,
)
from netrecover.routing.network import Network


class Delays:
    """The links' cost curves, and the flows that are on them.

    A link keeps its free-flow cost unless it has a positive capacity, a `b` and a `power`.

    Attributes
    ----------
    assumed
        The standard `b` or `power`, for a network that has capacities but no such attribute.
    """

    def __init__(self, network: Network, period_hours: float) -> None:
        self.assumed = {
            name: value
            for name, value in STANDARD_CURVE.items()
            if np.isnan(getattr(network, name)).all() and (network.capacity > 0).any()
        }
        filled: dict[str, Any] = {
            name: np.full(len(network.links), value) for name, value in self.assumed.items()
        }
        self._network = network = replace(network, **filled)
        for name in ("capacity", "b", "power"):
            values = getattr(network, name)
            if (bad := (values < 0) | ((values == np.inf) & (name != "capacity"))).any():
                raise InputError(
                    f"The {name} is negative or infinite on link {listing(network.links[bad])}."
                )
        slowed = network.congestible & (network.cost < np.inf)
        delay = np.where(slowed, network.time, 0) * np.where(slowed, network.b, 0)
        rising = (delay > 0) & (network.power > 0) & (network.capacity < np.inf)
        self.table = np.zeros((delay.size, SLOPE + 1))
        self.table[:, FREE] = self.table[:, COST] = network.cost + delay * (network.power == 0)
        self.table[:, DELAY] = delay * rising
        self.table[:, CAPACITY] = np.where(rising, network.capacity * period_hours, 1)
        self.table[:, POWER] = np.where(rising, network.power, 1)

    @property
    def flows(self) -> Array:
        return self.table[:, FLOW].copy()

    @property
    def costs(self) -> Array:
        return self.table[:, COST].copy()

    @property
    def slopes(self) -> Array:
        return self.table[:, SLOPE].copy()

    def carry(self, flows: Array) -> None:
        """Put `flows` on the links."""
        with np.errstate(over="ignore"):
            set_flows.sized(flows.size)(self.table, flows)
        if (jammed := (flows > 0) & ~(self.table[:, COST] < 1e150)).any():
            raise InputError(
                f"The delay overflows on link {listing(self._network.links[jammed])}. "
                "Check its power, and the units of its capacity."
            )

    def times(self) -> Array:
        """The costs without the weighted length and toll. A closed link takes for ever."""
        fixed = self._network.fixed_cost
        return self.costs - np.where(fixed < np.inf, fixed, 0)

    def total_cost(self) -> float:
        """Flow times cost, summed over the links."""
        used = self.table[:, FLOW] > 0
        return float(self.table[used, FLOW] @ self.table[used, COST])

    def objective(self) -> float:
        """Beckmann's objective: the area under the curves, which equilibrium minimises."""
        free, delay, capacity, power, flow = self.table[self.table[:, FLOW] > 0, : FLOW + 1].T
        return float(flow @ (free + delay * (flow / capacity) ** power / (power + 1)))

    def room(self, rise: float) -> Array:
        """The further flow that makes each link dearer by `rise`, or a vast one if none does."""
        _, delay, capacity, power, flow = self.table[:, : FLOW + 1].T
        with np.errstate(divide="ignore", over="ignore"):
            room = capacity * ((flow / capacity) ** power + rise / delay) ** (1 / power) - flow
        return np.clip(room, 1e-14 * flow.max(), 1e12 * flow.max())
