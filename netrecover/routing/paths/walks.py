"""Sums over all walks between two nodes, by linear algebra.

With a weight `exp(multipliers . features)` on each link and `W` the matrix of those weights,
the walks from each node to the target sum to `z = (I - W)^-1 e`. The sum is finite exactly when
elimination on `I - W` meets only positive pivots.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from netrecover.arrays import Array, Mask, Positions
from netrecover.compiled import kernel
from netrecover.inverse.linalg.gram import unsigned
from netrecover.inverse.solver.newton import Objective, Point
from netrecover.routing.bushes.shortest_paths import TIE, distances, usual_cost
from netrecover.routing.search_graph import group_starts

# One step may raise a link's chance to no more than e to this power, by the linear forecast.
_MAX_LOG_CHANCE = 2.0


@dataclass(frozen=True)
class Walks:
    """The moves that lie on some walk from the state `source` to the state `target`.

    A state is a vertex of the searched graph, together with what a walk must remember on its way.

    Attributes
    ----------
    arcs, tail, head
        Per move: its arc in the searched graph, and the states that it joins.
    nodes, memory
        Per state: its node, and a bit for each remembered set of links that was used before.
    """

    arcs: Positions
    tail: Positions
    head: Positions
    nodes: Positions
    memory: Positions
    source: int
    target: int

    @property
    def size(self) -> int:
        return self.nodes.size

    def only(self, kept: Mask) -> Walks:
        """The walks that make only the kept moves."""
        graph = self.matrix(kept)
        on_way = _reached(graph, self.source) & _reached(graph.T, self.target)
        kept = kept & on_way[self.tail] & on_way[self.head]
        number = np.cumsum(on_way) - 1
        tail, head = number[self.tail[kept]], number[self.head[kept]]
        ends = int(number[self.source]), int(number[self.target])
        return Walks(self.arcs[kept], tail, head, self.nodes[on_way], self.memory[on_way], *ends)

    def remembering(self, moves: Mask, bit: int) -> Walks:
        """The same walks, in which the first of these moves leads on to a copy of the states."""
        tail = np.append(self.tail, self.tail + self.size)
        head = np.append(self.head + self.size * moves, self.head + self.size)
        head[head == self.target + self.size] = self.target
        states = np.tile(self.nodes, 2), np.append(self.memory, self.memory | bit)
        doubled = Walks(np.tile(self.arcs, 2), tail, head, *states, self.source, self.target)
        return doubled.only(np.ones(tail.size, dtype=bool))

    def matrix(self, values: Array | Mask) -> sp.csc_array:
        """The states-by-states matrix of the moves' non-zero values."""
        entries = values[values != 0].astype(float)
        ends = self.tail[values != 0], self.head[values != 0]
        return sp.csc_array((entries, ends), shape=(self.size, self.size))

    def on_cycles(self, among: Mask | None = None) -> Mask:
        """The moves that lie on a cycle, of any moves or of those in `among`."""
        among = np.ones(self.arcs.size, dtype=bool) if among is None else among
        _, component = csgraph.connected_components(self.matrix(among), connection="strong")
        return among & (component[self.tail] == component[self.head])

    def least(self, costs: Array) -> Array:
        """The least cost from each state to the target. No cycle may have a negative cost."""
        order = np.argsort(self.head, kind="stable")
        first, tails = group_starts(self.head, self.size), self.tail[order]
        inward = unsigned(first.astype(np.int32)), unsigned(tails.astype(np.int32)), costs[order]
        width = np.inf if costs.min() < 0 else 3 * usual_cost(costs)
        least = np.empty(self.size)
        search = distances.sized(costs.size)
        search(
            inward, np.ones(self.size, dtype=bool), width, np.array([self.target], np.uint32), least
        )
        return least

    def cheapest(self, costs: Array) -> Walks:
        """The walks of least cost."""
        least = self.least(costs)
        excess = costs + least[self.head] - least[self.tail]
        return self.only(excess <= TIE * abs(least[self.source]))

    def extremes(self, values: Array) -> tuple[float, float]:
        """The least and the greatest sum of non-negative link values along a walk."""
        endless = (values[self.on_cycles()] > 0).any()
        most = np.inf if endless else 0.0 - self.least(-values)[self.source]
        return self.least(values)[self.source], most


class Sums(NamedTuple):
    """What the walks add up to, at some multipliers."""

    log_total: Array  # per state: of the weights of the walks from there
    ahead: Array  # per state and feature: the mean of what is still to come
    log_chance: Array  # per move: of taking it from its tail
    uses: Array  # per move: the mean number of times that a walk takes it


