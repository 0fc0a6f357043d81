"""An estimate of flows as labelled tables: the matrix, the links, the counts and their checks."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.aliases import CountsLike
from netrecover.arrays import Array, Mask
from netrecover.columns import counts_table
from netrecover.divergence import Divergence
from netrecover.inverse.operators import Operator
from netrecover.inverse.result import Recovery
from netrecover.limits import check_size
from netrecover.od import validation
from netrecover.od.count_fit import CountFit
from netrecover.od.estimate import OdSolution
from netrecover.od.learned_costs import learned_graph, time_changes
from netrecover.od.measurements.measurements import parse_measurements
from netrecover.od.problem import OdProblem
from netrecover.od.yardstick import Yardstick, geh
from netrecover.routing.routing import Routing
from netrecover.summary import table_property

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True, eq=False, repr=False)
class FlowTables:
    """The tables of a `FlowEstimate`. Each is made on first use, and is the caller's to edit."""

    _solved: OdSolution
    _given_recovery: Recovery | None = None

    def __repr__(self) -> str:
        return (
            f"<FlowEstimate: {self._trips.sum():,.6g} trips on {self._trips.size:,} pairs "
            f"from {len(self._fit.rows):,} measurements, {self.divergence}>"
        )

    @property
    def period_hours(self) -> float:
        """The hours that the counts cover."""
        return self._problem.period_hours

    @property
    def prior_given(self) -> bool:
        """Whether `prior` is the user's."""
        return self._problem.given_prior is not None

    @property
    def length_measure(self) -> str | None:
        """What a trip's length sums, such as "cost" or "links"; None if a table gave it."""
        return self._problem.demand.length_measure

    @property
    def count_links(self) -> sp.csr_array:
        """The links that each measurement lies on: rows as in `counts`, columns as in `links`."""
        return self._fit.rows.links_touched()

    @property
    def count_shares(self) -> sp.csr_array:
        """The share of each pair's trips in each measurement: rows as in `counts`, by `x`."""
        return self._fit.by_row(self._fit.operator.tosparse())

    @property
    def classes(self) -> pd.Index:
        """The names of the vehicle classes, if there are any."""
        return self._problem.demand.classes

    @cached_property
    def yardstick(self) -> Yardstick:
        """When a flow matches its count: by GEH on roads, and else in percent."""
        rows = self._fit.rows
        return Yardstick.of(self.routing, rows.count[rows.kinds != "total"], self.period_hours)

    @property
    def x(self) -> pd.Series:
        """The flows, by `(origin, destination)`, and by `class` if there are any."""
        return self._by_pair(self._trips, "flow")

    @table_property
    def flows(self) -> pd.DataFrame:
        """A row per pair: `origin, destination, flow`."""
        return self._problem.demand.labels.to_frame(index=False).assign(flow=self._trips)

    @table_property
    def matrix(self) -> pd.DataFrame:
        """The flows as a square table, with a row per origin; or per `(class, origin)`."""
        return self._square(self._trips)

    @property
    def shares(self) -> pd.Series:
        """Each pair's share of all trips."""
        return self._by_pair(self._trips / (self._trips.sum() or 1.0), "share")

    @property
    def prior(self) -> pd.Series:
        """The prior by pair: the user's, or the one that was made for want of it."""
        return self._by_pair(self._problem.prior, "prior")

    @table_property
    def prior_matrix(self) -> pd.DataFrame:
        """The prior as a square table."""
        return self._square(self._problem.prior)

    @property
    def routing(self) -> Routing:
        """The routes behind `links`: `assignment`, or those on which exact counts were met."""
        return self._solved.routing

    @property
    def assignment(self) -> Routing:
        """The routes that the estimated trips take. Validation uses these."""
        return self._solved.assignment

    @table_property
    def links(self) -> pd.DataFrame:
        """A row per link, and per class if there are any.

        The columns are its `flow`; its `count` and `geh` if it was counted by itself; the flow of
        the `prior`; and its `cost` at free flow as given, and as learned (`learned_cost`).
        """
        fit, hours, measurements = self._fit, self.period_hours, self._problem.measurements
        flows = self.routing.link_flows(self._trips)
        counts = measurements.link_counts(measurements.count)
        base, network = self._problem.routes.base, self._solved.network
        cost = learned = base.link_costs
        if base.network is not None and network is not None:
            learned = cost + np.resize(time_changes(base.network, network), cost.size)
        return self.routing.link_table.assign(
            flow=flows,
            count=counts,
            geh=geh(flows / hours, counts / hours),
            prior=fit.prior_routing.link_flows(self._problem.prior),
            cost=cost,
            learned_cost=learned,
        )

    @property
    def network(self) -> nx.Graph | None:
        """A copy of the graph with the learned `weight` and `capacity`, if a graph was given."""
        graph, learned = self._problem.graph, self._solved.network
        if graph is None or learned is None or (given := self._problem.routes.base.network) is None:
            return None
        return learned_graph(graph, given, learned)

    @table_property
    def counts(self) -> pd.DataFrame:
        """A row per count.

        The columns are its `kind`, `count`, `flow`, `geh`, the `sd` that was given or learned,
        its flow when it is `held_out`, the flow of the `prior`, and a `status` with its `reason`:
        "ok", "suspect" (left out as broken), "conflict" (no matrix meets it and the others within
        their noise), or "unused" (no trip passes it).
        """
        return self._fit.table()

    @property
    def fitted(self) -> pd.Series:
        """What the estimate puts on each count."""
        return pd.Series(self._fit.flows, self._fit.rows.labels, name="fitted", copy=True)

    @property
    def residuals(self) -> pd.Series:
        """Each count less its fitted flow."""
        return (self._fit.rows.count - self.fitted).rename("residual")

    @property
    def suspects(self) -> pd.Index:
        """The counts that look broken, and were left out."""
        return self._fit.rows.labels[self._fit.broken]

    @property
    def conflicts(self) -> pd.Index:
        """The other counts that no matrix can meet together, even within their noise."""
        return self._fit.rows.labels[self._fit.conflicting]

    @property
    def unused(self) -> pd.Index:
        """The counts above zero that no trip passes."""
        return self._fit.rows.labels[self._fit.unused]

    @cached_property
    def unseen(self) -> pd.MultiIndex:
        """The pairs with trips that no measurement sees."""
        measured = ~self._broken & (self._problem.measurements.kinds != "total")
        seen = self._operator.adjoint(measured.astype(float)) > 0
        return self._problem.demand.labels[~seen & (self._problem.prior > 0) & self.routing.routed]

    @property
    def unrouted(self) -> pd.Series:
        """The prior's trips between zones that no route joins. They are kept as they are."""
        return self.prior[~self.routing.routed & (self._problem.prior > 0)]

    @property
    def errors(self) -> pd.Series:
        """The learned size of each source of error, as a relative standard deviation."""
        learned = self._solved.calibration
        return pd.Series({} if learned is None else learned.deviations, name="sd", dtype=float)

    @property
    def count_error(self) -> float:
        """The noise of a usual count, relative to its value. The routes' error is not in it."""
        return self._fit.usual(self._fit.noise)

    @table_property
    def validation(self) -> pd.DataFrame:
        """The checks of TAG unit M3.1 on the re-assigned matrix: `value, guideline, met`.

        `topic` is "fit", "held-out" or "change". Beside a figure of fit stand that of the `prior`,
        and that of the estimate `on_given_costs`, where `value` has the learned ones.
        """
        problem, fit, hours = self._problem, self._fit, self.period_hours
        others = {"prior": fit.prior_flows, "on_given_costs": fit.on_given_costs}
        tables = [
            validation.fit_table(fit.rows, fit.assigned, fit.used, hours, "fit", **others),
            validation.fit_table(fit.rows, fit.held_out, fit.used, hours, "held-out"),
        ]
        if self.prior_given:
            tables.append(validation.change_table(problem.demand, problem.prior, self._trips))
        return pd.concat([table for table in tables if len(table)] or tables[:1]).reindex(
            columns=tables[0].columns
        )

    def validate(self, counts: CountsLike) -> pd.DataFrame:
        """The same checks of fit against other counts, which the estimate has not seen."""
        problem, fit = self._problem, self._fit
        table = counts_table(counts, classes=self.classes.tolist() or None)
        rows = parse_measurements(table, problem.routes.base, problem.demand, problem.graph)
        flows = rows.operator(self.assignment).forward(self._trips)
        others = {
            "prior": rows.operator(fit.prior_routing).forward(problem.prior),
            "on_given_costs": rows.operator(fit.routing_as_given).forward(self._trips),
        }
        return validation.fit_table(rows, flows, rows.counted, self.period_hours, "fit", **others)

    @table_property
    def trip_lengths(self) -> pd.DataFrame:
        """The trips between zones by band of length: `from, to, prior, flow`."""
        return validation.trip_lengths(self._problem.demand, self._problem.prior, self._trips)

    @property
    def divergence(self) -> Divergence:
        """The divergence that was minimised."""
        return self._solved.posed.divergence

    @cached_property
    def distance(self) -> float:
        """The divergence of the estimate from `prior`."""
        return self.divergence(self._trips, self._problem.prior)

    @property
    def normalized_entropy(self) -> float:
        """The entropy of the shares over its greatest value: 1 means that all are equal."""
        return self.recovery.normalized_entropy

    @property
    def rank(self) -> int | None:
        """The number of independent measurements; None if there are too many to tell."""
        return self._on_routes.rank

    @cached_property
    def recovery(self) -> Recovery:
        """The last, divergence fit by itself. Its prior is the corrected one."""
        if self._given_recovery is not None:
            return self._given_recovery
        measurements, learned = self._problem.measurements, self._solved.calibration
        totals = int(measurements.kinds[-1] == "total")
        return Recovery(
            self._solved.posed,
            self._solved.solution,
            measurements.labels[: len(measurements) - totals],
            self._problem.demand.labels,
            None if learned is None else learned.dispersion,
            structural=totals,
            together=measurements.sites,
            estimated=learned is not None,
        )

    @property
    def _problem(self) -> OdProblem:
        return self._solved.problem

    @property
    def _trips(self) -> Array:
        return self._solved.trips

    @cached_property
    def _fit(self) -> CountFit:
        return CountFit(self._solved, self._broken)

    @property
    def _operator(self) -> Operator:
        return self._fit.operator

    @property
    def _broken(self) -> Mask:
        learned = self._solved.calibration
        return (
            np.zeros(len(self._problem.measurements), dtype=bool)
            if learned is None
            else learned.broken
        )

    @cached_property
    def _on_routes(self) -> Recovery:
        """The fit as it stands on fixed routes, with their error as part of the noise."""
        recovery = self.recovery
        if (learned := self._solved.calibration) is None:
            return recovery
        problem = recovery.problem.replace(
            operator=self._operator,
            target=np.where(self._broken, np.nan, self._problem.measurements.count),
            variance=learned.sd**2 / learned.dispersion,
        )
        solution = replace(recovery.solution, fitted=self._operator.forward(self._trips))
        return replace(recovery, problem=problem, solution=solution)

    def _by_pair(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values, self._problem.demand.labels, name=name, copy=True)

    def _square(self, values: Array) -> pd.DataFrame:
        demand = self._problem.demand
        zones, blocks = demand.zones, max(len(demand.classes), 1)
        check_size("dense cells", blocks * len(zones) ** 2, "The square matrix")
        cells = np.zeros((blocks, len(zones), len(zones)))
        cells[demand.class_of, *demand.ends] = values
        rows = zones.rename("origin")
        if len(demand.classes):
            rows = pd.MultiIndex.from_product([demand.classes.rename("class"), rows])
        return pd.DataFrame(cells.reshape(-1, len(zones)), rows, zones.rename("destination"))
