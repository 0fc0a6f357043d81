"""The reasons for the verdict on an estimate of flows. docs/reports.md lists the thresholds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.labels import listing
from netrecover.report.view import Finding, Grade, blemish, count, graded, percent, relative_miss
from netrecover.report.yardsticks import Yardstick
from netrecover.summary import format_value

if TYPE_CHECKING:
    from netrecover.od.result import FlowEstimate

_AIM = 0.85
_FEWEST_HELD_OUT = 8


def flow_findings(od: FlowEstimate, yardstick: Yardstick) -> Iterator[Finding]:
    """The fit, the fit out of sample, the counts left out, and what rests on the prior."""
    counts = od.counts[od.counts["kind"] != "total"].dropna(subset="count")
    used = counts[counts["status"] != "suspect"]
    determined = is_determined(od)
    if len(used):
        yield fit_finding(used["flow"].to_numpy(), used["count"].to_numpy(), yardstick)
    if not determined:
        yield _held_out(used.dropna(subset="held_out"), yardstick)
    yield from _odd_counts(od, len(counts))
    yield from _coverage(od, determined)
    yield from _checks(od, yardstick)


def is_determined(od: FlowEstimate) -> bool:
    """Whether there are as many independent counts as pairs that may have trips."""
    return od.rank is not None and od.rank >= int((od.prior[od.routing.routed] > 0).sum())


def fit_finding(flows: Array, counts: Array, yardstick: Yardstick) -> Finding:
    """How many of the counts are met, and how closely."""
    met, miss = int((yardstick(flows, counts) < 5).sum()), relative_miss(flows, counts)
    share = met / counts.size
    grade = Grade.GOOD if share > _AIM else Grade.DOUBTFUL if share >= 0.6 else Grade.POOR
    return Finding(
        max(grade, graded(miss, 0.15, 0.3)),
        f"The flows match {met:,} of the {count(counts.size, 'count')} used ({percent(share)}) "
        f"{yardstick.rule}; the aim is over {_AIM:.0%}. "
        + ("Each is met exactly." if miss < 1e-7 else f"On average they miss by {percent(miss)}."),
    )


def _held_out(tried: pd.DataFrame, yardstick: Yardstick) -> Finding:
    if len(tried) < _FEWEST_HELD_OUT:
        return Finding(
            Grade.DOUBTFUL,
            "Too few counts were held back to test the estimate. Many matrices match the same "
            "counts, so a close match is no proof.",
        )
    flows, counts = tried["held_out"].to_numpy(), tried["count"].to_numpy()
    share, miss = float(np.mean(yardstick(flows, counts) < 5)), relative_miss(flows, counts)
    short = yardstick.by_geh and share <= _AIM
    return Finding(
        max(graded(miss, 0.2, 0.5), Grade.DOUBTFUL if short else Grade.GOOD),
        f"Predicted from the other counts alone, a count is missed by {percent(miss)} on average, "
        f"and {percent(share)} are matched {yardstick.rule}"
        + (f"; the aim is over {_AIM:.0%}." if short else "."),
    )


def _odd_counts(od: FlowEstimate, total: int) -> Iterator[Finding]:
    for labels, text in (
        (od.suspects, "Left out as broken"),
        (od.unused, "Not met, since no route with trips passes there"),
    ):
        if len(labels):
            yield Finding(
                blemish(len(labels) / max(total, 1), 0.05, 0.25),
                f"{text}: {len(labels):,} of {count(total, 'count')} ({listing(labels, 4)}).",
            )


def _coverage(od: FlowEstimate, determined: bool) -> Iterator[Finding]:
    flows = od.x
    trips = flows.sum() or 1.0
    if determined:
        yield Finding(Grade.GOOD, "The counts alone determine the flow of every pair in use.")
    elif not od.prior_given:
        yield Finding(
            Grade.DOUBTFUL,
            "No prior matrix was given, and the counts do not determine every flow, so the split "
            "among pairs rests on an assumed pattern.",
        )
    if len(od.unseen):
        share = flows.iloc[flows.index.get_indexer(od.unseen)].sum() / trips
        yield Finding(
            blemish(share, 0.5),
            f"No count sees {percent(share)} of the trips ({count(len(od.unseen), 'pair')}), so "
            "those rest on the prior.",
        )
    if len(od.unrouted):
        share = od.unrouted.sum() / od.prior.sum()
        yield Finding(
            blemish(share, 0.01, 0.1),
            f"No route exists for {percent(share)} of the prior's trips: check the network.",
        )


def _checks(od: FlowEstimate, yardstick: Yardstick) -> Iterator[Finding]:
    """What the validation table adds: the fit once re-assigned, and the change to the prior."""
    met = od.validation["met"].dropna().astype(bool)
    of_fit = met[met.index.str.startswith(("Links", "Turns", "Screenlines"))]
    if yardstick.by_geh and not of_fit.all():
        failed = "; ".join(name.removesuffix(", %") for name in of_fit.index[~of_fit])
        yield Finding(Grade.DOUBTFUL, f"Under the validation guideline: {failed}.")
    if not od.prior_given or not od.prior.any():
        return
    of_change = met.drop(of_fit.index).loc[lambda rest: ~rest.index.str.startswith("Held-out")]
    before, after = od.prior.sum(), od.x.sum()
    text = (
        f"The total went from {format_value(before)} in the prior to {format_value(after)} "
        f"({after / before - 1:+z.1%})."
    )
    if not of_change.all():
        text += (
            f" The matrix moved further than {(~of_change).sum()} of {len(of_change)} guidelines "
            "on change allow, which a formal appraisal must explain."
        )
    yield Finding(Grade.NOTE, text)
