"""From a network's preserved statistics to its fitted model."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from netrecover.arrays import Array, Mask
from netrecover.ensembles import boundary
from netrecover.ensembles.interpolation import InterpolatedObjective
from netrecover.ensembles.laws import (
    BinaryLaw,
    EnhancedLaw,
    Law,
    ReciprocalLaw,
    WeightedLaw,
    WeightLaw,
)
from netrecover.ensembles.model import DyadModel
from netrecover.ensembles.objective import EnsembleObjective
from netrecover.ensembles.observed import ObservedNetwork, Sides
from netrecover.ensembles.pairs import ClassPairs, NodeClasses
from netrecover.errors import InfeasibleError
from netrecover.inverse.solver.newton import Outcome, Point, StallMonitor, minimize
from netrecover.labels import listing
from netrecover.limits import check_size

_TOLERANCE, _ACCEPTABLE = 1e-10, 5e-9
_MAX_ITER = 400
_FEW_CLASSES = 180


def fit_model(observed: ObservedNetwork) -> DyadModel:
    """The maximum-entropy model that preserves all the statistics that `observed` holds."""
    degrees, strengths = observed.degrees, observed.strengths
    weights = WeightLaw(observed.continuous)
    law: Law
    if (mutual := observed.mutual) is not None:
        classes = NodeClasses.of([degrees[0] - mutual, degrees[1] - mutual, mutual])
        pairs = _within_limit(ClassPairs("directed", classes, classes, [1, 0, 2]), 3)
        law, sent, taken = ReciprocalLaw(), classes.values, classes.values
        refuse = conflict(observed, pairs, "degrees and mutual degrees")
        pairs = boundary.force_states(pairs, refuse)
    elif strengths is None:
        law, (pairs, sent, taken) = BinaryLaw(), group(observed, [degrees])
        pairs = boundary.force_edges(pairs, conflict(observed, pairs, "degrees"))
    elif degrees is None:
        law, (pairs, sent, taken) = WeightedLaw(weights), group(observed, [strengths])
        pairs = boundary.force_weights(pairs, conflict(observed, pairs, "strengths"))
    else:
        if not weights.continuous:
            strengths = (strengths[0] - degrees[0], strengths[1] - degrees[1])
        law, (pairs, sent, taken) = EnhancedLaw(weights), group(observed, [degrees, strengths])
        refuse = conflict(observed, pairs, "degrees and strengths")
        pairs = boundary.force_both(pairs, weights, refuse)
    objective, outcome = _fit(pairs, law, sent, taken)
    if mutual is not None and not outcome.converged:
        boundary.refuse_unbounded(pairs, outcome.point.position.reshape(3, -1), refuse)
    point = outcome.require("The ensemble", "The weights may span too many orders of magnitude.")
    entropy = float(point.value - point.gradient @ point.position)
    if law.weights is None or not law.weights.continuous:
        entropy = max(entropy, 0.0)
    return DyadModel(pairs, law, *objective.multipliers(point.position), entropy, outcome.steps)


def group(observed: ObservedNetwork, statistics: list[Sides]) -> tuple[ClassPairs, Array, Array]:
    """The pairs of classes, with the row classes' targets and the column classes'."""
    sent, taken = ([sides[side] for sides in statistics] for side in (0, 1))
    count = len(statistics)
    if observed.kind == "undirected":
        rows = NodeClasses.of(sent)
        pairs = ClassPairs("undirected", rows, rows, list(range(count)))
    elif observed.kind == "directed":
        rows = NodeClasses.of(sent + taken)
        pairs = ClassPairs("directed", rows, rows)
    else:
        pairs = ClassPairs("bipartite", NodeClasses.of(sent), NodeClasses.of(taken))
    return _within_limit(pairs, count), pairs.rows.values[:count], pairs.columns.values[-count:]


def conflict(observed: ObservedNetwork, pairs: ClassPairs, what: str) -> boundary.ConflictError:
    """The maker of errors that name the nodes of conflicting classes."""

    def refuse(rows: Mask, columns: Mask) -> InfeasibleError:
        rows, columns = rows[pairs.rows.member], columns[pairs.columns.member]
        both = np.concatenate([rows, columns]) if pairs.kind == "bipartite" else rows | columns
        nodes = observed.nodes[both]
        return InfeasibleError(
            f"No {observed.kind} graph has these {what}, even on average: the other nodes cannot "
            f"take up what is asked of {listing(nodes)}.",
            nodes,
        )

    return refuse


def _within_limit(pairs: ClassPairs, statistics: int) -> ClassPairs:
    cells = np.prod(pairs.shape) * statistics * (statistics + 1) / (4 if pairs.mirror else 2)
    check_size("dense cells", cells, "The Hessian over nodes with distinct statistics", 16)
    return pairs


def _fit(
    pairs: ClassPairs, law: Law, sent: Array, taken: Array
) -> tuple[EnsembleObjective, Outcome]:
    sizes = len(pairs.rows.member), len(pairs.columns.member)
    targets, start = sent, _starting_multipliers(law, sent, pairs.rows.counts, sizes[1])
    if pairs.mirror is None:
        targets = np.hstack([sent, taken])
        start = np.hstack(
            [start, _starting_multipliers(law, taken, pairs.columns.counts, sizes[0])]
        )
    start, steps = start.ravel(), 0
    unforced = pairs.closed is None and pairs.certain is None
    if isinstance(law, BinaryLaw) and unforced and min(pairs.shape) > _FEW_CLASSES:
        rough = InterpolatedObjective(pairs, law, targets)
        outcome = minimize(
            rough, start, _TOLERANCE / 2, 15, stall=StallMonitor(15, 0.7, _ACCEPTABLE)
        )
        start, steps = outcome.point.position, outcome.steps
    objective = EnsembleObjective(pairs, law, targets)
    outcome = _minimize(objective, start)
    return objective, replace(outcome, steps=steps + outcome.steps)


def _starting_multipliers(law: Law, targets: Array, counts: Array, partners: int) -> Array:
    """A mean-field start: about right if each node's partners are typical."""
    targets = np.where(targets > 0, targets, 1.0)
    shares = targets / partners
    typical = (shares @ counts / counts.sum())[:, None]
    if isinstance(law, WeightedLaw):
        # A mean geometric weight far below 1 is a product x_i x_j, as a small probability is.
        damped = (
            1.0 if law.weights.continuous else np.minimum(shares, np.maximum(typical, 1)) / typical
        )
        return law.weights.parameter(shares * damped) / 2
    shares, typical = np.minimum(shares, 0.99), np.minimum(typical, 0.99)
    start = np.log(shares / (1 - shares) * np.sqrt((1 - typical) / typical))
    if law.weights is not None:
        start[1] = law.weights.parameter(targets[1] / targets[0]) / 2
        start[0] -= law.weights.cumulants(2 * start[1])[0] / 2
    return start


def _minimize(objective: EnsembleObjective, start: Array) -> Outcome:
    """Newton's method to `_TOLERANCE`, or to `_ACCEPTABLE` where rounding stalls it."""
    totals, monitor = objective.totals, StallMonitor(5, 0.7)

    def acceptable(point: Point) -> bool:
        return bool((abs(point.gradient) <= _ACCEPTABLE * totals).all())

    def give_up(point: Point) -> bool:
        return monitor.stalled(point.error) and acceptable(point)

    outcome = minimize(objective, start, _TOLERANCE, _MAX_ITER, give_up)
    if outcome.converged or acceptable(outcome.point):
        return replace(outcome, converged=True)
    # Beside one huge edge, its two nodes' residuals are rounding noise, and steps that chase them
    # disturb the other nodes. So move each target that is nearly met onto its current value.
    gradient = outcome.point.gradient
    objective.totals = totals + np.where(abs(gradient) <= _ACCEPTABLE * totals, gradient, 0.0)
    last = minimize(objective, outcome.point.position, _TOLERANCE, 10, acceptable)
    objective.totals = totals
    if not acceptable(last.point):
        return outcome
    return Outcome(objective.evaluate(last.point.position), outcome.steps + last.steps, True)