class WalkDual(Objective):
    """`ln Z - multipliers . means`, where each link has the log-weight `base` to begin with.

    Weights are kept relative to a forecast of each node's `ln z`, so that neither a long route
    nor a steep multiplier leaves the range of floats.
    """

    def __init__(self, walks: Walks, base: Array, features: Array, means: Array) -> None:
        self.walks, self.base, self.features, self.means = walks, base, features, means
        places = walks.tail, np.arange(walks.tail.size)
        self._by_tail = sp.csr_array((np.ones(walks.tail.size), places), (walks.size, base.size))

    def evaluate(self, position: Array) -> Point:
        """A first point, at which no link's log-weight may be positive."""
        walks, log_weight = self.walks, self.base + self.features @ position
        least = walks.least(-log_weight)
        order = np.argsort(walks.least(1e-6 - log_weight)[walks.tail], kind="stable")
        forecast = np.where(np.arange(walks.size) == walks.target, 0.0, -np.inf)
        add = _add_links.sized(order.size)
        add(walks.tail[order], walks.head[order], log_weight[order], forecast)
        return self._at(position, np.maximum(forecast, -least))

    def advance(self, point: Point, direction: Array, length: Array | float) -> Point:
        step, sums = length * direction, point.state
        trial = self._at(point.position + step, sums.log_total + sums.ahead @ step)
        # Rare walks that circle almost for ever barely change the value, but are slow to undo.
        if (trial.gradient > 3 * (self.means + abs(point.gradient))).any():
            trial.value = np.inf
        return trial

    def direction(self, point: Point) -> Array:
        innovation = self._innovation(point.state) / self.means
        covariance = (innovation.T * point.state.uses) @ innovation
        # Means that follow from one another leave the covariance singular.
        covariance += np.diag(1e-13 * covariance.diagonal() + 1e-22)
        return -np.linalg.solve(covariance, point.gradient / self.means) / self.means

    def longest_step(self, point: Point, direction: Array) -> float:
        rise = (
            self._innovation(point.state) @ direction / (_MAX_LOG_CHANCE - point.state.log_chance)
        )
        return 1 / max(1.0, rise.max())

    def _innovation(self, sums: Sums) -> Array:
        """How much taking each link changes the features that a walk is expected to end with."""
        return self.features + sums.ahead[self.walks.head] - sums.ahead[self.walks.tail]

    def _at(self, position: Array, forecast: Array) -> Point:
        with np.errstate(all="ignore"):
            sums = self._sums(self.base + self.features @ position, forecast)
        if sums is None:
            return Point(position, np.inf, np.zeros_like(position), np.inf)
        gradient = sums.ahead[self.walks.source] - self.means
        value = sums.log_total[self.walks.source] - position @ self.means
        error = np.max(abs(gradient) / self.means, initial=0.0)
        return Point(
            position, value, gradient, error, abs(position) @ self.means + sums.uses.sum(), sums
        )

    def _sums(self, log_weight: Array, forecast: Array) -> Sums | None:
        """The sums, or None where they diverge."""
        walks = self.walks
        log_weight = log_weight + (forecast[walks.head] - forecast[walks.tail])
        weight = np.exp(log_weight)
        if not np.isfinite(weight).all():
            return None
        system = sp.eye_array(walks.size, format="csc") - walks.matrix(weight)
        try:
            factor = splu(system, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
        except RuntimeError:  # a pivot of exactly zero
            return None
        total = factor.solve(1.0 * (np.arange(walks.size) == walks.target))
        if not (factor.U.diagonal().min() > 1e-13 and total.min() > 0 and total.max() < 1e300):
            return None
        onward, log_total = weight * total[walks.head], np.log(total)
        ahead = factor.solve(self._by_tail @ (onward[:, None] * self.features)) / total[:, None]
        visits = factor.solve(1.0 * (np.arange(walks.size) == walks.source), trans="T")
        log_chance = np.minimum(log_weight + log_total[walks.head] - log_total[walks.tail], 0.0)
        uses = visits[walks.tail] * onward / total[walks.source]
        return Sums(forecast + log_total, ahead, log_chance, uses)


@kernel
def _add_links(tails: Positions, heads: Positions, log_weights: Array, log_total: Array) -> None:
    """Sum the walks that take the links only in the reverse of this order."""
    for link in range(tails.size):
        onward = log_weights[link] + log_total[heads[link]]
        log_total[tails[link]] = np.logaddexp(log_total[tails[link]], onward)


def _reached(graph: sp.sparray, start: int) -> Mask:
    reached = np.zeros(graph.shape[0], dtype=bool)
    reached[csgraph.breadth_first_order(graph, start, return_predecessors=False)] = True
    return reached
