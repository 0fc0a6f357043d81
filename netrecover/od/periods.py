"""Several periods of the day in one estimate, such as the morning and evening peaks."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from netrecover.aliases import CountsLike
from netrecover.columns import counts_table, demand_table, refuse_rows
from netrecover.columns.times import parse_times
from netrecover.divergence import Divergence, DivergenceLike
from netrecover.errors import InputError, NetrecoverError
from netrecover.inverse.selection import Score, fit_or_choose
from netrecover.labels import align, as_index, as_pandas, listing, locate, show
from netrecover.od.build import OdInputs, solve_inputs
from netrecover.od.demand_index import ByPair, unknown_label
from netrecover.od.estimate import OdSolution, estimate
from netrecover.od.findings import overall
from netrecover.od.inputs import positive
from netrecover.od.learned_costs import learned_graph
from netrecover.od.result import FlowEstimate
from netrecover.od.summary import CHANGED_ROADS, main_checks, opening
from netrecover.routing.network import Network
from netrecover.summary import Result, Summary, table_property
from netrecover.verdict import Finding, Grade

if TYPE_CHECKING:
    import networkx as nx

_COMPARED = ("The counts cover", "Counts", "Trips", "Prior's fit", "Fit", "Held-out fit")


@dataclass(frozen=True, eq=False, repr=False)
class FlowPeriods(Mapping[Hashable, FlowEstimate], Result):
    """An estimate for each period, by its name. The tables hold them all, under `period`."""

    _estimates: dict[Hashable, FlowEstimate]

    def __getitem__(self, period: Hashable) -> FlowEstimate:
        return self._estimates[period]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._estimates)

    def __len__(self) -> int:
        return len(self._estimates)

    def __repr__(self) -> str:
        return f"<FlowPeriods: {listing(self)}>"

    @property
    def x(self) -> pd.Series:
        """The flows, by period and pair."""
        return self._stacked(lambda od: od.x)

    @table_property
    def flows(self) -> pd.DataFrame:
        """`period, origin, destination, flow`."""
        return self._stacked(lambda od: od.flows).reset_index("period").reset_index(drop=True)

    @table_property
    def matrix(self) -> pd.DataFrame:
        """The square tables, one below the other."""
        return self._stacked(lambda od: od.matrix)

    @table_property
    def links(self) -> pd.DataFrame:
        """A row per period and link."""
        return self._stacked(lambda od: od.links).reset_index("period").reset_index(drop=True)

    @table_property
    def counts(self) -> pd.DataFrame:
        """A row per period and count."""
        return self._stacked(lambda od: od.counts)

    @table_property
    def validation(self) -> pd.DataFrame:
        """A row per period and check."""
        return self._stacked(lambda od: od.validation)

    @property
    def fitted(self) -> pd.Series:
        """What the estimate puts on each count, by period."""
        return self._stacked(lambda od: od.fitted)

    @property
    def residuals(self) -> pd.Series:
        """Each count less its fitted flow, by period."""
        return self._stacked(lambda od: od.residuals)

    @property
    def network(self) -> nx.Graph | None:
        """A copy of the graph with the mean of the periods' learned costs, if a graph was given."""
        solutions = [od._solved for od in self.values()]
        graph, given = solutions[0].problem.graph, solutions[0].problem.routes.base.network
        if graph is None or given is None:
            return None
        return learned_graph(graph, given, _mean_network(solutions) or given)

    @property
    def divergence(self) -> Divergence:
        """The divergence that was minimised."""
        return next(iter(self.values())).divergence

    @property
    def distance(self) -> float:
        """The divergence from the priors, summed over the periods."""
        return sum(od.distance for od in self.values())

    @property
    def findings(self) -> list[Finding]:
        """Those of every period, each under its name."""
        return [
            Finding(finding.grade, f"{show(period)}: {finding.text}")
            for period, od in self.items()
            for finding in od.findings
        ]

    @property
    def verdict(self) -> Finding:
        """The worst of the periods' verdicts."""
        return overall(self.findings)

    def intervals(self, level: float = 0.9) -> pd.DataFrame:
        """Intervals for the flows, by period and pair. See `FlowEstimate.intervals`."""
        return self._stacked(lambda od: od.intervals(level))

    def rank_measurements(self) -> pd.DataFrame:
        """Where to count next, in each period. See `FlowEstimate.rank_measurements`."""
        return self._stacked(FlowEstimate.rank_measurements)

    def refit(self, divergence: DivergenceLike) -> FlowPeriods:
        """Every period under another divergence."""
        return fit_or_choose(
            lambda chosen: FlowPeriods({name: od.refit(chosen) for name, od in self.items()}),
            divergence,
        )

    def score(self) -> Score:
        """The error in predicting held-out counts, over all periods."""
        scores = [od.score() for od in self.values()]
        judged = [score for score in scores if score.losses.size]
        return Score(judged, f"{judged[0].basis}, in each period") if judged else scores[0]

    def summary(self) -> Summary:
        """The periods side by side. Each has a fuller summary of its own."""
        parts = {period: od.summary() for period, od in self.items()}
        facts = pd.DataFrame(
            {
                period: {"Verdict": self[period].verdict.grade.name.lower()}
                | {n: v for n, v in part.facts.items() if n.partition(":")[0] in _COMPARED}
                for period, part in parts.items()
            }
        )
        tables = {"Periods": facts}
        for period, part in parts.items():
            for name, table in part.tables.items():
                if name.startswith(("Counts to check", "Validation")):
                    brief = main_checks(table) if name.startswith("Validation") else table
                    tables[f"{show(period)}: {name}"] = brief
        first = next(iter(parts.values()))
        tables |= {name: table for name, table in first.tables.items() if name == CHANGED_ROADS}
        shared = {n: v for n, v in first.facts.items() if n in ("Routing", "Divergence", "Zones")}
        notes = [f"{show(period)}: {note}" for period, part in parts.items() for note in part.notes]
        grave = [finding for finding in self.findings if finding.grade > Grade.GOOD]
        return Summary("Flows by period", shared, tables, notes, opening=opening(grave))

    def _stacked(self, table: Callable[[FlowEstimate], pd.DataFrame]) -> pd.DataFrame:
        parts = [table(od) for od in self.values()]
        return pd.concat(parts, keys=as_index(self), names=["period", *parts[0].index.names])


