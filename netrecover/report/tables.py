"""The report's tables, and where their rows lie on the map. web/table.js shows them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import ArrayLike

from netrecover.arrays import Array, Positions
from netrecover.labels import show
from netrecover.report.payload import compressed_rows
from netrecover.summary import format_value, table_html

MAX_ROWS = 200_000
MAX_SELECT_LINK_ENTRIES = 400_000
_ROWS_WITHOUT_SCRIPT = 25
_ID_COLUMNS = ("source", "target", "key", "link", "origin", "destination")
_USUAL_NAMES = {
    "std_error": "Standard error",
    "score_se": "Score's standard error",
    "tstat": "t statistic",
    "pvalue": "p-value",
    "qvalue": "q-value",
    "j_stat": "Hansen's J",
    "j_df": "J's degrees of freedom",
    "j_pvalue": "J's p-value",
    "df": "Degrees of freedom",
    "sd": "Standard deviation",
}


def largest(values: ArrayLike, most: int = 15) -> Positions:
    """The positions of the greatest values, greatest first. NaN comes last."""
    keys = -np.asarray(values, dtype=float)
    chosen = np.arange(keys.size) if keys.size <= most else np.argpartition(keys, most)[:most]
    return chosen[np.lexsort((chosen, keys[chosen]))]


@dataclass(frozen=True)
class History:
    """Some rows of a table over time: for each named line, an array of those rows by times."""

    rows: Positions
    lines: Mapping[str, Array]


@dataclass(frozen=True)
class Places:
    """What each row of a table stands for.

    Attributes
    ----------
    links
        The links that it lies on: rows by links.
    origins, destinations
        Its zone, or its pair of zones.
    frames
        The frame of the map (a class, a period or a time) that it belongs to.
    trips
        For a count, each pair's trips through it: rows by the rows of the table of pairs.
    table, rows
        The key of a fuller table, and the row there that says more of it.
    """

    links: sp.csr_array | None = None
    origins: Positions | None = None
    destinations: Positions | None = None
    frames: Positions | None = None
    trips: sp.csr_array | None = None
    history: History | None = None
    table: str = ""
    rows: Positions | None = None


@dataclass(frozen=True)
class DataTable:
    """A table that the reader can sort, search and save.

    Attributes
    ----------
    frame
        Its index names the rows, unless that is an unnamed range.
    key
        The name by which charts and other tables lead to it. The map knows "counts", "links",
        "zones" and "pairs".
    amounts
        The columns in one unit, which are shown with the same decimals.
    order_by
        The column whose greatest values come first, and are kept if there are over `most` rows.
    source
        Where a reader gets all the rows, in that case.
    """

    caption: str
    frame: pd.DataFrame
    key: str = ""
    amounts: Sequence[str] = ()
    order_by: str = ""
    source: str = "The result's own tables"
    most: int | None = None
    places: Places = field(default_factory=Places)

    @cached_property
    def kept(self) -> Positions:
        """The rows that the page holds, in the frame's order."""
        most = self.most or MAX_ROWS
        return np.sort(self._first(most)) if len(self.frame) > most else np.arange(len(self.frame))

    @property
    def remark(self) -> str:
        """What is left out, and how to get it."""
        if self.kept.size == len(self.frame):
            return ""
        which = f"{self.kept.size:,} with the greatest {self.order_by.lower()}"
        return (
            f"Of {len(self.frame):,} rows, this page holds the "
            f"{which if self.order_by else f'first {self.kept.size:,}'}. For all: {self.source}."
        )

    def preview(self) -> str:
        """The first rows as HTML, for a mail program that runs no scripts."""
        return table_html(self.frame.iloc[self._first(_ROWS_WITHOUT_SCRIPT)])

    def encode(self, tables: Mapping[str, DataTable]) -> dict[str, object]:
        """The fields of a Dataset in web/dataset.js. `tables` holds the page's tables by key."""
        frame, index = self.frame.iloc[self.kept], self.frame.index
        levels = 0 if isinstance(index, pd.RangeIndex) and index.name is None else index.nlevels
        columns = [
            _text(index.names[level] or "Name", frame.index.get_level_values(level), labels=True)
            for level in range(levels)
        ]
        decimals = _decimals(frame[[name for name in self.amounts if name in frame]])
        for label, values in frame.infer_objects().items():
            name = show(label)
            if values.dtype.kind not in "iuf":
                columns.append(_text(name, values))
                continue
            digits = 1 if name.endswith(("GEH", ", %")) else None
            numbers = values.to_numpy(dtype=float, na_value=np.nan)
            digits = decimals if name in self.amounts else digits
            columns.append({"name": name, "values": numbers, "decimals": digits})
        return {
            "caption": self.caption,
            "key": self.key,
            "noun": self.key.removesuffix("s").capitalize(),
            "columns": columns,
            "levels": max(levels, 1),
            "orderBy": self.order_by,
            "remark": self.remark,
            "places": self._encode_places(tables),
        }

    def _first(self, most: int) -> Positions:
        if self.order_by:
            return largest(self.frame[self.order_by], most)
        return np.arange(min(most, len(self.frame)))

    def _renumbered(self, rows: Positions) -> Positions:
        """Rows of the frame as rows of the page's table, with -1 for those that are left out."""
        return pd.Index(self.kept).get_indexer(rows)

    def _encode_places(self, tables: Mapping[str, DataTable]) -> dict[str, object]:
        places, kept = self.places, self.kept
        encoded: dict[str, object] = {
            name: values[kept]
            for name in ("origins", "destinations", "frames")
            if (values := getattr(places, name)) is not None
        }
        if places.links is not None:
            encoded["links"] = compressed_rows(places.links[kept])
        if places.trips is not None:
            encoded["trips"] = _heaviest(places.trips[kept], tables["pairs"].kept)
        if places.history is not None:
            rows = self._renumbered(places.history.rows)
            encoded["history"] = {"rows": rows, "lines": places.history.lines}
        if places.rows is not None:
            rows = tables[places.table]._renumbered(places.rows[kept])
            encoded |= {"table": places.table, "rows": rows}
        return encoded


