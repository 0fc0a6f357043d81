"""What the summary of a series says."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from netrecover.arrays import Array
from netrecover.labels import listing, show
from netrecover.od.series.fitting import SeriesFit
from netrecover.od.series.learning import CANDIDATES
from netrecover.od.series.model import SeriesModel
from netrecover.od.series.periods import Period
from netrecover.od.series.posing import Record, SpanModel

_NOTABLE_MISS = 0.01


def facts_of(
    model: SeriesModel,
    periods: Sequence[Period],
    record: Record,
    fit: SeriesFit,
    learned: SpanModel,
) -> dict[str, object]:
    """The size of the series, what was assumed and learned, and how well the counts are met."""
    times, counts = record.times, record.sound.count
    routing = periods[record.period[-1]].routing.method
    if changes := np.count_nonzero(np.diff(record.stage)):
        routing += f", with {changes:,} {'change' if changes == 1 else 'changes'}"
    if model.on_roads and (count := np.unique(record.period).size) > 1:
        routing += f", in {count:,} periods of like traffic"
    travel = "ignored: a trip is counted at the time at which it starts"
    if model.slice_length:
        travel = f"allowed for, in slices of {model.slice_length:g}; a flow's time is its departure"
    return {
        "Times": f"{len(times):,}, from {show(times[0])} to {show(times[-1])}",
        "Pairs": len(model.problem.demand),
        "Measurements": len(model.problem.measurements),
        "Missing readings": int(np.isnan(record.loads.readings).sum()),
        "Broken readings": int(np.count_nonzero(record.faults)),
        "Routing": routing,
        "Travel time": travel,
        "Divergence": str(fit.divergence),
        "Mode": "causal: past and present only" if model.causal else "the whole series",
        **_prior_facts(model, learned),
        "Counts": "exact" if model.exact else "trusted as far as they agree",
        **_noise_facts(model, learned),
        "Mean total flow": fit.totals.mean(),
        "Misfit, as a share of the counts": np.nansum(abs(counts - fit.fitted))
        / (np.nansum(counts) or 1.0),
    }


def notes_on(
    model: SeriesModel, periods: Sequence[Period], record: Record, fit: SeriesFit
) -> list[str]:
    """How the counts were read, and what needs a second look."""
    measurements, pairs = model.problem.measurements, model.problem.demand.labels
    counts, used = record.sound.count, np.unique(record.period)
    crossed, seen = np.zeros(counts.shape, dtype=bool), np.zeros(len(pairs), dtype=bool)
    for index in used:
        operator, own = periods[index].operator, record.period == index
        crossed[own] = operator.forward(np.ones(len(pairs))) > 0
        seen |= operator.adjoint((~np.isnan(record.loads.readings[own])).any(axis=0) * 1.0) > 0
    misses: Array = np.nansum(abs(counts - fit.fitted) * crossed, axis=1)
    conflict = misses / (np.nansum(counts, axis=1) + 1e-300)
    # On roads, every time is missed by the error of the routes.
    notable = _NOTABLE_MISS + (2 * np.median(conflict) if model.on_roads else 0.0)
    worst = np.argsort(-conflict, kind="stable")[: (conflict > notable).sum()]
    unrouted = ~np.all([periods[index].stage.routed for index in used], axis=0)
    findings = {
        f"The counts are missed by over {notable:.0%} at these times, worst first": record.times[
            worst
        ],
        "No route crosses these counts": measurements.labels[~crossed.any(axis=0)],
        "No count sees these pairs, so they follow the prior": pairs[(fit.by_pair[0] > 0) & ~seen],
        "No route joins these pairs": pairs[unrouted],
    }
    notes = [f"{text}: {listing(labels)}." for text, labels in findings.items() if len(labels)]
    return [*model.problem.notes, *notes]


def _prior_facts(model: SeriesModel, learned: SpanModel) -> dict[str, str]:
    if model.training is not None:
        return {"Prior": f"from true flows at {len(model.training.flows):,} other times"}
    if learned.prior is None or learned.prior.weights[0] == 1:
        return {"Prior": "given" if model.source == "given" else "gravity"}
    parts = zip(CANDIDATES, learned.prior.weights, strict=True)
    weights = ", ".join(f"{name} {weight:.0%}" for name, weight in parts)
    return {"Prior": "learned from the loads", "Weights in it": weights}


def _noise_facts(model: SeriesModel, learned: SpanModel) -> dict[str, str]:
    noises = [screen.noise for screen in learned.screens.values() if screen is not None]
    if model.exact or model.on_roads or (sd := np.sqrt(2 * np.mean(noises or 0.0))) < 5e-4:
        return {}
    return {"Noise of a usual reading": f"{sd:.1%}"}
