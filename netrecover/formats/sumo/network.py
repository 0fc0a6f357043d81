"""SUMO's network (.net.xml), with its traffic assignment zones (TAZ) and its connections."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from netrecover.columns import need, refuse_rows, remark
from netrecover.columns.frames import named
from netrecover.columns.graphs import build_graph
from netrecover.columns.link_times import Units
from netrecover.columns.links import directed_links
from netrecover.columns.turns import add_turns
from netrecover.errors import InputError
from netrecover.formats.files import taz_file
from netrecover.formats.sumo.elements import numbers, read_elements
from netrecover.spatial.lines import line_text

if TYPE_CHECKING:
    import networkx as nx

_ZONES = {"taz": "id edges center shape", "tazSource": "id weight", "tazSink": "id weight"}
_NETWORK = _ZONES | {
    "location": "netOffset projParameter",
    "junction": "id x y",
    "edge": "id from to function type name shape",
    "lane": "index speed length allow disallow",
    "connection": "from to fromLane toLane allow disallow",
}
# SUMO's classes of motor vehicle, with the other names that a job may have for each.
_CLASSES = {
    "passenger": "car,auto,sov",
    "hov": "",
    "taxi": "",
    "delivery": "lgv,van",
    "truck": "hgv",
    "trailer": "",
    "bus": "",
    "coach": "",
    "motorcycle": "",
}
_EVERY = 2 ** len(_CLASSES) - 1


def read_sumo_network(path: Path, zones: Path | None = None) -> nx.Graph:
    """The graph of the edges that motor vehicles may use. Times are in minutes."""
    found = read_elements(path, _NETWORK)
    if found["lane"].empty or found["junction"].empty:
        raise InputError(f"{path} is not a SUMO network: it has no lanes or no junctions.")
    lanes = found["lane"].assign(uses=_permissions(found["lane"]))
    edges = _edges(found["edge"], lanes)
    junctions = found["junction"]
    refuse_rows(junctions, junctions["id"].duplicated(), "the junction {id} is listed twice")
    crs, offset = _projection(found["location"])
    places = np.column_stack([numbers(junctions, axis) for axis in "xy"]) - offset
    nodes = pd.DataFrame(places, pd.Index(junctions["id"], object).rename(None), ["x", "y"])
    for end in ("source", "target"):
        refuse_rows(edges, ~edges[end].isin(nodes.index), f"there is no junction {{{end}}}")
    edges["geometry"] = _courses(edges, nodes, offset)
    moves = _connections(found["connection"], found["edge"], lanes)

    zones = zones or (taz_file(path) if found["taz"].empty else None)
    of_zones = read_elements(zones, _ZONES) if zones else found
    if zones and of_zones["taz"].empty:
        raise InputError(f"{zones} has no taz elements, so it is not a SUMO file of zones.")
    if len(of_zones["taz"]):
        centroids, connectors, accesses = _zones(
            of_zones, edges, found["edge"]["id"], nodes, offset
        )
        nodes = pd.concat([nodes.assign(zone=False, through=True), centroids])
        edges, moves = pd.concat([edges, connectors]), pd.concat([moves, accesses])
        remark(str(path), f"{len(centroids):,} zones from {zones or 'its taz elements'}")
    turns = _turn_rules(edges, moves, nodes.index[: len(junctions)])
    links = edges.assign(allowed_uses=edges["uses"].map(_use_names)).drop(columns=["uses", "shape"])
    links = named(links.dropna(axis=1, how="all"), str(path))
    remark(str(path), f"a SUMO network with {len(turns):,} turn rules")
    used = nodes.index.isin(links["source"]) | nodes.index.isin(links["target"])
    graph = build_graph(
        directed_links(links, units=Units("m", "km/h", "minutes")),
        nodes[used | nodes.get("zone", False)],
    )
    graph.graph |= {"coordinate_unit": "metres"} | ({"crs": crs} if crs else {})
    if len(turns):
        add_turns(graph, named(turns, str(path)))
    return graph


def _permissions(table: pd.DataFrame) -> np.ndarray:
    """The classes that each lane or connection allows, as a bit for each of `_CLASSES`."""

    @cache
    def bits(names: str) -> int:
        listed = names.split()
        return sum(1 << bit for bit, name in enumerate(_CLASSES) if {name, "all"} & {*listed})

    allowed = table["allow"].fillna("all").replace("", "all").map(bits).to_numpy(int)
    return allowed & ~table["disallow"].fillna("").map(bits).to_numpy(int)


def _use_names(bits: int) -> str | None:
    if bits == _EVERY:
        return None
    kept = [entry for bit, entry in enumerate(_CLASSES.items()) if bits >> bit & 1]
    return ",".join(name for entry in kept for name in entry if name)


def _edges(edges: pd.DataFrame, lanes: pd.DataFrame) -> pd.DataFrame:
    """A row per edge outside junctions, with what its lanes for motor vehicles have in common."""
    outside = (edges["function"].fillna("normal").isin(["normal", "connector"])).to_numpy()
    lanes = lanes[np.append(outside, False)[lanes["parent"]] & (lanes["uses"] > 0).to_numpy()]
    if lanes.empty:
        raise InputError(f"{edges.attrs['source']} has no edge that motor vehicles may use.")
    lanes = lanes.assign(speed=numbers(lanes, "speed"), length=numbers(lanes, "length"))
    refuse_rows(lanes, (lanes["speed"] <= 0) | (lanes["length"] < 0), "the lane cannot be driven")
    sums = lanes.groupby("parent").agg(
        lanes=("speed", "size"), speed=("speed", "max"), length=("length", "mean")
    )
    uses = np.zeros(len(edges), int)
    np.bitwise_or.at(uses, lanes["parent"], lanes["uses"])
    names = {"id": "link", "from": "source", "to": "target", "type": "road_class", "name": "road"}
    table = edges.iloc[sums.index]
    need(table, ["id", "from", "to"])
    return (
        table[[*names, "shape"]]
        .rename(columns=names)
        .assign(
            weight=(sums["length"] / sums["speed"] / 60).to_numpy(),
            length=sums["length"].to_numpy(),
            lanes=sums["lanes"].to_numpy(),
            speed=sums["speed"].to_numpy() * 3.6,
            uses=uses[sums.index],
        )
    )


def _projection(location: pd.DataFrame) -> tuple[str | None, np.ndarray]:
    """The reference system, and what SUMO has added to its coordinates."""
    if location.empty or not str(projection := location["projParameter"].iloc[0]).startswith("+"):
        return None, np.zeros(2)
    return projection, _points(location, 0, "netOffset")[0]


def _points(table: pd.DataFrame, row: int, name: str) -> np.ndarray:
    """An attribute of the form "x,y x,y", which may have heights too."""
    try:
        points = np.array([point.split(",")[:2] for point in table[name].iat[row].split()], float)
        return points.reshape(len(points), 2)
    except (ValueError, AttributeError):
        refuse_rows(table, np.arange(len(table)) == row, f"{name} must list points as x,y")
        raise


def _courses(edges: pd.DataFrame, nodes: pd.DataFrame, offset: np.ndarray) -> list[str | None]:
    """Each edge's line. One without a shape runs straight between its junctions."""
    shaped = edges["shape"].fillna("").str.contains(" ").tolist()
    return [
        line_text((_points(edges, row, "shape") - offset).tolist()) if has_shape else None
        for row, has_shape in enumerate(shaped)
    ]


