"""GMNS, the General Modeling Network Specification, with the columns that Path4GMNS adds."""

from __future__ import annotations

import re
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

from netrecover.columns import STANDARD_CURVE, flags, links_table, need, refuse_rows
from netrecover.errors import InputError
from netrecover.formats.graphs import build_graph, graph_tables, repeated_ids
from netrecover.formats.tables import Options, TableFile, open_table, read_table
from netrecover.labels import as_index, locate
from netrecover.synonyms import LINKS, NODES, match, plain

LINK_ROLES = {
    **dict.fromkeys(["source", "target"], "id"),
    **dict.fromkeys(["link", "geometry_id"], "name"),
    **dict.fromkeys(["directed", "facility_type", "geometry", "allowed_uses"], "text"),
}
_LINKS = {
    **LINKS,
    "weight": ("vdf_fftt1", "vdf_fftt", "free_flow_time", "fftt", "travel_time"),
    "toll": ("cost",),
    "total_capacity": ("vdf_cap1", "vdf_cap"),
    "allowed_uses": ("allowed_use",),
    "geometry_id": (),
}
_NODES = {**NODES, "zone_id": (), "zone": ("is_centroid",), "node_type": (), "through": ()}
_NODE_ROLES = {"node": "id", "zone_id": "name"} | dict.fromkeys(
    ["zone", "node_type", "through"], "text"
)
_NOT_CARS = re.compile(
    r"walk|foot|ped(estrian)?|bike|bicycle|cycle|bus|transit|rail(way)?|tram|ferry|aeroway|truck"
    r"|none|[pbtw]+"
)
_METRES = {
    "mi(les?)?": 1609.344,
    "km|kilomet(er|re)s?": 1e3,
    "m|met(er|re)s?": 1.0,
    "ft|f(oo|ee)t": 0.3048,
}
_METRES_AN_HOUR = {
    "mph|mi(les?)?(/|per)h(ou)?r?": 1609.344,
    "km?ph|kmh|(km|kilomet(er|re)s?)(/|per)h(ou)?r?": 1e3,
    "mps|(m|met(er|re)s?)(/|per)s(ec(ond)?)?": 3600.0,
    "fps|(ft|feet)(/|per)s(ec(ond)?)?": 0.3048 * 3600,
}


def is_gmns(header: list[str]) -> bool:
    """Whether a table of links is GMNS, where capacity is per lane and `cost` is a toll."""
    found = match(header, {"from_node_id": (), "road": ("free_speed", "lanes", "vdf_fftt1")})
    return len(found) == 2


def read_gmns(table: TableFile, folder: Path, node_file: Path | None) -> nx.Graph:
    """The network that cars may use, with free-flow times in minutes."""
    rows = table.read(table.plan(_LINKS, LINK_ROLES))
    if "allowed_uses" in rows:
        barred = [uses for uses in rows["allowed_uses"].dropna().unique() if _bars(uses, folder)]
        rows = rows[~rows["allowed_uses"].isin(barred)]
        if rows.empty:
            raise InputError(f"{table.source} has no link whose allowed_uses include cars.")
    links, config = links_table(rows), _config(folder)
    links["weight"] = travel_times(links, _unit_ratio(config, folder))
    _set_delays(links, rows.get("total_capacity"))
    if "geometry" not in links and "geometry_id" in rows and (folder / "geometry.csv").is_file():
        shapes = read_table(
            folder / "geometry.csv", ["geometry_id", "geometry"], ids=["geometry_id"]
        )
        shapes = shapes.drop_duplicates("geometry_id").set_index("geometry_id")["geometry"]
        links["geometry"] = np.array([*shapes, None])[locate(rows["geometry_id"], shapes.index)]
    graph = with_nodes(links.drop(columns="speed", errors="ignore"), node_file, table.options)
    graph.graph.update({key: config[key] for key in ("crs", "long_length") if key in config})
    return graph


