"""The result of an estimate over time."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Positions
from netrecover.divergence import Divergence, DivergenceLike, as_divergence
from netrecover.errors import InputError
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.inverse.selection import Score
from netrecover.labels import as_index, listing, show
from netrecover.limits import check_size
from netrecover.od.measurements.measurements import Measurements
from netrecover.od.result import FlowEstimate
from netrecover.od.series.anomalies import find_departures
from netrecover.od.series.fitting import SeriesFit, solve_pieces
from netrecover.od.series.forecasting import forecast_weights
from netrecover.od.series.loads import pieces, spread_evenly
from netrecover.od.series.model import SeriesModel
from netrecover.od.series.periods import Period
from netrecover.od.series.posing import Record, SpanModel
from netrecover.od.series.screening import FAULTS
from netrecover.od.series.snapshot import estimate_at
from netrecover.od.series.summary import facts_of, notes_on
from netrecover.od.series.tables import Forecast, TimedFlows
from netrecover.od.series.times import clock, find_times, following
from netrecover.od.yardstick import geh
from netrecover.parallel import parallel_map
from netrecover.summary import Summary, table_property

_SCORED_TIMES = 24


@dataclass(frozen=True, eq=False, repr=False)
class FlowSeries(TimedFlows):
    """Origin-destination flows at each time of a series of counts.

    `flows`, `table`, `matrix`, `shares` and `links` hold them; `at(time)` gives one time with
    its bounds and intervals, and `forecast(steps)` the times to come.

    Attributes
    ----------
    ahead
        The forecast that `with_forecast` added, or None.
    """

    _model: SeriesModel
    _periods: Sequence[Period]
    _record: Record
    _learned: SpanModel
    _fit: SeriesFit
    ahead: Forecast | None = None

    @staticmethod
    def _of(
        model: SeriesModel,
        periods: Sequence[Period],
        record: Record,
        learned: SpanModel,
        fit: SeriesFit,
    ) -> FlowSeries:
        busiest = periods[record.period[fit.totals.argmax()]].routing
        whole = model.schedule.whole
        routing = busiest if busiest.links.equals(whole.links) else whole
        return FlowSeries(
            record.times.rename("time"), routing, model, tuple(periods), record, learned, fit
        )

    @property
    def causal(self) -> bool:
        """Whether each time's flows come from that time and earlier ones only."""
        return self._model.causal

    @property
    def divergence(self) -> Divergence:
        """What was minimised at each time."""
        return self._fit.divergence

    @property
    def exact(self) -> bool:
        """Whether every count was met, and not taken as noisy."""
        return self._model.exact

    @property
    def period_hours(self) -> float | None:
        """The hours that one reading covers, if that is known."""
        return self._model.period_hours

    @property
    def slice_length(self) -> float | None:
        """The length of a slice of departures, or None if trips were taken to need no time."""
        return self._model.slice_length or None

    @table_property
    def prior(self) -> pd.DataFrame:
        """The prior at each time, laid out as `table`."""
        self._check_whole()
        return pd.DataFrame(self._fit.priors(slice(None)), self.times, self.routing.pairs)

    @property
    def prior_means(self) -> pd.Series:
        """Each pair's mean prior."""
        return pd.Series(self._fit.by_pair[3], self.routing.pairs, name="prior", copy=True)

    @table_property
    def counts(self) -> pd.DataFrame:
        """The readings, broken ones too, with a row per time and a column per measurement."""
        return self._by_measurement(self._record.loads.count, self.times)

    @table_property
    def left_out(self) -> pd.DataFrame:
        """Whether each of `counts` was found broken."""
        return self._by_measurement(self._record.faults > 0, self.times)

    @table_property
    def suspects(self) -> pd.DataFrame:
        """The broken readings, with a row per counter and run of times, longest first.

        The columns are `measurement`, the `first` and `last` time, the number of `readings`, and
        the `reason`: "stuck at zero", "stuck", "too high" or "too low".
        """
        # A missing reading does not end a run.
        columns, rows = np.nonzero(~np.isnan(self._record.loads.count.T))
        codes = self._record.faults[rows, columns]
        firsts = np.flatnonzero(np.diff(columns * len(FAULTS) + codes, prepend=-1))
        lengths = np.diff(firsts, append=codes.size)
        order = np.argsort(-lengths, kind="stable")
        firsts, lengths = (part[order][codes[firsts[order]] > 0] for part in (firsts, lengths))
        table = {
            "measurement": self._measurements.labels[columns[firsts]].to_flat_index(),
            "first": self.times[rows[firsts]],
            "last": self.times[rows[firsts + lengths - 1]],
            "readings": lengths,
            "reason": np.array(FAULTS)[codes[firsts]],
        }
        return pd.DataFrame(table)

    @table_property
    def fitted(self) -> pd.DataFrame:
        """What the flows give for each measurement, also where its reading is missing."""
        return self._by_measurement(self._fit.fitted, self.times)

    @table_property
    def residuals(self) -> pd.DataFrame:
        """`counts` less `fitted`."""
        return self.counts - self.fitted

    @property
    def count_links(self) -> sp.csr_array:
        """The links that each measurement lies on: rows as in `counts`, columns as in `routing`."""
        return self._measurements.links_touched()

    @cached_property
    def distance(self) -> float:
        """The divergence of the flows from the prior, summed over the times."""
        runs = pieces(len(self.times), len(self.routing.pairs))
        return sum(self.divergence(self._fit.flows(run), self._fit.priors(run)) for run in runs)

    def at(self, time: Hashable) -> FlowEstimate:
        """One time as an ordinary estimate, which has bounds and intervals.

        Parameters
        ----------
        time
            One of `times`, or the text that spells it.
        """
        if (row := find_times(as_index([time]), self.times)[0]) < 0:
            raise InputError(
                f"There is no time {show(time)}; the times are {listing(self.times, 3)}."
            )
        return self._at(row)

    @one_blas_thread
    def anomalies(self, most: int = 20) -> pd.DataFrame:
        """The times and pairs that depart most from the usual, worst first.

        What is usual comes from other times with like loads, so a daily peak is no anomaly.

        Parameters
        ----------
        most
            The greatest number of rows.

        Returns
        -------
        DataFrame
            `time, origin, destination`; the estimated `flow` and the `usual` one; the `change` of
            that pair alone that would explain the loads; and its `score`, in standard deviations.
        """
        if not isinstance(most, Integral) or most < 1:
            raise InputError(f"most must be a whole number, 1 or more, not {most!r}.")
        # On one set of routes, a change of routes or a broken counter is no anomaly.
        operator = self._periods[np.bincount(self._record.period).argmax()].operator
        loads = self._fit.fitted
        if self.slice_length or np.ptp(self._record.period):
            runs = pieces(len(self.times), operator.shape[1])
            loads = np.vstack([operator.forward(self._flows(run)) for run in runs])
        found = find_departures(operator, loads, self._fit.by_pair[0], 2 * most)
        rows, places = np.unique(np.column_stack([found.times, found.alike]), return_inverse=True)
        flows = self._fit.flows(rows)[places, found.pairs[:, None]]
        table = self.routing.pairs[found.pairs].to_frame(index=False)
        table.insert(0, "time", self.times[found.times])
        usual = np.median(flows[:, 1:], axis=1)
        table = table.assign(flow=flows[:, 0], usual=usual, change=found.sizes, score=found.scores)
        possible = found.sizes > -2 * flows[:, 1:].max(axis=1)
        return table[possible].head(most).reset_index(drop=True)

    @one_blas_thread
    def forecast(self, steps: int = 1) -> Forecast:
        """The flows and loads to expect at the next times, on the last time's routes.

        Parameters
        ----------
        steps
            How many times, at the series' usual spacing.
        """
        if not isinstance(steps, Integral) or steps < 1:
            raise InputError(f"A forecast needs a whole number of steps, 1 or more, not {steps!r}.")
        shape = len(self.times), len(self.routing.pairs)
        check_size("dense cells", steps * max(shape), "The forecast")
        weights, period = forecast_weights(clock(self.times), self._fit.fitted, steps)
        runs = (run for run in pieces(*shape) if abs(weights[:, run]).max() > 1e-12)
        flows = np.maximum(sum(weights[:, run] @ self._flows(run) for run in runs), 0.0)
        times, last = following(self.times, steps), self._periods[self._record.period[-1]]
        loads = self._by_measurement(last.operator.forward(flows), times)
        return Forecast(times, last.routing, period or None, flows, loads)

    def with_forecast(self, steps: int = 1) -> FlowSeries:
        """This series with a forecast as `ahead`, which its summary and report then show."""
        return replace(self, ahead=self.forecast(steps))

    @one_blas_thread
    def refit(self, divergence: DivergenceLike) -> FlowSeries:
        """The same priors and counts under another divergence."""
        fit = solve_pieces(self._fit.pieces, as_divergence(divergence))
        return replace(self, _fit=fit, ahead=None)

    @one_blas_thread
    def score(self) -> Score:
        """The loss on held-out counts, at up to 24 times from all over the series."""
        model = self._model
        if model.source != "given" or model.slice_length or (model.on_roads and not model.exact):
            # Scoring on them anyway favours whichever gamma clings most to that prior.
            return Score([], "the prior was made from these loads, so none of them is unseen")
        chosen = map(self._at, spread_evenly(len(self.times), _SCORED_TIMES))
        scores = list(parallel_map(_score, chosen))
        if not (judged := [score for score in scores if score.losses.size]):
            return scores[0]
        return Score(judged, f"{judged[0].basis}, at each of {len(judged)} times")

    def summary(self) -> Summary:
        """What was fitted and assumed, the largest flows, and the broken readings."""
        parts = self._model, self._periods, self._record, self._fit
        facts = facts_of(*parts, self._learned)
        top = np.argsort(-self._fit.by_pair[0], kind="stable")[:8]
        largest = (
            self._fit.by_pair[:3, top].T,
            self.routing.pairs[top],
            ["mean", "least", "greatest"],
        )
        tables = {"Largest flows": pd.DataFrame(*largest)}
        notes = notes_on(*parts)
        if len(suspects := self.suspects):
            tables["Broken readings, left out"] = suspects.head(10).set_index("measurement")
            names = listing(suspects["measurement"].unique())
            notes.insert(0, f"These counters look broken at some or all times: {names}.")
        if self.ahead is not None:
            facts["Forecast"] = f"{len(self.ahead.times):,} more, to {show(self.ahead.times[-1])}"
            tables["Forecast"] = self.ahead.totals.to_frame("total flow").head(12)
        return Summary("Flows over time", facts, tables, notes)

    def __repr__(self) -> str:
        size = f"{len(self.times):,} times by {len(self.routing.pairs):,} pairs"
        return f"<FlowSeries ({self.divergence}): {size}>"

    @property
    def _measurements(self) -> Measurements:
        return self._model.problem.measurements

    @property
    def _sums(self) -> tuple[Array, Array]:
        return self._fit.totals, self._fit.by_pair[0]

    def _flows(self, run: slice | Positions) -> Array:
        return self._fit.flows(run)

    def _at(self, row: int) -> FlowEstimate:
        period = self._periods[self._record.period[row]]
        return estimate_at(self._fit, row, self._record[row : row + 1], period)

    def _by_measurement(self, values: np.ndarray, times: pd.Index) -> pd.DataFrame:
        return pd.DataFrame(values, times, self._measurements.labels)

    def _link_flows(self, run: slice) -> Array:
        rows = np.arange(len(self.times))[run]
        flows = np.zeros((rows.size, len(self.routing.links)))
        for index in np.unique(self._fit.owner[run]):
            piece, own = self._fit.pieces[index], self._fit.owner[run] == index
            flows[own] = piece.link_flows(rows[own], self._flows(rows[own]), flows.shape[1])
        return flows

    def _link_rows(self, run: slice) -> pd.DataFrame:
        table, hours = super()._link_rows(run), self.period_hours or 1.0
        counts = self._measurements.link_counts(self._record.loads.count[run]).ravel()
        return table.assign(count=counts, geh=geh(table["flow"].to_numpy() / hours, counts / hours))


def _score(estimate: FlowEstimate) -> Score:
    return estimate.score()
