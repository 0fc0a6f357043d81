"""Putting on the roads what the counts show and the cost effects miss.

That is the stray traffic, and what the attributes of uncounted roads say of theirs. Routes carry
as much of it as they can. Where there is much stray traffic, the zones and the prior do not
describe all the travel, and the trips take a share too.
"""

from __future__ import annotations

import numpy as np

from netrecover.arrays import Array
from netrecover.od.calibration.error_model import ErrorModel
from netrecover.od.calibration.posterior import LinearPosterior
from netrecover.od.calibration.road_attributes import typical_flows
from netrecover.od.calibration.route_errors import STRAY, LearnedRoutes
from netrecover.routing.choice.equilibrium import Traffic
from netrecover.routing.choice.matching import match_flows

# How firmly a link is held to its flow: if counted, if like the counted ones, and otherwise.
_COUNTED, _ALIKE, _OTHER = 10.0, 1.0, 0.1
# At this much stray traffic, trips change half as readily as routes do.
_STRAY_FOR_HALF = 0.15


def best_traffic(
    routes: LearnedRoutes, trips: Array, posterior: LinearPosterior, held_out: Array
) -> Traffic:
    """Routes and trips near these that carry the posterior mean flow of every link."""
    model = routes.model
    flows = np.maximum(routes.foreseen + routes.stray_flows(posterior), 0)
    counted = ~posterior.broken @ model.measurements.links_touched()
    counted = counted.reshape(flows.shape).any(axis=0)
    totals = flows.sum(axis=0)
    typical, trust, coverage = _attribute_evidence(routes, posterior, held_out, totals)
    change = ~counted * trust * coverage * np.minimum(typical - totals, totals + model.usual)
    mix = flows.sum(axis=1, keepdims=True) / (flows.sum() or 1.0)
    targets = flows + change * (flows + 1e-9 * model.usual * mix) / (totals + 1e-9 * model.usual)
    firmness = np.where(counted, _COUNTED, _OTHER + _ALIKE * coverage)
    variances = (targets + 0.3 * model.usual * (mix + 1e-9)) / firmness
    return match_flows(routes.settled(trips), targets, variances, _elasticity(model))


def _elasticity(model: ErrorModel) -> Array:
    stray = model.variances[STRAY] ** 2
    share = max(stray / (stray + _STRAY_FOR_HALF**4) - 0.01, 0)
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
    _, chosen = np.unique(rows.sites[usable], return_index=True)
    chosen = np.flatnonzero(usable)[chosen]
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
    # As if a few more counts had favoured the model.
    trust = apart @ misses / ((apart @ apart + 1e-300) * (1 + 10 / chosen.size))
    return typical.flows, float(np.clip(trust, 0, 1)), typical.coverage