def _bars(uses: str, folder: Path, depth: int = 0) -> bool:
    """Whether every listed use is known not to be a car. A use may be a group of uses."""
    others = [use for use in re.findall(r"\w+", uses.lower()) if not _NOT_CARS.fullmatch(use)]
    if not others or depth > 4 or not (folder / "use_group.csv").is_file():
        return not others
    groups = read_table(folder / "use_group.csv", ["use_group", "uses"], rest="drop").astype(str)
    members = groups["uses"][groups["use_group"].str.lower().isin(others)]
    return len(members) == len(others) and _bars(",".join(map(str, members)), folder, depth + 1)


def _config(folder: Path) -> dict[str, str]:
    if not (folder / "config.csv").is_file():
        return {}
    table = open_table(folder / "config.csv", None, {})
    names = ("long_length", "speed", "crs")
    rows = table.read(table.plan(dict.fromkeys(names, ()), dict.fromkeys(names, "text")))
    return rows.iloc[0].dropna().to_dict() if len(rows) else {}


def _unit_ratio(config: dict[str, str], folder: Path) -> float:
    """The hours that one unit of length takes at one unit of speed."""
    if not {"long_length", "speed"} <= config.keys():
        return 1.0

    def size(name: str, units: dict[str, float]) -> float:
        for spellings, value in units.items():
            if re.fullmatch(spellings, plain(config[name])):
                return value
        raise InputError(
            f"{folder / 'config.csv'}: the {name} unit {config[name]!r} is unknown. "
            "Use mile, km, meter or foot, and mph, kph or m/s."
        )

    return size("long_length", _METRES) / size("speed", _METRES_AN_HOUR)


def travel_times(links: pd.DataFrame, unit_ratio: float = 1.0) -> pd.Series:
    """Each link's stated time, or else its minutes at free speed. With no speeds, its length."""
    known = links.reindex(columns=["weight", "length", "speed"])
    if "speed" not in links and "weight" not in links:
        times = known["length"]
    else:
        minutes = 60 * unit_ratio * known["length"] / known["speed"].where(known["speed"] > 0)
        times = known["weight"].fillna(minutes.mask(known["length"] == 0, 0.0))
    problem = "the link {source}->{target} needs a free_flow_time, or a length and a free_speed"
    refuse_rows(links, times.isna(), problem)
    return times


def _set_delays(links: pd.DataFrame, total: pd.Series | None) -> None:
    """Whole-link capacities and BPR parameters, where there is a capacity."""
    known = links.reindex(columns=["capacity", "lanes", "b", "power"])
    capacity = known["capacity"] * known["lanes"].where(known["lanes"] > 0, 1.0)
    capacity = capacity if total is None else total.where(total > 0, capacity)
    links["capacity"] = capacity.where(capacity > 0)
    for name, standard in STANDARD_CURVE.items():
        links[name] = known[name].fillna(standard).where(capacity > 0)


def with_nodes(links: pd.DataFrame, node_file: Path | None, options: Options) -> nx.Graph:
    """The graph of these links, with the zones and coordinates in a table of nodes."""
    if node_file is None:
        return build_graph(links, None)
    table = open_table(node_file, lambda cells: len(match(cells, _NODES)) > 1, options)
    table.require(_NODES, ["node"])
    rows = table.read(table.plan(_NODES, _NODE_ROLES))
    need(rows, ["node"])
    refuse_rows(rows, rows["node"].duplicated(), "the node {node} is listed twice")
    ids = as_index(rows["node"].tolist())
    for end in ("source", "target"):
        found = locate(links[end], ids)
        refuse_rows(links, found < 0, f"the node {{{end}}} is not in {node_file.name}")
        links[end] = ids[found]
    nodes = _zones(rows, links)
    if {"x", "y"} <= set(rows) and (rows[["x", "y"]] != 0).any(axis=None):
        nodes[["x", "y"]] = rows[["x", "y"]]
    graph = build_graph(links, nodes.set_axis(ids))
    _settle_zone_ids(graph)
    return graph


