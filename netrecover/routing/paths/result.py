"""Distributions over the routes between two nodes: what `path_ensemble` returns."""

from __future__ import annotations

import heapq
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import spsolve

from netrecover.aliases import Seed
from netrecover.arrays import Array, Positions
from netrecover.divergence import ENTROPY, Divergence, DivergenceLike
from netrecover.errors import InputError
from netrecover.labels import listing, locate
from netrecover.limits import check_size
from netrecover.routing.network import Network
from netrecover.routing.paths.walks import Walks
from netrecover.routing.tables import find_links
from netrecover.summary import Result, Summary, table_property

if TYPE_CHECKING:
    from netrecover.inverse.result import Recovery
    from netrecover.inverse.selection import Score

Route = tuple[Hashable, ...]


@dataclass(frozen=True, eq=False, repr=False)
class PathEnsemble(Result):
    """A distribution over the routes from `source` to `target`. A route is a tuple of nodes."""

    network: Network
    source: Hashable
    target: Hashable
    _means: pd.Series

    @table_property
    def means(self) -> pd.Series:
        """The averages that were given, by name."""
        return self._means

    @table_property
    def edge_probabilities(self) -> pd.Series:
        """The flow on each link per trip: a route that uses it twice counts twice."""
        flows = self.network.searched.to_links @ self._arc_flows()
        return pd.Series(flows, self.network.links, name="probability")

    @property
    @abstractmethod
    def entropy(self) -> float:
        """In nats."""

    @property
    @abstractmethod
    def multipliers(self) -> pd.Series:
        """Under entropy, a route's log-probability rises by this per unit of each average."""

    @property
    @abstractmethod
    def divergence(self) -> Divergence:
        """The divergence that was minimised."""

    @property
    def mean_cost(self) -> float:
        """The mean cost of a route."""
        uses = self._arc_flows()
        return float(uses[uses > 0] @ arc_costs(self.network)[uses > 0])

    def probability(self, path: Iterable[Hashable]) -> float:
        """The probability of passing exactly these nodes: 0 if they are not a route."""
        return self._probability(node_positions(self.network, path))

    def share_using(self, link: Hashable) -> float:
        """The probability that a route uses a link, given by its id or nodes, at least once."""
        links = find_links(self.network.link_table, link)
        return self._share_using(np.flatnonzero(np.isin(self.network.searched.link, links)))

    def likeliest(self, n: int = 5) -> pd.DataFrame:
        """The `n` likeliest routes, or all if there are fewer, with their probabilities."""
        routes = self._likeliest(_count(n))
        chances = [self._probability(np.array(nodes)) for nodes in routes]
        return pd.DataFrame({"route": self._labelled(routes), "probability": chances})

    def sample(self, n: int = 1, seed: Seed = None) -> list[Route]:
        """`n` independent routes, drawn exactly."""
        check_size("outcomes", _count(n) * self.edge_probabilities.sum(), "The sample")
        return self._labelled(self._sample(n, np.random.default_rng(seed)))

    def summary(self) -> Summary:
        """The entropy, the averages with their multipliers, and the likeliest routes."""
        facts = {
            "Divergence": str(self.divergence),
            "Mean cost": self.mean_cost,
            "Mean number of links": float(self.edge_probabilities.sum()),
            "Entropy": self.entropy,
        }
        best = self.likeliest(3)
        best["route"] = [listing(map(str, route), 10) for route in best["route"]]
        tables = {"Likeliest routes": best}
        if len(self.means):
            tables["Averages"] = pd.DataFrame({"mean": self.means, "multiplier": self.multipliers})
        return Summary(f"Routes from {self.source} to {self.target}", facts, tables)

    def __repr__(self) -> str:
        return (
            f"<PathEnsemble from {self.source} to {self.target}: "
            f"mean cost {self.mean_cost:.5g}, entropy {self.entropy:.5g}>"
        )

    @abstractmethod
    def _arc_flows(self) -> Array: ...

    @abstractmethod
    def _share_using(self, arcs: Positions) -> float: ...

    @abstractmethod
    def _probability(self, nodes: Positions) -> float: ...

    @abstractmethod
    def _likeliest(self, n: int) -> list[list[int]]: ...

    @abstractmethod
    def _sample(self, n: int, rng: np.random.Generator) -> list[list[int]]: ...

    def _labelled(self, routes: list[list[int]]) -> list[Route]:
        labels = self.network.nodes.tolist()
        return [tuple(map(labels.__getitem__, nodes)) for nodes in routes]