def counts_by_period(
    counts: CountsLike, hours: Mapping[Any, float], classes: list[Hashable] | None
) -> pd.DataFrame:
    """The standard table of counts, with `period`. Surveys on several days are repeats."""
    if not isinstance(hours, Mapping) or not hours:
        raise InputError('periods must map each name to its hours, as {"am": 3, "pm": 2} does.')
    long = _with_period_column(counts, as_index(hours), "count")
    table = counts_table(long, classes=classes, periods=True)
    if "period" not in table:
        raise InputError(f"The counts need a column 'period', which says {listing(hours)}.")
    if "time" in table:
        times = parse_times(pd.Index(table["time"]))
        if isinstance(times, pd.DatetimeIndex):
            times = times - times.normalize()
        several = pd.Series(times).groupby(table["period"].to_numpy()).transform("nunique") > 1
        problem = "the period {period} is counted at several times of day. Add them up first"
        refuse_rows(table, several.to_numpy(), problem)
    return table.drop(columns="time", errors="ignore")


def recover_periods(
    inputs: OdInputs, hours: Mapping[Any, float], divergence: Divergence
) -> FlowPeriods:
    """Each period with its own counts, prior, hours and routes, on link costs that all share."""
    jobs, alone = _split(inputs, hours), []
    for period, job in jobs.items():
        try:
            alone.append(solve_inputs(job, divergence))
        except NetrecoverError as error:
            error.args = (f"Period {show(period)}: {error.args[0]}", *error.args[1:])
            raise
    return FlowPeriods(
        dict(
            zip(
                jobs,
                map(FlowEstimate, _sharing_costs(alone, divergence)),
                strict=True,
            )
        )
    )


