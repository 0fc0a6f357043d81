"""`path_ensemble`: the least committal distribution over routes that has some known averages."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.aliases import ValuesByLabel, VectorLike
from netrecover.arrays import Array, Positions
from netrecover.columns.graphs import standard_graph
from netrecover.divergence import ENTROPY, DivergenceLike, as_divergence
from netrecover.errors import ConvergenceError, InfeasibleError, InputError
from netrecover.inverse.recover import recover
from netrecover.inverse.result import Recovery
from netrecover.inverse.solver.newton import Point, StallMonitor, minimize
from netrecover.labels import as_index, check_unique, listing, show
from netrecover.routing.attributes import Graph, check_number, link_attribute
from netrecover.routing.bushes.dial import Dial
from netrecover.routing.bushes.shortest_paths import TIE, usual_cost
from netrecover.routing.network import Network
from netrecover.routing.paths.result import (
    ListedEnsemble,
    PathEnsemble,
    WalkEnsemble,
    arc_costs,
    node_positions,
)
from netrecover.routing.paths.walks import WalkDual, Walks
from netrecover.routing.tables import find_links, match_links

_ACCEPTABLE = 1e-9
_MAX_MOVES = 4_000_000


class Average(NamedTuple):
    """A known mean, over the routes, of the sum of their arcs' `values`.

    If `once` is set, only a route's first such link counts. It is the bit that remembers this.
    """

    name: str
    values: Array
    mean: float
    once: int = 0

    def along(self, walks: Walks) -> Array:
        """What each move adds to the sum."""
        return self.values[walks.arcs] * (walks.memory[walks.tail] & self.once == 0)

    def check(self, least: float, most: float, given: Iterable[Average] = ()) -> None:
        """Refuse a mean outside the possible range."""
        if least * (1 - TIE) <= self.mean <= most * (1 + TIE):
            return
        names = [other.name for other in given]
        context = f"with the given {listing(names)}, " if names else ""
        span = f"from {least:.10g} to {most:.10g}" if most < np.inf else f"{least:.10g} or more"
        raise InfeasibleError(
            f"A {self.name} of {self.mean:.10g} cannot be reached: {context}it can be {span}.",
            [*names, self.name],
            max(least - self.mean, self.mean - most),
        )


def path_ensemble(
    graph: Graph,
    source: Hashable,
    target: Hashable,
    mean_cost: float | None = None,
    *,
    link_shares: ValuesByLabel | None = None,
    means: ValuesByLabel | None = None,
    theta: float | None = None,
    closer_only: bool = False,
    routes: Iterable[Iterable[Hashable]] | None = None,
    prior: VectorLike | None = None,
    divergence: DivergenceLike = 0,
    length_weight: float = 0,
    toll_weight: float = 0,
) -> PathEnsemble:
    """The maximum-entropy distribution over the routes between two nodes.

    A route is any walk that ends on first reaching the target, so it may go round cycles.
    This is the recursive logit model, also known as randomised shortest paths.

    Parameters
    ----------
    graph
        Any networkx graph, with costs and `through` as for `route`.
    source, target
        Two different nodes.
    mean_cost
        The known mean cost of a route.
    link_shares
        The known share of routes that use a link, by its `(source, target)` or id.
    means
        Known means of other edge attributes, summed along a route. "links" counts the links, and
        `(source, target)` the passes over one link, as a counter there would.
    theta
        Instead of `mean_cost`: weigh each route by `exp(-theta * cost)`.
    closer_only
        Allow only links that lead closer to the target, as logit routing does.
    routes
        Allow only these routes, each a sequence of nodes.
    prior, divergence
        With `routes`: a weight for each, and any divergence from those weights.
    length_weight, toll_weight
        The cost per unit of the edge attributes `length` and `toll`.

    Raises
    ------
    InfeasibleError
        If no route exists, or an average is out of reach. The message gives its range.
    InputError
        If the sum over walks is infinite, as it is with a cycle that costs nothing.

    Examples
    --------
    >>> import networkx as nx, netrecover as nr
    >>> graph = nx.DiGraph([("a", "b"), ("b", "c"), ("a", "c")])
    >>> round(nr.path_ensemble(graph, "a", "c", mean_cost=1.25).probability("abc"), 6)
    0.25
    """
    graph = standard_graph(graph)
    network = Network.from_graph(graph, length_weight, toll_weight)
    ends = node_positions(network, [source, target])
    if ends[0] == ends[1]:
        raise InputError(f"The source and the target are both {source}.")
    averages = _averages(graph, network, mean_cost, link_shares, means)
    given = pd.Series({average.name: average.mean for average in averages}, dtype=float)
    labels = network, network.nodes[ends[0]], network.nodes[ends[1]], given
    if routes is not None:
        if theta is not None or closer_only:
            raise InputError("theta and closer_only do not apply to listed routes.")
        return ListedEnsemble(
            *labels, *_fit_listed(network, ends, routes, averages, prior, divergence)
        )
    if prior is not None or as_divergence(divergence) != ENTROPY:
        raise InputError("A prior, or a divergence other than entropy, needs a list of routes=.")
    if theta is not None and mean_cost is not None:
        raise InputError("Give mean_cost or theta, not both: each fixes the other.")
    walks = _walks(network, ends, closer_only)
    return WalkEnsemble(
        *labels, *_fit_walks(network, walks, averages, check_number(theta or 0, "theta"))
    )


def _averages(
    graph: Graph, network: Network, mean_cost: float | None, link_shares: object, means: object
) -> list[Average]:
    averages = [] if mean_cost is None else [Average("mean cost", arc_costs(network), mean_cost)]
    for name, mean in _entries(means, "means"):
        if isinstance(name, tuple):
            averages.append(Average(f"mean flow on {show(name)}", _marking(network, name), mean))
        else:
            values = np.ones(len(network.links)) if name == "links" else link_attribute(graph, name)
            averages.append(Average(f"mean {name}", values[network.searched.link], mean))
    for link, share in _entries(link_shares, "link_shares"):
        averages.append(Average(f"share of {show(link)}", _marking(network, link), share, 1))
    check_unique(as_index(average.name for average in averages), "The averages")
    for name, _, mean, _ in averages:
        if not (isinstance(mean, Real) and math.isfinite(mean)):
            raise InputError(f"The {name} must be a finite number, not {mean!r}.")
    return averages


def _entries(values: object, what: str) -> Iterable[tuple[Any, Any]]:
    if values is not None and not isinstance(values, Mapping | pd.Series):
        raise InputError(f"{what} must be a dict or a Series, not a {type(values).__name__}.")
    return () if values is None else values.items()


def _marking(network: Network, link: Hashable) -> Array:
    marks = np.zeros(len(network.links))
    marks[find_links(network.link_table, link)] = 1
    return marks[network.searched.link]


def _walks(network: Network, ends: Positions, closer_only: bool) -> Walks:
    graph, costs, (source, target) = network.searched, arc_costs(network), ends
    arrives = graph.node[graph.head] == target
    tail, head = graph.tail.astype(np.intp), np.where(arrives, target, graph.head)
    arcs = np.arange(tail.size)
    allowed = (costs < np.inf) & (tail != target) & (graph.through[head] | arrives)
    if closer_only:
        dial = Dial(graph, costs, 0.0)
        closer, _ = dial.bush(target, ends[:1].astype(np.uint32), dial.paths.distances(target))
        allowed = np.isin(arcs, closer)
    nodes = graph.node.astype(np.intp)
    walks = Walks(arcs, tail, head, nodes, np.zeros_like(nodes), source, target).only(allowed)
    if not walks.arcs.size:
        start, end = network.nodes[ends]
        raise InfeasibleError(f"No route leads from {start} to {end}.")
    return walks


def _fit_walks(
    network: Network, walks: Walks, averages: list[Average], theta: float
) -> tuple[Walks, Array, Array, Array]:
    """The moves that remain, each one's chance and mean number of uses, and the multipliers."""
    walks, averages = _with_memory(walks, averages)
    walks, multipliers = _narrow(walks, averages)
    free = [
        average for average, slope in zip(averages, multipliers, strict=True) if np.isnan(slope)
    ]
    features = np.array([average.along(walks) for average in free])
    features = features.reshape(len(free), walks.arcs.size).T
    base = -theta * arc_costs(network)[walks.arcs]
    if (endless := walks.on_cycles((base == 0) & ~features.any(axis=1))).any():
        cycle = listing(network.links[np.unique(network.searched.link[walks.arcs[endless]])], 4)
        if theta or any(average.name == "mean cost" for average in averages):
            why = "at no cost, so their sum is infinite. Give those links a cost"
        else:
            why = "and still meet every average. Give mean_cost or theta"
        raise InputError(
            f"Routes could circle over {cycle} for ever {why}, or pass closer_only=True."
        )
    dual = WalkDual(walks, base, features, np.array([average.mean for average in free]))
    point = _solve(dual, free, theta)
    multipliers[np.isnan(multipliers)] = point.position
    return walks, np.exp(point.state.log_chance), point.state.uses, multipliers