@dataclass(frozen=True, eq=False, repr=False)
class WalkEnsemble(PathEnsemble):
    """The ensemble of all walks: a Markov chain that makes each move with its `chance`."""

    _walks: Walks
    _chance: Array
    _uses: Array
    _slopes: Array

    def _arc_flows(self) -> Array:
        return np.bincount(self._walks.arcs, self._uses, self.network.searched.link.size).astype(
            float
        )

    @property
    def entropy(self) -> float:
        taken = self._chance > 0
        return float(0.0 - self._uses[taken] @ np.log(self._chance[taken]))

    @property
    def multipliers(self) -> pd.Series:
        return pd.Series(self._slopes, self.means.index, name="multiplier", copy=True)

    @property
    def divergence(self) -> Divergence:
        return ENTROPY

    @cached_property
    def _moves(self) -> sp.csr_array:
        """The chance of each next state, by whichever parallel link."""
        return self._walks.matrix(self._chance).tocsr()

    def _share_using(self, arcs: Positions) -> float:
        walks, chosen = self._walks, np.isin(self._walks.arcs, arcs)
        avoiding = sp.eye_array(walks.size, format="csc") - walks.matrix(self._chance * ~chosen)
        at_once = np.bincount(walks.tail, self._chance * chosen, walks.size)
        return float(spsolve(avoiding, at_once)[walks.source])

    def _probability(self, nodes: Positions) -> float:
        walks, moves = self._walks, self._moves
        if not nodes.size or nodes[0] != walks.nodes[walks.source]:
            return 0.0
        reached = {walks.source: 1.0}
        for node in nodes[1:]:
            before, reached = reached, defaultdict(float)
            for state, chance in before.items():
                for move in range(moves.indptr[state], moves.indptr[state + 1]):
                    if walks.nodes[moves.indices[move]] == node:
                        reached[moves.indices[move]] += chance * moves.data[move]
        return float(reached.get(walks.target, 0.0))

    def _likeliest(self, n: int) -> list[list[int]]:
        # The k shortest walks by their deviations from the tree of likeliest ways on (Eppstein).
        source, target = self._walks.source, self._walks.target
        costs = self._moves.copy()
        costs.data = np.maximum(-np.log(costs.data), 0.0)
        rest, best = dijkstra(costs.T, indices=target, return_predecessors=True)
        routes: list[list[int]] = []
        offers = [(rest[source], -1, 0, source)]
        while offers and len(routes) < n:
            total, parent, kept, node = heapq.heappop(offers)
            route = [*routes[parent][:kept], node] if kept else [node]
            while node != target:
                span = slice(costs.indptr[node], costs.indptr[node + 1])
                for other, cost in zip(costs.indices[span].tolist(), costs.data[span], strict=True):
                    if other != best[node] and rest[other] < np.inf:
                        detour = total + cost + rest[other] - rest[node]
                        heapq.heappush(offers, (detour, len(routes), len(route), other))
                route.append(node := int(best[node]))
            routes.append(route)
        return [self._walks.nodes[route].tolist() for route in routes]

    def _sample(self, n: int, rng: np.random.Generator) -> list[list[int]]:
        source, target, moves = self._walks.source, self._walks.target, self._moves
        ladder = np.append(0, np.cumsum(moves.data))
        walkers, at = [np.arange(n)], [np.full(n, source)]
        while (going := at[-1] != target).any():
            first, stop = moves.indptr[at[-1][going]], moves.indptr[at[-1][going] + 1]
            rung = np.searchsorted(ladder, rng.uniform(ladder[first], ladder[stop]), "right")
            walkers.append(walkers[-1][going])
            at.append(moves.indices[np.minimum(rung, stop) - 1])
        owner = np.concatenate(walkers)
        nodes = self._walks.nodes[np.concatenate(at)[np.argsort(owner, kind="stable")]].tolist()
        return [nodes[a:b] for a, b in pairwise([0, *np.cumsum(np.bincount(owner))])]


@dataclass(frozen=True, eq=False, repr=False)
class ListedEnsemble(PathEnsemble):
    """The ensemble of some listed routes. `recovery` is the fit of their probabilities."""

    _routes: list[list[int]]
    _incidence: sp.csc_array
    recovery: Recovery

    @table_property
    def probabilities(self) -> pd.Series:
        """Each route's probability, in the order of the list."""
        routes = pd.Index(self._labelled(self._routes), tupleize_cols=False, name="route")
        return pd.Series(np.asarray(self.recovery.x), routes, name="probability")

    def _arc_flows(self) -> Array:
        return self._incidence @ self.probabilities.to_numpy()

    @property
    def entropy(self) -> float:
        positive = self.probabilities[self.probabilities > 0].to_numpy()
        return float(0.0 - positive @ np.log(positive))

    @property
    def multipliers(self) -> pd.Series:
        return self.recovery.multipliers.reindex(self.means.index)

    @property
    def divergence(self) -> Divergence:
        return self.recovery.divergence

    @property
    def fitted(self) -> pd.Series:
        """The averages that the probabilities give."""
        return self.recovery.fitted

    @property
    def residuals(self) -> pd.Series:
        """How far those are from the given ones."""
        return self.recovery.residuals

    def refit(self, divergence: DivergenceLike) -> ListedEnsemble:
        """The same routes and averages under another divergence."""
        return replace(self, recovery=self.recovery.refit(divergence))

    def score(self) -> Score:
        """How well each average is predicted when it is held out."""
        return self.recovery.score()

    def _share_using(self, arcs: Positions) -> float:
        return float(self.probabilities[self._incidence[arcs].sum(axis=0) > 0].sum())

    def _probability(self, nodes: Positions) -> float:
        return self._by_route.get(tuple(nodes.tolist()), 0.0)

    def _likeliest(self, n: int) -> list[list[int]]:
        order = np.argsort(-self.probabilities.to_numpy(), kind="stable")
        return [self._routes[place] for place in order[:n]]

    def _sample(self, n: int, rng: np.random.Generator) -> list[list[int]]:
        drawn = rng.choice(len(self._routes), n, p=self.probabilities.to_numpy())
        return [self._routes[place] for place in drawn]

    @cached_property
    def _by_route(self) -> dict[tuple[int, ...], float]:
        return dict(zip(map(tuple, self._routes), self.probabilities, strict=True))


def arc_costs(network: Network) -> Array:
    """The free-flow cost of each arc of the searched graph."""
    return network.searched.arc_costs(network.cost)


def node_positions(network: Network, labels: Iterable[Hashable]) -> Positions:
    """The positions of these nodes, which must exist."""
    labels = list(labels)
    found = locate(labels, network.nodes)
    if unknown := [label for label, place in zip(labels, found, strict=True) if place < 0]:
        raise InputError(f"The network has no node {listing(map(str, unknown))}.")
    return found


def _count(n: object) -> int:
    if not isinstance(n, Integral) or int(n) < 0:
        raise InputError(f"n must be a whole number of at least 0, not {n!r}.")
    return int(n)
