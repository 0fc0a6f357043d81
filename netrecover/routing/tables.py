"""Routings that a user brings as a table of link shares."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd
import scipy.sparse as sp

from netrecover.columns import routing_table
from netrecover.labels import as_index
from netrecover.routing.network import Network
from netrecover.routing.pairs import label_pairs
from netrecover.routing.routing import Routing


@dataclass(frozen=True, eq=False, repr=False)
class TableRouting(Routing):
    """A routing whose shares are given."""

    shares: sp.csc_array

    @property
    def matrix(self) -> sp.csc_array:
        return self.shares


def from_frame(frame: pd.DataFrame, network: Network | None) -> Routing:
    """See `Routing.from_frame`."""
    table = routing_table(frame)
    if isinstance(table.columns, pd.MultiIndex):
        pairs = label_pairs(*(table.columns.get_level_values(end) for end in (0, 1)))
        links, shares = table.index, sp.csc_array(table.to_numpy())
    else:
        row, links = pd.factorize(as_index(table["link"]))
        column, pairs = pd.factorize(label_pairs(table["origin"], table["destination"]))
        pairs = label_pairs(*(pairs.get_level_values(end) for end in (0, 1)))
        shares = sp.csc_array((table["share"].to_numpy(), (row, column)))
    links = links.rename("link")
    return TableRouting("table", links, links.to_frame(index=False), pairs, None, shares)
