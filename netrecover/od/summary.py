"""The summary of an estimate of flows."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from netrecover.labels import listing
from netrecover.od.count_fit import CountFit
from netrecover.od.estimate import SETTLED, OdSolution
from netrecover.od.findings import overall
from netrecover.od.learned_costs import changed_roads
from netrecover.od.tables import FlowTables
from netrecover.od.validation import rmse
from netrecover.summary import Summary
from netrecover.verdict import Finding, Grade

CHANGED_ROADS = "Roads whose cost changed most"
_MAX_LISTED = 10
_MAX_FLAGGED = 20
_MAX_ROADS = 6
_FEWEST_TO_VALIDATE = 8


def summarise(od: FlowTables, fit: CountFit, findings: list[Finding]) -> Summary:
    """The verdict, the fit, the validation, and every count or pair that needs a second look."""
    solved, counts, tables = fit.solved, od.counts, {}
    learned, network = solved.network, solved.problem.routes.base.network
    if len(od.classes):
        tables["Trips by class"] = _by_class(od)
    if len(flagged := counts[counts["status"] != "ok"]):
        rank = flagged["status"].map(["suspect", "unused", "conflict"].index)
        order = np.lexsort((-flagged["geh"], rank))[:_MAX_FLAGGED]
        some = f" ({order.size} of {len(flagged):,})" * (order.size < len(flagged))
        tables[f"Counts to check{some}"] = flagged.iloc[order][
            ["count", "flow", "status", "reason"]
        ]
    if solved.problem.routes.on_roads and len(counts) >= _FEWEST_TO_VALIDATE and len(od.validation):
        tables["Validation (TAG M3.1, hourly flows)"] = _validation(od, fit.costs_learned)
    if fit.costs_learned and learned is not None and network is not None:
        moved = od.routing.link_flows(solved.trips) - fit.routing_as_given.link_flows(solved.trips)
        moved = moved.reshape(-1, len(network.links)).sum(axis=0)
        if len(roads := changed_roads(network, learned, moved)):
            tables[CHANGED_ROADS] = roads.head(_MAX_ROADS)
    top = np.argsort(-solved.trips, kind="stable")[:_MAX_LISTED]
    caption = "Flows" if top.size == solved.trips.size else "Largest flows"
    tables[caption] = pd.DataFrame({"prior": od.prior.iloc[top], "flow": od.x.iloc[top]})
    facts, notes = _facts(od, fit), _notes(od, solved)
    return Summary("Origin-destination flows", facts, tables, notes, opening=opening(findings))


def opening(findings: list[Finding]) -> list[str]:
    """A paragraph of the verdict with the reasons for any doubt, and one of the other findings."""
    verdict = overall(findings)
    reasons = sorted(findings, key=lambda finding: -finding.grade)
    grave = [reason.text for reason in reasons if reason.grade > Grade.GOOD]
    headline = f"Verdict: {verdict.grade.name.lower()}. {verdict.text}"
    paragraphs = [headline, *grave], [reason.text for reason in reasons[len(grave) :]]
    return [" ".join(sentences) for sentences in paragraphs if sentences]


def main_checks(checks: pd.DataFrame) -> pd.DataFrame:
    """The validation in brief, where that of each class or period would run to pages."""
    return checks[checks.index.str.contains("GEH|RMSE|creenlines|Cells: R")]


def _by_class(od: FlowTables) -> pd.DataFrame:
    trips = pd.DataFrame({"prior": od.prior, "flow": od.x})
    return trips.groupby(level="class", sort=False).sum()


def _validation(od: FlowTables, costs_learned: bool) -> pd.DataFrame:
    checks = main_checks(od.validation) if len(od.classes) > 1 else od.validation
    names = {"prior": "prior", "on_given_costs": "on given costs", "value": "estimate"}
    if not costs_learned:
        del names["on_given_costs"]
    return checks[[*names, "guideline", "met"]].rename(columns=names).round(3)


def _facts(od: FlowTables, fit: CountFit) -> dict[str, Any]:
    solved, rows = fit.solved, fit.rows
    problem, kinds = solved.problem, pd.Series(rows.kinds).value_counts(sort=False)
    uniform = np.isin(problem.prior, [0, problem.prior.max()]).all()
    made = "" if od.prior_given else "uniform " if uniform else "gravity "
    free = np.count_nonzero(np.less(*solved.posed.unknown_limits()))
    facts: dict[str, Any] = {"Routing": od.routing.method}
    if problem.routes.follows_costs:
        facts["Link costs"] = "learned" if fit.costs_learned else "as given"
    facts |= {
        "Divergence": str(od.divergence),
        "Zones": len(problem.demand.zones),
        "Pairs": len(problem.demand) // max(len(od.classes), 1),
        "Measurements": ", ".join(f"{n:,} {kind}{'s' * (n > 1)}" for kind, n in kinds.items()),
    }
    if len(rows) > len(problem.measurements):
        facts["Places, once repeats are averaged"] = len(problem.measurements)
    if fit.broken.any() or fit.unused.any() or len(rows) >= _FEWEST_TO_VALIDATE:
        facts["Counts"] = (
            f"{fit.used.sum():,} used, {fit.broken.sum():,} broken, {fit.unused.sum():,} unused"
        )
    if od.yardstick.by_geh and (problem.routes.on_roads or od.period_hours != 1):
        per_hour = f"; GEH is of count / {od.period_hours:g}" * (od.period_hours != 1)
        facts["The counts cover"] = od.yardstick.period + per_hour
    if (snapped := rows.snap_distance[~np.isnan(rows.snap_distance)]).size:
        facts["Distance from a count to its link"] = (
            f"median {np.median(snapped):,.3g}, greatest {snapped.max():,.3g}"
        )
    facts |= {
        "Independent measurements": (
            f"{'not counted' if od.rank is None else f'{od.rank:,}'} for {free:,} unknowns"
        ),
        "Trips": solved.trips.sum(),
        f"Trips in the {made}prior": problem.prior.sum(),
    }
    fits = {"Prior's fit": fit.prior_flows, "Fit": fit.flows, "Held-out fit": fit.held_out}
    for name, flows in fits.items():
        if (counts := rows.count[scored := fit.used & ~np.isnan(flows)]).any():
            facts[f"{name}: RMSE, % of the mean count"] = round(rmse(flows[scored], counts), 2)
    if solved.calibration is not None and fit.used.sum() >= _FEWEST_TO_VALIDATE:
        facts["Error of a usual count, %"] = round(100 * od.count_error, 2)
    facts["Divergence from the prior"] = od.distance
    facts["Normalised entropy"] = od.normalized_entropy
    return facts


def _notes(od: FlowTables, solved: OdSolution) -> list[str]:
    notes = list(solved.problem.notes)
    if len(od.suspects):
        notes.append(f"These counts look broken, and were left out: {listing(od.suspects, 20)}.")
    if len(od.conflicts):
        notes.append(
            f"These counts conflict, so the estimate lies between them: {listing(od.conflicts)}."
        )
    if len(od.unused):
        notes.append(f"No route with trips crosses these counts: {listing(od.unused, 20)}.")
    if len(lost := od.unrouted):
        notes.append(
            f"The prior has {lost.sum():,.6g} trips between zones that no route joins. They are "
            f"kept, and are on no link: {listing(lost.index)}."
        )
    elif len(od.routing.unrouted):
        notes.append(f"No route joins these pairs: {listing(od.routing.unrouted)}.")
    demand = solved.problem.demand
    if od.prior_given and len(
        empty := demand.zones[~demand.trip_ends(solved.problem.prior).any(axis=0)]
    ):
        notes.append(f"The prior has no trips for these zones, so they get none: {listing(empty)}.")
    if len(od.unseen):
        notes.append(f"No count sees these pairs: {listing(od.unseen)}.")
    if (learned := solved.calibration) is not None and od.prior_given:
        notes += _corrections(learned.corrections)
    if solved.change > SETTLED:
        notes.append(
            f"The routes had not settled: re-assigning the estimate moves the counted flows by "
            f"{solved.change:.1%}. The validation shows the re-assigned flows."
        )
    return notes


def _corrections(corrections: dict[str, float]) -> list[str]:
    largest = sorted(corrections.items(), key=lambda item: -item[1])[:4]
    named = [f"{name} ({size:.0%})" for name, size in largest if size >= 0.02]
    return [f"The prior was corrected most for: {', '.join(named)}."] if named else []
