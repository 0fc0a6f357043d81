"""GMNS, the General Modeling Network Specification, with the columns that Path4GMNS adds."""

from __future__ import annotations

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

from netrecover.columns.graphs import graph_tables, repeated_ids
from netrecover.columns.link_times import Units
from netrecover.columns.turns import all_links, possible_turns
from netrecover.columns.units import SECONDS, unit_of
from netrecover.columns.uses import is_everyone, split_uses
from netrecover.errors import InputError
from netrecover.formats.tables import open_table, read_table
from netrecover.labels import locate
from netrecover.synonyms import LINKS, match

_UNIT_FIELDS = {"long_length": "length", "speed": "speed", "short_length": "length"}
_UNIT_NAMES = {
    "m": "meter",
    "km": "km",
    "ft": "foot",
    "mi": "mile",
    "km/h": "kph",
    "mph": "mph",
    "m/s": "m/s",
}
_NUMBERS = ["weight", "capacity", "b", "power", "akcelik_j", "length", "toll", "lanes", "speed"]


def read_config(folder: Path) -> tuple[Units, dict[str, str]]:
    """The units in a folder's `config.csv`, and what the graph keeps of it."""
    if not (path := folder / "config.csv").is_file():
        return Units(), {}
    names = (*_UNIT_FIELDS, "crs")
    table = open_table(path, None, {}, names)
    rows = table.read(table.plan(dict.fromkeys(names, ()), dict.fromkeys(names, "text")))
    config = rows.iloc[0].dropna().to_dict() if len(rows) else {}
    units = {name: unit_of(config.get(name, ""), role) for name, role in _UNIT_FIELDS.items()}
    for name in ("long_length", "speed"):
        if name in config and units[name] is None:
            raise InputError(
                f"{path}: the {name} unit {config[name]!r} is unknown. "
                "Use mile, km, meter or foot, and mph, kph or m/s."
            )
    kept = {"crs": config["crs"]} if "crs" in config else {}
    return Units(units["long_length"], units["speed"], None, units["short_length"]), kept


