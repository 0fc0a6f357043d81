"""The result of an estimate over time."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Mask
from netrecover.divergence import Divergence, DivergenceLike, as_divergence
from netrecover.errors import InputError
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.inverse.selection import Score
from netrecover.labels import as_index, listing, show
from netrecover.limits import check_size
from netrecover.od.problem import OdProblem
from netrecover.od.result import FlowEstimate
from netrecover.od.series.fitting import Priors, SeriesBatch, refit_series
from netrecover.od.series.forecasting import forecast_weights
from netrecover.od.series.loads import pieces, spread_evenly
from netrecover.od.series.single import recovery_of, score_of
from netrecover.od.series.tables import Forecast, TimedFlows
from netrecover.od.series.times import clock, find_times, following
from netrecover.od.yardstick import geh
from netrecover.parallel import parallel_map
from netrecover.summary import Summary, table_property

_SCORED_TIMES = 24
_NOTABLE_MISS = 0.01


@dataclass(frozen=True, eq=False, repr=False)
class FlowSeries(TimedFlows):
    """Origin-destination flows at each time of a series of counts.

    `flows`, `table`, `matrix`, `shares` and `links` hold them; `at(time)` gives one time with
    its bounds and intervals, and `forecast(steps)` the times to come.

    Attributes
    ----------
    causal
        Whether each time's flows come from that time and earlier ones only.
    """

    causal: bool
    _problem: OdProblem
    _batch: SeriesBatch
    _priors: Priors

    @property
    def divergence(self) -> Divergence:
        """What was minimised at each time."""
        return self._batch.divergence

    @property
    def exact(self) -> bool:
        """Whether every count was met, and not taken as noisy."""
        return self._batch.trust is None

    @table_property
    def prior(self) -> pd.DataFrame:
        """The prior at each time, laid out as `table`."""
        return pd.DataFrame(self._batch.prior, self.times, self.routing.pairs)

    @table_property
    def counts(self) -> pd.DataFrame:
        """The readings, with a row per time and a column per measurement."""
        return self._by_measurement(self._batch.loads.count, self.times)

    @table_property
    def fitted(self) -> pd.DataFrame:
        """What the flows give for each measurement, also where its reading is missing."""
        return self._by_measurement(self._batch.operator.forward(self._x), self.times)

    @table_property
    def residuals(self) -> pd.DataFrame:
        """`counts` less `fitted`."""
        return self.counts - self.fitted

    @cached_property
    def distance(self) -> float:
        """The divergence of the flows from the prior, summed over the times."""
        prior, runs = self._batch.prior, pieces(*self._x.shape)
        return sum(self.divergence(self._x[run], prior[run]) for run in runs)

    def at(self, time: Hashable) -> FlowEstimate:
        """One time as an ordinary estimate, which has bounds and intervals.

        Parameters
        ----------
        time
            One of `times`, or the text that spells it.
        """
        if (index := find_times(as_index([time]), self.times)[0]) < 0:
            raise InputError(
                f"There is no time {show(time)}; the times are {listing(self.times, 3)}."
            )
        one = self._batch[index : index + 1]
        values = {name: part[0] for name, part in vars(one.loads).items() if part is not None}
        measurements = replace(self._problem.measurements, **values)
        recovery = recovery_of(one, self.routing.pairs, self._structural)
        problem = replace(self._problem, measurements=measurements, given_prior=one.prior[0])
        return FlowEstimate._from_recovery(problem, recovery)

    @one_blas_thread
    def forecast(self, steps: int = 1) -> Forecast:
        """The flows and loads to expect at the next times.

        Parameters
        ----------
        steps
            How many times, at the series' usual spacing.
        """
        if not isinstance(steps, Integral) or steps < 1:
            raise InputError(f"A forecast needs a whole number of steps, 1 or more, not {steps!r}.")
        check_size("dense cells", steps * max(self._x.shape), "The forecast")
        weights, period = forecast_weights(clock(self.times), self.fitted.to_numpy(), steps)
        times, flows = following(self.times, steps), np.maximum(weights @ self._x, 0.0)
        loads = self._by_measurement(self._batch.operator.forward(flows), times)
        return Forecast(times, self.routing, flows, loads, period or None)

    @one_blas_thread
    def refit(self, divergence: DivergenceLike) -> FlowSeries:
        """The same priors and counts under another divergence."""
        batch, flows = refit_series(self._batch, as_divergence(divergence))
        return replace(self, _x=flows, _batch=batch)

    @one_blas_thread
    def score(self) -> Score:
        """The loss on held-out counts, at up to 24 times from all over the series."""
        if self._priors.source != "given":
            # Scoring on them anyway favours whichever gamma clings most to that prior.
            return Score([], "the prior was made from these loads, so none of them is unseen")
        job = partial(score_of, pairs=self.routing.pairs, structural=self._structural)
        chosen = spread_evenly(len(self.times), _SCORED_TIMES)
        scores = list(parallel_map(job, (self._batch[index : index + 1] for index in chosen)))
        if not (judged := [score for score in scores if score.losses.size]):
            return scores[0]
        return Score(judged, f"{judged[0].basis}, at each of {len(judged)} times")

    def summary(self) -> Summary:
        crossed = self._batch.operator.single.forward(np.ones(len(self.routing.pairs))) > 0
        sums = [self._sums(run, crossed) for run in pieces(*self._x.shape)]
        counted, missed, conflict = np.concatenate(sums, axis=1)
        facts = {
            "Times": f"{len(self.times):,}, from {show(self.times[0])} to {show(self.times[-1])}",
            "Pairs": len(self.routing.pairs),
            "Measurements": len(self._problem.measurements),
            "Missing readings": int(np.isnan(self._batch.loads.readings).sum()),
            "Routing": self.routing.method,
            "Divergence": str(self.divergence),
            "Mode": "causal: past and present only" if self.causal else "the whole series",
            **self._prior_facts(),
            "Counts": "exact" if self.exact else "trusted as far as they agree",
            "Mean total flow": self._x.sum() / len(self.times),
            "Misfit, as a share of the counts": missed.sum() / (counted.sum() or 1.0),
        }
        tables = {"Largest flows": self._largest()}
        notes = self._notes(conflict / (counted + 1e-300), crossed)
        return Summary("Flows over time", facts, tables, notes)

    def __repr__(self) -> str:
        size = f"{len(self.times):,} times by {len(self.routing.pairs):,} pairs"
        return f"<FlowSeries ({self.divergence}): {size}>"

    @property
    def _structural(self) -> int:
        return int(self._problem.measurements.kinds[-1] == "total")

    def _prior_facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"Prior": self._priors.source}
        for learned_prior in self._priors.learned[-1:]:
            facts["Power of volatility in it"] = round(learned_prior.power, 2)
            facts["Weight of bursts in it"] = round(learned_prior.sparse, 2)
        return facts

    def _largest(self) -> pd.DataFrame:
        means = self._x.mean(axis=0)
        top = np.argsort(-means, kind="stable")[:8]
        flows = self._x[:, top]
        columns = {"mean": means[top], "least": flows.min(axis=0), "greatest": flows.max(axis=0)}
        return pd.DataFrame(columns, self.routing.pairs[top])

    def _sums(self, run: slice, crossed: Mask) -> Array:
        """At each time: the counts, their misses, and the misses of those that a route crosses."""
        counts = self._batch.loads.count[run]
        misses = abs(counts - self._batch.operator.forward(self._x[run]))
        return np.nansum([counts, misses, misses * crossed], axis=2)

    def _notes(self, conflict: Array, crossed: Mask) -> list[str]:
        operator, pairs = self._batch.operator.single, self.routing.pairs
        flowing = self._x.any(axis=0)
        unseen = flowing & (operator.adjoint(np.ones(len(crossed))) == 0)
        worst = np.argsort(-conflict, kind="stable")[: (conflict > _NOTABLE_MISS).sum()]
        findings = {
            "The counts are missed by over 1% at these times, worst first": self.times[worst],
            "No route crosses these counts": self._problem.measurements.labels[~crossed],
            "No count sees these pairs, so they follow the prior": pairs[unseen],
            "No route joins these pairs": self.routing.unrouted,
        }
        return [f"{text}: {listing(labels)}." for text, labels in findings.items() if len(labels)]

    def _by_measurement(self, values: Array, times: pd.Index) -> pd.DataFrame:
        return pd.DataFrame(values, times, self._problem.measurements.labels)

    def _link_rows(self, run: slice) -> pd.DataFrame:
        table = super()._link_rows(run)
        counts = self._problem.measurements.link_counts(self._batch.loads.count[run]).ravel()
        return table.assign(count=counts, geh=geh(table["flow"].to_numpy(), counts))
