"""Sensitivity analysis of a stochastic equilibrium: its response to trips and to link costs.

With `P` the routes' shares, `K` the flow diverted per unit of cost and `D` the slopes of the
delays, the link flows change by `(I + K D)^-1 (P d(trips) - K d(costs))`. Only the links whose
delay matters, the bottlenecks, enter the inverse.
"""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp

from netrecover.arrays import Array, Positions
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.limits import check_memory
from netrecover.routing.choice.equilibrium import Traffic
from netrecover.routing.linearization import DiversionOperator, Linearization, MeasurementRows

_MAX_BOTTLENECKS = 1200
_LEAST_STIFFNESS = 0.1
_WORTH_SINGLE_PRECISION = 200_000  # entries of the dense sensitivities
_ROUNDING = 1e-5
_BYTES_PER_ENTRY = 40  # with the copies that the cost effects make


class LinkMeasurements(MeasurementRows, Protocol):
    """Measurements by what they sum. Links and turns are listed class after class."""

    @property
    def link_rows(self) -> sp.csr_array: ...
    @property
    def pair_rows(self) -> sp.csr_array: ...
    @property
    def turn_sums(self) -> sp.csr_array: ...
    @property
    def turns(self) -> tuple[Positions, Positions]: ...


class Sensitivity:
    """The response of measurements near an equilibrium.

    Attributes
    ----------
    response
        That to any change in trips.
    by_columns
        That to each of some `columns` of changes in trips.
    by_costs
        That to each link's cost.
    swaps
        The covariance that they get from trips that swap routes at random, in the units of `K`.
    readings
        The measurements at the equilibrium.
    """

    def __init__(
        self, traffic: Traffic, measurements: LinkMeasurements, columns: sp.csr_array
    ) -> None:
        self._traffic, pcu, size = traffic, traffic.choice.pcu, traffic.volumes.size
        stiffness = traffic.choice.stiffness(traffic.slopes, traffic.pcu_flows)
        links = np.argsort(-stiffness, kind="stable")[:_MAX_BOTTLENECKS]
        self._bottlenecks = links = np.sort(links[stiffness[links] > _LEAST_STIFFNESS])
        volumes = sp.csr_array(sp.kron(pcu[None], sp.eye_array(size, format="csr")[links]))

        self._measurements = measurements
        self._link_rows = sp.vstack([volumes, measurements.link_rows], format="csc")
        lost, products, between = self._sweep(columns)
        self._lost, inner = lost[: links.size], lost[: links.size, links].astype(float)
        inner = (inner + inner.T) / 2
        inner += np.diag(1 / traffic.slopes[links] + _ROUNDING * abs(inner.diagonal()))
        self._feedback = Cholesky(inner)
        self._diversion = self._feedback(lost[links.size :, links].T.astype(float)).T
        diversion = self._diversion.astype(lost.dtype)
        self.by_costs = diversion @ self._lost - lost[links.size :]
        self.by_columns = products[links.size :] - diversion @ products[: links.size]
        half = between[links.size :] - diversion @ between[: links.size]
        swaps = (half[:, links.size :] - half[:, : links.size] @ diversion.T).astype(float)
        self.swaps = (swaps + swaps.T) / 2 + np.diag(_ROUNDING * between.diagonal()[links.size :])

        fixed = measurements.operator(traffic.routing, volumes)
        loads, readings = np.split(fixed.forward(traffic.trips), [links.size])
        operator = DiversionOperator(fixed, self._diversion) if links.size else fixed
        offset = self._diversion @ loads
        self.response = Linearization(traffic.routing, operator, offset, traffic.trips)
        self.readings = np.maximum(readings + self.by_costs @ self.unsettled, 0)

    def of_flows(self, change: Array) -> Array:
        """The response to a change in the flows of each class and link that is yet to settle."""
        traffic, rows = self._traffic, self._measurements
        direct = rows.link_jacobian(self.readings, traffic.flows.ravel()) @ change.ravel()
        return direct - self._diversion @ (traffic.choice.pcu @ change)[self._bottlenecks]

    def swapped(self, weights: Array) -> Array:
        """The change in flows, yet to settle, that moves the measurements by `swaps @ weights`."""
        values = np.append(-weights @ self._diversion, weights)[: self._link_rows.shape[0]]
        return self._traffic.diverted((values @ self._link_rows).reshape(self._traffic.flows.shape))

    def predict(self, trips: Array, rises: Array, change: Array) -> Array:
        """The flows by class and link for other trips, a rise in costs and a `change` as above."""
        traffic, links = self._traffic, self._bottlenecks
        flows = traffic.routing.link_flows(trips).reshape(traffic.flows.shape) + change
        flows -= traffic.diverted(rises + self.unsettled)
        delays = np.zeros(rises.size)
        delays[links] = self._feedback((traffic.choice.pcu @ (flows - traffic.flows))[links])
        return flows - traffic.diverted(delays) if links.size else flows

    @property
    def unsettled(self) -> Array:
        """The rise in costs that the traffic has yet to cause."""
        return self._traffic.slopes * self._traffic.excess

    def _sweep(self, columns: sp.csr_array) -> tuple[Array, Array, Array]:
        """`K`, `P columns` and `K` between the rows, for the bottlenecks and the measurements."""
        traffic, size, rows = self._traffic, self._traffic.volumes.size, self._measurements
        summed, count = self._link_rows.shape[0], self._bottlenecks.size + len(rows)
        pairs = columns.shape[0] // len(traffic.loadings)
        check_memory(_BYTES_PER_ENTRY * count * size, f"Learning costs from {len(rows):,} counts")
        real: Any = np.float32 if count * size > _WORTH_SINGLE_PRECISION else np.float64
        lost, products, between = (
            np.zeros((count, n), real) for n in (size, columns.shape[1], count)
        )
        owner, (first, second) = rows.turns[0] // size, np.mod(rows.turns, size)
        for number, loading in enumerate(traffic.loadings):
            graph = loading.travellers.network.searched
            links = self._link_rows[:, number * size : (number + 1) * size]
            arcs = graph.turn_arcs(first, second)
            own = np.flatnonzero((owner == number) & (arcs >= 0))
            turns = rows.turn_sums[:, own] @ sp.eye_array(graph.link.size, format="csr")[arcs[own]]
            by_arc = sp.vstack([links[:, graph.link], turns], format="csr")
            diverted = np.zeros((count, size), real)
            loading.add_rows(by_arc, columns[number * pairs :][:pairs], diverted, products)
            between[:summed, :summed] += _sums(diverted[:summed], links.tocsr())
            lost += diverted
        products[summed:] += (rows.pair_rows @ columns).toarray()
        return lost, products, between


def _sums(values: Array, rows: sp.csr_array) -> Array:
    """`values @ rows.T`, which is quicker from the few columns that the rows use."""
    used = np.unique(rows.indices)
    return values[:, used] @ rows[:, used].T.astype(values.dtype)
