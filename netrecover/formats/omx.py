"""Open Matrix files: HDF5 with matrices under /data and zone ids under /lookup.

They are opened with h5py, since PyTables would unpickle a file's attributes and so run its code.
"""

from __future__ import annotations

import io
import re
from collections.abc import Collection, Hashable, Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from netrecover.columns import demand_table, refuse_rows, remark
from netrecover.columns.frames import named
from netrecover.errors import InputError, require
from netrecover.formats.cells import as_ids
from netrecover.formats.files import reading
from netrecover.labels import as_index, listing, locate, show
from netrecover.limits import check_size
from netrecover.synonyms import plain

if TYPE_CHECKING:
    import h5py

_MARKS = ("class", "period")
_KEYS = ("origin", "destination", *_MARKS, "time")
_ID_NAME = re.compile(
    r"(zone|taz|maz|centroid|node|main|orig(in)?|dest(ination)?|rows?|col(umn)?s?|from|to)?s?(ids?|no|nr|num(ber)?s?|index|code|seq)?"
)
_FACT = re.compile(r"pop|employ|jobs|household|area|district|income|size|total")


def read_omx(
    path: Path,
    matrix: str | Sequence[str] | None,
    lookup: str | None,
    classes: Collection[Hashable] = (),
) -> pd.DataFrame:
    """One matrix as a demand, or one for each class. Without a lookup the zones are 1, 2, ..."""
    h5py = require("h5py", "omx", "Reading OMX")
    with reading(path, "OMX"), h5py.File(path, "r") as file:
        matrices, lookups = _arrays(file, "data"), _arrays(file, "lookup")
        if not matrices:
            raise InputError(f"{path} holds no matrix.")
        if lookup is not None:
            _choose(list(lookups), lookup, "lookup", path)
        tables = []
        for name, keys in _chosen_matrices(matrices, matrix, classes, path).items():
            frame = _read_matrix(matrices[name], lookups, lookup, path)
            tables.append(demand_table(frame, str(path)).assign(**keys))
            remark(str(path), f"matrix '{name}'")
    return named(pd.concat(tables, ignore_index=True), str(path))


def _chosen_matrices(
    matrices: dict[str, h5py.Dataset],
    given: str | Sequence[str] | None,
    classes: Collection[Hashable],
    path: Path,
) -> dict[str, dict[str, Hashable]]:
    """The matrices to read, each with the class and the period that it is of."""
    names = list(matrices)
    if isinstance(given, str):
        given = [given] if given in names else [name.strip() for name in given.split(",")]
    if given:
        return {
            _choose(names, x, "matrix", path): {"class": x} if len(given) > 1 else {} for x in given
        }
    marked = {
        name: {key: _decoded(data.attrs[key]) for key in _MARKS if key in data.attrs}
        for name, data in matrices.items()
    }
    if any(marked.values()):
        return {name: keys for name, keys in marked.items() if keys}
    if classes and ((found := locate(classes, as_index(names))) >= 0).all():
        return {names[place]: {"class": name} for name, place in zip(classes, found, strict=True)}
    return {_choose(names, None, "matrix", path): {}}


def _read_matrix(
    data: h5py.Dataset, lookups: dict[str, h5py.Dataset], lookup: str | None, path: Path
) -> pd.DataFrame:
    if data.ndim != 2 or data.dtype.kind not in "iuf":
        raise InputError(f"{path}: {data.name} is not a matrix of numbers.")
    check_size("zones", max(data.shape), str(path))
    if lookup is not None and lookups[lookup].shape not in [(size,) for size in data.shape]:
        raise InputError(f"{path}: the lookup '{lookup}' does not have an id for each zone.")
    axes = [_zones(lookups, lookup, axis, size, path) for axis, size in enumerate(data.shape)]
    stored = data[()]
    values = stored.astype(float, copy=False)
    if np.size(blank := data.attrs.get("NA", ())) == 1:
        # In the matrix's own precision, since float32 does not hold -9999.99 or 1e20 exactly.
        with np.errstate(over="ignore"):
            values[
                stored
                == np.asarray(blank, float).astype(
                    stored.dtype if stored.dtype.kind == "f" else float
                )
            ] = np.nan
    return pd.DataFrame(values, *map(pd.Index, as_ids(axes)), copy=False)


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
    example = (
        f" Name one, as in {path.name}:{names[0]}, or classes with commas between."
        if kind == "matrix"
        else ""
    )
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
    if name not in labels:
        name = _id_lookup(labels, path)
    remark(str(path), f"zones from the lookup '{name}'" if name else "zones numbered from 1")
    return labels[name] if name else pd.Series(np.arange(1, size + 1))


