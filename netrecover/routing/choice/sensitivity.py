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
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.inverse.linalg.gram import times_sparse
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.limits import check_memory
from netrecover.routing.choice.bottlenecks import find_bottlenecks
from netrecover.routing.choice.traffic import Traffic
from netrecover.routing.linearization import DiversionOperator, Linearization, MeasurementRows

_MAX_BOTTLENECKS = 2400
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
        self._traffic, pcu = traffic, traffic.choice.pcu
        self._bottlenecks, slopes = find_bottlenecks(traffic, _MAX_BOTTLENECKS)
        volumes, cut = sp.csr_array(sp.kron(pcu[None], self._bottlenecks)), slopes.size

        self._measurements = measurements
        self._link_rows = sp.vstack([volumes, measurements.link_rows], format="csc")
        lost, products, between = self._sweep(columns)
        on_bottlenecks = times_sparse(lost, self._bottlenecks.T)
        inner = on_bottlenecks[:cut].astype(float)
        inner = (inner + inner.T) / 2
        inner += np.diag(1 / slopes + _ROUNDING * abs(inner.diagonal()))
        with one_blas_thread.unless_long(cut * lost.size):
            self._feedback = Cholesky(inner)
            self._diversion = self._feedback(on_bottlenecks[cut:].T.astype(float)).T
            diversion = self._diversion.astype(lost.dtype)
            self.by_costs = diversion @ lost[:cut]
            self.by_costs -= lost[cut:]
            self.by_columns = products[cut:] - diversion @ products[:cut]
            half = between[cut:] - diversion @ between[:cut]
            swaps = (half[:, cut:] - half[:, :cut] @ diversion.T).astype(float)
        del lost, products  # the operator needs their room
        self.swaps = (swaps + swaps.T) / 2 + np.diag(_ROUNDING * between.diagonal()[cut:])

        fixed = measurements.operator(traffic.routing, volumes)
        loads, readings = np.split(fixed.forward(traffic.trips), [cut])
        operator = DiversionOperator(fixed, self._diversion) if cut else fixed
        offset = self._diversion @ loads
        self.response = Linearization(traffic.routing, operator, offset, traffic.trips)
        self.readings = np.maximum(
            readings + self.by_costs @ traffic.unsettled.astype(self.by_costs.dtype), 0
        )

    def of_flows(self, change: Array) -> Array:
        """The response to a change in the flows of each class and link that is yet to settle."""
        traffic, rows = self._traffic, self._measurements
        direct = rows.link_jacobian(self.readings, traffic.flows.ravel()) @ change.ravel()
        return direct - self._diversion @ (self._bottlenecks @ (traffic.choice.pcu @ change))

    def swapped(self, weights: Array) -> Array:
        """The change in flows, yet to settle, that moves the measurements by `swaps @ weights`."""
        values = np.append(-weights @ self._diversion, weights)[: self._link_rows.shape[0]]
        return self._traffic.diverted((values @ self._link_rows).reshape(self._traffic.flows.shape))

    def unfelt(self, trips: Array, rises: Array) -> Array:
        """The flows by class and link for other trips and costs, before their delays are felt."""
        traffic = self._traffic
        flows = traffic.routing.link_flows(trips).reshape(traffic.flows.shape)
        return flows - traffic.diverted(rises + traffic.unsettled)

    def settled(self, flows: Array) -> Array:
        """What the delays at the bottlenecks make of such flows."""
        traffic, bottlenecks = self._traffic, self._bottlenecks
        delays = self._feedback(bottlenecks @ (traffic.choice.pcu @ (flows - traffic.flows)))
        return flows - traffic.diverted(delays @ bottlenecks) if delays.size else flows

    def _sweep(self, columns: sp.csr_array) -> tuple[Array, Array, Array]:
        """`K`, `P columns` and `K` between the rows, for the bottlenecks and the measurements."""
        traffic, size, rows = self._traffic, self._traffic.volumes.size, self._measurements
        summed, count = self._link_rows.shape[0], self._bottlenecks.shape[0] + len(rows)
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
            diverted = np.zeros_like(lost) if number else lost
            loading.add_rows(by_arc, columns[number * pairs :][:pairs], diverted, products)
            between[:summed, :summed] += times_sparse(diverted[:summed], links.T)
            if number:
                lost += diverted
        products[summed:] += (rows.pair_rows @ columns).toarray()
        return lost, products, between
