"""Turn bans and penalties, from a table of rules or from GMNS's list of movements."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from netrecover.columns.choices import describe, remark
from netrecover.columns.frames import check_amounts, flags, named, need, refuse_rows, spelled
from netrecover.columns.units import SECONDS, unit_of
from netrecover.columns.uses import read_uses, split_uses
from netrecover.labels import as_index, locate
from netrecover.synonyms import TURNS, match, plain, positions

if TYPE_CHECKING:
    import networkx as nx

_NODES = ["source", "via", "target"]
_ORDER = [*_NODES, "penalty", "in_link", "out_link", "class", "allowed_uses"]
_BANS = ("inf", "infinity", "ban", "banned", "prohibited", "forbidden")


def names_turns(labels: Sequence[Hashable]) -> bool:
    """Whether a header places turns, by three nodes or by two links."""
    found = match(labels, TURNS).keys()
    return set(_NODES) <= found or {"in_link", "out_link"} <= found


def add_turns(graph: nx.Graph, frame: pd.DataFrame) -> None:
    """Add a table's rules to `graph.graph["turns"]`.

    GMNS lists the movements that are allowed, so any other turn at their junctions is banned.
    Rules for links that cars may not use wait in `graph.graph["closed_turns"]`.
    """
    what = frame.attrs.get("source", "turns")
    labels = list(frame.columns)
    found = positions(labels, TURNS, what)
    table = named(frame.iloc[:, list(found.values())].set_axis(list(found), axis=1), what)
    describe(
        what,
        {x: labels[i] for x, i in found.items()},
        (x for i, x in enumerate(labels) if i not in found.values()),
    )
    by_nodes = set(_NODES) <= set(table)
    need(table, _NODES if by_nodes or "in_link" not in table else ["in_link", "out_link"], labels)
    are_movements = "iblinkid" in map(plain, labels)
    unit = unit_of(labels[found["penalty"]], "weight") if "penalty" in found else None
    unit = unit or ("seconds" if are_movements else None)
    table["penalty"] = _penalties(table, are_movements)
    if unit and table["penalty"].between(0, np.inf, "neither").any():
        own = graph.graph.get("time_unit", "minutes")
        table["penalty"] *= SECONDS[unit] / SECONDS[own]
        remark(what, f"penalties in {unit}, beside links in {own}")

    links = all_links(graph)
    table = _by_nodes(table, graph) if by_nodes else _by_links(table, links)
    if are_movements:
        table = _with_unlisted_banned(table, links)
    table = table.filter(_ORDER).dropna(axis=1, how="all")
    if table.empty:
        return
    waits = _on_closed_links(table, links)
    for key, rules in (("turns", table[~waits]), ("closed_turns", table[waits])):
        if len(rules):
            earlier = [graph.graph[key]] if key in graph.graph else []
            graph.graph[key] = named(pd.concat([*earlier, rules]), what)


def _penalties(table: pd.DataFrame, are_movements: bool) -> np.ndarray:
    """Each rule's penalty, which is infinite for a ban."""
    banned = flags(table, "banned") if "banned" in table else np.zeros(len(table), dtype=bool)
    if "allowed" in table:
        banned |= ~flags(table, "allowed", empty=True)
    explicit = are_movements or "banned" in table or "allowed" in table or "allowed_uses" in table
    if "penalty" not in table:
        if not explicit:
            remark(table.attrs["source"], "with no penalties, the listed turns are banned")
        return np.where(banned | (not explicit), np.inf, 0.0)
    stated = table.filter(["penalty"]).astype(object)
    stated["penalty"] = stated["penalty"].mask(spelled(stated["penalty"]).isin(_BANS).array, np.inf)
    blank = stated["penalty"].isna() & (not explicit)
    refuse_rows(table, blank, "the penalty is empty. Write a time, or inf to ban the turn")
    negative = pd.to_numeric(stated["penalty"], errors="coerce") < 0
    refuse_rows(table, negative, "the penalty {penalty} is negative. Write inf to ban the turn")
    check_amounts(stated, ["penalty"], unbounded=["penalty"])
    return np.where(banned, np.inf, stated["penalty"].fillna(0.0))


def all_links(graph: nx.Graph) -> pd.DataFrame:
    """The ends and the id of every directed link, and whether it is closed to cars."""
    edges = [(*edge, False) for edge in graph.edges(data="link")]
    edges += [(u, v, data.get("link"), True) for u, v, data in graph.graph.get("closed_links", ())]
    edges += [] if graph.is_directed() else [(v, u, *rest) for u, v, *rest in edges]
    links = pd.DataFrame(edges, columns=["source", "target", "link", "closed"], dtype=object)
    return links.astype({"closed": bool})


