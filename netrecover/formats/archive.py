"""Nested values in a zip file of JSON and NumPy arrays. Reading one runs no code."""

from __future__ import annotations

import datetime
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from netrecover.errors import InputError
from netrecover.labels import as_index
from netrecover.limits import check_size

_HEADER = "header.json"


class Unstorable(InputError):
    """A value has no stored form."""


def write_archive(path: Path, header: dict[str, object], content: object) -> None:
    """Write plain `header` fields, and `content` under that name."""
    arrays: list[np.ndarray] = []
    text = json.dumps(header | {"content": _encode(content, arrays)}, allow_nan=False)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_HEADER, text)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)


def read_header(path: Path) -> dict[str, Any]:
    """The header's fields, with `content` still encoded."""
    with zipfile.ZipFile(path) as archive:
        check_size(
            "bytes", sum(part.file_size for part in archive.infolist()), f"{path}, unpacked,"
        )
        return dict(json.loads(archive.read(_HEADER)))


def read_content(path: Path, header: dict[str, Any]) -> dict[str, Any]:
    """The content that was written."""
    with zipfile.ZipFile(path) as archive:
        return dict(_decode(header["content"], archive))


def can_store(value: object) -> bool:
    """Whether a value has a stored form."""
    try:
        _encode(value, [])
    except Unstorable:
        return False
    return True


def _encode(value: object, arrays: list[np.ndarray]) -> object:
    """JSON's own values stay, and any other becomes `{kind: parts}`."""
    if isinstance(value, np.datetime64 | datetime.date):
        stamp = pd.Timestamp(value)
        return {"time": [stamp.isoformat(), str(stamp.tz or "")]}
    if isinstance(value, np.timedelta64 | datetime.timedelta):
        return {"duration": pd.Timedelta(value).value}
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    if value is None or value is pd.NA or isinstance(value, bool | int | float | str):
        return None if value is pd.NA else value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, list | np.ndarray):
        return [_encode(item, arrays) for item in value]
    kind, parts = _parts(value)
    return {kind: _encode(parts, arrays)}


def _parts(value: object) -> tuple[str, list[Any]]:
    if isinstance(value, tuple):
        return "tuple", list(value)
    if isinstance(value, set | frozenset):
        return "set", list(value)
    if isinstance(value, Mapping):
        return "dict", [list(item) for item in value.items()]
    if isinstance(value, pd.Period):
        return "period", [value.ordinal, value.freqstr]
    if isinstance(value, pd.MultiIndex):
        return "levels", [
            list(value.levels),
            [np.asarray(c) for c in value.codes],
            list(value.names),
        ]
    if isinstance(value, pd.Index):
        if value.dtype.kind in "biuf":
            return "index", [value.to_numpy(), None, value.name]
        codes, unique = pd.factorize(value)
        return "index", [list(unique), codes, value.name]
    if isinstance(value, pd.Series):
        return "series", [pd.Index(value, tupleize_cols=False), value.index]
    if isinstance(value, pd.DataFrame):
        if value.dtypes.eq(float).all():
            return "frame", [value.to_numpy().T, value.index, value.columns]
        columns = [pd.Index(column, tupleize_cols=False) for _, column in value.items()]
        return "frame", [columns, value.index, value.columns]
    raise Unstorable(f"A {type(value).__name__}, such as {value!r:.60}, cannot be saved.")


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:  # noqa: ANN401 (whatever the JSON holds)
    if isinstance(value, list):
        return [_decode(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, parts),) = value.items()
    if kind == "array":
        with archive.open(f"{int(parts)}.npy") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    parts = _decode(parts, archive)
    plain = {"tuple": tuple, "set": set, "dict": dict, "float": float, "duration": pd.Timedelta}
    return plain[kind](parts) if kind in plain else _BUILDERS[kind](*parts)


def _time(text: str, zone: str) -> pd.Timestamp:
    return pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)


def _index(values: list[Any], codes: np.ndarray | None, name: str | None) -> pd.Index:
    if codes is None:
        return pd.Index(values, name=name)
    labels = as_index([*values, *[None][: int((codes < 0).any())]])
    return labels.take(codes).rename(name)


def _frame(columns: list[pd.Index] | np.ndarray, index: pd.Index, names: pd.Index) -> pd.DataFrame:
    if isinstance(columns, np.ndarray):
        return pd.DataFrame(columns.T, index, names)
    return pd.DataFrame(dict(enumerate(columns))).set_axis(index).set_axis(names, axis=1)


_BUILDERS: dict[str, Any] = {
    "time": _time,
    "period": lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    "levels": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    "index": _index,
    "series": lambda values, index: pd.Series(values).set_axis(index),
    "frame": _frame,
}
