"""The reports on a routing, on the flows that it loads, and on an ensemble of paths."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from netrecover.arrays import Array
from netrecover.labels import as_index, listing, show
from netrecover.report import charts, matrices
from netrecover.report.canvas import BLUE, ORANGE, PALE, RED
from netrecover.report.maps import Style, Theme, plain_theme
from netrecover.report.pair_tables import pairs_table, zones_table
from netrecover.report.roads import Roads
from netrecover.report.tables import DataTable, Places, largest
from netrecover.report.view import VERDICTS, Section, View, map_section
from netrecover.routing.equilibrium.routing import ClassEquilibrium, Equilibrium
from netrecover.routing.loading import Loading
from netrecover.routing.routing import Routing
from netrecover.summary import format_value
from netrecover.verdict import Finding, Grade, blemish, graded, percent

if TYPE_CHECKING:
    from netrecover.routing.paths.result import PathEnsemble


_DELAY_KEY = (
    Style("Under 10%", PALE),
    Style("10% to 50%", BLUE),
    Style("50% to 100%", ORANGE),
    Style("100% or more", RED),
)


class RoutingView(View):
    parts: ClassVar[tuple[str, ...]] = ("map", "links", "costs")
    verdicts = VERDICTS | {
        Grade.GOOD: "The routes pass the checks below.",
        Grade.DOUBTFUL: "Check the network before you use these routes.",
        Grade.POOR: "Do not rely on these routes as they stand.",
    }

    @property
    def routing(self) -> Routing:
        return self.result

    @property
    def trips(self) -> Array | None:
        """Of each pair, if a demand was loaded."""
        return None

    @cached_property
    def roads(self) -> Roads:
        return Roads(self.routing, self.routing.zones)

    @property
    def equilibrium(self) -> Equilibrium | ClassEquilibrium | None:
        return self.routing if isinstance(self.routing, Equilibrium | ClassEquilibrium) else None

    @cached_property
    def load(self) -> pd.Series:
        """Each link's flow or, without a demand, the number of pairs whose routes use it."""
        routing = self.routing
        if self.trips is not None:
            return pd.Series(routing.link_flows(self.trips), routing.links, name="Flow")
        if self.equilibrium is not None:
            return self.equilibrium.flows.rename("Flow")
        pairs = routing.link_flows(np.ones(len(routing.pairs)))
        return pd.Series(pairs, routing.links, name="Pairs")

    @cached_property
    def totals(self) -> pd.Series:
        """`load`, summed over any classes."""
        return pd.Series(self.roads.by_frame(self.load)[0], self.roads.labels)

    def findings(self) -> Iterator[Finding]:
        routing, lost = self.routing, ~self.routing.routed
        if not lost.any():
            yield Finding(Grade.GOOD, f"A route joins each of the {lost.size:,} pairs of zones.")
        else:
            text = f"No route joins {lost.sum():,} of {lost.size:,} pairs"
            text, share = f"{text} ({listing(routing.unrouted, 3)})", lost.mean()
            if self.trips is not None:
                share = self.trips[lost].sum() / (self.trips.sum() or 1.0)
                text += f", which hold {percent(share)} of the trips"
            yield Finding(blemish(share, 0.01, 0.5), f"{text}.")
        if self.equilibrium is not None:
            gap = self.equilibrium.gap
            yield Finding(
                graded(gap, 1e-4, 1e-2),
                f"The relative gap from equilibrium is {gap:.2g}; under 0.0001 is usual.",
            )
        if len(self.load):
            busiest = self.totals.iloc[largest(self.totals, 1)]
            text = f"The busiest link is {show(busiest.index[0])}"
            amount = f"{str(self.load.name).lower()}: {format_value(busiest.iloc[0])}"
            yield Finding(Grade.NOTE, f"{text} ({amount}).")

    def themes(self) -> list[Theme]:
        name, load = str(self.load.name), self.roads.by_frame(self.load)
        if not self.delays:
            return [plain_theme(name, load)]
        styles = np.digitize(self.delays["Delay, %"], [10, 50, 100])
        return [Theme("Delay over the free-flow time", _DELAY_KEY, styles, name, load)]

    @cached_property
    def delays(self) -> dict[str, Array]:
        """At equilibrium: each link's time when it is empty, and how much longer it takes."""
        if self.equilibrium is None or (network := self.equilibrium.network) is None:
            return {}
        free, times = network.time, self.equilibrium.times.to_numpy()
        ratio = np.divide(times, free, np.ones(free.size), where=(free > 0) & (free < np.inf))
        return {"Free-flow time": free, "Delay, %": 100 * (ratio - 1)}

    def map(self) -> Section:
        text = "Wider links carry more flow."
        if self.load.name == "Pairs":
            text = "Wider links are on the routes of more pairs."
        return map_section(self.roads.map(self.themes()), text)

    def links(self) -> Section:
        axis = str(self.load.name)
        drawn = [
            charts.bars("The busiest links", self.totals.iloc[largest(self.totals, 12)], axis),
            charts.histogram("All links", self.totals, (axis, "Links")),
        ]
        text = "The flows are those of the demand on these routes."
        if axis == "Pairs":
            text = "A pair counts on a link by the share of its trips that pass there."
        routing, roads, others = self.routing, self.roads, {}
        if routing.network is not None and not roads.classes:
            others["Cost"] = routing.link_costs
        others |= self.delays
        table = roads.table(roads.columns(axis, self.load), others, "routing.load, or --output")
        return Section("Use of the links", text, drawn, [table])

    def costs(self) -> Section:
        routing, costs = self.routing, self.routing.costs
        trips = {} if self.trips is None else {"Trips": self.trips}
        tables = [pairs_table(routing.pairs, trips, "routing.costs, or --skims", Cost=costs)]
        if trips:
            tables.append(zones_table(pd.Series(self.trips, routing.pairs)))
        drawn = []
        if len(costs := costs[np.isfinite(costs)]):
            drawn.append(charts.histogram("Pairs by route cost", costs, ("Cost", "Pairs")))
            drawn.append(matrices.heat_map("The cost between zones (skim)", costs, mean=True))
        return Section("Costs", "Each pair's cost is the mean over its routes.", drawn, tables)


