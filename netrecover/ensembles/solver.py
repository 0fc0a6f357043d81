"""From a network's preserved statistics to its fitted model."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from netrecover.arrays import Array, Mask
from netrecover.ensembles import boundary
from netrecover.ensembles.interpolation import InterpolatedObjective
from netrecover.ensembles.laws import Binary, Enhanced, Law, Reciprocal, Weighted, Weights
from netrecover.ensembles.model import Model
from netrecover.ensembles.objective import EnsembleObjective
from netrecover.ensembles.observed import Observed, Sides
from netrecover.ensembles.pairs import Classes, Pairs
from netrecover.errors import InfeasibleError
from netrecover.inverse.solver.newton import Outcome, Point, minimize
from netrecover.labels import listing
from netrecover.limits import check_size
from netrecover.parallel import Progress

_TOLERANCE, _ACCEPTABLE = 1e-10, 5e-9
_MAX_STEPS = 400
_FEW_CLASSES = 180


def fit_model(observed: Observed, progress: Progress | None = None) -> Model:
    """The maximum-entropy model that preserves all the statistics that `observed` holds."""
    degrees, strengths = observed.degrees, observed.strengths
    weights = Weights(observed.continuous)
    if observed.mutual is not None:
        return _fit_reciprocal(observed, progress)
    if strengths is None:
        pairs, sent, taken = group(observed, [degrees])
        pairs = boundary.force_edges(pairs, refusal(observed, pairs, "degrees"))
        return _fit(pairs, Binary(), sent, taken, progress)
    if degrees is None:
        pairs, sent, taken = group(observed, [strengths])
        pairs = boundary.force_weights(pairs, refusal(observed, pairs, "strengths"))
        return _fit(pairs, Weighted(weights), sent, taken, progress)
    if not weights.continuous:
        strengths = (strengths[0] - degrees[0], strengths[1] - degrees[1])
    pairs, sent, taken = group(observed, [degrees, strengths])
    refuse = refusal(observed, pairs, "degrees and strengths")
    return _fit(
        boundary.force_both(pairs, weights, refuse), Enhanced(weights), sent, taken, progress
    )


def group(observed: Observed, statistics: list[Sides]) -> tuple[Pairs, Array, Array]:
    """The pairs of classes, with the row classes' targets and the column classes'."""
    sent, taken = ([sides[side] for sides in statistics] for side in (0, 1))
    count = len(statistics)
    if observed.kind == "undirected":
        rows = Classes.of(sent)
        pairs = Pairs("undirected", rows, rows, list(range(count)))
    elif observed.kind == "directed":
        rows = Classes.of(sent + taken)
        pairs = Pairs("directed", rows, rows)
    else:
        pairs = Pairs("bipartite", Classes.of(sent), Classes.of(taken))
    _check_size(pairs, count)
    return pairs, pairs.rows.values[:count], pairs.columns.values[-count:]


def refusal(observed: Observed, pairs: Pairs, what: str) -> boundary.Refusal:
    """The maker of errors that name the nodes of conflicting classes."""

    def refuse(rows: Mask, columns: Mask) -> InfeasibleError:
        rows, columns = rows[pairs.rows.member], columns[pairs.columns.member]
        if pairs.kind == "bipartite":
            nodes = observed.nodes[np.concatenate([rows, columns])]
        else:
            nodes = observed.nodes[rows | columns]
        return InfeasibleError(
            f"No {observed.kind} graph has these {what}, even on average: the other nodes cannot "
            f"take up what is asked of {listing(nodes)}.",
            nodes,
        )

    return refuse


def _check_size(pairs: Pairs, statistics: int) -> None:
    cells = np.prod(pairs.shape) * statistics * (statistics + 1) / (4 if pairs.mirror else 2)
    check_size("dense cells", cells, "The Hessian over nodes with distinct statistics")


def _fit(pairs: Pairs, law: Law, sent: Array, taken: Array, progress: Progress | None) -> Model:
    sizes = len(pairs.rows.member), len(pairs.columns.member)
    targets, start = sent, _guess(law, sent, pairs.rows.counts, sizes[1])
    if pairs.mirror is None:
        targets = np.hstack([sent, taken])
        start = np.hstack([start, _guess(law, taken, pairs.columns.counts, sizes[0])])
    start, steps = start.ravel(), 0
    unforced = pairs.closed is None and pairs.certain is None
    if isinstance(law, Binary) and unforced and min(pairs.shape) > _FEW_CLASSES:
        rough = InterpolatedObjective(pairs, law, targets)
        outcome = minimize(rough, start, _TOLERANCE / 2, 15, _Floor(rough, 1))
        start, steps = outcome.point.position, outcome.steps
    objective = EnsembleObjective(pairs, law, targets)
    outcome = _minimize(objective, start, progress)
    return _model(objective, replace(outcome, steps=steps + outcome.steps))


def _guess(law: Law, targets: Array, counts: Array, partners: int) -> Array:
    """Multipliers that are about right if each node's partners are typical."""
    targets = np.where(targets > 0, targets, 1.0)
    shares = targets / partners
    typical = (shares @ counts / counts.sum())[:, None]
    if isinstance(law, Weighted):
        # Whole weights far below one multiply as probabilities do; larger ones do not.
        damped = (
            1.0 if law.weights.continuous else np.minimum(shares, np.maximum(typical, 1)) / typical
        )
        return law.weights.parameter(shares * damped) / 2
    shares, typical = np.minimum(shares, 0.99), np.minimum(typical, 0.99)
    start = np.log(shares / (1 - shares) * np.sqrt((1 - typical) / typical))
    if law.weights is not None:
        start[1] = law.weights.parameter(targets[1] / targets[0]) / 2
        start[0] -= law.weights.moments(2 * start[1])[0] / 2
    return start


