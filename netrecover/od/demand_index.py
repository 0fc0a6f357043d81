"""The unknowns of an estimate: one flow for each pair of zones and, if any, class."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from netrecover.aliases import DemandLike
from netrecover.arrays import Array, Mask, Positions
from netrecover.columns import demand_table, refuse_rows
from netrecover.columns.frames import as_frame
from netrecover.errors import InputError
from netrecover.labels import align, as_index, as_pandas, check_unique, listing, locate
from netrecover.routing.pairs import label_pairs
from netrecover.routing.routing import Routing

ByPair: TypeAlias = DemandLike | ArrayLike
SkimLike: TypeAlias = Literal["cost", "weight", "length", "toll"] | ByPair
SectorsLike: TypeAlias = Mapping[Any, Hashable] | pd.Series | pd.DataFrame


class Sectors(NamedTuple):
    """The sectors' names, and each zone's position among them or -1."""

    names: pd.Index
    of_zone: Positions


@dataclass(frozen=True, eq=False)
class DemandIndex:
    """The unknown flows, in the order of every vector of trips: the columns of a routing.

    Attributes
    ----------
    skim
        What a trip's length is: a name that `Routing.skim` knows, or a table by pair.
    external
        The nodes that stand for all that lies beyond the network.
    """

    _routing: Routing
    skim: SkimLike | None = None
    _sectors: SectorsLike | None = None
    external: tuple[Hashable, ...] = ()

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def labels(self) -> pd.MultiIndex:
        """`(origin, destination)`. Any further level is a vehicle class or a time slice."""
        return self._routing.pairs

    @property
    def zones(self) -> pd.Index:
        return self._routing.zones

    @property
    def ends(self) -> tuple[Positions, Positions]:
        """The position in `zones` of each flow's origin, and of its destination."""
        return self.labels.codes[0], self.labels.codes[1]

    @property
    def classes(self) -> pd.Index:
        """The names of the vehicle classes. There are none unless the job has some."""
        if "class" not in self.labels.names:
            return as_index([])
        return self.labels.levels[2][pd.unique(self.labels.codes[2])].rename(None)

    @cached_property
    def class_of(self) -> Positions:
        """Each flow's position in `classes`, or 0. Every class has the same pairs, in one block."""
        blocks = max(len(self.classes), 1)
        return np.repeat(np.arange(blocks), len(self) // blocks)

    @property
    def routed(self) -> Mask:
        """Whether each flow has a route. Trips inside a zone need none."""
        return self._routing.routed

    @cached_property
    def intrazonal(self) -> Mask:
        return np.equal(*self.ends)

    @cached_property
    def is_external(self) -> Mask:
        """Whether each zone is an external station."""
        if (network := self._routing.network) is None:
            return np.zeros(len(self.zones), dtype=bool)
        return network.nodes[network.locate_zones(self.zones)].isin(self.external)

    @property
    def length_measure(self) -> str | None:
        """What `lengths` sums along a route, or None if they come from the user's table."""
        if self.skim is None:
            return "links" if self._routing.network is None else "cost"
        return self.skim if isinstance(self.skim, str) else None

    @cached_property
    def lengths(self) -> Array:
        """Each flow's trip length: infinite without a route."""
        routing = self._routing
        if self.skim is None and routing.network is None:
            return np.where(self.routed, routing.route_sums(np.ones(len(routing.links))), np.inf)
        if self.skim is None or isinstance(self.skim, str):
            return routing.skim(self.skim or "cost").to_numpy()
        lengths = self.align(self.skim, "skim", np.nan, strict=False)
        if (missing := np.isnan(lengths) & ~self.intrazonal & self.routed).any():
            raise InputError(f"The skim has no value for {listing(self.labels[missing])}.")
        return np.where(self.routed, np.nan_to_num(lengths), np.inf)

    @cached_property
    def sectors(self) -> Sectors:
        """The user's groups of zones. There may be none."""
        sectors = {} if self._sectors is None else as_pandas(self._sectors)
        if isinstance(sectors, pd.DataFrame) and sectors.shape[1] in (1, 2):
            keys = sectors.index if sectors.shape[1] == 1 else sectors.iloc[:, 0]
            sectors = pd.Series(sectors.iloc[:, -1].to_numpy(), as_index(keys))
        if not isinstance(sectors, Mapping | pd.Series):
            raise InputError("sectors must map each zone to its sector.")
        listed = as_index(sectors.keys())
        check_unique(listed, "sectors")
        if ((found := locate(listed, self.zones)) < 0).any():
            raise InputError(f"sectors names unknown zones: {listing(listed[found < 0])}.")
        of_zone = np.full(len(self.zones), -1)
        of_zone[found], names = pd.factorize(as_index(sector for _, sector in sectors.items()))
        return Sectors(names, of_zone)

    def trip_ends(self, trips: Array) -> Array:
        """The trips that leave each zone and, in a second row, those that arrive."""
        return np.array([np.bincount(end, trips, len(self.zones)) for end in self.ends], float)

    def align(self, values: ByPair, what: str, fill: float, strict: bool = True) -> Array:
        """A value per flow: from one number, a sequence in their order, or any table of pairs."""
        values, blocks = as_pandas(values), max(len(self.classes), 1)
        pairs = (
            self.labels
            if not len(self.classes)
            else self.labels[: len(self) // blocks].droplevel("class")
        )
        if np.ndim(values) < 2 and not isinstance(values, dict | pd.Series):  # type: ignore[arg-type]
            size = len(pairs) if np.size(values) == len(pairs) else len(self)  # type: ignore[arg-type]
            return np.resize(align(values, size, what), len(self))
        if (
            isinstance(values, pd.DataFrame)
            and what in values
            and len(values.columns.difference(["class"], sort=False)) == 3
        ):
            values = values.rename(columns={what: "flow"})
        table = table_by_pair(values, what, self.classes.tolist() or None)
        listed = label_pairs(pd.Index(table["origin"]), pd.Index(table["destination"]))
        unknown = locate(listed.levels[0], self.zones) < 0
        if strict and unknown.any():
            raise InputError(f"{what} names unknown zones: {listing(listed.levels[0][unknown])}.")
        aligned = np.full((blocks, len(pairs) + 1), fill, dtype=float)
        of_class = class_positions(table, self.classes) if "class" in table else slice(None)
        aligned[of_class, locate(listed, pairs)] = table["flow"].to_numpy(float)
        return aligned[:, :-1].ravel()


def table_by_pair(values: object, what: str, classes: list[Hashable] | None) -> pd.DataFrame:
    """`demand_table`, which with classes also takes a dict of tables, or a class in each key."""
    if classes is not None:
        if isinstance(values, Mapping) and values and not any(map(np.isscalar, values.values())):
            parts = [demand_table(part, what).assign(**{"class": k}) for k, part in values.items()]
            values = pd.concat(parts, ignore_index=True)
        elif isinstance(values, Mapping | pd.Series):
            ends = ("origin", "destination")
            values = as_frame(values, {2: ends, 3: (*ends, "class")}, "flow", what)
    return demand_table(values, what, classes=classes)


def class_positions(table: pd.DataFrame, classes: pd.Index) -> Positions:
    """The position in `classes` of each row's class, which it must have."""
    refuse_rows(table, table["class"].isna(), "the row has no class, although others do")
    found = locate(as_index(table["class"]), classes)
    refuse_rows(table, found < 0, unknown_label("class", classes))
    return found


def unknown_label(column: str, known: pd.Index) -> str:
    """What `refuse_rows` says of a class or period that the job lacks."""
    names = listing(known, 12).replace("{", "{{").replace("}", "}}")
    return f"there is no {column} {{{column}}}, only {names}"
