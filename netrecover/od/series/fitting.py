"""A whole series, piece by piece: the priors of its spans, then the projection at each time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Positions
from netrecover.divergence import Divergence
from netrecover.inverse.linalg.batched import BatchOperator
from netrecover.inverse.problem import Problem
from netrecover.inverse.solver.batch import solve_batch
from netrecover.od.series.gravity import PairLayout
from netrecover.od.series.learning import LearnedPrior, learn
from netrecover.od.series.loads import Filled, Loads, even_runs, pieces
from netrecover.od.series.projection import Trust, pose, scaled, weigh, with_guesses
from netrecover.parallel import Progress, parallel_map

_LONGEST_SPAN = 4096
_CAUSAL_MEMORY = 2048
_CAUSAL_GROWTH = 1.4


@dataclass(frozen=True, eq=False)
class SeriesBatch:
    """The problems at a run of times and, once solved, their answers. Index it by time.

    Attributes
    ----------
    labels
        The names of the measurements, for errors.
    trust
        None if the counts are exact.
    guesses
        What stands in for missing readings, or None if nothing does.
    """

    operator: BatchOperator
    labels: pd.Index
    divergence: Divergence
    times: pd.Index
    loads: Loads
    prior: Array = field(default_factory=lambda: np.empty(0))
    trust: Trust | None = None
    guesses: Filled | None = None
    multipliers: Array | None = None

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, times: Any) -> SeriesBatch:
        names = ("times", "loads", "prior", "trust", "guesses", "multipliers")
        parts = {name: part[times] for name in names if (part := getattr(self, name)) is not None}
        return replace(self, **parts)

    @property
    def problem(self) -> Problem:
        """The batch of these times."""
        problem = pose(self.operator, self.loads, self.prior, self.divergence, self.trust)
        return problem if self.guesses is None else with_guesses(problem, self.guesses)


@dataclass(frozen=True, eq=False)
class Priors:
    """The prior at each time, before it is fitted to the time: `shapes[which[time]]`.

    Its `source` is "given", "gravity" or "learned from the loads".
    """

    shapes: Array
    which: Positions
    source: str
    learned: Sequence[LearnedPrior] = ()


def learn_priors(
    layout: PairLayout, filled: Filled, causal: bool, progress: Progress | None
) -> Priors:
    """A learned prior for each span of the series. If `causal`, it comes from before the span."""
    if causal:
        starts = _causal_starts(len(filled))
        windows = [slice(max(start + 1 - _CAUSAL_MEMORY, 0), start + 1) for start in starts]
    else:
        windows = even_runs(len(filled), -(-len(filled) // _LONGEST_SPAN))
        starts = [window.start for window in windows]
    spans = [filled[window] for window in windows]
    learned = list(_each(partial(learn, layout), spans, progress, "Learning the prior"))
    which = np.searchsorted(starts, np.arange(len(filled)), side="right") - 1
    source = (
        "learned from the loads"
        if any(learned_prior.power for learned_prior in learned)
        else "gravity"
    )
    return Priors(
        np.array([learned_prior.prior for learned_prior in learned]), which, source, learned
    )


def _causal_starts(times: int) -> list[int]:
    """When the prior is learned anew: often while each new time still adds much."""
    starts, start = [], 0
    while start < times:
        starts.append(start)
        start += int(np.clip(start * (_CAUSAL_GROWTH - 1), 1, _CAUSAL_MEMORY // 4))
    return starts


def fit_series(
    batch: SeriesBatch, priors: Priors, filled: Filled, exact: bool, progress: Progress | None
) -> tuple[SeriesBatch, Array]:
    """The solved problems and their flows. `batch` has no prior yet, and may lack trust."""
    scale = priors.source != "given" or not exact
    # A prior for each time knows more about a missing reading than the neighbouring times do.
    timed = priors.source == "given" and len(priors.shapes) > 1
    if scale and not timed and filled.gaps.any():
        batch = replace(batch, guesses=filled)
    runs = pieces(len(batch), batch.operator.shape[1])
    jobs = (
        (replace(batch[run], prior=priors.shapes[priors.which[run]]), filled.values[run])
        for run in runs
    )
    job = partial(_fit_piece, scale=scale, exact=exact)
    return _collect(batch, runs, _each(job, jobs, progress, "Fitting the times", len(runs)))


def refit_series(batch: SeriesBatch, divergence: Divergence) -> tuple[SeriesBatch, Array]:
    """The same problems under another divergence, started from their answers."""
    batch = replace(batch, divergence=divergence)
    runs = pieces(len(batch), batch.operator.shape[1])
    solved = parallel_map(_solve_piece, (batch[run] for run in runs))
    return _collect(batch, runs, solved)


Answer = tuple[Array, Array, Array, Trust | None]


def _fit_piece(job: tuple[SeriesBatch, Array], scale: bool, exact: bool) -> Answer:
    batch, readings = job
    prior = scaled(batch.operator, readings, batch.prior) if scale else batch.prior
    trust, start = batch.trust, None
    if trust is None and not exact:
        trust, start = weigh(batch.operator, batch.loads, prior, batch.guesses)
    return _solve_piece(replace(batch, prior=prior, trust=trust, multipliers=start))


def _solve_piece(batch: SeriesBatch) -> Answer:
    tolerance = 1e-10 if batch.trust is None else 1e-8
    flows, multipliers = solve_batch(
        batch.problem, batch.multipliers, tolerance, batch.labels, batch.times
    )
    return flows, multipliers, batch.prior, batch.trust


def _collect(
    batch: SeriesBatch, runs: list[slice], answers: Iterator[Answer]
) -> tuple[SeriesBatch, Array]:
    rows, columns = batch.operator.shape
    flows, prior = np.empty((2, len(batch), columns))
    multipliers, trusts = np.empty((len(batch), rows)), []
    for run, answer in zip(runs, answers, strict=True):
        flows[run], multipliers[run], prior[run], trust = answer
        trusts += [] if trust is None else [trust]
    trust = Trust.joined(trusts) if trusts else None
    return replace(batch, prior=prior, trust=trust, multipliers=multipliers), flows


def _each(
    function: Callable[[Any], Any], jobs: Any, progress: Progress | None, doing: str, count: int = 0
) -> Iterator[Any]:
    """`parallel_map`, with a report after each job."""
    report = progress or (lambda doing, share: None)
    report(doing, 0.0)
    for done, answer in enumerate(parallel_map(function, jobs), 1):
        report(doing, done / (count or len(jobs)))
        yield answer
