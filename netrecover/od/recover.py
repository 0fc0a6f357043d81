"""`recover_od`: from counts to origin-destination flows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from netrecover.arrays import Array
from netrecover.columns import counts_table, is_wide
from netrecover.divergence import Divergence, DivergenceLike, as_divergence
from netrecover.errors import InfeasibleError, InputError
from netrecover.inverse.linalg.blas import one_blas_thread
from netrecover.inverse.selection import fit_or_choose, is_auto
from netrecover.labels import listing
from netrecover.od.calibration.calibrate import calibrate
from netrecover.od.calibration.error_model import FEWEST_TO_LEARN
from netrecover.od.calibration.following import follow_if_rough
from netrecover.od.estimate import Setup, fit_trips, response_at
from netrecover.od.measurements.length_shares import shares_to_trips
from netrecover.od.measurements.measurements import Measurements, gather
from netrecover.od.measurements.places import counts_access_links
from netrecover.od.priors.cell_rules import cell_rules
from netrecover.od.priors.gravity import gravity_prior, uniform_prior
from netrecover.od.problem import Study, open_study, positive
from netrecover.od.result import FlowEstimate
from netrecover.od.sensitivity import Response, respond
from netrecover.parallel import Progress

_SHARP_GAP = 1e-10
_READ_AS_SHARES = (
    "The bands of trip length were read as shares, of the trips that the other evidence gives."
)


@one_blas_thread
def recover_od(
    network: Any,
    counts: Any,
    prior: Any = None,
    divergence: DivergenceLike = 0,
    routing: Any = None,
    exact: bool = False,
    total: float | None = None,
    *,
    sizes: Any = None,
    sectors: Any = None,
    skim: Any = None,
    confidence: Any = None,
    frozen: Any = None,
    max_change: Any = None,
    lower: Any = None,
    upper: Any = None,
    intrazonal: bool = False,
    zones: Any = None,
    theta: float | None = None,
    gap: float | None = None,
    length_weight: float | None = None,
    toll_weight: float | None = None,
    period_hours: float | None = None,
    causal: bool = False,
    progress: Progress | None = None,
) -> Any:
    """Estimate the flow between each origin and destination from counts.

    By default the counts may be noisy, in conflict or broken. They show how far they can be
    trusted and how the prior is wrong; the prior is corrected; and the answer is the matrix
    closest to it, in the divergence, that fits the counts as well as they deserve.

    Parameters
    ----------
    network
        A networkx graph, a `Routing`, or a routing table.
    counts
        A table with a `count` per row, or a Series or dict by link. A row names a link (`link`,
        or `source, target`; `two_way` adds the way back), a turn (`source, via, target`), a
        zone total (`origin` or `destination`), a movement (both) or a band of trip lengths
        (`min_cost, max_cost`; in trips or shares).
        Rows of one `group` make a screenline. `sd` gives a count's
        noise, with 0 for exact; `lower` and `upper` give a band that it must lie in. With
        several times, the result is a `FlowSeries`.
    prior
        An earlier matrix: `origin, destination, flow`, a square table, or a Series or dict by
        pair. Pairs that it leaves out, or sets to zero, stay zero. By default a gravity model.
    divergence
        A gamma, a name, a `Divergence`, or "auto" to choose by held-out counts.
    routing
        "shortest", "logit" or "equilibrium"; or a `Routing` or routing table for the graph. By
        default equilibrium where links have delay parameters, and else shortest routes.
    exact
        Meet every count, with the prior as it is given (by default uniform), or refuse.
    total
        The sum of all trips, if it is known.
    sizes
        For the gravity model: a size per zone, or a table of `zone, production, attraction`.
    sectors
        The sector of each zone. Counts may then name sectors as origins and destinations.
    skim
        What a trip's length is: "cost" at free flow (the default), "length", or a table by pair.
    confidence
        The trust in each pair's prior, relative to 1.
    frozen
        The pairs that keep their prior.
    max_change
        The greatest factor by which a pair may grow or shrink: one number, or a table by pair.
    lower, upper
        Limits on each pair's flow.
    intrazonal
        With no prior: also estimate the trips inside each zone, which zone totals then include.
    zones, theta, gap, length_weight, toll_weight
        As in `route`.
    period_hours
        The hours that the counts cover. Capacities and the validation criteria are hourly.
    causal
        For counts over time: use only the past at each time.
    progress
        Called with what is being done and the share that is done.

    Returns
    -------
    FlowEstimate

    Raises
    ------
    InputError
        If a table is malformed, or names a link or zone that the network lacks.
    InfeasibleError
        If exact counts, bands and limits conflict. Its `rows` name them.
    """
    options = _given(zones=zones, theta=theta, gap=gap, period_hours=period_hours)
    options |= _given(length_weight=length_weight, toll_weight=toll_weight)
    rules = _given(confidence=confidence, frozen=frozen, max_change=max_change)
    rules |= _given(lower=lower, upper=upper)
    table = counts_table(counts, keep_wide=True)
    if intrazonal or counts_access_links(
        table.columns if is_wide(table) else table.get("link", ())
    ):
        options["intrazonal"] = True
    if (len(table) if is_wide(table) else table["time"].nunique() if "time" in table else 1) > 1:
        if unused := rules | _given(sizes=sizes, sectors=sectors, skim=skim):
            raise InputError(f"{listing(unused)} is not available for counts over time.")
        from netrecover.od.series.recover import recover_series

        options |= {"routing": routing, "exact": exact, "total": total, "causal": causal}
        return recover_series(network, table, prior, divergence, progress=progress, **options)
    if causal:
        raise InputError("causal needs counts at several times.")
    if sizes is not None and prior is not None:
        raise InputError("sizes make a gravity prior, so give either them or a prior.")
    if not is_auto(divergence):
        as_divergence(divergence)  # refuse a wrong one before the work is done

    study = open_study(
        network, prior, routing, skim=skim, sectors=sectors, progress=progress, **options
    )
    table = counts_table(table)
    evidence = gather(table, study)
    if exact:
        evidence = replace(evidence, sd=np.zeros(len(evidence)))
    if total is not None:
        evidence = evidence.with_total(positive(total, "total"))

    def estimate(
        measured: Measurements, choice: DivergenceLike, notes: tuple[str, ...] = ()
    ) -> Any:
        response = respond(measured, study.routing)
        trips = _prior(study, measured, response, sizes, exact)
        setup = Setup(study, measured, trips, cell_rules(study, trips, **rules), notes=notes)
        fit = _exactly(setup, response) if exact else _calibrated(setup, response, progress)
        return fit_or_choose(fit, choice)

    if prior is not None or (evidence.kinds != "trip length").any():  # else nothing gives a level
        in_trips = shares_to_trips(
            evidence, table, lambda rest: estimate(rest, 0).fitted.to_numpy()
        )
        if in_trips is not evidence:
            return estimate(in_trips, divergence, (_READ_AS_SHARES,))
    return estimate(evidence, divergence)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _prior(
    study: Study, evidence: Measurements, response: Response, sizes: Any, exact: bool
) -> Array:
    if study.prior is not None:
        return study.prior
    if exact and sizes is None:
        return uniform_prior(study, evidence, response.operator)
    # Distance deters travellers, but not packets.
    decay = study.on_roads and (sizes is not None or evidence.counted.sum() >= FEWEST_TO_LEARN)
    return gravity_prior(study, evidence, response.operator, sizes, bool(decay))


def _exactly(setup: Setup, response: Response) -> Callable[[Divergence], FlowEstimate]:
    if (study := setup.study).congested:
        # Exact counts feel the least error in the routes.
        sharp = replace(study, settings={"gap": _SHARP_GAP} | study.settings)
        response = response_at(setup, sharp.assign(setup.prior), setup.prior)

    def fit(divergence: Divergence) -> FlowEstimate:
        return FlowEstimate(setup, fit_trips(setup, divergence, response, None))

    return fit


def _calibrated(
    setup: Setup, response: Response, progress: Progress | None
) -> Callable[[Divergence], FlowEstimate]:
    check_total(setup.evidence)
    learned, response = calibrate(setup, response, progress)
    learned = follow_if_rough(setup, learned, response)
    setup = replace(setup, calibration=learned)
    if response.trips is not None and setup.evidence.hard.any():
        response = response_at(setup, response.routing, response.trips)
    start = learned.weights * learned.dispersion

    def fit(divergence: Divergence) -> FlowEstimate:
        return FlowEstimate(setup, fit_trips(setup, divergence, response, start))

    return fit


def check_total(evidence: Measurements) -> None:
    """Refuse a total that most counts far exceed: it is in other units, not merely at odds."""
    if evidence.kinds[-1] != "total":
        return
    counts, total = evidence.count[:-1], evidence.count[-1]
    crossings = np.ones(counts.size)
    crossings[: evidence.link_rows.shape[0]] = evidence.link_rows.sum(axis=1)
    beyond = counts > 2 * total * crossings
    if 2 * beyond.sum() > np.count_nonzero(counts > 0):
        rows = evidence.labels[:-1][beyond]
        raise InfeasibleError(
            f"The counts on {listing(rows)} are far more than a total of {total:g} trips can "
            "give. Check its units, or leave it free with total=None.",
            rows,
            float(counts[beyond].max() - total),
        )
