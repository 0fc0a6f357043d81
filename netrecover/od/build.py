"""From the user's tables of one time to an `OdProblem`, and on to its solution."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from netrecover.aliases import VectorLike
from netrecover.arrays import Array
from netrecover.divergence import ENTROPY, Divergence
from netrecover.errors import InputError
from netrecover.labels import listing, locate, show
from netrecover.od.capacity import check_counted_loads, check_loads
from netrecover.od.count_fit import CountFit
from netrecover.od.demand_index import ByPair
from netrecover.od.estimate import OdSolution, estimate
from netrecover.od.inputs import (
    NetworkOrRoutes,
    class_labels,
    listed_trips,
    own_graph,
    positive,
    route_inputs,
)
from netrecover.od.measurements.by_class import check_classes_told_apart
from netrecover.od.measurements.length_shares import shares_to_trips
from netrecover.od.measurements.measurements import Measurements, parse_measurements
from netrecover.od.measurements.repeats import merge_repeats
from netrecover.od.priors.cell_rules import CellOptions, cell_rules
from netrecover.od.priors.gravity import at_level, zone_sizes
from netrecover.od.priors.missing_zones import empty_ends, empty_pairs, is_better, suspected_zones
from netrecover.od.problem import OdProblem, Target


@dataclass(frozen=True, eq=False)
class OdInputs:
    """The arguments of `recover_od` for one time. `options` has those that were given.

    A `shared` prior serves several periods, and so is scaled to this one's counts.
    """

    network: NetworkOrRoutes
    counts: pd.DataFrame
    prior: ByPair | None
    options: dict[str, Any]
    exact: bool = False
    total: VectorLike | None = None
    target: Target = "matrix"
    shared: bool = False

    @property
    def classes(self) -> list[Hashable] | None:
        return class_labels(self.options.get("classes"), self.network, self.options.get("routing"))


def build_problem(inputs: OdInputs) -> OdProblem:
    """Parse every table, once."""
    options, table = dict(inputs.options), inputs.counts
    if (sizes := options.pop("sizes", None)) is not None and inputs.prior is not None:
        raise InputError("sizes make a gravity prior, so give either them or a prior.")
    cells = {name: options.pop(name, None) for name in CellOptions.__annotations__}
    routed = route_inputs(inputs.network, inputs.prior, **options)
    routes, demand, prior, hours = routed
    graph = own_graph(inputs.network, by_class="classes" in options)
    rows = parse_measurements(table, routes.base, demand, graph)
    if inputs.exact:
        rows = replace(rows, sd=np.zeros(len(rows)))
    if inputs.total is not None:
        rows = rows.with_total(positive(inputs.total, "total"))
    if prior is None or len(prior) < len(demand):
        check_classes_told_apart(rows.class_rows[rows.counted], demand.classes)
    notes: tuple[str, ...] = ()
    if prior is not None and len(prior) < len(demand):
        prior = np.resize(prior, len(demand)) * demand.routed
        prior = at_level(prior, demand, rows, rows.operator(routes.base))
        notes += ("The prior has no classes, so it was scaled to the counts of each class.",)
    elif prior is not None and inputs.shared:
        prior = at_level(prior, demand, rows, rows.operator(routes.base))
        notes += ("The prior has no periods, so it was scaled to this period's counts.",)
    sizes = None if sizes is None else zone_sizes(sizes, demand)
    rules = cell_rules(demand, prior, sizes, **cells)
    problem = OdProblem(
        routes, demand, rows, prior, sizes, rules, inputs.exact, hours, notes, inputs.target
    )
    problem = _with_rows(replace(problem, graph=graph), rows)
    if _hours_unknown(inputs, problem):
        check_counted_loads(problem)

    def fitted(rest: Measurements) -> Array:
        return _fit_of(estimate(_with_rows(problem, rest), ENTROPY)).flows

    has_level = prior is not None or (rows.kinds != "trip length").any()
    if has_level and (in_trips := shares_to_trips(rows, table, fitted)) is not rows:
        note = (
            "The bands of trip length were read as shares, of the trips that the other evidence "
            "gives."
        )
        return _with_rows(replace(problem, notes=(*notes, note)), in_trips)
    return problem


def solve_inputs(inputs: OdInputs, divergence: Divergence) -> OdSolution:
    """The estimate, made again if it shows that the prior lacks a zone."""
    solved = estimate(build_problem(inputs), divergence)
    if inputs.prior is not None and not inputs.exact:
        solved = _with_needed_zones(inputs, inputs.prior, solved) or solved
    if _hours_unknown(inputs, solved.problem) and (network := solved.problem.routes.base.network):
        flows = solved.assignment.link_flows(solved.trips).reshape(-1, len(network.links))
        check_loads(network, flows.sum(axis=0), "estimated flows")
    return solved


def _with_needed_zones(inputs: OdInputs, given: ByPair, solved: OdSolution) -> OdSolution | None:
    """The estimate with trips for the empty zones that its counts need, if there are any."""
    problem, fit = solved.problem, _fit_of(solved)
    if (pairs := empty_pairs(fit)) is None:
        return None
    prior = pd.Series(problem.prior, problem.demand.labels).loc[lambda trips: trips > 0]
    plain = {n: v for n, v in inputs.options.items() if n not in CellOptions.__annotations__}

    def with_trips(more: pd.Series) -> OdProblem:
        return build_problem(
            replace(inputs, prior=pd.concat([prior, more]), options=plain, shared=False)
        )

    if (needed := suspected_zones(fit, with_trips(pd.Series(1.0, pairs)))) is None:
        return None
    completed = estimate(with_trips(needed.trips), solved.posed.divergence)
    if not (needed.certain or is_better(_fit_of(completed), fit, needed)):
        return None
    ends, zones = empty_ends(problem)[:, needed.zones], problem.demand.zones[needed.zones]
    sides = np.select([ends.all(axis=0), ends[0]], ["from or to", "from"], "to")
    lacking = listing(f"{side} zone {show(zone)}" for side, zone in zip(sides, zones, strict=True))
    counts = listing(fit.rows.labels[needed.witnesses])
    finding = f"The prior has no trips {lacking}, but counts such as {counts} need some."
    if plain.keys() != inputs.options.keys() or _sets_to_zero(
        given, inputs.classes, needed.trips.index
    ):
        raise InputError(
            f"{finding} A zero in the prior stays zero: give those trips a rough value, or leave "
            "out the counts."
        )
    added = f"{finding} They were added to the prior by a gravity model."
    notes = tuple(dict.fromkeys([*problem.notes, *completed.problem.notes, added]))
    return replace(completed, problem=replace(completed.problem, notes=notes))


def _sets_to_zero(prior: ByPair, classes: list[Hashable] | None, pairs: pd.MultiIndex) -> bool:
    """Whether the prior lists any of these pairs, rather than leaving them out."""
    listed = listed_trips(prior, classes)[0]
    pairs = pairs if classes is None else pairs.droplevel("class")
    return listed is None or bool((locate(pairs, listed) >= 0).any())


def _hours_unknown(inputs: OdInputs, problem: OdProblem) -> bool:
    return problem.routes.congested and "period_hours" not in inputs.options


def _fit_of(solved: OdSolution) -> CountFit:
    learned = solved.calibration
    nothing = np.zeros(len(solved.problem.measurements), dtype=bool)
    return CountFit(solved, nothing if learned is None else learned.broken)


def _with_rows(problem: OdProblem, rows: Measurements) -> OdProblem:
    measurements, count_rows = merge_repeats(rows)
    return replace(problem, measurements=measurements, count_rows=count_rows)
