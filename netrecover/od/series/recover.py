"""Origin-destination flows from counts over time."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from netrecover.divergence import Divergence, DivergenceLike, as_divergence
from netrecover.errors import InputError
from netrecover.inverse.linalg.batched import BatchOperator
from netrecover.inverse.selection import fit_or_choose, is_auto
from netrecover.limits import check_size
from netrecover.od.measurements.measurements import gather
from netrecover.od.problem import open_study
from netrecover.od.recover import check_total, recover_od
from netrecover.od.series import roads
from netrecover.od.series.fitting import Priors, Stretch, fit_series, learn_priors
from netrecover.od.series.gravity import Setting
from netrecover.od.series.inputs import read_series, read_timed_prior, read_totals
from netrecover.od.series.loads import fill_gaps
from netrecover.od.series.result import FlowSeries
from netrecover.parallel import Progress


def recover_series(
    network: Any,
    counts: pd.DataFrame,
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
    """The flows at each time of a standard table of counts, long or wide. See `recover_od`."""
    if not is_auto(divergence):
        as_divergence(divergence)  # refuse a wrong one before the work is done
    elif causal:
        raise InputError("Choosing the divergence looks at all times, so it cannot be causal.")
    readings = read_series(counts, from_first_reading=causal)
    # Times before the first traffic have no flows, whatever is learned from that one.
    first = int(np.argmax((readings.loads.readings > 0).any(axis=1)))
    basis = slice(first, first + 1) if causal else slice(None)
    timed = read_timed_prior(prior, readings)
    if timed is not None:
        prior = timed.as_demand(basis)
    study = open_study(network, prior, routing, progress=progress, **route_options)
    check_size("dense cells", len(readings.times) * len(study.pairs), "The table of times by pairs")
    evidence = gather(readings.places, study)
    loads, routes = readings.loads.take(evidence.table_rows), study.routing
    if total is not None:
        totals = read_totals(total, readings)
        evidence, loads = evidence.with_total(np.fmax.reduce(totals)), loads.with_exact(totals)
        check_total(evidence)
    given = study.prior if timed is None else timed.aligned(study.pairs)

    trust = None
    zoned = routes.network is not None and routes.network.marked.size > 0
    if study.congested or zoned:
        means = roads.mean_counts(readings.take(basis))
        typical = recover_od(network, means, prior, 0, routing, progress=progress, **route_options)
        routes = typical.routing
        given = given if exact and given is not None else roads.corrected(typical, given)
        trust = None if exact else roads.learned_trust(typical, readings, evidence, loads, causal)

    operator, filled = BatchOperator(evidence.operator(routes)), fill_gaps(loads.readings, causal)
    if given is None:
        setting = Setting(operator, routes.pairs.codes[0], routes.pairs.codes[1], routes.routed)
        priors = learn_priors(setting, filled, causal, progress)
    else:
        shapes, source = np.atleast_2d(given), "gravity" if prior is None else "given"
        priors = Priors(shapes, np.arange(len(loads)) % len(shapes), source)
    if causal:
        operator = BatchOperator(operator.single, sharing=False)

    def fit(chosen: Divergence) -> FlowSeries:
        posed = Stretch(operator, evidence.labels, chosen, readings.times, loads, trust=trust)
        solved, flows = fit_series(posed, priors, filled, exact, progress)
        return FlowSeries(readings.times, routes, flows, causal, study, evidence, solved, priors)

    return fit_or_choose(fit, divergence)