def _on_closed_links(table: pd.DataFrame, links: pd.DataFrame) -> np.ndarray:
    """The rules that name a link which cars may not use, by its id or else by its ends."""
    barred = np.zeros(len(table), dtype=bool)
    if not links["closed"].any():
        return barred
    is_open: dict[tuple, bool] = {}
    for tail, head, link, closed in links.itertuples(index=False):
        for key in ((tail, head, link), (tail, head, None)):
            is_open[key] = is_open.get(key, False) or not closed
    known = table.reindex(columns=_ORDER).astype(object)
    known = known.where(known.notna(), None)
    for names in (["source", "via", "in_link"], ["via", "target", "out_link"]):
        barred |= [not is_open.get(key, True) for key in known[names].itertuples(False, None)]
    return barred


def _by_nodes(table: pd.DataFrame, graph: nx.Graph) -> pd.DataFrame:
    """The rules, with the graph's own labels for their nodes."""
    nodes = as_index(graph)
    for name in _NODES:
        found = locate(table[name], nodes)
        refuse_rows(table, found < 0, f"the network has no node {{{name}}}")
        table[name] = nodes[found]
    return table


def _by_links(table: pd.DataFrame, links: pd.DataFrame) -> pd.DataFrame:
    """The rules, with the nodes at which their two links meet."""
    ids = as_index(links["link"].dropna().unique())
    for name in ("in_link", "out_link"):
        found = locate(table[name], ids)
        refuse_rows(table, found < 0, f"the network has no link {{{name}}}")
        table[name] = ids[found].astype(object)
    rules = table.filter(["in_link", "out_link"]).assign(row=np.arange(len(table)))
    ways = rules.merge(_entering(links), on="in_link").merge(
        _leaving(links), on=["out_link", "via"]
    )
    if "via" in table:
        junctions = as_index(links["target"].unique())
        stated = locate(table["via"], junctions)[ways["row"]]
        unstated = table["via"].isna().to_numpy()[ways["row"]]
        ways = ways[unstated | (stated == junctions.get_indexer(as_index(ways["via"])))]
    times = np.bincount(ways["row"], minlength=len(table))
    refuse_rows(table, times == 0, "the link {in_link} does not lead to {out_link} there")
    refuse_rows(table, times > 1, "{in_link} meets {out_link} at both ends, so name the node")
    ways = ways.sort_values("row")
    return table.assign(**{name: ways[name].infer_objects().array for name in _NODES})


def _entering(links: pd.DataFrame) -> pd.DataFrame:
    return links[["source", "target", "link"]].set_axis(["source", "via", "in_link"], axis=1)


def _leaving(links: pd.DataFrame) -> pd.DataFrame:
    return links[["source", "target", "link"]].set_axis(["via", "target", "out_link"], axis=1)


def possible_turns(links: pd.DataFrame, junctions: pd.Series) -> pd.DataFrame:
    """Every way from one link to another at these nodes."""
    entering = _entering(links)
    return entering[entering["via"].isin(junctions)].merge(_leaving(links), on="via")


def _with_unlisted_banned(movements: pd.DataFrame, links: pd.DataFrame) -> pd.DataFrame:
    """A rule per turn. Of its movements, one for each lane, the cheapest open to cars counts."""
    keys = ["in_link", "via", "out_link"]
    cars = np.ones(len(movements), dtype=bool)
    if "allowed_uses" in movements:
        uses, cars = read_uses(movements, "allowed_uses")
        users = uses.groupby([movements[key].to_numpy() for key in keys], sort=False).transform(
            lambda cells: (
                None if cells.isna().any() else ",".join(dict.fromkeys(split_uses(",".join(cells))))
            )
        )
        movements = movements.assign(allowed_uses=users.array)
    order = np.lexsort((movements["penalty"], ~cars))
    listed = movements.iloc[order].drop_duplicates(keys)
    every = possible_turns(links, listed["via"])
    known = set(zip(*(listed[key] for key in keys), strict=True))
    unlisted = every[
        [turn not in known for turn in zip(*(every[key] for key in keys), strict=True)]
    ]
    remark(movements.attrs["source"], f"turns banned for not being listed: {len(unlisted):,}")
    matters = listed["penalty"] > 0
    if "allowed_uses" in listed:
        matters |= listed["allowed_uses"].notna()
    return pd.concat(
        [listed[matters], unlisted.assign(penalty=np.inf)], ignore_index=True
    ).infer_objects()
