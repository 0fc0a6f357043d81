"""Routes that can carry exact counts, where those of an equilibrium cannot.

An equilibrium fixes how each pair splits among its routes, and a small change in the trips opens
or closes a turn. So true counts may be out of reach on the routes of any other matrix. Then
routes of nearly the same cost are added, and the counts say how much each must carry.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Positions
from netrecover.divergence import ENTROPY
from netrecover.errors import InfeasibleError
from netrecover.inverse.operators import as_operator
from netrecover.inverse.problem import Problem, Solution
from netrecover.inverse.solve import solve
from netrecover.labels import listing
from netrecover.od.measurements.measurements import Measurements
from netrecover.routing.route import route
from netrecover.routing.routing import Routing

_COST_ERROR = 0.15
_DRAWS = 24
_SLACKS = (1e-2, 1e-4, 1e-6, 1e-8, 1e-10, 1e-12)
_ROUNDING = 1e-6
_PLAIN_CONFLICT = 1e-3  # the exact fit finds the cause of a larger miss quickly
_MAX_UNKNOWNS = 2_000_000
_OFF_EQUILIBRIUM = 0.002  # the share of the trips that the further routes start with


@dataclass(frozen=True, eq=False, repr=False)
class MixedRouting(Routing):
    """Each pair's trips split among several routings, with a row of `weights` for each."""

    parts: list[Routing]
    weights: Array

    @cached_property
    def matrix(self) -> sp.csc_array:  # type: ignore[override]
        return sp.csc_array(self._mixed([part.matrix for part in self.parts]))

    @property
    def link_costs(self) -> Array:
        return self.parts[0].link_costs

    def turn_rows(self, first_links: Positions, second_links: Positions) -> sp.csr_array:
        turns = [part.turn_rows(first_links, second_links) for part in self.parts]
        return sp.csr_array(self._mixed(turns))

    def _mixed(self, matrices: list[sp.sparray]) -> sp.sparray:
        return sum(m.multiply(w) for m, w in zip(matrices, self.weights, strict=True))


def expand_routes(
    problem: Problem, measurements: Measurements, equilibrium: Routing
) -> MixedRouting:
    """Routes near this equilibrium that make the problem feasible, if any do."""
    pairs = equilibrium.pairs
    parts = [equilibrium, *_near(equilibrium, min(_DRAWS, _MAX_UNKNOWNS // len(pairs) + 1))]
    shares = np.full(len(parts), _OFF_EQUILIBRIUM / (len(parts) - 1))
    shares[0] = 1 - _OFF_EQUILIBRIUM

    # An unknown for each pair on each routing. Cells' own rules are left to the fit that follows.
    rows = sp.hstack([measurements.operator(part).tosparse() for part in parts], format="csr")
    wider = problem.replace(
        operator=as_operator(rows),
        target=np.where(measurements.sd == 0, measurements.count, np.nan),
        variance=None,
        prior=np.outer(shares, problem.prior).ravel(),
        divergence=ENTROPY,
        prior_variance=None,
        floor=None,
        ceiling=None,
    )
    trips = _tightened(wider, measurements.labels).x.reshape(len(parts), -1).copy()
    trips[0, ~trips.any(axis=0)] = 1.0
    labels = equilibrium.links, equilibrium.link_table, pairs, equilibrium.network
    return MixedRouting("near equilibrium", *labels, parts, trips / trips.sum(axis=0))


def solve_closely(problem: Problem, labels: pd.Index) -> Solution:
    """Meet exact rows to six digits, or refuse. Expanded routes leave no room for more."""
    solution = _tightened(problem, labels)
    misses = _misses(problem, solution)
    if (misses > _PLAIN_CONFLICT * problem.target).any():
        return solve(problem, labels=labels)
    if (unmet := misses > _ROUNDING * problem.target).any():
        rows, most = labels[unmet], float(misses.max())
        raise InfeasibleError(
            f"{listing(rows)} are missed by up to {most:.2g}. Treat them as noisy.", rows, most
        )
    return solution


def loosened(problem: Problem, slack: float = _SLACKS[-2]) -> Problem:
    """The problem with a little noise on its exact rows."""
    noise = slack * np.where(problem.exact, problem.target, 0.0)
    return problem.replace(variance=noise if problem.variance is None else problem.variance + noise)


def _tightened(problem: Problem, labels: pd.Index) -> Solution:
    """Make the exact rows noisy, and ever less so while their misses fall."""
    counts, solution, missed = np.where(problem.exact, problem.target, 0.0), None, np.inf
    for slack in _SLACKS:
        solution = solve(loosened(problem, slack), solution, labels)
        misses = _misses(problem, solution)
        if misses.sum() > missed / 3 or (misses <= 0.01 * _ROUNDING * counts).all():
            break
        missed = misses.sum()
    assert solution is not None
    return solution


def _misses(problem: Problem, solution: Solution) -> Array:
    """Of the exact rows above zero. Those of zero are met by leaving their pairs empty."""
    return np.where(problem.exact & (problem.target > 0), abs(solution.fitted - problem.target), 0)


def _near(equilibrium: Routing, count: int) -> list[Routing]:
    """Shortest routes for travellers who misjudge each link's cost a little."""
    network: Any = equilibrium.network
    costs = equilibrium.link_costs
    errors = np.random.default_rng(0).uniform(-_COST_ERROR, _COST_ERROR, (count, costs.size))
    free = replace(network, fixed_cost=np.zeros(costs.size))
    return [route(replace(free, time=costs * (1 + e)), pairs=equilibrium.pairs) for e in errors]
