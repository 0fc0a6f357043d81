"""A matrix of variables by rows, known by its products, so that dummies can stay sparse."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import scipy.sparse as sp

from netrecover.arrays import Array, Positions
from netrecover.inverse.operators import DenseOperator, outer_products

_BLOCK_CELLS = 2**16  # so that a block's products stay in cache


@dataclass(frozen=True, eq=False, kw_only=True)
class Variables(ABC):
    """The matrix `V`. Each row of the data is scaled by its `factor`, if there is one."""

    factor: Array | None = None

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @abstractmethod
    def __getitem__(self, variables: slice | list[int]) -> Self: ...

    @abstractmethod
    def mixed(self, transform: Array) -> Self:
        """`transform @ V`."""

    @abstractmethod
    def combine(self, coefficients: Array) -> Array:
        """`coefficients @ V`, in a new array."""

    @abstractmethod
    def sums(self, weights: Array) -> Array:
        """`V @ weights`."""

    @abstractmethod
    def products(self, other: Self, weights: Array) -> Array:
        """`V diag(weights) other'`."""

    @abstractmethod
    def quadratic(self, matrix: Array, other: Self) -> Array:
        """For each row of the data, `v' matrix u`, where `u` is its part of `other`."""

    @abstractmethod
    def take(self, rows: Positions | slice = slice(None)) -> Array:
        """The entries of some rows of the data. Do not write to them."""

    @abstractmethod
    def group_sums(self, members: sp.sparray) -> DenseVariables:
        """`V @ members'`, for a matrix of groups by rows."""

    @abstractmethod
    def variable(self, position: int) -> Array:
        """One of the variables as they were read, with no `factor` or mixing."""

    @abstractmethod
    def sizes(self) -> Array:
        """The sum of squares of each of the variables as they were read."""

    def __len__(self) -> int:
        return self.shape[0]

    def times(self, factor: Array) -> Self:
        """`V diag(factor)`."""
        return replace(self, factor=self._scaled(factor))

    def gram(self, weights: Array) -> Array:
        """`V diag(weights) V'`, for weights that are not negative."""
        return self.products(self, weights)

    def squared_lengths(self) -> Array:
        """Of each row of the data."""
        return self.quadratic(np.eye(len(self)), self)

    def magnitude(self) -> float:
        """About the root mean square of the entries, given that of 1 before the `factor`."""
        factor = self.factor
        return 1.0 if factor is None else float(np.sqrt(factor @ factor / len(factor)))

    def _scaled(self, values: Array) -> Array:
        return values if self.factor is None else values * self.factor

    def _scaled_members(self, members: sp.sparray) -> sp.sparray:
        return members if self.factor is None else scale_columns(members, self.factor)


@dataclass(frozen=True, eq=False)
class DenseVariables(Variables):
    values: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    def __getitem__(self, variables: slice | list[int]) -> Self:
        return replace(self, values=self.values[variables])

    def mixed(self, transform: Array) -> Self:
        return replace(self, values=transform @ self.values)

    def combine(self, coefficients: Array) -> Array:
        combined = coefficients @ self.values
        if self.factor is not None:
            combined *= self.factor
        return combined

    def sums(self, weights: Array) -> Array:
        return self.values @ self._scaled(weights)

    def products(self, other: Self, weights: Array) -> Array:
        if len(other) > len(self):
            return other.products(self, weights).T
        weights, total = other._scaled(self._scaled(weights)), np.zeros((len(self), len(other)))
        for rows in self._blocks():
            total += self.values[:, rows] @ (other.values[:, rows] * weights[rows]).T
        return total

    def gram(self, weights: Array) -> Array:
        if len(self) <= 24:  # the symmetric routine gains only on larger matrices
            return self.products(self, weights)
        return DenseOperator(self.values).gram(self._scaled(self._scaled(weights)))

    def quadratic(self, matrix: Array, other: Self) -> Array:
        forms = np.empty(self.shape[1])
        for rows in self._blocks():
            left = matrix.T @ self.values[:, rows]
            np.einsum("ij,ij->j", left, other.values[:, rows], out=forms[rows])
        return other._scaled(self._scaled(forms))

    def take(self, rows: Positions | slice = slice(None)) -> Array:
        values = self.values[:, rows] if isinstance(rows, slice) else self.values.take(rows, axis=1)
        return values if self.factor is None else values * self.factor[rows]

    def group_sums(self, members: sp.sparray) -> DenseVariables:
        return DenseVariables((self._scaled_members(members) @ self.values.T).T)

    def variable(self, position: int) -> Array:
        return self.values[position]

    def sizes(self) -> Array:
        return np.vecdot(self.values, self.values)

    def squared_lengths(self) -> Array:
        return self._scaled(self._scaled(np.einsum("ij,ij->j", self.values, self.values)))

    def magnitude(self) -> float:
        if self.factor is not None or not self.values.size:
            return super().magnitude()
        return float(np.linalg.norm(self.values) / np.sqrt(self.values.size))

    def _blocks(self) -> Iterator[slice]:
        width = max(_BLOCK_CELLS // max(len(self), 1), 1024)
        return (slice(start, start + width) for start in range(0, self.shape[1], width))


@dataclass(frozen=True, eq=False)
class SparseVariables(Variables):
    """`transform @ raw`. Column j of `pairs` is the outer product of column j of `raw`."""

    raw: sp.csc_array
    pairs: sp.csc_array
    transform: Array

    @classmethod
    def of(cls, raw: sp.csc_array) -> Variables:
        """The variables in `raw`: sparse if that takes less memory than dense, pairs included."""
        if 2 * np.square(np.diff(raw.indptr), dtype=float).sum() > np.prod(raw.shape, dtype=float):
            return DenseVariables(raw.toarray(order="C"))
        return cls(raw, outer_products(raw), np.eye(raw.shape[0]))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.transform), self.raw.shape[1]

    def __getitem__(self, variables: slice | list[int]) -> Self:
        return replace(self, transform=self.transform[variables])

    def mixed(self, transform: Array) -> Self:
        return replace(self, transform=transform @ self.transform)

    def combine(self, coefficients: Array) -> Array:
        return self._scaled(coefficients @ self.transform @ self.raw)

    def sums(self, weights: Array) -> Array:
        return self.transform @ (self.raw @ self._scaled(weights))

    def products(self, other: Self, weights: Array) -> Array:
        raw = self.pairs @ other._scaled(self._scaled(weights))
        return self.transform @ raw.reshape(self.raw.shape[0], -1) @ other.transform.T

    def quadratic(self, matrix: Array, other: Self) -> Array:
        raw = self.transform.T @ matrix @ other.transform
        return other._scaled(self._scaled(raw.ravel() @ self.pairs))

    def take(self, rows: Positions | slice = slice(None)) -> Array:
        values = self.transform @ self.raw[:, rows]
        return values if self.factor is None else values * self.factor[rows]

    def group_sums(self, members: sp.sparray) -> DenseVariables:
        return DenseVariables(self.transform @ (self.raw @ self._scaled_members(members).T))

    def variable(self, position: int) -> Array:
        return self.raw[[position]].toarray()[0]

    def sizes(self) -> Array:
        return np.bincount(self.raw.indices, self.raw.data**2, self.raw.shape[0]).astype(float)


def group_products(left: Variables, right: Variables, members: sp.csr_array) -> Array:
    """For each row of weights in `members`, `left diag(weights) right'`."""
    sizes = np.diff(members.indptr)
    products = np.zeros((len(sizes), len(left), len(right)))
    # Groups of one size make one batch of matrix products.
    for size in np.unique(sizes[sizes > 0]):
        alike = np.flatnonzero(sizes == size)
        batches = -(-len(alike) * size * (len(left) + len(right)) // (16 * _BLOCK_CELLS))
        for groups in np.array_split(alike, np.clip(batches, 1, len(alike))):
            entries = (members.indptr[groups, None] + np.arange(size)).ravel()
            rows, shape = members.indices[entries], (len(groups), size)
            first = left.take(rows)
            second = (first if right is left else right.take(rows)) * members.data[entries]
            first, second = first.reshape(len(left), *shape), second.reshape(len(right), *shape)
            products[groups] = first.transpose(1, 0, 2) @ second.transpose(1, 2, 0)
    return products


def scale_columns(matrix: sp.sparray, factors: Array) -> sp.sparray:
    """`matrix @ diag(factors)`, in the matrix's own format, CSR or CSC."""
    by_row = matrix.format == "csr"
    scales = factors[matrix.indices] if by_row else np.repeat(factors, np.diff(matrix.indptr))
    return type(matrix)((matrix.data * scales, matrix.indices, matrix.indptr), matrix.shape)


def cross_codes(first: Positions, second: Positions) -> Positions:
    """Codes from zero up for the distinct pairs of two codes."""
    return pd.factorize(first * (second.max() + 1) + second)[0]


def indicators(codes: Positions) -> sp.csc_array:
    """The matrix of groups by rows, for each row's group."""
    return sp.csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))
