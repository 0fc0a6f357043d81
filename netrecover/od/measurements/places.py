"""Where each row of a table of counts was measured: its links, its turn or its pairs."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Mask, Positions
from netrecover.columns import refuse_rows
from netrecover.labels import as_index, locate, show
from netrecover.od.demand_index import DemandIndex, Sectors
from netrecover.routing.class_routing import ClassRouting
from netrecover.routing.routing import Routing

if TYPE_CHECKING:
    import networkx as nx

_TOTALS = {"src": "origin", "dst": "destination"}


@dataclass(frozen=True, eq=False)
class Places:
    """Each row's kind and label, and what it sums.

    `links` and `pairs` have a row per row of the table. A turn's row in `links` holds the links
    that it comes from, and its row in `exits` those that it goes on to. `zone_totals` is as in
    `Measurements`.
    """

    kinds: np.ndarray
    labels: list[Hashable]
    links: sp.csr_array
    exits: sp.csr_array
    pairs: sp.csr_array
    zone_totals: Positions


def find_places(
    table: pd.DataFrame,
    routing: Routing,
    demand: DemandIndex,
    class_rows: Mask,
    graph: nx.Graph | None,
) -> Places:
    """Locate every row, or refuse the first that names something unknown."""
    roads = _LinkFinder(routing.link_table[: len(routing.links) // class_rows.shape[1]], graph)
    table = _with_named_totals(table, roads, demand.zones)
    turn, on_road = given(table, "via"), given(table, "link") | given(table, "source")
    ends = given(table, "origin"), given(table, "destination")
    banded = given(table, "min_cost") | given(table, "max_cost")
    of_pairs = ends[0] | ends[1] | banded
    refuse_rows(table, on_road & of_pairs, "a row counts either a link or trips of zones, not both")
    refuse_rows(table, ~on_road & ~of_pairs & ~given(table, "group"), "the row names no place")

    labels: list[Hashable] = [None] * len(table)
    links = roads.links(table, on_road & ~turn, labels)
    entries, exits = roads.turns(table, turn, labels)
    pairs, zone_totals = _pair_rows(table, of_pairs, demand, labels)
    kinds = np.select(
        [turn, on_road, banded, ends[0] & ends[1], of_pairs],
        ["turn", "link", "trip length", "movement", "zone total"],
        "",
    )
    links, exits = (_of_classes(rows, class_rows) for rows in (links + entries, exits))
    _refuse_banned_turns(table, routing, links, exits)
    if len(demand.classes):
        pairs = pairs.tocoo()
        pairs.data *= class_rows[pairs.row, demand.class_of[pairs.col]]
        pairs = pairs.tocsr()
        pairs.eliminate_zeros()
    return Places(kinds.astype(object), labels, links, exits, pairs, zone_totals)


def counts_access_links(names: Iterable[Hashable]) -> bool:
    """Whether any are named "src N" or "dst N". Such loads include a node's traffic to itself."""
    return any(
        isinstance(name, str) and name[:4] in ("src ", "dst ") for name in pd.Index(names).unique()
    )


def given(table: pd.DataFrame, name: str) -> Mask:
    """The rows that have a value in this column, if there is such a column."""
    return table[name].notna().to_numpy() if name in table else np.zeros(len(table), dtype=bool)


def picker(chosen: Positions, size: int) -> sp.csr_array:
    """A row per entry, with a 1 in the chosen column; or empty, for -1."""
    rows = np.flatnonzero(chosen >= 0)
    return sp.csr_array((np.ones(rows.size), (rows, chosen[rows])), shape=(chosen.size, size))


def turn_ways(
    entries: sp.csr_array, exits: sp.csr_array, per_class: int
) -> tuple[Positions, tuple[Positions, Positions]]:
    """Every way through each counted turn, which has several if its links have parallels."""
    ways = [
        (row, first, second)
        for row in np.flatnonzero(np.diff(exits.indptr))
        for first in entries.indices[entries.indptr[row] : entries.indptr[row + 1]]
        for second in exits.indices[exits.indptr[row] : exits.indptr[row + 1]]
        if first // per_class == second // per_class
    ]
    rows, firsts, seconds = np.array(ways, dtype=np.intp).reshape(-1, 3).T
    return rows, (firsts, seconds)


