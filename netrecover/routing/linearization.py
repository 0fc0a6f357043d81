"""How measurements respond to a change in demand: the sensitivity analysis of an equilibrium."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import scipy.sparse as sp

from netrecover.arrays import Array, Mask, Positions
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.inverse.operators import Operator
from netrecover.limits import check_size
from netrecover.routing.equilibrium.routing import Equilibrium
from netrecover.routing.routing import Routing

# Travellers are taken to switch routes gradually, over this share of a trip's mean cost.
_SOFTNESS = 0.002
_MAX_BOTTLENECKS = 2000


class MeasurementRows(Protocol):
    """What a route model needs of the measurements. `od.measurements` implements it."""

    def __len__(self) -> int: ...

    @property
    def on_roads(self) -> Mask: ...

    def operator(self, routing: Routing, more_links: sp.csr_array | None = None) -> Operator: ...

    def link_jacobian(self, readings: Array, flows: Array) -> sp.csr_array: ...


class DiversionOperator(Operator):
    """Readings on fixed routes, less the traffic that more flow on the bottlenecks drives away.

    The rows of `fixed` are the bottlenecks and then the measurements.
    """

    def __init__(self, fixed: Operator, diversion: Array) -> None:
        self.fixed, self.diversion = fixed, diversion
        self.cut = diversion.shape[1]
        self.shape = (len(diversion), fixed.shape[1])
        self.nonnegative = bool((diversion <= 0).all())

    def mix(self, rows: Array) -> Array:
        """Rows of `fixed`, combined into this operator's."""
        return rows[self.cut :] - self.diversion @ rows[: self.cut]

    def forward(self, x: Array) -> Array:
        return self.mix(self.fixed.forward(x))

    def adjoint(self, multipliers: Array) -> Array:
        return self.fixed.adjoint(np.append(-multipliers @ self.diversion, multipliers))

    def tosparse(self) -> sp.csr_array:
        check_size("dense cells", self.shape[0] * self.shape[1], "The equilibrium's response")
        listed = self.fixed.tosparse()
        return sp.csr_array(listed[self.cut :] - self.diversion @ listed[: self.cut])

    def gram(self, weights: Array) -> Array:
        return self.mix(self.mix(self.fixed.gram(weights)).T)

    def gram_diagonal(self, weights: Array) -> Array:
        return self.fixed.gram_diagonal(weights)[self.cut :]

    def costs(self) -> tuple[float, float]:
        products, gram = self.fixed.costs()
        size = self.diversion.size
        return products + 0.5 * size, gram + 0.04 * size * sum(self.diversion.shape)

    def magnitude(self) -> Operator:
        return self if self.nonnegative else self._bound

    def _take(self, rows: Mask, columns: Mask) -> Operator:
        kept = np.append(np.ones(self.cut, dtype=bool), rows)
        return DiversionOperator(self.fixed.take(kept, columns), self.diversion[rows])

    @cached_property
    def _bound(self) -> Operator:
        return DiversionOperator(self.fixed, -abs(self.diversion))


@dataclass(frozen=True, eq=False)
class Linearization:
    """The measurements read `operator @ x + offset`, for `x` near the `trips` of `routing`."""

    routing: Routing
    operator: Operator
    offset: Array
    trips: Array | None = None

    @cached_property
    def _listed(self) -> sp.csr_array:
        return self._fixed.tosparse()

    @property
    def _fixed(self) -> Operator:
        return (
            self.operator.fixed if isinstance(self.operator, DiversionOperator) else self.operator
        )

    def readings(self, trips: Array) -> Array:
        """The measurements of these trips, if no route changed."""
        return self._fixed.forward(trips)[-self.offset.size :]

    def times(self, columns: sp.csr_array) -> Array:
        """The operator times a sparse matrix."""
        product = (self._listed @ columns).toarray()
        return (
            self.operator.mix(product) if isinstance(self.operator, DiversionOperator) else product
        )


def on_fixed_routes(
    measurements: MeasurementRows, routing: Routing, trips: Array | None = None
) -> Linearization:
    """The measurements if nobody changes route, which is exactly linear."""
    offset = np.zeros(len(measurements))
    return Linearization(routing, measurements.operator(routing), offset, trips)


def with_rerouting(
    measurements: MeasurementRows, routing: Equilibrium, trips: Array, moving: Mask
) -> Linearization:
    """The measurements near an equilibrium of `trips`. Only the `moving` ones feel it shift."""
    if not moving.any():
        return on_fixed_routes(measurements, routing, trips)
    swaps, links, resistance = _bottlenecks(routing, trips)
    if not links.size:
        return on_fixed_routes(measurements, routing, trips)
    fixed = measurements.operator(routing, sp.eye_array(len(routing.links), format="csr")[links])
    loads, readings = np.split(fixed.forward(trips), [links.size])
    jacobian = measurements.link_jacobian(readings, routing.link_flows(trips))
    pushed = (jacobian.multiply(moving[:, None]) @ swaps[:, links]).toarray()
    diversion = Cholesky(swaps[links][:, links].toarray() + np.diag(resistance))(pushed.T).T
    return Linearization(routing, DiversionOperator(fixed, diversion), diversion @ loads, trips)


def _bottlenecks(equilibrium: Equilibrium, trips: Array) -> tuple[sp.csr_array, Positions, Array]:
    """The route swaps, the links whose delay drives them, and the flow that starts to do so.

    With `L` the swaps and `D` the slopes of the costs, a change `v` of the flows on fixed
    routes becomes `(I + L D / softness)^-1 v`.
    """
    flows = equilibrium.flows.to_numpy()
    used = flows > 0
    softness = _SOFTNESS * (flows[used] @ equilibrium.link_costs[used]) / trips.sum()
    swaps, slopes = sp.csr_array(equilibrium.swaps), np.where(used, equilibrium.slopes, 0.0)
    strength = swaps.diagonal() * slopes
    links = np.argsort(-strength, kind="stable")[:_MAX_BOTTLENECKS]
    links = np.sort(links[strength[links] > 0.02 * softness])
    return swaps, links, softness / slopes[links]