def _connections(listed: pd.DataFrame, edges: pd.DataFrame, lanes: pd.DataFrame) -> pd.DataFrame:
    """`in_link, out_link, uses`: a row for each connection from one lane to another."""
    keys = zip(edges["id"].to_numpy()[lanes["parent"]], lanes["index"], strict=True)
    of_lane, uses = dict(zip(keys, lanes["uses"], strict=True)), _permissions(listed)
    for end in ("from", "to"):
        keys = zip(listed[end], listed[f"{end}Lane"], strict=True)
        uses &= np.array([of_lane.get(key, 0) for key in keys], int)
    return pd.DataFrame({"in_link": listed["from"], "out_link": listed["to"], "uses": uses})


def _zones(
    found: dict[str, pd.DataFrame],
    edges: pd.DataFrame,
    known: pd.Series,
    nodes: pd.DataFrame,
    offset: np.ndarray,
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The zones' nodes, their connectors, and the moves between those and the zones' edges.

    A trip drives all of its first and last edge. So a connector ends where a source edge starts,
    and leads only to the zone's source edges; likewise for sinks.
    """
    zones, roads = found["taz"], edges.set_index("link")
    need(zones, ["id"])
    refuse_rows(zones, zones["id"].duplicated(), "the zone {id} is listed twice")
    ids = zones["id"].to_numpy()
    labels = "zone " + ids if zones["id"].isin(nodes.index).any() else ids
    both = zones.assign(parent=range(len(zones)), id=zones["edges"].fillna("").str.split())
    both = both.explode("id").dropna(subset="id")[["parent", "id"]]
    connectors, moves = [], []
    for tag, end in (("tazSource", "source"), ("tazSink", "target")):
        listed = found[tag][pd.to_numeric(found[tag]["weight"], errors="coerce") != 0]
        listed = pd.concat([listed[["parent", "id"]], both])
        listed.attrs = zones.attrs
        refuse_rows(listed, ~listed["id"].isin(known), "the network has no edge {id}")
        listed = listed[listed["id"].isin(roads.index)]
        zone, edge = labels[listed["parent"]], listed["id"].to_numpy()
        ends = zone, roads[end].reindex(edge).to_numpy(object)
        tail, head = ends if end == "source" else ends[::-1]
        link = tail + " to " + head
        connectors.append(
            pd.DataFrame(
                {
                    "link": link,
                    "source": tail,
                    "target": head,
                    "parent": listed["parent"].to_numpy(),
                    "node": ends[1],
                }
            )
        )
        first, second = (link, edge) if end == "source" else (edge, link)
        moves.append(pd.DataFrame({"in_link": first, "out_link": second, "uses": _EVERY}))
    links = pd.concat(connectors).drop_duplicates("link")
    places = nodes.loc[links.pop("node")].groupby(links.pop("parent").to_numpy()).mean()
    places = places.reindex(range(len(zones)))
    for name in ("shape", "center"):
        for row in np.flatnonzero(zones[name].fillna("") != "").tolist():
            places.iloc[row] = _points(zones, row, name).mean(axis=0) - offset
    centroids = places.set_axis(labels).assign(zone=True, through=False)
    centroids = centroids if labels is ids else centroids.assign(zone_id=ids)
    return centroids, links.assign(weight=0.0, length=0.0, uses=_EVERY), pd.concat(moves)


def _turn_rules(links: pd.DataFrame, moves: pd.DataFrame, junctions: pd.Index) -> pd.DataFrame:
    """A ban for each turn with no connection, and the classes of those that not all may take."""
    ends = links[["link", "source", "target", "uses"]]
    entries = ends[ends["target"].isin(junctions)].set_axis(
        ["in_link", "source", "via", "a"], axis=1
    )
    turns = entries.merge(ends.set_axis(["out_link", "via", "target", "b"], axis=1), on="via")
    listed = turns.reset_index().merge(moves, on=["in_link", "out_link"])
    allowed, possible = np.zeros(len(turns), int), (turns.pop("a") & turns.pop("b")).to_numpy()
    np.bitwise_or.at(allowed, listed["index"], listed["uses"])
    allowed &= possible
    turns["penalty"] = np.where(allowed > 0, 0.0, np.inf)
    turns["allowed_uses"] = [_use_names(bits) or None for bits in allowed.tolist()]
    turns = turns[allowed != possible].reset_index(drop=True)
    columns = ["source", "via", "target", "penalty", "in_link", "out_link"]
    return turns[columns + ["allowed_uses"] * bool(turns["allowed_uses"].notna().any())]
