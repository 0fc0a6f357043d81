"""Volume-delay functions: how traffic slows a link.

Every curve is `time = free-flow time + scale * rise(load, shape)`, where the load is flow over
capacity. It is defined by two functions that stand side by side here. A kernel gives the rise,
its derivative and its integral from 0. The other reads each link's scale and shape.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from netrecover.arrays import Array, Mask
from netrecover.columns import STANDARD_CURVE
from netrecover.compiled import kernel
from netrecover.errors import InputError
from netrecover.labels import listing
from netrecover.routing.network import Network

# The columns of a table with a row per link. The last three change with the traffic.
CURVE, FREE, SCALE, CAPACITY, SHAPE, FLOW, TIME, SLOPE = range(8)

# Slopes are taken no nearer to zero flow than this load: powers below 1 have none there.
_LEAST_LOAD = 1e-9
_STANDARD = STANDARD_CURVE | {"akcelik_j": 0.4}
_PER_HOUR = {"seconds": 3600.0, "minutes": 60.0, "hours": 1.0}


@kernel
def _bpr(load: float, power: float) -> tuple[float, float, float]:
    """The Bureau of Public Roads' curve."""
    some = max(load, _LEAST_LOAD)
    rate = some * some * some if power == 4 else some ** (power - 1)
    return rate * load, rate * power, rate * load * load / (power + 1)


def _bpr_parameters(links: CurveLinks) -> tuple[Array, Array]:
    return links.time * links.read("b"), links.read("power")


@kernel
def _conical(load: float, alpha: float) -> tuple[float, float, float]:
    """Spiess's conical curve, which doubles the time at capacity and is nearly linear beyond."""
    beta, spare = (2 * alpha - 1) / (2 * alpha - 2), alpha * (1 - load)
    root = math.sqrt(spare * spare + beta * beta)
    arcs = beta * beta * (math.asinh(alpha / beta) - math.asinh(spare / beta))
    under_root = (alpha * (alpha + beta - 1) - spare * root + arcs) / (2 * alpha)
    area = under_root + load * (1 - beta - alpha + alpha * load / 2)
    return max(1 + root - spare - beta, 0.0), alpha * (1 - spare / root), area


def _conical_parameters(links: CurveLinks) -> tuple[Array, Array]:
    # Files call it alpha, which is read as `b`. The `b` of a BPR curve is too small to be it.
    b = links.given("b")
    alpha = np.where(b > 1, b, links.read("power", needed=~(b > 1)))
    links.refuse((alpha <= 1) & (b != 0), "A conical curve needs a power above 1")
    return links.time * (b != 0), alpha


@kernel
def _akcelik(load: float, shape: float) -> tuple[float, float, float]:
    """Akcelik's time-dependent queueing delay, with `shape` = 8 J / capacity."""
    over, half = load - 1, shape / 2
    root = math.sqrt(over * over + shape * load)
    rise = over + root if over > 0 else shape * load / (root - over)
    under_root = (over + half) * root + 1 - half + half * (2 - half) * math.log1p(rise / half)
    return rise, (rise + half) / root, load * (load / 2 - 1) + under_root / 2


def _akcelik_parameters(links: CurveLinks) -> tuple[Array, Array]:
    j = links.read("akcelik_j")
    links.refuse(j == 0, "Akcelik's curve needs an akcelik_j above 0")
    return links.period / 4 * (links.given("b") != 0), 8 * j / links.capacity


# A curve's number, in `_curve`, is its place here.
CURVES: dict[str, Callable[[CurveLinks], tuple[Array, Array]]] = {
    "bpr": _bpr_parameters,
    "conical": _conical_parameters,
    "akcelik": _akcelik_parameters,
}


@kernel
def _curve(number: float, load: float, shape: float) -> tuple[float, float, float]:
    if number == 1:
        return _conical(load, shape)
    if number == 2:
        return _akcelik(load, shape)
    return _bpr(load, shape)


class CurveLinks:
    """The links that have one kind of curve, as its parameter function sees them.

    Attributes
    ----------
    time, capacity
        Their free-flow times, and their capacities over the whole period.
    assumed
        The standard values that were taken for missing attributes.
    """

    def __init__(self, network: Network, chosen: Mask, period_hours: float) -> None:
        self._network, self._chosen, self._hours = network, chosen, period_hours
        self.time, self.capacity = self.given("time"), self.given("capacity") * period_hours
        self.assumed: dict[str, float] = {}

    @property
    def period(self) -> float:
        """The length of the period, in the unit of the links' times."""
        if (unit := self._network.time_unit) not in _PER_HOUR:
            raise InputError(
                f"The graph's time_unit is {unit!r}. Choose from {listing(_PER_HOUR)}."
            )
        return self._hours * _PER_HOUR[unit]

    def given(self, name: str) -> Array:
        """An attribute, with NaN where it is missing."""
        return getattr(self._network, name)[self._chosen]

    def read(self, name: str, needed: Mask | bool = True) -> Array:
        """An attribute, with its standard value if the link names its curve or no link has one."""
        values = self.given(name)
        unnamed = self._network.vdf == ""
        nowhere = np.isnan(getattr(self._network, name)[unnamed]).all()
        filled = np.isnan(values) & needed & (nowhere | ~unnamed[self._chosen])
        if filled.any():
            self.assumed[name] = _STANDARD[name]
        return np.where(filled, _STANDARD[name], values)

    def refuse(self, bad: Mask, problem: str) -> None:
        """Refuse the links that are `bad`."""
        if bad.any():
            raise InputError(
                f"{problem}: see link {listing(self._network.links[self._chosen][bad])}."
            )