def with_side_tables(rows: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """Links or movements with their shapes from `geometry.csv`, and groups of uses spelled out."""
    found = match(
        rows.columns, {"geometry_id": (), "geometry": (), "allowed_uses": ("allowed_use",)}
    )
    label = {name: rows.columns[places[0]] for name, places in found.items()}
    shaped = "geometry" in label and rows[label["geometry"]].notna().any()
    if "geometry_id" in label and not shaped and (path := folder / "geometry.csv").is_file():
        shapes = read_table(path, ["geometry_id", "geometry"], ids=["geometry_id"], rest="drop")
        shapes = shapes.drop_duplicates("geometry_id").set_index("geometry_id")["geometry"]
        places = locate(rows[label["geometry_id"]], shapes.index)
        rows[label.get("geometry", "geometry")] = np.array([*shapes, None])[places]
    if "allowed_uses" in label and (path := folder / "use_group.csv").is_file():
        table = read_table(path, ["use_group", "uses"], rest="drop").dropna().astype(str)
        groups = dict(zip(table["use_group"].str.lower(), table["uses"], strict=True))
        uses = rows[label["allowed_uses"]]
        spelled_out = {
            x: ",".join(dict.fromkeys(_members(x, groups))) for x in uses.dropna().unique()
        }
        rows[label["allowed_uses"]] = uses.map(spelled_out)
    return rows


def _members(uses: str, groups: dict[str, str]) -> list[str]:
    """The uses, with each group, and each group within it, in place of its name."""
    members = []
    for use in split_uses(uses):
        if use.lower() in groups and not is_everyone(use.lower()):
            members += _members(
                groups[use.lower()], {x: groups[x] for x in groups if x != use.lower()}
            )
        else:
            members.append(use)
    return members


def gmns_tables(graph: nx.Graph) -> dict[str, pd.DataFrame]:
    """A standard graph as the files of a GMNS folder."""
    links, nodes = graph_tables(graph)
    config = {
        "long_length": [_UNIT_NAMES.get(graph.graph.get("length_unit"))],
        "speed": [_UNIT_NAMES.get(graph.graph.get("speed_unit"))],
        "crs": [graph.graph.get("crs")],
    }
    seconds = SECONDS.get(graph.graph.get("time_unit", "minutes"), 60.0)
    links = links.reindex(columns=[*LINKS, "reversed"])
    links["link"] = _link_ids(links)
    return {
        "link.csv": _link_file(links, graph.is_directed(), seconds),
        "node.csv": _node_file(nodes),
        "config.csv": pd.DataFrame(
            config | {"geometry_field_format": "WKT", "version_number": 0.96}
        ),
        **(_turn_files(graph, links, seconds) if "turns" in graph.graph else {}),
    }


def _link_ids(links: pd.DataFrame) -> pd.Series:
    """An id for each row. A road's two ways share theirs only if they are alike in all else."""
    ids = links["link"].astype(object)
    if ids.isna().all() or repeated_ids(links).any():
        return pd.Series(range(1, len(links) + 1))
    facts = links.drop(columns=["source", "target", "reversed"]).astype(str)
    back = links["reversed"].eq(True)
    order = back.sort_values(kind="stable").index
    unlike = (ids[order].duplicated() & ~facts.loc[order].duplicated()).sort_index() & ids.notna()
    ids = ids.mask(unlike, ids.astype(str) + " back")
    return ids.where(ids.notna(), [f"added {number + 1}" for number in range(len(ids))])


def _link_file(links: pd.DataFrame, directed: bool, seconds: float) -> pd.DataFrame:
    numbers, ids = links[_NUMBERS].astype(float), links["link"]
    minutes = numbers["weight"].fillna(1.0) * (seconds / 60)
    speed = numbers["speed"]
    if speed.isna().all():
        speed = 60 * numbers["length"] / minutes.where(minutes > 0)
    table = pd.DataFrame(
        {
            "link_id": ids,
            "from_node_id": links["source"],
            "to_node_id": links["target"],
            "directed": np.where(directed & ~ids.duplicated(keep=False), "true", "false"),
            "length": numbers["length"],
            "facility_type": links["road_class"],
            "capacity": numbers["capacity"] / numbers["lanes"].where(numbers["lanes"] > 0, 1.0),
            "free_speed": speed.where(speed <= 200),  # The most that the specification allows.
            "lanes": numbers["lanes"].round().astype("Int64"),
            "allowed_uses": _uses(links),
            "toll": numbers["toll"],
            "geometry": links["geometry"],
            "VDF_fftt1": minutes,
            "VDF_cap1": numbers["capacity"],
            "VDF_alpha1": numbers["b"],
            "VDF_beta1": numbers["power"],
        }
    ).join(links[["vdf", "akcelik_j"]].dropna(axis=1, how="all"))
    returning = ids[links["reversed"].eq(True).sort_values(kind="stable").index].duplicated()
    return table[~returning.sort_index()].reset_index(drop=True)


def _uses(links: pd.DataFrame) -> pd.Series:
    """A link without lanes would be closed to cars, unless it says that it is not."""
    uses = links["allowed_uses"].map(lambda x: ",".join(split_uses(x)), na_action="ignore")
    return uses.astype(object).mask(uses.isna() & (links["lanes"] == 0), "all")


def _turn_files(graph: nx.Graph, links: pd.DataFrame, seconds: float) -> dict[str, pd.DataFrame]:
    """The allowed movements at each junction with rules, and the rules that they cannot hold.

    Those are the rules for single classes, and the bans at a junction where no turn is allowed.
    """
    names = ["source", "via", "target"]
    rules = pd.DataFrame(graph.graph["turns"]).reset_index(drop=True)
    rules = rules.reindex(
        columns=[*names, "penalty", "in_link", "out_link", "class", "allowed_uses"]
    )
    rules = rules.astype(dict.fromkeys([*names, "in_link", "out_link"], object))
    known = all_links(graph).assign(written=[*links["link"]] * (1 if graph.is_directed() else 2))
    every = possible_turns(known, rules["via"])
    written = possible_turns(known.assign(link=known["written"]), rules["via"])
    pairs = every.reset_index(names="turn").merge(
        rules.reset_index(names="rule"), on=names, suffixes=("", " ruled")
    )
    for name in ("in_link", "out_link"):
        pairs = pairs[pairs[f"{name} ruled"].isna() | (pairs[f"{name} ruled"] == pairs[name])]
    general = pairs["class"].isna() & pairs["allowed_uses"].isna()
    penalty = pairs[general].groupby("turn")["penalty"].max().reindex(every.index, fill_value=0.0)
    allowed = written.assign(penalty=penalty.astype(float) * seconds)[penalty < np.inf]
    movements = pd.DataFrame(
        {
            "mvmt_id": range(1, len(allowed) + 1),
            "node_id": allowed["via"],
            "ib_link_id": allowed["in_link"],
            "ob_link_id": allowed["out_link"],
            "type": _turn_types(graph, allowed),
            "penalty": allowed["penalty"].where(allowed["penalty"] > 0),
        }
    ).reset_index(drop=True)
    rest = pairs[~general | ~pairs["via"].isin(allowed["via"])]
    rest = rest.assign(**{x: written[x].to_numpy()[rest["turn"]] for x in ("in_link", "out_link")})
    rest = (
        rest[rules.columns]
        .assign(penalty=rest["penalty"] * (seconds / 60))
        .dropna(axis=1, how="all")
    )
    files = {"movement.csv": movements, "turns.csv": rest.reset_index(drop=True)}
    return {name: table for name, table in files.items() if len(table)}


def _turn_types(graph: nx.Graph, turns: pd.DataFrame) -> np.ndarray:
    """The type that the specification requires, from the angle. Without coordinates it is thru."""
    tail, via, head = (
        np.array(
            [complex(*(graph.nodes[node].get(x, np.nan) for x in "xy")) for node in turns[end]],
            complex,
        )
        for end in ("source", "via", "target")
    )
    angle = np.angle((head - via) * np.conj(via - tail), deg=True)
    back = turns["source"].to_numpy() == turns["target"].to_numpy()
    return np.select([back, angle > 45, angle < -45], ["uturn", "left", "right"], "thru")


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
