"""The routing: which share of each pair's trips uses each link."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import ArrayLike

from netrecover.aliases import MatrixLike, TableLike, VectorLike
from netrecover.arrays import Array, Mask, Positions
from netrecover.errors import InputError
from netrecover.inverse.operators import Operator, as_operator
from netrecover.labels import align, as_pandas, listing
from netrecover.limits import check_size
from netrecover.routing.attributes import check_number
from netrecover.routing.network import Network, NetworkLike
from netrecover.routing.pairs import TripsLike, demand_series, demand_vector
from netrecover.routing.route_lists import from_routes, is_route_list
from netrecover.routing.tables import find_links, from_shares
from netrecover.summary import Result, Summary, table_property


@dataclass(frozen=True, eq=False, repr=False)
class Routing(Result):
    """The share of each origin-destination pair's trips that uses each link.

    `nr.route`, `nr.read_routing` and `Routing.from_frame` make one.

    Attributes
    ----------
    method
        "shortest", "logit", "equilibrium", "table" or "routes".
    links
        The rows of `matrix`: `(source, target)`, with a third `key` level if any links are
        parallel, or the names that a table gave.
    pairs
        The columns of `matrix`: `(origin, destination)`. Both levels are `zones`.
    network
        The graph as arrays, or None for a table without one.
    """

    method: str
    links: pd.Index
    _link_table: pd.DataFrame
    pairs: pd.MultiIndex
    network: Network | None

    @staticmethod
    def from_frame(table: TableLike, graph: NetworkLike | None = None) -> Routing:
        """A routing from a table of shares or a list of routes.

        Parameters
        ----------
        table
            Long (`link` or `source, target`; `origin, destination, share`), wide (a row per
            link, a column per `origin->destination`), or a row per route (`origin,
            destination`, a sequence of nodes or links, and a volume or share).
        graph
            The network that the table's links belong to. It adds the links that no route uses,
            costs and coordinates.
        """
        table, network = as_pandas(table), None if graph is None else Network.from_graph(graph)
        if isinstance(table, pd.DataFrame) and is_route_list(table.columns):
            given, hops = from_routes(table, network)
            return ListedRouting("routes", *given, hops)
        if isinstance(table, pd.DataFrame) and "class" in table and table["class"].nunique() > 1:
            raise InputError(
                f"{table.attrs.get('source', 'The table')} has the routes of several classes: "
                f"{listing(table['class'].unique())}. Give those of one class."
            )
        return TableRouting("table", *from_shares(table, network))

    @table_property
    def link_table(self) -> pd.DataFrame:
        """The links' labels as columns, with the `link` ids where the graph has them."""
        return self._link_table

    @property
    def matrix(self) -> sp.csc_array:
        """The shares, links by pairs. It is built on first use."""
        return self._matrix.copy()

    @property
    def zones(self) -> pd.Index:
        """The labels of the origins and destinations."""
        return self.pairs.levels[0].rename(None)

    @property
    def link_costs(self) -> Array:
        """The cost of each link, as the routes met it. NaN if there is no network."""
        return (
            np.full(len(self.links), np.nan) if self.network is None else self.network.cost.copy()
        )

    @property
    def link_times(self) -> Array:
        """The same without the weighted length and toll."""
        return self.link_costs if self.network is None else self.network.time.copy()

    @table_property
    def routed(self) -> Mask:
        """Whether each pair has a route. Trips inside a zone need none."""
        inside = self.pairs.codes[0] == self.pairs.codes[1]
        return inside | (self.route_sums(np.ones(len(self.links))) > 0)

    @property
    def unrouted(self) -> pd.MultiIndex:
        """The pairs that no route joins."""
        return self.pairs[~self.routed]

    @table_property
    def costs(self) -> pd.Series:
        """The mean cost of each pair's routes: infinite if it has none."""
        return self._skim(self.link_costs, "cost") + self._turn_costs()

    def skim(
        self, values: Literal["cost", "weight", "length", "toll"] | VectorLike = "cost"
    ) -> pd.Series:
        """Each pair's mean sum of link values along its routes: infinite if it has no route.

        Parameters
        ----------
        values
            "cost", "weight" (free-flow time), "length" or "toll"; or a value per link. The first
            two include the turn penalties.
        """
        if not isinstance(values, str):
            return self._skim(align(values, self.links, "values"), "value")
        attribute = {"cost": "cost", "weight": "time", "length": "length", "toll": "toll"}
        if values not in attribute:
            raise InputError(f"Cannot skim {values!r}. Choose from {listing(attribute)}.")
        if self.network is None:
            raise InputError(f"A routing table holds no {values}. Give it its network too.")
        if values == "cost":
            return self.costs
        sums = self._skim(
            np.resize(getattr(self.network, attribute[values]), len(self.links)), values
        )
        return sums + self._turn_costs() if values == "weight" else sums

    def load(
        self,
        demand: TripsLike | Result,
        *,
        skip_unrouted: bool = False,
        utilisation: bool = False,
        period_hours: float | None = None,
    ) -> pd.DataFrame:
        """The flow on every link, or for a series on every link at every time.

        Parameters
        ----------
        demand
            A table of `origin, destination, flow`, a square matrix, a Series or dict by pair,
            or an array in the order of `pairs` or, if square, of `zones`. A series is a long table
            with a `time` column, a table with a row per time and a column per pair, or the result
            of `recover_od` over time. Its routes are the same at all times.
        skip_unrouted
            Leave out trips between zones that no route joins, instead of refusing them.
        utilisation
            Add a column of flow over capacity, with all classes in car units. A series has it
            whenever links have capacities.
        period_hours
            For utilisation: the hours that a flow covers, if capacities are hourly. By default
            those of the equilibrium, or 1.
        """
        times, trips = demand_series(demand, self.pairs)
        if not skip_unrouted and (lost := (trips.sum(axis=0) > 0) & ~self.routed).any():
            raise InputError(
                f"No route joins {listing(self.pairs[lost])}, so {trips[:, lost].sum():,.6g} trips "
                "cannot be loaded. Mend the network, or skip unrouted trips."
            )
        table = self.link_table
        load: Callable[[Array], Array] = self.link_flows
        if times is not None:
            load = self.operator(sp.eye_array(len(self.links))).forward
            table = table.iloc[np.tile(np.arange(len(table)), len(times))].reset_index(drop=True)
            table.insert(0, "time", times.repeat(len(self.links)))
        flows = np.array([load(row) for row in trips])
        table["flow"] = flows.ravel()
        if period_hours is not None:
            check_number(period_hours, "period_hours", positive=True)
        if utilisation or times is not None:
            shares = self._utilisation(flows, period_hours).ravel()
            if utilisation or not np.isnan(shares).all():
                table["utilisation"] = shares
        return table

    def select_link(
        self, link: Hashable | Iterable[Hashable], demand: TripsLike | None = None
    ) -> pd.DataFrame:
        """The pairs that use a link, heaviest first.

        Parameters
        ----------
        link
            A link's id, its `(source, target)`, or the text "source->target". With a list of
            links, such as a screenline, a trip counts once for each that it uses.
        demand
            With it, the table also gives each pair's `flow` on the link. Passing the table to
            `load` then shows all the travel of those pairs.

        Returns
        -------
        pandas.DataFrame
            `origin, destination, share`, and `flow` if there is a demand.
        """
        chosen = np.zeros(len(self.links))
        several = isinstance(link, Iterable) and not isinstance(link, str | tuple)
        labels: Any = link if several else [link]
        chosen[self.find_links(*labels)] = 1
        shares = self.route_sums(chosen)
        using = np.flatnonzero(shares)
        table = self.pairs[using].to_frame(index=False).assign(share=shares[using])
        if demand is not None:
            table["flow"] = (shares * demand_vector(demand, self.pairs))[using]
        return table.sort_values(
            table.columns[-1], ascending=False, kind="stable", ignore_index=True
        )

    def find_links(self, *labels: Hashable) -> Positions:
        """The positions of the links that labels name. One label may name parallel links."""
        return find_links(self.link_table, *labels)

    def to_frame(self, wide: bool = False) -> pd.DataFrame:
        """The labelled matrix, in a form that `from_frame` reads if there is one class.

        By default it has a row per link and pair that uses it. If `wide`, it has a row per link
        and a column per pair.
        """
        if wide:
            check_size("dense cells", len(self.links) * len(self.pairs), "The routing matrix")
            return pd.DataFrame(self._matrix.toarray(), index=self.links, columns=self.pairs)
        entries = self._matrix.tocsr().tocoo()
        links = self.link_table.iloc[entries.row].reset_index(drop=True)
        pairs = self.pairs[entries.col].to_frame(index=False)
        return links.join(pairs[["origin", "destination"]]).assign(share=entries.data)

    def link_flows(self, trips: Array) -> Array:
        """`matrix @ trips`."""
        return self._matrix @ trips

    def route_sums(self, values: Array) -> Array:
        """`matrix.T @ values`."""
        return self._matrix.T @ values

    def operator(
        self,
        link_rows: MatrixLike,
        origins: ArrayLike = (),
        destinations: ArrayLike = (),
        pair_rows: MatrixLike | None = None,
    ) -> Operator:
        """The map from the pairs' trips to measurements, with rows in the order of the arguments.

        Parameters
        ----------
        link_rows
            A sparse matrix of measurements by links: link counts, two-way counts, screenlines.
        origins, destinations
            The positions in `zones` of those whose trips out, and whose trips in, are totalled.
        pair_rows
            Any further rows, as a sparse matrix of measurements by pairs.
        """
        direct = [self._totals(0, origins), self._totals(1, destinations)]
        direct += [] if pair_rows is None else [sp.csc_array(pair_rows, dtype=float)]
        direct = [rows for rows in direct if rows.shape[0]] or direct[:1]
        stacked = sp.vstack(direct, format="csc") if len(direct) > 1 else direct[0]
        return self._measure(sp.csc_array(link_rows, dtype=float), stacked)

    def turn_rows(self, first_links: Positions, second_links: Positions) -> sp.csr_array:
        """The share of each pair's trips that passes from each first link on to its second."""
        raise InputError(
            "A table of link shares does not say which turns the routes take. "
            "To use turn counts, give a network or a list of routes."
        )

    def summary(self) -> Summary:
        """The size of the routing, and the pairs that no route joins."""
        facts: dict[str, object] = {"Zones": len(self.zones), "Pairs": len(self.pairs)}
        facts["Links"] = len(self.links)
        facts["Links in use"] = int(np.count_nonzero(self.link_flows(np.ones(len(self.pairs)))))
        lost = self.unrouted
        notes = (
            [f"No route joins {len(lost):,} of the pairs: {listing(lost)}."] if len(lost) else []
        )
        return Summary(f"Routing: {self.method}", facts | self._facts(), notes=notes)

    def __repr__(self) -> str:
        return f"<Routing ({self.method}): {len(self.links):,} links by {len(self.pairs):,} pairs>"

    @cached_property
    def _matrix(self) -> sp.csc_array:
        # A subclass defines either this or `matrix`.
        return self.matrix

    def _facts(self) -> dict[str, object]:
        return {}

    def _turn_costs(self) -> Array | float:
        """Each pair's mean sum of turn penalties."""
        return 0.0

    def _utilisation(self, flows: Array, period_hours: float | None) -> Array:
        if self.network is None:
            return np.full(flows.shape, np.nan)
        return self.network.utilisation(self.network.pcu * flows, period_hours or 1.0)

    def _measure(self, link_rows: sp.csc_array, pair_rows: sp.csc_array) -> Operator:
        return as_operator(sp.vstack([link_rows @ self._matrix, pair_rows], format="csc"))

    def _totals(self, end: int, zones: ArrayLike) -> sp.csc_array:
        zones = np.asarray(zones, dtype=int)
        if not zones.size:
            return sp.csc_array((0, len(self.pairs)))
        entries = np.ones(zones.size), (np.arange(zones.size), zones)
        return sp.csc_array(entries, (zones.size, len(self.zones)))[:, self.pairs.codes[end]]

    def _skim(self, values: Array, name: str) -> pd.Series:
        sums = np.where(self.routed, self.route_sums(values), np.inf)
        return pd.Series(sums, index=self.pairs, name=name)


