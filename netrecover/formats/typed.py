"""Tables whose files state their own types: parquet, Stata and JSON."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from netrecover.columns import remark
from netrecover.errors import InputError, require
from netrecover.formats.files import read_utf8, reading, suffix
from netrecover.labels import as_pandas
from netrecover.limits import check_size

SUFFIXES = (".parquet", ".pq", ".dta", ".json")


def read_typed(path: Path) -> pd.DataFrame:
    """The file's rows, indexed from 1, with a meaningful index as columns."""
    if suffix(path) == ".dta":
        with reading(path, "a Stata file"), pd.read_stata(path, iterator=True) as stata:
            frame = stata.read(preserve_dtypes=False, convert_categoricals=False)
            if stata.value_labels():
                remark(str(path), "labelled values stay numbers, so write C(name) for categories")
    elif suffix(path) == ".json":
        with reading(path, "a JSON list of rows"):
            frame = pd.DataFrame(json.loads(read_utf8(path)))
    else:
        parquet = require("pyarrow.parquet", "parquet", "Reading parquet")
        with reading(path, "parquet"), parquet.ParquetFile(path) as file:
            check_size("table cells", file.metadata.num_rows * file.metadata.num_columns, str(path))
            frame = as_pandas(file.read())
    if frame.columns.empty:
        raise InputError(f"{path} is empty.")
    for name in frame.columns[frame.dtypes == "object"]:
        frame[name] = frame[name].map(_unnested, na_action="ignore")
    if not frame.index.equals(pd.RangeIndex(len(frame))) and None not in frame.index.names:
        frame = frame.reset_index(allow_duplicates=True)
    elif not is_numeric_dtype(frame.index):
        frame = frame.reset_index(names=[""] * frame.index.nlevels, allow_duplicates=True)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="line"))


def _unnested(cell: object) -> object:
    """A list as text would have it, such as the nodes of a route."""
    return ";".join(map(str, cell)) if isinstance(cell, list | dict | np.ndarray) else cell
