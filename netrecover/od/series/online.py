"""Fitting a series as it arrives: each time uses only itself and the times before it."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Mask
from netrecover.od.series.fitting import Piece
from netrecover.od.series.inputs import mean_prior
from netrecover.od.series.learning import LearnedPrior
from netrecover.od.series.loads import LONGEST_GUESS, Loads
from netrecover.od.series.model import SeriesModel
from netrecover.od.series.periods import ALIKE, MAX_PERIODS, Period, unlikeness
from netrecover.od.series.posing import (
    Poser,
    Record,
    SpanModel,
    find_faults,
    find_shifts,
    learn_screens,
    learn_span,
    span_model,
)

MEMORY = 2048
"""The times from which the prior is learned."""
_TIMING = ("slice_length", "period_hours", "step")
_GROWTH = 1.4
_LONGEST_WAIT = 512


@dataclass(eq=False)
class OnlineFit:
    """The state of a causal fit. It holds a bounded number of times.

    Attributes
    ----------
    recent, earlier
        The last few times, and those that went before them.
    count, due
        The times so far, and the position at which to learn anew.
    window
        The positions from which `learned` came.
    seen
        The measurements that have been read.
    """

    model: SeriesModel
    periods: list[Period] = field(default_factory=list)
    recent: Record | None = None
    earlier: deque[Record] = field(default_factory=deque)
    count: int = 0
    due: int = 0
    learned: SpanModel = field(default_factory=lambda: SpanModel({}))
    window: range = range(0)
    seen: Mask | None = None
    _plain: list[Period] = field(default_factory=list)

    def advance(self, times: pd.Index, loads: Loads) -> tuple[Record, list[Piece]]:
        """Take in further times. The answer is the same however they are divided among calls."""
        records, pieces, start = [], [], 0
        while start < len(times):
            if self.count == 1:
                self._settle_timing(times[start : start + 1])
            # Until the next learning, times do not depend on each other's answers.
            model = self.model
            size = 1 if model.slice_length or model.on_roads else max(self.due - self.count, 1)
            new = self._next_times(times[start : start + size], loads[start : start + size])
            record, posed = self._take(new)
            records.append(record)
            pieces += posed
            start += len(new)
        return Record.joined(records), pieces

    def copy(self) -> OnlineFit:
        """A fit that goes on from here, and leaves this one as it is."""
        return replace(self, periods=list(self.periods), earlier=self.earlier.copy())

    def state(self) -> dict[str, Any]:
        """All that `resumed` needs, as numbers and arrays. Their columns are those of `places`."""
        if not self.count:
            return {"count": 0}
        model, history, prior = self.model, self.history, self.learned.prior
        stages = [model.schedule.stages.index(period.stage) for period in self.periods]
        counts = [
            p.problem.measurements.count * (1 if p.calibrated else np.nan) for p in self.periods
        ]
        return {
            "count": self.count,
            "due": self.due,
            "window": [self.window.start, self.window.stop],
            "timing": {name: getattr(model, name) for name in _TIMING},
            "places": model.problem.measurements.table_rows,
            "seen": self.seen,
            "history": vars(history) | {"loads": vars(history.loads)},
            "periods": {"stage": np.array(stages), "typical": np.array(counts)},
            "prior": prior and vars(prior),
        }

    @staticmethod
    def resumed(model: SeriesModel, state: dict[str, Any]) -> OnlineFit:
        """The fit that had this state. The model may have more measurements and stages."""
        model, places = replace(model, **state["timing"]), model.problem.measurements.table_rows

        def placed(values: Array, fill: float = 0) -> np.ndarray:
            moved = Loads(np.atleast_2d(values)).placed(state["places"], places).count
            return np.where(np.isnan(moved), fill, moved).astype(values.dtype)

        held, periods = state["history"], state["periods"]
        loads = Loads(**held["loads"]).placed(state["places"], places)
        history = Record(
            **held | {"loads": loads} | {n: placed(held[n]) for n in ("shifts", "faults")}
        )
        online = OnlineFit(
            model, count=state["count"], due=state["due"], window=range(*state["window"])
        )
        online.seen = placed(state["seen"])[0]
        online.periods = list(
            map(model.period, periods["stage"], placed(periods["typical"], np.nan))
        )
        span = history[np.isin(history.positions, online.window)]
        prior = state["prior"] and LearnedPrior(**state["prior"])
        online.learned = span_model(
            online.periods, span, learn_screens(online.periods, span), prior
        )
        online._hold(history)
        return online

    @property
    def history(self) -> Record:
        """All the times that are held."""
        assert self.recent is not None
        return Record.joined([*self.earlier, self.recent])

    @property
    def plain(self) -> list[Period]:
        """A period for each stage, on the routes of an empty network."""
        if not self._plain:
            self._plain = list(map(self.model.period, range(len(self.model.schedule.stages))))
        return self._plain

    def _settle_timing(self, second: pd.Index) -> None:
        """The first two times give the spacing. The first is taken in anew if that matters."""
        first, before = self.history, self.model
        self.model = before.with_times(first.times.append(second))
        if (before.slice_length, before.period_hours) != (
            self.model.slice_length,
            self.model.period_hours,
        ):
            vars(self).update(vars(OnlineFit(self.model)))
            self.advance(first.times, first.loads)

    def _next_times(self, times: pd.Index, loads: Loads) -> Record:
        """The first of these times, up to one that brings a new stage or a new counter."""
        stage = self.model.schedule.at(times, 0 if self.recent is None else self.recent.stage[-1])
        read = ~np.isnan(loads.readings)
        fresh = np.count_nonzero(read if self.seen is None else read & ~self.seen, axis=1) > 0
        if fresh[0] or not any(
            p.stage is self.model.schedule.stages[stage[0]] for p in self.periods
        ):
            self.due = self.count
        later = np.append((fresh | (stage != stage[0]))[1:], True)
        size = 1 if self.due == self.count else int(later.argmax()) + 1
        self.seen = read[0] if self.seen is None else self.seen | read[0]
        return Record.of(times[:size], loads[:size], stage[:size], self.count)

    def _take(self, new: Record) -> tuple[Record, list[Piece]]:
        record = new if self.recent is None else Record.joined([self.recent, new])
        rows, model = slice(len(record) - len(new), len(record)), self.model
        if model.slice_length:
            record.shifts[rows] = find_shifts(model, self.plain, record, rows)
        record.period[rows] = index = self._period_of(record[rows])
        if self.count >= self.due or index not in self.learned.screens:
            span = Record.joined([*self.earlier, record])[-MEMORY:]
            self.learned = learn_span(model, self.periods, span)[0]
            self.window = range(span.positions[0], self.count + 1)
            self.due = self.count + int(np.clip(self.count * (_GROWTH - 1), 1, _LONGEST_WAIT))
        record.faults[rows] = find_faults(model, self.periods, self.learned, record, rows)
        pieces = Poser.of(model, self.periods, record).pieces(rows, self.learned)
        self.count += len(new)
        self._hold(record)
        return record[rows], pieces

    def _hold(self, record: Record) -> None:
        """Keep a record that goes on from `earlier`, and forget what no learning will need."""
        self.recent = record[-LONGEST_GUESS:]
        if len(record) > LONGEST_GUESS:
            self.earlier.append(record[np.arange(len(record) - LONGEST_GUESS)])
        while self.earlier and self.earlier[0].positions[-1] < self.window.start:
            self.earlier.popleft()

    def _period_of(self, new: Record) -> int:
        """The period of new times of one stage. On roads, unusual counts begin a new one."""
        model, stage = self.model, int(new.stage[0])
        own = [i for i, p in enumerate(self.periods) if p.stage is model.schedule.stages[stage]]
        leaders = [index for index in own if self.periods[index].calibrated]
        busy = model.on_roads and np.nansum(new.instant) > 0
        if leaders:
            counts = np.array([self.periods[i].problem.measurements.count for i in leaders])
            apart = unlikeness(new.instant, counts, model.problem.routes.congested)[0]
            if not busy or apart.min() < ALIKE or len(leaders) >= 2 * MAX_PERIODS:
                return leaders[int(apart.argmin())]
        elif own and not busy:
            return own[0]
        prior = None if model.timed is None else mean_prior(model.timed, new.positions)
        self.periods.append(
            model.period(stage, new.instant[0], prior) if busy else self.plain[stage]
        )
        return len(self.periods) - 1
