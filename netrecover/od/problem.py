"""The problem of estimating flows at one time, as arrays."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal, TypeAlias

from netrecover.arrays import Array
from netrecover.od.demand_index import DemandIndex
from netrecover.od.measurements.measurements import Measurements
from netrecover.od.measurements.repeats import CountRows
from netrecover.od.priors.cell_rules import CellRules
from netrecover.od.priors.gravity import gravity_prior, uniform_prior
from netrecover.routing.linearization import Linearization, on_fixed_routes
from netrecover.routing.route_model import RouteModel

if TYPE_CHECKING:
    import networkx as nx

Target: TypeAlias = Literal["matrix", "counts"]


@dataclass(frozen=True, eq=False)
class OdProblem:
    """All that `estimate` needs. With `dataclasses.replace`, a made-up prior is made anew.

    Attributes
    ----------
    given_prior
        The user's trips, or None.
    sizes
        For a gravity prior: the zones' productions and, in a second row, their attractions.
    exact
        Whether every count is met, with no error model.
    period_hours
        The hours that the counts cover.
    notes
        What the summary should say of how the inputs were read.
    target
        "matrix" learns the links' costs too; "counts" keeps them as given.
    count_rows
        The user's rows, if repeated readings among them were merged into `measurements`.
    graph
        A copy of the user's graph, for results.
    """

    routes: RouteModel
    demand: DemandIndex
    measurements: Measurements
    given_prior: Array | None = None
    sizes: Array | None = None
    rules: CellRules = field(default_factory=CellRules)
    exact: bool = False
    period_hours: float = 1.0
    notes: tuple[str, ...] = ()
    target: Target = "matrix"
    count_rows: CountRows | None = None
    graph: nx.Graph | None = None

    @cached_property
    def on_base_routes(self) -> Linearization:
        """The measurements on the routes of an empty network."""
        return on_fixed_routes(self.measurements, self.routes.base)

    @property
    def prior_source(self) -> Literal["given", "gravity", "uniform"]:
        if self.given_prior is not None:
            return "given"
        return "uniform" if self.exact and self.sizes is None else "gravity"

    @cached_property
    def prior(self) -> Array:
        """The user's trips, or else a matrix at the level of the counts."""
        if self.given_prior is not None:
            return self.given_prior
        given = self.demand, self.measurements, self.on_base_routes.operator
        if self.prior_source == "uniform":
            return uniform_prior(*given)
        # Distance deters travellers, but not packets.
        return gravity_prior(*given, self.sizes, decay=self.routes.on_roads)
