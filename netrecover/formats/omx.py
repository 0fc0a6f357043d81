"""Open Matrix files: HDF5 with matrices under /data and zone ids under /lookup.

They are opened with h5py, since PyTables would unpickle a file's attributes and so run its code.
"""

from __future__ import annotations

import io
from collections.abc import Hashable
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from netrecover.columns import demand_table, refuse_rows
from netrecover.errors import InputError, require
from netrecover.formats.cells import as_ids
from netrecover.formats.files import reading
from netrecover.labels import as_index, listing, locate, show
from netrecover.limits import check_size

if TYPE_CHECKING:
    import h5py


def read_omx(path: Path, matrix: str | None, lookup: str | None) -> pd.DataFrame:
    """One matrix, labelled by its lookups, or by 1, 2, ... in a file that has none."""
    h5py = require("h5py", "omx", "Reading OMX")
    with reading(path, "OMX"), h5py.File(path, "r") as file:
        matrices, lookups = _arrays(file, "data"), _arrays(file, "lookup")
        if not matrices:
            raise InputError(f"{path} holds no matrix.")
        data = matrices[_choose(list(matrices), matrix, "matrix", path)]
        if data.ndim != 2 or data.dtype.kind not in "iuf":
            raise InputError(f"{path}: {data.name} is not a matrix of numbers.")
        check_size("zones", max(data.shape), str(path))
        if lookup is not None:
            _choose(list(lookups), lookup, "lookup", path)
        axes = [_zones(lookups, lookup, axis, size, path) for axis, size in enumerate(data.shape)]
        values = data[()].astype(float, copy=False)
        if np.size(blank := data.attrs.get("NA", ())) == 1:
            values[values == blank] = np.nan
    frame = pd.DataFrame(values, *map(pd.Index, as_ids(axes)), copy=False)
    frame.attrs["source"] = str(path)
    return frame


def _arrays(file: h5py.File, group: str) -> dict[str, Any]:
    """A group's own arrays. HDF5 can point into other files, which are never followed."""
    import h5py

    def is_inside(parent: h5py.Group, name: str) -> bool:
        return isinstance(parent.get(name, getlink=True), h5py.HardLink)

    names = file[group] if is_inside(file, group) else []
    found = {name: file[group][name] for name in names if is_inside(file[group], name)}
    return {
        name: array
        for name, array in found.items()
        if isinstance(array, h5py.Dataset) and not (array.external or array.is_virtual)
    }


def _choose(names: list[str], given: str | None, kind: str, path: Path) -> str:
    if given in names or (given is None and len(names) == 1):
        return given or names[0]
    problem = f"needs a choice of {kind}" if given is None else f"has no {kind} '{given}'"
    example = f" Name one, as in {path.name}:{names[0]}." if kind == "matrix" else ""
    raise InputError(f"{path} {problem}; it has {listing(names, 12) or 'none'}.{example}")


def _zones(
    lookups: dict[str, Any], name: str | None, axis: int, size: int, path: Path
) -> pd.Series:
    """The ids along one axis. A lookup's DIM attribute may tie it to the rows or the columns."""
    labels = {
        key: pd.Series([_decoded(label) for label in array[()].tolist()])
        for key, array in lookups.items()
        if array.shape == (size,) and array.dtype.itemsize < 1000
        if 1 - axis not in np.ravel(array.attrs.get("DIM", ())).tolist()
    }
    if name in labels:
        return labels[name]
    # Other lookups may map zones to districts; only one without repeats can name zones.
    names = [key for key, ids in labels.items() if ids.is_unique]
    names = [key for key in names if labels[key].dtype.kind in "iu"] or names
    if not names:
        return pd.Series(np.arange(1, size + 1))
    return labels[_choose(names, None, "lookup", path)]


def _decoded(label: Hashable) -> Hashable:
    return label.decode(errors="replace") if isinstance(label, bytes) else label


def square_of(flows: pd.DataFrame, zones: pd.Index, column: str = "flow") -> np.ndarray:
    """A column of a long table as an array over these zones, with 0 for unlisted pairs."""
    values = np.zeros((len(zones), len(zones)))
    values[locate(flows["origin"], zones), locate(flows["destination"], zones)] = flows[column]
    return values


def zones_of(flows: pd.DataFrame) -> pd.Index:
    """The origins and destinations, sorted if they can be compared."""
    zones = as_index([*flows["origin"].unique(), *flows["destination"].unique()]).unique()
    check_size("zones", len(zones), "The demand")
    return zones if zones.inferred_type.startswith("mixed") else zones.sort_values()


def write_omx(table: pd.DataFrame, path: Path) -> None:
    """Write a matrix per column of numbers and per time, and the ids as the lookup "zone"."""
    h5py = require("h5py", "omx", "Writing OMX")
    flows = _by_pair(table, f"The table for {path.name}")
    zones = zones_of(flows)
    keys = ["origin", "destination", "time"]
    columns = list(flows.drop(columns=keys, errors="ignore").select_dtypes("number"))
    parts = list(flows.groupby("time")) if "time" in flows else [(None, flows)]
    # HDF5 does not recover from a failed write, so the disk is left to Python.
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        file.attrs["OMX_VERSION"] = np.bytes_("0.2")
        file.attrs["SHAPE"] = np.array([len(zones)] * 2, dtype=np.int32)
        for (time, part), column in product(parts, columns):
            file.create_dataset(
                f"data/{_matrix_name(column, time)}",
                data=square_of(part, zones, column),
                compression="gzip",
                compression_opts=1,
                shuffle=True,
            )
        file["lookup/zone"] = _lookup(zones)
    path.write_bytes(image.getbuffer())


def _by_pair(table: pd.DataFrame, what: str) -> pd.DataFrame:
    """A row per pair and time, from a long table of any numbers or from any form of demand."""
    keys = [name for name in ("origin", "destination", "time") if name in table]
    if (
        keys[:2] == ["origin", "destination"]
        and table.drop(columns=keys).select_dtypes("number").size
    ):
        flows = table.copy(deep=False)
        flows.attrs = {"source": what}
        refuse_rows(flows, flows.duplicated(keys), "{origin}->{destination} is listed twice")
    elif table.columns[0] == "":  # The unnamed index of a square table.
        flows = demand_table(table.set_index("").rename_axis(None), what)
    else:
        flows = demand_table(table, what)
    if flows["origin"].dtype != flows["destination"].dtype:  # A square table's headings are text.
        flows["origin"], flows["destination"] = as_ids([flows["origin"], flows["destination"]])
    return flows


def _matrix_name(column: str, time: Hashable) -> str:
    name = column if time is None else show(time) if column == "flow" else f"{column} {show(time)}"
    return name.replace("/", "-")


def _lookup(zones: pd.Index) -> np.ndarray:
    ids = as_ids([pd.Series([show(zone) for zone in zones])])[0].to_numpy()
    if ids.dtype.kind != "i":
        return np.array([show(zone).encode() for zone in zones])
    return ids.astype(np.int32) if np.abs(ids).max() < 2**31 else ids
