"""The files of a plain linear problem: a matrix, its measurements and a prior."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from netrecover.columns import flags
from netrecover.errors import InputError
from netrecover.formats.files import FilePath
from netrecover.formats.padding import is_total
from netrecover.formats.tables import open_table, read_matrix, read_vector
from netrecover.synonyms import match

_MEASUREMENTS = {
    "y": ("value", "count", "measured"),
    "sd": ("std", "standard_error"),
    "lower": ("min", "minimum"),
    "upper": ("max", "maximum"),
}
_UNKNOWNS = {
    "prior": ("value", "q"),
    "confidence": (),
    "minimum": ("min", "lower"),
    "maximum": ("max", "upper"),
    "frozen": ("fixed",),
}


def read_problem(
    matrix: FilePath, measurements: FilePath, prior: FilePath | None
) -> dict[str, Any]:
    """The arguments of `recover`. An empty cell of the matrix is a zero."""
    A = read_matrix(matrix).fillna(0.0)
    arguments = {"A": A} | _read_columns(measurements, _MEASUREMENTS, A.index)
    if prior is not None:
        arguments |= _read_columns(prior, _UNKNOWNS, A.columns)
    return arguments


def _read_columns(
    path: FilePath, vocabulary: Mapping[str, Sequence[str]], labels: pd.Index
) -> dict[str, pd.Series]:
    """Named columns by the first column's labels; or just the first of them, as a plain vector."""
    main, *others = vocabulary
    file = open_table(path, lambda cells: bool(match(cells, vocabulary)), {})
    named = match(file.header, vocabulary)
    # A closing row of sums is no measurement, unless the matrix has that row too.
    totals = not any(is_total(str(label)) for label in labels)
    if not named.keys() & others:
        table = read_vector(path, totals).to_frame(main)
    else:
        plan = file.plan(vocabulary, {"frozen": "text"})
        rest = [place for place, name in enumerate(file.header) if name and place not in plan]
        table = file.read(dict.fromkeys(rest[:1], ("label", "id")) | plan, totals)
        if "frozen" in table:
            table["frozen"] = flags(table, "frozen")
        table = table.set_index("label") if rest else table.reset_index(drop=True)
    if isinstance(table.index, pd.RangeIndex) or isinstance(labels, pd.RangeIndex):
        if len(table) != len(labels):
            raise InputError(
                f"{path} has {len(table):,} rows, but the matrix needs {len(labels):,}."
            )
        table = table.set_axis(labels)  # one side has no labels, so the order decides
    return {name: table[name] for name in vocabulary if name in table}
