"""A file of zones: a layer of points or polygons, or a table of their coordinates."""

from __future__ import annotations

import pandas as pd

from netrecover.aliases import FilePath, TableLike
from netrecover.columns import choose_columns, need, refuse_rows, standardise
from netrecover.columns.choices import Columns, describe
from netrecover.errors import InputError
from netrecover.formats.cells import as_ids
from netrecover.formats.gis.layers import is_layer, read_points
from netrecover.formats.tables import open_table
from netrecover.labels import as_pandas, listing
from netrecover.synonyms import COUNTS, match, vocabulary

_ZONES = vocabulary(zone="zone_id zone_no zone_code taz taz_id centroid id no code name") | {
    axis: COUNTS[axis] for axis in "xy"
}


def read_zones(source: FilePath | TableLike, columns: Columns | None) -> pd.DataFrame:
    """`zone, x, y`, with the reference system in `attrs["crs"]` if it is known."""
    frame: pd.DataFrame = read_points(source, "zones") if is_layer(source) else as_pandas(source)
    if isinstance(frame, pd.DataFrame):
        chosen = choose_columns(frame, columns, ["zone"])
        zones, labels = standardise(chosen, _ZONES, "zones"), list(chosen.columns)
        found = {role: labels[places[0]] for role, places in match(labels, _ZONES).items()}
        describe(zones.attrs["source"], found, (x for x in labels if x not in found.values()))
        zones.attrs["crs"] = frame.attrs.get("crs")
    else:
        table = open_table(
            frame, lambda x: len(match(x, _ZONES)) > 2, {"columns": columns}, ["zone"]
        )
        zones, labels = table.read(table.plan(_ZONES, {"zone": "id"})), table.header
    if "zone" not in zones:
        raise InputError(
            f"{zones.attrs['source']} has no column of zone ids among {listing(labels, 12)}. Name "
            "it with --column zone=HEADING, or columns= in Python."
        )
    need(zones, ["zone", "x", "y"], labels)
    if not zones.attrs.get("crs") and match(labels, {"lon": ("lng", "long", "longitude")}):
        zones.attrs["crs"] = "EPSG:4326"
    zones["zone"] = as_ids([zones["zone"]])[0]
    refuse_rows(zones, zones["zone"].duplicated(), "the zone {zone} is listed twice")
    return zones