def _with_memory(walks: Walks, averages: list[Average]) -> tuple[Walks, list[Average]]:
    """Walks that remember each link with a known share, if they could use it twice."""
    repeatable = walks.arcs[walks.on_cycles()]
    bits = np.cumsum([average.once and average.values[repeatable].any() for average in averages])
    if bits.any() and bits[-1] > np.log2(_MAX_MOVES / walks.arcs.size):
        raise InputError(
            f"Shares of {bits[-1]} links on cycles are too many: each doubles the work. Give "
            "flows per trip as means={(source, target): flow}, or pass closer_only=True."
        )
    bits = np.diff(bits, prepend=0) * 2**bits
    for average, bit in zip(averages, bits, strict=True):
        if bit:
            walks = walks.remembering(average.values[walks.arcs] > 0, bit)
    return walks, [average._replace(once=bit) for average, bit in zip(averages, bits, strict=True)]


def _narrow(walks: Walks, averages: list[Average]) -> tuple[Walks, Array]:
    """Keep only the extreme routes for each average that lies at an end of its range.

    Also the multipliers: infinite for those, zero if all routes agree, and NaN if to be found.
    """
    multipliers = np.full(len(averages), np.nan)
    binding: list[Average] = []
    while True:
        for place in np.flatnonzero(np.isnan(multipliers)):
            average = averages[place]
            least, most = walks.extremes(values := average.along(walks))
            average.check(least, most, binding)
            low, high = average.mean <= least * (1 + TIE), average.mean >= most * (1 - TIE)
            if low or high:
                walks = walks.cheapest(values if low else -values)
                multipliers[place] = 0.0 if low and high else -np.inf if low else np.inf
                binding.append(average)
                break
        else:
            return walks, multipliers