@dataclass(frozen=True, eq=False, repr=False)
class TableRouting(Routing):
    """A routing whose shares are given."""

    _shares: sp.csc_array

    @table_property
    def routed(self) -> Mask:
        # A table may list only the links that are measured, so an empty column proves nothing.
        return np.ones(len(self.pairs), dtype=bool)

    @cached_property
    def _matrix(self) -> sp.csc_array:
        return self._shares


@dataclass(frozen=True, eq=False, repr=False)
class ListedRouting(TableRouting):
    """A routing whose routes are listed, and which therefore knows their turns.

    `_hops` has a row per link of each route, in order: its `link`, `route`, `pair` and `share`.
    """

    _hops: pd.DataFrame

    def turn_rows(self, first_links: Positions, second_links: Positions) -> sp.csr_array:
        link, route = self._hops["link"].to_numpy(), self._hops["route"].to_numpy()
        taken = self._hops[:-1].assign(onto=link[1:])[route[1:] == route[:-1]]
        wanted = pd.DataFrame({"link": first_links, "onto": second_links}).reset_index()
        found = wanted.merge(taken, on=["link", "onto"])
        entries = found["share"], (found["index"], found["pair"])
        return sp.csr_array(entries, shape=(len(wanted), len(self.pairs)))

    def _turn_costs(self) -> Array:
        paid = self._hops["share"] * self._hops.get("penalty", 0.0)
        return np.bincount(self._hops["pair"], paid, len(self.pairs)).astype(float)

    def _facts(self) -> dict[str, object]:
        return {"Routes": self._hops["route"].nunique()}