class _LinkFinder:
    """A routing's links, by their two ends and by their ids. Either may name several links."""

    def __init__(self, table: pd.DataFrame, graph: nx.Graph | None) -> None:
        self.size, self.graph = len(table), graph
        nothing = np.full(self.size, -1), as_index([])
        ends = zip(table["source"], table["target"], strict=True) if "source" in table else None
        end_of, self.ends = nothing if ends is None else pd.factorize(as_index(ends))
        id_of, self.ids = pd.factorize(as_index(table["link"])) if "link" in table else nothing
        self.by_ends = picker(end_of, len(self.ends)).T.tocsr()
        self.by_id = picker(id_of, len(self.ids)).T.tocsr()
        if ends is None:  # a routing table may name its links "a->b"
            self.ends, self.by_ends = self.ids, self.by_id

    def named(self, names: pd.Index) -> tuple[Positions, Positions]:
        """Each name among the ids, and else among the ends, spelled `a->b` or `a-b`."""
        ids, ends = locate(names, self.ids), np.full(len(names), -1)
        if (rest := ids < 0).any():
            ends[rest] = locate(names[rest], self.ends)
        if (rest := (ids < 0) & (ends < 0)).any():
            ids[rest] = _loosely(names[rest], self.ids)
            ends[rest] = np.where(ids[rest] < 0, _loosely(names[rest], self.ends), -1)
        return ids, ends

    def between(self, table: pd.DataFrame, rows: Mask, tail: str, head: str) -> Positions:
        """The position in `ends` of each chosen row's link, or -1."""
        found = np.full(len(table), -1)
        if rows.any():
            sides = [as_index(_cleaned(table[name][rows])) for name in (tail, head)]
            if self.ends is self.ids:
                found[rows] = locate(as_index(zip(*sides, strict=True)), self.ends)
            else:
                known = [as_index(side) for side in zip(*self.ends, strict=True)]
                found[rows] = locate(*map(pd.MultiIndex.from_arrays, (sides, known)))
        return found

    def links(self, table: pd.DataFrame, rows: Mask, labels: list[Hashable]) -> sp.csr_array:
        """The links that each chosen row counts. Its label goes into `labels`."""
        has_ends, has_id = rows & given(table, "source"), rows & given(table, "link")
        ends, ids = self.between(table, has_ends, "source", "target"), np.full(len(table), -1)
        if has_id.any():
            ids[has_id], spelled = self.named(as_index(_cleaned(table["link"][has_id])))
            ends[has_id] = np.where(has_ends[has_id], ends[has_id], spelled)
        lost = (ends < 0) & ((ids < 0) | (self.ends is not self.ids))
        refuse_rows(table, has_ends & lost, "there is no link {source}->{target} in the network")
        refuse_rows(table, rows & (ends < 0) & (ids < 0), "there is no link {link} in the network")

        by_ends = picker(ends, len(self.ends)) @ self.by_ends
        by_id = picker(ids, len(self.ids)) @ self.by_id
        # The nodes decide, since files often carry another system's ids. An id that agrees with
        # them chooses among parallel links.
        both = by_ends.multiply(by_id)
        agreed, id_alone = both.sum(axis=1) > 0, ends < 0
        links = both + by_ends.multiply(~agreed[:, None]) + by_id.multiply(id_alone[:, None])
        names = table["link"].tolist() if has_id.any() else []
        known_ends, known_ids = self.ends.tolist(), self.ids.tolist()
        narrowed = id_alone | (agreed & (by_ends.sum(axis=1) > 1))
        for row in np.flatnonzero(rows):
            by_nodes = known_ends[ends[row]] if has_ends[row] and not narrowed[row] else None
            labels[row] = by_nodes or (known_ids[ids[row]] if ids[row] >= 0 else names[row])
        return self._with_reverse(table, rows, sp.csr_array(links), labels)

    def turns(
        self, table: pd.DataFrame, rows: Mask, labels: list[Hashable]
    ) -> tuple[sp.csr_array, sp.csr_array]:
        """The links into, and out of, each chosen row's turn."""
        first = self.between(table, rows, "source", "via")
        second = self.between(table, rows, "via", "target")
        refuse_rows(table, rows & (first < 0), "there is no link {source}->{via} in the network")
        refuse_rows(table, rows & (second < 0), "there is no link {via}->{target} in the network")
        for row in np.flatnonzero(rows):
            labels[row] = f"turn {show(self.ends[first[row]])}->{show(self.ends[second[row]][-1])}"
        size = len(self.ends)
        return picker(first, size) @ self.by_ends, picker(second, size) @ self.by_ends

    def _with_reverse(
        self, table: pd.DataFrame, rows: Mask, links: sp.csr_array, labels: list[Hashable]
    ) -> sp.csr_array:
        if "two_way" not in table or not (two_way := table["two_way"].to_numpy()).any():
            return links
        known = rows & (self.ends is not self.ids)
        refuse_rows(table, two_way & ~known, "only a link between known nodes can be two-way")
        opposite = self.ends.get_indexer(as_index([end[::-1] for end in self.ends]))
        forward = links.multiply(two_way[:, None]) @ self.by_ends.T
        if (one_way := np.flatnonzero((forward.sum(axis=0) > 0) & (opposite < 0))).size:
            opposite[one_way] = self._other_carriageways(self.ends[one_way])
            refuse_rows(
                table,
                forward @ (opposite < 0) > 0,
                "the count is two-way, but its link runs one way and has no clear other side. "
                "List both sides as rows of one group",
            )
        backward = forward @ picker(opposite, len(self.ends)) @ self.by_ends
        for row in np.flatnonzero(two_way):
            labels[row] = f"{show(labels[row])} both ways"
        return sp.csr_array((links + backward) > 0, dtype=float)

    def _other_carriageways(self, ends: pd.Index) -> Positions:
        if self.graph is None:
            return np.full(len(ends), -1)
        from netrecover.spatial.snapping import other_carriageway

        return self.ends.get_indexer(as_index(other_carriageway(self.graph, ends)))


