"""The result of `recover_od`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Mask
from netrecover.columns import counts_table
from netrecover.divergence import Divergence, DivergenceLike
from netrecover.errors import InputError
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.inverse.operators import Operator
from netrecover.inverse.result import Recovery
from netrecover.inverse.selection import Score, fit_or_choose
from netrecover.limits import check_size
from netrecover.od import validation
from netrecover.od.estimate import Fit, Setup, fit_trips
from netrecover.od.measurements.conflicts import in_conflict
from netrecover.od.measurements.measurements import Measurements, gather
from netrecover.od.measurements.places import picker
from netrecover.od.problem import Study
from netrecover.od.sensitivity import Response
from netrecover.od.summary import summarise
from netrecover.routing.routing import Routing
from netrecover.summary import Result, Summary


@dataclass(frozen=True, eq=False, repr=False)
class FlowEstimate(Result):
    """Origin-destination flows, with their fit, their validation and their uncertainty.

    Every table is made on first use.
    """

    setup: Setup
    fit: Fit
    given_recovery: Recovery | None = None

    @classmethod
    def from_recovery(
        cls, study: Study, evidence: Measurements, routing: Routing, recovery: Recovery
    ) -> FlowEstimate:
        """The estimate of a problem that was solved elsewhere, on fixed routes."""
        problem = recovery.problem
        response = Response(routing, problem.operator, np.zeros(len(problem.target)))
        setup = Setup(replace(study, routing=routing, congested=False), evidence, problem.prior)
        return cls(setup, Fit(problem, recovery.solution, response, routing), recovery)

    def __repr__(self) -> str:
        return (
            f"<FlowEstimate: {self._trips.sum():,.6g} trips on {self._trips.size:,} pairs "
            f"from {len(self.setup.evidence):,} measurements, {self.divergence}>"
        )

    @one_blas_thread
    def summary(self) -> Summary:
        return summarise(self)

    @property
    def x(self) -> pd.Series:
        """The flows, by `(origin, destination)`."""
        return self._by_pair(self._trips, "flow")

    @cached_property
    def flows(self) -> pd.DataFrame:
        """A row per pair: `origin, destination, flow`."""
        return self.setup.study.pairs.to_frame(index=False).assign(flow=self._trips)

    @cached_property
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
        return self._by_pair(self.setup.prior, "prior")

    @cached_property
    def prior_matrix(self) -> pd.DataFrame:
        """The prior as a square table."""
        return self._square(self.setup.prior)

    @property
    def routing(self) -> Routing:
        """The routes behind `links`: `assignment`, or those on which exact counts were met."""
        evidence = self.setup.evidence
        pinned = (evidence.hard & evidence.on_roads).any()
        return self.fit.response.routing if pinned else self.assignment

    @property
    def assignment(self) -> Routing:
        """The routes that the estimated trips take. Validation uses these."""
        return self.fit.assignment

    @cached_property
    def links(self) -> pd.DataFrame:
        """A row per link: its `flow`, and its `count` and `geh` if it was counted by itself."""
        evidence, hours = self.setup.evidence, self.setup.study.period_hours
        flows, counts = self.routing.link_flows(self._trips), evidence.link_counts(evidence.count)
        geh = validation.geh(flows / hours, counts / hours)
        return self.routing.link_table.assign(flow=flows, count=counts, geh=geh)

    @cached_property
    def counts(self) -> pd.DataFrame:
        """A row per measurement.

        The columns are its `kind`, `count`, `flow`, `geh`, the `sd` that was given or learned,
        its flow when it is `held_out`, and a `status`: "ok", "suspect" (left out as broken),
        "conflict" (no matrix meets it and the others), or "unused" (no trip passes it).
        """
        evidence, learned = self.setup.evidence, self.setup.calibration
        hours = self.setup.study.period_hours
        table = {
            "kind": evidence.kinds,
            "count": evidence.count,
            "flow": self._readings,
            "geh": validation.geh(self._readings / hours, evidence.count / hours),
            "sd": evidence.sd if learned is None else learned.sd,
            "held_out": np.nan if learned is None else learned.held_out,
            "status": np.select(
                [self._broken, self._unused, self._conflicting],
                ["suspect", "unused", "conflict"],
                "ok",
            ),
        }
        return pd.DataFrame(table, evidence.labels)

    @property
    def fitted(self) -> pd.Series:
        """What the estimate puts on each measurement."""
        return pd.Series(self._readings, self.setup.evidence.labels, name="fitted", copy=True)

    @property
    def residuals(self) -> pd.Series:
        """Each count less its fitted flow."""
        return (self.setup.evidence.count - self.fitted).rename("residual")

    @property
    def suspects(self) -> pd.Index:
        """The counts that look broken, and were left out."""
        return self.setup.evidence.labels[self._broken]

    @property
    def conflicts(self) -> pd.Index:
        """The other counts that no matrix can meet together."""
        return self.setup.evidence.labels[self._conflicting]

    @property
    def unused(self) -> pd.Index:
        """The counts above zero that no trip passes."""
        return self.setup.evidence.labels[self._unused]

    @cached_property
    def unseen(self) -> pd.MultiIndex:
        """The pairs with trips that no measurement sees."""
        measured = ~self._broken & (self.setup.evidence.kinds != "total")
        seen = self._operator.adjoint(measured.astype(float)) > 0
        return self.setup.study.pairs[~seen & (self.setup.prior > 0) & self.routing.routed]

    @property
    def unrouted(self) -> pd.Series:
        """The prior's trips between zones that no route joins. They are kept as they are."""
        return self.prior[~self.routing.routed & (self.setup.prior > 0)]

    @property
    def errors(self) -> pd.Series:
        """The learned size of each source of error, as a relative standard deviation."""
        learned = self.setup.calibration
        return pd.Series({} if learned is None else learned.deviations, name="sd", dtype=float)

    @property
    def count_error(self) -> float:
        """The median of the counts' `sd`, relative to their values."""
        sound = self.counts.query("count > 0 and status != 'suspect'")
        return float(np.nan_to_num((sound["sd"] / sound["count"]).median()))

    @cached_property
    def validation(self) -> pd.DataFrame:
        """The checks of TAG unit M3.1 on the re-assigned matrix: `value, guideline, met`."""
        setup, hours = self.setup, self.setup.study.period_hours
        flows = self._readings
        if self.assignment is not self.routing:
            flows = setup.evidence.operator(self.assignment).forward(self._trips)
        checks = validation.count_checks(setup.evidence, flows, ~self._broken, hours)
        if setup.calibration is not None:
            held_out = setup.calibration.held_out
            checks += validation.count_checks(
                setup.evidence, held_out, ~self._broken, hours, "held-out "
            )
        if setup.study.prior is not None:
            checks += validation.change_checks(setup.study, setup.prior, self._trips)
        return validation.as_table(checks)

    def validate(self, counts: Any) -> pd.DataFrame:
        """The same checks of fit against other counts, which the estimate has not seen."""
        study = self.setup.study
        evidence = gather(counts_table(counts), study)
        flows = evidence.operator(self.assignment).forward(self._trips)
        checks = validation.count_checks(evidence, flows, evidence.counted, study.period_hours)
        return validation.as_table(checks)

    @cached_property
    def trip_lengths(self) -> pd.DataFrame:
        """The trips between zones by band of length: `from, to, prior, flow`."""
        return validation.trip_lengths(self.setup.study, self.setup.prior, self._trips)

    @property
    def divergence(self) -> Divergence:
        """The divergence that was minimised."""
        return self.fit.problem.divergence

    @cached_property
    def distance(self) -> float:
        """The divergence of the estimate from `prior`."""
        return self.divergence(self._trips, self.setup.prior)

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
        if self.given_recovery is not None:
            return self.given_recovery
        evidence = self.setup.evidence
        totals = int(evidence.kinds[-1] == "total")
        return Recovery(
            self.fit.problem,
            self.fit.solution,
            evidence.labels[: len(evidence) - totals],
            self.setup.study.pairs,
            self.setup.dispersion,
            structural=totals,
            together=evidence.sites,
            estimated=self.setup.calibration is not None,
        )

    @one_blas_thread
    def refit(self, divergence: DivergenceLike) -> FlowEstimate:
        """The estimate under another divergence, with the same routes and trust to start from."""
        return fit_or_choose(self._refit, divergence)

    def score(self) -> Score:
        """The error in predicting held-out counts that the others do not imply."""
        return self.recovery.score()

    def bounds(self, pairs: Any = None, sums: Any = None, sds: float = 2.0) -> pd.DataFrame:
        """The least and greatest flows that the counts allow on these routes, whatever the prior.

        Parameters
        ----------
        pairs
            The `(origin, destination)` pairs to bound; all by default.
        sums
            Sums to bound instead: a dict from a name to a list of pairs, or "origins" or
            "destinations" for the zone totals.
        sds
            A noisy count may miss by this many of its sds.
        """
        return self._of_sums(lambda rows: self._on_routes.bounds(pairs, rows, sds), sums)

    def intervals(self, level: float = 0.9, pairs: Any = None, sums: Any = None) -> pd.DataFrame:
        """Intervals for flows or their sums: `lower, upper, estimate, sd`. See `bounds`."""
        return self._of_sums(lambda rows: self._with_patterns.intervals(level, pairs, rows), sums)

    def leave_one_out(self) -> pd.DataFrame:
        """A count's `residual` from what the others predict; `z`, `leverage`, `influence`."""
        table = self.recovery.leave_one_out()
        if (learned := self.setup.calibration) is None:
            return table
        # The last fit starts from a prior that every count helped to correct.
        return table.assign(
            **{name: values[: len(table)] for name, values in learned.left_out.items()}
        )

    def rank_measurements(self, links: Any = None, sd: Any = None, picks: int = 10) -> pd.DataFrame:
        """Where to count next: links by the `share` of the flows' variance that each would remove.

        Parameters
        ----------
        links
            The candidates. By default every link that carries traffic and has no count.
        sd
            The noise of the new counts. By default that of the present ones, relative to flow.
        picks
            How many to choose as a set, allowing for their overlap; see the column `pick`.
        """
        routing, flows = self.routing, self.links["flow"].to_numpy()
        if links is None:
            chosen = np.flatnonzero((flows > 0) & self.links["count"].isna())
        else:
            chosen = routing.find_links(*links)
        if not chosen.size:
            raise InputError("There is no link to rank: each one in use has a count.")
        if sd is None:
            sd = flows[chosen] * self.count_error
        rows = routing.operator(picker(chosen, flows.size)).tosparse()
        return self._with_patterns.rank_measurements(rows, routing.links[chosen], sd, picks)

    def _refit(self, divergence: Divergence) -> FlowEstimate:
        if self.given_recovery is None:
            fit = fit_trips(self.setup, divergence, self.fit.response, self.fit.solution)
            return FlowEstimate(self.setup, fit)
        refit = self.given_recovery.refit(divergence)
        return self.from_recovery(self.setup.study, self.setup.evidence, self.routing, refit)

    @property
    def _trips(self) -> Array:
        return self.fit.solution.x

    @cached_property
    def _operator(self) -> Operator:
        if not self.setup.study.congested:
            return self.fit.response.operator
        return self.setup.evidence.operator(self.routing)

    @cached_property
    def _readings(self) -> Array:
        return self._operator.forward(self._trips)

    @property
    def _broken(self) -> Mask:
        learned = self.setup.calibration
        return np.zeros(len(self.setup.evidence), dtype=bool) if learned is None else learned.broken

    @cached_property
    def _unused(self) -> Mask:
        reached = self._operator.forward((self.setup.prior > 0).astype(float)) > 0
        return ~reached & (self.setup.evidence.count > 0)

    @cached_property
    def _conflicting(self) -> Mask:
        counts = np.where(self._broken | self._unused, np.nan, self.setup.evidence.count)
        return in_conflict(self._operator, counts, self._trips, self.setup.prior)

    @cached_property
    def _on_routes(self) -> Recovery:
        """The fit as it stands on fixed routes, with their error as part of the noise."""
        recovery = self.recovery
        if (learned := self.setup.calibration) is None:
            return recovery
        problem = recovery.problem.replace(
            operator=self._operator,
            target=np.where(self._broken, np.nan, self.setup.evidence.count),
            variance=learned.sd**2 / learned.dispersion,
        )
        solution = replace(recovery.solution, fitted=self._readings)
        return replace(recovery, problem=problem, solution=solution)

    @cached_property
    def _with_patterns(self) -> Recovery:
        if (learned := self.setup.calibration) is None:
            return self._on_routes
        return replace(
            self._on_routes, shared=learned.patterns.root(learned.deviations, self._trips)
        )

    def _of_sums(self, tabulate: Callable[[Any], pd.DataFrame], sums: Any) -> pd.DataFrame:
        if not isinstance(sums, str):
            return tabulate(sums)
        if sums not in ("origins", "destinations"):
            raise InputError(f"Unknown sums {sums!r}. Give origins, destinations or a dict.")
        pairs = self.setup.study.pairs
        totals = picker(pairs.codes[sums == "destinations"], len(pairs.levels[0])).T
        return tabulate(totals).set_axis(pairs.levels[0].rename(sums[:-1]))

    def _by_pair(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values, self.setup.study.pairs, name=name, copy=True)

    def _square(self, values: Array) -> pd.DataFrame:
        pairs, zones = self.setup.study.pairs, self.setup.study.routing.zones
        check_size("dense cells", len(zones) ** 2, "The square matrix")
        cells = np.zeros((len(zones), len(zones)))
        cells[pairs.codes[0], pairs.codes[1]] = values
        return pd.DataFrame(cells, zones.rename("origin"), zones.rename("destination"))
