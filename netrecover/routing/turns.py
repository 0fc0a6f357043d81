"""Turn bans and penalties, from the table in `graph.graph["turns"]`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from netrecover.arrays import Array, Positions
from netrecover.columns import need, refuse_rows, standardise
from netrecover.errors import InputError
from netrecover.labels import as_index, as_numbers, as_pandas, locate
from netrecover.routing.attributes import class_names
from netrecover.routing.search_graph import Ids, expand_ranges
from netrecover.synonyms import COUNTS, Vocabulary

_COLUMNS: Vocabulary = {name: COUNTS[name] for name in ("source", "via", "target")} | {
    name: [] for name in ("penalty", "in_link", "out_link", "class", "allowed_uses")
}
_NEEDED = ["source", "via", "target", "penalty"]


@dataclass(frozen=True, eq=False, repr=False)
class Turns:
    """The rules of a `table`. Its `row` covers the turn from link `first` to link `second`."""

    table: pd.DataFrame
    row: Positions
    first: Positions
    second: Positions

    @classmethod
    def read(
        cls, rules: object, nodes: pd.Index, tail: Ids, head: Ids, links: pd.DataFrame
    ) -> Turns:
        """Find each rule's links. One that names no link ids covers all parallel links."""
        table = _rule_table(rules)
        if table.empty:
            return cls(table, *np.empty((3, 0), np.intp))
        at = {name: locate(as_index(table[name]), nodes) for name in _NEEDED[:3]}
        for name, found in at.items():
            refuse_rows(table, found < 0, f"the network has no node {{{name}}}")
        keys, spans = tail.astype(np.int64) * len(nodes) + head, []
        for start, end in [("source", "via"), ("via", "target")]:
            wanted = at[start] * len(nodes) + at[end]
            low, high = np.searchsorted(keys, wanted), np.searchsorted(keys, wanted, "right")
            problem = (
                f"the turn {{source}}->{{via}}->{{target}} needs the link {{{start}}}->{{{end}}}"
            )
            refuse_rows(table, low == high, f"{problem}, which the network lacks")
            spans.append((low, high))
        row, first = expand_ranges(*spans[0])
        owner, second = expand_ranges(spans[1][0][row], spans[1][1][row])
        row, first = row[owner], first[owner]
        kept = np.ones(row.size, dtype=bool)
        for name, link in [("in_link", first), ("out_link", second)]:
            if name in table:
                codes, ids = pd.factorize(links.get("link", pd.Series(index=links.index)))
                named = locate(as_index(table[name]), ids)[row]
                kept &= table[name].isna().to_numpy()[row] | ((named >= 0) & (named == codes[link]))
                lost = np.bincount(row, kept, len(table)) == 0
                refuse_rows(
                    table,
                    lost,
                    f"link {{{name}}} is not on the turn {{source}}->{{via}}->{{target}}",
                )
        return cls(table, row[kept], first[kept], second[kept])

    @property
    def by_class(self) -> bool:
        """Whether the rules differ between classes."""
        return bool(self.table.filter(["class", "allowed_uses"]).notna().any(axis=None))

    def penalties(self, names: frozenset[str]) -> tuple[Positions, Positions, Array]:
        """Each turn's two links and its penalty, for the class that goes by these `names`."""
        penalty = self.table["penalty"].to_numpy(float)
        if "allowed_uses" in self.table:
            penalty = np.where(self._names("allowed_uses", names), penalty, np.inf)
        if "class" in self.table:
            penalty = np.where(self._names("class", names), penalty, 0.0)
        return self.first, self.second, penalty[self.row]

    def _names(self, column: str, names: frozenset[str]) -> list[bool]:
        return [admits(class_names(listed), names) for listed in self.table[column]]


def admits(allowed: frozenset[str] | None, names: frozenset[str]) -> bool:
    """Whether a list of classes, or None for all, has the class that goes by these `names`."""
    return allowed is None or not allowed.isdisjoint(names)


def _rule_table(rules: object) -> pd.DataFrame:
    """The rules under standard headings, from a table, a list of rows or a dict of penalties."""
    rules = as_pandas(rules)
    if isinstance(rules, Mapping) and all(isinstance(key, tuple) for key in rules):
        rules = [(*turn, penalty) for turn, penalty in rules.items()]
    if isinstance(rules, str) or not isinstance(rules, Iterable | None):
        raise InputError(
            'graph.graph["turns"] must be a table of source, via, target and penalty. '
            "nr.read_network(path, turns=...) reads one from a file."
        )
    frame = pd.DataFrame(rules)
    if frame.empty:
        return pd.DataFrame(columns=_NEEDED)
    frame.attrs = getattr(rules, "attrs", {})
    if list(frame.columns) == [0, 1, 2, 3]:
        frame.columns = _NEEDED
    table = standardise(frame, _COLUMNS, "turns")
    need(table, _NEEDED, frame.columns)
    penalty = as_numbers(pd.to_numeric(table["penalty"], errors="coerce"), "penalty")
    refuse_rows(
        table, ~(penalty >= 0), "the penalty must be 0 or more, or inf for a ban, not {penalty}"
    )
    return table.assign(penalty=penalty)