def _id_lookup(labels: dict[str, pd.Series], path: Path) -> str | None:
    """The lookup that holds ids. Others hold names, districts or any fact about the zones."""
    unique = [name for name, cells in labels.items() if cells.is_unique]
    named_so = [name for name in unique if _ID_NAME.fullmatch(plain(name))]
    ids = {name: as_ids([labels[name]])[0] for name in named_so or unique}
    numbered = [name for name, cells in ids.items() if cells.dtype.kind == "i"]
    if named_so:
        return _choose(numbered or named_so, None, "lookup", path)
    # Zones are listed in the order of their numbers, which a population is not.
    ascending = [
        name
        for name in numbered
        if ids[name].is_monotonic_increasing and not _FACT.search(plain(name))
    ]
    texts = [
        name for name in unique if name not in numbered and labels[name].dtype.kind not in "iuf"
    ]
    if len(found := ascending or texts) == 1:
        return found[0]
    if doubtful := found or [name for name in numbered if not _FACT.search(plain(name))]:
        raise InputError(f"{path} needs a choice of lookup; it has {listing(doubtful, 12)}.")
    return None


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
    """Write a matrix per column of numbers, class, period and time, and the lookup "zone"."""
    h5py = require("h5py", "omx", "Writing OMX")
    flows = _by_pair(table, f"The table for {path.name}")
    zones = zones_of(flows)
    columns = list(flows.drop(columns=list(_KEYS), errors="ignore").select_dtypes("number"))
    splits = [name for name in _KEYS[2:] if name in flows]
    parts = list(flows.groupby(splits, observed=True)) if splits else [((), flows)]
    # HDF5 does not recover from a failed write, so the disk is left to Python.
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        file.attrs["OMX_VERSION"] = np.bytes_("0.2")
        file.attrs["SHAPE"] = np.array([len(zones)] * 2, dtype=np.int32)
        for (keys, part), column in product(parts, columns):
            words = [column] * (column != "flow" or not keys) + [show(key) for key in keys]
            matrix = file.create_dataset(
                f"data/{' '.join(words).replace('/', '-')}",
                data=square_of(part, zones, column),
                compression="gzip",
                compression_opts=1,
                shuffle=True,
            )
            if column == "flow" and "time" not in splits:
                matrix.attrs.update(
                    {x: np.bytes_(show(key).encode()) for x, key in zip(splits, keys, strict=True)}
                )
        file["lookup/zone"] = _lookup(zones)
    path.write_bytes(image.getbuffer())


def _by_pair(table: pd.DataFrame, what: str) -> pd.DataFrame:
    """A row per pair and time, from a long table of any numbers or from any form of demand."""
    keys = [name for name in _KEYS if name in table]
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
        flows = demand_table(table, what, classes=(), periods=True)
    if flows["origin"].dtype != flows["destination"].dtype:  # A square table's headings are text.
        flows["origin"], flows["destination"] = as_ids([flows["origin"], flows["destination"]])
    return flows


def _lookup(zones: pd.Index) -> np.ndarray:
    ids = as_ids([pd.Series([show(zone) for zone in zones])])[0].to_numpy()
    if ids.dtype.kind != "i":
        return np.array([show(zone).encode() for zone in zones])
    return ids.astype(np.int32) if np.abs(ids).max() < 2**31 else ids