def _solve(dual: WalkDual, averages: list[Average], theta: float) -> Point:
    """The optimum, or the reason why there is none."""

    def infeasible(point: Point) -> bool:
        # Without theta the least value is an entropy, which cannot be negative.
        return not theta and point.value < -1e-6

    stall = StallMonitor(80, 0.5, _ACCEPTABLE)
    point = minimize(dual, _start(dual, theta), 1e-12, 80, infeasible, stall).point
    if point.error <= _ACCEPTABLE:
        return point
    _refuse_jointly(dual.walks, averages)
    worst = averages[np.argmax(abs(point.gradient) / dual.means)]
    raise ConvergenceError(
        f"The {worst.name} of {worst.mean:g} was not reached: only walks that circle almost for "
        "ever would give it. Pass closer_only=True, or list the routes."
    )


def _start(dual: WalkDual, theta: float) -> Point:
    """A point at which the sum over walks is finite."""
    units = np.array([usual_cost(values) for values in dual.features.T])
    for steepness in 2.0 ** np.arange(1, 50 if units.size else 2):
        if np.isfinite((point := dual.evaluate(-steepness / units)).value):
            return point
    raise InputError(
        f"At theta {theta:g} the weights of the walks have no finite sum: there are too many long "
        "ones. Raise theta, give mean_cost instead, or pass closer_only=True."
    )


