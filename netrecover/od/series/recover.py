"""Origin-destination flows from counts over time."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from netrecover.aliases import VectorLike
from netrecover.divergence import Divergence, DivergenceLike
from netrecover.errors import InputError
from netrecover.inverse.selection import fit_or_choose, is_auto
from netrecover.od.demand_index import ByPair
from netrecover.od.inputs import NetworkOrRoutes
from netrecover.od.measurements.measurements import check_total
from netrecover.od.series.counters import InterfacesLike, to_loads
from netrecover.od.series.fitting import Piece, solve_pieces
from netrecover.od.series.inputs import (
    mean_prior,
    read_series,
    read_timed_prior,
    read_totals,
    read_training,
)
from netrecover.od.series.loads import even_runs
from netrecover.od.series.model import SeriesModel, open_model
from netrecover.od.series.online import OnlineFit
from netrecover.od.series.periods import Period, group_times, typical_counts
from netrecover.od.series.posing import Poser, Record, SpanModel, find_shifts, learn_span
from netrecover.od.series.result import FlowSeries
from netrecover.progress import counted

_LONGEST_SPAN = 4096


def recover_series(
    network: NetworkOrRoutes,
    counts: pd.DataFrame,
    prior: ByPair | None = None,
    divergence: DivergenceLike = 0,
    *,
    total: VectorLike | None = None,
    causal: bool = False,
    training: ByPair | None = None,
    interfaces: InterfacesLike | None = None,
    cumulative: bool | None = None,
    **options: object,
) -> FlowSeries:
    """The flows at each time of a standard table of counts, long or wide. See `recover_od`."""
    if causal and is_auto(divergence):
        raise InputError("Choosing the divergence looks at all times, so it cannot be causal.")
    counts, notes = to_loads(counts, cumulative=cumulative, interfaces=interfaces)
    readings = read_series(counts, from_first_reading=causal)
    times, timed = readings.times, read_timed_prior(prior, readings)
    if timed is not None:
        prior = timed.as_demand(slice(1) if causal else slice(None))
    trained = None if training is None else read_training(training)
    given: dict[str, Any] = options | {"causal": causal}
    model = open_model(network, readings.places, times[:1], prior, trained, **given)
    model.schedule.check(times)
    problem = model.problem
    loads, measurements = readings.loads.take(problem.measurements.table_rows), problem.measurements
    if total is not None:
        totals = read_totals(total, readings)
        measurements, loads = (
            measurements.with_total(np.fmax.reduce(totals)),
            loads.with_exact(totals),
        )
        check_total(measurements)
    model = replace(
        model,
        problem=replace(problem, measurements=measurements, notes=notes),
        timed=None if timed is None else timed.aligned(problem.demand.labels),
    )

    if causal:
        online = OnlineFit(model.with_times(times[:1]))
        record, pieces = online.advance(times, loads)
        model, periods, learned = online.model, online.periods, online.learned
    else:
        model = model.with_times(times)
        record = Record.of(times, loads, model.schedule.at(times))
        periods = _find_periods(model, record)
        pieces, learned = _pose_spans(model, periods, record)

    def fit(chosen: Divergence) -> FlowSeries:
        return FlowSeries._of(model, periods, record, learned, solve_pieces(pieces, chosen))

    return fit_or_choose(fit, divergence)


def _find_periods(model: SeriesModel, record: Record) -> list[Period]:
    """The periods. This fills in the record's `shifts` and `period`."""
    plain = [model.period(stage) for stage in range(len(model.schedule.stages))]
    if model.slice_length:
        record.shifts[:] = find_shifts(model, plain, record, slice(0, len(record)))
    if not model.on_roads:
        record.period[:] = record.stage
        return plain
    periods: list[Period] = []
    readings = record.instant
    for stage in np.unique(record.stage).tolist():
        rows = np.flatnonzero(record.stage == stage)
        groups = group_times(readings[rows], model.problem.routes.congested)
        for group in range(groups.max() + 1):
            own = rows[groups == group]
            record.period[own] = len(periods)
            prior = None if model.timed is None else mean_prior(model.timed, own)
            periods.append(model.period(stage, typical_counts(readings[own]), prior))
    return periods


def _pose_spans(
    model: SeriesModel, periods: list[Period], record: Record
) -> tuple[list[Piece], SpanModel]:
    """The pieces of all spans, and what the last one taught. This fills in the `faults`."""
    spans, lessons = even_runs(len(record), -(-len(record) // _LONGEST_SPAN)), []
    jobs = (learn_span(model, periods, record[span]) for span in spans)
    answers = counted("Learning from the loads", jobs, len(spans))
    for span, (learned, faults) in zip(spans, answers, strict=True):
        record.faults[span] = faults
        lessons.append(learned)
    poser = Poser.of(model, periods, record)
    pieces = [poser.pieces(*both) for both in zip(spans, lessons, strict=True)]
    return [piece for part in pieces for piece in part], lessons[-1]
