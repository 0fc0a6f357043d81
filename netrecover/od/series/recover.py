"""Origin-destination flows from counts over time."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from netrecover.divergence import Divergence, DivergenceLike
from netrecover.errors import InputError
from netrecover.inverse.batch_linear import BatchOperator
from netrecover.inverse.operators import Array, StackedOperator
from netrecover.inverse.selection import fit_or_choose
from netrecover.limits import check_size
from netrecover.od.evidence import Evidence, gather
from netrecover.od.series.fitting import Priors, Stretch, fit_series, learn_priors
from netrecover.od.series.inputs import read_series, read_timed_prior, read_totals
from netrecover.od.series.learning import Setting, learn
from netrecover.od.series.loads import Loads, fill_gaps
from netrecover.od.series.projection import fit_closely, scaled
from netrecover.od.series.result import FlowSeries
from netrecover.od.study import Study, open_study
from netrecover.parallel import Progress
from netrecover.routing.routing import Routing

_REROUTINGS = 3


def recover_series(
    network: Any,
    counts: Any,
    prior: Any = None,
    divergence: DivergenceLike = 0,
    *,
    routing: Any = None,
    exact: bool = False,
    total: Any = None,
    causal: bool = False,
    progress: Progress | None = None,
    **route_options: Any,
) -> FlowSeries:
    """The flows at each time of the counts. `recover_od` describes the arguments."""
    if causal and isinstance(divergence, str) and divergence.strip().lower() == "auto":
        raise InputError("Choosing the divergence looks at all times, so it cannot be causal.")
    readings = read_series(counts)
    if causal:  # nothing can be said before the first reading
        readings = readings.take(
            np.logical_or.accumulate(~np.isnan(readings.loads.readings).all(axis=1))
        )
    timed = read_timed_prior(prior, readings)
    known = slice(0, 1) if causal else slice(None)
    if timed is not None:
        prior = timed.as_demand(timed.flows.mean(axis=0))
    study = open_study(network, prior, routing, progress=progress, **route_options)
    check_size("dense cells", len(readings.times) * len(study.pairs), "The table of times by pairs")
    evidence = gather(readings.places, study)
    loads = readings.loads.take(evidence.table_rows)

    given = study.prior if timed is None else timed.aligned(study.pairs)
    given = None if given is None else np.atleast_2d(given)
    routes = _routes(study, evidence, loads[known], None if given is None else given[known])
    operator, labels = evidence.operator(routes), evidence.labels
    if total is not None:
        operator = StackedOperator(operator, np.ones((1, operator.shape[1])))
        loads = loads.with_exact(read_totals(total, readings))
        labels = labels.append(pd.Index(["the total"]))

    setting = Setting(BatchOperator(operator), *routes.pairs.codes, routes.routed)
    filled = fill_gaps(loads.readings, causal)
    if given is None:
        priors = learn_priors(setting, filled, causal, progress)
    else:
        priors = Priors(given, np.arange(len(loads)) % len(given))

    batch = BatchOperator(operator, sharing=False) if causal else setting.operator

    def fit(chosen: Divergence) -> FlowSeries:
        posed = Stretch(batch, labels, chosen, readings.times, loads)
        solved, flows = fit_series(posed, priors, filled, exact, progress)
        return FlowSeries(
            readings.times, routes, flows, causal, study, evidence, solved, priors.lessons
        )

    return fit_or_choose(fit, divergence)


def _routes(study: Study, evidence: Evidence, loads: Loads, prior: Array | None) -> Routing:
    """The routes of all times. Under congestion, the equilibrium of the mean flows."""
    routes = study.routing
    mean = pd.DataFrame(loads.readings).mean().to_numpy()[None]
    trips = None if prior is None else prior.mean(axis=0)
    for turn in range(_REROUTINGS if study.congested else 0):
        operator = BatchOperator(evidence.operator(routes))
        if prior is None:
            setting = Setting(operator, *routes.pairs.codes, routes.routed)
            trips = fit_closely(operator, mean, learn(setting, fill_gaps(mean, False)).prior)[0][0]
        elif turn:
            trips = scaled(operator, mean, prior.mean(axis=0))[0]
        routes = study.assign(trips * routes.routed, routes if turn else None)
    return routes
