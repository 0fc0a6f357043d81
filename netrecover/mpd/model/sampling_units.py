"""The units that get a probability: rows, clusters, blocks or overlapping windows of rows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.aliases import VectorLike
from netrecover.arrays import Array, Mask, Positions
from netrecover.errors import InputError
from netrecover.labels import as_numbers, check_unique, listing, locate
from netrecover.limits import check_size

PerRow: TypeAlias = str | VectorLike


@dataclass(frozen=True, eq=False)
class SamplingUnits:
    """How the rows' moments add up to those of the units.

    Attributes
    ----------
    kind
        "rows", "clusters", "blocks" or "windows".
    row_shares
        Each row's reference weight. They sum to 1.
    shares
        Each unit's reference weight. They sum to 1.
    members
        SamplingUnits by rows, or None if each row is a unit.
    groups
        Each row's cluster or block, or None.
    overlap
        The number of units that each row is part of.
    adjustment
        If positive, a last, artificial unit holds minus this multiple of the mean moment. That
        puts zero inside the moments' convex hull at all parameters.
    """

    kind: str
    row_shares: Array
    shares: Array
    members: sp.csr_array | None = None
    groups: Positions | None = None
    overlap: int = 1
    adjustment: float = 0.0

    @cached_property
    def prior(self) -> Array:
        """`shares`, with that of the artificial unit."""
        count = len(self.shares)
        return np.append(self.shares * count, 1) / (count + 1) if self.adjustment else self.shares

    @property
    def size(self) -> float:
        """The number of independent units that the sample is worth, weights aside."""
        return len(self.prior) / self.overlap

    @cached_property
    def weighted(self) -> bool:
        return bool(np.ptp(self.shares) > 1e-12 * self.shares[0])

    def adjusted(self, adjustment: float | None = None) -> SamplingUnits:
        """These units and an artificial one, by default that of adjusted empirical likelihood."""
        usual = max(1.0, math.log(len(self.shares)) / 2)
        return replace(self, adjustment=usual if adjustment is None else adjustment)

    def aggregate(self, values: Array) -> Array:
        """A matrix with a column per row, as one with a column per unit."""
        if self.members is not None:
            values = (self.members @ values.T).T
        if self.adjustment:
            values = np.column_stack([values, -self.adjustment * (values @ self.shares)])
        return values

    def distribute(self, weights: Array) -> Array:
        """The transpose of `aggregate`: a weight per unit, as a weight per row."""
        if self.adjustment:
            weights = weights[:-1] - self.adjustment * weights[-1] * self.shares
        return weights if self.members is None else weights @ self.members

    def to_rows(self, values: Array) -> Array:
        """A matrix with a column per unit, as one with the mean of each row's units."""
        values = values[:, : len(self.shares)]
        return values if self.members is None else values @ self.members.sign() / self.overlap

    def row_probabilities(self, probabilities: Array) -> Array:
        """The real units' probabilities, shared among their rows."""
        rows = self.adjusted(0.0).distribute(probabilities[: len(self.shares)])
        return rows / rows.sum()


@dataclass(frozen=True, eq=False)
class Sampling:
    """What the user said about how the rows were drawn. See `fit_mpd`."""

    weights: PerRow | None = None
    clusters: PerRow | None = None
    blocks: int | None = None
    smoothing: int | None = None

    def units(self, data: object, labels: pd.Index, kept: Mask) -> SamplingUnits:
        """The units of the `kept` rows among those with these `labels`."""
        given = [self.clusters, self.blocks, self.smoothing]
        if sum(option is not None for option in given) > 1:
            raise InputError("Give only one of clusters, blocks and smoothing.")
        shares = self._row_shares(data, labels, kept)
        # Blocks and windows count the rows left out too, so that a gap in time stays a gap.
        places = np.flatnonzero(kept)
        if self.clusters is not None:
            groups = pd.factorize(_per_row(self.clusters, data, labels, "clusters")[kept])[0]
            if (groups < 0).any():
                raise InputError(
                    f"The cluster is missing in row {listing(labels[kept][groups < 0])}."
                )
            return _grouped("clusters", shares, groups[:, None])
        if self.blocks is not None:
            length = _whole(self.blocks, "blocks", 1, len(labels))
            return _grouped("blocks", shares, places[:, None] // length)
        if self.smoothing is not None:
            width = _whole(self.smoothing, "smoothing", 0, len(labels)) + 1
            check_size("table cells", width * len(places), "The table of smoothing windows")
            return _grouped("windows", shares, places[:, None] + np.arange(width))
        if shares.all():
            return SamplingUnits("rows", shares, shares)
        return _grouped("rows", shares, places[:, None])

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


def _per_row(values: PerRow, data: object, labels: pd.Index, what: str) -> pd.Series:
    """A column's name, a Series, a mapping or a sequence, as one value per row."""
    if isinstance(values, str):
        if not isinstance(data, pd.DataFrame | Mapping) or values not in data:
            raise InputError(f"The data have no column {values!r} to take the {what} from.")
        values = data[values]
    if isinstance(values, Mapping):
        values = pd.Series(values)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if isinstance(values, pd.Series):
        return in_order_of(labels, values, what)
    if np.shape(values) != (len(labels),):
        raise InputError(f"{what} needs {len(labels):,} values, but has shape {np.shape(values)}.")
    return pd.Series(values)


def _whole(value: int, what: str, least: int, rows: int) -> int:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not (whole and least <= value <= rows / 2):
        raise InputError(
            f"{what} must be a whole number of rows from {least} to {rows // 2}, not {value!r}."
        )
    return int(value)


def _grouped(kind: str, shares: Array, homes: Positions) -> SamplingUnits:
    """The units for `homes`, which lists each row's units. A unit weighs what its mean row does."""
    rows, overlap = np.flatnonzero(shares), homes.shape[1]
    units = np.unique(homes[rows].ravel(), return_inverse=True)[1]
    columns = np.repeat(rows, overlap)
    means = np.bincount(units, shares[columns]) / np.bincount(units)
    if len(means) < 2:
        raise InputError(f"A fit needs at least two {kind}, but there is only one.")
    members = sp.csr_array(
        (shares[columns] / means[units], (units, columns)), shape=(len(means), len(shares))
    )
    groups = homes[:, 0] if kind in ("clusters", "blocks") else None
    return SamplingUnits(kind, shares, means / means.sum(), members, groups, overlap)