def _refuse_banned_turns(
    table: pd.DataFrame, routing: Routing, entries: sp.csr_array, exits: sp.csr_array
) -> None:
    """Refuse traffic counted on a turn that none of its classes may make."""
    if not exits.nnz or routing.network is None:
        return
    parts = list(routing.by_class.values()) if isinstance(routing, ClassRouting) else [routing]
    size = len(parts[0].links)
    rows, (first, second) = turn_ways(entries, exits, size)
    allowed = np.zeros(rows.size, dtype=bool)
    for each, part in enumerate(parts):
        assert part.network is not None
        own = first // size == each
        allowed[own] = part.network.searched.turn_arcs(first[own] % size, second[own] % size) >= 0
    banned = (np.diff(exits.indptr) > 0) & (np.bincount(rows, allowed, len(table)) == 0)
    counted = (table.filter(["count", "lower"]) > 0).any(axis=1).to_numpy()
    refuse_rows(table, banned & counted, "the network bans the turn {source}->{via}->{target}")


def _of_classes(rows: sp.csr_array, class_rows: Mask) -> sp.csr_array:
    """Rows over the links as rows over each class's links in turn."""
    stacked = sp.hstack([rows.multiply(counted[:, None]) for counted in class_rows.T], format="csr")
    stacked.eliminate_zeros()
    return sp.csr_array(stacked)


def _loosely(names: pd.Index, known: pd.Index) -> Positions:
    """The one known label that each name spells in any letter case, with "-" for "->"; or -1."""
    wanted, spelled = (
        pd.Index([show(label).casefold().replace("->", "-") for label in labels], dtype=object)
        for labels in (names, known)
    )
    clear = np.flatnonzero(~spelled.duplicated(keep=False))
    return np.append(clear, -1)[spelled[clear].get_indexer(wanted)]


def _cleaned(column: pd.Series) -> list[Any]:
    """Ids without the decimal point that an empty cell elsewhere in their column gave them."""
    return [int(v) if isinstance(v, float) and v.is_integer() else v for v in column.tolist()]


