"""The types of what users pass to the public functions."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


class ArrowTable(Protocol):
    """A table of another library, such as polars or pyarrow."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


class SparseMatrix(Protocol):
    """A sparse array or matrix of scipy."""

    def tocsr(self) -> object: ...


FilePath: TypeAlias = str | os.PathLike[str]
Seed: TypeAlias = int | np.random.Generator | None
Pair: TypeAlias = tuple[Hashable, Hashable]

TableLike: TypeAlias = pd.DataFrame | ArrowTable
# Mappings are invariant in their keys, so a narrower type would refuse a dict[str, float].
ValuesByLabel: TypeAlias = pd.Series | Mapping[Any, float]
VectorLike: TypeAlias = ValuesByLabel | ArrayLike
MatrixLike: TypeAlias = TableLike | SparseMatrix | ArrayLike

CountsLike: TypeAlias = TableLike | ValuesByLabel
DemandLike: TypeAlias = TableLike | ValuesByLabel
PairsLike: TypeAlias = DemandLike | pd.MultiIndex | Sequence[Pair]
