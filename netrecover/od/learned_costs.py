"""The link costs that the counts suggest, as a graph and as a list of the greatest changes."""

from __future__ import annotations

from copy import deepcopy
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.routing.network import Network

if TYPE_CHECKING:
    import networkx as nx

_NOTABLE_CHANGE = 0.05


def time_changes(given: Network, learned: Network) -> Array:
    """The learned free-flow time of each link less the given one; 0 on a closed link."""
    return np.nan_to_num(learned.time, posinf=0.0) - np.nan_to_num(given.time, posinf=0.0)


def learned_graph(graph: nx.Graph, given: Network, learned: Network) -> nx.Graph:
    """A copy of the graph, with the learned `weight` and `capacity`.

    The two directions of a road learn different costs, so that copy is directed.
    """
    if learned is given:
        return deepcopy(graph)
    copy = graph.to_directed()
    values = zip(given.links, learned.time.tolist(), learned.capacity.tolist(), strict=True)
    for link, time, capacity in values:
        edge = copy[link[0]][link[1]]
        if copy.is_multigraph():  # links have keys only if some are parallel
            edge = edge[link[2] if len(link) > 2 else next(iter(edge))]
        edge.update({"weight": time} | ({"capacity": capacity} if capacity > 0 else {}))
    return copy


def changed_roads(given: Network, learned: Network, moved: Array) -> pd.DataFrame:
    """The links in use whose cost or capacity changed by over 5%, the most important first.

    That is by the change times the traffic that the learned costs have `moved` on or off the
    link. So a road with no alternative, whose cost the counts cannot show, is not listed.
    """
    change, is_open = time_changes(given, learned), np.isfinite(given.cost) & (given.cost > 0)
    columns = {"cost": given.cost, "learned cost": given.cost + change}
    shares = {"change, %": change / np.where(is_open, given.cost, np.inf)}
    if (limited := given.congestible & np.isfinite(given.capacity)).any():
        ratio = np.divide(learned.capacity, given.capacity, out=np.ones(moved.size), where=limited)
        shares["capacity, %"] = ratio - 1
    table = pd.DataFrame(
        columns | {n: np.round(100 * s) + 0.0 for n, s in shares.items()}, given.links
    )
    if "link" in given.link_table:
        table.insert(0, "link", given.link_table["link"].to_numpy())
    table["flow change"] = np.round(moved) + 0.0
    size = np.abs([*shares.values()]).max(axis=0)
    rows = np.flatnonzero((size > _NOTABLE_CHANGE) & (abs(moved) > 0.01 * abs(moved).max()))
    return table.iloc[rows[np.argsort(-(size * abs(moved))[rows], kind="stable")]]