class LoadingView(RoutingView):
    result: Loading
    parts = ("map", "selected", "links", "costs")

    @property
    def routing(self) -> Routing:
        return self.result.routing

    @property
    def trips(self) -> Array | None:
        return self.result.trips

    @property
    def over_time(self) -> bool:
        return self.result.flows is not None and "time" in self.result.flows

    def summary_tables(self) -> list[DataTable]:
        """Those of a series give its peaks, which the sections lack."""
        return (
            super().summary_tables()
            if self.over_time
            else RoutingView(self.routing).summary_tables()
        )

    def findings(self) -> Iterator[Finding]:
        yield from super().findings()
        if self.over_time:
            text = "The demand is a series. Flows here are its means; the summary has its peaks."
            yield Finding(Grade.NOTE, text)

    def themes(self) -> list[Theme]:
        if self.result.selected is None:
            return super().themes()
        chosen = np.zeros(len(self.routing.links))
        chosen[self.routing.find_links(*self.result.selected_links)] = 1
        key = [Style("", PALE), Style(listing(self.result.selected_links), RED, "triangle")]
        name, sizes = str(self.load.name), self.roads.by_frame(self.load)
        styles = self.roads.by_frame(chosen) > 0
        return [Theme("Selected links", key, styles, name, sizes), *super().themes()]

    def selected(self) -> Section | None:
        if (selected := self.result.selected) is None:
            return None
        pairs, links = self.routing.pairs, listing(self.result.selected_links)
        frame = selected.set_index(list(pairs.names))
        places = Places(table="pairs", rows=pairs.get_indexer(frame.index))
        frame = frame.rename(columns=str.title).rename_axis(index=str.title)
        table = DataTable(
            f"Pairs that use {links}", frame, amounts=["Flow"], source="--selected", places=places
        )
        text = "The share is that of a pair's trips that pass there, and the flow is their number."
        return Section(f"Select link: {links}", text, tables=[table])


class PathView(View):
    result: PathEnsemble
    parts = ("map", "links")

    @cached_property
    def roads(self) -> Roads:
        paths, network = self.result, self.result.network
        ends = network.nodes.isin(as_index([paths.source, paths.target]))
        return Roads(network, network.zone_labels[ends].unique())

    def findings(self) -> Iterator[Finding]:
        paths = self.result
        route, chance = paths.likeliest(1).iloc[0]
        yield Finding(
            Grade.NOTE,
            f"A route costs {format_value(paths.mean_cost)} on average. The likeliest is taken by "
            f"{percent(chance)} of trips: {listing(map(str, route), 10)}.",
        )
        spread = (
            format_value(np.exp(paths.entropy).round(1)) if paths.entropy < 700 else "over 1e300"
        )
        yield Finding(Grade.NOTE, f"The choice is as open as one among {spread} equal routes.")

    def map(self) -> Section:
        uses = self.result.edge_probabilities.to_numpy()
        key = [Style("Under 1% of trips", PALE), Style("1% or more", BLUE)]
        theme = Theme("Use", key, uses >= 0.01, "Uses per trip", uses)
        text = "Wider links are used by more trips."
        return map_section(self.roads.map([theme]), text)

    def links(self) -> Section:
        uses, best = self.result.edge_probabilities, self.result.likeliest(8)
        routes = [", ".join(map(str, route)) for route in best["route"]]
        chances = pd.Series(best["probability"].to_numpy(), routes)
        drawn = [
            charts.bars("The most used links", uses.iloc[largest(uses, 12)], "Uses per trip"),
            charts.bars("The likeliest routes", chances, "Probability"),
        ]
        table = self.roads.table({"Uses per trip": uses}, {}, "the result's edge_probabilities")
        return Section("Links and routes", "Choose a bar for its full name.", drawn, [table])
