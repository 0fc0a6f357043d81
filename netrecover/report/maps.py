"""What the map shows of a result. web/map.js draws it in the page, and map_chart.py for bokeh."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from netrecover.report.canvas import BLUE, ORANGE, PALE, RED, SKY, names
from netrecover.report.layout import Layout
from netrecover.report.tables import largest

MAX_LINKS = 60_000
PIN_COLUMNS = ("link", "along", "style", "row", "frame")


@dataclass(frozen=True)
class Style:
    """An entry of the map's key. The symbol is "dot", "square", "triangle", "ring" or "cross"."""

    label: str
    colour: str
    symbol: str = ""


@dataclass(frozen=True)
class Theme:
    """One way to colour the links.

    Attributes
    ----------
    name, key, styles
        What the colours mean, the styles, and each link's position among them. The first style is
        the background. `styles` may have a row per frame of the map.
    size_name, sizes
        What the widths mean, and each link's amount, perhaps also by frame.
    pins
        Symbols for counts: on which `link`, how far `along` it, in which `style`, the `row` of
        the table of counts, and the `frame`.
    """

    name: str
    key: Sequence[Style]
    styles: np.ndarray
    size_name: str
    sizes: np.ndarray
    pins: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=PIN_COLUMNS, dtype=int))

    def encode(self) -> dict[str, object]:
        sizes = self.sizes.astype("f4")
        return {
            "name": self.name,
            "key": [asdict(style) for style in self.key],
            "styles": self.styles.astype(np.uint8),
            "sizeName": self.size_name,
            "sizes": sizes,
            "largest": float(sizes[np.isfinite(sizes)].max(initial=0)) or 1.0,
            "pins": {name: self.pins[name].to_numpy() for name in PIN_COLUMNS},
        }


def plain_theme(size_name: str, sizes: ArrayLike) -> Theme:
    """Widths alone."""
    sizes = np.asarray(sizes, dtype=float)
    return Theme("", [Style("", BLUE)], np.zeros(sizes.shape), size_name, sizes)


def change_theme(name: str, after: ArrayLike, before: ArrayLike, flows: ArrayLike) -> Theme:
    """Links coloured by how far a quantity rose or fell."""
    after, before = np.asarray(after, dtype=float), np.asarray(before, dtype=float)
    key = [
        Style("Within 10%", PALE),
        Style("10% to 30% lower", SKY),
        Style("10% to 30% higher", ORANGE),
        Style("Over 30% lower", BLUE),
        Style("Over 30% higher", RED),
    ]
    bands = [after > 1.3 * before, after < 0.7 * before, after > 1.1 * before, after < 0.9 * before]
    return Theme(name, key, np.select(bands, [4, 3, 2, 1]), "Flow", np.asarray(flows, dtype=float))


@dataclass(frozen=True)
class NetworkMap:
    """The network under some themes. With no layout, its zones and pairs can still be looked up.

    Attributes
    ----------
    labels
        The links' labels.
    frame_name, frames, start
        What the reader can step through, such as classes or times, and the first one shown.
    totals
        For each frame, the frame that sums it with others, as all classes sum each class.
    times
        Those of the tables' histories.
    """

    layout: Layout | None
    labels: pd.Index
    zones: pd.Index
    themes: Sequence[Theme]
    frame_name: str = ""
    frames: Sequence[str] = ()
    totals: Sequence[int] = ()
    start: int = 0
    times: pd.Index | None = None

    @cached_property
    def shown(self) -> Layout | None:
        """The layout within the limit on links: coloured ones first, then the widest."""
        if self.layout is None:
            return None
        theme, drawn = self.themes[0], np.flatnonzero(self.layout.drawn)
        weights = np.where(theme.styles > 0, np.inf, theme.sizes)
        chosen = drawn[largest(np.atleast_2d(weights).max(axis=0)[drawn], MAX_LINKS)]
        return self.layout.only(np.isin(self.layout.owners, chosen))

    @property
    def remark(self) -> str:
        """What the map leaves out."""
        if self.layout is None or self.shown is None:
            return "There is no map, since the nodes have no coordinates."
        placed, shown, remarks = self.layout.drawn, self.shown.drawn.sum(), []
        if not self.layout.unit:
            remarks.append("The nodes have no coordinates, so the network is drawn as a diagram.")
        if not placed.all():
            remarks.append(f"Links left out for want of coordinates: {(~placed).sum():,}.")
        if shown < placed.sum():
            remarks.append(
                f"Of {placed.sum():,} links, {shown:,} are drawn: the coloured ones, and then the "
                "busiest. nr.write_geojson writes them all for a GIS."
            )
        return " ".join(remarks)

    def encode(self) -> dict[str, object]:
        """The fields that web/map.js and web/lookup.js read."""
        return {
            "layout": self.shown and self.shown.encode(),
            "zones": names(self.zones),
            "themes": [theme.encode() for theme in self.themes] if self.shown else [],
            "frameName": self.frame_name,
            "frames": list(self.frames),
            "start": self.start,
            "totals": list(self.totals),
        }
