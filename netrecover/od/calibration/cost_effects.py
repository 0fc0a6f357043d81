"""The ways in which a network's costs go wrong, as random effects on its links."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from netrecover.arrays import Array, Positions
from netrecover.inverse.linalg.gram import times_sparse
from netrecover.od.calibration.road_attributes import road_attributes
from netrecover.od.calibration.variance_components import VarianceComponents
from netrecover.od.measurements.places import picker
from netrecover.routing.choice.traffic import RouteChoice, Traffic

# An effect changes a link's log time, its log capacity, or the delay at its end in usual links.
TIME, CAPACITY, JUNCTION = range(3)
_FELT_DELAY = 0.3  # of a link's time plus a usual one: a longer delay is misjudged no more

# In a response of this many entries, the factors that hold this share of an effect are left out.
_LARGE, _NEGLIGIBLE = 10_000_000, 0.01


class CostEffects:
    """The designs of the effects. Their values are an array with those three rows.

    Attributes
    ----------
    network
        With the costs as they were given.
    designs
        By name: the row that an effect changes, and a matrix of links by its factors.
    """

    def __init__(self, given: RouteChoice, volumes: Array) -> None:
        self._given, self.network, network = given, given.network, given.network
        nodes, same = len(network.nodes), sp.eye_array(volumes.size, format="csr")
        self._open = (network.time > 0) & (network.time < np.inf)
        self._junction = self._open & network.through[network.head]
        self._volumes = volumes * self._open
        low, high = np.sort([network.tail, network.head], axis=0).astype(np.intp)
        roads = np.unique(low * nodes + high, return_inverse=True)[1]
        # A factor on all costs is no effect of its own: it is the spread of route choice.
        kinds, measures = road_attributes(network)
        classes = np.column_stack([picker(kinds, kinds.max() + 1).toarray(), measures])
        travel = self._volumes * np.where(self._open, network.time, 0)
        classes -= travel @ classes / (travel.sum() or 1.0)
        self.designs = {
            "link costs": (TIME, same),
            "road costs": (TIME, picker(roads, roads.max() + 1)),
            "costs of road classes": (TIME, sp.csr_array(classes)),
            "junction delays": (JUNCTION, picker(network.head.astype(np.intp), nodes)),
            "mean junction delay": (JUNCTION, sp.csr_array(np.ones((volumes.size, 1)))),
        }
        if given.period_hours is not None:
            self.designs["capacities"] = CAPACITY, same
            self.designs["all capacities"] = CAPACITY, self.designs["mean junction delay"][1]

    def applied(self, choice: RouteChoice, values: Array) -> RouteChoice:
        """The route choice on the costs that these effects give."""
        given = self.network
        time, capacity = (
            given.time * np.exp(values[TIME]),
            given.capacity * np.exp(values[CAPACITY]),
        )
        # A delay below zero takes off less and less, so that the link's time stays positive.
        free, delay = np.where(self._junction, time, 0), self._given.usual * values[JUNCTION]
        extra = self._junction * np.maximum(delay, 0) + free * np.expm1(self._saving(time, values))
        network = replace(given, time=time, capacity=capacity)
        return replace(choice, network=network, extra_costs=extra)

    def rates(self, traffic: Traffic, values: Array) -> Array:
        """The derivative of each link's cost by each of its three values."""
        saving = self._saving(traffic.choice.network.time, values)
        junction = self._junction * self._given.usual * np.exp(saving)
        times = np.where(self._open, traffic.times, 0)
        return np.array([times, -traffic.slopes * traffic.volumes, junction])

    def errors(self, variances: dict[str, float]) -> tuple[Array, float]:
        """Each link's cost variance, per unit of the second value: their relative size in all."""
        times, slopes = self._given.times(self._volumes)
        # Errors that grew with a jam would make travellers ignore it, and so feed it.
        longest = _FELT_DELAY * (self.network.time + self._given.usual)
        times = np.where(self._open, np.minimum(times, self.network.time + longest), 0)
        errors = (variances["link costs"] + variances["road costs"]) * times**2
        errors += variances["junction delays"] * self._junction * self._given.usual**2
        errors += variances["capacities"] * np.minimum(slopes * self._volumes, longest) ** 2
        size = (self._volumes @ errors + 1e-300) / (self._volumes @ times**2 + 1e-300)
        return errors / size, float(np.sqrt(size))

    def components(self, by_costs: Array, rates: Array) -> VarianceComponents:
        """The covariance that each effect gives the measurements, from their response to costs."""
        components, dropped = VarianceComponents(), _NEGLIGIBLE * (by_costs.size > _LARGE)
        sizes = np.einsum(
            "ij,ij,j->i",
            by_costs,
            by_costs,
            rates[TIME] ** 2,
            dtype=by_costs.dtype,
            casting="unsafe",
        )
        felt = np.einsum(
            "ij,ij,i->j", by_costs, by_costs, 1 / (sizes + 1e-3 * sizes.mean() + 1e-20)
        )
        for name, (row, design) in self.designs.items():
            weighted = sp.csr_array(design.multiply(rates[row, :, None]))
            weighted = weighted[:, _weighty(felt @ weighted.power(2), dropped)]
            components |= VarianceComponents(
                {name: times_sparse(by_costs, weighted)}
            ).multiplied_out()
        return components

    def mode(self, gradient: Array, rates: Array, variances: dict[str, float]) -> Array:
        """The values at the posterior mode, given the log likelihood's gradient by link cost."""
        values = np.zeros(rates.shape)
        for name, (row, design) in self.designs.items():
            values[row] += variances[name] * (design @ ((rates[row] * gradient) @ design))
        return values

    def _saving(self, time: Array, values: Array) -> Array:
        relative = self._given.usual * values[JUNCTION] / np.where(self._junction, time, np.inf)
        return np.minimum(relative, 0)


def _weighty(weights: Array, dropped: float) -> Positions:
    """All but the lightest, which hold at most the share `dropped` of the weight."""
    order = np.argsort(weights, kind="stable")
    return np.sort(order[np.cumsum(weights[order]) > dropped * weights.sum()])
