"""The result of `recover_od`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.aliases import Pair, VectorLike
from netrecover.divergence import Divergence, DivergenceLike
from netrecover.errors import InputError
from netrecover.inverse.inference.held_out import held_out_score
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.inverse.result import Recovery
from netrecover.inverse.selection import Score, fit_or_choose
from netrecover.od.calibration.error_model import in_the_prior
from netrecover.od.estimate import OdSolution, refit
from netrecover.od.findings import flow_findings, overall
from netrecover.od.measurements.places import picker
from netrecover.od.problem import OdProblem
from netrecover.od.summary import summarise
from netrecover.od.tables import FlowTables
from netrecover.routing.linearization import Linearization
from netrecover.summary import Result, Summary, table_property
from netrecover.verdict import Finding

Sums: TypeAlias = Literal["origins", "destinations"] | Mapping[Any, Iterable[Pair]]


@dataclass(frozen=True, eq=False, repr=False)
class FlowEstimate(FlowTables, Result):
    """Origin-destination flows, with their fit, their validation and their uncertainty."""

    @classmethod
    def _from_recovery(cls, problem: OdProblem, recovery: Recovery) -> Self:
        """The estimate of a problem on fixed routes that was solved elsewhere."""
        posed, routing = recovery.problem, problem.routes.base
        response = Linearization(routing, posed.operator, np.zeros(len(posed.target)))
        return cls(OdSolution(problem, None, posed, recovery.solution, response, routing), recovery)

    @one_blas_thread
    def summary(self) -> Summary:
        """The verdict, the fit, the validation, and whatever needs a second look."""
        return summarise(self, self._fit, self.findings)

    @table_property
    @one_blas_thread
    def findings(self) -> list[Finding]:
        """The reasons for the verdict, each with a grade and its figures."""
        learned = self._fit.costs_learned
        return list(flow_findings(self, self._fit.on_given_costs if learned else None))

    @property
    def verdict(self) -> Finding:
        """How far the flows can be relied on: the worst grade of the findings, in a sentence."""
        return overall(self.findings)

    @one_blas_thread
    def refit(self, divergence: DivergenceLike) -> FlowEstimate:
        """The estimate under another divergence, with the same routes and trust to start from."""
        return fit_or_choose(self._refit, divergence)

    def score(self) -> Score:
        """The error in predicting held-out counts that the others do not imply.

        Neither the prior nor the routes of a prediction owe anything to its counts, to first order.
        """
        fit, learned, problem = self.recovery, self._solved.calibration, self._problem
        repose = learned.influence.without if learned and learned.influence else None
        kept = in_the_prior(problem, problem.measurements) if learned else None
        return held_out_score(fit.problem, fit.solution, fit.structural, fit.together, kept, repose)

    def bounds(
        self, pairs: Iterable[Pair] | None = None, sums: Sums | None = None, sds: float = 2.0
    ) -> pd.DataFrame:
        """The least and greatest flows that the counts allow on these routes, whatever the prior.

        Parameters
        ----------
        pairs
            The `(origin, destination)` pairs to bound; all by default. With classes, a pair stands
            for each of them, and `(origin, destination, class)` for one.
        sums
            Sums to bound instead: a dict from a name to a list of pairs, or "origins" or
            "destinations" for the zone totals.
        sds
            A noisy count may miss by this many of its sds.
        """
        return self._of_sums(
            lambda rows: self._on_routes.bounds(self._unknowns(pairs), rows, sds), sums
        )

    def intervals(
        self, level: float = 0.9, pairs: Iterable[Pair] | None = None, sums: Sums | None = None
    ) -> pd.DataFrame:
        """Intervals for flows or their sums: `lower, upper, estimate, sd`. See `bounds`."""
        return self._of_sums(
            lambda rows: self._with_random_effects.intervals(level, self._unknowns(pairs), rows),
            sums,
        )

    def leave_one_out(self) -> pd.DataFrame:
        """A count's `residual` from what the others predict; `z`, `leverage`, `influence`."""
        table = self.recovery.leave_one_out()
        if (learned := self._solved.calibration) is not None:
            # The last fit starts from a prior that every count helped to correct.
            table = table.assign(**{n: part[: len(table)] for n, part in learned.left_out.items()})
        # A place's repeated readings are left out together.
        rows, means = self._fit.rows, self._fit.by_row(self._problem.measurements.count)
        counts = rows.kinds != "total"
        table = table.iloc[self._fit.by_row(np.arange(len(self._problem.measurements)))[counts]]
        table = table.assign(residual=table["residual"] + (rows.count - means)[counts])
        return table.set_axis(rows.labels[counts])

    def rank_measurements(
        self, links: Iterable[Hashable] | None = None, sd: VectorLike | None = None, picks: int = 10
    ) -> pd.DataFrame:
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
        routing, blocks = self.routing, max(len(self.classes), 1)
        flows = routing.link_flows(self._trips).reshape(blocks, -1).sum(axis=0)
        if links is None:
            rows = self._fit.rows
            on_one_road = rows.counted & (rows.kinds == "link")
            counted = (on_one_road @ rows.links_touched()).reshape(blocks, -1).any(axis=0)
            chosen = np.flatnonzero((flows > 0) & ~counted)
        else:
            chosen = np.unique(routing.find_links(*links) % flows.size)
        if not chosen.size:
            raise InputError("There is no link to rank: each one in use has a count.")
        if sd is None:
            sd = flows[chosen] * self._fit.usual(self._fit.sd)
        of_all_classes = sp.hstack([picker(chosen, flows.size)] * blocks)
        shares, labels = routing.operator(of_all_classes).tosparse(), routing.links[chosen]
        labels = labels.droplevel("class") if len(self.classes) else labels
        return self._with_random_effects.rank_measurements(shares, labels, sd, picks)

    def _refit(self, divergence: Divergence) -> FlowEstimate:
        if self._given_recovery is None:
            return FlowEstimate(refit(self._solved, divergence))
        return self._from_recovery(self._problem, self._given_recovery.refit(divergence))

    @cached_property
    def _with_random_effects(self) -> Recovery:
        if (learned := self._solved.calibration) is None:
            return self._on_routes
        recovery, shared = (
            self._on_routes,
            learned.effects.root(learned.interval_deviations, self._trips),
        )
        wider = recovery.problem.replace(
            prior_variance=learned.interval_variance / learned.dispersion
        )
        return replace(recovery, problem=wider, shared=shared)

    def _unknowns(self, pairs: Iterable[Pair] | None) -> Any:  # noqa: ANN401 (as it was given)
        """With classes, a listed pair that names none stands for each."""
        if not len(self.classes) or not isinstance(pairs, list | tuple | pd.Index):
            return pairs
        names = [(name,) for name in self.classes]
        return [(*pair, *name) for pair in pairs for name in (names if len(pair) == 2 else [()])]

    def _of_sums(self, tabulate: Callable[[Any], pd.DataFrame], sums: Sums | None) -> pd.DataFrame:
        if isinstance(sums, Mapping):
            sums = {name: self._unknowns(pairs) for name, pairs in sums.items()}
        if not isinstance(sums, str):
            return tabulate(sums)
        if sums not in ("origins", "destinations"):
            raise InputError(f"Unknown sums {sums!r}. Give origins, destinations or a dict.")
        pairs = self._problem.demand.labels
        totals = picker(pairs.codes[sums == "destinations"], len(pairs.levels[0])).T
        return tabulate(totals).set_axis(pairs.levels[0].rename(sums[:-1]))