class _Floor:
    """Tells when the error is acceptable and rounding has kept it up for `patience` steps."""

    def __init__(self, objective: EnsembleObjective, patience: int) -> None:
        self.allowed, self.recent = _ACCEPTABLE * objective.totals, [np.inf] * patience

    def __call__(self, point: Point) -> bool:
        self.recent.append(point.error)
        return point.error > 0.7 * self.recent.pop(0) and self.accepts(point)

    def accepts(self, point: Point) -> bool:
        return bool((abs(point.gradient) <= self.allowed).all())


def _minimize(objective: EnsembleObjective, start: Array, progress: Progress | None) -> Outcome:
    floor = _Floor(objective, 5)

    def watch(point: Point) -> bool:
        if progress:
            progress("Fitting", float(np.clip(np.log(point.error) / np.log(_TOLERANCE), 0, 1)))
        return floor(point)

    outcome = minimize(objective, start, _TOLERANCE, _MAX_STEPS, watch)
    if outcome.converged or floor.accepts(outcome.point):
        return replace(outcome, converged=True)
    # Rounding hides what tells apart the two ends of a huge edge, and each step that chases it
    # disturbs the other nodes. So whatever is met well enough is left as it is.
    gradient, totals = outcome.point.gradient, objective.totals
    objective.totals = totals + np.where(abs(gradient) <= floor.allowed, gradient, 0.0)
    last = minimize(objective, outcome.point.position, _TOLERANCE, 10, floor.accepts)
    objective.totals = totals
    if not floor.accepts(last.point):
        return outcome
    return Outcome(objective.evaluate(last.point.position), outcome.steps + last.steps, True)


def _model(objective: EnsembleObjective, outcome: Outcome) -> Model:
    point = outcome.require("The ensemble", "The weights may span too many orders of magnitude.")
    weights = objective.law.weights
    entropy = point.value - point.gradient @ point.position
    if weights is None or not weights.continuous:
        entropy = max(entropy, 0.0)
    multipliers = objective.multipliers(point.position)
    return Model(objective.pairs, objective.law, *multipliers, float(entropy), outcome.steps)


def _fit_reciprocal(observed: Observed, progress: Progress | None) -> Model:
    mutual = observed.mutual
    classes = Classes.of([observed.degrees[0] - mutual, observed.degrees[1] - mutual, mutual])
    pairs, targets = Pairs("directed", classes, classes, [1, 0, 2]), classes.values
    _check_size(pairs, 3)
    refuse = refusal(observed, pairs, "degrees and mutual degrees")
    pairs = boundary.force_states(pairs, refuse)
    start = _guess(Reciprocal(), targets, classes.counts, len(classes.member))
    objective = EnsembleObjective(pairs, Reciprocal(), targets)
    outcome = _minimize(objective, start.ravel(), progress)
    if not outcome.converged:
        boundary.refuse_runaway(pairs, outcome.point.position.reshape(3, -1), refuse)
    return _model(objective, outcome)
