"""The map's colours and symbols for counts, whether of links, two ways, turns or screenlines."""

from __future__ import annotations

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Mask, Positions
from netrecover.od.yardstick import Yardstick
from netrecover.report.canvas import BLUE, INK, ORANGE, PALE, PURPLE, RED
from netrecover.report.layout import Layout
from netrecover.report.maps import PIN_COLUMNS, Style, Theme

NO_FLOW, BROKEN = 4, 5


def count_styles(
    yardstick: Yardstick, flows: Array, counts: Array, unused: Mask, broken: Mask
) -> Positions:
    """Each count's entry in the key: from 1 for a match up to `BROKEN`; 0 if it has no value."""
    errors, met = yardstick(flows, counts), yardstick.met(flows, counts)
    bands = [broken, unused, errors >= 10, errors >= 5, met, errors >= 0]
    return np.select(bands, [BROKEN, NO_FLOW, 3, 2, 1, NO_FLOW])


def count_theme(
    name: str,
    by_geh: bool,
    styles: Positions,
    kinds: np.ndarray,
    links: sp.csr_array,
    layout: Layout | None,
    flows: Array,
) -> Theme:
    """Links in the style of their worst count.

    Parameters
    ----------
    styles
        From `count_styles`: frames by counts.
    kinds, links
        Each count's kind, and the links that it lies on.
    flows
        Frames by links.
    """
    word, unit = ("GEH", "") if by_geh else ("Error", "%")
    key = [
        Style("Not counted", PALE),
        Style(f"{word} under 5{unit}", BLUE, "dot"),
        Style(f"{word} 5 to 10{unit}", ORANGE, "square"),
        Style(f"{word} 10{unit} or more", RED, "triangle"),
        Style("Counted, but no modelled flow", PURPLE, "ring"),
        Style("Count left out as broken", INK, "cross"),
    ]
    on_links = np.zeros(flows.shape, dtype=np.uint8)
    # A link's own count comes last, and so overrules a turn or a screenline that it is part of.
    for group in (kinds != "link", kinds == "link"):
        for style in range(1, len(key)):
            on_links[((styles == style) & group).astype(float) @ links > 0] = style
    theme = Theme(name, key, on_links, "Flow", flows)
    if layout is None:
        return theme
    pinned = (styles >= NO_FLOW) | ((styles > 0) & (kinds == "turn"))
    frame, row = np.nonzero(pinned)
    shown = pd.DataFrame({"frame": frame, "row": row, "style": styles[pinned]})
    spots = _spots(np.unique(row), kinds, links, layout)
    return Theme(name, key, on_links, "Flow", flows, shown.merge(spots)[list(PIN_COLUMNS)])


def _spots(rows: Positions, kinds: np.ndarray, links: sp.csr_array, layout: Layout) -> pd.DataFrame:
    """Where these counts' symbols go: a turn's at its junction, and others' once on each road."""
    entries = links[rows].tocoo()
    tail, head = layout.tail[entries.col], layout.head[entries.col]
    row = rows[entries.row]
    turn = kinds[row] == "turn"
    way_in = pd.MultiIndex.from_arrays([row, head]).isin(pd.MultiIndex.from_arrays([row, tail]))
    road = np.where(turn, -1, np.sort([tail, head], axis=0))
    spots = pd.DataFrame({"row": row, "link": entries.col, "along": np.where(turn, 0.9, 0.5)})
    spots = spots.assign(low=road[0], high=road[1])[~turn | way_in]
    return spots.drop_duplicates(["row", "low", "high"])
