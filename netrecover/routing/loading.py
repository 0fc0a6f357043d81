"""A routing with the demand and the links that a user asked about, as `netrecover route` tells."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from netrecover.arrays import Array
from netrecover.labels import listing
from netrecover.routing.routing import Routing
from netrecover.summary import Result, Summary

_ROWS = 8


@dataclass(frozen=True, eq=False)
class Loading(Result):
    """A routing, the trips of each pair, their link flows, and the pairs on selected links.

    For a series, `trips` is the mean over its times, and `flows` has a row per time and link.
    """

    routing: Routing
    trips: Array | None
    flows: pd.DataFrame | None
    selected: pd.DataFrame | None
    selected_links: tuple[str, ...] = ()

    def summary(self) -> Summary:
        """The routing's summary, with the totals and the first rows of each table."""
        routing, base = self.routing, self.routing.summary()
        facts, tables = dict(base.facts), dict(base.tables)
        if self.trips is not None and self.flows is not None:
            loaded, each = self.trips[routing.routed], " per time" if "time" in self.flows else ""
            if each:
                facts["Times"] = self.flows["time"].nunique()
            facts[f"Trips loaded{each}"] = loaded.sum()
            if lost := self.trips[~routing.routed].sum():
                facts[f"Trips with no route{each}"] = lost
            if loaded.any():
                costs = routing.costs.to_numpy()[routing.routed]
                facts["Mean cost of a trip"] = loaded @ costs / loaded.sum()
            measure = "utilisation" if "utilisation" in self.flows else "flow"
            tables["Busiest links"] = self.flows.nlargest(_ROWS, measure).reset_index(drop=True)
        if self.selected is not None:
            facts["Selected links"] = listing(self.selected_links)
            facts["Pairs on the selected links"] = len(self.selected)
            tables["Main pairs on the selected links"] = self.selected.head(_ROWS)
        return Summary(base.title, facts, tables, base.notes)
