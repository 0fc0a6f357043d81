"""A network from a layer of lines. Its fields follow the rules for any table of links."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from netrecover.arrays import Array, Positions
from netrecover.columns import choose_columns, refuse_rows, remark
from netrecover.columns.choices import Columns, current_record
from netrecover.columns.directions import direction_column
from netrecover.columns.frames import named
from netrecover.columns.link_header import LinkHeader
from netrecover.columns.link_times import Units
from netrecover.columns.links import LINK_ROLES, directed_links, has_standard_links
from netrecover.columns.units import METRES
from netrecover.errors import InputError
from netrecover.formats.cells import as_ids
from netrecover.formats.gis.layers import Layer
from netrecover.formats.nodes import with_nodes
from netrecover.labels import as_index, locate, show
from netrecover.spatial.projection import coordinate_unit, local_plane, transform
from netrecover.spatial.topology import Pieces, cut_at_junctions
from netrecover.synonyms import COUNTS, match

if TYPE_CHECKING:
    import networkx as nx

_TOLERANCE = 0.5  # metres between ends that are meant to meet
_ADDITIVE = ["weight", "length", "toll"]


def layer_network(layer: Layer, nodes: pd.DataFrame | None, columns: Columns | None) -> nx.Graph:
    """The graph of a layer. `nodes` is a standard table, with `x` and `y` in the layer's system."""
    fields, shapes, crs = layer
    source, fields = fields.attrs["source"], choose_columns(fields, columns, LINK_ROLES)
    fields = fields.drop(columns=[x for x in fields if match([x], {"geometry": ("wkt",)})])
    roles = LinkHeader.of(list(fields.columns), source).roles
    ends = [
        fields.columns[min(roles[end].values())] for end in ("source", "target") if end in roles
    ]
    if not len(shapes):
        raise InputError(f"{source} has no rows.")
    drawn = (shapely.get_dimensions(shapes) == 1) & ~shapely.is_empty(shapes)
    if len(ends) < 2 or not drawn.any():
        refuse_rows(fields, ~drawn, "a link must be a line, and this feature is not")
    shapes = shapely.line_merge(np.where(drawn, shapes, np.array(None)), directed=True)
    plane = local_plane(shapely.get_coordinates(shapes), crs)
    flat = shapely.transform(shapes, lambda points: transform(points, crs, plane))
    lengths, own = shapely.length(flat), list(fields.columns)
    stated = fields.columns[list(roles.get("length", {}).values())]
    fields, units = _with_lengths(fields, stated, lengths, in_metres=crs is not None)
    nodes = None if nodes is None else nodes.set_index("node").rename_axis(None)

    if len(ends) == 2:
        for name, ids in zip(ends, as_ids([fields[name] for name in ends]), strict=True):
            fields[name] = ids.array
        links = _links(fields, units, two_way=False)
        nodes = _nodes_at_ends(fields[ends], shapes, nodes)
    else:
        tolerance = _TOLERANCE if crs else min(_TOLERANCE, float(np.median(lengths)) / 200)
        pieces = cut_at_junctions(flat, tolerance)
        if not len(pieces.line):
            raise InputError(f"{source} has no line that leads from one place to another.")
        found = np.full(len(pieces.places), -1)
        if nodes is not None and "x" in nodes:
            given = transform(nodes[["x", "y"]].to_numpy(float), crs, plane)
            found = _nearest(pieces.places, given, 2 * tolerance)
        nodes, ids = _named_nodes(transform(pieces.places, plane, crs), nodes, found)
        fields = fields.iloc[pieces.line].assign(source=ids[pieces.tail], target=ids[pieces.head])
        links = _shared_out(_links(fields, units, two_way=True), pieces)
        shapes = shapely.transform(pieces.shapes, lambda points: transform(points, plane, crs))
        remark(source, f"{len(pieces.places):,} nodes where the lines meet")
    if read := current_record().inputs.get(source):  # The columns added here are not the user's.
        added = {*fields.columns, "geometry", "directed"} - {*own}
        read.roles = {role: heading for role, heading in read.roles.items() if heading not in added}

    rows = links["geometry"].to_numpy(int)
    if "link" not in links and links.duplicated(["source", "target"]).any():
        links["link"] = [f"line {row + 1}" for row in rows]  # to tell parallel links apart
    digits = 7 if crs and crs.is_geographic else 3 if crs else -1
    links["geometry"] = shapely.to_wkt(shapes, digits)[rows]
    graph = with_nodes(links, named(nodes.reset_index(names="node"), source))
    if crs:
        graph.graph |= {"crs": crs.to_string(), "coordinate_unit": coordinate_unit(crs)}
    return graph


def _with_lengths(
    fields: pd.DataFrame, stated: pd.Index, measured: Array, in_metres: bool
) -> tuple[pd.DataFrame, Units]:
    """The fields with a length for every line, and its unit if the lines show it."""
    if fields[stated].isna().all(axis=None):
        remark(fields.attrs["source"], "lengths measured along the lines")
        column = {"length_km": measured / 1000} if in_metres else {"length": measured}
        return fields.drop(columns=stated).assign(**column), Units()
    unit = _length_unit(fields[stated[0]], measured) if in_metres else None
    if unit and len(stated) == 1:
        fields[stated[0]] = fields[stated[0]].mask(
            fields[stated[0]].isna(), measured / METRES[unit]
        )
    return fields, Units(length=unit)


