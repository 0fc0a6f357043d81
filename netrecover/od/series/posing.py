"""From readings to pieces: learn from a span of times, leave out what is broken, and pose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Positions
from netrecover.od.series.fitting import Piece, PriorShapes, SlicedPiece
from netrecover.od.series.gravity import fit_gravity
from netrecover.od.series.learning import LearnedPrior, learn_prior
from netrecover.od.series.loads import LONGEST_GUESS, Filled, Loads, Rows, fill_gaps, pieces
from netrecover.od.series.model import SeriesModel
from netrecover.od.series.noise import learn_screen, with_prior
from netrecover.od.series.periods import Period, typical_counts
from netrecover.od.series.projection import Noise
from netrecover.od.series.screening import Faults, Screen, stuck_log_odds, whole_runs
from netrecover.od.series.slices import SliceWindow, windows
from netrecover.od.series.times import clock, hours_of_day

_CLEAR_OF_SHIFTS = 3


@dataclass(frozen=True, eq=False)
class Record:
    """Consecutive times and what is known of them. Index it by time.

    Attributes
    ----------
    positions
        In the whole series.
    shifts
        What each reading would gain if trips took no time.
    stage, period
        Of each time.
    """

    times: pd.Index
    positions: Positions
    loads: Loads
    shifts: Array
    stage: Positions
    period: Positions
    faults: Faults

    @staticmethod
    def of(times: pd.Index, loads: Loads, stage: Positions, first: int = 0) -> Record:
        """New times, of which the first has this position."""
        shape, positions = loads.count.shape, first + np.arange(len(times))
        nothing = np.zeros(shape), stage, np.zeros(len(times), np.intp), np.zeros(shape, np.int8)
        return Record(times, positions, loads, *nothing)

    @staticmethod
    def joined(parts: Sequence[Record]) -> Record:
        names = ("shifts", "stage", "period", "faults")
        return Record(
            parts[0].times.append([part.times for part in parts[1:]]),
            np.concatenate([part.positions for part in parts]),
            Loads.joined([part.loads for part in parts]),
            *(np.concatenate([getattr(part, name) for part in parts]) for name in names),
        )

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Rows) -> Record:
        return Record(*(part[rows] for part in vars(self).values()))

    @property
    def instant(self) -> Array:
        """The readings as they would be if trips took no time."""
        return np.maximum(self.loads.readings + self.shifts, 0.0)

    @property
    def sound(self) -> Loads:
        """The loads without the broken readings."""
        return replace(self.loads, count=np.where(self.faults > 0, np.nan, self.loads.count))


@dataclass(frozen=True, eq=False)
class SpanModel:
    """What a span of times taught: a screen for each of its periods, and perhaps a prior."""

    screens: dict[int, Screen | None]
    prior: LearnedPrior | None = None


def learn_screens(periods: Sequence[Period], span: Record) -> dict[int, Screen | None]:
    """The model of the loads in each period of a span."""
    screens = {}
    for index in np.unique(span.period).tolist():
        period, own = periods[index], span[span.period == index]
        readings = np.where(period.broken, np.nan, period.without_misfit(own.instant))
        sd = None
        if own.loads.sd is not None and np.nansum(readings) > 0:
            sd = pd.DataFrame(own.loads.sd).mean().to_numpy() / np.nanmean(readings)
        screens[index] = learn_screen(period.layout, readings, period.prior, sd, period.calibrated)
    return screens


def span_model(
    periods: Sequence[Period],
    span: Record,
    screens: dict[int, Screen | None],
    prior: LearnedPrior | None,
) -> SpanModel:
    """The screens, once each knows how its noise compares with the prior's error."""
    weighed = dict(screens)
    for index, screen in screens.items():
        period = periods[index]
        shape = period.prior if prior is None else prior.shares
        if screen is not None and shape is not None:
            readings = period.without_misfit(span[span.period == index].instant)
            weighed[index] = with_prior(screen, np.where(period.broken, np.nan, readings), shape)
    return SpanModel(weighed, prior)


