"""A public transport line, from its stops in order of travel."""

from __future__ import annotations

import numpy as np
import pandas as pd

from netrecover.columns import refuse_rows
from netrecover.errors import InputError
from netrecover.labels import as_index
from netrecover.routing.pairs import pair_index
from netrecover.routing.route import route
from netrecover.routing.routing import Routing


def line_routing(stops: pd.DataFrame) -> Routing:
    """The rides from each stop to every later one. A link is the stretch between two stops."""
    import networkx as nx  # an estimate from a routing table starts faster without it

    again = stops.filter(["time", "period", "stop"]).duplicated()
    refuse_rows(stops, again, "the line calls at {stop} twice. Give each call a name of its own")
    names = as_index(pd.unique(stops["stop"]).tolist())
    if len(names) < 2:
        raise InputError("A line needs at least two stops.")
    rides = pair_index(names, *np.triu_indices(len(names), 1))
    return route(nx.path_graph(names, nx.DiGraph), zones=names, pairs=rides)
