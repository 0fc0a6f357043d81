"""How the measurements respond to a change in trips, and to errors in the routes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from netrecover.arrays import Array, Mask, Positions
from netrecover.inverse.linalg.positive_definite import Cholesky
from netrecover.inverse.operators import Operator
from netrecover.limits import check_size
from netrecover.od.measurements.measurements import Measurements
from netrecover.od.measurements.places import picker
from netrecover.routing.network import Network
from netrecover.routing.routing import Routing

# Travellers are taken to switch routes gradually, over this share of a trip's mean cost.
_SOFTNESS = 0.002
_MAX_BOTTLENECKS = 2000


class Diverted(Operator):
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
        return Diverted(self.fixed.take(kept, columns), self.diversion[rows])

    @cached_property
    def _bound(self) -> Operator:
        return Diverted(self.fixed, -abs(self.diversion))


@dataclass(frozen=True, eq=False)
class Response:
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
        return self.operator.fixed if isinstance(self.operator, Diverted) else self.operator

    def readings(self, trips: Array) -> Array:
        """The measurements of these trips, if no route changed."""
        return self._fixed.forward(trips)[-self.offset.size :]

    def times(self, columns: sp.csr_array) -> Array:
        """The operator times a sparse matrix."""
        product = (self._listed @ columns).toarray()
        return self.operator.mix(product) if isinstance(self.operator, Diverted) else product


def respond(
    evidence: Measurements, routing: Routing, trips: Array | None = None, rigid: Mask | None = None
) -> Response:
    """The response on fixed routes; or, given the `trips` of an equilibrium, as it shifts.

    The `rigid` measurements are read on the fixed routes in any case.
    """
    rigid = np.zeros(len(evidence), dtype=bool) if rigid is None else rigid
    moving = evidence.on_roads & ~rigid
    links = np.arange(0)
    if trips is not None and moving.any():
        swaps, links, resistance = _bottlenecks(routing, trips)
    if trips is None or not links.size:
        return Response(routing, evidence.operator(routing), np.zeros(len(evidence)), trips)
    fixed = evidence.operator(routing, picker(links, len(routing.links)))
    loads, readings = np.split(fixed.forward(trips), [links.size])
    carriers = evidence.carriers(readings, routing.link_flows(trips)).multiply(moving[:, None])
    pushed = (carriers @ swaps[:, links]).toarray()
    diversion = Cholesky(swaps[links][:, links].toarray() + np.diag(resistance))(pushed.T).T
    return Response(routing, Diverted(fixed, diversion), diversion @ loads, trips)


def _bottlenecks(equilibrium: Any, trips: Array) -> tuple[sp.csr_array, Positions, Array]:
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


def route_errors(network: Network, carriers: sp.csr_array, variances: Array) -> Array:
    """The covariance that wrong routes give the measurements.

    Wrong routes move traffic about, but neither make nor lose any. So the errors are those of
    independent links with these `variances`, given that they balance at every node.
    """
    nodes = len(network.nodes)
    # No route passes some nodes, so what leaves them and what arrives balance apart.
    tails = np.where(network.through[network.tail], network.tail, network.tail + nodes)
    ends = np.unique([tails, network.head], return_inverse=True)[1].reshape(2, -1)
    balance = (picker(ends[0], ends.max() + 1) - picker(ends[1], ends.max() + 1)).T
    laplacian = balance.multiply(variances) @ balance.T
    ridge = sp.diags_array(1e-10 * (laplacian.diagonal() + variances.mean()))
    factor = splu(sp.csc_array(laplacian + ridge), "MMD_AT_PLUS_A", 0.0)
    weighted = sp.csr_array(carriers.multiply(variances))
    cross = sp.csr_array(weighted @ balance.T)
    covariance = (weighted @ carriers.T).toarray()
    for start in range(0, len(covariance), 256):
        block = slice(start, start + 256)
        covariance[:, block] -= cross @ factor.solve(cross[block].toarray().T)
    return covariance