def learn_span(
    model: SeriesModel, periods: Sequence[Period], span: Record
) -> tuple[SpanModel, Faults]:
    """What these times teach, and their broken readings."""
    learned = SpanModel(learn_screens(periods, span))
    faults = find_faults(model, periods, learned, span, slice(None))
    faults = whole_runs(faults, span.loads.count)
    if model.source != "learned":
        return span_model(periods, span, learned.screens, None), faults
    readings, parts, lengths = np.where(faults > 0, np.nan, span.instant), [], []
    for index, screen in learned.screens.items():
        own = readings[span.period == index]
        parts.append(learn_prior(periods[index].layout, own, screen))
        lengths.append(len(own))
    return span_model(periods, span, learned.screens, LearnedPrior.pooled(parts, lengths)), faults


def find_faults(
    model: SeriesModel, periods: Sequence[Period], learned: SpanModel, record: Record, rows: slice
) -> Faults:
    """The broken readings at some `rows`. The rows before them show which readings repeat."""
    stuck, part = stuck_log_odds(record.loads.count)[rows], record[rows]
    faults, loads = np.zeros(stuck.shape, dtype=np.int8), part.loads
    if model.exact:
        return faults
    doubtful = ~np.isnan(loads.count) & (True if loads.sd is None else loads.sd != 0)
    # Where the traffic changes fast, the shifts are too rough to judge a reading of their size.
    slack = _CLEAR_OF_SHIFTS * abs(part.shifts).max(axis=1)
    for index in np.unique(part.period).tolist():
        own, period = part.period == index, periods[index]
        readings = np.where(loads.count[own] == 0, 0.0, period.without_misfit(part.instant[own]))
        known = doubtful[own] & period.broken
        if (screen := learned.screens[index]) is not None:
            judged = np.where(known, np.nan, readings), stuck[own], doubtful[own], slack[own]
            faults[own] = screen.faults(*judged)
        if known.any():
            high = period.problem.measurements.count > period.usual
            codes = np.select([readings == 0, stuck[own] > 0, high], [1, 2, 3], 4)
            faults[own] = np.where(known, codes, faults[own])
    return faults


def find_shifts(model: SeriesModel, plain: Sequence[Period], record: Record, rows: slice) -> Array:
    """`Record.shifts` at some rows, from the `plain` period of each stage and a rough prior."""
    shifts, readings = np.zeros(record.shifts.shape), record.loads.readings
    lags = max(len(plain[stage].lagged) for stage in np.unique(record.stage))
    for kept, around in windows(clock(record.times), model.step, lags, rows):
        part = record[around]
        if model.timed is not None:
            shapes = model.timed[part.positions]
        elif (prior := model.problem.given_prior) is not None:
            shapes = np.tile(prior, (len(part), 1))
        else:
            gravity = fit_gravity(plain[part.stage[0]].layout, typical_counts(readings[around]))
            shapes = np.tile(gravity, (len(part), 1))
        window = SliceWindow([plain[stage].lagged for stage in part.stage], shapes)
        shifts[kept] = window.shifts(readings[around])[_within(kept, around)]
    return shifts[rows]