def _zones(rows: pd.DataFrame, links: pd.DataFrame) -> pd.DataFrame:
    """Centroids are the zones and bar through routes. With none, a node with a zone_id is one."""
    kinds = rows.reindex(columns=["node_type"])["node_type"].astype(str).str.lower()
    centroid = (kinds == "centroid") | (flags(rows, "zone") if "zone" in rows else False)
    zone_id = rows.reindex(columns=["zone_id"])["zone_id"].astype(object)
    if (none := zone_id.isin([0, -1])).sum() > 1:
        zone_id = zone_id.mask(none)
    # A centroid that lies within another centroid's zone is still a zone of its own.
    own = zone_id.astype(str) == rows["node"].astype(str)
    zone_id = zone_id.mask(centroid & zone_id.isin(zone_id[centroid & own]))
    external = kinds.isin(["external", "external_station"]) | _stations(rows["node"], links)
    zone = external | (centroid if centroid.any() else zone_id.notna())
    through = flags(rows, "through", empty=True) if "through" in rows else ~(centroid | external)
    nodes = pd.DataFrame({"through": through}, rows.index)
    if zone.any():
        nodes["zone"], nodes["zone_id"] = zone, zone_id.where(zone)
        nodes["external"] = external.astype(object).where(external)
    return nodes


def _stations(ids: pd.Series, links: pd.DataFrame) -> pd.Series:
    """The nodes that only external connectors touch."""
    kinds = links.reindex(columns=["facility_type"])["facility_type"].astype(str).str.lower()
    outer = kinds.str.contains("external.*connector", na=False)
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


def gmns_tables(graph: nx.Graph) -> dict[str, pd.DataFrame]:
    """A graph as the files of a GMNS folder."""
    links, nodes = graph_tables(graph)
    config = {"long_length": None, "crs": None} | graph.graph
    config = {name: [config[name]] for name in ("long_length", "crs")}
    return {
        "link.csv": _link_file(links, graph.is_directed()),
        "node.csv": _node_file(nodes),
        "config.csv": pd.DataFrame(
            config | {"geometry_field_format": "WKT", "version_number": 0.96}
        ),
    }


def _link_file(links: pd.DataFrame, directed: bool) -> pd.DataFrame:
    links = links.reindex(columns=list(LINKS))
    numbers = links.drop(columns=list(LINKS.keys() & LINK_ROLES)).astype(float)
    ids = links["link"]
    if ids.isna().all() or repeated_ids(links).any():
        ids = pd.Series(range(1, len(links) + 1))
    ids = ids.where(ids.notna(), [f"added {number + 1}" for number in range(len(ids))])
    minutes = numbers["weight"].fillna(1.0)
    speed = 60 * numbers["length"] / minutes.where(minutes > 0)
    table = pd.DataFrame(
        {
            "link_id": ids,
            "from_node_id": links["source"],
            "to_node_id": links["target"],
            "directed": np.where(directed & ~ids.duplicated(keep=False), "true", "false"),
            "length": numbers["length"],
            "facility_type": links["facility_type"],
            "capacity": numbers["capacity"] / numbers["lanes"].where(numbers["lanes"] > 0, 1.0),
            "free_speed": speed.where(speed <= 200),  # The most that the specification allows.
            "lanes": numbers["lanes"].round().astype("Int64"),
            "toll": numbers["toll"],
            "geometry": links["geometry"],
            "VDF_fftt1": minutes,
            "VDF_cap1": numbers["capacity"],
            "VDF_alpha1": numbers["b"],
            "VDF_beta1": numbers["power"],
        }
    )
    return table[~ids.duplicated()].reset_index(drop=True)


def _node_file(nodes: pd.DataFrame) -> pd.DataFrame:
    ids = pd.Series(nodes.index, dtype=object)
    nodes = nodes.reindex(columns=["x", "y", "zone", "zone_id", "through", "external"])
    nodes = nodes.reset_index(drop=True).astype(object)
    zone = nodes["zone"].isin([True])
    kinds = np.where(nodes["external"].isin([True]), "external", np.where(zone, "centroid", ""))
    # The specification requires coordinates; all of them 0 stands for none.
    places = nodes[["x", "y"]].astype(float)
    places = places if places.notna().any(axis=None) else places.fillna(0.0)
    return pd.DataFrame(
        {
            "node_id": ids,
            "x_coord": places["x"],
            "y_coord": places["y"],
            "node_type": kinds,
            "zone_id": nodes["zone_id"].where(nodes["zone_id"].notna(), ids).where(zone),
            "through": np.where(nodes["through"].isin([False]), "false", "true"),
        }
    )