def _sharing_costs(alone: list[OdSolution], divergence: Divergence) -> list[OdSolution]:
    """Each period again, starting from the link costs that the other periods learned.

    Its own first estimate is left out, since its counts would then be used twice.
    """
    shared = []
    for solved in alone:
        problem = solved.problem
        others = [other for other in alone if other is not solved]
        learns = solved.network is not problem.routes.base.network
        if learns and (network := _mean_network(others)) is not None:
            moved = replace(problem, routes=problem.routes.with_network(network))
            shared.append(replace(estimate(moved, divergence), problem=problem))
        else:
            shared.append(solved)
    return shared


def _mean_network(solutions: list[OdSolution]) -> Network | None:
    """The geometric mean of the learned times and capacities, or None if none were learned."""
    learned = [
        solved.network
        for solved in solutions
        if solved.network is not None and solved.network is not solved.problem.routes.base.network
    ]
    if not learned:
        return None
    time, capacity = (
        np.prod([getattr(network, name) ** (1 / len(learned)) for network in learned], axis=0)
        for name in ("time", "capacity")
    )
    return replace(learned[0], time=time, capacity=capacity)


def _split(inputs: OdInputs, hours: Mapping[Any, float]) -> dict[Hashable, OdInputs]:
    if "period_hours" in inputs.options:
        raise InputError("periods gives each period's hours, so leave out period_hours.")
    names = as_index(hours)
    counts, priors = _by_period(inputs.counts, names, "counts"), _priors(inputs, names)
    totals: Any = inputs.total
    if totals is not None and not isinstance(totals, Mapping | pd.Series):
        raise InputError("With periods, total must map each period to its sum of trips.")
    totals = align({} if totals is None else totals, names, "total", np.nan)
    return {
        name: replace(
            inputs,
            counts=counts[place],
            prior=inputs.prior if priors is None else priors[place],
            options=inputs.options
            | {"period_hours": positive(hours[name], f"The hours of {name}")},
            total=None if np.isnan(totals[place]) else totals[place],
            shared=priors is None and len(names) > 1,
        )
        for place, name in enumerate(hours)
    }


def _priors(inputs: OdInputs, names: pd.Index) -> list[ByPair] | None:
    """Each period's prior, or None if one serves all."""
    prior = _with_period_column(inputs.prior, names, "flow")
    if isinstance(prior, Mapping) and all(name in prior for name in names):
        return [prior[name] for name in names]
    if not isinstance(prior, pd.DataFrame | pd.Series):
        return None
    table = demand_table(prior, "prior", classes=inputs.classes, periods=True)
    return _by_period(table, names, "prior") if "period" in table else None


def _with_period_column(table: object, names: pd.Index, value: str) -> object:
    """A table with a column for each period as a long one. Anything else stays as it is."""
    if not isinstance(table := as_pandas(table), pd.DataFrame) or "period" in table:
        return table
    if ((found := locate(names, table.columns)) < 0).any():
        return table
    long = table.melt(
        table.columns.delete(found), var_name="period", value_name=value, ignore_index=False
    )
    long.attrs = table.attrs
    return long.dropna(subset=value)


def _by_period(table: pd.DataFrame, names: pd.Index, what: str) -> list[pd.DataFrame]:
    refuse_rows(table, table["period"].isna(), "the row has no period")
    found = locate(as_index(table["period"]), names)
    refuse_rows(table, found < 0, unknown_label("period", names))
    if (empty := np.bincount(found, minlength=len(names)) == 0).any():
        raise InputError(f"No row of the {what} is for the period {listing(names[empty])}.")
    return [table[found == place].drop(columns="period") for place in range(len(names))]
