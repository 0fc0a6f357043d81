"""The measurements of an estimate, as rows that act on the pairs' trips."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Mask, Positions
from netrecover.columns import COUNT_VALUES, refuse_rows
from netrecover.columns.headings import orient_counts
from netrecover.errors import InfeasibleError
from netrecover.inverse.operators import Operator
from netrecover.labels import as_index, listing, show
from netrecover.limits import check_size
from netrecover.od.demand_index import DemandIndex
from netrecover.od.measurements.by_class import ALL_VEHICLES, class_names, classes_counted
from netrecover.od.measurements.places import find_places, given, picker, turn_ways
from netrecover.routing.routing import Routing

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True, eq=False)
class Measurements:
    """Measurements: first those that sum links, then turns and sums of pairs.

    Attributes
    ----------
    labels, kinds
        A unique name for each, and "link", "screenline", "turn", "zone total", "movement",
        "trip length" or "total".
    count, sd, lower, upper
        Their values; NaN where not given.
    table_rows
        The row of the user's table that gave each its values.
    groups
        The screenline that each is a counted part of, or None.
    link_rows
        The links of the first measurements.
    pair_rows, turn_sums
        The pairs and the turns of the others.
    sites
        A number for each. The two directions of a road share one, and are held out together.
    turns
        The first and the second link of each turn.
    places
        A number for each, which repeated readings of one place share.
    zone_totals
        For the total of one zone's trips out, its position; for those in, the number of zones
        more; else -1.
    classes, class_rows
        The name of the classes that each counts, and a column of flags for each class.
    snap_distance
        How far from its link a count that was given by coordinates lies; else NaN.
    repeats, repeat_variance
        How many readings each is the mean of, and the variance of that mean, from their spread.
    """

    labels: pd.Index
    kinds: np.ndarray
    count: Array
    sd: Array
    lower: Array
    upper: Array
    table_rows: Positions
    groups: np.ndarray
    link_rows: sp.csr_array
    pair_rows: sp.csr_array
    turn_sums: sp.csr_array
    turns: tuple[Positions, Positions]
    sites: Positions
    places: Positions
    zone_totals: Positions
    classes: np.ndarray
    class_rows: Mask
    snap_distance: Array
    repeats: Positions
    repeat_variance: Array

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def counted(self) -> Mask:
        """The measurements with a value, and not just a band."""
        return ~np.isnan(self.count)

    @property
    def on_roads(self) -> Mask:
        """The measurements that depend on the routes."""
        return np.isin(self.kinds, ["link", "screenline", "turn"])

    @property
    def hard(self) -> Mask:
        """The measurements that must be met: exact ones and bands."""
        return (self.counted & (self.sd == 0)) | (self.lower > 0) | np.isfinite(self.upper)

    def operator(self, routing: Routing, more_links: sp.csr_array | None = None) -> Operator:
        """The map from trips to the measurements. Rows for `more_links` come before them."""
        rows = self.pair_rows
        if self.turns[0].size:
            rows = rows + self.turn_sums @ routing.turn_rows(*self.turns)
        links = self.link_rows if more_links is None else sp.vstack([more_links, self.link_rows])
        return routing.operator(links, pair_rows=rows if rows.shape[0] else None)

    def take(self, rows: Positions) -> Measurements:
        """Some of the measurements, given in increasing order."""
        cut = self.link_rows.shape[0]
        others = rows[rows >= cut] - cut
        return replace(
            self,
            labels=self.labels[rows],
            link_rows=self.link_rows[rows[rows < cut]],
            pair_rows=self.pair_rows[others],
            turn_sums=self.turn_sums[others],
            **{name: values[rows] for name, values in self._arrays().items()},
        )

    def with_total(self, total: float) -> Measurements:
        """The measurements and, last, the exact sum of all trips."""
        last: dict[str, Any] = dict.fromkeys(["lower", "upper", "snap_distance"], np.nan)
        last |= {"kinds": "total", "count": total, "sd": 0.0, "repeats": 1, "repeat_variance": 0.0}
        last |= {"table_rows": -1, "zone_totals": -1, "groups": None, "classes": ALL_VEHICLES}
        last |= {"sites": self.sites.max() + 1, "places": self.places.max() + 1}
        last["class_rows"] = np.ones(self.class_rows.shape[1], dtype=bool)
        longer: dict[str, Any] = {
            name: np.append(values, [last[name]], axis=0) for name, values in self._arrays().items()
        }
        return replace(
            self,
            labels=_unique([*self.labels, "total"]),
            pair_rows=sp.vstack([self.pair_rows, np.ones((1, self.pair_rows.shape[1]))], "csr"),
            turn_sums=sp.vstack([self.turn_sums, np.zeros((1, self.turns[0].size))], "csr"),
            **longer,
        )

    def link_jacobian(self, readings: Array, flows: Array) -> sp.csr_array:
        """How each measurement moves with the links' flows. A turn keeps its share of its link."""
        entries = self.turn_sums @ picker(self.turns[0], flows.size)
        entering = entries @ flows
        share = readings[self.link_rows.shape[0] :] / np.where(entering > 0, entering, np.inf)
        return sp.vstack([self.link_rows, entries.multiply(share[:, None])], format="csr")

    def links_touched(self) -> sp.csr_array:
        """A 1 for each link that a measurement lies on. A turn lies on its ways in and out."""
        ways = sum(picker(links, self.link_rows.shape[1]) for links in self.turns)
        return sp.csr_array(sp.vstack([self.link_rows, self.turn_sums @ ways]) > 0, dtype=float)

    def link_counts(self, values: Array) -> Array:
        """Each link's mean value, of the measurements of that link alone; NaN if there is none."""
        rows = self.link_rows
        alone = np.flatnonzero(np.diff(rows.indptr) == 1)
        chosen, known = values[..., alone], ~np.isnan(values[..., alone])
        times = known.astype(float) @ rows[alone]
        return (np.where(known, chosen, 0.0) @ rows[alone]) / np.where(times > 0, times, np.nan)

    def _arrays(self) -> dict[str, Any]:
        """The fields that are arrays with an entry per measurement."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}


def parse_measurements(
    table: pd.DataFrame, routing: Routing, demand: DemandIndex, graph: nx.Graph | None = None
) -> Measurements:
    """The measurements in a standard table of counts. `graph` places those given by coordinates."""
    check_size("measurements", len(table), "The table of counts")
    table = orient_counts(table, routing.link_table if graph is None else graph)
    if "x" in table:
        from netrecover.spatial.snapping import snap_table

        table = snap_table(table, graph)
    class_rows = classes_counted(table, demand.classes)
    places = find_places(table, routing, demand, class_rows, graph)
    values = table.reindex(columns=COUNT_VALUES).to_numpy(float)
    classes = as_index(class_names(class_rows, demand.classes)).to_numpy(object)
    leader, totalled = _leaders(table, values, classes)
    placed = places.kinds != ""
    on_links = (np.bincount(leader, places.kinds == "link", len(table)) > 0)[leader]
    mixed = placed & on_links & (places.kinds != "link")
    refuse_rows(table, mixed, "the group {group} sums links, so it can hold nothing else")
    empty = (np.bincount(leader, placed, len(table)) == 0)[leader]
    refuse_rows(table, empty, "no row says which links or zones make up the group {group}")

    rows = np.unique(leader)
    rows = rows[np.argsort(~on_links[rows], kind="stable")]
    sums = sp.csr_array(picker(leader, len(table)).T)[rows]
    first, rest = sums[: on_links[rows].sum()], sums[on_links[rows].sum() :]
    kinds, labels = places.kinds.copy(), list(places.labels)
    groups = np.where(given(table, "group"), table.get("group"), None)
    distance = table.reindex(columns=["snap_distance"]).to_numpy(float)[:, 0]
    # Snapping lists a site on a dual carriageway once for each side.
    one_site = (np.bincount(leader, distance == distance[leader]) == 2)[leader] & (
        np.bincount(leader) == 2
    )[leader]
    for row in np.flatnonzero(totalled & placed):
        kinds[leader[row]] = (
            "screenline" if on_links[row] and not one_site[row] else places.kinds[row]
        )
        labels[leader[row]] = groups[row]
    names = [_with_class(labels[row], classes[row]) for row in rows]
    turn_of, turns = turn_ways(
        places.links, places.exits, len(routing.links) // class_rows.shape[1]
    )
    link_rows, alone = first @ places.links, np.bincount(leader)[rows] == 1
    return Measurements(
        _unique(list(names)),
        kinds[rows],
        **dict(zip(COUNT_VALUES, values[rows].T, strict=True)),
        table_rows=rows,
        groups=np.where(totalled, None, groups)[rows],  # type: ignore[call-overload]
        link_rows=link_rows,
        pair_rows=rest @ places.pairs,
        turn_sums=rest @ picker(turn_of, len(table)).T,
        turns=turns,
        sites=_sites(link_rows, [labels[row] for row in rows], values[rows, 0], routing),
        places=_numbered(link_rows, names),
        zone_totals=np.where(alone, places.zone_totals[rows], -1),
        classes=classes[rows],
        class_rows=class_rows[rows],
        snap_distance=distance[rows],
        repeats=np.ones(rows.size, dtype=np.intp),
        repeat_variance=np.zeros(rows.size),
    )


def check_total(measurements: Measurements) -> None:
    """Refuse a total that most counts far exceed: it is in other units, not merely at odds."""
    if measurements.kinds[-1] != "total":
        return
    counts, total = measurements.count[:-1], measurements.count[-1]
    crossings = np.ones(counts.size)
    crossings[: measurements.link_rows.shape[0]] = measurements.link_rows.sum(axis=1)
    beyond = counts > 2 * total * crossings
    if 2 * beyond.sum() > np.count_nonzero(counts > 0):
        rows = measurements.labels[:-1][beyond]
        raise InfeasibleError(
            f"The counts on {listing(rows)} are far more than a total of {total:g} trips can "
            "give. Check its units, or leave it free with total=None.",
            rows,
            float(counts[beyond].max() - total),
        )


def _leaders(table: pd.DataFrame, values: Array, classes: np.ndarray) -> tuple[Positions, Mask]:
    """For each row, the row that holds its measurement's value; and whether that is a group's.

    A group has one total, on one row or repeated on all. If its rows differ, each is a count.
    """
    leader, totalled = np.arange(len(table)), np.zeros(len(table), dtype=bool)
    if "group" not in table:
        return leader, totalled
    values = np.nan_to_num(values[:, [0, 2, 3]], nan=-1.0)
    codes = pd.factorize(table["group"])[0]
    codes = np.where(codes < 0, -1, codes * len(table) + pd.factorize(classes)[0])
    for code in np.unique(codes[codes >= 0]):
        members = np.flatnonzero(codes == code)
        valued = members[(values[members] >= 0).any(axis=1)]
        if not valued.size:
            refuse_rows(table, codes == code, "the group {group} has no count of this row's class")
        if (values[valued] == values[valued[0]]).all() and valued.size in (1, members.size):
            leader[members], totalled[members] = valued[0], True
        elif valued.size < members.size:
            problem = "the group {group} needs one total, or a count on each of its rows"
            refuse_rows(table, (codes == code) & (values < 0).all(axis=1), problem)
    return leader, totalled


def _with_class(label: Hashable, name: Hashable) -> Hashable:
    if name == ALL_VEHICLES:
        return label
    return (*label, name) if isinstance(label, tuple) else f"{show(label)} [{show(name)}]"


def _numbered(rows: sp.csr_array, labels: list[Hashable]) -> Positions:
    """A number per measurement: by the columns of its row, or by its label if it has none."""
    keys = [frozenset(columns.tolist()) for columns in np.split(rows.indices, rows.indptr[1:-1])]
    cut = rows.shape[0]
    return pd.factorize(as_index([*keys[:cut], *labels[cut:]]))[0]


def _sites(
    link_rows: sp.csr_array, labels: list[Hashable], counts: Array, routing: Routing
) -> Positions:
    """A number per measurement, shared by those of one road, in any direction and class.

    Folds are drawn by these numbers, so they follow the sites' figures and not their names.
    """
    roads, times = np.arange(len(routing.links)), np.zeros(len(routing.links))
    if (network := routing.network) is not None:
        low, high = np.sort([network.tail, network.head], axis=0).astype(np.intp)
        roads = np.unique(low * len(network.nodes) + high, return_inverse=True)[1]
        roads, times = np.resize(roads, times.size), np.resize(network.time, times.size)
    site = _numbered(link_rows @ picker(roads, roads.max() + 1), labels)
    time = np.zeros(len(labels))
    time[: link_rows.shape[0]] = link_rows @ times
    figures = pd.DataFrame({"count": counts, "time": time}).groupby(site).max()
    return np.argsort(np.lexsort(figures.to_numpy().T))[site]


def _unique(labels: list[Hashable]) -> pd.Index:
    """The labels, with a number on the second and later counts of one place."""
    seen: Counter[Hashable] = Counter()
    for position, label in enumerate(labels):
        seen[label] += 1
        if seen[label] > 1:
            labels[position] = f"{show(label)} (count {seen[label]})"
    return as_index(labels).rename("measurement")