def _length_unit(stated: pd.Series, metres: Array) -> str | None:
    """The unit in which a field's lengths agree with the lines' own."""
    values = pd.to_numeric(stated, errors="coerce").to_numpy(float, na_value=np.nan)
    known = (values > 0) & (metres > 0)
    ratio = np.median(metres[known] / values[known]) if known.any() else np.nan
    # A road is no shorter than its line, and may be a good deal longer than a straight one.
    return next((unit for unit, size in METRES.items() if 0.7 < ratio / size < 1.1), None)


def _links(fields: pd.DataFrame, units: Units, two_way: bool) -> pd.DataFrame:
    """The directed links, with each one's row as its `geometry`, and the fields that label it."""
    header = LinkHeader.of(list(fields.columns), fields.attrs["source"])
    fields = fields.assign(geometry=np.arange(len(fields)))
    if "link" in header.roles:
        name = fields.columns[min(header.roles["link"].values())]
        fields[name] = as_ids([fields[name]])[0].array
    links = directed_links(fields, units=units)
    if two_way and "reversed" not in links and direction_column(fields) is None:
        links = directed_links(fields.assign(directed=False), units=units)
        remark(fields.attrs["source"], "no field gives a direction, so lines run both ways")
    others = fields.iloc[links["geometry"].to_numpy(int), header.unread]
    road = [
        others.columns[places[0]]
        for places in match(others.columns, {"road": COUNTS["road"]}).values()
    ]
    for name, column in others.items():
        if name in road:
            links["road"] = column.array
            if read := current_record().inputs.get(fields.attrs["source"]):
                read.roles["road"], read.ignored = name, [x for x in read.ignored if x != name]
        elif name not in (*links, "key", "closed") and has_standard_links(["weight", name]):
            links[name] = column.array
    return links


def _shared_out(links: pd.DataFrame, pieces: Pieces) -> pd.DataFrame:
    """Give each piece of a cut line its share of the line's costs, and an id of its own."""
    piece = links["geometry"].to_numpy(int)
    for name in links.columns.intersection(_ADDITIVE):
        links[name] = links[name].to_numpy(float) * pieces.share[piece]
    cut = (np.bincount(pieces.line)[pieces.line] > 1)[piece]
    if "link" in links and cut.any():
        place = pd.Series(pieces.line).groupby(pieces.line).cumcount().to_numpy()[piece]
        names = zip(
            links["link"].tolist(), place, cut & links["link"].notna().to_numpy(), strict=True
        )
        links["link"] = np.array(
            [f"{show(x)}#{n}" if apart else x for x, n, apart in names], object
        )
    return links


def _nearest(points: Array, given: Array, reach: float) -> Positions:
    """For each point, the given one that lies on it, or -1. None is taken twice."""
    placed = np.flatnonzero(np.isfinite(given).all(axis=1))
    gaps, nearest = KDTree(points).query(given[placed])
    order = np.argsort(-gaps)
    order = order[gaps[order] <= reach]
    found = np.full(len(points), -1)
    found[nearest[order]] = placed[order]
    return found


def _named_nodes(
    places: Array, nodes: pd.DataFrame | None, found: Positions
) -> tuple[pd.DataFrame, np.ndarray]:
    """The table of all nodes, and the id of each place: its node's, or else the next number."""
    known = pd.Index([]) if nodes is None else nodes.index
    numbers = pd.to_numeric(pd.Series(known), errors="coerce").to_numpy(float)
    first = int(np.nanmax(np.append(numbers, 0))) + 1
    added = pd.DataFrame(places[found < 0], range(first, first + (found < 0).sum()), ["x", "y"])
    ids = np.append(known.to_numpy(object), np.array(None))[found]
    ids[found < 0] = added.index.tolist()
    return added if nodes is None else pd.concat([nodes, added]) if len(added) else nodes, ids


def _nodes_at_ends(
    ends: pd.DataFrame, shapes: np.ndarray, nodes: pd.DataFrame | None
) -> pd.DataFrame:
    """The nodes, placed at the ends of their lines where no table gives their coordinates."""
    points, row = shapely.get_coordinates(shapes, return_index=True)
    rows, first = np.unique(row, return_index=True)
    places = points[np.append(first, np.append(first[1:], len(row)) - 1)]
    ids = as_index(ends.iloc[rows].to_numpy(object).T.ravel())
    # A few lines may be drawn from their target, so each node takes its commonest place.
    table = pd.DataFrame(places, columns=["x", "y"]).assign(node=ids).value_counts(sort=False)
    table = table.sort_values(ascending=False, kind="stable").reset_index()
    found = table.drop_duplicates("node").set_index("node")[["x", "y"]].rename_axis(None)
    first_gap, last_gap = np.split(np.hypot(*(found.loc[ids].to_numpy() - places).T), 2)
    if np.mean(np.minimum(first_gap, last_gap) > shapely.length(shapes[rows]) / 2) > 0.2:
        raise InputError(
            f"{ends.attrs['source']}: '{ends.columns[0]}' and '{ends.columns[1]}' are not node "
            "ids, since lines with the same one do not meet. Give the right fields with --column "
            "source=HEADING, or leave these out with --column ignore=HEADING (columns= in Python)."
        )
    if nodes is None:
        return found
    return (
        pd.concat([nodes, found[locate(found.index, nodes.index) < 0]])
        if "x" in nodes
        else nodes.join(found, how="outer")
    )
