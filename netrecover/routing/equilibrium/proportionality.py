"""The maximum-entropy route flows behind given link flows, which meet Bar-Gera's proportionality.

Many route flows add up to the same link flows. Those of greatest entropy give each route a
share in proportion to the product of its links' weights, with one weight per link for all
pairs. The logarithms of the weights are the multipliers of the link flows.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from netrecover.arrays import Array
from netrecover.compiled import kernel
from netrecover.inverse.solver.newton import Objective, Point, minimize
from netrecover.parallel import in_threads
from netrecover.routing.equilibrium.bush_update import Entries, Roads

_MAX_STEPS = 14
# Conjugate gradients take 20 to 150 products a step: as many as visit this many entries.
_ENTRIES_PER_STEP = 100_000_000
_LONGEST_STEP = 5.0
# Parts of this size stay in cache, and give the threads their work.
_ENTRIES_PER_PART = 100_000


@dataclass(frozen=True)
class Choices:
    """The cores of some bushes as one acyclic graph. Its node 0 stands for wherever routes rejoin.

    Attributes
    ----------
    links, tails, heads
        Per entry: the network's link, and its ends in this graph.
    supply
        The trips that enter at each node of this graph.
    """

    links: NDArray[np.uint32]
    tails: NDArray[np.uint32]
    heads: NDArray[np.uint32]
    supply: Array

    @classmethod
    def of(cls, core: Entries, roads: Roads) -> Choices:
        tails, heads = np.empty_like(core.links), np.empty_like(core.links)
        _renumber.sized(tails.size)(*core[:2], *roads[:2], roads.through.size, tails, heads)
        size = int(tails.max(initial=0)) + 1
        supply = np.bincount(tails, core.flows, size) - np.bincount(heads, core.flows, size)
        return cls(core.links, tails, heads, np.maximum(supply, 0))

    def detours(self, costs: Array) -> Array:
        """What each entry adds to the cost of the cheapest route from its tail."""
        least = np.full(self.supply.size, np.inf)
        _least_costs.sized(self.links.size)(self.links, self.tails, self.heads, costs, least)
        return costs[self.links] + least[self.heads] - least[self.tails]

    def spread(self, odds: Array, weights: Array) -> tuple[Array, Array, Array, Array]:
        """Share trips by the product along a route of the entries' odds and the links' weights.

        Gives the sum of the products from each node, each entry's share of the trips at its
        tail, its flow, and the link flows.
        """
        sums, totals = np.zeros(self.supply.size), np.zeros(weights.size)
        shares, flows = np.empty(odds.size), np.empty(odds.size)
        given = self.links, self.tails, self.heads, odds, weights, self.supply.copy()
        _spread.sized(odds.size)(*given, sums, shares, flows, totals)
        return sums, shares, flows, totals

    def covariance(self, shares: Array, flows: Array, values: Array) -> Array:
        """Summed over trips, the covariance of each link's use with a route's sum of `values`."""
        totals = np.zeros(values.size)
        given = self.links, self.tails, self.heads, shares, flows, values
        _covariance.sized(flows.size)(*given, self.supply.size, totals)
        return totals

    def swaps(self, flows: Array, links: int) -> sp.csr_array:
        """The sum of `w z z'` over the detours in use, links by links.

        A detour takes a lesser exit from a fork, and then the main ones until it meets the main
        route. `z` is 1 on its links and -1 on those it avoids, and `w` is `f g / (f + g)` for
        the flows on the two exits.
        """
        order = np.lexsort((flows, self.tails))
        heaviest = order[np.diff(self.tails[order], append=0) != 0]
        main = np.zeros(self.supply.size, np.intp)
        main[self.tails[heaviest]] = heaviest
        away = np.flatnonzero((flows > 0) & (main[self.tails] != np.arange(flows.size)))
        rivals = main[self.tails[away]]
        sizes = np.sqrt(flows[away] * flows[rivals] / (flows[away] + flows[rivals]))

        rows, ends = np.arange(away.size), self.heads[np.stack([away, rivals])]
        steps = [(rows, away, sizes), (rows, rivals, -sizes)]
        while (rows := rows[ends[0, rows] != ends[1, rows]]).size:
            side = np.argmax(ends[:, rows], axis=0)  # the one that is farther from the end
            entries = main[ends[side, rows]]
            ends[side, rows] = self.heads[entries]
            steps.append((rows, entries, sizes[rows] * (1 - 2 * side)))
        rows, entries, values = map(np.concatenate, zip(*steps, strict=True))
        detours = sp.csr_array((values, (rows, self.links[entries])), shape=(away.size, links))
        return sp.csr_array(detours.T @ detours)


class _EntropyDual(Objective):
    """The dual of greatest entropy, where a link's flow yields by `give` per unit multiplier."""

    def __init__(self, core: Entries, roads: Roads, costs: Array, give: Array) -> None:
        self.parts = in_threads(lambda part: Choices.of(part, roads), core.split(_ENTRIES_PER_PART))
        self.odds = in_threads(lambda part: np.exp(-part.detours(costs)), self.parts)
        self.target, self.give = np.bincount(core.links, core.flows, costs.size), give
        self.products = int(np.clip(_ENTRIES_PER_STEP // core.links.size, 20, 150))

    def evaluate(self, position: Array) -> Point:
        weights, yielded = np.exp(position), self.give * position
        spread = in_threads(
            lambda k: self.parts[k].spread(self.odds[k], weights), range(len(self.parts))
        )
        sums, shares, flows, loads = zip(*spread, strict=True)
        terms = [part.supply @ np.log(total) for part, total in zip(self.parts, sums, strict=True)]
        totals = np.sum(loads, axis=0)
        gradient = totals - self.target + yielded
        value = sum(terms) + position @ (yielded / 2 - self.target)
        size = (1 + np.abs(position)) @ self.target
        error = np.abs(gradient).sum() / self.target.sum()
        return Point(position, value, gradient, error, size, (shares, flows, totals))

    def direction(self, point: Point) -> Array:
        from scipy.sparse.linalg import LinearOperator, cg

        shares, flows, totals = point.state
        # Damping by the gradient keeps the steps short on routes that are being emptied.
        ridge = self.give + 0.3 * np.abs(point.gradient)
        shape, diagonal = (ridge.size, ridge.size), totals + ridge

        def product(values: Array) -> Array:
            def covariance(k: int) -> Array:
                return self.parts[k].covariance(shares[k], flows[k], values)

            return sum(in_threads(covariance, range(len(self.parts))), ridge * values)

        hessian = LinearOperator(shape, product, dtype=float)
        scaling = LinearOperator(shape, lambda values: values / diagonal, dtype=float)
        return cg(hessian, -point.gradient, rtol=0.2, maxiter=self.products, M=scaling)[0]

    def longest_step(self, point: Point, direction: Array) -> float:
        return min(1.0, _LONGEST_STEP / np.abs(direction).max())


def likeliest_flows(
    core: Entries, roads: Roads, costs: Array, give: Array, tolerance: float
) -> Array:
    """Flows on the entries that are in proportion, and add up to nearly the same link flows.

    The fit starts from logit shares at `costs`. It may stop short of `tolerance`: the shares
    are in proportion after any step, and the caller checks the gap of the flows that they give.
    """
    outcome = minimize(
        _EntropyDual(core, roads, costs, give), np.zeros(costs.size), tolerance, _MAX_STEPS
    )
    return np.concatenate(outcome.point.state[1])


@kernel
def _renumber(
    starts: NDArray,
    links: NDArray,
    tails: NDArray,
    heads: NDArray,
    nodes: int,
    new_tails: NDArray,
    new_heads: NDArray,
) -> None:
    number, count = np.zeros(nodes, np.int64), 0
    for bush in range(starts.size - 1):
        before = count  # numbers up to this one belong to earlier bushes
        for entry in range(starts[bush], starts[bush + 1]):
            tail, head = tails[links[entry]], heads[links[entry]]
            if number[tail] <= before:
                count += 1
                number[tail] = count
            new_tails[entry] = count
            new_heads[entry] = number[head] if number[head] > before else 0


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
    nodes: int,
    totals: Array,
) -> None:
    ahead, behind = np.zeros(nodes), np.zeros(nodes)
    for entry in range(links.size):
        ahead[tails[entry]] += shares[entry] * (values[links[entry]] + ahead[heads[entry]])
    for entry in range(links.size - 1, -1, -1):
        link, tail, head = links[entry], tails[entry], heads[entry]
        surprise = values[link] + ahead[head] - ahead[tail]
        change = shares[entry] * behind[tail] + flows[entry] * surprise
        behind[head] += change
        totals[link] += change
