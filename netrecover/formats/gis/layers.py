"""One layer of a GIS file or a GeoDataFrame, as its fields, shapes and reference system."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import pandas as pd

from netrecover.aliases import FilePath, TableLike
from netrecover.columns import refuse_rows, remark
from netrecover.errors import InputError, require
from netrecover.formats.files import (
    LAYER_NAMES,
    LAYER_SUFFIXES,
    layer_beside,
    reading,
    split_choice,
    suffix,
)
from netrecover.labels import listing
from netrecover.spatial.projection import read_crs, transform

if TYPE_CHECKING:
    from pyproj import CRS

Role = Literal["links", "nodes", "zones", "counts", "turns"]

_SHAPES = {"links": "Line|Curve", "nodes": "Point", "zones": "Point|Polygon", "counts": "Point"}
# GDAL goes by content, and some of its other formats can name further files or addresses.
_STARTS = {
    ".shp": rb"\0\0'\n",
    ".gpkg": rb"SQLite format 3",
    ".geojson": rb"(\xef\xbb\xbf)?\s*\{",
    ".fgb": rb"fgb",
}


class Layer(NamedTuple):
    """`fields` has a row per feature, and `shapes` a shapely geometry or None for each."""

    fields: pd.DataFrame
    shapes: np.ndarray
    crs: CRS | None


def is_layer(source: object) -> bool:
    """Whether this is a GeoDataFrame, or names a GIS file."""
    if isinstance(source, pd.DataFrame):
        return getattr(source, "active_geometry_name", None) is not None
    return (
        isinstance(source, str | os.PathLike) and suffix(split_choice(source)[0]) in LAYER_SUFFIXES
    )


def read_layer(source: FilePath | TableLike, role: Role) -> Layer:
    """The layer that a name such as `model.gpkg:roads` chooses, or the one that fits the role."""
    shapely = require("shapely", "gis", "A GIS layer")
    if not isinstance(source, str | os.PathLike):
        frame: pd.DataFrame = source
        fields = pd.DataFrame(frame.drop(columns=frame.active_geometry_name))
        fields = fields.reset_index([x for x in fields.index.names if x and x not in fields])
        fields.attrs = {"source": frame.attrs.get("source", f"the {role}")}
        return Layer(fields, shapely.force_2d(np.asarray(frame.geometry.array)), frame.crs)
    path, name = split_choice(source)
    layers = _layers(path)
    name = name or _choose(path, layers, role)
    if name not in layers:
        raise InputError(f"{path} has no layer {name!r}; it has {listing(layers, 12)}.")
    import pyogrio

    with reading(path, "a GIS layer"):
        about, _, binary, columns = pyogrio.raw.read(path, layer=name, force_2d=True)
        shapes = None if binary is None else shapely.from_wkb(binary, on_invalid="ignore")
    size = len(columns[0]) if shapes is None else len(shapes)
    fields = pd.DataFrame(dict(zip(about["fields"], columns, strict=True)), range(1, size + 1))
    fields.attrs["source"] = f"{path}:{name}" if len(layers) > 1 else str(path)
    if not size:
        raise InputError(f"{fields.attrs['source']} has no features.")
    shapes, crs = np.full(size, None) if shapes is None else shapes, read_crs(about["crs"])
    # A GeoJSON file that states no system is said to be in degrees, whatever it holds.
    if crs and crs.is_geographic and (abs(shapely.get_coordinates(shapes)) > (360, 90)).any():
        crs = None
    return Layer(fields, shapes, crs)


def companion(path: Path, role: Role) -> Path | None:
    """The layer of this role's usual name: in the same GeoPackage, or in a file beside it."""
    inside = _layers(path) if suffix(path) == ".gpkg" else ()
    found = (Path(f"{path}:{name}") for name in inside if _is_named(name, role))
    return next(found, None) or layer_beside(path, role)


def read_points(source: FilePath | TableLike, role: Role, crs: CRS | None = None) -> pd.DataFrame:
    """A layer's fields, with each feature's place as `x` and `y`, in `crs` if one is given."""
    fields, shapes, own = read_layer(source, role)
    import shapely

    lines = shapely.get_dimensions(shapes) == 1
    refuse_rows(fields, lines, f"the {role} must be points, but this is a line")
    centres = shapely.centroid(shapes)
    centres[shapely.is_empty(centres)] = None
    places = transform(np.column_stack([shapely.get_x(centres), shapely.get_y(centres)]), own, crs)
    # Fields of these names may be out of date, or in another system.
    table = fields.drop(columns=[x for x in fields if str(x).lower() in ("x", "y")])
    table = table.assign(x=places[:, 0], y=places[:, 1])
    if used := crs or own:
        table.attrs["crs"] = used.to_string()
    if own:
        remark(fields.attrs["source"], f"coordinates in {own.name}")
    return table


def _layers(path: Path) -> dict[str, str]:
    """The kind of shape in each of a file's layers."""
    pyogrio = require("pyogrio", "gis", f"Reading {path.name}")
    with reading(path, "a GIS file"), path.open("rb") as file:
        if not re.match(_STARTS[suffix(path)], file.read(1000)):
            raise InputError(f"{path} is not what its ending {suffix(path)} says.")
        parts = [path.with_suffix(end) for end in (".shx", ".dbf")] * (suffix(path) == ".shp")
        for part in parts:
            if not (part.exists() or part.with_suffix(part.suffix.upper()).exists()):
                raise InputError(f"{path} needs its other part, {part.name}, in the same folder.")
        return {name: str(kind) for name, kind in pyogrio.list_layers(path)}


def _choose(path: Path, layers: dict[str, str], role: Role) -> str:
    fitting = [name for name, kind in layers.items() if re.search(_SHAPES.get(role, "None"), kind)]
    for names in ([name for name in layers if _is_named(name, role)], fitting, list(layers)):
        if len(names) == 1:
            return names[0]
    raise InputError(
        f"{path} has the layers {listing(layers, 12)}. Say which holds the {role}, as in "
        f"{path.name}:{(fitting or [*layers, 'NAME'])[0]}."
    )


def _is_named(name: str, role: Role) -> bool:
    return bool(re.fullmatch(LAYER_NAMES[role], name, re.IGNORECASE))
