"""A table of nodes: their coordinates, and which of them are zones."""

from __future__ import annotations

from itertools import combinations
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

from netrecover.columns import choose_columns, flags, need, refuse_rows, remark, standardise
from netrecover.columns.choices import Columns
from netrecover.columns.frames import spelled
from netrecover.columns.graphs import build_graph
from netrecover.formats.cells import as_ids
from netrecover.formats.tables import Options, open_table
from netrecover.labels import as_index, locate
from netrecover.synonyms import NODES, match

NODE_COLUMNS = {**NODES, "zone_id": (), "zone": ("is_centroid",), "node_type": (), "through": ()}
_ROLES = {"node": "id", "zone_id": "name"} | dict.fromkeys(["zone", "node_type", "through"], "text")


def read_nodes(path: Path, options: Options) -> pd.DataFrame:
    """The rows of a table of nodes, indexed by id."""
    table = open_table(
        path, lambda cells: len(match(cells, NODE_COLUMNS)) > 1, options, NODE_COLUMNS
    )
    table.require(NODE_COLUMNS, ["node"])
    return _checked(table.read(table.plan(NODE_COLUMNS, _ROLES)))


def layer_nodes(points: pd.DataFrame, columns: Columns | None) -> pd.DataFrame:
    """The same from the fields of a GIS layer. Points with no ids are numbered."""
    rows = standardise(choose_columns(points, columns, NODE_COLUMNS), NODE_COLUMNS, "nodes")
    if "node" not in rows:
        rows["node"] = range(1, len(rows) + 1)
    for name in rows.columns.intersection(["node", "zone_id"]):
        rows[name] = as_ids([rows[name]])[0]
    return _checked(rows)


def _checked(rows: pd.DataFrame) -> pd.DataFrame:
    need(rows, ["node"])
    refuse_rows(rows, rows["node"].duplicated(), "the node {node} is listed twice")
    if not {"x", "y"} <= set(rows) or (rows[["x", "y"]] == 0).all(axis=None):
        rows = rows.drop(columns=["x", "y"], errors="ignore")
    return rows


def with_nodes(links: pd.DataFrame, rows: pd.DataFrame | None, own_ids: bool = False) -> nx.Graph:
    """The graph of these links, with the zones and coordinates in a table of nodes.

    With `own_ids`, as in GMNS Plus, a node whose `zone_id` is its own id may be a centroid.
    """
    if rows is None:
        return build_graph(links, None)
    ids, name = as_index(rows["node"].tolist()), Path(rows.attrs["source"]).name
    for end in ("source", "target"):
        found = locate(links[end], ids)
        refuse_rows(links, found < 0, f"the node {{{end}}} is not in {name}")
        links[end] = ids[found]
    nodes = _zones(rows, links, own_ids).join(rows.filter(["x", "y"]))
    graph = build_graph(links, nodes.set_axis(ids))
    _settle_zone_ids(graph)
    return graph


def _zones(rows: pd.DataFrame, links: pd.DataFrame, own_ids: bool) -> pd.DataFrame:
    """Centroids are the zones and bar through routes. With none, a node with a zone_id is one."""
    kinds = rows.reindex(columns=["node_type"])["node_type"].astype(str).str.lower()
    centroid = (kinds == "centroid") | (flags(rows, "zone") if "zone" in rows else False)
    zone_id = rows.reindex(columns=["zone_id"])["zone_id"].astype(object)
    if (none := zone_id.isin([0, -1])).sum() > 1:
        zone_id = zone_id.mask(none)
    own = zone_id.astype(str) == rows["node"].astype(str)
    # A zone_id on some other nodes, but not on all, makes zones of several nodes.
    alone = not (zone_id.notna() & ~own).any() or rows["zone_id"].notna().all()
    if own_ids and alone and not centroid.any() and "through" not in rows:
        centroid = _numbered_centroids(rows["node"], zone_id, own, links)
        if centroid.any():
            remark(rows.attrs["source"], f"centroids known by their ids: {centroid.sum():,}")
            zone_id = zone_id.where(own)
    # A centroid that lies within another centroid's zone is still a zone of its own.
    zone_id = zone_id.mask(centroid & zone_id.isin(zone_id[centroid & own]))
    external = kinds.isin(["external", "external_station"]) | _stations(rows["node"], links)
    zone = external | (centroid if centroid.any() else zone_id.notna())
    through = flags(rows, "through", empty=True) if "through" in rows else ~(centroid | external)
    nodes = pd.DataFrame({"through": through}, rows.index)
    if zone.any():
        nodes["zone"], nodes["zone_id"] = zone, zone_id.where(zone)
        nodes["external"] = external.astype(object).where(external)
    return nodes