def _refuse_jointly(walks: Walks, averages: list[Average]) -> None:
    """Refuse the first average that the earlier ones put out of reach, as flows show."""
    from scipy.optimize import linprog

    nodes = sp.eye_array(walks.size, format="csc")
    rows = nodes[:, walks.tail] - nodes[:, walks.head]
    totals = 1.0 * (np.arange(walks.size) == walks.source) - (np.arange(walks.size) == walks.target)
    for place, average in enumerate(averages):
        values = average.along(walks) / average.mean
        if place:
            low, high = (linprog(sign * values, A_eq=rows, b_eq=totals) for sign in (1, -1))
            least = low.fun * average.mean if low.success else 0.0
            average.check(
                least, -high.fun * average.mean if high.success else np.inf, averages[:place]
            )
        rows, totals = sp.vstack([rows, sp.csr_array(values[None])]), np.append(totals, 1.0)


def _fit_listed(
    network: Network,
    ends: Positions,
    routes: Iterable[Iterable[Hashable]],
    averages: list[Average],
    prior: VectorLike | None,
    divergence: DivergenceLike,
) -> tuple[list[list[int]], sp.csc_array, Recovery]:
    """The routes' nodes, their links, and the fit of their probabilities."""
    routes = list(routes)
    if not all(isinstance(route, Iterable) for route in routes):
        raise InputError("routes must be a list of routes, each a sequence of nodes.")
    labelled = as_index(tuple(route) for route in routes)
    nodes, incidence = _trace(network, ends, labelled)
    sums = [np.minimum(incidence.T @ each.values, each.once or np.inf) for each in averages]
    for average, values in zip(averages, sums, strict=True):
        average.check(values.min(), values.max())
    # With no average, the total stands in as the one measurement.
    names = [average.name for average in averages] or ["total"]
    matrix = pd.DataFrame(sums or [np.ones(len(nodes))], index=names, columns=labelled)
    fit = recover(matrix, [average.mean for average in averages] or [1.0], prior, divergence)
    return nodes, incidence, fit


def _trace(
    network: Network, ends: Positions, routes: pd.Index
) -> tuple[list[list[int]], sp.csc_array]:
    """Each route's nodes, and the arcs-by-routes matrix. Parallel links yield to the cheapest."""
    if routes.empty:
        raise InputError("routes is empty.")
    if not routes.is_unique:
        raise InputError(f"The route {routes[routes.duplicated()][0]} is listed twice.")
    sizes = [len(route) for route in routes]
    flat = node_positions(network, (node for route in routes for node in route))
    nodes = [part.tolist() for part in np.split(flat, np.cumsum(sizes)[:-1])]
    for route, places in zip(routes, nodes, strict=True):
        if places[:1] + places[-1:] != ends.tolist():
            raise InputError(f"The route {route} does not lead from source to target.")
    owner = np.repeat(np.arange(len(routes)), sizes)
    hop = np.flatnonzero(owner[1:] == owner[:-1])
    hops = pd.DataFrame(
        {"source": network.nodes[flat[hop]], "target": network.nodes[flat[hop + 1]]}
    )
    links, _ = match_links(hops, network)
    if (closed := np.isinf(network.cost[links])).any():
        raise InputError(f"A route uses the closed link {show(network.links[links[closed][0]])}.")
    arcs = network.searched.arcs_along(links, owner[hop])
    if (arcs < 0).any():
        raise InputError(f"The route {routes[owner[hop][arcs < 0][0]]} takes a banned turn.")
    entries = np.ones(hop.size), (arcs, owner[hop])
    return nodes, sp.csc_array(entries, shape=(network.searched.link.size, len(routes)))
