"""The maximum-entropy route flows behind given link flows, which meet Bar-Gera's proportionality.

Many route flows add up to the same link flows. Those of greatest entropy give each route a
share in proportion to the product of its links' weights, with one weight per link for all
pairs. The logarithms of the weights are the multipliers of the link flows.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from netrecover.arrays import Array
from netrecover.compiled import kernel
from netrecover.inverse.solver.newton import Objective, Point, minimize
from netrecover.parallel import in_threads
from netrecover.routing.equilibrium.choices import Choices

# The fit may take as many products with the Hessian as visit this many entries, within limits.
_WORK = 60_000_000
_LEAST_PRODUCTS, _MAX_PRODUCTS = 100, 1500
_MAX_STEPS = 40
_LONGEST_STEP = 5.0


class _Part:
    """One thread's graph of choices, with the logit odds of its entries at some link costs."""

    def __init__(self, choices: Choices, costs: Array) -> None:
        self.graph = choices.links, choices.tails, choices.heads
        self.supply, self.work = choices.supply, choices.links.size
        least = np.full(self.supply.size, np.inf)
        _least_costs.sized(self.work)(*self.graph, costs, least)
        self.odds = np.exp(least[choices.tails] - least[choices.heads] - costs[choices.links])
        self.target = np.bincount(choices.links, choices.flows, costs.size)
        self.scratch = np.zeros((2, self.supply.size))

    def spread(self, weights: Array) -> _Spread:
        sums, totals = np.zeros(self.supply.size), np.zeros(weights.size)
        shares, flows = np.empty((2, self.work))
        given = *self.graph, self.odds, weights, self.supply.copy()
        with np.errstate(all="ignore"):  # which a thread does not inherit from the line search
            _spread.sized(self.work)(*given, sums, shares, flows, totals)
            return _Spread(self, shares, flows, totals, float(self.supply @ np.log(sums)))


class _Spread(NamedTuple):
    """A part's trips at some weights: by entry, by link, and their term of the dual."""

    part: _Part
    shares: Array
    flows: Array
    totals: Array
    value: float

    def covariance(self, values: Array) -> Array:
        part, total = self.part, np.zeros(values.size)
        given = *part.graph, self.shares, self.flows, values, *part.scratch
        _covariance.sized(part.work)(*given, total)
        return total


class _EntropyDual(Objective):
    """The dual of greatest entropy, where a link's flow yields by `give` per unit multiplier."""

    def __init__(self, graphs: list[Choices], costs: Array, give: Array) -> None:
        self.parts = in_threads(lambda choices: _Part(choices, costs), graphs)
        self.target = np.sum([part.target for part in self.parts], axis=0)
        self.give, self.products = give, 0

    def evaluate(self, position: Array) -> Point:
        weights, yielded = np.exp(position), self.give * position
        spreads = in_threads(lambda part: part.spread(weights), self.parts)
        gradient = sum(spread.totals for spread in spreads) - self.target + yielded
        value = sum(spread.value for spread in spreads) + position @ (yielded / 2 - self.target)
        size = (1 + np.abs(position)) @ self.target
        error = np.abs(gradient).sum() / self.target.sum()
        return Point(position, value, gradient, error, size, spreads)

    def direction(self, point: Point) -> Array:
        from scipy.sparse.linalg import LinearOperator, cg

        spreads = point.state
        totals = sum(spread.totals for spread in spreads)
        # Damping by the gradient keeps the steps short on routes that are being emptied.
        ridge = self.give + np.abs(point.gradient)
        shape, diagonal = (ridge.size, ridge.size), totals + ridge

        def product(values: Array) -> Array:
            self.products += 1
            return sum(in_threads(lambda each: each.covariance(values), spreads), ridge * values)

        hessian = LinearOperator(shape, product, dtype=float)
        scaling = LinearOperator(shape, lambda values: values / diagonal, dtype=float)
        # Far from the optimum, many rough steps gain more than a few exact ones.
        most = 15 + self.products // 8
        return cg(hessian, -point.gradient, rtol=0.2, maxiter=most, M=scaling)[0]

    def longest_step(self, point: Point, direction: Array) -> float:
        return min(1.0, _LONGEST_STEP / np.abs(direction).max())


def likeliest_flows(
    graphs: list[Choices], costs: Array, give: Array, tolerance: float
) -> list[Array]:
    """Each graph's flows in proportion, such that they add up to nearly the same link flows.

    The fit starts from logit shares at `costs`. It may stop short of `tolerance`: the shares
    are in proportion after any step, and the caller checks the gap of the flows that they give.
    """
    dual = _EntropyDual(graphs, costs, give)
    budget = np.clip(_WORK // sum(part.work for part in dual.parts), _LEAST_PRODUCTS, _MAX_PRODUCTS)

    def spent(point: Point) -> bool:
        return bool(dual.products >= budget)

    outcome = minimize(dual, np.zeros(costs.size), tolerance, _MAX_STEPS, spent)
    return [spread.flows for spread in outcome.point.state]


@kernel
def _least_costs(
    links: NDArray, tails: NDArray, heads: NDArray, costs: Array, least: Array
) -> None:
    least[0] = 0.0
    for entry in range(links.size):
        least[tails[entry]] = min(least[tails[entry]], costs[links[entry]] + least[heads[entry]])


@kernel
def _spread(
    links: NDArray,
    tails: NDArray,
    heads: NDArray,
    odds: Array,
    weights: Array,
    passing: Array,
    sums: Array,
    shares: Array,
    flows: Array,
    totals: Array,
) -> None:
    """Share trips by the product along a route of the entries' odds and the links' weights."""
    sums[0] = 1.0
    for entry in range(links.size):
        shares[entry] = odds[entry] * weights[links[entry]] * sums[heads[entry]]
        sums[tails[entry]] += shares[entry]
    for entry in range(links.size - 1, -1, -1):
        shares[entry] /= sums[tails[entry]]
        flows[entry] = passing[tails[entry]] * shares[entry]
        passing[heads[entry]] += flows[entry]
        totals[links[entry]] += flows[entry]


@kernel
def _covariance(
    links: NDArray,
    tails: NDArray,
    heads: NDArray,
    shares: Array,
    flows: Array,
    values: Array,
    ahead: Array,
    behind: Array,
    totals: Array,
) -> None:
    """Add, summed over trips, the covariance of each link's use with a route's sum of `values`."""
    running, last = 0.0, tails[0]
    for entry in range(links.size):
        tail = tails[entry]
        running = running if tail == last else 0.0
        running += shares[entry] * (values[links[entry]] + ahead[heads[entry]])
        ahead[tail], behind[tail], last = running, 0.0, tail
    for back in range(links.size):
        late = np.uint64(links.size - 1 - back)
        link, tail, head = links[late], tails[late], heads[late]
        innovation = values[link] + ahead[head] - ahead[tail]
        change = shares[late] * behind[tail] + flows[late] * innovation
        behind[head] += change
        totals[link] += change
