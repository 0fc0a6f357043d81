"""The summary of an estimate of flows."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from netrecover.labels import listing
from netrecover.od.estimate import SETTLED, OdSolution
from netrecover.od.tables import FlowTables
from netrecover.summary import Summary

_MAX_LISTED = 10
_FEWEST_TO_VALIDATE = 8


def summarise(od: FlowTables, solved: OdSolution) -> Summary:
    """The fit, the validation, and every count or pair that needs a second look."""
    tables = {}
    flagged = od.counts[od.counts["status"] != "ok"]
    if len(flagged):
        order = np.lexsort((-flagged["geh"], flagged["status"] == "conflict"))[:_MAX_LISTED]
        tables["Counts to check"] = flagged.iloc[order][["count", "flow", "status"]]
    if (
        solved.problem.routes.on_roads
        and len(od.counts) >= _FEWEST_TO_VALIDATE
        and len(od.validation)
    ):
        tables["Validation (TAG M3.1, hourly flows)"] = od.validation.round(3)
    top = np.argsort(-solved.trips, kind="stable")[:_MAX_LISTED]
    caption = "Flows" if top.size == len(od.routing.pairs) else "Largest flows"
    tables[caption] = pd.DataFrame({"prior": od.prior.iloc[top], "flow": od.x.iloc[top]})
    return Summary("Origin-destination flows", _facts(od, solved), tables, _notes(od, solved))


def _facts(od: FlowTables, solved: OdSolution) -> dict[str, Any]:
    problem, learned = solved.problem, solved.calibration
    kinds = od.counts["kind"].value_counts(sort=False)
    uniform = np.isin(problem.prior, [0, problem.prior.max()]).all()
    made = "" if od.prior_given else "uniform " if uniform else "gravity "
    free = np.count_nonzero(np.less(*solved.posed.unknown_limits()))
    facts: dict[str, Any] = {
        "Routing": od.routing.method,
        "Divergence": str(od.divergence),
        "Zones": len(od.routing.zones),
        "Pairs": len(od.routing.pairs),
        "Measurements": ", ".join(f"{n:,} {kind}{'s' * (n > 1)}" for kind, n in kinds.items()),
        "Independent measurements": (
            f"{'not counted' if od.rank is None else f'{od.rank:,}'} for {free:,} unknowns"
        ),
        "Trips": solved.trips.sum(),
        f"Trips in the {made}prior": problem.prior.sum(),
    }
    counts = od.counts[(od.counts["status"] != "suspect") & (od.counts["kind"] != "total")]
    for name, column in (("Fit", "flow"), ("Held-out fit", "held_out")):
        rows = counts.dropna(subset=["count", column])
        if rows["count"].any():
            error = np.sqrt(np.mean(((rows[column] - rows["count"]) / rows["count"].mean()) ** 2))
            facts[f"{name}: RMSE, % of the mean count"] = round(100 * error, 2)
    if learned is not None and learned.patterns.loadings:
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
    if len(od.unseen):
        notes.append(
            f"No count sees {len(od.unseen):,} of the pairs, so their flows rest on the prior: "
            f"{listing(od.unseen)}."
        )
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
