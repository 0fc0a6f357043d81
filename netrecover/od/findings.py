"""The verdict on an estimate of flows, and its reasons. docs/reports.md lists the thresholds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.labels import listing, show
from netrecover.od.tables import FlowTables
from netrecover.od.yardstick import Yardstick
from netrecover.summary import format_value
from netrecover.verdict import Finding, Grade, blemish, count, graded, percent, relative_miss

HEADLINES = {
    Grade.GOOD: "The flows agree with the counts.",
    Grade.DOUBTFUL: "Use these flows with care.",
    Grade.POOR: "Do not rely on these flows as they stand.",
}
_AIM = 0.85
_FEWEST_HELD_OUT = 8
_UNMOVED = 0.005


def overall(findings: Iterable[Finding]) -> Finding:
    """The worst grade among the findings, with its headline."""
    grade = max([Grade.GOOD, *(finding.grade for finding in findings)])
    return Finding(grade, HEADLINES[grade])


def flow_findings(od: FlowTables, on_given_costs: Array | None) -> Iterator[Finding]:
    """The fit, the fit out of sample, the counts left out, and what rests on the prior.

    `on_given_costs` has the counts' flows without the learned costs, if any were learned.
    """
    counts, yardstick = od.counts, od.yardstick
    valued = (counts["kind"] != "total") & counts["count"].notna()
    is_used = (valued & ~counts["status"].isin(["suspect", "unused"])).to_numpy()
    used, determined = counts[is_used], is_determined(od)
    if len(used):
        values = used["count"].to_numpy()
        yield fit_finding(used["flow"].to_numpy(), values, yardstick)
        if on_given_costs is not None:
            yield from _given_costs(on_given_costs[is_used], used, yardstick)
    if not determined:
        yield _held_out(used.dropna(subset="held_out"), yardstick)
    yield from _odd_counts(counts[valued])
    yield from _coverage(od, determined)
    yield from _checks(od)


def is_determined(od: FlowTables) -> bool:
    """Whether there are as many independent counts as pairs that may have trips."""
    return od.rank is not None and od.rank >= int((od.prior[od.routing.routed] > 0).sum())


def fit_finding(flows: Array, counts: Array, yardstick: Yardstick) -> Finding:
    """How many of the counts are matched, and how closely."""
    met, miss = int(yardstick.met(flows, counts).sum()), relative_miss(flows, counts)
    share = met / counts.size
    grade = Grade.GOOD if share > _AIM else Grade.DOUBTFUL if share >= 0.6 else Grade.POOR
    return Finding(
        max(grade, graded(miss, 0.15, 0.3)),
        f"The flows match {met:,} of the {count(counts.size, 'count')} used ({percent(share)}) "
        f"{yardstick.rule}; the aim is over {_AIM:.0%}. "
        + ("Each is met exactly." if miss < 1e-7 else f"On average they miss by {percent(miss)}."),
    )


def _unseen_change(od: FlowTables) -> str:
    """What became of the pairs that no count sees, as the end of a sentence."""
    unseen = od.x.index.get_indexer(od.unseen)
    prior, flows = od.prior.iloc[unseen], od.x.iloc[unseen]
    if (moved := abs(flows - prior).sum() / prior.sum()) < _UNMOVED:
        return "those rest on the prior" if od.prior_given else "those follow the assumed pattern"
    return (
        "those were adjusted in step with similar pairs that are counted, by "
        f"{percent(moved)} on average"
    )


def _given_costs(flows: Array, used: pd.DataFrame, yardstick: Yardstick) -> Iterator[Finding]:
    counts = used["count"].to_numpy()
    given, learned = (yardstick.met(f, counts).mean() for f in (flows, used["flow"].to_numpy()))
    if given < learned - 0.02:
        yield Finding(
            Grade.NOTE,
            f"That fit uses link costs learned from the counts. On the costs as given, the matrix "
            f"matches {percent(given)}: use the learned network with it, or estimate with the "
            'target "counts".',
        )


def _held_out(tried: pd.DataFrame, yardstick: Yardstick) -> Finding:
    if len(tried) < _FEWEST_HELD_OUT:
        return Finding(
            Grade.DOUBTFUL,
            "Too few counts were held back to test the estimate. Many matrices match the same "
            "counts, so a close match is no proof.",
        )
    flows, counts = tried["held_out"].to_numpy(), tried["count"].to_numpy()
    share, miss = float(np.mean(yardstick.met(flows, counts))), relative_miss(flows, counts)
    short = yardstick.by_geh and share <= _AIM
    return Finding(
        max(graded(miss, 0.2, 0.5), Grade.DOUBTFUL if short else Grade.GOOD),
        f"Predicted from the other counts alone, a count is missed by {percent(miss)} on average, "
        f"and {percent(share)} are matched {yardstick.rule}"
        + (f"; the aim is over {_AIM:.0%}." if short else "."),
    )


def _odd_counts(counts: pd.DataFrame) -> Iterator[Finding]:
    for status, text in (("suspect", "Left out as broken"), ("unused", "Not used")):
        if len(odd := counts[counts["status"] == status].sort_values("geh", ascending=False)):
            others = f"; also {listing(odd.index[1:], 3)}" * (len(odd) > 1)
            yield Finding(
                blemish(len(odd) / len(counts), 0.05, 0.25),
                f"{text}: {len(odd):,} of {count(len(counts), 'count')} "
                f"({show(odd.index[0])}: {odd['reason'].iloc[0]}{others}).",
            )


def _coverage(od: FlowTables, determined: bool) -> Iterator[Finding]:
    flows = od.x
    if determined:
        yield Finding(Grade.GOOD, "The counts alone determine the flow of every pair in use.")
    elif not od.prior_given:
        yield Finding(
            Grade.DOUBTFUL,
            "No prior matrix was given, and the counts do not determine every flow, so the split "
            "among pairs rests on an assumed pattern.",
        )
    if len(od.unseen):
        share = flows.iloc[flows.index.get_indexer(od.unseen)].sum() / (flows.sum() or 1.0)
        yield Finding(
            blemish(share, 0.5),
            f"No count sees {percent(share)} of the trips ({count(len(od.unseen), 'pair')}), so "
            f"{_unseen_change(od)}.",
        )
    if len(od.unrouted):
        share = od.unrouted.sum() / od.prior.sum()
        yield Finding(
            blemish(share, 0.01, 0.1),
            f"No route exists for {percent(share)} of the prior's trips: check the network.",
        )


def _checks(od: FlowTables) -> Iterator[Finding]:
    """What the validation table adds: the fit once re-assigned, and the change to the prior."""
    checks = od.validation.dropna(subset="met")
    met = checks["met"].astype(bool)
    if od.yardstick.by_geh and len(failed := checks.index[~met & (checks["topic"] == "fit")]):
        names = "; ".join(name.removesuffix(", %") for name in failed[:4])
        more = f"; and {len(failed) - 4} more" * (len(failed) > 4)
        yield Finding(Grade.DOUBTFUL, f"Short of the validation guideline: {names}{more}.")
    if not od.prior_given or not od.prior.any():
        return
    of_change, before, after = met[checks["topic"] == "change"], od.prior.sum(), od.x.sum()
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
