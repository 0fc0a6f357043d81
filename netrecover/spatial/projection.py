"""Coordinates in metres, so that distances and headings mean the same in every reference system."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from netrecover.arrays import Array
from netrecover.errors import InputError, require

if TYPE_CHECKING:
    from pyproj import CRS

LONGITUDE_LATITUDE = "EPSG:4326"


def read_crs(crs: object) -> CRS | None:
    """A reference system on the Earth, from a code, WKT or PROJ text. None if there is none."""
    if crs is None or crs == "":
        return None
    pyproj = require("pyproj", "gis", "A coordinate reference system")
    try:
        parsed = pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError:
        raise InputError(
            f"{str(crs)[:60]!r} is not a coordinate reference system, such as EPSG:4326."
        ) from None
    return parsed if parsed.geodetic_crs else None


def coordinate_unit(crs: CRS) -> str:
    """ "degrees", "metres" or "feet"."""
    if crs.is_geographic:
        return "degrees"
    return "feet" if "foot" in crs.axis_info[0].unit_name else "metres"


def transform(points: Array, source: CRS | None, target: CRS | None) -> Array:
    """Rows of x, y in another reference system. Unchanged if either is unknown."""
    if source is None or target is None or source == target:
        return points
    import pyproj

    transformer = pyproj.Transformer.from_crs(source, target, always_xy=True)
    # pyproj takes an array of one number for a scalar, which numpy deprecates.
    return np.column_stack(transformer.transform(*(points.T if len(points) > 1 else points[0])))


def local_plane(points: Array, crs: CRS | None) -> CRS | None:
    """The azimuthal equidistant projection around these points: metres, with true north up."""
    if crs is None:
        return None
    from pyproj.crs import ProjectedCRS
    from pyproj.crs.coordinate_operation import AzimuthalEquidistantConversion

    ((east, north),) = transform(np.median(points, axis=0)[None], crs, crs.geodetic_crs)
    if not (abs(east) <= 360 and abs(north) <= 90):
        raise InputError(
            f"Coordinates such as {points[0, 0]:g}, {points[0, 1]:g} are not in {crs.name}. "
            "State the network's reference system: in its file, or as graph.graph['crs']."
        )
    return ProjectedCRS(AzimuthalEquidistantConversion(north, east), geodetic_crs=crs.geodetic_crs)
