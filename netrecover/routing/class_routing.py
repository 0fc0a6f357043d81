"""The routings of several vehicle classes, stacked into one."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Mask, Positions
from netrecover.inverse.operators import Operator, as_operator
from netrecover.labels import as_index
from netrecover.routing.bushes.bush_operator import PairOperator
from netrecover.routing.network import Network
from netrecover.routing.routing import Routing
from netrecover.summary import Summary, table_property


@dataclass(frozen=True, eq=False, repr=False)
class ClassRouting(Routing):
    """A routing by class. `links` and `pairs` end in a level `class`, and list class after class.

    Shares and flows are in vehicles, so `matrix` is block diagonal.
    """

    _parts: dict[Hashable, Routing]

    @classmethod
    def of(cls, network: Network | None, parts: Mapping[Hashable, Routing]) -> Self:
        """The stack of these routings, which have the same links and pairs."""
        first, names = next(iter(parts.values())), as_index(parts)
        links, pairs = stacked(first.links, names), stacked(first.pairs, names)
        table = pd.concat([first.link_table] * len(names), ignore_index=True)
        table["class"] = links.get_level_values("class")
        return cls(first.method, links, table, pairs, network, dict(parts))

    @property
    def by_class(self) -> dict[Hashable, Routing]:
        """Each class's own routing."""
        return dict(self._parts)

    @property
    def pcu(self) -> Array:
        """Each class's passenger car units per vehicle."""
        return np.array([getattr(part.network, "pcu", 1.0) for part in self._parts.values()])

    @property
    def link_costs(self) -> Array:
        return np.concatenate([part.link_costs for part in self._parts.values()])

    @property
    def link_times(self) -> Array:
        return np.concatenate([part.link_times for part in self._parts.values()])

    @table_property
    def routed(self) -> Mask:
        return np.concatenate([part.routed for part in self._parts.values()])

    def link_flows(self, trips: Array) -> Array:
        return np.concatenate([part.link_flows(own) for part, own in self._share(trips)])

    def route_sums(self, values: Array) -> Array:
        return np.concatenate([part.route_sums(own) for part, own in self._share(values)])

    def turn_rows(self, first_links: Positions, second_links: Positions) -> sp.csr_array:
        (owner, first), (other, second) = np.stack(
            np.divmod([first_links, second_links], len(self.links) // len(self._parts)), axis=1
        )
        blocks = []
        for number, part in enumerate(self._parts.values()):
            own = np.flatnonzero((owner == number) & (other == number))
            spread = sp.eye_array(owner.size, format="csc")[:, own]
            rows = (
                part.turn_rows(first[own], second[own])
                if own.size
                else sp.csr_array((0, len(part.pairs)))
            )
            blocks.append(spread @ rows)
        return sp.csr_array(sp.hstack(blocks))

    def summary(self) -> Summary:
        """The size of the routing, a row for each class, and the pairs that no route joins."""
        base, first = super().summary(), next(iter(self._parts.values()))
        used = self.link_flows(np.ones(len(self.pairs))).reshape(len(self._parts), -1)
        sizes = {"Pairs": len(first.pairs), "Links": len(first.links)}
        sizes["Links in use"] = int(used.any(axis=0).sum())
        table = pd.DataFrame([self._class_facts(part) for part in self._parts.values()])
        table.index = as_index(self._parts).rename("class")
        return Summary(base.title, base.facts | sizes, {"Classes": table}, base.notes)

    def _class_facts(self, part: Routing) -> dict[str, object]:
        facts = {
            name: getattr(part.network, name, None)
            for name in ("pcu", "length_weight", "toll_weight")
        }
        return facts | {"closed_links": int(np.isinf(part.link_costs).sum())}

    def _facts(self) -> dict[str, object]:
        return {} if self.network is None else self.network.searched.rule_counts()

    @cached_property
    def _matrix(self) -> sp.csc_array:
        return sp.csc_array(sp.block_diag([part._matrix for part in self._parts.values()], "csc"))

    def _turn_costs(self) -> Array:
        parts = self._parts.values()
        return np.concatenate([np.zeros(len(part.pairs)) + part._turn_costs() for part in parts])

    def _utilisation(self, flows: Array, period_hours: float | None) -> Array:
        by_class = flows.reshape(*flows.shape[:-1], len(self._parts), -1)
        first = next(iter(self._parts.values()))
        in_first = self.pcu / self.pcu[0] @ by_class
        return np.tile(first._utilisation(in_first, period_hours), len(self._parts))

    def _measure(self, link_rows: sp.csc_array, pair_rows: sp.csc_array) -> Operator:
        blocks = []
        for number, part in enumerate(self._parts.values()):
            links, pairs = (
                slice(number * size, (number + 1) * size)
                for size in (len(part.links), len(part.pairs))
            )
            blocks.append(part._measure(link_rows[:, links], pair_rows[:, pairs]))
        if len(swept := [b for b in blocks if isinstance(b, PairOperator)]) == len(blocks):
            return PairOperator.side_by_side(swept)
        return as_operator(sp.hstack([block.tosparse() for block in blocks], format="csc"))

    def _share(self, values: Array) -> zip[tuple[Routing, Array]]:
        return zip(
            self._parts.values(), np.split(np.asarray(values), len(self._parts)), strict=True
        )


def stacked(labels: pd.Index, classes: pd.Index) -> pd.MultiIndex:
    """The labels once for each class, with a last level `class`."""
    index = labels if isinstance(labels, pd.MultiIndex) else pd.MultiIndex.from_arrays([labels])
    codes = [np.tile(code, len(classes)) for code in index.codes]
    codes.append(np.repeat(np.arange(len(classes), dtype=np.int16), len(index)))
    names = [*index.names, "class"]
    return pd.MultiIndex([*index.levels, classes], codes, names=names, verify_integrity=False)
