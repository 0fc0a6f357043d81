"""The units that get a probability: rows, clusters, blocks or overlapping windows of rows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import TypeAlias

import networkx as nx
import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.aliases import TableLike, VectorLike
from netrecover.arrays import Array, Mask, Positions
from netrecover.errors import InputError
from netrecover.labels import as_numbers, as_pandas, check_unique, listing, locate
from netrecover.limits import check_size
from netrecover.mpd.model.covariance import Covariance
from netrecover.mpd.model.dependence import Grouping, multiway, network
from netrecover.mpd.model.fixed_effects import is_nested
from netrecover.mpd.model.variables import DenseVariables, Variables

PerRow: TypeAlias = str | VectorLike
Clusters: TypeAlias = PerRow | Sequence[PerRow] | TableLike

_MAX_WAYS = 6


@dataclass(frozen=True, eq=False)
class SamplingUnits:
    """How the rows' moments add up to those of the units, and which units are correlated.

    Attributes
    ----------
    kind
        "rows", "clusters", "blocks" or "windows".
    row_shares
        Each row's reference weight. They sum to 1.
    shares
        Each unit's reference weight. They sum to 1.
    members
        Units by rows, or None if each row is a unit.
    groups
        Each row's cluster or block, or None.
    overlap
        The number of units that each row is part of.
    adjustment
        If positive, a last, artificial unit holds minus this multiple of the mean moment. That
        puts zero inside the moments' convex hull at all parameters.
    correlation
        The terms of the covariance, if the units are rows that are not independent.
    radius
        The number of links within which a network's nodes are correlated.
    """

    kind: str
    row_shares: Array
    shares: Array
    members: sp.csc_array | None = None
    groups: Positions | None = None
    overlap: int = 1
    adjustment: float = 0.0
    correlation: tuple[Grouping, ...] = ()
    radius: int | None = None

    @cached_property
    def prior(self) -> Array:
        """`shares`, with that of the artificial unit."""
        count = len(self.shares)
        return np.append(self.shares * count, 1) / (count + 1) if self.adjustment else self.shares

    @property
    def size(self) -> float:
        """The number of units that the sample is worth, weights and `correlation` aside."""
        return len(self.prior) / self.overlap

    @property
    def groupings(self) -> tuple[Grouping, ...]:
        return self.correlation or (Grouping(self.kind),)

    @cached_property
    def related_share(self) -> float:
        """The share of all pairs of units that may be correlated."""
        if not self.correlation:
            return self.overlap / len(self.shares)
        return sum(term.sign * term.related_share(len(self.shares)) for term in self.correlation)

    @cached_property
    def independent_size(self) -> float:
        """The number of independent draws behind a covariance: with several ways, the fewest."""
        if not self.correlation:
            return self.size
        if self.radius:
            return 1 / self.related_share
        return min(term.members.shape[0] for term in self.correlation if term.primary)

    @cached_property
    def weighted(self) -> bool:
        return bool(np.ptp(self.shares) > 1e-12 * self.shares[0])

    def covariance(self, scores: Variables) -> Covariance:
        """That of the sum of the units' `scores`."""
        return self.assemble([term.aggregate(scores) for term in self.groupings])

    def assemble(self, sums: list[Variables], cautious: bool = False) -> Covariance:
        """A covariance, from what each group of each of the `groupings` contributes."""
        terms = self.groupings
        parts = [self.overlap * term.products(part) for term, part in zip(terms, sums, strict=True)]
        if self.radius:
            # Centred scores lose the related pairs' share of their covariance.
            total = parts[0] / (1 - self.related_share * cautious)
            return Covariance(total, (Grouping("nodes").products(sums[0]),), cautious)
        if not self.correlation:
            return Covariance(parts[0])
        total = np.tensordot([term.sign for term in terms], parts, 1)
        return Covariance(total, tuple(parts[: sum(term.primary for term in terms)]), cautious)

    def row_groups(self, grouping: Grouping) -> Positions | None:
        """Each row's group, or None if each is its own."""
        if grouping.codes is None:
            return self.groups
        codes = np.zeros(len(self.row_shares), np.intp)
        codes[self.row_shares > 0] = grouping.codes
        return codes

    def adjusted(self, adjustment: float | None = None) -> SamplingUnits:
        """These units and an artificial one, by default that of adjusted empirical likelihood."""
        if adjustment is None and self.correlation:
            raise InputError("adjusted=True does not go with dependence, or with several clusters.")
        usual = max(1.0, math.log(len(self.shares)) / 2)
        return replace(self, adjustment=usual if adjustment is None else adjustment)

    def without(self, unit: int) -> SamplingUnits:
        others = np.arange(len(self.shares)) != unit
        members = sp.eye_array(len(others), format="csc") if self.members is None else self.members
        shares = self.shares[others]
        return replace(self, shares=shares / shares.sum(), members=sp.csc_array(members[others]))

    def aggregate(self, values: Variables) -> Variables:
        """Variables by rows, as variables by units."""
        if self.members is not None:
            values = values.group_sums(self.members)
        if self.adjustment:
            artificial = -self.adjustment * values.sums(self.shares)
            values = DenseVariables(np.column_stack([values.take(), artificial]))
        return values

    def distribute(self, weights: Array) -> Array:
        """The transpose of `aggregate`: a weight per unit, as a weight per row."""
        if self.adjustment:
            weights = weights[:-1] - self.adjustment * weights[-1] * self.shares
        return self.to_rows(weights)

    def to_rows(self, weights: Array) -> Array:
        """The same for the real units alone."""
        weights = weights[: len(self.shares)]
        return weights if self.members is None else weights @ self.members

    def row_probabilities(self, probabilities: Array) -> Array:
        """The real units' probabilities, shared among their rows."""
        rows = self.to_rows(probabilities)
        return rows / rows.sum()


