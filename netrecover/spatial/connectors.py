"""Zones joined to a network by centroid connectors."""

from __future__ import annotations

from collections.abc import Hashable

import networkx as nx
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from netrecover.columns import refuse_rows, remark
from netrecover.errors import InputError
from netrecover.spatial.lines import node_point
from netrecover.spatial.projection import read_crs, transform
from netrecover.spatial.roads import RoadIndex

_SECOND_CONNECTOR = 2.0  # the second nearest node is joined too, within this multiple of the first
_SLOW_ROAD = 0.75  # a connector is as slow as this quantile of the roads
_SAME_PLACE = 1.0  # metres
_NO_ACCESS = "motorway|freeway|expressway"


def connect_zones(graph: nx.Graph, zones: pd.DataFrame, may_be_drawn: bool = True) -> None:
    """Add the zones of a table `zone, x, y` to a graph, in place.

    Where most zones lie on nodes, their connectors are drawn already, and those nodes become
    their centroids. Any other zone gets a centroid, joined to the nearest one or two nodes.
    """
    source, crs = zones.attrs["source"], read_crs(zones.attrs.get("crs"))
    roads = RoadIndex(graph, crs if crs and crs.is_geographic else None)
    places = transform(zones[["x", "y"]].to_numpy(float), crs, roads.crs)
    nodes = [node for node, data in graph.nodes(data=True) if np.isfinite(node_point(data)).all()]
    points = np.array([node_point(graph.nodes[node]) for node in nodes])
    centres, points = (transform(xy, roads.crs, roads.plane) for xy in (places, points))
    gaps, nearest = KDTree(points).query(np.nan_to_num(centres, posinf=1e99))
    if np.median(gaps) > np.hypot(*np.ptp(points, axis=0)):
        raise InputError(f"{source}: the zones lie far from the network. Check their coordinates.")
    drawn = gaps <= _SAME_PLACE * roads.metre
    drawn &= may_be_drawn and drawn.mean() > 0.5
    shared = drawn & pd.Series(nearest).where(drawn).duplicated().to_numpy()
    refuse_rows(zones, shared, "the zone {zone} lies on the same node as another")
    ids = zones["zone"].tolist()
    for row in np.flatnonzero(drawn):
        graph.add_node(nodes[nearest[row]], zone=True, through=False, zone_id=ids[row])

    allowed = _access_nodes(graph)
    access = np.flatnonzero([node in allowed for node in nodes])
    if not (access.size or drawn.all()):
        raise InputError(f"The network has no node that the zones of {source} could join.")
    gaps, nearest = KDTree(points[access]).query(centres, k=[1, 2])
    rates = _rates(roads)
    for row in np.flatnonzero(~drawn):
        zone, (x, y) = ids[row], places[row].tolist()
        centroid = f"zone {zone}" if zone in graph else zone
        graph.add_node(centroid, x=x, y=y, zone=True, through=False, zone_id=zone)
        for gap, place in zip(gaps[row], nearest[row], strict=True):
            if gap <= _SECOND_CONNECTOR * gaps[row, 0]:
                data = {name: float(rate * gap) for name, rate in rates.items()}
                ends = centroid, nodes[access[place]]
                for tail, head in (ends, ends[::-1]) if graph.is_directed() else (ends,):
                    graph.add_edge(tail, head, **data, road_class="connector")
    if drawn.any():
        remark(source, f"{drawn.sum():,} zones lie on nodes, which no route then passes through")
    if not drawn.all():
        remark(source, f"{(~drawn).sum():,} zones are joined to their nearest nodes")


def _access_nodes(graph: nx.Graph) -> set[Hashable]:
    """Where a connector may end: in the main part of the network, and off motorways if it can."""
    nodes = {node for node, through in graph.nodes(data="through", default=True) if through}
    view = graph.to_directed(as_view=True)
    main = max(nx.strongly_connected_components(view), key=len) & nodes
    nodes = main if 2 * len(main) > len(nodes) else nodes
    links = pd.DataFrame(
        view.edges(data="road_class", default=""), columns=["tail", "head", "kind"]
    )
    local = links[~links["kind"].astype(str).str.contains(_NO_ACCESS, case=False)]
    return nodes & {*local["tail"], *local["head"]} or nodes


def _rates(roads: RoadIndex) -> dict[str, float]:
    """A connector's weight and length for each unit of distance, in the links' own units."""
    rates = {}
    for name, quantile in (("weight", _SLOW_ROAD), ("length", 0.5)):
        values = np.array([data.get(name, np.nan) for *_, data in roads.edges], float)
        if (known := np.isfinite(values) & (roads.lengths > 0)).any():
            rates[name] = float(np.quantile(values[known] / roads.lengths[known], quantile))
    return rates


def connect_lone_zones(graph: nx.Graph, source: str) -> None:
    """Give connectors to the zones among a graph's nodes that no link reaches."""
    lone = [node for node in nx.isolates(graph) if graph.nodes[node].get("zone")]
    rows = [(graph.nodes[x].get("zone_id", x), *node_point(graph.nodes[x])) for x in lone]
    zones = pd.DataFrame(rows, columns=["zone", "x", "y"])
    zones.attrs["source"] = source
    if len(zones) and zones.notna().all(axis=None):
        graph.remove_nodes_from(lone)
        connect_zones(graph, zones, may_be_drawn=False)
