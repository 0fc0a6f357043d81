"""Routing tables: the share of each pair's trips on each link."""

from __future__ import annotations

import numpy as np
import pandas as pd

from netrecover.columns.frames import (
    as_frame,
    body_of,
    check_amounts,
    is_pair,
    need,
    pair_labels,
    standardise,
)
from netrecover.errors import InputError
from netrecover.labels import as_index, check_unique
from netrecover.synonyms import LINKS, ROUTING, match


def routing_table(obj: object, what: str = "routing") -> pd.DataFrame:
    """Shares of pairs on links, long or wide.

    Long: `link` (or `source, target`), `origin, destination, share`. Wide: a row per link, and
    a column per (origin, destination).
    """
    frame = as_frame(obj, {3: ("link", "origin", "destination")}, "share", what)
    what = frame.attrs.get("source", what)
    if any(map(is_pair, frame.columns)):
        return _wide_routing(frame, what)
    table = standardise(frame, ROUTING, what)
    ends = ["source", "target"] if "source" in table and "link" not in table else ["link"]
    if "share" not in table and match(frame.columns, {"flow": ("volume", "trips")}):
        raise InputError(f"{what} gives flows, not shares. Divide each by its pair's trips.")
    table = table if "share" in table else table.assign(share=1.0)
    need(table, [*ends, "origin", "destination", "share"], frame.columns)
    check_amounts(table, ["share"])
    return table


def _wide_routing(frame: pd.DataFrame, what: str) -> pd.DataFrame:
    pairs = np.array([is_pair(label) for label in frame.columns])
    labels, links = frame.loc[:, ~pairs], frame.index
    if not labels.empty:
        named = standardise(
            labels.set_axis(labels.columns.get_level_values(0), axis=1), LINKS, what
        )
        if "link" in named or not {"source", "target"} <= set(named):
            links = as_index(named["link"] if "link" in named else labels.iloc[:, 0])
        else:
            links = as_index(zip(named["source"], named["target"], strict=True))
    if links.empty or links.name == "line" or links.to_flat_index().hasnans:
        raise InputError(f"{what} needs a row per link, each with the link's name.")
    check_unique(links, what)
    body = frame.loc[:, pairs].set_axis(links.to_flat_index().rename("link"))
    body.columns = pair_labels(body.columns)
    wide = pd.DataFrame(np.nan_to_num(body_of(body, what)), body.index, body.columns)
    wide.attrs["source"] = what
    return wide
