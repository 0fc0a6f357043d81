"""A routing's links, once each, for the map and the table of links."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import ArrayLike

from netrecover.arrays import Array
from netrecover.labels import show
from netrecover.report import maps
from netrecover.report.canvas import names
from netrecover.report.layout import Layout, lay_out
from netrecover.report.tables import DataTable, History, Places
from netrecover.routing.network import Network
from netrecover.routing.routing import Routing

_LEVELS = {"source": "From", "target": "To", "key": "Key"}


class Roads:
    """A routing by class lists every link once per class. Here a class is a frame of the map.

    Attributes
    ----------
    frames
        The total and then each class; or one unnamed frame.
    """

    def __init__(self, routing: Routing | Network, zones: pd.Index) -> None:
        self.network = routing if isinstance(routing, Network) else routing.network
        self.zones, self.labels, self.ends = zones, routing.links, routing.link_table
        self.classes: list[str] = []
        if "class" in self.labels.names:
            self.classes = names(self.labels.unique("class"))
            size = len(self.labels) // len(self.classes)
            self.labels, self.ends = self.labels[:size].droplevel("class"), self.ends[:size]
        self.frames = ["All classes", *self.classes] if self.classes else [""]

    @cached_property
    def layout(self) -> Layout | None:
        return lay_out(self.network, self.ends, self.zones)

    def by_class(self, values: ArrayLike) -> Array:
        """A value per link of the routing, as classes by links."""
        return np.asarray(values, dtype=float).reshape(max(len(self.classes), 1), -1)

    def by_frame(self, flows: ArrayLike) -> Array:
        """A flow per link of the routing, as frames by links."""
        each = self.by_class(flows)
        return np.vstack([each.sum(axis=0), each]) if self.classes else each

    def columns(self, name: str, flows: ArrayLike) -> dict[str, Array]:
        """A flow per link of the routing, as a column for the total and one for each class."""
        headings = [name, *(f"{name}, {each}" for each in self.classes)]
        return dict(zip(headings, self.by_frame(flows), strict=True))

    def place_counts(self, on_links: sp.csr_array) -> Places:
        """The links of some counts, and the frame of those that are of one class."""
        if not self.classes:
            return Places(links=on_links)
        entries, size = on_links.tocoo(), (on_links.shape[0], len(self.labels))
        kind, link = np.divmod(entries.col, size[1])
        seen = np.zeros((size[0], len(self.classes)), dtype=bool)
        seen[entries.row, kind] = True
        frames = np.where(seen.sum(axis=1) == 1, 1 + seen.argmax(axis=1), 0)
        return Places(links=sp.csr_array((entries.data, (entries.row, link)), size), frames=frames)

    def table(
        self,
        flows: Mapping[str, ArrayLike],
        others: Mapping[str, ArrayLike],
        source: str,
        history: History | None = None,
    ) -> DataTable:
        """A row per link, in the order of the first of `flows`."""
        index = self.labels.set_names([_LEVELS.get(name, "Link") for name in self.labels.names])
        columns = {name: np.asarray(values) for name, values in {**flows, **others}.items()}
        frame = pd.DataFrame(columns, index)
        if index.nlevels > 1 and "link" in self.ends:
            frame.insert(
                0, "Link id", ["" if pd.isna(id_) else show(id_) for id_ in self.ends["link"]]
            )
        places = Places(links=sp.eye_array(len(frame), format="csr"), history=history)
        order = next(iter(flows))
        return DataTable(
            "Links", frame, "links", list(flows), order, source, maps.MAX_LINKS, places
        )

    def map(self, themes: Sequence[maps.Theme]) -> maps.NetworkMap:
        totals = [0] * len(self.frames)
        return maps.NetworkMap(
            self.layout, self.labels, self.zones, themes, "Class", self.frames, totals
        )