def _with_named_totals(table: pd.DataFrame, roads: _LinkFinder, zones: pd.Index) -> pd.DataFrame:
    """Read "src N" and "dst N" as the totals of zone N, unless a link has that name."""
    if "link" not in table or pd.api.types.is_numeric_dtype(table["link"]):
        return table
    names = table["link"].astype(object)
    parts = names.astype(str).str.extract(r"^(src|dst) (.+)$")
    rows = parts[0].notna().to_numpy().copy()
    rows[rows] = locate(as_index(names[rows]), roads.ids) < 0
    rows[rows] = locate(as_index(parts[1][rows]), zones) >= 0
    if not rows.any():
        return table
    changed = {"link": names.mask(rows)}
    for word, end in _TOTALS.items():
        earlier = table[end].astype(object) if end in table else None
        changed[end] = parts[1].astype(object).where(rows & (parts[0] == word).to_numpy(), earlier)
    return table.assign(**changed)


def _pair_rows(
    table: pd.DataFrame, rows: Mask, demand: DemandIndex, labels: list[Hashable]
) -> tuple[sp.csr_array, Positions]:
    """The pairs that each chosen row sums, and `zone_totals`. Its label goes into `labels`."""
    pairs, count, sectors = demand.labels, len(table), demand.sectors
    if not rows.any():
        return sp.csr_array((count, len(pairs))), np.full(count, -1)
    has = [given(table, end) for end in _TOTALS.values()]
    (starts, origins), (stops, destinations) = (
        _zone_sets(table, end, pairs.levels[0], sectors, has[0] & has[1])
        for end in _TOTALS.values()
    )
    low, high = (
        table[name].fillna(limit).to_numpy() if name in table else np.full(count, limit)
        for name, limit in (("min_cost", 0.0), ("max_cost", np.inf))
    )
    banded = given(table, "min_cost") | given(table, "max_cost")
    for row in np.flatnonzero(rows):
        labels[row] = _pair_label(origins[row], destinations[row], low[row], high[row], banded[row])

    both = has[0] & has[1]
    leaving = starts @ picker(pairs.codes[0], len(pairs.levels[0])).T
    arriving = stops @ picker(pairs.codes[1], len(pairs.levels[0])).T
    sums = (leaving + arriving).multiply(~both[:, None]) + leaving.multiply(arriving)
    sums = sp.csr_array(sums)
    ends = sp.hstack([starts, stops], format="csr")
    whole = (np.diff(ends.indptr) == 1) & ~banded
    totals = np.where(whole, np.append(ends.indices, -1)[ends.indptr[:-1]], -1)
    if not banded.any():
        return sums, totals
    pieces = [sums[~banded]]
    for row in np.flatnonzero(banded):
        within = (demand.lengths >= low[row]) & (demand.lengths < high[row])
        zoned = has[0][row] or has[1][row]
        pieces.append(sp.csr_array(within * (sums[[row]].toarray() if zoned else np.ones((1, 1)))))
    return sp.vstack(pieces, format="csr")[np.argsort(np.argsort(banded, kind="stable"))], totals


def _zone_sets(
    table: pd.DataFrame, end: str, zones: pd.Index, sectors: Sectors, movement: Mask
) -> tuple[sp.csr_array, list[Any]]:
    """The zones that each row's origin or destination stands for, and its label."""
    rows, (names, members) = given(table, end), sectors
    zone, sector = np.full((2, len(table)), -1)
    if rows.any():
        wanted = as_index(_cleaned(table[end][rows]))
        zone[rows], sector[rows] = locate(wanted, zones), locate(wanted, names)
        refuse_rows(table, rows & (zone < 0) & (sector < 0), f"there is no zone {{{end}}}")
    # Sectors are often numbered as zones are. A movement then means sectors, and a total a zone.
    sector[(zone >= 0) & ~movement] = -1
    zone[sector >= 0] = -1
    sets = picker(zone, len(zones)) + picker(sector, len(names)) @ picker(members, len(names)).T
    labels = [
        zones[z] if z >= 0 else names[s] if s >= 0 else None
        for z, s in zip(zone, sector, strict=True)
    ]
    return sp.csr_array(sets), labels


def _pair_label(
    origin: Hashable, destination: Hashable, low: float, high: float, banded: bool
) -> str:
    words = ["trips"]
    words += [] if origin is None else [f"from {show(origin)}"]
    words += [] if destination is None else [f"to {show(destination)}"]
    if banded:
        words.append(f"of length {low:g} to {high:g}" if high < np.inf else f"of length {low:g} up")
    return " ".join(words)
