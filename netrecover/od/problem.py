"""The problem of estimating flows at one time, as arrays."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from netrecover.arrays import Array
from netrecover.od.demand_index import DemandIndex
from netrecover.od.measurements.measurements import Measurements
from netrecover.od.priors.cell_rules import CellRules
from netrecover.od.priors.gravity import gravity_prior, uniform_prior
from netrecover.routing.linearization import Linearization, on_fixed_routes
from netrecover.routing.route_model import RouteModel

FEWEST_TO_LEARN = 8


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
        enough = self.sizes is not None or self.measurements.counted.sum() >= FEWEST_TO_LEARN
        # Distance deters travellers, but not packets.
        return gravity_prior(*given, self.sizes, decay=self.routes.on_roads and bool(enough))
