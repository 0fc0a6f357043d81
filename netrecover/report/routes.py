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
from netrecover.report.canvas import BLUE, ORANGE, RED
from netrecover.report.maps import Layers, map_section
from netrecover.report.view import Section, View, largest
from netrecover.routing.routing import Routing
from netrecover.summary import format_value
from netrecover.verdict import Finding, Grade, blemish, graded, percent

if TYPE_CHECKING:
    from netrecover.routing.paths.result import PathEnsemble


class RoutingView(View):
    parts = ("map", "links", "costs")
    verdicts: ClassVar = {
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
    def load(self) -> pd.Series:
        """Each link's flow or, without a demand, the number of pairs whose routes use it."""
        routing = self.routing
        if self.trips is not None:
            return pd.Series(routing.link_flows(self.trips), routing.links, name="Flow")
        if routing.method == "equilibrium":
            return routing.flows.rename("Flow")
        pairs = routing.link_flows(np.ones(len(routing.pairs)))
        return pd.Series(pairs, routing.links, name="Pairs")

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
        if routing.method == "equilibrium":
            yield Finding(
                graded(routing.gap, 1e-4, 1e-2),
                f"The relative gap from equilibrium is {routing.gap:.2g}; under 0.0001 is usual.",
            )
        if len(self.load):
            busiest = self.load.iloc[largest(self.load, 1)]
            text = f"The busiest link is {show(busiest.index[0])}"
            amount = f"{str(self.load.name).lower()}: {format_value(busiest.iloc[0])}"
            yield Finding(Grade.NOTE, f"{text} ({amount}).")

    def map(self) -> Section:
        routing, values, layers = self.routing, {str(self.load.name): self.load}, None
        text = "Wider links carry more flow."
        if self.load.name == "Pairs":
            text = "Wider links are on the routes of more pairs."
        if routing.method == "equilibrium":
            free = routing.network.time
            timed = (free > 0) & (free < np.inf)
            ratio = np.divide(routing.times.to_numpy(), free, np.ones(free.size), where=timed)
            values["Delay, %"], layers = 100 * (ratio - 1), _delays(ratio)
            text += " Colours show how much longer a link takes than when it is empty."
        links, zones = routing.link_table, routing.zones
        return map_section(text, routing.network, links, values, zones, layers, "Delay under 10%")

    def links(self) -> Section:
        axis = str(self.load.name)
        drawn = [
            charts.bars("The busiest links", self.load.iloc[largest(self.load, 12)], axis),
            charts.histogram("All links", self.load, (axis, "Links")),
        ]
        text = "The flows are those of the demand on these routes."
        if axis == "Pairs":
            text = "A pair counts on a link by the share of its trips that pass there."
        return Section("Use of the links", text, drawn)

    def costs(self) -> Section | None:
        costs = self.routing.costs
        costs = costs[np.isfinite(costs)]
        if costs.empty:
            return None
        drawn = [
            charts.histogram("Pairs by the cost of their routes", costs, ("Cost", "Pairs")),
            matrices.heat_map("The cost between zones", costs, mean=True),
        ]
        return Section("Costs", "Each pair's cost is the mean over its routes.", drawn)


def _delays(ratio: Array) -> Layers:
    return {
        "10% to 50%": ((ratio >= 1.1) & (ratio < 1.5), BLUE),
        "50% to 100%": ((ratio >= 1.5) & (ratio < 2), ORANGE),
        "100% or more": (ratio >= 2, RED),
    }


class LoadingView(RoutingView):
    @property
    def routing(self) -> Routing:
        return self.result.routing

    @property
    def trips(self) -> Array | None:
        return self.result.trips


class PathView(View):
    result: PathEnsemble
    parts = ("map", "links")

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
        paths, network = self.result, self.result.network
        uses = paths.edge_probabilities.to_numpy()
        ends = network.zone_labels[network.nodes.isin(as_index([paths.source, paths.target]))]
        layers = {"1% of trips or more": (uses >= 0.01, BLUE)}
        text, values = "Wider links are used by more trips.", {"Uses per trip": uses}
        return map_section(text, network, network.link_table, values, ends, layers, "Others")

    def links(self) -> Section:
        uses, best = self.result.edge_probabilities, self.result.likeliest(8)
        routes = [", ".join(map(str, route)) for route in best["route"]]
        chances = pd.Series(best["probability"].to_numpy(), routes)
        drawn = [
            charts.bars("The most used links", uses.iloc[largest(uses, 12)], "Uses per trip"),
            charts.bars("The likeliest routes", chances, "Probability"),
        ]
        return Section("Links and routes", "Point at a bar for its full name.", drawn)
