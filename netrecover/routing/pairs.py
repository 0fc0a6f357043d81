"""Origin-destination pairs: which there are, and the demand on each."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sized
from typing import TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import NDArray

from netrecover.aliases import DemandLike, MatrixLike, PairsLike
from netrecover.arrays import Array, Positions
from netrecover.columns import demand_table, standardise
from netrecover.errors import InputError
from netrecover.labels import align, as_index, as_numbers, check_unique, listing, locate
from netrecover.limits import check_size
from netrecover.routing.network import Network, group_starts, in_order
from netrecover.synonyms import DEMAND

TripsLike: TypeAlias = DemandLike | MatrixLike
ZonesLike: TypeAlias = Iterable[Hashable]


def pair_index(zones: pd.Index, origins: NDArray, destinations: NDArray) -> pd.MultiIndex:
    """Pairs from positions in `zones`. Both levels are `zones`, so the codes stay positions."""
    return pd.MultiIndex(
        [zones, zones],
        [origins, destinations],
        names=["origin", "destination"],
        verify_integrity=False,
    )


def label_pairs(origins: Iterable[Hashable], destinations: Iterable[Hashable]) -> pd.MultiIndex:
    """Pairs from labels of any type, over the sorted zones that they name."""
    (first, starts), (second, ends) = (pd.factorize(as_index(v)) for v in (origins, destinations))
    if (first < 0).any() or (second < 0).any():
        raise InputError("A pair lacks its origin or its destination.")
    # A square table read from a file has numbers as its rows' labels and text as its columns'.
    known = locate(ends, starts)
    ends = as_index(starts[at] if at >= 0 else end for end, at in zip(ends, known, strict=True))
    zones = as_index(in_order({*starts, *ends}))
    return pair_index(zones, zones.get_indexer(starts)[first], zones.get_indexer(ends)[second])


def choose_pairs(
    network: Network, zones: ZonesLike | None = None, pairs: PairsLike | None = None
) -> pd.MultiIndex:
    """The listed pairs, or else all pairs of distinct zones, in the network's own labels.

    The zones are those given, else the marked nodes, else those of the pairs, else all nodes.
    """
    if pairs is None:
        nodes = _zone_nodes(network, zones, np.arange(len(network.nodes)))
        count = nodes.size
        check_size("pairs", count * (count - 1), "A table of all zones")
        origins: NDArray = np.repeat(np.arange(count, dtype=np.int16), count - 1)
        destinations: NDArray = np.tile(np.arange(count - 1, dtype=np.int16), count)
        destinations += destinations >= origins
    else:
        origins, destinations, nodes = _listed_pairs(network, zones, _as_pairs(pairs))
    if not origins.size:
        raise InputError("There is no pair to route: at least two zones are needed.")
    labels = as_index(network.zone_labels[nodes].tolist())
    check_unique(labels, "zones")
    return pair_index(labels, origins, destinations)


def by_destination(pairs: pd.MultiIndex) -> tuple[Positions, NDArray[np.int64]]:
    """The pairs' positions in the order of their destinations, and where each zone's start."""
    destinations = pairs.codes[1]
    return np.argsort(destinations, kind="stable"), group_starts(destinations, len(pairs.levels[1]))


def demand_vector(demand: TripsLike, pairs: pd.MultiIndex) -> Array:
    """The trips of each pair. Trips of any other pair are refused, unless they stay in a zone."""
    given = _as_array(demand)
    if isinstance(given, np.ndarray) and given.shape == pairs.levshape:
        ends = np.indices(given.shape).reshape(2, -1)
        given = pd.Series(given.ravel(), pair_index(pairs.levels[0], *ends))
    if isinstance(given, np.ndarray):
        trips = align(given, len(pairs), "demand")
        if (bad := ~(np.isfinite(trips) & (trips >= 0))).any():
            raise InputError(f"The demand is negative or not finite for {listing(pairs[bad])}.")
        return trips
    listed, trips = _demand_pairs(given)
    found = locate(listed, pairs)
    lost = (found < 0) & (trips > 0) & (listed.codes[0] != listed.codes[1])
    if lost.any():
        raise InputError(
            f"The demand has {trips[lost].sum():,.6g} trips on pairs that the routing lacks: "
            f"{listing(listed[lost])}."
        )
    return np.bincount(found + 1, trips, len(pairs) + 1)[1:].astype(float)


def demand_zones(demand: TripsLike) -> pd.Index | None:
    """The zones that a demand names, or None if it has no labels."""
    return None if isinstance(_as_array(demand), np.ndarray) else _demand_pairs(demand)[0].levels[0]


def _as_array(demand: object) -> object:
    """Numbers without labels as an array. Rows of three are origin, destination and flow."""
    if sp.issparse(demand):
        return sp.coo_array(demand).toarray()
    if not isinstance(demand, list | tuple) or not demand or isinstance(demand[0], Mapping):
        return demand
    has_labels = isinstance(demand[0], Sized) and len(demand[0]) == 3
    return demand if has_labels else as_numbers(demand, "demand")


def _demand_pairs(demand: object) -> tuple[pd.MultiIndex, Array]:
    """The pairs that a demand lists, and their trips."""
    table = demand_table(demand)
    if "time" in table and table["time"].nunique() > 1:
        raise InputError("The demand covers several times. Route one time at once.")
    listed = label_pairs(pd.Index(table["origin"]), pd.Index(table["destination"]))
    return listed, table["flow"].to_numpy(float)


def _as_pairs(pairs: object) -> pd.MultiIndex:
    if isinstance(pairs, pd.DataFrame):
        table = standardise(pairs, DEMAND, "pairs")
        if {"origin", "destination"} <= set(table):
            return label_pairs(pd.Index(table["origin"]), pd.Index(table["destination"]))
    elif isinstance(pairs, pd.MultiIndex):
        if pairs.nlevels == 2 and min(code.min(initial=0) for code in pairs.codes) >= 0:
            return pairs
    elif isinstance(pairs, Iterable):
        pairs = list(pairs)
        if all(isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2 for pair in pairs):
            return label_pairs([pair[0] for pair in pairs], [pair[1] for pair in pairs])
    raise InputError("pairs must list an origin and a destination for each pair.")


def _listed_pairs(
    network: Network, zones: ZonesLike | None, pairs: pd.MultiIndex
) -> tuple[Positions, Positions, Positions]:
    """Each pair's two positions among the zones, and the zones' nodes."""
    check_size("pairs", len(pairs), "pairs")
    ends = []
    for level, code in zip(pairs.levels, pairs.codes, strict=True):
        used, found = np.bincount(code, minlength=len(level)) > 0, np.zeros(len(level), dtype=int)
        found[used] = network.locate_zones(level[used])
        ends.append(found[code])
    named = np.flatnonzero(np.bincount(np.concatenate(ends)))
    nodes = _zone_nodes(network, zones, named)
    place = np.full(len(network.nodes), -1)
    place[nodes] = np.arange(nodes.size)
    if (strangers := named[place[named] < 0]).size:
        raise InputError(
            f"These nodes start or end trips, but are not zones: "
            f"{listing(network.zone_labels[strangers])}. List them in zones=."
        )
    origins, destinations = place[ends[0]], place[ends[1]]
    if not (keys := pd.Index(origins * nodes.size + destinations)).is_unique:
        raise InputError(f"pairs lists {listing(pairs[keys.duplicated()])} twice.")
    return origins, destinations, nodes


def _zone_nodes(network: Network, zones: ZonesLike | None, otherwise: Positions) -> Positions:
    if isinstance(zones, set | frozenset):
        zones = in_order(zones)
    if zones is None and network.marked.size:
        zones = in_order(network.zone_labels[network.marked])
    if zones is not None and (isinstance(zones, str) or not isinstance(zones, Iterable)):
        raise InputError(f"zones must be a list of node labels, not {zones!r}.")
    nodes = otherwise if zones is None else network.locate_zones(zones)
    check_size("zones", nodes.size, "The network (mark its zones, or give zones=)")
    return nodes
