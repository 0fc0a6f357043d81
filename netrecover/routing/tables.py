"""Routings that a user brings as a table of link shares."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Positions
from netrecover.columns import refuse_rows, routing_table
from netrecover.errors import InputError
from netrecover.labels import as_index, check_unique, listing, locate
from netrecover.routing.attributes import in_order, link_index
from netrecover.routing.network import Network
from netrecover.routing.pairs import choose_pairs, label_pairs, pair_index

LINK_COLUMNS = ["source", "target", "key", "link"]


# A routing's `links`, `link_table`, `pairs`, `network` and shares.
GivenRoutes = tuple[pd.Index, pd.DataFrame, pd.MultiIndex, Network | None, sp.csc_array]


def from_shares(frame: pd.DataFrame, network: Network | None) -> GivenRoutes:
    """The routing of a long or a wide table."""
    table = routing_table(frame)
    if isinstance(table.columns, pd.MultiIndex):
        check_unique(table.columns, table.attrs["source"])
        ends = (table.columns.get_level_values(end) for end in (0, 1))
        pairs, entries = label_pairs(*ends), sp.coo_array(table.to_numpy())
        links, link_table, rows = name_links(_as_columns(table.index), network)
        values, rows, columns = entries.data, rows[entries.row], entries.col
    else:
        pairs, columns = distinct_pairs(table)
        links, link_table, rows = name_links(table.filter(LINK_COLUMNS), network)
        repeated = pd.Index(rows * len(pairs) + columns).duplicated()
        refuse_rows(table, repeated, "this link is listed twice for {origin}->{destination}")
        values = table["share"].to_numpy()
    shares = sp.csc_array((values, (rows, columns)), shape=(len(links), len(pairs)))
    shares.eliminate_zeros()
    return links, link_table, on_network(pairs, network), network, shares


def distinct_pairs(table: pd.DataFrame) -> tuple[pd.MultiIndex, Positions]:
    """The pairs that a table's rows name, in order, and each row's position among them."""
    listed = label_pairs(pd.Index(table["origin"]), pd.Index(table["destination"]))
    zones, shape = listed.levels[0], listed.levshape
    positions, keys = pd.factorize(np.ravel_multi_index(listed.codes, shape), sort=True)
    return pair_index(zones, *np.unravel_index(keys, shape)), positions


def on_network(pairs: pd.MultiIndex, network: Network | None) -> pd.MultiIndex:
    """The same pairs in the network's own labels, if there is one."""
    return pairs if network is None else choose_pairs(network, pairs.levels[0], pairs)


def name_links(
    named: pd.DataFrame, network: Network | None
) -> tuple[pd.Index, pd.DataFrame, Positions]:
    """A routing's `links` and `link_table`, and the position there of each row of `named`.

    Without a network, the links are the distinct ones that are named.
    """
    codes, distinct = distinct_rows(named)
    if network is not None:
        found, counts = match_links(distinct, network)
        if (counts > 1).any():
            raise InputError(
                f"Several links of the network answer to {listing(_labels(distinct)[counts > 1])}. "
                "Give each one's source, target and link id."
            )
        return network.links, network.link_table, found[codes]
    if "source" not in distinct:
        return as_index(distinct["link"].tolist()).rename("link"), distinct, codes
    nodes = as_index(in_order({*distinct["source"], *distinct["target"]}))
    tail, head = (nodes.get_indexer(as_index(distinct[end])) for end in ("source", "target"))
    links = link_index(nodes, tail, head, distinct.iloc[:, 2:3].to_numpy().ravel().tolist())
    return links, links.to_frame(index=False).join(distinct.filter(["link"])), codes


def distinct_rows(named: pd.DataFrame) -> tuple[Positions, pd.DataFrame]:
    """Each row's position among the distinct rows, and those."""
    codes = named.groupby(list(named), sort=False, dropna=False).ngroup().to_numpy()
    distinct = named.iloc[np.unique(codes, return_index=True)[1]].reset_index(drop=True)
    distinct.attrs = {}
    return codes, distinct


def match_links(named: pd.DataFrame, network: Network) -> tuple[Positions, Positions]:
    """The cheapest link of the network that fits each row, and how many fit."""
    known = network.link_table
    shared = [name for name in named if name in known]
    groups, found = np.arange(len(known)), np.full(len(named), -1)
    if shared:
        same, distinct = distinct_rows(known[shared])
        found = locate(_labels(named[shared]), _labels(distinct))
    if (found >= 0).any():
        groups = same
    elif "source" not in named:  # names such as "a->b"
        found = locate(named["link"], network.links.to_flat_index())
    if (found < 0).any():
        raise InputError(f"The network has no link {listing(_labels(named)[found < 0])}.")
    by_cost = np.argsort(network.cost, kind="stable")
    _, cheapest, counts = np.unique(groups[by_cost], return_index=True, return_counts=True)
    return by_cost[cheapest][found], counts[found]


def find_links(table: pd.DataFrame, *labels: Hashable) -> Positions:
    """The rows of a link table that ids, tuples of nodes or texts "source->target" name."""
    ends = [name for name in ("source", "target", "key") if name in table]
    sought, chosen = as_index(labels), np.zeros(len(table), dtype=bool)
    for names in (["link"] if "link" in table else [], ends[:2], ends):
        if names and len(sought):
            columns = [table[name] for name in names]
            known = as_index(zip(*columns, strict=True) if len(names) > 1 else columns[0])
            codes, unique = pd.factorize(known)
            found = locate(sought, unique)
            chosen |= np.isin(codes, found[found >= 0])
            sought = sought[found < 0]
    if len(sought):
        raise InputError(f"There is no link {listing(sought)}.")
    return np.flatnonzero(chosen)


def _labels(table: pd.DataFrame) -> pd.Index:
    return pd.MultiIndex.from_frame(table) if table.shape[1] > 1 else pd.Index(table.iloc[:, 0])


def _as_columns(labels: pd.Index) -> pd.DataFrame:
    """Link labels as `source, target` if they are tuples of those, and else as `link`."""
    if {len(label) if isinstance(label, tuple) else 1 for label in labels} in ({2}, {3}):
        parts = map(as_index, zip(*labels, strict=True))
        return pd.DataFrame(dict(zip(LINK_COLUMNS, parts, strict=False)))
    return pd.DataFrame({"link": labels})