def _numbered_centroids(
    ids: pd.Series, zone_id: pd.Series, own: pd.Series, links: pd.DataFrame
) -> pd.Series:
    """The nodes that bear their zone's id, if they are centroids and not junctions.

    Where the other nodes have a `zone_id` too, it is the area that they lie in. External
    stations then lie in no area of their own, but are numbered along with the centroids.
    """
    areas = zone_id[zone_id.notna() & ~own]
    centroid = own
    if own.all() or not own.any() or areas.isin(zone_id[own]).sum() < 0.9 * len(areas):
        return own & False
    if len(areas) and ids.dtype.kind == "i":
        later = np.sort(ids[ids >= ids[own].max()])
        gaps = np.flatnonzero(later[1:] > 10 * later[:-1])
        if gaps.size and (block := ids <= later[gaps[0]]).sum() < 2 * own.sum():
            centroid = block
    return centroid & _need_no_through_routes(
        set(ids[centroid]), links[~links["closed"].to_numpy()]
    )


def _need_no_through_routes(zones: set[object], links: pd.DataFrame) -> bool:
    """Whether all zones that are joined at all stay joined when no route may pass through one."""
    whole = nx.Graph(zip(links["source"], links["target"], strict=True))
    roads = nx.connected_components(whole.subgraph(whole.nodes - zones).copy())
    part = {node: number for number, nodes in enumerate(roads) for node in nodes}
    for component in nx.connected_components(whole):
        touched = {zone: {part[x] for x in whole[zone] if x in part} for zone in component & zones}
        if len(touched) > 1 and not set.intersection(*touched.values()):
            pairs = combinations(touched, 2)
            if not all(touched[a] & touched[b] or whole.has_edge(a, b) for a, b in pairs):
                return False
    return True


def _stations(ids: pd.Series, links: pd.DataFrame) -> pd.Series:
    """The nodes that only external connectors touch."""
    kinds = spelled(links.reindex(columns=["road_class"])["road_class"])
    outer = kinds.str.contains("external.*connector").to_numpy(bool)
    ends = links[["source", "target"]]
    return ids.isin(ends[outer].to_numpy().ravel()) & ~ids.isin(ends[~outer].to_numpy().ravel())


def _settle_zone_ids(graph: nx.Graph) -> None:
    """Give a zone of several nodes a new centroid, and keep a zone_id only where it adds news."""
    members: dict[object, list[object]] = {}
    for node, data in graph.nodes(data=True):
        if data.get("zone"):
            members.setdefault(data.pop("zone_id", node), []).append(node)
    last = max(graph) if all(isinstance(node, int) for node in graph) else None
    for number, (zone, nodes) in enumerate(members.items(), 1):
        centre = nodes[0]
        if len(nodes) > 1:
            centre = f"zone {zone}" if last is None else last + number
            places = pd.DataFrame([graph.nodes[node] for node in nodes]).filter(["x", "y"])
            graph.add_node(centre, zone=True, through=False, **places.mean().dropna().to_dict())
            for node in nodes:
                graph.nodes[node].update(zone=False, through=True)
                graph.add_edges_from([(centre, node), (node, centre)], weight=0.0)
        if str(zone) != str(centre):
            graph.nodes[centre]["zone_id"] = zone