@dataclass(frozen=True, eq=False)
class Poser:
    """Makes the pieces of a record whose periods and faults are known."""

    model: SeriesModel
    periods: Sequence[Period]
    record: Record
    sound: Loads
    filled: Filled

    @staticmethod
    def of(model: SeriesModel, periods: Sequence[Period], record: Record) -> Poser:
        sound = record.sound
        filled = fill_gaps(sound.readings, model.causal).within(LONGEST_GUESS)
        return Poser(model, periods, record, sound, filled)

    def pieces(self, rows: slice, learned: SpanModel) -> list[Piece]:
        """The pieces that cover some rows."""
        record, chosen = self.record, np.arange(len(self.record))[rows]
        if self.model.slice_length:
            lags = max(len(self.periods[index].lagged) for index in np.unique(record.period))
            found = windows(clock(record.times), self.model.step, lags, rows)
            return [self._sliced(kept, around, learned) for kept, around in found]
        groups = (chosen[record.period[rows] == index] for index in np.unique(record.period[rows]))
        pairs = len(self.model.problem.demand)
        return [self._piece(own[run], learned) for own in groups for run in pieces(own.size, pairs)]

    def _piece(self, rows: Positions, learned: SpanModel) -> Piece:
        model, record, index = self.model, self.record, int(self.record.period[rows[0]])
        period, loads, filled = self.periods[index], self.sound[rows], self.filled[rows]
        screen, levels, noise = learned.screens.get(index), filled.values, period.noise
        if screen is not None and screen.ratio:
            noise = Noise(screen.noise, screen.ratio)
        if period.calibrated and not model.exact:
            free = np.isnan(loads.sd) if loads.sd is not None else True  # a stated sd is honoured
            loads = replace(
                loads, count=np.where(free, period.without_misfit(loads.count), loads.count)
            )
            levels = period.without_misfit(levels)
        scale = model.source != "given" or not model.exact
        # A prior for each time knows more about a missing reading than the neighbouring times do.
        guessing = scale and model.timed is None and not period.calibrated and filled.gaps.any()
        return Piece(
            record.positions[rows],
            record.times[rows],
            period,
            loads,
            self._shapes(rows, period, learned),
            levels if scale else None,
            filled if guessing else None,
            None if model.exact else noise,
            period.error if learned.prior is None else learned.prior.error,
        )

    def _shapes(self, rows: Positions, period: Period, learned: SpanModel) -> PriorShapes:
        model, given = self.model, period.problem.given_prior
        if given is None:
            if period.typical is not None:
                return PriorShapes(period.typical.trips[None])
            routed = period.stage.routed[None].astype(float)
            return PriorShapes(routed if learned.prior is None else routed * learned.prior.shares)
        factor: Array | float = 1.0
        if period.typical is not None and not model.exact:
            factor = np.divide(period.typical.trips, given, np.ones(given.size), where=given > 0)
        if (training := model.training) is None:
            timed, positions = model.timed, self.record.positions[rows]
            return PriorShapes(given[None] if timed is None else timed[positions], None, factor)
        readings = np.maximum(self.filled.values[rows] + self.record.shifts[rows], 0.0)
        weights = training.weights(period.operator, readings, hours_of_day(self.record.times[rows]))
        return PriorShapes(training.flows, weights, np.where(period.stage.routed, factor, 0.0))

    def _sliced(self, kept: slice, around: slice, learned: SpanModel) -> Piece:
        rows, period_of = np.arange(len(self.record))[around], self.record.period[around]
        parts = [self._piece(rows[period_of == index], learned) for index in np.unique(period_of)]
        order = np.argsort(np.concatenate([part.rows for part in parts]))
        loads = Loads.joined([part.loads for part in parts])[order]
        shapes = np.vstack([part.shapes.dense(len(part.rows)) for part in parts])[order]
        if self.model.timed is None:  # the levels are smoothed, so the shapes must be of one size
            shapes = shapes * (shapes[0].sum() / shapes.sum(axis=1, keepdims=True))
        window = SliceWindow([self.periods[index].lagged for index in period_of], shapes)
        priors = shapes[window.departures]
        if parts[0].levels is not None:
            priors = priors * window.levels(loads.readings)[:, None]
        longest = max(parts, key=lambda part: part.rows.size)
        return SlicedPiece(
            self.record.positions[kept],
            self.record.times[around],
            parts[0].period,
            loads,
            PriorShapes(priors),
            None,
            None,
            longest.noise,
            longest.error,
            window=window,
            periods=[self.periods[index] for index in period_of],
            kept=_within(kept, around),
        )


def _within(inner: slice, outer: slice) -> slice:
    return slice(inner.start - outer.start, inner.stop - outer.start)
