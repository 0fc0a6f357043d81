"""An estimate of flows as labelled tables: the matrix, the links, the counts and their checks."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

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
from netrecover.od.estimate import OdSolution
from netrecover.od.measurements.conflicts import in_conflict
from netrecover.od.measurements.measurements import parse_measurements
from netrecover.od.problem import OdProblem
from netrecover.routing.routing import Routing
from netrecover.summary import table_property


@dataclass(frozen=True, eq=False, repr=False)
class FlowTables:
    """The tables of a `FlowEstimate`. Each is made on first use, and is the caller's to edit."""

    _solved: OdSolution
    _given_recovery: Recovery | None = None

    def __repr__(self) -> str:
        return (
            f"<FlowEstimate: {self._trips.sum():,.6g} trips on {self._trips.size:,} pairs "
            f"from {len(self._problem.measurements):,} measurements, {self.divergence}>"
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
        return self._problem.measurements.links_touched()

    @property
    def x(self) -> pd.Series:
        """The flows, by `(origin, destination)`."""
        return self._by_pair(self._trips, "flow")

    @table_property
    def flows(self) -> pd.DataFrame:
        """A row per pair: `origin, destination, flow`."""
        return self._problem.demand.labels.to_frame(index=False).assign(flow=self._trips)

    @table_property
    def matrix(self) -> pd.DataFrame:
        """The flows as a square table, with a row per origin."""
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
        measurements = self._problem.measurements
        pinned = (measurements.hard & measurements.on_roads).any()
        return self._solved.response.routing if pinned else self.assignment

    @property
    def assignment(self) -> Routing:
        """The routes that the estimated trips take. Validation uses these."""
        return self._solved.assignment

    @table_property
    def links(self) -> pd.DataFrame:
        """A row per link: its `flow`, and its `count` and `geh` if it was counted by itself."""
        measurements, hours = self._problem.measurements, self.period_hours
        flows, counts = (
            self.routing.link_flows(self._trips),
            measurements.link_counts(measurements.count),
        )
        geh = validation.geh(flows / hours, counts / hours)
        return self.routing.link_table.assign(flow=flows, count=counts, geh=geh)

    @table_property
    def counts(self) -> pd.DataFrame:
        """A row per measurement.

        The columns are its `kind`, `count`, `flow`, `geh`, the `sd` that was given or learned,
        its flow when it is `held_out`, and a `status`: "ok", "suspect" (left out as broken),
        "conflict" (no matrix meets it and the others), or "unused" (no trip passes it).
        """
        measurements, learned = self._problem.measurements, self._solved.calibration
        hours = self.period_hours
        table = {
            "kind": measurements.kinds,
            "count": measurements.count,
            "flow": self._readings,
            "geh": validation.geh(self._readings / hours, measurements.count / hours),
            "sd": measurements.sd if learned is None else learned.sd,
            "held_out": np.nan if learned is None else learned.held_out,
            "status": np.select(
                [self._broken, self._unused, self._conflicting],
                ["suspect", "unused", "conflict"],
                "ok",
            ),
        }
        return pd.DataFrame(table, measurements.labels)

    @property
    def fitted(self) -> pd.Series:
        """What the estimate puts on each measurement."""
        return pd.Series(
            self._readings, self._problem.measurements.labels, name="fitted", copy=True
        )

    @property
    def residuals(self) -> pd.Series:
        """Each count less its fitted flow."""
        return (self._problem.measurements.count - self.fitted).rename("residual")

    @property
    def suspects(self) -> pd.Index:
        """The counts that look broken, and were left out."""
        return self._problem.measurements.labels[self._broken]

    @property
    def conflicts(self) -> pd.Index:
        """The other counts that no matrix can meet together."""
        return self._problem.measurements.labels[self._conflicting]

    @property
    def unused(self) -> pd.Index:
        """The counts above zero that no trip passes."""
        return self._problem.measurements.labels[self._unused]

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
        """The median of the counts' `sd`, relative to their values."""
        sound = self.counts.query("count > 0 and status != 'suspect'")
        return float(np.nan_to_num((sound["sd"] / sound["count"]).median()))

    @table_property
    def validation(self) -> pd.DataFrame:
        """The checks of TAG unit M3.1 on the re-assigned matrix: `value, guideline, met`."""
        problem, learned, hours = self._problem, self._solved.calibration, self.period_hours
        flows = self._readings
        if self.assignment is not self.routing:
            flows = problem.measurements.operator(self.assignment).forward(self._trips)
        checks = validation.count_checks(problem.measurements, flows, ~self._broken, hours)
        if learned is not None:
            held_out = learned.held_out
            checks += validation.count_checks(
                problem.measurements, held_out, ~self._broken, hours, "held-out "
            )
        if problem.given_prior is not None:
            checks += validation.change_checks(problem.demand, problem.prior, self._trips)
        return validation.as_table(checks)

    def validate(self, counts: CountsLike) -> pd.DataFrame:
        """The same checks of fit against other counts, which the estimate has not seen."""
        problem = self._problem
        measurements = parse_measurements(counts_table(counts), problem.routes.base, problem.demand)
        flows = measurements.operator(self.assignment).forward(self._trips)
        checks = validation.count_checks(
            measurements, flows, measurements.counted, self.period_hours
        )
        return validation.as_table(checks)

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
    def _operator(self) -> Operator:
        if not self._problem.routes.congested:
            return self._solved.response.operator
        return self._problem.measurements.operator(self.routing)

    @cached_property
    def _readings(self) -> Array:
        return self._operator.forward(self._trips)

    @property
    def _broken(self) -> Mask:
        learned = self._solved.calibration
        return (
            np.zeros(len(self._problem.measurements), dtype=bool)
            if learned is None
            else learned.broken
        )

    @cached_property
    def _unused(self) -> Mask:
        reached = self._operator.forward((self._problem.prior > 0).astype(float)) > 0
        return ~reached & (self._problem.measurements.count > 0)

    @cached_property
    def _conflicting(self) -> Mask:
        counts = np.where(self._broken | self._unused, np.nan, self._problem.measurements.count)
        return in_conflict(self._operator, counts, self._trips, self._problem.prior)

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
        solution = replace(recovery.solution, fitted=self._readings)
        return replace(recovery, problem=problem, solution=solution)

    def _by_pair(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values, self._problem.demand.labels, name=name, copy=True)

    def _square(self, values: Array) -> pd.DataFrame:
        pairs, zones = self._problem.demand.labels, self._problem.demand.zones
        check_size("dense cells", len(zones) ** 2, "The square matrix")
        cells = np.zeros((len(zones), len(zones)))
        cells[pairs.codes[0], pairs.codes[1]] = values
        return pd.DataFrame(cells, zones.rename("origin"), zones.rename("destination"))
