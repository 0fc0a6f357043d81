"""Origin-destination pairs: which there are, and the demand on each."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sized
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import NDArray

from netrecover.aliases import DemandLike, MatrixLike, PairsLike
from netrecover.arrays import Array, Positions
from netrecover.columns import demand_table, standardise
from netrecover.errors import InputError
from netrecover.labels import align, as_index, as_numbers, as_pandas, check_unique, listing, locate
from netrecover.limits import check_memory, check_size
from netrecover.routing.attributes import in_order
from netrecover.routing.network import Network
from netrecover.routing.search_graph import group_starts
from netrecover.summary import Result
from netrecover.synonyms import DEMAND

TripsLike: TypeAlias = DemandLike | MatrixLike
ZonesLike: TypeAlias = Iterable[Hashable]

_BYTES_PER_PAIR = 48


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
    network: Network,
    zones: ZonesLike | None = None,
    pairs: PairsLike | None = None,
    classes: int = 1,
) -> pd.MultiIndex:
    """The listed pairs, or else all pairs of distinct zones, in the network's own labels.

    The zones are those given, else the marked nodes, else those of the pairs, else all nodes.
    """
    if pairs is None:
        nodes = _zone_nodes(network, zones, np.arange(len(network.nodes)))
        count = nodes.size
        check_size("pairs", count * (count - 1), "A table of all zones")
        check_memory(_BYTES_PER_PAIR * classes * count**2, f"Routing all pairs of {count:,} zones")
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
    if pairs.nlevels == 3:
        return _class_vector(demand, pairs)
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
    return np.bincount(_places(listed, trips, pairs) + 1, trips, len(pairs) + 1)[1:].astype(float)


def demand_series(demand: object, pairs: pd.MultiIndex) -> tuple[pd.Index | None, Array]:
    """The times of a demand in order, or None if it has just one; and a row of trips for each."""
    # A series of estimates lies in a layer above, and is known by its table of times by pairs.
    estimated = isinstance(demand, Result) and hasattr(demand, "times")
    given = _as_array(demand.table if estimated else demand)  # type: ignore[attr-defined]
    if isinstance(given, np.ndarray | Mapping):
        return None, demand_vector(given, pairs)[None]
    classes = list(pairs.levels[2]) if pairs.nlevels == 3 else None
    table = demand_table(given, classes=classes)
    if "time" not in table or (table["time"].nunique() < 2 and not estimated):
        return None, demand_vector(table, pairs)[None]
    when, times = pd.factorize(table["time"], sort=not pd.api.types.is_string_dtype(table["time"]))
    check_memory(16 * len(times) * len(pairs), f"Loading {len(times):,} times")
    if classes:
        parts = table.drop(columns="time").groupby(when)
        return times, np.array([demand_vector(part, pairs) for _, part in parts])
    listed = _listed(table)
    flows, trips = table["flow"].to_numpy(float), np.zeros((len(times), len(pairs) + 1))
    np.add.at(trips, (when, _places(listed, flows, pairs)), flows)
    return times, trips[:, :-1]


def _places(listed: pd.MultiIndex, trips: Array, pairs: pd.MultiIndex) -> Positions:
    """Each listed pair's position, or -1 for one that needs no route."""
    found = locate(listed, pairs)
    lost = (found < 0) & (trips > 0) & (listed.codes[0] != listed.codes[1])
    if lost.any():
        raise InputError(
            f"The demand has {trips[lost].sum():,.6g} trips on pairs that the routing lacks: "
            f"{listing(listed[lost].unique())}."
        )
    return found


def demand_zones(demand: TripsLike, classes: pd.Index | None = None) -> pd.Index | None:
    """The zones that a demand names, or None if it has no labels."""
    parts = [demand] if classes is None else _by_class(demand, classes).values()
    if not parts or any(isinstance(_as_array(part), np.ndarray) for part in parts):
        return None
    zones = [_listed(demand_table(part)).levels[0] for part in parts]
    return zones[0] if len(zones) == 1 else as_index(in_order(set().union(*zones)))


def _class_vector(demand: TripsLike, pairs: pd.MultiIndex) -> Array:
    """The trips of stacked pairs, class after class."""
    classes = pairs.levels[2]
    plain = pairs[: len(pairs) // len(classes)].droplevel(2)
    trips = np.zeros((len(classes), len(plain)))
    for number, part in _by_class(demand, classes).items():
        try:
            trips[number] = demand_vector(part, plain)
        except InputError as error:
            raise InputError(f"Class {classes[number]}: {error}") from None
    return trips.ravel()


def _by_class(demand: object, classes: pd.Index) -> dict[int, Any]:
    """Each class's demand by its position: from a dict of demands, a table, or a stacked array."""
    given = _as_array(demand)
    if isinstance(given, np.ndarray):
        if (
            not given.ndim
            or len(given) % len(classes)
            or (given.ndim == 2 and len(given) != len(classes) > 1)
        ):
            raise InputError(
                f"The demand needs a part for each class, but has shape {given.shape}."
            )
        whole = given.ndim == 1 or len(given) != len(classes)
        return dict(enumerate(np.split(given, len(classes)) if whole else given))
    if isinstance(given, Mapping) and all(isinstance(k, tuple) and len(k) == 3 for k in given):
        rows = [(*key, trips) for key, trips in given.items()]
        given = pd.DataFrame(rows, columns=["origin", "destination", "class", "flow"])
    if isinstance(given, Mapping) and not any(isinstance(v, Real) for v in given.values()):
        parts = list(given.items())
    else:
        table = demand_table(given, classes=list(classes))
        if "class" not in table and len(classes) == 1:
            return {0: table}
        if "class" not in table or table["class"].isna().any():
            raise InputError(
                f"{table.attrs.get('source', 'The demand')} must say which trips belong to each of "
                f"the classes {listing(classes)}: give it a column class, or a column for each."
            )
        groups = table.groupby("class", sort=False, observed=True)
        parts = [(name, rows.drop(columns="class")) for name, rows in groups]
    names = as_index(name for name, _ in parts)
    found = locate(names, classes)
    if (found < 0).any():
        raise InputError(
            f"The demand has the class {listing(names[found < 0])}, "
            f"but the classes are {listing(classes)}."
        )
    check_unique(classes[found], "The demand")
    return {number: part for number, (_, part) in zip(found, parts, strict=True)}


def _as_array(demand: object) -> object:
    """Numbers without labels as an array. Rows of three are origin, destination and flow."""
    demand = as_pandas(demand)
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
    return _listed(table), table["flow"].to_numpy(float)


def _listed(table: pd.DataFrame) -> pd.MultiIndex:
    return label_pairs(pd.Index(table["origin"]), pd.Index(table["destination"]))


def _as_pairs(pairs: object) -> pd.MultiIndex:
    if isinstance(pairs := as_pandas(pairs), pd.DataFrame):
        table = standardise(pairs, DEMAND, "pairs")
        if {"origin", "destination"} <= set(table):
            return _listed(table)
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