def summary_table(caption: str, frame: pd.DataFrame, key: str = "", level: str = "") -> DataTable:
    """A table of a summary or a result, with its column names written as headings.

    `level` is that of the interval in its columns `lower` and `upper`.
    """
    if ids := [name for name in frame if name in _ID_COLUMNS and frame.index.name is None]:
        frame = frame.set_index(ids, append=not isinstance(frame.index, pd.RangeIndex))
    if level:
        frame = frame.rename(columns={end: f"{level} {end}" for end in ("lower", "upper")})
    headed = frame.rename(columns=heading).rename_axis(index=list(map(heading, frame.index.names)))
    return DataTable(caption, headed, key)


def heading(name: Hashable) -> Hashable:
    """`out_degree` as `Out degree`, and a statistic by its usual name."""
    if not isinstance(name, str):
        return name
    return _USUAL_NAMES.get(name, name[:1].upper() + name[1:].replace("_", " "))


def _text(name: object, cells: pd.Index | pd.Series, labels: bool = False) -> dict[str, object]:
    codes, unique = pd.factorize(cells, use_na_sentinel=False)
    spell = show if labels else format_value
    texts = ["" if cell is pd.NaT else spell(cell) for cell in unique]
    return {"name": str(name), "labels": texts, "codes": codes}


def _decimals(amounts: pd.DataFrame) -> int | None:
    """Enough for three digits of a usual amount and at most six of the largest; None if many."""
    sizes = abs(amounts.to_numpy(dtype=float))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    if not sizes.size:
        return None
    usual, top = np.floor(np.log10([np.median(sizes), sizes.max()]))
    decimals = int(max(0, min(2 - usual, 5 - top)))
    return decimals if decimals <= 6 else None


def _heaviest(trips: sp.csr_array, pairs: Positions) -> dict[str, object]:
    """Each count's trips by pair. Past the limit, the longest lists lose their lightest pairs."""
    trips.eliminate_zeros()
    held = sp.csr_array(trips[:, pairs])
    lengths = np.diff(held.indptr)
    # Water-filling: the greatest length at which all lists together are within the limit.
    ordered = np.sort(lengths)
    room = (MAX_SELECT_LINK_ENTRIES - ordered.cumsum() + ordered) // np.arange(lengths.size, 0, -1)
    most = max(int(room.max(initial=1)), 1)
    for row in np.flatnonzero(lengths > most):
        amounts = held.data[held.indptr[row] : held.indptr[row + 1]]
        amounts[np.argpartition(amounts, -most)[:-most]] = 0
    held.eliminate_zeros()
    held.sort_indices()
    whole = {"pairs": np.diff(trips.indptr), "totals": trips.sum(axis=1)}
    return compressed_rows(held) | {"data": held.data} | whole
