"""Routings from a list of routes, as assignment and route-choice programs export them."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Positions
from netrecover.columns import need, refuse_rows, standardise
from netrecover.labels import as_index, as_numbers
from netrecover.routing.network import Network
from netrecover.routing.tables import (
    GivenRoutes,
    distinct_pairs,
    distinct_rows,
    match_links,
    name_links,
    on_network,
)
from netrecover.synonyms import ROUTING, Vocabulary, match

ROUTE_LIST: Vocabulary = {
    "origin": ROUTING["origin"],
    "destination": ROUTING["destination"],
    "node_sequence": ["nodes", "route", "path"],
    "link_sequence": ["route_set", "links"],
    "share": [*ROUTING["share"], "volume", "flow", "trips"],
}

# In order of precedence, so that the names in "New York; Boston" keep their spaces.
_SEPARATORS = [re.compile(pattern) for pattern in ("->", ";", r"\|", ",", ">", r"\s+", r"(?<=\d)-")]


def is_route_list(labels: Iterable[Hashable]) -> bool:
    """Whether a header has a column of routes, and none that names a single link."""
    labels = list(labels)
    has_routes = match(labels, ROUTE_LIST).keys() & {"node_sequence", "link_sequence"}
    return bool(has_routes) and not match(labels, ROUTING).keys() & {"link", "source"}


def from_routes(frame: pd.DataFrame, network: Network | None) -> tuple[GivenRoutes, pd.DataFrame]:
    """The shares that follow the routes' volumes, and a row per link of each route."""
    table = standardise(frame, ROUTE_LIST, "routes")
    need(table, ["origin", "destination"], frame.columns)
    listed, pair = distinct_pairs(table)
    pairs = on_network(listed, network)
    named, route = _hops(table)
    travels = (listed.codes[0] != listed.codes[1])[pair]
    refuse_rows(table, travels & ~np.isin(np.arange(len(table)), route), "the route has no link")
    if network is None:
        links, link_table, link = name_links(named, None)
    else:
        links, link_table = network.links, network.link_table
        zones = network.locate_zones(pairs.levels[0])
        ends = zones[np.array(pairs.codes)[:, pair[route]]]
        link = _follow(named, route, ends[0], network)
        _check_ways(table, network, link, route, ends)
    share = _shares(table, pair)[route]
    hops = pd.DataFrame({"link": link, "route": route, "pair": pair[route], "share": share})
    if network is not None:
        arcs = network.searched.arcs_along(link, route)
        banned = np.isin(np.arange(len(table)), route[arcs < 0])
        refuse_rows(table, banned, "the route takes a turn that the network bans")
        hops["penalty"] = network.searched.penalty[arcs]
    shares = sp.csc_array((share, (link, pair[route])), shape=(len(links), len(pairs)))
    shares.eliminate_zeros()
    return (links, link_table, pairs, network, shares), hops


def _shares(table: pd.DataFrame, pair: Positions) -> Array:
    """Each route's part of its pair's volume. Routes with no volume at all share evenly."""
    volume = np.ones(len(table))
    if "share" in table:
        volume = as_numbers(pd.to_numeric(table["share"], errors="coerce"), "share")
        bad = ~(np.isfinite(volume) & (volume >= 0))
        refuse_rows(table, bad, "the volume must be a finite number, 0 or more, not {share}")
        volume = np.where(np.bincount(pair, volume)[pair] > 0, volume, 1.0)
    return volume / np.bincount(pair, volume)[pair]


def _hops(table: pd.DataFrame) -> tuple[pd.DataFrame, Positions]:
    """A row per link of each route, with what is known of it; and the route that it is on."""
    nodes, node_rows = _sequences(table.get("node_sequence", []))
    ids, id_rows = _sequences(table.get("link_sequence", []))
    onward = np.flatnonzero(node_rows[1:] == node_rows[:-1])
    named, route = {"source": nodes[onward], "target": nodes[onward + 1]}, node_rows[onward]
    if ids.empty:
        return pd.DataFrame(named), route
    if not route.size:  # A column called route or path may only number the routes.
        return pd.DataFrame({"link": ids}), id_rows
    sizes = [np.bincount(rows, minlength=len(table)) for rows in (route, id_rows)]
    refuse_rows(table, sizes[0] != sizes[1], "the route needs one more node than links")
    return pd.DataFrame(named | {"link": ids}), route


def _sequences(column: Iterable[Any]) -> tuple[pd.Index, Positions]:
    """The ids in all cells, end to end, and the row of each. Plain numerals become integers."""
    cells = [_split(cell) for cell in column]
    codes, ids = pd.factorize(as_index(chain.from_iterable(cells)), use_na_sentinel=False)
    if all(isinstance(label, str) and re.fullmatch(r"0|-?[1-9]\d{0,17}", label) for label in ids):
        ids = ids.astype(int)
    return ids[codes], np.repeat(np.arange(len(cells)), np.fromiter(map(len, cells), int))


def _split(cell: object) -> list[Any]:
    if isinstance(cell, Iterable) and not isinstance(cell, str):
        return list(cell)
    if pd.isna(cell):
        return []
    text = str(int(cell) if isinstance(cell, float) else cell).strip("[]() \t")
    separator = next((pattern for pattern in _SEPARATORS if pattern.search(text)), _SEPARATORS[0])
    return [word for part in separator.split(text) if (word := part.strip(" '\"\n"))]


def _follow(
    named: pd.DataFrame, route: Positions, origins: Positions, network: Network
) -> Positions:
    """The network's link for each hop: the cheapest of parallel ones, and the right way round."""
    codes, distinct = distinct_rows(named)
    found, counts = match_links(distinct, network)
    link = found[codes]
    if "source" not in distinct and (two_way := (counts > 1)[codes]).any():
        ids = network.link_table["link"].tolist()
        leaving = {key: place for place, key in enumerate(zip(ids, network.tail, strict=True))}
        for hop in np.flatnonzero(two_way):
            begins = hop == 0 or route[hop - 1] != route[hop]
            node = origins[hop] if begins else network.head[link[hop - 1]]
            link[hop] = leaving.get((ids[link[hop]], node), link[hop])
    return link


def _check_ways(
    table: pd.DataFrame, network: Network, link: Positions, route: Positions, ends: Positions
) -> None:
    """Refuse routes that break off, or that join other zones than they say."""
    tail, head, rows = network.tail[link], network.head[link], np.arange(len(table))
    first, last = np.diff(route, prepend=-1) != 0, np.diff(route, append=-1) != 0
    broken = ~first & (tail != np.roll(head, 1))
    refuse_rows(table, np.isin(rows, route[broken]), "the route's links do not join up")
    # An export may leave out the connectors, and so begin and end beside its zones.
    is_zone = np.isin(np.arange(len(network.nodes)), ends)
    astray = first & is_zone[tail] & (tail != ends[0]) | last & is_zone[head] & (head != ends[1])
    problem = "the route does not lead from {origin} to {destination}"
    refuse_rows(table, np.isin(rows, route[astray]), problem)