@dataclass(frozen=True, eq=False)
class Sampling:
    """What the user said about how the rows were drawn. See `fit_mpd`."""

    weights: PerRow | None = None
    clusters: Clusters | None = None
    blocks: int | None = None
    smoothing: int | None = None
    dependence: nx.Graph | None = None
    radius: int | None = None

    def __post_init__(self) -> None:
        given = [self.clusters, self.blocks, self.smoothing, self.dependence]
        if sum(option is not None for option in given) > 1:
            raise InputError("Give only one of clusters, dependence, blocks and smoothing.")
        if self.radius is not None and self.dependence is None:
            raise InputError("radius goes with dependence=, the graph whose links it counts.")

    def units(
        self, data: object, labels: pd.Index, kept: Mask, nodes: pd.Series | None = None
    ) -> SamplingUnits:
        """The units of the `kept` rows among those with these `labels`, and these `nodes`."""
        shares = self._row_shares(data, labels, kept)
        # Blocks and windows count the rows left out too, so that a gap in time stays a gap.
        if self.blocks is not None:
            length = _whole(self.blocks, "blocks", 1, len(labels))
            return _grouped("blocks", shares, np.flatnonzero(kept)[:, None] // length)
        if self.smoothing is not None:
            width = _whole(self.smoothing, "smoothing", 0, len(labels)) + 1
            check_size("table cells", width * len(shares), "The table of smoothing windows")
            return _grouped("windows", shares, np.flatnonzero(kept)[:, None] + np.arange(width))
        ways = {} if self.clusters is None else _ways(self.clusters, data, labels, kept)
        if len(ways) == 1:
            return _grouped("clusters", shares, next(iter(ways.values()))[:, None])
        units, used = SamplingUnits("rows", shares, shares), shares > 0
        if not used.all():
            units = _grouped("rows", shares, np.arange(len(shares))[:, None])
            ways = {name: pd.factorize(codes[used])[0] for name, codes in ways.items()}
        if self.dependence is not None:
            places = (labels if nodes is None else pd.Index(nodes))[kept][used]
            term, radius = network(self.dependence, places, self.radius)
            return replace(units, correlation=(term,), radius=radius)
        return replace(units, correlation=multiway(ways)) if ways else units

    def _row_shares(self, data: object, labels: pd.Index, kept: Mask) -> Array:
        if self.weights is None:
            return np.full(count := int(kept.sum()), 1 / count)
        weights = as_numbers(_per_row(self.weights, data, labels, "weights"), "weights")[kept]
        if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
            raise InputError(
                f"The weight is missing, negative or infinite in row {listing(labels[kept][bad])}."
            )
        if not weights.any():
            raise InputError("All weights are zero.")
        return weights / weights.sum()


def in_order_of(
    labels: pd.Index, values: pd.Series | pd.DataFrame, what: str
) -> pd.Series | pd.DataFrame:
    """A Series or DataFrame with its rows in the order of `labels`."""
    if values.index.equals(labels):
        return values
    check_unique(values.index, what)
    positions = locate(labels, values.index)
    if (positions < 0).any():
        raise InputError(f"{what} has no value for row {listing(labels[positions < 0])}.")
    return values.iloc[positions]


def _ways(clusters: object, data: object, labels: pd.Index, kept: Mask) -> dict[str, Positions]:
    """Each row's cluster in each way. A way that lies within another adds nothing."""
    given, parts = as_pandas(clusters), [clusters]
    if isinstance(given, pd.DataFrame):
        parts = [column for _, column in _on_rows(clusters, labels).items()]
    elif isinstance(given, np.ndarray) and given.ndim == 2:
        parts = list(given.T)
    elif isinstance(given, list | tuple) and all(
        (isinstance(part, str) and len(given) != len(labels) and len(given) <= _MAX_WAYS)
        or (pd.api.types.is_list_like(part) and len(part) == len(labels))
        for part in given
    ):
        parts = list(given)
    if not 0 < len(parts) <= _MAX_WAYS:
        raise InputError(f"clusters takes from 1 to {_MAX_WAYS} columns, not {len(parts)}.")
    ways: dict[str, Positions] = {}
    for number, part in enumerate(parts, 1):
        column = _per_row(part, data, labels, "clusters")
        codes = pd.factorize(column if kept.all() else column[kept])[0]
        if (codes < 0).any():
            raise InputError(f"The cluster is missing in row {listing(labels[kept][codes < 0])}.")
        if not codes.any():
            raise InputError("A fit needs at least two clusters, but there is only one.")
        if not any(is_nested(codes, other) for other in ways.values()):
            ways = {name: other for name, other in ways.items() if not is_nested(other, codes)}
            unnamed = column.name is None or str(column.name) in ways
            ways[f"way {number}" if unnamed else str(column.name)] = codes
    return ways


def _on_rows(values: object, labels: pd.Index) -> pd.Series | pd.DataFrame:
    """A table of another library has no index, so its rows are the data's in order."""
    table: pd.DataFrame = as_pandas(values)
    converted = table is not values and isinstance(table, pd.DataFrame)
    return table.set_axis(labels) if converted and len(table) == len(labels) else table


def _per_row(values: object, data: object, labels: pd.Index, what: str) -> pd.Series:
    """A column's name, a Series, a mapping or a sequence, as one value per row."""
    if isinstance(values, nx.Graph | Set) or callable(values):
        hint = " For errors along a graph, use dependence=." * isinstance(values, nx.Graph)
        kind = type(values).__name__
        raise InputError(f"{what} takes a column's name or a value per row, not a {kind}.{hint}")
    if isinstance(values, str):
        if isinstance(table := as_pandas(data), pd.DataFrame | Mapping) and values in table:
            values = table[values]
        elif values in labels.names:
            values = pd.Series(labels.get_level_values(values), labels)
        else:
            raise InputError(f"The data have no column {values!r} to take the {what} from.")
    column = pd.Series(values) if isinstance(values, Mapping) else _on_rows(values, labels)
    if isinstance(column, pd.DataFrame) and column.shape[1] == 1:
        column = column.iloc[:, 0]
    if isinstance(column, pd.Series):
        return in_order_of(labels, column, what)
    if not isinstance(column, pd.Index) and np.shape(column) != (len(labels),):
        raise InputError(f"{what} needs {len(labels):,} values, but has shape {np.shape(column)}.")
    if len(column) != len(labels):
        raise InputError(f"{what} needs {len(labels):,} values, but has {len(column):,}.")
    return pd.Series(column.to_flat_index() if isinstance(column, pd.Index) else column)


def _whole(value: int, what: str, least: int, rows: int) -> int:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not (whole and least <= value <= rows / 2):
        raise InputError(
            f"{what} must be a whole number of rows from {least} to {rows // 2}, not {value!r}."
        )
    return int(value)


def _grouped(kind: str, shares: Array, homes: Positions) -> SamplingUnits:
    """The units for `homes`, which lists each row's units. A unit weighs what its mean row does."""
    used, overlap = shares > 0, homes.shape[1]
    units, weights = pd.factorize(homes[used].ravel())[0], np.repeat(shares[used], overlap)
    means = np.bincount(units, weights) / np.bincount(units)
    if len(means) < 2:
        raise InputError(f"A fit needs at least two {kind}, but there is only one.")
    ends = np.append(0, np.cumsum(used) * overlap)
    members = sp.csc_array((weights / means[units], units, ends), (len(means), len(shares)))
    groups = None
    if kind in ("clusters", "blocks"):
        groups = np.zeros(len(shares), np.intp)
        groups[used] = units
    return SamplingUnits(kind, shares, means / means.sum(), members, groups, overlap)
