"""Putting on the roads what the counts show and the cost effects miss.

That is the stray traffic, and what the attributes of uncounted roads say of theirs. Routes carry
as much of it as they can. Where much is left that wrong costs cannot explain, the zones and the
prior do not describe all the travel, and the trips take a share too.
"""

from __future__ import annotations

import numpy as np

from netrecover.arrays import Array
from netrecover.od.calibration.error_model import ErrorModel
from netrecover.od.calibration.error_sources import STRAY
from netrecover.od.calibration.posterior import LinearPosterior
from netrecover.od.calibration.road_attributes import typical_flows
from netrecover.od.calibration.route_errors import LearnedRoutes
from netrecover.routing.choice.matching import match_flows
from netrecover.routing.choice.traffic import Traffic

# How firmly a link is held to its flow: if counted, if like the counted ones, and otherwise.
_COUNTED, _ALIKE, _OTHER = 30.0, 8.0, 0.02
_STATED = 150.0  # for a count whose noise is stated, and so cannot stand in for a misfit
# Routes and trips carry only a part of what is asked of an uncounted link.
_OVERSHOOT = 1.4
_SIGNIFICANT = 2.0  # standard errors
# Where this share of the traffic is unexplained, trips change half as readily as routes do.
_UNEXPLAINED_FOR_HALF = 0.15
# Wrong costs alone seldom make held-out counts miss by more than this share of their mean.
_MISS_BY_COSTS = 0.4


def best_traffic(
    routes: LearnedRoutes, trips: Array, posterior: LinearPosterior, held_out: Array
) -> Traffic:
    """Routes and trips near these that carry the posterior mean flow of every link."""
    model = routes.model
    flows = routes.mean_flows(posterior)
    touched, sound = model.measurements.links_touched(), ~posterior.broken
    counted, stated = (
        (rows @ touched).reshape(flows.shape).any(axis=0)
        for rows in (sound, sound & ~np.isnan(model.measurements.sd))
    )
    totals = flows.sum(axis=0)
    typical, trust, coverage = _attribute_evidence(routes, posterior, held_out, totals)
    change = ~counted * trust * coverage * np.minimum(typical - totals, totals + model.usual)
    mix = flows.sum(axis=1, keepdims=True) / (flows.sum() or 1.0)
    targets = np.maximum(
        flows + change * (flows + 1e-9 * model.usual * mix) / (totals + 1e-9 * model.usual), 0
    )
    firmness = np.where(counted, _COUNTED, _OTHER + _ALIKE * coverage * min(3 * trust, 1))
    firmness[stated] = _STATED
    usual = model.usual * (mix + 1e-9)
    variances = (np.sqrt(targets * usual) + 0.3 * usual) / firmness
    return match_flows(
        routes.settled(trips),
        targets,
        variances,
        _elasticity(model, np.where(posterior.broken, model.counts, held_out)),
    )


def _elasticity(model: ErrorModel, held_out: Array) -> Array:
    """How readily each pair's trips change beside its routes, given what costs cannot explain."""
    stray = max(model.variances[STRAY] - model.beliefs[STRAY].least ** 2, 0)
    miss = np.sqrt(np.mean((held_out - model.counts) ** 2)) / (model.counts.mean() or 1.0)
    unexplained = stray + model.variances["counts"] + max(miss - _MISS_BY_COSTS, 0) ** 2
    share = max(unexplained**2 / (unexplained**2 + _UNEXPLAINED_FOR_HALF**4) - 0.01, 0)
    return share * model.free * np.minimum(model.doubt, 1)


def _attribute_evidence(
    routes: LearnedRoutes, posterior: LinearPosterior, held_out: Array, totals: Array
) -> tuple[Array, float, Array]:
    """The flow of roads like each link, its weight beside the model's, and where it applies.

    The weight is found by stacking: it is the blend that best predicts counts that are held out.
    """
    rows, size = routes.model.measurements, totals.size
    first = rows.link_rows.indices[np.minimum(rows.link_rows.indptr[:-1], rows.link_rows.nnz - 1)]
    usable = (rows.kinds == "link") & ~posterior.broken & (posterior.flows > 0)
    # Each road is represented by its largest count.
    order = np.flatnonzero(usable)[np.argsort(-rows.count[usable], kind="stable")]
    chosen = order[np.unique(rows.sites[order], return_index=True)[1]]
    if chosen.size < 3:
        return totals, 0.0, np.zeros(size)
    # A count of one class, or of both directions, stands for its link's whole flow.
    links = first[chosen] % size
    per_count = totals[links] / posterior.flows[chosen]
    per_count[np.diff(rows.link_rows.indptr)[chosen] == rows.class_rows.shape[1]] = 1.0
    counts, modelled = rows.count[chosen] * per_count, held_out[chosen] * per_count
    if not counts.any():
        return totals, 0.0, np.zeros(size)
    typical = typical_flows(routes.choice.network, links, counts)
    apart, misses = typical.left_out - modelled, counts - modelled
    norm = apart @ apart + 1e-300
    slope = apart @ misses / norm
    error = np.square(apart * (misses - slope * apart)).sum() / norm**2
    # Breiman's garrote: a weight that the counts do not clearly show is dropped.
    trust = slope - _SIGNIFICANT**2 * error / slope if slope > 0 else 0.0
    return typical.flows, float(np.clip(_OVERSHOOT * trust, 0, 1)), typical.coverage