class Delays:
    """The links' travel times as functions of their flows, in passenger car units.

    A link keeps its free-flow time unless it has a finite capacity above 0, and a curve.

    Attributes
    ----------
    assumed
        The standard values that were taken for missing parameters.
    """

    def __init__(self, network: Network, period_hours: float = 1.0) -> None:
        _check_parameters(network)
        self.period_hours, self._links = period_hours, network.links
        self.assumed: dict[str, float] = {}
        self._table = table = np.zeros((network.time.size, SLOPE + 1))
        table[:, FREE], table[:, CAPACITY] = network.time, 1.0
        names = np.where(network.vdf == "", "bpr", network.vdf)
        for number, (name, parameters) in enumerate(CURVES.items()):
            chosen = (names == name) & (network.capacity > 0) & (network.time < np.inf)
            if chosen.any():
                links = CurveLinks(network, chosen, period_hours)
                scale, shape = parameters(links)
                if name == "bpr":  # A power of 0 adds a constant, whatever the capacity.
                    table[chosen, FREE] += np.nan_to_num(scale) * (shape == 0)
                rising = (scale > 0) & (shape > 0) & (links.capacity < np.inf)
                rows = np.flatnonzero(chosen)[rising]
                table[rows, CURVE], table[rows, CAPACITY] = number, links.capacity[rising]
                table[rows, SCALE], table[rows, SHAPE] = scale[rising], shape[rising]
                self.assumed |= links.assumed
        table[:, TIME] = table[:, FREE]

    def at(self, flows: Array) -> tuple[Array, Array]:
        """Each link's time at these flows, and its derivative."""
        table = self.table(flows)
        return table[:, TIME].copy(), table[:, SLOPE].copy()

    def table(self, flows: Array) -> Array:
        """A new table of the links with these flows on them, for `set_flow` to change."""
        table = self._evaluate(flows)[0]
        if (jammed := (flows > 0) & (table[:, SCALE] > 0) & ~(table[:, TIME] < 1e150)).any():
            raise InputError(
                f"The delay overflows on link {listing(self._links[jammed])}. "
                "Check its power, and the units of its capacity."
            )
        return table

    def integral(self, flows: Array) -> float:
        """The areas under the curves up to these flows, summed: Beckmann's objective in time."""
        return float(self._evaluate(flows)[1].sum())

    def room(self, flows: Array, rise: float) -> Array:
        """About the further flow that makes each link slower by `rise`; vast if none does."""
        limit, low, high = (
            self.at(flows)[0] + rise,
            np.full(flows.size, -14.0),
            np.full(flows.size, 12.0),
        )
        for _ in range(7):  # bisection on the logarithm
            middle = (low + high) / 2
            slower = self._evaluate(flows + flows.max() * 10**middle)[0][:, TIME] > limit
            low, high = np.where(slower, low, middle), np.where(slower, middle, high)
        return flows.max() * 10 ** ((low + high) / 2)

    def _evaluate(self, flows: Array) -> tuple[Array, Array]:
        table, areas = self._table.copy(), np.zeros(flows.size)
        with np.errstate(over="ignore", invalid="ignore"):
            _set_flows.sized(flows.size)(table, np.array(flows, float), areas)
        return table, areas


def _check_parameters(network: Network) -> None:
    if (unknown := ~np.isin(network.vdf, ["", *CURVES])).any():
        raise InputError(
            f"Link {listing(network.links[unknown][:1])} has the vdf '{network.vdf[unknown][0]}'. "
            f"Choose from {listing(CURVES)}."
        )
    for name in ("capacity", *_STANDARD):
        values = getattr(network, name)
        if (bad := (values < 0) | ((values == np.inf) & (name != "capacity"))).any():
            raise InputError(
                f"The {name} is negative or infinite on link {listing(network.links[bad])}."
            )


@kernel
def set_flow(table: Array, link: int, flow: float) -> float:
    """Put a flow on a link and update its time and slope. Gives the area under its delay."""
    table[link, FLOW] = flow
    scale, capacity = table[link, SCALE], table[link, CAPACITY]
    if scale == 0:
        return 0.0
    rise, slope, area = _curve(table[link, CURVE], max(flow, 0.0) / capacity, table[link, SHAPE])
    table[link, TIME] = table[link, FREE] + scale * rise
    table[link, SLOPE] = scale * slope / capacity
    return scale * capacity * area


@kernel
def _set_flows(table: Array, flows: Array, areas: Array) -> None:
    for link in range(flows.size):
        area = set_flow(table, link, flows[link])
        if flows[link] > 0:
            areas[link] = area + flows[link] * table[link, FREE]
